//! Wakes threads, and sees to it that their system calls do not show it.

use std::time::{Duration, Instant};

use model::{Gap, GapKind};

use super::Supervisor;
use super::polling::Polling;
use crate::restart::{Flaw, Next};
use crate::tracee::{self, Order};
use crate::{Pid, Signal, Tracee};

/// Within this time of its stop, a thread may still be looking for more signals.
const LEAVING_A_STOP: Duration = Duration::from_millis(50);
/// On a busy machine it may wait this long for a core first.
const WAITING_FOR_A_CORE: Duration = Duration::from_secs(5);
/// A thread that stops again this soon may not have been back in the program.
const BACK_TO_BACK: Duration = Duration::from_millis(2);
/// The field of `stat`.
pub(super) const STATE: usize = 3;

const LATE: &str = "Tracing woke a thread from a wait, and informer could not tell how much of its timeout was left. \
                    The wait may have ended late.";
const CUT: &str = "Tracing woke a thread from a system call that informer could not take up again. \
                   The call may have returned sooner, or with less data, than it does alone.";

impl Supervisor {
    /// Asks for an `Interrupted` event. Any other stop of the thread may come in its place.
    pub fn interrupt(&mut self, thread: Tracee) {
        self.interrupt_all(&[thread]);
    }

    /// As `interrupt`, for a thread that has just been seen running, and is to stand still as briefly as can be.
    pub fn interrupt_running(&mut self, thread: Tracee) {
        self.sleepers.saw_running(thread);
        self.reports.await_only(thread.tid);
        self.polling.get_or_insert_with(Polling::new).expect_stop();
        // It fails only for a thread that has ended.
        _ = thread.order(Order::Interrupt, 0);
    }

    /// Whether a thread has stopped, and waits for informer to notice.
    pub fn has_report(&mut self, thread: Tracee) -> bool {
        tracee::report(Some(thread.tid), false).inspect(|_| self.reports.expect(thread.tid)).is_some()
    }

    pub(super) fn interrupt_all(&mut self, threads: &[Tracee]) {
        threads.iter().for_each(|&thread| self.sleepers.look_at(thread));
        // It fails only for a thread that has ended.
        threads.iter().for_each(|thread| _ = thread.order(Order::Interrupt, 0));
    }

    /// Where a program has not run quite as it does alone, since the last call. `finish` may add some.
    pub fn take_gaps(&mut self) -> Vec<Gap> {
        std::mem::take(&mut self.gaps)
    }

    /// At a stop by informer's request, or by a signal.
    pub(super) fn mend(&mut self, thread: Tracee, signal: Option<i32>, next: Next) {
        let Some(state) = self.threads.get_mut(&thread.tid) else { return };
        let is_needless = || signal.is_none_or(|signal| thread.status().is_ok_and(|status| status.ignores(signal)));
        // A write raises these two itself, and would do so again.
        let is_own = next == Next::Runs && matches!(signal, Some(libc::SIGPIPE | libc::SIGXFSZ));
        let next = if is_own { Next::RunsUnwatched } else { next };
        // An error means that the thread was killed.
        let flaw = state.restart.mend(thread, next, is_needless, &mut self.sleepers).ok().flatten();
        _ = state.restart.provide_for_handler(thread, signal, next);
        if state.restart.alarm.is_some() && !self.alarmed.contains(&thread) {
            self.alarmed.push(thread);
        }
        let flaw =
            flaw.or_else(|| signal.is_some_and(|signal| self.may_have_stolen(thread, signal)).then_some(Flaw::Cut));
        if let Some(flaw) = flaw.filter(|&flaw| self.flaws.insert((thread.pid, flaw))) {
            let reason = if flaw == Flaw::Late { LATE } else { CUT };
            self.gaps.push(Gap::new(GapKind::Disturbance, reason).in_process(thread.pid));
        }
    }

    /// Stops the threads whose remainders have run out of time, and says how long it is until the next.
    pub(super) fn ring_alarms(&mut self) -> Option<Duration> {
        let (mut due, mut soonest, now) = (Vec::new(), None::<Instant>, Instant::now());
        self.alarmed.retain(|&thread| {
            let Some(state) = self.threads.get_mut(&thread.tid).filter(|state| state.parked.is_none()) else {
                return false;
            };
            if let Some(alarm) = state.restart.alarm.take_if(|alarm| alarm.at <= now) {
                let is_needed = alarm.ring.is_none_or(|ring| ring.has_timeout_completion());
                state.restart.is_roused = is_needed || self.releasing.contains(&thread.pid);
                due.extend(state.restart.is_roused.then_some(thread));
            }
            soonest = soonest.into_iter().chain(state.restart.alarm.map(|alarm| alarm.at)).min();
            state.restart.alarm.is_some()
        });
        self.interrupt_all(&due);
        soonest.map(|at| at - now)
    }

    // A signal for a whole process wakes one thread, but any thread that leaves a stop takes what signals there are.
    // The woken one would then find none, and return from its cut call without a stop. The next two see that it has one.

    /// Comes before a thread with siblings leaves its stop.
    pub(super) fn guard_siblings(&mut self, thread: Tracee) {
        let is_taken_in_vain = |signal| {
            thread.signal_mask().is_ok_and(|mask| mask & Signal::bit(signal) == 0)
                && thread.status().is_ok_and(|status| status.ignores(signal))
        };
        if thread.shared_signals().any(is_taken_in_vain) {
            let mut woken = self.running_threads(thread.pid);
            woken.retain(|other| *other != thread && other.statistic(STATE) == Some('R'));
            self.interrupt_all(&woken);
        }
    }

    /// Comes before a child of this thread is reaped, which is what signals the thread's process.
    pub(super) fn guard_parent(&mut self, tid: Pid) {
        let Some(state) = self.threads.get(&tid) else { return };
        let parent = Tracee { pid: state.pid, tid };
        let has_thief = || {
            let is_leaving_stop = |tid: Pid, since: Duration| {
                let is_runnable = || Tracee { tid, ..parent }.statistic(STATE) == Some('R');
                since < LEAVING_A_STOP || (since < WAITING_FOR_A_CORE && is_runnable())
            };
            let mut threads = self.threads.iter().filter(|(_, other)| other.pid == parent.pid);
            threads.any(|(&tid, other)| other.resumed.is_some_and(|time| is_leaving_stop(tid, time.elapsed())))
        };
        if state.has_siblings && has_thief() && parent.status().is_ok_and(|status| status.ignores(libc::SIGCHLD)) {
            let mut fragile = self.running_threads(parent.pid);
            fragile.retain(|thread| self.sleepers.is_fragile(thread.tid));
            self.interrupt_all(&fragile);
        } else {
            self.sleepers.glance_at(parent);
        }
    }

    /// Nothing guards against another sender's signal that comes in the moment in which a thread leaves its stop.
    fn may_have_stolen(&self, thread: Tracee, signal: i32) -> bool {
        let resumed = self.threads.get(&thread.tid).and_then(|state| state.resumed);
        let is_fragile = |other: &Tracee| *other != thread && self.sleepers.is_fragile(other.tid);
        // A write raises the two as if the process had sent them to itself.
        let is_for_thread = |it: Signal| {
            it.code == libc::SI_TKILL || (matches!(signal, libc::SIGPIPE | libc::SIGXFSZ) && it.sender() == thread.pid)
        };
        // SIGCONT brings every traced thread to a stop.
        !matches!(signal, libc::SIGCHLD | libc::SIGCONT)
            && resumed.is_some_and(|time| time.elapsed() < BACK_TO_BACK)
            && !self.flaws.contains(&(thread.pid, Flaw::Cut))
            && !thread.signal().is_ok_and(is_for_thread)
            && thread.status().is_ok_and(|status| status.ignores(signal))
            && self.running_threads(thread.pid).iter().any(is_fragile)
    }

    /// Those of a process that informer does not hold in a stop.
    pub(super) fn running_threads(&self, pid: Pid) -> Vec<Tracee> {
        let running = self.threads.iter().filter(|&(&tid, state)| {
            state.pid == pid && state.parked.is_none() && self.stopped.is_none_or(|(stopped, _)| stopped.tid != tid)
        });
        running.map(|(&tid, _)| Tracee { pid, tid }).collect()
    }
}
