//! Follows addresses through the registers of one function.

use std::collections::BTreeMap;
use std::ops::Range;

use binary::Elf;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};
use model::ModuleAddress;
use rustc_hash::{FxHashMap, FxHashSet};

const KEPT_BY_CALLS: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

/// What each register is known to hold.
pub(super) type Held = BTreeMap<Register, ModuleAddress>;

pub(super) fn decode(elf: &Elf, address: ModuleAddress) -> Instruction {
    Decoder::with_ip(64, elf.bytes_from(address).unwrap_or_default(), address.0, DecoderOptions::NONE).decode()
}

pub(super) fn decode_all(elf: &Elf, code: Range<ModuleAddress>) -> impl Iterator<Item = Instruction> {
    let decoder =
        Decoder::with_ip(64, elf.bytes_from(code.start).unwrap_or_default(), code.start.0, DecoderOptions::NONE);
    decoder.into_iter().take_while(move |instruction| instruction.ip() < code.end.0)
}

pub(super) fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// Where control is seen to go next within a function.
pub(super) fn successors(instruction: &Instruction) -> impl Iterator<Item = u64> + use<> {
    use FlowControl::*;
    let flow = instruction.flow_control();
    let next = matches!(flow, Next | Call | IndirectCall | ConditionalBranch).then(|| instruction.next_ip());
    next.into_iter()
        .chain(matches!(flow, UnconditionalBranch | ConditionalBranch).then(|| instruction.near_branch_target()))
}

/// For each instruction, the registers that on every path to it have what `loaded` gives for an earlier one. The first
/// instruction is the function's entry.
pub(super) fn held_before(
    code: &[Instruction],
    loaded: impl Fn(&Instruction) -> Option<ModuleAddress>,
) -> Vec<Option<Held>> {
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
    before
}
