//! The chain of processes that decided the wall time.
//!
//! A recording does not say who waited for whom. Going back from a process's end, it is taken to have waited for
//! the child that ended last, before that for the one that ended last before this one started, and so on.

use rustc_hash::FxHashMap;
use text::counted;

use super::model::{Node, Processes};

/// A link shorter than this part of the run is folded with its short neighbours.
const SMALLEST_PART: u64 = 100;
/// Children that end within this part of the last one's life end together, as the stages of a pipeline do.
const TOGETHER_PART: u64 = 50;
/// No pipeline is longer, and it bounds the search among thousands that end at once.
const MOST_TOGETHER: usize = 16;

/// The children that a process waited for, in order of time.
fn awaited(nodes: &[Node], parent: &Node) -> Vec<usize> {
    let mut children = parent.children.clone();
    children.sort_by_key(|&child| nodes[child].end_ns);
    let (mut links, mut until_ns) = (Vec::new(), parent.end_ns);
    while let Some(last) = children.pop() {
        let Node { end_ns, figures, still_running, .. } = &nodes[last];
        if *end_ns > until_ns || *still_running {
            continue;
        }
        // Of those, the one that worked most held up the others.
        let slack_ns = figures.wall.value / TOGETHER_PART;
        let together =
            children.iter().rev().take(MOST_TOGETHER).take_while(|&&other| end_ns - nodes[other].end_ns <= slack_ns);
        let is_busier = |other: &&usize| nodes[**other].figures.inclusive.value / 2 > figures.inclusive.value;
        let is_as_long = |other: &&usize| nodes[**other].figures.start_ns <= figures.start_ns.saturating_add(slack_ns);
        let busiest =
            together.filter(is_busier).filter(is_as_long).max_by_key(|&&other| nodes[other].figures.inclusive.value);
        let link = busiest.copied().unwrap_or(last);
        children
            .iter()
            .rposition(|&child| child == link && link != last)
            .into_iter()
            .for_each(|at| _ = children.remove(at));
        until_ns = nodes[link].figures.start_ns;
        links.push(link);
    }
    links.reverse();
    links
}

/// One process of the chain, or several short ones in a row.
pub struct Link {
    pub depth: usize,
    pub start_ns: u64,
    pub wall_ns: u64,
    /// The part of that which no link below it covers.
    pub own_ns: u64,
    pub label: String,
}

impl Processes {
    /// Parents first. It is empty if the command has no record.
    pub fn chain(&self, unfolded: bool) -> Vec<Link> {
        let Some(root) = self.command() else { return Vec::new() };
        let (nodes, whole_ns, mut chain) = (&self.nodes, root.figures.wall.value, Vec::new());
        let wall_of =
            |links: &[usize]| links.iter().map(|&link| nodes[link].figures.wall.value).fold(0, u64::saturating_add);
        let is_short = |link: usize| !unfolded && nodes[link].figures.wall.value < whole_ns / SMALLEST_PART;
        let mut to_come = vec![(0, vec![0])];
        while let Some((depth, links)) = to_come.pop() {
            let (first, wall_ns) = (&nodes[links[0]], wall_of(&links));
            let below = if is_short(links[0]) { Vec::new() } else { awaited(nodes, first) };
            let own_ns = wall_ns.saturating_sub(wall_of(&below));
            let label = if links.len() == 1 { first.label() } else { short_ones(self, &links) };
            chain.push(Link { depth, start_ns: first.figures.start_ns, wall_ns, own_ns, label });
            let groups = below.chunk_by(|&one, &next| is_short(one) && is_short(next));
            to_come.extend(groups.rev().map(|links| (depth + 1, links.to_vec())));
        }
        chain
    }
}

fn short_ones(processes: &Processes, links: &[usize]) -> String {
    let mut times: FxHashMap<usize, u64> = FxHashMap::default();
    for node in links.iter().map(|&link| &processes.nodes[link]) {
        let time = times.entry(node.main_stage().program).or_default();
        *time = time.saturating_add(node.figures.wall.value);
    }
    let longest = times.iter().max_by_key(|&(program, time)| (time, program)).map_or(0, |(&program, _)| program);
    let extent = if times.len() == 1 { "all" } else { "chiefly" };
    format!("{} in a row, {extent} {}", counted(links.len() as u64, "short process"), processes.program_names[longest])
}
