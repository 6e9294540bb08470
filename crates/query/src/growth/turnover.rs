//! Finds the stacks whose new blocks only take the place of those from before an attach, as a full cache's do.
//!
//! Nothing is known of an older block but where it was freed. So those frees are matched, by their number, with the gains of
//! the stacks that have most callers in common with them. Resident memory tells whether the sizes match too.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Grower;
use crate::contents::Contents;

/// Two counts match if the smaller is at least this part of the larger.
const ALIKE: f64 = 0.7;
/// Fewer blocks than this may match by chance.
const FEW: u64 = 4;
/// Allocators take and give back memory in pieces, so a smaller difference in resident memory says nothing.
const SLACK_BYTES: f64 = 256e3;

/// A function under its callers, with all that is still unmatched under it.
#[derive(Default)]
struct Node {
    parent: usize,
    frees: u64,
    gainers: Vec<Gainer>,
}

struct Gainer {
    stack: u32,
    blocks: u64,
    /// How often it has been given an older block's address, which settles a tie.
    reuses: u64,
}

pub(super) fn replacing(contents: &Contents, growers: &[Grower]) -> FxHashSet<u32> {
    let (sums, mut replacing) = (&contents.heap.history.sums, FxHashSet::default());
    let (mut nodes, mut children) = (vec![Node::default()], FxHashMap::default());
    let mut node_of = |nodes: &mut Vec<Node>, stack: u32| {
        let lines: Vec<_> = contents.stacks.lines(stack).collect();
        lines.into_iter().rev().fold(0, |parent, line| {
            let fresh = || (nodes.push(Node { parent, ..Node::default() }), nodes.len() - 1).1;
            *children.entry((parent, line.name())).or_insert_with(fresh)
        })
    };
    for (&stack, sums) in sums.iter().filter(|(_, sums)| sums.turnover.frees > 0) {
        let node = node_of(&mut nodes, stack);
        nodes[node].frees = nodes[node].frees.saturating_add(sums.turnover.frees);
    }
    if nodes.iter().all(|node| node.frees == 0) {
        return replacing;
    }
    for &Grower { stack, .. } in growers.iter().filter(|it| it.growth > 0 && sums[&it.stack].blocks >= FEW as i64) {
        let (node, sums) = (node_of(&mut nodes, stack), sums[&stack]);
        nodes[node].gainers.push(Gainer { stack, blocks: sums.blocks as u64, reuses: sums.turnover.reuses });
    }
    let is_alike = |one: u64, other: u64| one.min(other) as f64 >= ALIKE * one.max(other) as f64;
    while let Some(Node { parent, mut frees, mut gainers }) = nodes.pop() {
        gainers.sort_by_key(|it| {
            (Reverse(it.reuses.min(it.blocks).saturating_mul(4).checked_div(it.blocks)), Reverse(it.blocks), it.stack)
        });
        let all = gainers.iter().map(|gainer| gainer.blocks).fold(0, u64::saturating_add);
        let is_all = is_alike(frees, all);
        let is_matched = |gainer: &mut Gainer| {
            let has_places = frees as f64 >= ALIKE * gainer.blocks as f64
                && is_alike(gainer.reuses.min(gainer.blocks), gainer.blocks);
            let is_matched = is_all || is_alike(frees, gainer.blocks) || has_places;
            frees = frees.saturating_sub(if is_matched { gainer.blocks } else { 0 });
            is_matched
        };
        replacing.extend(gainers.extract_if(.., is_matched).map(|gainer| gainer.stack));
        if let Some(parent) = nodes.get_mut(parent) {
            parent.frees = parent.frees.saturating_add(frees);
            parent.gainers.append(&mut gainers);
        }
    }
    drop_unfounded(&mut replacing, contents, growers);
    replacing
}

/// Older blocks count as the allocator's `free` memory, which so falls as new ones take their place. It does not if the new
/// ones are far larger. The largest of `growers` comes first.
fn drop_unfounded(replacing: &mut FxHashSet<u32>, contents: &Contents, growers: &[Grower]) {
    let history = &contents.heap.history;
    let Some((first, last)) = history.residents.first().zip(history.residents.last()) else { return };
    let length = |from_ns, to_ns| history.running_ns(to_ns).saturating_sub(history.running_ns(from_ns)) as f64;
    let measured_part = length(first.time_ns, last.time_ns) / length(history.start_ns(), history.end_ns()).max(1.0);
    // A child that is forked for a while brings its own.
    let least_free = history.residents.iter().map(|resident| resident.free).min().unwrap_or(0);
    let most = 2.0 * first.free.saturating_sub(least_free) as f64 + SLACK_BYTES;
    let claimants: Vec<_> = growers.iter().filter(|grower| replacing.contains(&grower.stack)).collect();
    let mut claimed: f64 = claimants.iter().map(|grower| grower.growth as f64).sum();
    for grower in claimants {
        let sums = history.sums[&grower.stack];
        if claimed * measured_part > most && (sums.turnover.reuses as f64) < ALIKE * sums.blocks as f64 {
            replacing.remove(&grower.stack);
            claimed -= grower.growth as f64;
        }
    }
}
