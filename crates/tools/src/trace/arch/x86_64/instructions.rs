//! Reads machine code for what its calls lead to.

use binary::Elf;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, OpAccess};
use model::ModuleAddress;

pub(super) fn decode(elf: &Elf, address: ModuleAddress) -> Instruction {
    Decoder::with_ip(64, elf.bytes_from(address).unwrap_or_default(), address.0, DecoderOptions::NONE).decode()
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
