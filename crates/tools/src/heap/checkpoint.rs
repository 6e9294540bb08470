//! Writes the figures as the run goes on, so that little is lost if informer is killed.

use engine::clock::Clock;
use recording::heap::{self, Summary};
use recording::{Record, Sampling, Unit};
use rustc_hash::FxHashMap;

use super::Accounting;
use super::measures::Figures;
use super::stacks::StackId;
use crate::recorder::Recorder;

const INTERVAL_NS: u64 = 800_000_000;
/// The interval doubles each time that this many figures have been written, which is about 100 MB. So a run of weeks
/// does not fill the disk.
const FIGURES_A_DOUBLING: usize = 10_000_000;
/// A summary takes about as much room as this many figures.
const SUMMARY_WEIGHT: usize = 100;
const ITEMS_A_RECORD: usize = 256;

/// What is in the recording.
pub(super) struct Checkpoint {
    places: usize,
    stacks: usize,
    figures: FxHashMap<StackId, Figures>,
    summary: Option<Summary>,
    written: usize,
    next_ns: u64,
}

fn write<T: Clone>(recorder: &Recorder, items: &[T], record: fn(Vec<T>) -> Record) -> usize {
    items.chunks(ITEMS_A_RECORD).for_each(|items| recorder.record(record(items.to_vec())));
    items.len()
}

impl Checkpoint {
    pub fn new() -> Self {
        Self { places: 0, stacks: 1, figures: FxHashMap::default(), summary: None, written: 0, next_ns: INTERVAL_NS }
    }

    pub fn is_due(&self, now_ns: u64) -> bool {
        now_ns >= self.next_ns
    }

    /// Writes what has changed since the last time.
    pub fn write(&mut self, accounting: &mut Accounting, recorder: &Recorder, clock: &Clock) {
        let Accounting { stacks, ledger, allocators, programs, .. } = accounting;
        if let Some(every) = ledger.sample.filter(|_| self.summary.is_none()) {
            recorder.record(Record::Sampled(Sampling { every, unit: Unit::Bytes }));
        }
        self.places += write(recorder, &stacks.places()[self.places..], Record::Places);
        self.stacks += write(recorder, &stacks.list[self.stacks..], Record::Stacks);
        let changed = ledger.figures().filter(|&(stack, figures)| self.figures.insert(stack, figures) != Some(figures));
        let changed: Vec<_> = changed.collect();
        let weights = |rows: Vec<(_, Figures)>| {
            Record::Weights(rows.into_iter().map(|(stack, it)| (stack, it.weights())).collect())
        };
        self.written += write(recorder, &changed, weights);
        programs.take_records().for_each(|record| recorder.record(Record::Heap(record)));

        let mut paths: Vec<_> = allocators.modules.values().cloned().collect();
        paths.sort();
        let summary = ledger.summary(paths);
        if self.summary.as_ref() != Some(&summary) {
            self.written += SUMMARY_WEIGHT;
            recorder.record(Record::Heap(heap::Record::Summary(self.summary.insert(summary).clone())));
        }
        self.next_ns = clock.now_ns() + (INTERVAL_NS << (self.written / FIGURES_A_DOUBLING).min(16));
    }
}
