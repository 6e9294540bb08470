//! What a recording says of a heap besides the weights of its stacks, if anything.

use recording::heap::{Link, Program, Record, Scans, Standing, Summary};
use rustc_hash::FxHashMap;

use super::history::History;
use super::stacks::Stacks;

#[derive(Default)]
pub struct Heap {
    pub summary: Option<Summary>,
    pub history: History,
    pub scans: Scans,
    /// Otherwise an allocation is charged to the user's code that has led to it.
    pub charges_innermost_frames: bool,
    /// Both by path.
    pub(crate) standings: FxHashMap<String, Standing>,
    pub(crate) programs: FxHashMap<String, Program>,
}

impl Heap {
    pub(super) fn add(&mut self, record: Record, stacks: &Stacks) -> Result<(), recording::Error> {
        match record {
            Record::Summary(summary) => {
                summary.bad_frees.iter().try_for_each(|bad| stacks.check(bad.allocated_by, Some(bad.place)))?;
                self.summary = Some(summary);
            }
            Record::Standings(standings) => self.standings.extend(standings),
            Record::Program(Program { path, modules, lost }) => {
                lost.iter().try_for_each(|&(stack, _)| stacks.check(Some(stack), None))?;
                let program = self.programs.entry(path).or_default();
                program.modules.extend(modules);
                program.lost.extend(lost);
            }
            Record::Step(step) => {
                let named = step.changes.iter().map(|change| change.stack).chain(step.exits.iter().map(|it| it.0));
                stacks.check(named.chain(step.turnover.iter().map(|it| it.0)).max(), None)?;
                self.history.add_step(step);
            }
            Record::Span(span) => {
                stacks.check(span.live.iter().map(|&(stack, _)| stack).max(), None)?;
                self.history.set_span(span);
            }
            Record::LastExits(exits) => {
                stacks.check(exits.iter().map(|exit| exit.stack).max(), None)?;
                self.history.last_exits = exits;
            }
            Record::Resident(resident) => self.history.add_resident(resident),
            Record::Scans(scans) => {
                let links = scans.holdings.iter().flat_map(|holding| &holding.through);
                let links = links.filter_map(|link| if let Link::Blocks(stack) = link { Some(*stack) } else { None });
                stacks.check(links.chain(scans.holdings.iter().map(|holding| holding.stack)).max(), None)?;
                self.scans = scans;
            }
        }
        Ok(())
    }

    /// A file that informer never looked at may be the user's.
    pub(crate) fn standing(&self, path: &str) -> Standing {
        self.standings.get(path).copied().unwrap_or(Standing::Own)
    }
}
