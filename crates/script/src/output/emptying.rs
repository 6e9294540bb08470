//! `clear` and `zero`, while the target goes on adding to the map.
//!
//! Two things could lose an update. One may come between `print` and `clear`: so what was printed is subtracted, and
//! what remains stays. And a thread may have found a key's slot, and add to it only after the key is gone:
//!
//! ```text
//! thread    sets `updating`, finds the slot ······························· adds, resets `updating`
//! informer                                   subtracts, retires the slot                             moves, reuses
//! ```
//!
//! So the slot is only retired. What turns up in it is moved to the map, and it is used again once each thread has been
//! seen outside an update. informer never waits for that, since the thread may be stopped.

use std::sync::atomic::Ordering::SeqCst;

use routine::maps::{Map, Memory, Retired, Shape, Table};
use rustc_hash::FxHashSet;

use super::value::word;
use super::{Storage, Summary, View};

/// The bytes of each key and value.
pub(super) type Entries = Vec<(Vec<u8>, Vec<u8>)>;

/// A shared map.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub view: &'a View,
    pub map: &'a Map,
    pub table: Table<'a>,
    pub region: Memory<'a>,
}

impl Subject<'_> {
    fn is_plain_cell(&self) -> bool {
        matches!((&self.view.storage, &self.view.summary), (Storage::Cell, Summary::Plain(_)))
    }

    fn value_of(&self, key: &[u8]) -> Option<usize> {
        match self.view.storage {
            Storage::Keyed(_) => self.table.lookup(key),
            _ => Some(self.table.cell() + if self.is_plain_cell() { 8 } else { 0 }),
        }
    }

    fn is_extreme(&self, index: usize) -> bool {
        index == 1 && matches!(self.view.summary, Summary::Extreme { .. })
    }

    fn subtract(&self, value: usize, taken: &[u8]) {
        // A count that has shrunk is that of a key which was deleted or evicted, and has come back.
        let only_grows = !matches!(self.view.summary, Summary::Plain(_)) || self.map.shape == Shape::EVICTING_HASH;
        if only_grows && self.region.get(value) < word(taken, 0) {
            return;
        }
        for (index, amount) in (0..taken.len() / 8).map(|index| (index, word(taken, index))) {
            match self.is_extreme(index) {
                _ if amount == 0 => 0,
                true => self.region.change(value + 8 * index, |now| if now == amount { 0 } else { now }),
                false => self.region.add(value + 8 * index, amount.wrapping_neg()),
            };
        }
    }

    fn is_zero(&self, value: usize) -> bool {
        (0..self.map.value_size as usize).step_by(8).all(|offset| self.region.get(value + offset) == 0)
    }

    /// Moves what a retired slot holds to its key. If the map has no room, that counts the loss.
    fn rescue(&self, key: &[u8], slot: &Retired) {
        if self.is_zero(slot.value) {
            return;
        }
        let value = self.table.entry(key, &[]).map(|(value, _)| value);
        for index in 0..self.map.value_size as usize / 8 {
            let amount = self.region.word(slot.value + 8 * index).swap(0, SeqCst);
            match value.map(|value| value + 8 * index) {
                Some(place) if self.is_extreme(index) => self.region.change(place, |now| now.max(amount)),
                Some(place) => self.region.add(place, amount),
                None => 0,
            };
        }
    }
}

/// The state of one map.
#[derive(Default)]
pub(super) struct Emptying {
    retired: Vec<(Vec<u8>, Retired)>,
    /// The threads that may still write to those slots. `None` until they have been looked at.
    awaited: Option<Vec<i32>>,
    /// Keys that were cleared, and wait for their turn to be retired. Too many retired slots would fill their groups.
    cleared: FxHashSet<Vec<u8>>,
}

impl Emptying {
    /// Takes these entries out of the map, and leaves whatever has come since they were read.
    pub fn take(&mut self, subject: Subject, entries: &Entries, keep_keys: bool) {
        let Subject { view, table, region, .. } = subject;
        for (key, taken) in entries {
            let Some(value) = subject.value_of(key) else { continue };
            if !view.accumulates && region.read(value, taken.len()) != *taken {
                continue;
            }
            if subject.is_plain_cell() && !keep_keys {
                region.set(table.cell(), 0);
            }
            match view.storage {
                _ if view.accumulates => subject.subtract(value, taken),
                Storage::Keyed(_) if !keep_keys => _ = table.delete(key),
                _ => region.zero(value, taken.len()),
            }
        }
        if view.accumulates && !keep_keys && matches!(view.storage, Storage::Keyed(_)) {
            let empty = table.entries().into_iter().filter(|(_, value)| subject.is_zero(*value));
            self.cleared = empty.map(|(key, _)| key).collect();
            self.retire_cleared(subject);
        }
    }

    fn retire_cleared(&mut self, subject: Subject) {
        if self.retired.is_empty() {
            let is_empty = |key: &Vec<u8>| subject.table.lookup(key).is_some_and(|value| subject.is_zero(value));
            let retire = |key: Vec<u8>| subject.table.retire(&key).map(|slot| (key, slot));
            (self.retired, self.awaited) = (self.cleared.drain().filter(is_empty).filter_map(retire).collect(), None);
        }
    }

    /// Whether an entry is in the map only because it is yet to be retired.
    pub fn is_gone(&self, key: &[u8], value: &[u8]) -> bool {
        self.cleared.contains(key) && value.iter().all(|&byte| byte == 0)
    }

    pub fn is_settled(&self) -> bool {
        self.retired.is_empty()
    }

    /// `updating` lists the threads that were in an update at some moment since the last call of either method.
    pub fn settle(&mut self, subject: Subject, updating: &[i32]) {
        let awaited = self.awaited.get_or_insert_with(|| updating.into());
        awaited.retain(|thread| updating.contains(thread));
        self.retired.iter().for_each(|(key, slot)| subject.rescue(key, slot));
        if awaited.is_empty() {
            self.retired.drain(..).for_each(|(_, slot)| subject.table.reuse(&slot));
            self.retire_cleared(subject);
        }
    }
}
