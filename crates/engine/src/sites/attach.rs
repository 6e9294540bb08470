//! Puts the sites into a process that is running already, and takes them out again.

use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use abi::readable::MAPPING_CALLS;
use model::{Gap, GapKind, TargetAddress};
use rustc_hash::FxHashMap;
use supervise::arch::{Machine, Native, RegisterSet};
use supervise::{AttachError, Context, Mapping, Memory, Pid, Snapshot, Supervisor, Tracee};

use super::gaps::unread_module;
use super::threads::require_same_clock;
use super::{Engine, shadow_stack};
use crate::module_map::SpaceId;
use crate::modules::Refusal;
use crate::sink::Sink;
use crate::space::install::Installed;
use crate::space::journal::{Entry, Journal};
use crate::space::room::Room;
use crate::space::{Space, changes, detours};
use crate::tool::{Event, ThreadEnd};

/// A thread in a stub may then be using its block.
const HAS_QUICK_STUBS: bool = <abi::arch::Native as abi::arch::Abi>::HAS_QUICK_STUBS;

/// How an attempt on a frozen process has gone.
#[derive(PartialEq, Eq)]
pub enum Attempt {
    Done,
    /// A thread is inside informer's code, and must run on a little.
    Busy,
}

/// A frozen process.
pub(super) struct StoppedSpace {
    pub mappings: Vec<Mapping>,
    snapshots: Vec<Snapshot>,
    pub contexts: Vec<Context>,
}

impl StoppedSpace {
    pub fn of(threads: &[Tracee], memory: &Memory) -> io::Result<Self> {
        let mappings = threads.first().ok_or(io::Error::from_raw_os_error(libc::ESRCH))?.mappings()?;
        let snapshots = threads.iter().map(|&thread| Snapshot::take(thread, memory, &mappings));
        let snapshots = snapshots.collect::<io::Result<Vec<_>>>()?;
        let contexts = snapshots.iter().flat_map(|snapshot| snapshot.contexts(memory, &mappings)).collect();
        Ok(Self { mappings, snapshots, contexts })
    }

    /// A thread in a system call is not in a restartable sequence, which the kernel would lose sight of.
    fn thread_for_injection(&self) -> Tracee {
        let waiting = self.snapshots.iter().rfind(|snapshot| snapshot.registers.system_call().is_some());
        waiting.unwrap_or(&self.snapshots[0]).thread
    }

    /// The threads with a context at an address that `is_inside` accepts. With `only_own`, handlers do not count.
    fn threads_at(&self, only_own: bool, is_inside: impl Fn(TargetAddress) -> bool) -> Vec<Tracee> {
        let counted = self.contexts.iter().filter(|context| !only_own || context.saved_at.is_none());
        counted.filter(|context| is_inside(context.instruction)).map(|context| context.thread).collect()
    }

    /// Whether a thread stands on a system call that may change mappings, and so has got past the site before it.
    fn may_be_about_to_map(&self, modules: &[Installed]) -> bool {
        let is_on_call = |context: &Context| {
            let calls = modules
                .iter()
                .flat_map(|it| it.module.own.mapping_calls.iter().flatten().map(|&call| it.bias.to_target(call)));
            calls.into_iter().any(|call| call == context.instruction)
        };
        let call_of = |thread: Tracee| self.snapshots.iter().find(|it| it.thread == thread)?.registers.system_call();
        let is_mapping = |number: i64| MAPPING_CALLS.contains(&(number as u64));
        // Stubs that an earlier informer has left may hold a thread between a site and its call.
        let is_in_stubs = |context: &Context| {
            modules
                .iter()
                .any(|module| module.is_in_stubs(context.instruction) && module.way_back(context.instruction).is_none())
        };
        self.snapshots.iter().any(|snapshot| snapshot.registers.system_call().is_some_and(is_mapping))
            || self.contexts.iter().any(is_in_stubs)
            || self.contexts.iter().any(|it| is_on_call(it) && (it.saved_at.is_some() || call_of(it.thread).is_none()))
    }

    /// The highest address that is sure to stay part of the stack that a thread is on.
    fn stack_top(&self, snapshot: &Snapshot) -> TargetAddress {
        let (stack, storage) = (snapshot.registers.stack(), snapshot.registers.thread_pointer());
        match self.mappings.iter().find(|mapping| mapping.range.contains(&stack)) {
            Some(mapping) if mapping.name.as_os_str() == "[stack]" => mapping.range.end,
            Some(mapping) if (stack..mapping.range.end).contains(&storage) => storage,
            _ => stack,
        }
    }
}

impl Engine {
    /// Analyses a running process's modules, before it is traced or stopped.
    pub fn prepare(&mut self, thread: Tracee, out: &mut dyn Sink) -> Result<(), AttachError> {
        let failed = |cause| AttachError::Failed { pid: thread.pid, cause };
        if thread.status().is_ok_and(|status| status.seccomp_filters() > self.own_seccomp_filters) {
            return Err(AttachError::Sandboxed(thread.pid));
        }
        if let Some(refusal) = self.refusal_of_program(thread, out).map_err(failed)? {
            return Err(AttachError::Unpatchable { pid: thread.pid, cause: refusal.to_string() });
        }
        self.find_new_modules(thread, None, &thread.mappings().map_err(failed)?, out);
        Ok(())
    }

    pub fn has_sites_in(&self, pid: Pid) -> bool {
        self.threads.values().any(|thread| thread.tracee.pid == pid)
    }

    /// The sites of a process that is frozen as a whole. At the last attempt, a handler that may return into
    /// an earlier informer's code is no obstacle, since it may be just a frame that was left in a buffer.
    pub fn attach(
        &mut self,
        threads: &[Tracee],
        is_last_attempt: bool,
        supervisor: &mut Supervisor,
        out: &mut dyn Sink,
    ) -> io::Result<Attempt> {
        let first = *threads.first().ok_or(io::Error::from_raw_os_error(libc::ESRCH))?;
        let memory = Rc::new(Memory::of(first)?);
        let mut stopped = StoppedSpace::of(threads, &memory)?;
        let (thread, journals) = (stopped.thread_for_injection(), Journal::find(&stopped.mappings, &memory));
        self.require_no_sandbox(thread)?;
        require_same_clock(thread)?;
        shadow_stack::require_none(threads)?;
        if let Some(refusal) = self.refusal_of_program(first, out)? {
            return Err(io::Error::other(refusal));
        }
        let (mut fresh, unread) = self.find_new_modules(first, None, &stopped.mappings, out);
        if fresh.iter().any(|new| matches!(new.module.plan, Err(Refusal::HidesBlock)))
            || (journals.is_empty() && stopped.snapshots.iter().any(|snapshot| snapshot.registers.block().0 != 0))
        {
            return Err(io::Error::other(Refusal::HidesBlock));
        }

        let mut earlier = Vec::new();
        for &journal in &journals {
            journal.close_gate(&memory)?;
            if !is_last_attempt && journal.readable(&memory)?.is_some_and(|table| table.has_readers(&memory)) {
                return Ok(Attempt::Busy);
            }
            earlier.push(journal.extent(&memory)?);
            for entry in journal.entries(&memory)?.into_iter().filter(|entry| !entry.is_shared()) {
                if journal.is_exposed(&memory)? {
                    changes::undo(&entry, |_| true, &mut stopped.contexts, &memory)?;
                }
                detours::empty_table(&entry, &memory)?;
                earlier.push(entry.range);
            }
        }
        let kept = journals.iter().copied().find(|&journal| Space::can_reuse(journal, &self.image, &memory));
        if let Some(journal) = kept {
            let entries = journal.entries(&memory)?;
            fresh.iter_mut().for_each(|new| new.find_earlier_stubs(&entries, journal.runtime(), &memory));
        }
        let trampoline = memory.place_trampoline(&stopped.mappings)?;
        earlier.push(trampoline..trampoline + Native::TRAMPOLINE.len() as u64);
        let reused: Vec<Entry> = fresh.iter().flat_map(|new| new.entries.clone()).collect();
        let is_in_the_way = |address| {
            let is_reused = |entry: &Entry| (entry.range.start..entry.changes.start).contains(&address);
            earlier.iter().any(|range| range.contains(&address)) && (HAS_QUICK_STUBS || !reused.iter().any(is_reused))
        };
        if !stopped.threads_at(is_last_attempt, is_in_the_way).is_empty() {
            return Ok(Attempt::Busy);
        }
        let is_clear = stopped.threads_at(false, is_in_the_way).is_empty();

        let hidden = detours::hidden_contexts(&fresh, first, &stopped.mappings, &memory)?;
        let is_found = |context: &Context| stopped.contexts.iter().any(|known| known.saved_at == context.saved_at);
        let hidden: Vec<_> = hidden.into_iter().filter(|context| !is_found(context)).collect();

        let mut injector = supervisor.injector(thread, &memory, trampoline)?;
        let mut was_exposed = false;
        for &journal in journals.iter().filter(|_| is_clear) {
            let is_exposed = journal.is_exposed(&memory)?;
            journal.forget_readable(&memory)?;
            let is_reused = |entry: &Entry| reused.iter().any(|other| other.range == entry.range);
            journal.unmap(|entry| entry.is_shared() || !(is_exposed || is_reused(entry)), &memory, &mut injector)?;
            if kept == Some(journal) {
                was_exposed = is_exposed;
            } else if !is_exposed {
                injector.unmap(&journal.extent(&memory)?)?;
            }
        }
        let mut space = Space::set_up(
            (&self.shared, &self.image),
            first,
            memory.clone(),
            Room::of(first, true),
            kept,
            &mut injector,
        )?;
        (space.is_exposed, space.loads) = (was_exposed || !is_clear || !hidden.is_empty(), u32::MAX);
        stopped.contexts.extend(hidden);
        if self.plain_reads {
            space.map_readable(&mut injector)?;
        }
        space.extend(threads.len() as u64 - 1, first, &mut injector)?;
        let mut mappings = first.mappings()?;
        let stage = |new: &mut Installed| {
            let changes = new.stage(first, &mut mappings, &mut space, &mut injector)?;
            new.write_detours(&memory).map(|()| changes)
        };
        let staged: Vec<_> = fresh.iter_mut().map(stage).collect();
        space.use_detours()?;
        drop(injector);
        if is_clear {
            memory.write(trampoline, &[0; Native::TRAMPOLINE.len()])?;
        }

        let id = self.add_space(space);
        for snapshot in &stopped.snapshots {
            self.add_thread(snapshot.thread, id, None, true, out)?;
            self.point_at_block(snapshot.thread)?;
            let (block, registers) = (&self.threads[&snapshot.thread.tid].block, &snapshot.registers);
            block.keep_first_argument(registers.stack().0, registers.arguments()[0]);
            self.tell(Event::StackKnown { tid: snapshot.thread.tid, stack: stopped.stack_top(snapshot) }, out);
        }
        self.patch(first, id, fresh.into_iter().zip(staged), &mappings, &mut stopped.contexts, out)?;
        unread.into_iter().for_each(|gap| out.gap(gap));
        self.require_executable(first, id, out);
        let space = &self.spaces[&id];
        if self.plain_reads && !stopped.may_be_about_to_map(&space.modules) && !first.may_have_protection_keys() {
            space.start_plain_reads(first)?;
        }
        stopped.snapshots.iter().for_each(|snapshot| self.tell(Event::ThreadFound(snapshot), out));
        Ok(Attempt::Done)
    }

    /// Some servers move their code to anonymous huge pages, where nothing says what it is.
    fn require_executable(&mut self, thread: Tracee, id: SpaceId, out: &mut dyn Sink) {
        let (space, entry) = (&self.spaces[&id], thread.auxiliary_value(libc::AT_ENTRY).map(TargetAddress));
        if entry.is_some_and(|entry| !space.modules.iter().any(|module| module.extent().contains(&entry))) {
            out.gap(unread_module(thread.pid, &space.executable, "its code is no longer mapped from its file"));
        }
    }

    pub fn spaces(&self) -> Vec<SpaceId> {
        self.spaces.keys().copied().collect()
    }

    /// One thread of each space.
    pub fn representatives(&self) -> Vec<Tracee> {
        let by_space: FxHashMap<_, _> = self.threads.values().map(|thread| (thread.space, thread.tracee)).collect();
        by_space.into_values().collect()
    }

    /// More than one only while a child of `vfork` lives in it.
    pub fn processes_in(&self, id: SpaceId) -> Vec<Pid> {
        let threads = self.threads.values().filter(|thread| thread.space == id);
        let mut processes: Vec<_> = threads.map(|thread| thread.tracee.pid).collect();
        processes.sort_unstable();
        processes.dedup();
        processes
    }

    /// Moves the contexts of a frozen space from its stubs to the program's code, where that changes nothing once
    /// the edits are undone.
    fn lead_back(&self, id: SpaceId, stopped: &mut StoppedSpace, memory: &Memory) -> io::Result<()> {
        for context in &mut stopped.contexts {
            let way_back = self.spaces[&id].modules.iter().find_map(|module| module.way_back(context.instruction));
            way_back.into_iter().try_for_each(|address| context.move_to(address, memory))?;
        }
        Ok(())
    }

    pub fn is_stepping_in(&self, id: SpaceId) -> bool {
        self.threads.values().any(|thread| thread.space == id && thread.signals.is_stepping())
    }

    /// The frozen threads that are in the middle of a site, and would finish it unrecorded if it were removed now.
    pub fn threads_in_sites(&self, id: SpaceId, threads: &[Tracee]) -> Vec<Tracee> {
        let Some(space) = self.spaces.get(&id) else { return Vec::new() };
        // A thread at the copy of a function's first instruction has passed its entry site, and would pass it again.
        let is_past_entry = |module: &Installed, back: TargetAddress| {
            let back = module.bias.to_module(back);
            let file = &module.module.file;
            file.function_holding(back).is_some_and(|it| {
                <patch::arch::Native as patch::arch::Inspect>::past_pads(&file.elf, it.range.start) == back
            })
        };
        let is_inside = |address| {
            let mut holders = space.modules.iter().filter(|module| module.is_in_stubs(address));
            space.runtime.contains(address)
                || holders.any(|module| module.way_back(address).is_none_or(|back| is_past_entry(module, back)))
        };
        let is_busy = |thread: &&Tracee| thread.registers().is_ok_and(|registers| is_inside(registers.instruction().0));
        threads.iter().filter(is_busy).copied().collect()
    }

    /// Gives a frozen space its code back, and frees its rings once every thread is out of them. Says whether that
    /// is done, which at the last attempt it is in any case. `leave` comes next.
    pub fn detach(
        &mut self,
        id: SpaceId,
        threads: &[Tracee],
        is_last_attempt: bool,
        supervisor: &mut Supervisor,
        out: &mut dyn Sink,
    ) -> Result<bool, String> {
        let closed = self.look_and_close(id, threads, out);
        match closed.and_then(|()| self.try_to_detach(id, threads, is_last_attempt, supervisor, out)) {
            Ok(attempt) => Ok(attempt == Attempt::Done),
            // It was killed meanwhile.
            Err(_) if threads.iter().all(|thread| thread.registers().is_err()) => Ok(true),
            Err(error) => Err(error.to_string()),
        }
    }

    fn try_to_detach(
        &mut self,
        id: SpaceId,
        threads: &[Tracee],
        is_last_attempt: bool,
        supervisor: &mut Supervisor,
        out: &mut dyn Sink,
    ) -> io::Result<Attempt> {
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(Attempt::Done) };
        let memory = space.memory()?;
        // A read that is under way needs the sites on `munmap` and its kin.
        if !is_last_attempt && space.readable.is_some_and(|table| table.has_readers(&memory)) {
            return Ok(Attempt::Busy);
        }
        let mut stopped = StoppedSpace::of(threads, &memory)?;
        space.restore_code(&mut stopped.contexts)?;
        self.lead_back(id, &mut stopped, &memory)?;

        let space = &self.spaces[&id];
        let is_in_stubs = |address| space.modules.iter().any(|module| module.is_in_stubs(address));
        let mut in_runtime =
            stopped.threads_at(true, |at| space.runtime.contains(at) || (HAS_QUICK_STUBS && is_in_stubs(at)));
        for thread in self.threads.values().filter(|thread| thread.space == id) {
            thread.block.wake();
            in_runtime.extend((thread.block.header().held.load(SeqCst) != 0).then_some(thread.tracee));
        }
        let mut busy = [in_runtime.clone(), stopped.threads_at(true, is_in_stubs)].concat();
        busy.retain(|&thread| !supervisor.is_stopped_by_signal(thread));
        if !busy.is_empty() && !is_last_attempt {
            return Ok(Attempt::Busy);
        }

        // Once informer has gone, such a thread takes its signals where it stands.
        let awaits_handler = HAS_QUICK_STUBS
            && !stopped.threads_at(false, |at| space.runtime.contains(at) || is_in_stubs(at)).is_empty();
        self.tool.on(Event::SpaceDetached { space: id, memory: &memory }, &self.maps, out);
        let thread = stopped.thread_for_injection();
        if !in_runtime.is_empty() || awaits_handler {
            let places = stopped
                .contexts
                .iter()
                .filter(|it| space.runtime.contains(it.instruction) || is_in_stubs(it.instruction));
            let places: Vec<_> = places.map(|it| (it.thread.tid, it.instruction, it.saved_at)).collect();
            log::debug!("the shared memory stays, for threads that are or may be back at {places:?}");
        } else {
            space
                .journal
                .set_exposed(space.is_exposed || !stopped.threads_at(false, is_in_stubs).is_empty(), &memory)?;
            for &thread in threads {
                let mut registers = thread.registers()?;
                registers.set_block(TargetAddress(0));
                thread.set_registers(&registers)?;
            }
            if self.require_no_sandbox(thread).and_then(|()| shadow_stack::require_none(&[thread])).is_ok() {
                let mut injector =
                    supervisor.injector(thread, &memory, self.image.trampoline_in(space.runtime.start))?;
                space.journal.forget_readable(&memory)?;
                space.journal.unmap(Entry::is_shared, &memory, &mut injector)?;
            }
        }
        Ok(Attempt::Done)
    }

    /// Forgets a space, whose sites then do nothing. `shortfall` is why they could not be removed.
    pub fn leave(&mut self, id: SpaceId, shortfall: Option<&str>, out: &mut dyn Sink) {
        if let Some((space, cause)) = self.spaces.get(&id).zip(shortfall) {
            let reason = format!(
                "A process of {} keeps informer's jumps in its code: {cause}.\n  \
                 They record nothing, and the next attach removes them.",
                space.program
            );
            out.gap(Gap::new(GapKind::Disturbance, reason).in_module(&*space.executable).since(self.clock.now_ns()));
        }
        let threads = self.threads.values().filter(|thread| thread.space == id).map(|thread| thread.tracee.tid);
        threads.collect::<Vec<_>>().into_iter().for_each(|tid| self.end_thread(tid, ThreadEnd::LetGo, out));
        self.spaces.remove(&id);
        self.maps.end(id);
    }
}
