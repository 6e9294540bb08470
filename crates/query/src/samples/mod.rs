//! The questions that only a recording of samples answers: lines, waits and threads, and how sure a share is.

mod source;

use std::cmp::Reverse;
use std::fmt;

use recording::{Measure, Measures, Thread};
use rustc_hash::FxHashMap;

pub use self::source::{Listing, SourceLine};
use crate::contents::{Contents, Line};
use crate::tree::Weights;

/// The true figure is within this many standard errors 19 times in 20.
const STANDARD_ERRORS: f64 = 1.96;

/// A part of a measure's total, between 0 and 1.
#[derive(Clone, Copy)]
pub struct Share {
    pub value: f64,
    /// `None` for a measure that does not say how its estimates vary.
    pub error: Option<f64>,
}

/// In percent, such as `12.3% ±1.1`.
impl fmt::Display for Share {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.1}%", 100.0 * self.value)?;
        self.error.map_or(Ok(()), |error| write!(formatter, " {:>5}", format!("±{:.1}", 100.0 * error)))
    }
}

impl Share {
    pub fn of(measures: &Measures, measure: &Measure, part: &[u64], whole: &[u64]) -> Self {
        let variance = measure.variance.as_ref().map(|key| measures.weight(key, part));
        Self::of_figure(measures, measure, measures.weight(&measure.key, part), variance, whole)
    }

    /// Without its own `variance`, the part's samples are taken to be like all others.
    pub fn of_figure(
        measures: &Measures,
        measure: &Measure,
        figure: u64,
        variance: Option<u64>,
        whole: &[u64],
    ) -> Self {
        let total = measures.weight(&measure.key, whole) as f64;
        let value = figure as f64 / total.max(1.0);
        let error = measure.variance.as_ref().map(|key| {
            let all = 1e6 * measures.weight(key, whole) as f64;
            let within = variance.map_or(value * all, |variance| 1e6 * variance as f64);
            let variance = (1.0 - value).powi(2) * within + value.powi(2) * (all - within).max(0.0);
            // With nearly every sample on one side, the formula would claim certainty: the rule of three does not.
            let least = (3.0 * all / total.powi(2).max(1.0)).min(1.0);
            (STANDARD_ERRORS * variance.sqrt() / total.max(1.0)).max(least)
        });
        Self { value, error }
    }
}

pub struct WaitRow<'a> {
    /// The innermost line of the user's own code.
    pub line: Line<'a>,
    pub call: Option<&'a str>,
    pub on: Option<&'a str>,
    pub wait_ns: u64,
    /// Where the holder of the lock was, and for how much of the wait. The longest comes first.
    pub holders: Vec<(Line<'a>, u64)>,
}

pub struct ThreadRow<'a> {
    /// As `--thread` counts.
    pub number: u32,
    pub thread: &'a Thread,
    pub name: &'a str,
    pub weights: &'a Weights,
}

/// What tells two lines apart.
pub(crate) type LineKey<'a> = (&'a str, Option<&'a str>, (Option<&'a str>, Option<u32>));

pub(crate) fn key(line: Line<'_>) -> LineKey<'_> {
    (line.name(), line.module, line.source())
}

/// The source lines that stacks end in, with their own weights. The largest by `measure` comes first.
pub fn lines<'a>(contents: &'a Contents, measure: &Measure) -> Vec<(Line<'a>, Weights)> {
    let mut rows = FxHashMap::default();
    for (stack, weights) in contents.stacks.weighed().filter(|(_, weights)| weights[measure.index] > 0) {
        if let Some(line) = contents.stacks.lines(stack).next().filter(|line| line.source().1.is_some()) {
            rows.entry(key(line)).or_insert((line, Weights::default())).1.add(weights);
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|(line, weights)| (Reverse(weights[measure.index]), key(*line)));
    rows
}

/// The longest comes first.
pub fn waits(contents: &Contents) -> Vec<WaitRow<'_>> {
    let mut rows = FxHashMap::default();
    for (&(stack, wait), weights) in &contents.samples.by_wait {
        let (wait, Some(line)) = (&contents.samples.waits[wait as usize], contents.users_line(stack)) else { continue };
        let (call, on, wait_ns) =
            (wait.call.as_deref(), wait.on.as_deref(), contents.start.measures.weight(Measures::WAIT_KEY, weights));
        let fresh = || (WaitRow { line, call, on, wait_ns: 0, holders: Vec::new() }, FxHashMap::default());
        let (row, holders) = rows.entry((key(line), call, on)).or_insert_with(fresh);
        row.wait_ns = row.wait_ns.saturating_add(wait_ns);
        if let Some(holder) = wait.holder.and_then(|stack| contents.users_line(stack)) {
            let (_, held_ns) = holders.entry(key(holder)).or_insert((holder, 0u64));
            *held_ns = held_ns.saturating_add(wait_ns);
        }
    }
    let mut rows: Vec<_> =
        rows.into_values().map(|(row, holders)| WaitRow { holders: holders.into_values().collect(), ..row }).collect();
    rows.iter_mut().for_each(|row| row.holders.sort_by_key(|&(line, held_ns)| (Reverse(held_ns), key(line))));
    rows.sort_by_key(|row| (Reverse(row.wait_ns), key(row.line), row.call, row.on));
    rows
}

/// Those that have any figure. The largest by `measure` comes first.
pub fn threads<'a>(contents: &'a Contents, measure: &Measure) -> Vec<ThreadRow<'a>> {
    let row = |(&number, weights): (&u32, _)| ThreadRow {
        number: number + 1,
        thread: &contents.threads[number as usize],
        name: contents.thread_name(number),
        weights,
    };
    let mut rows: Vec<_> = contents.samples.by_thread.iter().map(row).collect();
    rows.sort_by_key(|row| (Reverse(row.weights[measure.index]), row.number));
    rows
}
