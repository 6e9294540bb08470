//! Picks the parts of a call tree that `replay` jumps to. Each comes under the calls that led to it.

use std::collections::VecDeque;

use recording::Function;
use recording::calls::{Decoder, Event, Leave};
use recording::filter::Pattern;
use regex_lite::Regex;
use rustc_hash::FxHashMap;
use text::escape_invalid;

use crate::tree::{Content, Line};

#[derive(Clone)]
pub enum Jump {
    /// The one call that took longest, of all functions that match.
    Slowest(Pattern),
    /// Each line of output that matches, with this many lines of the tree before and after it.
    Around(Regex, usize),
}

impl Jump {
    pub fn around(expression: &str, lines: usize) -> Result<Self, regex_lite::Error> {
        Ok(Self::Around(Regex::new(expression)?, lines))
    }
}

/// A call, by the place of its entry among its thread's events.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub thread: u32,
    entry: u64,
    duration_ns: u64,
}

/// Finds the slowest call as the chunks go by.
pub(crate) struct Search<'a> {
    pattern: &'a Pattern,
    is_match: Vec<bool>,
    threads: FxHashMap<u32, Searched>,
    slowest: Option<Call>,
}

#[derive(Default)]
struct Searched {
    events: u64,
    time_ns: u64,
    /// For each open frame that matches, the place and the time of its entry.
    frames: Vec<Option<(u64, u64)>>,
}

impl<'a> Search<'a> {
    pub fn new(pattern: &'a Pattern) -> Self {
        Self { pattern, is_match: Vec::new(), threads: FxHashMap::default(), slowest: None }
    }

    pub fn add(&mut self, calls: Decoder<'_>, functions: &[Function]) -> Result<(), recording::Error> {
        let new = &functions[self.is_match.len()..];
        self.is_match.extend(new.iter().map(|function| self.pattern.matches_function(&function.name)));
        let number = calls.thread;
        let mut thread = self.threads.remove(&number).unwrap_or_default();
        let decoded = calls.for_each(|time_ns, event| {
            thread.time_ns = time_ns;
            if let Event::Leave(_) | Event::Replace(_) = event {
                self.offer(number, thread.frames.pop()?, time_ns);
            }
            if let Event::Enter(function) | Event::Reopen(function) | Event::Replace(function) = event {
                thread.frames.push(self.is_match.get(function as usize)?.then_some((thread.events, time_ns)));
            }
            thread.events += 1;
            Some(())
        });
        self.threads.insert(number, thread);
        decoded
    }

    fn offer(&mut self, thread: u32, entered: Option<(u64, u64)>, left_ns: u64) {
        let Some((entry, entered_ns)) = entered else { return };
        let duration_ns = left_ns.saturating_sub(entered_ns);
        if self.slowest.is_none_or(|slowest| duration_ns > slowest.duration_ns) {
            self.slowest = Some(Call { thread, entry, duration_ns });
        }
    }

    pub fn finish(mut self) -> Option<Call> {
        for (number, thread) in std::mem::take(&mut self.threads) {
            thread.frames.into_iter().for_each(|entered| self.offer(number, entered, thread.time_ns));
        }
        self.slowest
    }
}

/// Lets one call's events through, after the entries of its callers.
pub(crate) struct Excerpt {
    events_before: u64,
    /// Each open frame's entry, with its time and arguments.
    callers: Vec<(u64, Event<'static>, Option<Vec<u8>>)>,
    /// How deep the thread is in the call, once that has begun.
    depth: Option<usize>,
}

impl Excerpt {
    pub fn of(call: Call) -> Self {
        Self { events_before: call.entry, callers: Vec::new(), depth: None }
    }

    pub fn is_over(&self) -> bool {
        self.depth == Some(0)
    }

    pub fn add(&mut self, time_ns: u64, event: Event<'_>, out: &mut impl FnMut(u64, Event<'_>)) {
        match (self.depth, event) {
            (Some(0), _) => {}
            (Some(1), Event::Replace(_)) => self.add(time_ns, Event::Leave(Leave::Returned), out),
            (Some(depth), _) => {
                let enters = matches!(event, Event::Enter(_) | Event::Reopen(_));
                self.depth = Some(depth + usize::from(enters) - usize::from(matches!(event, Event::Leave(_))));
                out(time_ns, event);
            }
            (None, _) => self.approach(time_ns, event, out),
        }
    }

    fn approach(&mut self, time_ns: u64, event: Event<'_>, out: &mut impl FnMut(u64, Event<'_>)) {
        if let Event::Leave(_) | Event::Replace(_) = event {
            self.callers.pop();
        }
        match (event, self.callers.last_mut()) {
            (Event::Enter(function) | Event::Replace(function), _) => {
                self.callers.push((time_ns, Event::Enter(function), None))
            }
            (Event::Reopen(function), _) => self.callers.push((time_ns, Event::Reopen(function), None)),
            (Event::Arguments(bytes), Some(call)) => call.2 = Some(bytes.into()),
            _ => {}
        }
        if let Some(before) = self.events_before.checked_sub(1) {
            self.events_before = before;
            return;
        }
        self.depth = Some(1);
        for (time_ns, entry, arguments) in self.callers.drain(..) {
            [entry].into_iter().chain(arguments.as_deref().map(Event::Arguments)).for_each(|event| out(time_ns, event));
        }
    }
}

/// Lets through the lines near each line of output that matches.
pub(crate) struct Surroundings {
    expression: Regex,
    reach: usize,
    /// The lines that have not been shown and still may be.
    recent: VecDeque<Line>,
    /// The opening lines of the calls that `recent` starts in, where those have not been shown.
    callers: Vec<Line>,
    to_follow: usize,
    has_gap: bool,
    pub matches: u64,
}

impl Surroundings {
    pub fn new(expression: Regex, reach: usize) -> Self {
        Self {
            expression,
            reach,
            recent: VecDeque::new(),
            callers: Vec::new(),
            to_follow: 0,
            has_gap: false,
            matches: 0,
        }
    }

    /// Gives the lines that are to be shown now.
    pub fn add(&mut self, line: Line) -> Vec<Line> {
        if matches!(&line.content, Content::Text { bytes, .. } if self.expression.is_match(&escape_invalid(bytes))) {
            (self.matches, self.to_follow) = (self.matches + 1, self.reach);
            let first = self.recent.front().unwrap_or(&line);
            let depth = first.depth + usize::from(matches!(first.content, Content::Close { .. }));
            let gap = std::mem::take(&mut self.has_gap).then(|| Line::new(Content::Gap, depth, first.time_ns));
            return self.callers.drain(..).chain(gap).chain(self.recent.drain(..)).chain([line]).collect();
        }
        if self.to_follow > 0 {
            self.to_follow -= 1;
            return vec![line];
        }
        self.recent.push_back(line);
        if self.recent.len() > self.reach
            && let Some(old) = self.recent.pop_front()
        {
            match old.content {
                Content::Open { .. } => self.callers.push(old),
                Content::Close { .. } => (_, self.has_gap) = (self.callers.pop(), true),
                _ => self.has_gap = true,
            }
        }
        Vec::new()
    }
}
