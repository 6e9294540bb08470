//! Recognises the code that linkers add: stubs of the procedure linkage table, veneers, and their answers to errata.

use model::ModuleAddress;

use super::memory::Memory;
use super::word::{Control, Text, Word};
use super::{WORD, encode};

/// `br x16` and `br x17`
const JUMPS: [Word; 2] = [Word(0xd61f_0200), Word(0xd61f_0220)];

/// The first instructions at `start` after any `bti`, and where they are.
fn after_pad<const N: usize>(text: &impl Text, start: ModuleAddress) -> (ModuleAddress, [Word; N]) {
    let start = if text.word(start).is_bti() { start + WORD } else { start };
    (start, std::array::from_fn(|place| text.word(start + WORD * place as u64)))
}

/// `adrp x16; ldr x17, [x16, slot]; add x16, x16, slot; br x17`, with `autia1716` before the jump if slots are signed.
pub(super) fn linkage_slot(text: &impl Text, stub: ModuleAddress) -> Option<ModuleAddress> {
    let (start, [page, load, rest @ ..]) = after_pad::<5>(text, stub);
    let slot = page.address_formed(start.0)?.wrapping_add_signed(Memory::pointer_load(load)?);
    let jump = rest.into_iter().find(|word| word.control() != Control::Next)?;
    (load.rn() == page.rd() && jump.control() == Control::IndirectJump && jump.rn() == load.rd())
        .then_some(ModuleAddress(slot))
}

/// Where the veneer at `start` leads, and its size without its literal.
pub(super) fn veneer(text: &impl Text, start: ModuleAddress) -> Option<(ModuleAddress, u64)> {
    let (at, [first, second, third, fourth]) = after_pad(text, start);
    let literal = || {
        let bytes = text.bytes(ModuleAddress(first.literal(at.0).filter(|_| first.is(0xff00_001f, 0x5800_0010))?));
        bytes.first_chunk().map(|&bytes| u64::from_le_bytes(bytes))
    };
    let (target, count) = match () {
        _ if first.rd() != encode::SCRATCH => return None,
        _ if second == JUMPS[0] => (literal()?, 2),
        _ if third == JUMPS[0] && second.is(0x3ff, 0x210) => {
            (first.address_formed(at.0)?.wrapping_add_signed(second.constant_added()?), 3)
        }
        // `adr x17, .; add x16, x16, x17`
        _ if (second.0, third.0, fourth) == (0x1000_0011, 0x8b11_0210, JUMPS[0]) => {
            (literal()?.wrapping_add(at.0 + WORD), 4)
        }
        _ => return None,
    };
    Some((ModuleAddress(target), at - start + count * WORD))
}

/// Where a call of `target` ends up.
pub(super) fn past_veneer(text: &impl Text, target: ModuleAddress) -> ModuleAddress {
    veneer(text, target).map_or(target, |(target, _)| target)
}

/// Whether the jump at `from` leads to one instruction and a jump back, as for the Cortex-A53's errata 843419 and 835769.
pub(super) fn is_jump_to_outlier(text: &impl Text, from: ModuleAddress, to: ModuleAddress) -> bool {
    text.word(to + WORD) == encode::jump(from - to) && text.word(to).control() == Control::Next
}
