//! What changed between two recordings. Functions are matched by name, since addresses and lines move between builds.

mod json;
mod table;
mod threshold;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use globset::Glob;

pub use self::threshold::{Limit, Threshold};
use crate::merge::{Detail, Error, Frames, Graph, Kind, Measure, Recordings, Row, Run, Unit};
use crate::text::harmless;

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

#[derive(Clone, Copy)]
struct Change {
    old: u64,
    new: u64,
}

impl Change {
    fn size(self) -> u64 {
        self.old.abs_diff(self.new)
    }

    /// With its sign.
    fn show(self, unit: Unit) -> String {
        let sign = if self.new > self.old { "+" } else { "-" };
        if self.size() == 0 { "0".into() } else { format!("{sign}{}", unit.show(self.size())) }
    }

    fn percent(self) -> String {
        let percent = 100.0 * (self.new as f64 - self.old as f64) / self.old as f64;
        match (self.old, self.new) {
            (old, new) if old == new => String::new(),
            (0, _) => "new".into(),
            (_, 0) => "gone".into(),
            _ if percent >= 900.0 => format!("×{:.0}", self.new as f64 / self.old as f64),
            _ => format!("{percent:+.1}%"),
        }
    }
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

struct Function {
    name: String,
    /// The old and the new.
    rows: [Row; 2],
}

impl Function {
    fn change(&self, figure: impl Fn(&Row) -> u64) -> Change {
        Change { old: figure(&self.rows[0]), new: figure(&self.rows[1]) }
    }

    fn own(&self, measure: Measure) -> Change {
        self.change(|row| row.own[measure.index])
    }

    fn total(&self, measure: Measure) -> Change {
        self.change(|row| row.total[measure.index])
    }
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
    is_complete: bool,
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
        let change = sides.iter().all(|side| side.is_known(measure)).then_some(Change { old, new });
        Total { name, key, title, unit, change, measure: Some(measure) }
    });
    let of_run = |name, key, title, unit, figure: fn(&Run) -> Option<u64>| {
        let [old, new] = sides.map(|side| figure(&side.runs[0]));
        Total { name, key, title, unit, change: old.zip(new).map(|(old, new)| Change { old, new }), measure: None }
    };
    let whole = [
        of_run("wall", "wall_ns", "wall time", Unit::Nanoseconds, |run| run.wall_ns),
        of_run("rss", "peak_rss_bytes", "largest peak RSS", Unit::Bytes, |run| run.peak_rss_bytes),
        of_run("processes", "processes", "processes", Unit::Count, |run| Some(run.processes)),
    ];
    measured.chain(whole).collect()
}

fn match_by_name(sides: [(&Frames, &Graph); 2], patterns: &[Glob]) -> Result<Vec<Function>, Error> {
    let mut by_name: BTreeMap<&str, [Row; 2]> = BTreeMap::new();
    for (side, (frames, graph)) in sides.into_iter().enumerate() {
        for (frame, row) in graph.functions() {
            by_name.entry(&frames[frame as usize].name).or_default()[side] = *row;
        }
    }
    let matchers: Vec<_> = patterns.iter().map(Glob::compile_matcher).collect();
    if let Some(idle) = matchers.iter().find(|matcher| !by_name.keys().any(|name| matcher.is_match(name))) {
        let remedy = "`informer report` lists the names. Use * for any text.";
        return Err(Error::Refused(format!(
            "nothing in either recording is named {:?}\n  {remedy}",
            idle.glob().glob()
        )));
    }
    by_name.retain(|name, _| matchers.is_empty() || matchers.iter().any(|matcher| matcher.is_match(name)));
    Ok(by_name.into_iter().map(|(name, rows)| Function { name: name.into(), rows }).collect())
}

impl Diff {
    pub fn of(old: &mut Recordings, new: &mut Recordings, options: &Options) -> Result<Self, Error> {
        let kind = old.kind;
        old.require_like(new)?;
        let chosen = options.measure.as_deref().map(|name| kind.measure(Some(name))).transpose()?;
        let (mut old_graph, mut new_graph) = (Graph::default(), Graph::default());
        let old_frames = old.gather(Detail::Names, &mut old_graph)?;
        let new_frames = new.gather(Detail::Names, &mut new_graph)?;
        let sides = [&*old, &*new];
        chosen.into_iter().try_for_each(|measure| sides.iter().try_for_each(|side| side.require(measure)))?;
        let is_ranked = |measure: &Measure| match chosen {
            Some(chosen) => chosen.index == measure.index,
            None => main_measures(kind).contains(&measure.name) && sides.iter().all(|side| side.is_known(*measure)),
        };
        let path = |side: &Recordings| side.runs[0].path.to_string_lossy().into_owned();
        let caveats = sides
            .iter()
            .flat_map(|side| side.caveats().into_iter().map(|caveat| format!("{}: {caveat}", harmless(&path(side)))));
        let mut diff = Self {
            kind,
            sides: sides.map(|side| (path(side), side.command(table::COMMAND_WIDTH))),
            totals: totals(kind, sides, [&old_graph, &new_graph]),
            ranked: kind.measures().iter().copied().filter(is_ranked).collect(),
            functions: match_by_name([(&old_frames, &old_graph), (&new_frames, &new_graph)], &options.functions)?,
            caveats: caveats.collect(),
            is_complete: sides.iter().all(|side| side.is_complete()),
            excesses: Vec::new(),
        };
        for threshold in &options.thresholds {
            diff.excesses.extend(threshold.excesses(&diff, !options.functions.is_empty())?);
        }
        Ok(diff)
    }

    /// What the reader must know to trust the figures, safe to print.
    pub fn caveats(&self) -> &[String] {
        &self.caveats
    }

    /// Whether both recordings cover their whole runs.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Each growth beyond a threshold, safe to print.
    pub fn excesses(&self) -> &[String] {
        &self.excesses
    }

    fn has_changed(&self, function: &Function, measure: Measure) -> bool {
        let with_callees = self.kind.column_of(measure).with_callees;
        function.own(measure).size() > 0 || (with_callees && function.total(measure).size() > 0)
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
