//! The processes as a tree of stacks, in which a program stands under the one that started it.

use super::Processes;
use super::figures::{Amount, Figures};
use crate::gaps::Bound;
use crate::merge::{Frame, Frames, MOST_MEASURES, ROOT, Tree};

impl Processes {
    /// The values are in the order of `Kind::Processes`'s measures, and go to programs as in the table of programs.
    pub(crate) fn gather(&self, frames: &mut Frames, tree: &mut Tree) {
        let programs: Vec<_> = self.program_names.iter().map(|name| frames.function(Frame::named(name))).collect();
        let mut stages_of: Vec<Vec<u32>> = Vec::with_capacity(self.nodes.len());
        for process in &self.nodes {
            let origin = process
                .parent
                .and_then(|parent| stages_of[parent].get(process.parent_image.unwrap_or(0) as usize).copied());
            let main_stage = process.main_stage();
            let stages = process.stages.iter().enumerate().map(|(place, stage)| {
                let node = origin
                    .filter(|_| process.is_fork)
                    .unwrap_or_else(|| tree.child(origin.unwrap_or(ROOT), programs[stage.program]));
                let last = if place + 1 == process.stages.len() { process.figures } else { Figures::default() };
                let self_ns = if std::ptr::eq(stage, main_stage) { process.figures.self_time.value } else { 0 };
                let (cpu, runs) = (stage.user.plus(stage.system), u64::from(!process.is_fork));
                let [cpu, user, system, read, written] =
                    [cpu, stage.user, stage.system, last.read, last.written].map(|amount| amount.value);
                tree.add(node, &[cpu, runs, user, system, self_ns, read, written]);
                node
            });
            stages_of.push(stages.collect());
        }
    }

    /// Of the sums that `gather` gives. What outlived the command was not asked for.
    pub(crate) fn bounds(&self) -> [Bound; MOST_MEASURES] {
        let asked_for = self.nodes.iter().filter(|process| !process.is_cut_off);
        let sum = asked_for.fold(self.unseen(), |sum, process| sum.plus(process.figures));
        let runs = Amount { value: sum.runs, is_partial: self.are_some_missing };
        let amounts = [sum.cpu(), runs, sum.user, sum.system, sum.wall, sum.read, sum.written];
        amounts.map(|amount| Bound::AtLeast.when(amount.is_partial))
    }

    /// How many processes have a CPU time that is only a lower bound.
    pub(crate) fn partly_timed(&self) -> u64 {
        self.nodes.iter().filter(|process| process.figures.cpu().is_partial).count() as u64
    }

    /// The mean number of busy cores in each equal part of the run, and the length of a part.
    pub(crate) fn busy_cores(&self, parts: usize) -> (Vec<f64>, f64) {
        let most = self.start.cores.max(1).into();
        (
            super::cores::busy(self, parts).into_iter().map(|cores| cores.min(most)).collect(),
            self.wall_ns.max(1) as f64 / parts as f64,
        )
    }
}
