//! Hides the wake-ups that only tracing causes.
//!
//! Alone, a thread sleeps through a signal that it ignores. Traced, it stops for that and for informer's own requests,
//! and some system calls then fail with EINTR or return a short count. The thread makes the rest of such a call in
//! the *finisher*, a few bytes in the vDSO that lead back to the program with or without informer. Where that cannot be
//! placed, a wait is made again from the program's own instruction, and informer watches it to put the registers back.

mod calls;
mod descriptor;
mod recall;
mod sleepers;
mod unwinding;

use std::io;
use std::time::{Duration, Instant};

use model::TargetAddress;
use nix::time::ClockId;

pub use self::calls::TIMED_WAITS;
pub(crate) use self::calls::is_fragile;
use self::calls::{Call, Polling, Rest, Timeout, Verdict, is_interrupted, milliseconds};
use self::descriptor::Descriptor;
use self::recall::Recall;
use self::sleepers::Sleep;
pub(crate) use self::sleepers::Sleepers;
use crate::arch::{
    ERESTARTNOHAND, ERESTARTSYS, Finish, Finishing, Kernel, Native, Poll, RegisterSet, Registers, Remainder, Standing,
};
use crate::filler::Finisher;
use crate::reserve::with_room;
use crate::{Memory, Tracee};

/// A timeout that may be late by more than this is told to the user.
const NOTABLY_LATE: Duration = Duration::from_millis(100);
/// Time for a thread to get back into its call.
const REENTRY: Duration = Duration::from_millis(2);
/// On a slow machine that is too little, and it grows each time that the thread has not got there.
const MOST_DOUBLINGS: u32 = 7;

/// What the thread does after this stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    Stays,
    Runs,
    /// It runs, for a signal that the remainder might raise again and again.
    RunsUnwatched,
    Leaves,
}

/// How a call still differs from what it is alone.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Flaw {
    Late,
    Cut,
}

/// When the thread needs another stop.
#[derive(Clone, Copy)]
pub(crate) struct Alarm {
    pub at: Instant,
    /// It does only if a timeout has completed in this io_uring while the thread was away from its wait.
    pub ring: Option<Descriptor>,
}

#[derive(Default)]
pub(crate) struct Restart {
    /// The registers as the cut call left them, while a remainder runs that is watched.
    watched: Option<Registers>,
    /// When the wait of this stop began, if no frame says so.
    began: Option<Instant>,
    finisher: Option<Finisher>,
    pub alarm: Option<Alarm>,
    /// The alarm has rung since the thread last ran on.
    pub is_roused: bool,
    /// At how many stops in a row its time had run out.
    overdue: u32,
    recall: Recall,
    /// At how many stops in a row it has been kept, although it is to be let go, because a handler's signal is due.
    lingered: u32,
}

impl Restart {
    /// For a thread that informer has just taken hold of.
    pub fn of_seized(thread: Tracee) -> Self {
        let mut restart = Self::default();
        restart.recall.is_past_unknown = Native::FORGETS_CALLS && thread.status().is_ok_and(|it| it.is_running());
        restart
    }

    /// Whether the thread must stay traced for a while yet.
    pub fn needs_tracer(&self) -> bool {
        self.watched.is_some() || self.lingered > 0 || self.alarm.is_some_and(|alarm| alarm.ring.is_some())
    }

    /// Whether it is to stop at its system calls.
    pub fn is_watched(&self) -> bool {
        self.watched.is_some() || self.recall.is_watching()
    }

    /// Whether informer has put the thread back on its call, where the kernel does not do that for it.
    pub fn has_set_up_call(&self) -> bool {
        self.recall.has_set_up_call()
    }

    pub fn set_began(&mut self, began: Instant) {
        self.began.get_or_insert(began);
    }

    /// Something else has stopped the thread before a watched remainder ran.
    pub fn withdraw(&mut self, thread: Tracee) {
        if let Some(cut) = self.watched.take() {
            // It fails only for a thread that was killed, as every request here does.
            _ = self.recall.write(thread, &cut);
        }
    }

    /// At a system-call stop. Says whether the thread needs another stop, at which its call can be mended.
    pub fn advance(&mut self, thread: Tracee, now: &Registers) -> io::Result<bool> {
        if Native::FORGETS_CALLS {
            self.recall.advance(now);
        }
        let is_cut = |number| Call { thread, number, registers: *now }.may_be_cut();
        let needs_stop = Native::FORGETS_CALLS
            && !now.is_back_from_handler()
            && !now.is_entering()
            && (now.is_cut_in_32_bits() || now.returning_call().is_some_and(is_cut));
        let Some(mut whole) = self.watched.take_if(|_| !now.is_entering()) else {
            if Native::FORGETS_CALLS && self.watched.is_none() && !needs_stop {
                // The stops hide a sleep from the scheduler's count, but tell when it begins.
                self.began = (!now.is_back_from_handler() && now.is_entering()).then(Instant::now);
            }
            return Ok(needs_stop);
        };
        if !is_interrupted(now.result()) {
            self.began = None;
        }
        whole.set_result(now.result());
        self.recall.write(thread, &whole).map(|()| needs_stop)
    }

    /// At a stop by a signal, which cuts a call without informer too. Later stops must not take that call up.
    pub fn stand_down(&mut self, thread: Tracee) -> io::Result<()> {
        (self.began, self.alarm) = (None, None);
        let (mut registers, _) = self.recall.read(thread)?;
        if registers.result() > -ERESTARTSYS {
            registers.forget_system_call();
        }
        self.recall.write(thread, &registers)
    }

    /// After `mend`: sees to it that a handler cuts a call that informer has set up again, where the kernel does not.
    pub fn provide_for_handler(&mut self, thread: Tracee, signal: Option<i32>, next: Next) -> io::Result<()> {
        let lingered = std::mem::take(&mut self.lingered);
        if !Native::FORGETS_CALLS {
            return Ok(());
        }
        signal.map_or(Ok(()), |signal| self.recall.before_signal(thread, signal))?;
        if next == Next::Leaves && lingered <= MOST_DOUBLINGS && self.recall.is_handler_due(thread)? {
            self.lingered = lingered + 1;
            // A sibling may take the signal.
            self.alarm = Some(Alarm { at: Instant::now() + REENTRY * (1 << lingered), ring: None });
        }
        Ok(())
    }

    /// At a stop that may have cut a call short. `is_needless` says whether the thread would have slept on alone.
    pub fn mend(
        &mut self,
        thread: Tracee,
        next: Next,
        is_needless: impl FnOnce() -> bool,
        sleepers: &mut Sleepers,
    ) -> io::Result<Option<Flaw>> {
        let (mut registers, finishing) = self.recall.read(thread)?;
        let (known_start, was_roused) = (self.began.take(), self.is_roused);
        (self.alarm, self.is_roused) = (None, was_roused && next == Next::Stays);
        if registers.is_cut_in_32_bits() {
            registers.set_result(-ERESTARTNOHAND);
            return if is_needless() {
                self.recall.write(thread, &registers).map(|()| Some(Flaw::Late))
            } else {
                Ok(None)
            };
        }
        let Some(number) = registers.returning_call() else { return Ok(None) };
        if number == libc::SYS_close {
            // It slept under `SO_LINGER`, and the descriptor is gone.
            return Ok((sleepers.was_woken_from(thread, number) && is_needless()).then_some(Flaw::Cut));
        }
        let remainder = finishing.and_then(|finishing| finishing.result);
        let call = Call { thread, number, registers };
        let has_failed = remainder.is_some_and(|it| it < 0 && !is_interrupted(it) && it != -ERESTARTSYS);
        let may_be_cut = call.may_be_cut() && !has_failed;
        if !(may_be_cut || finishing.is_some()) {
            return Ok(None);
        }
        if !(may_be_cut && is_needless()) {
            // A handler must find the thread in the program's own code. But only the kernel knows whether this one
            // cuts such a call, and it may have settled on the finisher's.
            let must_leave = finishing.is_some() && !(Native::FORGETS_CALLS && remainder == Some(-ERESTARTSYS));
            return if must_leave { self.recall.write(thread, &registers) } else { Ok(()) }.map(|()| None);
        }
        if finishing.is_none() {
            registers.recover_arguments(thread)?;
        }
        let call = Call { registers, ..call };
        if finishing.is_none() && is_interrupted(registers.result()) {
            // At once, in case informer dies before it has found out more.
            self.repeat(thread, registers)?;
        }
        log::debug!("thread {} was woken from system call {number}, which gave {}", thread.tid, registers.result());
        let rest = match with_room(|| call.verdict()).unwrap_or(Verdict::Lost) {
            Verdict::Remains(rest) => rest,
            Verdict::Again => return self.repeat(thread, registers).map(|()| None),
            verdict => {
                // Only an io_uring's wait can have ended since it failed.
                if is_interrupted(registers.result()) {
                    registers.set_result(0);
                }
                if finishing.is_some() || registers.result() != call.registers.result() {
                    self.recall.write(thread, &registers)?;
                }
                return Ok(matches!(verdict, Verdict::Lost).then_some(Flaw::Cut));
            }
        };
        let (began, mut is_late) = start_of_wait(&call, &rest, finishing, known_start, sleepers);
        if let Some(ring) = rest.ring.filter(|_| next != Next::Stays && !(next == Next::Leaves && was_roused)) {
            self.alarm = Some(Alarm { at: Instant::now() + REENTRY, ring: Some(ring) });
        }
        let mut poll =
            rest.guarded.map(|(descriptor, events)| Poll { descriptor, events, milliseconds: u64::MAX, timed_out: 0 });
        poll = poll.filter(|_| thread.may_make_any_call());
        if let Some(Timeout::Descriptor { number, events, length, result, polling, .. }) = rest.timeout {
            let left = length.saturating_sub(began.elapsed());
            // Data may have come while the thread was away, so the time runs out only on one that has just looked.
            if left.is_zero() && (was_roused || self.overdue > 0) && remainder.is_some() {
                registers.set_result(if registers.result() > 0 { registers.result() } else { result });
                registers.forget_system_call();
                self.overdue = 0;
                return self.recall.write(thread, &registers).map(|()| None);
            }
            self.overdue = if left.is_zero() { (self.overdue + 1).min(MOST_DOUBLINGS + 1) } else { 0 };
            if next != Next::Leaves {
                let reentry = REENTRY * (1 << self.overdue.saturating_sub(1));
                self.alarm = Instant::now().checked_add(left.max(reentry)).map(|at| Alarm { at, ring: None });
            }
            let can_poll = match polling {
                Polling::Exact | Polling::FirstWait => true,
                Polling::WithoutHandlers => next == Next::Leaves && thread.status().is_ok_and(|it| !it.has_handlers()),
                Polling::Useless => false,
            };
            poll = (can_poll && thread.may_make_any_call()).then(|| Poll {
                descriptor: number,
                events,
                milliseconds: milliseconds(left),
                timed_out: result,
            });
            is_late |= next == Next::Leaves && (poll.is_none() || polling == Polling::FirstWait);
        }
        let is_unchanged = rest.arguments == registers.arguments() && rest.vectors.is_none();
        let flaw = if is_unchanged && registers.result() <= 0 && rest.timeout.is_none_or(|it| it.length().is_none()) {
            self.repeat(thread, registers).map(|()| None)?
        } else if with_room(|| self.finish(&call, &rest, finishing, next, began, poll)).is_ok() {
            None
        } else {
            self.watch(&call, &rest, next, began)?
        };
        Ok(flaw.or(is_late.then_some(Flaw::Late)))
    }

    fn finish(
        &mut self,
        call: &Call,
        rest: &Rest,
        earlier: Option<Finishing>,
        next: Next,
        began: Instant,
        poll: Option<Poll>,
    ) -> io::Result<()> {
        let memory = Memory::of(call.thread)?;
        let finisher = memory.place_finisher(call.thread, self.finisher)?;
        self.finisher = Some(finisher);
        // While it is traced, a thread is taken out of the finisher before any handler runs.
        let must_be_unwindable = next == Next::Leaves && !finisher.can_unwind && unwinding::may_unwind(call.thread);
        let (top, size) =
            (call.registers.stack().0.wrapping_sub(Native::LEFT_ALONE), Native::FINISHER_BYTES + 8 * rest.most_words());
        // The earlier frame must stay valid until the registers change.
        let frame_at = match earlier.map(|earlier| earlier.frame_at) {
            Some(at) if top.wrapping_sub(at.0) >= size => at,
            at => TargetAddress(at.map_or(top, |at| at.0).wrapping_sub(size) & !15),
        };
        let elapsed = began.elapsed();
        let (arguments, words) = rest.arguments_after(elapsed, frame_at + Native::FINISHER_BYTES);
        let began_ns = monotonic()?.saturating_sub(elapsed).as_nanos() as u64;
        let remainder = Remainder {
            number: rest.number,
            arguments,
            poll,
            overriding_error: rest.overriding_error,
            began_ns,
            must_be_unwindable,
        };
        let (registers, frame) = call.registers.finishing(call.thread, finisher.at, frame_at, &remainder)?;
        memory.write_words(frame_at, &[&frame[..], &words].concat())?;
        self.recall.write(call.thread, &registers)
    }

    /// For a process whose memory or vDSO is closed to informer.
    fn watch(&mut self, call: &Call, rest: &Rest, next: Next, began: Instant) -> io::Result<Option<Flaw>> {
        let (thread, mut remainder) = (call.thread, call.registers);
        let scratch = TargetAddress(remainder.stack().0.wrapping_sub(Native::LEFT_ALONE + 8 * rest.most_words()) & !15);
        let (arguments, words) = rest.arguments_after(began.elapsed(), scratch);
        let place = || words.is_empty() || with_room(|| Memory::of(thread)?.write_words(scratch, &words)).is_ok();
        self.alarm = None;
        self.began = (remainder.result() < 0 && next != Next::Leaves).then_some(began);
        // If informer died before it had added the two counts, the program would send some data twice.
        if next != Next::Runs || remainder.result() > 0 || !place() {
            let flaw = if remainder.result() > 0 { Flaw::Cut } else { Flaw::Late };
            if flaw == Flaw::Late { self.repeat(thread, remainder) } else { self.recall.write(thread, &remainder) }?;
            self.began = self.began.filter(|_| next == Next::Stays);
            return Ok(matches!(next, Next::Runs | Next::Leaves).then_some(flaw));
        }
        self.watched = Some(remainder);
        remainder.set_arguments(arguments);
        self.repeat(thread, remainder)?;
        Ok(matches!(rest.timeout, Some(Timeout::Descriptor { .. })).then_some(Flaw::Late))
    }

    fn repeat(&mut self, thread: Tracee, mut registers: Registers) -> io::Result<()> {
        // That one makes the kernel repeat the call after some handlers, too.
        if registers.result() != -ERESTARTSYS {
            registers.set_result(-ERESTARTNOHAND);
        }
        self.recall.write(thread, &registers)
    }
}

fn monotonic() -> io::Result<Duration> {
    Ok(ClockId::CLOCK_MONOTONIC.now()?.into())
}

/// The latest moment at which the wait can have begun, so that it never ends early, and whether it may end notably late.
fn start_of_wait(
    call: &Call,
    rest: &Rest,
    finishing: Option<Finishing>,
    known: Option<Instant>,
    sleepers: &mut Sleepers,
) -> (Instant, bool) {
    let Some(length) = rest.timeout.and_then(Timeout::length) else { return (Instant::now(), rest.timeout.is_some()) };
    let renews = matches!(rest.timeout, Some(Timeout::Descriptor { renews_with_progress: true, .. }));
    let framed =
        finishing.filter(|it| !renews || it.earlier_result.max(0) == call.registers.result().max(0)).and_then(|it| {
            let elapsed = monotonic().ok()?.checked_sub(Duration::from_nanos(it.began_ns))?;
            Instant::now().checked_sub(elapsed)
        });
    if let Some(began) = framed.or(known) {
        return (began, false);
    }
    let Sleep { began, doubt } = sleepers.sleep_before_stop(call.thread, call.number, length);
    (began, doubt.min(length) > NOTABLY_LATE)
}
