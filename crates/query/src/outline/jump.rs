//! Picks the parts of a call tree that `replay` jumps to. Each comes under the calls that led to it.

use std::collections::VecDeque;

use recording::Chunk;
use recording::filter::Pattern;
use regex_lite::Regex;
use text::escape_invalid;

use super::{Content, Line};
use crate::contents::Contents;
use crate::walk::{Call, Step, Walker};

#[derive(Clone)]
pub enum Jump {
    /// The one call that took longest, of all functions that match.
    Slowest(Box<Pattern>),
    /// Each line of output that matches, with this many lines of the tree before and after it.
    Around(Regex, usize),
}

impl Jump {
    pub fn around(expression: &str, lines: usize) -> Result<Self, regex_lite::Error> {
        Ok(Self::Around(Regex::new(expression)?, lines))
    }
}

#[derive(Clone, Copy)]
pub struct Found {
    pub thread: usize,
    ordinal: u64,
    duration_ns: u64,
}

/// Finds the slowest call as the chunks go by.
pub struct Search<'a> {
    pattern: &'a Pattern,
    is_match: Vec<bool>,
    walker: Walker,
    slowest: Option<Found>,
}

#[inline(always)]
fn offer(slowest: &mut Option<Found>, is_match: &[bool], thread: usize, time_ns: u64, step: Step) {
    let Step::Leave { call, .. } = step else { return };
    let duration_ns = time_ns - call.start_ns;
    if is_match[call.function as usize] && slowest.is_none_or(|slowest| duration_ns > slowest.duration_ns) {
        *slowest = Some(Found { thread, ordinal: call.ordinal, duration_ns });
    }
}

impl<'a> Search<'a> {
    pub fn new(pattern: &'a Pattern) -> Self {
        Self { pattern, is_match: Vec::new(), walker: Walker::default(), slowest: None }
    }

    pub fn add(&mut self, contents: &Contents, chunk: &Chunk) -> Result<(), recording::Error> {
        let new = &contents.functions[self.is_match.len()..];
        self.is_match.extend(new.iter().map(|function| self.pattern.matches_function(function.full_name())));
        let walk = self.walker.resume(contents, chunk)?;
        let thread = walk.thread;
        walk.for_each(|time_ns, step| offer(&mut self.slowest, &self.is_match, thread, time_ns, step))
    }

    pub fn finish(mut self, contents: &Contents) -> Option<Found> {
        for thread in 0..contents.threads.len() {
            self.walker.finish(thread, |time_ns, step| offer(&mut self.slowest, &self.is_match, thread, time_ns, step));
        }
        self.slowest
    }
}

/// Lets one call's steps through, after the entries of its callers.
pub struct Excerpt {
    ordinal: u64,
    /// Until the call begins, the open ones with their arguments.
    callers: Option<Vec<(Call, Option<Vec<u8>>)>>,
    pub is_over: bool,
}

impl Excerpt {
    pub fn of(call: Found) -> Self {
        Self { ordinal: call.ordinal, callers: Some(Vec::new()), is_over: false }
    }

    #[inline]
    pub fn add(&mut self, time_ns: u64, step: Step<'_>, mut out: impl FnMut(u64, Step<'_>)) {
        match (&mut self.callers, step) {
            _ if self.is_over => {}
            (None, Step::Leave { call, how, .. }) if call.ordinal == self.ordinal => {
                self.is_over = true;
                out(time_ns, Step::Leave { call, how, is_replaced: false });
            }
            (None, _) => out(time_ns, step),
            (Some(_), Step::Enter { call, .. }) if call.ordinal == self.ordinal => {
                for (call, arguments) in self.callers.take().into_iter().flatten().chain([(call, None)]) {
                    out(call.start_ns, Step::Enter { call, is_tail_call: false });
                    arguments.iter().for_each(|bytes| out(call.start_ns, Step::Arguments(call.function, bytes)));
                }
            }
            (Some(callers), Step::Enter { call, .. }) => callers.push((call, None)),
            (Some(callers), Step::Leave { .. }) => _ = callers.pop(),
            (Some(callers), Step::Arguments(_, bytes)) => {
                callers.last_mut().into_iter().for_each(|(_, arguments)| *arguments = Some(bytes.into()))
            }
            _ => {}
        }
    }
}

/// Lets through the lines near each line of output that matches.
pub struct Surroundings {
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
