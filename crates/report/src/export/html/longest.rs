//! Keeps the longest calls for the timeline, and counts the others where they were.
//!
//! A call lasts no longer than its caller, so the callers of every call that is kept are kept too.

use std::cmp::Reverse;

use recording::calls::{Event, Leave};
use recording::signal_name;
use text::{escape, shortened};

use super::log::Log;
use crate::Contents;
use crate::export::lines::{Line, Lines};
use crate::export::unusual_end;

/// What the calls may take of the page, and about what one takes there.
const BYTES: usize = 4_000_000;
const BYTES_A_CALL: usize = 25;
const BYTES_A_TRACK: usize = 150;
pub(super) const DEEPEST: usize = 300;
const REMARK_WIDTH: usize = 300;

/// A frame that is open.
pub(super) struct Open {
    function: u32,
    pub start_ns: u64,
    /// How many frames its thread had opened before.
    pub ordinal: u64,
    /// The thread's calls before it.
    pub calls_before: u64,
    pub is_call: bool,
    /// Where its arguments start in the thread's `arguments`.
    arguments_at: usize,
}

pub(super) struct Span {
    pub track: usize,
    pub depth: usize,
    pub frame: u32,
    pub opened: Open,
    pub duration_ns: u64,
    /// The thread's calls up to its end.
    pub calls_through: u64,
    pub remark: Option<Box<str>>,
}

impl Span {
    fn size(&self) -> usize {
        let of_track = if self.depth == 0 { BYTES_A_TRACK } else { 0 };
        BYTES_A_CALL + of_track + self.remark.as_ref().map_or(0, |remark| remark.len() + BYTES_A_CALL / 2)
    }
}

#[derive(Default)]
pub(super) struct Thread {
    stack: Vec<Open>,
    /// Those of the open frames, still packed.
    arguments: Vec<u8>,
    result: Vec<u8>,
    pub lines: Lines,
    pub time_ns: u64,
    opened: u64,
    pub calls: u64,
}

#[derive(Default)]
pub(super) struct Kept {
    pub spans: Vec<Span>,
    size: usize,
    pub least_ns: u64,
    pub is_too_deep: bool,
}

impl Kept {
    fn push(&mut self, span: Span) {
        self.size += span.size();
        self.spans.push(span);
        if self.size > 2 * BYTES {
            self.thin_out();
        }
    }

    #[cold]
    pub fn thin_out(&mut self) {
        self.spans.sort_unstable_by_key(|span| Reverse(span.duration_ns));
        let mut sizes = self.spans.iter().scan(0, |size, span| Some(std::mem::replace(size, *size + span.size())));
        if let Some(first_beyond) = sizes.position(|size| size > BYTES) {
            self.least_ns = self.spans[first_beyond].duration_ns.saturating_add(1);
            self.spans.retain(|span| span.duration_ns >= self.least_ns);
        }
        self.size = self.spans.iter().map(Span::size).sum();
    }
}

/// Where one thread's calls and lines go.
pub(super) struct Drawing<'a> {
    pub contents: &'a Contents,
    pub frame_of: &'a [u32],
    pub track: usize,
    pub kept: &'a mut Kept,
    pub log: &'a mut Log,
}

impl Drawing<'_> {
    pub fn print(&mut self, line: &Line) {
        self.log.add(self.track, line.time_ns, self.contents.stream_name(line.descriptor), &line.text());
    }

    /// `None` if the event makes no sense here.
    #[inline(always)]
    pub fn add(&mut self, thread: &mut Thread, time_ns: u64, event: Event) -> Option<()> {
        thread.time_ns = (time_ns >= thread.time_ns).then_some(time_ns)?;
        match event {
            Event::Enter(function) => self.open(thread, function, true)?,
            Event::Reopen(function) => self.open(thread, function, false)?,
            Event::Leave(how) => self.close(thread, how)?,
            Event::Replace(function) => {
                self.close(thread, Leave::Returned).and_then(|()| self.open(thread, function, true))?
            }
            Event::Arguments(bytes) => thread.arguments.extend(bytes),
            Event::Result(bytes) => bytes.clone_into(&mut thread.result),
            Event::Output { descriptor, text } => thread.lines.add(time_ns, descriptor, text, |line| self.print(&line)),
            Event::Signal(number) => {
                self.log.add(self.track, time_ns, "signal", &format!("{} is caught", signal_name(number)))
            }
            Event::End { signal: signal @ 1.. } => {
                self.log.add(self.track, time_ns, "signal", &format!("killed by {}", signal_name(signal)));
            }
            _ => {}
        }
        Some(())
    }

    #[inline(always)]
    fn open(&self, thread: &mut Thread, function: u32, is_call: bool) -> Option<()> {
        self.frame_of.get(function as usize)?;
        let (start_ns, ordinal, calls_before) = (thread.time_ns, thread.opened, thread.calls);
        thread.stack.push(Open {
            function,
            start_ns,
            ordinal,
            calls_before,
            is_call,
            arguments_at: thread.arguments.len(),
        });
        thread.opened += 1;
        thread.calls += u64::from(is_call);
        Some(())
    }

    #[inline(always)]
    pub fn close(&mut self, thread: &mut Thread, how: Leave) -> Option<()> {
        let opened = thread.stack.pop()?;
        let arguments_at = opened.arguments_at;
        if thread.time_ns - opened.start_ns >= self.kept.least_ns {
            self.keep(thread, opened, how);
        }
        thread.arguments.truncate(arguments_at);
        thread.result.clear();
        Some(())
    }

    #[cold]
    fn keep(&mut self, thread: &Thread, opened: Open, how: Leave) {
        if thread.stack.len() >= DEEPEST {
            return self.kept.is_too_deep = true;
        }
        let (function, arguments, result) = (opened.function, &thread.arguments[opened.arguments_at..], &thread.result);
        let remarks = [
            (!arguments.is_empty()).then(|| format!("({})", self.contents.arguments_text(function, arguments))),
            (!result.is_empty()).then(|| format!(" = {}", self.contents.result_text(function, result))),
            (!opened.is_call).then(|| " [resumed]".into()),
            unusual_end(how).map(|end| format!(" [{end}]")),
        ];
        let remark = remarks.into_iter().flatten().map(|part| escape(&shortened(&part, REMARK_WIDTH)).into_owned());
        self.kept.push(Span {
            track: self.track,
            depth: thread.stack.len(),
            frame: self.frame_of[function as usize],
            duration_ns: thread.time_ns - opened.start_ns,
            calls_through: thread.calls,
            remark: remark.reduce(|start, rest| start + &rest).map(Into::into),
            opened,
        });
    }
}
