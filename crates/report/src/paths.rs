//! The merged call tree, in which all calls by one path share a node, and the callers and callees that follow from it.

use std::cmp::Reverse;
use std::io::{self, Read, Write};

use recording::Reader;
use recording::calls::{Decoder, Event, Leave};
use recording::filter::Pattern;
use rustc_hash::FxHashMap;
use text::{Ink, Palette, Table, count, duration, escape, indentation};

use crate::Contents;
use crate::gaps::{Bound, Bounds};
use crate::tail_calls::TailCallers;

const ROOT: usize = 0;

#[derive(Clone, Copy, Default)]
pub(crate) struct Sum {
    pub calls: u64,
    pub total_ns: u64,
    /// The end of some call was not seen.
    pub has_unseen_ends: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Node {
    pub parent: usize,
    pub function: u32,
    /// The function that made the calls, if that is not the parent's.
    tail_caller: Option<u32>,
    pub sum: Sum,
    pub self_ns: u64,
    /// The child that was entered last, which keeps most calls out of the shown.
    last_child: usize,
}

/// The root stands for no function. Every other node comes after its parent.
pub struct CallPaths {
    pub(crate) nodes: Vec<Node>,
    children: FxHashMap<(usize, u32, Option<u32>), usize>,
    tail_callers: TailCallers<usize>,
    /// The nodes of each thread's frames, and the time of its last event.
    threads: FxHashMap<u32, (Vec<usize>, u64)>,
}

/// A function's own figures, and those of each function next to it, the longest first.
pub(crate) struct Neighbours {
    pub function: u32,
    pub own: Sum,
    pub self_ns: u64,
    /// `None` for calls from no traced function.
    pub callers: Vec<(Option<u32>, Sum)>,
    pub callees: Vec<(Option<u32>, Sum)>,
}

impl CallPaths {
    pub fn read(input: impl Read) -> Result<(Contents, Self), recording::Error> {
        let (children, tail_callers, threads) = Default::default();
        let mut paths = Self { nodes: vec![Node::default()], children, tail_callers, threads };
        let contents = Contents::read_with(&mut Reader::new(input)?, |contents, chunk, _| {
            contents.add_calls(chunk)?;
            paths.add(Decoder::new(chunk)?)
        })?;
        paths.nodes.iter_mut().for_each(|node| node.sum.total_ns = node.self_ns);
        for place in (1..paths.nodes.len()).rev() {
            let Node { parent, sum, .. } = paths.nodes[place];
            paths.nodes[parent].sum.total_ns = paths.nodes[parent].sum.total_ns.saturating_add(sum.total_ns);
        }
        Ok((contents, paths))
    }

    fn add(&mut self, calls: Decoder<'_>) -> Result<(), recording::Error> {
        let thread = calls.thread;
        let (mut stack, mut last_ns) = self.threads.remove(&thread).unwrap_or_default();
        let decoded = calls.for_each(|time_ns, event| {
            let node = stack.last().copied().unwrap_or(ROOT);
            let Node { self_ns, sum, .. } = &mut self.nodes[node];
            *self_ns = self_ns.saturating_add(time_ns.saturating_sub(std::mem::replace(&mut last_ns, time_ns)));
            sum.has_unseen_ends |= event == Event::Leave(Leave::Inferred);
            match event {
                Event::Enter(function) => stack.push(self.enter(node, function, None, 1)),
                Event::Reopen(function) => stack.push(self.enter(node, function, None, 0)),
                Event::Replace(function) => {
                    stack.pop()?;
                    stack.push(self.tail_call(stack.last().copied().unwrap_or(ROOT), node, function));
                }
                Event::Leave(_) => _ = stack.pop()?,
                _ => {}
            }
            Some(())
        });
        if !stack.is_empty() {
            self.threads.insert(thread, (stack, last_ns));
        }
        decoded
    }

    fn tail_call(&mut self, below: usize, caller: usize, callee: u32) -> usize {
        let (nodes, function) = (&self.nodes, self.nodes[caller].function);
        let path =
            std::iter::successors(Some(below), |&node| Some(nodes[node].parent)).take_while(|&node| node != ROOT);
        match self.tail_callers.home(below, function, caller, || { path }.any(|node| nodes[node].function == function))
        {
            Some(home) => self.enter(home, callee, None, 1),
            None => self.enter(below, callee, Some(function), 1),
        }
    }

    fn enter(&mut self, parent: usize, function: u32, tail_caller: Option<u32>, calls: u64) -> usize {
        let mut child = self.nodes[parent].last_child;
        if child == ROOT || (self.nodes[child].function, self.nodes[child].tail_caller) != (function, tail_caller) {
            child = *self.children.entry((parent, function, tail_caller)).or_insert_with(|| {
                self.nodes.push(Node { parent, function, tail_caller, ..Node::default() });
                self.nodes.len() - 1
            });
            self.nodes[parent].last_child = child;
        }
        self.nodes[child].sum.calls += calls;
        child
    }

    /// Each node but the root with its depth from 0, parents first and longer siblings before shorter.
    pub(crate) fn in_order(&self) -> Vec<(usize, &Node)> {
        let mut by_parent: Vec<usize> = (1..self.nodes.len()).collect();
        by_parent.sort_by_key(|&place| (self.nodes[place].parent, self.nodes[place].sum.total_ns));
        let (mut ordered, mut pending) = (Vec::new(), vec![(0usize, ROOT)]);
        while let Some((level, place)) = pending.pop() {
            ordered.extend(level.checked_sub(1).map(|depth| (depth, &self.nodes[place])));
            let later = &by_parent[by_parent.partition_point(|&child| self.nodes[child].parent < place)..];
            let children = later.iter().take_while(|&&child| self.nodes[child].parent == place);
            pending.extend(children.map(|&child| (level + 1, child)));
        }
        ordered
    }

    /// For each function that matches, the longest first. Recursion counts once in each time.
    pub(crate) fn neighbours(&self, contents: &Contents, patterns: &[Pattern]) -> Vec<Neighbours> {
        let (mut own, mut edges) = (FxHashMap::<u32, (Sum, u64)>::default(), FxHashMap::<_, Sum>::default());
        let (mut path, mut open) = (Vec::new(), FxHashMap::<(Option<u32>, u32), u32>::default());
        let mut open_functions = vec![0u32; contents.functions.len()];
        for (depth, node) in self.in_order() {
            for left @ (_, function) in path.drain(depth..) {
                open.entry(left).and_modify(|frames| *frames -= 1);
                open_functions[function as usize] -= 1;
            }
            let edge = (node.tail_caller.or(path.last().map(|&(_, caller)| caller)), node.function);
            let add = |sum: &mut Sum, open: &mut u32| {
                sum.calls += node.sum.calls;
                sum.total_ns = sum.total_ns.saturating_add(if *open == 0 { node.sum.total_ns } else { 0 });
                sum.has_unseen_ends |= node.sum.has_unseen_ends;
                *open += 1;
            };
            let (sum, self_ns) = own.entry(node.function).or_default();
            *self_ns = self_ns.saturating_add(node.self_ns);
            add(sum, &mut open_functions[node.function as usize]);
            add(edges.entry(edge).or_default(), open.entry(edge).or_default());
            path.push(edge);
        }
        let is_chosen = |function: u32| {
            patterns.iter().any(|pattern| pattern.matches_function(&contents.functions[function as usize].name))
        };
        let chosen = own.into_iter().filter(|&(function, _)| is_chosen(function)).map(|(function, (own, self_ns))| {
            (function, Neighbours { function, own, self_ns, callers: Vec::new(), callees: Vec::new() })
        });
        let mut chosen: FxHashMap<_, _> = chosen.collect();
        let mut edges: Vec<_> = edges.into_iter().collect();
        edges.sort_by_key(|&(edge, sum)| (Reverse(sum.total_ns), edge));
        for ((caller, callee), sum) in edges {
            chosen.entry(callee).and_modify(|callee| callee.callers.push((caller, sum)));
            caller
                .and_then(|caller| chosen.get_mut(&caller))
                .into_iter()
                .for_each(|it| it.callees.push((Some(callee), sum)));
        }
        let mut chosen: Vec<_> = chosen.into_values().collect();
        chosen.sort_by_key(|neighbours| (Reverse(neighbours.own.total_ns), neighbours.function));
        chosen
    }

    /// With a limit, the nodes that took longest. Each has its parent among them.
    pub fn write_tree(
        &self,
        contents: &Contents,
        limit: usize,
        palette: Palette,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let mut rows: Vec<_> = self.in_order().into_iter().enumerate().collect();
        let hidden = rows.len().saturating_sub(limit);
        rows.sort_by_key(|(_, (_, node))| Reverse(node.sum.total_ns));
        rows.truncate(limit);
        rows.sort_by_key(|&(place, _)| place);
        let mut shown = Rows::new(contents, palette);
        shown.heading(out)?;
        for (_, (depth, node)) in rows {
            let (lead, bounds) = (indentation(depth).to_string(), contents.bounds_of(node.function));
            shown.row(node.sum, bounds, Some(node.self_ns), &lead, Some(node.function), out)?;
        }
        shown.table.rest(out, hidden, "")?;
        write!(out, "{}", Bound::legend(shown.marks))
    }

    pub fn write_neighbours(
        &self,
        contents: &Contents,
        patterns: &[Pattern],
        limit: usize,
        palette: Palette,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let mut shown = Rows::new(contents, palette);
        for (place, neighbours) in self.neighbours(contents, patterns).into_iter().enumerate() {
            if place == 0 { shown.heading(out) } else { writeln!(out) }?;
            let own = contents.bounds_of(neighbours.function);
            shown.row(neighbours.own, own, Some(neighbours.self_ns), "", Some(neighbours.function), out)?;
            for (relation, list) in [("  called by ", neighbours.callers), ("  calls ", neighbours.callees)] {
                for &(other, sum) in list.iter().take(limit) {
                    let bounds = other.map_or(own, |other| own.and(contents.bounds_of(other)));
                    shown.row(sum, bounds, None, relation, other, out)?;
                }
                shown.table.rest(out, list.len().saturating_sub(limit), "")?;
            }
        }
        write!(out, "{}", Bound::legend(shown.marks))
    }
}

struct Rows<'a> {
    table: Table,
    contents: &'a Contents,
    palette: Palette,
    /// Those that the rows so far have.
    marks: Vec<Bound>,
}

impl<'a> Rows<'a> {
    fn new(contents: &'a Contents, palette: Palette) -> Self {
        Self { table: Table::new([13, 10, 10], palette), contents, palette, marks: Vec::new() }
    }

    fn heading(&self, out: &mut dyn Write) -> io::Result<()> {
        self.table.heading(out, ["calls", "total", "self"], "function")
    }

    fn row(
        &mut self,
        sum: Sum,
        bounds: Bounds,
        self_ns: Option<u64>,
        lead: &str,
        function: Option<u32>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let bounds = bounds.with_unseen_ends(sum.has_unseen_ends);
        self.marks.extend([bounds.calls, bounds.time]);
        let time = |time_ns| format!("{}{}", bounds.time, duration(time_ns));
        let calls = format!("{}{}", bounds.calls, count(sum.calls));
        let cells = [calls, time(sum.total_ns), self_ns.map(time).unwrap_or_default()];
        let Some(function) = function.map(|function| &self.contents.functions[function as usize]) else {
            return self.table.row(out, cells, format_args!("{lead}no traced function"));
        };
        let place =
            self.contents.place_of(function).map(|place| format!("  {}", self.palette.paint(Ink::Faint, place)));
        self.table.row(out, cells, format_args!("{lead}{}{}", escape(&function.name), place.unwrap_or_default()))
    }
}
