//! Keeps the longest calls for the timeline, and counts the others where they were.
//!
//! A call lasts no longer than its caller, so the callers of every call that is kept are kept too.

use std::cmp::Reverse;

use query::Contents;
use query::walk::{Call, Step};
use recording::calls::Leave;
use text::{escape, shortened};

use super::log::Log;
use crate::export::lines::{Line, Lines};
use crate::export::{signal_remark, unusual_end};
use crate::values::{arguments_text, result_text};

/// What the calls may take of the page, and about what one takes there.
const BYTES: usize = 4_000_000;
const BYTES_A_CALL: usize = 25;
const BYTES_A_TRACK: usize = 150;
pub(super) const DEEPEST: usize = 300;
const REMARK_WIDTH: usize = 300;

pub(super) struct Span {
    pub track: usize,
    pub depth: usize,
    pub frame: u32,
    pub call: Call,
    pub duration_ns: u64,
    /// The thread's calls before it, and up to its end.
    pub calls_before: u64,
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
    /// For each open frame, the calls before it and where its arguments start.
    stack: Vec<(u64, usize)>,
    /// Those of the open frames, still packed.
    arguments: Vec<u8>,
    result: Vec<u8>,
    pub lines: Lines,
    pub time_ns: u64,
    pub first_ns: Option<u64>,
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

    #[inline(always)]
    pub fn add(&mut self, thread: &mut Thread, time_ns: u64, step: Step) {
        thread.first_ns.get_or_insert(time_ns);
        thread.time_ns = time_ns;
        match step {
            Step::Enter { call, .. } => {
                thread.stack.push((thread.calls, thread.arguments.len()));
                thread.calls += u64::from(!call.is_resumed);
            }
            Step::Leave { call, how, .. } => {
                let open @ (_, arguments_at) = thread.stack.pop().unwrap_or_default();
                if time_ns - call.start_ns >= self.kept.least_ns {
                    self.keep(thread, call, open, how);
                }
                thread.arguments.truncate(arguments_at);
                thread.result.clear();
            }
            Step::Arguments(_, bytes) => thread.arguments.extend(bytes),
            Step::Result(_, bytes) => bytes.clone_into(&mut thread.result),
            Step::Output { descriptor, text } => thread.lines.add(time_ns, descriptor, text, |line| self.print(&line)),
            _ => signal_remark(step).iter().for_each(|remark| self.log.add(self.track, time_ns, "signal", remark)),
        }
    }

    #[cold]
    fn keep(&mut self, thread: &Thread, call: Call, (calls_before, arguments_at): (u64, usize), how: Leave) {
        if thread.stack.len() >= DEEPEST {
            return self.kept.is_too_deep = true;
        }
        let (function, arguments, result) = (call.function, &thread.arguments[arguments_at..], &thread.result);
        let remarks = [
            (!arguments.is_empty()).then(|| format!("({})", arguments_text(self.contents, function, arguments))),
            (!result.is_empty()).then(|| format!(" = {}", result_text(self.contents, function, result))),
            call.is_resumed.then(|| " [resumed]".into()),
            unusual_end(how).map(|end| format!(" [{end}]")),
        ];
        let remark = remarks.into_iter().flatten().map(|part| escape(&shortened(&part, REMARK_WIDTH)).into_owned());
        self.kept.push(Span {
            track: self.track,
            depth: thread.stack.len(),
            frame: self.frame_of[function as usize],
            call,
            duration_ns: thread.time_ns - call.start_ns,
            calls_before,
            calls_through: thread.calls,
            remark: remark.reduce(|start, rest| start + &rest).map(Into::into),
        });
    }
}
