//! Instructions and registers of x86-64.

use binary::{Elf, ModuleAddress};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use supervise::arch::Registers;

fn decode(elf: &Elf, at: ModuleAddress) -> Instruction {
    Decoder::with_ip(64, elf.bytes_from(at).unwrap_or_default(), at.0, DecoderOptions::NONE).decode()
}

pub fn is_unconditional_jump(elf: &Elf, at: ModuleAddress) -> bool {
    decode(elf, at).mnemonic() == Mnemonic::Jmp
}

pub fn is_indirect_jump(elf: &Elf, at: ModuleAddress) -> bool {
    decode(elf, at).flow_control() == FlowControl::IndirectBranch
}

/// The fixed address that an instruction has as its operand in memory.
pub fn variable_read(elf: &Elf, at: ModuleAddress) -> Option<ModuleAddress> {
    let instruction = decode(elf, at);
    let is_fixed = matches!(instruction.memory_base(), Register::RIP | Register::None)
        && instruction.memory_index() == Register::None
        && instruction.segment_prefix() == Register::None;
    let reads = instruction.mnemonic() != Mnemonic::Lea && instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    (is_fixed && reads).then(|| ModuleAddress(instruction.memory_displacement64()))
}

/// That many arguments of a system call, and the registers that its callers keep. The rest hold what earlier calls left.
pub fn live_at_call(registers: &Registers, arguments: usize) -> Vec<u64> {
    let libc::user_regs_struct { rbx, rbp, r12, r13, r14, r15, .. } = registers.0;
    [&[rbx, rbp, r12, r13, r14, r15], &registers.arguments()[..arguments]].concat()
}
