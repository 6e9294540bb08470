//! An instruction's fields, its registers, and what its relocation makes of it.

use object::elf;

use super::{LENGTH, Lifted, objections};
use crate::instruction::{Operation, Size};
use crate::meaning::{Address, Base, Cell, Code, IntoTerm, Relocation, Term, Writer};

/// Stands for the zero register or the stack pointer.
pub(super) const SPECIAL: u32 = 31;

/// What a relocation puts into an instruction.
#[derive(Clone, Copy)]
pub(super) enum Reference {
    /// An address, or a piece of one. Each piece is taken for the whole, so the instruction that has the low bits does
    /// not look at the register that has the page.
    Direct(Address),
    /// The same for the slot of the global offset table that holds this address.
    Slot(Address),
}

/// One instruction that is being lifted.
#[derive(Clone, Copy)]
pub(super) struct Lift<'a> {
    pub writer: &'a Writer,
    pub word: u32,
    pub reference: Option<Reference>,
    code: Code<'a>,
    at: u64,
}

fn reference(relocation: &Relocation) -> Lifted<Reference> {
    match relocation.kind {
        elf::R_AARCH64_MOVW_UABS_G0..=elf::R_AARCH64_MOVW_UABS_G3
        | elf::R_AARCH64_LD_PREL_LO19..=elf::R_AARCH64_LDST64_ABS_LO12_NC
        | elf::R_AARCH64_LDST128_ABS_LO12_NC => Ok(Reference::Direct(relocation.target)),
        elf::R_AARCH64_GOT_LD_PREL19 | elf::R_AARCH64_ADR_GOT_PAGE..=elf::R_AARCH64_LD64_GOTPAGE_LO15 => {
            Ok(Reference::Slot(relocation.target))
        }
        elf::R_AARCH64_TLSGD_ADR_PREL21..=elf::R_AARCH64_TLSLD_LDST128_DTPREL_LO12_NC => Err(&objections::THREAD_LOCAL),
        _ => Err(&objections::RELOCATION),
    }
}

impl<'a> Lift<'a> {
    pub fn new(writer: &'a Writer, code: Code<'a>, at: u64) -> Lifted<Self> {
        let bytes =
            code.bytes.get(at as usize..).and_then(|rest| rest.first_chunk()).ok_or(&objections::UNDECODABLE)?;
        let reference = match code.relocations.range(at..at + LENGTH).next() {
            Some((&place, _)) if place != at => return Err(&objections::RELOCATION),
            other => other.map(|(_, relocation)| reference(relocation)).transpose()?,
        };
        Ok(Self { writer, word: u32::from_le_bytes(*bytes), reference, code, at })
    }

    pub fn next(&self) -> Lifted<Self> {
        Self::new(self.writer, self.code, self.at + LENGTH)
    }

    /// So many bytes from this instruction.
    pub fn here(&self, distance: i64) -> Address {
        Address { base: Base::Section(self.code.section), offset: self.at as i64 }.plus(distance)
    }

    /// Where a field that counts instructions leads.
    pub fn relative(&self, low: u32, width: u32) -> Address {
        match self.reference {
            Some(Reference::Direct(target) | Reference::Slot(target)) => target,
            None => self.here(LENGTH as i64 * self.signed_field(low, width)),
        }
    }

    /// The address that a word among the code holds, as in a pool of literals.
    pub fn pointer_at(&self, place: Address) -> Option<Address> {
        let relocation = self.code.relocations.get(&(place.offset as u64))?;
        (place.base == self.here(0).base && relocation.kind == elf::R_AARCH64_ABS64).then_some(relocation.target)
    }

    /// Whether the bits of `mask` are these.
    pub fn is(&self, mask: u32, bits: u32) -> bool {
        self.word & mask == bits
    }

    pub fn field(&self, low: u32, width: u32) -> u32 {
        self.word >> low & ((1 << width) - 1)
    }

    pub fn signed_field(&self, low: u32, width: u32) -> i64 {
        ((self.word << (32 - low - width)) as i32 >> (32 - width)).into()
    }

    pub fn bit(&self, place: u32) -> bool {
        self.field(place, 1) != 0
    }

    pub fn wide(&self) -> bool {
        self.bit(31)
    }

    pub fn size(&self) -> Size {
        Size::of_width(self.wide())
    }

    /// The numbers of the registers: the destination or the one that is transferred, the two sources, and a third.
    pub fn rd(&self) -> u32 {
        self.field(0, 5)
    }

    pub fn rn(&self) -> u32 {
        self.field(5, 5)
    }

    pub fn rm(&self) -> u32 {
        self.field(16, 5)
    }

    pub fn ra(&self) -> u32 {
        self.field(10, 5)
    }

    pub fn constant(&self, number: impl Into<u64>) -> Term<'a> {
        self.writer.constant(number.into())
    }

    /// The low bytes of a register or of the stack pointer, extended with zeros.
    pub fn get_or_stack(&self, number: u32, size: Size) -> Term<'a> {
        let whole = self.writer.get(Cell(number as usize));
        if size == Size::Double { whole } else { whole.cut(size) }
    }

    pub fn get(&self, number: u32, size: Size) -> Term<'a> {
        if number == SPECIAL { self.constant(0u64) } else { self.get_or_stack(number, size) }
    }

    pub fn set_or_stack(&self, number: u32, size: Size, value: impl IntoTerm<'a>) {
        self.writer.set(Cell(number as usize), value.term(self.writer).cut(size));
    }

    pub fn set(&self, number: u32, size: Size, value: impl IntoTerm<'a>) {
        if number != SPECIAL {
            self.set_or_stack(number, size, value);
        }
    }

    /// In the instruction's width.
    pub fn apply(&self, left: Term<'a>, operation: Operation, right: impl IntoTerm<'a>) -> Term<'a> {
        left.apply(operation, self.wide(), right)
    }

    pub fn inverted(&self, value: Term<'a>) -> Term<'a> {
        self.apply(value, Operation::Xor, u64::MAX)
    }

    /// The second source, extended as the field at bit 13 says, and then shifted left.
    pub fn extended(&self, shift: u32) -> Term<'a> {
        let size = size_of_power(self.field(13, 2));
        let value = self.get(self.rm(), size);
        (if self.bit(15) { value.signed(size) } else { value }) << u64::from(shift)
    }
}

pub(super) fn size_of_power(power: u32) -> Size {
    [Size::Byte, Size::Half, Size::Word, Size::Double][power as usize % 4]
}

/// So many low bits, of which there is at least one.
pub(super) fn ones(bits: u32) -> u64 {
    u64::MAX >> (64 - bits)
}
