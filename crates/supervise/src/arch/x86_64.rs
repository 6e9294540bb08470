//! Registers and system calls on x86-64.

use crate::TargetAddress;

/// Bytes below the stack pointer that the program may be using.
pub const RED_ZONE: u64 = 128;

/// Makes a system call and then restores the thread from the frame that `Registers::divert` describes:
/// `syscall`, pops of rax, rdi, rsi, rdx, r10, r8, r9, rcx and r11, and `ret 128`.
pub const TRAMPOLINE: [u8; 18] =
    [0x0f, 0x05, 0x58, 0x5f, 0x5e, 0x5a, 0x41, 0x5a, 0x41, 0x58, 0x41, 0x59, 0x59, 0x41, 0x5b, 0xc2, 0x80, 0x00];
pub(crate) const FRAME_WORDS: usize = 10;

/// `rdtsc`
pub const READ_CLOCK: [u8; 2] = [0x0f, 0x31];

const USER_CODE_SEGMENT: u64 = 0x33;

/// The time-stamp counter, as the runtime reads it.
pub fn ticks() -> u64 {
    // SAFETY: it only reads the counter.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[derive(Clone, Copy)]
pub struct Registers(pub libc::user_regs_struct);

impl Registers {
    pub fn is_64_bit(&self) -> bool {
        self.0.cs == USER_CODE_SEGMENT
    }

    pub fn instruction(&self) -> TargetAddress {
        TargetAddress(self.0.rip)
    }

    pub fn set_instruction(&mut self, address: TargetAddress) {
        self.0.rip = address.0;
    }

    pub fn stack(&self) -> TargetAddress {
        TargetAddress(self.0.rsp)
    }

    pub fn set_stack(&mut self, address: TargetAddress) {
        self.0.rsp = address.0;
    }

    pub fn flags(&self) -> u64 {
        self.0.eflags
    }

    /// Sets the register through which the thread finds its block.
    pub fn set_block(&mut self, address: TargetAddress) {
        self.0.gs_base = address.0;
    }

    /// The general registers in the order of their encoding.
    pub fn general(&mut self) -> [&mut u64; 16] {
        let libc::user_regs_struct {
            rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, ..
        } = &mut self.0;
        [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15]
    }

    /// The system call that the thread is in or has just left.
    pub fn system_call(&self) -> Option<i64> {
        Some(self.0.orig_rax as i64).filter(|&number| number >= 0 && self.is_64_bit())
    }

    /// Keeps the kernel from restarting a call at the instruction that the thread is moved to.
    pub fn forget_system_call(&mut self) {
        self.0.orig_rax = u64::MAX;
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0.rax = result as u64;
    }

    /// At a system-call stop: the call has yet to run.
    pub(crate) fn is_entering(&self) -> bool {
        self.result() == -i64::from(libc::ENOSYS)
    }

    pub fn arguments(&self) -> [u64; 6] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9]
    }

    pub(crate) fn set_arguments(&mut self, arguments: [u64; 6]) {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9] = arguments;
    }

    /// Where the frame for `TRAMPOLINE` goes, and what it holds.
    pub(crate) fn frame(&self) -> (TargetAddress, [u64; FRAME_WORDS]) {
        let libc::user_regs_struct { rax, rdi, rsi, rdx, r10, r8, r9, rcx, r11, rip, rsp, .. } = self.0;
        (
            TargetAddress(rsp.wrapping_sub(RED_ZONE + 8 * FRAME_WORDS as u64)),
            [rax, rdi, rsi, rdx, r10, r8, r9, rcx, r11, rip],
        )
    }

    /// The registers that make a system call from a copy of `TRAMPOLINE`.
    pub(crate) fn divert(mut self, trampoline: TargetAddress, number: i64, arguments: [u64; 6]) -> Self {
        self.set_stack(self.frame().0);
        self.set_instruction(trampoline);
        self.set_result(number);
        self.set_arguments(arguments);
        self.forget_system_call();
        self
    }
}
