//! How much of a function's figures may be in stacks that have lost their outer frames.

use std::io;

use recording::Source;

use crate::contents::Line;
use crate::graph::{Graph, Row};
use crate::sink::Sink;
use crate::tree::{Frames, ROOT, Tree};

/// The figures of those stacks alone.
#[derive(Default)]
pub(super) struct CutStacks {
    graph: Graph,
    mark: Option<u32>,
}

impl CutStacks {
    /// The most that a function can lack. Without a frame, it is one that is on no stack.
    pub fn hidden_from(&self, frame: Option<u32>) -> Row {
        let mut hidden = Row::default();
        let Some(mark) = self.mark.filter(|&mark| Some(mark) != frame) else { return hidden };
        let row = |frame: u32| self.graph.rows.get(frame as usize).cloned().unwrap_or_default();
        // A stack that still shows the function counts for it already.
        let shown = frame.map(row).unwrap_or_default().total;
        hidden.total =
            (0..).zip(self.graph.totals.iter()).map(|(index, all)| all.saturating_sub(shown[index])).collect();
        hidden.own = row(mark).own;
        hidden
    }
}

impl Sink for CutStacks {
    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> io::Result<()> {
        let find_mark = || frames.iter().find(|frame| frame.name == Line::CUT_SHORT);
        let Some(mark) = (tree.measures.source == Source::Stacks).then(find_mark).flatten() else { return Ok(()) };
        self.mark = Some(mark.function);
        let (mut cut, mut copies) = (Tree::new(&tree.measures), vec![None]);
        for (number, node) in (0..).zip(&tree.nodes).skip(1) {
            let parent = copies[node.parent as usize].or((node.frame == mark.function).then_some(ROOT));
            let copy = parent.map(|parent| cut.child(parent, node.frame));
            copy.into_iter().for_each(|copy| cut.add(copy, tree.own(number)));
            copies.push(copy);
        }
        self.graph.stacks(frames, &cut)
    }
}
