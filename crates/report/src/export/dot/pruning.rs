//! Chooses the functions of a call graph, and finds the arrows between them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use rustc_hash::FxHashMap;

use crate::merge::{Frames, Graph, Kind, Measure, Sink, Step, Tree};

/// At most `most` of the functions that have `least`. Those that only hand on to one callee tell least, and go first.
pub(super) fn choose(graph: &Graph, measure: Measure, most: usize, least: u64) -> BTreeSet<u32> {
    let total = |function: u32| graph.rows[function as usize].total[measure.index];
    // By caller: the most that goes to one callee, and that callee.
    let mut main_calls = vec![(0, Frames::ALL); graph.rows.len()];
    for (&(caller, callee), edge) in graph.edges.iter().filter(|((caller, callee), _)| caller != callee) {
        main_calls[caller as usize] = (edge.through[measure.index], callee).max(main_calls[caller as usize]);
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
pub(super) struct Arrow {
    pub value: u64,
    pub count: u64,
    /// Some of it passes through functions that are not shown.
    pub is_indirect: bool,
    /// How often it is on the stack that is being walked. Only the outermost counts.
    open: u32,
}

/// An arrow comes from the nearest function on the stack that is shown.
pub(super) struct Arrows {
    is_shown: Vec<bool>,
    measure: Measure,
    /// By callee and caller.
    arrows: FxHashMap<(u32, u32), Arrow>,
}

/// A node on the stack that is being walked.
#[derive(Default)]
struct Visit {
    nearest_shown: Option<u32>,
    arrow: Option<(u32, u32)>,
    /// The measure and the events, of the node and of what has been seen below it.
    sums: [u64; 2],
}

impl Arrows {
    pub fn between(shown: &BTreeSet<u32>, measure: Measure) -> Self {
        let is_shown = (0..=shown.last().copied().unwrap_or(0)).map(|frame| shown.contains(&frame)).collect();
        Self { is_shown, measure, arrows: FxHashMap::default() }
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
        let (mut stack, events) = (Vec::<Visit>::new(), tree.kind.events().index);
        tree.walk(|step| match step {
            Step::Enter(node) => {
                let (callee, caller) = (self.if_shown(tree.frame(node)), self.if_shown(tree.caller(node)));
                let above = stack.last().and_then(|visit| visit.nearest_shown);
                let pair = callee.zip(caller.or(above));
                if let Some(arrow) = pair.map(|pair| self.arrows.entry(pair).or_default()) {
                    arrow.open += 1;
                    arrow.is_indirect |= caller.is_none();
                }
                let sums = [self.measure.index, events].map(|measure| tree.own(node)[measure]);
                stack.push(Visit { nearest_shown: callee.or(above), arrow: pair, sums });
            }
            Step::Leave(node) => {
                let Visit { arrow, sums, .. } = stack.pop().unwrap_or_default();
                stack.last_mut().into_iter().for_each(|caller| crate::merge::add(&mut caller.sums, &sums));
                let Some(arrow) = arrow.and_then(|pair| self.arrows.get_mut(&pair)) else { return };
                arrow.open -= 1;
                let [value, allocations] = if arrow.open == 0 { sums } else { [0; 2] };
                let count = if tree.kind == Kind::Heap { allocations } else { tree.own(node)[events] };
                (arrow.value, arrow.count) = (arrow.value.saturating_add(value), arrow.count.saturating_add(count));
            }
        });
        Ok(())
    }
}
