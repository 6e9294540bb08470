//! Pairs the functions of two recordings.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use model::{Gap, GapKind};
use recording::filter::Pattern;
use recording::{Measure, Source};
use text::{FunctionName, split_parameters};

use super::change::Change;
use super::cut_stacks::CutStacks;
use super::noise::{Estimate, Runs, place_of_variance};
use crate::columns::Column;
use crate::error::Error;
use crate::gaps::{Bound, Scopes};
use crate::graph::{Graph, Row};
use crate::merge::Recordings;
use crate::paths::file_name;
use crate::tree::{Frame, Frames};

pub struct Function {
    pub name: String,
    parameters: String,
    /// Of each old run, and of each new one.
    rows: [Vec<Row>; 2],
    /// By measure: where the rows have its variance.
    variances: Rc<[Option<usize>]>,
    /// For each of those, by measure.
    bounds: [Result<Vec<Bound>, Unknown>; 2],
    /// For each of those, the most that stacks which are cut short may hide.
    hidden: [Row; 2],
    are_estimates: [bool; 2],
}

/// Why a function that has no figures in a trace may have run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unknown {
    /// Its time counts for its callers.
    Gap,
    /// The options left it out, and perhaps its callers too.
    Module,
    /// It may count under an address, since the module is stripped.
    Name,
}

impl Function {
    pub fn change(&self, column: &Column) -> Change {
        self.change_in(&column.measure, column.with_callees)
    }

    pub fn own(&self, measure: &Measure) -> Change {
        self.change_in(measure, false)
    }

    pub fn total(&self, measure: &Measure) -> Change {
        self.change_in(measure, true)
    }

    fn change_in(&self, measure: &Measure, with_callees: bool) -> Change {
        let weight = |row: &Row, index: usize| (if with_callees { &row.total } else { &row.own })[index];
        let estimate = |rows: &Vec<Row>| {
            let mean = |index| rows.iter().map(|row| 1e6 * weight(row, index) as f64).sum::<f64>() / rows.len() as f64;
            Estimate::of(
                rows.iter().map(|row| weight(row, measure.index)).collect(),
                self.variances[measure.index].map(mean),
            )
        };
        let hidden = [0, 1].map(|side| weight(&self.hidden[side], measure.index) / self.rows[side].len() as u64);
        let bounds = self.bounds.each_ref().map(|bounds| Some(bounds.as_ref().ok()?[measure.index]));
        Change {
            bounds,
            hidden,
            are_estimates: self.are_estimates,
            ..Change::between(self.rows.each_ref().map(estimate))
        }
    }

    fn is_absent(&self, side: usize) -> bool {
        self.rows[side].iter().all(Row::is_empty)
    }

    /// Why one side lacks the figures that the other has.
    pub(super) fn unknown_only_in(&self, side: usize) -> Option<Unknown> {
        self.bounds[side].as_ref().err().copied().filter(|_| !self.is_absent(1 - side))
    }
}

fn is_nameless(frame: &Frame) -> bool {
    frame.name.ends_with(&format!("+{:#x}", frame.address))
}

/// A function has its parameters in its name only where it has a namesake. These are the names that are bare in one
/// recording and overloaded in the other, so that they can only be compared as a whole.
pub(super) fn overloaded_on_one_side(sides: [&Recordings; 2], frames: [&Frames; 2]) -> BTreeSet<String> {
    let [bare, overloaded] = [true, false].map(|is_bare| {
        frames.map(|frames| {
            let names = frames.iter().map(|frame| split_parameters(&frame.name));
            names.filter(|(_, list)| list.is_empty() == is_bare).map(|(name, _)| name).collect::<BTreeSet<_>>()
        })
    });
    let of_side = |side: usize| &(&bare[side] - &overloaded[side]) & &(&overloaded[1 - side] - &bare[1 - side]);
    let mut names = &of_side(0) | &of_side(1);
    // A gap knows its function by the whole name.
    let hidden = sides.iter().flat_map(|side| side.gaps()).filter_map(|(gap, _)| gap.function.as_deref());
    hidden.for_each(|name| _ = names.remove(split_parameters(name).0));
    names.into_iter().map(String::from).collect()
}

/// It has the functions that a gap names too, so that a pattern finds them.
pub(super) fn match_by_name(
    sides: [&Recordings; 2],
    figures: [(&Frames, &Runs); 2],
    cut: [&CutStacks; 2],
) -> Vec<Function> {
    let mut by_name: BTreeMap<&str, [Option<&Frame>; 2]> = BTreeMap::new();
    for (side, (frames, runs)) in figures.into_iter().enumerate() {
        for frame in runs.graphs.iter().flat_map(Graph::functions).map(|(frame, _)| &frames[frame as usize]) {
            by_name.entry(&frame.name).or_default()[side] = Some(frame);
        }
    }
    let variances: Rc<[_]> =
        sides[0].measures.list.iter().map(|it| place_of_variance(&sides[0].measures, it)).collect();
    let has_calls = sides[0].measures.source == Source::Calls;
    let gaps = sides.iter().flat_map(|side| side.gaps()).map(|(gap, _)| gap);
    let is_of_traced = |gap: &&Gap| has_calls && gap.kind == GapKind::Function;
    gaps.filter(is_of_traced)
        .filter_map(|gap| gap.function.as_deref())
        .for_each(|name| _ = by_name.entry(name).or_default());

    let scopes = sides.map(|side| Scopes::of(side.gaps().into_iter().map(|(gap, _)| gap)));
    let nameless_modules = [0, 1].map(|side| {
        let frames = by_name.values().filter_map(|found| found[side]);
        frames.filter(|frame| is_nameless(frame)).map(|frame| file_name(&frame.module)).collect::<BTreeSet<_>>()
    });
    let unknown = |side: usize, name: &str, elsewhere: Option<&Frame>| {
        let [run, other] = [side, 1 - side].map(|side| &sides[side].runs[0]);
        let module = elsewhere.map(|frame| file_name(&frame.module));
        let is_chosen = run.modules.iter().any(|path| Some(file_name(path)) == module);
        // The two builds may differ in their names, so any module that is stripped on this side alone will do.
        let is_stripped = !nameless_modules[side].is_subset(&nameless_modules[1 - side]);
        let options = run.start.options.as_ref().zip(other.start.options.as_ref());
        if options.is_some_and(|(own, others)| own != others) && !is_chosen {
            Some(Unknown::Module)
        } else if scopes[side].hiding(None, name).next().is_some() {
            Some(Unknown::Gap)
        } else {
            is_stripped.then_some(Unknown::Name)
        }
    };
    let function = |(&name, frames): (&&str, &[Option<&Frame>; 2])| {
        let bounds = [0, 1].map(|side| {
            let is_absent = has_calls && frames[side].is_none();
            let bound = |measure| match frames[side] {
                _ if !has_calls => sides[side].total_bound(measure),
                frame => frame.map_or(Bound::Exact, |frame| frame.bound(measure)),
            };
            let bounds = sides[side].measures.list.iter().map(bound).collect();
            is_absent.then(|| unknown(side, name, frames[1 - side])).flatten().map_or(Ok(bounds), Err)
        });
        Function {
            name: name.into(),
            parameters: frames[1].or(frames[0]).map(|frame| frame.parameters.clone()).unwrap_or_default(),
            rows: [0, 1].map(|side| figures[side].1.rows(frames[side].map_or(u32::MAX, |frame| frame.function))),
            variances: variances.clone(),
            bounds,
            hidden: [0, 1].map(|side| cut[side].hidden_from(frames[side].map(|frame| frame.function))),
            are_estimates: sides.map(|side| side.runs[0].is_estimate),
        }
    };
    by_name.iter().map(function).collect()
}

/// Without patterns, all that have a figure.
pub(super) fn choose(mut functions: Vec<Function>, patterns: &[Pattern]) -> Result<Vec<Function>, Error> {
    let matches =
        |pattern: &Pattern, it: &Function| pattern.matches_function(FunctionName::new(&it.name, &it.parameters));
    if let Some(idle) = patterns.iter().find(|pattern| !functions.iter().any(|it| matches(pattern, it))) {
        let remedy = "`informer report` lists the names. Use * for any text.";
        return Err(Error::Refused(format!("nothing in either recording is named {:?}\n  {remedy}", idle.to_string())));
    }
    functions.retain(|function| match patterns {
        [] => !(function.is_absent(0) && function.is_absent(1)),
        patterns => patterns.iter().any(|pattern| matches(pattern, function)),
    });
    Ok(functions)
}
