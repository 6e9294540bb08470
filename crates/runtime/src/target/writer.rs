//! Writes records into the thread's ring.

use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use abi::layout::{Block, Process};
use abi::ring::protocol::{self, Ring, Words, Writer};
use abi::ring::{self, SEGMENT, UNIT, Unit};

use super::arch::Registers;
use super::kernel;
use super::thread::Thread;

/// The most bytes that can follow a unit.
pub const LONGEST_BODY: usize = SEGMENT - 2 * UNIT;

/// A record that the reader cannot see yet. Dropped, it was never written.
pub struct Draft<'a> {
    thread: Thread<'a>,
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
        self.end.inspect(|&end| self.thread.commit(end)).is_some()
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
        let Some(start) = self.begin_record(unit, size) else {
            // The slack after the ring takes a record that nobody will read.
            let (first, ring_size) = self.bounds();
            return (Draft { thread: self, end: None }, self.ring(first + ring_size));
        };
        (Draft { thread: self, end: Some(start + size) }, self.ring(start + UNIT))
    }

    fn ring(self, offset: usize) -> *mut u8 {
        (self.block.this.load(Relaxed) as usize + offset) as *mut u8
    }
}

impl Ring for Thread<'_> {
    #[inline(always)]
    fn words(&self) -> Words<'_, impl protocol::Word, impl protocol::Word, impl protocol::Word> {
        self.block.ring_words()
    }

    fn bounds(&self) -> (usize, usize) {
        (self.block.ring_start.load(Relaxed) as usize, self.block.ring_size.load(Relaxed) as usize)
    }
}

impl Writer for Thread<'_> {
    fn put(&self, offset: usize, unit: Unit) {
        // SAFETY: offsets are aligned and within the ring, and the reader stays behind the cursor.
        unsafe { self.ring(offset).cast::<Unit>().write(unit) };
    }

    fn note_backlog(&self, segments: usize) {
        if segments >= self.bounds().1.min(ring::SIZE) / SEGMENT / 4 && self.control().asleep.swap(0, SeqCst) != 0 {
            self.ring_doorbell();
        }
    }

    fn is_read(&self) -> bool {
        self.is_attended()
    }

    fn when_full(&self) -> Option<()> {
        let now = kernel::ticks();
        if self.control().never_wait.load(Relaxed) != 0 {
            let dropped = self.block.dropped.load(Relaxed);
            self.block.dropped_between[usize::from(dropped > 0)..].iter().for_each(|bound| bound.store(now, Relaxed));
            self.block.dropped.store(dropped + 1, Release);
            return None;
        }
        self.await_room();
        self.block.waited.fetch_add(kernel::ticks().saturating_sub(now), Relaxed);
        Some(())
    }

    fn sleep(&self) {
        self.wait(&self.block.waiting, 1);
    }
}

/// For the routines in assembly, which have reached the end of a segment.
pub extern "C" fn open_segment(_: &Registers, block: &Block, process: &Process) {
    Thread { block, process }.open_segment((block.cursor.load(Relaxed) as usize).next_multiple_of(SEGMENT));
}
