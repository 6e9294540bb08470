//! What the scheduler notes of a thread, which tells how long it has slept.

use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd;

use crate::Pid;
use crate::proc::Fields;

/// The monotonic clock is slewed against the scheduler's by less than one part in this many.
const SLEW: u32 = 1000;

/// `/proc/TID/sched`. Before Linux 6.15, only a kernel with `CONFIG_SCHED_DEBUG` has it.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub sleeps: u64,
    pub migrations: u64,
    pub cpu_time: Duration,
    /// When it last ran, on two clocks of its processor. Both stand still while the processor serves an interrupt or
    /// another machine, so they differ between processors, and never make a time too long. A thread that is moved as
    /// it falls asleep keeps its former processor's reading of the first.
    last_ran: [u64; 2],
}

impl Schedule {
    pub fn of(tid: Pid) -> Option<Self> {
        let fields = Fields::read(format!("/proc/{tid}/sched")).ok()?;
        // They are milliseconds with six places.
        let nanoseconds = |key| fields.word(key)?.replace('.', "").parse::<u64>().ok();
        let clock = nanoseconds("se.exec_start").filter(|&time| time != 0)?;
        Some(Self {
            sleeps: fields.number("nr_voluntary_switches")?,
            migrations: fields.number("se.nr_migrations")?,
            cpu_time: Duration::from_nanos(nanoseconds("se.sum_exec_runtime")?),
            last_ran: [clock, fields.number("se.avg.last_update_time").unwrap_or(0)],
        })
    }

    /// Reads a processor's clocks by running there for a moment.
    pub fn now_on(processor: usize) -> Option<Self> {
        let (own, mut there) = (unistd::Pid::from_raw(0), CpuSet::new());
        let allowed = sched_getaffinity(own).ok()?;
        there.set(processor).and_then(|()| sched_setaffinity(own, &there)).ok()?;
        // Waking brings the notes up to date.
        std::thread::sleep(Duration::from_micros(1));
        let schedule = Self::of(unistd::gettid().as_raw());
        sched_setaffinity(own, &allowed).ok().and(schedule)
    }

    /// The least time that has passed since an earlier note on the same processor.
    pub fn since(self, earlier: Self) -> Duration {
        let [first, second] = [0, 1].map(|clock| self.last_ran[clock].saturating_sub(earlier.last_ran[clock]));
        // A real-time thread has no reading of the second.
        let has_second = self.last_ran[1] != earlier.last_ran[1];
        let time = Duration::from_nanos(if has_second { first.min(second) } else { first });
        time - time / SLEW
    }
}
