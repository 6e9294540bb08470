//! Divides one thread's time among its samples.
//!
//! CPU time and the wait for a core are the kernel's own sums, so their totals are exact, and each sample gets what has
//! built up since the last. Nothing counts blocked time, so a look that finds a thread blocked stands for the time since the
//! look before.

use std::ops::Range;

use supervise::Scheduled;

use crate::sample::Used;

/// To get its core back after a stop takes a thread at most this long on an idle machine, and that is informer's doing.
const WAKING_NS: u64 = 100_000;

pub(super) struct Account {
    looked_ns: u64,
    scheduled: Option<Scheduled>,
    /// What no sample has got yet.
    pub unclaimed: Used,
    was_stopped: bool,
    /// What the kernel counts under the thread's id is no longer its own.
    pub is_lost: bool,
}

/// The time between two looks.
pub(super) struct Stretch {
    pub span_ns: Range<u64>,
    /// What the thread has spent neither on a core nor waiting for one.
    pub slept_ns: u64,
    used: Used,
}

impl Stretch {
    pub fn length_ns(&self) -> u64 {
        self.span_ns.end - self.span_ns.start
    }

    /// The part of `time_ns` for which the thread would be on a core, if it were awake throughout.
    pub fn on_core(&self, time_ns: u64) -> u64 {
        let Used { cpu_ns, ready_ns } = self.used;
        (time_ns as f64 * (1.0 - ready_ns.saturating_sub(WAKING_NS) as f64 / (cpu_ns + ready_ns).max(1) as f64)) as u64
    }

    /// The parts for the wait that the thread was in at its start, and for the one at its end. If a look has come much
    /// later than `period_ns`, the sleep is shared out as it was.
    pub fn waits(&self, period_ns: u64, was_blocked: bool, is_blocked: bool) -> [u64; 2] {
        let later = match (is_blocked, self.length_ns() <= 2 * period_ns) {
            (true, true) => return [0, self.length_ns()],
            (false, true) => return [0, 0],
            (true, false) if !was_blocked => self.slept_ns,
            (true, false) => period_ns.min(self.slept_ns),
            (false, false) => 0,
        };
        [if was_blocked { self.slept_ns - later } else { 0 }, later]
    }
}

impl Account {
    pub fn new(now_ns: u64, scheduled: Option<Scheduled>) -> Self {
        Self { looked_ns: now_ns, scheduled, unclaimed: Used::default(), was_stopped: true, is_lost: false }
    }

    /// Whether the thread is known not to have run since the last look.
    pub fn is_unchanged(&self, scheduled: Option<Scheduled>) -> bool {
        scheduled.is_some() && scheduled == self.scheduled
    }

    /// Where the kernel does not count, a thread that `is_running` is taken to have run all the time.
    pub fn advance(&mut self, now_ns: u64, scheduled: Option<Scheduled>, is_running: bool) -> Stretch {
        let scheduled = scheduled.filter(|_| !self.is_lost);
        let span_ns = self.looked_ns..now_ns.max(self.looked_ns);
        let length_ns = span_ns.end - span_ns.start;
        let (cpu_ns, ready_ns) = match (self.scheduled.unwrap_or_default(), scheduled) {
            (before, Some(now)) => {
                (now.cpu_ns.saturating_sub(before.cpu_ns), now.ready_ns.saturating_sub(before.ready_ns))
            }
            (_, None) => (if is_running { length_ns } else { 0 }, 0),
        };
        self.unclaimed.cpu_ns += cpu_ns;
        self.unclaimed.ready_ns += ready_ns.saturating_sub(if self.was_stopped { WAKING_NS } else { 0 });
        (self.looked_ns, self.scheduled, self.was_stopped) = (span_ns.end, scheduled.or(self.scheduled), false);
        Stretch { span_ns, slept_ns: length_ns.saturating_sub(cpu_ns + ready_ns), used: Used { cpu_ns, ready_ns } }
    }

    /// informer has held the thread since the last look.
    pub fn resume(&mut self, now_ns: u64) {
        (self.looked_ns, self.was_stopped) = (now_ns.max(self.looked_ns), true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scheduled(cpu_ns: u64, ready_ns: u64) -> Option<Scheduled> {
        Some(Scheduled { cpu_ns, ready_ns, turns: 1 })
    }

    #[test]
    fn the_wait_for_a_core_after_informers_own_stop_is_not_the_programs() {
        let mut account = Account::new(0, scheduled(5, 5));
        account.advance(1_000_000, scheduled(900_005, 40_005), true);
        assert_eq!((account.unclaimed.cpu_ns, account.unclaimed.ready_ns), (900_000, 0));
        account.advance(2_000_000, scheduled(900_005, 80_005), false);
        assert_eq!(account.unclaimed.ready_ns, 40_000);
    }

    #[test]
    fn a_late_look_shares_out_only_the_time_that_was_slept() {
        let stretch = |length_ns, slept_ns| Stretch { span_ns: 0..length_ns, slept_ns, used: Used::default() };
        assert_eq!(stretch(12, 3).waits(10, true, true), [0, 12]);
        assert_eq!(stretch(12, 3).waits(10, true, false), [0, 0]);
        assert_eq!(stretch(100, 70).waits(10, true, true), [60, 10]);
        assert_eq!(stretch(100, 70).waits(10, true, false), [70, 0]);
        assert_eq!(stretch(100, 70).waits(10, false, true), [0, 70]);
        assert_eq!(stretch(100, 70).waits(10, false, false), [0, 0]);
    }
}
