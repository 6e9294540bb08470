//! The stacks merged into a tree, from the outermost callers down or from the allocating functions up.

use std::cmp::Reverse;
use std::io::{self, Write};

use recording::heap::Stack;
use rustc_hash::FxHashMap;
use text::Table;

use super::Page;
use super::profile::Line;

/// Without `--top`, a branch needs this share of the whole to be shown.
const SMALLEST_SHARE: f64 = 0.01;
const DEEPEST: usize = 200;

type SourceLine<'a> = (Option<&'a str>, Option<u32>);

/// Frames that read the same are one branch.
fn key<'a>(line: &Line<'a>) -> (usize, Option<SourceLine<'a>>) {
    (line.function, line.frame.map(|frame| (frame.file.as_deref(), frame.line)))
}

/// How far one stack has been followed.
#[derive(Clone, Copy)]
struct Cursor {
    stack: usize,
    /// Among the frames of the stack's innermost place, in the direction of the tree.
    frame: usize,
    figure: u64,
}

impl<'a> Page<'a> {
    fn place_lines(&self, stack: usize) -> &[Line<'a>] {
        &self.heap.lines[self.heap.profile.stacks[stack].0.1 as usize]
    }

    pub(super) fn top_down(&self, out: &mut dyn Write) -> io::Result<()> {
        let stacks = &self.heap.profile.stacks;
        let mut sums: Vec<_> = stacks.iter().map(|(_, figures)| self.options.measure.of(figures)).collect();
        let mut callees = vec![Vec::new(); stacks.len()];
        for (stack, &(Stack(caller, _), _)) in stacks.iter().enumerate().skip(1).rev() {
            sums[caller as usize] = sums[caller as usize].saturating_add(sums[stack]);
            callees[caller as usize].push(Cursor { stack, frame: 0, figure: sums[stack] });
        }
        let step = |cursor: Cursor, next: &mut Vec<Cursor>| {
            let lines = self.place_lines(cursor.stack);
            match cursor.frame + 1 {
                frame if frame < lines.len() => next.push(Cursor { frame, ..cursor }),
                _ => next.extend(&callees[cursor.stack]),
            }
            lines[lines.len() - 1 - cursor.frame]
        };
        self.tree("Callers first", callees.first().cloned().unwrap_or_default(), step, out)
    }

    pub(super) fn bottom_up(&self, out: &mut dyn Write) -> io::Result<()> {
        let stacks = &self.heap.profile.stacks;
        let start = |stack: usize| Cursor { stack, frame: 0, figure: self.options.measure.of(&stacks[stack].1) };
        let step = |cursor: Cursor, next: &mut Vec<Cursor>| {
            let lines = self.place_lines(cursor.stack);
            match (cursor.frame + 1, stacks[cursor.stack].0.0 as usize) {
                (frame, _) if frame < lines.len() => next.push(Cursor { frame, ..cursor }),
                (_, 0) => {}
                (_, stack) => next.push(Cursor { stack, frame: 0, ..cursor }),
            }
            lines[cursor.frame]
        };
        self.tree("Allocating functions first", (1..stacks.len()).map(start).collect(), step, out)
    }

    /// `step` gives a cursor's frame, and adds what follows it. Only the branches that are shown are worked out.
    fn tree(
        &self,
        title: &str,
        roots: Vec<Cursor>,
        step: impl Fn(Cursor, &mut Vec<Cursor>) -> Line<'a>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let measure = self.options.measure;
        let total = measure.of(&self.heap.totals).max(1) as f64;
        let limit = self.options.rows.map_or("from 1% up".into(), |rows| format!("the largest {rows} at each fork"));
        self.heading(&format!("{title}, by {}: {limit}", measure.title()), out)?;
        let branches = |cursors: Vec<Cursor>, indent: usize, depth: usize| {
            let mut merged: FxHashMap<_, (u64, Line<'a>, Vec<Cursor>)> = FxHashMap::default();
            let mut next = Vec::new();
            for cursor in cursors.into_iter().filter(|cursor| cursor.figure > 0) {
                let line = step(cursor, &mut next);
                let (figure, _, following) = merged.entry(key(&line)).or_insert((0, line, Vec::new()));
                *figure = figure.saturating_add(cursor.figure);
                following.append(&mut next);
            }
            let mut sorted: Vec<_> = merged.into_values().collect();
            sorted.sort_by_key(|(figure, line, _)| (Reverse(*figure), key(line)));
            let large = sorted.partition_point(|branch| branch.0 as f64 >= total * SMALLEST_SHARE);
            sorted.truncate(self.options.rows.unwrap_or(large));
            // A frame with one way on is not indented, which keeps deep stacks on the screen.
            let is_fork = sorted.len() > 1;
            sorted.into_iter().rev().map(move |branch| (branch, indent + usize::from(is_fork), is_fork, depth))
        };
        let table = Table::new([13, 6], self.options.palette);
        let mut pending: Vec<_> = branches(roots, 0, 0).collect();
        while let Some(((figure, line, following), indent, starts_branch, depth)) = pending.pop() {
            let margin = "│ ".repeat(indent - usize::from(starts_branch)) + if starts_branch { "├ " } else { "" };
            let text = if depth < DEEPEST { self.describe(line) } else { "…".into() };
            let shown = format!("{}{}", self.marks.bound(measure, &self.heap.totals), measure.show(figure));
            table.row(out, [shown, format!("{:.1}%", 100.0 * figure as f64 / total)], margin + &text)?;
            if depth < DEEPEST {
                pending.extend(branches(following, indent, depth + 1));
            }
        }
        Ok(())
    }
}
