//! Tells a switch of stacks from a function that only restores its own stack pointer.

use std::ops::Range;

use super::definitions::Definitions;
use super::memory::{Displacement, Kind, Memory};
use super::registers::{STACK_POINTER, Set, Uses, general};
use super::word::{FRAME_POINTER, Register, STACK, Word, listed};
use crate::listing::{Disassembly, Index};

/// Every function that switches stacks is small.
const LOOK_BACK: Index = 400;
/// Through how many instructions a new stack pointer is followed back to the old one.
const MOST_STEPS: u32 = 6;

/// `mov sp, xN`, also with a constant added, and `add sp, sp, xN`, with which libgcc lands an exception.
#[inline(always)]
pub(super) fn may_load(word: Word) -> bool {
    word.rd() == STACK && (word.constant_added().is_some_and(|_| !is_frame(word.rn())) || is_sum_with_stack(word))
}

/// `mov xN, sp`, and at once a store of that outside the frame.
#[inline(always)]
pub(super) fn is_save(copy: Word, store: Word) -> bool {
    copy.is(0xffff_ffe0, 0x9100_03e0) && stored_outside_frame(store) & general(copy.rd()) != 0
}

fn is_sum_with_stack(word: Word) -> bool {
    word.is(0xffe0_ffff, 0x8b20_63ff)
}

fn is_frame(register: Register) -> bool {
    matches!(register, STACK | FRAME_POINTER)
}

fn stored_outside_frame(word: Word) -> Set {
    match Memory::of(word).filter(|memory| memory.writes && !memory.is_vector && !is_frame(word.rn())) {
        Some(Memory { kind: Kind::Single, size: 8, .. }) => general(word.rd()),
        Some(Memory { kind: Kind::Pair, size: 16, .. }) => general(word.rd()) | general(word.ra()),
        _ => 0,
    }
}

/// As `Idioms::stack_switch`.
pub(super) fn switch(module: Disassembly<'_>, index: Index, function: Range<Index>) -> Option<bool> {
    let load = listed(module, index);
    let mut words = function.clone().map(|index| listed(module, index));
    if is_sum_with_stack(load) {
        // A large frame is made and freed by a register that holds its size.
        let Definitions { found, is_open, .. } = Definitions::of(module, index, load.rm());
        let is_constant = !is_open && found.iter().all(|(_, word)| word.is(0x1f80_0000, 0x1280_0000));
        let is_made_so = words.any(|word| word.0 == load.0 | 1 << 30);
        return (!is_constant && !is_made_so).then_some(false);
    }
    // A landing pad or a case may free an array, and the way there is not seen.
    let mut is_copied = || words.any(|word| word.is(0xffff_ffe0, 0x9100_03e0) && word.rd() == load.rn());
    if is_own(module, index, load.rn(), MOST_STEPS, true).unwrap_or_else(&mut is_copied) {
        return None;
    }
    let (mut copies, mut saves) = (0, false);
    for earlier in index.saturating_sub(LOOK_BACK).max(function.start)..index {
        let word = listed(module, earlier);
        saves |= stored_outside_frame(word) & copies != 0;
        copies &= !Uses::of(word).writes;
        if word.constant_added().is_some() && word.rn() == STACK && !is_frame(word.rd()) {
            copies |= general(word.rd());
            // Boost.Context returns the old stack pointer in a register.
            saves |= earlier + 1 == index;
        }
    }
    Some(saves)
}

/// Whether what `user` finds in a register was worked out from the frame, or kept in it. `None` if nothing is seen to set it.
/// What a pointer in the frame points at is not the frame's, so it goes through one load at most.
fn is_own(module: Disassembly<'_>, user: Index, register: Register, steps: u32, may_load: bool) -> Option<bool> {
    if is_frame(register) {
        return Some(true);
    }
    let is_derived = |&(index, word): &(Index, Word)| {
        // `add` and `sub` of each kind, and `and` with a constant
        let is_arithmetic =
            word.is(0x9f00_0000, 0x9100_0000) || word.is(0x9f00_0000, 0x8b00_0000) || word.is(0xff80_0000, 0x9200_0000);
        let is_load = Memory::of(word).is_some_and(|memory| memory.displacement != Displacement::Literal);
        (is_arithmetic || (is_load && may_load))
            && steps > 0
            && is_own(module, index, word.rn(), steps - 1, may_load && !is_load) == Some(true)
    };
    let Definitions { found, is_result, .. } = Definitions::of(module, user, register);
    (is_result || !found.is_empty()).then(|| !is_result && found.iter().take(4).all(is_derived))
}

/// A load from the stack, or an `add` that frees what has been loaded.
pub(super) fn is_pop(word: Word) -> bool {
    let frees = word.rd() == STACK && word.constant_added().is_some_and(|freed| freed > 0);
    word.rn() == STACK
        && (frees || Memory::of(word).is_some_and(|it| it.reads && it.displacement != Displacement::Literal))
}

pub(super) fn may_lower(word: Word) -> bool {
    let added = word.constant_added().or_else(|| Memory::of(word)?.writeback);
    Uses::of(word).writes & STACK_POINTER != 0 && (word.rn() != STACK || added.is_none_or(|it| it < 0))
}
