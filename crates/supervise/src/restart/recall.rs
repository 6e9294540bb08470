//! Remembers what some kernels forget of a thread's system call from one stop to the next.
//!
//! Where `Native::FORGETS_CALLS`, a thread that a handler has returned to looks just like one whose call has been cut,
//! and a call that informer has set up again looks like one that is yet to be made. So the registers that informer has
//! left a thread with are kept. A later round of a loop may have the same ones. To tell the two apart, the thread stops
//! at its system calls until it has made another. Elsewhere nothing is kept, and nothing is watched.

use std::io;

use model::TargetAddress;

use crate::arch::{ERESTARTNOHAND, Finish, Finishing, Kernel, Native, RegisterSet, Registers, Standing};
use crate::{Memory, Tracee};

/// How many system calls a handler gets to return in. One that leaves by `siglongjmp` never does.
const PATIENCE: u32 = 128;
/// The kernel's frame for a signal starts no further below the stack pointer, but for the largest vectors.
const FRAME_REACH: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Recall {
    left: Option<Registers>,
    /// The stack pointers at the calls that running handlers will return to.
    handlers: Vec<TargetAddress>,
    calls_left: u32,
    /// The thread has stopped at the entry of a call, which uses up any request for a stop that cuts the call.
    is_in_call: bool,
    /// A handler may have been running when informer took hold of the thread.
    pub is_past_unknown: bool,
}

impl Recall {
    pub fn is_watching(&self) -> bool {
        self.is_in_call || !self.handlers.is_empty() || self.left.is_some_and(|left| left.is_past_call())
    }

    pub fn has_set_up_call(&self) -> bool {
        self.left.as_ref().is_some_and(is_set_up)
    }

    pub fn read(&mut self, thread: Tracee) -> io::Result<(Registers, Option<Finishing>)> {
        let (mut registers, finishing) = thread.registers_and_remainder()?;
        if std::mem::take(&mut self.is_past_unknown) && registers.is_past_call() && has_left_frame(thread, &registers) {
            registers.forget_system_call();
            self.left = Some(registers);
        }
        self.left = self.left.filter(|_| finishing.is_none()).and_then(|left| registers.recalling(&left));
        Ok((self.left.unwrap_or(registers), finishing))
    }

    pub fn write(&mut self, thread: Tracee, registers: &Registers) -> io::Result<()> {
        self.left = Some(*registers).filter(|it| (it.is_on_call() || it.is_past_call()) && !it.is_finishing());
        thread.set_real_registers(registers)
    }

    /// At the stop of a signal: does what the kernel would, had it set the call up again itself.
    pub fn before_signal(&mut self, thread: Tracee, signal: i32) -> io::Result<()> {
        let (mut registers, finishing) = self.read(thread)?;
        let is_at_call = (registers.is_on_call() || registers.is_past_call()) && finishing.is_none();
        if !is_at_call || !thread.status()?.runs_handler_for(signal) {
            return Ok(());
        }
        if is_set_up(&registers) {
            registers.set_result(-i64::from(libc::EINTR));
            thread.set_real_registers(&registers)?;
        }
        if !self.handlers.contains(&registers.stack()) {
            self.handlers.push(registers.stack());
        }
        (self.left, self.calls_left) = (None, PATIENCE);
        Ok(())
    }

    /// Whether a handler that is about to run would fail to cut the thread's call, if informer let go now.
    pub fn is_handler_due(&mut self, thread: Tracee) -> io::Result<bool> {
        let (registers, finishing) = self.read(thread)?;
        Ok((finishing.is_some() || is_set_up(&registers)) && thread.status()?.awaits_handler())
    }

    /// At a system-call stop.
    pub fn advance(&mut self, now: &Registers) {
        self.is_in_call = !now.is_back_from_handler() && now.is_entering();
        // A handler has another stack pointer.
        self.handlers.retain(|&stack| stack != now.stack());
        if self.is_in_call {
            (self.left, self.calls_left) = (None, self.calls_left.saturating_sub(1));
        } else if now.is_back_from_handler() {
            let mut returned = *now;
            returned.forget_system_call();
            self.left = Some(returned).filter(Registers::is_past_call);
        }
        if self.calls_left == 0 {
            self.handlers.clear();
        }
    }
}

/// Whether the thread is on a call that any handler must cut.
fn is_set_up(registers: &Registers) -> bool {
    registers.is_on_call() && registers.result() == -ERESTARTNOHAND
}

/// Whether the frame of a handler that returns to this very place lies below the stack pointer.
fn has_left_frame(thread: Tracee, registers: &Registers) -> bool {
    let (start, mut bytes) =
        (TargetAddress(registers.stack().0.wrapping_sub(FRAME_REACH as u64)), vec![0; FRAME_REACH]);
    Memory::of(thread).and_then(|memory| memory.read(start, &mut bytes)).is_ok()
        && Native::signal_frames(start, &bytes)
            .filter(|frame| !frame.is_informer_s)
            .any(|frame| (frame.stack, frame.instruction) == (registers.stack(), registers.instruction().0))
}
