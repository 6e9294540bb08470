//! Follows a command to its end, or running processes for a while, with a tool or with none.

mod attaching;
mod crashes;
mod log;
mod programs;
mod repatching;
mod run;
mod tracers;

use std::any::Any;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use model::{Gap, GapKind};
use recording::{End, Exit, Record};
use supervise::{Event, OwnSignals, Pid, Supervisor, Tracee, UserRequest};

pub use self::attaching::Attachment;
use self::attaching::Search;
pub use self::log::Log;
use self::log::Told;
use self::run::start_record;
pub use self::run::{Error, Outcome, Run, Subject};
use crate::budget;
use crate::clock::Clock;
use crate::crash::Crashes;
use crate::engine::{Engine, Tool};
use crate::processes::{Processes, exit_of};
use crate::recorder::{Destination, Recorder};
use crate::session::tracers::Tracers;

/// How long descendants may outlive the command.
const GRACE: Duration = Duration::from_secs(1);
/// How often quiet rings and untraced processes are looked at.
const TICK: Duration = Duration::from_millis(10);
/// The same under `--max-overhead`, where all that sites cost until the next look is spent.
const GOVERNED_TICK: Duration = Duration::from_millis(2);
/// The most that is lost if informer is killed, and the most that `--live` lags.
const FLUSH_EVERY: Duration = Duration::from_millis(100);
/// Events handled in a row before the rings get their turn.
const EVENTS_A_ROUND: usize = 16;

/// Follows the subject with the tool that `make_tool` gives, if any, and returns what `conclude` makes of that tool.
/// This must come before any other thread starts.
pub fn run<T: Tool, R: Send>(
    run: &Run,
    recording: Option<(recording::Tool, Destination)>,
    make_tool: impl FnOnce() -> Option<T> + Send,
    conclude: impl FnOnce(Option<T>) -> R + Send,
) -> Result<(Outcome, R), Error> {
    budget::share_one_heap();
    let signals = OwnSignals::take_over()?;
    // The end of the tracing thread is what releases any process that is left, without waking it.
    let supervise = || {
        let mut session = Session::begin(run, recording, make_tool().map(|tool| Box::new(tool) as _), signals)?;
        session.follow();
        let (outcome, tool) = session.finish();
        let tool = tool.and_then(|tool| (tool as Box<dyn Any>).downcast().ok());
        Ok((outcome, conclude(tool.map(|tool| *tool))))
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .name("supervisor".into())
            .stack_size(budget::affordable(64 << 20))
            .spawn_scoped(scope, supervise)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

struct Session<'a> {
    run: &'a Run,
    supervisor: Supervisor,
    engine: Option<Engine>,
    /// The engine's tool, once the engine has finished.
    tool: Option<Box<dyn Tool>>,
    log: Log,
    processes: Processes,
    tracers: Tracers,
    crashes: Crashes,
    /// The processes whose end is the end of the session, and how the last one ended.
    roots: Vec<Pid>,
    exit: Option<Exit>,
    /// When all of them had ended, on the recording's clock.
    ended_ns: Option<u64>,
    /// When `--duration` ran out on a command.
    ended_early_ns: Option<u64>,
    user_requests: VecDeque<UserRequest>,
    is_flight_recorder: bool,
    attachment: Attachment,
    search: Option<Search>,
    /// Processes that are traced and are yet to get their sites, as what they fork is.
    unequipped: Vec<Pid>,
}

impl<'a> Session<'a> {
    fn begin(
        run: &'a Run,
        recording: Option<(recording::Tool, Destination)>,
        tool: Option<Box<dyn Tool>>,
        signals: OwnSignals,
    ) -> Result<Self, Error> {
        let (kind, destination) = recording.unzip();
        let path = destination.as_ref().map(|destination| destination.path.clone()).unwrap_or_default();
        let is_flight_recorder = destination.as_ref().is_some_and(|destination| destination.last.is_some());
        let output_error = |cause| Error::Output { path: path.clone(), cause };
        let crashes = Crashes::new(tool.as_ref().map(|tool| tool.needs().debug_folders).unwrap_or_default());
        let mut engine = tool.map(|tool| Engine::new(tool, run.limits())).transpose()?;
        engine.iter_mut().try_for_each(Engine::open)?;

        let (clock, start) = (Clock::start(), start_record(run, kind.unwrap_or_default()));
        let recorder = destination.map(|destination| Recorder::start(destination, run.is_attached(), clock, run.say));
        let mut log = Log::new(clock, recorder.transpose().map_err(output_error)?, run.say);
        log.record(Record::Start(start));
        let mut supervisor = match &run.subject {
            Subject::Command(command) => Supervisor::launch(command, signals)?,
            _ => Supervisor::for_attaching(signals),
        };
        if is_flight_recorder {
            supervisor.claim_signal(libc::SIGUSR1);
        }
        if kind == Some(recording::Tool::Time) && !run.is_attached() {
            supervise::close_inherited_pipes();
        }
        let mut session = Self {
            run,
            supervisor,
            engine,
            tool: None,
            log,
            processes: Processes::default(),
            tracers: Tracers::default(),
            crashes,
            roots: Vec::new(),
            exit: None,
            ended_ns: None,
            ended_early_ns: None,
            user_requests: VecDeque::new(),
            is_flight_recorder,
            attachment: Attachment::default(),
            search: None,
            unequipped: Vec::new(),
        };
        session.note_command();
        let begun = session.attach_to_subject().map_err(Error::from);
        let claim = |()| session.log.recorder.iter_mut().try_for_each(Recorder::claim).map_err(output_error);
        if let Err(error) = begun.and_then(claim) {
            session.detach();
            session.supervisor.abort();
            return Err(error);
        }
        session.log.recorder.iter_mut().for_each(Recorder::flush);
        Ok(session)
    }

    fn note_command(&mut self) {
        let (Some(root), Subject::Command(command)) = (self.supervisor.root(), &self.run.subject) else { return };
        self.roots.push(root.pid);
        self.processes.spawned(None, root, 0);
        if let Some(refusal) = self.supervisor.refusal() {
            let reason = format!(
                "ptrace is not allowed here ({refusal}), so the command ran unobserved and has only its totals.\n  \
                 For the rest, allow ptrace: give a container --cap-add=SYS_PTRACE, set kernel.yama.ptrace_scope \
                 to 1 or less, and run informer outside any other tracer."
            );
            self.log.gap(Gap::new(GapKind::Process, reason).in_process(root.pid));
            self.processes.assume_image(root.pid, command);
            self.processes.let_go(root.pid, "ptrace is not allowed");
        }
    }

    fn follow(&mut self) {
        let (mut sampled, mut flushed, mut governed) = (Instant::now(), Instant::now(), Instant::now());
        let mut deadline = self.run.duration.and_then(|duration| Instant::now().checked_add(duration));
        let tick = if self.run.max_overhead.is_some() { GOVERNED_TICK } else { TICK };
        loop {
            let is_busy = self.engine.as_mut().is_some_and(|engine| engine.poll(&mut self.supervisor, &mut self.log));
            let left = deadline.map_or(tick, |deadline| deadline.saturating_duration_since(Instant::now()));
            let mut timeout = if is_busy { Duration::ZERO } else { tick.min(left) };
            for _ in 0..EVENTS_A_ROUND {
                match self.supervisor.next(std::mem::take(&mut timeout)) {
                    Some(Event::Asked(request)) => self.user_requests.push_back(request),
                    Some(event) => self.handle(event),
                    None => break,
                }
            }
            self.supervisor.resume();
            self.let_go_as_asked();
            self.look_before_execs();
            self.gather_gaps();
            if self.processes.has_untraced() && sampled.elapsed() >= TICK {
                sampled = Instant::now();
                let own_child = self.supervisor.root().map(|root| root.pid);
                let gone = self.processes.sample_untraced(own_child, self.log.clock.now_ns());
                gone.into_iter().for_each(|process| self.log.record(Record::Process(process)));
            }
            self.processes.sample_cpu(self.log.clock.now_ns());
            if flushed.elapsed() >= FLUSH_EVERY && !self.log.is_behind() {
                flushed = Instant::now();
                self.flush();
            }
            if self.run.max_overhead.is_some() && governed.elapsed() >= GOVERNED_TICK / 2 {
                governed = Instant::now();
                self.hold_overhead();
            }
            self.search();
            self.adopt_successor();
            let is_time_up = deadline.take_if(|deadline| *deadline <= Instant::now()).is_some();
            if self.answer_user() || self.is_over() || (is_time_up && self.run.is_attached()) {
                return;
            } else if is_time_up {
                self.leave_command_alone();
            }
        }
    }

    fn flush(&mut self) {
        self.record_crashes(false);
        self.engine.iter_mut().for_each(|engine| engine.flush(&mut self.log));
        self.log.recorder.iter_mut().for_each(Recorder::flush);
    }

    /// Says whether one was to end.
    fn answer_user(&mut self) -> bool {
        while let Some(request) = self.user_requests.pop_front() {
            match request {
                UserRequest::End => return true,
                UserRequest::Suspend(signal) => self.stop_for_a_while(signal),
                UserRequest::Claimed => {
                    self.record_crashes(true);
                    self.engine.iter_mut().for_each(|engine| engine.read_everything(&mut self.log));
                    let gaps = self.open_gaps().into_iter().map(Record::Gap);
                    let running = self.processes.running().map(Record::Process).chain(gaps).collect();
                    let end = self.end_record();
                    if let Some(recorder) = &mut self.log.recorder {
                        recorder.dump(running, end);
                    }
                }
            }
        }
        false
    }

    fn is_over(&mut self) -> bool {
        let now_ns = self.log.clock.now_ns();
        let is_running = |pid: &Pid| match self.run.subject {
            Subject::Command(_) => self.supervisor.root().is_some(),
            _ => self.processes.knows(*pid),
        };
        if self.search.is_none() && !self.roots.iter().any(is_running) {
            self.ended_ns.get_or_insert(now_ns);
        }
        let is_all_over = self.supervisor.is_empty() && !self.processes.has_untraced();
        let has_had_grace = |since: u64| !self.run.wait && now_ns - since >= GRACE.as_nanos() as u64;
        let has_stopped = self.engine.as_ref().is_some_and(Engine::has_stopped)
            || self.log.recorder.as_ref().is_some_and(Recorder::has_stopped);
        self.ended_ns.is_some_and(|since| is_all_over || has_had_grace(since))
            || (has_stopped && self.run.is_attached())
    }

    /// At the end of `--duration`. The command's status is still informer's.
    fn leave_command_alone(&mut self) {
        let gap = Gap::new(GapKind::Interval, "This covers only the run's first part, as --duration asked.");
        let gap = Gap { is_asked_for: true, ..gap };
        let (gap, is_command_running) = (gap.since(self.log.clock.now_ns()), self.ended_ns.is_none());
        for pid in self.release_all() {
            self.processes.let_go_at_end(pid);
        }
        self.log.gap(if is_command_running || self.run.wait { gap } else { Gap { kind: GapKind::Outlived, ..gap } });
        self.tool = self.engine.take().map(|engine| engine.finish(&mut self.log));
        self.tool.iter_mut().for_each(|tool| tool.concluded());
        self.ended_early_ns = Some(self.log.clock.now_ns());
    }

    fn adopt_successor(&mut self) {
        let successor = self.engine.as_mut().and_then(|engine| engine.tool.successor(&mut self.log));
        if let Err(error) = successor.map_or(Ok(()), |successor| self.replace_tool(successor)) {
            self.log.say(format!("cannot swap in the new version: {error}"));
        }
    }

    fn handle(&mut self, event: Event) {
        let now_ns = self.log.clock.now_ns();
        match event {
            Event::Spawned { parent, child } => {
                self.processes.spawned(Some(parent.pid), child, now_ns);
                if child.is_leader() && self.unequipped.contains(&parent.pid) {
                    self.unequipped.push(child.pid);
                }
            }
            Event::Started(child) if !self.processes.knows(child.pid) => {
                self.processes.spawned(None, child, now_ns);
                self.engine.iter_mut().for_each(|engine| engine.disown(child, &mut self.log));
            }
            Event::Executed { thread, former_tid } => return self.executed(thread, former_tid, now_ns),
            Event::Signalled { signal, .. } => {
                let ended = signal.ended_child().and_then(|(pid, ending)| self.processes.reported(pid, ending, now_ns));
                ended.into_iter().for_each(|process| self.log.record(Record::Process(process)));
            }
            Event::Exiting(thread) => self.processes.exiting(thread),
            Event::Ended { mut thread, ending } => {
                // A first thread that had ended before informer attached is never reported.
                if self.run.is_attached() && !thread.is_leader() && !self.supervisor.holds(thread.pid) {
                    thread.tid = if self.processes.is_let_go(thread.pid) { thread.tid } else { thread.pid };
                }
                if let Some(process) = self.processes.ended(thread, ending, now_ns) {
                    self.log.record(Record::Process(process));
                }
                self.process_ended(thread, exit_of(ending));
            }
            _ => {}
        }
        if let Some(engine) = &mut self.engine {
            engine.handle(event, &mut self.supervisor, &mut self.log);
        }
        self.look_for_crash(event, now_ns);
    }

    fn process_ended(&mut self, thread: Tracee, exit: Exit) {
        let has_crashed = exit.is_crash();
        if thread.is_leader() && self.roots == [thread.pid] {
            self.exit.get_or_insert(exit);
        } else if thread.is_leader() && has_crashed && self.is_flight_recorder {
            self.user_requests.push_back(UserRequest::Claimed);
        }
    }

    fn gather_gaps(&mut self) {
        let gaps = self.processes.take_gaps().into_iter().chain(self.supervisor.take_gaps());
        gaps.for_each(|gap| self.log.gap(gap));
    }

    fn open_gaps(&self) -> Vec<Gap> {
        self.engine.iter().flat_map(|engine| engine.open_gaps(&self.log.clock)).collect()
    }

    fn end_record(&self) -> End {
        let waiting = self.engine.iter().map(|engine| engine.waited_for_room(&self.log.clock)).sum::<Duration>();
        let total = if self.run.is_attached() {
            self.processes.total_cpu()
        } else {
            supervise::reaped_cpu_time().unwrap_or_default()
        };
        End {
            time_ns: self.log.clock.now_ns(),
            lost_events: self.log.lost_events + self.open_gaps().iter().filter_map(|gap| gap.events).sum::<u64>(),
            waited_ns: Some((self.log.waited + waiting).as_nanos() as u64),
            stopped_early: None,
            user_ns: total.user.as_nanos() as u64,
            system_ns: total.system.as_nanos() as u64,
        }
    }

    fn finish(mut self) -> (Outcome, Option<Box<dyn Tool>>) {
        let until_ns = self.ended_early_ns.or(self.ended_ns.filter(|_| !self.run.wait));
        let until_ns = until_ns.unwrap_or_else(|| self.log.clock.now_ns());
        if self.run.is_attached() {
            self.detach();
        } else {
            self.look_at_survivors();
        }
        let tool = self.engine.take().map(|engine| engine.finish(&mut self.log)).or(self.tool.take());
        let (processes, end) = (self.processes.count(), self.end_record());
        self.supervisor.finish();
        self.gather_gaps();
        self.record_crashes(true);
        self.processes.running().for_each(|process| self.log.record(Record::Process(process)));
        let closed = self.log.recorder.take().map(|recorder| recorder.close(until_ns, end));
        let (recording_size, stopped_early) = closed.map_or((0, None), |closed| (closed.size, closed.stopped_early));
        let attachment = self.run.is_attached().then_some(self.attachment);
        let (exit, Told { gaps, notices, crashes }) = (self.exit, self.log.close());
        (Outcome { exit, attachment, processes, recording_size, stopped_early, gaps, crashes, notices }, tool)
    }
}
