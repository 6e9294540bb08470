//! Floating-point numbers, which a routine can read, keep, print and turn into integers.

use routine::Helper;
use routine::instruction::{Condition, Operation, R0, R1, R2, R3};
use routine::types::Type;

use super::Compiler;
use super::values::Value;
use crate::Returned;
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form};

impl<'a> Compiler<'a> {
    /// Copies a vector register into the frame, or as much of it as a `kind` takes.
    pub(super) fn vector(&mut self, number: u8, kind: &Type) -> Outcome<Value> {
        let copy = self.allocate(self.records.room(kind).max(16))?;
        for half in 0..self.records.room(kind).min(16) as i32 / 8 {
            self.code.set(R1, i32::from(number) + 16 * half);
            self.code.helper(Helper::Vector);
            self.code.store(self.base(), copy + 8 * half, R0);
        }
        self.member((self.base(), copy), kind, None)
    }

    /// An expression where a floating-point number is wanted, of a size that a cast may tell.
    pub(super) fn float(&mut self, expression: &'a Expression, size: Option<u8>) -> Outcome<Value> {
        let (Form::Name(name) | Form::Call(name, _)) = &expression.form else { return self.value(expression) };
        if let Some(given) = self.with_argument(name, |this, given| this.float(given, size)) {
            return given;
        }
        let value = self.value(expression)?;
        match (name.trim_start_matches("__builtin_"), self.group.1.returned, size) {
            ("retval", Returned::Float(size), _) | ("retval", Returned::Unknown, Some(size)) => {
                self.vector(0, &Type::Float(size))
            }
            ("retval", Returned::Unknown, None) => {
                let doubt = "nothing tells the type of retval, so it is taken as a double";
                self.caution(expression.origin, format!("{doubt}; write (double)retval or (float)retval"));
                self.vector(0, &Type::Float(8))
            }
            (name, _, Some(size)) if name.starts_with("farg") => Ok(Value { kind: Type::Float(size), ..value }),
            _ => Ok(value),
        }
    }

    /// Rounds an owned number toward zero. One that is too large, or is no number, gives the greatest `int64` of its sign.
    pub(super) fn truncate(&mut self, value: &Value, size: u8) -> Outcome<Value> {
        let (fraction, exponent) = if size == 4 { (23, 8) } else { (52, 11) };
        let ([unsigned, done], slot) = ([(); 2].map(|()| self.code.label()), self.in_frame(&value.kind, value)?);
        self.code.load(R3, self.base(), slot);
        self.code.compute(Operation::ShiftLeft, R3, 63 - fraction - exponent);
        // r1 gets the power of two, and then r0 the fraction with its leading one at bit 63.
        self.code.set(R1, R3);
        self.code.compute(Operation::ShiftLeft, R1, 1);
        self.code.compute(Operation::ShiftRight, R1, 64 - exponent);
        self.code.compute(Operation::Subtract, R1, (1 << (exponent - 1)) - 1);
        self.code.set(R0, 0);
        self.code.branch(R1, Condition::Less, 0, done);
        self.code.constant(R0, i64::MAX as u64);
        self.code.branch(R1, Condition::Greater, 62, unsigned);
        self.code.set(R2, R3);
        self.code.compute(Operation::ShiftLeft, R2, exponent);
        self.code.constant(R0, 1 << 63);
        self.code.compute(Operation::Or, R0, R2);
        self.code.compute(Operation::Xor, R1, 63);
        self.code.compute(Operation::ShiftRight, R0, R1);
        self.code.bind(unsigned);
        self.code.branch(R3, Condition::GreaterOrEqual, 0, done);
        self.code.compute(Operation::Negate, R0, 0);
        self.code.bind(done);
        Ok(Value::result(Type::SIGNED))
    }
}
