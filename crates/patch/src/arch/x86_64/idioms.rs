//! Recognises what short sequences of instructions are for.

use std::ops::Range;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use model::ModuleAddress;

use super::X86_64;
use super::decode::{decode_one, decode_roughly};
use crate::arch::{Idioms, JumpKind};
use crate::listing::{Disassembly, Flow, Index, NONE, mark};

/// How far back the source of a register is looked for.
const LOOK_BACK: usize = 24;

impl Idioms for X86_64 {
    const FUNCTION_ALIGNMENT: u64 = 16;
    const TABLE_ENTRY: u64 = 4;

    fn table_targets(table: &[u8], base: ModuleAddress) -> impl Iterator<Item = ModuleAddress> {
        table.as_chunks().0.iter().map(move |&entry| base + i64::from(i32::from_le_bytes(entry)) as u64)
    }

    fn jump_kind(module: Disassembly<'_>, jump: Index) -> JumpKind {
        let decoded = listed(module, jump);
        match decoded.op0_kind() {
            _ if decoded.is_invalid() => JumpKind::Unknown,
            OpKind::Register => value_kind(module, jump, decoded.op0_register()),
            _ => JumpKind::Pointer,
        }
    }

    fn cases(_: Disassembly<'_>, _: Index, _: Range<Index>, _: impl Iterator<Item = ModuleAddress>) -> Vec<Index> {
        Vec::new()
    }

    fn is_veneer(_: Disassembly<'_>, _: Range<Index>) -> bool {
        false
    }

    /// The call itself lowers it.
    fn calls_without_frame(_: Disassembly<'_>, _: impl Iterator<Item = Index>) -> bool {
        false
    }

    fn takes_return_address(module: Disassembly<'_>, call: Index) -> bool {
        Self::is_pop(module, module.listing[call].target)
    }

    fn new_thread_pointer(_: Disassembly<'_>, _: Index) -> Option<u8> {
        None
    }

    fn system_call_number(module: Disassembly<'_>, index: Index) -> Option<u64> {
        let (set_at, writer) = last_writer(module, index, Register::RAX)?;
        let joins =
            |index: Index| module.listing[index].first_source != NONE || module.listing[index].has(mark::PINNED);
        if (set_at + 1..=index).any(joins) || writer.op0_register().size() < 4 {
            return None;
        }
        match writer.mnemonic() {
            Mnemonic::Mov => writer.try_immediate(1).ok(),
            Mnemonic::Xor if writer.op0_register() == writer.op1_register() => Some(0),
            _ => None,
        }
    }

    fn linkage_slot(module: Disassembly<'_>, stub: ModuleAddress) -> Option<ModuleAddress> {
        let first = decode_one(module.code, stub);
        let jump = if first.mnemonic() == Mnemonic::Endbr64 { decode_one(module.code, stub + 4) } else { first };
        (jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand())
            .then(|| ModuleAddress(jump.ip_rel_memory_address()))
    }

    fn starts_like_a_function(module: Disassembly<'_>, index: Index) -> bool {
        let first = listed_roughly(module, index);
        match first.mnemonic() {
            Mnemonic::Endbr64 => true,
            Mnemonic::Push => {
                matches!(first.op0_register(), Register::RBP | Register::RBX) || first.op0_register() >= Register::R12
            }
            Mnemonic::Sub => first.op0_register() == Register::RSP,
            _ => false,
        }
    }

    fn stack_switch(module: Disassembly<'_>, index: Index, function: Range<Index>) -> Option<bool> {
        let load = listed_roughly(module, index);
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
        for decoded in nearby.map(|index| listed_roughly(module, index)) {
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

    fn is_pop(module: Disassembly<'_>, index: Index) -> bool {
        listed_roughly(module, index).mnemonic() == Mnemonic::Pop
    }

    fn method_offset(module: Disassembly<'_>, index: Index) -> Option<u64> {
        let call = listed(module, index);
        (call.op0_kind() == OpKind::Memory && call.memory_base().is_gpr64()).then(|| call.memory_displacement64())
    }
}

fn listed(module: Disassembly<'_>, index: Index) -> Instruction {
    decode_one(module.code, module.listing.address(index))
}

fn listed_roughly(module: Disassembly<'_>, index: Index) -> Instruction {
    decode_roughly(module.code, module.listing.address(index))
}

/// The nearest instruction before `index`, in a straight line, that writes `register` or whose effect is not known.
fn last_writer(module: Disassembly<'_>, index: Index, register: Register) -> Option<(Index, Instruction)> {
    let mut factory = InstructionInfoFactory::new();
    std::iter::successors(module.listing.before(index), |&index| module.listing.before(index))
        .take(LOOK_BACK)
        .take_while(|&index| matches!(module.listing[index].flow, Flow::Next | Flow::Padding | Flow::Branch))
        .map(|index| (index, listed(module, index)))
        .find(|(_, decoded)| {
            let mut used = factory.info(decoded).used_registers().iter();
            decoded.is_invalid()
                || used.any(|used| {
                    used.register().full_register() == register.full_register()
                        && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                })
        })
}

fn value_kind(module: Disassembly<'_>, user: Index, register: Register) -> JumpKind {
    let Some((index, writer)) = last_writer(module, user, register) else { return JumpKind::Pointer };
    let is_offset = |register| {
        let source = last_writer(module, index, register).map(|(_, source)| source);
        source.is_some_and(|source| match source.mnemonic() {
            Mnemonic::Movsxd => source.op1_kind() == OpKind::Memory,
            mnemonic => mnemonic == Mnemonic::Cdqe,
        })
    };
    let sum = |left, right| if is_offset(left) || is_offset(right) { JumpKind::Offsets } else { JumpKind::Computed };
    match (writer.mnemonic(), writer.op1_kind()) {
        (Mnemonic::INVALID, _) => JumpKind::Unknown,
        (Mnemonic::Mov, OpKind::Register) => value_kind(module, index, writer.op1_register()),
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
