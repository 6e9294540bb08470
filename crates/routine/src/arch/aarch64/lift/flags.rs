//! The flags, as the conditions that they answer.
//!
//! A cell holds each condition whole, so `b.gt` after `cmp` is one comparison of the operands, from which the verifier
//! can learn. The conditions that nothing asks for are dropped later.

use super::FIRST_CONDITION;
use super::operands::Lift;
use crate::instruction::{Condition, Operation};
use crate::meaning::{Cell, IntoTerm, Term};

/// In the order of their encodings.
#[derive(Clone, Copy)]
enum Flag {
    Zero,
    Carry,
    Negative,
    Overflow,
    Higher,
    GreaterOrEqual,
    Greater,
}

use Flag::*;

const ALWAYS: u32 = 14;
pub(super) const CARRY_SET: u32 = 2 * Carry as u32;

/// Whether a condition holds for flags that are given as the four bits N, Z, C and V.
pub(super) fn holds(condition: u32, flags: u32) -> bool {
    let [negative, zero, carry, overflow] = [8, 4, 2, 1].map(|bit| flags & bit != 0);
    let at_least = negative == overflow;
    let even = [zero, carry, negative, overflow, carry && !zero, at_least, at_least && !zero];
    even.get(condition as usize / 2).is_none_or(|&holds| holds == condition.is_multiple_of(2))
}

impl<'a> Lift<'a> {
    fn flag(&self, flag: Flag) -> Term<'a> {
        self.writer.get(Cell(FIRST_CONDITION + flag as usize))
    }

    fn set_flag(&self, flag: Flag, value: impl IntoTerm<'a>) {
        self.writer.set(Cell(FIRST_CONDITION + flag as usize), value);
    }

    pub fn condition(&self, code: u32) -> Term<'a> {
        if code >= ALWAYS {
            return self.constant(1u64);
        }
        let even = self.writer.get(Cell(FIRST_CONDITION + code as usize / 2));
        if code.is_multiple_of(2) { even } else { even.equals(0) }
    }

    pub fn set_flags_to(&self, flags: u32) {
        for code in (0..ALWAYS).step_by(2) {
            self.writer.set(Cell(FIRST_CONDITION + code as usize / 2), u64::from(holds(code, flags)));
        }
    }

    fn is_negative(&self, value: Term<'a>) -> Term<'a> {
        value.test(Condition::Less, self.wide(), 0)
    }

    fn set_flags(&self, result: Term<'a>, carry: impl IntoTerm<'a>, overflow: impl IntoTerm<'a>) {
        self.set_flag(Zero, result.test(Condition::Equal, self.wide(), 0));
        self.set_flag(Negative, self.is_negative(result));
        self.set_flag(Carry, carry);
        self.set_flag(Overflow, overflow);
        let is_other = self.flag(Zero).equals(0);
        self.set_flag(Higher, self.flag(Carry) & is_other);
        self.set_flag(GreaterOrEqual, self.flag(Negative).equals(self.flag(Overflow)));
        self.set_flag(Greater, self.flag(GreaterOrEqual) & is_other);
    }

    /// As `ands` does.
    pub fn set_by_result(&self, result: Term<'a>) {
        self.set_flags(result, 0, 0);
        self.set_flag(GreaterOrEqual, result.test(Condition::GreaterOrEqual, self.wide(), 0));
        self.set_flag(Greater, result.test(Condition::Greater, self.wide(), 0));
    }

    /// Sets the flags, and gives the sum.
    pub fn add(&self, left: Term<'a>, right: Term<'a>, carry: Term<'a>) -> Term<'a> {
        let sum = self.apply(self.apply(left, Operation::Add, right), Operation::Add, carry);
        let [below, at_most] = [Condition::Below, Condition::BelowOrEqual].map(|it| sum.test(it, self.wide(), left));
        self.set_flags(sum, carry.select(at_most, below), self.is_negative((left ^ sum) & (right ^ sum)));
        sum
    }

    /// Sets the flags, and gives the difference.
    pub fn subtract(&self, left: Term<'a>, right: Term<'a>) -> Term<'a> {
        let (difference, holds) =
            (self.apply(left, Operation::Subtract, right), |it| left.test(it, self.wide(), right));
        let overflow = self.is_negative((left ^ right) & (left ^ difference));
        self.set_flags(difference, holds(Condition::AboveOrEqual), overflow);
        self.set_flag(Zero, holds(Condition::Equal));
        self.set_flag(Higher, holds(Condition::Above));
        self.set_flag(GreaterOrEqual, holds(Condition::GreaterOrEqual));
        self.set_flag(Greater, holds(Condition::Greater));
        difference
    }

    /// Either of those, as bit 30 says. To add a small `number` sets the same flags as to subtract its negation, and that
    /// is how compilers compare with a negative one.
    pub fn compare(&self, left: Term<'a>, right: Term<'a>, number: Option<u64>) -> Term<'a> {
        match number {
            _ if self.bit(30) => self.subtract(left, right),
            Some(number @ 1..) => self.subtract(left, self.constant(number.wrapping_neg())),
            _ => self.add(left, right, self.constant(0u64)),
        }
    }
}
