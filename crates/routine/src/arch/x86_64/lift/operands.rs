//! Reads and writes an instruction's operands.

use iced_x86::{ConstantOffsets, Instruction, OpKind, Register};
use object::elf;

use super::{Lifted, objections};
use crate::instruction::Size;
use crate::meaning::{Address, Base, Cell, Code, Term, Writer};

/// Where code that is compiled with a stack protector finds its canary, from the thread pointer.
const CANARY_OFFSET: u64 = 0x28;
/// The verifier guards the stack, so any number will do.
const CANARY: u64 = 0x5afe_c0de;

pub(super) fn cell(register: Register) -> Cell {
    Cell(register.full_register().number())
}

fn is_high_byte(register: Register) -> bool {
    matches!(register, Register::AH | Register::BH | Register::CH | Register::DH)
}

fn size_of(register: Register) -> Size {
    Size::of(register.size() as u32).unwrap_or(Size::Double)
}

/// One instruction that is being lifted.
pub(super) struct Lift<'a> {
    pub writer: &'a Writer,
    pub it: Instruction,
    section: Base,
    /// What the relocations make of these two fields.
    displacement: Option<Address>,
    pub immediate: Option<Address>,
    /// The memory operand is a slot of the global offset table, which holds `displacement`.
    is_slot: bool,
}

impl<'a> Lift<'a> {
    pub fn new(writer: &'a Writer, code: Code, it: Instruction, fields: ConstantOffsets) -> Lifted<Self> {
        let section = Base::Section(code.section);
        let mut lift = Self { writer, it, section, displacement: None, immediate: None, is_slot: false };
        for (&at, relocation) in code.relocations.range(it.ip()..it.next_ip()) {
            let field = (at - it.ip()) as usize;
            let is_displacement = fields.has_displacement() && field == fields.displacement_offset();
            let is_immediate = fields.has_immediate() && field == fields.immediate_offset();
            let is_relative =
                if is_displacement { it.is_ip_rel_memory_operand() } else { it.op0_kind() == OpKind::NearBranch64 };
            // The processor counts from the instruction's end, and the relocation from its field.
            let relative = relocation.target.plus((it.next_ip() - at) as i64);
            let target = match (relocation.kind, is_relative) {
                _ if !is_displacement && !is_immediate => return Err(&objections::RELOCATION),
                (elf::R_X86_64_PC32 | elf::R_X86_64_PLT32, true) => relative,
                (elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX, true) => {
                    lift.is_slot = true;
                    relative
                }
                (elf::R_X86_64_64 | elf::R_X86_64_32 | elf::R_X86_64_32S, false) => relocation.target,
                (elf::R_X86_64_DTPMOD64..=elf::R_X86_64_TPOFF32, _) => return Err(&objections::THREAD_LOCAL),
                _ => return Err(&objections::RELOCATION),
            };
            *if is_displacement { &mut lift.displacement } else { &mut lift.immediate } = Some(target);
        }
        Ok(lift)
    }

    pub fn size(&self, operand: u32) -> Lifted<Size> {
        let bytes = match self.it.op_kind(operand) {
            OpKind::Register if self.it.op_register(operand).is_gpr() => self.it.op_register(operand).size(),
            OpKind::Register => return Err(&objections::SYSTEM),
            _ => self.it.memory_size().size(),
        };
        Size::of(bytes as u32).ok_or(&objections::UNUSUAL)
    }

    /// Extended with zeros.
    pub fn register(&self, register: Register) -> Term<'a> {
        let whole = self.writer.get(cell(register));
        if is_high_byte(register) { whole >> 8 } else { whole }.cut(size_of(register))
    }

    pub fn set_register(&self, register: Register, value: Term<'a>) {
        let old = self.writer.get(cell(register));
        let new = match size_of(register) {
            _ if is_high_byte(register) => old.with_low(Size::Half, old.cut(Size::Byte) | value << 8),
            size @ (Size::Byte | Size::Half) => old.with_low(size, value),
            size => value.cut(size),
        };
        self.writer.set(cell(register), new);
    }

    /// Of the memory operand.
    pub fn address(&self) -> Lifted<Term<'a>> {
        let (it, writer) = (&self.it, self.writer);
        let (base, index) = (it.memory_base(), it.memory_index());
        if matches!(it.memory_segment(), Register::FS | Register::GS) {
            return Err(&objections::THREAD_LOCAL);
        } else if self.is_slot || base == Register::EIP || !(index == Register::None || index.is_gpr()) {
            return Err(&objections::RELOCATION);
        }
        let mut address = match self.displacement {
            Some(address) => writer.address(address),
            None if base == Register::RIP => self.in_section(it.memory_displacement64()),
            None => writer.constant(it.memory_displacement64()),
        };
        if base.is_gpr() {
            address = self.register(base) + address;
        }
        if index.is_gpr() {
            address = address + (self.register(index) << u64::from(it.memory_index_scale().ilog2()));
        }
        Ok(if base.is_gpr32() || index.is_gpr32() { address.cut(Size::Word) } else { address })
    }

    fn in_section(&self, offset: u64) -> Term<'a> {
        self.writer.address(Address { base: self.section, offset: offset as i64 })
    }

    pub fn load(&self, size: Size) -> Lifted<Term<'a>> {
        let it = &self.it;
        let place = (it.memory_segment(), it.memory_base(), it.memory_index(), it.memory_displacement64());
        match self.displacement {
            Some(address) if self.is_slot && size == Size::Double => Ok(self.writer.address(address)),
            None if place == (Register::FS, Register::None, Register::None, CANARY_OFFSET) => {
                Ok(self.writer.constant(CANARY))
            }
            _ => Ok(self.address()?.load(size)),
        }
    }

    /// A register or memory is extended with zeros, and an immediate as the instruction extends it.
    pub fn read(&self, operand: u32) -> Lifted<Term<'a>> {
        Ok(match (self.it.op_kind(operand), self.immediate) {
            (OpKind::Register, _) => self.size(operand).map(|_| self.register(self.it.op_register(operand)))?,
            (OpKind::Memory, _) => self.load(self.size(operand)?)?,
            (_, Some(address)) => self.writer.address(address),
            (OpKind::NearBranch64, None) => self.in_section(self.it.near_branch64()),
            _ => self.writer.constant(self.it.try_immediate(operand).or(Err(&objections::UNUSUAL))?),
        })
    }

    pub fn write(&self, operand: u32, value: Term<'a>) -> Lifted {
        match (self.it.op_kind(operand), self.size(operand)?) {
            (OpKind::Register, _) => self.set_register(self.it.op_register(operand), value),
            (_, size) => self.address()?.store(size, value),
        }
        Ok(())
    }
}
