//! Typed views of the memory that targets share with informer.

#![allow(unsafe_code)]

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

use runtime::layout::{self, Control, PAGE};
use runtime::ring::{self, UNIT};
use supervise::{Gate, SharedFile, SharedView};

use super::Needs;

/// The control page and the tool's region.
pub(crate) struct Shared {
    pub file: SharedFile,
    pub region: Region,
}

#[derive(Clone)]
pub(crate) struct Region(Arc<SharedView>);

impl Shared {
    pub fn new(needs: &Needs) -> io::Result<Self> {
        let file = SharedFile::new()?;
        let view = file.view(0, PAGE + needs.region_size.next_multiple_of(PAGE))?;
        Ok(Self { file, region: Region(Arc::new(view)) })
    }
}

/// The words of a view from a page-aligned offset on.
fn words(view: &SharedView, offset: usize) -> &[AtomicU64] {
    let length = view.size().saturating_sub(offset) / 8;
    // SAFETY: the range is within the view and aligned, and atomics allow a target's writes at any time.
    unsafe { std::slice::from_raw_parts(view.start().add(offset.min(view.size())).cast(), length) }
}

impl Region {
    pub(super) fn control(&self) -> &Control {
        // SAFETY: the view is at least a page, and any bits are valid for these atomics.
        unsafe { &*self.0.start().cast() }
    }

    pub(super) fn open_gate(&self) -> io::Result<Gate> {
        const { assert!(std::mem::offset_of!(Control, gate) == 0) };
        Gate::open(self.0.clone())
    }

    pub(super) fn mapped_size(&self) -> u64 {
        self.0.size() as u64
    }

    pub fn words(&self) -> &[AtomicU64] {
        words(&self.0, PAGE)
    }
}

/// One thread's block, ring and area.
pub(crate) struct Block {
    view: SharedView,
    /// Its place in its arena.
    pub(super) slot: u64,
}

impl Block {
    pub fn header(&self) -> &layout::Block {
        // SAFETY: the view starts with a page for this struct, and any bits are valid for its atomics.
        unsafe { &*self.view.start().cast() }
    }

    pub fn area(&self) -> &[AtomicU64] {
        words(&self.view, layout::TOOL_AREA)
    }

    /// Has untraced code report its next return at this stack pointer.
    pub fn await_return(&self, stack: u64) {
        // SAFETY: the table has a byte for each 16-bit index.
        unsafe { AtomicU8::from_ptr(self.view.start().add(layout::AWAITED + usize::from(stack as u16))) }
            .store(1, Relaxed);
    }

    /// Whole records that are yet to be read, up to the end of their segment.
    pub fn unread(&self) -> &[[u8; UNIT]] {
        let aligned = |offset: u64| offset as usize % ring::SIZE / UNIT * UNIT;
        let (start, cursor) =
            (aligned(self.header().consumed.load(Relaxed)), aligned(self.header().cursor.load(Acquire)));
        let segment_end = (start + 1).next_multiple_of(ring::SEGMENT);
        let end = if cursor >= start { cursor.min(segment_end) } else { segment_end };
        // SAFETY: the range is within the ring, and the thread does not write there until it is consumed. A target
        // that scribbles on it anyway changes only plain bytes, and every length read from them is checked.
        unsafe { std::slice::from_raw_parts(self.view.start().add(layout::RING + start).cast(), (end - start) / UNIT) }
    }

    /// Frees that many units of `unread`.
    pub fn consume(&self, units: usize) {
        let header = self.header();
        let consumed = (header.consumed.load(Relaxed) as usize).wrapping_add(units * UNIT) % ring::SIZE;
        header.consumed.store(consumed as u64, SeqCst);
        // Waking the thread for each segment would cost more than reading it.
        if header.waiting.load(SeqCst) != 0 && self.backlog() <= ring::SIZE / 2 {
            header.waiting.store(0, SeqCst);
            supervise::futex_wake(&header.waiting);
        }
    }

    /// Ends any wait of the thread's, so that it looks at the gate.
    pub(super) fn rouse(&self) {
        [&self.header().request, &self.header().waiting].into_iter().for_each(supervise::futex_wake);
    }

    /// Bytes that are yet to be read.
    pub fn backlog(&self) -> usize {
        self.header().cursor.load(SeqCst).wrapping_sub(self.header().consumed.load(Relaxed)) as usize % ring::SIZE
    }
}

/// The blocks of one program's threads, and of those that it forks.
pub(super) struct Arena {
    pub file: SharedFile,
    pub block_size: u64,
    made: u64,
    /// Sorted so that the lowest slot is taken first, which most processes have mapped.
    free: Vec<Rc<Block>>,
}

impl Arena {
    pub fn new(area_size: usize) -> io::Result<Self> {
        let block_size = (layout::TOOL_AREA + area_size.next_multiple_of(PAGE)) as u64;
        Ok(Self { file: SharedFile::new()?, block_size, made: 0, free: Vec::new() })
    }

    pub fn take(&mut self) -> io::Result<Rc<Block>> {
        if let Some(block) = self.free.pop() {
            let start = block.slot * self.block_size;
            self.file.clear(start + layout::TOOL_AREA as u64, self.block_size as usize - layout::TOOL_AREA)?;
            words(&block.view, 0)[..size_of::<layout::Block>() / 8].iter().for_each(|word| word.store(0, Relaxed));
            return Ok(block);
        }
        let view = self.file.view(self.made * self.block_size, self.block_size as usize)?;
        self.made += 1;
        Ok(Rc::new(Block { view, slot: self.made - 1 }))
    }

    /// For a block that its thread may still look at.
    pub fn free_ring(&self, block: &Block) {
        _ = self.file.clear(block.slot * self.block_size + layout::RING as u64, ring::SIZE);
    }

    pub fn give_back(&mut self, block: Rc<Block>) {
        self.free.insert(self.free.partition_point(|other| other.slot > block.slot), block);
    }
}
