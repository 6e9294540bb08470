pub mod assembly;

use std::arch::{asm, naked_asm};

use routine::maps::Memory;

/// The return address and rcx.
pub const FRAME: usize = 16;
pub const HARDENING: &str = "-fcf-protection";
/// Further sets of flags that generated C is compiled with.
pub const VARIANTS: [&str; 0] = [];

/// Stands in for the runtime's `read_plainly`, for memory that is known to be there.
#[unsafe(naked)]
pub unsafe extern "C" fn read_plainly() {
    naked_asm!("mov rax, rsi", "mov rcx, rsi", "mov rsi, rdx", "rep movsb", "ret")
}

/// The processor sees new code by itself.
pub fn publish(_start: usize, _size: usize) {}

/// Makes this the calling thread's block.
pub fn adopt(block: Memory) {
    const ARCH_SET_GS: libc::c_long = 0x1001;
    // SAFETY: nothing else in this process uses the GS base.
    assert_eq!(unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, block.0.as_ptr()) }, 0);
}

/// Calls a site with these first arguments, and checks that it keeps the registers and the flags.
///
/// # Safety
/// `entry` is a site of a library for the thread's block.
pub unsafe fn run(entry: usize, _: Memory, [first, second]: [u64; 2]) {
    let before: [u64; 12] = [first, second, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12];
    let (mut after, flags_before, flags_after): (_, u64, u64);
    after = before;
    // SAFETY: the caller vouches for the code, and `adopt` has pointed the GS base at its block.
    unsafe {
        asm!(
            "cmp rdi, rsi", "pushfq", "push rcx", "call rcx", "pop rcx", "pushfq", "pop rcx", "movq xmm0, rcx", "pop rcx",
            inout("rcx") entry => flags_before, out("xmm0") flags_after,
            inout("rdi") after[0], inout("rsi") after[1], inout("rax") after[2], inout("rdx") after[3],
            inout("r8") after[4], inout("r9") after[5], inout("r10") after[6], inout("r11") after[7],
            inout("r12") after[8], inout("r13") after[9], inout("r14") after[10], inout("r15") after[11],
        );
    }
    assert_eq!((before, flags_before), (after, flags_after));
}
