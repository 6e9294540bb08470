//! Reads the threads' rings in the order of the clock, and applies each event.
//!
//! An event is in its ring before anything that depends on it takes its own time. So all events up to a moment that
//! has passed can be applied in order, without waiting for threads that are silent.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use abi::heap::{Action, Shape, Tail, filter_slot, record};
use abi::ring::{UNIT, Unit, kind};
use engine::clock::Clock;
use engine::{Block, SpaceId};
use model::{ReturnAddress, TargetAddress};
use supervise::Pid;

use super::allocators::empties_thread_cache;
use super::arenas::{Arena, Effect};
use super::known::Tells;
use super::scripts::{News, Script};
use super::space::{ALLOCATOR, FAMILY_SHIFT, Fate, Held, OLDER, Path, Space};
use super::stacks::{EMPTY, StackId, UNKNOWN_PLACE};
use super::{Accounting, Heap, LoggedCall};

/// More than a processor may reorder a reading of the clock.
const SETTLING_NS: u64 = 1000;

pub(super) struct Thread {
    pub tid: Pid,
    /// Events since its space was last scanned.
    pub events_since_look: u64,
    pub space: SpaceId,
    pub block: Rc<Block>,
    pub is_exiting: bool,
    /// The stack pointer at its call of `exit`.
    pub exit_stack: Option<u64>,
    /// The last stack and each of its callers', outermost first.
    stack: Vec<Path>,
    script: Script,
    /// How often it has called `__lsan_disable`, less `__lsan_enable`.
    pub unjudged: u32,
    last_acquired: u64,
    /// What the open `realloc` has released, with its key.
    pub released: Option<(u64, Held)>,
    /// Where its plain calls take their blocks from, and where its next block comes from.
    usual_arena: Arena,
    next_arena: Arena,
    /// The key and the arena of the last block that it has released from one.
    left_arena: (u64, Arena),
    unmapped: Option<Held>,
}

struct Event<'a> {
    kind: u32,
    address: u64,
    time_ns: u64,
    word: u64,
    tail: Tail,
    more: &'a [[u8; 8]],
}

struct Reader<'a> {
    block: &'a Block,
    units: &'a [[u8; UNIT]],
    read: usize,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    fn peek(&mut self, clock: &Clock) -> Option<Event<'a>> {
        loop {
            let Some(unit) = self.units.get(self.read).map(Unit::from_bytes) else {
                self.finish();
                self.units = self.block.unread();
                self.units.first()?;
                continue;
            };
            match (unit.kind(), self.units[self.read + 1..].as_flattened().as_chunks().0) {
                (kind::PADDING, _) => self.read += 1 + (unit.value() as usize).div_ceil(UNIT),
                (kind @ kind::FIRST_TOOL_KIND.., [word, tail, rest @ ..]) => {
                    let (word, tail) = (u64::from_ne_bytes(*word), Tail(u64::from_ne_bytes(*tail)));
                    let more = rest.get(..tail.words()).unwrap_or(rest);
                    return Some(Event {
                        kind,
                        address: unit.value(),
                        time_ns: if record::has_no_time(kind) { 0 } else { clock.ns_at(unit.ticks()) },
                        word,
                        tail,
                        more,
                    });
                }
                _ => self.read += 1,
            }
        }
    }

    fn finish(&mut self) {
        if self.read > 0 {
            self.block.consume(self.read.min(self.units.len()));
        }
        (self.units, self.read) = (&[], 0);
    }
}

impl Heap {
    /// Applies every event up to now, and all of those of the threads that are `stopped`.
    pub(super) fn catch_up(&mut self, stopped: &[Pid]) {
        let now = self.clock.ticks();
        self.clock.refresh();
        let (clock, now_ns) = (self.clock, self.clock.ns_at(now));
        let until_ns = now_ns.saturating_sub(SETTLING_NS);
        let mut threads: Vec<_> =
            self.threads.values_mut().chain(&mut self.ended).filter(|it| it.block.backlog() > 0).collect();
        let blocks: Vec<_> = threads.iter().map(|thread| thread.block.clone()).collect();
        let mut readers: Vec<_> = blocks.iter().map(|block| Reader { block, units: &[], read: 0 }).collect();
        let mut turns: BinaryHeap<_> = (0..readers.len()).map(|index| Reverse((0, index))).collect();
        while let Some(Reverse((_, index))) = turns.pop() {
            let (thread, reader) = (&mut *threads[index], &mut readers[index]);
            let Some(space) = self.spaces.get_mut(&thread.space) else { continue };
            if thread.block.header().dropped.load(Relaxed) != 0 {
                space.has_dropped_events = true;
            }
            let last_ns = if stopped.contains(&thread.tid) { u64::MAX } else { until_ns };
            let turn_ends_ns = turns.peek().map_or(u64::MAX, |Reverse((time_ns, _))| *time_ns);
            while let Some(mut event) = reader.peek(&clock).filter(|event| event.time_ns <= last_ns) {
                if event.time_ns > turn_ends_ns {
                    turns.push(Reverse((event.time_ns, index)));
                    break;
                }
                reader.read += 2 + event.more.len().div_ceil(2);
                // A thread that has forbidden itself the clock leaves one event with any time at all.
                event.time_ns = event.time_ns.min(now_ns);
                self.accounting.ledger.advance_to(event.time_ns);
                thread.events_since_look += 1;
                thread.apply(&event, space, &mut self.accounting);
            }
        }
        readers.iter_mut().for_each(Reader::finish);
        self.accounting.ledger.advance_to(until_ns);
        self.accounting.ledger.settled_ns = now_ns;
        self.ended.retain(|thread| thread.block.backlog() > 0 && self.spaces.contains_key(&thread.space));
    }
}

fn key(address: u64, family: u32) -> u64 {
    address | u64::from(family) << FAMILY_SHIFT
}

impl Accounting {
    /// Changes the count of live samples by 1 or -1.
    pub(super) fn count_sample(&self, key: u64, change: i64) {
        if let Some(tables) = self.tables.as_ref().filter(|_| self.sample.is_some()) {
            tables.shared.region.words()[filter_slot(key)].fetch_add(change as u64, Relaxed);
        }
    }
}

impl Thread {
    pub fn new(tid: Pid, space: SpaceId, block: Rc<Block>) -> Self {
        let (exit_stack, released, unmapped) = (None, None, None);
        Self {
            tid,
            space,
            block,
            is_exiting: false,
            exit_stack,
            stack: Vec::new(),
            script: Script::default(),
            unjudged: 0,
            last_acquired: 0,
            released,
            unmapped,
            events_since_look: 0,
            usual_arena: 0,
            next_arena: 0,
            left_arena: (0, 0),
        }
    }

    #[inline(always)]
    fn apply(&mut self, event: &Event<'_>, space: &mut Space, accounting: &mut Accounting) {
        match event.kind {
            record::ACQUIRED => self.acquired(event, space, accounting),
            record::RELEASED => self.released(event, space, accounting),
            _ => self.apply_rare(event, space, accounting),
        }
    }

    #[inline(always)]
    fn held(&mut self, event: &Event<'_>, space: &mut Space, accounting: &mut Accounting) -> Held {
        let allocator = event.tail.shape().name() as u16;
        if event.tail.shape().is_nested() {
            return Held::new(event.word, EMPTY, ALLOCATOR, allocator);
        }
        Held::new(event.word, self.stack_of(event, space, accounting), space.number, allocator)
    }

    #[inline(always)]
    fn stack_of(&mut self, event: &Event<'_>, space: &mut Space, accounting: &mut Accounting) -> StackId {
        self.stack.truncate(event.tail.kept());
        let mut path = self.stack.last().copied().unwrap_or_default();
        self.stack.extend(event.more.iter().map(|return_address| {
            path = space.extend_path(path, u64::from_ne_bytes(*return_address), &mut accounting.stacks);
            path
        }));
        accounting.scripts.weave(path.stack, &self.script, &mut accounting.stacks)
    }

    #[inline(always)]
    fn acquired(&mut self, event: &Event<'_>, space: &mut Space, accounting: &mut Accounting) {
        let shape = event.tail.shape();
        let (key, mut block) = (key(event.address, shape.family()), self.held(event, space, accounting));
        if self.unjudged > 0 {
            block.fate = Fate::Ignored;
        }
        // A pool that is reset hands an address out again without a release.
        if let Some(former) = space.blocks.insert(key, block) {
            self.forget(key, former, false, space, accounting);
        }
        if block.owner == space.number {
            accounting.ledger.allocated(block.stack, block.size, event.time_ns);
            self.last_acquired = key;
            if space.older_freed_ns.is_some() && space.takes_older_place(key) {
                accounting.ledger.history.turnover.entry(block.stack).or_default().reuses += 1;
            }
            if self.next_arena != 0 || self.left_arena.0 == key {
                self.add_to_arena(key, shape.released() != 0, space);
            }
            if shape.released() != 0 {
                self.released = None;
            }
        }
    }

    /// A block that is resized in place stays in its arena.
    #[cold]
    fn add_to_arena(&mut self, key: u64, is_resized: bool, space: &mut Space) {
        let arena = if is_resized && self.left_arena.0 == key { self.left_arena.1 } else { self.next_arena };
        (self.next_arena, self.left_arena) = (self.usual_arena, (0, 0));
        let is_in_arena = space.arenas.add(arena, key, space.is_midway);
        space.blocks.entry(key).and_modify(|block| block.is_in_arena = is_in_arena);
    }

    /// The block is no longer live.
    #[inline(always)]
    fn forget(&mut self, key: u64, block: Held, is_temporary: bool, space: &mut Space, accounting: &mut Accounting) {
        if block.is_in_arena {
            self.left_arena = (key, space.arenas.remove(key));
        }
        if block.owner == space.number {
            accounting.ledger.freed(block.stack, block.size, is_temporary);
            accounting.count_sample(key, -1);
        }
    }

    #[inline(always)]
    fn released(&mut self, event: &Event<'_>, space: &mut Space, accounting: &mut Accounting) {
        let shape = event.tail.shape();
        let mut key = key(event.address, shape.family());
        let has_stack = event.tail.kept() + event.tail.words() > 0;
        let stack = if has_stack { self.stack_of(event, space, accounting) } else { EMPTY };
        let block = space.blocks.remove(&key);
        let block = block.or_else(|| self.released_unknown(&mut key, stack, event, space, accounting));
        if shape.size() != 0 && !shape.is_nested() {
            self.released = block.map(|block| (key, block));
        }
        let Some(block) = block else { return };
        space.remember_freed(key, block.stack);
        self.forget(key, block, key == self.last_acquired && accounting.sample.is_none(), space, accounting);
    }

    /// A pool that only passes calls on shares its blocks with the heap. Anything else is the program's mistake.
    #[cold]
    fn released_unknown(
        &self,
        found: &mut u64,
        stack: StackId,
        event: &Event<'_>,
        space: &mut Space,
        accounting: &mut Accounting,
    ) -> Option<Held> {
        let shape = event.tail.shape();
        if shape.is_nested() {
            return None;
        }
        let freed_before = space.recently_freed(*found);
        let mut others = (1..Shape::MOST_FAMILIES).map(|family| key(event.address, family));
        if let Some(other) = others.find(|other| shape.family() == 0 && space.blocks.contains_key(other)) {
            *found = other;
            return space.blocks.remove(&other);
        }
        let is_sure = !space.has_unseen_blocks()
            || (freed_before.is_some() && !space.has_dropped_events && space.missed.is_empty());
        if accounting.sample.is_some() {
            return None;
        } else if space.is_midway && !is_sure {
            accounting.ledger.history.turnover.entry(stack).or_default().frees += 1;
            space.remember_freed(*found, OLDER);
            space.older_freed_ns = Some(event.time_ns);
        } else if is_sure
            && accounting.allocators.signatures.get(shape.name()).is_some_and(|it| it.kind.is_interpreters)
        {
            space.unknown_object_frees += 1;
        } else if is_sure && !empties_thread_cache(&space.modules, ReturnAddress(TargetAddress(event.word))) {
            let place = accounting
                .stacks
                .place_at(&space.modules, ReturnAddress(TargetAddress(event.word)))
                .unwrap_or(UNKNOWN_PLACE);
            accounting.ledger.bad_free(place, freed_before);
        }
        None
    }

    #[inline(never)]
    fn apply_rare(&mut self, event: &Event<'_>, space: &mut Space, accounting: &mut Accounting) {
        match event.kind {
            record::RESTORED => {
                if let Some((key, block)) = self.released.take().filter(|(key, _)| key << 16 == event.address << 16) {
                    space.blocks.insert(key, block);
                    self.add_to_arena(key, true, space);
                    if block.owner == space.number {
                        let was_temporary = key == self.last_acquired && accounting.sample.is_none();
                        accounting.ledger.restored(block.stack, block.size, was_temporary, event.time_ns);
                        accounting.count_sample(key, 1);
                    }
                }
            }
            record::MAPPED => {
                let mapping = self.held(event, space, accounting);
                space.map(event.address, mapping);
            }
            record::UNMAPPED => self.unmapped = space.unmap(event.address, event.word),
            record::REMAPPED => match self.unmapped {
                Some(mapping) => space.map(event.address, Held { size: event.word, ..mapping }),
                None => _ = space.unmap(event.address, event.word),
            },
            record::FRAMES => _ = self.held(event, space, accounting),
            record::EXITING => self.exit_stack = Some(event.address),
            record::CALLED => _ = self.log_call(event, space, accounting),
            record::GRANTED => _ = space.blocks.entry(event.address).and_modify(|block| block.grant(event.word)),
            record::IN_ARENA => self.next_arena = event.word,
            record::TOLD | record::NOTED => self.told(event, space, accounting),
            kind if record::has_no_time(kind) => {
                let (&Event { address, word, tail, more, .. }, Some(it)) = (event, &space.interpreter) else { return };
                let (news, Accounting { scripts, stacks, .. }) = (News { kind, address, word, tail, more }, accounting);
                self.script.learn(news, self.tid, &it.python, scripts, stacks);
                space.has_cut_stacks |= self.script.has_been_cut;
            }
            record::CONTROLLED => {
                let is_look_up = event.tail.shape().action() == Action::ControlLookUp;
                match space.arenas.controlled(event.word, event.more, is_look_up) {
                    Some(Effect::Dropped(arena)) => self.drop_arena(arena, space, accounting),
                    Some(Effect::Chosen(arena)) => (self.usual_arena, self.next_arena) = (arena, arena),
                    None => {}
                }
            }
            _ => *space.missed.entry(event.tail.shape().name()).or_default() += 1,
        }
    }

    fn told(&mut self, event: &Event<'_>, space: &mut Space, accounting: &mut Accounting) {
        let (argument, result) = (event.address, event.word);
        let signature = accounting.allocators.signatures.get(event.tail.shape().name());
        match signature.and_then(|signature| signature.kind.tells) {
            Some(Tells::UsableSize) => _ = space.blocks.entry(argument).and_modify(|block| block.grant(result)),
            Some(Tells::MakesHeap) => space.arenas.make(result),
            Some(Tells::ChoosesHeap) => (self.usual_arena, self.next_arena) = (argument, argument),
            Some(end @ (Tells::DestroysHeap | Tells::DeletesHeap)) => {
                if end == Tells::DestroysHeap {
                    self.drop_arena(argument, space, accounting);
                }
                space.arenas.dissolve(argument);
                if self.usual_arena == argument {
                    (self.usual_arena, self.next_arena) = (0, 0);
                }
            }
            Some(Tells::IgnoresBlock) => space.ignore_block_at(argument),
            Some(Tells::StopsJudging) => self.unjudged = self.unjudged.saturating_add(1),
            Some(Tells::ResumesJudging) => self.unjudged = self.unjudged.saturating_sub(1),
            Some(Tells::NamesRegion) => space.regions.name(argument, result),
            Some(Tells::GivesUpRegion) => space.regions.give_up(argument, result, space.has_mapped(argument)),
            None => {}
        }
    }

    fn drop_arena(&mut self, arena: Arena, space: &mut Space, accounting: &mut Accounting) {
        for key in space.arenas.dissolve(arena) {
            if let Some(block) = space.blocks.remove(&key) {
                space.remember_freed(key, block.stack);
                self.forget(key, block, false, space, accounting);
            }
        }
    }

    fn log_call(&self, event: &Event<'_>, space: &Space, accounting: &mut Accounting) -> Option<()> {
        let shape = event.tail.shape();
        let signature = accounting.allocators.signatures.get(shape.name())?;
        let is_for_mappings = matches!(shape.action(), Action::Map | Action::Unmap | Action::Remap);
        let show = |(number, word): (usize, &[u8; 8])| match u64::from_ne_bytes(*word) {
            value if number == shape.size() || number == shape.count() => value.to_string(),
            value if is_for_mappings && number == 4 => format!("{:#x}", value as u32),
            value if number == shape.released() || value > u32::MAX.into() => format!("{value:#x}"),
            value => value.to_string(),
        };
        let arguments: Vec<_> = (1..).zip(event.more).take(signature.kind.arguments).map(show).collect();
        let result = match shape.action() {
            Action::Map | Action::Remap if event.address == (1 << FAMILY_SHIFT) - 1 => " -> MAP_FAILED".into(),
            Action::Unmap => String::new(),
            _ if shape.acquires() => format!(" -> {:#x}", event.address),
            _ => String::new(),
        };
        let call = format!("{}({}){result}", signature.name, arguments.join(", "));
        let place = accounting
            .stacks
            .place_at(&space.modules, ReturnAddress(TargetAddress(event.word)))
            .unwrap_or(UNKNOWN_PLACE);
        let caller = accounting.stacks.places().get(place as usize)?.frames.first();
        accounting.call_log.as_mut()?.call(&LoggedCall { thread: self.tid, call, caller });
        Some(())
    }
}
