//! Serves a module that is too large for one branch to cross.
//!
//! ```text
//!   island │ direct ……………………… │ by hops …… │ none │ …… by hops │ ……………… direct │ data │ island
//!          └─ what its `b` reaches ─┘                            └─ what its `b` reaches ─┘
//! ```
//!
//! Beyond an island's reach, a landing goes to a *hop*: a second `b`, in spare padding. The way back from there is a veneer in the
//! stub, through a register whose value is not needed.

use std::collections::BTreeSet;
use std::ops::Range;

use model::ModuleAddress;
use rustc_hash::FxHashSet;

use super::registers::{Set, Uses, general};
use super::word::{Control, Register, Text, successors};
use super::{Aarch64, BRANCH_REACH, WORD};
use crate::arch::Isa;
use crate::code::Code;
use crate::layout::{Islands, Layout};
use crate::listing::{Index, Listing, NONE, Offset, mark};

const MEGABYTE: u64 = 1 << 20;
/// For what else may be mapped between a module and its island.
const SLACK: u64 = 16 * MEGABYTE;
/// What the engine adds to an island, and the lowest addresses, which cannot be mapped.
const BESIDE_STUBS: u64 = MEGABYTE + (128 << 10);
/// About what a site takes in an island, with its record in the journal.
const BYTES_A_SITE: u64 = 56;
/// An island that takes more than this would leave its branches little to reach.
const LARGEST_ROOM: u64 = BRANCH_REACH * 3 / 4;
/// A register that may be read further on than this counts as needed.
const LOOK_AHEAD: usize = 64;
/// x0 to x17. Unwinders may want the others.
const CANDIDATES: Set = (1 << 18) - 1;
/// A linker's veneer may change these, so no caller or callee counts on them.
const LOST_AT_CALLS: Set = general(16) | general(17);

/// `sites` are sorted. `quick` is what their quick forms would add.
pub(super) fn islands(code: &Code<'_>, listing: &Listing, sites: &[Index], quick: u64) -> Islands {
    let (extent, Range { start: low, end: high }) = (code.extent(), code.memory.clone());
    let room = |size: u64| (SLACK + size / MEGABYTE * MEGABYTE).min(LARGEST_ROOM);
    // Below a program with a fixed address there is nothing else, but little space.
    let below = |size| match code.position_independent || low.0 >= room(size) + MEGABYTE {
        true => low.0.saturating_add(Aarch64::REACH - room(size)),
        false if low.0 >= size + BESIDE_STUBS => Aarch64::REACH,
        false => 0,
    };
    let above = |size| high.0.saturating_sub(Aarch64::REACH - room(size));
    let size = |count: usize| BYTES_A_SITE * count as u64;
    let windows = |lower, upper| [0..below(lower), above(upper)..u64::MAX];
    let plain = size(sites.len());
    // An island above a program is in the way of its heap, which is worse than slower sites.
    for (upper_from, size) in [(NONE, plain + quick), (NONE, plain), (0, plain + quick), (0, plain)] {
        let reached = windows(size, size);
        let is_enough = match upper_from {
            NONE => extent.end.0 <= reached[0].end,
            _ => extent.start.0 >= reached[1].start || (size == plain && reached[0].is_empty()),
        };
        if is_enough && (size == plain || room(size) < LARGEST_ROOM) {
            return Islands { upper_from, reached, has_room_for_quick: size > plain };
        }
    }
    let all = windows(plain, plain);
    // No function is split, since its branches may have to lead from stub to stub.
    let middle = listing.first_from(ModuleAddress(all[0].end.midpoint(all[1].start)));
    let upper_from = (middle..listing.len()).find(|&index| listing[index].has(mark::ENTRY)).unwrap_or(NONE);
    let lower = sites.partition_point(|&site| site < upper_from);
    Islands { upper_from, reached: windows(size(lower), size(sites.len() - lower)), has_room_for_quick: false }
}

/// The words of padding that an island reaches.
#[derive(Default)]
pub(super) struct Padding([BTreeSet<Offset>; 2]);

impl Padding {
    pub fn new(layout: &Layout<'_>, spare: &[Range<Offset>]) -> Self {
        let (listing, mut padding) = (layout.listing, Self::default());
        let is_direct = |index: Index| layout.reaches(index, listing.address(index));
        let edges = [1, layout.islands.upper_from, layout.islands.upper_from.saturating_add(1), listing.len()];
        if edges.into_iter().filter_map(|edge| edge.checked_sub(1)).filter(|&it| it < listing.len()).all(is_direct) {
            return padding;
        }
        for offset in spare.iter().flat_map(|row| row.clone().step_by(WORD as usize)) {
            let address = listing.base + offset.into();
            if let Some(index) = listing.at(address).filter(|&index| is_direct(index)) {
                padding.0[usize::from(layout.is_upper(index))].insert(offset);
            }
        }
        padding
    }

    /// Takes the word that is furthest from a landing, since those nearer serve landings further out.
    pub fn take(&mut self, is_upper: bool, landing: Offset) -> Option<Offset> {
        let (words, reach) = (&mut self.0[usize::from(is_upper)], (BRANCH_REACH - WORD) as Offset);
        let mut within = words.range(landing.saturating_sub(reach)..=landing + reach);
        let word = *if is_upper { within.next_back() } else { within.next() }?;
        words.take(&word)
    }

    pub fn give_back(&mut self, is_upper: bool, word: Offset) {
        self.0[usize::from(is_upper)].insert(word);
    }
}

/// A register that the code from `start` on overwrites before it reads it, on every path.
fn free_register(code: &Code<'_>, start: ModuleAddress) -> Option<Register> {
    // Each path with the registers that it has not yet written.
    let (mut pending, mut seen, mut free) = (vec![(start, CANDIDATES)], FxHashSet::default(), CANDIDATES);
    while let Some((address, open)) = pending.pop() {
        let (word, open) = (code.word(address), open & free);
        if open == 0 || !seen.insert((address, open)) {
            continue;
        }
        let Uses { reads, writes } = Uses::of(word);
        free &= !(reads & open);
        let open = open & !writes;
        match word.control() {
            Control::Call(_) | Control::Return => free &= !(open & !LOST_AT_CALLS),
            Control::Next | Control::SystemCall | Control::Jump(_) | Control::Branch(..) if seen.len() < LOOK_AHEAD => {
                pending.extend(successors(address, word).map(|next| (next, open)))
            }
            _ => free &= !open,
        }
    }
    free.checked_ilog2().map(|register| register as Register)
}

/// The register for a veneer that takes the place of the branch at `from`, which leads to `to`.
pub(super) fn free_register_for(code: &Code<'_>, from: ModuleAddress, to: ModuleAddress) -> Option<Register> {
    let is_call = code.word(from).control() == Control::Call(to - from) && to != from;
    free_register(code, to).or(is_call.then_some(17))
}
