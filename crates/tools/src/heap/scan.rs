//! Finds the blocks that nothing reaches, and who holds the others, in a process that stands still.
//!
//! The roots are the threads' registers and all writable memory but the allocator's, informer's and the dead parts of
//! stacks. A block belongs to the first root that reaches it, so those that say most go first.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use engine::LoadedModule;
use model::{TargetAddress, is_runtime_library};
use recording::heap::{Holding, Root};
use supervise::{Mapping, Memory, Tracee};

use super::marker::Marker;
use super::roots::Roots;
use super::space::{ALLOCATOR, Fate, Held, Space};
use super::variables::Variables;

/// Unless the user has asked for the scan, a process that informer has attached to is not held still for longer than this,
/// or at all if it would take about that long just to sort its blocks.
const LONGEST_WHEN_ATTACHED: Duration = Duration::from_secs(2);
const MOST_BLOCKS_WHEN_ATTACHED: usize = 1 << 22;
const TOO_LARGE: &str = "it is too large to be held still for a scan; SIGUSR1 to informer scans it all the same";

pub(super) struct Scan<'a> {
    pub space: &'a Space,
    pub roots: &'a Roots,
    pub thread: Tracee,
    pub memory: &'a Memory,
    /// Where the modules with glibc's kind of allocator are loaded.
    pub allocator_data: Vec<Range<u64>>,
    /// By `Held::allocator`, whether its blocks are an interpreter's objects.
    pub are_objects: Vec<bool>,
    pub is_asked_for: bool,
}

pub(super) struct Scanned {
    /// By the keys of blocks. Without blocks that were not seen, it lacks those that are reachable.
    pub fates: io::Result<Vec<(u64, Fate)>>,
    /// As far as it has got.
    pub holdings: Vec<Holding>,
}

/// A kind of root, in the order in which they are followed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Variables,
    ThreadLocals,
    Stacks,
    RuntimeVariables,
    Mappings,
}

struct Source<'a> {
    rank: Rank,
    range: Range<u64>,
    /// With `Err`, the module's variables name it.
    root: Result<Root, &'a LoadedModule>,
}

impl<'a> Scan<'a> {
    pub fn run(&self, is_suppressed: impl FnMut(&Held) -> bool) -> Scanned {
        let is_hurried = self.space.is_midway && !self.is_asked_for;
        if is_hurried && self.space.blocks.len() > MOST_BLOCKS_WHEN_ATTACHED {
            return Scanned { fates: Err(io::Error::other(TOO_LARGE)), holdings: Vec::new() };
        }
        let deadline = is_hurried.then(|| Instant::now() + LONGEST_WHEN_ATTACHED);
        let mut marker = Marker::new(self.space, self.thread, self.memory, deadline);
        Scanned { fates: self.mark(&mut marker, is_suppressed), holdings: marker.holdings() }
    }

    fn mark(
        &self,
        marker: &mut Marker<'a>,
        mut is_suppressed: impl FnMut(&Held) -> bool,
    ) -> io::Result<Vec<(u64, Fate)>> {
        let mappings = self.thread.mappings()?;
        self.reach_from_roots(&mappings, marker);
        let is_object = |block: &Held| self.are_objects.get(usize::from(block.allocator)) == Some(&true);
        self.mark_unreached(marker, Root::Interpreter, is_object);
        // As with LeakSanitizer, what a suppressed block holds is suppressed too.
        marker.verdict = Fate::Suppressed;
        self.mark_unreached(marker, Root::Register, |block| block.fate == Fate::Ignored);
        self.mark_unreached(marker, Root::Register, &mut is_suppressed);
        if marker.has_given_up {
            return Err(io::Error::other(TOO_LARGE));
        }
        // If the process was killed meanwhile, its memory has read as nothing, and every block seems lost.
        let first = mappings.iter().find(|mapping| mapping.writable && !mapping.shared);
        let is_there = first.is_some_and(|mapping| self.memory.read_word(mapping.range.start).is_ok());
        is_there.then_some(()).ok_or_else(|| io::Error::other("its memory was gone"))?;
        let told = marker.blocks.iter().filter(|it| it.fate != Fate::Reachable || self.space.has_unseen_blocks());
        Ok(told.map(|block| (block.key, block.fate)).collect())
    }

    fn mark_unreached(&self, marker: &mut Marker<'a>, root: Root, mut is_chosen: impl FnMut(&Held) -> bool) {
        marker.start_from(root);
        for index in 0..if marker.has_given_up { 0 } else { marker.blocks.len() } {
            if marker.blocks[index].fate == Fate::Lost && is_chosen(&self.space.blocks[&marker.blocks[index].key]) {
                marker.mark(index);
            }
        }
        marker.follow();
    }

    fn reach_from_roots(&self, mappings: &[Mapping], marker: &mut Marker<'a>) {
        let space = self.space;
        // A block that was not seen may be anywhere in the allocator's memory, and hold the only pointer to another.
        let is_heap_a_root = space.has_unseen_blocks();
        let allocators = space.mappings.iter().filter(|(_, held)| held.owner == ALLOCATOR && !is_heap_a_root);
        let allocators = allocators.map(|(&start, held)| start..start.saturating_add(held.size));
        let excluded = joined(allocators.chain(marker.ranges()).chain(space.regions.given_up()));
        let mut sources = self.sources(mappings);
        sources.sort_by_key(|source| source.rank);
        if is_heap_a_root {
            let older = sources.iter().filter(|source| source.root.as_ref().is_ok_and(|root| *root == Root::Older));
            marker.follow_older_blocks_in(joined(older.map(|source| source.range.clone())));
        }
        for rank in [Rank::Variables, Rank::ThreadLocals, Rank::Stacks, Rank::RuntimeVariables, Rank::Mappings] {
            if rank == Rank::Mappings {
                self.reach_from_the_rest(mappings, marker);
                marker.follow_older_blocks_in(Vec::new());
                // Freed memory is among that, with what it last held.
                marker.verdict = if is_heap_a_root { Fate::Unscanned } else { Fate::Reachable };
            }
            for Source { range, root, .. } in sources.iter().filter(|source| source.rank == rank) {
                match root {
                    Ok(root) => marker.start_from(root.clone()),
                    Err(module) => marker.start_from_variables(Variables::of(module)),
                }
                let is_allocators = self.allocator_data.iter().any(|it| it.start < range.end && range.start < it.end);
                marker.scan_around(range.clone(), &excluded, is_allocators);
            }
            marker.follow();
        }
    }

    /// The registers, the regions that the program has named, and the blocks that threads are moving.
    fn reach_from_the_rest(&self, mappings: &[Mapping], marker: &mut Marker<'a>) {
        marker.start_from(Root::Mapping);
        self.space.regions.named().for_each(|range| {
            let within = |mapping: &Mapping| range.start.max(mapping.range.start.0)..range.end.min(mapping.range.end.0);
            mappings.iter().for_each(|mapping| marker.scan_around(within(mapping), &[], false));
        });
        marker.start_from(Root::Register);
        self.roots.words().for_each(|word| marker.reach(word, 0, false));
        let in_transit = joined(self.roots.in_transit.iter().cloned());
        let only_blocks = if in_transit.is_empty() { Vec::new() } else { joined(marker.ranges()) };
        for Mapping { range: whole, .. } in mappings.iter().filter(|it| it.writable && it.file.inode == 0) {
            for range in &in_transit {
                marker.scan_around(range.start.max(whole.start.0)..range.end.min(whole.end.0), &only_blocks, false);
            }
        }
        marker.follow();
    }

    fn sources(&self, mappings: &[Mapping]) -> Vec<Source<'a>> {
        let (Self { space, roots, .. }, mut sources) = (self, Vec::new());
        for (index, mapping) in mappings.iter().enumerate() {
            if mapping.file.inode != 0 && !mapping.writable && !is_data_of_a_module(space, mapping) {
                continue;
            }
            let mut range = match space.has_unseen_blocks() && mapping.name == Path::new("[heap]") {
                true => mapping.range.start.0..mapping.range.end.0,
                false => roots.live_part(mapping, mappings.get(index.wrapping_sub(1)), &space.modules),
            };
            if range.is_empty() {
                continue;
            }
            // The kernel joins a module's last pages with any anonymous memory that follows.
            if let Some(module) = space.modules.module_at(TargetAddress(range.start)) {
                let rank =
                    if is_runtime_library(&module.file.elf.name()) { Rank::RuntimeVariables } else { Rank::Variables };
                let end = module.extent.end.0.next_multiple_of(8).min(range.end);
                sources.push(Source { rank, range: range.start..end, root: Err(module) });
                range.start = end;
            }
            let locals = roots.thread_locals_in(range.clone());
            sources.extend(locals.map(|range| Source { rank: Rank::ThreadLocals, range, root: Ok(Root::ThreadLocal) }));
            let (rank, root) = match roots.thread_on(range.clone()) {
                Some(tid) => (Rank::Stacks, Root::Stack(tid)),
                None if space.has_unseen_blocks() && mapping.file.inode == 0 => (Rank::Mappings, Root::Older),
                None => (Rank::Mappings, Root::Mapping),
            };
            sources.push(Source { rank, range, root: Ok(root) });
        }
        sources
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
