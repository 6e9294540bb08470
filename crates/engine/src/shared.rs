//! Typed views of the memory that targets share with informer.

#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use abi::layout::{self, Control, PAGE, Request};
use abi::ring::protocol::{self, Reader, Ring, Words};
use abi::ring::{self, UNIT};
use supervise::{Gate, SharedFile, SharedView};

use crate::needs::Needs;

const FIRST_EXTENT: u64 = 2;
const FIRST_THREADS: u64 = 8;
/// The bytes of their rings, if those are large.
pub(crate) const FIRST_RINGS: usize = FIRST_THREADS as usize * ring::LARGE_SIZE;
const LONGEST_SMALL_EXTENT: u64 = 8;
const REGION_SLACK: usize = 1 << 20;

/// The control page and the tool's region.
pub struct Shared {
    pub file: SharedFile,
    pub region: Region,
    pub(crate) shapes: Shapes,
}

#[derive(Clone)]
pub struct Region {
    pub(crate) view: Arc<SharedView>,
    used: Arc<AtomicUsize>,
}

impl Shared {
    pub fn new(needs: &Needs) -> io::Result<Self> {
        let file = SharedFile::new()?;
        let view = file.view(0, PAGE + needs.region_size.next_multiple_of(PAGE))?;
        let region = Region { view: Arc::new(view), used: Arc::new(needs.region_size.into()) };
        Ok(Self { file, region, shapes: Shapes::of(needs) })
    }
}

/// The words in a page-aligned part of a view.
fn words(view: &SharedView, part: Range<usize>) -> &[AtomicU64] {
    assert!(part.start <= part.end && part.end <= view.size());
    // SAFETY: the range is within the view and aligned, and atomics allow a target's writes at any time.
    unsafe { std::slice::from_raw_parts(view.start().add(part.start).cast(), part.len() / 8) }
}

impl Region {
    pub(crate) fn control(&self) -> &Control {
        // SAFETY: the view is at least a page, and any bits are valid for these atomics.
        unsafe { &*self.view.start().cast() }
    }

    pub(crate) fn open_gate(&self) -> io::Result<Gate> {
        const { assert!(std::mem::offset_of!(Control, gate) == 0) };
        Gate::open(self.view.clone())
    }

    /// Says that targets need only this much of the start so far. A process with little address space maps no more.
    pub fn note_used(&self, bytes: usize) {
        self.used.store(bytes, Relaxed);
    }

    /// What a process maps, with the control page. The slack is for what a tool adds as it learns of new modules.
    pub(crate) fn mapped_size(&self, is_limited: bool) -> u64 {
        let least = (PAGE + self.used.load(Relaxed)).next_multiple_of(REGION_SLACK) + REGION_SLACK;
        self.view.size().min(if is_limited { least } else { usize::MAX }) as u64
    }

    pub fn words(&self) -> &[AtomicU64] {
        words(&self.view, PAGE..self.view.size())
    }
}

/// The sizes of the parts of a block that vary.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    area_size: usize,
    ring_size: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Shapes {
    usual: Shape,
    /// For a process whose address space is limited.
    small: Shape,
    /// For a program's first threads. Each may come to use all of its ring, so thousands cannot have large ones.
    first: Shape,
}

impl Shapes {
    fn of(needs: &Needs) -> Self {
        let shape = |area_size: usize, ring_size| Shape { area_size: area_size.next_multiple_of(PAGE), ring_size };
        let usual = shape(needs.area_size, ring::SIZE);
        Self { usual, small: shape(needs.small_area_size.unwrap_or(needs.area_size), ring::SMALL_SIZE), first: usual }
    }

    pub fn enlarge_first_rings(&mut self) {
        self.first.ring_size = ring::LARGE_SIZE;
    }
}

impl Shape {
    fn area(self) -> Range<usize> {
        layout::TOOL_AREA..layout::TOOL_AREA + self.area_size
    }

    fn ring_start(self) -> usize {
        self.area().end.next_multiple_of(ring::SEGMENT)
    }

    fn block_size(self) -> usize {
        self.ring_start() + self.ring_size + ring::SEGMENT
    }
}

/// One thread's block, area and ring.
pub struct Block {
    extent: Rc<SharedView>,
    /// Where it starts in its extent.
    offset: usize,
    shape: Shape,
    /// Its place in its arena.
    pub(crate) slot: u64,
}

impl Block {
    fn at(&self, offset: usize) -> *mut u8 {
        self.extent.start().wrapping_add(self.offset + offset)
    }

    pub fn header(&self) -> &layout::Block {
        // SAFETY: a block starts with a page for this struct, and any bits are valid for its atomics.
        unsafe { &*self.at(0).cast() }
    }

    pub fn area(&self) -> &[AtomicU64] {
        let area = self.shape.area();
        words(&self.extent, self.offset + area.start..self.offset + area.end)
    }

    /// Visits each of the area's first words that is not 0, with its place.
    pub fn for_each_used_word(&self, words: usize, mut visit: impl FnMut(usize, u64)) {
        let values = self.area().iter().take(words).map(|word| word.load(Relaxed)).enumerate();
        values.filter(|&(_, value)| value != 0).for_each(|(place, value)| visit(place, value));
    }

    /// Does what `EntryPoint::KeepFirstArgument` does, for a system call that is under way.
    pub fn keep_first_argument(&self, stack: u64, argument: u64) {
        if abi::arch::RESULT_REPLACES_ARGUMENT {
            let place = self.offset + layout::kept_argument(stack);
            words(&self.extent, place..place + 8)[0].store(argument, Relaxed);
        }
    }

    /// Has untraced code report its next return at this stack pointer.
    pub fn await_return(&self, stack: u64) {
        // SAFETY: the table has a byte for each 16-bit index.
        unsafe { AtomicU8::from_ptr(self.at(layout::AWAITED + usize::from(stack as u16))) }.store(1, Relaxed);
    }

    /// Whole records that are yet to be read, up to the end of their segment.
    pub fn unread(&self) -> &[[u8; UNIT]] {
        let range = self.unread_range();
        // SAFETY: the range is within the ring, and the thread does not write there until it is consumed. A target
        // that scribbles on it anyway changes only plain bytes, and every length read from them is checked.
        unsafe { std::slice::from_raw_parts(self.at(range.start).cast(), range.len() / UNIT) }
    }

    /// Frees that many units of `unread`.
    pub fn consume(&self, units: usize) {
        self.free(units * UNIT);
    }

    /// What the thread waits for informer to do.
    pub(crate) fn request(&self) -> Option<Request> {
        Request::from_code(self.header().request.load(SeqCst))
    }

    pub(crate) fn request_arguments(&self) -> [u64; 2] {
        self.header().request_arguments.each_ref().map(|argument| argument.load(Relaxed))
    }

    pub(crate) fn answer(&self) {
        if self.header().request.swap(0, SeqCst) != 0 {
            supervise::futex_wake(&self.header().request);
        }
    }

    /// Ends any wait of the thread's, so that it looks at the gate.
    pub(crate) fn wake(&self) {
        [&self.header().request, &self.header().waiting].into_iter().for_each(supervise::futex_wake);
    }

    /// Bytes that are yet to be read.
    pub fn backlog(&self) -> usize {
        self.unread_size()
    }

    /// Readies it for a new thread.
    fn reset(&self) {
        let (header, start) = (self.header(), self.shape.ring_start() as u64);
        let whole = words(&self.extent, self.offset..self.offset + size_of::<layout::Block>());
        whole.iter().for_each(|word| word.store(0, Relaxed));
        [&header.cursor, &header.ring_start].iter().for_each(|offset| offset.store(start, Relaxed));
        header.ring_size.store(self.shape.ring_size as u64, Relaxed);
    }

    /// For a block that its thread may still look at. A failure only keeps the pages until the process ends.
    pub(crate) fn free_ring(&self) {
        _ = self.extent.clear(self.offset + self.shape.ring_start(), self.shape.ring_size);
    }
}

impl Ring for Block {
    fn words(&self) -> Words<'_, impl protocol::Word, impl protocol::Word, impl protocol::Word> {
        self.header().ring_words()
    }

    fn bounds(&self) -> (usize, usize) {
        (self.shape.ring_start(), self.shape.ring_size)
    }
}

impl Reader for Block {
    fn wake_writer(&self) {
        supervise::futex_wake(&self.header().waiting);
    }
}

/// Blocks of one shape, in one mapping.
struct Extent {
    slots: Range<u64>,
    shape: Shape,
    view: Rc<SharedView>,
}

/// The blocks of one program's threads, and of those that it forks.
pub(crate) struct Arena {
    pub file: SharedFile,
    shapes: Shapes,
    /// Then later extents are short, and of small blocks. Otherwise each doubles the total.
    is_limited: bool,
    extents: Vec<Extent>,
    made: u64,
    /// Sorted so that the lowest slot is taken first, which most processes have mapped.
    free: Vec<Rc<Block>>,
}

impl Arena {
    pub fn new(shapes: Shapes, is_limited: bool) -> io::Result<Self> {
        Ok(Self { file: SharedFile::new()?, shapes, is_limited, extents: Vec::new(), made: 0, free: Vec::new() })
    }

    /// One of its processes has limited its address space.
    pub fn shrink(&mut self) {
        self.is_limited = true;
    }

    /// The number of the extent that holds a slot, and the block's offset in it.
    pub fn place_of(&mut self, slot: u64) -> io::Result<(usize, u64)> {
        while let Some(first) = Some(self.extents.last().map_or(0, |last| last.slots.end)).filter(|&end| end <= slot) {
            let longest = if self.is_limited { LONGEST_SMALL_EXTENT } else { u64::MAX };
            let shape = match first {
                _ if self.is_limited => self.shapes.small,
                ..FIRST_THREADS => self.shapes.first,
                _ => self.shapes.usual,
            };
            let blocks = first.clamp(FIRST_EXTENT, longest);
            let offset = self.extents.iter().map(|extent| extent.view.size() as u64).sum();
            let view = Rc::new(self.file.view(offset, blocks as usize * shape.block_size())?);
            self.extents.push(Extent { slots: first..first + blocks, shape, view });
        }
        let number = self.extents.partition_point(|extent| extent.slots.end <= slot);
        let extent = &self.extents[number];
        Ok((number, (slot - extent.slots.start) * extent.shape.block_size() as u64))
    }

    /// For a number that `place_of` has given, or a lower one.
    pub fn extent(&self, number: usize) -> Rc<SharedView> {
        self.extents[number].view.clone()
    }

    pub fn take(&mut self) -> io::Result<Rc<Block>> {
        // A tool may still be reading the ring of a thread that has ended.
        let unused = self.free.iter().rposition(|block| Rc::strong_count(block) == 1);
        let block = match unused.map(|place| self.free.remove(place)) {
            Some(used) => used.extent.clear(used.offset + layout::TOOL_AREA, used.shape.area_size).map(|()| used)?,
            None => {
                let (slot, (number, offset)) = (self.made, self.place_of(self.made)?);
                self.made += 1;
                let shape = self.extents[number].shape;
                Rc::new(Block { extent: self.extent(number), offset: offset as usize, shape, slot })
            }
        };
        block.reset();
        Ok(block)
    }

    pub fn give_back(&mut self, block: Rc<Block>) {
        self.free.insert(self.free.partition_point(|other| other.slot > block.slot), block);
    }
}
