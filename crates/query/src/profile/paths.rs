//! The call tree, in which all calls by one path share a line, and the callers and callees of a function.

use std::cmp::Reverse;

use recording::Measure;
use recording::filter::Pattern;
use rustc_hash::FxHashMap;

use super::Profile;
use crate::graph::Row;
use crate::tree::{Frame, Frames, ROOT};

/// The other end of an edge, which is `None` for calls from no recorded function, and the edge's figures.
pub type Neighbour<'a> = (Option<&'a Frame>, &'a Row);

pub struct Neighbours<'a> {
    pub function: &'a Frame,
    pub row: &'a Row,
    pub callers: Vec<Neighbour<'a>>,
    pub callees: Vec<Neighbour<'a>>,
}

impl Profile {
    /// The `limit` largest nodes, each with its depth from 0: parents first, and larger siblings before smaller. Also
    /// how many are left out.
    pub fn paths(&self, measure: &Measure, limit: usize) -> (impl Iterator<Item = (usize, &Frame, Row)>, usize) {
        let (tree, sums) = (&self.tree, self.tree.sums());
        let (parent, total) = (|node: u32| tree.nodes[node as usize].parent, |node| sums.of(node)[measure.index]);
        let mut by_parent: Vec<_> =
            (1..tree.nodes.len() as u32).filter(|&node| !self.contents.has_samples() || total(node) > 0).collect();
        by_parent.sort_by_key(|&node| (parent(node), total(node)));
        let (mut rows, mut pending) = (Vec::new(), vec![(0usize, ROOT)]);
        while let Some((level, node)) = pending.pop() {
            rows.extend(level.checked_sub(1).map(|depth| (rows.len(), depth, node)));
            let later = &by_parent[by_parent.partition_point(|&child| parent(child) < node)..];
            pending.extend(later.iter().take_while(|&&child| parent(child) == node).map(|&child| (level + 1, child)));
        }
        let left_out = rows.len().saturating_sub(limit);
        if left_out > 0 {
            // The sort is stable, so each node that stays has its parent.
            rows.sort_by_key(|&(.., node)| Reverse(total(node)));
            rows.truncate(limit);
            rows.sort_unstable();
        }
        let row = move |(_, depth, node)| {
            let [own, total] = [tree.own(node), sums.of(node)].map(|weights| weights.iter().copied().collect());
            (depth, &self.frames[tree.frame(node) as usize], Row { own, total })
        };
        (rows.into_iter().map(row), left_out)
    }

    /// For each function that matches. All lists have the largest first.
    pub fn neighbours(&self, patterns: &[Pattern], measure: &Measure) -> Vec<Neighbours<'_>> {
        let is_chosen = |name| patterns.iter().any(|pattern| pattern.matches_function(name));
        let chosen = self.functions().filter(|(function, _)| is_chosen(function.full_name())).map(|(function, row)| {
            (function.function, Neighbours { function, row, callers: Vec::new(), callees: Vec::new() })
        });
        let mut chosen: FxHashMap<_, _> = chosen.collect();
        let mut edges: Vec<_> = self.graph.edges.iter().filter(|edge| !edge.row.is_empty()).collect();
        edges.sort_by_key(|edge| (Reverse(edge.row.total[measure.index]), edge.caller, edge.callee));
        let end = |frame| (frame != Frames::ALL).then(|| &self.frames[frame as usize]);
        for edge in edges {
            chosen.entry(edge.callee).and_modify(|it| it.callers.push((end(edge.caller), &edge.row)));
            chosen.entry(edge.caller).and_modify(|it| it.callees.push((end(edge.callee), &edge.row)));
        }
        let mut chosen: Vec<_> = chosen.into_values().collect();
        chosen.sort_by_key(|it| (Reverse(it.row.total[measure.index]), it.function.function));
        chosen
    }
}
