//! What changed between two recordings. Functions are matched by name, since addresses and lines move between builds.

mod change;
mod cut_stacks;
mod functions;
mod likeness;
mod threshold;
mod totals;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use model::Gap;
use recording::filter::Pattern;
use recording::{Adds, Measure, Measures};
use text::escape;

pub use self::change::Change;
use self::cut_stacks::CutStacks;
pub use self::functions::Function;
use self::threshold::Judgement;
pub use self::threshold::{Limit, Threshold};
pub use self::totals::Total;
use crate::error::Error;
use crate::graph::Graph;
use crate::merge::Recordings;
use crate::tree::Frames;

const COMMAND_WIDTH: usize = 72;
/// A change below this part of the largest is a trifle.
const TRIFLE_PART: u64 = 50;

#[derive(Default)]
pub struct Options {
    /// Without one, those that the recordings declare to be compared.
    pub measure: Option<String>,
    /// Only these functions are shown, and each is held to the thresholds.
    pub functions: Vec<Pattern>,
    pub thresholds: Vec<Threshold>,
}

pub struct Diff {
    pub measures: Measures,
    /// The path and the command of each.
    pub sides: [(String, String); 2],
    /// Those of the measures come first.
    pub totals: Vec<Total>,
    /// The measures that get a table.
    pub ranked: Vec<Measure>,
    functions: Vec<Function>,
    /// What the reader must know to trust the figures, safe to print.
    pub caveats: Vec<String>,
    /// The old recording's, and the new one's.
    pub gaps: [Vec<Gap>; 2],
    pub is_complete: bool,
    pub is_estimate: bool,
    /// Why the thresholds cannot pass, even if nothing is seen to exceed them. Each is a clause, safe to print.
    pub obstacles: Vec<String>,
    /// Each growth beyond a threshold, safe to print.
    pub excesses: Vec<String>,
}

impl Diff {
    pub fn of(old: &mut Recordings, new: &mut Recordings, options: &Options) -> Result<Self, Error> {
        let measures = old.measures.clone();
        old.require_like(new)?;
        let chosen = options.measure.as_deref().map(|name| old.measure(Some(name))).transpose()?;
        let gather = |side: &mut Recordings, bare_names: &BTreeSet<String>| {
            let mut sinks = (Graph::default(), CutStacks::default());
            side.gather_into(Frames::by_bare_names(bare_names.clone()), &mut sinks).map(|frames| (frames, sinks))
        };
        let mut gathered = [gather(old, &BTreeSet::new())?, gather(new, &BTreeSet::new())?];
        let bare_names = functions::overloaded_on_one_side([old, new], [&gathered[0].0, &gathered[1].0]);
        if !bare_names.is_empty() {
            // Their rows cannot be added up, since one overload may call another.
            gathered = [gather(old, &bare_names)?, gather(new, &bare_names)?];
        }
        let [(old_frames, (old_graph, old_cut)), (new_frames, (new_graph, new_cut))] = gathered;
        let sides = [&*old, &*new];
        chosen.iter().try_for_each(|measure| sides.iter().try_for_each(|side| side.require(measure)))?;
        let is_ranked = |measure: &Measure| match &chosen {
            Some(chosen) => chosen.index == measure.index,
            None => measure.is_compared && sides.iter().all(|side| side.is_known(measure)),
        };
        let path = |side: &Recordings| side.runs[0].path.to_string_lossy().into_owned();
        let caveats = sides
            .iter()
            .flat_map(|side| side.caveats().into_iter().map(|caveat| format!("{}: {caveat}", escape(&path(side)))));
        let (old_run, new_run) = (&old.runs[0], &new.runs[0]);
        let in_watching = likeness::differences_in_watching(measures.source, old_run, new_run);
        let unlike = [&likeness::work_left_out(old_run, new_run)[..], &in_watching].concat();
        let failures = likeness::more_failures(old_run, new_run);
        let caveats = caveats
            .chain(unlike.iter().chain(&failures).map(|difference| format!("The runs are not alike: {difference}.")));
        let functions = functions::match_by_name(
            sides,
            [(&old_frames, &old_graph), (&new_frames, &new_graph)],
            [&old_cut, &new_cut],
        );
        let mut totals = totals::of(sides, [&old_graph, &new_graph]);
        totals::mark_what_one_side_lacks(&mut totals, &functions);
        let mut diff = Self {
            sides: sides.map(|side| (path(side), side.command(COMMAND_WIDTH))),
            totals,
            ranked: measures.list.iter().filter(|measure| is_ranked(measure)).cloned().collect(),
            measures,
            functions: functions::choose(functions, &options.functions)?,
            caveats: caveats.collect(),
            is_complete: sides.iter().all(|side| side.is_complete()),
            is_estimate: old_run.is_estimate || new_run.is_estimate,
            gaps: sides.map(|side| side.gaps().into_iter().map(|(gap, _)| gap.clone()).collect()),
            obstacles: if options.thresholds.is_empty() { Vec::new() } else { unlike.clone() },
            excesses: Vec::new(),
        };
        for threshold in &options.thresholds {
            let judged = (!options.functions.is_empty()).then_some(&diff.functions[..]);
            let Judgement { excesses, obstacles } = threshold.judge(&diff.totals, &diff.ranked, judged)?;
            diff.excesses.extend(excesses);
            diff.obstacles.extend(obstacles);
        }
        // The growth may be in what was watched, and not in what was done.
        if !in_watching.is_empty() {
            diff.excesses.clear();
        }
        Ok(diff)
    }

    pub fn has_changed(&self, function: &Function, measure: &Measure) -> bool {
        let with_callees = measure.adds != Adds::Own;
        !function.own(measure).is_known()
            || function.own(measure).size() > 0
            || (with_callees && function.total(measure).size() > 0)
    }

    /// A function's own change counts first, since its callers only inherit it. But the cause may be a caller, as it
    /// is of a wrapper around `malloc`, so callers come before the trifles: the innermost first, among equals.
    pub fn ranking(&self, measure: &Measure) -> Vec<&Function> {
        let mut functions: Vec<_> = self.functions.iter().collect();
        let largest = functions.iter().map(|function| function.own(measure).size()).max().unwrap_or(0);
        let with_callees = measure.adds != Adds::Own;
        functions.sort_by_key(|function| {
            let (own, total) = (function.own(measure).size(), function.total(measure));
            let is_trifle = with_callees && own < largest / TRIFLE_PART;
            (Reverse((if is_trifle { 0 } else { own }, total.size())), total.old.max(total.new))
        });
        functions
    }
}
