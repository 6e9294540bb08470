//! Splits the processes' resident memory into the heap, the allocator's free space, mappings, stacks and files.
//!
//! The kernel goes through every page to tell that, so the recorder's thread asks it, and only as often as is cheap.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use engine::ModuleMap;
use recording::Record;
use recording::history::Resident;
use supervise::{Memory, PageMap, Tracee};

use super::ledger::Ledger;
use super::space::{ALLOCATOR, FAMILY_SHIFT, Space};
use crate::recorder::Recorder;

/// The pause after a measurement, in units of the time that it took.
const PAUSE: u64 = 100;
/// A smaller block is taken to be resident, since the allocator has written beside it.
const LARGE: u64 = 8192;

/// What is known of one space's memory.
pub(super) struct Outline {
    thread: Tracee,
    modules: ModuleMap,
    /// Each is just above a stack.
    stack_tops: Vec<u64>,
    /// The program's own.
    mappings: Vec<Range<u64>>,
    /// The size of its blocks, with those that have come through a fork.
    live: u64,
    /// Each with how many it stands for.
    large_blocks: Vec<(Range<u64>, f64)>,
    /// How long it took to make this.
    cost: Duration,
}

impl Outline {
    pub fn of(space: &Space, ledger: &Ledger, thread: Tracee, mut stack_tops: Vec<u64>) -> Self {
        let (start, mut large_blocks, mut live) = (Instant::now(), Vec::new(), 0u64);
        for (key, block) in space.blocks.iter().filter(|(_, block)| block.owner != ALLOCATOR) {
            let (address, (count, bytes)) = (key % (1 << FAMILY_SHIFT), ledger.weight(block.size));
            large_blocks.extend((block.size >= LARGE).then(|| (address..address.saturating_add(block.size), count)));
            live = live.saturating_add(bytes);
        }
        let own = space.mappings.iter().filter(|(_, mapping)| mapping.owner != ALLOCATOR);
        let mappings = own.map(|(&start, mapping)| start..start.saturating_add(mapping.size)).collect();
        stack_tops.sort_unstable();
        let modules = space.modules.clone();
        Self { thread, modules, stack_tops, mappings, live, large_blocks, cost: start.elapsed() }
    }

    /// For when the others have gone.
    pub fn seen_through(self, thread: Tracee) -> Self {
        Self { thread, ..self }
    }

    fn has_stack_top(&self, range: &Range<u64>) -> bool {
        self.stack_tops
            .get(self.stack_tops.partition_point(|&top| top <= range.start))
            .is_some_and(|&top| top <= range.end)
    }

    /// All of the allocator's memory goes into `free`, and all blocks into `heap`. A process that has just ended adds nothing.
    fn add_to(&self, sums: &mut Resident) -> Option<()> {
        let (mappings, page_map) = (self.thread.mappings_with_sizes(&["Rss:"]).ok()?, PageMap::of(self.thread).ok()?);
        let (mappings, sizes): (Vec<_>, Vec<_>) = mappings.into_iter().unzip();
        let informers = engine::injected_ranges(&mappings, &Memory::of(self.thread).ok()?);
        let mappings = mappings.into_iter().zip(sizes);
        for (mapping, mut left) in mappings.filter(|(it, size)| *size > 0 && !it.is_shared_with_informer()) {
            let whole = mapping.range.start.0..mapping.range.end.0;
            // The kernel joins anonymous mappings that adjoin.
            let mut take = |sum: &mut u64, part: &Range<u64>| {
                let part = part.start.max(whole.start)..part.end.min(whole.end);
                let bytes = if part == whole { left } else { page_map.touched_bytes(part).min(left) };
                (*sum, left) = (*sum + bytes, left - bytes);
            };
            let is_anonymous = mapping.file.inode == 0 || mapping.path() == Path::new("/dev/zero");
            if mapping.name == Path::new("[stack]") {
                take(&mut sums.stacks, &whole);
            } else if !is_anonymous || mapping.name.to_string_lossy().starts_with("[v") {
                take(&mut sums.files, &whole);
            } else {
                let later = &informers[informers.partition_point(|it| it.end <= whole.start)..];
                later.iter().take_while(|it| it.start < whole.end).for_each(|part| take(&mut 0, part));
                if let Some(module) = self.modules.module_at(mapping.range.start) {
                    take(&mut sums.files, &(whole.start..module.extent.end.0.next_multiple_of(supervise::page_size())));
                }
                let own = &self.mappings[self.mappings.partition_point(|it| it.end <= whole.start)..];
                let own = &own[..own.partition_point(|it| it.start < whole.end)];
                for part in own {
                    take(if self.has_stack_top(part) { &mut sums.stacks } else { &mut sums.mappings }, part);
                }
                if own.is_empty() && self.has_stack_top(&whole) {
                    take(&mut sums.stacks, &whole);
                } else if mapping.executable {
                    take(&mut sums.mappings, &whole);
                }
            }
            sums.free += left;
        }
        let untouched = |(block, count): &(Range<u64>, f64)| {
            (block.end - block.start).saturating_sub(page_map.touched_bytes(block.clone())) as f64 * count
        };
        sums.heap = sums.heap.saturating_add(self.live);
        sums.untouched = sums.untouched.saturating_add(self.large_blocks.iter().map(untouched).sum::<f64>() as u64);
        Some(())
    }
}

fn measure(outlines: &[Outline], time_ns: u64) -> Record {
    let mut sums = Resident { time_ns, ..Resident::default() };
    outlines.iter().for_each(|outline| _ = outline.add_to(&mut sums));
    let live = sums.heap;
    sums.heap = live.saturating_sub(sums.untouched).min(sums.free);
    (sums.free, sums.untouched) = (sums.free - sums.heap, live - sums.heap);
    Record::Heap(recording::heap::Record::Resident(sums))
}

#[derive(Default)]
pub(super) struct Gauge {
    /// `u64::MAX` while a measurement is under way.
    due_ns: Arc<AtomicU64>,
}

impl Gauge {
    pub fn is_due(&self, now_ns: u64) -> bool {
        now_ns >= self.due_ns.load(Relaxed)
    }

    /// The next one is due no sooner than `pause_ns` later.
    pub fn measure_soon(&self, outlines: Vec<Outline>, now_ns: u64, pause_ns: u64, recorder: &Recorder) {
        let due_ns = self.due_ns.clone();
        due_ns.store(u64::MAX, Relaxed);
        recorder.record_later(move || {
            let (start, record) = (Instant::now(), measure(&outlines, now_ns));
            let cost = start.elapsed() + outlines.iter().map(|outline| outline.cost).sum();
            due_ns.store(now_ns + pause_ns.max(PAUSE * cost.as_nanos() as u64), Relaxed);
            (record, Vec::new())
        });
    }

    /// For the last space, which is about to go or stands still.
    pub fn measure_now(outline: Outline, now_ns: u64, recorder: &Recorder) {
        recorder.record(measure(&[outline], now_ns));
    }
}
