//! Runs one command to its end under the supervisor, with a tool or with none.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use recording::{End, Exit, Record, Start};
use supervise::{Event, LaunchError, OwnSignals, Pid, Supervisor, Tracee};

use crate::clock::Clock;
use crate::engine::{Engine, Shared, Tool};
use crate::processes::{Processes, exit_of, text};
use crate::recorder::{Destination, Recorder, Unclaimed};
use crate::time::tracers::{self, Tracers};

/// How long descendants may outlive the command.
const GRACE: Duration = Duration::from_secs(1);
/// How often quiet rings and untraced processes are looked at.
const TICK: Duration = Duration::from_millis(10);
/// The most that is lost if informer is killed, and the most that `--live` lags.
const FLUSH_EVERY: Duration = Duration::from_millis(100);
/// Events handled in a row before the rings get their turn.
const EVENTS_A_ROUND: usize = 16;

const TAKEN_OVER: &str = "another tracer took it over";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Launch(#[from] LaunchError),
    #[error("cannot write the recording {path:?}: {cause}\n  Choose another place with -o.")]
    Output { path: PathBuf, cause: io::Error },
    #[error("cannot set up: {0}")]
    SetUp(#[from] io::Error),
}

/// A command to measure.
pub struct Run {
    pub command: Vec<OsString>,
    /// Wait for every descendant, and not just for a second.
    pub wait: bool,
}

pub struct Outcome {
    pub exit: Exit,
    pub processes: u64,
    pub recording_size: u64,
    /// Why recording stopped before the command did.
    pub stopped_early: Option<String>,
    /// What the user must know to trust the figures.
    pub notices: Vec<String>,
}

/// What every part of a session writes to.
pub(crate) struct Log {
    pub clock: Clock,
    /// `None` for a tool that makes no recording.
    pub recorder: Option<Recorder>,
    pub lost_events: u64,
    notices: Vec<String>,
}

impl Log {
    pub fn record(&mut self, record: Record) {
        if let Some(recorder) = &mut self.recorder {
            recorder.record(record);
        }
    }

    /// Says something to the user, once.
    pub fn notice(&mut self, notice: String) {
        if !self.notices.contains(&notice) {
            self.record(Record::Notice(notice.clone()));
            self.notices.push(notice);
        }
    }
}

/// Runs the command with the tool that `make_tool` gives, if any, and returns what `conclude` makes of that tool.
/// This must come before any other thread starts.
pub(crate) fn run<T: Tool, R: Send>(
    run: &Run,
    recording: Option<(recording::Tool, Destination)>,
    make_tool: impl FnOnce() -> Option<T> + Send,
    conclude: impl FnOnce(Option<T>) -> R + Send,
) -> Result<(Outcome, R), Error> {
    run_letting_go(run, &[], recording, make_tool, conclude)
}

/// As `run`, but programs with one of the names in `unfollowed` are let go as they start.
pub(crate) fn run_letting_go<T: Tool, R: Send>(
    run: &Run,
    unfollowed: &[String],
    recording: Option<(recording::Tool, Destination)>,
    make_tool: impl FnOnce() -> Option<T> + Send,
    conclude: impl FnOnce(Option<T>) -> R + Send,
) -> Result<(Outcome, R), Error> {
    let signals = OwnSignals::take_over()?;
    // The end of the tracing thread is what releases any process that is left, without waking it.
    let supervise = || {
        let mut tool = make_tool();
        let outcome = supervise(run, unfollowed, recording, tool.as_mut().map(|tool| tool as &mut dyn Tool), signals)?;
        Ok((outcome, conclude(tool)))
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .name("supervisor".into())
            .stack_size(64 << 20)
            .spawn_scoped(scope, supervise)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn supervise(
    run: &Run,
    unfollowed: &[String],
    recording: Option<(recording::Tool, Destination)>,
    tool: Option<&mut dyn Tool>,
    signals: OwnSignals,
) -> Result<Outcome, Error> {
    let (kind, destination) = recording.unzip();
    let path = destination.as_ref().map(|destination| destination.path.clone()).unwrap_or_default();
    let output_error = |cause| Error::Output { path: path.clone(), cause };
    let file = destination.map(Unclaimed::create).transpose().map_err(output_error)?;
    let shared = tool.as_ref().map(|tool| Shared::new(&tool.needs())).transpose()?;
    let engine = shared.as_ref().zip(tool).map(|(shared, tool)| Engine::new(shared, tool)).transpose()?;

    let (clock, unix_time) = (Clock::start(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    let mut supervisor = Supervisor::launch(&run.command, signals)?;
    let mut log = Log { clock, recorder: None, lost_events: 0, notices: Vec::new() };
    match file.map(Unclaimed::claim).transpose() {
        Ok(recorder) => log.recorder = recorder,
        Err(cause) => {
            supervisor.abort();
            return Err(output_error(cause));
        }
    }
    if kind == Some(recording::Tool::Time) {
        supervise::close_inherited_pipes();
        supervisor.hurry();
    }
    log.record(Record::Start(Start {
        tool: kind.unwrap_or_default(),
        command: run.command.iter().map(text).collect(),
        cwd: std::env::current_dir().ok().map(text),
        informer_version: env!("CARGO_PKG_VERSION").into(),
        unix_time_ns: unix_time.as_nanos() as u64,
        cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
        host: crate::cluster::host(),
        rank: crate::cluster::rank(),
        attached: false,
    }));
    log.recorder.iter_mut().for_each(Recorder::flush);
    let mut session = Session {
        supervisor,
        engine,
        log,
        processes: Processes::default(),
        tracers: Tracers::default(),
        unfollowed,
        ended: None,
    };
    session.begin(run);
    session.run_to_end(run.wait);
    Ok(session.finish())
}

struct Session<'a> {
    supervisor: Supervisor,
    engine: Option<Engine<'a>>,
    log: Log,
    processes: Processes,
    tracers: Tracers,
    unfollowed: &'a [String],
    ended: Option<(Instant, Exit)>,
}

impl Session<'_> {
    fn begin(&mut self, run: &Run) {
        let root = self.supervisor.root();
        self.processes.spawned(None, root, 0);
        if let Some(refusal) = self.supervisor.refusal() {
            self.log.notice(format!(
                "ptrace is not allowed here ({refusal}), so the command ran unobserved and has only its totals.\n  \
                 For the rest, allow ptrace: give a container --cap-add=SYS_PTRACE, set kernel.yama.ptrace_scope \
                 to 1 or less, and run informer outside any other tracer."
            ));
            self.processes.assume_image(root.pid, &run.command);
            self.processes.let_go(root.pid, "ptrace is not allowed");
        }
    }

    fn run_to_end(&mut self, wait: bool) {
        let (mut sampled, mut flushed) = (Instant::now(), Instant::now());
        loop {
            let is_busy = self.engine.as_mut().is_some_and(|engine| engine.poll(&mut self.supervisor, &mut self.log));
            let mut timeout = if is_busy { Duration::ZERO } else { TICK };
            for _ in 0..EVENTS_A_ROUND {
                let Some(event) = self.supervisor.next(std::mem::take(&mut timeout)) else { break };
                if matches!(event, Event::AskedToEnd) {
                    return;
                }
                self.handle(event);
            }
            self.supervisor.resume();
            self.let_go_as_asked();
            if self.processes.has_untraced() && sampled.elapsed() >= TICK {
                sampled = Instant::now();
                let gone = self.processes.sample_untraced(self.supervisor.root().pid, self.log.clock.now_ns());
                gone.into_iter().for_each(|process| self.log.record(Record::Process(process)));
            }
            self.processes.sample_cpu(self.log.clock.now_ns());
            if flushed.elapsed() >= FLUSH_EVERY {
                flushed = Instant::now();
                self.engine.iter_mut().for_each(|engine| engine.flush(&mut self.log));
                self.log.recorder.iter_mut().for_each(Recorder::flush);
            }
            let is_all_over = self.supervisor.is_empty() && !self.processes.has_untraced();
            if self.ended.is_some_and(|(since, _)| is_all_over || (!wait && since.elapsed() >= GRACE)) {
                return;
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let now_ns = self.log.clock.now_ns();
        match event {
            Event::Spawned { parent, child } => self.processes.spawned(Some(parent.pid), child, now_ns),
            Event::Started(child) if !self.processes.knows(child.pid) => self.processes.spawned(None, child, now_ns),
            Event::Executed { thread, former_tid } => return self.executed(thread, former_tid, now_ns),
            Event::Signalled { signal, .. } => {
                let ended = signal.ended_child().and_then(|(pid, ending)| self.processes.reported(pid, ending, now_ns));
                ended.into_iter().for_each(|process| self.log.record(Record::Process(process)));
            }
            Event::Exiting(thread) => self.processes.exiting(thread),
            Event::Ended { thread, ending } => {
                if let Some(process) = self.processes.ended(thread, ending, now_ns) {
                    self.log.record(Record::Process(process));
                }
                if thread == self.supervisor.root() {
                    self.ended.get_or_insert((Instant::now(), exit_of(ending)));
                }
            }
            _ => {}
        }
        if let Some(engine) = &mut self.engine {
            engine.handle(event, &mut self.supervisor, &mut self.log);
        }
    }

    fn executed(&mut self, thread: Tracee, former_tid: Pid, now_ns: u64) {
        let executable = thread.executable().ok();
        self.processes.executed(thread, executable.as_deref(), now_ns);
        self.engine.iter_mut().for_each(|engine| engine.program_ended(thread, former_tid, &mut self.log));
        let file = std::fs::metadata(thread.executable_link()).ok();
        let Some((executable, file)) = executable.zip(file) else {
            return self.unreadable(thread);
        };
        if thread.lost_privileges(&file) {
            return self.restore_privileges(thread, &executable);
        }
        if self
            .engine
            .as_mut()
            .is_some_and(|engine| engine.program_started(thread, &executable, &mut self.supervisor, &mut self.log))
        {
            return;
        }
        if self.unfollowed.iter().any(|name| self.processes.is_running(thread.pid, name)) {
            self.make_way_for_tracer(thread, "--let-go names it");
        } else if let Some(reason) = self.tracers.reason_to_let_go(thread, &file) {
            self.make_way_for_tracer(thread, reason);
        }
    }

    /// With no site on `ptrace`, nothing tells whom the program will trace: itself, its children, or a process that
    /// its arguments name.
    fn make_way_for_tracer(&mut self, thread: Tracee, reason: &str) {
        self.supervisor.release(thread.pid);
        self.processes.let_go(thread.pid, reason);
        let named = tracers::named_processes(&thread.arguments().unwrap_or_default());
        let subjects = named.into_iter().filter_map(|tid| self.supervisor.process_of(tid));
        // A process with sites in it is released through the engine, when the tracer has sites too.
        let subjects: Vec<_> = subjects.filter(|&pid| pid != thread.pid && self.engine.is_none()).collect();
        subjects.iter().for_each(|&pid| self.processes.let_go(pid, TAKEN_OVER));
        self.supervisor.release_to_tracer(subjects);
    }

    /// The kernel closes such a process to its tracer, which can then neither see a setuid bit nor repeat the exec.
    fn unreadable(&mut self, thread: Tracee) {
        // Unless it was killed just now.
        if let (Ok(_), Ok(name)) = (thread.registers(), thread.name()) {
            self.log.notice(format!(
                "The program {} is not readable, so some of its figures are missing.\n  \
                 If it is setuid, it ran without its privileges: make it readable, or name the program that starts \
                 it with `informer time --let-go`.",
                text(name)
            ));
        }
    }

    fn restore_privileges(&mut self, thread: Tracee, executable: &Path) {
        match self.supervisor.repeat_exec_untraced(thread, executable.as_os_str().as_bytes()) {
            Ok(()) => {
                self.processes.let_go(thread.pid, "it is setuid or has capabilities, which tracing would take away")
            }
            Err(error) => self.log.notice(format!("{} ran without its privileges: {error}.", text(executable))),
        }
    }

    fn let_go_as_asked(&mut self) {
        for pid in self.engine.iter_mut().flat_map(Engine::take_wanted_by_tracers) {
            self.processes.let_go(pid, TAKEN_OVER);
            self.log.notice("A process that another tracer took over is recorded only up to then.".into());
        }
    }

    fn finish(mut self) -> Outcome {
        self.engine.take().into_iter().for_each(|engine| engine.finish(&mut self.log));
        self.supervisor.finish();
        let processes = self.processes.count();
        self.processes.remaining().for_each(|process| self.log.record(Record::Process(process)));
        let kernel_total = supervise::reaped_cpu_time().unwrap_or_default();
        let end = End {
            time_ns: self.log.clock.now_ns(),
            lost_events: self.log.lost_events,
            stopped_early: None,
            user_ns: kernel_total.user.as_nanos() as u64,
            system_ns: kernel_total.system.as_nanos() as u64,
        };
        let (recording_size, stopped_early) = self
            .log
            .recorder
            .map(|recorder| recorder.close(end))
            .map_or((0, None), |closed| (closed.size, closed.stopped_early));
        let exit = self.ended.map_or(Exit::Signal(libc::SIGKILL), |(_, exit)| exit);
        Outcome { exit, processes, recording_size, stopped_early, notices: self.log.notices }
    }
}
