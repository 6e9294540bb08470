//! Finds instructions that must stay together.
//!
//! A store between `ldxr` and `stxr` can make the latter fail for ever. `movprfx` is a part of the instruction after it. And the
//! kernel restarts a copy or a fill of three instructions by counting back to the first.

use model::ModuleAddress;

use super::WORD;
use super::word::{Control, Text, Word, successors};

/// The architecture promises progress only to a loop of 32 instructions. Unoptimised code has more.
const LONGEST: usize = 128;

pub(super) fn loads_exclusive(word: Word) -> bool {
    is_exclusive(word) && word.bit(22)
}

pub(super) fn stores_exclusive(word: Word) -> bool {
    is_exclusive(word) && !word.bit(22)
}

fn is_exclusive(word: Word) -> bool {
    word.is(0x3e80_0000, 0x0800_0000) && (word.bit(31) || !word.bit(21))
}

/// Which of the three instructions of `cpy` or `set` this is.
pub(super) fn stage_of_block_operation(word: Word) -> Option<u32> {
    let stage = if word.field(22, 2) == 3 { word.field(14, 2) } else { word.field(22, 2) };
    word.is(0xfb20_0c00, 0x1900_0400).then_some(stage)
}

/// How many of the next instructions belong to this one.
pub(super) fn followers(word: Word) -> usize {
    match () {
        _ if word.is(0xffff_fc00, 0x0420_bc00) || word.is(0xff3e_e000, 0x0410_2000) => 1,
        _ if stage_of_block_operation(word) == Some(0) => 2,
        _ => 0,
    }
}

pub(super) fn starts_sequence(word: Word) -> bool {
    loads_exclusive(word) || followers(word) != 0
}

/// The instructions before which nothing else may run, once the one at `first` has. Sorted.
pub(super) fn inside(text: &impl Text, first: ModuleAddress) -> Vec<ModuleAddress> {
    if !loads_exclusive(text.word(first)) {
        return (1..=followers(text.word(first)) as u64).map(|count| first + count * WORD).collect();
    }
    let (mut seen, mut place) = (vec![(first + WORD, text.word(first + WORD))], 0);
    while let Some(&(address, word)) = seen.get(place).filter(|_| place < LONGEST) {
        place += 1;
        let is_clrex = word.is(0xffff_f0ff, 0xd503_305f);
        let goes_on = matches!(word.control(), Control::Next | Control::Jump(_) | Control::Branch(..));
        for next in successors(address, word).filter(|_| goes_on && !is_exclusive(word) && !is_clrex) {
            if seen.iter().all(|&(known, _)| known != next) {
                seen.push((next, text.word(next)));
            }
        }
    }
    // Only the ways that end in a store count.
    let mut inside: Vec<_> = seen.extract_if(.., |&mut (_, word)| stores_exclusive(word)).map(|it| it.0).collect();
    while let Some(place) = seen.iter().position(|&(address, word)| {
        !is_exclusive(word) && successors(address, word).any(|next| inside.contains(&next))
    }) {
        inside.push(seen.swap_remove(place).0);
    }
    inside.sort_unstable();
    inside
}

/// The last instruction of a sequence that lies in one row, with `inside` as that function gives it.
pub(super) fn last_in_row(first: ModuleAddress, inside: &[ModuleAddress]) -> Option<ModuleAddress> {
    let last = inside.last().copied().unwrap_or(first);
    (inside.iter().all(|&address| address > first) && last - first <= LONGEST as u64 * WORD).then_some(last)
}
