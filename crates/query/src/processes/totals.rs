//! The figures of the whole run, and how far they are known.

use super::figures::Amount;
use super::model::Processes;
use crate::gaps::Bound;

/// The kernel's total also has the last microseconds of each process, after its clock was read.
const UNSEEN_WORTH_TELLING: f64 = 0.02;

pub struct CpuTime {
    pub user: Amount,
    pub system: Amount,
    /// The part of those that is in no process's record.
    pub unrecorded_ns: Option<u64>,
}

impl Processes {
    /// Where processes were let go, the kernel may know of more than the records hold.
    pub fn cpu_time(&self) -> CpuTime {
        let (nodes, total) = (&self.nodes, self.total());
        let recorded = total.cpu().value;
        let is_more = |kernel: u64| kernel as f64 > recorded as f64 * (1.0 + UNSEEN_WORTH_TELLING);
        let kernel = self.end.as_ref().filter(|end| is_more(end.user_ns.saturating_add(end.system_ns)));
        let kernel = kernel.filter(|end| end.stopped_early.is_some() || nodes.iter().any(|node| node.let_go.is_some()));
        let is_over = self.end.is_some() && nodes.iter().all(|node| !node.is_cut_off);
        let [user, system] = match kernel {
            Some(end) => [end.user_ns, end.system_ns].map(|time| Amount::new(Some(time), is_over)),
            None => [total.user, total.system].map(|time| Amount { is_partial: time.is_partial || !is_over, ..time }),
        };
        CpuTime { user, system, unrecorded_ns: kernel.map(|_| user.plus(system).value - recorded) }
    }

    /// Of the total of each of `Measures::of_processes`. What outlived the command was not asked for.
    pub(crate) fn bounds(&self) -> Vec<Bound> {
        let asked_for = self.nodes.iter().filter(|process| !process.is_cut_off);
        let sum = asked_for.fold(self.unseen(), |sum, process| sum.plus(process.figures));
        let runs = Amount { value: sum.runs, is_partial: self.are_some_missing };
        let amounts = [sum.cpu(), runs, sum.user, sum.system, sum.wall, sum.read, sum.written];
        amounts.map(|amount| Bound::AtLeast.when(amount.is_partial)).into()
    }

    /// How many processes have a CPU time that is only a lower bound.
    pub(crate) fn partly_timed(&self) -> u64 {
        self.nodes.iter().filter(|process| process.figures.cpu().is_partial).count() as u64
    }
}
