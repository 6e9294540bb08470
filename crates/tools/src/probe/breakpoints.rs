//! A watchpoint that the processor keeps. The kernel counts the hits, and informer runs the routine once for each.

use std::io;
use std::ops::Range;

use model::{Gap, GapKind, TargetAddress};
use routine::watch::Mode;
use rustc_hash::FxHashMap;
use supervise::Pid;
use supervise::breakpoint::{Breakpoint, Trigger};

#[derive(Default)]
pub(super) struct Breakpoints {
    /// Each with the bytes that it is set to.
    threads: FxHashMap<Pid, (Range<u64>, Breakpoint)>,
    /// The hits of breakpoints that are gone.
    last_hits: Vec<(Pid, u64)>,
    /// The first.
    failure: Option<io::Error>,
}

fn trigger(mode: Mode) -> Trigger {
    match mode {
        Mode { executes: true, .. } => Trigger::Execution,
        Mode { reads: true, .. } => Trigger::Access,
        _ => Trigger::Write,
    }
}

fn hits_of(breakpoint: &mut Breakpoint, failure: &mut Option<io::Error>) -> u64 {
    breakpoint.take_hits().map_err(|error| failure.get_or_insert(error)).unwrap_or(0)
}

impl Breakpoints {
    /// An empty range is not watched.
    pub fn set(&mut self, thread: Pid, range: Range<u64>, mode: Mode) {
        if self.threads.get(&thread).is_some_and(|(known, _)| *known == range) {
            return;
        }
        self.clear(thread);
        if !range.is_empty() {
            match Breakpoint::set(thread, TargetAddress(range.start), range.end - range.start, trigger(mode)) {
                Ok(breakpoint) => _ = self.threads.insert(thread, (range, breakpoint)),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) => _ = self.failure.get_or_insert(error),
            }
        }
    }

    pub fn clear(&mut self, thread: Pid) {
        if let Some((_, mut breakpoint)) = self.threads.remove(&thread) {
            self.last_hits.push((thread, hits_of(&mut breakpoint, &mut self.failure)));
        }
    }

    pub fn clear_all(&mut self) {
        self.threads.keys().copied().collect::<Vec<_>>().into_iter().for_each(|thread| self.clear(thread));
    }

    /// Notes the hits that have come so far.
    pub fn poll(&mut self) {
        let hits = self.threads.iter_mut().map(|(&thread, it)| (thread, hits_of(&mut it.1, &mut self.failure)));
        self.last_hits.extend(hits.filter(|&(_, count)| count != 0));
    }

    /// Each thread with a number of its hits.
    pub fn take_hits(&mut self) -> Vec<(Pid, u64)> {
        std::mem::take(&mut self.last_hits)
    }

    pub fn gap(&self) -> Option<Gap> {
        let reason = format!(
            "The watchpoint has missed the hits of some threads, which could not have a hardware breakpoint: {}.\n  \
             A routine that reads `args.new` works through sites, which need none.",
            self.failure.as_ref()?
        );
        Some(Gap::new(GapKind::Events, reason))
    }
}
