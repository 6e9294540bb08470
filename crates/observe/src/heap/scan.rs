//! Finds the blocks that nothing reaches, in a process that is about to end.
//!
//! The roots are the threads' registers and all writable memory but the allocator's, informer's and the dead parts of
//! stacks. Any aligned word that points into a block keeps it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustc_hash::FxHashMap;
use supervise::arch::RED_ZONE;
use supervise::{Mapping, Memory, TargetAddress, Tracee};

use super::space::{ALLOCATOR, FAMILY_SHIFT, Space};
use super::stacks::StackId;

const PAGE: u64 = runtime::layout::PAGE as u64;
const CACHED_PAGES: usize = 2048;
/// A range this long is first looked up in the page map, so that memory which was never touched is not read.
const WORTH_A_LOOKUP: u64 = 16 * PAGE;
const PRESENT_OR_SWAPPED: u64 = 3 << 62;
/// A read-only mapping that is larger than this is a file or a reservation.
const LARGEST_PROTECTED: u64 = 64 << 20;
/// Below the call of `exit`, this much holds the registers of its callers. The rest is what earlier calls left.
const SAVED_BY_EXIT: u64 = 64;
/// More than a C library keeps above the thread pointer.
const THREAD_CONTROL_BLOCK: u64 = 2560;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Reachable,
    Lost,
    Suppressed,
    Unscanned,
}

/// What the threads of a space held as they ended.
#[derive(Default)]
pub(super) struct Roots {
    registers: Vec<u64>,
    /// The lowest live address of each stack.
    stacks: BTreeSet<u64>,
    thread_pointers: BTreeSet<u64>,
}

impl Roots {
    pub fn add(&mut self, thread: Tracee, exit_stack: Option<u64>) {
        let Ok(mut registers) = thread.registers() else { return };
        let (stack, call) = (registers.stack().0, registers.system_call());
        self.thread_pointers.insert(registers.0.fs_base);
        let exit_stack = exit_stack.filter(|&exit| call == Some(libc::SYS_exit_group) && exit > stack);
        self.stacks
            .insert(exit_stack.map_or(stack.saturating_sub(RED_ZONE), |exit| exit.saturating_sub(SAVED_BY_EXIT)));
        if exit_stack.is_none() && call != Some(libc::SYS_exit) {
            self.registers.extend(registers.general().map(|register| *register));
        }
    }

    /// The part of a mapping that may hold roots. `below` is the mapping before it.
    fn live_part(&self, mapping: &Mapping, below: Option<&Mapping>) -> Range<u64> {
        let whole = mapping.range.start.0..mapping.range.end.0;
        let is_guarded = below.is_some_and(|below| below.range.end == mapping.range.start && !below.writable);
        // What is read-only now may have been written before, as the data that the loader protects is.
        let was_writable = !mapping.executable && !mapping.shared && whole.end - whole.start <= LARGEST_PROTECTED;
        if !(mapping.writable || was_writable) || mapping.name.to_string_lossy().starts_with("/memfd:informer") {
            0..0
        } else if mapping.name.to_string_lossy().starts_with("[v") {
            // The kernel's own pages.
            0..0
        } else if mapping.name == Path::new("[heap]") {
            // A static program has its first thread's storage at the start of the heap.
            let end = self.thread_pointers.range(whole.clone()).next().map(|pointer| pointer + THREAD_CONTROL_BLOCK);
            whole.start..end.unwrap_or(0).min(whole.end)
        } else if mapping.name == Path::new("[stack]") || (is_guarded && mapping.file.inode == 0) {
            self.stacks.range(whole.clone()).next().copied().unwrap_or(whole.start)..whole.end
        } else {
            whole
        }
    }
}

struct Block {
    range: Range<u64>,
    key: u64,
    stack: StackId,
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
    page_map: Option<File>,
    pages: Vec<(u64, Vec<u8>)>,
}

/// Gives them by their keys. `allocator_data` is where the modules with an allocator are loaded.
pub(super) fn unreachable(
    space: &Space,
    thread: Tracee,
    memory: &Memory,
    allocator_data: &[Range<u64>],
    mut is_suppressed: impl FnMut(StackId) -> bool,
) -> io::Result<FxHashMap<u64, Fate>> {
    let mappings = thread.mappings()?;
    // Memory that is gone reads as nothing, and every block would seem lost.
    memory.read_word(mappings.iter().find(|mapping| mapping.writable).ok_or(io::ErrorKind::NotFound)?.range.start)?;
    let mut marker = Marker::new(space, thread, memory);
    let own = space.mappings.iter().filter(|(_, held)| held.owner == ALLOCATOR);
    let mut excluded: Vec<_> = own.map(|(&start, held)| start..start.saturating_add(held.size)).collect();
    excluded.extend(marker.blocks.iter().map(|block| block.range.clone()));
    excluded.sort_unstable_by_key(|range| range.start);
    excluded.dedup_by(|later, earlier| {
        let joins = later.start <= earlier.end;
        earlier.end = if joins { earlier.end.max(later.end) } else { earlier.end };
        joins
    });

    let pointers = space.roots.registers.iter().chain(&space.roots.thread_pointers);
    pointers.chain(&space.roots.stacks).for_each(|&word| marker.reach(word, false));
    for (index, mapping) in mappings.iter().enumerate() {
        if mapping.file.inode != 0 && !mapping.writable && !is_data_of_a_module(space, mapping) {
            continue;
        }
        let mut left = space.roots.live_part(mapping, mappings.get(index.wrapping_sub(1)));
        let is_allocators = allocator_data.iter().any(|data| data.start < left.end && left.start < data.end);
        let (first, end) = (excluded.partition_point(|hole| hole.end <= left.start), left.end);
        for hole in excluded[first..].iter().take_while(|hole| hole.start < end) {
            marker.scan(left.start..hole.start, is_allocators);
            left.start = hole.end;
        }
        marker.scan(left, is_allocators);
    }
    marker.follow();

    // As with LeakSanitizer, what a suppressed block holds is suppressed too.
    marker.verdict = Fate::Suppressed;
    for index in 0..marker.blocks.len() {
        if marker.blocks[index].fate == Fate::Lost && is_suppressed(marker.blocks[index].stack) {
            marker.mark(index);
        }
    }
    marker.follow();
    Ok(marker
        .blocks
        .iter()
        .filter(|block| block.fate != Fate::Reachable)
        .map(|block| (block.key, block.fate))
        .collect())
}

fn is_data_of_a_module(space: &Space, mapping: &Mapping) -> bool {
    space.modules.iter().any(|(module, bias)| {
        let mut starts =
            module.elf.segments.iter().filter(|segment| segment.writable).map(|segment| segment.address + *bias);
        starts.any(|start| mapping.range.contains(&TargetAddress(start.0)))
    })
}

impl<'a> Marker<'a> {
    fn new(space: &Space, thread: Tracee, memory: &'a Memory) -> Self {
        let blocks = space.blocks.iter().map(|(&key, held)| {
            let start = key % (1 << FAMILY_SHIFT);
            let range = start..start.saturating_add(held.size.max(1));
            Block { range, key, stack: held.stack, container: None, fate: Fate::Lost }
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
            page_map: File::open(format!("/proc/{}/pagemap", thread.tid)).ok(),
            pages: vec![(u64::MAX, Vec::new()); CACHED_PAGES],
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

    fn scan(&mut self, range: Range<u64>, is_allocators: bool) {
        const PAGES_A_LOOKUP: u64 = 1 << 12;
        let (start, end) = (range.start.next_multiple_of(8), range.end);
        let pages = start / PAGE..if start < end { end.div_ceil(PAGE) } else { 0 };
        for first in pages.clone().step_by(PAGES_A_LOOKUP as usize) {
            let batch = first..pages.end.min(first + PAGES_A_LOOKUP);
            let entries = self.page_map.as_ref().filter(|_| end - start >= WORTH_A_LOOKUP).and_then(|page_map| {
                let mut entries = vec![[0; 8]; (batch.end - first) as usize];
                page_map.read_exact_at(entries.as_flattened_mut(), first * 8).ok().map(|()| entries)
            });
            for page in batch {
                let entry = entries.as_ref().map(|entries| u64::from_ne_bytes(entries[(page - first) as usize]));
                if entry.is_none_or(|entry| entry & PRESENT_OR_SWAPPED != 0) {
                    let offsets = start.saturating_sub(page * PAGE)..(end - page * PAGE).min(PAGE);
                    self.scan_page(page, offsets.start as usize..offsets.end as usize, is_allocators);
                }
            }
        }
    }

    fn scan_page(&mut self, page: u64, offsets: Range<usize>, is_allocators: bool) {
        let slot = page as usize % CACHED_PAGES;
        let (cached, mut bytes) = std::mem::take(&mut self.pages[slot]);
        if cached != page {
            bytes.resize(PAGE as usize, 0);
            if self.memory.read(TargetAddress(page * PAGE), &mut bytes).is_err() {
                bytes.fill(0);
            }
        }
        bytes[offsets].as_chunks().0.iter().for_each(|word| self.reach(u64::from_ne_bytes(*word), is_allocators));
        self.pages[slot] = (page, bytes);
    }
}
