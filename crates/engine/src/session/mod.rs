//! Follows a command to its end, or running processes for a while, with a tool or with none.

mod attaching;
mod crashes;
mod programs;
mod repatching;
mod run;
mod sampling;
mod tracers;

use std::any::Any;
use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use model::{Exit, Gap, GapKind};
use supervise::{Event, OwnSignals, Pid, Supervisor, Tracee, UserRequest};

use self::attaching::Search;
pub use self::run::{Attachment, Error, Outcome, Run, Subject};
use self::tracers::Tracers;
use crate::budget;
use crate::clock::{Clock, Source};
use crate::crash::Crashes;
use crate::messages::Messages;
use crate::module_map::Spaces;
use crate::processes::{Processes, exit_of};
use crate::sampler::Sampler;
use crate::sink::{Finding, Findings, Sink, Store, StoreState, Totals};
use crate::sites::Engine;
use crate::tool::{self, Pace, Tool};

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

/// Follows the subject with the tool that `begin` makes, and returns what `conclude` makes of that tool. Both run on
/// the session's own thread. This must come before any other thread starts.
pub fn run<T: Tool, R: Send>(
    run: &Run,
    begin: impl FnOnce(Clock) -> Result<(T, Option<Box<dyn Store>>), Error> + Send,
    conclude: impl FnOnce(T) -> R + Send,
) -> Result<(Outcome, R), Error> {
    budget::tune_heap();
    let signals = OwnSignals::take_over()?;
    // The end of the tracing thread is what releases any process that is left, without waking it.
    let supervise = || {
        let clock = Clock::start();
        let (tool, store) = begin(clock)?;
        let mut session = Session::begin(run, clock, Box::new(tool), Findings::new(store), signals)?;
        session.follow();
        let (outcome, tool) = session.finish();
        let tool = tool.and_then(|tool| (tool as Box<dyn Any>).downcast().ok());
        Ok((outcome, conclude(*tool.ok_or_else(|| io::Error::other("the tool was lost in a swap"))?)))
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
    /// Unless the engine has it.
    tool: Option<Box<dyn Tool>>,
    clock: Clock,
    findings: Findings,
    messages: Messages,
    /// By threads that were frozen, and under engines that have finished.
    waited: Duration,
    processes: Processes,
    tracers: Tracers,
    crashes: Crashes,
    why_no_look: Option<&'static str>,
    sampler: Option<Sampler>,
    /// The processes whose end is the end of the session, and how the last one ended.
    roots: Vec<Pid>,
    exit: Option<Exit>,
    /// When all of them had ended, on the recording's clock.
    ended_ns: Option<u64>,
    /// When `--duration` ran out on a command.
    ended_early_ns: Option<u64>,
    user_requests: VecDeque<UserRequest>,
    attachment: Attachment,
    search: Option<Search>,
    /// Processes that are traced and are yet to get their sites, as what they fork is.
    unequipped: Vec<Pid>,
}

impl<'a> Session<'a> {
    fn begin(
        run: &'a Run,
        clock: Clock,
        mut tool: Box<dyn Tool>,
        mut findings: Findings,
        signals: OwnSignals,
    ) -> Result<Self, Error> {
        log::info!("informer {}, with the clock {:?}", env!("CARGO_PKG_VERSION"), Source::chosen());
        let needs = tool.sites().map(|sites| sites.needs());
        let sampler = tool.samples().map(|tool| Sampler::new(tool, clock));
        let (mut engine, tool) = match needs {
            Some(_) => (Some(Engine::new(tool, run.limits(), clock, &mut findings)?), None),
            None => (None, Some(tool)),
        };
        engine.iter_mut().try_for_each(Engine::open)?;
        let mut supervisor = match &run.subject {
            Subject::Command(command) => Supervisor::launch(command, signals)?,
            _ => Supervisor::for_attaching(signals),
        };
        let needs = needs.unwrap_or_default();
        let tool_takes_signal = needs.last_look || needs.why_no_look.is_some() || needs.takes_user_signal;
        if findings.store.iter().any(|it| it.dumps_on_request()) || tool_takes_signal {
            supervisor.claim_signal(libc::SIGUSR1);
        }
        if engine.is_none() && !run.is_attached() {
            sampler.is_none().then(|| supervisor.allow_polling());
            supervise::close_inherited_pipes();
        }
        let mut session = Self {
            run,
            supervisor,
            engine,
            tool,
            clock,
            findings,
            messages: Messages::new(run.say),
            waited: Duration::ZERO,
            processes: Processes::default(),
            tracers: Tracers::default(),
            crashes: Crashes::new(needs.debug_folders),
            why_no_look: needs.why_no_look,
            sampler,
            roots: Vec::new(),
            exit: None,
            ended_ns: None,
            ended_early_ns: None,
            user_requests: VecDeque::new(),
            attachment: Attachment::default(),
            search: None,
            unequipped: Vec::new(),
        };
        session.note_command();
        let begun = session.attach_to_subject().map_err(Error::from);
        let commit = |()| session.findings.store.iter_mut().try_for_each(|store| store.commit()).map_err(Error::Store);
        if let Err(error) = begun.and_then(commit) {
            session.detach();
            session.supervisor.abort();
            return Err(error);
        }
        session.findings.store.iter_mut().for_each(|store| store.flush());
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
            self.findings.gap(Gap::new(GapKind::Process, reason).in_process(root.pid));
            self.processes.assume_image(root.pid, command);
            self.processes.let_go(root.pid, "ptrace is not allowed");
        }
    }

    fn follow(&mut self) {
        let (mut sampled, mut flushed, mut governed) = (Instant::now(), Instant::now(), Instant::now());
        let mut deadline = self.run.duration.and_then(|duration| Instant::now().checked_add(duration));
        let tick = if self.run.max_overhead.is_some() { GOVERNED_TICK } else { TICK };
        loop {
            let is_busy = match (&mut self.engine, &mut self.tool) {
                (Some(engine), _) => engine.poll(&mut self.supervisor, self.findings.state(), &mut self.findings),
                (None, Some(tool)) => self.ended_early_ns.is_none() && tool.drain(&mut self.findings) == Pace::Busy,
                (None, None) => false,
            };
            let left = deadline.map_or(tick, |deadline| deadline.saturating_duration_since(Instant::now()));
            let timeout = if is_busy { Duration::ZERO } else { tick.min(left) };
            let timeout = self.take_samples().map_or(timeout, |pause| pause.min(timeout));
            for round in 0..EVENTS_A_ROUND {
                match if round == 0 { self.supervisor.next(timeout) } else { self.supervisor.next_ready() } {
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
                let gone = self.processes.sample_untraced(own_child, self.clock.now_ns());
                gone.into_iter().for_each(|process| self.findings.process(process));
            }
            self.processes.sample_cpu(self.clock.now_ns());
            if flushed.elapsed() >= FLUSH_EVERY && self.findings.state() != StoreState::Behind {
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
        self.tell(tool::Event::Flush { after_reading_all: false });
        self.findings.store.iter_mut().for_each(|store| store.flush());
    }

    fn tell(&mut self, event: tool::Event<'_>) {
        match (&mut self.engine, &mut self.tool) {
            (Some(engine), _) => engine.tell(event, &mut self.findings),
            (None, Some(tool)) if self.ended_early_ns.is_none() => {
                tool.on(event, &Spaces::default(), &mut self.findings)
            }
            (None, _) => {}
        }
    }

    /// Takes the tool back from the engine.
    fn finish_engine(&mut self) {
        if let Some((tool, waited)) = self.engine.take().map(|engine| engine.finish(&mut self.findings)) {
            (self.tool, self.waited) = (Some(tool), self.waited + waited);
        }
    }

    /// Says whether one was to end.
    fn answer_user(&mut self) -> bool {
        while let Some(request) = self.user_requests.pop_front() {
            match request {
                UserRequest::End => return true,
                UserRequest::Suspend(signal) => self.stop_for_a_while(signal),
                UserRequest::Claimed => {
                    self.tell(tool::Event::UserSignal);
                    self.record_crashes(true);
                    self.look_at_all();
                    self.tell(tool::Event::Flush { after_reading_all: true });
                    let gaps = self.open_gaps().into_iter().map(Finding::Gap);
                    let (open, totals) =
                        (self.processes.running().map(Finding::Process).chain(gaps).collect(), self.totals());
                    match &mut self.findings.store {
                        Some(store) if store.dumps_on_request() => store.dump(open, totals),
                        store => store.iter_mut().for_each(|store| store.flush()),
                    }
                }
            }
        }
        false
    }

    fn is_over(&mut self) -> bool {
        let now_ns = self.clock.now_ns();
        let is_running = |pid: &Pid| match self.run.subject {
            Subject::Command(_) => self.supervisor.root().is_some(),
            _ => self.processes.knows(*pid),
        };
        if self.search.is_none() && !self.roots.iter().any(is_running) {
            self.ended_ns.get_or_insert(now_ns);
        }
        let is_all_over = self.supervisor.is_empty() && !self.processes.has_untraced();
        let has_had_grace = |since: u64| !self.run.wait && now_ns - since >= GRACE.as_nanos() as u64;
        let has_stopped =
            self.engine.as_ref().is_some_and(Engine::has_stopped) || self.findings.state() == StoreState::Stopped;
        self.ended_ns.is_some_and(|since| is_all_over || has_had_grace(since))
            || (has_stopped && self.run.is_attached())
    }

    /// At the end of `--duration`. The command's status is still informer's.
    fn leave_command_alone(&mut self) {
        let gap = Gap::new(GapKind::Interval, "This covers only the run's first part, as --duration asked.");
        let gap = Gap { is_asked_for: true, ..gap };
        let (gap, is_command_running) = (gap.since(self.clock.now_ns()), self.ended_ns.is_none());
        for pid in self.release_all() {
            self.processes.let_go_at_end(pid);
        }
        self.findings.gap(if is_command_running || self.run.wait {
            gap
        } else {
            Gap { kind: GapKind::Outlived, ..gap }
        });
        self.finish_engine();
        self.tell(tool::Event::Concluded);
        self.ended_early_ns = Some(self.clock.now_ns());
    }

    fn adopt_successor(&mut self) {
        let successor = self.engine.as_mut().and_then(|engine| engine.tool.successor());
        if let Err(error) = successor.map_or(Ok(()), |successor| self.replace_tool(successor)) {
            self.messages.say(format!("cannot swap in the new version: {error}"));
        }
    }

    fn handle(&mut self, event: Event) {
        self.show_sampler(event);
        self.follow_event(event);
        if let Event::Started(thread) | Event::Executed { thread, .. } = event {
            self.begin_sampling(thread, matches!(event, Event::Started(_)));
        }
    }

    fn follow_event(&mut self, event: Event) {
        let now_ns = self.clock.now_ns();
        match event {
            Event::Spawned { parent, child } => {
                self.processes.spawned(Some(parent.pid), child, now_ns);
                if child.is_leader() && self.unequipped.contains(&parent.pid) {
                    self.unequipped.push(child.pid);
                }
            }
            Event::Started(child) if !self.processes.knows(child.pid) => {
                self.processes.spawned(None, child, now_ns);
                self.engine.iter_mut().for_each(|engine| engine.disown(child, &mut self.findings));
            }
            Event::Started(child)
                if child.is_leader()
                    && self.engine.is_none()
                    && self.sampler.is_none()
                    && self.unequipped.is_empty() =>
            {
                self.supervisor.resume();
                child.open_ahead();
            }
            Event::Executed { thread, former_tid } => return self.executed(thread, former_tid, now_ns),
            Event::Signalled { signal, .. } => {
                let ended = signal.ended_child().and_then(|(pid, ending)| self.processes.reported(pid, ending, now_ns));
                ended.into_iter().for_each(|process| self.findings.process(process));
            }
            Event::Exiting(thread) => self.processes.exiting(thread),
            Event::Ended { mut thread, ending } => {
                // A first thread that had ended before informer attached is never reported.
                if self.run.is_attached() && !thread.is_leader() && !self.supervisor.holds(thread.pid) {
                    thread.tid = if self.processes.is_let_go(thread.pid) { thread.tid } else { thread.pid };
                }
                if let Some(process) = self.processes.ended(thread, ending, now_ns) {
                    self.findings.process(process);
                }
                self.process_ended(thread, exit_of(ending));
            }
            _ => {}
        }
        if let Some(engine) = &mut self.engine {
            engine.handle(event, &mut self.supervisor, &mut self.findings);
        }
        self.look_for_crash(event, now_ns);
    }

    fn process_ended(&mut self, thread: Tracee, exit: Exit) {
        let has_crashed = exit.is_crash();
        if thread.is_leader() && self.roots == [thread.pid] {
            self.exit.get_or_insert(exit);
        } else if thread.is_leader()
            && has_crashed
            && self.findings.store.as_ref().is_some_and(|store| store.dumps_on_request())
        {
            self.user_requests.push_back(UserRequest::Claimed);
        }
    }

    fn gather_gaps(&mut self) {
        let gaps = self.processes.take_gaps().into_iter().chain(self.supervisor.take_gaps());
        gaps.for_each(|gap| self.findings.gap(gap));
    }

    fn open_gaps(&self) -> Vec<Gap> {
        self.engine.iter().flat_map(Engine::open_gaps).collect()
    }

    fn totals(&self) -> Totals {
        let is_attached = self.run.is_attached();
        Totals {
            time_ns: self.clock.now_ns(),
            lost_events: self.findings.gaps.iter().chain(&self.open_gaps()).filter_map(|gap| gap.events).sum(),
            waited: self.waited + self.engine.iter().map(Engine::waited).sum(),
            cpu: if is_attached {
                self.processes.total_cpu()
            } else {
                supervise::reaped_cpu_time().unwrap_or_default()
            },
        }
    }

    fn finish(mut self) -> (Outcome, Option<Box<dyn Tool>>) {
        let until_ns = self.ended_early_ns.or(self.ended_ns.filter(|_| !self.run.wait));
        let until_ns = until_ns.unwrap_or_else(|| self.clock.now_ns());
        self.end_sampling();
        if self.run.is_attached() {
            self.detach();
        } else {
            self.look_at_survivors();
        }
        self.engine.iter().for_each(Engine::keep_modules_for_good);
        self.finish_engine();
        if self.sampler.take().is_some() {
            self.tell(tool::Event::Flush { after_reading_all: true });
        }
        let (processes, totals) = (self.processes.count(), self.totals());
        self.supervisor.finish();
        self.gather_gaps();
        self.record_crashes(true);
        self.processes.running().for_each(|process| self.findings.process(process));
        let Findings { store, mut gaps, notices, crashes, .. } = self.findings;
        let stored = store.map(|mut store| store.close(until_ns, totals)).unwrap_or_default();
        gaps.extend(stored.gaps.iter().cloned());
        let attachment = self.run.is_attached().then_some(self.attachment);
        (
            Outcome {
                exit: self.exit,
                attachment,
                processes,
                cpu_time: totals.cpu.user + totals.cpu.system,
                stored,
                gaps,
                crashes,
                notices,
            },
            self.tool,
        )
    }
}
