//! The merged call tree, in which all calls by one path share a node, and the callers and callees that follow from it.

use std::cmp::Reverse;
use std::io::{self, Read, Write};

use recording::Reader;
use recording::calls::{Decoder, Event, Leave};
use recording::filter::Pattern;
use rustc_hash::FxHashMap;

use crate::Contents;
use crate::text::{Ink, Palette, count, duration, harmless, indentation};

const ROOT: usize = 0;

#[derive(Clone, Copy, Default)]
pub(crate) struct Sum {
    pub calls: u64,
    pub total_ns: u64,
    /// The end of some call was not seen.
    pub is_bound: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Node {
    pub parent: usize,
    pub function: u32,
    pub sum: Sum,
    pub self_ns: u64,
    /// The child that was entered last, which keeps most calls out of the table.
    last_child: usize,
}

/// The root stands for no function. Every other node comes after its parent.
pub struct CallPaths {
    pub(crate) nodes: Vec<Node>,
    children: FxHashMap<(usize, u32), usize>,
    /// Each thread's node, and the time of its last event.
    threads: FxHashMap<u32, (usize, u64)>,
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
        let mut paths =
            Self { nodes: vec![Node::default()], children: Default::default(), threads: Default::default() };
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
        let (mut node, mut last_ns) = self.threads.remove(&thread).unwrap_or_default();
        let decoded = calls.for_each(|time_ns, event| {
            let Node { parent, self_ns, sum, .. } = &mut self.nodes[node];
            *self_ns = self_ns.saturating_add(time_ns.saturating_sub(std::mem::replace(&mut last_ns, time_ns)));
            sum.is_bound |= event == Event::Leave(Leave::Inferred);
            node = match (event, *parent) {
                (Event::Enter(function), _) => self.enter(node, function, 1),
                (Event::Reopen(function), _) => self.enter(node, function, 0),
                (Event::Replace(function), parent) => self.enter(parent, function, 1),
                (Event::Leave(_), parent) => parent,
                _ => node,
            };
            Some(())
        });
        if node != ROOT {
            self.threads.insert(thread, (node, last_ns));
        }
        decoded
    }

    fn enter(&mut self, parent: usize, function: u32, calls: u64) -> usize {
        let mut child = self.nodes[parent].last_child;
        if child == ROOT || self.nodes[child].function != function {
            child = *self.children.entry((parent, function)).or_insert_with(|| {
                self.nodes.push(Node { parent, function, ..Node::default() });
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
            let edge = (path.last().map(|&(_, caller)| caller), node.function);
            let add = |sum: &mut Sum, open: &mut u32| {
                sum.calls += node.sum.calls;
                sum.total_ns = sum.total_ns.saturating_add(if *open == 0 { node.sum.total_ns } else { 0 });
                sum.is_bound |= node.sum.is_bound;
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
        let table = Table { contents, palette };
        table.heading(out)?;
        for (_, (depth, node)) in rows {
            table.row(node.sum, Some(node.self_ns), &indentation(depth).to_string(), Some(node.function), out)?;
        }
        if hidden > 0 {
            writeln!(out, "{:>13}  and {} more", "…", count(hidden as u64))?;
        }
        Ok(())
    }

    pub fn write_neighbours(
        &self,
        contents: &Contents,
        patterns: &[Pattern],
        limit: usize,
        palette: Palette,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let table = Table { contents, palette };
        for (place, neighbours) in self.neighbours(contents, patterns).into_iter().enumerate() {
            if place == 0 { table.heading(out) } else { writeln!(out) }?;
            table.row(neighbours.own, Some(neighbours.self_ns), "", Some(neighbours.function), out)?;
            for (relation, list) in [("  called by ", neighbours.callers), ("  calls ", neighbours.callees)] {
                list.iter().take(limit).try_for_each(|&(other, sum)| table.row(sum, None, relation, other, out))?;
                if list.len() > limit {
                    writeln!(out, "{:>13}  and {} more", "…", count((list.len() - limit) as u64))?;
                }
            }
        }
        Ok(())
    }
}

struct Table<'a> {
    contents: &'a Contents,
    palette: Palette,
}

impl Table<'_> {
    fn heading(&self, out: &mut dyn Write) -> io::Result<()> {
        let columns = format_args!("{:>13} {:>10} {:>10}  function", "calls", "total", "self");
        writeln!(out, "{}", self.palette.paint(Ink::Heading, columns))
    }

    fn row(
        &self,
        sum: Sum,
        self_ns: Option<u64>,
        lead: &str,
        function: Option<u32>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let time = |time_ns| format!("{}{}", if sum.is_bound { "≤" } else { "" }, duration(time_ns));
        let calls = self.contents.calls_text(function, sum.calls);
        write!(out, "{calls:>13} {:>10} {:>10}  {lead}", time(sum.total_ns), self_ns.map(time).unwrap_or_default())?;
        let Some(function) = function.map(|function| &self.contents.functions[function as usize]) else {
            return writeln!(out, "no traced function");
        };
        let place =
            self.contents.place_of(function).map(|place| format!("  {}", self.palette.paint(Ink::Faint, place)));
        writeln!(out, "{}{}", harmless(&function.name), place.unwrap_or_default())
    }
}
