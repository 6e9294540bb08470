//! Answers the threads that wait in the runtime for informer to act.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use runtime::layout::{PAGE, Request};
use supervise::{Pid, Supervisor, TargetAddress, Tracee};

use super::{Block, Engine, note_wait};
use crate::processes::text;
use crate::session::Log;

/// Nothing can be mapped under a seccomp filter, so a process first gets room for this many threads and children.
const SANDBOXED_BLOCKS: u64 = 256;
/// How many functions a notice names.
const MOST_NAMED: usize = 8;

fn answer(block: &Block) {
    if block.header().request.swap(0, SeqCst) != 0 {
        supervise::futex_wake(&block.header().request);
    }
}

fn pending(block: &Block) -> Option<Request> {
    Request::from_code(block.header().request.load(SeqCst))
}

impl Engine {
    pub fn answer_requests(&mut self, supervisor: &mut Supervisor, log: &mut Log) {
        let count = self.shared.region.control().requests.load(SeqCst);
        if std::mem::replace(&mut self.requests_seen, count) != count {
            let asking = self.threads.values().filter_map(|thread| Some((thread.tracee, pending(&thread.block)?)));
            for (thread, request) in asking.collect::<Vec<_>>() {
                match request {
                    Request::Ptrace => self.make_way_for_tracer(thread, supervisor),
                    Request::BlockRegister => {
                        self.give_up_on(thread.tid, "it uses the GS register, which informer needs", log)
                    }
                    Request::CodeWritable => self.make_way_for_rewriting(thread, log),
                    Request::ModulesChanged | Request::Sandbox => {}
                }
                if !self.needing_a_stop.contains(&thread.tid) {
                    self.needing_a_stop.push(thread.tid);
                }
            }
        }
        self.needing_a_stop.retain(|tid| {
            let Some(thread) = self.threads.get_mut(tid) else { return false };
            match pending(&thread.block) {
                Some(Request::ModulesChanged | Request::Sandbox) => supervisor.interrupt(thread.tracee),
                Some(_) if thread.awaits_release_of.is_some_and(|pid| supervisor.is_releasing(pid)) => {}
                Some(_) => {
                    thread.awaits_release_of = None;
                    answer(&thread.block);
                }
                None if thread.block.header().held.load(SeqCst) != 0 => supervisor.interrupt(thread.tracee),
                None => return false,
            }
            true
        });
    }

    /// A process can have one tracer, so informer lets go of the one that the thread is about to trace.
    fn make_way_for_tracer(&mut self, thread: Tracee, supervisor: &mut Supervisor) {
        let Some(state) = self.threads.get_mut(&thread.tid).filter(|state| state.awaits_release_of.is_none()) else {
            return;
        };
        let [request, target] =
            state.block.header().request_arguments.each_ref().map(|argument| argument.load(Relaxed));
        let wanted = if request == u64::from(libc::PTRACE_TRACEME) {
            Some(thread.pid)
        } else {
            supervisor.process_of(target as Pid)
        };
        let Some(pid) = wanted else { return };
        state.awaits_release_of = Some(pid);
        supervisor.release(pid);
        self.wanted_by_tracers.push(pid);
    }

    /// A program that rewrites its own code must find it as it was built.
    fn make_way_for_rewriting(&mut self, thread: Tracee, log: &mut Log) {
        let Some(state) = self.threads.get(&thread.tid) else { return };
        let [start, size] = state.block.header().request_arguments.each_ref().map(|argument| argument.load(Relaxed));
        let Some(space) = self.spaces.get_mut(&state.space) else { return };
        let Ok(memory) = space.memory() else { return };
        let end = start.saturating_add(size).checked_next_multiple_of(PAGE as u64).unwrap_or(u64::MAX);
        for module in &mut space.modules {
            let lost = module.clear(&(TargetAddress(start)..TargetAddress(end)), &memory);
            let file = &module.module.file;
            let mut names: Vec<_> = lost.iter().take(MOST_NAMED).map(|&entry| file.function_name(entry)).collect();
            names.extend((lost.len() > MOST_NAMED).then(|| format!("and {} more", lost.len() - MOST_NAMED)));
            if !lost.is_empty() {
                log.lost_events += 1;
                log.notice(format!(
                    "Part of {} is recorded only until it made its own code writable: {}.",
                    text(&file.elf.path),
                    names.join(", ")
                ));
            }
        }
    }

    pub(super) fn interrupted(&mut self, thread: Tracee, supervisor: &mut Supervisor, log: &mut Log) -> io::Result<()> {
        self.with_stopped(thread, |stopped| {
            note_wait(stopped, supervisor, log);
            stopped.release_if_waiting()
        })?;
        let Some((id, block)) = self.threads.get(&thread.tid).map(|state| (state.space, state.block.clone())) else {
            return Ok(());
        };
        let done = match pending(&block) {
            Some(Request::ModulesChanged | Request::Sandbox) if self.spaces[&id].is_closed => Ok(()),
            Some(Request::ModulesChanged) => self.rescan(thread, id, supervisor, log),
            Some(Request::Sandbox) => {
                // A second filter finds the room made already.
                _ = self.map_blocks_up_to(block.slot + SANDBOXED_BLOCKS - 1, thread, id, supervisor);
                self.spaces[&id].mark_sandboxed()
            }
            _ => return Ok(()),
        };
        answer(&block);
        done
    }
}
