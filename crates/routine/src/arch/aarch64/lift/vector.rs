//! The vector instructions with which compilers copy and clear memory, count bits, and do several integer operations at
//! once.

use super::operands::{Lift, ones, size_of_power};
use super::{FIRST_VECTOR, Lifted, objections};
use crate::arch::lanes::{Words, broadcast, lane_by_lane, lanes, packed, window};
use crate::instruction::{Condition, Operation, Size};
use crate::meaning::{Cell, Term};

const REFUSED: Lifted<Words> = Err(&objections::VECTOR);

fn word_of(register: u32, word: usize) -> Cell {
    Cell(FIRST_VECTOR + 2 * register as usize + word)
}

fn doubled(size: Size) -> Lifted<Size> {
    Size::of(2 * size.bytes()).ok_or(&objections::VECTOR)
}

fn extended(lane: Term, size: Size, signed: bool) -> Term {
    if signed { lane.signed(size) } else { lane }
}

/// `by` may be the whole width.
fn shifted_right(lane: Term, size: Size, signed: bool, by: u32) -> Term {
    match by {
        _ if signed => lane.signed(size).apply(Operation::SignedShiftRight, true, u64::from(by.min(63))),
        64 => lane >> 63 >> 1,
        _ => lane >> u64::from(by),
    }
}

/// The larger of two lanes, or the smaller.
fn extreme<'a>(size: Size, signed: bool, is_least: bool, one: Term<'a>, other: Term<'a>) -> Term<'a> {
    let condition = if signed { Condition::Greater } else { Condition::Above };
    let is_larger = extended(one, size, signed).test(condition, true, extended(other, size, signed));
    if is_least { is_larger.select(other, one) } else { is_larger.select(one, other) }
}

impl<'a> Lift<'a> {
    pub fn words(&self, register: u32) -> Words<'a> {
        (0..2).map(|word| self.writer.get(word_of(register, word))).collect()
    }

    /// What `words` lacks becomes zero.
    pub fn set_vector(&self, register: u32, words: &[Term<'a>]) {
        for word in 0..2 {
            self.writer.set(word_of(register, word), words.get(word).copied().unwrap_or_else(|| self.constant(0u64)));
        }
    }

    pub fn lane(&self, register: u32, size: Size, index: u32) -> Term<'a> {
        let at = index * size.bits();
        (self.writer.get(word_of(register, at as usize / 64 % 2)) >> u64::from(at % 64)).cut(size)
    }

    pub fn set_lane(&self, register: u32, size: Size, index: u32, value: Term<'a>) {
        let (cell, at) = (word_of(register, (index * size.bytes()) as usize / 8 % 2), index * size.bits() % 64);
        let others = self.writer.get(cell) & !(ones(size.bits()) << at);
        self.writer.set(cell, if size == Size::Double { value } else { others | value.cut(size) << u64::from(at) });
    }

    fn is_scalar(&self) -> bool {
        self.bit(28)
    }

    fn is_unsigned(&self) -> bool {
        self.bit(29)
    }

    /// How many words the instruction works on.
    fn width(&self) -> usize {
        1 + usize::from(self.bit(30) && !self.is_scalar())
    }

    fn source(&self, register: u32) -> Words<'a> {
        self.words(register)[..self.width()].into()
    }

    fn lane_size(&self) -> Size {
        size_of_power(self.field(22, 2))
    }

    /// The lanes of the half that an instruction widens, each extended.
    fn widened(&self, register: u32, size: Size) -> Words<'a> {
        let half = lanes(size, &self.words(register)[self.width() - 1..][..1]);
        half.into_iter().map(|lane| extended(lane, size, !self.is_unsigned())).collect()
    }

    /// Puts lanes that have been narrowed into the lower half, or into the upper one while keeping the lower.
    fn narrowed(&self, size: Size, lanes: impl IntoIterator<Item = Term<'a>>) -> Words<'a> {
        [&self.words(self.rd())[..self.width() - 1], &packed(size, lanes)].concat()
    }

    /// Lifts `cnt` of eight bytes together with the sum of them that follows, if this is such a pair. The verifier then
    /// knows that the result is at most 64.
    pub fn count_ones(&self) -> bool {
        let is_sum = |it: &Self| it.is(0xffff_fc00, 0x0e31_b800) || it.is(0xffff_fc00, 0x2e30_3800);
        let sum = self.next().ok().filter(|it| is_sum(it) && it.rn() == self.rd() && it.rd() == self.rd());
        let is_pair = self.is(0xffff_fc00, 0x0e20_5800) && sum.is_some();
        if is_pair {
            self.set_vector(self.rd(), &[self.words(self.rn())[0].apply(Operation::Ones, true, 0)]);
        }
        is_pair
    }

    pub fn vector(&self) -> Lifted {
        // Of the floating-point instructions, only the moves.
        if self.is(0x5e00_0000, 0x1e00_0000) {
            return self.float_move();
        } else if self.is(0x8fe0_8400, 0x0e00_0400) {
            return self.copy();
        }
        let on_doubles = !self.is_scalar() || self.lane_size() == Size::Double;
        let result = match self.word {
            _ if self.is(0x9ff8_0c00, 0x0f00_0400) => self.immediate(),
            _ if self.is(0x8f80_0400, 0x0f00_0400) && (!self.is_scalar() || self.bit(22)) => self.shift(),
            _ if self.is(0x8f20_0400, 0x0e20_0400) && on_doubles => self.three_same(),
            _ if self.is(0x8f3e_0c00, 0x0e20_0800) && on_doubles => self.of_one_vector(),
            _ if self.is(0x9f3e_0c00, 0x0e30_0800) => self.across(),
            _ if self.is(0x9f20_0c00, 0x0e20_0000) => self.three_different(),
            _ if self.is(0xbf20_8c00, 0x0e00_0800) => self.permute(),
            _ if self.is(0xbfe0_8c00, 0x0e00_0000) => Ok(self.look_up()),
            // `ext`
            _ if self.is(0xbfe0_8400, 0x2e00_0000) && (self.field(11, 4) as usize) < 8 * self.width() => {
                let both = [self.source(self.rn()), self.source(self.rm()), vec![self.constant(0u64)]].concat();
                Ok(window(&both, self.field(11, 4) as usize)[..self.width()].into())
            }
            // `addp` of one register's two words
            _ if self.is(0xffff_fc00, 0x5ef1_b800) => Ok(vec![self.words(self.rn())[0] + self.words(self.rn())[1]]),
            _ => REFUSED,
        };
        result.map(|words| self.set_vector(self.rd(), &words))
    }

    fn float_move(&self) -> Lifted {
        let (size, from, to) = (Size::of_width(self.bit(22)), self.rn(), self.rd());
        match self.word & 0xffff_fc00 {
            0x1e20_4000 | 0x1e60_4000 => self.set_vector(to, &[self.lane(from, size, 0)]),
            0x1e26_0000 | 0x9e66_0000 => self.set(to, size, self.lane(from, size, 0)),
            0x1e27_0000 | 0x9e67_0000 => self.set_vector(to, &[self.get(from, size)]),
            0x9eae_0000 => self.set(to, Size::Double, self.lane(from, Size::Double, 1)),
            0x9eaf_0000 => self.set_lane(to, Size::Double, 1, self.get(from, Size::Double)),
            _ => return Err(&objections::VECTOR),
        }
        Ok(())
    }

    /// `dup`, `ins`, `umov` and `smov`.
    fn copy(&self) -> Lifted {
        let power = Some(self.rm().trailing_zeros()).filter(|&power| power < 4).ok_or(&objections::VECTOR)?;
        let (size, index, from, to) = (size_of_power(power), self.rm() >> (power + 1), self.rn(), self.rd());
        match (self.is_scalar(), self.bit(29), self.field(11, 4)) {
            (true, false, 0) => self.set_vector(to, &[self.lane(from, size, index)]),
            (false, true, source) => self.set_lane(to, size, index, self.lane(from, size, source >> power)),
            (false, _, 0) => self.set_vector(to, &broadcast(size, self.lane(from, size, index), self.width())),
            (false, _, 1) => self.set_vector(to, &broadcast(size, self.get(from, size), self.width())),
            (false, _, 3) => self.set_lane(to, size, index, self.get(from, size)),
            (false, _, 5) => self.set(to, Size::of_width(self.bit(30)), self.lane(from, size, index).signed(size)),
            (false, _, 7) => self.set(to, Size::Double, self.lane(from, size, index)),
            _ => return Err(&objections::VECTOR),
        }
        Ok(())
    }

    /// `movi` and `mvni`, and `orr` and `bic` with a number.
    fn immediate(&self) -> Lifted<Words<'a>> {
        let (byte, mode, inverts) = (u64::from(self.field(16, 3) << 5 | self.rn()), self.field(12, 4), self.bit(29));
        let repeated = |size: Size, lane: u64| lane * (u64::MAX / ones(size.bits()));
        let word = match (mode, inverts) {
            (0..8, _) => repeated(Size::Word, byte << (8 * (mode / 2))),
            (8..12, _) => repeated(Size::Half, byte << (8 * (mode / 2 % 2))),
            (12 | 13, _) => repeated(Size::Word, ((byte + 1) << (8 * (mode - 11))) - 1),
            (14, false) => repeated(Size::Byte, byte),
            (14, true) => !(0..8).map(|at| (byte >> at & 1) * (0xff << (8 * at))).sum::<u64>(),
            _ => return REFUSED,
        };
        let change = |old: Term<'a>| match (mode < 12 && mode % 2 == 1, inverts) {
            (true, false) => old | word,
            (true, true) => old & !word,
            (false, _) => self.constant(if inverts { !word } else { word }),
        };
        Ok(self.source(self.rd()).into_iter().map(change).collect())
    }

    fn shift(&self) -> Lifted<Words<'a>> {
        let size = size_of_power(self.field(19, 4).checked_ilog2().ok_or(&objections::VECTOR)?);
        let (left, right) = (u64::from(self.field(16, 7) - size.bits()), 2 * size.bits() - self.field(16, 7));
        let lowered = |lane| shifted_right(lane, size, !self.is_unsigned(), right);
        let each = |rule: &dyn Fn(Term<'a>, Term<'a>) -> Term<'a>| {
            Ok(lane_by_lane(size, &self.source(self.rd()), &self.source(self.rn()), rule))
        };
        match (self.field(11, 5), self.is_unsigned()) {
            (0, _) => each(&|_, lane| lowered(lane)),
            (2, _) => each(&|old, lane| old + lowered(lane)),
            (10, false) => each(&|_, lane| lane << left),
            (10, true) => each(&|old, lane| old & !(u64::MAX << left) | lane << left),
            (16, false) => {
                let wide = lanes(doubled(size)?, &self.words(self.rn()));
                Ok(self.narrowed(size, wide.into_iter().map(|lane| lane >> u64::from(right))))
            }
            (20, _) => Ok(packed(doubled(size)?, self.widened(self.rn(), size).into_iter().map(|lane| lane << left))),
            _ => REFUSED,
        }
    }

    /// All ones where the condition holds.
    fn mask(&self, condition: Condition, signed: bool, left: Term<'a>, right: Term<'a>) -> Term<'a> {
        let [left, right] = [left, right].map(|lane| extended(lane, self.lane_size(), signed));
        left.test(condition, true, right).select(u64::MAX, 0)
    }

    fn bitwise(&self) -> Words<'a> {
        let [old, left, right] = [self.rd(), self.rn(), self.rm()].map(|register| self.source(register));
        let choose = |mask: Term<'a>, set: Term<'a>, unset: Term<'a>| unset ^ ((set ^ unset) & mask);
        let word = |at: usize| match (self.is_unsigned(), self.field(22, 2)) {
            (false, 0) => left[at] & right[at],
            (false, 1) => left[at] & (right[at] ^ u64::MAX),
            (false, 2) if self.rn() == self.rm() => left[at],
            (false, 2) => left[at] | right[at],
            (false, _) => left[at] | (right[at] ^ u64::MAX),
            (true, 0) => left[at] ^ right[at],
            (true, 1) => choose(old[at], left[at], right[at]),
            (true, 2) => choose(right[at], left[at], old[at]),
            (true, _) => choose(right[at], old[at], left[at]),
        };
        (0..self.width()).map(word).collect()
    }

    fn three_same(&self) -> Lifted<Words<'a>> {
        use Condition::*;
        let (size, signed, kind) = (self.lane_size(), !self.is_unsigned(), self.field(11, 5));
        let [old, left, right] = [self.rd(), self.rn(), self.rm()].map(|register| self.source(register));
        let each = |rule: &dyn Fn(Term<'a>, Term<'a>) -> Term<'a>| lane_by_lane(size, &left, &right, rule);
        let in_pairs = |rule: &dyn Fn(Term<'a>, Term<'a>) -> Term<'a>| {
            packed(size, lanes(size, &[&left[..], &right].concat()).as_chunks().0.iter().map(|&[a, b]| rule(a, b)))
        };
        Ok(match (kind, signed) {
            (3, _) => self.bitwise(),
            (6, _) => each(&|a, b| self.mask(if signed { Greater } else { Above }, signed, a, b)),
            (7, _) => each(&|a, b| self.mask(if signed { GreaterOrEqual } else { AboveOrEqual }, signed, a, b)),
            (8, _) => each(&|a, b| self.shifted_by_lane(extended(a, size, signed), signed, b.signed(Size::Byte))),
            (12 | 13, _) => each(&|a, b| extreme(size, signed, kind == 13, a, b)),
            (16, true) => each(&|a, b| a + b),
            (16, false) => each(&|a, b| a - b),
            (17, true) => each(&|a, b| self.mask(AnyBit, false, a, b)),
            (17, false) => each(&|a, b| self.mask(Equal, false, a, b)),
            (18, _) => lane_by_lane(size, &old, &each(&|a, b| a * b), |a, b| if signed { a + b } else { a - b }),
            (19, true) => each(&|a, b| a * b),
            (20 | 21, _) => in_pairs(&|a, b| extreme(size, signed, kind == 21, a, b)),
            (23, true) => in_pairs(&|a, b| a + b),
            _ => return REFUSED,
        })
    }

    /// To the right if the count is negative.
    fn shifted_by_lane(&self, lane: Term<'a>, signed: bool, count: Term<'a>) -> Term<'a> {
        let (back, is_short) = (self.constant(0u64) - count, |count: Term<'a>| count.test(Condition::Below, true, 64));
        let lowered = match signed {
            true => lane.apply(Operation::SignedShiftRight, true, is_short(back).select(back, 63)),
            false => is_short(back).select(lane >> back, 0),
        };
        count.test(Condition::Less, true, 0).select(lowered, is_short(count).select(lane << count, 0))
    }

    fn three_different(&self) -> Lifted<Words<'a>> {
        let (size, kind) = (self.lane_size(), self.field(12, 4));
        let (wide, right) = (doubled(size)?, self.widened(self.rm(), size));
        let left = if let 1 | 3 = kind { lanes(wide, &self.words(self.rn())) } else { self.widened(self.rn(), size) };
        let lane = |((old, a), b): ((Term<'a>, Term<'a>), Term<'a>)| match kind {
            0 | 1 => Ok(a + b),
            2 | 3 => Ok(a - b),
            8 => Ok(old + a * b),
            10 => Ok(old - a * b),
            12 => Ok(a * b),
            _ => Err(&objections::VECTOR),
        };
        let results = lanes(wide, &self.words(self.rd())).into_iter().zip(left).zip(right).map(lane);
        Ok(packed(wide, results.collect::<Lifted<Words>>()?))
    }

    fn of_one_vector(&self) -> Lifted<Words<'a>> {
        use Condition::*;
        let (size, signed, zero) = (self.lane_size(), !self.is_unsigned(), self.constant(0u64));
        let (kind, all) = (self.field(12, 5), lanes(size, &self.source(self.rn())));
        let each = |rule: &dyn Fn(Term<'a>) -> Term<'a>| packed(size, all.iter().map(|&lane| rule(lane)));
        let reversed = |bytes: u32| {
            let group = (bytes / size.bytes()).max(1) as usize;
            packed(size, all.chunks(group).flat_map(|group| group.iter().rev().copied()))
        };
        Ok(match (kind, signed) {
            (0, _) => reversed(if signed { 8 } else { 4 }),
            (1, true) => reversed(2),
            (2 | 6, _) => {
                let sums =
                    all.as_chunks().0.iter().map(|&[a, b]| extended(a, size, signed) + extended(b, size, signed));
                let sums = packed(doubled(size)?, sums);
                if kind == 2 {
                    sums
                } else {
                    lane_by_lane(doubled(size)?, &self.source(self.rd()), &sums, |a, b| a + b)
                }
            }
            (4, false) => each(&|lane| lane.apply(Operation::LeadingZeros, true, 0) - u64::from(64 - size.bits())),
            (5, true) => each(&|lane| lane.apply(Operation::Ones, true, 0)),
            (5, false) if size == Size::Byte => {
                self.source(self.rn()).into_iter().map(|word| word ^ u64::MAX).collect()
            }
            (8, _) => each(&|lane| self.mask(if signed { Greater } else { GreaterOrEqual }, true, lane, zero)),
            (9, _) => each(&|lane| self.mask(if signed { Equal } else { LessOrEqual }, true, lane, zero)),
            (10, true) => each(&|lane| self.mask(Less, true, lane, zero)),
            (11, true) => each(&|lane| lane.signed(size).test(Less, true, 0).select(zero - lane, lane)),
            (11, false) => each(&|lane| zero - lane),
            (18, true) => self.narrowed(size, lanes(doubled(size)?, &self.words(self.rn()))),
            (19, false) => {
                packed(doubled(size)?, self.widened(self.rn(), size).into_iter().map(|it| it << u64::from(size.bits())))
            }
            _ => return REFUSED,
        })
    }

    fn across(&self) -> Lifted<Words<'a>> {
        let (size, signed, kind) = (self.lane_size(), !self.is_unsigned(), self.field(12, 5));
        let all = lanes(size, &self.source(self.rn())).into_iter();
        let (result, size) = match (kind, signed) {
            (3, _) => (all.map(|lane| extended(lane, size, signed)).reduce(|a, b| a + b), doubled(size)?),
            (10 | 26, _) => (all.reduce(|a, b| extreme(size, signed, kind == 26, a, b)), size),
            (27, true) => (all.reduce(|a, b| a + b), size),
            _ => return REFUSED,
        };
        Ok(result.into_iter().map(|value| value.cut(size)).collect())
    }

    /// `uzp`, `trn` and `zip`.
    fn permute(&self) -> Lifted<Words<'a>> {
        let (size, part) = (self.lane_size(), self.field(14, 1) as usize);
        let both = lanes(size, &[self.source(self.rn()), self.source(self.rm())].concat());
        let count = both.len() / 2;
        let lane = |at: usize| match self.field(12, 2) {
            1 => both.get(2 * at + part),
            2 => both.get(at % 2 * count + at / 2 * 2 + part),
            3 => both.get(at % 2 * count + at / 2 + part * count / 2),
            _ => None,
        };
        Ok(packed(size, (0..count).map(|at| lane(at).copied()).collect::<Option<Words>>().ok_or(&objections::VECTOR)?))
    }

    /// `tbl` and `tbx`.
    fn look_up(&self) -> Words<'a> {
        let table: Words = (0..=self.field(13, 2)).flat_map(|index| self.words((self.rn() + index) % 32)).collect();
        lane_by_lane(Size::Byte, &self.source(self.rd()), &self.source(self.rm()), |old, index| {
            let (beyond, shift) = (if self.bit(12) { old } else { self.constant(0u64) }, (index & 7) << 3);
            (0..).zip(&table).fold(beyond, |other, (at, &word)| (index >> 3).equals(at).select(word >> shift, other))
        })
    }
}
