//! Takes out of the graph what nothing needs: most conditions, most phis, and often the whole stack.

use super::graph::{Graph, Id, Value};
use crate::Helper;
use crate::meaning::{Address, Base, Service};

/// Says whether the stack is still used.
pub(super) fn prune(graph: &mut Graph) -> bool {
    let stand_ins = graph.stand_ins();
    let operands = graph.nodes.iter_mut().flat_map(|node| node.value.operands_mut());
    let ends = graph.blocks.iter_mut().flat_map(|block| block.end.operands_mut());
    operands.chain(ends).for_each(|id| *id = stand_ins[*id]);
    let is_in_frame = |id: Id| matches!(graph[id], Value::Address(Address { base: Base::Frame, offset: ..0 }));
    // These matter only if something reads the stack.
    let (mut for_stack, mut work) = (Vec::new(), Vec::new());
    for block in &graph.blocks {
        work.extend(block.end.operands());
        for &id in &block.values {
            match graph[id] {
                Value::Store(_, [address, _], 0) if is_in_frame(address) => for_stack.push(id),
                Value::Call(Service::Helper(Helper::Zero), _) | Value::Release(_) => for_stack.push(id),
                Value::Store(..) | Value::Atomic(..) | Value::Expect(..) | Value::Call(..) => work.push(id),
                _ => {}
            }
        }
    }
    let (mut is_needed, mut uses_stack) = (vec![false; graph.nodes.len()], false);
    while let Some(id) = work.pop() {
        if !std::mem::replace(&mut is_needed[id], true) {
            work.extend(graph[id].operands());
            if matches!(graph[id], Value::Address(Address { base: Base::Frame, .. })) {
                work.append(&mut for_stack);
                uses_stack = true;
            }
        }
    }
    graph.blocks.iter_mut().for_each(|block| block.values.retain(|&id| is_needed[id]));
    uses_stack
}
