//! The calling-context tree: stacks that share their callers, each with its own weights.

mod frames;
mod weights;

use std::convert::Infallible;

use recording::Measures;
use rustc_hash::FxHashMap;

pub use self::frames::{Detail, Frame, Frames, Ownership};
pub use self::weights::Weights;
use self::weights::add;

pub const ROOT: u32 = 0;

#[derive(Clone, Copy)]
pub struct Node {
    /// It comes before its children.
    pub parent: u32,
    pub frame: u32,
    /// The frame that made its calls. That is its parent's, except for a tail call that has no home.
    pub caller: u32,
}

#[derive(Clone, Copy)]
pub enum Visit {
    Enter(u32),
    Leave(u32),
}

const RECENT_BITS: u32 = 12;

pub struct Tree {
    pub measures: Measures,
    pub nodes: Vec<Node>,
    /// A row of `width` weights for each node.
    own: Vec<u64>,
    width: usize,
    /// By parent, frame and caller.
    children: FxHashMap<(u32, u32, u32), u32>,
    /// The children that were asked for last, each after its parent and frame. They keep most calls out of that table.
    recent: Vec<(u64, u32)>,
    /// By the node of the frame below and the frame that makes tail calls.
    homes: FxHashMap<(u32, u32), Option<u32>>,
}

/// Each node's weights, with those of all below it.
pub struct Sums {
    weights: Vec<u64>,
    width: usize,
}

impl Sums {
    pub fn of(&self, node: u32) -> &[u64] {
        &self.weights[node as usize * self.width..][..self.width]
    }
}

impl Tree {
    /// As many nodes as are held if the tree is only summed up. They stay in the processor's cache.
    pub const SMALL: usize = 50_000;
    /// As many nodes as an export holds at once. They take about 70 MB.
    pub const LARGE: usize = 900_000;
    /// Formats that spell out each stack would grow with the square of a recursion's depth.
    pub const DEEPEST: u32 = 1000;

    pub fn new(measures: &Measures) -> Self {
        let nodes = vec![Node { parent: ROOT, frame: Frames::ALL, caller: Frames::ALL }];
        let (width, (children, homes)) = (measures.width(), Default::default());
        Self { measures: measures.clone(), nodes, own: vec![0; width], width, children, recent: Vec::new(), homes }
    }

    #[inline(always)]
    pub fn child(&mut self, parent: u32, frame: u32) -> u32 {
        let key = u64::from(parent) << 32 | u64::from(frame);
        let place = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS)) as usize;
        match self.recent.get(place) {
            Some(&(known, child)) if known == key => child,
            _ => self.look_up_child(parent, frame, place),
        }
    }

    #[inline(never)]
    fn look_up_child(&mut self, parent: u32, frame: u32, place: usize) -> u32 {
        let child = self.child_called_by(parent, frame, self.frame(parent));
        self.recent.resize(1 << RECENT_BITS, (u64::MAX, ROOT));
        self.recent[place] = (u64::from(parent) << 32 | u64::from(frame), child);
        child
    }

    #[inline]
    fn child_called_by(&mut self, parent: u32, frame: u32, caller: u32) -> u32 {
        *self.children.entry((parent, frame, caller)).or_insert_with(|| {
            self.nodes.push(Node { parent, frame, caller });
            self.own.resize(self.nodes.len() * self.width, 0);
            self.nodes.len() as u32 - 1
        })
    }

    /// The node of a tail call to which `caller` has given its frame, which was on top of `below`.
    ///
    /// In a chain such as `even → odd → even → odd → …`, a recording gives the innermost frame to the next function once
    /// its own function is open lower down. As siblings, those calls would look like calls by the frame below them, which
    /// never made them. Nested, a chain would be as deep as it is long. So each goes under the first node that its true
    /// caller had above that frame, its *home*:
    ///
    /// ```text
    ///      1  even
    ///      1    odd          the frame below
    ///      1      even       all later calls by `even` go under this node
    /// 49,999        odd      and those by `odd` under this one
    /// 49,999          even
    /// ```
    ///
    /// Every function that this adds to a path is open lower down, so no total changes. If a filter has dropped the
    /// caller's lower frame, there is no home, since the callee's time would then count for the caller.
    pub(crate) fn tail_call(&mut self, below: u32, caller: u32, frame: u32) -> u32 {
        let key @ (_, caller_frame) = (below, self.frame(caller));
        let home = self.homes.get(&key).copied().unwrap_or_else(|| {
            let home = self.stack(below).any(|node| self.frame(node) == caller_frame).then_some(caller);
            *self.homes.entry(key).or_insert(home)
        });
        self.child_called_by(home.unwrap_or(below), frame, caller_frame)
    }

    /// Leaves only the `open` nodes, their callers and their homes, without weights, and gives them their new numbers.
    pub(crate) fn begin_anew<'a>(&mut self, open: impl Iterator<Item = &'a mut u32>) {
        let (nodes, homes) = (self.nodes.split_off(1), std::mem::take(&mut self.homes));
        self.recent.clear();
        self.children.clear();
        self.own.truncate(self.width);
        self.own.fill(0);
        let mut copies = FxHashMap::from_iter([(ROOT, ROOT)]);
        let mut copy = |copies: &mut FxHashMap<u32, u32>, node: u32| {
            let parent = |&node: &u32| nodes.get((node as usize).checked_sub(1)?).map(|node| node.parent);
            let callers = std::iter::successors(Some(node), parent);
            for node in callers.take_while(|node| !copies.contains_key(node)).collect::<Vec<_>>().into_iter().rev() {
                let Node { parent, frame, caller, .. } = nodes[node as usize - 1];
                copies.insert(node, self.child_called_by(copies[&parent], frame, caller));
            }
            copies[&node]
        };
        open.for_each(|node| *node = copy(&mut copies, *node));
        let homes = homes.into_iter().filter_map(|((below, frame), home)| Some(((*copies.get(&below)?, frame), home)));
        let homes: Vec<_> = homes.collect();
        self.homes = homes.into_iter().map(|(key, home)| (key, home.map(|home| copy(&mut copies, home)))).collect();
    }

    #[inline(always)]
    pub fn frame(&self, node: u32) -> u32 {
        self.nodes[node as usize].frame
    }

    pub fn own(&self, node: u32) -> &[u64] {
        &self.own[node as usize * self.width..][..self.width]
    }

    pub(crate) fn own_mut(&mut self, node: u32) -> &mut [u64] {
        &mut self.own[node as usize * self.width..][..self.width]
    }

    /// For a tree of calls: a stretch of the node's own time. One of no length has had no site of its own.
    #[inline(always)]
    pub(crate) fn add_stretch(&mut self, node: u32, time_ns: u64) {
        self.add_one(node, Measures::TIME, time_ns);
        self.add_one(node, Measures::NET, u64::from(time_ns > 0));
    }

    pub fn add(&mut self, node: u32, weights: &[u64]) {
        add(&mut self.own[node as usize * self.width..][..self.width], weights);
    }

    /// For a tree with `Measures::of_calls`.
    #[inline(always)]
    pub(crate) fn add_one(&mut self, node: u32, index: usize, weight: u64) {
        const WIDTH: usize = Measures::INFERRED_ENDS + 1;
        let sum = &mut self.own[node as usize * WIDTH + index];
        *sum = sum.saturating_add(weight);
    }

    pub fn sums(&self) -> Sums {
        let (mut weights, width) = (self.own.clone(), self.width);
        for (node, &Node { parent, .. }) in self.nodes.iter().enumerate().skip(1).rev() {
            let (earlier, later) = weights.split_at_mut(node * width);
            add(&mut earlier[parent as usize * width..][..width], later);
        }
        Sums { weights, width }
    }

    /// A node and its callers, without the root.
    pub fn stack(&self, node: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(node), |&node| Some(self.nodes[node as usize].parent))
            .take_while(|&node| node != ROOT)
    }

    /// Visits every node, depth first and without recursion.
    pub fn try_walk<E>(&self, mut visit: impl FnMut(Visit) -> Result<(), E>) -> Result<(), E> {
        let (mut first_child, mut next_sibling) = (vec![ROOT; self.nodes.len()], vec![ROOT; self.nodes.len()]);
        for (node, &Node { parent, .. }) in self.nodes.iter().enumerate().skip(1).rev() {
            next_sibling[node] = std::mem::replace(&mut first_child[parent as usize], node as u32);
        }
        let mut step = Visit::Enter(ROOT);
        loop {
            visit(step)?;
            step = match step {
                Visit::Enter(node) if first_child[node as usize] == ROOT => Visit::Leave(node),
                Visit::Enter(node) => Visit::Enter(first_child[node as usize]),
                Visit::Leave(ROOT) => return Ok(()),
                Visit::Leave(node) if next_sibling[node as usize] == ROOT => {
                    Visit::Leave(self.nodes[node as usize].parent)
                }
                Visit::Leave(node) => Visit::Enter(next_sibling[node as usize]),
            };
        }
    }

    pub fn walk(&self, mut visit: impl FnMut(Visit)) {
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
        for (node, &Node { parent, frame, .. }) in (0..).zip(&other.nodes).skip(1) {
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
        let (sums, measures) = (self.sums(), self.measures.list.len());
        let share = |node| {
            let parts = sums.of(node).iter().zip(sums.of(ROOT)).take(measures);
            parts.map(|(&sum, &whole)| sum as f64 / whole.max(1) as f64).fold(0.0, f64::max)
        };
        let shares: Vec<_> = (0..self.nodes.len() as u32).map(share).collect();
        drop(sums);
        let least = *shares.clone().select_nth_unstable_by(most / 2, |one, other| other.total_cmp(one)).1;
        let (mut pruned, mut places) = (Self::new(&self.measures), vec![ROOT]);
        pruned.add(ROOT, self.own(ROOT));
        for (node, &Node { parent, frame, .. }) in self.nodes.iter().enumerate().skip(1) {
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
