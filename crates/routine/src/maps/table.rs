//! Arrays, and a hash table that needs no lock. The emitter's `table` module writes the same protocol as machine code.
//!
//! A key's hash picks a *group* of slots. A group has two words. The first holds a bit for each live slot, and above
//! them a version. The second holds a bit for each slot that is claimed. A writer claims a slot, fills it, and
//! publishes it by a compare-and-swap of the first word, which fails if the group has changed since it was searched.
//! So no key is ever present twice, and a writer that dies costs one slot.
//!
//! The groups' first slots lie together, then their second slots, and so on: a table touches few of its pages.

use std::sync::atomic::Ordering::SeqCst;

use super::{Map, Memory, Shape};

/// How often a writer tries again while others change the same group, before it counts the update as lost.
pub(crate) const ATTEMPTS: u32 = 16;
pub(crate) const VERSION: u64 = 1 << 16;
/// The words of a long key are taken this many at a time.
pub(crate) const BLOCK: usize = 8;
pub(crate) const MIX: u64 = 0x9e37_79b9_7f4a_7c15;
pub(crate) const FOLD: u64 = 0xd6e8_feb8_6659_fd93;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub start: usize,
    pub shape: Shape,
    pub key_size: usize,
    pub value_size: usize,
    pub capacity: usize,
    pub groups: usize,
}

impl Geometry {
    /// Offsets from the start: how many keys there are, how many updates were lost, and the groups.
    pub const LENGTH: usize = 0;
    pub const LOST: usize = 8;
    pub const GROUPS: usize = 64;
    /// A slot holds the hash, the key and the value.
    pub const KEY: usize = 8;

    pub fn new(map: &Map, start: usize) -> Self {
        let [key_size, value_size, capacity, groups] =
            [map.key_size, map.value_size, map.capacity, map.groups()].map(|number| number as usize);
        Self { start, shape: map.shape, key_size, value_size, capacity, groups }
    }

    pub fn width(&self) -> usize {
        if let Shape::Hash { width, .. } = self.shape { width as usize } else { 0 }
    }

    /// The offset of the value in a slot.
    pub fn value(&self) -> usize {
        if self.shape == Shape::Array { 0 } else { Self::KEY + self.key_size.next_multiple_of(8) }
    }

    pub fn slot_size(&self) -> usize {
        self.value() + self.value_size.next_multiple_of(8)
    }

    pub fn slots(&self) -> usize {
        self.start + if self.shape == Shape::Array { 0 } else { Self::GROUPS + 16 * self.groups }
    }

    /// The distance from one slot of a group to its next.
    pub fn plane(&self) -> usize {
        self.groups.saturating_mul(self.slot_size())
    }

    pub fn size(&self) -> u64 {
        let size = match self.shape {
            Shape::Array => self.capacity.saturating_mul(self.slot_size()),
            Shape::Hash { .. } => self.plane().saturating_mul(self.width()).saturating_add(self.slots() - self.start),
            Shape::Ring => 0,
        };
        size as u64
    }
}

fn hash(key: &[u8]) -> u64 {
    let word = |part: &[u8]| part.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let fold = |hash: u64, part: &[u8]| {
        let product = u128::from(hash ^ MIX) * u128::from(FOLD);
        product as u64 ^ (product >> 64) as u64 ^ word(part)
    };
    let (first, rest) = key.split_at(key.len().min(8));
    let (blocks, rest) = rest.as_chunks::<{ 8 * BLOCK }>();
    // Most of a string's room is zeros. Blocks of those are passed over, so the others count with their places.
    let blocks = (1..).step_by(BLOCK).zip(blocks).filter(|(_, block)| block.iter().any(|&byte| byte != 0));
    let folded = blocks.fold(word(first), |hash, (place, block)| block.chunks(8).fold(hash.wrapping_add(place), fold));
    let folded = rest.chunks(8).fold(folded, fold);
    let mixed = folded.wrapping_mul(MIX);
    (mixed ^ mixed >> 32).wrapping_mul(MIX)
}

/// A map in memory. Its methods give offsets in that memory.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub(super) memory: Memory<'a>,
    pub(super) geometry: Geometry,
}

/// A slot that holds no key any more, and that no other key may take yet.
pub struct Retired {
    group: usize,
    way: usize,
    pub value: usize,
}

enum Search {
    Found(usize),
    Absent,
    /// The hash is there with another key: the slot is being reused.
    Mismatch,
}

impl Table<'_> {
    /// The offset of an array's first value.
    pub fn cell(&self) -> usize {
        self.geometry.slots()
    }

    /// The offset of the count of updates that a hash map had no room for.
    pub fn lost(&self) -> usize {
        self.geometry.start + Geometry::LOST
    }

    pub fn length(&self) -> u64 {
        self.memory.get(self.geometry.start + Geometry::LENGTH)
    }

    pub fn lookup(&self, key: &[u8]) -> Option<usize> {
        if self.geometry.shape == Shape::Array {
            let index = u32::from_le_bytes(key.try_into().ok()?) as usize;
            return (index < self.geometry.capacity).then(|| self.slot(index, 0));
        }
        let (hash, group) = self.locate(key);
        match self.search(hash, group, self.memory.get(self.control(group)), key) {
            Search::Found(way) => Some(self.slot(group, way) + self.geometry.value()),
            _ => None,
        }
    }

    /// The key's value and whether it is new. A new one starts with `initial`, and zeros after that.
    pub fn entry(&self, key: &[u8], initial: &[u8]) -> Option<(usize, bool)> {
        if self.geometry.shape == Shape::Array {
            return self.lookup(key).map(|value| (value, false));
        }
        let (hash, group) = self.locate(key);
        let control = self.memory.word(self.control(group));
        let (mut mine, mut found, mut attempts) = (None, None, ATTEMPTS as i32);
        while attempts > 0 && found.is_none() {
            let mut seen = control.load(SeqCst);
            match self.search(hash, group, seen, key) {
                Search::Found(way) => found = Some((self.slot(group, way) + self.geometry.value(), false)),
                Search::Mismatch => attempts -= ATTEMPTS as i32 / 2,
                Search::Absent => {
                    let Some(way) = mine.or_else(|| self.claim(group, &mut seen)) else { break };
                    let slot = self.slot(group, way);
                    if mine.replace(way).is_none() {
                        self.memory.zero(slot, self.geometry.slot_size());
                        self.memory.set(slot, hash);
                        self.memory.write(slot + Geometry::KEY, key);
                        self.memory.write(slot + self.geometry.value(), initial);
                    }
                    if control.compare_exchange(seen, seen.wrapping_add(VERSION) | 1 << way, SeqCst, SeqCst).is_ok() {
                        return Some((slot + self.geometry.value(), true));
                    }
                    attempts -= 1;
                }
            }
        }
        mine.into_iter().for_each(|way| self.release(group, way));
        if found.is_none() {
            self.memory.add(self.lost(), 1);
        }
        found
    }

    pub fn delete(&self, key: &[u8]) -> bool {
        self.retire(key).map(|slot| self.reuse(&slot)).is_some()
    }

    /// Takes a key out, and keeps its slot for a writer that has found it and is yet to write.
    pub fn retire(&self, key: &[u8]) -> Option<Retired> {
        let (hash, group) = self.locate(key);
        for _ in 0..ATTEMPTS {
            let seen = self.memory.get(self.control(group));
            let Search::Found(way) = self.search(hash, group, seen, key) else { return None };
            if self.unpublish(group, seen, way) {
                self.memory.add(self.geometry.start + Geometry::LENGTH, u64::MAX);
                return Some(Retired { group, way, value: self.slot(group, way) + self.geometry.value() });
            }
        }
        self.memory.add(self.lost(), 1);
        None
    }

    pub fn reuse(&self, slot: &Retired) {
        self.unclaim(slot.group, slot.way);
    }

    /// Each key, and the offset of its value.
    pub fn entries(&self) -> Vec<(Vec<u8>, usize)> {
        let geometry = &self.geometry;
        if geometry.shape == Shape::Array {
            return (0..geometry.capacity).map(|at| ((at as u32).to_le_bytes().into(), self.slot(at, 0))).collect();
        }
        let mut entries = Vec::new();
        for group in 0..if self.length() == 0 { 0 } else { geometry.groups } {
            for way in self.live(self.memory.get(self.control(group))) {
                let slot = self.slot(group, way);
                entries.push((self.memory.read(slot + Geometry::KEY, geometry.key_size), slot + geometry.value()));
            }
        }
        entries
    }

    fn locate(&self, key: &[u8]) -> (u64, usize) {
        let hash = hash(key);
        (hash, (hash >> (64 - self.geometry.groups.ilog2())) as usize)
    }

    fn control(&self, group: usize) -> usize {
        self.geometry.start + Geometry::GROUPS + 16 * group
    }

    fn slot(&self, group: usize, way: usize) -> usize {
        self.geometry.slots() + way * self.geometry.plane() + group * self.geometry.slot_size()
    }

    fn live(&self, control: u64) -> impl Iterator<Item = usize> {
        (0..self.geometry.width())
            .take_while(move |way| (control % VERSION) >> way != 0)
            .filter(move |way| control >> way & 1 != 0)
    }

    fn search(&self, hash: u64, group: usize, control: u64, key: &[u8]) -> Search {
        match self.live(control).find(|&way| self.memory.get(self.slot(group, way)) == hash) {
            Some(way) if self.memory.read(self.slot(group, way) + Geometry::KEY, key.len()) == key => {
                Search::Found(way)
            }
            Some(_) => Search::Mismatch,
            None => Search::Absent,
        }
    }

    fn claim(&self, group: usize, seen: &mut u64) -> Option<usize> {
        let length = self.geometry.start + Geometry::LENGTH;
        let mut room = self.memory.add(length, 1) < self.geometry.capacity as u64;
        if !room && matches!(self.geometry.shape, Shape::Hash { evicts: true, .. }) {
            if let Some(victim) = self.live(*seen).next().filter(|&victim| self.remove(group, *seen, victim)) {
                *seen &= !(1 << victim);
            }
            room = true;
        }
        let claims = self.memory.word(self.control(group) + 8);
        let way = (0..self.geometry.width()).find(|way| room && claims.fetch_or(1 << way, SeqCst) >> way & 1 == 0);
        if way.is_none() {
            self.memory.add(length, u64::MAX);
        }
        way
    }

    fn unpublish(&self, group: usize, seen: u64, way: usize) -> bool {
        self.memory.word(self.control(group)).compare_exchange(seen, seen & !(1 << way), SeqCst, SeqCst).is_ok()
    }

    fn remove(&self, group: usize, seen: u64, way: usize) -> bool {
        let removed = self.unpublish(group, seen, way);
        if removed {
            self.release(group, way);
        }
        removed
    }

    fn unclaim(&self, group: usize, way: usize) {
        self.memory.word(self.control(group) + 8).fetch_and(!(1 << way), SeqCst);
    }

    fn release(&self, group: usize, way: usize) {
        self.unclaim(group, way);
        self.memory.add(self.geometry.start + Geometry::LENGTH, u64::MAX);
    }
}
