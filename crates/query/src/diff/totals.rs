//! The figures of the whole run, in the two recordings.

use recording::{Measure, Unit};

use super::change::Change;
use super::functions::{Function, Unknown};
use super::noise::{Estimate, Runs};
use crate::gaps::Bound;
use crate::merge::{Recordings, Run};

pub struct Total {
    pub name: String,
    pub key: String,
    pub title: String,
    pub unit: Unit,
    /// `None` if either recording lacks it.
    pub change: Option<Change>,
    /// `None` if it is not divided among functions.
    pub measure: Option<Measure>,
    /// Another total says the same.
    pub repeats: bool,
}

pub(super) fn of(sides: [&Recordings; 2], runs: [&Runs; 2]) -> Vec<Total> {
    let measured = sides[0].measures.list.iter().map(|measure| {
        let Measure { name, key, title, unit, index, .. } = measure.clone();
        // The total of sampled times is the kernel's own, and has no sampling error.
        let estimates =
            runs.map(|runs| Estimate::of(runs.graphs.iter().map(|graph| graph.totals[index]).collect(), None));
        let bounds = sides.map(|side| Some(side.total_bound(measure)));
        let change =
            Change { bounds, are_estimates: sides.map(|side| side.runs[0].is_estimate), ..Change::between(estimates) };
        let change = sides.iter().all(|side| side.is_known(measure)).then_some(change);
        let repeats = sides.iter().all(|side| side.repeats(measure));
        Total { name, key, title, unit, change, measure: Some(measure.clone()), repeats }
    });
    let of_run = |name: &str, key: &str, title: &str, unit, figure: fn(&Run) -> Option<u64>| {
        let [old, new] =
            sides.map(|side| Some(Estimate::of(side.runs.iter().map(figure).collect::<Option<_>>()?, None)));
        let bounds =
            sides.map(|side| Some(side.runs.iter().fold(Bound::Exact, |bound, run| bound.and(run.process_bound))));
        Total {
            name: name.into(),
            key: key.into(),
            title: title.into(),
            unit,
            change: old.zip(new).map(|(old, new)| Change { bounds, ..Change::between([old, new]) }),
            measure: None,
            repeats: false,
        }
    };
    let whole = [
        of_run("wall", "wall_ns", "wall time", Unit::Nanoseconds, |run| run.wall_ns),
        of_run("rss", "peak_rss_bytes", "largest peak RSS", Unit::Bytes, |run| run.peak_rss_bytes),
        of_run("processes", "processes", "processes", Unit::Count, |run| Some(run.processes)),
    ];
    measured.chain(whole).collect()
}

/// A total is too low to compare if it lacks a function that the other side's has.
pub(super) fn mark_what_one_side_lacks(totals: &mut [Total], functions: &[Function]) {
    for total in totals.iter_mut().filter(|total| total.measure.is_some()) {
        let lowers_it = |why| why == Unknown::Module || (why == Unknown::Gap && total.unit == Unit::Count);
        for (side, bound) in total.change.iter_mut().flat_map(|change| change.bounds.iter_mut().enumerate()) {
            let is_lacking = functions.iter().filter_map(|function| function.unknown_only_in(side)).any(lowers_it);
            *bound = bound.map(|bound| bound.and(Bound::AtLeast.when(is_lacking)));
        }
    }
}
