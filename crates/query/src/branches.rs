//! Recorded stacks merged by source line, from the outermost callers down or from the innermost functions up.

use std::cmp::Reverse;

use recording::Measure;
use rustc_hash::FxHashMap;

use crate::contents::{Contents, Line};
use crate::gather;
use crate::tree::{ROOT, Tree};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    TopDown,
    BottomUp,
}

/// Frames that read the same are one branch. Only those that are asked for are worked out.
pub struct Branch<'a> {
    pub line: Line<'a>,
    pub figure: u64,
    /// The nodes that come next, each with its part of the figure.
    following: Vec<(u32, u64)>,
}

pub struct Branches<'a> {
    tree: Tree,
    /// By frame, each with the number of the first that reads the same.
    lines: Vec<(Line<'a>, u32)>,
    /// By node, when the way is down.
    children: Option<Vec<Vec<(u32, u64)>>>,
    index: usize,
}

impl<'a> Branches<'a> {
    pub fn of(contents: &'a Contents, measure: &Measure, direction: Direction) -> Self {
        let (mut lines, mut firsts, index) = (Vec::new(), FxHashMap::default(), measure.index);
        let tree = gather::stacks_by(contents, |line| {
            let next = lines.len() as u32;
            lines.push((line, *firsts.entry((line.name(), line.module, line.source())).or_insert(next)));
            next
        });
        let children = (direction == Direction::TopDown).then(|| {
            let (sums, mut children) = (tree.sums(), vec![Vec::new(); tree.nodes.len()]);
            for (number, node) in (0..).zip(&tree.nodes).skip(1) {
                children[node.parent as usize].push((number, sums.of(number)[index]));
            }
            children
        });
        Self { tree, lines, children, index }
    }

    /// The largest first.
    pub fn roots(&self) -> Vec<Branch<'a>> {
        match &self.children {
            Some(children) => self.merge(children[ROOT as usize].iter().copied()),
            None => self.merge((1..self.tree.nodes.len() as u32).map(|node| (node, self.tree.own(node)[self.index]))),
        }
    }

    pub fn after(&self, branch: Branch) -> Vec<Branch<'a>> {
        self.merge(branch.following.into_iter())
    }

    fn merge(&self, nodes: impl Iterator<Item = (u32, u64)>) -> Vec<Branch<'a>> {
        let mut merged = FxHashMap::default();
        for (node, figure) in nodes.filter(|&(node, figure)| node != ROOT && figure > 0) {
            let (line, first) = self.lines[self.tree.frame(node) as usize];
            let branch = merged.entry(first).or_insert(Branch { line, figure: 0, following: Vec::new() });
            branch.figure = branch.figure.saturating_add(figure);
            match &self.children {
                Some(children) => branch.following.extend(&children[node as usize]),
                None => branch.following.push((self.tree.nodes[node as usize].parent, figure)),
            }
        }
        let mut branches: Vec<_> = merged.into_values().collect();
        branches.sort_by_key(|Branch { line, figure, .. }| (Reverse(*figure), line.name(), line.module, line.source()));
        branches
    }
}
