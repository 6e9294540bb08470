//! Sums one or many recordings of any tool into trees of stacks, and compares the ranks of a cluster job.
//!
//! Recordings are read one after another, and a tree that grows too large is handed on and begun anew. So memory
//! follows neither the number of recordings nor that of calls. `export` and `diff` are built on this.

mod bounds;
mod calls;
mod frames;
mod graph;
mod json;
mod measure;
mod notes;
mod ranks;
mod recordings;
mod run;
mod table;
mod tally;
mod tree;

use std::io;

use recording::Chunk;
use text::{counted, escape};

use self::calls::Threads;
pub(crate) use self::frames::{Detail, Frame, Frames};
pub(crate) use self::graph::{Graph, Row};
pub use self::measure::Unit;
pub(crate) use self::measure::{Column, Kind, MOST_MEASURES, Measure, Values, add, choose};
pub use self::ranks::Ranks;
pub use self::recordings::{Input, Opener, Recordings};
pub(crate) use self::run::Run;
pub(crate) use self::tally::Tally;
pub(crate) use self::tree::{ROOT, Step, Tree};
use crate::Contents;
use crate::gaps::Bound;
use crate::processes::Processes;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A message that is whole and safe to print.
    #[error("{0}")]
    Refused(String),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

/// Takes what the recordings hold, in their order.
pub(crate) trait Sink {
    /// `frame_of` has the frame of each of the recording's functions.
    fn calls(&mut self, _contents: &Contents, _frame_of: &[u32], _chunk: &Chunk) -> Result<(), recording::Error> {
        Ok(())
    }

    /// A part of one recording's figures.
    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> io::Result<()>;

    fn recording_ended(&mut self, _contents: &Contents, _run: &Run) {}
}

/// Two that take only stacks and ends.
impl<One: Sink, Other: Sink> Sink for (One, Other) {
    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> io::Result<()> {
        self.0.stacks(frames, tree).and_then(|()| self.1.stacks(frames, tree))
    }

    fn recording_ended(&mut self, contents: &Contents, run: &Run) {
        self.0.recording_ended(contents, run);
        self.1.recording_ended(contents, run);
    }
}

impl Recordings<'_> {
    pub(crate) fn gather(&mut self, detail: Detail, sink: &mut dyn Sink) -> Result<Frames, Error> {
        let (kind, mut frames) = (self.kind, Frames::new(detail));
        for index in 0..self.runs.len() {
            let (mut tree, mut threads) = (Tree::new(kind), Threads::default());
            let contents = self.read(index, |contents, chunk| {
                // The sink goes first, so that it has all that the tree has of a chunk that makes no sense.
                let shown = sink.calls(contents, threads.learn_functions(contents, &mut frames), chunk);
                threads.add(contents, chunk, &mut frames, &mut tree, sink)?;
                Ok(shown?)
            })?;
            self.runs[index].bounds = match kind {
                Kind::Calls => {
                    if threads.has_inferred_switches {
                        let note = "Some changes of stack were inferred, so the times around them are not exact.";
                        self.note(index, note.into());
                    }
                    bounds::of_calls(&contents)
                }
                Kind::Heap => {
                    crate::heap::gather(&contents, &mut frames, &mut tree);
                    bounds::of_heap(&contents)
                }
                Kind::Processes => {
                    let processes = Processes::of(&contents, Some(0));
                    processes.gather(&mut frames, &mut tree);
                    if let partial @ 1.. = processes.partly_timed() {
                        let partial = counted(partial, "process");
                        self.note(index, format!("The figures of {partial} are lower bounds: see `informer report`."));
                    }
                    processes.bounds()
                }
            };
            sink.stacks(&frames, &tree)?;
            sink.recording_ended(&contents, &self.runs[index]);
        }
        self.mark(&mut frames, detail);
        let mut bounded = frames.iter().filter(|frame| frame.bounds.time == Bound::AtMost);
        if let Some(first) = bounded.next() {
            let others = match bounded.count() {
                0 => String::new(),
                others => format!(" and {}", counted(others as u64, "other function")),
            };
            let name = escape(&first.name);
            self.note_of_all(format!("The times of {name}{others} are upper bounds: some calls' ends were not seen."));
        }
        Ok(frames)
    }
}
