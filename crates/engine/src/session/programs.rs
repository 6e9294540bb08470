//! Decides at each exec whether the new program gets sites, is only followed, or must be let go.

use std::path::Path;

use model::{Gap, GapKind};
use supervise::{Pid, Tracee};
use text::os_text;

use super::{Session, tracers};
use crate::sink::Sink;
use crate::sites::Engine;

const TAKEN_OVER: &str = "another tracer took it over";
const PRIVILEGED: &str = "it is setuid or has capabilities, which tracing would take away";

impl Session<'_> {
    pub(super) fn executed(&mut self, thread: Tracee, former_tid: Pid, now_ns: u64) {
        self.processes.executed(thread, self.supervisor.peak_at_exec(), now_ns);
        self.engine.iter_mut().for_each(|engine| engine.program_ended(thread, former_tid, &mut self.findings));
        let Ok(file) = std::fs::metadata(thread.executable_link()) else {
            return self.unreadable(thread, now_ns);
        };
        // The link has just been followed, so it fails only if the process was killed since.
        let executable = || thread.executable().unwrap_or_default();
        log::debug!("process {} executes {:?}", thread.pid, executable());
        if thread.lost_privileges(&file) {
            return self.restore_privileges(thread, &executable(), now_ns);
        }
        if self.engine.as_mut().is_some_and(|engine| {
            engine.program_started(thread, &executable(), &mut self.supervisor, &mut self.findings)
        }) {
            return;
        }
        if self.is_named_to_let_go(thread) {
            self.processes.let_go_by_name(thread.pid);
            self.make_way_for_tracer(thread);
        } else if let Some(reason) = self.tracers.reason_to_let_go(thread, &file) {
            self.processes.let_go(thread.pid, reason);
            self.make_way_for_tracer(thread);
        }
    }

    fn is_named_to_let_go(&self, thread: Tracee) -> bool {
        self.run.unfollowed.iter().any(|name| self.processes.is_running(thread.pid, name))
    }

    /// With no site on `ptrace`, nothing tells whom the program will trace: itself, its children, or a process that
    /// its arguments name.
    fn make_way_for_tracer(&mut self, thread: Tracee) {
        self.supervisor.release(thread.pid);
        let named = tracers::named_processes(&thread.arguments().unwrap_or_default());
        let subjects = named.into_iter().filter_map(|id| self.supervisor.process_seen_by(thread, id));
        // A process with sites in it is released through the engine, when the tracer has sites too.
        let subjects: Vec<_> = subjects.filter(|&pid| pid != thread.pid && self.engine.is_none()).collect();
        subjects.iter().for_each(|&pid| self.processes.let_go(pid, TAKEN_OVER));
        self.supervisor.release_to_tracer(subjects);
    }

    /// The kernel closes such a process to its tracer.
    fn unreadable(&mut self, thread: Tracee, now_ns: u64) {
        let settled = self.supervisor.settle_unreadable(thread);
        // Unless it was killed just now.
        let Some(name) = thread.status().ok().filter(|status| !status.is_dead()).and(thread.name().ok()) else {
            return;
        };
        let (path, is_released) = settled.unwrap_or_else(|error| {
            let reason = format!(
                "If {} is setuid, it ran without its privileges: {error}.\n  {}",
                os_text(&name),
                self.run.let_go_remedy
            );
            self.findings.gap(Gap::new(GapKind::Disturbance, reason).in_process(thread.pid).since(now_ns));
            (None, false)
        });
        path.iter().for_each(|path| self.processes.name_program(thread.pid, path));
        if self.is_named_to_let_go(thread) {
            self.processes.let_go_by_name(thread.pid);
            return self.make_way_for_tracer(thread);
        } else if is_released {
            return self.processes.let_go(thread.pid, PRIVILEGED);
        }
        // It can take no sites, but is followed.
        let (kind, missing) = if self.engine.is_some() {
            (GapKind::Process, "it ran unobserved")
        } else {
            (GapKind::Detail, "some of its figures are missing")
        };
        let gap = Gap::new(kind, format!("The program {} is not readable, so {missing}.", os_text(&name)));
        self.findings.gap(gap.in_process(thread.pid).in_module(os_text(path.map_or(name, Into::into))).since(now_ns));
    }

    fn restore_privileges(&mut self, thread: Tracee, executable: &Path, now_ns: u64) {
        match self.supervisor.repeat_exec_untraced(thread) {
            Ok(()) if self.is_named_to_let_go(thread) => self.processes.let_go_by_name(thread.pid),
            Ok(()) => self.processes.let_go(thread.pid, PRIVILEGED),
            Err(error) => {
                let reason = format!(
                    "{} ran without its privileges: {error}.\n  {}",
                    os_text(executable),
                    self.run.let_go_remedy
                );
                let unobserved = self.engine.is_some().then_some(GapKind::Process);
                for kind in [GapKind::Disturbance].into_iter().chain(unobserved) {
                    self.findings.gap(
                        Gap::new(kind, &reason).in_process(thread.pid).in_module(os_text(executable)).since(now_ns),
                    );
                }
            }
        }
    }

    pub(super) fn let_go_as_asked(&mut self) {
        for pid in self.engine.iter_mut().flat_map(Engine::take_wanted_by_tracers) {
            self.processes.let_go(pid, TAKEN_OVER);
        }
    }
}
