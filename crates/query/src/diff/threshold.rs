//! How much a figure may grow.

use recording::{Measure, Unit};
use text::{count, escape};

use super::change::Change;
use super::functions::Function;
use super::totals::Total;
use crate::columns::Column;
use crate::error::{Error, choose};

/// How many functions are named as the reason for which a threshold cannot pass.
const MOST_NAMED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Percent(f64),
    Amount(u64, Unit),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Threshold {
    /// Without one, each ranked measure that the limit suits.
    pub figure: Option<String>,
    pub limit: Limit,
}

impl Limit {
    /// No growth is none in any unit.
    fn suits(self, unit: Unit) -> bool {
        !matches!(self, Self::Amount(1.., own) if own != unit)
    }

    fn is_exceeded_by(self, change: Change) -> bool {
        let growth = change.new.saturating_sub(change.old);
        match self {
            Self::Percent(percent) => growth as f64 * 100.0 > percent * change.old as f64,
            Self::Amount(amount, _) => growth > amount,
        }
    }

    fn show(self) -> String {
        match self {
            Self::Percent(percent) => format!("{percent}%"),
            Self::Amount(amount, unit) => unit.show(amount),
        }
    }
}

#[derive(Default)]
pub(super) struct Judgement {
    pub excesses: Vec<String>,
    pub obstacles: Vec<String>,
    /// Each growth beyond the threshold that may be chance.
    pub unclear: Vec<String>,
}

impl Threshold {
    /// A threshold that could hold nothing back is an error, so that a job does not pass by a slip.
    fn figures<'a>(&self, totals: &'a [Total], ranked: &[Measure]) -> Result<Vec<&'a Total>, Error> {
        let is_ranked = |total: &&Total| total.measure.as_ref().is_some_and(|measure| ranked.contains(measure));
        let mut figures = match &self.figure {
            Some(name) => vec![choose(totals, |total| &total.name, Some(name), "figure")?],
            None => totals.iter().filter(is_ranked).collect(),
        };
        let names = figures.iter().map(|total| &*total.name).collect::<Vec<_>>().join(" or ");
        let is_bare = self.figure.is_some() && matches!(self.limit, Limit::Amount(_, Unit::Count));
        figures.retain(|total| self.limit.suits(total.unit) || (is_bare && total.unit == Unit::Bytes));
        if figures.is_empty() {
            let remedy = "Give a percentage, or an amount with its unit, as in wall=20ms, rss=1MB or processes=3.";
            return Err(Error::Refused(format!("{} is no limit for {names}\n  {remedy}", self.limit.show())));
        }
        Ok(figures)
    }

    /// With `functions`, each of those is judged and not the whole run.
    pub(super) fn judge(
        &self,
        totals: &[Total],
        ranked: &[Measure],
        functions: Option<&[Function]>,
    ) -> Result<Judgement, Error> {
        let mut judgement = Judgement::default();
        for &Total { ref name, unit, change, ref measure, .. } in self.figures(totals, ranked)? {
            let remedy = "Record both runs to their ends, and without --sample.";
            let unknown = || Error::Refused(format!("a threshold is on {name}, which is not known\n  {remedy}"));
            let mut changes = vec![(String::new(), change.ok_or_else(unknown)?)];
            if let Some((functions, column)) = functions.zip(measure.as_ref().map(Column::of)) {
                let place = |name| format!(" in {}", escape(name));
                changes = functions.iter().map(|each| (place(&each.name), each.change(&column))).collect();
            }
            let mut unseen = Vec::new();
            for (place, change) in changes {
                let recordings = match change.are_partial() {
                    [false, false] if change.is_within_noise() && self.limit.is_exceeded_by(change) => {
                        let ([old, new], noise) = (change.sides(unit), unit.show(change.noise.unwrap_or(0)));
                        judgement.unclear.push(format!(
                            "No clear change: {name}{place} went from {old} to {new}, but chance can make {noise}.\n  More runs would tell."
                        ));
                        continue;
                    }
                    // What the new run is seen to have is enough, whatever more it had.
                    [false, _] if self.limit.is_exceeded_by(change.at_best()) => {
                        let ([old, new], growth) = (change.sides(unit), change.show(unit));
                        let (percent, limit) = (change.percent(), self.limit.show());
                        judgement.excesses.push(format!(
                            "{name}{place} grew from {old} to {new} ({growth}, {percent}), beyond the threshold of {limit}"
                        ));
                        continue;
                    }
                    [false, false] if self.limit.is_exceeded_by(change.at_worst()) => {
                        let [old, new] = change.sides(unit);
                        let [before, now] = change.hidden.map(|hidden| unit.show(hidden));
                        unseen.push(format!(
                            "{name}{place} went from {old} to {new}, but stacks that are cut short may hide {before} \
                             more in the old run and {now} more in the new one"
                        ));
                        continue;
                    }
                    [false, false] => continue,
                    [true, false] => "the old recording has",
                    [false, true] => "the new recording has",
                    [true, true] => "both recordings have",
                };
                unseen.push(format!("{recordings} a gap in the figure `{name}`{place}"));
            }
            if unseen.len() > MOST_NAMED {
                let rest = format!("{} more have a gap in `{name}`", count((unseen.len() - MOST_NAMED) as u64));
                unseen.splice(MOST_NAMED.., [rest]);
            }
            judgement.obstacles.extend(unseen);
        }
        Ok(judgement)
    }
}
