//! Decodes loads and stores.

use model::{Extent, IndexWidth};

use super::word::{Register, Word};

/// What is added to the base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Displacement {
    Constant(i64),
    Index {
        register: Register,
        width: IndexWidth,
        shift: u8,
    },
    /// It counts from the instruction, which has no base.
    Literal,
    /// The addresses or their number depend on more than general registers, or the instruction is not known.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Single,
    /// Of `rd` and `ra`.
    Pair,
    /// `ld1` and its kin, of up to four registers from `rd` on.
    Structure,
    /// `rm` is an operand, or gets a status.
    Atomic,
    Exclusive,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Memory {
    pub displacement: Displacement,
    /// What is then added to the base register, if it changes. That is 0 where it is not a constant.
    pub writeback: Option<i64>,
    pub size: u32,
    pub extent: Extent,
    pub reads: bool,
    pub writes: bool,
    pub is_vector: bool,
    pub kind: Kind,
}

impl Memory {
    /// The base of the address is `word.rn()`. A prefetch neither reads nor writes.
    #[inline]
    pub fn of(word: Word) -> Option<Self> {
        let is_load = word.bit(22);
        let plain = Self {
            displacement: Displacement::Constant(0),
            writeback: None,
            size: 1 << word.field(30, 2),
            extent: Extent::Whole,
            reads: is_load,
            writes: !is_load,
            is_vector: word.bit(26),
            kind: Kind::Single,
        };
        if !word.is(0x0a00_0000, 0x0800_0000) {
            // Those of SVE, and those of SME.
            let is_scalable = word.is(0x9e00_0000, 0x8400_0000) || word.is(0xfe00_0000, 0xe000_0000);
            let is_multiple = word.is(0xfe80_0000, 0xa000_0000);
            let writes = if word.bit(26) { word.field(29, 3) == 7 } else { word.bit(21) };
            return (is_scalable || is_multiple).then(|| Self {
                reads: !writes,
                writes,
                is_vector: true,
                writeback: None,
                ..plain.unknown()
            });
        }
        Some(match (word.field(28, 2), word.bit(24)) {
            (3, _) => plain.single(word),
            (2, _) => plain.pair(word),
            (1, false) => {
                let is_prefetch = word.field(30, 2) == 3;
                let size = if word.bit(26) { 4 << word.field(30, 2) } else { 4 << word.field(30, 1) };
                Self { displacement: Displacement::Literal, size, reads: !is_prefetch, writes: false, ..plain }
            }
            // `ldapur` and `stlur`
            (1, true) if word.is(0x0420_0c00, 0) => Self {
                displacement: Displacement::Constant(word.signed(12, 9)),
                reads: word.field(22, 2) != 0,
                writes: word.field(22, 2) == 0,
                ..plain
            },
            // Of the instructions for memory tags, only `stzg` and `stz2g` touch data.
            (1, true) if word.is(0xff20_0000, 0xd920_0000) => {
                Self { reads: false, writes: word.bit(22) && word.field(10, 2) != 0, ..plain.unknown() }
            }
            (0, _) if word.is(0x8400_0000, 0x0400_0000) => plain.structure(word),
            (0, false) if !word.bit(26) => plain.ordered(word),
            _ => plain.unknown(),
        })
    }

    fn unknown(self) -> Self {
        let (displacement, writeback) = (Displacement::Unknown, Some(0));
        Self { displacement, writeback, reads: true, writes: true, kind: Kind::Other, ..self }
    }

    fn indexed(self, offset: i64, is_before: bool) -> Self {
        Self {
            displacement: Displacement::Constant(if is_before { offset } else { 0 }),
            writeback: Some(offset),
            ..self
        }
    }

    fn single(self, word: Word) -> Self {
        let this = match (self.is_vector, word.bit(23)) {
            (true, true) => Self { size: 16, ..self },
            // It extends the sign, or else is a prefetch.
            (false, true) => Self { reads: self.size != 8, writes: false, ..self },
            (_, false) => self,
        };
        let at = |offset| Self { displacement: Displacement::Constant(offset), ..this };
        match (word.bit(24), word.bit(21), word.field(10, 2)) {
            (true, ..) => at(i64::from(word.field(10, 12) * this.size)),
            (_, false, 0 | 2) => at(word.signed(12, 9)),
            (_, false, mode) => this.indexed(word.signed(12, 9), mode == 3),
            (_, true, 2) => {
                let width = match word.field(13, 3) {
                    2 => IndexWidth::UnsignedHalf,
                    6 => IndexWidth::SignedHalf,
                    _ => IndexWidth::Whole,
                };
                let shift = if word.bit(12) { this.size.ilog2() as u8 } else { 0 };
                Self { displacement: Displacement::Index { register: word.rm(), width, shift }, ..this }
            }
            (_, true, 0) => match word.field(12, 4) {
                // `ldadd` and its kin, and `swp`
                0..=8 => Self { reads: true, writes: true, kind: Kind::Atomic, ..self },
                // `ldapr`
                12 if !self.is_vector => Self { reads: true, writes: false, ..self },
                _ => self.unknown(),
            },
            // `ldraa` and `ldrab`
            _ => {
                let offset = (word.signed(22, 1) << 9 | i64::from(word.field(12, 9))) * 8;
                let (displacement, writeback) = (Displacement::Constant(offset), word.bit(11).then_some(offset));
                Self { displacement, writeback, reads: true, writes: false, ..self }
            }
        }
    }

    fn pair(self, word: Word) -> Self {
        let (each, unit) = match (self.is_vector, word.field(30, 2)) {
            (true, class) => (4 << class.min(2), 4 << class.min(2)),
            // `stgp`
            (false, 1) if self.writes => (8, 16),
            (false, 0 | 1) => (4, 4),
            (false, _) => (8, 8),
        };
        let (this, offset) = (Self { size: 2 * each, kind: Kind::Pair, ..self }, word.signed(15, 7) * unit);
        match word.bit(23) {
            true => this.indexed(offset, word.bit(24)),
            false => Self { displacement: Displacement::Constant(offset), ..this },
        }
    }

    fn structure(self, word: Word) -> Self {
        let size = if word.bit(24) {
            let count = (word.field(13, 1) << 1 | word.field(21, 1)) + 1;
            count
                << match word.field(14, 2) {
                    3 => word.field(10, 2),
                    2 => 2 + word.field(10, 1),
                    scale => scale,
                }
        } else {
            let count = match word.field(12, 4) {
                0 | 2 => 4,
                4 | 6 => 3,
                7 => 1,
                _ => 2,
            };
            count << (3 + word.field(30, 1))
        };
        Self { size, writeback: word.bit(23).then_some(0), kind: Kind::Structure, ..self }
    }

    /// The exclusive ones, `ldar` and `stlr`, and `cas`.
    fn ordered(self, word: Word) -> Self {
        let swaps = Self { reads: true, writes: true, extent: Extent::Masked, kind: Kind::Atomic, ..self };
        let extent = if self.writes { Extent::Masked } else { Extent::Whole };
        let (exclusive, pair) = (Self { extent, kind: Kind::Exclusive, ..self }, 8 << word.field(30, 1));
        match (word.bit(23), word.bit(21)) {
            (false, false) => exclusive,
            (false, true) if word.bit(31) => Self { size: pair, ..exclusive },
            (false, true) => Self { size: pair, ..swaps },
            (true, false) => self,
            (true, true) => swaps,
        }
    }

    /// The offset of a plain load of one whole general register, which leaves its base as it is.
    pub fn pointer_load(word: Word) -> Option<i64> {
        match () {
            _ if word.is(0xffc0_0000, 0xf940_0000) => Some(i64::from(word.field(10, 12)) * 8),
            _ if word.is(0xffe0_0c00, 0xf840_0000) => Some(word.signed(12, 9)),
            _ => None,
        }
    }
}

/// `dc zva` and `dc gzva`, which zero the block at `rd`.
pub(super) fn zeroes_block(word: Word) -> bool {
    word.is(0xffff_ffe0, 0xd50b_7420) || word.is(0xffff_ffe0, 0xd50b_7480)
}
