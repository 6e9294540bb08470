//! The registers of a stack frame, by their DWARF numbers, and where calls and signals save them.

pub const REGISTERS: usize = 17;
pub const FRAME_POINTER: usize = 6;
pub const STACK_POINTER: usize = 7;
pub const INSTRUCTION_POINTER: usize = 16;
/// The register whose value, once a frame is unwound, is where its caller goes on. Others have a link register.
pub const RETURN_ADDRESS: usize = INSTRUCTION_POINTER;
/// A call leaves the return address this far below its caller's stack pointer.
pub const RETURN_ADDRESS_SLOT: u64 = 8;

/// What a function keeps for its caller: rbp, rbx and r12 to r15. The frame pointer comes first.
pub const CALLEE_SAVED: [usize; 6] = [FRAME_POINTER, 3, 12, 13, 14, 15];

/// Each register's offset in the `ucontext_t` that is at the stack pointer when a signal handler returns.
pub const IN_SIGNAL_FRAME: [u8; REGISTERS] =
    [144, 136, 152, 128, 112, 104, 120, 160, 40, 48, 56, 64, 72, 80, 88, 96, 168];

/// Each register's index among the words of the kernel's `struct pt_regs`.
pub const IN_PT_REGS: [u8; REGISTERS] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
pub type PtRegs = [u64; 21];
