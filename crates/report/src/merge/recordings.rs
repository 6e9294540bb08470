//! The files that are read together.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use model::Gap;
use recording::{Chunk, Reader, Tool};
use rustc_hash::{FxHashMap, FxHashSet};
use text::{count, escape, size};

use super::run::unreadable;
use super::{Error, Kind, MOST_MEASURES, Measure, Run};
use crate::Contents;
use crate::gaps::{Bound, Telling};

pub trait Input: Read + Seek {}

impl<T: Read + Seek> Input for T {}

/// Readies an open recording for its one full reading, which may filter it or show progress. An error is a whole message.
pub type Opener<'a> = Box<dyn Fn(&Path, File) -> Result<Box<dyn Input>, String> + 'a>;

pub struct Recordings<'a> {
    pub(crate) kind: Kind,
    pub(crate) runs: Vec<Run>,
    /// The measures that some recording lacks.
    unknown: [bool; MOST_MEASURES],
    /// Each with its place among the notes and the recordings that it is about, which are none if it is about all.
    pub(super) notes: FxHashMap<String, (usize, Vec<usize>)>,
    /// What the gaps add to each note that is the reason of some.
    pub(super) tellings: FxHashMap<String, Telling>,
    /// Each with its place among the gaps and the recordings that have it.
    pub(super) gaps: FxHashMap<Gap, (usize, Vec<usize>)>,
    pub(super) total_bounds: [Bound; MOST_MEASURES],
    pub(super) has_cut_stacks: bool,
    opener: Opener<'a>,
}

fn unlike(one: &Run, other: &Run) -> Error {
    let tool = |run: &Run| format!("{:?}", run.start.tool).to_lowercase();
    let [one, other] = [one, other].map(|run| format!("{:?} was made by `{}`", run.path, tool(run)));
    let remedy = "Name recordings of one tool, or give --processes for what they have in common.";
    Error::Refused(format!("{one}, but {other}\n  {remedy}"))
}

impl<'a> Recordings<'a> {
    /// Checks that all are recordings of one tool. With `only_processes`, that tool's own figures are passed over.
    pub fn open(paths: &[PathBuf], only_processes: bool, opener: Opener<'a>) -> Result<Self, Error> {
        let mut runs = paths.iter().map(|path| Run::open(path)).collect::<Result<Vec<_>, _>>()?;
        let first = runs.first().ok_or_else(|| Error::Refused("no recording is named".into()))?;
        let kind = match first.start.tool {
            Tool::Trace if !only_processes => Kind::Calls,
            Tool::Heap if !only_processes => Kind::Heap,
            _ => Kind::Processes,
        };
        if let Some(other) = runs.iter().find(|run| !only_processes && run.start.tool != first.start.tool) {
            return Err(unlike(first, other));
        }
        let earliest_ns = runs.iter().map(|run| run.start.unix_time_ns).min().unwrap_or(0);
        let ranks: FxHashSet<_> = runs.iter().filter_map(|run| run.start.rank).collect();
        let are_ranks = ranks.len() == runs.len();
        for run in &mut runs {
            run.delay_ns = run.start.unix_time_ns - earliest_ns;
            run.label = match run.start.rank.filter(|_| are_ranks) {
                Some(rank) => format!("rank {rank}"),
                None => escape(&run.path.to_string_lossy()).into_owned(),
            };
        }
        if are_ranks {
            runs.sort_by_key(|run| run.start.rank);
        }
        let (unknown, notes, tellings, gaps, total_bounds, has_cut_stacks) = Default::default();
        let mut recordings = Self { kind, runs, unknown, notes, tellings, gaps, total_bounds, has_cut_stacks, opener };
        let expected = ranks.iter().max().map_or(0, |&last| u64::from(last) + 1);
        if are_ranks && ranks.len() > 1 && expected > ranks.len() as u64 {
            let first = (0..).find(|rank| !ranks.contains(rank)).unwrap_or(0);
            let (found, expected) = (count(ranks.len() as u64), count(expected));
            recordings.note_of_all(format!("These are {found} of at least {expected} ranks: rank {first} is missing."));
        }
        Ok(recordings)
    }

    /// `on_calls` is not called if only the processes are wanted.
    pub(crate) fn read(
        &mut self,
        index: usize,
        mut on_calls: impl FnMut(&Contents, &Chunk) -> Result<(), crate::Error>,
    ) -> Result<Contents, Error> {
        let (run, mut unwritten) = (&mut self.runs[index], None);
        let input = (self.opener)(&run.path, run.file()?).map_err(Error::Refused)?;
        let contents = Reader::new(input).and_then(|mut reader| {
            Contents::read_with(&mut reader, |contents, chunk, _| match self.kind {
                Kind::Calls => on_calls(contents, chunk).map_err(|error| match error {
                    crate::Error::Recording(cause) => cause,
                    crate::Error::Output(cause) => io::Error::from(unwritten.insert(cause).kind()).into(),
                }),
                _ => Ok(()),
            })
        });
        if let Some(cause) = unwritten {
            return Err(cause.into());
        }
        let contents = contents.map_err(|cause| unreadable(&run.path, cause))?;
        run.learn(&contents);
        if !std::mem::replace(&mut run.is_read, true) {
            self.note_contents(index, &contents);
        }
        if self.kind == Kind::Heap {
            self.learn_heap(index, &contents)?;
        }
        Ok(contents)
    }

    fn learn_heap(&mut self, index: usize, contents: &Contents) -> Result<(), Error> {
        let known = crate::heap::known_measures(contents);
        if !known.contains(&true) {
            let (path, remedy) = (&self.runs[index].path, "Leave it out, or give --processes for its processes.");
            let cause = "no allocator was found, or it ends before its first figures";
            return Err(Error::Refused(format!("{path:?} has no heap figures: {cause}\n  {remedy}")));
        }
        self.unknown.iter_mut().zip(known).for_each(|(is_unknown, is_known)| *is_unknown |= !is_known);
        let unknown = self.kind.measures().iter().filter(|measure| !known[measure.index]);
        if let titles @ [_, ..] = &unknown.map(|measure| measure.title).collect::<Vec<_>>()[..] {
            self.note(index, format!("Not known: {}.", titles.join(", ")));
        }
        if let Some(mean) = contents.heap.summary.as_ref().and_then(|summary| summary.sample_bytes) {
            self.runs[index].is_estimate = true;
            self.note(index, format!("The heap figures are estimates, from a sample for every {}.", size(mean)));
        }
        if self.runs.len() > 1 {
            self.note_of_all("The peak is the sum of each recording's own, whenever that came.".into());
        }
        Ok(())
    }

    /// Once the recordings are read.
    pub(crate) fn is_known(&self, measure: Measure) -> bool {
        !self.unknown[measure.index]
    }

    pub(crate) fn require(&self, measure: Measure) -> Result<(), Error> {
        let remedy = "Record the whole run without --sample, or choose another measure.";
        let refusal = || Error::Refused(format!("the {} are not known\n  {remedy}", measure.title));
        self.is_known(measure).then_some(()).ok_or_else(refusal)
    }

    pub(crate) fn require_like(&self, other: &Recordings) -> Result<(), Error> {
        (self.kind == other.kind).then_some(()).ok_or_else(|| unlike(&self.runs[0], &other.runs[0]))
    }

    pub fn is_damaged(&self) -> bool {
        self.runs.iter().any(|run| run.is_damaged)
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.runs.iter().all(|run| run.is_complete)
    }

    /// The folder to which source files are shown relative.
    pub(crate) fn folder(&self) -> Option<&str> {
        self.runs[0].start.cwd.as_deref()
    }

    /// The first recording's command, safe to print.
    pub(crate) fn command(&self, width: usize) -> String {
        text::command_line(self.runs[0].start.command.iter().map(String::as_str), width)
    }

    /// What one of the recordings is called.
    pub(crate) fn noun(&self) -> &'static str {
        let run = &self.runs[0];
        if run.start.rank.is_some_and(|rank| run.label == format!("rank {rank}")) { "rank" } else { "recording" }
    }

    /// The longest of them.
    pub(crate) fn wall_ns(&self) -> Option<u64> {
        self.runs.iter().try_fold(0, |longest: u64, run| Some(longest.max(run.wall_ns?)))
    }
}
