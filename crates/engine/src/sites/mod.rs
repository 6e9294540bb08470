//! Puts a tool's sites into every process of a tree, and keeps them there through forks, execs and `dlopen`.

mod attach;
mod doorbell;
mod gaps;
mod governor;
mod in_program;
mod last_look;
mod loading;
mod requests;
mod rewriting;
mod shadow_stack;
mod signals;
mod thread_pointers;
mod threads;

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use supervise::{Event as Stop, Gate, Pid, Status, Supervisor, Tracee};

pub(crate) use self::attach::Attempt;
use self::doorbell::Doorbell;
use self::governor::Governor;
use crate::budget;
use crate::clock::Clock;
use crate::image::Image;
use crate::module_map::{SpaceId, Spaces};
use crate::modules::Modules;
use crate::shared::{Block, FIRST_RINGS, Shared};
use crate::sink::{Sink, StoreState};
use crate::space::Space;
use crate::space::signals::{QueueOrder, ThreadSignals};
use crate::tool::{Event, Pace, ThreadEnd, Tool};

struct Thread {
    tracee: Tracee,
    space: SpaceId,
    block: Rc<Block>,
    signals: ThreadSignals,
    /// The process that its request to trace waits to see released.
    awaits_release_of: Option<Pid>,
    timings_seen: u32,
    /// It has yet to get back the `CLONE_UNTRACED` that was taken from the call that made it.
    untraced: Option<Untraced>,
    /// Its place in `Control::unlisted`.
    unlisted: Option<usize>,
}

/// Where the flags of a call of `clone` or `clone3` are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Untraced {
    InRegister,
    At(model::TargetAddress),
}

/// What informer may cost the program, and how it spends that time.
#[derive(Clone, Copy)]
pub struct Limits {
    /// A full ring drops events.
    pub never_wait: bool,
    /// The share of its own CPU time that sites may add.
    pub overhead: Option<f64>,
    pub uses_cache: bool,
    pub progress: fn(Option<&str>),
}

pub struct Engine {
    shared: Shared,
    pub tool: Box<dyn Tool>,
    /// `None` before `open`, and once recording has stopped.
    gate: Option<Gate>,
    /// Where threads wait for informer to release their signals, it tells them that informer is still there.
    closed_gate: Option<Gate>,
    _doorbell: Doorbell,
    governor: Option<Governor>,
    /// New programs get no sites, since those that have some are about to lose them.
    pub is_leaving: bool,
    plain_reads: bool,
    /// While this is to come, the rings of a large tree are not looked at.
    next_drain: Option<Instant>,
    image: Image,
    clock: Clock,
    modules: Modules,
    spaces: FxHashMap<SpaceId, Space>,
    /// What the tool is shown of them.
    maps: Spaces,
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
    /// For programs to be set up, and by the threads that have ended for answers.
    waited_for_informer: Duration,
    queue_order: QueueOrder,
    stub_origins: RefCell<in_program::Origins>,
}

impl Engine {
    pub fn new(mut tool: Box<dyn Tool>, limits: Limits, clock: Clock, out: &mut dyn Sink) -> io::Result<Self> {
        let needs = tool.sites().map(|sites| sites.needs()).unwrap_or_default();
        let mut shared = Shared::new(&needs)?;
        if limits.never_wait && budget::shareable(FIRST_RINGS) == FIRST_RINGS {
            shared.shapes.enlarge_first_rings();
        }
        shared.region.control().never_wait.store(limits.never_wait.into(), Relaxed);
        shared.region.control().wants_last_look.store(needs.last_look.into(), Relaxed);
        tool.on(Event::RegionMade(shared.region.clone()), &Spaces::default(), out);
        Ok(Self {
            _doorbell: Doorbell::listen(&shared.region)?,
            shared,
            gate: None,
            closed_gate: None,
            governor: limits.overhead.map(Governor::new),
            is_leaving: false,
            plain_reads: needs.plain_reads,
            next_drain: None,
            stub_origins: RefCell::default(),
            image: Image::new(&needs.library, needs.library_room)?,
            clock,
            modules: Modules::new(&needs, limits.overhead.is_some(), limits.uses_cache, limits.progress),
            tool,
            spaces: FxHashMap::default(),
            maps: Spaces::default(),
            spaces_made: 0,
            threads: FxHashMap::default(),
            own_seccomp_filters: Status::of(std::process::id() as Pid)?.seccomp_filters(),
            requests_seen: 0,
            needing_a_stop: Vec::new(),
            wanted_by_tracers: Vec::new(),
            executing: Vec::new(),
            waited_for_room: Duration::ZERO,
            waited_for_informer: Duration::ZERO,
            queue_order: QueueOrder::default(),
        })
    }

    /// Only one engine can be open at a time.
    pub fn open(&mut self) -> io::Result<()> {
        self.shared.region.open_gate().map(|gate| self.gate = Some(gate))
    }

    /// Says whether it was open.
    fn close_gate(&mut self) -> bool {
        let Some(gate) = self.gate.take() else { return false };
        self.closed_gate =
            (!<abi::arch::Native as abi::arch::Abi>::HAS_BLOCK_REGISTER).then_some(gate).inspect(Gate::close_but_stay);
        self.spaces.values_mut().for_each(Space::close_thread_table);
        true
    }

    pub fn has_stopped(&self) -> bool {
        self.gate.is_none()
    }

    /// Reads the rings and answers requests. Says whether to come back at once.
    pub fn poll(&mut self, supervisor: &mut Supervisor, store: StoreState, out: &mut dyn Sink) -> bool {
        if store == StoreState::Stopped {
            self.close_gate();
        }
        self.answer_requests(supervisor, out);
        let pace = if store == StoreState::Behind { Pace::Idle } else { self.drain(out) };
        if pace == Pace::Done {
            self.close_gate();
        }
        let (control, is_busy) = (self.shared.region.control(), pace == Pace::Busy);
        if control.asleep.load(Relaxed) != u32::from(!is_busy) {
            control.asleep.store((!is_busy).into(), SeqCst);
        }
        is_busy
    }

    /// A look at thousands of empty rings costs more than the event that it follows, so it gets only a part of the time.
    fn drain(&mut self, out: &mut dyn Sink) -> Pace {
        const LARGE_TREE: usize = 128;
        let start = Instant::now();
        if self.next_drain.is_some_and(|due| start < due) {
            return Pace::Idle;
        }
        let (pace, threads) = (self.tool.drain(out), self.threads.len());
        let pause = 8 * start.elapsed().min(Duration::from_nanos(100 * threads as u64));
        self.next_drain = (pace == Pace::Idle && threads >= LARGE_TREE).then(|| start + pause);
        pace
    }

    /// Processes that were released since the last call, because another tracer wants them.
    pub fn take_wanted_by_tracers(&mut self) -> Vec<Pid> {
        std::mem::take(&mut self.wanted_by_tracers)
    }

    /// Every event but `Executed`, which the session splits into `program_ended` and `program_started`.
    pub fn handle(&mut self, event: Stop, supervisor: &mut Supervisor, out: &mut dyn Sink) {
        let (thread, handled) = match event {
            Stop::Spawned { parent, child } => (parent, self.spawned(parent, child, out)),
            Stop::Started(thread) => (thread, self.started(thread, supervisor, out)),
            Stop::Signalled { thread, signal } => (thread, self.signalled(thread, signal, supervisor, out)),
            Stop::Interrupted(thread) => (thread, self.interrupted(thread, supervisor, out)),
            Stop::HandlerReturned(thread) => {
                if let Ok(Some(false)) = self.with_stopped(thread, |stopped| stopped.handler_returned()) {
                    supervisor.unwatch_handler(thread);
                }
                return;
            }
            Stop::Exiting(thread) => return self.exiting(thread, out),
            Stop::Ended { thread, ending } => return self.end_thread(thread.tid, ThreadEnd::Died(ending), out),
            Stop::Released(thread) => return self.end_thread(thread.tid, ThreadEnd::LetGo, out),
            Stop::Executed { .. } | Stop::Asked(_) => return,
        };
        // A thread that no longer answers was killed, and its end comes next.
        if let Err(error) = handled.or_else(|error| thread.registers().map_or(Ok(()), |_| Err(error)))
            && error.raw_os_error() != Some(libc::ESRCH)
        {
            self.give_up_on(thread.tid, &error.to_string(), out);
        }
    }

    pub fn program_ended(&mut self, thread: Tracee, former_tid: Pid, out: &mut dyn Sink) {
        let space = self.threads.get(&former_tid).and_then(|state| self.spaces.get(&state.space));
        space.into_iter().for_each(|space| space.room.restore(thread));
        self.end_thread(thread.tid, ThreadEnd::Executed, out);
        self.end_thread(former_tid, ThreadEnd::Executed, out);
    }

    /// For the end of the run: to free a large module's tables piece by piece takes as long as to read them.
    pub fn keep_modules_for_good(&self) {
        self.modules.all().for_each(|module| std::mem::forget(module.clone()));
    }

    /// Gives the tool back, with all the time that threads have waited for it.
    pub fn finish(mut self, out: &mut dyn Sink) -> (Box<dyn Tool>, Duration) {
        self.close_gate();
        self.closed_gate = None;
        let left: Vec<_> = self.threads.keys().copied().collect();
        left.into_iter().for_each(|tid| self.end_thread(tid, ThreadEnd::LetGo, out));
        self.tell(Event::Flush { after_reading_all: false }, out);
        self.governor.iter().filter_map(Governor::notice).for_each(|notice| out.notice(notice));
        self.open_gaps().into_iter().chain(self.modules.take_debug_gaps()).for_each(|gap| out.gap(gap));
        (self.tool, self.waited_for_room + self.waited_for_informer)
    }

    fn exiting(&mut self, thread: Tracee, out: &mut dyn Sink) {
        let Some(id) = self.threads.get(&thread.tid).map(|state| state.space) else { return };
        // Its stack, and with that its thread pointer, may go to a new thread before its end is reported.
        self.strike_from_table(thread.tid);
        // With its gate closed, the tool has missed what a space has done since, and would misread it.
        let space = self.spaces.get(&id).filter(|space| !space.is_closed && self.gate.is_some());
        if let Some(memory) = space.and_then(|space| space.memory.clone()) {
            self.check_thread_pointer(thread, out);
            self.tell(Event::ThreadExiting { thread, memory: &memory }, out);
            self.look_for_unannounced(thread, id, out);
        }
    }

    pub fn tell(&mut self, event: Event<'_>, out: &mut dyn Sink) {
        self.tool.on(event, &self.maps, out);
    }

    fn add_space(&mut self, mut space: Space) -> SpaceId {
        if self.gate.is_none() {
            space.close_thread_table();
        }
        self.spaces_made += 1;
        self.spaces.insert(self.spaces_made, space);
        self.spaces_made
    }
}
