//! What is known of one recording as a whole.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use model::{Crash, Exit, GapKind};
use recording::{Measures, Reader, Record, Start};

use crate::contents::Contents;
use crate::error::Error;
use crate::gaps::Bound;

/// One recording. The figures are filled in when it has been read.
#[derive(Default)]
pub struct Run {
    pub path: PathBuf,
    /// Of a pipe, which can be read only once. It has no name, so nothing is left if informer is killed.
    copy: Option<File>,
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
    pub filters: Vec<String>,
    /// The paths of those that the tool was to cover.
    pub modules: Vec<String>,
    /// How each process but the first ended, if it failed.
    pub failures: Vec<Exit>,
    /// The processes that ran on unseen after the command.
    pub outlived: u64,
    pub crashes: Vec<Crash>,
    /// Of its total of each measure.
    pub bounds: Vec<Bound>,
    /// Of the figures of its processes.
    pub process_bound: Bound,
    pub(super) is_read: bool,
    pub is_complete: bool,
    pub is_estimate: bool,
    /// Its weights are those of a heap that has a summary.
    pub has_heap: bool,
    pub(super) is_damaged: bool,
}

pub(super) fn unreadable(path: &Path, cause: recording::Error) -> Error {
    Error::Refused(format!("cannot read {path:?}: {cause}"))
}

impl Run {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let mut run = Self { path: path.into(), ..Self::default() };
        let mut file = run.file()?;
        if file.rewind().is_err() {
            let copy = tempfile::tempfile().and_then(|mut copy| io::copy(&mut file, &mut copy).map(|_| copy));
            run.copy = Some(copy.map_err(|cause| {
                let remedy = "Set TMPDIR to a folder with room for the recording.";
                Error::Refused(format!("cannot make a temporary copy of {path:?}: {cause}\n  {remedy}"))
            })?);
            file = run.file()?;
        }
        let read_start = || {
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

    /// From its first byte.
    pub(super) fn file(&self) -> Result<File, Error> {
        let again = |mut copy: &File| copy.rewind().and_then(|()| copy.try_clone());
        self.copy.as_ref().map_or_else(|| recording::open(&self.path), again).map_err(|cause| {
            let remedy = "Name a recording, or make one with `informer trace -- COMMAND`.";
            Error::Refused(format!("cannot open {:?}: {cause}\n  {remedy}", self.path))
        })
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.start.tool == other.start.tool && self.start.measures.is_like(&other.start.measures)
    }

    pub(super) fn learn(&mut self, contents: &Contents, measures: &Measures) {
        self.bounds = measures.list.iter().map(|measure| contents.bound(measure)).collect();
        self.has_heap = contents.heap.summary.is_some() && measures.source == contents.source();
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
        (self.filters, self.crashes) = (contents.filters.clone(), contents.crashes.clone());
        self.modules = contents.modules.iter().map(|module| module.path.clone()).collect();
        let descendants = contents.processes.iter().filter(|process| process.number > 0);
        self.failures = descendants.filter_map(|process| process.exit).filter(|exit| exit.is_failure()).collect();
        self.outlived = contents.gaps.iter().filter(|gap| gap.kind == GapKind::Outlived).count() as u64;
        let hides_processes = contents.gaps.iter().any(|gap| matches!(gap.kind, GapKind::Interval | GapKind::Process));
        self.process_bound = Bound::AtLeast.when(hides_processes);
        self.is_complete = contents.is_complete();
        self.is_damaged = contents.is_damaged();
    }
}
