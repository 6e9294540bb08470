//! Takes hold of a running process, and keeps all of its threads still while its code changes.

use std::io;
use std::time::{Duration, Instant};

use super::waking::STATE;
use super::{Stop, Supervisor, Thread};
use crate::restart::{Next, Restart};
use crate::running::{self, AttachError};
use crate::tracee::{self, Order};
use crate::{Pid, Status, Tracee, launch};

/// A thread that waits for a disk or for its `vfork` child does not stop, and holds the others up for no longer than this.
const GATHERING: Duration = Duration::from_millis(50);
/// Any other is on its way to a stop, which on a busy machine may take this much longer.
pub(super) const STRAGGLING: Duration = Duration::from_secs(2);

impl Supervisor {
    /// Traces the threads of a process that are not traced yet, without stopping any, and gives them.
    pub fn seize(&mut self, pid: Pid) -> Result<Vec<Tracee>, AttachError> {
        let (mut seized, own_thread) = (Vec::new(), nix::unistd::gettid().as_raw());
        loop {
            let before = seized.len();
            for thread in running::threads(pid) {
                if self.threads.contains_key(&thread.tid) || thread.is_kernel_worker() {
                    continue;
                }
                match (thread.order(Order::Seize, launch::WITH_CHILDREN), || Status::of(thread.tid)) {
                    (Ok(()), _) => {
                        let restart = Restart::of_seized(thread);
                        self.threads
                            .insert(thread.tid, Thread { pid, has_started: true, restart, ..Thread::default() });
                        self.sleepers.watch(thread, false);
                        seized.push(thread);
                    }
                    // A thread that a seized one has started will be reported by its parent.
                    (Err(_), status) if status().map_or(true, |it| it.is_dead() || it.tracer() == Some(own_thread)) => {
                    }
                    (Err(cause), _) => {
                        self.release(pid);
                        return Err(AttachError::refused(thread, cause));
                    }
                }
            }
            if seized.len() == before {
                let has_siblings = self.threads().filter(|thread| thread.pid == pid).count() > 1;
                self.threads
                    .values_mut()
                    .filter(|state| state.pid == pid)
                    .for_each(|it| it.has_siblings |= has_siblings);
                return if self.holds(pid) { Ok(seized) } else { Err(AttachError::Ended(pid)) };
            }
        }
    }

    pub fn holds(&self, pid: Pid) -> bool {
        self.threads.values().any(|state| state.pid == pid)
    }

    /// Every process that is traced.
    pub fn processes(&self) -> Vec<Pid> {
        let mut processes: Vec<_> = self.threads.values().map(|state| state.pid).collect();
        processes.sort_unstable();
        processes.dedup();
        processes
    }

    /// Asks each thread of a process to stop. Events go on meanwhile, and `frozen` tells when all have.
    pub fn freeze(&mut self, pid: Pid) {
        self.freezing.insert(pid);
        let running = self.threads.iter().filter(|(_, state)| state.pid == pid && state.parked.is_none());
        self.interrupt_all(&running.map(|(&tid, _)| Tracee { pid, tid }).collect::<Vec<_>>());
    }

    /// The threads of a process, once none of them can run another instruction.
    pub fn frozen(&self, pid: Pid) -> Option<Vec<Tracee>> {
        let living = self.threads.iter().filter(|(_, state)| state.pid == pid && !state.is_exiting);
        let mut threads: Vec<_> =
            living.map(|(&tid, state)| state.parked.map(|_| Tracee { pid, tid })).collect::<Option<_>>()?;
        threads.sort_unstable_by_key(|thread| thread.tid);
        Some(threads)
    }

    /// Whether a signal has stopped the thread, so that it will not move on when it is thawed.
    pub fn is_stopped_by_signal(&self, thread: Tracee) -> bool {
        self.threads.get(&thread.tid).is_some_and(|state| state.is_group_stopped)
    }

    /// Lets one thread of a frozen process run until the next `freeze`.
    pub fn nudge(&mut self, thread: Tracee) {
        self.resume();
        if let Some(stop) = self.threads.get_mut(&thread.tid).and_then(|state| state.parked.take()) {
            self.carry_on(thread, stop);
        }
    }

    /// Lets every frozen process run.
    pub fn thaw(&mut self) {
        self.resume();
        self.freezing.clear();
        self.gathering.clear();
        self.nudge_all(|_| true);
    }

    fn nudge_all(&mut self, is_chosen: impl Fn(Pid) -> bool) {
        let parked = self.threads.iter().filter(|(_, state)| state.parked.is_some() && is_chosen(state.pid));
        let mut parked: Vec<_> = parked.map(|(&tid, state)| Tracee { pid: state.pid, tid }).collect();
        // Of threads that are let go, those whose calls a signal can cut go last.
        parked.sort_unstable_by_key(|thread| (self.sleepers.is_fragile(thread.tid), thread.tid));
        parked.into_iter().for_each(|thread| self.nudge(thread));
    }

    /// Has these threads wait for their siblings before they are let go. The kernel keeps an ignored signal if it is meant for
    /// a traced thread, and may then wake one that has gone already, whose call nobody would mend.
    pub(super) fn gather(&mut self, threads: &[Tracee]) {
        for thread in threads.iter().filter(|it| self.threads.get(&it.tid).is_some_and(|state| state.has_siblings)) {
            self.freezing.insert(thread.pid);
            self.gathering.entry(thread.pid).or_insert_with(|| Instant::now() + GATHERING);
        }
    }

    /// Whether a thread that was asked to stop only waits for a core, or for informer to notice that it has.
    pub(super) fn has_stragglers(&self, pid: Pid) -> bool {
        self.running_threads(pid).iter().any(|thread| matches!(thread.statistic(STATE), Some('R' | 't')))
    }

    pub(super) fn let_gathered_go(&mut self) {
        let is_ready = |(&pid, &until): (&Pid, &Instant)| {
            let has_stragglers = || Instant::now() < until + STRAGGLING && self.has_stragglers(pid);
            (self.frozen(pid).is_some() || (Instant::now() >= until && !has_stragglers())).then_some(pid)
        };
        for pid in self.gathering.iter().filter_map(is_ready).collect::<Vec<_>>() {
            self.gathering.remove(&pid);
            self.freezing.remove(&pid);
            self.nudge_all(|other| other == pid);
        }
    }

    /// Leaves a thread in its stop if its process is being frozen. Only a stop that carries nothing will do, since
    /// it must be taken from the kernel.
    pub(super) fn park(&mut self, thread: Tracee, stop: Stop) -> bool {
        if !self.freezing.contains(&thread.pid) || !self.threads.contains_key(&thread.tid) {
            return false;
        }
        if !matches!(stop, Stop::Trap | Stop::Interrupt | Stop::Group) {
            // Any stop uses up the request for one.
            self.interrupt(thread);
            return false;
        }
        if matches!(stop, Stop::Interrupt) {
            // Now already, in case informer dies meanwhile.
            self.mend(thread, None, Next::Stays);
        }
        tracee::report(Some(thread.tid), true);
        self.threads.entry(thread.tid).and_modify(|state| state.parked = Some(stop));
        true
    }

    /// A parked thread that has made injected calls has stopped again, with this signal.
    pub(crate) fn park_again(&mut self, thread: Tracee, signal: i32) -> io::Result<()> {
        let state = self.threads.get_mut(&thread.tid).ok_or(io::ErrorKind::NotFound)?;
        state.is_group_stopped = signal != libc::SIGTRAP;
        state.parked = match state.parked {
            _ if state.is_group_stopped => Some(Stop::Group),
            Some(Stop::Group) => Some(Stop::Trap),
            same => same,
        };
        tracee::report(Some(thread.tid), true);
        Ok(())
    }

    /// Whether the call of a parked thread will be mended as it goes on.
    pub(crate) fn will_mend(&self, thread: Tracee) -> bool {
        self.threads.get(&thread.tid).is_some_and(|state| matches!(state.parked, Some(Stop::Interrupt)))
    }

    pub(crate) fn has_set_up_call(&self, thread: Tracee) -> bool {
        self.threads.get(&thread.tid).is_some_and(|state| state.restart.has_set_up_call())
    }

    pub(crate) fn is_parked(&self, thread: Tracee) -> bool {
        self.threads.get(&thread.tid).is_some_and(|state| state.parked.is_some())
    }
}
