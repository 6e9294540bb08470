//! Makes system calls on a stopped thread.
//!
//! Each call goes through `TRAMPOLINE` with the thread's registers saved on its stack, so that the thread restores
//! itself if informer dies in the middle.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::arch::{Cleanup, FINISHER, Registers, TRAMPOLINE};
use crate::tracee::{self, Order, Report};
use crate::{Mapping, Memory, Signal, Supervisor, TargetAddress, Tracee};

/// Room below the saved registers for a call's small arguments.
const SCRATCH: u64 = 256;
/// Code does not end in zeros, so a row of this many at the end of a page is filler. Its second half may be written.
const FILLER: usize = 128;
const FINISHER_AT: usize = FILLER / 2;
const TRAMPOLINE_AT: usize = FILLER - TRAMPOLINE.len();

/// A stopped thread that makes calls for informer. Dropped, it has its own registers again.
pub struct Borrowed<'a> {
    supervisor: &'a mut Supervisor,
    thread: Tracee,
    memory: &'a Memory,
    trampoline: TargetAddress,
    /// Changes take effect when the thread is given back.
    pub registers: Registers,
    /// The thread's own mask, once its signals are blocked.
    mask: Option<u64>,
    /// Its process was stopped by a signal meanwhile, and it must join that stop.
    owes_stop: bool,
    /// The thread has been killed, or replaced by an exec.
    is_lost: bool,
}

impl Supervisor {
    /// Borrows a frozen thread, or that of an `Executed`, `Started` or `Interrupted` event. A copy of `TRAMPOLINE`
    /// must be at `trampoline`. A system call that such an event has cut returns an error, so it must be the runtime's.
    pub fn borrow<'a>(
        &'a mut self,
        thread: Tracee,
        memory: &'a Memory,
        trampoline: TargetAddress,
    ) -> io::Result<Borrowed<'a>> {
        let (registers, in_exec) = (thread.registers()?, self.take_exec_stop());
        let mut borrowed = Borrowed {
            supervisor: self,
            thread,
            memory,
            trampoline,
            registers,
            mask: None,
            owes_stop: false,
            is_lost: false,
        };
        if in_exec {
            // The exec has yet to return, and would overwrite a register.
            borrowed.run_to_system_call()?;
            borrowed.registers = thread.registers()?;
        }
        if !borrowed.supervisor.is_parked(thread) {
            borrowed.registers.forget_system_call();
        }
        Ok(borrowed)
    }

    /// Makes the thread of an `Executed` event run the same exec again untraced, so that it gets its privileges.
    pub fn repeat_exec_untraced(&mut self, thread: Tracee, path: &[u8]) -> io::Result<()> {
        let memory = Memory::of(thread)?;
        let start = thread.registers()?;
        if !start.is_64_bit() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let arguments = start.stack() + 8;
        let environment = arguments + 8 * (memory.read_word(start.stack())? + 1);
        let name = TargetAddress(start.frames_start().0 - path.len() as u64 - 1);
        memory.write(name, &[path, &[0]].concat())?;
        let trampoline = memory.place_trampoline(&thread.mappings()?)?;
        let mut borrowed = self.borrow(thread, &memory, trampoline)?;
        let own = borrowed.registers;
        memory.write_words(own.frames_start(), &own.frames(trampoline, thread.signal_mask()?))?;
        let arguments = [name.0, arguments.0, environment.0, 0, 0, 0];
        borrowed.registers = own.divert(trampoline, Cleanup::Nothing, libc::SYS_execve, arguments);
        drop(borrowed);
        self.release(thread.pid);
        Ok(())
    }
}

impl Memory {
    /// Writes `TRAMPOLINE` into the unused end of the vDSO or of a module's code, for calls before the runtime is there.
    pub fn place_trampoline(&self, mappings: &[Mapping]) -> io::Result<TargetAddress> {
        self.place_in_filler(mappings, TRAMPOLINE_AT, &TRAMPOLINE)
    }

    /// It stays for good, so it goes only into the vDSO, which no file on disk describes.
    pub(crate) fn place_finisher(&self, thread: Tracee) -> io::Result<TargetAddress> {
        let mut mappings = thread.mappings()?;
        mappings.retain(|mapping| mapping.name.as_os_str() == "[vdso]");
        self.place_in_filler(&mappings, FINISHER_AT, &FINISHER)
    }

    fn place_in_filler(&self, mappings: &[Mapping], at: usize, code: &[u8]) -> io::Result<TargetAddress> {
        let mut candidates: Vec<_> =
            mappings.iter().rev().filter(|mapping| mapping.executable && !mapping.shared).collect();
        // Other anonymous code is a compiler's, or informer's own.
        candidates.retain(|mapping| !mapping.name.as_os_str().is_empty());
        candidates.sort_by_key(|mapping| mapping.file.inode != 0);
        for mapping in candidates {
            let (start, mut filler) = (TargetAddress(mapping.range.end.0 - FILLER as u64), [0; FILLER]);
            let is_read = self.read(start, &mut filler).is_ok();
            for (at, earlier) in [(FINISHER_AT, &FINISHER[..]), (TRAMPOLINE_AT, &TRAMPOLINE[..])] {
                if filler[at..].starts_with(earlier) {
                    filler[at..][..earlier.len()].fill(0);
                }
            }
            if is_read && filler == [0; FILLER] && self.write(start + at as u64, code).is_ok() {
                return Ok(start + at as u64);
            }
        }
        Err(io::Error::other("its code has no spare bytes, or cannot be written"))
    }
}

impl Borrowed<'_> {
    pub fn call(&mut self, number: i64, given: &[u64]) -> io::Result<u64> {
        self.call_with(Cleanup::Nothing, number, given)
    }

    fn call_with(&mut self, cleanup: Cleanup, number: i64, given: &[u64]) -> io::Result<u64> {
        let mut arguments = [0; 6];
        arguments[..given.len()].copy_from_slice(given);
        let mask = self.mask.map_or_else(|| self.thread.signal_mask(), Ok)?;
        self.memory.write_words(self.registers.frames_start(), &self.registers.frames(self.trampoline, mask))?;
        self.thread.set_registers(&self.registers.divert(self.trampoline, cleanup, number, arguments))?;
        if self.mask.replace(mask).is_none() {
            self.thread.set_signal_mask(mask | Signal::ALL_BUT_FAULTS)?;
        }
        self.run_to_system_call()?;
        self.run_to_system_call()?;
        match self.thread.registers()?.result() {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            result => Ok(result as u64),
        }
    }

    /// Maps private zeros, exactly at `place` if there is one.
    pub fn map(&mut self, place: Option<TargetAddress>, size: u64, protection: i32) -> io::Result<TargetAddress> {
        let flags = libc::MAP_PRIVATE
            | libc::MAP_ANONYMOUS
            | libc::MAP_NORESERVE
            | place.map_or(0, |_| libc::MAP_FIXED_NOREPLACE);
        let arguments = [place.unwrap_or_default().0, size, protection as u64, flags as u64, u64::MAX, 0];
        self.call(libc::SYS_mmap, &arguments).map(TargetAddress)
    }

    pub fn unmap(&mut self, range: &Range<TargetAddress>) -> io::Result<()> {
        self.call(libc::SYS_munmap, &[range.start.0, range.end - range.start]).map(drop)
    }

    /// Maps the start of one of informer's files, and leaves no descriptor open.
    pub fn map_shared(&mut self, file: BorrowedFd<'_>, size: u64) -> io::Result<TargetAddress> {
        // The path is missing in a container or under another user, and some containers forbid the socket's way.
        let descriptor = self.open_through_proc(file).or_else(|_| self.receive_through_socket(file))?;
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
        let arguments = [0, size, protection, libc::MAP_SHARED as u64, descriptor, 0];
        let mapped = self.call_with(Cleanup::CloseFifthArgument, libc::SYS_mmap, &arguments);
        self.call(libc::SYS_close, &[descriptor])?;
        // A core file would hold every page, touched or not.
        self.call(libc::SYS_madvise, &[*mapped.as_ref().unwrap_or(&0), size, libc::MADV_DONTDUMP as u64])
            .and(mapped)
            .map(TargetAddress)
    }

    fn scratch(&self) -> TargetAddress {
        TargetAddress((self.registers.frames_start().0 - SCRATCH) & !15)
    }

    fn open_through_proc(&mut self, file: BorrowedFd<'_>) -> io::Result<u64> {
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        let identity = |path: &str| std::fs::metadata(path).map(|file| (file.dev(), file.ino()));
        let namespace = |process: &str| identity(&format!("/proc/{process}/root/proc/1"));
        // With another `/proc`, the same path would be some other process's file.
        if namespace("self")?.0 != namespace(&self.thread.tid.to_string())?.0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        self.memory.write(self.scratch(), format!("{path}\0").as_bytes())?;
        let arguments = [libc::AT_FDCWD as u64, self.scratch().0, (libc::O_RDWR | libc::O_CLOEXEC) as u64];
        self.call_with(Cleanup::CloseResult, libc::SYS_openat, &arguments)
    }

    fn receive_through_socket(&mut self, file: BorrowedFd<'_>) -> io::Result<u64> {
        let scratch = self.scratch();
        self.call(
            libc::SYS_socketpair,
            &[libc::AF_UNIX as u64, (libc::SOCK_DGRAM | libc::SOCK_CLOEXEC) as u64, 0, scratch.0],
        )?;
        let pair = self.memory.read_word(scratch)?;
        let (sender, receiver) = (pair & 0xffff_ffff, pair >> 32);
        let received = copy_descriptor(self.thread, sender).and_then(|socket| {
            let rights = [file.as_raw_fd()];
            sendmsg::<()>(
                socket.as_raw_fd(),
                &[IoSlice::new(&[])],
                &[ControlMessage::ScmRights(&rights)],
                MsgFlags::empty(),
                None,
            )?;
            // A `msghdr` with no data, and room after it for one `cmsghdr` and one descriptor.
            let control = scratch + 56;
            self.memory.write_words(scratch, &[0, 0, 0, 0, control.0, 24, 0, 0, 0, u64::MAX])?;
            self.call(libc::SYS_recvmsg, &[receiver, scratch.0, (libc::MSG_CMSG_CLOEXEC | libc::MSG_DONTWAIT) as u64])?;
            Ok(self.memory.read_word(control + 16)? & 0xffff_ffff)
        });
        self.call(libc::SYS_close, &[sender])?;
        self.call(libc::SYS_close, &[receiver])?;
        received
    }

    fn run_to_system_call(&mut self) -> io::Result<()> {
        let mut signal = 0;
        while !self.is_lost {
            self.thread.order(Order::ContinueToSystemCall, std::mem::take(&mut signal))?;
            match self.next_report() {
                Some(Report::SystemCall) => return Ok(()),
                Some(Report::Signal(libc::SIGSTOP)) => signal = libc::SIGSTOP,
                Some(Report::Signal(_)) if self.thread.signal()?.is_fault() => {
                    return Err(io::Error::other("the call faulted"));
                }
                Some(Report::Signal(number)) => {
                    let mask = self.thread.signal_mask()?;
                    self.mask.get_or_insert(mask);
                    self.thread.set_signal_mask(mask | Signal::bit(number))?;
                    signal = number;
                }
                Some(Report::Event(libc::PTRACE_EVENT_STOP, number)) => self.owes_stop |= number != libc::SIGTRAP,
                _ => self.is_lost = true,
            }
        }
        Err(io::Error::from_raw_os_error(libc::ESRCH))
    }

    /// Only on the way out of this kind of stop does the kernel make a cut call again, or keep a process stopped.
    fn stop_as_before(&mut self) -> io::Result<()> {
        self.thread.order(Order::Interrupt, 0)?;
        self.thread.order(Order::Continue, 0)?;
        match self.next_report() {
            Some(Report::Event(libc::PTRACE_EVENT_STOP, signal)) => self.supervisor.park_again(self.thread, signal),
            _ => Err(io::Error::from_raw_os_error(libc::ESRCH)),
        }
    }

    /// Polls, since the thread answers within microseconds, and a leader's death is not reported before its threads'.
    fn next_report(&self) -> Option<Report> {
        let start = Instant::now();
        loop {
            if let Some((_, report)) = tracee::report(Some(self.thread.tid), false) {
                return Some(report);
            }
            if start.elapsed() < Duration::from_micros(200) {
                std::thread::yield_now();
            } else if self.thread.status().is_ok_and(|status| !status.is_dead()) {
                self.supervisor.await_child();
            } else {
                return None;
            }
        }
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        if self.is_lost {
            return self.supervisor.forget_stop();
        }
        if let Some(mask) = self.mask {
            _ = self.thread.set_signal_mask(mask);
        }
        _ = self.thread.set_registers(&self.registers);
        if self.supervisor.is_parked(self.thread) && self.mask.is_some() {
            _ = self.stop_as_before();
        } else if self.owes_stop {
            self.supervisor.interrupt(self.thread);
        }
    }
}

fn copy_descriptor(thread: Tracee, descriptor: u64) -> io::Result<OwnedFd> {
    // SAFETY: each call passes only numbers, and gives a new descriptor that nothing else owns.
    let owned = |number: i64, first: i64, second: u64| unsafe {
        nix::errno::Errno::result(libc::syscall(number, first, second, 0)).map(|raw| OwnedFd::from_raw_fd(raw as i32))
    };
    let process = owned(libc::SYS_pidfd_open, thread.pid.into(), 0)?;
    Ok(owned(libc::SYS_pidfd_getfd, process.as_raw_fd().into(), descriptor)?)
}
