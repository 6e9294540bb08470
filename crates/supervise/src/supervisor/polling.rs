//! Says when the supervisor should poll for the next report instead of sleeping.
//!
//! A short process stops half a dozen times, and to wake a sleeping core takes as long as to handle a stop. So while
//! reports come in quick succession, or one is due at once, the supervisor stays awake, if no other thread wants the core.

use std::time::{Duration, Instant};

use crate::proc;

/// About the life of the shortest process.
const WINDOW: Duration = Duration::from_millis(1);
/// A thread on a core has stopped this long after it was asked to.
const STOPPING: Duration = Duration::from_micros(100);
const LOOK_EVERY: Duration = Duration::from_millis(2);
/// So many reports in a row must each come within the window.
const LEAST_STREAK: u32 = 12;

pub(super) struct Polling {
    pub follows_streaks: bool,
    cores: usize,
    last_report: Instant,
    streak: u32,
    asked_to_stop: Option<Instant>,
    /// When the machine's load was read, and whether it left a core to spare.
    load: Option<(Instant, bool)>,
}

impl Polling {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { follows_streaks: false, cores, last_report: Instant::now(), streak: 0, asked_to_stop: None, load: None }
    }

    pub fn reported(&mut self) {
        let before = std::mem::replace(&mut self.last_report, Instant::now());
        self.streak = if self.last_report - before < WINDOW { self.streak.saturating_add(1) } else { self.streak / 2 };
        self.asked_to_stop = None;
    }

    /// It comes before the request, so that the thread does not stand still while the load is read.
    pub fn expect_stop(&mut self) {
        self.asked_to_stop = self.has_spare_core().then(Instant::now);
    }

    /// For how long from now.
    pub fn time_left(&mut self) -> Duration {
        if let Some(asked) = self.asked_to_stop {
            return STOPPING.saturating_sub(asked.elapsed());
        }
        let left = WINDOW.saturating_sub(self.last_report.elapsed());
        let is_streak = self.follows_streaks && self.streak >= LEAST_STREAK && !left.is_zero();
        if is_streak && self.has_spare_core() { left } else { Duration::ZERO }
    }

    fn has_spare_core(&mut self) -> bool {
        self.load.take_if(|(read, _)| read.elapsed() >= LOOK_EVERY);
        // The count includes the supervisor.
        let read = || (Instant::now(), proc::runnable_threads().is_some_and(|count| count <= self.cores));
        self.cores > 1 && self.load.get_or_insert_with(read).1
    }
}
