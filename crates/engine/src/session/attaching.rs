//! Finds the running processes that a session is about, attaches to them, and lets go of them.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use model::{Gap, GapKind};
use rustc_hash::FxHashSet;
use supervise::{AttachError, OwnSignals, Pid, Tracee, running};
use text::os_text;

use super::repatching::unless_ended;
use super::{Session, Subject};
use crate::sink::Sink;
use crate::tool::Event;

/// How often `--name` looks for new processes, unless that would take more than the share of a core below.
const SEARCH_EVERY: Duration = Duration::from_millis(10);
const SEARCH_SHARE: u32 = 25;
/// How long released threads get to reach the stop at which they are let go.
const RELEASE_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Search {
    program: OsString,
    due: Instant,
    refused: FxHashSet<Pid>,
}

impl Session<'_> {
    /// Attaches to the processes that are there at the start, and to all that they have started.
    pub(super) fn attach_to_subject(&mut self) -> Result<(), AttachError> {
        let chosen = match &self.run.subject {
            Subject::Command(_) => return Ok(()),
            Subject::Processes(ids) => ids.iter().map(|&id| running::inspect(id)).collect::<Result<Vec<_>, _>>()?,
            Subject::Named(program) => {
                self.search =
                    Some(Search { program: program.clone(), due: Instant::now(), refused: Default::default() });
                Vec::new()
            }
        };
        self.roots = chosen.iter().map(|thread| thread.pid).collect();
        // A traced process needs informer at each signal, so all analysis comes first.
        chosen.iter().try_for_each(|&thread| self.prepare(thread))?;
        for (pid, _) in running::descendants(&self.roots) {
            _ = running::inspect(pid).and_then(|thread| self.prepare(thread));
        }
        for pid in self.roots.clone() {
            if !self.processes.knows(pid) {
                self.attach(pid, None)?;
            }
        }
        self.attach_to_descendants(&self.roots.clone());
        self.search();
        self.tell(Event::Attached);
        match &self.run.subject {
            Subject::Named(program) if self.attachment.processes == 0 => {
                self.messages.say(format!("Waiting for a process of {}. Ctrl-C ends the wait.", os_text(program)));
            }
            Subject::Named(_) => {}
            _ => self.announce(self.roots[0], self.attachment.processes - 1),
        }
        Ok(())
    }

    fn announce(&mut self, pid: Pid, others: u64) {
        let name = Tracee { pid, tid: pid }.name().map(os_text).unwrap_or_default();
        let others = if others == 0 { String::new() } else { format!(" and {others} more") };
        self.messages.say(format!("Attached to process {pid} ({name}){others}. Ctrl-C detaches."));
    }

    pub(super) fn leave_out(&mut self, pid: Pid, reason: String) {
        let module = Tracee { pid, tid: pid }.executable().ok().map(os_text);
        self.findings
            .gap(Gap { module, ..Gap::new(GapKind::Process, reason).in_process(pid).since(self.clock.now_ns()) });
    }

    /// An error here comes again when the process is attached to, so a caller that will do that may drop it.
    fn prepare(&mut self, thread: Tracee) -> Result<(), AttachError> {
        let prepared = self.engine.iter_mut().try_for_each(|engine| engine.prepare(thread, &mut self.findings));
        prepared.map_err(|error| unless_ended(thread.pid, error))
    }

    /// A process may fork until it is traced, so the search goes on until it finds nothing new.
    fn attach_to_descendants(&mut self, ancestors: &[Pid]) {
        let mut tried = FxHashSet::default();
        loop {
            let mut found = running::descendants(ancestors);
            found.retain(|&(pid, _)| !self.processes.knows(pid) && tried.insert(pid));
            if found.is_empty() {
                return;
            }
            for (pid, parent) in found {
                if let Err(error) = self.try_to_attach(pid, Some(parent)) {
                    self.leave_out(pid, format!("A child is left out: {error}"));
                }
            }
        }
    }

    /// Says whether it has attached. A process that has ended, or is followed already, is no failure.
    fn try_to_attach(&mut self, pid: Pid, parent: Option<Pid>) -> Result<bool, AttachError> {
        match running::inspect(pid).and_then(|thread| self.prepare(thread)).and_then(|()| self.attach(pid, parent)) {
            Ok(()) => Ok(true),
            Err(AttachError::Missing(_) | AttachError::Ended(_)) => Ok(false),
            Err(AttachError::Traced { tracer, .. }) if tracer == std::process::id() as Pid => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn attach(&mut self, pid: Pid, parent: Option<Pid>) -> Result<(), AttachError> {
        log::debug!("attaching to process {pid}");
        let threads = self.supervisor.seize(pid)?;
        if !self.processes.knows(pid) {
            self.processes.found(parent, &threads, self.clock.now_ns());
            self.attachment.processes += 1;
        }
        if let Err(error) = self.give_sites(pid) {
            let spaces = self.engine.iter().flat_map(|engine| {
                engine.spaces().into_iter().filter(|&space| engine.processes_in(space).contains(&pid))
            });
            spaces.collect::<Vec<_>>().into_iter().for_each(|space| self.remove_sites(space, false));
            self.supervisor.release(pid);
            self.processes.let_go(pid, "it could not be attached to");
            return Err(error);
        }
        threads.into_iter().for_each(|thread| self.begin_sampling(thread, false));
        // What it forked before it stood still is traced, but has no sites.
        while let Some(child) = self.unequipped.pop() {
            match self.give_sites(child) {
                Ok(()) | Err(AttachError::Ended(_)) => {}
                Err(error) => self.leave_out(child, format!("A child is left out: {error}")),
            }
        }
        Ok(())
    }

    /// Attaches to the processes of `--name` that have appeared.
    pub(super) fn search(&mut self) {
        let Some(mut search) = self.search.take_if(|search| search.due <= Instant::now()) else { return };
        let start = Instant::now();
        search.refused.retain(|&pid| supervise::Status::of(pid).is_ok());
        let found = running::named(&search.program, |pid| !self.processes.knows(pid) && !search.refused.contains(&pid));
        search.due = Instant::now() + SEARCH_EVERY.max(SEARCH_SHARE * start.elapsed());
        for &pid in &found {
            _ = running::inspect(pid).and_then(|thread| self.prepare(thread));
        }
        for pid in found {
            let before = self.attachment.processes;
            match if self.processes.knows(pid) { Ok(false) } else { self.try_to_attach(pid, None) } {
                Ok(true) => {
                    self.attach_to_descendants(&[pid]);
                    self.announce(pid, self.attachment.processes - before - 1);
                }
                Ok(false) => {}
                Err(error) => {
                    self.messages.say(error.to_string());
                    self.leave_out(pid, format!("A process is left out: {error}"));
                    search.refused.insert(pid);
                }
            }
        }
        self.search = Some(search);
    }

    /// Takes the sites out of every process, and stops tracing those that had some.
    pub(super) fn detach(&mut self) {
        self.engine.iter_mut().for_each(|engine| engine.is_leaving = true);
        while let Some(space) = self.engine.as_ref().and_then(|engine| engine.spaces().pop()) {
            self.remove_sites(space, true);
        }
        self.await_releases();
    }

    /// As `detach`, for the processes without sites too. Gives them all.
    pub(super) fn release_all(&mut self) -> Vec<Pid> {
        let mut released = self.supervisor.processes();
        self.end_sampling();
        self.detach();
        for pid in self.supervisor.processes() {
            self.supervisor.release(pid);
            released.extend((!released.contains(&pid)).then_some(pid));
        }
        self.await_releases();
        released
    }

    fn await_releases(&mut self) {
        let start = Instant::now();
        while self.supervisor.has_releases_left() && start.elapsed() < RELEASE_PATIENCE {
            self.pump(Duration::from_millis(1));
        }
    }

    /// A stopped tracer would freeze each process at its next signal, so informer lets go of them for that time.
    pub(super) fn stop_for_a_while(&mut self, signal: i32) {
        let (start_ns, released) = (self.clock.now_ns(), self.release_all());
        self.flush();
        OwnSignals::stop(signal);
        self.engine.iter_mut().for_each(|engine| engine.is_leaving = false);
        for &pid in &released {
            self.processes.lost_sight_of(pid);
            if !matches!(self.try_to_attach(pid, None), Ok(true)) {
                self.processes.let_go(pid, "informer was stopped");
            }
        }
        self.attach_to_descendants(&released);
        let gap = Gap::new(GapKind::Interval, "informer was stopped for a while, and saw nothing of that time.");
        self.findings.gap(gap.since(start_ns).until(self.clock.now_ns()));
        if released.iter().any(|&pid| self.supervisor.holds(pid)) {
            self.messages.say("Attached again. Ctrl-C detaches.".into());
        }
    }
}
