//! Reads the threads' rings in the order of the clock, and applies each event.
//!
//! An event is in its ring before anything that depends on it takes its own time. So all events up to a moment that
//! has passed can be applied in order, without waiting for threads that are silent.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use runtime::heap::{Action, Shape, Tail, filter_slot, record};
use runtime::ring::{UNIT, Unit, kind};
use supervise::Pid;

use super::allocators::empties_thread_cache;
use super::space::{ALLOCATOR, FAMILY_SHIFT, Held, Space};
use super::stacks::{EMPTY, StackId, UNKNOWN_PLACE};
use super::{Books, Heap, LoggedCall};
use crate::clock::Clock;
use crate::engine::{Block, SpaceId};
use crate::session::Log;

/// More than a processor may reorder a reading of the clock.
const SETTLING_NS: u64 = 1000;

pub(super) struct Thread {
    pub tid: Pid,
    pub space: SpaceId,
    pub block: Rc<Block>,
    pub is_exiting: bool,
    /// The stack pointer at its call of `exit`.
    pub exit_stack: Option<u64>,
    /// The last stack and each of its callers', outermost first.
    stack: Vec<StackId>,
    last_acquired: u64,
    /// What the open `realloc` has released, with its key.
    released: Option<(u64, Held)>,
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
                        time_ns: clock.ns_at(unit.ticks()),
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
    /// Applies every event up to now, and all of those of the thread that has `ended`.
    pub(super) fn catch_up(&mut self, ended: Option<Pid>, log: &mut Log) {
        let now = supervise::arch::ticks();
        log.clock.refresh();
        let (clock, until_ns) = (log.clock, log.clock.ns_at(now).saturating_sub(SETTLING_NS));
        let mut threads: Vec<_> = self.threads.values_mut().filter(|thread| thread.block.backlog() > 0).collect();
        let blocks: Vec<_> = threads.iter().map(|thread| thread.block.clone()).collect();
        let mut readers: Vec<_> = blocks.iter().map(|block| Reader { block, units: &[], read: 0 }).collect();
        let mut turns: BinaryHeap<_> = (0..readers.len()).map(|index| Reverse((0, index))).collect();
        while let Some(Reverse((_, index))) = turns.pop() {
            let (thread, reader) = (&mut *threads[index], &mut readers[index]);
            let Some(space) = self.spaces.get_mut(&thread.space) else { continue };
            if thread.block.header().dropped.load(Relaxed) != 0 {
                (space.has_unseen_blocks, self.books.has_gaps) = (true, true);
            }
            let last_ns = if ended == Some(thread.tid) { u64::MAX } else { until_ns };
            let turn_ends_ns = turns.peek().map_or(u64::MAX, |Reverse((time_ns, _))| *time_ns);
            while let Some(event) = reader.peek(&clock).filter(|event| event.time_ns <= last_ns) {
                if event.time_ns > turn_ends_ns {
                    turns.push(Reverse((event.time_ns, index)));
                    break;
                }
                reader.read += 2 + event.more.len().div_ceil(2);
                self.books.ledger.advance_to(event.time_ns);
                thread.apply(&event, space, &mut self.books, log);
            }
        }
        readers.iter_mut().for_each(Reader::finish);
    }
}

fn key(address: u64, family: u32) -> u64 {
    address | u64::from(family) << FAMILY_SHIFT
}

impl Books {
    /// Changes the count of live samples by 1 or -1.
    pub(super) fn count_sample(&self, key: u64, change: i64) {
        if let Some(tables) = self.tables.as_ref().filter(|_| self.sample.is_some()) {
            tables.region.words()[filter_slot(key)].fetch_add(change as u64, Relaxed);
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
            last_acquired: 0,
            released,
            unmapped,
        }
    }

    #[inline(always)]
    fn apply(&mut self, event: &Event<'_>, space: &mut Space, books: &mut Books, log: &mut Log) {
        match event.kind {
            record::ACQUIRED => self.acquired(event, space, books),
            record::RELEASED => self.released(event, space, books),
            _ => self.apply_rare(event, space, books, log),
        }
    }

    #[inline(always)]
    fn held(&mut self, event: &Event<'_>, space: &mut Space, books: &mut Books) -> Held {
        if event.tail.shape().is_nested() {
            return Held { size: event.word, stack: EMPTY, owner: ALLOCATOR };
        }
        self.stack.truncate(event.tail.kept());
        let mut stack = self.stack.last().copied().unwrap_or(EMPTY);
        for return_address in event.more {
            stack = space.extend_stack(stack, u64::from_ne_bytes(*return_address), &mut books.stacks);
            self.stack.push(stack);
        }
        Held { size: event.word, stack, owner: space.number }
    }

    #[inline(always)]
    fn acquired(&mut self, event: &Event<'_>, space: &mut Space, books: &mut Books) {
        let (key, block) = (key(event.address, event.tail.shape().family()), self.held(event, space, books));
        // A pool that is reset hands an address out again without a release.
        if let Some(former) = space.blocks.insert(key, block).filter(|former| former.owner == space.number) {
            books.ledger.freed(former.stack, former.size, false);
            books.count_sample(key, -1);
        }
        if block.owner == space.number {
            books.ledger.allocated(block.stack, block.size, event.time_ns);
            (self.last_acquired, self.released) = (key, None);
        }
    }

    #[inline(always)]
    fn released(&mut self, event: &Event<'_>, space: &mut Space, books: &mut Books) {
        let shape = event.tail.shape();
        let mut key = key(event.address, shape.family());
        let block = space.blocks.remove(&key).or_else(|| self.released_unknown(&mut key, event, space, books));
        if shape.size() != 0 && !shape.is_nested() {
            self.released = block.map(|block| (key, block));
        }
        let Some(block) = block else { return };
        space.remember_freed(key, block.stack);
        if block.owner == space.number {
            books.ledger.freed(block.stack, block.size, key == self.last_acquired && books.sample.is_none());
            books.count_sample(key, -1);
        }
    }

    /// A pool that only passes calls on shares its blocks with the heap. Anything else is the program's mistake.
    #[cold]
    fn released_unknown(
        &self,
        found: &mut u64,
        event: &Event<'_>,
        space: &mut Space,
        books: &mut Books,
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
        let is_sure = !space.has_unseen_blocks || (freed_before.is_some() && !books.has_gaps);
        if books.sample.is_none() && is_sure && !empties_thread_cache(&space.modules, event.word) {
            let place = books.stacks.place_at(&space.modules, event.word).unwrap_or(UNKNOWN_PLACE);
            books.ledger.bad_free(place, freed_before);
        }
        None
    }

    #[inline(never)]
    fn apply_rare(&mut self, event: &Event<'_>, space: &mut Space, books: &mut Books, log: &mut Log) {
        match event.kind {
            record::RESTORED => {
                if let Some((key, block)) = self.released.take().filter(|(key, _)| key << 16 == event.address << 16) {
                    space.blocks.insert(key, block);
                    if block.owner == space.number {
                        books.ledger.revived(block.stack, block.size, event.time_ns);
                        books.count_sample(key, 1);
                    }
                }
            }
            record::MAPPED => {
                let mapping = self.held(event, space, books);
                space.map(event.address, mapping);
            }
            record::UNMAPPED => self.unmapped = space.unmap(event.address, event.word),
            record::REMAPPED => match self.unmapped {
                Some(mapping) => space.map(event.address, Held { size: event.word, ..mapping }),
                None => _ = space.unmap(event.address, event.word),
            },
            record::FRAMES => _ = self.held(event, space, books),
            record::EXITING => self.exit_stack = Some(event.address),
            record::CALLED => _ = self.log_call(event, space, books),
            _ => {
                log.lost_events += 1;
                let signature = books.allocators.signatures.get(event.tail.shape().name());
                let name = signature.map_or("an allocator", |signature| &signature.name);
                log.notice(format!("Some calls of {name} were not seen to return, so what they allocated is missing."));
            }
        }
    }

    fn log_call(&self, event: &Event<'_>, space: &Space, books: &mut Books) -> Option<()> {
        let shape = event.tail.shape();
        let signature = books.allocators.signatures.get(shape.name())?;
        let is_for_mappings = matches!(shape.action(), Action::Map | Action::Unmap | Action::Remap);
        let show = |(number, word): (usize, &[u8; 8])| match u64::from_ne_bytes(*word) {
            value if number == shape.size() || number == shape.count() => value.to_string(),
            value if is_for_mappings && number == 4 => format!("{:#x}", value as u32),
            value if number == shape.released() || value > u32::MAX.into() => format!("{value:#x}"),
            value => value.to_string(),
        };
        let arguments: Vec<_> = (1..).zip(event.more).take(signature.arguments).map(show).collect();
        let result = match shape.action() {
            Action::Map | Action::Remap if event.address == (1 << FAMILY_SHIFT) - 1 => " -> MAP_FAILED".into(),
            Action::Unmap => String::new(),
            _ if is_for_mappings || shape.size() != 0 => format!(" -> {:#x}", event.address),
            _ => String::new(),
        };
        let call = format!("{}({}){result}", signature.name, arguments.join(", "));
        let place = books.stacks.place_at(&space.modules, event.word).unwrap_or(UNKNOWN_PLACE);
        let caller = books.stacks.places().get(place as usize)?.frames.first();
        books.call_log.as_mut()?.call(&LoggedCall { thread: self.tid, call, caller });
        Some(())
    }
}
