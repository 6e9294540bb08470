//! Pairs the functions of two recordings.

use std::collections::BTreeMap;

use globset::Glob;
use model::{Gap, GapKind};

use super::Change;
use crate::gaps::{Bound, Bounds};
use crate::merge::{Column, Error, Frames, Graph, Kind, MOST_MEASURES, Measure, Recordings, Row};

pub(super) struct Function {
    pub name: String,
    /// The old and the new.
    rows: [Row; 2],
    /// For each of those, by measure. It is `None` if the function has no figures there, but may have run.
    bounds: [Option<[Bound; MOST_MEASURES]>; 2],
}

impl Function {
    pub fn change(&self, column: Column) -> Change {
        let [old, new] = self.rows.map(|row| row.get(column));
        Change { old, new, bounds: self.bounds.map(|bounds| Some(bounds?[column.measure.index])) }
    }

    pub fn own(&self, measure: Measure) -> Change {
        self.change(Column { name: measure.name, key: measure.key, measure, with_callees: false })
    }

    pub fn total(&self, measure: Measure) -> Change {
        self.change(Column { name: measure.name, key: measure.key, measure, with_callees: true })
    }

    /// Whether the other side's count of calls has some of which this side's can have none.
    pub fn lacks_site_only_in(&self, side: usize) -> bool {
        self.bounds[side].is_none() && !self.rows[1 - side].is_empty()
    }
}

/// It has the functions that a gap names too, so that a pattern finds them.
pub(super) fn match_by_name(sides: [&Recordings; 2], figures: [(&Frames, &Graph); 2]) -> Vec<Function> {
    let mut by_name: BTreeMap<&str, [Option<(Row, Bounds)>; 2]> = BTreeMap::new();
    for (side, (frames, graph)) in figures.into_iter().enumerate() {
        for (frame, row) in graph.functions() {
            let frame = &frames[frame as usize];
            by_name.entry(&frame.name).or_default()[side] = Some((*row, frame.bounds));
        }
    }
    let is_trace = sides[0].kind == Kind::Calls;
    let gaps = sides.iter().flat_map(|side| side.gaps()).map(|(gap, _)| gap);
    let is_of_traced = |gap: &&Gap| is_trace && gap.kind == GapKind::Function;
    gaps.filter(is_of_traced)
        .filter_map(|gap| gap.function.as_deref())
        .for_each(|name| _ = by_name.entry(name).or_default());

    let scopes = sides.map(Recordings::scopes);
    let function = |(name, found): (&str, [Option<(Row, Bounds)>; 2])| {
        let bounds = [0, 1].map(|side| {
            let is_unknown = is_trace && found[side].is_none() && scopes[side].hiding(None, name).next().is_some();
            let (own, mut bounds) = (found[side].unwrap_or_default().1, [Bound::Exact; MOST_MEASURES]);
            sides[side].kind.measures().iter().for_each(|&it| bounds[it.index] = sides[side].bound(own, it));
            (!is_unknown).then_some(bounds)
        });
        Function { name: name.into(), rows: found.map(|found| found.unwrap_or_default().0), bounds }
    };
    by_name.into_iter().map(function).collect()
}

/// Without patterns, all that have a figure.
pub(super) fn choose(mut functions: Vec<Function>, patterns: &[Glob]) -> Result<Vec<Function>, Error> {
    let matchers: Vec<_> = patterns.iter().map(Glob::compile_matcher).collect();
    if let Some(idle) = matchers.iter().find(|matcher| !functions.iter().any(|it| matcher.is_match(&it.name))) {
        let remedy = "`informer report` lists the names. Use * for any text.";
        return Err(Error::Refused(format!(
            "nothing in either recording is named {:?}\n  {remedy}",
            idle.glob().glob()
        )));
    }
    functions.retain(|function| match &matchers[..] {
        [] => !function.rows.iter().all(Row::is_empty),
        matchers => matchers.iter().any(|matcher| matcher.is_match(&function.name)),
    });
    Ok(functions)
}
