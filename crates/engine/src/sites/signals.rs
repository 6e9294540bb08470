//! Decides what becomes of each signal that a thread with sites stops for.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use model::{Gap, GapKind};
use supervise::arch::RegisterSet;
use supervise::{Signal, Supervisor, Tracee};

use super::Engine;
use crate::clock::Clock;
use crate::sink::Sink;
use crate::space::detours::has_bare_restorer;
use crate::space::room::MARGIN;
use crate::space::signals::{Fate, Stopped};
use crate::tool::Event;

impl Engine {
    pub(super) fn with_stopped<T>(
        &mut self,
        thread: Tracee,
        act: impl FnOnce(&mut Stopped<'_>) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let Some(state) = self.threads.get_mut(&thread.tid) else { return Ok(None) };
        let Some((space, memory)) =
            self.spaces.get_mut(&state.space).and_then(|space| space.memory.clone().map(|memory| (space, memory)))
        else {
            return Ok(None);
        };
        let (registers, image) = (thread.registers()?, &self.image);
        act(&mut Stopped {
            thread,
            registers,
            state: &mut state.signals,
            block: &state.block,
            space,
            memory: &memory,
            image,
            is_gate_open: self.gate.is_some(),
        })
        .map(Some)
    }

    pub(super) fn signalled(
        &mut self,
        thread: Tracee,
        signal: Signal,
        supervisor: &mut Supervisor,
        out: &mut dyn Sink,
    ) -> io::Result<()> {
        if !self.threads.contains_key(&thread.tid) {
            return Ok(());
        }
        if signal.is_fault() && signal.number == libc::SIGSEGV && self.make_room_for_stack(thread, out)? {
            supervisor.suppress_signal();
            return Ok(());
        }
        let is_caught = thread.status()?.catches(signal.number);
        let clock = self.clock;
        let fate = self.with_stopped(thread, |stopped| {
            note_wait(stopped, supervisor, clock);
            match (signal.is_fault(), is_caught) {
                (true, _) if !stopped.is_in_program() => stopped.faulted(signal),
                (false, true) => stopped.interrupted(),
                _ => Ok(Fate::Deliver),
            }
        })?;
        self.queue_order.pass(thread, signal, matches!(fate, Some(Fate::Held)))?;
        match fate.unwrap_or(Fate::Deliver) {
            Fate::Held if self.spaces[&self.threads[&thread.tid].space].awaits_releases() => {
                self.needing_a_stop.push(thread.tid)
            }
            Fate::Held => {}
            Fate::Suppress => supervisor.suppress_signal(),
            Fate::ClockForbidden => {
                supervisor.suppress_signal();
                self.give_up_on(thread.tid, "it forbade itself the processor's clock", out);
            }
            _ if !is_caught => {}
            fate => {
                if matches!(fate, Fate::DeliverInSite) {
                    let reason = "A signal's handler ran in the middle of a site, so some of its events may be lost.";
                    out.gap(Gap::new(GapKind::Events, reason).in_thread(thread.pid, thread.tid));
                }
                if matches!(fate, Fate::DeliverAndWatch) {
                    self.guard_return(thread, out)?;
                    supervisor.watch_handler(thread);
                }
                self.tell(Event::SignalCaught { tid: thread.tid, signal: signal.number }, out);
            }
        }
        Ok(())
    }

    /// For a thread whose handler is about to see a fault at its original address.
    fn guard_return(&mut self, thread: Tracee, out: &mut dyn Sink) -> io::Result<()> {
        let (id, address) = (self.threads[&thread.tid].space, thread.registers()?.instruction().0);
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(()) };
        if has_bare_restorer(&space.modules) {
            self.clear_pages(id, thread.pid, address..address + 1, "it caught a fault there", out);
            return Ok(());
        }
        let memory = space.memory()?;
        match space.modules.iter_mut().find(|module| module.extent().contains(&address) && !module.has_detours) {
            Some(module) => module.write_detours(&memory).and_then(|()| space.use_detours()),
            None => Ok(()),
        }
    }

    /// A stack that the limit keeps from growing faults. Says whether the limit has risen, so that the thread can try
    /// again. Any other fault then comes a second time.
    fn make_room_for_stack(&mut self, thread: Tracee, out: &mut dyn Sink) -> io::Result<bool> {
        let space = self.threads.get(&thread.tid).and_then(|state| self.spaces.get_mut(&state.space));
        let Some(space) = space.filter(|space| space.room.is_limited && !space.is_closed && space.memory.is_some())
        else {
            return Ok(false);
        };
        let before = thread.address_limits()?;
        space.make_room(thread, MARGIN)?.into_iter().for_each(|gap| out.gap(gap));
        Ok(thread.address_limits()? > before)
    }
}

/// Tells the supervisor when the wait began that this stop may have cut, as the site before it has noted.
pub(super) fn note_wait(stopped: &Stopped<'_>, supervisor: &mut Supervisor, clock: Clock) {
    let header = stopped.block.header();
    let number = stopped.registers.system_call().filter(|number| supervise::TIMED_WAITS.contains(number));
    if number == Some(header.system_call.load(Relaxed) as i64) && stopped.has_working_sites() {
        let clock = clock.refreshed();
        let waited = clock.duration_of(clock.ticks().saturating_sub(header.system_call_ticks.load(Relaxed)));
        Instant::now()
            .checked_sub(waited)
            .into_iter()
            .for_each(|began| supervisor.set_wait_began(stopped.thread, began));
    }
}
