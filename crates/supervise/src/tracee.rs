//! The ptrace and wait calls, behind safe types.

use std::fmt;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use linux_raw_sys::ptrace::PTRACE_PEEKSIGINFO_SHARED;
use model::TargetAddress;

use crate::arch::{Finish, Finishing, Kernel, Native, RegisterSet, Registers, Standing, read_register_set};

pub type Pid = libc::pid_t;

const PIDFD_THREAD: i32 = libc::O_EXCL;

/// A thread, and the process that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracee {
    pub pid: Pid,
    pub tid: Pid,
}

/// A `siginfo_t`, by the 64-bit layout that the kernel's ABI fixes.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Signal {
    pub number: i32,
    error: i32,
    pub code: i32,
    _padding: i32,
    /// The faulting address, or the sender's process and user.
    subject: u64,
    status: i32,
    rest: [i32; 25],
}

const _: () = assert!(size_of::<Signal>() == size_of::<libc::siginfo_t>());

impl fmt::Debug for Signal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "signal {} with code {}, about {:#x}", self.number, self.code, self.subject)
    }
}

impl Signal {
    /// The signals that an instruction can raise.
    pub const FAULTS: [i32; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

    /// The most that can be blocked: the kernel answers a blocked fault by removing its handler.
    pub const ALL_BUT_FAULTS: u64 = {
        let (mut mask, mut place) = (u64::MAX, 0);
        while place < Self::FAULTS.len() {
            mask &= !Self::bit(Self::FAULTS[place]);
            place += 1;
        }
        mask
    };

    pub(crate) const NONE: Self =
        Self { number: 0, error: 0, code: 0, _padding: 0, subject: 0, status: 0, rest: [0; 25] };

    /// The bit for a signal in a mask.
    pub const fn bit(number: i32) -> u64 {
        1 << (number - 1)
    }

    pub fn is_fault(&self) -> bool {
        self.code > 0 && Self::FAULTS.contains(&self.number)
    }

    pub fn address(&self) -> TargetAddress {
        TargetAddress(self.subject)
    }

    pub fn set_address(&mut self, address: TargetAddress) {
        self.subject = address.0;
    }

    /// For a SIGCHLD that tells of a child's end.
    pub fn ended_child(&self) -> Option<(Pid, Ending)> {
        match (self.number, self.code) {
            (libc::SIGCHLD, libc::CLD_EXITED) => Some((self.sender(), Ending::Exited(self.status))),
            (libc::SIGCHLD, libc::CLD_KILLED | libc::CLD_DUMPED) => Some((self.sender(), Ending::Killed(self.status))),
            _ => None,
        }
    }

    pub(crate) fn sender(&self) -> Pid {
        self.subject as Pid
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Killed(i32),
}

/// What `waitid` says of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Report {
    Exited(i32),
    Killed(i32),
    /// A child that is not traced has stopped by this signal.
    Stopped(i32),
    Signal(i32),
    SystemCall,
    /// A `PTRACE_EVENT_*`, and the signal that goes with it.
    Event(i32, i32),
}

/// Looks at a report from `tid`, or from any thread, without waiting. A report that is not taken stays with the
/// kernel, so a thread keeps its signal if informer dies.
pub(crate) fn report(tid: Option<Pid>, take: bool) -> Option<(Pid, Report)> {
    let (kind, id) = tid.map_or((libc::P_ALL, 0), |tid| (libc::P_PID, tid as libc::id_t));
    // A child that informer was started with belongs to its first thread, and is none of the supervisor's business.
    let whose = libc::__WALL | libc::__WNOTHREAD;
    let flags = libc::WEXITED | libc::WSTOPPED | whose | libc::WNOHANG | if take { 0 } else { libc::WNOWAIT };
    let mut info = Signal::NONE;
    // SAFETY: `Signal` has the size and alignment of the `siginfo_t` that the kernel fills.
    if unsafe { libc::waitid(kind, id, (&raw mut info).cast(), flags) } != 0 || info.sender() == 0 {
        return None;
    }
    let report = match (info.code, info.status >> 8, info.status & 0xff) {
        (libc::CLD_EXITED, _, status) => Report::Exited(status),
        (libc::CLD_KILLED | libc::CLD_DUMPED, _, signal) => Report::Killed(signal),
        (libc::CLD_STOPPED, _, signal) => Report::Stopped(signal),
        (_, 0, signal) if signal == libc::SIGTRAP | 0x80 => Report::SystemCall,
        (_, 0, signal) => Report::Signal(signal),
        (_, event, signal) => Report::Event(event, signal),
    };
    Some((info.sender(), report))
}

/// The ptrace requests that pass no memory.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Order {
    Seize = libc::PTRACE_SEIZE,
    SetOptions = libc::PTRACE_SETOPTIONS,
    Continue = libc::PTRACE_CONT,
    ContinueToSystemCall = libc::PTRACE_SYSCALL,
    Listen = libc::PTRACE_LISTEN,
    Interrupt = libc::PTRACE_INTERRUPT,
    Detach = libc::PTRACE_DETACH,
}

fn checked(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl Tracee {
    pub fn is_leader(self) -> bool {
        self.pid == self.tid
    }

    pub(crate) fn order(self, order: Order, data: i32) -> io::Result<()> {
        // SAFETY: each of these requests takes `data` as a number.
        checked(unsafe { libc::ptrace(order as u32, self.tid, 0usize, data as usize) })
    }

    /// # Safety
    /// The request fills one whole `T`, given `T`'s size as its address.
    unsafe fn get<T>(self, request: u32) -> io::Result<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the caller vouches that the kernel fills `value` and no more.
        unsafe {
            checked(libc::ptrace(request, self.tid, size_of::<T>(), value.as_mut_ptr())).map(|()| value.assume_init())
        }
    }

    /// # Safety
    /// The request reads one `T`, given `T`'s size as its address.
    unsafe fn set<T>(self, request: u32, value: &T) -> io::Result<()> {
        // SAFETY: the caller vouches that the kernel reads no more than `value`.
        checked(unsafe { libc::ptrace(request, self.tid, size_of::<T>(), std::ptr::from_ref(value)) })
    }

    /// The registers as the program would have them: a thread that makes the rest of a cut call shows as in that call.
    pub fn registers(self) -> io::Result<Registers> {
        self.registers_and_remainder().map(|(registers, _)| registers)
    }

    pub(crate) fn registers_and_remainder(self) -> io::Result<(Registers, Option<Finishing>)> {
        let real = self.real_registers()?;
        if !real.is_finishing() {
            return Ok((real, None));
        }
        let (program, finishing) = real.unfinished(self)?;
        Ok((program, Some(finishing)))
    }

    /// A thread goes on with the rest of a cut call unless this moves it.
    pub fn set_registers(self, registers: &Registers) -> io::Result<()> {
        let mut real = self.real_registers()?;
        if real.is_finishing() && self.registers()?.equals_but_for_block(*registers) {
            real.set_block(registers.block());
            return self.set_real_registers(&real);
        }
        self.set_real_registers(registers)
    }

    pub(crate) fn real_registers(self) -> io::Result<Registers> {
        Registers::read(self)
    }

    pub(crate) fn set_real_registers(self, registers: &Registers) -> io::Result<()> {
        registers.write(self)
    }

    pub fn set_thread_pointer(self, value: TargetAddress) -> io::Result<()> {
        Native::set_thread_pointer(self.tid, value)
    }

    /// Unlike `Memory`, it takes no descriptor.
    pub(crate) fn peek(self, address: TargetAddress) -> io::Result<u64> {
        let (address, mut word) = (address.0 & Native::ADDRESS_BITS, 0u64);
        // SAFETY: the kernel's own call stores one word, where the C library's would return it.
        checked(unsafe { libc::syscall(libc::SYS_ptrace, libc::PTRACE_PEEKDATA, self.tid, address, &raw mut word) })?;
        Ok(word)
    }

    /// The first of the signals that wait for any thread of the process to take them.
    pub(crate) fn shared_signals(self) -> impl Iterator<Item = i32> {
        let mut signals = [Signal::NONE; 8];
        let which =
            libc::ptrace_peeksiginfo_args { off: 0, flags: PTRACE_PEEKSIGINFO_SHARED, nr: signals.len() as i32 };
        // SAFETY: the kernel fills at most `nr` of them.
        let count = unsafe { libc::ptrace(libc::PTRACE_PEEKSIGINFO, self.tid, &raw const which, signals.as_mut_ptr()) };
        signals.into_iter().take(count.max(0) as usize).map(|signal| signal.number)
    }

    /// One of the thread's open files, for informer to ask about. Some containers forbid it.
    pub(crate) fn copy_descriptor(self, descriptor: i32) -> io::Result<OwnedFd> {
        // SAFETY: each call passes only numbers, and gives a new descriptor that nothing else owns.
        let owned = |number: i64, first: i32, second: i32| unsafe {
            nix::errno::Errno::result(libc::syscall(number, first, second, 0))
                .map(|raw| OwnedFd::from_raw_fd(raw as i32))
        };
        // Before Linux 6.9 only the first thread's table can be reached.
        let holder = owned(libc::SYS_pidfd_open, self.tid, PIDFD_THREAD)
            .or_else(|_| owned(libc::SYS_pidfd_open, self.pid, 0))?;
        Ok(owned(libc::SYS_pidfd_getfd, holder.as_raw_fd(), descriptor)?)
    }

    /// The thread's vector registers, as the kernel lays them out.
    pub fn vector_registers(self) -> io::Result<Vec<u8>> {
        let read = |&(set, most_bytes): &(usize, usize)| {
            let mut bytes = vec![0u8; most_bytes];
            let length = read_register_set(self.tid, set, &mut bytes)?;
            bytes.truncate(length);
            Ok(bytes)
        };
        let none = Err(io::ErrorKind::Unsupported.into());
        Native::VECTOR_REGISTERS.iter().fold(none, |found, set| found.or_else(|_| read(set)))
    }

    pub fn signal(self) -> io::Result<Signal> {
        // SAFETY: `Signal` is a `siginfo_t`, and any bits are valid for it.
        unsafe { self.get(libc::PTRACE_GETSIGINFO) }
    }

    pub fn set_signal(self, signal: &Signal) -> io::Result<()> {
        // SAFETY: as for `signal`.
        unsafe { self.set(libc::PTRACE_SETSIGINFO, signal) }
    }

    pub fn signal_mask(self) -> io::Result<u64> {
        // SAFETY: the kernel's mask is 64 bits.
        unsafe { self.get(libc::PTRACE_GETSIGMASK) }
    }

    /// A signal that is blocked at its own stop and then passed on goes back into the kernel's queue.
    pub fn set_signal_mask(self, mask: u64) -> io::Result<()> {
        // SAFETY: as for `signal_mask`.
        unsafe { self.set(libc::PTRACE_SETSIGMASK, &mask) }
    }

    /// The new thread at a clone, or the thread's former id at an exec.
    pub(crate) fn event_thread(self) -> io::Result<Pid> {
        // SAFETY: the message is an `unsigned long`.
        unsafe { self.get::<libc::c_ulong>(libc::PTRACE_GETEVENTMSG) }.map(|message| message as Pid)
    }

    /// At its `Exiting` event: the signal that is killing it, if one is.
    pub fn fatal_signal(self) -> Option<i32> {
        self.event_thread().ok().filter(|&status| libc::WIFSIGNALED(status)).map(|status| libc::WTERMSIG(status))
    }

    /// Signal 0 only tests that the thread is in the process.
    pub(crate) fn send(self, signal: i32) -> io::Result<()> {
        // SAFETY: it passes no memory.
        checked(unsafe { libc::syscall(libc::SYS_tgkill, self.pid, self.tid, signal) })
    }
}
