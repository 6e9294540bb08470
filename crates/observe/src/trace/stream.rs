//! Reads one thread's ring into chunks of the recording.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use binary::ModuleAddress;
use recording::calls::{Event, Leave};
use runtime::ring::{SEGMENT, UNIT, Unit, kind};
use runtime::trace::{FIRST_ENTRY, HOOK, HOOK_ARGUMENT, JUMPED, LEAVING, OUTPUT, RETURN, SWITCHED};
use rustc_hash::FxHashMap;

use super::catalog::{Catalog, Id};
use super::stacks::{Frame, Origin, Stack, Suspended, Tracker};
use crate::engine::{Block, ModuleFile, SpaceId};
use crate::session::Log;

/// Large enough to compress well, and small enough to stay in the cache until then.
const CHUNK_BYTES: usize = 256 << 10;

/// What the threads of an address space share.
#[derive(Clone, Default)]
pub(super) struct SpaceState {
    /// Each with its bias.
    pub modules: Vec<(Arc<ModuleFile>, u64)>,
    /// The functions that hooks have been told of, by address.
    pub hooked: FxHashMap<u64, Option<Id>>,
    pub has_stdio: bool,
    suspended: Suspended,
}

pub(super) enum Progress {
    Done,
    /// The other threads must first be read up to this time.
    NeedsOthers(u64),
}

pub(super) struct Stream {
    pub space: SpaceId,
    block: Rc<Block>,
    tracker: Tracker,
    /// The last `HOOK_ARGUMENT`.
    hook: Unit,
    others_are_read: bool,
    calls: u64,
    waited_ticks: u64,
}

impl Stream {
    pub fn new(thread: u32, space: SpaceId, block: Rc<Block>, parent: Option<Stack>) -> Self {
        let tracker = Tracker::new(thread, parent.unwrap_or_default());
        Self { space, block, tracker, hook: Unit::new(0, 0, 0), others_are_read: false, calls: 0, waited_ticks: 0 }
    }

    pub fn start(&mut self, stack: u64, now_ns: u64) {
        // One of the parent's frames may have jumped to `fork`.
        self.tracker.start(stack, now_ns).for_each(|stack| self.block.await_return(stack));
    }

    /// For a thread that informer has attached to, with the frames that were open by then.
    pub fn resume(&mut self, frames: Vec<Frame>, now_ns: u64) {
        frames.iter().for_each(|frame| self.block.await_return(frame.stack));
        self.tracker.resume(frames, now_ns);
    }

    pub fn stack(&self) -> &Stack {
        &self.tracker.stack
    }

    pub fn backlog(&self) -> usize {
        self.block.backlog()
    }

    pub fn signal_caught(&mut self, signal: i32, now_ns: u64) {
        self.tracker.emit(now_ns, Event::Signal(signal));
        self.tracker.is_signalled = true;
    }

    /// Reads about `bytes`, and takes them off.
    pub fn read(
        &mut self,
        bytes: &mut usize,
        until_ns: u64,
        space: &mut SpaceState,
        catalog: &mut Catalog,
        log: &mut Log,
    ) -> Progress {
        let block = self.block.clone();
        loop {
            let units = block.unread();
            log.clock.refresh();
            let (read, progress) = self.interpret(units, until_ns, space, catalog, log);
            block.consume(read);
            *bytes = bytes.saturating_sub(read * UNIT);
            if self.tracker.encoder.size() >= CHUNK_BYTES {
                self.flush(log);
            }
            // Chasing a running thread through a segment would take its cache lines from it.
            let has_caught_up = !block.header().consumed.load(Relaxed).is_multiple_of(SEGMENT as u64);
            if read < units.len() || read == 0 || *bytes == 0 || has_caught_up {
                return progress;
            }
        }
    }

    /// Gives how many units it has read.
    fn interpret(
        &mut self,
        units: &[[u8; UNIT]],
        until_ns: u64,
        space: &mut SpaceState,
        catalog: &mut Catalog,
        log: &mut Log,
    ) -> (usize, Progress) {
        let (clock, mut place) = (log.clock, 0);
        while let Some(unit) = units.get(place).map(Unit::from_bytes) {
            let (kind, value, time) = (unit.kind(), unit.value(), clock.ns_at(unit.ticks()));
            if time > until_ns && !matches!(kind, kind::PADDING | kind::WAITED | HOOK_ARGUMENT) {
                break;
            }
            if kind >= FIRST_ENTRY {
                let id = kind - FIRST_ENTRY;
                if let Some(number) = catalog.number(id, log) {
                    self.calls += 1;
                    let frame = Frame { stack: value, id, number, origin: Origin::site(unit.detail()) };
                    self.tracker
                        .enter(frame, time, &mut space.suspended, |caller, callee| catalog.may_jump(caller, callee));
                }
            } else if kind == RETURN {
                self.tracker.leave(value, time, &mut space.suspended);
            } else if let Some(body) =
                self.interpret_rare(unit, units[place + 1..].as_flattened(), time, space, catalog, log)
            {
                place += body.div_ceil(UNIT);
            } else {
                return (place, Progress::NeedsOthers(time));
            }
            place += 1;
        }
        (place.min(units.len()), Progress::Done)
    }

    /// Gives how much of `rest` belongs to the unit, or `None` if other threads must be read first.
    #[inline(never)]
    fn interpret_rare(
        &mut self,
        unit: Unit,
        rest: &[u8],
        time: u64,
        space: &mut SpaceState,
        catalog: &mut Catalog,
        log: &mut Log,
    ) -> Option<usize> {
        let value = unit.value();
        match unit.kind() {
            kind::PADDING => return Some(value as usize),
            kind::WAITED => self.waited_ticks += value,
            OUTPUT => {
                let text = rest.get(..value as u32 as usize).unwrap_or(rest);
                self.tracker.emit(time, Event::Output { descriptor: (value >> 32) as u8, text });
                return Some(text.len());
            }
            LEAVING => self.tracker.leaving = Some(value),
            kind @ (JUMPED | SWITCHED) => {
                let is_known =
                    space.suspended.near(value).is_some() || (kind == JUMPED && self.tracker.is_unwinding(value));
                if !is_known && !std::mem::replace(&mut self.others_are_read, true) {
                    return None;
                }
                self.others_are_read = false;
                self.tracker.arrive(value, kind == SWITCHED, time, &mut space.suspended);
            }
            HOOK_ARGUMENT => self.hook = unit,
            HOOK => _ = self.hook_called(value, time, space, catalog, log),
            _ => log.lost_events += 1,
        }
        Some(0)
    }

    fn hook_called(
        &mut self,
        stack: u64,
        time: u64,
        space: &mut SpaceState,
        catalog: &mut Catalog,
        log: &mut Log,
    ) -> Option<()> {
        let (address, argument) = (self.hook.value(), self.hook.ticks() as u32);
        let id = (*space.hooked.entry(address).or_insert_with(|| {
            let mut located =
                space.modules.iter().map(|(module, bias)| (module, ModuleAddress(address.wrapping_sub(*bias))));
            located
                .find(|(module, address)| module.elf.extent().contains(address))
                .map(|(module, address)| catalog.find(module, address))
        }))?;
        if argument & 1 == 0 {
            self.calls += 1;
            catalog.note_inlined(id, argument >> 1);
            let frame = Frame { stack, id, number: catalog.number(id, log)?, origin: Origin::hook(argument >> 1) };
            self.tracker.enter_hook(frame, time, &mut space.suspended);
        } else {
            self.tracker.leave_hook(id, time);
        }
        Some(())
    }

    pub fn flush(&mut self, log: &mut Log) {
        if let Some(recorder) = log.recorder.as_mut().filter(|_| self.tracker.events > 0) {
            recorder.events(self.tracker.encoder.take_chunk(), std::mem::take(&mut self.tracker.events));
        }
    }

    /// Gives the calls that it has read, and the ticks that its thread has waited.
    pub fn finish(mut self, end: Event<'_>, log: &mut Log) -> (u64, u64) {
        let now_ns = log.clock.now_ns();
        self.tracker.emit(now_ns, end);
        self.tracker.pop_to(0, Leave::Unfinished, now_ns);
        self.flush(log);
        (self.calls, self.waited_ticks)
    }
}
