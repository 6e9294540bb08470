//! Reads machine code for what its calls lead to, and for whether their results are used.

use std::collections::BTreeMap;

use binary::{Elf, ModuleAddress, Relocation};
use iced_x86::{
    ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use object::elf::{R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT};
use rustc_hash::{FxHashMap, FxHashSet};

use super::convention::Source;

/// A result that may be used further on than this counts as used.
const MOST_INSTRUCTIONS_TO_A_USE: usize = 200;
const KEPT_BY_CALLS: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

/// Whether the slot is in the global offset table, and so holds its symbol for good. A variable may change.
pub fn is_binding(relocation: &Relocation) -> bool {
    matches!(relocation.kind, R_X86_64_GLOB_DAT | R_X86_64_JUMP_SLOT)
}

fn decode(elf: &Elf, address: ModuleAddress) -> Instruction {
    Decoder::with_ip(64, elf.bytes_from(address).unwrap_or_default(), address.0, DecoderOptions::NONE).decode()
}

pub enum Transfer {
    Call {
        returns_to: ModuleAddress,
    },
    Jump,
    /// With the condition as the runtime's labels spell it.
    Branch(String),
}

pub fn transfer_at(elf: &Elf, address: ModuleAddress) -> Option<Transfer> {
    let instruction = decode(elf, address);
    Some(match (instruction.flow_control(), instruction.condition_code()) {
        (FlowControl::Call | FlowControl::IndirectCall, _) => {
            Transfer::Call { returns_to: ModuleAddress(instruction.next_ip()) }
        }
        (FlowControl::UnconditionalBranch | FlowControl::IndirectBranch, _) => Transfer::Jump,
        (_, ConditionCode::None) => return None,
        (_, condition) => Transfer::Branch(format!("{condition:?}")),
    })
}

fn is_write(access: OpAccess) -> bool {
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
fn successors(instruction: &Instruction) -> impl Iterator<Item = u64> + use<> {
    use FlowControl::*;
    let flow = instruction.flow_control();
    let next = matches!(flow, Next | Call | IndirectCall | ConditionalBranch).then(|| instruction.next_ip());
    next.into_iter()
        .chain(matches!(flow, UnconditionalBranch | ConditionalBranch).then(|| instruction.near_branch_target()))
}

fn result_register(result: Source) -> Option<Register> {
    match result {
        Source::Register(_) => Some(Register::RAX),
        Source::Vector(_) => Some(Register::XMM0.full_register()),
        _ => None,
    }
}

/// Whether a function's own instructions or its calls may set its result. A vector one may be an argument left in place.
pub fn may_set_result(elf: &Elf, mut addresses: impl Iterator<Item = ModuleAddress>, result: Source) -> bool {
    let mut factory = InstructionInfoFactory::new();
    result_register(result) != Some(Register::RAX)
        || addresses.any(|address| {
            let instruction = decode(elf, address);
            let mut uses = factory.info(&instruction).used_registers().iter();
            matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Syscall)
                || uses.any(|used| used.register().full_register() == Register::RAX && is_write(used.access()))
        })
}

/// Whether the code that a call returns to may read the result.
pub fn may_use_result(elf: &Elf, returns_to: ModuleAddress, result: Source) -> bool {
    let Some(register) = result_register(result) else { return true };
    let (mut pending, mut seen, mut factory) =
        (vec![returns_to.0], FxHashSet::default(), InstructionInfoFactory::new());
    while let Some(address) = pending.pop() {
        if !seen.insert(address) {
            continue;
        }
        let instruction = decode(elf, ModuleAddress(address));
        let uses =
            factory.info(&instruction).used_registers().iter().filter(|it| it.register().full_register() == register);
        let accesses: Vec<_> = uses.map(|used| used.access()).collect();
        let is_call = instruction.mnemonic() == Mnemonic::Call;
        // A vector result is in place to be the next call's argument.
        let passes_on = matches!(instruction.flow_control(), FlowControl::Return | FlowControl::IndirectBranch)
            || (is_call && register != Register::RAX);
        if passes_on
            || seen.len() > MOST_INSTRUCTIONS_TO_A_USE
            || accesses.iter().any(|&access| access != OpAccess::Write)
        {
            return true;
        }
        if accesses.is_empty() && !is_call {
            pending.extend(successors(&instruction));
        }
    }
    false
}
