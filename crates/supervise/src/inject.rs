//! Makes system calls on a stopped thread.
//!
//! Each call goes through `TRAMPOLINE` with the thread's registers saved on its stack, so that the thread restores
//! itself if informer dies in the middle.

mod own_call;
mod sharing;

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use model::TargetAddress;

use crate::arch::{Cleanup, Divert, Extended, Kernel, Native, RegisterSet, Registers};
use crate::tracee::{self, Order, Report};
use crate::{Memory, Pid, Signal, Supervisor, Tracee};

/// A stopped thread that makes calls for informer. Dropped, it has its own registers again.
pub struct Injector<'a> {
    supervisor: &'a mut Supervisor,
    thread: Tracee,
    memory: &'a Memory,
    trampoline: TargetAddress,
    /// Those that it is given back with.
    registers: Registers,
    extended: <Registers as Divert>::Extended,
    /// The thread's own mask, once its signals are blocked.
    mask: Option<u64>,
    /// Its process was stopped by a signal meanwhile, and it must join that stop.
    owes_stop: bool,
    /// The thread has been killed, or replaced by an exec.
    is_lost: bool,
    /// How many frames lie below its own, each of which closes a descriptor if informer dies.
    closing_frames: u64,
    /// The thread that an injected `clone` has started.
    started: Option<Pid>,
}

impl Supervisor {
    /// Injects calls into a frozen thread, or that of an `Executed`, `Started` or `Interrupted` event. A copy of `TRAMPOLINE`
    /// must be at `trampoline`. A system call that such an event has cut returns an error, so it must be the runtime's.
    pub fn injector<'a>(
        &'a mut self,
        thread: Tracee,
        memory: &'a Memory,
        trampoline: TargetAddress,
    ) -> io::Result<Injector<'a>> {
        let (registers, in_exec) = (thread.real_registers()?, self.take_exec_stop());
        let mut injector = Injector::new(self, thread, memory, trampoline, registers, Extended::read(thread.tid)?);
        if in_exec {
            // The exec has yet to return, and would overwrite a register.
            injector.run_to_system_call()?;
            injector.registers = thread.real_registers()?;
        }
        if !injector.supervisor.is_parked(thread) {
            injector.registers.forget_system_call();
        }
        Ok(injector)
    }

    /// Polls, since the thread answers within microseconds, and a leader's death is not reported before its threads'.
    pub(crate) fn await_report(&self, thread: Tracee, patience: Option<Duration>) -> Option<Report> {
        let start = Instant::now();
        loop {
            if let Some((_, report)) = tracee::report(Some(thread.tid), false) {
                return Some(report);
            }
            if start.elapsed() < Duration::from_micros(200) {
                std::thread::yield_now();
            } else if patience.is_none_or(|it| start.elapsed() < it) && thread.status().is_ok_and(|it| !it.is_dead()) {
                self.await_child();
            } else {
                // It may have died since the first look.
                return tracee::report(Some(thread.tid), false).map(|(_, report)| report);
            }
        }
    }
}

impl<'a> Injector<'a> {
    fn new(
        supervisor: &'a mut Supervisor,
        thread: Tracee,
        memory: &'a Memory,
        trampoline: TargetAddress,
        registers: Registers,
        extended: <Registers as Divert>::Extended,
    ) -> Self {
        let (mask, owes_stop, is_lost, closing_frames, started) = Default::default();
        Self {
            supervisor,
            thread,
            memory,
            trampoline,
            registers,
            extended,
            mask,
            owes_stop,
            is_lost,
            closing_frames,
            started,
        }
    }

    pub fn call(&mut self, number: i64, given: &[u64]) -> io::Result<u64> {
        self.call_with(Cleanup::Nothing, number, given)
    }

    fn frames_start(&self) -> TargetAddress {
        self.registers.frames_start(&self.extended)
    }

    fn call_with(&mut self, cleanup: Cleanup, number: i64, given: &[u64]) -> io::Result<u64> {
        let mut arguments = [0; 6];
        arguments[..given.len()].copy_from_slice(given);
        if self.mask.is_none() {
            self.reveal_own_call()?;
        }
        let mask = self.mask.map_or_else(|| self.thread.signal_mask(), Ok)?;
        self.memory.write_words(self.frames_start(), &self.registers.frames(&self.extended, self.trampoline, mask))?;
        let mut diverted = self.registers.divert(self.trampoline, cleanup, number, arguments);
        diverted.set_stack(TargetAddress(self.frames_start().0 - self.closing_frames * Native::FRAME_BYTES));
        self.thread.set_real_registers(&diverted)?;
        if self.mask.replace(mask).is_none() {
            self.thread.set_signal_mask(mask | Signal::ALL_BUT_FAULTS)?;
        }
        self.run_to_system_call()?;
        self.run_to_system_call()?;
        let result = self.thread.real_registers()?.result();
        log::debug!("thread {} made system call {number} with {given:x?} for informer: {result}", self.thread.tid);
        match result {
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

    fn run_to_system_call(&mut self) -> io::Result<()> {
        let mut signal = 0;
        while !self.is_lost {
            self.thread.order(Order::ContinueToSystemCall, std::mem::take(&mut signal))?;
            match self.supervisor.await_report(self.thread, None) {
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
                Some(Report::Event(libc::PTRACE_EVENT_CLONE, _)) => self.started = self.thread.event_thread().ok(),
                _ => self.is_lost = true,
            }
        }
        Err(io::Error::from_raw_os_error(libc::ESRCH))
    }

    /// Only on the way out of this kind of stop does the kernel make a cut call again, or keep a process stopped.
    fn stop_as_before(&mut self) -> io::Result<()> {
        self.thread.order(Order::Interrupt, 0)?;
        self.thread.order(Order::Continue, 0)?;
        match self.supervisor.await_report(self.thread, None) {
            Some(Report::Event(libc::PTRACE_EVENT_STOP, signal)) => self.supervisor.park_again(self.thread, signal),
            _ => Err(io::Error::from_raw_os_error(libc::ESRCH)),
        }
    }
}

impl Drop for Injector<'_> {
    fn drop(&mut self) {
        self.prepare_own_call();
        if self.is_lost {
            return self.supervisor.forget_stop();
        }
        // Each of these fails only for a thread that was killed.
        if let Some(mask) = self.mask {
            _ = self.extended.restore(self.thread.tid);
            _ = self.thread.set_signal_mask(mask);
        }
        _ = self.thread.set_real_registers(&self.registers);
        if self.supervisor.is_parked(self.thread) && self.mask.is_some() {
            _ = self.stop_as_before();
        } else if self.owes_stop {
            self.supervisor.interrupt(self.thread);
        }
    }
}
