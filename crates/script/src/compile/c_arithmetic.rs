//! The arithmetic of C headers.
//!
//! A script computes in 64 bits. A header's macro is written for C, where `~1U` has 32 bits and `1 << 31` is negative.
//! So each operator that a header spells converts its operands as C does, and cuts its result to their type.

use routine::instruction::{Operation, R0};
use routine::types::Type;

use super::Compiler;
use super::values::Value;
use crate::refusal::Outcome;
use crate::syntax::{CInteger, Expression, Form};

fn as_type(kind: CInteger) -> Type {
    Type::integer(if kind.is_long { 8 } else { 4 }, kind.is_signed)
}

fn common(one: CInteger, other: CInteger) -> CInteger {
    CInteger::ALL.into_iter().rfind(|kind| [one, other].contains(kind)).unwrap_or(one)
}

/// C gives a count of 32 or more no meaning in 32 bits.
fn of_shift(shifted: CInteger, count: &Value) -> CInteger {
    CInteger { is_long: shifted.is_long || count.exact().is_some_and(|count| count >= 32), ..shifted }
}

/// Only integers have one.
fn promoted_type(kind: &Type) -> Option<CInteger> {
    let (size, is_signed) = kind.number().filter(|_| !matches!(kind, Type::Pointer(_)))?;
    Some(if size < 4 { CInteger::INT } else { CInteger { is_long: size == 8, is_signed } })
}

/// C's type of what an expression gives, once that is promoted.
fn promoted(expression: &Expression, value: &Value) -> Option<CInteger> {
    let declared = promoted_type(&value.kind)?;
    Some(match (&expression.form, value.exact()) {
        (Form::Number(_, kind), _) => *kind,
        (Form::SizeOf(_) | Form::OffsetOf(..), _) => CInteger::UNSIGNED_LONG,
        (Form::Cast(..) | Form::CArithmetic(..) | Form::CChoice(..), _) | (_, None) => declared,
        // An enumerator, or what the script has computed.
        (_, Some(number)) if CInteger::INT.holds(number) => CInteger::INT,
        _ => declared,
    })
}

impl<'a> Compiler<'a> {
    /// To the script, a header's constant is a literal like any other.
    pub(super) fn of_header(&mut self, expression: &'a Expression) -> Outcome<Value> {
        let value = self.c_value(expression)?;
        Ok(match (&value.kind, value.exact()) {
            (Type::Integer { .. }, Some(number)) => Value::literal(number as u64, number < 0),
            _ => value,
        })
    }

    /// As `promoted`, for an expression that may never be evaluated.
    fn c_type(&mut self, expression: &'a Expression) -> Option<CInteger> {
        match &expression.form {
            Form::CComparison(..) | Form::Binary("&&" | "||", ..) | Form::Unary("!", _) => Some(CInteger::INT),
            Form::CArithmetic("<<" | ">>", Some(shifted), count) => {
                Some(of_shift(self.c_type(shifted)?, &self.unevaluated(count).ok()?))
            }
            Form::CArithmetic(_, None, only) => self.c_type(only),
            Form::CArithmetic(_, Some(one), other) | Form::CChoice(_, one, other) => self.common_c_type(one, other),
            Form::Cast(kind, _) => promoted_type(&self.resolve(kind).ok()?),
            _ => promoted(expression, &self.unevaluated(expression).ok()?),
        }
    }

    pub(super) fn common_c_type(&mut self, one: &'a Expression, other: &'a Expression) -> Option<CInteger> {
        Some(common(self.c_type(one)?, self.c_type(other)?))
    }

    /// The value of an expression, in one of C's types if that is given.
    pub(super) fn converted(&mut self, expression: &'a Expression, kind: Option<CInteger>) -> Outcome<Value> {
        let Some(kind) = kind else { return self.value(expression) };
        self.at(expression, |this| this.c_value(expression).and_then(|value| this.cast(value, &as_type(kind))))
    }

    fn c_value(&mut self, expression: &'a Expression) -> Outcome<Value> {
        if let Form::CChoice(condition, chosen, otherwise) = &expression.form {
            let kind = self.common_c_type(chosen, otherwise);
            let value = self.choose(condition, chosen, Some(otherwise), kind)?;
            return kind.into_iter().try_fold(value, |value, kind| self.cast(value, &as_type(kind)));
        }
        let Form::CArithmetic(operator, left, right) = &expression.form else { return self.value(expression) };
        let mut operand = |operand: &'a Expression| {
            let value = self.at(operand, |this| this.c_value(operand).and_then(|value| this.hold(value)))?;
            Ok((promoted(operand, &value), value))
        };
        let (operator, (left_kind, left)) = match (left, *operator) {
            (Some(left), _) => (*operator, operand(left)?),
            (None, "~") => ("^", (Some(CInteger::INT), Value::literal(u64::MAX, true))),
            (None, sign) => (sign, (Some(CInteger::INT), Value::literal(0, false))),
        };
        let (right_kind, right) = operand(right)?;
        let Some((left_kind, right_kind)) = left_kind.zip(right_kind) else {
            return self.arithmetic(operator, left, right);
        };
        let is_shift = matches!(operator, "<<" | ">>");
        let kind = as_type(if is_shift { of_shift(left_kind, &right) } else { common(left_kind, right_kind) });
        let left = self.cast(left, &kind).and_then(|left| self.hold(left))?;
        let right = if is_shift { right } else { self.cast(right, &kind)? };
        let result = if operator == ">>" && left_kind.is_signed && !(left.is_constant() && right.is_constant()) {
            let count = self.operands(&left, &right)?;
            self.code.compute(Operation::SignedShiftRight, R0, count);
            Value::result(Type::SIGNED)
        } else {
            self.arithmetic(operator, left, right)?
        };
        self.cast(result, &kind)
    }
}

/// In C, a negative `int` such as `1 << 31` equals the `unsigned` that has its bits.
pub(super) fn match_unsigned(expression: &Expression, constant: &mut Value, other: &Value) {
    if let (Form::CArithmetic(..) | Form::CChoice(..), Some(number @ ..0)) = (&expression.form, constant.exact())
        && CInteger::INT.holds(number)
        && other.kind == as_type(CInteger::UNSIGNED)
        && !other.is_constant()
    {
        *constant = Value::constant(other.kind.clone(), (number as u32).into());
    }
}
