//! The gaps that the engine leaves in any tool's figures, and its ways of giving up.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use model::{Gap, GapKind};
use supervise::arch::RegisterSet;
use supervise::{Memory, Pid, Tracee};
use text::os_text;

use super::{Engine, Thread};
use crate::clock::Clock;
use crate::module_file::ModuleFile;
use crate::module_map::SpaceId;
use crate::modules::interest;
use crate::sink::Sink;
use crate::space::journal::Journal;
use crate::tool::Interest;

/// Shorter waits are lost in the cost of the sites themselves. They are still in the run's total.
const WAIT_WORTH_A_GAP: Duration = Duration::from_millis(100);

/// A program that gets no sites at all.
pub(super) fn untouched_program(pid: Pid, executable: &str, cause: &str, clock: &Clock) -> Gap {
    let reason = format!("{executable} is left untouched: {cause}.");
    Gap::new(GapKind::Process, reason).in_process(pid).in_module(executable).since(clock.now_ns())
}

/// A file of which not even the contents are known.
pub(super) fn unread_module(pid: Pid, path: &str, cause: &str) -> Gap {
    Gap::new(GapKind::Module, format!("{path} is left untouched: {cause}.")).in_process(pid).in_module(path)
}

impl Thread {
    fn dropped_events(&self, clock: &Clock) -> Option<Gap> {
        let header = self.block.header();
        let events = Some(header.dropped.load(Acquire)).filter(|&events| events > 0)?;
        let [first, last] = header.dropped_between.each_ref().map(|ticks| clock.ns_at(ticks.load(Relaxed)));
        let reason = "Events were dropped, since an attached process never waits for informer.\n  \
                      Record less, or set --max-overhead.";
        let gap = Gap::new(GapKind::Events, reason).in_thread(self.tracee.pid, self.tracee.tid);
        Some(gap.since(first).until(last).of_events(events))
    }

    fn waited(&self, clock: &Clock) -> Duration {
        clock.duration_of(self.block.header().waited.load(Relaxed))
    }
}

impl Engine {
    /// Closes the gate of a thread's process, which then runs as it does alone.
    pub(super) fn give_up_on(&mut self, tid: Pid, cause: &str, out: &mut dyn Sink) {
        if let Some(&Thread { tracee, space, .. }) = self.threads.get(&tid) {
            self.give_up_on_space(space, tracee, cause, out);
        }
    }

    pub(super) fn give_up_on_space(&mut self, id: SpaceId, thread: Tracee, cause: &str, out: &mut dyn Sink) {
        let Some(space) = self.spaces.get_mut(&id).filter(|space| !space.is_closed) else { return };
        space.shortfall = Some(cause.into());
        space.leave_all_room(thread).into_iter().for_each(|gap| out.gap(gap));
        if space.close().is_err() && thread.registers().is_ok() {
            self.close_every_gate(out);
        }
        self.note_shortfall(id, thread.pid, out);
    }

    /// For each process that lives in a space that informer has given up on, or in a copy of one.
    pub(super) fn note_shortfall(&self, id: SpaceId, pid: Pid, out: &mut dyn Sink) {
        let Some((space, cause)) = self.spaces.get(&id).and_then(|it| Some((it, it.shortfall.as_ref()?))) else {
            return;
        };
        let reason = format!("A process of {} is recorded only in part: {cause}.", space.program);
        let gap = Gap::new(GapKind::Process, reason).in_process(pid).in_module(&*space.executable);
        out.gap(gap.since(self.clock.now_ns()));
    }

    /// The last resort against a process that would write into the ring of another.
    fn close_every_gate(&mut self, out: &mut dyn Sink) {
        if self.close_gate() {
            let reason = "informer lost hold of a process that has its sites, and so had to switch off all of them.";
            out.gap(Gap::new(GapKind::Interval, reason).since(self.clock.now_ns()));
        }
    }

    /// For a child whose parent was killed as it forked. It has that parent's block, and nothing is known of its space.
    pub fn disown(&mut self, child: Tracee, out: &mut dyn Sink) {
        let find = || Memory::of(child).and_then(|memory| Ok((Journal::find(&child.mappings()?, &memory), memory)));
        let found = find();
        let has_journal = found.as_ref().is_ok_and(|(journals, _)| !journals.is_empty());
        if has_journal || child.registers().is_ok_and(|registers| registers.block().0 != 0) {
            let closed = found.and_then(|(journals, memory)| journals.iter().try_for_each(|it| it.close_gate(&memory)));
            if closed.is_err() && child.registers().is_ok() {
                self.close_every_gate(out);
            }
            let executable = child.executable().map(os_text).unwrap_or_default();
            out.gap(untouched_program(child.pid, &executable, "its parent was killed as it started it", &self.clock));
        }
    }

    pub(super) fn is_asked_for(&mut self, module: &ModuleFile) -> bool {
        interest(&mut *self.tool, module) == Interest::AskedFor
    }

    /// A gap in this module hides figures that were asked for, or else just what its sites would have added to them.
    pub(super) fn gap_in(&mut self, module: &ModuleFile, kind: GapKind, reason: String) -> Gap {
        let kind = if self.is_asked_for(module) { kind } else { GapKind::Detail };
        Gap::new(kind, reason).in_module(os_text(&module.elf.path))
    }

    /// Takes note of what a thread that has ended has dropped, and of how long it has waited.
    pub(super) fn settle(&mut self, thread: &Thread, out: &mut dyn Sink) {
        self.clock.refresh();
        thread.dropped_events(&self.clock).into_iter().for_each(|gap| out.gap(gap));
        self.waited_for_room += thread.waited(&self.clock);
        self.waited_for_informer += self.clock.duration_of(thread.block.header().waited_for_answers.load(Relaxed));
    }

    /// How long threads have waited for informer so far.
    pub fn waited(&self) -> Duration {
        self.waited_for_informer + self.waited_for_room()
    }

    fn waited_for_room(&self) -> Duration {
        let clock = self.clock.refreshed();
        self.waited_for_room + self.threads.values().map(|thread| thread.waited(&clock)).sum()
    }

    /// The gaps that are yet to be recorded, since they may still grow.
    pub fn open_gaps(&self) -> Vec<Gap> {
        let reason = "The program waited for informer to keep up, and its times include that.";
        let (wait, clock) = (wait_gap(reason.into(), self.waited_for_room()), self.clock.refreshed());
        self.threads.values().filter_map(|thread| thread.dropped_events(&clock)).chain(wait).collect()
    }
}

pub(super) fn wait_gap(reason: String, waited: Duration) -> Option<Gap> {
    (waited >= WAIT_WORTH_A_GAP).then(|| Gap::new(GapKind::Wait, reason).waiting(waited.as_nanos() as u64))
}
