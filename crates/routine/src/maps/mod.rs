//! Maps, and the memory that routines share with informer.
//!
//! There are two stretches of memory: one *region* for all processes, and one *area* for each thread. Machine code in
//! the target and the Rust code here work on them at once, by the same protocols. None takes a lock, since a thread
//! may be killed at any instruction.

mod layout;
mod memory;
mod ring;
mod table;

use std::collections::BTreeMap;

use crate::MapId;

pub use layout::{Area, Clock, FILES, Ground, LISTED_SITES, Layout, MAX_RECORD, PRIVATE_RANGES, Region, Spare};
pub(crate) use layout::{PENDING_CALLS, Ring};
pub use memory::Memory;
pub use ring::RingReader;
pub(crate) use ring::{BUSY, DISCARDED, DONE};
pub(crate) use table::{ATTEMPTS, BLOCK, FOLD, Geometry, MIX, VERSION};
pub use table::{Retired, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Home {
    Shared,
    /// Each thread has its own, which it changes with plain stores.
    Thread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Array,
    /// `width` is how many keys may share a hash group. A full map that `evicts` drops a key of that group.
    Hash {
        width: u32,
        evicts: bool,
    },
    /// A channel in the one ring that carries all output.
    Ring,
}

impl Shape {
    /// With at least as many groups as keys, 13 keys meet in a group less than once in 10^10.
    pub const HASH: Self = Self::Hash { width: 12, evicts: false };
    pub const EVICTING_HASH: Self = Self::Hash { width: 12, evicts: true };
    /// May refuse a key before it is full.
    pub const CACHE: Self = Self::Hash { width: 4, evicts: false };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Map {
    pub name: String,
    pub home: Home,
    pub shape: Shape,
    pub key_size: u32,
    pub value_size: u32,
    /// Keys, elements or, for a ring, bytes. A ring that only informer's own routines write needs none.
    pub capacity: u32,
    pub read_only: bool,
    /// The first bytes of an array that is shared or read-only. The rest are zero.
    pub initial: Vec<u8>,
    /// For a thread's read-only array: by its offset, each word that points into another array's first value.
    pub pointers: BTreeMap<u32, (MapId, i32)>,
}

impl Map {
    pub fn new(
        name: impl Into<String>,
        home: Home,
        shape: Shape,
        key_size: u32,
        value_size: u32,
        capacity: u32,
    ) -> Self {
        let (initial, pointers) = Default::default();
        Self { name: name.into(), home, shape, key_size, value_size, capacity, read_only: false, initial, pointers }
    }

    /// An array of one value, which routines address directly.
    pub fn cell(name: impl Into<String>, home: Home, size: u32) -> Self {
        Self::new(name, home, Shape::Array, 4, size, 1)
    }

    pub fn ring(name: impl Into<String>, bytes: u32) -> Self {
        Self::new(name, Home::Shared, Shape::Ring, 0, 0, bytes)
    }

    /// Whether each thread fills it in before its first routine runs, since addresses differ between processes.
    pub(crate) fn is_linked(&self) -> bool {
        self.read_only && self.home == Home::Thread
    }

    pub(crate) fn groups(&self) -> u32 {
        self.capacity.clamp(2, 1 << 31).next_power_of_two()
    }

    /// The most entries that one walk over the map visits.
    pub(crate) fn most_entries(&self) -> u64 {
        let evicts = matches!(self.shape, Shape::Hash { evicts: true, .. });
        u64::from(self.capacity) + if evicts { self.groups().into() } else { 0 }
    }
}
