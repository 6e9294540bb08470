//! The frames that x86-64 lays out the same way in every program.

use gimli::{Register, X86_64};
use model::TargetAddress;
use supervise::Memory;

/// By their DWARF numbers, and then the instruction.
pub type Registers = [u64; 17];

pub const STACK_POINTER: Register = X86_64::RSP;
pub const STACK: usize = STACK_POINTER.0 as usize;
pub const INSTRUCTION: usize = X86_64::RA.0 as usize;

/// `mov rax, SYS_rt_sigreturn; syscall`, as glibc and musl both spell it.
const RETURN_FROM_SIGNAL: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// The caller of code that has not touched the stack yet.
pub fn caller_at_entry(registers: &Registers, memory: &Memory) -> Option<Registers> {
    let mut caller = *registers;
    caller[INSTRUCTION] = memory.read_word(TargetAddress(registers[STACK])).ok()?;
    caller[STACK] += 8;
    Some(caller)
}

/// What a signal interrupted, if `code` is what its handler returns to. musl has no table for that. The code must come
/// from the file, since it has a site.
pub fn interrupted(code: &[u8], registers: &Registers, memory: &Memory) -> Option<Registers> {
    use libc::{REG_R8, REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP};
    if !code.starts_with(&RETURN_FROM_SIGNAL) {
        return None;
    }
    let saved = TargetAddress(registers[STACK]) + std::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64;
    let places = [REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP];
    let places = places.into_iter().chain(REG_R8..REG_R8 + 8).chain([REG_RIP]);
    let values: Option<Vec<_>> = places.map(|place| memory.read_word(saved + 8 * place as u64).ok()).collect();
    values?.try_into().ok()
}
