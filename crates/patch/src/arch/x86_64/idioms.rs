//! Recognises what short sequences of instructions are for.

use std::ops::Range;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use model::ModuleAddress;

use super::decode::{decode_one, decode_roughly};
use crate::Code;
use crate::listing::{Flow, Index, Listing, NONE, mark};

/// How far back the source of a register is looked for.
const LOOK_BACK: usize = 24;

/// Where an indirect jump gets its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JumpKind {
    /// From a table of addresses or offsets, as in a `switch`.
    Table,
    /// From a pointer that was stored whole.
    Pointer,
    /// From arithmetic, which could give any address.
    Computed,
    /// Through an instruction whose effect is not known, so in any of those ways.
    Unknown,
}

pub(crate) struct Idioms<'a> {
    pub code: &'a Code<'a>,
    pub listing: &'a Listing,
}

impl Idioms<'_> {
    fn decode(&self, index: Index) -> Instruction {
        decode_one(self.code, self.listing.address(index))
    }

    fn decode_roughly(&self, index: Index) -> Instruction {
        decode_roughly(self.code, self.listing.address(index))
    }

    /// The nearest instruction before `index`, in a straight line, that writes `register` or whose effect is not known.
    fn writer(&self, index: Index, register: Register) -> Option<(Index, Instruction)> {
        let mut factory = InstructionInfoFactory::new();
        std::iter::successors(self.listing.before(index), |&index| self.listing.before(index))
            .take(LOOK_BACK)
            .take_while(|&index| matches!(self.listing[index].flow, Flow::Next | Flow::Padding | Flow::Branch))
            .map(|index| (index, self.decode(index)))
            .find(|(_, decoded)| {
                let mut used = factory.info(decoded).used_registers().iter();
                decoded.is_invalid()
                    || used.any(|used| {
                        used.register().full_register() == register.full_register()
                            && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                    })
            })
    }

    pub fn jump_kind(&self, jump: Index) -> JumpKind {
        let decoded = self.decode(jump);
        match decoded.op0_kind() {
            _ if decoded.is_invalid() => JumpKind::Unknown,
            OpKind::Register => self.value_kind(jump, decoded.op0_register()),
            _ => load_kind(&decoded),
        }
    }

    fn value_kind(&self, user: Index, register: Register) -> JumpKind {
        let Some((index, writer)) = self.writer(user, register) else { return JumpKind::Pointer };
        let is_offset = |register| {
            let source = self.writer(index, register).map(|(_, source)| source);
            source.is_some_and(|source| match source.mnemonic() {
                Mnemonic::Movsxd => source.op1_kind() == OpKind::Memory,
                mnemonic => mnemonic == Mnemonic::Cdqe,
            })
        };
        let sum = |left, right| if is_offset(left) || is_offset(right) { JumpKind::Table } else { JumpKind::Computed };
        match (writer.mnemonic(), writer.op1_kind()) {
            (Mnemonic::INVALID, _) => JumpKind::Unknown,
            (Mnemonic::Mov, OpKind::Register) => self.value_kind(index, writer.op1_register()),
            (Mnemonic::Mov, OpKind::Memory) => load_kind(&writer),
            (Mnemonic::Lea, _) if writer.is_ip_rel_memory_operand() => JumpKind::Pointer,
            (Mnemonic::Add, OpKind::Register) => sum(register, writer.op1_register()),
            (Mnemonic::Lea, _) if writer.memory_displacement64() == 0 && writer.memory_index_scale() == 1 => {
                sum(writer.memory_base(), writer.memory_index())
            }
            (Mnemonic::Add | Mnemonic::Sub | Mnemonic::Lea | Mnemonic::Inc | Mnemonic::Dec | Mnemonic::Or, _) => {
                JumpKind::Computed
            }
            _ => JumpKind::Pointer,
        }
    }

    /// The number of the system call at `index`, if every path to it sets the same constant.
    pub fn system_call_number(&self, index: Index) -> Option<u64> {
        let (set_at, writer) = self.writer(index, Register::RAX)?;
        let joins = |index: Index| self.listing[index].first_source != NONE || self.listing[index].has(mark::PINNED);
        if (set_at + 1..=index).any(joins) || writer.op0_register().size() < 4 {
            return None;
        }
        match writer.mnemonic() {
            Mnemonic::Mov => writer.try_immediate(1).ok(),
            Mnemonic::Xor if writer.op0_register() == writer.op1_register() => Some(0),
            _ => None,
        }
    }

    /// The slot that a stub of the procedure linkage table jumps through.
    pub fn linkage_slot(&self, stub: ModuleAddress) -> Option<ModuleAddress> {
        let first = decode_one(self.code, stub);
        let jump = if first.mnemonic() == Mnemonic::Endbr64 { decode_one(self.code, stub + 4) } else { first };
        (jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand())
            .then(|| ModuleAddress(jump.ip_rel_memory_address()))
    }

    pub fn starts_like_a_function(&self, index: Index) -> bool {
        let first = self.decode_roughly(index);
        match first.mnemonic() {
            Mnemonic::Endbr64 => true,
            Mnemonic::Push => {
                matches!(first.op0_register(), Register::RBP | Register::RBX) || first.op0_register() >= Register::R12
            }
            Mnemonic::Sub => first.op0_register() == Register::RSP,
            _ => false,
        }
    }

    /// Whether the load of the stack pointer at `index` leaves the frame, and if so, whether the old stack pointer
    /// is saved for later. A function that only restores its own stack pointer gives `None`.
    pub fn stack_switch(&self, index: Index, function: Range<Index>) -> Option<bool> {
        let load = self.decode_roughly(index);
        if load.mnemonic() == Mnemonic::Xchg {
            return Some(true);
        }
        let in_frame = |decoded: &Instruction| matches!(decoded.memory_base(), Register::RSP | Register::RBP);
        if load.op1_register() == Register::RBP || in_frame(&load) {
            return None;
        }
        // Every function that switches stacks is small.
        let nearby = index.saturating_sub(400).max(function.start)..index;
        let (mut copies, mut saves, mut has_frame_pointer, mut allocates) = (Vec::new(), false, false, false);
        for decoded in nearby.map(|index| self.decode_roughly(index)) {
            let from_stack = decoded.op1_register() == Register::RSP;
            match (decoded.mnemonic(), decoded.op0_kind()) {
                (Mnemonic::Mov, OpKind::Register) if from_stack && decoded.op0_register() == Register::RBP => {
                    has_frame_pointer = true;
                }
                (Mnemonic::Mov, OpKind::Register) if from_stack => {
                    if decoded.op0_register() == load.op1_register() {
                        return None;
                    }
                    // Boost.Context returns the old stack pointer in a register.
                    saves |= decoded.next_ip() == load.ip();
                    copies.push(decoded.op0_register());
                }
                (Mnemonic::Lea, _) if decoded.memory_base() == Register::RSP => copies.push(decoded.op0_register()),
                (Mnemonic::Mov, OpKind::Memory) if !in_frame(&decoded) => {
                    saves |= from_stack || copies.contains(&decoded.op1_register());
                }
                (Mnemonic::Sub, OpKind::Register) => {
                    allocates |= decoded.op0_register() == Register::RSP && decoded.op1_kind() == OpKind::Register;
                }
                _ => {}
            }
        }
        // An array of variable length is freed by a load from a register.
        (!(has_frame_pointer && allocates && load.op1_kind() == OpKind::Register)).then_some(saves)
    }

    pub fn is_pop(&self, index: Index) -> bool {
        self.decode_roughly(index).mnemonic() == Mnemonic::Pop
    }

    /// The offset in the table of methods that the indirect call at `index` goes through.
    pub fn method_offset(&self, index: Index) -> Option<u64> {
        let call = self.decode(index);
        (call.op0_kind() == OpKind::Memory && call.memory_base().is_gpr64()).then(|| call.memory_displacement64())
    }
}

fn load_kind(load: &Instruction) -> JumpKind {
    if load.memory_index_scale() == 8 { JumpKind::Table } else { JumpKind::Pointer }
}
