//! Turns the kernel's reports on a tree of processes into events.

mod freeze;
mod polling;
mod reports;
mod waking;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::time::{Duration, Instant};

use model::Gap;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch::Standing;
use crate::launch::{self, LaunchError};
use crate::restart::{Flaw, Next, Restart, Sleepers};
use crate::tracee::{self, Ending, Order, Report};
use crate::{OwnSignals, Pid, Signal, Status, Tracee, job};

/// How many system-call stops a handler gets to return in. One that leaves by `siglongjmp` never does.
const HANDLER_PATIENCE: u32 = 4096;
/// The rest of a stopping job needs informer for this long after the command itself has stopped.
const SETTLING: Duration = Duration::from_millis(20);
/// A child whose parent has not reported it by now was killed as it forked.
const ORPHANED_AFTER: Duration = Duration::from_secs(2);
/// A tracer waits at most this long for informer to let go of its subject.
const HELD_AT_MOST: Duration = Duration::from_secs(1);
/// A busy tree never lets informer wait, so its own signals are looked at after this many reports.
const REPORTS_BETWEEN_SIGNALS: u32 = 64;

/// The thread of an event stays as it is until `Supervisor::resume`.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// The parent is stopped, and the child has yet to run. A new thread has its parent's `pid`.
    Spawned {
        parent: Tracee,
        child: Tracee,
    },
    /// A child is stopped before its first instruction.
    Started(Tracee),
    /// A new program is stopped before its first instruction. The thread now has its leader's id.
    Executed {
        thread: Tracee,
        former_tid: Pid,
    },
    Signalled {
        thread: Tracee,
        signal: Signal,
    },
    /// A watched signal handler has returned, and the thread has the registers that the handler left it.
    HandlerReturned(Tracee),
    Interrupted(Tracee),
    /// The thread is stopped on its way out, and still has its memory.
    Exiting(Tracee),
    /// The thread is dead but not reaped. A leader ends last.
    Ended {
        thread: Tracee,
        ending: Ending,
    },
    /// The thread runs on untraced.
    Released(Tracee),
    /// informer got a signal that is not a command's to answer.
    Asked(UserRequest),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserRequest {
    End,
    /// By this signal, while informer is attached.
    Suspend(i32),
    /// The signal that was given to `claim_signal`.
    Claimed,
}

#[derive(Default)]
struct Thread {
    pid: Pid,
    /// The thread that started this process, which its end will signal.
    parent: Option<Pid>,
    has_started: bool,
    is_group_stopped: bool,
    is_exiting: bool,
    /// The stop in which it stays while its process is frozen.
    parked: Option<Stop>,
    restart: Restart,
    handler_stops_left: u32,
    ignores_children: bool,
    /// Its process has had more than one thread.
    has_siblings: bool,
    /// When it last left a stop, if it has siblings.
    resumed: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Stop {
    Plain,
    Exec,
    SystemCall,
    /// A thread's first, or the one that ends a stop by a signal.
    Trap,
    /// It may have cut a system call short.
    Interrupt,
    Signal(i32),
    Group,
    Dead,
}

struct Held {
    since: Instant,
    stopped: (Tracee, Stop),
    awaited: Vec<Pid>,
}

pub struct Supervisor {
    /// The command that informer has started, until it ends.
    root: Option<Tracee>,
    is_attached: bool,
    claimed_signal: Option<i32>,
    root_stopped: Option<(Instant, i32)>,
    refusal: Option<io::Error>,
    signals: OwnSignals,
    threads: FxHashMap<Pid, Thread>,
    releasing: FxHashSet<Pid>,
    freezing: FxHashSet<Pid>,
    /// Those in both sets whose threads are to go together, each with the moment at which informer stops waiting for that.
    gathering: FxHashMap<Pid, Instant>,
    /// Children that stopped before their parent reported them.
    early: FxHashMap<Pid, (Instant, Report)>,
    replayed: VecDeque<(Pid, Report)>,
    reports: reports::Reports,
    polling: Option<polling::Polling>,
    released: Vec<Tracee>,
    stopped: Option<(Tracee, Stop)>,
    /// Stopped threads that wait for a process to be released.
    held: Vec<Held>,
    sleepers: Sleepers,
    reports_seen: u32,
    peak_at_exec: Option<u64>,
    /// The threads that may have an alarm.
    alarmed: Vec<Tracee>,
    /// Those that have their gap already.
    flaws: FxHashSet<(Pid, Flaw)>,
    gaps: Vec<Gap>,
}

impl Supervisor {
    /// Starts the command. All later calls must come from this thread, whose end releases the tree.
    pub fn launch(command: &[OsString], signals: OwnSignals) -> Result<Self, LaunchError> {
        let (root, refusal) = launch::launch(command, &signals)?;
        let traced =
            refusal.is_none().then(|| (root.tid, Thread { pid: root.pid, has_started: true, ..Thread::default() }));
        let threads = traced.into_iter().collect();
        let mut supervisor =
            Self { root: Some(root), is_attached: false, refusal, threads, ..Self::for_attaching(signals) };
        supervisor.sleepers.watch(root, true);
        Ok(supervisor)
    }

    /// Holds no process until `seize`. All later calls must come from this thread.
    pub fn for_attaching(signals: OwnSignals) -> Self {
        launch::allow_many_descriptors();
        Self {
            root: None,
            is_attached: true,
            claimed_signal: None,
            root_stopped: None,
            refusal: None,
            signals,
            threads: FxHashMap::default(),
            releasing: FxHashSet::default(),
            freezing: FxHashSet::default(),
            gathering: FxHashMap::default(),
            early: FxHashMap::default(),
            replayed: VecDeque::new(),
            reports: reports::Reports::default(),
            polling: None,
            released: Vec::new(),
            stopped: None,
            held: Vec::new(),
            sleepers: Sleepers::default(),
            reports_seen: 0,
            peak_at_exec: None,
            alarmed: Vec::new(),
            flaws: FxHashSet::default(),
            gaps: Vec::new(),
        }
    }

    /// Kills a command that has only just been launched.
    pub fn abort(&self) {
        self.root.into_iter().for_each(|root| _ = root.send(libc::SIGKILL));
    }

    /// The command that informer has started, until it ends.
    pub fn root(&self) -> Option<Tracee> {
        self.root
    }

    /// Makes a signal to informer a `UserRequest::Claimed`, instead of passing it on to the command.
    pub fn claim_signal(&mut self, number: i32) {
        self.claimed_signal = Some(number);
    }

    /// Lets it use a spare core to answer sooner. No other thread of informer's may need that core.
    pub fn allow_polling(&mut self) {
        self.polling.get_or_insert_with(polling::Polling::new).follows_streaks = true;
    }

    /// Why ptrace was refused. The command then runs untraced, and its only event is its end.
    pub fn refusal(&self) -> Option<&io::Error> {
        self.refusal.as_ref()
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty() && self.early.is_empty()
    }

    /// The process of a thread in the tree.
    pub fn process_of(&self, tid: Pid) -> Option<Pid> {
        self.threads.get(&tid).map(|thread| thread.pid)
    }

    pub(crate) fn threads(&self) -> impl Iterator<Item = Tracee> {
        self.threads.iter().map(|(&tid, state)| Tracee { pid: state.pid, tid })
    }

    /// At an `Executed` event: `Totals::peak_bytes` of its process.
    pub fn peak_at_exec(&self) -> Option<u64> {
        self.peak_at_exec
    }

    /// Resumes the thread of the last event, and waits for the next one. It may give up before the timeout.
    pub fn next(&mut self, timeout: Duration) -> Option<Event> {
        self.await_event(timeout, true).inspect(|event| log::trace!("{event:?}"))
    }

    /// As `next`, for an event that is there already. It may pass over informer's own signals.
    pub fn next_ready(&mut self) -> Option<Event> {
        self.await_event(Duration::ZERO, false).inspect(|event| log::trace!("{event:?}"))
    }

    fn await_event(&mut self, timeout: Duration, mut may_wait: bool) -> Option<Event> {
        loop {
            self.resume();
            self.let_gathered_go();
            if let Some(thread) = self.released.pop() {
                return Some(Event::Released(thread));
            }
            let is_free = |held: &Held| {
                held.awaited.iter().all(|pid| !self.releasing.contains(pid)) || held.since.elapsed() >= HELD_AT_MOST
            };
            if let Some(place) = self.held.iter().position(is_free) {
                self.stopped = Some(self.held.swap_remove(place).stopped);
                continue;
            }
            self.reports_seen = self.reports_seen.wrapping_add(1);
            let is_turn_of_signals = self.reports_seen.is_multiple_of(REPORTS_BETWEEN_SIGNALS);
            if is_turn_of_signals && let Some(event) = self.attend_to_signals(Duration::ZERO) {
                return Some(event);
            }
            let ready = self.replayed.pop_front().map_or_else(|| self.reports.next(self.threads.len()), Ok);
            if let Ok((tid, report)) = ready {
                self.polling.iter_mut().for_each(polling::Polling::reported);
                if let Some(event) = self.interpret(tid, report) {
                    return Some(event);
                }
            } else if !std::mem::take(&mut may_wait) {
                return None;
            } else if let Some(event) =
                self.attend_to_signals(ready.err().flatten().map_or(timeout, |left| left.min(timeout)))
            {
                return Some(event);
            }
        }
    }

    pub fn resume(&mut self) {
        let Some((thread, stop)) = self.stopped.take() else { return };
        if !self.park(thread, stop) {
            self.carry_on(thread, stop);
        }
    }

    fn carry_on(&mut self, thread: Tracee, stop: Stop) {
        let is_awaited = self.gathering.contains_key(&thread.pid)
            && self.threads.get(&thread.tid).is_some_and(|state| !state.is_exiting);
        let is_due = self.releasing.contains(&thread.pid) && !is_awaited;
        // The end of a remainder looks cut until the thread has been through one more stop.
        let must_stop_again = is_due && matches!(stop, Stop::SystemCall);
        if must_stop_again {
            self.interrupt(thread);
        }
        let is_leaving = is_due && !must_stop_again;
        if matches!(stop, Stop::Dead) || !self.threads.contains_key(&thread.tid) {
            tracee::report(Some(thread.tid), true);
            return;
        }
        let signal = if let Stop::Signal(signal) = stop { Some(signal) } else { None };
        if matches!(stop, Stop::Interrupt | Stop::Signal(_)) {
            self.mend(thread, signal, if is_leaving { Next::Leaves } else { Next::Runs });
        }
        let Some(state) = self.threads.get_mut(&thread.tid) else { return };
        if matches!(stop, Stop::Group) {
            // It fails only for a thread that was killed.
            _ = state.restart.stand_down(thread);
        }
        let order = match stop {
            _ if is_leaving && !state.restart.needs_tracer() => Order::Detach,
            Stop::Group => Order::Listen,
            _ if state.restart.is_watched() || state.handler_stops_left > 0 => Order::ContinueToSystemCall,
            _ => Order::Continue,
        };
        if state.has_siblings && !matches!(order, Order::Listen) {
            state.resumed = Some(Instant::now());
            self.guard_siblings(thread);
        }
        self.reports.expect(thread.tid);
        // If this fails the thread has been killed, and its end will be reported.
        if thread.order(order, signal.unwrap_or(0)).is_ok() && matches!(order, Order::Detach) {
            self.remove(thread);
            self.released.push(thread);
        }
    }

    /// Drops the signal of a `Signalled` event.
    pub fn suppress_signal(&mut self) {
        if let Some((_, stop @ Stop::Signal(_))) = &mut self.stopped {
            *stop = Stop::Plain;
        }
    }

    /// Asks for `HandlerReturned` when the handler of a `Signalled` event returns.
    pub fn watch_handler(&mut self, thread: Tracee) {
        self.threads.entry(thread.tid).and_modify(|state| state.handler_stops_left = HANDLER_PATIENCE);
    }

    pub fn unwatch_handler(&mut self, thread: Tracee) {
        self.threads.entry(thread.tid).and_modify(|state| state.handler_stops_left = 0);
    }

    /// Says when the timed wait began that the stop of this event may have cut short.
    pub fn set_wait_began(&mut self, thread: Tracee, began: Instant) {
        self.threads.entry(thread.tid).and_modify(|state| state.restart.set_began(began));
    }

    /// Whether the processes that this stopped thread starts are traced. Its threads always are.
    pub fn follow_children(&mut self, thread: Tracee, follow: bool) {
        if let Some(state) = self.threads.get_mut(&thread.tid).filter(|state| state.ignores_children == follow) {
            state.ignores_children = !follow;
            _ = thread.order(Order::SetOptions, if follow { launch::WITH_CHILDREN } else { launch::WITHOUT_CHILDREN });
        }
    }

    /// Lets go of a process as soon as its threads have stopped.
    pub fn release(&mut self, pid: Pid) {
        log::debug!("letting go of process {pid}");
        self.releasing.extend(self.holds(pid).then_some(pid));
        let running = self.running_threads(pid);
        self.gather(&running);
        self.interrupt_all(&running);
    }

    /// Releases some processes, and keeps the thread of this event stopped until it can trace them itself.
    pub fn release_to_tracer(&mut self, processes: Vec<Pid>) {
        processes.iter().for_each(|&pid| self.release(pid));
        if let Some(stopped) = self.stopped.take() {
            // Taken, or it would hide every other report.
            tracee::report(Some(stopped.0.tid), true);
            self.held.push(Held { since: Instant::now(), stopped, awaited: processes });
        }
    }

    /// Lets go of all that is left. The end of this thread would do so too, but would not mend a call that a signal
    /// has cut just before.
    pub fn finish(&mut self) {
        self.resume();
        let left: Vec<_> = self.threads().collect();
        self.releasing.extend(left.iter().map(|thread| thread.pid));
        self.thaw();
        self.gather(&left);
        self.interrupt_all(&left);
        // On a slow machine one stop may take longer than all of this patience, and must not use it up.
        let mut waited = Duration::ZERO;
        // One that waits for a disk or for its `vfork` child does not stop, and has no call to be mended.
        let is_patient = |this: &Self, waited| {
            waited < 10 * SETTLING
                || (waited < freeze::STRAGGLING && this.releasing.iter().any(|&pid| this.has_stragglers(pid)))
        };
        while self.has_releases_left() && is_patient(self, waited) {
            let (start, event) = (Instant::now(), self.next(SETTLING));
            waited += start.elapsed().min(SETTLING);
            match event {
                Some(Event::Released(_)) => waited = Duration::ZERO,
                Some(Event::Spawned { child, .. }) => _ = self.releasing.insert(child.pid),
                _ => {}
            }
        }
        self.resume();
    }

    pub fn is_releasing(&self, pid: Pid) -> bool {
        self.releasing.contains(&pid)
    }

    /// Whether a thread that is to be released is still held, or its release is yet to be told.
    pub fn has_releases_left(&self) -> bool {
        let is_left = |state: &Thread| !state.is_exiting && self.releasing.contains(&state.pid);
        !self.released.is_empty() || self.threads.values().any(is_left)
    }

    pub(crate) fn await_child(&self) {
        self.signals.await_child();
    }

    pub(crate) fn take_exec_stop(&mut self) -> bool {
        let Some((_, stop @ (Stop::Exec | Stop::Interrupt | Stop::Trap))) = &mut self.stopped else { return false };
        matches!(std::mem::replace(stop, Stop::Plain), Stop::Exec)
    }

    /// The stopped thread has moved on to another report, which the next event will be about.
    pub(crate) fn forget_stop(&mut self) {
        self.stopped = None;
    }

    fn remove(&mut self, thread: Tracee) {
        self.threads.remove(&thread.tid);
        self.held.retain(|held| held.stopped.0 != thread);
        if self.releasing.contains(&thread.pid) && self.threads.values().all(|state| state.pid != thread.pid) {
            self.releasing.remove(&thread.pid);
        }
    }

    fn attend_to_signals(&mut self, timeout: Duration) -> Option<Event> {
        self.sleepers.look_at_some(|tid| self.threads.contains_key(&tid));
        let timeout = self.ring_alarms().map_or(timeout, |left| left.min(timeout));
        let is_pressed = self.root_stopped.is_some() || !self.early.is_empty();
        let polling = self.polling.as_mut().map(polling::Polling::time_left).unwrap_or_default();
        if let Some(signal) = self.signals.wait(if is_pressed { timeout.min(SETTLING) } else { timeout }, polling) {
            match self.root {
                _ if signal.number == libc::SIGCHLD => self.reports.expect(signal.sender()),
                _ if self.claimed_signal == Some(signal.number) => return Some(Event::Asked(UserRequest::Claimed)),
                Some(root) => self.signals.received(signal, self.threads.contains_key(&signal.sender()), root.pid),
                None if self.signals.is_request_to_end(&signal) => return Some(Event::Asked(UserRequest::End)),
                None if !OwnSignals::is_request_to_stop(&signal) => {}
                None if self.is_attached => return Some(Event::Asked(UserRequest::Suspend(signal.number))),
                None => OwnSignals::stop(signal.number),
            }
        }
        if let Some(root) = self.root {
            self.signals.watch(root.pid, self.threads.contains_key(&root.pid));
            if self.signals.is_continuing() {
                // The command gets its time to answer that.
                self.root_stopped.iter_mut().for_each(|(since, _)| *since = Instant::now());
            }
            self.signals.forward(root.pid);
            if let Some((_, signal)) = self.root_stopped.take_if(|(since, _)| since.elapsed() >= SETTLING) {
                let is_whole_tree = self.threads.values().all(|state| state.pid == root.pid);
                self.signals.follow_stop(signal, root.pid, is_whole_tree);
            }
        }
        for (tid, (_, report)) in self.early.extract_if(|_, (since, _)| since.elapsed() >= ORPHANED_AFTER) {
            let pid = Status::of(tid).ok().and_then(|status| status.process()).unwrap_or(tid);
            self.threads.insert(tid, Thread { pid, has_siblings: pid != tid, ..Thread::default() });
            self.sleepers.watch(Tracee { pid, tid }, true);
            self.replayed.push_back((tid, report));
        }
        None
    }

    fn interpret(&mut self, tid: Pid, report: Report) -> Option<Event> {
        let known = self.threads.get_mut(&tid);
        let thread = Tracee { pid: known.as_ref().map_or(tid, |state| state.pid), tid };
        let state = match (report, known) {
            (Report::Exited(status), _) => return self.end(thread, Ending::Exited(status)),
            (Report::Killed(signal), _) => return self.end(thread, Ending::Killed(signal)),
            (Report::Stopped(signal), _) => {
                tracee::report(Some(tid), true);
                self.root_stopped = Some((Instant::now(), signal));
                return None;
            }
            (_, None) => {
                // Taken, or it would hide every other report.
                self.early.extend(tracee::report(Some(tid), true).map(|(tid, report)| (tid, (Instant::now(), report))));
                return None;
            }
            (_, Some(state)) => state,
        };
        let is_root = self.root.is_some_and(|root| root.pid == thread.pid);
        // Only its death moves a parked thread.
        (self.stopped, state.parked) = (Some((thread, Stop::Plain)), None);
        if report == Report::SystemCall {
            self.stopped = Some((thread, Stop::SystemCall));
            let registers = thread.real_registers().ok()?;
            state.handler_stops_left = state.handler_stops_left.saturating_sub(1);
            if state.restart.advance(thread, &registers).is_ok_and(|needs_stop| needs_stop) {
                self.interrupt(thread);
            }
            return registers.is_back_from_handler().then_some(Event::HandlerReturned(thread));
        }
        state.restart.withdraw(thread);
        match report {
            Report::Signal(number) => {
                self.stopped = Some((thread, Stop::Signal(number)));
                let signal = thread.signal().ok()?;
                if self.root.is_some_and(|root| job::hand_over_terminal(root.pid, thread, signal)) {
                    self.stopped = Some((thread, Stop::Interrupt));
                    return None;
                }
                if is_root {
                    self.signals.command_received(signal);
                }
                Some(Event::Signalled { thread, signal })
            }
            Report::Event(libc::PTRACE_EVENT_STOP, signal) => {
                let was_group_stopped = std::mem::replace(&mut state.is_group_stopped, signal != libc::SIGTRAP);
                if state.is_group_stopped {
                    self.stopped = Some((thread, Stop::Group));
                } else if state.has_started && !was_group_stopped {
                    self.stopped = Some((thread, Stop::Interrupt));
                } else {
                    self.stopped = Some((thread, Stop::Trap));
                }
                if is_root {
                    self.root_stopped = state.is_group_stopped.then(|| (Instant::now(), signal));
                }
                match std::mem::replace(&mut state.has_started, true) {
                    false => Some(Event::Started(thread)),
                    true => (!state.is_group_stopped).then_some(Event::Interrupted(thread)),
                }
            }
            Report::Event(libc::PTRACE_EVENT_EXEC, _) => {
                (state.restart, state.handler_stops_left, state.is_exiting) = (Restart::default(), 0, false);
                state.has_siblings = false;
                self.stopped = Some((thread, Stop::Exec));
                self.peak_at_exec = thread.totals().map(|totals| totals.peak_bytes);
                // A thread that has taken its leader's id refuses every request until the report is taken.
                let taken = || tracee::report(Some(tid), true).and_then(|_| thread.event_thread().ok());
                let former_tid = thread.event_thread().ok().or_else(taken)?;
                if former_tid != tid {
                    self.threads.remove(&former_tid);
                }
                Some(Event::Executed { thread, former_tid })
            }
            Report::Event(libc::PTRACE_EVENT_EXIT, _) => {
                state.is_exiting = true;
                Some(Event::Exiting(thread))
            }
            Report::Event(libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK, _) => {
                self.spawn(thread)
            }
            _ => None,
        }
    }

    fn spawn(&mut self, parent: Tracee) -> Option<Event> {
        let tid = parent.event_thread().ok()?;
        let is_thread =
            Tracee { pid: parent.pid, tid }.send(0).err().is_none_or(|error| error.raw_os_error() != Some(libc::ESRCH));
        let child = Tracee { pid: if is_thread { parent.pid } else { tid }, tid };
        let origin = (!is_thread).then_some(parent.tid);
        self.sleepers.watch(child, true);
        self.reports.expect(tid);
        self.threads.entry(parent.tid).and_modify(|state| state.has_siblings |= is_thread);
        self.threads
            .insert(tid, Thread { pid: child.pid, parent: origin, has_siblings: is_thread, ..Thread::default() });
        self.replayed.extend(self.early.remove(&tid).map(|(_, report)| (tid, report)));
        Some(Event::Spawned { parent, child })
    }

    fn end(&mut self, thread: Tracee, ending: Ending) -> Option<Event> {
        let is_root = Some(thread) == self.root;
        self.stopped = Some((thread, Stop::Dead));
        if !is_root && !self.threads.contains_key(&thread.tid) {
            // It was killed before its parent reported it.
            self.early.insert(thread.tid, (Instant::now(), Report::Killed(libc::SIGKILL)));
            return None;
        }
        if is_root {
            // The Ctrl-C that ended the command is no request to cut the wait for the others short.
            self.signals.discard_pending();
            (self.root, self.root_stopped) = (None, None);
        }
        if let Some(parent) = self.threads.get(&thread.tid).and_then(|state| state.parent) {
            self.guard_parent(parent);
        }
        self.remove(thread);
        Some(Event::Ended { thread, ending })
    }
}
