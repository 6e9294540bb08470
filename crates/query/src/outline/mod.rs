//! Turns one thread's calls into the lines of a call tree, folding repeated calls.
//!
//! Lines wait in a window of bounded size. A call that ends with the same shape as the one before it is merged into
//! that one, if both are still there.

pub mod jump;

use std::collections::VecDeque;
use std::hash::BuildHasher;

use recording::calls::Leave;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::walk::{Call, Step};

/// A call with more lines than half of this is not folded.
const WINDOW: usize = 1 << 15;
/// A longer line of output is shown in pieces.
const LONGEST_TEXT: usize = 4096;

pub enum Content {
    Open {
        function: u32,
        is_resumed: bool,
    },
    Close {
        function: u32,
        how: Leave,
    },
    /// A call with nothing inside.
    Leaf {
        function: u32,
        how: Leave,
    },
    Text {
        descriptor: u8,
        bytes: Vec<u8>,
    },
    Signal(i32),
    Switch {
        inferred: bool,
    },
    /// Lines are left out here.
    Gap,
    /// With the open frames, innermost first.
    Killed {
        signal: i32,
        frames: Vec<u32>,
    },
}

pub struct Line {
    pub content: Content,
    pub depth: usize,
    pub time_ns: u64,
    /// When the last of the calls that are folded into the line got this far.
    pub last_ns: u64,
    /// Summed over all the calls that are folded into the line.
    pub duration_ns: u64,
    /// How many times the call came in a row.
    pub repeats: u64,
    /// The call ended by giving its frame to the one on the next line.
    pub is_replaced: bool,
    pub arguments: Option<Box<[u8]>>,
    pub result: Option<Box<[u8]>>,
}

impl Line {
    pub fn new(content: Content, depth: usize, time_ns: u64) -> Self {
        Self {
            content,
            depth,
            time_ns,
            last_ns: time_ns,
            duration_ns: 0,
            repeats: 1,
            is_replaced: false,
            arguments: None,
            result: None,
        }
    }
}

/// The last call that ended at some depth.
#[derive(Clone, Copy)]
struct Sibling {
    first_line: usize,
    shape: u64,
    repeats: u64,
}

#[derive(Default)]
struct Level {
    function: u32,
    first_line: usize,
    /// A hash of its values, and of the calls in it before `last`.
    shape: u64,
    last: Option<Sibling>,
    /// It holds output or a signal, which must stay where they are.
    is_unique: bool,
    result: Option<Box<[u8]>>,
}

impl Level {
    fn settle_last(&mut self) {
        if let Some(last) = self.last.take() {
            self.shape = FxBuildHasher.hash_one((self.shape, last.shape, last.repeats));
        }
    }
}

pub struct Outline {
    folds: bool,
    window: VecDeque<Line>,
    /// Lines are numbered from the thread's start, and this is the first in the window.
    first_line: usize,
    /// The thread itself, and then each open frame.
    levels: Vec<Level>,
    /// For each stream, the line that has not had its newline yet.
    unterminated: FxHashMap<u8, usize>,
}

impl Outline {
    pub fn new(folds: bool) -> Self {
        Self {
            folds,
            window: VecDeque::new(),
            first_line: 0,
            levels: vec![Level::default()],
            unterminated: FxHashMap::default(),
        }
    }

    pub fn add(&mut self, time_ns: u64, step: Step<'_>) {
        match step {
            Step::Enter { call, .. } => self.open(time_ns, call.function, call.is_resumed),
            Step::Leave { call, how, is_replaced } => _ = self.close(time_ns, call, how, is_replaced),
            Step::Arguments(_, bytes) => {
                let Some(level) = self.levels.last_mut() else { return };
                level.shape = FxBuildHasher.hash_one(bytes);
                if let Some(line) = level.first_line.checked_sub(self.first_line).and_then(|at| self.window.get_mut(at))
                {
                    line.arguments = Some(bytes.into());
                }
            }
            Step::Result(_, bytes) => self.levels.last_mut().into_iter().for_each(|it| it.result = Some(bytes.into())),
            Step::Output { descriptor, text } => {
                text.split_inclusive(|&byte| byte == b'\n').for_each(|piece| self.write(time_ns, descriptor, piece))
            }
            Step::Signal(number) => self.interject(time_ns, Content::Signal(number)),
            Step::Switch { inferred } => self.interject(time_ns, Content::Switch { inferred }),
            Step::End { signal: 0 } => {}
            Step::End { signal } => {
                let frames = self.levels[1..].iter().rev().map(|level| level.function).collect();
                self.interject(time_ns, Content::Killed { signal, frames });
            }
        }
    }

    /// The lines that can wait no longer.
    pub fn overflow(&mut self) -> impl Iterator<Item = Line> {
        self.take(if self.window.len() > WINDOW { WINDOW / 2 } else { 0 })
    }

    pub fn rest(&mut self) -> impl Iterator<Item = Line> {
        self.take(self.window.len())
    }

    pub fn is_over(&self) -> bool {
        self.levels.len() == 1 && self.window.is_empty()
    }

    fn take(&mut self, count: usize) -> impl Iterator<Item = Line> {
        self.first_line += count;
        self.window.drain(..count)
    }

    fn next_line(&self) -> usize {
        self.first_line + self.window.len()
    }

    fn push(&mut self, time_ns: u64, duration_ns: u64, content: Content) {
        self.window.push_back(Line { duration_ns, ..Line::new(content, self.levels.len() - 1, time_ns) });
    }

    fn interject(&mut self, time_ns: u64, content: Content) {
        self.push(time_ns, 0, content);
        self.mark_unique();
    }

    fn mark_unique(&mut self) {
        if let Some(level) = self.levels.last_mut() {
            (level.is_unique, level.last) = (true, None);
        }
    }

    fn open(&mut self, time_ns: u64, function: u32, is_resumed: bool) {
        let first_line = self.next_line();
        self.push(time_ns, 0, Content::Open { function, is_resumed });
        self.levels.push(Level { function, first_line, is_unique: is_resumed, ..Level::default() });
    }

    fn close(&mut self, time_ns: u64, call: Call, how: Leave, is_replaced: bool) -> Option<()> {
        let mut level = (self.levels.len() > 1).then(|| self.levels.pop())??;
        let (function, duration_ns) = (call.function, time_ns - call.start_ns);
        let is_empty = level.first_line + 1 == self.next_line() && !level.is_unique;
        match self.window.back_mut().filter(|_| is_empty) {
            Some(line) => (line.content, line.duration_ns) = (Content::Leaf { function, how }, duration_ns),
            None => self.push(time_ns, duration_ns, Content::Close { function, how }),
        }
        let line = self.window.back_mut()?;
        (line.last_ns, line.is_replaced) = (time_ns, is_replaced);
        if let Some(result) = level.result.take() {
            level.shape = FxBuildHasher.hash_one((level.shape, &result));
            self.window.back_mut()?.result = Some(result);
        }
        if level.is_unique {
            self.mark_unique();
        } else if self.folds {
            level.settle_last();
            self.fold(Sibling {
                first_line: level.first_line,
                shape: FxBuildHasher.hash_one((function, how as u8, is_replaced, level.shape)),
                repeats: 1,
            });
        }
        Some(())
    }

    fn fold(&mut self, call: Sibling) {
        let (length, window_start) = (self.next_line() - call.first_line, self.first_line);
        let Some(parent) = self.levels.last_mut() else { return };
        let is_twin = |last: &&mut Sibling| {
            last.shape == call.shape && last.first_line >= window_start && last.first_line + length == call.first_line
        };
        let Some(last) = parent.last.as_mut().filter(is_twin) else {
            parent.settle_last();
            parent.last = Some(call);
            return;
        };
        last.repeats += 1;
        let start = last.first_line - window_start;
        self.window[start].repeats += 1;
        for kept in start..start + length {
            let Line { duration_ns, last_ns, .. } = self.window[kept + length];
            let kept = &mut self.window[kept];
            (kept.duration_ns, kept.last_ns) = (kept.duration_ns.saturating_add(duration_ns), last_ns);
        }
        self.window.truncate(start + length);
    }

    /// A line stands where its first piece was printed.
    fn write(&mut self, time_ns: u64, descriptor: u8, piece: &[u8]) {
        let text = piece.strip_suffix(b"\n").unwrap_or(piece);
        let begun = self.unterminated.get(&descriptor).copied();
        match begun
            .and_then(|line| self.window.get_mut(line.checked_sub(self.first_line)?))
            .map(|line| &mut line.content)
        {
            Some(Content::Text { bytes, .. }) if bytes.len() < LONGEST_TEXT => bytes.extend(text),
            _ if begun.is_some() && text.is_empty() => {}
            _ => {
                self.unterminated.insert(descriptor, self.next_line());
                self.interject(time_ns, Content::Text { descriptor, bytes: text.to_vec() });
            }
        }
        if text.len() < piece.len() {
            self.unterminated.remove(&descriptor);
        }
    }
}
