//! Says when the supervisor should poll for the next report instead of sleeping.
//!
//! A short process stops half a dozen times, and to wake a sleeping core takes as long as to handle a stop. So while
//! reports come in quick succession, and no other thread wants the core, the supervisor stays awake.

use std::time::{Duration, Instant};

use crate::proc;

/// About the life of the shortest process.
const WINDOW: Duration = Duration::from_millis(1);
const LOOK_EVERY: Duration = Duration::from_millis(2);
/// So many reports in a row must each come within the window.
const LEAST_STREAK: u32 = 12;

pub(super) struct Polling {
    cores: usize,
    last_report: Instant,
    streak: u32,
    /// When the machine's load was read, and whether it left a core to spare.
    load: Option<(Instant, bool)>,
}

impl Polling {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { cores, last_report: Instant::now(), streak: 0, load: None }
    }

    pub fn reported(&mut self) {
        let before = std::mem::replace(&mut self.last_report, Instant::now());
        self.streak = if self.last_report - before < WINDOW { self.streak.saturating_add(1) } else { self.streak / 2 };
    }

    /// For how long from now.
    pub fn time_left(&mut self) -> Duration {
        let left = WINDOW.saturating_sub(self.last_report.elapsed());
        if self.cores == 1 || self.streak < LEAST_STREAK || left.is_zero() {
            return Duration::ZERO;
        }
        self.load.take_if(|(read, _)| read.elapsed() >= LOOK_EVERY);
        // The count includes the supervisor.
        let read = || (Instant::now(), proc::runnable_threads().is_some_and(|count| count <= self.cores));
        if self.load.get_or_insert_with(read).1 { left } else { Duration::ZERO }
    }
}
