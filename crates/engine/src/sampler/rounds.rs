//! Says which thread is looked at next, and when.
//!
//! A *round* has each thread that has run lately, and as many of the quiet ones as are cheap. The time between rounds is
//! random, so that no loop of the program's keeps step with them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use supervise::Pid;

/// One quiet thread is looked at for this much time between rounds. That takes about a tenth of a core.
const TIME_A_QUIET_LOOK: Duration = Duration::from_micros(10);
/// A round that has taken longer has had to read a file, which is no reason to pause.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// A thread's id, and a number that tells it from earlier threads and programs with that id.
pub(super) type Turn = (Pid, u64);

pub(super) struct Rounds {
    interval: Duration,
    random: fastrand::Rng,
    began: Instant,
    due: Instant,
    /// informer's own time in this round.
    spent: Duration,
    /// How far apart the latest rounds were, and never less than `interval`.
    pub period: Duration,
    current: VecDeque<Turn>,
    active: Vec<Turn>,
    quiet: VecDeque<Turn>,
}

impl Rounds {
    pub fn new(interval: Duration) -> Self {
        let (now, (current, active, quiet, spent)) = (Instant::now(), Default::default());
        let mut random = fastrand::Rng::new();
        let due = now + interval.mul_f64(random.f64());
        Self { interval, random, began: now, due, spent, period: interval, current, active, quiet }
    }

    /// For a new thread, and after each look.
    pub fn enlist(&mut self, turn: Turn, is_quiet: bool) {
        if is_quiet { self.quiet.push_back(turn) } else { self.active.push(turn) }
    }

    pub fn spend(&mut self, time: Duration) {
        self.spent += time;
    }

    /// The error is the time until the next round. Sampling takes at most half of a core.
    pub fn next(&mut self) -> Result<Turn, Duration> {
        if let Some(turn) = self.current.pop_front() {
            return Ok(turn);
        }
        let now = Instant::now();
        let due = self.due.max(self.began + self.spent + self.spent.min(LONGEST_PAUSE));
        if now < due {
            return Err(due - now);
        }
        self.period = ((7 * self.period + (now - self.began).min(2 * self.period)) / 8).max(self.interval);
        // A round that is a little late does not delay the next.
        let start = if now - self.due < self.interval / 4 { self.due } else { now };
        (self.began, self.due, self.spent) =
            (now, start + self.interval.mul_f64(0.5 + self.random.f64()), Duration::ZERO);
        let quiet = (self.interval.div_duration_f32(TIME_A_QUIET_LOOK) as usize).max(1).min(self.quiet.len());
        self.current.extend(self.active.drain(..).chain(self.quiet.drain(..quiet)));
        self.current.pop_front().ok_or_else(|| self.due.saturating_duration_since(now))
    }
}
