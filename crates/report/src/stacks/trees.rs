//! The stacks merged into a tree, from the outermost callers down or from the innermost functions up.

use std::io::{self, Write};

use query::branches::{Branch, Branches, Direction};
use query::gaps::Bound;
use query::samples::Share;
use text::Table;

use super::Page;

/// Without `--top`, a branch needs this share of the whole to be shown.
const SMALLEST_SHARE: f64 = 0.01;
const DEEPEST: usize = 200;

impl Page<'_> {
    pub(super) fn tree(&self, direction: Direction, out: &mut dyn Write) -> io::Result<()> {
        let (measure, totals) = (self.options.measure, &self.profile.graph.totals);
        let title = match direction {
            Direction::TopDown => "Callers",
            Direction::BottomUp if self.contents.heap.summary.is_some() => "Allocating functions",
            Direction::BottomUp => "Innermost functions",
        };
        let limit = self.options.rows.map_or("from 1% up".into(), |rows| format!("the largest {rows} at each fork"));
        self.heading(&format!("{title} first, by {}: {limit}", measure.title), out)?;
        let (tree, total) = (Branches::of(self.contents, measure, direction), totals[measure.index].max(1) as f64);
        let undecided = Bound::AtLeast.when(self.contents.is_undecided(measure, totals));
        let bound = self.contents.bound(measure).and(undecided);
        let shown = |mut branches: Vec<_>, indent: usize, depth: usize| {
            let large = branches.partition_point(|branch: &Branch| branch.figure as f64 >= total * SMALLEST_SHARE);
            branches.truncate(self.options.rows.unwrap_or(large));
            // A frame with one way on is not indented, which keeps deep stacks on the screen.
            let is_fork = branches.len() > 1;
            branches.into_iter().rev().map(move |branch| (branch, indent + usize::from(is_fork), is_fork, depth))
        };
        let table = Table::new([13, if measure.variance.is_some() { 12 } else { 6 }], self.options.palette);
        let mut pending: Vec<_> = shown(tree.roots(), 0, 0).collect();
        while let Some((branch, indent, starts_branch, depth)) = pending.pop() {
            let margin = "│ ".repeat(indent - usize::from(starts_branch)) + if starts_branch { "├ " } else { "" };
            let text = if depth < DEEPEST { self.describe(branch.line) } else { "…".into() };
            let share =
                Share::of_figure(&self.contents.start.measures, measure, branch.figure, None, totals).to_string();
            table.row(out, [format!("{bound}{}", measure.unit.show(branch.figure)), share], margin + &text)?;
            if depth < DEEPEST {
                pending.extend(shown(tree.after(branch), indent, depth + 1));
            }
        }
        Ok(())
    }
}
