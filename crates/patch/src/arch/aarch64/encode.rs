//! The instructions that stubs are made of. A distance is cut to the width of its field, so that two can be added later.

use super::word::{Control, LINK, Register, Test, Word};
use super::{PAGE, STUB_FRAME, WORD};
use crate::emitter::Emitter;

/// The register that a stub borrows besides x30.
pub(super) const SCRATCH: Register = 16;

pub(super) const NOP: Word = Word(0xd503_201f);
pub(super) const RETURN: Word = Word(0xd65f_03c0);
/// `mov x8, #SYS_rt_sigreturn; svc #0`
pub(super) const RESTORER: [Word; 2] = [Word(0xd280_1168), Word(0xd400_0001)];
/// `stp x16, x30, [sp, #-STUB_FRAME]!`
pub(super) const OPEN_FRAME: Word = Word(0xa980_7bf0 | (128 - STUB_FRAME as u32 / 8) << 15);
/// `ldp x16, x30, [sp], #STUB_FRAME`
pub(super) const CLOSE_FRAME: Word = Word(0xa8c0_7bf0 | (STUB_FRAME as u32 / 8) << 15);
/// The same two with x17 for x30.
pub(super) const OPEN_QUICK_FRAME: Word = with_field(OPEN_FRAME, 10, 5, 17);
pub(super) const CLOSE_QUICK_FRAME: Word = with_field(CLOSE_FRAME, 10, 5, 17);
/// `blr x30`
pub(super) const CALL_LINK: Word = Word(0xd63f_03c0);
/// `cmp sp, #0`
pub(super) const COMPARE_UNEQUAL: Word = Word(0xf100_03ff);

const fn with_field(Word(word): Word, lowest: u32, width: u32, value: u64) -> Word {
    let mask = ((1 << width) - 1) << lowest;
    Word(word & !mask | (value as u32) << lowest & mask)
}

pub(super) const fn jump(distance: u64) -> Word {
    with_field(Word(0x1400_0000), 0, 26, distance / WORD)
}

pub(super) const fn call(distance: u64) -> Word {
    with_field(Word(0x9400_0000), 0, 26, distance / WORD)
}

pub(super) fn return_through(register: Register) -> Word {
    with_field(RETURN, 5, 5, register.into())
}

/// A branch of any kind or a literal load, with another target.
pub(super) fn retargeted(branch: Word, distance: u64) -> Word {
    let (lowest, width) = match branch.control() {
        _ if branch.is(0x7c00_0000, 0x1400_0000) => (0, 26),
        Control::Branch(_, Test::Bit) => (5, 14),
        Control::Branch(_, Test::Comparison) => (5, 9),
        _ => (5, 19),
    };
    with_field(branch, lowest, width, distance / WORD)
}

/// A branch that is taken when this `b.cond`, `cbz` or `tbz` is not.
pub(super) fn inverted(branch: Word) -> Word {
    Word(branch.0 ^ if matches!(branch.control(), Control::Branch(_, Test::Flags(_))) { 1 } else { 1 << 24 })
}

/// `adrp` at `from`.
pub(super) fn page_of(address: u64, from: u64, to: Register) -> Word {
    let pages = (address / PAGE).wrapping_sub(from / PAGE);
    with_field(with_field(Word(0x9000_0000 | u32::from(to)), 29, 2, pages), 5, 19, pages >> 2)
}

/// `add`, for the rest of an address.
pub(super) fn add_within_page(address: u64, to: Register) -> Word {
    with_field(Word(0x9100_0000 | u32::from(to) << 5 | u32::from(to)), 10, 12, address)
}

/// `ldr w16, literal`
pub(super) const fn load_argument(distance: u64) -> Word {
    with_field(Word(0x1800_0000 | SCRATCH as u32), 5, 19, distance / WORD)
}

/// `ldr x30, literal`
pub(super) const fn load_routine(distance: u64) -> Word {
    with_field(Word(0x5800_0000 | LINK as u32), 5, 19, distance / WORD)
}

/// The load that does what a literal one does, from the address in `base`. `None` for a prefetch.
pub(super) fn load_through(literal: Word, base: Register) -> Option<Word> {
    let opcode = match (literal.bit(26), literal.field(30, 2)) {
        (false, 0) => 0xb940_0000,
        (false, 1) => 0xf940_0000,
        (false, 2) => 0xb980_0000,
        (true, 0) => 0xbd40_0000,
        (true, 1) => 0xfd40_0000,
        (true, 2) => 0x3dc0_0000,
        _ => return None,
    };
    Some(Word(opcode | u32::from(base) << 5 | u32::from(literal.rd())))
}

pub(super) fn put(out: &mut Emitter<'_>, words: &[Word]) {
    words.iter().for_each(|word| out.put(&word.bytes()));
}

pub(super) fn set(out: &mut Emitter<'_>, at: u32, word: Word) {
    out.plan.stubs[at as usize..][..WORD as usize].copy_from_slice(&word.bytes());
}
