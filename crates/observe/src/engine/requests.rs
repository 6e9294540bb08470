//! Answers the threads that wait in the runtime for informer to act.

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use model::{Gap, GapKind};
use runtime::layout::{CLONE_UNTRACED, PAGE, Request};
use supervise::{Memory, Pid, Supervisor, TargetAddress, Tracee};

use super::gaps::wait_gap;
use super::{Block, Engine, SpaceId, note_wait};
use crate::clock::Source;
use crate::processes::text;
use crate::session::Log;

/// Nothing can be mapped under a seccomp filter, so a process first gets room for this many threads and children.
const SANDBOXED_BLOCKS: u64 = 256;
const SANDBOXED_BLOCKS_UNDER_LIMIT: u64 = 16;
/// The loader tells of a program's own libraries twice: as it begins to map them, and when it has.
const LOADS_AT_START: u32 = 2;
pub(super) const MADE_WRITABLE: &str = "it made its own code writable";
/// How many functions a gap's reason names.
const MOST_NAMED: usize = 8;

pub(super) fn answer(block: &Block) {
    if block.header().request.swap(0, SeqCst) != 0 {
        supervise::futex_wake(&block.header().request);
    }
}

pub(super) fn pending(block: &Block) -> Option<Request> {
    Request::from_code(block.header().request.load(SeqCst))
}

fn arguments(block: &Block) -> [u64; 2] {
    block.header().request_arguments.each_ref().map(|argument| argument.load(Relaxed))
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
                    Request::UntracedClone => self.trace_clone(thread, log),
                    Request::ShadowStack => self.make_way_for_shadow_stack(thread, log),
                    Request::Exec => self.hold_exec(thread),
                    Request::ModulesChanged | Request::Sandbox | Request::Room | Request::LockAll => {}
                }
                if !self.needing_a_stop.contains(&thread.tid) {
                    self.needing_a_stop.push(thread.tid);
                }
            }
        }
        self.needing_a_stop.retain(|tid| {
            let Some(thread) = self.threads.get_mut(tid) else { return false };
            match pending(&thread.block) {
                Some(Request::ModulesChanged | Request::Sandbox | Request::Room | Request::LockAll) => {
                    supervisor.interrupt(thread.tracee)
                }
                Some(Request::Exec) if self.executing.contains(tid) => {}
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
        let [request, target] = arguments(&state.block);
        let wanted = if request == u64::from(libc::PTRACE_TRACEME) {
            Some(thread.pid)
        } else {
            supervisor.process_seen_by(thread, target as Pid)
        };
        let Some(pid) = wanted else { return };
        state.awaits_release_of = Some(pid);
        supervisor.release(pid);
        self.wanted_by_tracers.push(pid);
    }

    /// The space of a `vfork` lives on in the parent.
    fn hold_exec(&mut self, thread: Tracee) {
        let id = self.threads[&thread.tid].space;
        if self.processes_in(id) == [thread.pid] && !self.executing.contains(&thread.tid) {
            self.executing.push(thread.tid);
        }
    }

    /// Takes `CLONE_UNTRACED` from the arguments of a `clone3`, which may be in memory that the thread cannot write.
    fn trace_clone(&mut self, thread: Tracee, log: &mut Log) {
        let state = &self.threads[&thread.tid];
        let flags = TargetAddress(arguments(&state.block)[0]);
        let clear = |memory: Rc<Memory>| memory.write_words(flags, &[memory.read_word(flags)? & !CLONE_UNTRACED]);
        match self.spaces[&state.space].memory().and_then(clear) {
            Ok(()) => state.block.header().was_untraced.store(1, SeqCst),
            Err(error) => self.give_up_on(thread.tid, &format!("it starts an untraced child: {error}"), log),
        }
    }

    /// A program that rewrites its own code must find it as it was built.
    fn make_way_for_rewriting(&mut self, thread: Tracee, log: &mut Log) {
        let state = &self.threads[&thread.tid];
        let [start, size] = arguments(&state.block);
        let end = start.saturating_add(size).checked_next_multiple_of(PAGE as u64).unwrap_or(u64::MAX);
        self.clear_pages(state.space, thread.pid, TargetAddress(start)..TargetAddress(end), MADE_WRITABLE, log);
    }

    /// Gives their bytes back to the functions on these pages.
    pub(super) fn clear_pages(
        &mut self,
        id: SpaceId,
        pid: Pid,
        pages: Range<TargetAddress>,
        cause: &str,
        log: &mut Log,
    ) {
        let Some(space) = self.spaces.get_mut(&id) else { return };
        let failure = |program: &str, error: io::Error| {
            let reason = format!("A process of {program} may have met informer's patches in its code: {error}.");
            Gap::new(GapKind::Disturbance, reason).in_process(pid)
        };
        let (program, memory) = match space.memory() {
            Ok(memory) => (space.program.clone(), memory),
            Err(error) => return log.gap(failure(&space.program, error)),
        };
        let cleared =
            space.modules.iter_mut().map(|module| (module.module.file.clone(), module.clear(&pages, &memory)));
        for (file, (lost, done)) in cleared.collect::<Vec<_>>() {
            done.err().into_iter().for_each(|error| log.gap(failure(&program, error)));
            let names: Vec<_> = lost.iter().map(|&entry| file.function_name(entry)).collect();
            let more = (names.len() > MOST_NAMED).then(|| format!(", and {} more", names.len() - MOST_NAMED));
            let reason = format!(
                "Part of {} is recorded only until {cause}: {}{}.",
                text(&file.elf.path),
                names[..names.len().min(MOST_NAMED)].join(", "),
                more.unwrap_or_default()
            );
            for name in names {
                let gap = self.gap_in(&file, GapKind::Function, reason.clone());
                log.gap(gap.in_process(pid).in_function(name).since(log.clock.now_ns()));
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
            Some(Request::Room | Request::LockAll) if self.spaces[&id].memory.is_none() => Ok(()),
            // Its threads still have their own blocks, so the sites that it has can stay.
            Some(Request::ModulesChanged) if self.spaces[&id].memory.is_none() => {
                let cause = "it has made its memory unreadable, so the libraries that it loads get no sites";
                if self.spaces.get_mut(&id).is_some_and(|space| space.shortfall.replace(cause.into()).is_none()) {
                    self.note_shortfall(id, thread.pid, log);
                }
                Ok(())
            }
            Some(Request::ModulesChanged) => self.modules_changed(thread, id, supervisor, log),
            Some(Request::Sandbox) => self.prepare_for_sandbox(thread, id, block.slot, supervisor),
            Some(Request::Room) => self.make_room(thread, id, arguments(&block)[0], supervisor, log),
            Some(Request::LockAll) => self.lock_all(thread, id, &block, supervisor),
            _ => return Ok(()),
        };
        answer(&block);
        done
    }

    fn modules_changed(
        &mut self,
        thread: Tracee,
        id: SpaceId,
        supervisor: &mut Supervisor,
        log: &mut Log,
    ) -> io::Result<()> {
        let start_ns = log.clock.now_ns();
        self.rescan(thread, id, supervisor, log)?;
        let (end_ns, Some(space)) = (log.clock.now_ns(), self.spaces.get_mut(&id)) else { return Ok(()) };
        let waited = Duration::from_nanos(end_ns - start_ns);
        (log.waited, space.loads) = (log.waited + waited, space.loads.saturating_add(1));
        let reason = "The program waited for informer to analyse a library that it loaded, and its times include that.";
        // No function is open while a program starts.
        if let Some(gap) = wait_gap(reason.into(), waited).filter(|_| space.loads > LOADS_AT_START) {
            log.gap(gap.in_thread(thread.pid, thread.tid).since(start_ns).until(end_ns));
        }
        Ok(())
    }

    fn prepare_for_sandbox(
        &mut self,
        thread: Tracee,
        id: SpaceId,
        slot: u64,
        supervisor: &mut Supervisor,
    ) -> io::Result<()> {
        let blocks = if self.spaces[&id].room.is_limited { SANDBOXED_BLOCKS_UNDER_LIMIT } else { SANDBOXED_BLOCKS };
        // A second filter finds the room made already, and a thread that finds none leaves a gap then.
        _ = self.map_blocks_up_to(slot + blocks - 1, thread, id, supervisor);
        self.spaces[&id].mark_sandboxed()?;
        match Source::chosen() {
            Source::Counter => Ok(()),
            Source::Kernel => Err(io::Error::other("its seccomp filter may forbid the kernel's clock")),
        }
    }

    fn make_room(
        &mut self,
        thread: Tracee,
        id: SpaceId,
        size: u64,
        supervisor: &mut Supervisor,
        log: &mut Log,
    ) -> io::Result<()> {
        let may_borrow = self.require_no_sandbox(thread).is_ok();
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(()) };
        if may_borrow && space.notices_new_limit(thread) {
            let (memory, trampoline) = (space.memory()?, self.image.trampoline_in(space.runtime.start));
            space.fit_region(&self.shared.region, thread, &mut supervisor.borrow(thread, &memory, trampoline)?)?;
        }
        if let Some(gap) = space.make_room(thread, size)? {
            log.gap(gap.in_process(thread.pid).in_module(&*space.executable));
        }
        Ok(())
    }

    fn lock_all(&mut self, thread: Tracee, id: SpaceId, block: &Block, supervisor: &mut Supervisor) -> io::Result<()> {
        let may_borrow = self.require_no_sandbox(thread).is_ok();
        let Some(space) = self.spaces.get_mut(&id).filter(|_| may_borrow) else { return Ok(()) };
        let (memory, trampoline) = (space.memory()?, self.image.trampoline_in(space.runtime.start));
        if space.lock_all(thread, arguments(block)[0], &mut supervisor.borrow(thread, &memory, trampoline)?)? {
            block.header().request_arguments[0].store(0, SeqCst);
        }
        Ok(())
    }
}
