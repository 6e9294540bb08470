//! Where DWARF says that a variable is.

use std::cell::OnceCell;

use binary::Elf;
use gimli::{AttributeValue, Operation, Reader as _};
use model::ModuleAddress;

use super::formula::Formula;
use crate::arch::{Architecture, Native, Prologue};
use crate::dwarf::{Entry, Reader, constant};
use crate::location::{Location, Piece, Source, Storage};

/// No prologue copies more with plain moves.
const LARGEST_COPY: u32 = 256;

/// An instruction of a function, at which variables are looked up.
pub(super) struct Site<'a> {
    pub elf: &'a Elf,
    pub function: Entry<'a>,
    pub address: ModuleAddress,
    pub moment: Moment,
}

pub(super) enum Moment {
    /// A location in the frame does not hold yet, and stands for whatever the prologue is going to copy there.
    Entry(OnceCell<Prologue>),
    /// With the canonical frame address as a register and an offset, if it is known.
    Inside { frame: Option<(u8, i64)>, starts_call: bool },
}

fn general(register: gimli::Register) -> Option<u8> {
    if let (Storage::General(number), _) = Native::register(register.0)? { Some(number) } else { None }
}

fn word(pieces: &[Piece]) -> Option<Source> {
    if let [Piece { size: 8, source, .. }] = *pieces { Some(source) } else { None }
}

fn words(bytes: &Reader) -> Option<Vec<Piece>> {
    let piece = |(start, bytes): (u32, &[u8])| {
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        Piece { start, size: bytes.len() as u32, source: Storage::Constant(word).at(0) }
    };
    Some((0..LARGEST_COPY).step_by(8).zip(bytes.to_slice().ok()?.chunks(8)).map(piece).collect())
}

/// LLVM cuts a field out of a register with shifts, masks and conversions. Gives its first byte and its most bytes.
fn bytes_kept(variable: Entry<'_>, mut steps: &[Operation<Reader>]) -> Option<(u32, u32)> {
    let (mut skipped, mut left) = (0, 8u32);
    while !steps.is_empty() {
        (left, steps) = match *steps {
            [Operation::UnsignedConstant { value: bits @ ..64 }, Operation::Shr, ref rest @ ..] if bits % 8 == 0 => {
                skipped += bits as u32 / 8;
                (left.checked_sub(bits as u32 / 8)?, rest)
            }
            [Operation::UnsignedConstant { value: mask }, Operation::And, ref rest @ ..] => {
                (left.min(if mask == 1 { 1 } else { mask.trailing_ones() / 8 }), rest)
            }
            [Operation::Convert { base_type }, ref rest @ ..] => {
                let size = variable.unit().entry(base_type).ok()?.attr_value(gimli::DW_AT_byte_size).ok()??;
                (left.min(size.u8_value()?.max(1).into()), rest)
            }
            _ => return None,
        };
    }
    Some((skipped, left))
}

/// Whether the variable has one location for its whole life, which is not meant to hold in the prologue.
pub(super) fn has_one_location(variable: Entry<'_>) -> bool {
    variable.own(gimli::DW_AT_location).is_some_and(|location| location.exprloc_value().is_some())
}

impl Site<'_> {
    fn expression(&self, variable: Entry<'_>) -> Option<gimli::Expression<Reader>> {
        let is_arrival = matches!(self.moment, Moment::Entry(_) | Moment::Inside { starts_call: true, .. });
        let on_arrival = is_arrival.then(|| variable.location_on_arrival(self.address));
        on_arrival.flatten().or_else(|| variable.expression(gimli::DW_AT_location, self.address))
    }

    pub fn formula(&self, variable: Entry<'_>, size: u8) -> Option<Formula> {
        let frame = self.frame_base().map(|(base, offset, _)| (base, offset));
        Formula::of(&variable.operations(self.expression(variable)?)?, size, frame)
    }

    pub fn locate(&self, variable: Entry<'_>, size: u32) -> Location {
        let Some(expression) = self.expression(variable) else {
            let Some(value) = variable.lineage().find_map(|it| it.own(gimli::DW_AT_const_value)) else {
                return self.address_described_later(variable).map_or(Location::OptimisedOut, Location::Indirect);
            };
            let known = match value {
                AttributeValue::Block(bytes) => words(&bytes).map(Location::Direct),
                _ if size > 8 => None,
                _ => constant(value).map(|number| Location::whole(Storage::Constant(number as u64).at(0), size)),
            };
            return known.unwrap_or(Location::Unknown);
        };
        let operations = variable.operations(expression);
        operations.and_then(|operations| self.evaluate(variable, &operations, size)).unwrap_or(Location::Unknown)
    }

    fn evaluate(&self, variable: Entry<'_>, operations: &[Operation<Reader>], size: u32) -> Option<Location> {
        if let [address @ .., Operation::Deref { size: 8, .. }] = operations {
            return word(&self.pieces(variable, address, 8)?).map(Location::Indirect);
        }
        let (mut pieces, mut start, mut is_understood) = (Vec::new(), 0u32, true);
        for part in operations.split_inclusive(|it| matches!(it, Operation::Piece { .. })) {
            let (part, length) = match part {
                [part @ .., Operation::Piece { size_in_bits, bit_offset: None }] => {
                    (part, (size_in_bits / 8).min((size - start).into()) as u32)
                }
                _ => (part, size - start),
            };
            let found = self.pieces(variable, part, length);
            is_understood &= found.is_some();
            let found = found.into_iter().flatten().filter_map(|it| it.within(0, length));
            pieces.extend(found.map(|piece| Piece { start: start + piece.start, ..piece }));
            start += length;
        }
        // All that lies behind a pointer is there, however little of it is mentioned.
        let is_behind = |register, piece: &Piece| piece.source == Storage::Memory(register).at(piece.start.into());
        Some(match pieces.first().map(|first| first.source.storage) {
            Some(Storage::Memory(register))
                if register != Native::STACK_POINTER && pieces.iter().all(|piece| is_behind(register, piece)) =>
            {
                Location::Indirect(Storage::General(register).at(0))
            }
            Some(_) => Location::Direct(pieces),
            None if is_understood => Location::OptimisedOut,
            None => Location::Unknown,
        })
    }

    /// LLVM describes an argument that is passed by its address only once the prologue has moved that address.
    fn address_described_later(&self, variable: Entry<'_>) -> Option<Source> {
        let (first, prologue) = (variable.first_located()?, self.prologue()?);
        let distance = Some(first - self.address).filter(|&distance| distance <= prologue.followed)?;
        match variable.operations(variable.expression(gimli::DW_AT_location, first)?)?[..] {
            [Operation::RegisterOffset { register, offset, .. }, Operation::Deref { size: 8, .. }] => {
                word(&self.memory(general(register)?, offset, true, 8)?)
            }
            [Operation::RegisterOffset { register, offset: 0, .. }] => {
                let register = Storage::General(general(register)?);
                let write = prologue.writes.iter().rfind(|write| write.0 <= distance && write.1 == register);
                write.map_or(Some(register.at(0)).filter(|_| self.is_unchanged(register, 8)), |write| write.2)
            }
            _ => None,
        }
    }

    /// Whether the argument is passed by its address, even if it is not known in which register that comes.
    pub fn is_behind_register(&self, variable: Entry<'_>) -> bool {
        let operations = variable.own(gimli::DW_AT_location).and_then(|it| variable.operations(it.exprloc_value()?));
        let Some(&[Operation::RegisterOffset { register, offset: 0, .. }]) = operations.as_deref() else {
            return false;
        };
        let is_frame =
            |base| base == Native::STACK_POINTER || self.prologue().is_none_or(|it| it.frame.contains_key(&base));
        general(register).is_some_and(|base| !is_frame(base))
    }

    /// What an expression without `DW_OP_piece` says of `size` bytes.
    fn pieces(&self, variable: Entry<'_>, operations: &[Operation<Reader>], size: u32) -> Option<Vec<Piece>> {
        use Operation::{Address, AddressIndex, EntryValue, FrameOffset, ImplicitPointer, ImplicitValue};
        use Operation::{ParameterRef, Register, RegisterOffset, SignedConstant, StackValue, UnsignedConstant};
        let is_late = has_one_location(variable);
        let one =
            |storage: Storage, room: u32| Some(vec![Piece { start: 0, size: size.min(room), source: storage.at(0) }]);
        let register = |register: gimli::Register, skipped: u32| {
            let (storage, room) = Native::register(register.0)?;
            one(storage, room).filter(|_| !is_late || self.is_unchanged(storage, skipped + size.min(room)))
        };
        let address = |operation: &Operation<Reader>| match *operation {
            Address { address } => Some(ModuleAddress(address)),
            AddressIndex { index } => variable.unit().address(index).ok().map(ModuleAddress),
            _ => None,
        };
        match operations {
            // The value is gone, or only the caller knows it.
            [] | [ImplicitPointer { .. }] | [ParameterRef { .. }, ..] => Some(Vec::new()),
            [Register { register: number }] => register(*number, 0),
            [RegisterOffset { register, offset, .. }] => self.memory(general(*register)?, *offset, is_late, size),
            [FrameOffset { offset }] => {
                let (base, start, is_late) = self.frame_base()?;
                self.memory(base, start.wrapping_add(*offset), is_late, size)
            }
            [UnsignedConstant { value }, StackValue] => one(Storage::Constant(*value), 8),
            [SignedConstant { value }, StackValue] => one(Storage::Constant(*value as u64), 8),
            [ImplicitValue { data }] => words(data),
            [EntryValue { expression }, StackValue] if matches!(self.moment, Moment::Entry(_)) => {
                match variable.operations(gimli::Expression(expression.clone()))?[..] {
                    [Register { register: number } | RegisterOffset { register: number, offset: 0, .. }] => {
                        register(number, 0)
                    }
                    _ => None,
                }
            }
            [UnsignedConstant { value }, Operation::TLS] => one(Storage::ThreadLocal(*value), size),
            [only] => one(Storage::Static(address(only)?), size),
            [only, StackValue] if size == 8 && address(only).is_some() => one(Storage::Address(address(only)?), 8),
            [RegisterOffset { register: number, offset: 0, .. }, steps @ .., StackValue] => {
                let (skipped, left) = bytes_kept(variable, steps)?;
                let whole = *register(*number, skipped)?.first()?;
                (size <= left).then(|| vec![Piece { source: whole.source.advanced(skipped), ..whole }])
            }
            _ => None,
        }
    }

    fn prologue(&self) -> Option<&Prologue> {
        let Moment::Entry(prologue) = &self.moment else { return None };
        Some(prologue.get_or_init(|| Native::prologue(self.elf, self.address)))
    }

    /// Whether the first `size` bytes of a register that a variable has after the prologue are those that it came in.
    fn is_unchanged(&self, register: Storage, size: u32) -> bool {
        let is_saved = matches!(register, Storage::General(number) if !Native::ARGUMENT_REGISTERS.contains(&number));
        self.prologue()
            .is_none_or(|prologue| !is_saved && prologue.kept.get(&register).is_none_or(|&kept| kept >= size))
    }

    /// A register, an offset from it, and whether that is the register as the prologue leaves it.
    fn frame_base(&self) -> Option<(u8, i64, bool)> {
        let operations = self.function.operations(self.function.expression(gimli::DW_AT_frame_base, self.address)?)?;
        let (register, offset) = match (&operations[..], &self.moment) {
            ([Operation::CallFrameCFA], Moment::Entry(_)) => {
                return Some((Native::STACK_POINTER, Native::FRAME_ADDRESS, false));
            }
            ([Operation::CallFrameCFA], Moment::Inside { frame, .. }) => return frame.map(|it| (it.0, it.1, false)),
            ([Operation::Register { register }], _) => (general(*register)?, 0),
            ([Operation::RegisterOffset { register, offset, .. }], _) => (general(*register)?, *offset),
            _ => return None,
        };
        // A frame pointer is not yet set up, or is already given back, where the unwind rule does not use it.
        let is_unset = matches!(self.moment, Moment::Inside { frame: Some((base, _)), .. } if base != register && register != Native::STACK_POINTER);
        (!is_unset).then_some((register, offset, true))
    }

    /// `is_late`: the base is that register as the prologue leaves it.
    fn memory(&self, base: u8, offset: i64, is_late: bool, size: u32) -> Option<Vec<Piece>> {
        let whole = |source| Some(vec![Piece { start: 0, size, source }]);
        let Some(prologue) = self.prologue() else { return whole(Storage::Memory(base).at(offset)) };
        let start = match prologue.frame.get(&base) {
            Some(start) if is_late => start.wrapping_add(offset),
            _ if base == Native::STACK_POINTER && !is_late => offset,
            _ if is_late && !self.is_unchanged(Storage::General(base), 8) => return None,
            _ => return whole(Storage::Memory(base).at(offset)),
        };
        let slot = Storage::Memory(Native::STACK_POINTER).at(start);
        if start >= Native::FRAME_ADDRESS && !prologue.copies.contains_key(&start) {
            return whole(slot);
        }
        let mut pieces: Vec<Piece> = Vec::new();
        let copy = |start| Some((start, *prologue.copies.get(&slot.advanced(start).offset)?));
        for (start, source) in (0..size.min(LARGEST_COPY)).filter_map::<(u32, Source), _>(copy) {
            match pieces.last_mut() {
                Some(last) if last.end() == start && last.source.advanced(last.size) == source => last.size += 1,
                _ => pieces.push(Piece { start, size: 1, source }),
            }
        }
        (!pieces.is_empty()).then_some(pieces)
    }
}
