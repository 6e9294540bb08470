//! The flags, as the conditions that they answer.
//!
//! A cell holds each condition whole, so `jle` after `cmp` is one comparison of the operands, from which the verifier
//! can learn. The conditions that nothing asks for are dropped later.

use super::FIRST_CONDITION;
use super::operands::Lift;
use crate::instruction::{Condition, Operation, Size};
use crate::meaning::{Cell, IntoTerm, Term};

/// In the order of their encodings.
#[derive(Clone, Copy)]
pub(super) enum Flag {
    Overflow,
    Carry,
    Zero,
    BelowOrEqual,
    Sign,
    Parity,
    Less,
    LessOrEqual,
}

use Flag::*;

const ALL: [Flag; 8] = [Overflow, Carry, Zero, BelowOrEqual, Sign, Parity, Less, LessOrEqual];

/// Compares two values of a size, which are extended with zeros.
pub(super) fn compare<'a>(condition: Condition, size: Size, left: Term<'a>, right: Term<'a>) -> Term<'a> {
    match (condition, size) {
        (Condition::Less | Condition::LessOrEqual | Condition::Greater, Size::Byte | Size::Half) => {
            left.signed(size).test(condition, true, right.signed(size))
        }
        _ => left.test(condition, size == Size::Double, right),
    }
}

impl<'a> Lift<'a> {
    pub fn flag(&self, flag: Flag) -> Term<'a> {
        self.writer.get(Cell(FIRST_CONDITION + flag as usize))
    }

    pub fn set_flag(&self, flag: Flag, value: impl IntoTerm<'a>) {
        self.writer.set(Cell(FIRST_CONDITION + flag as usize), value);
    }

    /// That of a conditional instruction.
    pub fn condition(&self) -> Term<'a> {
        let code = self.it.condition_code() as usize - 1;
        let holds = self.flag(ALL[code / 2]);
        if code.is_multiple_of(2) { holds } else { holds.equals(0) }
    }

    pub fn is_negative(&self, size: Size, value: Term<'a>) -> Term<'a> {
        compare(Condition::Less, size, value, self.writer.constant(0))
    }

    /// Sets these two, and the conditions that follow from them and the others.
    pub fn set_carry_and_overflow(&self, carry: impl IntoTerm<'a>, overflow: impl IntoTerm<'a>) {
        self.set_flag(Carry, carry);
        self.set_flag(Overflow, overflow);
        self.set_flag(BelowOrEqual, self.flag(Carry) | self.flag(Zero));
        self.set_flag(Less, self.flag(Sign) ^ self.flag(Overflow));
        self.set_flag(LessOrEqual, self.flag(Less) | self.flag(Zero));
    }

    /// As the bitwise instructions do.
    pub fn set_by_result(&self, size: Size, result: Term<'a>) {
        let zero = self.writer.constant(0);
        self.set_flag(Zero, compare(Condition::Equal, size, result, zero));
        self.set_flag(Sign, self.is_negative(size, result));
        self.set_flag(Parity, (result.cut(Size::Byte).apply(Operation::Ones, true, 0) & 1).equals(0));
        self.set_carry_and_overflow(0, 0);
        self.set_flag(LessOrEqual, compare(Condition::LessOrEqual, size, result, zero));
    }

    /// Gives the sum.
    pub fn add(&self, size: Size, left: Term<'a>, right: Term<'a>, carry: Term<'a>) -> Term<'a> {
        let wide = size == Size::Double;
        let sum = left.apply(Operation::Add, wide, right).apply(Operation::Add, wide, carry).cut(size);
        let [below, at_most] = [Condition::Below, Condition::BelowOrEqual].map(|it| compare(it, size, sum, left));
        self.set_by_result(size, sum);
        self.set_carry_and_overflow(carry.select(at_most, below), self.is_negative(size, (left ^ sum) & (right ^ sum)));
        sum
    }

    /// Gives the difference.
    pub fn subtract(&self, size: Size, left: Term<'a>, right: Term<'a>, borrow: Option<Term<'a>>) -> Term<'a> {
        let (wide, holds) = (size == Size::Double, |condition| compare(condition, size, left, right));
        let difference = left.apply(Operation::Subtract, wide, right);
        let difference = borrow.map_or(difference, |it| difference.apply(Operation::Subtract, wide, it)).cut(size);
        let (below, at_most) = (holds(Condition::Below), holds(Condition::BelowOrEqual));
        let overflow = self.is_negative(size, (left ^ right) & (left ^ difference));
        self.set_by_result(size, difference);
        self.set_carry_and_overflow(borrow.map_or(below, |borrow| borrow.select(at_most, below)), overflow);
        if borrow.is_none() {
            self.set_flag(Zero, holds(Condition::Equal));
            self.set_flag(BelowOrEqual, at_most);
            self.set_flag(Less, holds(Condition::Less));
            self.set_flag(LessOrEqual, holds(Condition::LessOrEqual));
        }
        difference
    }

    /// Runs `change`, and undoes what it has done to the flags if `count` is zero.
    pub fn unless_zero(&self, count: Term<'a>, change: impl FnOnce()) {
        let before = ALL.map(|flag| self.flag(flag));
        change();
        ALL.into_iter().zip(before).for_each(|(flag, old)| self.set_flag(flag, count.select(self.flag(flag), old)));
    }
}
