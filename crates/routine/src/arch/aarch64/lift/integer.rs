//! The instructions that compute with general registers. One that is refused has changed nothing.

use super::flags::CARRY_SET;
use super::operands::{Lift, Reference, SPECIAL, ones};
use super::{Lifted, objections};
use crate::instruction::Operation::{self, *};
use crate::instruction::Size;
use crate::meaning::{Base, Term};

/// Swaps each group of so many bits with its neighbour.
fn swap_neighbours(value: Term, bits: u64) -> Term {
    let mask = u64::MAX / ((1 << bits) + 1);
    ((value & mask) << bits) | ((value >> bits) & mask)
}

impl<'a> Lift<'a> {
    /// Whether it is one of this file's, and leaves the flags alone.
    pub fn only_computes(&self) -> bool {
        let sets_flags = match self.field(24, 5) {
            0b10001 | 0b01011 | 0b11010 => self.bit(29),
            0b10010 | 0b01010 => self.field(29, 2) == 3 && (self.field(24, 5) == 0b01010 || !self.bit(23)),
            0b10000 | 0b10011 | 0b11011 => false,
            _ => return false,
        };
        !sets_flags
    }

    fn first(&self) -> Term<'a> {
        self.get(self.rn(), self.size())
    }

    fn second(&self) -> Term<'a> {
        self.get(self.rm(), self.size())
    }

    fn give(&self, result: Term<'a>) -> Lifted {
        self.set(self.rd(), self.size(), result);
        Ok(())
    }

    pub fn with_immediate(&self) -> Lifted {
        let (size, bits) = (self.size(), self.size().bits());
        match (self.field(23, 3), self.reference) {
            // A page of the global offset table, or of an import, serves only the instruction that has the rest.
            (0 | 1, Some(Reference::Slot(_))) => self.set(self.rd(), Size::Double, 0),
            (0 | 1, Some(Reference::Direct(target))) if self.bit(31) && matches!(target.base, Base::Import(_)) => {
                self.set(self.rd(), Size::Double, 0)
            }
            (0 | 1 | 2 | 5, Some(Reference::Direct(target))) => {
                self.set(self.rd(), Size::Double, self.writer.address(target))
            }
            (0 | 1, None) if !self.bit(31) => {
                let distance = self.signed_field(5, 19) << 2 | i64::from(self.field(29, 2));
                self.set(self.rd(), Size::Double, self.writer.address(self.here(distance)));
            }
            (0 | 1, None) | (_, Some(_)) => return Err(&objections::RELOCATION),
            (2, _) => {
                let number = u64::from(self.field(10, 12)) << (12 * self.field(22, 1));
                self.sum(self.get_or_stack(self.rn(), size), self.constant(number), Some(number), true);
            }
            (4, _) => self.logical(self.constant(self.pattern().ok_or(&objections::UNDECODABLE)?), true),
            (5, _) if 16 * self.field(21, 2) < bits => {
                let place = 16 * self.field(21, 2);
                let number = u64::from(self.field(5, 16)) << place;
                return self.give(match self.field(29, 2) {
                    0 => self.constant(!number),
                    2 => self.constant(number),
                    3 => self.get(self.rd(), size) & !(0xffff << place) | number,
                    _ => return Err(&objections::UNDECODABLE),
                });
            }
            (6, _) if self.bit(22) == self.wide() && self.field(16, 6).max(self.field(10, 6)) < bits => {
                return self.bitfield(self.field(16, 6), self.field(10, 6));
            }
            (7, _) if self.is(0x6020_0000, 0) && self.bit(22) == self.wide() && self.field(10, 6) < bits => {
                return self.give(self.window(self.first(), self.second(), self.field(10, 6)));
            }
            _ => return Err(&objections::UNUSUAL),
        }
        Ok(())
    }

    /// A logical instruction's number: a rotated run of ones, repeated in a power of two.
    fn pattern(&self) -> Option<u64> {
        let (rotation, top) = (self.field(16, 6), self.field(10, 6));
        let size = 1 << (self.field(22, 1) << 6 | (!top & 63)).checked_ilog2()?;
        let run = Some(top % size + 1).filter(|&run| run < size && size <= self.size().bits())?;
        Some(self.size().extend((ones(run) * (u64::MAX / ones(size))).rotate_right(rotation), false))
    }

    /// The two side by side, without so many low bits.
    fn window(&self, high: Term<'a>, low: Term<'a>, by: u32) -> Term<'a> {
        if by == 0 {
            return low;
        }
        self.apply(low, ShiftRight, u64::from(by)) | self.apply(high, ShiftLeft, u64::from(self.size().bits() - by))
    }

    /// Each alias is written as what it means, since the verifier can bound a shift or an extension but not a rotation.
    fn bitfield(&self, rotation: u32, top: u32) -> Lifted {
        let (bits, source) = (self.size().bits(), self.first());
        let (from, to) = if top >= rotation { (rotation, 0) } else { (0, bits - rotation) };
        let width = top + 1 - from;
        let unsigned = || {
            let lowered = self.apply(source, ShiftRight, u64::from(from));
            if from + width == bits || to + width == bits { lowered } else { lowered & ones(width) }
        };
        let placed = |field: Term<'a>| self.apply(field, ShiftLeft, u64::from(to));
        self.give(match (self.field(29, 2), Size::of(width / 8).filter(|it| it.bits() == width && from == 0)) {
            (0, Some(size)) => placed(source.signed(size)),
            (0, None) => {
                let raised = self.apply(source, ShiftLeft, u64::from(bits - 1 - top));
                placed(self.apply(raised, SignedShiftRight, u64::from(bits - width)))
            }
            (1, _) => self.get(self.rd(), self.size()) & !(ones(width) << to) | placed(unsigned()),
            (2, _) => placed(unsigned()),
            _ => return Err(&objections::UNDECODABLE),
        })
    }

    fn sum(&self, left: Term<'a>, right: Term<'a>, number: Option<u64>, takes_stack: bool) {
        if self.bit(29) {
            return self.set(self.rd(), self.size(), self.compare(left, right, number));
        }
        let result = self.apply(left, if self.bit(30) { Subtract } else { Add }, right);
        if takes_stack {
            self.set_or_stack(self.rd(), self.size(), result)
        } else {
            self.set(self.rd(), self.size(), result)
        }
    }

    fn logical(&self, right: Term<'a>, takes_stack: bool) {
        let kind = self.field(29, 2) as usize;
        // This is `mov`, whose value may be a pointer.
        let is_move = kind == 1 && self.rn() == SPECIAL;
        let result = if is_move { right } else { self.apply(self.first(), [And, Or, Xor, And][kind], right) };
        if kind == 3 {
            self.set_by_result(result);
        }
        if takes_stack && kind != 3 {
            self.set_or_stack(self.rd(), self.size(), result)
        } else {
            self.set(self.rd(), self.size(), result)
        }
    }

    fn shifted(&self) -> Lifted<Term<'a>> {
        let (value, by) = (self.second(), self.field(10, 6));
        match [ShiftLeft, ShiftRight, SignedShiftRight].get(self.field(22, 2) as usize) {
            _ if by >= self.size().bits() => Err(&objections::UNDECODABLE),
            _ if by == 0 => Ok(value),
            Some(&shift) => Ok(self.apply(value, shift, u64::from(by))),
            None => Ok(self.window(value, value, by)),
        }
    }

    pub fn with_registers(&self) -> Lifted {
        if self.reference.is_some() {
            return Err(&objections::RELOCATION);
        }
        match (self.bit(28), self.field(21, 4)) {
            (false, ..8) => {
                let right = self.shifted()?;
                self.logical(if self.bit(21) { self.inverted(right) } else { right }, false);
            }
            (false, 8 | 10 | 12) => self.sum(self.first(), self.shifted()?, None, false),
            (false, 9) if self.field(10, 3) <= 4 => {
                let right = self.extended(self.field(10, 3)).cut(self.size());
                self.sum(self.get_or_stack(self.rn(), self.size()), right, None, true);
            }
            (true, 0) if self.field(10, 6) == 0 => {
                let right = if self.bit(30) { self.inverted(self.second()) } else { self.second() };
                let carry = self.condition(CARRY_SET);
                return self.give(match self.bit(29) {
                    true => self.add(self.first(), right, carry),
                    false => self.apply(self.apply(self.first(), Add, right), Add, carry),
                });
            }
            (true, 4) if !self.bit(29) && !self.bit(11) => {
                let other = match (self.bit(30), self.bit(10)) {
                    (false, false) => self.second(),
                    (false, true) => self.apply(self.second(), Add, 1),
                    (true, false) => self.inverted(self.second()),
                    (true, true) => self.apply(self.constant(0u64), Subtract, self.second()),
                };
                return self.give(self.condition(self.field(12, 4)).select(self.first(), other));
            }
            (true, 6) if self.field(29, 2) == 0 => return self.of_two(),
            (true, 6) if self.field(29, 2) == 2 && self.rm() == 0 => return self.of_one(),
            (true, 8..) if self.field(29, 2) == 0 => return self.multiply(),
            _ => return Err(&objections::UNUSUAL),
        }
        Ok(())
    }

    fn of_two(&self) -> Lifted {
        let (left, right) = (self.first(), self.second());
        let by = |operation: Operation| self.apply(left, operation, right);
        self.give(match self.field(10, 6) {
            2 => by(Divide),
            3 => by(SignedDivide),
            8 => by(ShiftLeft),
            9 => by(ShiftRight),
            10 => by(SignedShiftRight),
            11 => by(ShiftRight) | self.apply(left, ShiftLeft, self.constant(0u64) - right),
            _ => return Err(&objections::UNUSUAL),
        })
    }

    fn of_one(&self) -> Lifted {
        let value = self.first();
        let reversed = || value.apply(Swap(self.size()), true, 0);
        self.give(match (self.field(10, 6), self.wide()) {
            (0, _) => [4, 2, 1].into_iter().fold(reversed(), swap_neighbours),
            (1, _) => swap_neighbours(value, 8),
            (2, false) | (3, true) => reversed(),
            (2, true) => swap_neighbours(reversed(), 32),
            (4, _) => self.apply(value, LeadingZeros, 0),
            (5, _) => self.apply(value ^ self.apply(value, SignedShiftRight, 1), LeadingZeros, 0) - 1,
            _ => return Err(&objections::UNUSUAL),
        })
    }

    fn multiply(&self) -> Lifted {
        let [left, right] = [self.rn(), self.rm()].map(|number| self.get(number, Size::Word));
        let product = match (self.field(21, 3), self.wide()) {
            (0, _) => self.apply(self.first(), Multiply, self.second()),
            (1, true) => left.signed(Size::Word) * right.signed(Size::Word),
            (5, true) => left * right,
            (2, true) if !self.bit(15) => {
                return self.give(self.apply(self.first(), SignedMultiplyHigh, self.second()));
            }
            (6, true) if !self.bit(15) => return self.give(self.apply(self.first(), MultiplyHigh, self.second())),
            _ => return Err(&objections::UNUSUAL),
        };
        self.give(self.apply(self.get(self.ra(), self.size()), if self.bit(15) { Subtract } else { Add }, product))
    }
}
