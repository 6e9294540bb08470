//! Where a session's findings go.

use std::io;
use std::time::Duration;

use model::{Crash, Gap, Process};
use rustc_hash::FxHashSet;
use supervise::CpuTime;

/// Takes what the user must know to trust the figures. It is stored, and told at the end.
pub trait Sink {
    /// The same gap again changes nothing.
    fn gap(&mut self, gap: Gap);
    /// Something that helps to read the figures, and is no gap in them.
    fn notice(&mut self, notice: String);
}

/// What a session learns with any tool.
pub enum Finding {
    Gap(Gap),
    Notice(String),
    Process(Process),
    Crash(Crash),
}

/// Keeps a session's findings, as a recording does.
pub trait Store {
    /// The command has started or the attach has worked, so what an earlier run has left may go.
    fn commit(&mut self) -> io::Result<()>;
    fn keep(&mut self, finding: Finding);
    fn flush(&mut self);
    fn state(&self) -> StoreState;
    /// Whether it holds only the last moments, and writes them at a crash or at SIGUSR1.
    fn dumps_on_request(&self) -> bool;
    /// `open` are the processes that still run, and the gaps that may still grow.
    fn dump(&mut self, open: Vec<Finding>, totals: Totals);
    /// `until_ns` is when the subject ended.
    fn close(&mut self, until_ns: u64, totals: Totals) -> Stored;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StoreState {
    Ready,
    /// It does not keep up, so the rings are best left to fill.
    Behind,
    /// It takes no more events.
    Stopped,
}

/// The figures of a session up to some moment.
#[derive(Clone, Copy)]
pub struct Totals {
    pub time_ns: u64,
    /// The sum over the gaps.
    pub lost_events: u64,
    /// All the time that threads of the program have stood waiting for informer.
    pub waited: Duration,
    pub cpu: CpuTime,
}

#[derive(Default)]
pub struct Stored {
    pub size: u64,
    /// Why the store stopped before the command did.
    pub stopped_early: Option<String>,
    /// Those that the store has come upon itself, and holds already.
    pub gaps: Vec<Gap>,
}

/// Passes findings on to the store, and remembers those that the user is told at the end.
#[derive(Default)]
pub(crate) struct Findings {
    pub store: Option<Box<dyn Store>>,
    pub gaps: Vec<Gap>,
    pub notices: Vec<String>,
    pub crashes: Vec<Crash>,
    known: FxHashSet<Gap>,
}

impl Findings {
    pub fn new(store: Option<Box<dyn Store>>) -> Self {
        Self { store, ..Self::default() }
    }

    pub fn state(&self) -> StoreState {
        self.store.as_ref().map_or(StoreState::Ready, |store| store.state())
    }

    pub fn process(&mut self, process: Process) {
        self.keep(Finding::Process(process));
    }

    pub fn crash(&mut self, crash: Crash) {
        self.crashes.push(crash.clone());
        self.keep(Finding::Crash(crash));
    }

    fn keep(&mut self, finding: Finding) {
        if let Some(store) = &mut self.store {
            store.keep(finding);
        }
    }
}

impl Sink for Findings {
    fn gap(&mut self, gap: Gap) {
        if gap.events.is_some() || self.known.insert(gap.clone()) {
            log::info!("{gap:?}");
            self.gaps.push(gap.clone());
            self.keep(Finding::Gap(gap));
        }
    }

    fn notice(&mut self, notice: String) {
        if !self.notices.contains(&notice) {
            self.notices.push(notice.clone());
            self.keep(Finding::Notice(notice));
        }
    }
}
