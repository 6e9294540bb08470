//! Both sides of a ring's protocol, over any atomics, so that a model checker runs the code that ships.
//!
//! | Word | Stored by | What the other side may do once it has loaded it |
//! |---|---|---|
//! | `cursor` | The writer | Read the records before it |
//! | `opened` | The writer | Use the latest segment's number, and read all earlier segments |
//! | `consumed` | The reader | Write over the segments before it |
//!
//! So each store releases and each load acquires. Besides, the writer stores `waiting` and then loads `consumed`, and
//! the reader does the reverse. Those four are `SeqCst`, so that at least one side sees the other.

use core::ops::Range;
use core::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use super::{MOST_SEGMENTS, UNIT, Unit, kind};

pub trait Word {
    fn load(&self, ordering: Ordering) -> usize;
    fn store(&self, value: usize, ordering: Ordering);
    fn add(&self, value: usize, ordering: Ordering);
}

macro_rules! words {
    ($($atomic:ty),*) => {$(
        impl Word for $atomic {
            #[inline(always)]
            fn load(&self, ordering: Ordering) -> usize {
                self.load(ordering) as usize
            }

            #[inline(always)]
            fn store(&self, value: usize, ordering: Ordering) {
                self.store(value as _, ordering);
            }

            #[inline(always)]
            fn add(&self, value: usize, ordering: Ordering) {
                self.fetch_add(value as _, ordering);
            }
        }
    )*};
}
words!(AtomicU16, AtomicU32, AtomicU64);

/// The words of the same names in `layout::Block`.
pub struct Words<'a, Wide, Futex, Narrow> {
    pub cursor: &'a Wide,
    pub opened: &'a Wide,
    pub consumed: &'a Wide,
    pub waiting: &'a Futex,
    pub segments: &'a [Narrow],
}

impl<Wide, Futex, Narrow> Words<'_, Wide, Futex, Narrow> {
    /// Holds the number of the segment that was opened after `earlier` others.
    #[inline(always)]
    fn segment(&self, earlier: usize) -> &Narrow {
        &self.segments[earlier % self.segments.len()]
    }
}

pub trait Ring {
    const SEGMENT: usize = super::SEGMENT;

    fn words(&self) -> Words<'_, impl Word, impl Word, impl Word>;
    /// The offset of its first byte, and its size, which is a power of two. All offsets count from the block's start.
    fn bounds(&self) -> (usize, usize);
}

pub trait Writer: Ring {
    fn put(&self, offset: usize, unit: Unit);
    /// Comes as a segment ends, with the number of those that the reader has not finished.
    fn note_backlog(&self, segments: usize);
    /// Whether there still is a reader.
    fn is_read(&self) -> bool;
    /// Calls `await_room`, or else counts a dropped event and gives `None`.
    fn when_full(&self) -> Option<()>;
    /// Returns at once unless `waiting` is 1, and otherwise when the reader wakes the writer, if not before.
    fn sleep(&self);

    /// Writes the unit of a record of `size` bytes, and gives its offset. `None` if the record is dropped.
    #[inline(always)]
    fn begin_record(&self, unit: Unit, size: usize) -> Option<usize> {
        let mut cursor = self.words().cursor.load(Relaxed);
        let left = cursor.next_multiple_of(Self::SEGMENT) - cursor;
        if left < size {
            if left > 0 {
                self.put(cursor, Unit::new(kind::PADDING, (left - UNIT) as u64, 0));
            }
            cursor = self.open_segment(cursor + left)?;
        }
        self.put(cursor, unit);
        Some(cursor)
    }

    /// Shows the reader the record that ends here. The routines in assembly do the same.
    #[inline(always)]
    fn commit(&self, end: usize) {
        self.words().cursor.store(end, Release);
    }

    /// Ends a segment at `boundary`. Gives the offset of the first free unit in the next.
    #[cold]
    fn open_segment(&self, boundary: usize) -> Option<usize> {
        let (words, (first, size)) = (self.words(), self.bounds());
        let opened = words.opened.load(Relaxed);
        words.cursor.store(boundary, SeqCst);
        self.note_backlog(unread_segments(self));
        if is_full(self) {
            self.when_full()?;
        }
        let unread = (1..=unread_segments(self).min(MOST_SEGMENTS))
            .map(|age| words.segment(opened.wrapping_sub(age)).load(Relaxed));
        let segment = lowest_other_than(unread);
        let start = first + ((segment * Self::SEGMENT) & (size - 1));
        self.put(start, Unit::new(kind::OPENED, 0, 0));
        words.segment(opened).store(segment, Relaxed);
        words.cursor.store(start + UNIT, Release);
        words.opened.store(opened + 1, Release);
        Some(start + UNIT)
    }

    fn await_room(&self) {
        while is_full(self) {
            self.words().waiting.store(1, SeqCst);
            if is_full(self) {
                self.sleep();
            }
        }
    }
}

fn unread_segments<R: Writer + ?Sized>(ring: &R) -> usize {
    ring.words().opened.load(Relaxed).wrapping_sub(ring.words().consumed.load(SeqCst) / R::SEGMENT)
}

fn is_full<R: Writer + ?Sized>(ring: &R) -> bool {
    unread_segments(ring) == ring.bounds().1 / R::SEGMENT && ring.is_read()
}

fn lowest_other_than(segments: impl Iterator<Item = usize>) -> usize {
    let mut taken = [0u64; MOST_SEGMENTS / 64];
    for segment in segments {
        taken[segment / 64 % taken.len()] |= 1 << (segment % 64);
    }
    let free = taken.iter().enumerate().find(|(_, word)| **word != u64::MAX);
    free.map_or(0, |(place, word)| 64 * place + word.trailing_ones() as usize)
}

/// The writer may have scribbled on any word, so every range is kept within the ring.
pub trait Reader: Ring {
    fn wake_writer(&self);

    /// Bytes that are yet to be read.
    #[inline]
    fn unread_size(&self) -> usize {
        let words = self.words();
        let opened = words.opened.load(Acquire);
        // A cursor that has gone on to a segment which is not counted yet has left this one full.
        let end = segment_start(self, opened.wrapping_sub(1)) + Self::SEGMENT;
        let room = Some(end.wrapping_sub(words.cursor.load(Acquire))).filter(|&room| room < Self::SEGMENT).unwrap_or(0);
        let unread = opened.wrapping_mul(Self::SEGMENT).wrapping_sub(room).wrapping_sub(words.consumed.load(Relaxed));
        if unread <= self.bounds().1 { unread } else { 0 }
    }

    /// Whole records that are yet to be read, up to the end of their segment.
    #[inline]
    fn unread_range(&self) -> Range<usize> {
        let (size, consumed) = (self.unread_size(), self.words().consumed.load(Relaxed));
        let within = consumed & (Self::SEGMENT - UNIT);
        let start = segment_start(self, consumed / Self::SEGMENT) + within;
        start..start + size.min(Self::SEGMENT - within)
    }

    /// Frees that many bytes of `unread_range`.
    #[inline]
    fn free(&self, size: usize) {
        let words = self.words();
        words.consumed.add(size, SeqCst);
        // Waking the thread for each segment would cost more than reading it.
        if words.waiting.load(SeqCst) != 0 && self.unread_size() <= self.bounds().1 / 2 {
            words.waiting.store(0, SeqCst);
            self.wake_writer();
        }
    }
}

#[inline]
fn segment_start<R: Ring + ?Sized>(ring: &R, earlier: usize) -> usize {
    let (first, size) = ring.bounds();
    first + ((ring.words().segment(earlier).load(Relaxed) * R::SEGMENT) & (size - 1))
}
