//! aarch64, as its procedure call standard and Linux lay it out.
//!
//! A stub calls a routine with the site's argument in w16. The routine may change x16 and x30, and nothing else:
//!
//! ```text
//! sp + STUB_FRAME   the program's stack pointer, with at least 112 bytes below it that are left alone
//! sp + 8            the program's x30
//! sp                the program's x16
//! ```
//!
//! The runtime calls the tool's library with two more words below those: the program's x17, and then its own way back. x17
//! has the address of the thread's block. The library may change x16 and x30, and nothing else.

pub mod system_call;
pub mod words;

use core::arch::asm;

use super::{Abi, Native};

pub struct Aarch64;

/// Where the registers start in the kernel's frame for a signal: after a `siginfo_t`, the head of a `ucontext_t` and the
/// address of the fault.
const SAVED_REGISTERS: u16 = 128 + 176 + 8;

impl Abi for Aarch64 {
    type Word = words::Word;

    const SMALLEST_PAGE: usize = 4096;
    const LARGEST_PAGE: usize = 1 << 16;
    const STUB_FRAME: usize = 128 + 16;
    const LIBRARY_FRAME: usize = Self::STUB_FRAME + 16;
    /// `ldr x0, [x0]`, and `orr x1, xzr, #1` to say that it has been read.
    const PEEK: [u8; 8] = (0xb240_03e1_f940_0000_u64).to_le_bytes();
    const PEEK_FAILED: u64 = 8;
    const SYSTEM_CALL_TABLE: &str = include_str!("syscalls.txt");
    const SYSTEM_CALL_TYPES: &str = include_str!("syscall_types.txt");
    const CONSTANTS: &str = include_str!("constants.txt");
    const GENERAL_REGISTERS: usize = 32;
    const REGISTERS: usize = 33;
    const FRAME_POINTER: usize = 29;
    const STACK_POINTER: usize = 31;
    const INSTRUCTION_POINTER: usize = 32;
    const RETURN_ADDRESS: usize = 30;
    const RETURN_ADDRESS_SLOT: u64 = 0;
    const VECTOR_LENGTH: Option<u16> = Some(46);
    const CALLEE_SAVED_COUNT: usize = 11;
    const CALLEE_SAVED: [usize; Native::CALLEE_SAVED_COUNT] =
        [Self::FRAME_POINTER, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28];
    const IN_SIGNAL_FRAME: [u16; Native::REGISTERS] = {
        let (mut offsets, mut register) = ([0; Self::REGISTERS], 0);
        while register < Self::REGISTERS {
            offsets[register] = SAVED_REGISTERS + 8 * register as u16;
            register += 1;
        }
        offsets
    };
    #[rustfmt::skip]
    const IN_PT_REGS: [u8; Native::REGISTERS] = [
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32,
    ];
    const ADDRESS_MASK: u64 = (1 << 48) - 1;

    /// A signature starts where the kernel's addresses end, which may be at bit 39. Only the processor knows.
    #[inline(always)]
    fn code_address(mut pointer: u64) -> u64 {
        // SAFETY: `xpaclri` changes only this register, and does nothing on a processor that signs nothing.
        unsafe { asm!("hint #7", inout("x30") pointer, options(pure, nomem, nostack, preserves_flags)) };
        pointer & Self::ADDRESS_MASK
    }

    fn vector_length() -> Option<u64> {
        let (features, length): (u64, u64);
        // SAFETY: since Linux 4.11, the kernel answers this read for a program.
        unsafe { asm!("mrs {}, id_aa64pfr0_el1", out(reg) features, options(nomem, nostack, preserves_flags)) };
        if features >> 32 & 0xf == 0 {
            return None;
        }
        // SAFETY: it is `cntd x0`, and the kernel has just said that SVE works.
        unsafe { asm!(".inst 0x04e0e3e0", out("x0") length, options(nomem, nostack, preserves_flags)) };
        Some(length)
    }
    const HAS_BLOCK_REGISTER: bool = false;
    const UNTAGGED: u64 = u64::MAX >> 8;
    const ASKS_KERNEL_FOR_PROCESSOR: bool = true;
    const IS_CHAR_SIGNED: bool = false;
    const HAS_QUICK_STUBS: bool = true;
    const HAS_LONG_PATCHES: bool = false;
    /// The size of `struct pthread` differs from version to version.
    const THREAD_ID_BELOW: u64 = 4096;
}
