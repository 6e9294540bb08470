//! Readies each thread's area as it starts, and gathers its roots for the leak scan as it stops.

use std::mem::offset_of;
use std::sync::atomic::Ordering::SeqCst;

use abi::heap::{Frame, MOST_FRAMES, State, next_gap, record};
use abi::ring::Unit;
use engine::{NewThread, Sink, SpaceId, ThreadEnd};
use model::TargetAddress;
use recording::history::SHORTEST_STEP_NS;
use rustc_hash::FxHashMap;
use supervise::arch::Registers;
use supervise::{Memory, Pid, Tracee};

use super::events::Thread;
use super::leaks::disown_allocator_mappings;
use super::resident::{Gauge, Outline};
use super::space::{Ending, Space};
use super::{Heap, field, tell_of_interpreter};

/// A thread that is inside a routine when informer lets go may still finish a call, with this many events.
const LATE_EVENTS: u64 = 4;
const MANY_THREADS: usize = 64;
const QUIET_NS: u64 = 5_000_000_000;

impl Heap {
    pub(super) fn thread_started(&mut self, thread: NewThread, out: &mut dyn Sink) {
        let NewThread { tracee, space: id, block, parent, is_midway, program } = thread;
        let space = self.spaces.entry(id).or_insert_with(|| {
            self.accounting.ledger.history.start_space();
            // The link is gone if the process has just been killed.
            let executable = tracee.executable().unwrap_or_else(|_| (*program).into());
            Space::new(id as u32, self.accounting.programs.add_file(supervise::without_deleted(&executable)))
        });
        if is_midway {
            (space.is_midway, space.older_freed_ns) =
                (true, self.accounting.sample.is_none().then(|| self.clock.now_ns()));
            out.notice(
                "Blocks from before the attach are left out. Leaked means allocated since, and not freed by the end."
                    .into(),
            );
        }
        if is_midway && self.accounting.sample.is_some() {
            out.notice("With --sample, a full cache that replaces older blocks looks like steady growth.".into());
        }
        self.accounting.first_pid.get_or_insert(tracee.pid);
        if space.running == 0 {
            space.pid = tracee.pid;
            space.vdso = space.vdso.or_else(|| self.accounting.tables.as_ref()?.shared.vdso(tracee));
        }
        space.running += 1;
        let frames = (size_of_val(block.area()) - offset_of!(State, stack.frames)) / size_of::<Frame>();
        let (sample, top) = (self.accounting.sample.unwrap_or(0), offset_of!(State, settings.stack_top));
        // A forked child goes on with its parent's stack.
        let parent = parent.filter(|_| tracee.is_leader()).and_then(|(parent, _)| self.threads.get(&parent));
        for (offset, value) in [
            (offset_of!(State, settings.modules), space.module_list),
            (offset_of!(State, settings.is_threaded), (space.running > 1).into()),
            (offset_of!(State, settings.sample), sample),
            (offset_of!(State, settings.logs), self.accounting.call_log.is_some().into()),
            (offset_of!(State, settings.release_stacks), space.older_freed_ns.is_some().into()),
            (offset_of!(State, calls.gap), next_gap(&mut self.random, sample)),
            (offset_of!(State, calls.random), self.random.rotate_left(29)),
            (offset_of!(State, stack.capacity), frames.min(MOST_FRAMES) as u64),
            (top, parent.map_or(0, |parent| field(&parent.block, top).load(SeqCst))),
        ] {
            field(&block, offset).store(value, SeqCst);
        }
        let unjudged = parent.map_or(0, |parent| parent.unjudged);
        tell_of_interpreter(&block, space.interpreter.as_ref());
        if space.running == 2 {
            self.tell_threads(id, offset_of!(State, settings.is_threaded), 1);
        }
        self.threads.entry(tracee.tid).insert_entry(Thread::new(tracee.tid, id, block)).get_mut().unjudged = unjudged;
        self.is_written = false;
    }

    pub(super) fn outlines(&mut self) -> Vec<Outline> {
        let mut threads = FxHashMap::<SpaceId, (Pid, Vec<u64>)>::default();
        for thread in self.threads.values() {
            let (tid, tops) = threads.entry(thread.space).or_insert((thread.tid, Vec::new()));
            *tid = if thread.is_exiting { *tid } else { thread.tid };
            tops.push(field(&thread.block, offset_of!(State, settings.stack_top)).load(SeqCst));
        }
        let outline = |(id, (tid, tops))| {
            let space = self.spaces.get_mut(&id)?;
            disown_allocator_mappings(space, &mut self.accounting.stacks, false);
            Some(Outline::of(space, &self.accounting.ledger, Tracee { pid: space.pid, tid }, tops))
        };
        threads.into_iter().filter_map(outline).collect()
    }

    /// The stack of a release is needed only for blocks from before an attach, so it is asked for only while those go.
    pub(super) fn choose_release_stacks(&mut self) {
        let now_ns = self.clock.now_ns();
        for space in self.spaces.values_mut() {
            space.older_freed_ns.take_if(|freed_ns| now_ns.saturating_sub(*freed_ns) > QUIET_NS);
        }
        for thread in self.threads.values() {
            let is_wanted = self.spaces.get(&thread.space).is_some_and(|space| space.older_freed_ns.is_some());
            field(&thread.block, offset_of!(State, settings.release_stacks)).store(is_wanted.into(), SeqCst);
        }
    }

    pub(super) fn stack_known(&mut self, tid: Pid, stack: TargetAddress) {
        if let Some(thread) = self.threads.get(&tid) {
            let top = field(&thread.block, offset_of!(State, settings.stack_top));
            // A forked child has its top already.
            _ = top.compare_exchange(0, stack.0.next_multiple_of(supervise::page_size()), SeqCst, SeqCst);
        }
    }

    pub(super) fn signal_caught(&mut self, tid: Pid) {
        if let Some(thread) = self.threads.get(&tid).filter(|thread| thread.is_in_allocator()) {
            field(&thread.block, offset_of!(State, calls.is_signalled)).store(1, SeqCst);
        }
    }

    pub(super) fn look(&mut self, id: SpaceId, stopped: &[(Tracee, Registers)], memory: &Memory, is_asked_for: bool) {
        self.catch_up(&stopped.iter().map(|(tracee, _)| tracee.tid).collect::<Vec<_>>());
        let Some((space, &(first, _))) = self.spaces.get_mut(&id).zip(stopped.first()) else { return };
        let mut roots = space.roots.clone();
        for (tracee, registers) in stopped {
            if let Some(thread) = self.threads.get_mut(&tracee.tid) {
                thread.add_roots(*tracee, registers, &space.modules, memory, &mut roots);
                thread.events_since_look = 0;
            }
        }
        let start_ns = self.clock.now_ns();
        self.accounting.look(space, &roots, first, memory, is_asked_for);
        if is_asked_for {
            self.accounting.book_so_far(space, start_ns);
        }
        if self.is_attached && self.spaces.len() == 1 {
            self.measure_last_space(first, start_ns);
        }
        if is_asked_for || self.is_attached {
            self.note_pause(start_ns);
        }
    }

    fn measure_last_space(&mut self, thread: Tracee, now_ns: u64) {
        let outline = self.outlines().pop().map(|outline| outline.seen_through(thread));
        outline.into_iter().for_each(|outline| Gauge::measure_now(outline, now_ns, &self.recorder));
    }

    /// Nothing can have grown since then, which says nothing of the program.
    fn note_pause(&mut self, start_ns: u64) {
        let end_ns = self.clock.now_ns();
        self.accounting
            .ledger
            .history
            .pauses
            .extend((end_ns - start_ns >= SHORTEST_STEP_NS).then_some((start_ns, end_ns)));
    }

    /// Whether a thread's last events can wait for the next look at all rings. A look at the end of each of many threads
    /// would take quadratic time.
    fn can_wait(&self, tid: Pid) -> bool {
        let Some(thread) = self.threads.get(&tid) else { return false };
        let (unread, running) =
            (thread.block.unread(), self.spaces.get(&thread.space).map_or(0, |space| space.running));
        running >= MANY_THREADS
            && !thread.is_in_allocator()
            && size_of_val(unread) == thread.block.backlog()
            && unread.iter().all(|unit| Unit::from_bytes(unit).kind() != record::EXITING)
    }

    pub(super) fn thread_exiting(&mut self, tracee: Tracee, memory: &Memory) {
        if !self.can_wait(tracee.tid) {
            self.catch_up(&[tracee.tid]);
        }
        let Some(thread) = self.threads.get_mut(&tracee.tid).filter(|thread| !thread.is_exiting) else { return };
        let Some(space) = self.spaces.get_mut(&thread.space) else { return };
        thread.is_exiting = true;
        space.running -= 1;
        // A child of `vfork` that ends leaves nothing alive on its parent's stack. Without a thread's registers, its
        // whole stack counts.
        if let Some(registers) = tracee.registers().ok().filter(|_| tracee.pid == space.pid || space.running == 0) {
            thread.add_roots(tracee, &registers, &space.modules, memory, &mut space.roots);
        }
        if space.running == 0 {
            let roots = std::mem::take(&mut space.roots);
            let start_ns = self.clock.now_ns();
            self.accounting.look(space, &roots, tracee, memory, true);
            space.is_look_last = true;
            if self.spaces.len() == 1 {
                self.measure_last_space(tracee, start_ns);
                self.note_pause(start_ns);
            }
        }
    }

    pub(super) fn thread_ended(&mut self, tid: Pid, end: ThreadEnd) {
        if self.can_wait(tid) && self.threads[&tid].is_exiting {
            return self.ended.extend(self.threads.remove(&tid));
        }
        self.catch_up(&[tid]);
        let Some(thread) = self.threads.remove(&tid).filter(|thread| !thread.is_exiting) else { return };
        let Some(space) = self.spaces.get_mut(&thread.space) else { return };
        space.running -= 1;
        space.ending = match end {
            ThreadEnd::Executed if space.running == 0 => Ending::Executed,
            ThreadEnd::LetGo => Ending::LetGo,
            _ => Ending::Exited,
        };
        // An exec may fail, and the program go on. A child of `vfork` takes no look at all.
        space.is_look_last = match end {
            ThreadEnd::Executed => space.running == 0 && thread.events_since_look == 0,
            ThreadEnd::LetGo => thread.events_since_look <= LATE_EVENTS,
            ThreadEnd::Died(_) => false,
        };
    }
}
