//! What a recording says of a heap besides the weights of its stacks, if anything.

use recording::heap::{Program, Record, Standing, Summary};
use rustc_hash::FxHashMap;

use super::stacks::Stacks;

#[derive(Default)]
pub struct Heap {
    pub summary: Option<Summary>,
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
        }
        Ok(())
    }

    /// A file that informer never looked at may be the user's.
    pub(crate) fn standing(&self, path: &str) -> Standing {
        self.standings.get(path).copied().unwrap_or(Standing::Own)
    }
}
