//! Cuts the run into steps, and gives each what has changed in it.

use std::collections::VecDeque;

use recording::history::{Change, Exit, SHORTEST_STEP_NS, Step, Turnover, coarser};
use rustc_hash::FxHashMap;

use super::space::Ending;
use super::stacks::StackId;

/// Steps get longer once the run is so many of them old, or so many changes have had their present length. Either keeps the
/// steps of a day to some tens of megabytes.
const MOST_STEPS: u64 = 3000;
const MOST_CHANGES: usize = 600_000;
/// Processes that exit within this much of the last one end the run together.
const LAST_MOMENTS_NS: u64 = 1_000_000_000;

pub(super) struct History {
    pub length_ns: u64,
    /// Of the step that is open.
    start_ns: u64,
    pub end_ns: u64,
    changes_at_this_length: usize,
    /// By stack, its sums at the end of the last step.
    booked: Vec<Change>,
    /// The stacks that have changed in the open step.
    pub changed: Vec<StackId>,
    exits: FxHashMap<StackId, u64>,
    /// What the space that is ending has left, by stack.
    pub leaving: FxHashMap<StackId, u64>,
    /// Those that may turn out to have ended the run, each with its exact time.
    last_exits: VecDeque<(u64, Vec<Exit>)>,
    /// That of the command ends the run, whatever outlives it.
    command_exit: Vec<Exit>,
    pub turnover: FxHashMap<StackId, Turnover>,
    pub pauses: Vec<(u64, u64)>,
    /// Those that are yet to be written.
    steps: Vec<Step>,
}

impl Default for History {
    fn default() -> Self {
        let (booked, changed, exits, leaving, last_exits, command_exit, turnover, pauses, steps) = Default::default();
        let (length_ns, end_ns) = (SHORTEST_STEP_NS, SHORTEST_STEP_NS);
        Self {
            length_ns,
            start_ns: 0,
            end_ns,
            changes_at_this_length: 0,
            booked,
            changed,
            exits,
            leaving,
            last_exits,
            command_exit,
            turnover,
            pauses,
            steps,
        }
    }
}

fn sorted<T>(map: &mut FxHashMap<StackId, T>) -> Vec<(StackId, T)> {
    let mut rows: Vec<_> = std::mem::take(map).into_iter().collect();
    rows.sort_unstable_by_key(|row| row.0);
    rows
}

impl History {
    /// A new program or process shows that no exit so far has ended the run.
    pub fn start_space(&mut self) {
        self.last_exits.clear();
    }

    pub fn end_space(&mut self, ending: Ending, is_command: bool, now_ns: u64) {
        let left = sorted(&mut self.leaving);
        if ending == Ending::LetGo {
            return self.last_exits.clear();
        }
        left.iter().for_each(|&(stack, bytes)| *self.exits.entry(stack).or_default() += bytes);
        if ending == Ending::Exited {
            let exits = left.into_iter().map(|(stack, bytes)| Exit { time_ns: self.start_ns + 1, stack, bytes });
            match is_command {
                true => self.command_exit = exits.collect(),
                false => self.last_exits.push_back((now_ns, exits.collect())),
            }
            while self.last_exits.pop_front_if(|(at_ns, _)| now_ns.saturating_sub(*at_ns) > LAST_MOMENTS_NS).is_some() {
            }
        }
    }

    /// For when no space is left.
    pub fn last_exits(&self) -> Vec<Exit> {
        self.last_exits.iter().flat_map(|(_, exits)| exits).chain(&self.command_exit).copied().collect()
    }

    /// Those since the last call. An empty one at the end tells readers how far the run has got.
    pub fn take_steps(&mut self) -> Vec<Step> {
        let (end_ns, pauses) = (self.start_ns, std::mem::take(&mut self.pauses));
        self.steps.push(Step { start_ns: end_ns, end_ns, pauses, ..Step::default() });
        std::mem::take(&mut self.steps)
    }

    /// Ends the open step at `time_ns`, or at its own end if that is earlier. `sums` gives a stack's from the start of the run.
    pub fn close(&mut self, time_ns: u64, mut sums: impl FnMut(StackId) -> Change) {
        let time_ns = time_ns.max(self.start_ns + 1);
        self.changed.sort_unstable();
        self.booked
            .resize(self.booked.len().max(self.changed.last().map_or(0, |&last| last as usize + 1)), Change::default());
        let change = |stack: StackId| {
            let now = sums(stack);
            now.since(&std::mem::replace(&mut self.booked[stack as usize], now))
        };
        let changes: Vec<_> = self.changed.drain(..).map(change).filter(|change| !change.is_empty()).collect();
        self.changes_at_this_length += changes.len();
        if !(changes.is_empty() && self.exits.is_empty() && self.turnover.is_empty()) {
            let (exits, turnover) = (sorted(&mut self.exits), sorted(&mut self.turnover));
            self.steps.push(Step {
                start_ns: self.start_ns,
                end_ns: time_ns.min(self.end_ns),
                changes,
                exits,
                turnover,
                pauses: Vec::new(),
            });
        }
        let is_within = time_ns < self.end_ns;
        let began_ns = if is_within { time_ns } else { self.end_ns };
        while time_ns / self.length_ns >= MOST_STEPS || self.changes_at_this_length > MOST_CHANGES {
            (self.length_ns, self.changes_at_this_length) = (coarser(self.length_ns), 0);
        }
        let round_ns = time_ns / self.length_ns * self.length_ns;
        (self.start_ns, self.end_ns) = (began_ns.max(round_ns), round_ns + self.length_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps of a day in which so many stacks change all the time, and how many changes those hold.
    fn day(stacks: u32) -> (Vec<(u64, u64)>, usize) {
        let (mut history, mut spans, mut changes) = (History::default(), Vec::new(), 0);
        while history.end_ns < 86_400_000_000_000 {
            history.changed.extend(0..stacks);
            let allocations = history.end_ns as i64;
            history.close(history.end_ns, |stack| Change { stack, allocations, ..Change::default() });
            let step = history.steps.pop().unwrap();
            changes += step.changes.len();
            spans.push((step.start_ns, step.end_ns));
        }
        (spans, changes)
    }

    #[test]
    fn a_day_has_a_bounded_number_of_changes_in_steps_that_adjoin() {
        let (spans, _) = day(1);
        assert!(spans.len() < 20_000 && spans[..3000].iter().all(|(start, end)| end - start == SHORTEST_STEP_NS));
        assert!(spans.windows(2).all(|pair| pair[0].1 == pair[1].0 && pair[1].1 % SHORTEST_STEP_NS == 0));
        assert!(day(2000).1 < 7_000_000);
    }
}
