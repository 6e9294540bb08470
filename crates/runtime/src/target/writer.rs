//! Writes records into the thread's ring.

use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use abi::layout::{Block, Process};
use abi::ring::{self, MOST_SEGMENTS, SEGMENT, UNIT, Unit, kind};

use super::arch::Registers;
use super::kernel;
use super::thread::Thread;

/// The most bytes that can follow a unit.
pub const LONGEST_BODY: usize = SEGMENT - 2 * UNIT;

/// A record that the reader cannot see yet. Dropped, it was never written.
pub struct Draft<'a> {
    block: &'a Block,
    /// `None` if the ring had no room.
    end: Option<usize>,
}

impl Draft<'_> {
    /// For a body that has turned out shorter than the room that was reserved.
    pub fn shortened(self, reserved: usize, used: usize) -> Self {
        Self { end: self.end.map(|end| end - reserved.next_multiple_of(UNIT) + used.next_multiple_of(UNIT)), ..self }
    }

    /// Says whether the record was kept.
    pub fn commit(self) -> bool {
        self.end.inspect(|&end| self.block.cursor.store(end as u64, Release)).is_some()
    }
}

impl<'a> Thread<'a> {
    /// Waits for room if need be, and if it may.
    ///
    /// # Safety
    /// `length` bytes at `body` are readable, and `length` is at most `LONGEST_BODY`.
    pub unsafe fn draft(self, unit: Unit, body: *const u8, length: usize) -> Draft<'a> {
        let (draft, room) = self.reserve(unit, length);
        // SAFETY: the caller vouches for the source, and the segment has room.
        unsafe { core::ptr::copy_nonoverlapping(body, room, length) };
        draft
    }

    /// As `draft`, but gives the place of the body for the caller to fill.
    #[inline(always)]
    pub fn reserve(self, unit: Unit, length: usize) -> (Draft<'a>, *mut u8) {
        let size = UNIT + length.next_multiple_of(UNIT);
        let mut cursor = self.block.cursor.load(Relaxed) as usize;
        let left = cursor.next_multiple_of(SEGMENT) - cursor;
        if left < size {
            if left > 0 {
                self.put(cursor, Unit::new(kind::PADDING, (left - UNIT) as u64, 0));
            }
            // The slack after the ring takes a record that nobody will read.
            let Some(start) = self.open_segment(cursor + left) else {
                return (Draft { block: self.block, end: None }, self.ring(self.ring_bounds().1));
            };
            cursor = start;
        }
        self.put(cursor, unit);
        (Draft { block: self.block, end: Some(cursor + size) }, self.ring(cursor + UNIT))
    }

    /// Ends a segment at `boundary`. Gives the offset of the first free unit in the next, or counts a dropped event.
    #[cold]
    fn open_segment(self, boundary: usize) -> Option<usize> {
        let ((first, end), opened) = (self.ring_bounds(), self.block.opened.load(Relaxed) as usize);
        let size = end - first;
        self.block.cursor.store(boundary as u64, SeqCst);
        let unread = || opened.wrapping_sub(self.block.consumed.load(SeqCst) as usize / SEGMENT);
        if unread() >= size.min(ring::SIZE) / SEGMENT / 4 && self.control().asleep.swap(0, SeqCst) != 0 {
            self.ring_doorbell();
        }
        let is_full = || unread() == size / SEGMENT && self.is_attended();
        if is_full() && self.control().never_wait.load(Relaxed) != 0 {
            let (dropped, now) = (self.block.dropped.load(Relaxed), kernel::ticks());
            self.block.dropped_between[usize::from(dropped > 0)..].iter().for_each(|bound| bound.store(now, Relaxed));
            self.block.dropped.store(dropped + 1, Relaxed);
            return None;
        } else if is_full() {
            let since = kernel::ticks();
            while is_full() {
                self.block.waiting.store(1, SeqCst);
                if is_full() {
                    self.wait(&self.block.waiting, 1);
                }
            }
            self.block.waited.fetch_add(kernel::ticks().saturating_sub(since), Relaxed);
        }
        let segment = self.lowest_free_segment(opened, unread());
        let start = first + ((segment * SEGMENT) & (size - 1));
        self.put(start, Unit::new(kind::OPENED, 0, 0));
        self.block.segments[opened % MOST_SEGMENTS].store(segment as u16, Relaxed);
        self.block.cursor.store((start + UNIT) as u64, Release);
        self.block.opened.store(opened as u64 + 1, Release);
        Some(start + UNIT)
    }

    fn lowest_free_segment(self, opened: usize, unread: usize) -> usize {
        let mut taken = [0u64; MOST_SEGMENTS / 64];
        for earlier in 0..unread.min(MOST_SEGMENTS) {
            let segment = self.block.segments[opened.wrapping_sub(earlier + 1) % MOST_SEGMENTS].load(Relaxed);
            taken[usize::from(segment / 64) % taken.len()] |= 1 << (segment % 64);
        }
        let free = taken.iter().enumerate().find(|(_, word)| **word != u64::MAX);
        free.map_or(0, |(place, word)| 64 * place + word.trailing_ones() as usize)
    }

    fn ring_bounds(self) -> (usize, usize) {
        let start = self.block.ring_start.load(Relaxed) as usize;
        (start, start + self.block.ring_size.load(Relaxed) as usize)
    }

    fn ring(self, offset: usize) -> *mut u8 {
        (self.block.this.load(Relaxed) as usize + offset) as *mut u8
    }

    fn put(self, offset: usize, unit: Unit) {
        // SAFETY: offsets are aligned and within the ring, and the reader stays behind the cursor.
        unsafe { self.ring(offset).cast::<Unit>().write(unit) };
    }
}

/// For the routines in assembly, which have reached the end of a segment.
pub extern "C" fn open_segment(_: &Registers, block: &Block, process: &Process) {
    Thread { block, process }.open_segment((block.cursor.load(Relaxed) as usize).next_multiple_of(SEGMENT));
}
