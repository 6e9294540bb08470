//! Answers the threads that wait in the runtime for informer to act.

use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use abi::kernel::CLONE_UNTRACED;
use abi::layout::Request;
use abi::system_call::CLONE3;
use model::TargetAddress;
use supervise::{Injector, Memory, Pid, Supervisor, Tracee};

use super::Engine;
use super::gaps::wait_gap;
use super::rewriting::{bytes, pages};
use super::signals::note_wait;
use super::thread_pointers::SHARERS_IN_SANDBOX;
use crate::clock::Source;
use crate::module_map::SpaceId;
use crate::modules::Refusal;
use crate::shared::Block;
use crate::sink::Sink;
use crate::space::Space;
use crate::space::threads::ThreadTable;
use crate::tool::Event;

/// Nothing can be mapped under a seccomp filter, nor in the child of an unreadable process. So it first gets room
/// for this many threads and children.
const SANDBOXED_BLOCKS: u64 = 256;
const SANDBOXED_BLOCKS_UNDER_LIMIT: u64 = 16;
/// The loader tells of a program's own libraries twice: as it begins to map them, and when it has.
const LOADS_AT_START: u32 = 2;

/// Whether answering takes the thread itself, for system calls of informer's.
fn needs_thread(request: Request) -> bool {
    use Request::*;
    matches!(request, ModulesChanged | Sandbox | Undumpable | Room | LockAll | Discard | ThreadPointer)
}

impl Engine {
    pub fn answer_requests(&mut self, supervisor: &mut Supervisor, out: &mut dyn Sink) {
        let (count, mut prepared) = (self.shared.region.control().requests.load(SeqCst), Vec::new());
        if std::mem::replace(&mut self.requests_seen, count) != count {
            let asking = self.threads.values().filter_map(|thread| Some((thread.tracee, thread.block.request()?)));
            for (thread, request) in asking.collect::<Vec<_>>() {
                log::debug!("thread {} asks: {request:?}", thread.tid);
                match request {
                    Request::Ptrace => self.make_way_for_tracer(thread, supervisor),
                    Request::BlockRegister => self.give_up_on(thread.tid, &Refusal::HidesBlock.to_string(), out),
                    Request::CodeWritable => self.make_way_for_rewriting(thread, pages, out),
                    Request::CodeWritten => self.make_way_for_rewriting(thread, bytes, out),
                    Request::UntracedClone => self.trace_clone(thread, out),
                    Request::ShadowStack => self.make_way_for_shadow_stack(thread, out),
                    Request::Exec => self.hold_exec(thread),
                    Request::Tool => self.tell(Event::Asked(self.threads[&thread.tid].block.request_arguments()), out),
                    _ => {}
                }
                prepared.push(thread.tid);
                if !self.needing_a_stop.contains(&thread.tid) {
                    self.needing_a_stop.push(thread.tid);
                }
            }
        }
        self.needing_a_stop.retain(|tid| {
            let Some(thread) = self.threads.get_mut(tid) else { return false };
            match thread.block.request() {
                Some(request) if needs_thread(request) => supervisor.interrupt(thread.tracee),
                Some(Request::Exec) if self.executing.contains(tid) => {}
                Some(_) if thread.awaits_release_of.is_some_and(|pid| supervisor.is_releasing(pid)) => {}
                // It has asked again since the look above, and the next one will find it.
                Some(_) if thread.awaits_release_of.is_none() && !prepared.contains(tid) => {}
                Some(_) => {
                    thread.awaits_release_of = None;
                    thread.block.answer();
                }
                None if thread.block.header().held.load(SeqCst) != 0 => {
                    std::thread::sleep(thread.signals.pause_before_look());
                    // A request to one that has stopped already would stop it again before it has run.
                    if !supervisor.has_report(thread.tracee) {
                        supervisor.interrupt(thread.tracee);
                    }
                }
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
        let [request, target] = state.block.request_arguments();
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

    /// Takes `CLONE_UNTRACED` from the arguments of a `clone3`, or puts it back once that has failed. They may be in
    /// memory that the thread cannot write.
    fn trace_clone(&mut self, thread: Tracee, out: &mut dyn Sink) {
        let state = &self.threads[&thread.tid];
        let [address, size] = state.block.request_arguments();
        let (flags, flag) = (TargetAddress(address), if size == 0 { CLONE_UNTRACED } else { 0 });
        let write =
            |memory: Rc<Memory>| memory.write_words(flags, &[memory.read_word(flags)? & !CLONE_UNTRACED | flag]);
        match self.spaces[&state.space].memory().and_then(write) {
            Ok(()) => state.block.header().unfinished_call.store(CLONE3, SeqCst),
            Err(error) => self.give_up_on(thread.tid, &format!("it starts an untraced child: {error}"), out),
        }
    }

    pub(super) fn interrupted(
        &mut self,
        thread: Tracee,
        supervisor: &mut Supervisor,
        out: &mut dyn Sink,
    ) -> io::Result<()> {
        let clock = self.clock;
        self.with_stopped(thread, |stopped| {
            note_wait(stopped, supervisor, clock);
            stopped.release_if_waiting()
        })?;
        let Some((id, block)) = self.threads.get(&thread.tid).map(|state| (state.space, state.block.clone())) else {
            return Ok(());
        };
        let done = match block.request() {
            Some(request) if needs_thread(request) && self.spaces[&id].is_closed => Ok(()),
            Some(Request::Room) if self.spaces[&id].memory.is_none() => Ok(()),
            // Its threads still have their own blocks, so the sites that it has can stay.
            Some(Request::ModulesChanged) if self.spaces[&id].memory.is_none() => {
                let cause = "it has made its memory unreadable, so the libraries that it loads get no sites";
                if self.spaces.get_mut(&id).is_some_and(|space| space.shortfall.replace(cause.into()).is_none()) {
                    self.note_shortfall(id, thread.pid, out);
                }
                Ok(())
            }
            Some(Request::ModulesChanged) => self.modules_changed(thread, id, supervisor, out),
            Some(Request::Sandbox) => self.prepare_for_sandbox(thread, id, block.slot, supervisor),
            Some(Request::Room) => self.make_room(thread, id, block.request_arguments()[0], supervisor, out),
            Some(Request::Undumpable) => {
                self.map_blocks_ahead(thread, id, block.slot, supervisor);
                Ok(())
            }
            Some(Request::LockAll) => self.lock_all(thread, id, &block, supervisor, out),
            Some(Request::Discard) => self.discard(thread, id, &block, supervisor, out),
            // The instruction then changes nothing, and the thread finds its block all the while.
            Some(Request::ThreadPointer) => {
                let [pointer, _] = block.request_arguments();
                self.enter_in_table(thread, pointer).and_then(|()| thread.set_thread_pointer(TargetAddress(pointer)))
            }
            _ => return Ok(()),
        };
        block.answer();
        done
    }

    fn modules_changed(
        &mut self,
        thread: Tracee,
        id: SpaceId,
        supervisor: &mut Supervisor,
        out: &mut dyn Sink,
    ) -> io::Result<()> {
        let start_ns = self.clock.now_ns();
        self.rescan(thread, id, supervisor, out)?;
        let (end_ns, Some(space)) = (self.clock.now_ns(), self.spaces.get_mut(&id)) else { return Ok(()) };
        let waited = Duration::from_nanos(end_ns - start_ns);
        space.loads = space.loads.saturating_add(1);
        let reason = "The program waited for informer to analyse a library that it loaded, and its times include that.";
        // No function is open while a program starts.
        if let Some(gap) = wait_gap(reason.into(), waited).filter(|_| space.loads > LOADS_AT_START) {
            out.gap(gap.in_thread(thread.pid, thread.tid).since(start_ns).until(end_ns));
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
        self.map_blocks_ahead(thread, id, slot, supervisor);
        self.spaces[&id].mark_sandboxed()?;
        if self.spaces[&id].thread_table.as_ref().is_some_and(ThreadTable::has_sharers) {
            return Err(io::Error::other(SHARERS_IN_SANDBOX));
        }
        match Source::chosen() {
            Source::Counter => Ok(()),
            Source::Kernel => Err(io::Error::other("its seccomp filter may forbid the kernel's clock")),
        }
    }

    fn map_blocks_ahead(&mut self, thread: Tracee, id: SpaceId, slot: u64, supervisor: &mut Supervisor) {
        let blocks = if self.spaces[&id].room.is_limited { SANDBOXED_BLOCKS_UNDER_LIMIT } else { SANDBOXED_BLOCKS };
        // A second filter finds the room made already, and a thread that finds none leaves a gap then.
        _ = self
            .map_blocks_up_to(slot + blocks - 1, thread, id, supervisor)
            .inspect_err(|error| log::debug!("no spare blocks: {error}"));
    }

    /// Gives `None` where informer can make no system call.
    fn with_injector<T>(
        &mut self,
        thread: Tracee,
        id: SpaceId,
        supervisor: &mut Supervisor,
        act: impl FnOnce(&mut Space, &mut Injector<'_>) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let may_inject = self.require_no_sandbox(thread).is_ok();
        let Some(space) = self.spaces.get_mut(&id).filter(|_| may_inject) else { return Ok(None) };
        let (Some(memory), trampoline) = (space.memory.clone(), self.image.trampoline_in(space.runtime.start)) else {
            return Ok(None);
        };
        act(space, &mut supervisor.injector(thread, &memory, trampoline)?).map(Some)
    }

    fn make_room(
        &mut self,
        thread: Tracee,
        id: SpaceId,
        size: u64,
        supervisor: &mut Supervisor,
        out: &mut dyn Sink,
    ) -> io::Result<()> {
        if self.spaces.get_mut(&id).is_some_and(|space| space.notices_new_limit(thread)) {
            let region = self.shared.region.clone();
            self.with_injector(thread, id, supervisor, |space, injector| space.fit_region(&region, thread, injector))?;
        }
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(()) };
        space.make_room(thread, size).map(|gap| gap.into_iter().for_each(|gap| out.gap(gap)))
    }

    fn lock_all(
        &mut self,
        thread: Tracee,
        id: SpaceId,
        block: &Block,
        supervisor: &mut Supervisor,
        out: &mut dyn Sink,
    ) -> io::Result<()> {
        let [flags, _] = block.request_arguments();
        match self.with_injector(thread, id, supervisor, |space, injector| space.lock_all(thread, flags, injector))? {
            Some(true) => block.header().request_arguments[0].store(0, SeqCst),
            Some(false) => {}
            None => self.spaces[&id].gap_from_locking(thread, flags).into_iter().for_each(|gap| out.gap(gap)),
        }
        Ok(())
    }

    fn discard(
        &mut self,
        thread: Tracee,
        id: SpaceId,
        block: &Block,
        supervisor: &mut Supervisor,
        out: &mut dyn Sink,
    ) -> io::Result<()> {
        let pages = pages(block.request_arguments());
        match self.with_injector(thread, id, supervisor, |space, injector| space.discard(pages.clone(), injector))? {
            Some(true) => block.header().request_arguments[0].store(0, SeqCst),
            _ => self.clear_pages(id, thread.pid, pages, "it dropped its own code from memory", out),
        }
        Ok(())
    }
}
