//! Reads each recording into a tree, whatever the source of its stacks.

use model::GapKind;
use recording::{Measure, Measures, Source};
use text::{counted, escape};

use super::recordings::Recordings;
use crate::contents::Contents;
use crate::error::Error;
use crate::gaps::Bound;
use crate::gather::{self, CallTree};
use crate::processes::Processes;
use crate::sink::Sink;
use crate::tree::{Detail, Frames, Tree};

impl Recordings<'_> {
    pub fn gather(&mut self, detail: Detail, sink: &mut dyn Sink) -> Result<Frames, Error> {
        self.gather_into(Frames::new(detail), sink)
    }

    pub(crate) fn gather_into(&mut self, mut frames: Frames, sink: &mut dyn Sink) -> Result<Frames, Error> {
        for index in 0..self.runs.len() {
            let mut calls = CallTree::new();
            let contents = self.read(index, |contents, chunk| {
                // The sink goes first, so that it has all that the tree has of a chunk that makes no sense.
                calls.learn_functions(contents, &mut frames);
                let shown = sink.calls(contents, &calls.frame_of, chunk);
                calls.add(contents, chunk, &mut frames)?;
                calls.spill(contents, sink.most_nodes(), |tree| sink.stacks(&frames, tree))?;
                Ok(shown?)
            })?;
            if calls.inferred_switches > 0 {
                self.note(index, "Some changes of stack were inferred, so the times around them are not exact.".into());
            }
            calls.finish(&contents, &mut frames);
            let tree = match self.measures.source {
                Source::Calls => calls.tree,
                Source::Stacks => gather::stacks(&contents, &mut frames),
                Source::Processes => self.programs(index, &contents, &mut frames),
            };
            sink.stacks(&frames, &tree)?;
            sink.recording_ended(&contents);
        }
        self.mark(&mut frames);
        Ok(frames)
    }

    fn programs(&mut self, index: usize, contents: &Contents, frames: &mut Frames) -> Tree {
        let processes = Processes::of(contents, Some(0));
        if let partial @ 1.. = processes.partly_timed() {
            let partial = counted(partial, "process");
            self.note(index, format!("The figures of {partial} are lower bounds: see `informer report`."));
        }
        self.runs[index].bounds = processes.bounds();
        gather::programs(&processes, frames)
    }

    /// Of the sum over all recordings, once they are read.
    pub fn total_bound(&self, measure: &Measure) -> Bound {
        self.runs.iter().fold(Bound::Exact, |bound, run| bound.and(run.bounds[measure.index]))
    }

    fn mark(&mut self, frames: &mut Frames) {
        if self.measures.source != Source::Calls {
            let is_cut = self.measures.source == Source::Stacks && self.gaps.keys().any(|it| it.kind == GapKind::Stack);
            let bound = |measure| self.total_bound(measure).and(Bound::AtLeast.when(is_cut));
            let bounds: Vec<_> = self.measures.list.iter().map(bound).collect();
            return frames.iter_mut().for_each(|frame| frame.bounds = bounds.clone());
        }
        gather::mark_calls(frames, &self.measures, self.gaps.keys());
        let mut bounded = frames.iter().filter(|it| it.bound(&self.measures.list[Measures::TIME]) == Bound::AtMost);
        if let Some(first) = bounded.next() {
            let others = match bounded.count() {
                0 => String::new(),
                others => format!(" and {}", counted(others as u64, "other function")),
            };
            let name = escape(&first.name);
            self.note_of_all(format!("The times of {name}{others} are upper bounds: some calls' ends were not seen."));
        }
    }
}
