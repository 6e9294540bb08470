//! The ways by which a scan reaches blocks: a tree whose roots are variables and stacks, and whose links are stacks of blocks.
//!
//! A stack is on a way only once, so a list or a tree of a million blocks is one link.

use std::cmp::Reverse;

use recording::heap::{Holding, Link, Lost, Root};
use rustc_hash::FxHashMap;

use super::findings::MOST_HOLDINGS;

pub(super) type Way = u32;

/// A longer way starts again from its root, with `Link::Others`. So does every new one once there are so many.
const MOST_LINKS: usize = 16;
const MOST_WAYS: usize = 1 << 19;

enum Node {
    Root(Root),
    Link(Way, Link),
}

#[derive(Default)]
pub(super) struct Ways {
    /// Each with the blocks at its end.
    nodes: Vec<(Node, Lost)>,
    roots: FxHashMap<Root, Way>,
    extended: FxHashMap<(Way, Link), Way>,
}

impl Ways {
    fn add(&mut self, node: Node) -> Way {
        self.nodes.push((node, Lost::default()));
        self.nodes.len() as Way - 1
    }

    pub fn from(&mut self, root: Root) -> Way {
        self.roots.get(&root).copied().unwrap_or_else(|| {
            let way = self.add(Node::Root(root.clone()));
            *self.roots.entry(root).or_insert(way)
        })
    }

    /// The way itself, and each shorter one up to the root.
    fn backwards(&self, way: Way) -> impl Iterator<Item = (Way, &Node)> {
        let before = |&(_, node): &(Way, &Node)| match *node {
            Node::Link(before, _) => Some((before, &self.nodes[before as usize].0)),
            Node::Root(_) => None,
        };
        std::iter::successors(Some((way, &self.nodes[way as usize].0)), before)
    }

    pub fn extend(&mut self, way: Way, link: Link) -> Way {
        if let Some(&known) = self.extended.get(&(way, link)) {
            return known;
        }
        let earlier = self.backwards(way).find(|(_, node)| matches!(node, Node::Link(_, it) if *it == link));
        let (links, (root, _)) = self.backwards(way).enumerate().last().unwrap_or((0, (way, &self.nodes[0].0)));
        let extended = match earlier {
            Some((earlier, _)) => earlier,
            None if links >= MOST_LINKS || (links > 1 && self.nodes.len() >= MOST_WAYS) => {
                let others = self.extend(root, Link::Others);
                self.extend(others, link)
            }
            None => self.add(Node::Link(way, link)),
        };
        *self.extended.entry((way, link)).or_insert(extended)
    }

    pub fn add_block(&mut self, way: Way, bytes: u64) {
        self.nodes[way as usize].1 += Lost { blocks: 1, bytes };
    }

    /// The largest.
    pub fn holdings(&self) -> Vec<Holding> {
        let mut ways: Vec<_> = (0..).zip(&self.nodes).filter(|(_, (_, held))| held.blocks > 0).collect();
        ways.sort_by_key(|(_, (_, held))| Reverse(held.bytes));
        let holding = |(way, &(_, Lost { blocks, bytes })): (Way, &(Node, Lost))| {
            let (mut through, mut root) = (Vec::new(), None);
            self.backwards(way).for_each(|(_, node)| match node {
                Node::Link(_, link) => through.push(*link),
                Node::Root(it) => root = Some(it.clone()),
            });
            through.reverse();
            let Link::Blocks(stack) = through.pop()? else { return None };
            Some(Holding { stack, root: root?, through, blocks, bytes })
        };
        ways.into_iter().take(MOST_HOLDINGS).filter_map(holding).collect()
    }
}
