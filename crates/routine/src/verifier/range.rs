//! What is known of a number: its bounds as 64 bits and as 32, signed and unsigned, and some of its bits.

use crate::instruction::{Condition, Operation, Size};

/// Inclusive bounds.
type Span = (i128, i128);

/// Bounds on a number of `BITS` bits, under both readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Bounds<const BITS: u32> {
    unsigned: (u64, u64),
    signed: (i64, i64),
}

impl<const BITS: u32> Bounds<BITS> {
    const ANY: Self =
        Self { unsigned: (0, u64::MAX >> (64 - BITS)), signed: (i64::MIN >> (64 - BITS), i64::MAX >> (64 - BITS)) };

    /// What remains of every number in `span` once it is cut to this width.
    fn wrapping((low, high): Span) -> Self {
        let mut bounds = Self::ANY;
        if high.checked_sub(low).is_some_and(|length| length >> BITS == 0) {
            let [low, high] = [low, high].map(|end| (end as u64) << (64 - BITS));
            if low <= high {
                bounds.unsigned = (low >> (64 - BITS), high >> (64 - BITS));
            }
            if low as i64 <= high as i64 {
                bounds.signed = (low as i64 >> (64 - BITS), high as i64 >> (64 - BITS));
            }
        }
        bounds
    }

    fn spans(self) -> [Span; 2] {
        [(self.unsigned.0.into(), self.unsigned.1.into()), (self.signed.0.into(), self.signed.1.into())]
    }

    fn cut<const TO: u32>(self) -> Bounds<TO> {
        let [unsigned, signed] = self.spans();
        Bounds::wrapping(unsigned).meet(Bounds::wrapping(signed))
    }

    fn meet(self, other: Self) -> Self {
        Self {
            unsigned: (self.unsigned.0.max(other.unsigned.0), self.unsigned.1.min(other.unsigned.1)),
            signed: (self.signed.0.max(other.signed.0), self.signed.1.min(other.signed.1)),
        }
    }

    fn join(self, other: Self) -> Self {
        Self {
            unsigned: (self.unsigned.0.min(other.unsigned.0), self.unsigned.1.max(other.unsigned.1)),
            signed: (self.signed.0.min(other.signed.0), self.signed.1.max(other.signed.1)),
        }
    }

    fn is_empty(self) -> bool {
        self.unsigned.0 > self.unsigned.1 || self.signed.0 > self.signed.1
    }

    /// Moves each end inwards to a number that has the low bits that are known. A pointer that steps through an array
    /// then rules out one more place for the array's end in each round.
    fn rounded(self, bits: Bits) -> Option<Self> {
        let mask = (1i128 << bits.unknown.trailing_zeros().min(BITS - 1)) - 1;
        let ones = i128::from(bits.ones);
        let [unsigned, signed] =
            self.spans().map(|(low, high)| (low + ((ones - low) & mask), high - ((high - ones) & mask)));
        (unsigned.0 <= unsigned.1 && signed.0 <= signed.1).then_some(Self {
            unsigned: (unsigned.0 as u64, unsigned.1 as u64),
            signed: (signed.0 as i64, signed.1 as i64),
        })
    }

    /// Lets each reading narrow the other.
    fn reconciled(self) -> Option<Self> {
        let bounds = if self.is_empty() { self } else { self.meet(self.cut()) };
        (!bounds.is_empty()).then_some(bounds)
    }

    fn apply(self, operation: Operation, other: Self) -> Self {
        let ([a, signed_a], [b, signed_b]) = (self.spans(), other.spans());
        let both = |rule: fn(Span, Span) -> Option<Span>| {
            let bounds = |a, b| rule(a, b).map_or(Self::ANY, Self::wrapping);
            bounds(a, b).meet(bounds(signed_a, signed_b))
        };
        let shift = if b.1 < BITS.into() { b } else { (0, i128::from(BITS) - 1) };
        match operation {
            Operation::Add => both(|a, b| Some((a.0 + b.0, a.1 + b.1))),
            Operation::Subtract => both(|a, b| Some((a.0 - b.1, a.1 - b.0))),
            Operation::Negate => both(|a, _| Some((-a.1, -a.0))),
            Operation::Multiply => both(|a, b| {
                let ends = [a.0.checked_mul(b.0)?, a.0.checked_mul(b.1)?, a.1.checked_mul(b.0)?, a.1.checked_mul(b.1)?];
                Some((ends.into_iter().min()?, ends.into_iter().max()?))
            }),
            Operation::ShiftLeft => {
                let ends = |(low, high): Span| {
                    Self::wrapping(((low << shift.0).min(low << shift.1), (high << shift.0).max(high << shift.1)))
                };
                ends(a).meet(ends(signed_a))
            }
            Operation::ShiftRight => Self::wrapping((a.0 >> shift.1, a.1 >> shift.0)),
            Operation::SignedShiftRight => {
                let (low, high) = signed_a;
                Self::wrapping(((low >> shift.0).min(low >> shift.1), (high >> shift.0).max(high >> shift.1)))
            }
            Operation::SignedDivide if signed_a.0 >= 0 && signed_b.0 >= 0 => self.apply(Operation::Divide, other),
            Operation::SignedRemainder if signed_a.0 >= 0 && signed_b.0 >= 0 => self.apply(Operation::Remainder, other),
            Operation::SignedDivide if signed_b.0 > 0 => {
                Self::wrapping(((signed_a.0 / signed_b.0).min(0), (signed_a.1 / signed_b.0).max(0)))
            }
            Operation::SignedRemainder if signed_b.0 > 0 => Self::wrapping((1 - signed_b.1, signed_b.1 - 1)),
            Operation::Divide if b.0 > 0 => Self::wrapping((a.0 / b.1, a.1 / b.0)),
            Operation::Remainder if b.0 > 0 => Self::wrapping((0, a.1.min(b.1 - 1))),
            Operation::Divide | Operation::Remainder => Self::wrapping((0, a.1)),
            Operation::And => Self::wrapping((0, a.1.min(b.1))),
            Operation::MultiplyHigh => {
                let high = |left: i128, right: i128| operation.apply(BITS == 64, left as u64, right as u64).into();
                Self::wrapping((high(a.0, b.0), high(a.1, b.1)))
            }
            Operation::LeadingZeros => {
                let zeros = |number: i128| operation.apply(BITS == 64, number as u64, 0).into();
                Self::wrapping((zeros(a.1), zeros(a.0)))
            }
            Operation::TrailingZeros if a.0 > 0 => Self::wrapping((0, a.1.ilog2().into())),
            Operation::TrailingZeros | Operation::Ones => Self::wrapping((0, BITS.into())),
            _ => Self::ANY,
        }
    }

    /// Narrows both sides to where `condition` holds. A side may become empty.
    fn assume(mut self, condition: Condition, mut other: Self) -> Option<(Self, Self)> {
        use Condition::*;
        match condition {
            Equal => return Some((self.meet(other), self.meet(other))),
            NotEqual => return Some((self.without(other)?, other.without(self)?)),
            Below | BelowOrEqual => {
                let gap = u64::from(condition == Below);
                self.unsigned.1 = self.unsigned.1.min(other.unsigned.1.checked_sub(gap)?);
                other.unsigned.0 = other.unsigned.0.max(self.unsigned.0.checked_add(gap)?);
            }
            Less | LessOrEqual => {
                let gap = i64::from(condition == Less);
                self.signed.1 = self.signed.1.min(other.signed.1.checked_sub(gap)?);
                other.signed.0 = other.signed.0.max(self.signed.0.checked_add(gap)?);
            }
            Above => (other, self) = other.assume(Below, self)?,
            AboveOrEqual => (other, self) = other.assume(BelowOrEqual, self)?,
            Greater => (other, self) = other.assume(Less, self)?,
            GreaterOrEqual => (other, self) = other.assume(LessOrEqual, self)?,
            AnyBit | NoBit => {}
        }
        Some((self, other))
    }

    /// Takes `other` off the ends, if it is a single number.
    fn without(mut self, other: Self) -> Option<Self> {
        if other.unsigned.0 == other.unsigned.1 {
            let ((low, high), number) = (self.unsigned, other.unsigned.0);
            self.unsigned = (low.checked_add((low == number).into())?, high.checked_sub((high == number).into())?);
            let ((low, high), number) = (self.signed, other.signed.0);
            self.signed = (low.checked_add((low == number).into())?, high.checked_sub((high == number).into())?);
        }
        Some(self)
    }
}

/// Bits that are one, and bits that may be either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Bits {
    ones: u64,
    unknown: u64,
}

impl Bits {
    const ANY: Self = Self { ones: 0, unknown: u64::MAX };

    fn new(ones: u64, unknown: u64) -> Self {
        Self { ones: ones & !unknown, unknown }
    }

    fn possible(self) -> u64 {
        self.ones | self.unknown
    }

    fn meet(self, other: Self) -> Option<Self> {
        let agree = (self.ones ^ other.ones) & !(self.unknown | other.unknown) == 0;
        agree.then(|| Self::new(self.ones | other.ones, self.unknown & other.unknown))
    }

    fn apply(self, operation: Operation, wide: bool, other: Self) -> Self {
        let either = self.unknown | other.unknown;
        let on = |left, right| operation.apply(wide, left, right);
        // A carry or a borrow is unknown wherever the least and the greatest results differ.
        let between = |least: u64, greatest: u64| Self::new(least, (least ^ greatest) | either);
        match operation {
            Operation::Add => between(on(self.ones, other.ones), on(self.possible(), other.possible())),
            Operation::Subtract => between(on(self.ones, other.possible()), on(self.possible(), other.ones)),
            Operation::And | Operation::Or => {
                let ones = on(self.ones, other.ones);
                Self::new(ones, on(self.possible(), other.possible()) & !ones)
            }
            Operation::Xor => Self::new(self.ones ^ other.ones, either),
            Operation::ShiftLeft | Operation::ShiftRight | Operation::SignedShiftRight if other.unknown == 0 => {
                Self::new(on(self.ones, other.ones), on(self.unknown, other.ones))
            }
            Operation::Multiply => {
                let zeros = self.possible().trailing_zeros() + other.possible().trailing_zeros();
                Self::new(0, u64::MAX.checked_shl(zeros).unwrap_or(0))
            }
            _ => Self::ANY,
        }
    }
}

/// A set of numbers, never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Range {
    whole: Bounds<64>,
    low: Bounds<32>,
    bits: Bits,
}

impl Range {
    pub const ANY: Self = Self { whole: Bounds::ANY, low: Bounds::ANY, bits: Bits::ANY };

    pub fn exactly(value: u64) -> Self {
        let (signed, low, signed_low) = (value as i64, u64::from(value as u32), i64::from(value as i32));
        Self {
            whole: Bounds { unsigned: (value, value), signed: (signed, signed) },
            low: Bounds { unsigned: (low, low), signed: (signed_low, signed_low) },
            bits: Bits::new(value, 0),
        }
    }

    pub fn between(low: i128, high: i128) -> Self {
        Self { whole: Bounds::wrapping((low, high)), ..Self::ANY }.settled()
    }

    pub fn constant(&self) -> Option<u64> {
        (self.bits.unknown == 0).then_some(self.bits.ones)
    }

    pub fn unsigned(&self) -> (u64, u64) {
        self.whole.unsigned
    }

    pub fn signed(&self) -> (i64, i64) {
        self.whole.signed
    }

    pub fn is_multiple_of(&self, power_of_two: u32) -> bool {
        self.bits.possible().is_multiple_of(power_of_two.into())
    }

    /// A power of two that divides the distance from the least of the numbers to each of the others.
    pub fn stride(&self) -> u64 {
        let stride = 1 << self.bits.unknown.trailing_zeros().min(63);
        if (self.signed().0 as u64 ^ self.bits.ones).is_multiple_of(stride) { stride } else { 1 }
    }

    /// Whether keeping only the low bytes and extending them changes none of these numbers.
    pub fn fits(&self, size: Size, signed: bool) -> bool {
        let (low, high) = self.whole.spans()[usize::from(signed)];
        let limit = 1i128 << (size.bits() - u32::from(signed));
        low >= -limit && high < limit
    }

    /// Keeps the low bytes and extends them.
    pub fn extend(self, size: Size, signed: bool) -> Self {
        if self.fits(size, signed) {
            return self;
        }
        let spans = match size {
            Size::Byte => self.low.cut::<8>().spans(),
            Size::Half => self.low.cut::<16>().spans(),
            _ => self.low.spans(),
        };
        let bits = Bits::new(size.extend(self.bits.ones, signed), size.extend(self.bits.unknown, signed));
        let low = if size == Size::Word { self.low } else { Bounds::ANY };
        Self { whole: Bounds::wrapping(spans[usize::from(signed)]), low, bits }.settled()
    }

    pub fn join(self, other: Self) -> Self {
        let unknown = self.bits.unknown | other.bits.unknown | (self.bits.ones ^ other.bits.ones);
        Self {
            whole: self.whole.join(other.whole),
            low: self.low.join(other.low),
            bits: Bits::new(self.bits.ones, unknown),
        }
    }

    /// Forgets the high half.
    pub fn low_half(self) -> Self {
        Self { low: self.low, ..Self::ANY }
    }

    pub fn meet(self, other: Self) -> Option<Self> {
        Self { whole: self.whole.meet(other.whole), low: self.low.meet(other.low), bits: self.bits.meet(other.bits)? }
            .narrowed()
    }

    pub fn apply(self, operation: Operation, wide: bool, other: Self) -> Self {
        use Operation::*;
        let size = Size::of_width(wide);
        match (operation, self.constant(), other.constant()) {
            (_, Some(left), Some(right)) => Self::exactly(operation.apply(wide, left, right)),
            (Move, ..) => other.extend(size, false),
            (MoveSigned(from), ..) => other.extend(from, true).extend(size, false),
            (Truncate(to), ..) => self.extend(to, false).extend(size, false),
            (Swap(to), ..) => Self::ANY.extend(to, false),
            _ => {
                let mut result = Self { bits: self.bits.apply(operation, wide, other.bits), ..Self::ANY };
                // For these the low half of the result depends on the low halves alone.
                if !wide || matches!(operation, Add | Subtract | Negate | Multiply | And) {
                    result.low = self.low.apply(operation, other.low);
                }
                if !wide {
                    result.bits = Bits::new(result.bits.ones as u32 as u64, result.bits.unknown as u32 as u64);
                } else if operation == ShiftLeft && other.constant() == Some(32) {
                    // The first half of the usual way to extend 32 bits.
                    let [unsigned, signed] =
                        self.low.spans().map(|(low, high)| Bounds::wrapping((low << 32, high << 32)));
                    result.whole = unsigned.meet(signed);
                } else {
                    result.whole = self.whole.apply(operation, other.whole);
                }
                if operation == TrailingZeros {
                    result.whole.unsigned.1 = result.whole.unsigned.1.min(self.bits.ones.trailing_zeros().into());
                } else if operation == And {
                    // It has lost no more than the bits that the other side may lack.
                    let [least, lost] = [
                        self.extend(size, false).unsigned().0,
                        size.extend(self.bits.possible() & !other.bits.ones, false),
                    ];
                    result.whole.unsigned.0 = result.whole.unsigned.0.max(least.saturating_sub(lost));
                }
                result.settled()
            }
        }
    }

    /// Both sides where `condition` holds, or `None` if it cannot.
    pub fn assume(mut self, condition: Condition, wide: bool, mut other: Self) -> Option<(Self, Self)> {
        if let (Some(left), Some(right)) = (self.constant(), other.constant()) {
            return condition.holds(wide, left, right).then_some((self, other));
        }
        let mask = Size::of_width(wide).extend(u64::MAX, false);
        match condition {
            Condition::AnyBit if self.bits.possible() & other.bits.possible() & mask == 0 => return None,
            Condition::NoBit => self.bits = self.bits.meet(Bits::new(0, !(other.bits.ones & mask)))?,
            _ if wide => (self.whole, other.whole) = self.whole.assume(condition, other.whole)?,
            _ => (self.low, other.low) = self.low.assume(condition, other.low)?,
        }
        Some((self.narrowed()?, other.narrowed()?))
    }

    /// For results, which are empty only where the code cannot be reached.
    fn settled(self) -> Self {
        self.narrowed().unwrap_or(Self::ANY)
    }

    /// Lets each kind of knowledge narrow the others.
    fn narrowed(mut self) -> Option<Self> {
        let Bits { ones, unknown } = self.bits;
        self.whole = self.whole.meet(Bounds::wrapping((ones.into(), (ones | unknown).into())));
        self.whole = self.whole.rounded(self.bits)?.reconciled()?;
        let low_bits = Bounds::wrapping(((ones as u32).into(), ((ones | unknown) as u32).into()));
        self.low = self.low.meet(low_bits).meet(self.whole.cut()).rounded(self.bits)?.reconciled()?;
        let (first, last) = self.whole.unsigned;
        if first >> 32 == last >> 32 {
            let (top, (low, high)) = (i128::from(first >> 32 << 32), self.low.spans()[0]);
            self.whole = self.whole.meet(Bounds::wrapping((top + low, top + high)));
        } else if self.fits(Size::Word, true) {
            self.whole = self.whole.meet(Bounds::wrapping(self.low.spans()[1]));
        }
        self.whole = self.whole.reconciled()?;
        let (first, last) = self.whole.unsigned;
        let varying = u64::MAX.checked_shr((first ^ last).leading_zeros()).unwrap_or(0);
        self.bits = self.bits.meet(Bits::new(first, varying))?;
        Some(self.constant().map_or(self, Self::exactly))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn contains(range: Range, number: u64) -> bool {
        range.join(Range::exactly(number)) == range
    }

    /// A number near an edge, and a range that holds it.
    fn member() -> impl Strategy<Value = (u64, Range)> {
        let edges = select(&[0u64, 0, 32, 128, 1 << 15, 1 << 31, 1 << 32, 1 << 63, 0xffff_ffff_8000_0000][..]);
        let number = prop_oneof![8 => (edges, -40..40i64).prop_map(|(edge, by)| edge.wrapping_add_signed(by)), 1 => any::<u64>()];
        (number.clone(), number, -9..9i64, 0..3).prop_map(|(number, far, by, kind)| {
            let other = [number, number.wrapping_add_signed(by), far][kind as usize];
            (number, Range::exactly(number).join(Range::exactly(other)))
        })
    }

    fn operation() -> impl Strategy<Value = Operation> {
        use Operation::*;
        let mut all = vec![Add, Subtract, Multiply, Divide, SignedDivide, Remainder, SignedRemainder, Or, And, Xor];
        all.extend([ShiftLeft, ShiftRight, SignedShiftRight, Negate, Move]);
        all.extend([MultiplyHigh, SignedMultiplyHigh, LeadingZeros, TrailingZeros, Ones]);
        all.extend(
            [Size::Byte, Size::Half, Size::Word].into_iter().flat_map(|to| [MoveSigned(to), Truncate(to), Swap(to)]),
        );
        select(all)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 50_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn no_number_escapes_its_range(
            (mut number, mut range) in member(),
            steps in prop::collection::vec((operation(), any::<[bool; 2]>(), member(), member(), 0..6usize), 1..4),
        ) {
            use Condition::*;
            for (operation, [wide, wide_test], operand, compared, test) in steps {
                (number, range) = (operation.apply(wide, number, operand.0), range.apply(operation, wide, operand.1));
                prop_assert!(contains(range, number));
                let test = [Equal, Above, Below, Greater, Less, AnyBit][test];
                let test = if test.holds(wide_test, number, compared.0) { test } else { test.negated() };
                let (left, right) = range.assume(test, wide_test, compared.1).unwrap();
                prop_assert!(contains(left, number) && contains(right, compared.0));
                range = left;
            }
        }
    }
}
