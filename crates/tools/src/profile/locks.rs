//! Finds out where the holder of a mutex is while other threads wait for it.
//!
//! A pthread mutex of glibc's has the id of its owner in it. A sample of that thread counts if the id is still there.

use model::TargetAddress;
use rustc_hash::FxHashMap;
use supervise::{Memory, Pid};

/// The offset of `__owner` in `struct __pthread_mutex_s`.
const OWNER: u64 = 8;
/// A program may make a mutex for each request.
const MOST_REMEMBERED: usize = 4096;

/// Those of one process. Threads have the ids that the process has for them.
#[derive(Default)]
pub(super) struct Locks {
    /// By thread: the mutexes that it had when a waiter was last looked at.
    held: FxHashMap<Pid, Vec<TargetAddress>>,
    /// By mutex: the stack at which a thread was last seen to hold it.
    holders: FxHashMap<TargetAddress, u32>,
}

fn owner(mutex: TargetAddress, memory: &Memory) -> Option<Pid> {
    let mut id = [0; size_of::<Pid>()];
    memory.read(mutex + OWNER, &mut id).ok().map(|()| Pid::from_ne_bytes(id)).filter(|&id| id > 0)
}

impl Locks {
    /// At a look at a thread that waits for a mutex. Gives where its holder was last seen.
    pub fn await_mutex(&mut self, mutex: TargetAddress, memory: &Memory) -> Option<u32> {
        if self.holders.len().max(self.held.len()) > MOST_REMEMBERED {
            *self = Self::default();
        }
        if let Some(held) = owner(mutex, memory).map(|owner| self.held.entry(owner).or_default()) {
            held.extend((!held.contains(&mutex)).then_some(mutex));
        }
        self.holders.get(&mutex).copied()
    }

    /// At a look at any thread, which is at `stack`.
    pub fn note_place(&mut self, thread: Pid, stack: u32, memory: &Memory) {
        let held = self.held.remove(&thread).into_iter().flatten();
        self.holders.extend(held.filter(|&mutex| owner(mutex, memory) == Some(thread)).map(|mutex| (mutex, stack)));
    }
}
