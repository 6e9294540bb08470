//! Passes a heap through a filter. What is allocated under a function that is dropped is left out of every figure.
//!
//! A span has all the steps that it touches, and its figures are worked out from those.

use std::collections::BTreeMap;

use recording::heap::{self, Link, Program, Scans, Summary};
use recording::history::{Change, Span, Step};
use recording::{Measures, Record};
use rustc_hash::FxHashMap;

use super::stacks::StackSieve;
use crate::contents::Contents;
use crate::tree::Weights;

/// The timeline of the copy has at most so many steps.
const TIMELINE_STEPS: u64 = 512;

pub(super) struct HeapSieve {
    measures: Measures,
    /// Of the whole recording.
    last_ns: u64,
    summary: Summary,
    /// By the stacks of the original, its last weights.
    weights: BTreeMap<u32, Vec<u64>>,
    /// The rest go by the stacks of the copy.
    live: FxHashMap<u32, i64>,
    sums: BTreeMap<u32, Change>,
    /// Once its first step has come.
    span: Option<Span>,
    /// At the start of the span and at the end of each step in it, with the bytes that were live.
    totals: Vec<(u64, i64)>,
    /// The highest of those, and how each stack has changed since.
    peak: (u64, i64),
    since_peak: FxHashMap<u32, i64>,
}

impl HeapSieve {
    pub fn new(survey: &Contents) -> Self {
        let (summary, weights, live, sums, span, totals, peak, since_peak) = Default::default();
        let (measures, last_ns) = (survey.start.measures.clone(), survey.heap.history.end_ns());
        Self { measures, last_ns, summary, weights, live, sums, span, totals, peak, since_peak }
    }

    /// What stands for a record in the copy.
    pub fn pass(&mut self, record: Record, stacks: &mut StackSieve<'_>) -> Vec<Record> {
        let span = stacks.filter.span_ns.clone().unwrap_or(0..=u64::MAX);
        let records = match record {
            Record::Places(_) | Record::Stacks(_) => return Vec::new(),
            Record::Weights(rows) => (self.weights.extend(rows), Vec::new()).1,
            Record::Heap(heap::Record::Summary(summary)) => (self.summary = summary, Vec::new()).1,
            Record::Heap(heap::Record::Step(step)) if step.start_ns >= *span.end() => Vec::new(),
            Record::Heap(heap::Record::Step(step)) => self.step(step, *span.start(), stacks),
            Record::Heap(heap::Record::Resident(resident)) if !span.contains(&resident.time_ns) => Vec::new(),
            Record::Heap(heap::Record::Program(Program { path, modules, lost })) => {
                let lost = lost.into_iter().filter_map(|(stack, lost)| Some((stacks.unless_dropped(stack)?, lost)));
                vec![heap::Record::Program(Program { path, modules, lost: lost.collect() })]
            }
            Record::Heap(heap::Record::LastExits(mut exits)) => {
                exits.retain_mut(|exit| stacks.unless_dropped(exit.stack).map(|copy| exit.stack = copy).is_some());
                vec![heap::Record::LastExits(exits)]
            }
            Record::Heap(heap::Record::Scans(scans)) => vec![heap::Record::Scans(Self::scans(scans, stacks))],
            other => return vec![other],
        };
        stacks.introduce(records.into_iter().map(Record::Heap))
    }

    fn scans(mut scans: Scans, stacks: &mut StackSieve<'_>) -> Scans {
        scans.holdings.retain_mut(|holding| {
            for link in &mut holding.through {
                if let Link::Blocks(stack) = *link {
                    *link = stacks.stack(stack, false).map_or(Link::Others, Link::Blocks);
                }
            }
            stacks.unless_dropped(holding.stack).map(|stack| holding.stack = stack).is_some()
        });
        scans
    }

    fn begin(&mut self, start_ns: u64) {
        let live: BTreeMap<_, _> =
            self.live.iter().filter(|(_, live)| **live != 0).map(|(&it, &live)| (it, live)).collect();
        self.peak = (start_ns, live.values().copied().fold(0, i64::saturating_add));
        self.totals.push(self.peak);
        self.span = Some(Span { start_ns, end_ns: start_ns, is_last: false, live: live.into_iter().collect() });
    }

    fn step(&mut self, mut step: Step, from_ns: u64, stacks: &mut StackSieve<'_>) -> Vec<heap::Record> {
        let mut changes = BTreeMap::new();
        for (stack, change) in step.changes.iter().filter_map(|it| Some((stacks.unless_dropped(it.stack)?, it))) {
            changes.entry(stack).or_insert(Change { stack, ..Change::default() }).add(change);
        }
        step.changes = changes.into_values().collect();
        step.exits.retain_mut(|(stack, _)| stacks.unless_dropped(*stack).map(|copy| *stack = copy).is_some());
        step.turnover.retain_mut(|(stack, _)| stacks.unless_dropped(*stack).map(|copy| *stack = copy).is_some());
        let is_within = step.end_ns > from_ns;
        if is_within && self.span.is_none() {
            self.begin(step.start_ns.min(from_ns));
        }
        let exits = step.exits.iter().map(|&(stack, bytes)| (stack, (bytes as i64).saturating_neg()));
        let mut total = self.totals.last().map_or(0, |&(_, total)| total);
        for (stack, bytes) in step.changes.iter().map(|change| (change.stack, change.live_bytes)).chain(exits) {
            let sums = [
                Some(self.live.entry(stack).or_default()),
                is_within.then(|| self.since_peak.entry(stack).or_default()),
            ];
            sums.into_iter().flatten().chain([&mut total]).for_each(|sum| *sum = sum.saturating_add(bytes));
        }
        if !is_within {
            return Vec::new();
        }
        step.changes.iter().for_each(|change| self.sums.entry(change.stack).or_default().add(change));
        self.totals.push((step.end_ns, total));
        if total > self.peak.1 {
            (self.peak, self.since_peak) = ((step.end_ns, total), FxHashMap::default());
        }
        // Readers space their points by the start of the span, and its end is told again when it is known.
        let first = self.span.clone().filter(|_| stacks.filter.span_ns.is_some() && self.totals.len() == 2);
        first.map(heap::Record::Span).into_iter().chain([heap::Record::Step(step)]).collect()
    }

    /// The records that follow the last of the original's. The notice says which steps a span has.
    pub fn finish(mut self, stacks: &mut StackSieve<'_>) -> Vec<Record> {
        let asked = stacks.filter.span_ns.clone();
        let is_told = self.span.is_some();
        if !is_told {
            self.begin(asked.as_ref().map_or(0, |asked| (*asked.start()).min(self.last_ns)));
        }
        let mut span = self.span.take().unwrap_or_default();
        let last_step_ns = self.totals.last().map_or(0, |&(time_ns, _)| time_ns);
        span.end_ns = asked.as_ref().map_or(u64::MAX, |asked| *asked.end()).min(self.last_ns).max(last_step_ns);
        span.is_last = span.end_ns >= self.last_ns;
        let is_whole = span.start_ns == 0 && span.is_last;
        let has_the_peak = (span.start_ns..=span.end_ns).contains(&self.summary.peak_ns);

        let mut rows = BTreeMap::<u32, Weights>::new();
        let place = |key| self.measures.keys().position(|known| known == key);
        for (&stack, weights) in &self.weights {
            let is_kept = |at| is_whole || (has_the_peak && Some(at) == place("peak_bytes"));
            let kept: Vec<_> = weights.iter().enumerate().map(|(at, &it)| if is_kept(at) { it } else { 0 }).collect();
            stacks.unless_dropped(stack).into_iter().for_each(|stack| rows.entry(stack).or_default().add(&kept));
        }
        let width = self.measures.width();
        let row = |figures: &[(&str, i64)]| -> Vec<u64> {
            self.measures
                .keys()
                .map(|key| figures.iter().find(|it| it.0 == key).map_or(0, |it| it.1.max(0) as u64))
                .collect()
        };
        for (&stack, sums) in self.sums.iter().filter(|_| !is_whole) {
            let figures =
                [("allocations", sums.allocations), ("bytes", sums.bytes), ("temporary_allocations", sums.temporary)];
            rows.entry(stack).or_default().add(&row(&figures));
        }
        for (&stack, live) in self.live.iter().filter(|_| !is_whole && !has_the_peak) {
            let at_peak = live.saturating_sub(self.since_peak.get(&stack).copied().unwrap_or(0));
            rows.entry(stack).or_default().add(&row(&[("peak_bytes", at_peak)]));
        }
        let rows = rows.into_iter().map(|(stack, weights)| (stack, (0..width).map(|at| weights[at]).collect()));

        let mut records = vec![Record::Weights(rows.collect())];
        if !is_whole || !stacks.filter.goes_by_time_alone() {
            let peak_ns = if is_whole || has_the_peak { self.summary.peak_ns } else { self.peak.0 };
            let (timeline, timeline_step_ns) = timeline(&self.totals, &span);
            let allocators = std::mem::take(&mut self.summary.allocators);
            self.summary = Summary { allocators, peak_ns, timeline, timeline_step_ns, ..Summary::default() };
        }
        self.summary.bad_frees.clear();
        records.push(Record::Heap(heap::Record::Summary(self.summary)));
        if asked.is_some() {
            records.push(Record::Notice(notice(&span, is_whole || has_the_peak)));
            records.push(Record::Heap(heap::Record::Span(Span {
                live: if is_told { Vec::new() } else { span.live },
                ..span
            })));
        }
        stacks.introduce(records)
    }
}

/// The most that was live at the end of any step, for equal parts of the span. Gives their length too.
fn timeline(totals: &[(u64, i64)], span: &Span) -> (Vec<u64>, u64) {
    let step_ns = (span.end_ns - span.start_ns).div_ceil(TIMELINE_STEPS).max(1);
    let (mut timeline, mut live) = (Vec::new(), 0);
    for &(time_ns, total) in totals {
        let place = (time_ns.saturating_sub(span.start_ns + 1) / step_ns).min(TIMELINE_STEPS) as usize;
        timeline.resize(timeline.len().max(place + 1), live);
        live = total.max(0) as u64;
        timeline[place] = timeline[place].max(live);
    }
    timeline.resize(timeline.len().max(((span.end_ns - span.start_ns) / step_ns) as usize), live);
    (timeline, step_ns)
}

fn notice(span: &Span, has_the_peak: bool) -> String {
    let [start, end] = [span.start_ns, span.end_ns].map(|time_ns| time_ns as f64 / 1e9);
    if span.start_ns == span.end_ns && span.is_last {
        return format!("--time has nothing in it, since the recording ends at {end:.3} s.");
    }
    let peak = if has_the_peak { "" } else { " The peak is the most at the end of any of them." };
    format!("The figures are those of the steps from {start:.3} s to {end:.3} s.{peak}")
}
