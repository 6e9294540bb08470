//! Gives each value one register or one word of the frame, for its whole life.

use std::collections::BTreeSet;

use super::graph::{Graph, Id, Value};
use crate::instruction::{R3, R4, R5, R6, R7, R8, R9, Register};

/// r0 to r2 are left for moving values. A call changes the first three of these.
const REGISTERS: [Register; 7] = [R3, R4, R5, R6, R7, R8, R9];
const CHANGED_BY_CALLS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Home {
    Register(Register),
    Slot(usize),
}

pub(super) struct Homes {
    /// For each value that is used: an index in `REGISTERS`, or beyond them in the slots.
    places: Vec<Option<usize>>,
    /// The places that are taken at the start of each block.
    taken: Vec<BTreeSet<usize>>,
    pub slots: usize,
}

/// The values that are live at the start of each block, apart from its phis, and those at its end.
fn liveness(graph: &Graph) -> [Vec<BTreeSet<Id>>; 2] {
    let [mut starts, mut ends] = [(); 2].map(|()| vec![BTreeSet::new(); graph.blocks.len()]);
    // Each is a value that is used in a block, and whether after its last instruction.
    let mut uses: Vec<(Id, usize, bool)> = Vec::new();
    for (number, block) in graph.blocks.iter().enumerate() {
        uses.extend(block.end.operands().into_iter().map(|id| (id, number, true)));
        for &id in &block.values {
            match &graph[id] {
                Value::Phi(operands) => {
                    uses.extend(operands.iter().zip(&block.predecessors).map(|(&id, &from)| (id, from, true)))
                }
                value => uses.extend(value.operands().into_iter().map(|id| (id, number, false))),
            }
        }
    }
    while let Some((id, block, is_at_end)) = uses.pop() {
        if graph[id].is_literal() {
            continue;
        } else if is_at_end {
            ends[block].insert(id);
        }
        if graph.nodes[id].block != block && starts[block].insert(id) {
            uses.extend(graph.blocks[block].predecessors.iter().map(|&predecessor| (id, predecessor, true)));
        }
    }
    [starts, ends]
}

impl Homes {
    /// A value is defined before all its uses, so it is enough to take the first free place at each definition.
    pub fn new(graph: &Graph) -> Self {
        let [starts, ends] = liveness(graph);
        let count = graph.nodes.len();
        let (mut is_used, mut outlives_call, mut last_used) =
            (vec![false; count], vec![false; count], vec![Vec::new(); count]);
        for (block, mut live) in graph.blocks.iter().zip(ends) {
            for &id in block.values.iter().rev() {
                is_used[id] = live.remove(&id);
                match &graph[id] {
                    Value::Phi(_) => continue,
                    Value::Call(..) => live.iter().for_each(|&id| outlives_call[id] = true),
                    _ => {}
                }
                last_used[id] =
                    graph[id].operands().into_iter().filter(|&it| !graph[it].is_literal() && live.insert(it)).collect();
            }
        }
        let mut homes = Self { places: vec![None; count], taken: Vec::new(), slots: 0 };
        for (block, live) in graph.blocks.iter().zip(starts) {
            let mut taken: BTreeSet<usize> = live.into_iter().filter_map(|id| homes.places[id]).collect();
            homes.taken.push(taken.clone());
            for &id in &block.values {
                last_used[id]
                    .iter()
                    .filter_map(|&operand| homes.places[operand])
                    .for_each(|place| _ = taken.remove(&place));
                let least = if outlives_call[id] { CHANGED_BY_CALLS } else { 0 };
                let wished = graph[id]
                    .operands()
                    .first()
                    .and_then(|&it| homes.places[it])
                    .filter(|it| (least..REGISTERS.len()).contains(it));
                homes.places[id] =
                    wished.into_iter().chain(least..).find(|place| !taken.contains(place)).filter(|_| is_used[id]);
                taken.extend(homes.places[id]);
                if let (Value::Phi(_), Some(at_start)) = (&graph[id], homes.taken.last_mut()) {
                    at_start.extend(homes.places[id]);
                }
            }
        }
        homes.slots = homes.places.iter().flatten().max().map_or(0, |last| (last + 1).saturating_sub(REGISTERS.len()));
        homes
    }

    pub fn of(&self, id: Id) -> Option<Home> {
        self.places[id].map(|place| {
            REGISTERS.get(place).map_or_else(|| Home::Slot(place - REGISTERS.len()), |&it| Home::Register(it))
        })
    }

    /// The runs of slots that hold nothing at the start of a block.
    pub fn free_slots(&self, block: usize) -> Vec<std::ops::Range<usize>> {
        let taken = self.taken[block].range(REGISTERS.len()..).map(|place| place - REGISTERS.len());
        let runs = taken.chain([self.slots]).scan(0, |start, end| Some(std::mem::replace(start, end + 1)..end));
        runs.filter(|run| !run.is_empty()).collect()
    }
}
