//! Finds the blocks that nothing reaches, in a process that stands still.
//!
//! The roots are the threads' registers and all writable memory but the allocator's, informer's and the dead parts of
//! stacks. Any aligned word that points into a block keeps it.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use engine::LoadedModule;
use model::TargetAddress;
use supervise::{Mapping, Memory, PageMap, Tracee};

use super::roots::Roots;
use super::space::{ALLOCATOR, FAMILY_SHIFT, Fate, Held, Space};

/// Memory is kept in pieces that are each readable whole or not at all.
const PAGE: u64 = abi::layout::SMALLEST_PAGE as u64;
const CACHED_PAGES: usize = 2048;
/// A range this long is first looked up in the page map, so that memory which was never touched is not read.
const WORTH_A_LOOKUP: u64 = 16 * PAGE;
/// A process that informer has attached to is not held still for longer than it takes to read this many pages.
const MOST_PAGES_WHEN_ATTACHED: u64 = 1 << 14;
const MOST_BLOCKS_WHEN_ATTACHED: usize = 1 << 19;
/// Nor for longer than this, which an older kernel may need to tell the touched pages of a huge mapping.
const LONGEST_WHEN_ATTACHED: Duration = Duration::from_secs(2);

pub(super) struct Scan<'a> {
    pub space: &'a Space,
    pub roots: &'a Roots,
    pub thread: Tracee,
    pub memory: &'a Memory,
    /// Where the modules with glibc's kind of allocator are loaded.
    pub allocator_data: Vec<Range<u64>>,
}

struct Block {
    range: Range<u64>,
    key: u64,
    /// The block that it lies in, as a pool's may.
    container: Option<usize>,
    fate: Fate,
}

struct Marker<'a> {
    /// Sorted by address.
    blocks: Vec<Block>,
    extent: Range<u64>,
    /// What a block becomes when it is reached.
    verdict: Fate,
    pending: Vec<usize>,
    memory: &'a Memory,
    page_map: Option<PageMap>,
    pages: Vec<(u64, Vec<u8>)>,
    /// How many more may be read.
    pages_left: u64,
    deadline: Option<Instant>,
}

impl Scan<'_> {
    /// The keys of the blocks that are lost or suppressed.
    pub fn unreachable(&self, mut is_suppressed: impl FnMut(&Held) -> bool) -> io::Result<Vec<(u64, Fate)>> {
        let too_large = || io::Error::other("it is too large to be held still for a scan");
        if self.space.is_midway && self.space.blocks.len() > MOST_BLOCKS_WHEN_ATTACHED {
            return Err(too_large());
        }
        let mappings = self.thread.mappings()?;
        let mut marker = Marker::new(self.space, self.thread, self.memory);
        self.reach_from_roots(&mappings, &mut marker);
        marker.follow();

        // As with LeakSanitizer, what a suppressed block holds is suppressed too.
        marker.verdict = Fate::Suppressed;
        for index in 0..marker.blocks.len() {
            if marker.blocks[index].fate == Fate::Lost && is_suppressed(&self.space.blocks[&marker.blocks[index].key]) {
                marker.mark(index);
            }
        }
        marker.follow();
        if marker.pages_left == 0 {
            return Err(too_large());
        }
        // If the process was killed meanwhile, its memory has read as nothing, and every block seems lost.
        let first = mappings.iter().find(|mapping| mapping.writable && !mapping.shared);
        let is_there = first.is_some_and(|mapping| self.memory.read_word(mapping.range.start).is_ok());
        is_there.then_some(()).ok_or_else(|| io::Error::other("its memory was gone"))?;
        let unreached = marker.blocks.iter().filter(|block| block.fate != Fate::Reachable);
        Ok(unreached.map(|block| (block.key, block.fate)).collect())
    }

    fn reach_from_roots(&self, mappings: &[Mapping], marker: &mut Marker<'_>) {
        let Self { space, roots, .. } = *self;
        // A block that was not seen may be anywhere in the allocator's memory, and hold the only pointer to another.
        let is_heap_a_root = space.has_unseen_blocks();
        let blocks = || marker.blocks.iter().map(|block| block.range.clone());
        let allocators = space.mappings.iter().filter(|(_, held)| held.owner == ALLOCATOR && !is_heap_a_root);
        let excluded = joined(allocators.map(|(&start, held)| start..start.saturating_add(held.size)).chain(blocks()));
        let in_transit = joined(roots.in_transit.iter().cloned());
        let only_blocks = if in_transit.is_empty() { Vec::new() } else { joined(blocks()) };

        roots.words().for_each(|word| marker.reach(word, false));
        for (index, mapping) in mappings.iter().enumerate() {
            if mapping.file.inode != 0 && !mapping.writable && !is_data_of_a_module(space, mapping) {
                continue;
            }
            let whole = mapping.range.start.0..mapping.range.end.0;
            let live = match is_heap_a_root && mapping.name == Path::new("[heap]") {
                true => whole.clone(),
                false => roots.live_part(mapping, mappings.get(index.wrapping_sub(1))),
            };
            let is_allocators = self.allocator_data.iter().any(|data| data.start < live.end && live.start < data.end);
            marker.scan_around(live, &excluded, is_allocators);
            for range in in_transit.iter().filter(|_| mapping.writable && mapping.file.inode == 0) {
                marker.scan_around(range.start.max(whole.start)..range.end.min(whole.end), &only_blocks, false);
            }
        }
    }
}

/// Sorted, and with no two that touch.
fn joined(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let joins = later.start <= earlier.end;
        earlier.end = if joins { earlier.end.max(later.end) } else { earlier.end };
        joins
    });
    ranges
}

fn is_data_of_a_module(space: &Space, mapping: &Mapping) -> bool {
    space.modules.iter().any(|LoadedModule { file: module, bias, .. }| {
        let mut starts = module
            .elf
            .segments
            .iter()
            .filter(|segment| segment.writable)
            .map(|segment| bias.to_target(segment.address));
        starts.any(|start| mapping.range.contains(&start))
    })
}

impl<'a> Marker<'a> {
    fn new(space: &Space, thread: Tracee, memory: &'a Memory) -> Self {
        let blocks = space.blocks.iter().map(|(&key, held)| {
            let start = key % (1 << FAMILY_SHIFT);
            let range = start..start.saturating_add(held.usable_size().max(1));
            Block { range, key, container: None, fate: Fate::Lost }
        });
        let mut blocks: Vec<_> = blocks.collect();
        blocks.sort_unstable_by_key(|block| (block.range.start, std::cmp::Reverse(block.range.end)));
        for index in 1..blocks.len() {
            let mut earlier = std::iter::successors(Some(index - 1), |&other| blocks[other].container);
            blocks[index].container = earlier.find(|&other| blocks[other].range.end > blocks[index].range.start);
        }
        let end = blocks.iter().map(|block| block.range.end).max().unwrap_or(0);
        Self {
            extent: blocks.first().map_or(0, |block| block.range.start)..end,
            blocks,
            verdict: Fate::Reachable,
            pending: Vec::new(),
            memory,
            // Without it, all pages are read.
            page_map: PageMap::of(thread).ok(),
            pages: vec![(u64::MAX, Vec::new()); CACHED_PAGES],
            pages_left: if space.is_midway { MOST_PAGES_WHEN_ATTACHED } else { u64::MAX },
            deadline: space.is_midway.then(|| Instant::now() + LONGEST_WHEN_ATTACHED),
        }
    }

    fn mark(&mut self, index: usize) {
        if self.blocks[index].fate == Fate::Lost {
            self.blocks[index].fate = self.verdict;
            self.pending.push(index);
        }
    }

    #[inline]
    fn reach(&mut self, word: u64, is_from_allocator: bool) {
        if !self.extent.contains(&word) {
            return;
        }
        let mut candidate = self.blocks.partition_point(|block| block.range.start <= word).checked_sub(1);
        while let Some(index) = candidate {
            let range = &self.blocks[index].range;
            // glibc's lists point to the header of a free chunk, which is also the last word of the block before it.
            let is_header = is_from_allocator && word > range.start && word.is_multiple_of(16) && word + 8 >= range.end;
            if range.contains(&word) && !is_header {
                self.mark(index);
            }
            candidate = self.blocks[index].container;
        }
    }

    fn follow(&mut self) {
        while let Some(index) = self.pending.pop() {
            self.scan(self.blocks[index].range.clone(), false);
        }
    }

    /// `holes` are as `joined` gives them.
    fn scan_around(&mut self, mut range: Range<u64>, holes: &[Range<u64>], is_allocators: bool) {
        let (first, end) = (holes.partition_point(|hole| hole.end <= range.start), range.end);
        for hole in holes[first..].iter().take_while(|hole| hole.start < end) {
            self.scan(range.start..hole.start, is_allocators);
            range.start = hole.end;
        }
        self.scan(range, is_allocators);
    }

    fn scan(&mut self, range: Range<u64>, is_allocators: bool) {
        let mut rest = range.start.next_multiple_of(8)..range.end;
        if rest.end.saturating_sub(rest.start) < WORTH_A_LOOKUP {
            return self.scan_all(rest, is_allocators);
        }
        while !rest.is_empty() && self.pages_left > 0 {
            let Some(page_map) = &self.page_map else { return self.scan_all(rest, is_allocators) };
            page_map.take_touched(&mut rest).into_iter().for_each(|run| self.scan_all(run, is_allocators));
            if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                self.pages_left = 0;
            }
        }
    }

    fn scan_all(&mut self, Range { start, end }: Range<u64>, is_allocators: bool) {
        for page in start / PAGE..if start < end { end.div_ceil(PAGE) } else { 0 } {
            if self.pages_left == 0 {
                return;
            }
            let offsets = start.saturating_sub(page * PAGE)..(end - page * PAGE).min(PAGE);
            self.scan_page(page, offsets.start as usize..offsets.end as usize, is_allocators);
        }
    }

    fn scan_page(&mut self, page: u64, offsets: Range<usize>, is_allocators: bool) {
        let slot = page as usize % CACHED_PAGES;
        let (cached, mut bytes) = std::mem::take(&mut self.pages[slot]);
        if cached != page {
            bytes.resize(PAGE as usize, 0);
            self.pages_left = self.pages_left.saturating_sub(1);
            // Such a page is a device's, or past the end of its file.
            if self.memory.read(TargetAddress(page * PAGE), &mut bytes).is_err() {
                bytes.fill(0);
            }
        }
        bytes[offsets].as_chunks().0.iter().for_each(|word| self.reach(u64::from_ne_bytes(*word), is_allocators));
        self.pages[slot] = (page, bytes);
    }
}
