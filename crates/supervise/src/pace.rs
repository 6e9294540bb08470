//! Answers stops sooner. A thread of the tree stands still for as long as the supervisor takes to get a core.

use std::time::{Duration, Instant};

use crate::Pid;
use crate::tracee::{self, Report};

/// The shortest time slice that the kernel grants.
const SLICE_NS: u64 = 100_000;

fn knob(name: &str) -> u64 {
    std::env::var(name).ok().and_then(|v| v.parse().ok()).unwrap_or(0)
}

pub(crate) struct Pace {
    cores: usize,
    spin: Duration,
    yields: bool,
}

impl Pace {
    /// For the calling thread, once the command has started, which would inherit the slice.
    pub fn quicken() -> Self {
        // SAFETY: zeros are a valid `sched_attr`, and both calls are given its size.
        unsafe {
            let mut attributes: libc::sched_attr = std::mem::zeroed();
            let size = size_of::<libc::sched_attr>();
            let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
            // From Linux 6.12, a thread with a short slice gets a busy core as it wakes, but no larger share of it.
            if knob("SLICE") == 1 && is_known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
                attributes.sched_runtime = SLICE_NS;
                libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
            }
        }
        Self {
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            spin: Duration::from_micros(knob("SPIN")),
            yields: knob("YIELD") == 1,
        }
    }

    /// Stops come in bursts, and waking an idle core takes longer than answering one. So while the tree leaves a core
    /// free, the supervisor stays awake a little.
    pub fn poll(&self, threads: usize) -> Option<(Pid, Report)> {
        let start = Instant::now();
        while self.cores > 1 && threads <= self.cores && start.elapsed() < self.spin {
            if self.yields {
                std::thread::yield_now();
            }
            if let Some(report) = tracee::report(None, false) {
                return Some(report);
            }
        }
        None
    }
}
