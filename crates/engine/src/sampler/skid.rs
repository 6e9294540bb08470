//! Keeps system calls from drawing more than their share of a thread's CPU time.
//!
//! A request to stop takes microseconds to reach another core, and a thread that leaves a system call meanwhile stops there.
//! So the samples in calls get no more than the kernel says that the thread has spent in it. The others get the rest.

use supervise::Tracee;

/// After so many in a row, the thread is taken to run so close to its calls that no sample will land elsewhere.
const MOST_REFUSED: u32 = 16;

/// The unit in which Linux shows those times.
const TICK_NS: u64 = 10_000_000;

#[derive(Default)]
pub(super) struct Skid {
    /// The thread's time in the kernel: what samples have got, with all from before the first, and its last known bound.
    claimed_ns: u64,
    bound_ns: u64,
    refused: u32,
}

fn most_system_ns(thread: Tracee) -> Option<u64> {
    thread.most_system_time().map(|time| time.as_nanos() as u64)
}

impl Skid {
    /// For a thread that has run before it is sampled.
    pub fn midway(thread: Tracee) -> Self {
        let bound_ns = most_system_ns(thread).unwrap_or(0);
        Self { claimed_ns: bound_ns.saturating_sub(TICK_NS), bound_ns, refused: 0 }
    }

    /// How much of `cpu_ns` a sample gets, if it counts at all.
    pub fn allow(&mut self, cpu_ns: u64, is_in_call: bool, thread: Tracee) -> Option<u64> {
        if !is_in_call {
            self.refused = 0;
            return Some(cpu_ns);
        } else if self.claimed_ns + cpu_ns > self.bound_ns {
            self.bound_ns = most_system_ns(thread).unwrap_or(u64::MAX);
        }
        let allowed_ns = cpu_ns.min(self.bound_ns.saturating_sub(self.claimed_ns));
        self.claimed_ns += allowed_ns;
        self.refused = if allowed_ns == cpu_ns { 0 } else { self.refused.saturating_add(1) };
        if self.refused > MOST_REFUSED { Some(cpu_ns) } else { Some(allowed_ns).filter(|&time| time > 0) }
    }
}
