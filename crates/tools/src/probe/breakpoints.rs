//! Watchpoints that the processor keeps. The kernel notes each hit, and the routine runs in informer soon after.

use std::ops::Range;

use model::{Gap, GapKind, TargetAddress};
use routine::watch::Mode;
use rustc_hash::FxHashMap;
use supervise::Pid;
use supervise::breakpoint::{self, Breakpoint, Trigger};

use super::watchpoints::Watchpoint;

/// So many threads get a large ring.
const BUSY_THREADS: usize = 2;

pub(super) struct Hit {
    pub thread: Pid,
    pub watch: usize,
    /// `None` if the kernel has only counted it.
    pub noted: Option<breakpoint::Hit>,
}

/// What one watchpoint is set to in one thread.
#[derive(Default)]
struct Slot {
    range: Range<u64>,
    breakpoint: Option<Breakpoint>,
}

#[derive(Default)]
pub(super) struct Breakpoints {
    threads: FxHashMap<Pid, Vec<Slot>>,
    /// Those of breakpoints that are gone, and how many of each.
    last_hits: Vec<(Hit, u64)>,
    /// The threads that could not get one, and why the first did not.
    refusals: Option<(usize, std::io::Error)>,
}

fn trigger(mode: Mode) -> Trigger {
    match mode {
        Mode { executes: true, .. } => Trigger::Execution,
        Mode { reads: true, .. } => Trigger::Access,
        _ => Trigger::Write,
    }
}

impl Breakpoints {
    /// Has a thread watch one range for each watchpoint. An empty one is not watched.
    pub fn set(&mut self, thread: Pid, watchpoints: &[Watchpoint], ranges: &[Range<u64>]) {
        let mut slots = self.threads.remove(&thread).unwrap_or_default();
        slots.resize_with(watchpoints.len(), Slot::default);
        for (watch, (slot, range)) in slots.iter_mut().zip(ranges).enumerate().filter(|(_, it)| it.0.range != *it.1) {
            self.close(thread, watch, std::mem::replace(slot, Slot { range: range.clone(), breakpoint: None }));
            if !range.is_empty() {
                let (start, is_busy) = (TargetAddress(range.start), self.threads.len() < BUSY_THREADS);
                match Breakpoint::set(thread, start, range.end - range.start, trigger(watchpoints[watch].mode), is_busy)
                {
                    Ok(breakpoint) => slot.breakpoint = Some(breakpoint),
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    Err(error) => self.refusals.get_or_insert((0, error)).0 += 1,
                }
            }
        }
        self.threads.insert(thread, slots);
    }

    fn close(&mut self, thread: Pid, watch: usize, slot: Slot) {
        let Some((hits, lost)) = slot.breakpoint.map(Breakpoint::close) else { return };
        self.last_hits.extend(hits.into_iter().map(|hit| (Hit { thread, watch, noted: Some(hit) }, 1)));
        self.last_hits.extend((lost != 0).then_some((Hit { thread, watch, noted: None }, lost)));
    }

    pub fn clear(&mut self, thread: Pid) {
        let slots = self.threads.remove(&thread).unwrap_or_default();
        slots.into_iter().enumerate().for_each(|(watch, slot)| self.close(thread, watch, slot));
    }

    pub fn clear_all(&mut self) {
        self.threads.keys().copied().collect::<Vec<_>>().into_iter().for_each(|thread| self.clear(thread));
    }

    /// Those that have come since the last call, in their order, and how often each has.
    pub fn take_hits(&mut self) -> Vec<(Hit, u64)> {
        let mut hits = std::mem::take(&mut self.last_hits);
        for (&thread, slots) in &mut self.threads {
            for (watch, slot) in slots.iter_mut().enumerate() {
                let noted = slot.breakpoint.iter_mut().flat_map(Breakpoint::take_hits);
                hits.extend(noted.map(|hit| (Hit { thread, watch, noted: Some(hit) }, 1)));
            }
        }
        hits.sort_by_key(|(hit, _)| hit.noted.as_ref().map_or(u64::MAX, |noted| noted.nanoseconds));
        hits
    }

    pub fn gap(&self) -> Option<Gap> {
        let (count, error) = self.refusals.as_ref()?;
        let reason = format!(
            "{count} hardware breakpoints could not be set, so their threads' hits are not counted: {error}.\n  \
             A routine that reads `args.new` works through sites, which need none."
        );
        Some(Gap::new(GapKind::Events, reason))
    }
}
