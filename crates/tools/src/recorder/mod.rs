//! Runs a tool's session into a recording. A thread of its own compresses and writes, and looks up source lines.

mod file;
mod flight;
mod queue;
mod writer;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use engine::clock::Clock;
use engine::session::{self, Error, Outcome, Run, Subject};
use engine::{Finding, ModuleFile, Store, StoreState, Stored, Tool, Totals};
use model::{Gap, ModuleAddress};
use recording::{Chunk, End, Function, Measures, Record, Start};
use supervise::Tracee;
use text::os_text;

use self::queue::Queue;
use self::writer::Pending;
use crate::cluster;

/// Sees each chunk as it is written.
pub type Listener = Box<dyn FnMut(&Chunk) + Send>;

pub struct Destination {
    pub path: PathBuf,
    pub size_limit: u64,
    /// The options that decide what is counted, as the recording is to spell them.
    pub options: Vec<String>,
    pub listener: Option<Listener>,
    /// Keep only this much of the end of the run, in memory, and write it when asked.
    pub last: Option<Duration>,
}

/// Follows the subject with the tool that `make_tool` gives, and returns what `conclude` makes of that tool.
/// Readers only show the `name`, and learn all else from the `measures`. This must come before any other thread starts.
pub fn record<T: Tool, R: Send>(
    run: &Run,
    destination: Destination,
    name: &str,
    measures: Measures,
    make_tool: impl FnOnce(Recorder, Clock) -> T + Send,
    conclude: impl FnOnce(T) -> R + Send,
) -> Result<(Outcome, R), Error> {
    let begin = |clock| {
        let start = start_record(run, &destination.options, name, measures);
        let recorder = Recorder::start(destination, run.is_attached(), clock, run.say).map_err(Error::Store)?;
        recorder.record(Record::Start(start));
        Ok((make_tool(recorder.clone(), clock), Some(Box::new(recorder) as _)))
    };
    session::run(run, begin, conclude)
}

/// A handle on the recording. The tool has one for its records, and the session one for processes, crashes and gaps.
#[derive(Clone, Default)]
pub struct Recorder {
    /// With none, as after the end, nothing is kept.
    queue: Rc<RefCell<Option<Queue>>>,
    path: PathBuf,
    is_flight_recorder: bool,
}

impl Recorder {
    fn start(destination: Destination, never_wait: bool, clock: Clock, say: fn(&str)) -> io::Result<Self> {
        let (path, is_flight_recorder) = (destination.path.clone(), destination.last.is_some());
        let queue = Queue::start(destination, never_wait, clock, say).map_err(|cause| cannot_write(&path, cause))?;
        Ok(Self { queue: Rc::new(RefCell::new(Some(queue))), path, is_flight_recorder })
    }

    pub fn record(&self, record: Record) {
        self.with_queue(|queue| queue.push(Pending::Ready(record)));
    }

    /// Records a file of code, with what `coverage` says of its functions.
    pub fn module(&self, module: &ModuleFile, coverage: recording::Module) {
        let build_id = module.elf.build_id.as_ref().map(hex::encode);
        self.record(Record::Module(recording::Module { path: os_text(&module.elf.path), build_id, ..coverage }));
    }

    /// Records a function, with its source line from `module` unless it has one.
    pub fn function(&self, function: Function, module: Arc<ModuleFile>) {
        self.record_later(move || {
            let source = module.debug.definition(ModuleAddress(function.address));
            let (file, line) = source.map(|source| (source.file, source.line)).unzip();
            let function = if function.file.is_some() { function } else { Function { file, line, ..function } };
            (Record::Function(function), module.debug.take_gaps())
        });
    }

    /// Makes a record on the recorder's own thread, in its turn. The gaps that `make` gives are recorded too.
    pub fn record_later(&self, make: impl FnOnce() -> (Record, Vec<Gap>) + Send + 'static) {
        self.with_queue(|queue| queue.push(Pending::Later(Box::new(make))));
    }

    /// Passes on the records so far now, and not at the next flush.
    pub fn hand_over(&self) {
        self.with_queue(Queue::flush);
    }

    /// Records a chunk that holds `count` events.
    pub fn events(&self, chunk: Chunk, count: u64) {
        self.with_queue(|queue| queue.events(chunk, count));
    }

    fn with_queue<T>(&self, act: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        self.queue.borrow_mut().as_mut().map(act)
    }
}

impl Store for Recorder {
    fn commit(&mut self) -> io::Result<()> {
        self.with_queue(Queue::claim).unwrap_or(Ok(())).map_err(|cause| cannot_write(&self.path, cause))
    }

    fn keep(&mut self, finding: Finding) {
        self.record(record_of(finding));
    }

    fn flush(&mut self) {
        self.hand_over();
    }

    fn state(&self) -> StoreState {
        match &*self.queue.borrow() {
            Some(queue) if queue.is_behind() && !queue.has_stopped() => StoreState::Behind,
            Some(queue) if !queue.has_stopped() => StoreState::Ready,
            _ => StoreState::Stopped,
        }
    }

    fn dumps_on_request(&self) -> bool {
        self.is_flight_recorder
    }

    fn dump(&mut self, open: Vec<Finding>, totals: Totals) {
        self.with_queue(|queue| queue.dump(open.into_iter().map(record_of).collect(), end_record(totals)));
    }

    fn close(&mut self, until_ns: u64, totals: Totals) -> Stored {
        self.queue.take().map(|queue| queue.close(until_ns, end_record(totals))).unwrap_or_default()
    }
}

fn cannot_write(path: &Path, cause: io::Error) -> io::Error {
    io::Error::other(format!("cannot write the recording {path:?}: {cause}\n  Choose another place with -o."))
}

fn record_of(finding: Finding) -> Record {
    match finding {
        Finding::Gap(gap) => Record::Gap(gap),
        Finding::Notice(notice) => Record::Notice(notice),
        Finding::Process(process) => Record::Process(process),
        Finding::Crash(crash) => Record::Crash(crash),
    }
}

fn start_record(run: &Run, options: &[String], tool: &str, measures: Measures) -> Start {
    let (command, cwd) = match &run.subject {
        Subject::Command(command) => (command.clone(), std::env::current_dir().ok()),
        Subject::Processes(ids) => {
            let first = Tracee { pid: ids[0], tid: ids[0] };
            (first.title(), first.working_directory().ok())
        }
        Subject::Named(program) => (vec![program.clone()], None),
    };
    Start {
        tool: tool.into(),
        measures,
        command: command.iter().map(os_text).collect(),
        cwd: cwd.map(os_text),
        informer_version: env!("CARGO_PKG_VERSION").into(),
        unix_time_ns: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
        host: cluster::host(),
        rank: cluster::rank(),
        attached: run.is_attached(),
        options: Some(BTreeSet::from_iter(options).into_iter().cloned().collect()),
    }
}

fn end_record(Totals { time_ns, lost_events, waited, cpu }: Totals) -> End {
    let [waited_ns, user_ns, system_ns] = [waited, cpu.user, cpu.system].map(|time| time.as_nanos() as u64);
    End { time_ns, lost_events, stopped_early: None, waited_ns: Some(waited_ns), user_ns, system_ns }
}
