//! Puts a tool's sites into every process of a tree, and keeps them there through forks, execs and `dlopen`.

mod attach;
mod changes;
mod detours;
mod doorbell;
mod gaps;
mod governor;
mod image;
mod in_program;
mod install;
mod journal;
mod last_look;
mod loading;
mod meters;
mod modules;
mod requests;
mod rewriting;
mod room;
mod shadow_stack;
mod shared;
mod signals;
mod space;
mod threads;
mod tool;

use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use supervise::{Event, Gate, Pid, Signal, Status, Supervisor, Tracee};

pub use self::attach::Attempt;
use self::doorbell::Doorbell;
use self::governor::Governor;
use self::image::Image;
pub use self::install::locate;
use self::modules::Modules;
pub use self::modules::{ModuleFile, Planner};
use self::shared::Shape;
pub use self::shared::{Block, Region, Shared};
use self::signals::{Fate, QueueOrder, Stopped, ThreadSignals};
use self::space::Space;
pub use self::tool::{Loaded, Needs, NewThread, SpaceId, ThreadEnd, Tool};
use crate::session::Log;

struct Thread {
    tracee: Tracee,
    space: SpaceId,
    block: Rc<Block>,
    signals: ThreadSignals,
    /// The process that its request to trace waits to see released.
    awaits_release_of: Option<Pid>,
    timings_seen: u32,
    /// It has yet to get back the `CLONE_UNTRACED` that was taken from the call that made it.
    was_untraced: bool,
}

/// What informer may cost the program.
#[derive(Clone, Copy)]
pub struct Limits {
    /// A full ring drops events.
    pub never_wait: bool,
    /// The share of its own CPU time that sites may add.
    pub overhead: Option<f64>,
}

pub struct Engine {
    shared: Shared,
    pub tool: Box<dyn Tool>,
    /// `None` before `open`, and once recording has stopped.
    gate: Option<Gate>,
    _doorbell: Doorbell,
    governor: Option<Governor>,
    /// New programs get no sites, since those that have some are about to lose them.
    pub is_leaving: bool,
    image: Image,
    shapes: [Shape; 2],
    modules: Modules,
    spaces: FxHashMap<SpaceId, Space>,
    spaces_made: SpaceId,
    threads: FxHashMap<Pid, Thread>,
    /// Filters that informer itself runs under are known to allow what the runtime does.
    own_seccomp_filters: u64,
    requests_seen: u32,
    /// Threads to interrupt until they have got what they wait for.
    needing_a_stop: Vec<Pid>,
    wanted_by_tracers: Vec<Pid>,
    /// Threads whose exec waits for the tool's last look.
    executing: Vec<Pid>,
    /// By the threads that have ended.
    waited_for_room: Duration,
    queue_order: QueueOrder,
}

impl Engine {
    pub fn new(mut tool: Box<dyn Tool>, limits: Limits) -> io::Result<Self> {
        let needs = tool.needs();
        let shared = Shared::new(&needs)?;
        shared.region.control().never_wait.store(limits.never_wait.into(), Relaxed);
        shared.region.control().wants_last_look.store(needs.last_look.into(), Relaxed);
        tool.begin(shared.region.clone());
        Ok(Self {
            _doorbell: Doorbell::listen(&shared.region)?,
            shared,
            gate: None,
            governor: limits.overhead.map(Governor::new),
            is_leaving: false,
            image: Image::new(&needs.library, needs.library_room)?,
            shapes: Shape::both(&needs),
            modules: Modules::new(needs.debug_folders, limits.overhead.is_some()),
            tool,
            spaces: FxHashMap::default(),
            spaces_made: 0,
            threads: FxHashMap::default(),
            own_seccomp_filters: Status::of(std::process::id() as Pid)?.seccomp_filters(),
            requests_seen: 0,
            needing_a_stop: Vec::new(),
            wanted_by_tracers: Vec::new(),
            executing: Vec::new(),
            waited_for_room: Duration::ZERO,
            queue_order: QueueOrder::default(),
        })
    }

    /// Only one engine can be open at a time.
    pub fn open(&mut self) -> io::Result<()> {
        self.shared.region.open_gate().map(|gate| self.gate = Some(gate))
    }

    pub fn has_stopped(&self) -> bool {
        self.gate.is_none()
    }

    /// Reads the rings and answers requests. Says whether to come back at once.
    pub fn poll(&mut self, supervisor: &mut Supervisor, log: &mut Log) -> bool {
        if self.tool.is_done() || log.recorder.as_ref().is_some_and(|recorder| recorder.has_stopped()) {
            self.gate = None;
        }
        self.answer_requests(supervisor, log);
        let control = self.shared.region.control();
        let is_busy = !log.is_behind() && self.tool.drain(log);
        if control.asleep.load(Relaxed) != u32::from(!is_busy) {
            control.asleep.store((!is_busy).into(), SeqCst);
        }
        is_busy
    }

    pub fn flush(&mut self, log: &mut Log) {
        self.tool.flush(log);
    }

    pub fn read_everything(&mut self, log: &mut Log) {
        self.tool.drain_fully(log);
        self.tool.flush(log);
    }

    /// Processes that were released since the last call, because another tracer wants them.
    pub fn take_wanted_by_tracers(&mut self) -> Vec<Pid> {
        std::mem::take(&mut self.wanted_by_tracers)
    }

    /// Every event but `Executed`, which the session splits into `program_ended` and `program_started`.
    pub fn handle(&mut self, event: Event, supervisor: &mut Supervisor, log: &mut Log) {
        let (thread, handled) = match event {
            Event::Spawned { parent, child } => (parent, self.spawned(parent, child, log)),
            Event::Started(thread) => (thread, self.started(thread, supervisor, log)),
            Event::Signalled { thread, signal } => (thread, self.signalled(thread, signal, supervisor, log)),
            Event::Interrupted(thread) => (thread, self.interrupted(thread, supervisor, log)),
            Event::HandlerReturned(thread) => {
                if let Ok(Some(false)) = self.with_stopped(thread, |stopped| stopped.handler_returned()) {
                    supervisor.unwatch_handler(thread);
                }
                return;
            }
            Event::Exiting(thread) => return self.exiting(thread, log),
            Event::Ended { thread, ending } => return self.end_thread(thread.tid, ThreadEnd::Died(ending), log),
            Event::Released(thread) => return self.end_thread(thread.tid, ThreadEnd::LetGo, log),
            Event::Executed { .. } | Event::Asked(_) => return,
        };
        // A thread that no longer answers was killed, and its end comes next.
        if let Err(error) = handled.or_else(|error| thread.registers().map_or(Ok(()), |_| Err(error)))
            && error.raw_os_error() != Some(libc::ESRCH)
        {
            self.give_up_on(thread.tid, &error.to_string(), log);
        }
    }

    pub fn program_ended(&mut self, thread: Tracee, former_tid: Pid, log: &mut Log) {
        let space = self.threads.get(&former_tid).and_then(|state| self.spaces.get(&state.space));
        space.into_iter().for_each(|space| space.room.restore(thread));
        self.end_thread(thread.tid, ThreadEnd::Executed, log);
        self.end_thread(former_tid, ThreadEnd::Executed, log);
    }

    pub fn finish(mut self, log: &mut Log) -> Box<dyn Tool> {
        self.gate = None;
        let left: Vec<_> = self.threads.keys().copied().collect();
        left.into_iter().for_each(|tid| self.end_thread(tid, ThreadEnd::LetGo, log));
        self.tool.flush(log);
        self.governor.iter().filter_map(Governor::notice).for_each(|notice| log.notice(notice));
        self.open_gaps(&log.clock).into_iter().for_each(|gap| log.gap(gap));
        log.waited += self.waited_for_room;
        self.tool
    }

    fn exiting(&mut self, thread: Tracee, log: &mut Log) {
        let Some(id) = self.threads.get(&thread.tid).map(|state| state.space) else { return };
        // With its gate closed, the tool has missed what a space has done since, and would misread it.
        let space = self.spaces.get(&id).filter(|space| !space.is_closed && self.gate.is_some());
        if let Some(memory) = space.and_then(|space| space.memory.clone()) {
            self.tool.thread_exiting(thread, &memory, log);
            self.look_for_unannounced(thread, id, log);
        }
    }

    fn add_space(&mut self, space: Space) -> SpaceId {
        self.spaces_made += 1;
        self.spaces.insert(self.spaces_made, space);
        self.spaces_made
    }

    fn with_stopped<T>(
        &mut self,
        thread: Tracee,
        act: impl FnOnce(&mut Stopped<'_>) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let Some(state) = self.threads.get_mut(&thread.tid) else { return Ok(None) };
        let Some((space, memory)) =
            self.spaces.get_mut(&state.space).and_then(|space| space.memory.clone().map(|memory| (space, memory)))
        else {
            return Ok(None);
        };
        let (registers, image) = (thread.registers()?, &self.image);
        act(&mut Stopped {
            thread,
            registers,
            state: &mut state.signals,
            block: &state.block,
            space,
            memory: &memory,
            image,
            is_gate_open: self.gate.is_some(),
        })
        .map(Some)
    }

    fn signalled(
        &mut self,
        thread: Tracee,
        signal: Signal,
        supervisor: &mut Supervisor,
        log: &mut Log,
    ) -> io::Result<()> {
        if !self.threads.contains_key(&thread.tid) {
            return Ok(());
        }
        if signal.is_fault() && signal.number == libc::SIGSEGV && self.make_room_for_stack(thread, log)? {
            supervisor.suppress_signal();
            return Ok(());
        }
        let is_caught = thread.status()?.catches(signal.number);
        let fate = self.with_stopped(thread, |stopped| {
            note_wait(stopped, supervisor, log);
            match (signal.is_fault(), is_caught) {
                (true, _) if !stopped.is_in_program() => stopped.faulted(signal),
                (false, true) => stopped.interrupted(),
                _ => Ok(Fate::Deliver),
            }
        })?;
        self.queue_order.pass(thread, signal, matches!(fate, Some(Fate::Held)))?;
        match fate.unwrap_or(Fate::Deliver) {
            Fate::Held if self.spaces[&self.threads[&thread.tid].space].is_sandboxed() => {
                self.needing_a_stop.push(thread.tid)
            }
            Fate::Held => {}
            Fate::Suppress => supervisor.suppress_signal(),
            Fate::ClockForbidden => {
                supervisor.suppress_signal();
                self.give_up_on(thread.tid, "it forbade itself the time-stamp counter", log);
            }
            _ if !is_caught => {}
            fate => {
                if matches!(fate, Fate::DeliverAndWatch) {
                    self.guard_return(thread, log)?;
                    supervisor.watch_handler(thread);
                }
                self.tool.signal_caught(thread.tid, signal.number, log);
            }
        }
        Ok(())
    }
}

/// Tells the supervisor when the wait began that this stop may have cut, as the site before it has noted.
fn note_wait(stopped: &Stopped<'_>, supervisor: &mut Supervisor, log: &mut Log) {
    let header = stopped.block.header();
    let number = stopped.registers.system_call().filter(|number| supervise::TIMED_WAITS.contains(number));
    if number == Some(header.system_call.load(Relaxed) as i64) && stopped.has_working_sites() {
        log.clock.refresh();
        let waited = log.clock.duration_of(log.clock.ticks().saturating_sub(header.system_call_ticks.load(Relaxed)));
        Instant::now()
            .checked_sub(waited)
            .into_iter()
            .for_each(|began| supervisor.set_wait_began(stopped.thread, began));
    }
}
