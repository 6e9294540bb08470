//! Decodes the loads and stores of SVE whose elements lie side by side.

use model::{Access, Extent};

use super::word::Word;

/// `plain` is an access at the instruction's base register. `None` for gathers, broadcasts and loads that may stop early.
pub(super) fn contiguous(word: Word, plain: Access) -> Option<Access> {
    let writes = word.bit(30);
    let plain = Access { reads: !writes, writes, ..plain };
    // `ldr` and `str`, of a predicate or a vector.
    if word.is(0xffc0_a000, 0x8580_0000) || word.is(0xffc0_a000, 0xe580_0000) {
        let vectors = (word.signed(16, 6) << 3 | i64::from(word.field(10, 3))) as i16;
        let extent = Extent::Scalable { lane: if word.bit(14) { 1 } else { 8 }, vectors, predicate: None };
        return Some(Access { size: 1, extent, ..plain });
    }
    if !word.is(0xbe00_0000, 0xa400_0000) {
        return None;
    }
    let (high, low) = (word.field(23, 2), word.field(21, 2));
    let (is_indexed, is_structure) = match (writes, word.field(13, 3), word.bit(20)) {
        (_, 2, _) => (true, false),
        (false, 6, _) | (true, 3, _) => (true, true),
        (false, 5, false) | (true, 7, false) => (false, false),
        (false, 7, false) | (true, 7, true) => (false, true),
        _ => return None,
    };
    // The sizes of an element in memory and in its register, as powers of two, and how many registers take turns.
    let (stored, lane, registers) = match () {
        _ if is_structure => (high, high, low + 1),
        _ if high <= low => (high, low, 1),
        _ if writes => return None,
        // It extends the sign.
        _ => (3 - high, 3 - low, 1),
    };
    let vectors = if is_indexed { 0 } else { word.signed(16, 4) as i16 };
    Some(Access {
        index: is_indexed.then_some((word.rm(), 1 << stored)),
        size: registers << stored,
        extent: Extent::Scalable { lane: 1 << lane, vectors, predicate: Some(word.field(10, 3) as u8) },
        ..plain
    })
}
