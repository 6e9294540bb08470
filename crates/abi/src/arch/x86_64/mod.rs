//! x86-64, as the System V ABI and Linux lay it out.

pub mod system_call;
pub mod words;

use super::{Abi, Native};

pub struct X86_64;

impl Abi for X86_64 {
    type Word = words::Word;

    const SMALLEST_PAGE: usize = 4096;
    const LARGEST_PAGE: usize = 4096;
    const STUB_FRAME: usize = 144;
    /// The site's rcx is above the return address.
    const LIBRARY_FRAME: usize = Self::STUB_FRAME + 16;
    /// `mov rax, [rdi]`, and a `nop` whose last two bytes are `xor edx, edx`.
    const PEEK: [u8; 8] = [0x48, 0x8b, 0x07, 0x0f, 0x1f, 0x44, 0x31, 0xd2];
    const PEEK_FAILED: u64 = 6;
    const SYSTEM_CALL_TABLE: &str = include_str!("syscalls.txt");
    const SYSTEM_CALL_TYPES: &str = include_str!("syscall_types.txt");
    const CONSTANTS: &str = include_str!("constants.txt");
    const GENERAL_REGISTERS: usize = 16;
    const REGISTERS: usize = 17;
    const FRAME_POINTER: usize = 6;
    const STACK_POINTER: usize = 7;
    const INSTRUCTION_POINTER: usize = 16;
    const RETURN_ADDRESS: usize = Self::INSTRUCTION_POINTER;
    const RETURN_ADDRESS_SLOT: u64 = 8;
    const CALLEE_SAVED_COUNT: usize = 6;
    const CALLEE_SAVED: [usize; Native::CALLEE_SAVED_COUNT] = [Self::FRAME_POINTER, 3, 12, 13, 14, 15];
    const IN_SIGNAL_FRAME: [u16; Native::REGISTERS] =
        [144, 136, 152, 128, 112, 104, 120, 160, 40, 48, 56, 64, 72, 80, 88, 96, 168];
    const IN_PT_REGS: [u8; Native::REGISTERS] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
    const ADDRESS_MASK: u64 = u64::MAX;
    const HAS_BLOCK_REGISTER: bool = true;
    const UNTAGGED: u64 = u64::MAX;
    const ASKS_KERNEL_FOR_PROCESSOR: bool = false;
    const IS_CHAR_SIGNED: bool = true;
    const HAS_QUICK_STUBS: bool = false;
    const HAS_LONG_PATCHES: bool = true;
    const THREAD_ID_BELOW: u64 = 0;
}
