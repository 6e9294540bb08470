//! Chooses the functions of a call graph, and finds the arrows between them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use recording::{Adds, Measure};
use rustc_hash::FxHashMap;

use crate::graph::Graph;
use crate::sink::Sink;
use crate::tree::{Frames, Node, Tree, Visit};

/// At most `most` of the functions that have `least`. Those that only hand on to one callee tell least, and go first.
pub fn choose(graph: &Graph, measure: &Measure, most: usize, least: u64) -> BTreeSet<u32> {
    let total = |function: u32| graph.rows[function as usize].total[measure.index];
    // By caller: the most that goes to one callee, and that callee.
    let mut main_calls = vec![(0, Frames::ALL); graph.rows.len()];
    for edge in graph.edges.iter().filter(|edge| edge.caller != edge.callee) {
        let main_call = &mut main_calls[edge.caller as usize];
        *main_call = (edge.row.total[measure.index], edge.callee).max(*main_call);
    }
    // It holds the picture together.
    let (_, outermost) = main_calls[Frames::ALL as usize];
    let interest = |function: u32| total(function).saturating_sub(main_calls[function as usize].0);
    let mut functions: Vec<_> = graph.functions().map(|(function, _)| function).collect();
    functions.retain(|&function| total(function) >= least);
    functions.sort_by_key(|&function| Reverse((function == outermost, interest(function))));
    functions.into_iter().take(most).collect()
}

#[derive(Clone, Copy, Default)]
pub struct Arrow {
    pub value: u64,
    /// Of the events.
    pub count: u64,
    /// Some of it passes through functions that are not shown.
    pub is_indirect: bool,
    /// How often it is on the stack that is being walked. Only the outermost counts.
    open: u32,
}

/// An arrow comes from the nearest function on the stack that is shown.
pub struct Arrows {
    is_shown: Vec<bool>,
    /// The place of the measure among the weights.
    index: usize,
    /// By callee and caller.
    arrows: FxHashMap<(u32, u32), Arrow>,
}

impl Arrows {
    pub fn between(shown: &BTreeSet<u32>, measure: &Measure) -> Self {
        let is_shown = (0..=shown.last().copied().unwrap_or(0)).map(|frame| shown.contains(&frame)).collect();
        Self { is_shown, index: measure.index, arrows: FxHashMap::default() }
    }

    fn if_shown(&self, frame: u32) -> Option<u32> {
        self.is_shown.get(frame as usize)?.then_some(frame)
    }

    /// Those that have `least`, and the heaviest into each function.
    pub fn major(self, least: u64) -> BTreeMap<(u32, u32), Arrow> {
        let mut arrows: BTreeMap<_, _> = self.arrows.into_iter().collect();
        let mut heaviest: BTreeMap<u32, (u64, u32)> = BTreeMap::new();
        for (&(callee, caller), arrow) in arrows.iter().filter(|((callee, caller), _)| callee != caller) {
            let known = heaviest.entry(callee).or_default();
            *known = (arrow.value, caller).max(*known);
        }
        arrows.retain(|(callee, caller), arrow| {
            arrow.value >= least || heaviest.get(callee) == Some(&(arrow.value, *caller))
        });
        arrows
    }
}

impl Sink for Arrows {
    fn stacks(&mut self, _: &Frames, tree: &Tree) -> io::Result<()> {
        // For each node on the stack, the nearest function that is shown, and its own arrow.
        let (sums, events, mut stack) = (tree.sums(), tree.measures.events(), Vec::<(Option<u32>, _)>::new());
        tree.walk(|visit| match visit {
            Visit::Enter(node) => {
                let Node { frame, caller, .. } = tree.nodes[node as usize];
                let (callee, caller) = (self.if_shown(frame), self.if_shown(caller));
                let above = stack.last().and_then(|&(nearest_shown, _)| nearest_shown);
                let pair = callee.zip(caller.or(above));
                stack.push((callee.or(above), pair));
                let Some(arrow) = pair.map(|pair| self.arrows.entry(pair).or_default()) else { return };
                let passing = |index: usize| if arrow.open == 0 { sums.of(node)[index] } else { 0 };
                let count = events.map_or(0, |events| match events.adds {
                    Adds::Own => tree.own(node)[events.index],
                    _ => passing(events.index),
                });
                arrow.value = arrow.value.saturating_add(passing(self.index));
                arrow.count = arrow.count.saturating_add(count);
                arrow.is_indirect |= caller.is_none();
                arrow.open += 1;
            }
            Visit::Leave(_) => {
                let arrow = stack.pop().and_then(|(_, pair)| self.arrows.get_mut(&pair?));
                arrow.into_iter().for_each(|arrow| arrow.open -= 1);
            }
        });
        Ok(())
    }
}
