//! What changed between two recordings. Functions are matched by name, since addresses and lines move between builds.

mod change;
mod cut_stacks;
mod functions;
mod json;
mod likeness;
mod table;
mod threshold;

use std::cmp::Reverse;

use globset::Glob;
use model::Gap;
use text::escape;

use self::change::Change;
use self::cut_stacks::CutStacks;
use self::functions::{Function, Unknown};
pub use self::threshold::{Limit, Threshold};
use crate::gaps::Bound;
use crate::merge::{Detail, Error, Graph, Kind, Measure, Recordings, Run, Unit};

/// A change below this part of the largest is a trifle.
const TRIFLE_PART: u64 = 50;

#[derive(Default)]
pub struct Options {
    /// Without one, the main measures of the recordings' kind.
    pub measure: Option<String>,
    /// Only these functions are shown, and each is held to the thresholds.
    pub functions: Vec<Glob>,
    pub thresholds: Vec<Threshold>,
}

/// A figure of the whole run.
#[derive(Clone, Copy)]
struct Total {
    name: &'static str,
    key: &'static str,
    title: &'static str,
    unit: Unit,
    /// `None` if either recording lacks it.
    change: Option<Change>,
    /// `None` if it is not divided among functions.
    measure: Option<Measure>,
}

pub struct Diff {
    kind: Kind,
    /// The path and the command of each.
    sides: [(String, String); 2],
    totals: Vec<Total>,
    /// The measures that get a table.
    ranked: Vec<Measure>,
    functions: Vec<Function>,
    caveats: Vec<String>,
    /// The old recording's, and the new one's.
    gaps: [Vec<Gap>; 2],
    is_complete: bool,
    is_estimate: bool,
    /// Why the thresholds cannot pass, even if nothing is seen to exceed them.
    obstacles: Vec<String>,
    /// Each growth beyond a threshold, in words.
    excesses: Vec<String>,
}

fn main_measures(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Calls => &["time", "calls"],
        Kind::Heap => &["peak", "allocations", "bytes", "leaked"],
        Kind::Processes => &["cpu", "runs"],
    }
}

fn totals(kind: Kind, sides: [&Recordings; 2], graphs: [&Graph; 2]) -> Vec<Total> {
    let measured = kind.measures().iter().map(|&measure| {
        let Measure { name, key, title, unit, index } = measure;
        let [old, new] = graphs.map(|graph| graph.totals[index]);
        let bounds = sides.map(|side| Some(side.total_bound(measure)));
        let change =
            Change { old, new, bounds, hidden: [0; 2], are_estimates: sides.map(|side| side.runs[0].is_estimate) };
        let change = sides.iter().all(|side| side.is_known(measure)).then_some(change);
        Total { name, key, title, unit, change, measure: Some(measure) }
    });
    let of_run = |name, key, title, unit, figure: fn(&Run) -> Option<u64>| {
        let [old, new] = sides.map(|side| figure(&side.runs[0]));
        let bounds = sides.map(|side| Some(side.runs[0].process_bound));
        Total {
            name,
            key,
            title,
            unit,
            change: old.zip(new).map(|(old, new)| Change { old, new, bounds, ..Change::default() }),
            measure: None,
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
fn mark_what_one_side_lacks(totals: &mut [Total], functions: &[Function]) {
    for total in totals.iter_mut().filter(|total| total.measure.is_some()) {
        let lowers_it = |why| why == Unknown::Module || (why == Unknown::Gap && total.unit == Unit::Count);
        for (side, bound) in total.change.iter_mut().flat_map(|change| change.bounds.iter_mut().enumerate()) {
            let is_lacking = functions.iter().filter_map(|function| function.unknown_only_in(side)).any(lowers_it);
            *bound = bound.map(|bound| bound.and(Bound::AtLeast.when(is_lacking)));
        }
    }
}

impl Diff {
    pub fn of(old: &mut Recordings, new: &mut Recordings, options: &Options) -> Result<Self, Error> {
        let kind = old.kind;
        old.require_like(new)?;
        let chosen = options.measure.as_deref().map(|name| kind.measure(Some(name))).transpose()?;
        let gather = |side: &mut Recordings| {
            let mut sinks = (Graph::default(), CutStacks::default());
            side.gather(Detail::Names, &mut sinks).map(|frames| (frames, sinks))
        };
        let ((old_frames, (old_graph, old_cut)), (new_frames, (new_graph, new_cut))) = (gather(old)?, gather(new)?);
        let sides = [&*old, &*new];
        chosen.into_iter().try_for_each(|measure| sides.iter().try_for_each(|side| side.require(measure)))?;
        let is_ranked = |measure: &Measure| match chosen {
            Some(chosen) => chosen.index == measure.index,
            None => main_measures(kind).contains(&measure.name) && sides.iter().all(|side| side.is_known(*measure)),
        };
        let path = |side: &Recordings| side.runs[0].path.to_string_lossy().into_owned();
        let caveats = sides
            .iter()
            .flat_map(|side| side.caveats().into_iter().map(|caveat| format!("{}: {caveat}", escape(&path(side)))));
        let (old_run, new_run) = (&old.runs[0], &new.runs[0]);
        let in_watching = likeness::differences_in_watching(kind, old_run, new_run);
        let unlike = [&likeness::work_left_out(old_run, new_run)[..], &in_watching].concat();
        let failures = likeness::more_failures(old_run, new_run);
        let caveats = caveats
            .chain(unlike.iter().chain(&failures).map(|difference| format!("The runs are not alike: {difference}.")));
        let functions = functions::match_by_name(
            sides,
            [(&old_frames, &old_graph), (&new_frames, &new_graph)],
            [&old_cut, &new_cut],
        );
        let mut totals = totals(kind, sides, [&old_graph, &new_graph]);
        mark_what_one_side_lacks(&mut totals, &functions);
        let mut diff = Self {
            kind,
            sides: sides.map(|side| (path(side), side.command(table::COMMAND_WIDTH))),
            totals,
            ranked: kind.measures().iter().copied().filter(is_ranked).collect(),
            functions: functions::choose(functions, &options.functions)?,
            caveats: caveats.collect(),
            is_complete: sides.iter().all(|side| side.is_complete()),
            is_estimate: old_run.is_estimate || new_run.is_estimate,
            gaps: sides.map(|side| side.gaps().into_iter().map(|(gap, _)| gap.clone()).collect()),
            obstacles: if options.thresholds.is_empty() { Vec::new() } else { unlike.clone() },
            excesses: Vec::new(),
        };
        for threshold in &options.thresholds {
            threshold.judge(&mut diff, !options.functions.is_empty())?;
        }
        // The growth may be in what was watched, and not in what was done.
        if !in_watching.is_empty() {
            diff.excesses.clear();
        }
        Ok(diff)
    }

    /// What the reader must know to trust the figures, safe to print.
    pub fn caveats(&self) -> &[String] {
        &self.caveats
    }

    /// Why the thresholds cannot pass, even if nothing is seen to exceed them. Each is a clause, safe to print.
    pub fn obstacles(&self) -> &[String] {
        &self.obstacles
    }

    /// Each growth beyond a threshold, safe to print.
    pub fn excesses(&self) -> &[String] {
        &self.excesses
    }

    fn has_changed(&self, function: &Function, measure: Measure) -> bool {
        let with_callees = self.kind.column_of(measure).with_callees;
        !function.own(measure).is_known()
            || function.own(measure).size() > 0
            || (with_callees && function.total(measure).size() > 0)
    }

    /// A function's own change counts first, since its callers only inherit it. But the cause may be a caller, as it
    /// is of a wrapper around `malloc`, so callers come before the trifles: the innermost first, among equals.
    fn ranking(&self, measure: Measure) -> Vec<&Function> {
        let mut functions: Vec<_> = self.functions.iter().collect();
        let largest = functions.iter().map(|function| function.own(measure).size()).max().unwrap_or(0);
        let with_callees = self.kind.column_of(measure).with_callees;
        functions.sort_by_key(|function| {
            let (own, total) = (function.own(measure).size(), function.total(measure));
            let is_trifle = with_callees && own < largest / TRIFLE_PART;
            (Reverse((if is_trifle { 0 } else { own }, total.size())), total.old.max(total.new))
        });
        functions
    }
}
