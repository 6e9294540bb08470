//! The files that are read together.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use model::Gap;
use recording::samples::Sample;
use recording::{Chunk, Measure, Measures, Reader, Record, Sampling, Source};
use rustc_hash::{FxHashMap, FxHashSet};
use text::{count, escape};

use super::run::{Run, unreadable};
use crate::contents::Contents;
use crate::error::{Error, choose};
use crate::gaps::Telling;
use crate::tree::Weights;

pub trait Input: Read + Seek {}

impl<T: Read + Seek> Input for T {}

/// Readies an open recording for its one full reading, which may filter it or show progress. An error is a whole message.
pub type Opener<'a> = Box<dyn Fn(&Path, File) -> Result<Box<dyn Input>, String> + 'a>;

pub struct Recordings<'a> {
    pub measures: Measures,
    pub runs: Vec<Run>,
    /// The places of the measures that some recording lacks.
    unknown: FxHashSet<usize>,
    /// Each with its place among the notes and the recordings that it is about, which are none if it is about all.
    pub(super) notes: FxHashMap<String, (usize, Vec<usize>)>,
    /// What the gaps add to each note that is the reason of some.
    pub(super) tellings: FxHashMap<String, Telling>,
    /// Each with its place among the gaps and the recordings that have it.
    pub(super) gaps: FxHashMap<Gap, (usize, Vec<usize>)>,
    opener: Opener<'a>,
}

fn unlike(one: &Run, other: &Run) -> Error {
    let made = |run: &Run| format!("{:?} was made by `{}`", run.path, escape(&run.start.tool));
    let (how, remedy) = match one.start.tool == other.start.tool {
        true => (" with other measures", "Record them with one informer"),
        false => ("", "Name recordings of one tool"),
    };
    let [one, other] = [one, other].map(made);
    Error::Refused(format!("{one}, but {other}{how}\n  {remedy}, or give --processes for what they have in common."))
}

impl<'a> Recordings<'a> {
    /// Checks that all are recordings of one tool. With `only_processes`, that tool's own figures are passed over.
    pub fn open(paths: &[PathBuf], only_processes: bool, opener: Opener<'a>) -> Result<Self, Error> {
        let mut runs = paths.iter().map(|path| Run::open(path)).collect::<Result<Vec<_>, _>>()?;
        let first = runs.first().ok_or_else(|| Error::Refused("no recording is named".into()))?;
        let measures = if only_processes { Measures::of_processes() } else { first.start.measures.clone() };
        if let Some(other) = runs.iter().find(|run| !only_processes && !run.is_like(first)) {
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
        let (unknown, notes, tellings, gaps) = Default::default();
        let mut recordings = Self { measures, runs, unknown, notes, tellings, gaps, opener };
        let expected = ranks.iter().max().map_or(0, |&last| u64::from(last) + 1);
        if are_ranks && ranks.len() > 1 && expected > ranks.len() as u64 {
            let first = (0..).find(|rank| !ranks.contains(rank)).unwrap_or(0);
            let (found, expected) = (count(ranks.len() as u64), count(expected));
            recordings.note_of_all(format!("These are {found} of at least {expected} ranks: rank {first} is missing."));
        }
        Ok(recordings)
    }

    /// `on_calls` is not called if only the processes are wanted.
    pub fn read(
        &mut self,
        index: usize,
        mut on_calls: impl FnMut(&Contents, &Chunk) -> Result<(), Error>,
    ) -> Result<Contents, Error> {
        let (run, source) = (&mut self.runs[index], self.measures.source);
        let input = (self.opener)(&run.path, run.file()?).map_err(Error::Refused)?;
        let contents = Reader::new(input).map_err(Error::from).and_then(|mut reader| {
            Contents::read(&mut reader, |contents, chunk, _| match source {
                Source::Calls => on_calls(contents, chunk),
                _ => Ok(()),
            })
        });
        let contents = contents.map_err(|error| match error {
            Error::Recording(cause) => unreadable(&run.path, cause),
            other => other,
        })?;
        if contents.start != run.start {
            let remedy = "Read it when no informer is writing it.";
            return Err(Error::Refused(format!("{:?} was replaced while it was read\n  {remedy}", run.path)));
        }
        run.learn(&contents, &self.measures);
        if !std::mem::replace(&mut run.is_read, true) {
            self.note_contents(index, &contents);
        }
        if source == Source::Calls && contents.site_cost.is_none() {
            self.unknown.insert(Measures::NET);
        } else if source == Source::Stacks {
            self.learn_weights(index, &contents)?;
        }
        Ok(contents)
    }

    /// Reads the samples of a recording whose `contents` are known, up to where it is sound.
    pub fn read_samples(
        &self,
        index: usize,
        contents: &Contents,
        mut visit: impl FnMut(Sample) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let run = &self.runs[index];
        let input = (self.opener)(&run.path, run.file()?).map_err(Error::Refused)?;
        let mut reader = Reader::new(input).map_err(|cause| unreadable(&run.path, cause))?;
        // The file may have grown since.
        let is_known = |sample: &Sample| {
            (sample.thread as usize) < contents.threads.len()
                && (sample.stack as usize) < contents.stacks.list.len()
                && sample.wait.is_none_or(|wait| (wait as usize) < contents.samples.waits.len())
        };
        while let Ok(Some(chunk)) = reader.next_records() {
            for record in chunk.records().map_while(Result::ok) {
                if let Record::Samples(samples) = record {
                    samples.into_iter().filter(is_known).try_for_each(&mut visit)?;
                }
            }
        }
        Ok(())
    }

    fn learn_weights(&mut self, index: usize, contents: &Contents) -> Result<(), Error> {
        let tool = escape(&contents.start.tool);
        if !contents.is_weighed() {
            let (path, remedy) = (&self.runs[index].path, "Leave it out, or give --processes for its processes.");
            let cause = contents.heap.summary.as_ref().map_or("it ends before the first", |_| "no allocator was found");
            return Err(Error::Refused(format!("{path:?} has no {tool} figures: {cause}\n  {remedy}")));
        }
        let (measures, mut totals) = (&contents.start.measures.list, Weights::default());
        (0..contents.stacks.list.len() as u32).for_each(|stack| totals.add(contents.stacks.weights(stack)));
        let unknown = measures.iter().filter(|measure| !contents.knows(measure, &totals));
        self.unknown.extend(unknown.clone().map(|measure| measure.index));
        let unknown = unknown.filter(|measure| contents.heap.history.span.is_none() || !measure.needs_end);
        if let titles @ [_, ..] = &unknown.map(|measure| &*measure.title).collect::<Vec<_>>()[..] {
            self.note(index, format!("Not known: {}.", titles.join(", ")));
        }
        if let Some(Sampling { every, unit }) = contents.sampling {
            self.runs[index].is_estimate = true;
            self.note(
                index,
                format!("The {tool} figures are estimates, from a sample for every {}.", unit.show(every)),
            );
        }
        if self.runs.len() > 1 {
            measures.iter().filter_map(|measure| measure.merged_note.clone()).for_each(|note| self.note_of_all(note));
        }
        Ok(())
    }

    /// Without a name, the main one.
    pub fn measure(&self, name: Option<&str>) -> Result<Measure, Error> {
        choose(&self.measures.list, |measure| &measure.name, name, "measure").cloned()
    }

    /// Once the recordings are read.
    pub fn is_known(&self, measure: &Measure) -> bool {
        !self.unknown.contains(&measure.index)
    }

    /// Whether it would only repeat another measure.
    pub fn repeats(&self, measure: &Measure) -> bool {
        self.measures.principal_of(measure).is_some_and(|principal| self.is_known(principal))
    }

    /// Those that are known, with `first` before the others.
    pub fn known_measures(&self, first: &Measure) -> Vec<&Measure> {
        let mut measures: Vec<_> = self
            .measures
            .list
            .iter()
            .filter(|it| self.is_known(it) && (!self.repeats(it) || it.index == first.index))
            .collect();
        measures.sort_by_key(|measure| measure.index != first.index);
        measures
    }

    pub fn require(&self, measure: &Measure) -> Result<(), Error> {
        let remedy = "Record the whole run without --sample, or choose another measure.";
        let refusal = || Error::Refused(format!("the {} are not known\n  {remedy}", measure.title));
        self.is_known(measure).then_some(()).ok_or_else(refusal)
    }

    pub fn require_like(&self, other: &Recordings) -> Result<(), Error> {
        let is_like = self.measures.source == Source::Processes || self.runs[0].is_like(&other.runs[0]);
        (is_like && self.measures.is_like(&other.measures))
            .then_some(())
            .ok_or_else(|| unlike(&self.runs[0], &other.runs[0]))
    }

    pub fn is_damaged(&self) -> bool {
        self.runs.iter().any(|run| run.is_damaged)
    }

    pub fn is_complete(&self) -> bool {
        self.runs.iter().all(|run| run.is_complete)
    }

    /// The folder to which source files are shown relative.
    pub fn folder(&self) -> Option<&str> {
        self.runs[0].start.cwd.as_deref()
    }

    /// The first recording's command, safe to print.
    pub fn command(&self, width: usize) -> String {
        text::command_line(self.runs[0].start.command.iter().map(String::as_str), width)
    }

    /// What one of the recordings is called.
    pub fn noun(&self) -> &'static str {
        let run = &self.runs[0];
        if run.start.rank.is_some_and(|rank| run.label == format!("rank {rank}")) { "rank" } else { "recording" }
    }

    /// The longest of them.
    pub fn wall_ns(&self) -> Option<u64> {
        self.runs.iter().try_fold(0, |longest: u64, run| Some(longest.max(run.wall_ns?)))
    }
}
