//! Stacks that share their callers, each with its own figures.

use std::convert::Infallible;

use rustc_hash::FxHashMap;

use super::{Frames, Kind, Measure, add};
use crate::tail_calls::TailCallers;

pub(crate) const ROOT: u32 = 0;

#[derive(Clone, Copy)]
pub(crate) struct Node {
    /// It comes before its children.
    pub parent: u32,
    pub frame: u32,
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Enter(u32),
    Leave(u32),
}

pub(crate) struct Tree {
    pub kind: Kind,
    pub nodes: Vec<Node>,
    /// A row for each node, with a value for each measure.
    own: Vec<u64>,
    width: usize,
    children: FxHashMap<(u32, u32), u32>,
    homes: TailCallers<u32>,
    /// Tail calls whose caller has no home have nodes of their own, by parent, frame and caller.
    tail_children: FxHashMap<(u32, u32, u32), u32>,
    tail_callers: FxHashMap<u32, u32>,
}

impl Tree {
    /// A tree with more nodes is handed on and begun anew. It takes about 50 MB.
    pub const LARGE: usize = 900_000;
    /// Formats that spell out each stack would grow with the square of a recursion's depth.
    pub const DEEPEST: u32 = 1000;

    pub fn new(kind: Kind) -> Self {
        let (nodes, width) = (vec![Node { parent: ROOT, frame: Frames::ALL }], kind.measures().len());
        let (children, homes, tail_children, tail_callers) = Default::default();
        Self { kind, nodes, own: vec![0; width], width, children, homes, tail_children, tail_callers }
    }

    #[inline(always)]
    pub fn child(&mut self, parent: u32, frame: u32) -> u32 {
        match self.children.get(&(parent, frame)) {
            Some(&node) => node,
            None => self.new_child(parent, frame),
        }
    }

    #[cold]
    fn new_child(&mut self, parent: u32, frame: u32) -> u32 {
        let node = self.push(parent, frame);
        self.children.insert((parent, frame), node);
        node
    }

    /// The node that takes the place of `caller` when that gives its frame, which is on top of `parent`, to a tail call.
    pub fn successor(&mut self, parent: u32, caller: u32, frame: u32) -> u32 {
        let (caller_frame, mut homes) = (self.frame(caller), std::mem::take(&mut self.homes));
        let is_open_below = || self.stack(parent).any(|node| self.frame(node) == caller_frame);
        let home = homes.home(parent, caller_frame, caller, is_open_below);
        self.homes = homes;
        if let Some(home) = home {
            return self.child(home, frame);
        }
        if let Some(&node) = self.tail_children.get(&(parent, frame, caller_frame)) {
            return node;
        }
        let node = self.push(parent, frame);
        self.tail_children.insert((parent, frame, caller_frame), node);
        self.tail_callers.insert(node, caller_frame);
        node
    }

    fn push(&mut self, parent: u32, frame: u32) -> u32 {
        self.nodes.push(Node { parent, frame });
        self.own.resize(self.nodes.len() * self.width, 0);
        self.nodes.len() as u32 - 1
    }

    pub fn frame(&self, node: u32) -> u32 {
        self.nodes[node as usize].frame
    }

    /// The frame that made a node's calls.
    pub fn caller(&self, node: u32) -> u32 {
        self.tail_callers.get(&node).copied().unwrap_or_else(|| self.frame(self.nodes[node as usize].parent))
    }

    pub fn own(&self, node: u32) -> &[u64] {
        &self.own[node as usize * self.width..][..self.width]
    }

    pub fn add(&mut self, node: u32, values: &[u64]) {
        add(&mut self.own[node as usize * self.width..][..self.width], values);
    }

    #[inline(always)]
    pub fn add_one(&mut self, node: u32, measure: Measure, value: u64) {
        let sum = &mut self.own[node as usize * self.width + measure.index];
        *sum = sum.saturating_add(value);
    }

    /// Each node's figure, with those of all below it.
    fn sums(&self, measure: Measure) -> Vec<u64> {
        let mut sums: Vec<_> = self.own.iter().skip(measure.index).step_by(self.width).copied().collect();
        for (node, &Node { parent, .. }) in self.nodes.iter().enumerate().skip(1).rev() {
            sums[parent as usize] = sums[parent as usize].saturating_add(sums[node]);
        }
        sums
    }

    /// A node and its callers, without the root.
    pub fn stack(&self, node: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(node), |&node| Some(self.nodes[node as usize].parent))
            .take_while(|&node| node != ROOT)
    }

    /// Visits every node, depth first and without recursion.
    pub fn try_walk<E>(&self, mut visit: impl FnMut(Step) -> Result<(), E>) -> Result<(), E> {
        let (mut first_child, mut next_sibling) = (vec![ROOT; self.nodes.len()], vec![ROOT; self.nodes.len()]);
        for (node, &Node { parent, .. }) in self.nodes.iter().enumerate().skip(1).rev() {
            next_sibling[node] = std::mem::replace(&mut first_child[parent as usize], node as u32);
        }
        let mut step = Step::Enter(ROOT);
        loop {
            visit(step)?;
            step = match step {
                Step::Enter(node) if first_child[node as usize] == ROOT => Step::Leave(node),
                Step::Enter(node) => Step::Enter(first_child[node as usize]),
                Step::Leave(ROOT) => return Ok(()),
                Step::Leave(node) if next_sibling[node as usize] == ROOT => {
                    Step::Leave(self.nodes[node as usize].parent)
                }
                Step::Leave(node) => Step::Enter(next_sibling[node as usize]),
            };
        }
    }

    pub fn walk(&self, mut visit: impl FnMut(Step)) {
        let Ok(()) = self.try_walk(|step| {
            visit(step);
            Ok::<(), Infallible>(())
        });
    }

    /// Adds another tree. A stack deeper than `DEEPEST` keeps its outer frames and its innermost one, so that every
    /// function keeps its own figures. Says whether there was such a stack.
    pub fn absorb(&mut self, other: &Self) -> bool {
        // For each node of the other: its depth, and the node here under which its children go.
        let (mut places, mut is_cut) = (vec![(0, ROOT)], false);
        self.add(ROOT, other.own(ROOT));
        for (node, &Node { parent, frame }) in (0..).zip(&other.nodes).skip(1) {
            let (depth, mut parent) = places[parent as usize];
            if depth == Self::DEEPEST {
                (parent, is_cut) = (self.child(parent, Frames::DEEPER), true);
            }
            let here = self.child(parent, frame);
            self.add(here, other.own(node));
            places.push((depth + 1, if depth < Self::DEEPEST { here } else { parent }));
        }
        is_cut
    }

    /// Keeps at most `most` nodes: those with the largest share of any measure. What the others had goes to a node
    /// for small branches under their nearest caller that is kept. Gives the share that a node had to exceed.
    pub fn prune(&mut self, most: usize) -> Option<f64> {
        if self.nodes.len() <= most {
            return None;
        }
        let mut shares = vec![0f64; self.nodes.len()];
        for &measure in self.kind.measures() {
            let sums = self.sums(measure);
            let whole = sums[ROOT as usize].max(1) as f64;
            shares.iter_mut().zip(sums).for_each(|(share, sum)| *share = share.max(sum as f64 / whole));
        }
        let least = *shares.clone().select_nth_unstable_by(most / 2, |one, other| other.total_cmp(one)).1;
        let (mut pruned, mut places) = (Self::new(self.kind), vec![ROOT]);
        pruned.add(ROOT, self.own(ROOT));
        for (node, &Node { parent, frame }) in self.nodes.iter().enumerate().skip(1) {
            let parent = places[parent as usize];
            let here = match pruned.frame(parent) {
                Frames::SMALL => parent,
                _ => pruned.child(parent, if shares[node] > least { frame } else { Frames::SMALL }),
            };
            pruned.add(here, self.own(node as u32));
            places.push(here);
        }
        *self = pruned;
        Some(least)
    }
}
