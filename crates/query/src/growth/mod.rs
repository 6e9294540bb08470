//! What has grown in a heap over a span, and in what way.

mod series;
mod turnover;

use std::cmp::Reverse;

use recording::Measure;
use rustc_hash::FxHashMap;
use serde::Serialize;

pub use self::series::{ByFunction, by_function, live_by_stack};
use crate::contents::{Contents, Line};
use crate::samples::key;
use crate::tree::Weights;

/// Only so many of the stacks that have gained most, and of those that have allocated most, are looked at over time.
const MOST_JUDGED: usize = 1000;
/// Over less time than this, nothing is called steady.
const SHORTEST_NS: u64 = 200_000_000;
/// A quarter of the time has grown if it has one part in so many of the gain.
const PARTS_OF_GAIN: i64 = 12;
/// A stack that has kept less than one in so many of its bytes churns.
const CHURN: i64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trend {
    /// It has kept growing up to the end.
    Steady,
    /// It has grown in a few jumps, the last of them late.
    Jumps,
    /// It has grown, and then stopped.
    Filled,
    /// It has gained about as many blocks as the code beside it has freed of those from before the attach.
    Replacing,
    /// It has freed most of what it has allocated.
    Churn,
    Shrinking,
}

pub struct Grower {
    pub stack: u32,
    pub trend: Trend,
    pub growth: i64,
    pub allocated: u64,
}

pub struct Growth {
    pub start_ns: u64,
    pub end_ns: u64,
    /// The part of that span for which informer has not held the program.
    running_ns: u64,
    /// The program has gone on to free most of its heap as it ended.
    pub ends_early: bool,
    /// The largest gain comes first, but those that only replace older blocks come after all other gains.
    pub stacks: Vec<Grower>,
}

/// The stacks with one trend that are charged to one line.
pub struct Site<'a> {
    pub line: Option<Line<'a>>,
    pub trend: Trend,
    pub growth: i64,
    /// The one that has gained most.
    pub stack: u32,
}

impl Growth {
    /// `None` if the recording has no steps.
    pub fn of(contents: &Contents) -> Option<Self> {
        let history = Some(&contents.heap.history).filter(|history| history.is_known())?;
        let mut changes = series::Changes::of(contents);
        let teardown = (history.span.is_none() && contents.end.is_some()).then(|| changes.cut_off_teardown()).flatten();
        let (start_ns, end_ns) = (history.start_ns(), teardown.unwrap_or(history.end_ns()));
        let (gains, running) = (changes.sums(), [start_ns, end_ns].map(|time_ns| history.running_ns(time_ns)));
        let grower = |(&stack, sums): (&u32, &crate::contents::Sums)| Grower {
            stack,
            trend: Trend::Filled,
            growth: gains.get(&stack).copied().unwrap_or(0),
            allocated: sums.allocated.max(0) as u64,
        };
        let mut stacks: Vec<_> =
            history.sums.iter().map(grower).filter(|it| it.growth != 0 || it.allocated > 0).collect();
        stacks.sort_unstable_by_key(|it| (Reverse((it.growth, it.allocated)), it.stack));
        let replacing = turnover::replacing(contents, &stacks[..stacks.len().min(MOST_JUDGED)]);
        for (place, grower) in stacks.iter_mut().enumerate() {
            let churns = grower.growth.saturating_abs().saturating_mul(CHURN) < grower.allocated as i64;
            let over_time = || trend(&changes.live(grower.stack), running[0], running[1].max(running[0]));
            grower.trend = match (grower.growth > 0 && place < MOST_JUDGED).then(over_time) {
                _ if replacing.contains(&grower.stack) => Trend::Replacing,
                Some(Trend::Steady) => Trend::Steady,
                _ if churns => Trend::Churn,
                _ if grower.growth < 0 => Trend::Shrinking,
                other => other.unwrap_or(Trend::Filled),
            };
        }
        stacks.sort_by_key(|grower| grower.trend == Trend::Replacing || grower.growth <= 0);
        Some(Self {
            start_ns,
            end_ns,
            running_ns: running[1].saturating_sub(running[0]),
            ends_early: teardown.is_some(),
            stacks,
        })
    }

    /// The largest gain comes first.
    pub fn sites<'a>(&self, contents: &'a Contents) -> Vec<Site<'a>> {
        let (lines, mut sites) = (contents.charged_lines(), FxHashMap::default());
        for &Grower { stack, trend, growth, .. } in &self.stacks {
            let line = lines[stack as usize];
            let site = sites.entry((line.map(key), trend)).or_insert(Site { line, trend, growth: 0, stack });
            site.growth = site.growth.saturating_add(growth);
        }
        let mut sites: Vec<_> = sites.into_values().collect();
        sites.sort_unstable_by_key(|site| (Reverse(site.growth), site.stack));
        sites
    }

    /// In bytes a second.
    pub fn rate(&self, growth: i64) -> i64 {
        (growth as f64 * 1e9 / self.running_ns.max(1) as f64) as i64
    }
}

/// `live` has a stack's bytes each time that they have changed, counted from the start. Only what is never given back counts,
/// so that churn on top of growth neither hides nor feigns it.
fn trend(live: &[(u64, i64)], start_ns: u64, end_ns: u64) -> Trend {
    let floor_at = |time_ns| {
        let later = live.partition_point(|&(at, _)| at <= time_ns);
        let now = later.checked_sub(1).map_or(0, |place| live[place].1);
        live[later..].iter().map(|&(_, bytes)| bytes).fold(now, i64::min)
    };
    // It may have got its first work well after the start.
    let length_ns = end_ns.saturating_sub(start_ns);
    let first_ns =
        live.first().map_or(start_ns, |&(at, _)| at.saturating_sub(1)).clamp(start_ns, end_ns - length_ns / 3);
    let floors = [0, 1, 2, 3, 4]
        .map(|quarter| floor_at(first_ns + ((end_ns - first_ns) as f64 * f64::from(quarter) / 4.0) as u64));
    // What it has got at once, at its first step, is no part of a trend.
    let floors = [floors[0].max(floor_at(first_ns + 1)).min(floors[1]), floors[1], floors[2], floors[3], floors[4]];
    let gain = floors[4].saturating_sub(floors[0]);
    let has_grown = [0, 1, 2, 3].map(|it| floors[it + 1].saturating_sub(floors[it]) > gain / PARTS_OF_GAIN);
    let fall = |top: &mut i64, &(_, bytes): &(u64, i64)| Some((*top = bytes.max(*top), top.saturating_sub(bytes)).1);
    let deepest_fall = live.iter().scan(0, fall).max().unwrap_or(0);
    match has_grown.iter().filter(|&&has_grown| has_grown).count() {
        _ if !has_grown[3] || length_ns < SHORTEST_NS => Trend::Filled,
        4 if gain >= deepest_fall => Trend::Steady,
        3 if gain / 2 >= deepest_fall => Trend::Steady,
        _ => Trend::Jumps,
    }
}

/// The lines that a heap's allocations are charged to, with their weights. The largest by `measure` comes first.
pub fn lines<'a>(contents: &'a Contents, measure: &Measure) -> Vec<(Line<'a>, Weights)> {
    let (lines, mut rows) = (contents.charged_lines(), FxHashMap::default());
    for (stack, weights) in contents.stacks.weighed().filter(|(_, weights)| weights.iter().any(|&weight| weight > 0)) {
        if let Some(line) = lines[stack as usize] {
            rows.entry(key(line)).or_insert((line, Weights::default())).1.add(weights);
        }
    }
    let (mut rows, measures) = (rows.into_values().collect::<Vec<_>>(), &contents.start.measures);
    rows.sort_by_cached_key(|(line, it)| (Reverse((it[measure.index], measures.weight("bytes", it))), key(*line)));
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP_NS: u64 = 10_000_000;

    fn trend_of(live: impl Fn(i64) -> i64) -> Trend {
        let mut live: Vec<_> = (1..=400).map(|step| (step as u64 * STEP_NS, live(step))).collect();
        live.dedup_by_key(|&mut (_, bytes)| bytes);
        live.retain(|&(time_ns, bytes)| bytes != 0 || time_ns > STEP_NS);
        trend(&live, 0, 400 * STEP_NS)
    }

    #[test]
    fn only_what_keeps_growing_is_steady() {
        assert_eq!(trend_of(|step| 100 * step), Trend::Steady);
        assert_eq!(trend_of(|step| 1_000_000 + 100 * step), Trend::Steady);
        assert_eq!(trend_of(|step| 100 * (step - 200).max(0)), Trend::Steady);
        assert_eq!(trend_of(|step| 100 * step + 1000 * (step % 20)), Trend::Steady);
        assert_eq!(trend_of(|step| 100 * step.min(250)), Trend::Filled);
        assert_eq!(trend_of(|step| 5000 * i64::from(step > 150)), Trend::Filled);
        assert_eq!(trend_of(|step| 5000 * i64::from(step > 380)), Trend::Jumps);
        assert_ne!(trend_of(|step| 1000 * (step % 101)), Trend::Steady);
    }
}
