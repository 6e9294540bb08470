//! The contract of an architecture, as a tracer sees it. A port is one folder beside this file, with a [`Machine`] and
//! its registers.

#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::io;

use model::{InstructionPointer, TargetAddress};

#[cfg(target_arch = "x86_64")]
pub type Native = x86_64::X86_64;
pub type Registers = <Native as Machine>::Registers;

#[expect(private_bounds, reason = "only this crate diverts threads")]
pub trait Machine: Kernel {
    type Registers: RegisterSet + Divert + Finish;

    /// The length of `RegisterSet::by_dwarf_number`.
    const DWARF_REGISTERS: usize;
    /// Bytes below the stack pointer that the program may be using.
    const RED_ZONE: u64;
    /// Makes a system call, and then restores the thread from frames on its stack.
    const TRAMPOLINE: &[u8];
    /// The instruction with which the runtime reads the processor's counter.
    const READ_CLOCK: &[u8];
    /// The kernel's name for that counter as a clock source.
    const COUNTER_CLOCK: &str;
    /// Clocks that a hypervisor derives from the counter, and that a guest may prefer without doubting it.
    const GUEST_CLOCKS: &[&str];
    /// What users call the register through which a thread finds its block.
    const BLOCK_REGISTER: &str;
    /// The setting with which glibc starts a program without a shadow stack.
    const NO_SHADOW_STACK: &str;

    /// The value of the counter.
    fn ticks() -> u64;
    /// Whether the counter keeps one rate at every speed and in every sleep state of the processor.
    fn is_counter_invariant() -> bool;
    /// Whether a thread can read its thread pointer with an instruction.
    fn is_thread_pointer_readable() -> bool;
    /// Whether a program can have a shadow stack here, on which each return must match a call.
    fn offers_shadow_stack() -> bool;
    fn has_shadow_stack(thread: libc::pid_t) -> bool;
    /// How far past a breakpoint instruction a thread stands, if this signal and its code come from one.
    fn past_breakpoint(signal: i32, code: i32) -> u64;
}

/// What differs in Linux from one architecture to another, and the code that informer runs in a thread.
pub(crate) trait Kernel {
    /// System calls that newer architectures lack. There each is a number of its own below -1.
    const EPOLL_WAIT: i64;
    const GETDENTS: i64;
    const VFORK: i64;
    /// The type of the register set for `PTRACE_GETREGSET`, and its largest size.
    const VECTOR_REGISTERS: (usize, usize);
    /// One of the trampoline's frames, and the red zone that its return skips.
    const FRAME_BYTES: u64;
    /// The code with which a thread makes the rest of a cut call by itself, and the size of its frame.
    const FINISHER: &[u8];
    const FINISHER_WORDS: usize;
    /// The common entry in the vDSO's `.eh_frame`, from its version on.
    const VDSO_COMMON_ENTRY: &[u8];
    /// Pieces of memory must overlap by this much for `signal_frames` to miss none.
    const SIGNAL_FRAME_OVERLAP: u64;

    /// Finds each signal frame in a copy of the stack at `start`.
    fn signal_frames(start: TargetAddress, stack: &[u8]) -> impl Iterator<Item = SignalFrame>;
    /// The entries of `.eh_frame` for a finisher, and the mark of that section's end. `distance` is from them to the code.
    fn finisher_unwind_entries(distance: i32) -> Vec<u8>;
    /// An ELF program that copies from a signalfd (1) to a pipe (0) until that has no reader.
    fn witness_program() -> Vec<u8>;
}

/// The general registers of a stopped thread.
pub trait RegisterSet: Copy {
    fn is_64_bit(&self) -> bool;
    fn instruction(&self) -> InstructionPointer<TargetAddress>;
    fn set_instruction(&mut self, address: TargetAddress);
    fn stack(&self) -> TargetAddress;
    fn set_stack(&mut self, address: TargetAddress);
    fn flags(&self) -> u64;
    fn thread_pointer(&self) -> TargetAddress;
    fn block(&self) -> TargetAddress;
    /// Sets the register through which the thread finds its block.
    fn set_block(&mut self, address: TargetAddress);
    /// The general registers by their DWARF numbers, and then the instruction.
    fn by_dwarf_number(&self) -> [u64; Native::DWARF_REGISTERS];
    /// The general registers in the order of their encoding.
    fn general(&mut self) -> impl Iterator<Item = &mut u64>;
    /// That many arguments of a system call, and the registers that its callers keep. The rest hold what earlier calls left.
    fn live_at_call(&self, arguments: usize) -> Vec<u64>;
    /// The system call that the thread is in or has just left.
    fn system_call(&self) -> Option<i64>;
    /// Keeps the kernel from restarting a call at the instruction that the thread is moved to.
    fn forget_system_call(&mut self);
    fn result(&self) -> i64;
    fn set_result(&mut self, result: i64);
    fn arguments(&self) -> [u64; 6];
    fn set_arguments(&mut self, arguments: [u64; 6]);
    fn set_system_call(&mut self, number: u64);
}

/// Makes a thread carry out system calls for informer.
pub(crate) trait Divert: Sized {
    fn read(thread: libc::pid_t) -> io::Result<Self>;
    fn write(&self, thread: libc::pid_t) -> io::Result<()>;
    /// As `system_call`, if the thread stands just after the instruction that made it. The kernel keeps the number as
    /// it goes back to repeat a call or on to a handler.
    fn returning_call(&self) -> Option<i64>;
    /// Whether a 32-bit program's call, other than `close`, is about to fail with EINTR.
    fn is_cut_in_32_bits(&self) -> bool;
    fn word_size(&self) -> u64;
    /// At a system-call stop: the call has yet to run.
    fn is_entering(&self) -> bool;
    /// At the entry of a call: has the kernel make another in its place.
    fn substitute(self, call: EarlyCall, arguments: [u64; 3]) -> Self;
    /// For the registers at the entry of a call: those that lead to that entry again.
    fn rewound(self) -> Self;
    /// Where the words of `frames` go.
    fn frames_start(&self) -> TargetAddress;
    /// Two frames for `TRAMPOLINE`. The first leads to a call that restores the signal mask, and the second back here.
    fn frames(&self, trampoline: TargetAddress, mask: u64) -> Vec<u64>;
    /// A frame to go below others, by which the thread closes the descriptor that is `stored` there.
    fn closing_frame(&self, trampoline: TargetAddress, stored: TargetAddress) -> Vec<u64>;
    /// The registers that make a system call from a copy of `TRAMPOLINE`.
    fn divert(self, trampoline: TargetAddress, cleanup: Cleanup, number: i64, arguments: [u64; 6]) -> Self;
}

/// Moves a thread into the finisher and out of it.
pub(crate) trait Finish: Sized {
    /// For the registers of a cut call: those that make its remainder, and the frame for `frame_at`.
    fn finishing(self, finisher: TargetAddress, frame_at: TargetAddress, rest: &Remainder) -> (Self, Frame);
    fn is_finishing(&self) -> bool;
    /// For a thread that `is_finishing`: the registers that it would have if the whole call had been cut just now.
    fn unfinished(self, frame: &Frame) -> (Self, Finishing);
    /// Whether the two differ in nothing that the finisher holds for the program.
    fn equals_but_for_block(self, other: Self) -> bool;
}

pub(crate) type Frame = [u64; Native::FINISHER_WORDS];

/// Makes the kernel repeat a call unless a handler runs first. From `linux/errno.h`, as is the next.
pub(crate) const ERESTARTNOHAND: i64 = 514;
pub(crate) const ERESTARTSYS: i64 = 512;

/// Where a call enters the trampoline, by what the thread must still do if informer dies.
#[derive(Clone, Copy)]
pub(crate) enum Cleanup {
    /// Close the descriptor that the sixth argument points to.
    CloseStored,
    CloseResult,
    Nothing,
}

/// The calls that are made for a new program of either width.
#[derive(Clone, Copy)]
pub(crate) enum EarlyCall {
    Execve,
    Prctl,
}

/// What the kernel has saved of the code that a signal interrupted.
pub(crate) struct SignalFrame {
    pub stack: TargetAddress,
    pub instruction: TargetAddress,
    pub saved_at: TargetAddress,
}

/// A wait for a descriptor that comes before the call, for a timeout that is no argument of the call, or for an error
/// that the call must not take.
#[derive(Clone, Copy, Default)]
pub(crate) struct Poll {
    pub descriptor: i32,
    pub events: i16,
    pub milliseconds: u64,
    /// The call's result if the time runs out.
    pub timed_out: i64,
}

pub(crate) struct Remainder {
    pub number: i64,
    pub arguments: [u64; 6],
    pub poll: Option<Poll>,
    /// An error that the program gets in place of a count.
    pub overriding_error: Option<i32>,
    /// On the monotonic clock, or 0.
    pub began_ns: u64,
}

/// What is known of a thread in the finisher, besides the registers that the program would have.
#[derive(Clone, Copy)]
pub(crate) struct Finishing {
    pub frame_at: TargetAddress,
    pub began_ns: u64,
    /// What the remainder has returned, if it has run.
    pub result: Option<i64>,
    /// The whole call's result before the remainder.
    pub earlier_result: i64,
}
