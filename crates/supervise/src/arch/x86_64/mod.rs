//! Registers and system calls on x86-64.

mod finisher;
mod witness;

use model::TargetAddress;

pub(crate) use self::finisher::{
    ERESTARTNOHAND, ERESTARTSYS, FINISHER, Finishing, Frame, Poll, Remainder, finisher_unwind_entries,
};
pub(crate) use self::witness::witness_program;

/// Bytes below the stack pointer that the program may be using.
pub const RED_ZONE: u64 = 128;

/// Makes a system call, and then restores the thread from the frames that `Registers::frames` describes.
#[rustfmt::skip]
pub const TRAMPOLINE: [u8; 35] = [
    0x0f, 0x05, 0x41, 0x8b, 0x01, 0xeb, 0x02,                   // syscall; mov eax, [r9]; skip the next syscall
    0x0f, 0x05, 0x48, 0x89, 0xc7, 0xb8, 0x03, 0x00, 0x00, 0x00, // syscall; mov rdi, rax; mov eax, SYS_close
    0x0f, 0x05, 0x58, 0x5f, 0x5e, 0x5a, 0x41, 0x5a,             // syscall; pop rax, rdi, rsi, rdx, r10
    0x41, 0x58, 0x41, 0x59, 0x59, 0x41, 0x5b, 0xc2, 0x80, 0x00, // pop r8, r9, rcx, r11; ret 128
];
const FRAME_WORDS: usize = 10;
/// A frame, and the red zone that its return skips.
pub(crate) const FRAME_BYTES: u64 = RED_ZONE + 8 * FRAME_WORDS as u64;

/// Where a call enters `TRAMPOLINE`, by what the thread must still do if informer dies.
#[derive(Clone, Copy)]
pub(crate) enum Cleanup {
    /// Close the descriptor that the sixth argument points to.
    CloseStored = 0,
    CloseResult = 7,
    Nothing = 17,
}

/// The results by which a cut call asks the kernel to make it again, from `linux/errno.h`.
const REPEATED: std::ops::RangeInclusive<i64> = -514..=-512;
const CONTINUED: i64 = -516;
const SYSTEM_CALL_LENGTH: u64 = 2;

/// `rdtsc`
pub const READ_CLOCK: [u8; 2] = [0x0f, 0x31];

/// `NT_X86_XSTATE`, and room for it with AMX.
pub(crate) const VECTOR_REGISTERS: usize = 0x202;
pub(crate) const MOST_VECTOR_BYTES: usize = 16 << 10;

/// The calls that are made for a new program of either width.
#[derive(Clone, Copy)]
pub(crate) enum EarlyCall {
    Execve,
    Prctl,
}

const CLOSE_32: i32 = 6;

const USER_CODE_SEGMENT: u64 = 0x33;

/// What the kernel has saved of the code that a signal interrupted.
pub(crate) struct SignalFrame {
    pub stack: TargetAddress,
    pub instruction: TargetAddress,
    pub saved_at: TargetAddress,
}

/// Finds each `sigcontext` in a copy of the stack at `start`. Its stack pointer, instruction and flags are followed by
/// the segment registers, whose values are always the same.
pub(crate) fn signal_frames(start: TargetAddress, stack: &[u8]) -> impl Iterator<Item = SignalFrame> {
    const SEGMENTS: u64 = 0x2b << 48 | USER_CODE_SEGMENT;
    let skipped = start.0.next_multiple_of(8) - start.0;
    let words = stack.get(skipped as usize..).unwrap_or_default().as_chunks::<8>().0;
    let found = words.windows(4).enumerate().filter(|(_, row)| row[3] == SEGMENTS.to_ne_bytes());
    found.map(move |(place, row)| SignalFrame {
        stack: TargetAddress(u64::from_ne_bytes(row[0])),
        instruction: TargetAddress(u64::from_ne_bytes(row[1])),
        saved_at: start + skipped + 8 * (place as u64 + 1),
    })
}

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

    pub fn thread_pointer(&self) -> TargetAddress {
        TargetAddress(self.0.fs_base)
    }

    pub fn block(&self) -> TargetAddress {
        TargetAddress(self.0.gs_base)
    }

    /// The general registers by their DWARF numbers, and then the instruction.
    pub fn by_dwarf_number(&self) -> [u64; 17] {
        let libc::user_regs_struct {
            rax,
            rdx,
            rcx,
            rbx,
            rsi,
            rdi,
            rbp,
            rsp,
            r8,
            r9,
            r10,
            r11,
            r12,
            r13,
            r14,
            r15,
            rip,
            ..
        } = self.0;
        [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip]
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

    /// As `system_call`, if the thread stands just after its `syscall`. The kernel keeps the number as it goes back to
    /// repeat a call or on to a handler, and has another numbering for `int 0x80`.
    pub(crate) fn returning_call(&self) -> Option<i64> {
        self.system_call().filter(|_| self.0.rcx == self.0.rip)
    }

    /// Whether a 32-bit program's call, other than `close`, is about to fail with EINTR.
    pub(crate) fn is_cut_in_32_bits(&self) -> bool {
        let number = self.0.orig_rax as i32;
        !self.is_64_bit() && number >= 0 && number != CLOSE_32 && self.0.rax as i32 == -libc::EINTR
    }

    pub(crate) fn word_size(&self) -> u64 {
        if self.is_64_bit() { 8 } else { 4 }
    }

    /// At the entry of a call: has the kernel make another in its place.
    pub(crate) fn substitute(mut self, call: EarlyCall, [first, second, third]: [u64; 3]) -> Self {
        let (wide, narrow) = match call {
            EarlyCall::Execve => (libc::SYS_execve, 11),
            EarlyCall::Prctl => (libc::SYS_prctl, 172),
        };
        if self.is_64_bit() {
            (self.0.orig_rax, self.0.rdi, self.0.rsi, self.0.rdx) = (wide as u64, first, second, third);
        } else {
            (self.0.orig_rax, self.0.rbx, self.0.rcx, self.0.rdx) = (narrow, first, second, third);
        }
        self
    }

    /// For the registers at the entry of a call: those that lead to that entry again.
    pub(crate) fn rewound(mut self) -> Self {
        (self.0.rax, self.0.rip) = (self.0.orig_rax, self.0.rip - SYSTEM_CALL_LENGTH);
        self.forget_system_call();
        self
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

    /// As the kernel would leave them on the way out of a stop, at which it makes a cut call again.
    fn resumed(mut self) -> Self {
        let number = match (self.system_call(), self.result()) {
            (Some(number), result) if REPEATED.contains(&result) => number,
            (Some(_), CONTINUED) => libc::SYS_restart_syscall,
            _ => return self,
        };
        self.set_result(number);
        self.0.rip -= SYSTEM_CALL_LENGTH;
        self
    }

    fn frame(&self) -> [u64; FRAME_WORDS] {
        let libc::user_regs_struct { rax, rdi, rsi, rdx, r10, r8, r9, rcx, r11, rip, .. } = self.0;
        [rax, rdi, rsi, rdx, r10, r8, r9, rcx, r11, rip]
    }

    /// Where the words of `frames` go.
    pub(crate) fn frames_start(&self) -> TargetAddress {
        TargetAddress(self.0.rsp.wrapping_sub(2 * FRAME_BYTES))
    }

    /// Two frames for `TRAMPOLINE`. The first leads to a call that restores the signal mask, and the second back here.
    pub(crate) fn frames(&self, trampoline: TargetAddress, mask: u64) -> Vec<u64> {
        let mask_at = self.frames_start() + 8 * FRAME_WORDS as u64;
        let arguments = [libc::SIG_SETMASK as u64, mask_at.0, 0, 8, 0, 0];
        let unblock = self.divert(trampoline, Cleanup::Nothing, libc::SYS_rt_sigprocmask, arguments);
        [&unblock.frame()[..], &[mask; RED_ZONE as usize / 8], &self.resumed().frame()].concat()
    }

    /// A frame to go below others, by which the thread closes the descriptor that is `stored` there.
    pub(crate) fn closing_frame(&self, trampoline: TargetAddress, stored: TargetAddress) -> [u64; FRAME_WORDS] {
        self.divert(trampoline, Cleanup::CloseStored, libc::SYS_close, [u64::MAX, 0, 0, 0, 0, stored.0]).frame()
    }

    /// The registers that make a system call from a copy of `TRAMPOLINE`.
    pub(crate) fn divert(
        mut self,
        trampoline: TargetAddress,
        cleanup: Cleanup,
        number: i64,
        arguments: [u64; 6],
    ) -> Self {
        self.set_stack(self.frames_start());
        self.set_instruction(trampoline + cleanup as u64);
        self.set_result(number);
        self.set_arguments(arguments);
        self.forget_system_call();
        self
    }
}
