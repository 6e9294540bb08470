//! The contract of an architecture, as a tracer sees it. A port is one folder beside this file, with a [`Machine`] and
//! its registers.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::io;

use model::{InstructionPointer, TargetAddress};

#[cfg(target_arch = "aarch64")]
pub type Native = aarch64::Aarch64;
#[cfg(target_arch = "x86_64")]
pub type Native = x86_64::X86_64;
pub type Registers = <Native as Machine>::Registers;

#[expect(private_bounds, reason = "only this crate diverts threads")]
pub trait Machine: Kernel {
    type Registers: RegisterSet + Standing + Divert + Finish;

    /// The length of `RegisterSet::by_dwarf_number`.
    const DWARF_REGISTERS: usize;
    /// Bytes below the stack pointer that the program may be using.
    const RED_ZONE: u64;
    /// Makes a system call, and then restores the thread from frames on its stack.
    const TRAMPOLINE: &[u8];
    /// The instruction with which the runtime reads the processor's counter, into one register or another.
    const READ_CLOCK: &[u8];
    /// The kernel's name for that counter as a clock source.
    const COUNTER_CLOCK: &str;
    /// Clocks that a hypervisor derives from the counter, and that a guest may prefer without doubting it.
    const GUEST_CLOCKS: &[&str];
    /// What code does that would keep a thread from finding its block.
    const HIDING_BLOCK: &str;
    /// The setting with which glibc starts a program without a shadow stack.
    const NO_SHADOW_STACK: &str;

    /// The value of the counter.
    fn ticks() -> u64;
    /// Whether the code starts with a `READ_CLOCK`.
    fn is_clock_read(code: &[u8]) -> bool;
    /// Whether the counter keeps one rate at every speed and in every sleep state of the processor.
    fn is_counter_invariant() -> bool;
    /// Whether a thread can read its thread pointer with an instruction.
    fn is_thread_pointer_readable() -> bool;
    /// Whether the processor has vector registers whose upper parts a system call clears.
    fn has_scalable_vectors() -> bool;
    /// Whether it has a mode for such vectors, which a system call ends.
    fn has_streaming_vectors() -> bool {
        false
    }
    /// Whether it can check the tags of pointers against those of memory.
    fn has_memory_tags() -> bool {
        false
    }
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
    /// Whether the kernel settles a cut call before it stops the thread for a signal or for informer, and keeps nothing
    /// of it. A tracer then has to do for itself what it can otherwise ask for with a call's result.
    const FORGETS_CALLS: bool;
    /// The bits of a pointer that choose the byte.
    const ADDRESS_BITS: u64;
    /// informer writes nothing into so many bytes below a thread's stack pointer.
    const LEFT_ALONE: u64;
    /// Types of register sets for `PTRACE_GETREGSET`, with their largest sizes. The first that there is holds all.
    const VECTOR_REGISTERS: &[(usize, usize)];
    /// One of the trampoline's frames, with any bytes that its return skips.
    const FRAME_BYTES: u64;
    /// The code with which a thread makes the rest of a cut call by itself, and the size of its frame.
    const FINISHER: &[u8];
    const FINISHER_BYTES: u64;
    /// The common entry in the vDSO's `.eh_frame`, from its version on, if the vDSO has that section.
    const VDSO_COMMON_ENTRY: Option<&[u8]>;
    /// Pieces of memory must overlap by this much for `signal_frames` to miss none.
    const SIGNAL_FRAME_OVERLAP: u64;
    /// The flags that hold only for the instruction that a thread is at. A signal frame has them just after that.
    const INSTRUCTION_FLAGS: u64;
    /// Whether a program gets past every access that one of the processor's watchpoints hits.
    const WATCHES_SAFELY: bool;
    const ELF_MACHINE: u16;
    /// The code of a program that copies from a signalfd (1) to a pipe (0) until that has no reader.
    const WITNESS: &[u8];

    /// Finds each signal frame in a copy of the stack at `start`.
    fn signal_frames(start: TargetAddress, stack: &[u8]) -> impl Iterator<Item = SignalFrame>;
    /// The entries of `.eh_frame` for a finisher, and the mark of that section's end. `distance` is from them to the code.
    fn finisher_unwind_entries(distance: i32) -> Option<Vec<u8>>;
    fn set_thread_pointer(thread: libc::pid_t, value: TargetAddress) -> io::Result<()>;
}

/// The general registers of a stopped thread.
pub trait RegisterSet: Copy {
    fn is_64_bit(&self) -> bool;
    /// For a call that is to be made again, some kernels have moved it back to the call already.
    fn instruction(&self) -> InstructionPointer<TargetAddress>;
    fn set_instruction(&mut self, address: TargetAddress);
    fn stack(&self) -> TargetAddress;
    fn set_stack(&mut self, address: TargetAddress);
    fn flags(&self) -> u64;
    fn thread_pointer(&self) -> TargetAddress;
    fn block(&self) -> TargetAddress;
    /// Sets the register through which the thread finds its block, if there is one.
    fn set_block(&mut self, address: TargetAddress);
    /// The general registers by their DWARF numbers, and then the instruction.
    fn by_dwarf_number(&self) -> [u64; Native::DWARF_REGISTERS];
    /// The general registers in the order of their encoding.
    fn general(&mut self) -> impl Iterator<Item = &mut u64>;
    /// That many arguments of a system call, and the registers that its callers keep. The rest hold what earlier calls left.
    fn live_at_call(&self, arguments: usize) -> Vec<u64>;
    /// The system call that the thread is in or has just left. Where the kernel forgets that before a stop, it is any
    /// call whose instruction the thread is on or just past.
    fn system_call(&self) -> Option<i64>;
    /// Keeps the kernel from restarting a call at the instruction that the thread is moved to.
    fn forget_system_call(&mut self);
    fn result(&self) -> i64;
    fn set_result(&mut self, result: i64);
    fn arguments(&self) -> [u64; 6];
    fn set_arguments(&mut self, arguments: [u64; 6]);
    fn set_system_call(&mut self, number: u64);
}

/// What a port may ask about a stopped thread, besides its registers.
#[allow(dead_code, reason = "each port needs only a part")]
pub(crate) trait Stopped: Copy {
    fn id(self) -> libc::pid_t;
    fn word_at(self, address: TargetAddress) -> io::Result<u64>;
    /// The file that is mapped there, and what to add to an offset in it to get an address.
    fn file_at(self, address: TargetAddress) -> Option<(std::fs::File, u64)>;
    fn blocked_signals(self) -> io::Result<u64>;
    /// The code of the signal of its stop.
    fn stop_code(self) -> io::Result<i32>;
    /// Gives that signal another code for the time of `act`.
    fn with_stop_code<T>(self, code: i32, act: impl FnOnce() -> T) -> io::Result<T>;
    /// That of the call which `/proc` shows it in.
    fn listed_first_argument(self) -> Option<u64>;
    /// Whether it has a seccomp filter that informer has not.
    fn is_filtered(self) -> bool;
    /// Whether a wake-up can show in the result of this call.
    fn is_fragile(number: i64) -> bool;
}

/// Gives the length of what it has read.
pub(crate) fn read_register_set(thread: libc::pid_t, set: usize, bytes: &mut [u8]) -> io::Result<usize> {
    let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel fills no more than `vector` describes, and sets its length to that.
    nix::errno::Errno::result(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, thread, set, &raw mut vector) })?;
    Ok(vector.iov_len)
}

/// Where a stopped thread stands with regard to its system calls.
pub(crate) trait Standing: Sized {
    fn read(thread: impl Stopped) -> io::Result<Self>;
    fn write(&self, thread: impl Stopped) -> io::Result<()>;
    /// As `system_call`, if the thread has not run since. The kernel may keep the number as it goes back to repeat a
    /// call or on to a handler.
    fn returning_call(&self) -> Option<i64>;
    /// Whether a 32-bit program's call, other than `close`, is about to fail with EINTR.
    fn is_cut_in_32_bits(&self) -> bool;
    fn word_size(&self) -> u64;
    /// At a system-call stop: the call has yet to run.
    fn is_entering(&self) -> bool;
    /// At a system-call stop: `rt_sigreturn` has run, which is the one call that returns without a number.
    fn is_back_from_handler(&self) -> bool;
    /// At the entry of a call: has the kernel make another in its place.
    fn substitute(self, call: EarlyCall, arguments: [u64; 3]) -> Self;
    /// For the registers at the entry of a call: those that lead to that entry again.
    fn rewound(self) -> Self;

    // The rest matters only where `Kernel::FORGETS_CALLS`.

    /// Whether the thread is on the instruction of a call whose number the kernel does not have.
    fn is_on_call(&self) -> bool {
        false
    }
    /// Whether it is just past one.
    fn is_past_call(&self) -> bool {
        false
    }
    /// At the stop of a signal that the program ignores: finds the argument that the call's result has overwritten.
    fn recover_arguments(&mut self, _thread: impl Stopped) -> io::Result<()> {
        Ok(())
    }
    /// These, with all that `earlier` knew of the call, if the thread may not have moved since.
    fn recalling(self, _earlier: &Self) -> Option<Self> {
        None
    }
    /// For a thread that was on a call, and has run up to the stop at that call's `exit`.
    fn ended_as(self, _exit: &Self) -> Self {
        self
    }
}

/// Makes a thread carry out system calls for informer.
pub(crate) trait Divert: Sized {
    type Extended: Extended;

    /// As the kernel would leave them on the way out of a stop, at which it makes a cut call again.
    fn resumed(self) -> Self;
    /// Where the words of `frames` go, which is the stack pointer for a diverted thread.
    fn frames_start(&self, extended: &Self::Extended) -> TargetAddress;
    /// Frames for `TRAMPOLINE` that restore the signal mask and lead back here.
    fn frames(&self, extended: &Self::Extended, trampoline: TargetAddress, mask: u64) -> Vec<u64>;
    /// A frame to go below others, by which the thread closes the descriptor that is `stored` there.
    fn closing_frame(&self, trampoline: TargetAddress, stored: TargetAddress) -> Vec<u64>;
    /// The registers that make a system call from a copy of `TRAMPOLINE`, but for the stack pointer.
    fn divert(self, trampoline: TargetAddress, cleanup: Cleanup, number: i64, arguments: [u64; 6]) -> Self;
}

/// What a diverted thread would lose besides its general registers.
pub(crate) trait Extended: Clone {
    fn read(thread: libc::pid_t) -> io::Result<Self>;
    /// After the last of informer's calls.
    fn restore(&self, thread: libc::pid_t) -> io::Result<()>;
}

/// Moves a thread into the finisher and out of it.
pub(crate) trait Finish: Sized {
    /// For the registers of a cut call: those that make its remainder, and the frame for `frame_at`. It fails if the
    /// thread could not get back from there.
    fn finishing(
        self,
        thread: impl Stopped,
        finisher: TargetAddress,
        frame_at: TargetAddress,
        rest: &Remainder,
    ) -> io::Result<(Self, Vec<u64>)>;
    fn is_finishing(&self) -> bool;
    /// For a thread that `is_finishing`: the registers that it would have if the whole call had been cut just now.
    fn unfinished(self, thread: impl Stopped) -> io::Result<(Self, Finishing)>;
    /// Whether the two differ in nothing that the finisher holds for the program.
    fn equals_but_for_block(self, other: Self) -> bool;
}

/// Makes the kernel repeat a call unless a handler runs first. From `linux/errno.h`, as are the next.
pub(crate) const ERESTARTNOHAND: i64 = 514;
pub(crate) const ERESTARTSYS: i64 = 512;
pub(crate) const ERESTART_RESTARTBLOCK: i64 = 516;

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
    /// It stands for no handler.
    pub is_informer_s: bool,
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
    /// The program may unwind the thread's stack meanwhile, although the finisher has no unwind information.
    pub must_be_unwindable: bool,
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
