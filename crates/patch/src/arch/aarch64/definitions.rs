//! Follows a register back to the instructions that have set it.

use rustc_hash::FxHashSet;

use super::registers::{SCRATCH, Uses, general};
use super::word::{Register, Word, listed};
use crate::listing::{Disassembly, Flow, Index, mark};

const MOST_INSTRUCTIONS: usize = 4096;
const MOST_ADDITIONS: usize = 16;

#[derive(Default)]
pub(super) struct Definitions {
    pub found: Vec<(Index, Word)>,
    /// The value may also be an argument, or come by a way that is not seen.
    pub is_open: bool,
    /// It may be what a call has returned.
    pub is_result: bool,
}

impl Definitions {
    /// Those of the value that `user` finds in `register`. A `mov` between registers is looked through.
    pub fn of(module: Disassembly<'_>, user: Index, register: Register) -> Self {
        let (listing, mut definitions) = (module.listing, Self::default());
        let (mut pending, mut seen) = (vec![(user, register)], FxHashSet::default());
        while let Some((index, register)) = pending.pop() {
            if seen.len() > MOST_INSTRUCTIONS || listing[index].has(mark::ENTRY) {
                definitions.is_open = true;
                continue;
            }
            let above = listing.before(index).filter(|&above| listing[above].falls_through());
            let mut ways = above.into_iter().chain(listing.sources(index)).peekable();
            // Padding after a jump leads to a label, but nothing leads to it.
            let is_dead_end = ways.peek().is_none() && listing[index].flow != Flow::Padding;
            definitions.is_open |= is_dead_end || listing[index].has(mark::PINNED);
            for earlier in ways.filter(|&earlier| seen.insert((earlier, register))) {
                let word = listed(module, earlier);
                if Uses::of(word).writes & general(register) == 0 {
                    // gcc keeps values in the scratch registers that it knows a callee to leave alone.
                    definitions.is_open |= listing[earlier].is_call() && SCRATCH & general(register) != 0;
                    let has_result = listing[earlier].is_call() && register <= 1;
                    definitions.is_result |= has_result;
                    pending.extend((!has_result).then_some((earlier, register)));
                } else if let Some(source) = word.copied().filter(|&source| general(source) != 0) {
                    pending.push((earlier, source));
                } else {
                    definitions.found.push((earlier, word));
                }
            }
        }
        definitions
    }

    /// The one that is found, if there is no other.
    pub fn single(&self) -> Option<(Index, Word)> {
        if let [only] = self.found[..] { Some(only) } else { None }
    }
}

/// The addresses that `user` may find in `register`, as far as `adr` or `adrp` and a few additions give them.
pub(super) fn addresses(module: Disassembly<'_>, user: Index, register: Register) -> Vec<u64> {
    let (mut all, mut pending) = (Vec::new(), vec![(user, register, 0)]);
    for _ in 0..MOST_ADDITIONS {
        let Some((user, register, added)) = pending.pop() else { break };
        for (index, word) in Definitions::of(module, user, register).found {
            all.extend(word.address_formed(module.listing.address(index).0).map(|it| it.wrapping_add_signed(added)));
            let more = word.constant_added().filter(|_| general(word.rn()) != 0);
            pending.extend(more.map(|more| (index, word.rn(), added + more)));
        }
    }
    all.sort_unstable();
    all.dedup();
    all
}
