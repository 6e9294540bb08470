//! Gathers samples into records. A wait that goes on is one sample, or a few if it is long.

use std::ops::Range;
use std::time::{Duration, Instant};

use model::TargetAddress;
use recording::samples::{Sample, Wait};
use recording::{Measures, Record};
use rustc_hash::FxHashMap;

use super::places::Places;
use super::shares::Portion;
use crate::recorder::Recorder;

/// Fewer, larger chunks compress better. This much is lost if informer is killed.
const WRITE_EVERY: Duration = Duration::from_millis(400);
/// A wait is written in parts that grow with its age, so a thousand idle threads take little room.
const PARTS_OF_AGE: u64 = 8;
const SHORTEST_PART_NS: u64 = 1_000_000_000;

/// The part of a wait that is not written yet.
pub(super) struct Waiting {
    pub stack: u32,
    pub mutex: Option<TargetAddress>,
    began_ns: u64,
    span_ns: Range<u64>,
    wait: Wait,
    wait_ns: u64,
}

impl Waiting {
    pub fn new(span_ns: Range<u64>, stack: u32, wait: Wait, mutex: Option<TargetAddress>, wait_ns: u64) -> Self {
        Self { stack, mutex, began_ns: span_ns.start, span_ns, wait, wait_ns }
    }
}

pub(super) struct Rows {
    recorder: Recorder,
    measures: Measures,
    samples: Vec<Sample>,
    waits: FxHashMap<Wait, u32>,
    new_waits: Vec<Wait>,
    written: Instant,
}

impl Rows {
    pub fn new(recorder: Recorder, measures: Measures) -> Self {
        let (samples, waits, new_waits) = Default::default();
        Self { recorder, measures, samples, waits, new_waits, written: Instant::now() }
    }

    fn add(&mut self, thread: u32, span_ns: Range<u64>, stack: u32, wait: Option<u32>, mut weights: Vec<u64>) {
        while weights.pop_if(|weight| *weight == 0).is_some() {}
        let (start_ns, length_ns) = (span_ns.start, span_ns.end - span_ns.start);
        self.samples.extend((!weights.is_empty()).then_some(Sample {
            thread,
            start_ns,
            length_ns,
            stack,
            wait,
            weights,
        }));
    }

    /// Without `is_sample`, the thread was not seen to run there just now.
    pub fn add_running(&mut self, thread: u32, span_ns: Range<u64>, portion: Portion, ready_ns: u64, is_sample: bool) {
        // In the order of `Measures::of_samples`.
        let mut weights = vec![portion.cpu_ns, 0, ready_ns, is_sample.into()];
        weights.resize(self.measures.list.len(), 0);
        weights.push((portion.cpu_ns / 1000).saturating_mul(portion.worth_ns / 1000));
        self.add(thread, span_ns, portion.stack, None, weights);
    }

    /// The first portion takes the span, and the wait for a core.
    pub fn add_rest(&mut self, thread: u32, mut span_ns: Range<u64>, portions: Vec<Portion>, mut ready_ns: u64) {
        for portion in portions {
            self.add_running(thread, span_ns.clone(), portion, std::mem::take(&mut ready_ns), false);
            span_ns.start = span_ns.end;
        }
    }

    pub fn close(&mut self, thread: u32, waiting: Option<Waiting>) {
        let Some(Waiting { stack, span_ns, wait, wait_ns, .. }) = waiting.filter(|it| it.wait_ns > 0) else { return };
        let next = self.waits.len() as u32;
        let number = *self.waits.entry(wait).or_insert_with_key(|wait| (self.new_waits.push(wait.clone()), next).1);
        self.add(thread, span_ns, stack, Some(number), vec![0, wait_ns]);
    }

    /// `holder` is where the thread that has the awaited mutex was last seen.
    pub fn prolong(&mut self, thread: u32, waiting: &mut Waiting, until_ns: u64, wait_ns: u64, holder: Option<u32>) {
        waiting.wait.holder = waiting.wait.holder.or(holder);
        let (part_ns, is_other) =
            ((until_ns - waiting.began_ns) / PARTS_OF_AGE, holder.is_some() && holder != waiting.wait.holder);
        if waiting.wait_ns >= part_ns && (is_other || waiting.wait_ns >= SHORTEST_PART_NS) {
            let (wait, end_ns) =
                (Wait { holder: holder.or(waiting.wait.holder), ..waiting.wait.clone() }, waiting.span_ns.end);
            let next = Waiting { span_ns: end_ns..end_ns, wait, wait_ns: 0, ..*waiting };
            self.close(thread, Some(std::mem::replace(waiting, next)));
        }
        (waiting.span_ns.end, waiting.wait_ns) = (until_ns, waiting.wait_ns + wait_ns);
    }

    pub fn is_due(&self) -> bool {
        self.written.elapsed() >= WRITE_EVERY
    }

    /// `counts` has the calls of the functions whose stacks those are.
    pub fn write(&mut self, places: &mut Places, counts: Vec<(u32, u64)>) {
        let (stacks, waits, samples) =
            (places.take_new_stacks(), std::mem::take(&mut self.new_waits), std::mem::take(&mut self.samples));
        let weights = |calls| self.measures.keys().map(|key| if key == "calls" { calls } else { 0 }).collect();
        let counts: Vec<_> = counts.into_iter().map(|(stack, calls)| (stack, weights(calls))).collect();
        let records = [
            (stacks.len(), Record::Stacks(stacks)),
            (waits.len(), Record::Waits(waits)),
            (samples.len(), Record::Samples(samples)),
            (counts.len(), Record::Weights(counts)),
        ];
        records.into_iter().filter(|(length, _)| *length > 0).for_each(|(_, record)| self.recorder.record(record));
        self.written = Instant::now();
    }
}
