//! Finds out since when a parent has slept, so that a timed wait that its child's SIGCHLD cuts ends on time.
//!
//! Nothing stops a thread as it begins to wait. So its count of sleeps is looked at now and then: while that stays
//! the same, it is in the same wait. The moment found is never before the true one, so no wait ends early.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::{Pid, Status};

/// With these, the watch takes under half a percent of a core however large the tree is.
const LOOK_EVERY: Duration = Duration::from_millis(10);
const THREADS_A_LOOK: usize = 3;

#[derive(Clone, Copy)]
struct Sleep {
    /// How many times the thread had gone to sleep, this one included.
    number: u64,
    seen: Instant,
    /// It still lasted just before a child's end was passed on.
    is_confirmed: bool,
}

#[derive(Default)]
pub(crate) struct Sleepers {
    parents: FxHashMap<Pid, Option<Sleep>>,
    turns: VecDeque<Pid>,
    looked: Option<Instant>,
}

impl Sleepers {
    /// For a thread that has just started a process.
    pub fn watch(&mut self, parent: Pid) {
        if self.parents.insert(parent, None).is_none() {
            self.turns.push_back(parent);
        }
    }

    /// `is_traced` spares a look at the many parents that have ended before their turn.
    pub fn look(&mut self, is_traced: impl Fn(Pid) -> bool) {
        if self.turns.is_empty() || self.looked.is_some_and(|time| time.elapsed() < LOOK_EVERY) {
            return;
        }
        self.looked = Some(Instant::now());
        self.turns.retain(|tid| is_traced(*tid) || self.parents.remove(tid).is_none());
        for _ in 0..self.turns.len().min(THREADS_A_LOOK) {
            let Some(tid) = self.turns.pop_front() else { break };
            // A handler cuts the wait without informer, too.
            let Some(status) = Status::of(tid).ok().filter(|status| status.ignores(libc::SIGCHLD)) else {
                self.parents.remove(&tid);
                continue;
            };
            let earlier = self.parents[&tid].filter(|sleep| sleep.number == status.sleeps());
            let new = Sleep { number: status.sleeps(), seen: Instant::now(), is_confirmed: false };
            self.parents.insert(tid, status.is_asleep().then(|| earlier.unwrap_or(new)));
            self.turns.push_back(tid);
        }
    }

    /// Comes just before a child is reaped, which is what signals its parent.
    pub fn confirm(&mut self, parent: Pid) {
        if let Some(Some(sleep)) = self.parents.get_mut(&parent) {
            sleep.is_confirmed =
                Status::of(parent).is_ok_and(|status| status.is_asleep() && status.sleeps() == sleep.number);
        }
    }

    /// At a signal's stop, which counts as one more sleep.
    pub fn asleep_since(&mut self, tid: Pid) -> Option<Instant> {
        let sleep = self.parents.get_mut(&tid)?.take().filter(|sleep| sleep.is_confirmed)?;
        (Status::of(tid).ok()?.sleeps() == sleep.number + 1).then_some(sleep.seen)
    }
}
