//! Follows pointers from block to block. Any aligned word that points into a block keeps it.
//!
//! It goes level by level, so that each block gets one of the shortest ways from its root.

use std::ops::Range;
use std::time::Instant;

use abi::arch::{Abi, Native};
use model::TargetAddress;
use recording::heap::{Holding, Link, Root};
use rustc_hash::FxHashMap;
use supervise::{Memory, PageMap, Tracee};

use super::space::{FAMILY_SHIFT, Fate, Space};
use super::stacks::StackId;
use super::variables::Variables;
use super::ways::{Way, Ways};

/// Memory is kept in pieces that are each readable whole or not at all.
const PAGE: u64 = abi::layout::SMALLEST_PAGE as u64;
const CACHED_PAGES: usize = 2048;
/// A range this long is first looked up in the page map, so that memory which was never touched is not read.
const WORTH_A_LOOKUP: u64 = 16 * PAGE;
/// A block from before an attach is taken to have this size, unless glibc's header tells. It goes on for as long as it has
/// pointers, with no more than so many bytes of zeros between them.
const OLDER_BLOCK: u64 = 64;
const LONGEST_ZEROS: u64 = 2048;

pub(super) struct Block {
    range: Range<u64>,
    pub key: u64,
    /// The block that it lies in, as a pool's may.
    container: Option<u32>,
    stack: StackId,
    /// `None` unless it counts in this space.
    size: Option<u64>,
    way: Way,
    pub fate: Fate,
}

pub(super) struct Marker<'a> {
    /// Sorted by address.
    pub blocks: Vec<Block>,
    unreached: usize,
    extent: Range<u64>,
    /// What a block becomes when it is reached, and the way to what is being read.
    pub verdict: Fate,
    way: Way,
    ways: Ways,
    /// While a module's data is read.
    variables: Option<Variables<'a>>,
    pending: Vec<u32>,
    /// The memory that may have blocks which informer has not seen. Sorted.
    older_memory: Vec<Range<u64>>,
    pending_older: Vec<(u64, Way)>,
    /// By page, a bit for each word of those that has been read.
    older_read: FxHashMap<u64, [u64; PAGE as usize / 512]>,
    memory: &'a Memory,
    page_map: Option<PageMap>,
    pages: Vec<(u64, Vec<u8>)>,
    deadline: Option<Instant>,
    pub has_given_up: bool,
}

impl<'a> Marker<'a> {
    pub fn new(space: &Space, thread: Tracee, memory: &'a Memory, deadline: Option<Instant>) -> Self {
        let blocks = space.blocks.iter().map(|(&key, held)| {
            let (start, size) = (key % (1 << FAMILY_SHIFT), (held.owner == space.number).then_some(held.size));
            let range = start..start.saturating_add(held.usable_size().max(1));
            Block { range, key, container: None, stack: held.stack, size, way: 0, fate: Fate::Lost }
        });
        let mut blocks: Vec<_> = blocks.collect();
        blocks.sort_unstable_by_key(|block| (block.range.start, std::cmp::Reverse(block.range.end)));
        for index in 1..blocks.len() {
            let mut earlier = std::iter::successors(Some(index as u32 - 1), |&other| blocks[other as usize].container);
            blocks[index].container = earlier.find(|&it| blocks[it as usize].range.end > blocks[index].range.start);
        }
        let end = blocks.iter().map(|block| block.range.end).max().unwrap_or(0);
        let mut ways = Ways::default();
        Self {
            extent: blocks.first().map_or(0, |block| block.range.start)..end,
            unreached: blocks.len(),
            blocks,
            verdict: Fate::Reachable,
            way: ways.from(Root::Register),
            ways,
            variables: None,
            pending: Vec::new(),
            older_memory: Vec::new(),
            pending_older: Vec::new(),
            older_read: FxHashMap::default(),
            memory,
            // Without it, all pages are read.
            page_map: PageMap::of(thread).ok(),
            pages: vec![(u64::MAX, Vec::new()); CACHED_PAGES],
            deadline,
            has_given_up: false,
        }
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.blocks.iter().map(|block| block.range.clone())
    }

    pub fn holdings(&self) -> Vec<Holding> {
        self.ways.holdings()
    }

    /// From now on, pointers into this memory are followed even where no block is known.
    pub fn follow_older_blocks_in(&mut self, ranges: Vec<Range<u64>>) {
        let ends = ranges.first().zip(ranges.last());
        ends.into_iter()
            .for_each(|(low, high)| self.extent = self.extent.start.min(low.start)..self.extent.end.max(high.end));
        self.older_memory = ranges;
    }

    /// What is read next is that root.
    pub fn start_from(&mut self, root: Root) {
        (self.way, self.variables) = (self.ways.from(root), None);
    }

    pub fn start_from_variables(&mut self, variables: Variables<'a>) {
        self.variables = Some(variables);
    }

    fn is_done(&self) -> bool {
        self.unreached == 0 || self.has_given_up
    }

    pub fn mark(&mut self, index: usize) {
        let block = &mut self.blocks[index];
        if block.fate == Fate::Lost {
            (block.fate, block.way) = (self.verdict, self.ways.extend(self.way, Link::Blocks(block.stack)));
            block
                .size
                .filter(|_| self.verdict != Fate::Suppressed)
                .inspect(|&size| self.ways.add_block(block.way, size));
            self.pending.push(index as u32);
            self.unreached -= 1;
        }
    }

    fn is_older_memory(&self, word: u64) -> bool {
        let ranges = &self.older_memory;
        ranges.get(ranges.partition_point(|range| range.end <= word)).is_some_and(|range| range.contains(&word))
    }

    fn name_variable(&mut self, address: u64) {
        if let Some(name) = self.variables.as_mut().and_then(|variables| variables.next_at(TargetAddress(address))) {
            self.way = self.ways.from(Root::Variable(name));
        }
    }

    /// `from` is the address of the word.
    #[inline]
    pub fn reach(&mut self, word: u64, from: u64, is_from_allocator: bool) {
        let word = word & Native::ADDRESS_MASK;
        if !self.extent.contains(&word) {
            return;
        }
        let mut candidate = self.blocks.partition_point(|block| block.range.start <= word).checked_sub(1);
        let mut is_known = false;
        while let Some(index) = candidate {
            let Block { range, fate, container, .. } = &self.blocks[index];
            // glibc's lists point to the header of a free chunk, which is also the last word of the block before it.
            let is_header = is_from_allocator && word > range.start && word.is_multiple_of(16) && word + 8 >= range.end;
            (is_known, candidate) = (is_known || range.contains(&word), container.map(|index| index as usize));
            if range.contains(&word) && !is_header && *fate == Fate::Lost {
                self.name_variable(from);
                self.mark(index);
            }
        }
        if !is_known && !is_from_allocator && self.is_older_memory(word) {
            self.name_variable(from);
            self.pending_older.push((word & !7, self.ways.extend(self.way, Link::Older)));
        }
    }

    /// Where an older block ends is a guess, so it is not certain that what it seems to hold is reachable.
    pub fn follow(&mut self) {
        let verdict = self.verdict;
        self.variables = None;
        while !(self.is_done() || self.pending.is_empty() && self.pending_older.is_empty()) {
            let mut level = std::mem::take(&mut self.pending);
            level.sort_unstable();
            for &index in &level {
                self.way = self.blocks[index as usize].way;
                self.scan(self.blocks[index as usize].range.clone(), false);
            }
            if level.is_empty() {
                let mut level = std::mem::take(&mut self.pending_older);
                level.sort_unstable();
                self.verdict = if verdict == Fate::Reachable { Fate::Unscanned } else { verdict };
                level.into_iter().for_each(|(start, way)| self.scan_older(start, way));
            }
        }
        self.verdict = verdict;
    }

    /// Says whether the word was new.
    fn note_as_read(&mut self, address: u64) -> bool {
        let (bits, word) = (self.older_read.entry(address / PAGE).or_default(), (address % PAGE / 8) as usize);
        let (is_new, bit) = (bits[word / 64] >> (word % 64) & 1 == 0, 1 << (word % 64));
        bits[word / 64] |= bit;
        is_new
    }

    fn scan_older(&mut self, start: u64, way: Way) {
        let next = self.blocks.get(self.blocks.partition_point(|block| block.range.start <= start));
        let limit = next.map_or(u64::MAX, |block| block.range.start);
        let size = self.size_by_header(start);
        let (mut end, mut address) = (start + size.unwrap_or(OLDER_BLOCK), start);
        self.way = way;
        while address < end.min(limit) && !self.is_done() {
            let (is_new, word) = (self.note_as_read(address), self.word(address));
            is_new.then(|| self.reach(word, address, false));
            address += 8;
            // The guess for a neighbour may have taken in this block's first words.
            if address >= start + OLDER_BLOCK {
                end = match word {
                    _ if !is_new && address >= start + 2 * OLDER_BLOCK => address,
                    _ if size.is_some() => end,
                    0 => end.max(start + LONGEST_ZEROS),
                    _ if self.is_older_memory(word & Native::ADDRESS_MASK) => address + LONGEST_ZEROS,
                    _ => address,
                };
            }
        }
    }

    /// glibc has a chunk's size before it, and says in the next chunk that this one is in use.
    fn size_by_header(&mut self, start: u64) -> Option<u64> {
        const IS_MAPPED: u64 = 2;
        let header = start.is_multiple_of(16).then(|| self.word(start - 8))?;
        let size = Some(header & !7).filter(|&size| size >= 32 && size.is_multiple_of(16))?;
        let end = start.checked_add(size - 16).filter(|&end| self.is_older_memory(end - 8))?;
        let is_sound = match header & IS_MAPPED {
            0 => self.word(end + 8) & 9 == 1 && self.word(end + 8) > 32,
            _ => end.is_multiple_of(PAGE),
        };
        is_sound.then_some(size - 8)
    }

    /// `holes` are sorted, and no two touch.
    pub fn scan_around(&mut self, mut range: Range<u64>, holes: &[Range<u64>], is_allocators: bool) {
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
        while !rest.is_empty() && !self.is_done() {
            let Some(page_map) = &self.page_map else { return self.scan_all(rest, is_allocators) };
            page_map.take_touched(&mut rest).into_iter().for_each(|run| self.scan_all(run, is_allocators));
            self.mind_the_time();
        }
    }

    fn mind_the_time(&mut self) {
        self.has_given_up |= self.deadline.is_some_and(|deadline| Instant::now() > deadline);
    }

    fn scan_all(&mut self, Range { start, end }: Range<u64>, is_allocators: bool) {
        for page in start / PAGE..if start < end { end.div_ceil(PAGE) } else { 0 } {
            if self.is_done() {
                return;
            }
            let (first, last) = (start.max(page * PAGE), end.min((page + 1) * PAGE));
            let slot = self.load(page);
            let bytes = std::mem::take(&mut self.pages[slot].1);
            let words = bytes[(first % PAGE) as usize..][..(last - first) as usize].as_chunks().0;
            for (place, word) in (0..).zip(words) {
                self.reach(u64::from_ne_bytes(*word), first + 8 * place, is_allocators);
            }
            self.pages[slot].1 = bytes;
        }
    }

    fn word(&mut self, address: u64) -> u64 {
        let slot = self.load(address / PAGE);
        self.pages[slot].1[(address % PAGE) as usize..].first_chunk().map_or(0, |&word| u64::from_ne_bytes(word))
    }

    /// Gives its place in `pages`.
    fn load(&mut self, page: u64) -> usize {
        let slot = page as usize % CACHED_PAGES;
        let (cached, bytes) = &mut self.pages[slot];
        if std::mem::replace(cached, page) != page {
            bytes.resize(PAGE as usize, 0);
            // Such a page is a device's, or past the end of its file.
            if self.memory.read(TargetAddress(page * PAGE), bytes).is_err() {
                bytes.fill(0);
            }
            self.mind_the_time();
        }
        slot
    }
}
