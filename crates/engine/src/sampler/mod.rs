//! Takes samples of every thread in the tree, and puts nothing into any.
//!
//! `/proc` says whether a thread runs. One that does is stopped for as long as its stack takes to unwind. One that is blocked
//! is unwound as it sleeps, and not again until it has run. But `/proc` does not tell a link register, so a thread that sleeps
//! with its return address there is stopped once for each such sleep that a look finds.

mod account;
mod looks;
mod rounds;
mod skid;

use std::time::{Duration, Instant};

use debuginfo::Store;
use rustc_hash::FxHashMap;
use supervise::{Blocked, Event, Memory, Pid, Scheduled, Supervisor, SystemCall, Tracee, Watch};

use self::account::Account;
use self::rounds::Rounds;
use self::skid::Skid;
use crate::clock::Clock;
use crate::outside::{CodeMap, Files, Linked, Stack};
use crate::sample::TakesSamples;
use crate::sink::Sink;

/// A thread that has not stopped by now waits for a core, so the next may be asked meanwhile.
const STOPPING: Duration = Duration::from_micros(100);
/// Then the threads that have stopped for other reasons get their turn.
const LONGEST_TURN: Duration = Duration::from_micros(300);

/// What a look needs of the session.
pub(crate) trait Host {
    fn tool(&mut self) -> Option<&mut dyn TakesSamples>;
    fn position_in_program(&self, tid: Pid, position: Linked, memory: &Memory) -> Option<Linked>;
}

struct Process {
    /// `None` if it is closed to informer.
    memory: Option<Memory>,
    code: CodeMap,
    threads: usize,
}

struct Thread {
    tracee: Tracee,
    serial: u64,
    watch: Watch,
    account: Account,
    skid: Skid,
    /// It has stopped for another reason since its last sample.
    has_stopped: bool,
    /// It has been stopped for a sample.
    is_sampled: bool,
    /// When it was asked to stop, and what the kernel had counted by then.
    asked: Option<(Instant, Option<Scheduled>)>,
    /// The sleep that it is being woken from, for its link register.
    waking: Option<Blocked>,
    /// The sleep that it has just been sent back to, and how many turns on a core it had had by then.
    woken: Option<(Blocked, Option<u64>)>,
    /// Since when it is in the wait of its last sample.
    blocked_ns: Option<u64>,
    /// The last system call that it was seen in. After a stop, the kernel or the finisher may make it in another way.
    in_call: Option<(SystemCall, Stack)>,
    /// The highest stack pointer of its last walk.
    stack_top: u64,
}

pub(crate) struct Sampler {
    clock: Clock,
    wants_waits: bool,
    rounds: Rounds,
    files: Files,
    processes: FxHashMap<Pid, Process>,
    threads: FxHashMap<Pid, Thread>,
    serial: u64,
    /// The thread that was last asked to stop, until it has.
    awaited: Option<(Pid, Instant)>,
}

impl Sampler {
    pub fn new(tool: &dyn TakesSamples, clock: Clock) -> Self {
        let (rounds, files) = (Rounds::new(tool.interval()), Files::new(Store::new(tool.debug_folders())));
        let (processes, threads) = Default::default();
        Self { clock, wants_waits: tool.wants_waits(), rounds, files, processes, threads, serial: 0, awaited: None }
    }

    /// A thread that is not `new` has run before.
    pub fn begin(&mut self, tracee: Tracee, is_new: bool, host: &mut dyn Host) {
        if self.threads.contains_key(&tracee.tid) {
            return;
        }
        let fresh = || Process { memory: Memory::of(tracee).ok(), code: CodeMap::default(), threads: 0 };
        self.processes.entry(tracee.pid).or_insert_with(fresh).threads += 1;
        if tracee.is_leader() && !is_new {
            self.files.open_if_slow(tracee);
        }
        self.serial += 1;
        let (serial, watch) = (self.serial, Watch::new(tracee));
        let skid = if is_new { Skid::default() } else { Skid::midway(tracee) };
        let account = Account::new(self.clock.now_ns(), watch.scheduled());
        let thread = Thread {
            tracee,
            serial,
            watch,
            account,
            skid,
            has_stopped: false,
            is_sampled: false,
            asked: None,
            waking: None,
            woken: None,
            blocked_ns: None,
            in_call: None,
            stack_top: 0,
        };
        self.threads.insert(tracee.tid, thread);
        self.rounds.enlist((tracee.tid, serial), false);
        host.tool().into_iter().for_each(|tool| tool.thread_began(tracee));
    }

    fn finish(&mut self, tid: Pid, host: &mut dyn Host) {
        let Some(mut thread) = self.threads.remove(&tid) else { return };
        let (tracee, scheduled) = (thread.tracee, thread.watch.scheduled());
        let is_asleep = thread.blocked_ns.is_some() && thread.account.is_unchanged(scheduled);
        let mut stretch = thread.account.advance(self.clock.now_ns(), scheduled, false);
        let [before, _] = stretch.waits(self.rounds.period.as_nanos() as u64, thread.blocked_ns.is_some(), false);
        self.wait_on(tracee, &mut stretch.span_ns, if is_asleep { stretch.slept_ns } else { before }, host);
        host.tool()
            .into_iter()
            .for_each(|tool| tool.thread_finished(tracee, stretch.span_ns.clone(), thread.account.unclaimed));
        if self.processes.get_mut(&tracee.pid).is_some_and(|process| (process.threads -= 1, process.threads == 0).1) {
            self.processes.remove(&tracee.pid);
        }
    }

    pub fn finish_all(&mut self, host: &mut dyn Host) {
        let mut threads: Vec<_> = self.threads.iter().map(|(&tid, thread)| (thread.serial, tid)).collect();
        threads.sort_unstable();
        threads.into_iter().for_each(|(_, tid)| self.finish(tid, host));
    }

    /// This comes before anything else moves the thread of the event.
    pub fn before(&mut self, event: Event, host: &mut dyn Host, out: &mut dyn Sink) {
        let thread = match event {
            Event::Interrupted(thread) => {
                let start = Instant::now();
                self.sample_stopped(thread.tid, host, out);
                self.rounds.spend(start.elapsed());
                thread
            }
            Event::Executed { thread, former_tid } => {
                let ended =
                    self.threads.values().filter(|other| other.tracee.pid == thread.pid && thread.tid != former_tid);
                for tid in ended.map(|other| other.tracee.tid).chain([thread.tid]).collect::<Vec<_>>() {
                    // The files under the leader's id now count another thread's time.
                    self.threads.entry(tid).and_modify(|it| it.account.is_lost |= thread.tid != former_tid);
                    self.finish(tid, host);
                }
                self.processes.remove(&thread.pid);
                thread
            }
            Event::Exiting(thread) | Event::Ended { thread, .. } | Event::Released(thread) => {
                self.finish(thread.tid, host);
                thread
            }
            Event::Spawned { parent: thread, .. }
            | Event::Signalled { thread, .. }
            | Event::HandlerReturned(thread) => thread,
            Event::Started(_) | Event::Asked(_) => return,
        };
        if let Some(state) = self.threads.get_mut(&thread.tid) {
            // Any stop uses up the request for one.
            (state.asked, state.waking, state.has_stopped) = (None, None, !matches!(event, Event::Interrupted(_)));
        }
        self.awaited.take_if(|(tid, _)| *tid == thread.tid);
    }

    /// Looks at the threads whose turn it is, and says how soon to come back.
    pub fn advance(&mut self, supervisor: &mut Supervisor, host: &mut dyn Host, out: &mut dyn Sink) -> Duration {
        let start = Instant::now();
        let pause = loop {
            if let Some(left) = self.awaited.and_then(|(_, asked)| STOPPING.checked_sub(asked.elapsed())) {
                break left;
            } else if start.elapsed() >= LONGEST_TURN {
                break Duration::ZERO;
            }
            self.awaited = None;
            let turn @ (tid, serial) = match self.rounds.next() {
                Ok(turn) => turn,
                Err(pause) => break pause,
            };
            if self.threads.get(&tid).is_some_and(|thread| thread.serial == serial) {
                let is_quiet = self.look(tid, supervisor, host, out);
                self.rounds.enlist(turn, is_quiet);
            }
        };
        self.rounds.spend(start.elapsed());
        pause
    }
}
