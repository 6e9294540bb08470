//! The figures of each function, and of each pair of caller and callee. Every table and every edge comes from here.

use std::collections::BTreeMap;
use std::io;

use recording::{Adds, Measure};
use rustc_hash::FxHashMap;

use crate::columns::Column;
use crate::sink::Sink;
use crate::tree::{Frames, Node, ROOT, Tree, Visit, Weights};

#[derive(Clone, Default)]
pub struct Row {
    pub own: Weights,
    /// With all that it calls, and with recursion counted once. A frame that is a line has none.
    pub total: Weights,
}

impl Row {
    pub fn get(&self, column: &Column) -> u64 {
        (if column.with_callees { &self.total } else { &self.own })[column.measure.index]
    }

    /// As the measure says that it adds up.
    pub fn figure(&self, measure: &Measure) -> u64 {
        (if measure.adds == Adds::Own { &self.own } else { &self.total })[measure.index]
    }

    pub fn is_empty(&self) -> bool {
        self.own.is_zero() && self.total.is_zero()
    }

    fn add(&mut self, other: &Self) {
        self.own.add(&other.own);
        self.total.add(&other.total);
    }
}

pub struct Edge {
    /// A frame. A stack's outermost function is called by `Frames::ALL`.
    pub caller: u32,
    /// A whole function.
    pub callee: u32,
    /// The callee's figures when this caller calls it.
    pub row: Row,
    /// The part of that total in which the callee was not yet on the stack. Over its callers, it adds up to its total.
    pub outermost: Weights,
    /// How often it is on the stack that is being walked.
    open: u32,
}

#[derive(Default)]
pub struct Graph {
    /// By frame.
    pub rows: Vec<Row>,
    pub edges: Vec<Edge>,
    pub totals: Weights,
    places: FxHashMap<(u32, u32), usize>,
}

impl Graph {
    /// The frames that have any figure, without the marks.
    pub fn functions(&self) -> impl Iterator<Item = (u32, &Row)> {
        (0..).zip(&self.rows).skip(Frames::FIRST_FUNCTION as usize).filter(|(_, row)| !row.is_empty())
    }

    /// The edges between functions, with namesakes added together.
    pub fn edges_by_name<'a>(&self, frames: &'a Frames) -> BTreeMap<[&'a str; 2], Row> {
        let mut edges: BTreeMap<_, Row> = BTreeMap::new();
        for edge in self.edges.iter().filter(|edge| edge.caller != Frames::ALL) {
            edges.entry([edge.caller, edge.callee].map(|it| &*frames[it as usize].name)).or_default().add(&edge.row);
        }
        edges
    }

    /// Adds those of another recording.
    pub(crate) fn add_edges(&mut self, other: &Self) {
        for edge in &other.edges {
            let place = self.place(edge.caller, edge.callee);
            self.edges[place].row.add(&edge.row);
            self.edges[place].outermost.add(&edge.outermost);
        }
    }

    fn place(&mut self, caller: u32, callee: u32) -> usize {
        *self.places.entry((caller, callee)).or_insert_with(|| {
            self.edges.push(Edge { caller, callee, row: Row::default(), outermost: Weights::default(), open: 0 });
            self.edges.len() - 1
        })
    }

    pub(crate) fn add(&mut self, frames: &Frames, tree: &Tree) {
        self.rows.resize(frames.len(), Row::default());
        // The edges on the stack that is being walked, each with the frame that is charged there, and how often each
        // function is on it.
        let (sums, mut stack, mut open) = (tree.sums(), Vec::new(), vec![0u32; frames.len()]);
        tree.walk(|visit| match visit {
            Visit::Enter(ROOT) => self.rows[Frames::ALL as usize].own.add(tree.own(ROOT)),
            Visit::Enter(node) => {
                let Node { frame, caller, .. } = tree.nodes[node as usize];
                let (function, own, sum) = (frames[frame as usize].function, tree.own(node), sums.of(node));
                let place = self.place(caller, function);
                let edge = &mut self.edges[place];
                let is_more_own = |&outer: &u32| frames[outer as usize].ownership > frames[frame as usize].ownership;
                let charged = stack.last().map(|&(_, charged)| charged).filter(is_more_own).unwrap_or(frame);
                self.rows[charged as usize].own.add(own);
                edge.row.own.add(own);
                if edge.open == 0 {
                    edge.row.total.add(sum);
                }
                if open[function as usize] == 0 {
                    self.rows[function as usize].total.add(sum);
                    edge.outermost.add(sum);
                }
                edge.open += 1;
                open[function as usize] += 1;
                stack.push((place, charged));
            }
            Visit::Leave(_) => {
                let Some(edge) = stack.pop().map(|(place, _)| &mut self.edges[place]) else { return };
                edge.open -= 1;
                open[edge.callee as usize] -= 1;
            }
        });
        self.totals.add(sums.of(ROOT));
        self.rows[Frames::ALL as usize].total = self.totals.clone();
    }
}

impl Sink for Graph {
    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> io::Result<()> {
        self.add(frames, tree);
        Ok(())
    }
}
