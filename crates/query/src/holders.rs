//! Who holds the blocks that are still reachable: the way to them from a root, by the lines that the blocks are charged to.

use std::cmp::Reverse;

use recording::heap::{Link, Root};
use rustc_hash::FxHashMap;

use crate::contents::{Contents, Line};
use crate::samples::key;

/// Less than one in so many of its bytes say nothing of a growth.
const TELLING_PART: u64 = 10;

/// Blocks on the way.
#[derive(Clone, Copy)]
pub enum Stop<'a> {
    From(Line<'a>),
    /// From before an attach.
    Older,
    /// Some that are left out.
    Others,
}

pub struct Holder<'a> {
    pub line: Option<Line<'a>>,
    pub root: &'a Root,
    /// From the root on.
    pub through: Vec<Stop<'a>>,
    pub blocks: u64,
    pub bytes: u64,
    /// Each with its bytes. The largest comes first.
    pub stacks: Vec<(u32, u64)>,
}

impl Holder<'_> {
    fn bytes_of(&self, stack: u32) -> u64 {
        let own = self.stacks.iter().filter(|(known, _)| *known == stack);
        own.map(|(_, bytes)| *bytes).fold(0, u64::saturating_add)
    }
}

pub enum Whereabouts<'a> {
    Held(&'a Holder<'a>),
    /// So many bytes.
    Lost(u64),
}

/// What has become of most that a stack has gained, if a scan has told of enough of it.
pub fn whereabouts<'a>(
    contents: &Contents,
    holders: &'a [Holder<'a>],
    stack: u32,
    growth: i64,
) -> Option<Whereabouts<'a>> {
    let lost = contents.start.measures.weight("lost_bytes", contents.stacks.weights(stack));
    let held = holders.iter().rev().map(|holder| (holder.bytes_of(stack), Whereabouts::Held(holder)));
    let (bytes, most) = held.chain([(lost, Whereabouts::Lost(lost))]).max_by_key(|(bytes, _)| *bytes)?;
    (bytes > growth.max(0) as u64 / TELLING_PART).then_some(most)
}

/// The largest comes first.
pub fn holders(contents: &Contents) -> Vec<Holder<'_>> {
    let (lines, mut holders) = (contents.charged_lines(), FxHashMap::default());
    let key_of = |stop: &Stop<'_>| match *stop {
        Stop::From(line) => Ok((line.name().to_owned(), line.source().1)),
        other => Err(matches!(other, Stop::Older)),
    };
    for holding in &contents.heap.scans.holdings {
        let (line, mut through) = (lines[holding.stack as usize], Vec::new());
        let stops = holding.through.iter().map(|link| match *link {
            Link::Blocks(stack) => lines[stack as usize].map_or(Stop::Others, Stop::From),
            Link::Older => Stop::Older,
            Link::Others => Stop::Others,
        });
        // Many stacks may be charged to one line, so a way can come back to it.
        for stop in stops.chain([line.map_or(Stop::Others, Stop::From)]) {
            through.truncate(through.iter().position(|known| key_of(known) == key_of(&stop)).unwrap_or(usize::MAX));
            through.push(stop);
        }
        through.pop();
        let way: Vec<_> = through.iter().map(key_of).collect();
        let fresh = || Holder { line, root: &holding.root, through, blocks: 0, bytes: 0, stacks: Vec::new() };
        let holder = holders.entry((line.map(key), &holding.root, way)).or_insert_with(fresh);
        (holder.blocks, holder.bytes) =
            (holder.blocks.saturating_add(holding.blocks), holder.bytes.saturating_add(holding.bytes));
        holder.stacks.push((holding.stack, holding.bytes));
    }
    let mut holders: Vec<_> = holders.into_values().collect();
    holders.sort_by_key(|holder| (Reverse(holder.bytes), holder.stacks[0].0, holder.root, holder.through.len()));
    holders
}
