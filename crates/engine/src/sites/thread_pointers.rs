//! Lets threads find their blocks by their thread pointers, where the processor has no register for that.

use std::io;
use std::sync::atomic::Ordering::SeqCst;

use abi::arch::{Abi, Native};
use abi::threads::Unlisted;
use model::{Gap, GapKind};
use supervise::arch::RegisterSet;
use supervise::{Pid, Tracee};

use super::Engine;
use crate::sink::Sink;
use crate::space::threads::Member;

pub(super) const SHARERS_IN_SANDBOX: &str =
    "its threads share a thread pointer, and its seccomp filter may keep them from asking for their ids";

fn own_id(thread: Tracee) -> io::Result<u32> {
    Ok(thread.status()?.ids().pop().unwrap_or(thread.tid) as u32)
}

impl Engine {
    /// Has a stopped thread find its block by this thread pointer from now on.
    pub(super) fn enter_in_table(&mut self, thread: Tracee, thread_pointer: u64) -> io::Result<()> {
        let state = self.threads.get(&thread.tid).ok_or(io::ErrorKind::NotFound)?;
        let space = self.spaces.get_mut(&state.space).ok_or(io::ErrorKind::NotFound)?;
        let Some(table) = &mut space.thread_table else { return Ok(()) };
        let Some(memory) = &space.memory else { return self.enter_as_unlisted(thread, thread_pointer) };
        let id = table.remove(&state.block, memory)?.map_or_else(|| own_id(thread), |member| Ok(member.id))?;
        table.add(Member { block: state.block.clone(), id }, thread_pointer, memory)?;
        let is_sharer = state.block.header().link.sharer.load(SeqCst) != 0;
        if is_sharer && space.is_sandboxed() { Err(io::Error::other(SHARERS_IN_SANDBOX)) } else { Ok(()) }
    }

    fn enter_as_unlisted(&mut self, thread: Tracee, thread_pointer: u64) -> io::Result<()> {
        self.require_no_sandbox(thread)?;
        let (entries, key) = (&self.shared.region.control().unlisted, Unlisted::key(own_id(thread)?, thread_pointer));
        let state = self.threads.get_mut(&thread.tid).ok_or(io::ErrorKind::NotFound)?;
        let holding = |wanted| entries.iter().position(|entry| entry.key.load(SeqCst) == wanted);
        let place = state.unlisted.or_else(|| holding(0)).filter(|_| holding(key).is_none());
        let place = place.ok_or_else(|| io::Error::other("its memory is unreadable, as is that of too many others"))?;
        state.block.header().link.thread_pointer.store(thread_pointer, SeqCst);
        entries[place].block.store(state.block.header().this.load(SeqCst), SeqCst);
        entries[place].key.store(key, SeqCst);
        state.unlisted = Some(place);
        Ok(())
    }

    /// Generated code has no sites, and may have set it.
    pub(super) fn check_thread_pointer(&self, thread: Tracee, out: &mut dyn Sink) {
        let Some(state) = self.threads.get(&thread.tid).filter(|_| !Native::HAS_BLOCK_REGISTER) else { return };
        let (header, now) = (state.block.header(), thread.registers().map(|it| it.thread_pointer().0));
        // A thread that is killed as it starts was never entered.
        if header.this.load(SeqCst) != 0 && now.is_ok_and(|now| now != header.link.thread_pointer.load(SeqCst)) {
            let reason = "A thread set its thread pointer in code that has no sites, so its later events may be lost.";
            out.gap(Gap::new(GapKind::Events, reason).in_thread(thread.pid, thread.tid));
        }
    }

    /// For a thread that runs no more code.
    pub(super) fn strike_from_table(&mut self, tid: Pid) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let entries = &self.shared.region.control().unlisted;
        thread.unlisted.take().into_iter().for_each(|place| entries[place].key.store(0, SeqCst));
        if let Some(space) = self.spaces.get_mut(&thread.space)
            && let Some((table, memory)) = space.thread_table.as_mut().zip(space.memory.as_ref())
        {
            // This fails only if no thread is left to look at the table.
            _ = table.remove(&thread.block, memory);
        }
    }
}
