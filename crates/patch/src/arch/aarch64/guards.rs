//! Finds where a compiler has inlined the usual target of a call through a pointer, behind a test of that pointer.

use std::ops::Range;

use binary::Elf;
use model::ModuleAddress;

use super::switches::may_set_flags;
use super::values::{Held, Value, held_before, words_in};
use super::word::{Control, Register, Test, Text, Word, successors};
use super::{PAGE, WORD, encode};
use crate::arch::FunctionPointer;

/// From the test, the call through the pointer comes within so many instructions.
const FURTHEST_CALL: usize = 64;
/// How far apart the two halves of an address may be.
const LARGEST_FUNCTION: u64 = 128 << 10;
const EQUAL: u8 = 0;
const UNEQUAL: u8 = 1;

pub(super) fn places_naming(elf: &Elf, addresses: &[ModuleAddress]) -> Vec<ModuleAddress> {
    let (mut places, mut pages, mut sums) = (Vec::new(), Vec::new(), Vec::new());
    for (at, word) in elf.code_ranges().into_iter().flat_map(|section| words_in(elf, section)) {
        let (formed, added) = (word.address_formed(at.0), word.constant_added());
        for address in addresses.iter().filter(|_| formed.is_some() || added.is_some()) {
            places.extend((formed == Some(address.0)).then_some(at));
            pages.extend((formed == Some(address.0 & !(PAGE - 1))).then_some((address, at)));
            sums.extend((added == Some((address.0 % PAGE) as i64)).then_some((address, at)));
        }
    }
    let has_page = |&(address, at): &(_, ModuleAddress)| {
        pages.iter().any(|&(of, page)| of == address && page.0.abs_diff(at.0) < LARGEST_FUNCTION)
    };
    places.extend(sums.into_iter().filter(has_page).map(|(_, at)| at));
    places
}

pub(super) fn find(
    elf: &Elf,
    parts: &[Range<ModuleAddress>],
    pointers: &[FunctionPointer],
) -> Vec<(ModuleAddress, bool)> {
    // Padding would pass for a case of a `switch`, and lead into the code after it.
    let mut is_reached = true;
    let is_code = |&(at, word): &(ModuleAddress, Word)| {
        let is_padding = !is_reached && word == encode::NOP;
        is_reached = !is_padding && successors(at, word).any(|next| next == at + WORD);
        !is_padding
    };
    let code: Vec<_> = parts.iter().flat_map(|part| words_in(elf, part.clone())).filter(is_code).collect();
    let guard = |(&(at, word), held): (&(ModuleAddress, Word), Option<Held>)| {
        // `cmp` of two whole registers
        let (held, after) = (held.filter(|_| word.is(0xffe0_fc1f, 0xeb00_001f))?, at + WORD);
        let holds = |register, value: fn(&FunctionPointer) -> Value| {
            pointers.iter().any(|pointer| held.get(&register) == Some(&value(pointer)))
        };
        let has_callee = |register| holds(register, |pointer| Value::Address(pointer.target));
        let (first, second) = (word.rn(), word.rm());
        if has_callee(first) || has_callee(second) {
            return Some((after, calls_if_unequal(elf, after, if has_callee(first) { second } else { first })));
        }
        // In a long function, the target may have come by a way that is not followed.
        let is_called =
            |it| holds(it, |pointer| Value::LoadedFrom(pointer.variable)) && calls_if_unequal(elf, after, it);
        (is_called(first) || is_called(second)).then_some((after, true))
    };
    code.iter().zip(held_before(&code)).filter_map(guard).collect()
}

fn calls_if_unequal(elf: &Elf, after: ModuleAddress, pointer: Register) -> bool {
    let (mut pending, mut copies) = (vec![(after, false)], vec![pointer]);
    for _ in 0..FURTHEST_CALL {
        let Some((at, has_branched)) = pending.pop() else { break };
        let word = elf.word(at);
        match word.control() {
            Control::IndirectCall | Control::IndirectJump if copies.contains(&word.rn()) => return has_branched,
            Control::Branch(_, Test::Flags(EQUAL)) if !has_branched => pending.push((at + WORD, true)),
            Control::Branch(distance, Test::Flags(UNEQUAL)) if !has_branched => pending.push((at + distance, true)),
            _ if !has_branched && (may_set_flags(word) || may_read_flags(word)) => return false,
            // As to check a stack protector.
            Control::Next | Control::Jump(_) | Control::Branch(..) => {
                pending.extend(successors(at, word).map(|next| (next, has_branched)))
            }
            _ => {}
        }
        if word.copied_whole().is_some_and(|source| copies.contains(&source)) {
            copies.push(word.rd());
        }
    }
    false
}

/// `b.cond`, the classes of `adc`, `ccmp` and `csel`, and `fcsel`.
fn may_read_flags(word: Word) -> bool {
    matches!(word.control(), Control::Branch(_, Test::Flags(_)))
        || (word.is(0x1f20_0000, 0x1a00_0000) && word.field(22, 2) != 3)
        || word.is(0x5f20_0c00, 0x1e20_0c00)
}
