//! Gives each new thread a block and a space, and takes them back at its end.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use abi::arch::RESULT_REPLACES_ARGUMENT;
use abi::entry_points::Landmark;
use abi::kernel::CLONE_UNTRACED;
use abi::layout::PAGE;
use abi::system_call::{CLONE, CLONE3};
use model::TargetAddress;
use supervise::arch::{Machine, Native, RegisterSet};
use supervise::{Pid, Supervisor, Tracee};

use super::{Engine, Thread, Untraced};
use crate::clock::Source;
use crate::module_map::SpaceId;
use crate::sink::Sink;
use crate::space::signals::ThreadSignals;
use crate::tool::{Event, NewThread, ThreadEnd};

impl Engine {
    pub(super) fn add_thread(
        &mut self,
        tracee: Tracee,
        id: SpaceId,
        parent: Option<(Pid, TargetAddress)>,
        is_midway: bool,
        out: &mut dyn Sink,
    ) -> io::Result<()> {
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(()) };
        let block = space.arena.borrow_mut().take()?;
        space.threads += 1;
        let header = block.header();
        header.pid.store(tracee.pid as u32, Relaxed);
        header.tid.store(tracee.tid as u32, Relaxed);
        header.region.store(space.control.start.0 + PAGE as u64, Relaxed);
        header.library.store(space.runtime.start.0 + self.image.library, Relaxed);
        header.system_call_entry.store(space.runtime.start.0 + self.image.landmark(Landmark::SystemCall), Relaxed);
        let state = Thread {
            tracee,
            space: id,
            block: block.clone(),
            signals: ThreadSignals::default(),
            awaits_release_of: None,
            timings_seen: 0,
            untraced: None,
            unlisted: None,
        };
        if let Some(governor) = &mut self.governor {
            header.countdown.store((Native::ticks() as u8).into(), Relaxed);
            governor.read_cpu(tracee.pid);
        }
        self.threads.insert(tracee.tid, state);
        let thread = NewThread { tracee, space: id, block, parent, is_midway, program: space.program.clone() };
        self.tell(Event::ThreadStarted(thread), out);
        Ok(())
    }

    pub(super) fn spawned(&mut self, parent: Tracee, child: Tracee, out: &mut dyn Sink) -> io::Result<()> {
        let Some((mut id, block)) = self.threads.get(&parent.tid).map(|it| (it.space, it.block.clone())) else {
            return Ok(());
        };
        let space = &self.spaces[&id];
        if child.is_leader() && !parent.shares_memory_with_child(space.memory.as_deref())? {
            let (parent_space, forked) = (id, space.forked(child));
            if space.readable.zip(space.memory.as_deref()).is_some_and(|(table, memory)| table.is_on(memory)) {
                forked.start_plain_reads(child).unwrap_or_else(|error| log::debug!("no plain reads: {error}"));
            }
            id = self.add_space(forked);
            self.maps.fork(parent_space, id);
            self.tell(Event::SpaceForked { parent: parent_space, child: id }, out);
            self.note_shortfall(id, child.pid, out);
        }
        let stack = parent.registers().map(|registers| registers.stack()).unwrap_or_default();
        if let Err(error) = self.add_thread(child, id, Some((parent.tid, stack)), false, out) {
            self.give_up_on_space(id, child, &format!("informer has no memory for one more thread: {error}"), out);
            self.end_space_if_empty(id, out);
        }
        let untraced = match block.header().unfinished_call.swap(0, Relaxed) {
            CLONE => Untraced::InRegister,
            CLONE3 => Untraced::At(TargetAddress(block.request_arguments()[0])),
            _ => return Ok(()),
        };
        self.threads.entry(child.tid).and_modify(|state| state.untraced = Some(untraced));
        self.restore_untraced(parent, untraced)
    }

    /// Puts `CLONE_UNTRACED` back into the arguments of the call that a thread is in.
    fn restore_untraced(&self, thread: Tracee, untraced: Untraced) -> io::Result<()> {
        match untraced {
            Untraced::At(flags) => {
                let memory = self.spaces[&self.threads[&thread.tid].space].memory()?;
                memory.write_words(flags, &[memory.read_word(flags)? | CLONE_UNTRACED])
            }
            Untraced::InRegister if RESULT_REPLACES_ARGUMENT => Ok(()),
            Untraced::InRegister => {
                let mut registers = thread.registers()?;
                let mut arguments = registers.arguments();
                arguments[0] |= CLONE_UNTRACED;
                registers.set_arguments(arguments);
                thread.set_registers(&registers)
            }
        }
    }

    /// Points a new thread at its block.
    pub(super) fn started(
        &mut self,
        thread: Tracee,
        supervisor: &mut Supervisor,
        out: &mut dyn Sink,
    ) -> io::Result<()> {
        let Some(state) = self.threads.get(&thread.tid) else { return Ok(()) };
        let (block, id) = (state.block.clone(), state.space);
        // In memory that it shares, the parent has done that, and may have moved on.
        if let Some(untraced) = state.untraced.filter(|&it| it == Untraced::InRegister || self.spaces[&id].threads == 1)
        {
            self.restore_untraced(thread, untraced)?;
        }
        if self.spaces[&id].is_closed {
            return Ok(());
        }
        require_same_clock(thread)?;
        if self.spaces[&id].block_address(block.slot).is_none() {
            let mapped = self.map_blocks_up_to(block.slot, thread, id, supervisor);
            mapped.map_err(|error| match error.raw_os_error() {
                Some(libc::ENOMEM) => io::Error::other("`ulimit -v` leaves no room for one more thread's events"),
                _ => error,
            })?;
        }
        let stack = self.point_at_block(thread)?;
        self.tell(Event::StackKnown { tid: thread.tid, stack }, out);
        Ok(())
    }

    /// Gives the thread's stack pointer.
    pub(super) fn point_at_block(&mut self, thread: Tracee) -> io::Result<TargetAddress> {
        let state = self.threads.get(&thread.tid).ok_or(io::ErrorKind::NotFound)?;
        let space = &self.spaces[&state.space];
        let address = space.block_address(state.block.slot).unwrap_or_default();
        state.block.header().this.store(address.0, SeqCst);
        let mut registers = thread.registers()?;
        if space.thread_table.is_some() {
            self.enter_in_table(thread, registers.thread_pointer().0)?;
        } else {
            registers.set_block(address);
            thread.set_registers(&registers)?;
        }
        Ok(registers.stack())
    }

    pub(super) fn map_blocks_up_to(
        &mut self,
        slot: u64,
        thread: Tracee,
        id: SpaceId,
        supervisor: &mut Supervisor,
    ) -> io::Result<()> {
        self.require_no_sandbox(thread)?;
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(()) };
        let memory = space.memory()?;
        let mut injector = supervisor.injector(thread, &memory, self.image.trampoline_in(space.runtime.start))?;
        space.extend(slot, thread, &mut injector)
    }

    /// A filter cannot be read, and may answer a call that informer makes by killing the process.
    pub(super) fn require_no_sandbox(&self, thread: Tracee) -> io::Result<()> {
        let is_free = thread.status()?.seccomp_filters() <= self.own_seccomp_filters;
        is_free.then_some(()).ok_or_else(|| io::Error::other("it runs under a seccomp filter of its own"))
    }

    pub(super) fn end_thread(&mut self, tid: Pid, end: ThreadEnd, out: &mut dyn Sink) {
        // One that is let go runs on, and must not take the block of a thread with the same pointer for its own.
        if end != ThreadEnd::LetGo {
            self.strike_from_table(tid);
        }
        let Some(thread) = self.threads.remove(&tid) else { return };
        self.tell(Event::ThreadEnded { tid, end }, out);
        self.settle(&thread, out);
        if let Some(governor) = &mut self.governor {
            let (pid, mut seen) = (thread.tracee.pid, thread.timings_seen);
            governor.read(&thread.block, &mut seen, &self.clock);
            governor.read_cpu(pid);
            if tid == pid {
                governor.forget(pid);
            }
        }
        let Some(space) = self.spaces.get_mut(&thread.space) else { return };
        space.threads -= 1;
        if end == ThreadEnd::LetGo {
            // It may be inside a routine, so its block stays its own.
            thread.block.header().abandoned.store(1, SeqCst);
            thread.block.wake();
            thread.block.free_ring();
            space.room.restore(thread.tracee);
        } else {
            space.arena.borrow_mut().give_back(thread.block);
        }
        if space.threads == 0 && end == ThreadEnd::LetGo {
            // If this fails, its blocks are still its own, and marked as abandoned.
            _ = space.close().inspect_err(|error| log::debug!("the gate stays open: {error}"));
        }
        self.end_space_if_empty(thread.space, out);
    }

    fn end_space_if_empty(&mut self, id: SpaceId, out: &mut dyn Sink) {
        if self.spaces.get(&id).is_some_and(|space| space.threads == 0) {
            self.spaces.remove(&id);
            self.tell(Event::SpaceEnded(id), out);
            self.maps.end(id);
        }
    }
}

/// A time namespace shifts the kernel's clock, though not the counter.
pub(super) fn require_same_clock(thread: Tracee) -> io::Result<()> {
    let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/time")).ok();
    let is_same = Source::chosen() == Source::Counter || namespace("self") == namespace(&thread.tid.to_string());
    is_same.then_some(()).ok_or_else(|| io::Error::other("its clock is in another time namespace"))
}
