//! Freezes running processes for as long as the engine takes to add sites, remove them or exchange them.

use std::io;
use std::time::{Duration, Instant};

use model::{Gap, GapKind};
use supervise::{AttachError, Event, Pid, Tracee, running};

use super::Session;
use crate::module_map::SpaceId;
use crate::sink::Sink;
use crate::sites::{Attempt, Engine};
use crate::tool::{self, Tool};

/// A thread that has not stopped by now is in a wait that nothing cuts. The others should not wait for it any longer.
const FREEZE_PATIENCE: Duration = Duration::from_secs(1);
/// What one event takes beyond this is informer's own slowness, and does not count against that patience.
const LONGEST_TURN: Duration = Duration::from_millis(10);
/// Threads answer within microseconds, so informer does not go to sleep before this.
const SPIN: Duration = Duration::from_micros(300);
/// How often threads get a moment to leave informer's code. The moments add up to about a second.
const ATTEMPTS: u32 = 60;
/// They get this much more while a signal has them led out one instruction at a time.
const STEPPING: Duration = Duration::from_secs(10);

/// How long threads may run before an attempt.
fn pause_before(attempt: u32) -> Duration {
    Duration::from_micros(10 + u64::from(attempt).pow(3) / 3)
}

impl Session<'_> {
    /// Handles one event, if any comes in time. The rings and informer's own signals wait for the main loop.
    pub(super) fn pump(&mut self, timeout: Duration) {
        self.engine.iter_mut().for_each(|engine| engine.answer_requests(&mut self.supervisor, &mut self.findings));
        match self.supervisor.next(timeout) {
            Some(Event::Asked(request)) => self.user_requests.push_back(request),
            Some(event) => self.handle(event),
            None if timeout.is_zero() => std::thread::yield_now(),
            None => {}
        }
        self.supervisor.resume();
    }

    fn pump_for(&mut self, time: Duration) {
        let start = Instant::now();
        while let Some(left) = time.checked_sub(start.elapsed()) {
            self.pump(left);
        }
    }

    /// Gives the threads of the processes, once all stand still. `members` is asked again after each event.
    fn freeze(&mut self, members: impl Fn(&Self) -> Vec<Pid>) -> Option<Vec<Tracee>> {
        let (start, mut asked, mut waited) = (Instant::now(), Vec::new(), Duration::ZERO);
        while waited < FREEZE_PATIENCE {
            let turn = Instant::now();
            let members = members(self);
            members.iter().filter(|pid| !asked.contains(*pid)).for_each(|&pid| self.supervisor.freeze(pid));
            let threads: Option<Vec<_>> = members.iter().map(|&pid| self.supervisor.frozen(pid)).collect();
            if let Some(threads) = threads {
                return Some(threads.concat());
            }
            asked = members;
            self.pump(if start.elapsed() < SPIN { Duration::ZERO } else { Duration::from_millis(1) });
            waited += turn.elapsed().min(LONGEST_TURN);
        }
        None
    }

    /// A parent stays in `vfork` until its child has left their memory, so the child is frozen only if it is still
    /// there once the parent has stopped.
    fn freeze_space(&mut self, space: SpaceId) -> Option<Vec<Tracee>> {
        let processes = |session: &Self| session.engine.as_ref().map(|it| it.processes_in(space)).unwrap_or_default();
        let owner = processes(self).into_iter().min_by_key(|&pid| self.processes.number_of(pid));
        self.freeze(|_| owner.into_iter().collect())?;
        self.freeze(processes)
    }

    pub(super) fn give_sites(&mut self, pid: Pid) -> Result<(), AttachError> {
        if self.engine.as_ref().is_none_or(|engine| engine.has_sites_in(pid)) {
            return Ok(());
        }
        self.unequipped.push(pid);
        let given = self.keep_trying_to_give_sites(pid);
        self.unequipped.retain(|&other| other != pid);
        given.map_err(|error| unless_ended(pid, error))
    }

    fn keep_trying_to_give_sites(&mut self, pid: Pid) -> Result<(), AttachError> {
        let mut stood_still = Duration::ZERO;
        for attempt in 1..=ATTEMPTS {
            let start = Instant::now();
            let outcome = self.try_to_give_sites(pid, attempt == ATTEMPTS);
            self.supervisor.thaw();
            stood_still += start.elapsed();
            self.waited += start.elapsed();
            self.attachment.stop_to_attach = self.attachment.stop_to_attach.max(stood_still);
            match outcome? {
                Attempt::Done => return Ok(()),
                Attempt::Busy => self.pump_for(pause_before(attempt)),
            }
        }
        let cause = "a thread is still inside the code of an earlier informer\n  \
                     If the process is stopped, continue it. Then try again.";
        Err(AttachError::Failed { pid, cause: io::Error::other(cause) })
    }

    fn try_to_give_sites(&mut self, pid: Pid, is_last_attempt: bool) -> Result<Attempt, AttachError> {
        let threads = loop {
            let threads = self.freeze(|_| vec![pid]).ok_or(AttachError::Restless(pid))?;
            // A thread that was being started as its parent was seized is not traced by itself.
            let late = self.supervisor.seize(pid)?;
            if late.is_empty() {
                break threads;
            }
            late.into_iter().for_each(|thread| self.processes.spawned(Some(pid), thread, 0));
        };
        // An exec meanwhile has given it its sites.
        let Some(engine) = self.engine.as_mut().filter(|engine| !engine.has_sites_in(pid)) else {
            return Ok(Attempt::Done);
        };
        let attached = engine.attach(&threads, is_last_attempt, &mut self.supervisor, &mut self.findings);
        attached.map_err(|cause| AttachError::Failed { pid, cause })
    }

    pub(super) fn remove_sites(&mut self, space: SpaceId, and_release: bool) {
        let (mut stood_still, mut stepped) = (Duration::ZERO, Duration::ZERO);
        for attempt in 1..=ATTEMPTS {
            let (start, frozen) = (Instant::now(), self.freeze_space(space));
            let Some(engine) = &mut self.engine else { return };
            let processes = engine.processes_in(space);
            let is_done = match frozen {
                Some(threads) => {
                    engine.detach(space, &threads, attempt == ATTEMPTS, &mut self.supervisor, &mut self.findings)
                }
                None => Err("one of its threads does not stop".into()),
            };
            if and_release && is_done != Ok(false) {
                processes.into_iter().for_each(|pid| self.supervisor.release(pid));
            }
            self.supervisor.thaw();
            stood_still += start.elapsed();
            self.waited += start.elapsed();
            self.attachment.stop_to_detach = self.attachment.stop_to_detach.max(stood_still);
            if is_done != Ok(false) {
                // What is left in the rings is read while the process runs again.
                return engine.leave(space, is_done.err().as_deref(), &mut self.findings);
            }
            self.pump_for(pause_before(attempt));
            // Each step takes several stops.
            let since = Instant::now();
            while self.engine.as_ref().is_some_and(|it| it.is_stepping_in(space))
                && stepped + since.elapsed() < STEPPING
            {
                self.pump(Duration::from_millis(1));
            }
            stepped += since.elapsed();
        }
    }

    /// Lets the tool see the memory that a thread is about to give up by an exec.
    pub(super) fn look_before_execs(&mut self) {
        while let Some((space, tid)) = self.engine.as_ref().and_then(Engine::next_exec) {
            let threads = self.freeze_space(space);
            self.engine
                .iter_mut()
                .for_each(|engine| engine.look_before_exec(tid, threads.as_deref(), &mut self.findings));
            self.supervisor.thaw();
        }
    }

    /// The same for the descendants that outlive the run. A tool makes a gap of a look that it did not get.
    pub(super) fn look_at_survivors(&mut self) {
        let engine = self.engine.as_mut().filter(|engine| engine.wants_last_look());
        for space in engine.map(|engine| (engine.is_leaving = true, engine.spaces()).1).unwrap_or_default() {
            if let Some((threads, engine)) = self.freeze_space(space).zip(self.engine.as_mut()) {
                // The end of the engine closes every gate.
                _ = engine
                    .look_and_close(space, &threads, &mut self.findings)
                    .inspect_err(|error| log::debug!("no last look: {error}"));
            }
            self.supervisor.thaw();
        }
    }

    /// The same for every space, because the user has asked.
    pub(super) fn look_at_all(&mut self) {
        self.why_no_look.into_iter().for_each(|cause| self.messages.say(cause.into()));
        for space in self.engine.iter().filter(|it| it.wants_last_look()).flat_map(Engine::spaces).collect::<Vec<_>>() {
            let start = Instant::now();
            match self.freeze_space(space).zip(self.engine.as_mut()) {
                Some((threads, engine)) => engine.look(space, &threads, true, &mut self.findings),
                None => self.messages.say("A process is not scanned, since one of its threads does not stop.".into()),
            }
            self.supervisor.thaw();
            self.waited += start.elapsed();
        }
    }

    /// Takes out the sites that cost more than `--max-overhead` allows.
    pub(super) fn hold_overhead(&mut self) {
        for space in self.engine.as_mut().map(|engine| engine.govern(&mut self.findings)).unwrap_or_default() {
            if let Some((threads, engine)) = self.freeze_space(space).zip(self.engine.as_mut()) {
                engine.remove_costly_sites(space, &threads, &mut self.findings);
            }
            self.supervisor.thaw();
        }
    }

    /// Freezes a space with each thread outside the sites, or else gives up on that.
    fn freeze_between_sites(&mut self, space: SpaceId) -> Option<Vec<Tracee>> {
        for attempt in 0..4 * ATTEMPTS {
            let threads = self.freeze_space(space)?;
            let busy = self.engine.as_ref()?.threads_in_sites(space, &threads);
            if busy.is_empty() {
                return Some(threads);
            } else if busy.iter().any(|&thread| self.supervisor.is_stopped_by_signal(thread)) {
                break;
            }
            busy.into_iter().for_each(|thread| self.supervisor.nudge(thread));
            self.pump_for(pause_before(attempt / 8));
        }
        None
    }

    /// Puts another tool in the place of the present one. No process runs in between, so no hit is missed.
    pub(super) fn replace_tool(&mut self, successor: Box<dyn Tool>) -> io::Result<()> {
        let mut next = Engine::new(successor, self.run.limits(), self.clock, &mut self.findings)?;
        for thread in self.engine.iter().flat_map(Engine::representatives) {
            // An error comes again as the process is attached to.
            _ = next.prepare(thread, &mut self.findings);
        }
        let (mut emptied, mut processes) = (Vec::new(), Vec::new());
        while let Some(space) =
            self.engine.iter().flat_map(Engine::spaces).filter(|space| !emptied.contains(space)).min()
        {
            let (frozen, Some(engine)) = (self.freeze_between_sites(space), &mut self.engine) else { break };
            processes.extend(engine.processes_in(space));
            let detach =
                |threads: Vec<_>| engine.detach(space, &threads, false, &mut self.supervisor, &mut self.findings);
            if frozen.map(detach) != Some(Ok(true)) {
                let gap =
                    Gap::new(GapKind::Interval, "A process ran on for a moment between two versions, with no probes.");
                self.findings.gap(gap.since(self.clock.now_ns()));
                self.remove_sites(space, false);
            }
            emptied.push(space);
        }
        self.finish_engine();
        self.tool.take().into_iter().for_each(|former| next.tell(tool::Event::Succeeded(former), &mut self.findings));
        let (engine, mut late) = (self.engine.insert(next), Vec::new());
        engine.open()?;
        processes.sort_unstable();
        processes.dedup();
        for pid in processes {
            let threads = self.supervisor.frozen(pid).filter(|threads| !threads.is_empty());
            let attached =
                threads.map(|threads| engine.attach(&threads, false, &mut self.supervisor, &mut self.findings));
            late.extend((!matches!(attached, Some(Ok(Attempt::Done))) && self.supervisor.holds(pid)).then_some(pid));
        }
        self.supervisor.thaw();
        self.unequipped.append(&mut late);
        while let Some(pid) = self.unequipped.pop() {
            if let Err(error @ (AttachError::Failed { .. } | AttachError::Restless(_))) = self.give_sites(pid) {
                self.leave_out(pid, format!("A process has no probes of the new version: {error}"));
            }
        }
        Ok(())
    }
}

/// Whatever went wrong with a process that is gone by now, that was the cause.
pub(super) fn unless_ended(pid: Pid, error: AttachError) -> AttachError {
    // One that is on its way out has no thread left to stop, though `/proc` still shows it.
    let is_exiting = matches!(&error, AttachError::Failed { cause, .. } if cause.raw_os_error() == Some(libc::ESRCH));
    match running::inspect(pid) {
        Err(AttachError::Missing(_) | AttachError::Ended(_)) => AttachError::Ended(pid),
        _ if is_exiting => AttachError::Ended(pid),
        _ => error,
    }
}
