//! Finds the next thread that has something to report.
//!
//! To ask the kernel for any thread makes it go through them all, which with thousands costs more than the report's
//! handling. So a large tree is searched only now and then. In between, the threads that are likely to stop are asked.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::Pid;
use crate::tracee::{self, Report};

const LARGE_TREE: usize = 128;
const MOST_LIKELY: usize = 4;
/// The pause after a search, in units of the time that it took.
const PAUSE: u32 = 8;
const AWAITED_FOR: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Reports {
    /// The latest first.
    likely: VecDeque<Pid>,
    next_search: Option<Instant>,
    /// It is asked before any search, until it reports or the time is up.
    awaited: Option<(Pid, Instant)>,
}

impl Reports {
    /// For a thread that has just been resumed or made, or that a SIGCHLD names.
    pub fn expect(&mut self, tid: Pid) {
        self.likely.retain(|&other| other != tid);
        self.likely.truncate(MOST_LIKELY - 1);
        self.likely.push_front(tid);
    }

    /// For a thread that is about to stop, and should not have to wait for a search.
    pub fn await_only(&mut self, tid: Pid) {
        self.awaited = Some((tid, Instant::now() + AWAITED_FOR));
    }

    /// The error says how soon to come back, if a report may have been missed.
    pub fn next(&mut self, threads: usize) -> Result<(Pid, Report), Option<Duration>> {
        if threads < LARGE_TREE {
            return tracee::report(None, false).ok_or(None);
        }
        let start = Instant::now();
        if let Some((tid, until)) = self.awaited.filter(|&(_, until)| start < until) {
            return tracee::report(Some(tid), false).inspect(|_| self.awaited = None).ok_or(Some(until - start));
        }
        if let Some(left) = self.next_search.and_then(|due| due.checked_duration_since(start)) {
            return self.likely.iter().find_map(|&tid| tracee::report(Some(tid), false)).ok_or(Some(left));
        }
        let found = tracee::report(None, false);
        // A search that was preempted must not delay the next by much. After a find, more are likely.
        let took = start.elapsed().min(Duration::from_nanos(100 * threads as u64));
        self.next_search = found.is_none().then(|| start + PAUSE * took);
        found.ok_or(None)
    }
}
