//! What changed between two recordings, or two sets of them. Functions are matched by name, since addresses and lines move between builds.

mod change;
mod cut_stacks;
mod functions;
mod likeness;
mod noise;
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
use self::noise::Runs;
use self::threshold::Judgement;
pub use self::threshold::{Limit, Threshold};
pub use self::totals::Total;
use crate::error::Error;
use crate::merge::{Recordings, Run};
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
    /// The first path and the command of each, and how many runs it has.
    pub sides: [(String, String, usize); 2],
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
        [&*old, &*new].into_iter().try_for_each(|side| likeness::require_distinct(&side.runs))?;
        let chosen = options.measure.as_deref().map(|name| old.measure(Some(name))).transpose()?;
        let gather = |side: &mut Recordings, bare_names: &BTreeSet<String>| {
            let mut sinks = (Runs::default(), CutStacks::default());
            side.gather_into(Frames::by_bare_names(bare_names.clone()), &mut sinks).map(|frames| (frames, sinks))
        };
        let mut gathered = [gather(old, &BTreeSet::new())?, gather(new, &BTreeSet::new())?];
        let bare_names = functions::overloaded_on_one_side([old, new], [&gathered[0].0, &gathered[1].0]);
        if !bare_names.is_empty() {
            // Their rows cannot be added up, since one overload may call another.
            gathered = [gather(old, &bare_names)?, gather(new, &bare_names)?];
        }
        let [(old_frames, (old_runs, old_cut)), (new_frames, (new_runs, new_cut))] = gathered;
        let sides = [&*old, &*new];
        chosen.iter().try_for_each(|measure| sides.iter().try_for_each(|side| side.require(measure)))?;
        let is_ranked = |measure: &Measure| match &chosen {
            Some(chosen) => chosen.index == measure.index,
            None => {
                measure.is_compared
                    && !sides.iter().all(|it| it.repeats(measure))
                    && sides.iter().all(|it| it.is_known(measure))
            }
        };
        let path = |side: &Recordings| side.runs[0].path.to_string_lossy().into_owned();
        // Those of several runs name them already.
        let caveats = sides.iter().zip(["old", "new"]).flat_map(|(side, name)| {
            let label = if side.runs.len() > 1 { name.into() } else { escape(&path(side)).into_owned() };
            side.caveats().into_iter().map(move |caveat| format!("{label}: {caveat}"))
        });
        let (old_run, new_run) = (&old.runs[0], &new.runs[0]);
        let in_any_pair = |differences: &dyn Fn(&Run, &Run) -> Vec<String>| {
            let pairs = new.runs.iter().map(|new| (old_run, new)).chain(old.runs[1..].iter().map(|old| (old, new_run)));
            let mut seen = BTreeSet::new();
            pairs.flat_map(|(old, new)| differences(old, new)).filter(|it| seen.insert(it.clone())).collect::<Vec<_>>()
        };
        let in_watching = in_any_pair(&|old, new| likeness::differences_in_watching(measures.source, old, new));
        let unlike = [&in_any_pair(&likeness::work_left_out)[..], &in_watching].concat();
        let failures = in_any_pair(&|old, new| likeness::more_failures(old, new).into_iter().collect());
        let caveats = caveats
            .chain(unlike.iter().chain(&failures).map(|difference| format!("The runs are not alike: {difference}.")));
        let caveats = caveats.chain(sides.iter().filter_map(|side| likeness::other_command(&side.runs)));
        let functions =
            functions::match_by_name(sides, [(&old_frames, &old_runs), (&new_frames, &new_runs)], [&old_cut, &new_cut]);
        let mut totals = totals::of(sides, [&old_runs, &new_runs]);
        totals::mark_what_one_side_lacks(&mut totals, &functions);
        let mut diff = Self {
            sides: sides.map(|side| (path(side), side.command(COMMAND_WIDTH), side.runs.len())),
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
            let Judgement { excesses, obstacles, unclear } = threshold.judge(&diff.totals, &diff.ranked, judged)?;
            diff.excesses.extend(excesses);
            diff.obstacles.extend(obstacles);
            diff.caveats.extend(unclear);
        }
        // The growth may be in what was watched, and not in what was done.
        if !in_watching.is_empty() {
            diff.excesses.clear();
        }
        Ok(diff)
    }

    /// By more than chance would make it.
    pub fn has_changed(&self, function: &Function, measure: &Measure) -> bool {
        let with_callees = measure.adds != Adds::Own;
        let is_clear = |change: Change| change.size() > 0 && !change.is_within_noise();
        !function.own(measure).is_known()
            || is_clear(function.own(measure))
            || (with_callees && is_clear(function.total(measure)))
    }

    /// A function's own change counts first, since its callers only inherit it. But the cause may be a caller, as it
    /// is of a wrapper around `malloc`, so callers come before the trifles: the innermost first, among equals.
    pub fn ranking(&self, measure: &Measure) -> Vec<&Function> {
        let mut functions: Vec<_> = self.functions.iter().collect();
        let largest = functions.iter().map(|function| function.own(measure).size()).max().unwrap_or(0);
        let with_callees = measure.adds != Adds::Own;
        functions.sort_by_key(|function| {
            let (own, total) = (function.own(measure), function.total(measure));
            let (has_own, own) = (own.old.max(own.new) > 0, own.size());
            let is_trifle = with_callees && own < largest / TRIFLE_PART;
            (Reverse((if is_trifle { 0 } else { own }, total.size())), total.old.max(total.new), !has_own)
        });
        functions
    }
}
