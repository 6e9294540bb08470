//! Searches code for a few kinds of instruction, without following it.

use std::ops::Range;

use model::ModuleAddress;

use super::word::{Control, Word, located};
use super::{PAGE, WORD};
use crate::arch::Reference;
use crate::code::Code;

/// The offsets in `part` of the instructions that `fits` accepts. It is given the one before too.
pub(super) fn offsets(section: &[u8], part: Range<usize>, fits: impl Fn(Word, Word) -> bool) -> Vec<usize> {
    let before = section.get(part.start.wrapping_sub(WORD as usize)..).and_then(Word::first);
    let (mut previous, words) = (before.unwrap_or_default(), Word::all(&section[part.clone()]));
    let found =
        words.zip(part.step_by(WORD as usize)).filter(|&(word, _)| fits(std::mem::replace(&mut previous, word), word));
    found.map(|(_, offset)| offset).collect()
}

pub(super) fn references(
    code: &Code<'_>,
    from: Range<ModuleAddress>,
    wanted: impl Fn(ModuleAddress) -> bool,
    mut visit: impl FnMut(Reference),
) {
    let (start, lowest) = (from.start + from.start.0.wrapping_neg() % WORD, code.extent().start);
    let bytes = code.bytes_from(start);
    let bytes = &bytes[..bytes.len().min(from.end.0.saturating_sub(start.0).next_multiple_of(WORD) as usize)];
    for (from, word) in located(bytes, start) {
        let (to, is_branch) = match word.control() {
            Control::Jump(distance) | Control::Call(distance) | Control::Branch(distance, _) => (from + distance, true),
            _ => match word.address_formed(from.0).or(word.literal(from.0)).map(ModuleAddress) {
                // The first page starts before the code does.
                Some(page) if lowest - page < PAGE => (lowest, false),
                Some(address) => (address, false),
                None => continue,
            },
        };
        if wanted(to) {
            // The cases of a table are found from an address in their own function.
            visit(Reference { from, to, is_branch, takes_address: false });
        }
    }
}
