//! Subtraction with a `uint64`.
//!
//! A difference is an `int64`, so that an earlier time less a later one is negative. That of two `uint64`s needs 65
//! bits. A quotient or a remainder of it is computed from all 65. A cast and the operators on bits want only the low
//! 64. Anywhere else, a difference that does not fit is a mishap.

use routine::instruction::{Condition, Operation, R0, R1, R2};
use routine::types::Type;

use super::Compiler;
use super::values::Value;
use crate::output::Mishap;
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form};

fn may_be_negative(value: &Value) -> bool {
    value.kind.number().is_some_and(|(_, signed)| signed) && value.exact().is_none_or(i128::is_negative)
}

/// Whether the difference of these may need more than 64 bits. That of constants is checked as it is compiled.
pub(super) fn may_not_fit(left: &Value, right: &Value) -> bool {
    let are = |test: fn(&Value) -> bool| test(left) && test(right);
    are(|value| matches!(value.kind, Type::Integer { .. } | Type::Enum(_)))
        && !are(Value::is_constant)
        && !are(|value| value.kind != Type::UNSIGNED)
}

impl<'a> Compiler<'a> {
    /// The value of an expression whose low 64 bits are all that is wanted.
    pub(super) fn wrapped(&mut self, expression: &'a Expression) -> Outcome<Value> {
        match &expression.form {
            Form::Binary("-", left, right) => self.at(expression, |this| {
                let [left, right] = this.binary_operands("-", left, right)?;
                this.combine("-", left, right)
            }),
            _ => self.value(expression),
        }
    }

    /// Leaves the low word of the difference in r0, the high word in r2, and in r1 the high word that would fit.
    fn subtract_widely(&mut self, left: &Value, right: &Value) -> Outcome<()> {
        self.load(R1, right)?;
        self.load(R0, left)?;
        let signs = [(left, R0), (right, R1)];
        match signs.into_iter().find(|(value, _)| may_be_negative(value)) {
            // The other one is the `uint64`.
            Some((_, register)) => {
                self.code.set(R2, register);
                let extend = if register == R0 { Operation::SignedShiftRight } else { Operation::ShiftRight };
                self.code.compute(extend, R2, 63);
            }
            None => self.code.set(R2, 0),
        }
        let unborrowed = self.code.label();
        self.code.branch(R0, Condition::AboveOrEqual, R1, unborrowed);
        self.code.compute(Operation::Subtract, R2, 1);
        self.code.bind(unborrowed);
        self.code.compute(Operation::Subtract, R0, R1);
        self.code.set(R1, R0);
        self.code.compute(Operation::SignedShiftRight, R1, 63);
        Ok(())
    }

    /// `left` is held.
    pub(super) fn checked_difference(&mut self, left: &Value, right: &Value) -> Outcome<Value> {
        self.subtract_widely(left, right)?;
        let difference = self.hold(Value::result(Type::SIGNED))?;
        self.warn_unless(R1, Condition::Equal, R2, Mishap::WideDifference);
        self.load(R0, &difference).map(|()| Value::result(Type::SIGNED))
    }

    /// `(left - right) / divisor`, or the same with `%`. All three are held.
    pub(super) fn divided_difference(
        &mut self,
        operator: &str,
        [left, right]: &[Value; 2],
        divisor: Value,
    ) -> Outcome<Value> {
        let [fits, lost, negative, done] = [(); 4].map(|()| self.code.label());
        self.subtract_widely(left, right)?;
        let difference = self.hold(Value::result(Type::SIGNED))?;
        self.code.branch(R1, Condition::Equal, R2, fits);
        if !may_be_negative(left) && !may_be_negative(right) {
            let operation = if operator == "/" { Operation::Divide } else { Operation::Remainder };
            self.load(R1, &divisor)?;
            // With any other divisor the result may not fit either.
            self.code.branch(R1, Condition::LessOrEqual, 1, lost);
            self.code.branch(R2, Condition::NotEqual, 0, negative);
            self.code.compute(operation, R0, R1);
            self.code.jump(done);
            self.code.bind(negative);
            self.code.compute(Operation::Negate, R0, 0);
            self.code.compute(operation, R0, R1);
            self.code.compute(Operation::Negate, R0, 0);
            self.code.jump(done);
        }
        self.code.bind(lost);
        self.warn(Mishap::WideDifference);
        self.code.bind(fits);
        let divisor = self.saturated(divisor)?;
        let result = self.arithmetic(operator, difference, Value { kind: Type::SIGNED, ..divisor })?;
        self.code.bind(done);
        Ok(result)
    }

    /// For a number that a difference is compared with or divided by. Any that is too large for an `int64` then gives
    /// what the largest does.
    pub(super) fn saturated(&mut self, value: Value) -> Outcome<Value> {
        if value.kind != Type::UNSIGNED || value.exact().is_some_and(|number| number >> 63 == 0) {
            return Ok(value);
        }
        let fits = self.code.label();
        self.load(R0, &value)?;
        self.code.branch(R0, Condition::GreaterOrEqual, 0, fits);
        self.code.constant(R0, i64::MAX as u64);
        self.code.bind(fits);
        self.hold(Value::result(Type::SIGNED))
    }

    /// For a value that goes into a variable or a map which a subtraction has made signed.
    pub(super) fn check_sign(&mut self, value: Value) -> Outcome<Value> {
        if value.kind != Type::UNSIGNED || value.exact().is_some_and(|number| number >> 63 == 0) {
            return Ok(value);
        }
        let value = self.hold(value)?;
        self.load(R0, &value)?;
        self.warn_unless(R0, Condition::GreaterOrEqual, 0, Mishap::WideDifference);
        Ok(value)
    }
}
