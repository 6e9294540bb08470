//! The files that are read together, and what is known of each as a whole.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use recording::{Chunk, Exit, Reader, Record, Start, Tool};
use rustc_hash::{FxHashMap, FxHashSet};
use tempfile::NamedTempFile;

use super::{Error, Kind, MOST_MEASURES, Measure};
use crate::Contents;
use crate::text::{count, counted, harmless, size};

/// A note names this many of the recordings that it is about.
const NAMES_A_NOTE: usize = 4;

pub trait Input: Read + Seek {}

impl<T: Read + Seek> Input for T {}

/// Opens a recording for its one full reading, which may filter it or show progress. An error is a whole message.
pub type Opener<'a> = Box<dyn Fn(&Path) -> Result<Box<dyn Input>, String> + 'a>;

/// One recording. The figures are filled in when it has been read.
#[derive(Default)]
pub(crate) struct Run {
    pub path: PathBuf,
    /// Of a pipe, which can be read only once.
    copy: Option<NamedTempFile>,
    /// Its rank, or where that does not tell it from the others its path. Safe to print.
    pub label: String,
    pub start: Start,
    /// From the earliest start among the recordings, by their hosts' clocks.
    pub delay_ns: u64,
    pub wall_ns: Option<u64>,
    pub cpu_ns: Option<u64>,
    pub peak_rss_bytes: Option<u64>,
    pub processes: u64,
    pub exit: Option<Exit>,
    pub lost_events: Option<u64>,
    pub is_complete: bool,
    pub is_estimate: bool,
    is_damaged: bool,
}

pub struct Recordings<'a> {
    pub(crate) kind: Kind,
    pub(crate) runs: Vec<Run>,
    /// The measures that some recording lacks.
    unknown: [bool; MOST_MEASURES],
    /// Each with its place among the notes and the recordings that it is about, which are none if it is about all.
    notes: FxHashMap<String, (usize, Vec<usize>)>,
    opener: Opener<'a>,
}

fn unreadable(path: &Path, cause: recording::Error) -> Error {
    Error::Refused(format!("cannot read {path:?}: {cause}"))
}

fn unlike(one: &Run, other: &Run) -> Error {
    let tool = |run: &Run| format!("{:?}", run.start.tool).to_lowercase();
    let [one, other] = [one, other].map(|run| format!("{:?} was made by `{}`", run.path, tool(run)));
    let remedy = "Name recordings of one tool, or give --processes for what they have in common.";
    Error::Refused(format!("{one}, but {other}\n  {remedy}"))
}

/// What `report` says under its table, in short.
fn coverage_notes(contents: &Contents) -> impl Iterator<Item = String> {
    let functions = |number: usize| (number > 0).then(|| counted(number as u64, "function"));
    let skipped = functions(contents.modules.iter().map(|module| module.skipped.len()).sum());
    let (switched_off, filters) = (functions(contents.switched_off.len()), contents.filters.join(" "));
    let notes = [
        (!filters.is_empty()).then(|| format!("Only the calls that pass {} are counted.", harmless(&filters))),
        skipped.map(|skipped| format!("{skipped} could not be traced. `informer report` says which, and why.")),
        switched_off.map(|off| format!("The figures of {off} stop where --max-overhead switched them off.")),
    ];
    notes.into_iter().flatten()
}

impl Run {
    fn open(path: &Path) -> Result<Self, Error> {
        let mut run = Self { path: path.into(), ..Self::default() };
        let mut file = File::open(path).map_err(|cause| {
            let remedy = "Name a recording, or make one with `informer trace -- COMMAND`.";
            Error::Refused(format!("cannot open {path:?}: {cause}\n  {remedy}"))
        })?;
        let mut read_start = || {
            if file.rewind().is_err() {
                let copy = run.copy.insert(NamedTempFile::new()?);
                io::copy(&mut file, copy)?;
                file = copy.reopen()?;
            }
            let mut reader = Reader::new(&file)?;
            let chunk = reader.next_chunk()?.ok_or(recording::Error::Cut(reader.position().0))?;
            match chunk.records().next().transpose()? {
                Some(Record::Start(start)) => Ok(start),
                _ => Err(recording::Error::Malformed("it does not begin with its start".into())),
            }
        };
        run.start = read_start().map_err(|cause| unreadable(path, cause))?;
        Ok(run)
    }

    fn learn(&mut self, contents: &Contents) {
        let end = contents.end.as_ref();
        self.wall_ns = end.map(|end| end.time_ns);
        // The kernel's total lacks what was not waited for, and the records what was let go.
        let times = contents.processes.iter().flat_map(|process| [process.user_ns, process.system_ns]).flatten();
        let recorded_ns = times.fold(0, u64::saturating_add);
        self.cpu_ns = end.map(|end| end.user_ns.saturating_add(end.system_ns).max(recorded_ns));
        self.lost_events = end.map(|end| end.lost_events);
        self.peak_rss_bytes = contents.processes.iter().filter_map(|process| process.peak_rss_bytes).max();
        self.processes = contents.processes.len() as u64;
        self.exit = contents.processes.first().filter(|process| process.number == 0).and_then(|process| process.exit);
        self.is_complete = contents.is_complete();
        self.is_damaged = contents.flaw.as_ref().is_some_and(|flaw| !matches!(flaw, recording::Error::Cut(_)));
    }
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
                None => harmless(&run.path.to_string_lossy()).into_owned(),
            };
        }
        if are_ranks {
            runs.sort_by_key(|run| run.start.rank);
        }
        let (unknown, notes) = Default::default();
        let mut recordings = Self { kind, runs, unknown, notes, opener };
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
        let input = (self.opener)(run.copy.as_ref().map_or(&*run.path, NamedTempFile::path)).map_err(Error::Refused)?;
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
        contents.caveats().into_iter().for_each(|caveat| self.note(index, caveat));
        if self.kind == Kind::Calls {
            coverage_notes(&contents).for_each(|note| self.note(index, note));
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

    pub(crate) fn note(&mut self, index: usize, note: String) {
        let next = self.notes.len();
        let (_, runs) = self.notes.entry(note).or_insert((next, Vec::new()));
        if runs.last() < Some(&index) {
            runs.push(index);
        }
    }

    pub(crate) fn note_of_all(&mut self, note: String) {
        let next = self.notes.len();
        self.notes.entry(note).or_insert((next, Vec::new()));
    }

    /// What the reader must know to trust the figures, safe to print. What many recordings say is said once.
    pub fn caveats(&self) -> Vec<String> {
        let mut notes: Vec<_> = self.notes.iter().collect();
        notes.sort_by_key(|(_, (place, _))| place);
        let caveat = |(note, (_, runs)): (&String, &(usize, Vec<usize>))| {
            if runs.is_empty() || runs.len() == self.runs.len() {
                return note.clone();
            }
            let names: Vec<_> = runs.iter().take(NAMES_A_NOTE).map(|&run| self.runs[run].label.as_str()).collect();
            let more = runs.len() - names.len();
            let more = if more > 0 { format!(" and {} more", count(more as u64)) } else { String::new() };
            format!("{}{more}: {note}", names.join(", "))
        };
        notes.into_iter().map(caveat).collect()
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
        crate::text::command_line(self.runs[0].start.command.iter().map(String::as_str), width)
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
