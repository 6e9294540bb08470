//! The ring that carries every thread's output to informer, in one order.
//!
//! A writer never waits: it adds its size to the bytes in use, backs out if they no longer fit, and otherwise adds it
//! to the head. A record that passes the end of the ring runs on into spare bytes there, and so stays in one piece.
//! The reader zeroes what it has read.

use std::mem::offset_of;

use super::{Layout, MAX_RECORD, Memory, Region, Ring};
use crate::MapId;

/// A record's first word holds its size in 32 bits, then its map in 24, then one of these.
pub(crate) const BUSY: u8 = 1;
pub(crate) const DONE: u8 = 2;
pub(crate) const DISCARDED: u8 = 3;

pub struct RingReader {
    ring: Ring,
    tail: u64,
    /// Bytes that were read, and not yet given back to the writers.
    freed: u64,
}

impl RingReader {
    pub fn new(layout: &Layout) -> Self {
        Self { ring: layout.ring, tail: 0, freed: 0 }
    }

    /// For a program that joins, which may be the first to need a ring.
    pub fn follow(&mut self, layout: &Layout) {
        self.ring = layout.ring;
    }

    /// How many bytes were ever read, and ever written. They differ while a writer is in the middle of a record.
    pub fn progress(&self, region: Memory) -> (u64, u64) {
        (self.tail, region.get(offset_of!(Region, ring_head)))
    }

    /// Takes the next record into `record`, if it is whole. If its writer is `dead`, an unfinished record is passed
    /// over and counted as lost.
    pub fn next(&mut self, region: Memory, dead: bool, record: &mut Vec<u8>) -> Option<MapId> {
        let mut found = None;
        while found.is_none() && self.ring.capacity != 0 {
            let at = self.ring.start + self.tail as usize % self.ring.capacity;
            let header = region.get(at);
            let (size, state) = ((header as u32).min(MAX_RECORD) as usize, (header >> 56) as u8);
            let finished = matches!(state, DONE | DISCARDED);
            if !(finished || dead && self.tail < self.progress(region).1) {
                break;
            }
            if state == DONE {
                record.clear();
                record.extend((0..size).step_by(8).flat_map(|word| region.get(at + 8 + word).to_le_bytes()));
                record.truncate(size);
                found = Some(MapId((header >> 32) as usize & 0xff_ffff));
            } else if state == BUSY {
                region.add(offset_of!(Region, ring_lost), 1);
            }
            let taken = 8 + size.next_multiple_of(8);
            region.zero(at, taken);
            self.tail += taken as u64;
            self.freed += taken as u64;
        }
        // The writers contend for this word, so it is changed seldom.
        if self.freed != 0 && (found.is_none() || self.freed as usize >= self.ring.capacity / 64) {
            region.add(offset_of!(Region, ring_used), std::mem::take(&mut self.freed).wrapping_neg());
        }
        found
    }
}
