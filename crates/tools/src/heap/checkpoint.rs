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
/// In a long run the interval is so many steps, so that the figures take no more room than the steps do.
const STEPS_AN_INTERVAL: u64 = 4;
const ITEMS_A_RECORD: usize = 256;

/// What is in the recording.
pub(super) struct Checkpoint {
    places: usize,
    stacks: usize,
    figures: FxHashMap<StackId, Figures>,
    summary: Option<Summary>,
    next_ns: u64,
}

fn write<T: Clone>(recorder: &Recorder, items: &[T], record: fn(Vec<T>) -> Record) -> usize {
    items.chunks(ITEMS_A_RECORD).for_each(|items| recorder.record(record(items.to_vec())));
    items.len()
}

impl Checkpoint {
    pub fn new() -> Self {
        Self { places: 0, stacks: 1, figures: FxHashMap::default(), summary: None, next_ns: INTERVAL_NS }
    }

    pub fn is_due(&self, now_ns: u64) -> bool {
        now_ns >= self.next_ns
    }

    /// Writes what has changed since the last time.
    pub fn write(&mut self, accounting: &mut Accounting, recorder: &Recorder, clock: &Clock) {
        let Accounting { stacks, ledger, allocators, programs, findings, .. } = accounting;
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
        write(recorder, &changed, weights);
        ledger.take_steps().into_iter().for_each(|step| recorder.record(Record::Heap(heap::Record::Step(step))));
        programs.take_records().for_each(|record| recorder.record(Record::Heap(record)));

        let mut paths: Vec<_> = allocators.modules.values().cloned().collect();
        paths.sort();
        let summary = ledger.summary(paths);
        if self.summary.as_ref() != Some(&summary) {
            recorder.record(Record::Heap(heap::Record::Summary(self.summary.insert(summary).clone())));
        }
        findings.take_news().into_iter().for_each(|scans| recorder.record(Record::Heap(heap::Record::Scans(scans))));
        self.next_ns = clock.now_ns() + INTERVAL_NS.max(STEPS_AN_INTERVAL * ledger.history.length_ns);
    }
}
