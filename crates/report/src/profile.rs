//! Sums calls and times by function.

use recording::calls::{Decoder, Event, Leave};
use rustc_hash::FxHashMap;

use crate::durations::Durations;

const NOBODY: u32 = u32::MAX;

#[derive(Clone, Default)]
pub(crate) struct Figures {
    pub calls: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    /// Calls whose end was not seen, so that their time is an upper bound.
    pub inferred_ends: u64,
    /// Calls that were open when their thread or the recording ended.
    pub unfinished: u64,
    /// Of the calls that ran in one stretch, from their entry to their end.
    pub durations: Durations,
    /// Its frames on the current thread's stack. Only the outermost adds to the total.
    open: u32,
    /// The latest caller and its calls since, which keeps most calls out of the table of edges.
    caller: u32,
    calls_from_caller: u64,
}

#[derive(Default)]
struct ThreadState {
    /// Each frame's function, whether it is a new call, and the time at which it was entered.
    frames: Vec<(u32, bool, u64)>,
    time_ns: u64,
}

#[derive(Default)]
pub(crate) struct Profile {
    pub functions: Vec<Figures>,
    /// Calls by (caller, callee).
    pub edges: FxHashMap<(u32, u32), u64>,
    pub inferred_switches: u64,
    threads: FxHashMap<u32, ThreadState>,
}

impl Profile {
    pub fn add(&mut self, decoder: Decoder<'_>, functions: usize, threads: usize) -> Result<(), recording::Error> {
        let number = decoder.thread;
        if number as usize >= threads {
            return Err(recording::Error::Malformed("calls come before their thread".into()));
        }
        self.functions.resize(functions, Figures::default());
        let mut thread = self.resume(number);
        let result = decoder.for_each(|time_ns, event| self.count(&mut thread, time_ns, event));
        thread.frames.iter().for_each(|&(function, ..)| self.functions[function as usize].open = 0);
        if !thread.frames.is_empty() {
            self.threads.insert(number, thread);
        }
        result
    }

    /// Ends the frames of a cut recording at their thread's last event.
    pub fn close_open_frames(&mut self) {
        for number in self.threads.keys().copied().collect::<Vec<_>>() {
            let mut thread = self.resume(number);
            while self.leave(&mut thread, Leave::Unfinished).is_some() {}
        }
        (0..self.functions.len() as u32).for_each(|function| self.change_caller(function, NOBODY));
    }

    fn resume(&mut self, number: u32) -> ThreadState {
        let thread = self.threads.remove(&number).unwrap_or_default();
        thread.frames.iter().for_each(|&(function, ..)| self.functions[function as usize].open += 1);
        thread
    }

    #[inline(always)]
    fn count(&mut self, thread: &mut ThreadState, time_ns: u64, event: Event<'_>) -> Option<()> {
        let innermost = thread.frames.last().map_or(NOBODY, |&(function, ..)| function);
        let elapsed = time_ns.checked_sub(thread.time_ns)?;
        thread.time_ns = time_ns;
        if let Some(figures) = self.functions.get_mut(innermost as usize) {
            figures.self_ns = figures.self_ns.wrapping_add(elapsed);
        }
        match event {
            Event::Enter(function) => self.enter(thread, function, Some(innermost))?,
            Event::Leave(how) => self.leave(thread, how)?,
            Event::Reopen(function) => self.enter(thread, function, None)?,
            Event::Replace(function) => {
                self.leave(thread, Leave::Returned).and_then(|()| self.enter(thread, function, Some(innermost)))?
            }
            Event::Switch { inferred } => self.inferred_switches += u64::from(inferred),
            Event::Arguments(_) | Event::Result(_) | Event::Output { .. } | Event::Signal(_) | Event::End { .. } => {}
        }
        Some(())
    }

    /// Without a caller, not even `NOBODY`, the frame is no new call.
    #[inline(always)]
    fn enter(&mut self, thread: &mut ThreadState, function: u32, caller: Option<u32>) -> Option<()> {
        let last_caller = self.functions.get(function as usize)?.caller;
        if let Some(caller) = caller.filter(|&caller| caller != last_caller) {
            self.change_caller(function, caller);
        }
        let figures = &mut self.functions[function as usize];
        figures.calls += u64::from(caller.is_some());
        figures.calls_from_caller += u64::from(caller.is_some());
        figures.open += 1;
        thread.frames.push((function, caller.is_some(), thread.time_ns));
        Some(())
    }

    fn change_caller(&mut self, function: u32, caller: u32) {
        let figures = &mut self.functions[function as usize];
        let (earlier, calls) =
            (std::mem::replace(&mut figures.caller, caller), std::mem::take(&mut figures.calls_from_caller));
        if earlier != NOBODY && calls > 0 {
            *self.edges.entry((earlier, function)).or_default() += calls;
        }
    }

    #[inline(always)]
    fn leave(&mut self, thread: &mut ThreadState, how: Leave) -> Option<()> {
        let (function, is_call, entered_ns) = thread.frames.pop()?;
        let figures = &mut self.functions[function as usize];
        figures.open -= 1;
        if figures.open == 0 {
            figures.total_ns = figures.total_ns.wrapping_add(thread.time_ns - entered_ns);
        }
        match how {
            Leave::Inferred => figures.inferred_ends += 1,
            Leave::Unfinished => figures.unfinished += 1,
            Leave::Returned | Leave::Unwound => {}
            Leave::Suspended | Leave::Clipped => return Some(()),
        }
        if is_call {
            figures.durations.add(thread.time_ns - entered_ns);
        }
        Some(())
    }
}
