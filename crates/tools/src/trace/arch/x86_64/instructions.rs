//! Reads machine code for what its calls lead to.

use std::collections::BTreeMap;

use binary::{Elf, Relocation};
use iced_x86::{
    ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use model::ModuleAddress;
use object::elf::{R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT};
use rustc_hash::{FxHashMap, FxHashSet};

const KEPT_BY_CALLS: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

/// Whether the slot is in the global offset table, and so holds its symbol for good. A variable may change.
pub fn is_binding(relocation: &Relocation) -> bool {
    matches!(relocation.kind, R_X86_64_GLOB_DAT | R_X86_64_JUMP_SLOT)
}

pub(super) fn decode(elf: &Elf, address: ModuleAddress) -> Instruction {
    Decoder::with_ip(64, elf.bytes_from(address).unwrap_or_default(), address.0, DecoderOptions::NONE).decode()
}

pub enum Transfer {
    Call {
        returns_to: ModuleAddress,
    },
    Jump,
    /// With the number that encodes its condition.
    Branch(u8),
}

pub fn transfer_at(elf: &Elf, address: ModuleAddress) -> Option<Transfer> {
    let instruction = decode(elf, address);
    Some(match (instruction.flow_control(), instruction.condition_code()) {
        (FlowControl::Call | FlowControl::IndirectCall, _) => {
            Transfer::Call { returns_to: ModuleAddress(instruction.next_ip()) }
        }
        (FlowControl::UnconditionalBranch | FlowControl::IndirectBranch, _) => Transfer::Jump,
        (_, ConditionCode::None) => return None,
        (_, condition) => Transfer::Branch(condition as u8 - ConditionCode::o as u8),
    })
}

pub(super) fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The slot whose word each register is known to hold.
type Held = BTreeMap<Register, ModuleAddress>;

/// A function's calls and jumps through a register that, on every path, was loaded from one slot. Without a procedure
/// linkage table, compilers do that to call an import in a loop.
pub fn calls_through_registers(
    elf: &Elf,
    addresses: impl Iterator<Item = ModuleAddress>,
    is_import: impl Fn(ModuleAddress) -> bool,
) -> Vec<(ModuleAddress, ModuleAddress)> {
    let code: Vec<_> = addresses.map(|address| decode(elf, address)).collect();
    let loaded = |instruction: &Instruction| {
        let is_load = instruction.code() == iced_x86::Code::Mov_r64_rm64 && instruction.is_ip_rel_memory_operand();
        Some(ModuleAddress(instruction.ip_rel_memory_address())).filter(|&slot| is_load && is_import(slot))
    };
    let goes_through_register = |instruction: &Instruction| {
        matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Jmp) && instruction.op0_kind() == OpKind::Register
    };
    if !code.iter().any(goes_through_register) || !code.iter().any(|instruction| loaded(instruction).is_some()) {
        return Vec::new();
    }
    let places: FxHashMap<u64, usize> = code.iter().enumerate().map(|(place, it)| (it.ip(), place)).collect();
    let followers = |place: usize| successors(&code[place]).filter_map(|address| places.get(&address).copied());
    let followed: FxHashSet<usize> = (0..code.len()).flat_map(followers).collect();
    // What nothing is seen to lead to is the case of a `switch`, or else a landing pad.
    let cases: Vec<_> = (1..code.len()).filter(|place| !followed.contains(place)).collect();

    let (mut before, mut pending) = (vec![None::<Held>; code.len()], vec![(0, Held::new())]);
    let (mut factory, mut unreached) = (InstructionInfoFactory::new(), cases.iter());
    while let Some((place, mut held)) =
        pending.pop().or_else(|| unreached.find(|&&case| before[case].is_none()).map(|&case| (case, Held::new())))
    {
        if let Some(known) = &before[place] {
            held.retain(|register, slot| known.get(register) == Some(slot));
            if held.len() == known.len() {
                continue;
            }
        }
        before[place] = Some(held.clone());
        let instruction = &code[place];
        let is_copy = instruction.mnemonic() == Mnemonic::Mov && instruction.op0_register().is_gpr64();
        let new = loaded(instruction).or_else(|| held.get(&instruction.op1_register()).copied().filter(|_| is_copy));
        for used in factory.info(instruction).used_registers().iter().filter(|used| is_write(used.access())) {
            held.remove(&used.register().full_register());
        }
        if matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Syscall) {
            held.retain(|register, _| KEPT_BY_CALLS.contains(register));
        }
        held.extend(new.map(|slot| (instruction.op0_register(), slot)));
        let dispatches = instruction.flow_control() == FlowControl::IndirectBranch
            && !instruction.is_ip_rel_memory_operand()
            && !held.contains_key(&instruction.op0_register());
        let next = followers(place).chain(cases.iter().copied().filter(|_| dispatches));
        pending.extend(next.map(|next| (next, held.clone())));
    }
    let calls = code.iter().zip(before).filter(|(instruction, _)| goes_through_register(instruction));
    calls.filter_map(|(call, held)| Some((ModuleAddress(call.ip()), *held?.get(&call.op0_register())?))).collect()
}

/// Where control is seen to go next within a function.
pub(super) fn successors(instruction: &Instruction) -> impl Iterator<Item = u64> + use<> {
    use FlowControl::*;
    let flow = instruction.flow_control();
    let next = matches!(flow, Next | Call | IndirectCall | ConditionalBranch).then(|| instruction.next_ip());
    next.into_iter()
        .chain(matches!(flow, UnconditionalBranch | ConditionalBranch).then(|| instruction.near_branch_target()))
}
