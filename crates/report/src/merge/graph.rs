//! The figures of each function, and of each pair of caller and callee.

use std::io;

use rustc_hash::FxHashMap;

use super::{Column, Frames, Kind, ROOT, Sink, Step, Tree, Values, add};

#[derive(Clone, Copy, Default)]
pub(crate) struct Row {
    pub own: Values,
    /// With all that it calls, and with recursion counted once. A frame that is a line has none.
    pub total: Values,
    /// Its frames on the stack that is being walked.
    open: u32,
}

impl Row {
    pub fn get(&self, column: Column) -> u64 {
        (if column.with_callees { self.total } else { self.own })[column.measure.index]
    }

    pub fn is_empty(&self) -> bool {
        self.own == Values::default() && self.total == Values::default()
    }
}

#[derive(Default)]
pub(crate) struct Edge {
    /// The calls or runs of the callee. For the heap, the allocations that pass this way.
    pub count: u64,
    /// All that passes this way, with recursion counted once.
    pub through: Values,
    /// The part of that in which the callee was not yet on the stack. Over its callers, it adds up to its total.
    pub outermost: Values,
    open: u32,
}

#[derive(Default)]
pub(crate) struct Graph {
    /// By frame.
    pub rows: Vec<Row>,
    /// By the caller's frame and the callee's function. A stack's outermost function is called by `Frames::ALL`.
    pub edges: FxHashMap<(u32, u32), Edge>,
    pub totals: Values,
}

impl Graph {
    /// The frames that have any figure, without the marks.
    pub fn functions(&self) -> impl Iterator<Item = (u32, &Row)> {
        (0..).zip(&self.rows).skip(Frames::FIRST_FUNCTION as usize).filter(|(_, row)| !row.is_empty())
    }

    fn leave(&mut self, frames: &Frames, tree: &Tree, node: u32, sum: &Values) {
        let function = frames[tree.frame(node) as usize].function;
        let row = &mut self.rows[function as usize];
        let edge = self.edges.entry((tree.caller(node), function)).or_default();
        row.open -= 1;
        edge.open -= 1;
        if edge.open == 0 {
            add(&mut edge.through, sum);
            if tree.kind == Kind::Heap {
                edge.count = edge.through[tree.kind.events().index];
            }
        }
        if row.open == 0 {
            add(&mut row.total, sum);
            add(&mut edge.outermost, sum);
        }
        if tree.kind != Kind::Heap {
            edge.count = edge.count.saturating_add(tree.own(node)[tree.kind.events().index]);
        }
    }
}

impl Sink for Graph {
    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> io::Result<()> {
        self.rows.resize(frames.len(), Row::default());
        // For each node on the stack, what has been seen of it and below it.
        let mut sums: Vec<Values> = Vec::new();
        tree.walk(|step| match step {
            Step::Enter(node) => {
                let (frame, mut sum) = (tree.frame(node) as usize, Values::default());
                add(&mut self.rows[frame].own, tree.own(node));
                add(&mut sum, tree.own(node));
                sums.push(sum);
                if node != ROOT {
                    self.rows[frames[frame].function as usize].open += 1;
                    self.edges.entry((tree.caller(node), frames[frame].function)).or_default().open += 1;
                }
            }
            Step::Leave(node) => {
                let sum = sums.pop().unwrap_or_default();
                add(sums.last_mut().unwrap_or(&mut self.totals), &sum);
                if node != ROOT {
                    self.leave(frames, tree, node, &sum);
                }
            }
        });
        self.rows[Frames::ALL as usize].total = self.totals;
        Ok(())
    }
}
