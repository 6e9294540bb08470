//! Reads one thread's ring into chunks of the recording.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use abi::arch::{Abi, Native};
use abi::ring::{SEGMENT, UNIT, Unit, kind};
use abi::trace::{
    FIRST_ENTRY, HOOK, HOOK_ARGUMENT, JUMPED, KEEPING, LEAVING, OUTPUT, RETURN, SNAPSHOT, SWITCHED, WORD,
};
use engine::clock::Clock;
use engine::{Block, ModuleMap, SpaceId};
use model::TargetAddress;
use recording::calls::{Event, Leave};
use rustc_hash::FxHashMap;

use super::catalog::{Catalog, Id, Mark};
use super::filtering::Sifting;
use super::scopes;
use super::stacks::{Frame, Origin, Stack, Suspended, Tracker};
use super::values::Snapshot;

/// Large enough to compress well, and small enough to stay in the cache until then.
const CHUNK_BYTES: usize = 256 << 10;
/// So few plain calls and returns in a row do not repay the start of `follow_plain`, which then rests for a while.
const SHORT_STRETCH: usize = 8;

/// What the threads of an address space share.
#[derive(Clone, Default)]
pub(super) struct SpaceState {
    pub modules: ModuleMap,
    /// The functions that hooks have been told of, by address.
    pub hooked: FxHashMap<u64, Option<Id>>,
    pub has_stdio: bool,
    suspended: Suspended,
}

/// For the stack pointer within a function. Where a call pushes nothing, its callees are entered with the same one.
fn above_its_callees(stack: u64) -> u64 {
    stack + (8 - Native::RETURN_ADDRESS_SLOT)
}

impl SpaceState {
    /// On the stacks that no thread is on.
    pub fn forget_frames(&mut self, is_off: impl Fn(Id) -> bool) {
        self.suspended.forget(is_off);
    }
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
    /// The frames and the stack pointer of the thread that made this one, until it starts. It may end or be let go before that.
    parent: Option<(Stack, u64)>,
    /// The last `HOOK_ARGUMENT`.
    hook: Unit,
    /// For the next entry or return, and room for its values.
    snapshot: Snapshot,
    values: Vec<u8>,
    sifting: Option<Sifting>,
    others_are_read: bool,
    /// Those that its sites have reported, whether or not a filter keeps them.
    pub calls: u64,
    /// Units that make no sense, since the program has written over its ring.
    garbled: u64,
}

impl Stream {
    pub fn new(
        thread: u32,
        space: SpaceId,
        block: Rc<Block>,
        parent: Option<(Stack, u64)>,
        sifting: Option<Sifting>,
    ) -> Self {
        let tracker = Tracker::new(thread);
        Self {
            space,
            block,
            tracker,
            parent,
            hook: Unit::new(0, 0, 0),
            snapshot: Snapshot::default(),
            values: Vec::new(),
            sifting,
            others_are_read: false,
            calls: 0,
            garbled: 0,
        }
    }

    pub fn start(&mut self, stack: u64, catalog: &Catalog, now_ns: u64) {
        self.tracker.start(stack, self.parent.take(), now_ns);
        self.announce_frames(catalog);
    }

    /// For a thread that informer has attached to, with the frames that were open by then.
    pub fn resume(&mut self, frames: Vec<Frame>, catalog: &Catalog, now_ns: u64) {
        self.tracker.resume(frames, now_ns);
        self.announce_frames(catalog);
    }

    /// Does for each open frame what its entry would have. One of a parent's may have jumped to `fork`.
    fn announce_frames(&self, catalog: &Catalog) {
        for frame in self.tracker.stack.frames() {
            self.block.await_return(frame.stack);
            if catalog.filtering.opens_scope(frame.number) {
                scopes::open(&self.block, frame.stack);
            }
        }
    }

    /// Whether it is under a function that `-F` names.
    pub fn is_under_root(&self, catalog: &Catalog) -> bool {
        self.tracker.stack.frames().iter().any(|frame| catalog.filtering.is_root(frame.number))
    }

    /// For functions that have lost their sites, so that no later time counts as theirs.
    pub fn close_frames(&mut self, is_off: impl Fn(Id) -> bool, now_ns: u64) {
        self.tracker.close(is_off, now_ns);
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
        clock: &mut Clock,
    ) -> Progress {
        let block = self.block.clone();
        loop {
            let units = block.unread();
            clock.refresh();
            let (read, progress) = self.interpret(units, until_ns, space, catalog, *clock);
            block.consume(read);
            *bytes = bytes.saturating_sub(read * UNIT);
            if self.tracker.encoder.size() >= CHUNK_BYTES {
                self.flush(catalog);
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
        clock: Clock,
    ) -> (usize, Progress) {
        let (mut place, mut next_stretch) = (0, 0);
        loop {
            let is_under_call = !self.tracker.stack.frames().is_empty();
            if place >= next_stretch && place < units.len() && is_under_call && self.snapshot.bytes.is_empty() {
                let (read, calls) = match catalog.has_captures {
                    true => {
                        self.tracker.follow_plain::<true>(&units[place..], clock, until_ns, catalog, &mut self.values)
                    }
                    false => {
                        self.tracker.follow_plain::<false>(&units[place..], clock, until_ns, catalog, &mut self.values)
                    }
                };
                (place, self.calls) = (place + read, self.calls + calls);
                next_stretch = if read < SHORT_STRETCH { place + 16 * SHORT_STRETCH } else { place };
            }
            let Some(unit) = units.get(place).map(Unit::from_bytes) else { break };
            let (kind, value, time) = (unit.kind(), unit.value(), clock.ns_at(unit.ticks()));
            if time > until_ns && !matches!(kind, kind::PADDING | kind::OPENED | HOOK_ARGUMENT | WORD | SNAPSHOT) {
                break;
            }
            if kind >= FIRST_ENTRY {
                let id = kind - FIRST_ENTRY;
                if let Some(number) = catalog.number(id, &space.modules) {
                    self.calls += 1;
                    let frame = Frame { stack: value, id, number, origin: Origin::site(unit.detail()) };
                    self.tracker
                        .enter(frame, time, &mut space.suspended, |caller, callee| catalog.ways(caller, callee));
                    if !self.snapshot.bytes.is_empty() {
                        self.add_arguments(id, time, space, catalog);
                    }
                } else {
                    self.pass_mark(id, value, time, space, catalog);
                }
                self.snapshot.clear();
            } else if kind == RETURN && self.snapshot.bytes.is_empty() {
                self.tracker.leave(value, time, &mut space.suspended, |_, _| {});
            } else if kind == RETURN {
                self.leave_with_result(value, time, space, catalog);
            } else if kind == WORD {
                self.snapshot.bytes.extend_from_slice(&units[place][..8]);
            } else if let Some(body) =
                self.interpret_rare(unit, units[place + 1..].as_flattened(), time, space, catalog)
            {
                place += body.div_ceil(UNIT);
            } else {
                return (place, Progress::NeedsOthers(time));
            }
            place += 1;
        }
        (place.min(units.len()), Progress::Done)
    }

    #[inline(never)]
    fn add_arguments(&mut self, id: Id, time: u64, space: &SpaceState, catalog: &Catalog) {
        let bias =
            || space.modules.iter().find(|module| module.file.id == catalog.module_of(id).id).map(|module| module.bias);
        let plan = catalog.capture(id).and_then(|capture| capture.arguments.as_ref());
        if plan
            .and_then(|plan| plan.arguments(self.snapshot.recipe, &self.snapshot.bytes, bias, &mut self.values))
            .is_some()
        {
            self.tracker.emit(time, Event::Arguments(&self.values));
        }
    }

    #[inline(never)]
    fn leave_with_result(&mut self, stack: u64, time: u64, space: &mut SpaceState, catalog: &Catalog) {
        self.tracker.leave(stack, time, &mut space.suspended, |tracker, id| {
            let plan = catalog.capture(id).and_then(|capture| capture.result.as_ref());
            if plan.and_then(|plan| plan.result(self.snapshot.recipe, &self.snapshot.bytes, &mut self.values)).is_some()
            {
                tracker.emit(time, Event::Result(&self.values));
            }
        });
        self.snapshot.clear();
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
    ) -> Option<usize> {
        let value = unit.value();
        match unit.kind() {
            kind::PADDING => return Some(value as usize),
            kind::OPENED => {
                // Events are dropped only between segments, and values must not pass to another call across the gap.
                if self.block.header().dropped.load(Relaxed) != 0 {
                    self.snapshot.clear();
                }
            }
            SNAPSHOT => {
                self.snapshot.clear();
                self.snapshot.recipe = value as u32;
                self.snapshot.bytes.extend_from_slice(Snapshot::body(rest));
                return Some(8 + self.snapshot.bytes.len());
            }
            OUTPUT => {
                let text = rest.get(..value as u32 as usize).unwrap_or(rest);
                catalog.outputs_seen |= 1u32.wrapping_shl((value >> 32) as u32);
                self.tracker.emit(time, Event::Output { descriptor: (value >> 32) as u8, text });
                return Some(text.len());
            }
            LEAVING => self.tracker.leaving = Some(value),
            KEEPING => self.tracker.is_keeping = true,
            kind @ (JUMPED | SWITCHED) => {
                let kind = if self.tracker.is_keeping { SWITCHED } else { kind };
                let value = above_its_callees(value);
                let is_known =
                    space.suspended.near(value).is_some() || (kind == JUMPED && self.tracker.is_unwinding(value));
                if !is_known && !std::mem::replace(&mut self.others_are_read, true) {
                    return None;
                }
                self.others_are_read = false;
                self.tracker.arrive(value, kind == SWITCHED, time, &mut space.suspended);
            }
            HOOK_ARGUMENT => self.hook = unit,
            HOOK => _ = self.hook_called(above_its_callees(value), time, space, catalog),
            _ => self.garbled += 1,
        }
        Some(0)
    }

    #[inline(never)]
    fn pass_mark(&mut self, id: Id, stack: u64, time: u64, space: &mut SpaceState, catalog: &mut Catalog) {
        match catalog.mark(id) {
            Some(Mark::Start { function, host }) => {
                let Some(number) = catalog.number(function, &space.modules) else { return };
                self.calls += 1;
                self.tracker.enter_inlined(
                    Frame { stack, id, number, origin: Origin::hook(host) },
                    host,
                    time,
                    &mut space.suspended,
                );
            }
            Some(Mark::End { start }) => self.tracker.leave_inlined(start, stack, time),
            None => {}
        }
    }

    fn hook_called(&mut self, stack: u64, time: u64, space: &mut SpaceState, catalog: &mut Catalog) -> Option<()> {
        let (address, argument) = (self.hook.value(), self.hook.ticks() as u32);
        let id = (*space.hooked.entry(address).or_insert_with(|| {
            space.modules.locate(TargetAddress(address)).map(|(module, address)| catalog.find(module, address))
        }))?;
        // A function with values has sites of its own.
        if id == argument >> 1 && catalog.capture(id).is_some() {
            return None;
        }
        if argument & 1 == 0 {
            self.calls += 1;
            catalog.note_inlined(id, argument >> 1);
            let frame =
                Frame { stack, id, number: catalog.number(id, &space.modules)?, origin: Origin::hook(argument >> 1) };
            self.tracker.enter_hook(frame, time, &mut space.suspended);
        } else {
            self.tracker.leave_hook(id, time);
        }
        Some(())
    }

    pub fn flush(&mut self, catalog: &mut Catalog) {
        if self.tracker.events == 0 {
            return;
        }
        let (chunk, events) = (self.tracker.encoder.take_chunk(), std::mem::take(&mut self.tracker.events));
        let (chunk, events) = match &mut self.sifting {
            Some(sifting) => catalog.filtering.sift(chunk, events, sifting),
            None => (chunk, events),
        };
        if events > 0 {
            catalog.recorder.events(chunk, events);
        }
    }

    /// Gives the calls that it has recorded, and how many of its events made no sense.
    pub fn finish(mut self, end: Event<'_>, catalog: &mut Catalog, now_ns: u64) -> (u64, u64) {
        self.tracker.emit(now_ns, end);
        self.tracker.pop_to(0, Leave::Unfinished, now_ns);
        self.flush(catalog);
        log::debug!("a thread has reported {} calls", self.calls);
        (self.sifting.map_or(self.calls, |sifting| sifting.calls), self.garbled + self.tracker.encoder.refused())
    }
}
