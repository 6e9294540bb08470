//! Expressions and operators.

use routine::Label;
use routine::instruction::{Condition, Operand, Operation, R0, R1, Size};
use routine::types::Type;

use super::values::{Place, Value};
use super::{Compiler, MAX_WORK};
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form, MAX_DEPTH, number};

fn comparison(operator: &str, signed: bool) -> Option<Condition> {
    use Condition::*;
    let (unsigned, when_signed) = match operator {
        "==" => (Equal, Equal),
        "!=" => (NotEqual, NotEqual),
        "<" => (Below, Less),
        "<=" => (BelowOrEqual, LessOrEqual),
        ">" => (Above, Greater),
        ">=" => (AboveOrEqual, GreaterOrEqual),
        _ => return None,
    };
    Some(if signed { when_signed } else { unsigned })
}

/// Arithmetic is on 64 bits, and is signed unless an operand needs all 64 for its magnitude.
pub(super) fn is_signed(kind: &Type) -> bool {
    kind.number().is_some_and(|(size, signed)| signed || size < 8)
}

/// A parameter of the command line is a number if it reads as one.
pub(super) fn parameter(text: &str) -> Value {
    match text.strip_prefix('-') {
        Some(digits) => number(digits).map(|number| Value::literal(number.wrapping_neg(), true)),
        None => number(text).map(|number| Value::literal(number, false)),
    }
    .unwrap_or_else(|| Value::text(text.as_bytes(), true))
}

impl<'a> Compiler<'a> {
    /// Runs `inside` with its code and errors attributed to `expression`.
    pub(super) fn at<T>(
        &mut self,
        expression: &Expression,
        inside: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let outer = self.code.origin;
        // What goes wrong in the prelude is the fault of the call.
        if expression.origin.source != self.script.tree.prelude {
            self.code.origin = expression.origin;
        }
        (self.work, self.depth) = (self.work + 1, self.depth + 1);
        let result = if self.work > MAX_WORK {
            self.made.error = None;
            self.refuse(
                "the script is too large once its macros and `unroll` are expanded",
                "use `for` loops, or split the script",
            )
        } else if self.depth > 2 * MAX_DEPTH {
            self.refuse("this nests too deep once its macros are expanded", "split it up with variables")
        } else {
            inside(self)
        };
        (self.code.origin, self.depth) = (outer, self.depth - 1);
        result
    }

    pub(super) fn value(&mut self, expression: &'a Expression) -> Outcome<Value> {
        self.at(expression, |this| this.evaluate(expression))
    }

    /// The value, as the routine's own.
    pub(super) fn owned(&mut self, expression: &'a Expression) -> Outcome<Value> {
        self.at(expression, |this| this.evaluate(expression).and_then(|value| this.own(value)))
    }

    /// The value, as the routine's own and safe from the code that follows.
    pub(super) fn held(&mut self, expression: &'a Expression) -> Outcome<Value> {
        self.owned(expression).and_then(|value| self.hold(value))
    }

    /// Leaves a number in r0, and gives its type.
    pub(super) fn number(&mut self, expression: &'a Expression) -> Outcome<Type> {
        self.at(expression, |this| {
            this.evaluate(expression).and_then(|value| this.load(R0, &value).map(|()| value.kind))
        })
    }

    pub(super) fn constant(&mut self, expression: &'a Expression) -> Outcome<i64> {
        self.at(expression, |this| match this.evaluate(expression)?.place {
            Place::Constant(number) => Ok(number as i64),
            _ => this.refuse("this must be a constant number", "write a literal, a #define or a parameter"),
        })
    }

    pub(super) fn constant_text(&mut self, expression: &'a Expression) -> Outcome<String> {
        self.at(expression, |this| match this.evaluate(expression)?.place {
            Place::Text(text) => Ok(String::from_utf8_lossy(&text).into()),
            _ => this.refuse("this must be a constant string", "write it in double quotes"),
        })
    }

    fn evaluate(&mut self, expression: &'a Expression) -> Outcome<Value> {
        let positional = &self.script.inputs.positional;
        match &expression.form {
            Form::Number(number) => Ok(Value::literal(*number, false)),
            Form::Text(text) => Ok(Value::text(text, true)),
            Form::Parameter(None) => Ok(Value::literal(positional.len() as u64, false)),
            Form::Parameter(Some(index)) => {
                Ok(parameter(positional.get(index.wrapping_sub(1)).map_or("0", String::as_str)))
            }
            Form::Variable(name) => self.variable(name),
            Form::Map(name, key) => self.read_map(&self.map_name(name), key.as_deref()),
            Form::Name(name) => {
                self.with_argument(name, Self::value).unwrap_or_else(|| self.call(name, &[], expression.origin))
            }
            Form::Call(name, arguments) => self.call(name, arguments, expression.origin),
            Form::Unary("!", _) | Form::Binary("&&" | "||" | "==" | "!=" | "<" | "<=" | ">" | ">=", ..) => {
                self.truth(expression)
            }
            Form::Unary(operator, operand) => self.unary(operator, operand),
            Form::Binary(operator, left, right) => {
                let left = self.value(left).and_then(|left| self.hold(left))?;
                let right = self.value(right)?;
                self.arithmetic(operator, left, right)
            }
            Form::Assign { target, operator, value, gives_old } => self.assign(target, *operator, value, *gives_old),
            Form::Let(name, kind, value) => self.declare(name, kind.as_ref(), value.as_deref(), expression.origin),
            Form::Cast(kind, value) => {
                let (kind, value) = (self.resolve(kind)?, self.value(value)?);
                self.cast(value, &kind)
            }
            Form::SizeOf(kind) => {
                let kind = self.resolve(kind)?;
                if let Type::Record(id) = kind {
                    self.complete(id)?;
                }
                Ok(Value::literal(self.records.size(&kind).into(), false))
            }
            Form::OffsetOf(kind, path) => self.offset_of(kind, path),
            Form::Field(record, name) => self.field(record, name),
            Form::Index(array, index) => self.index(array, index),
            Form::Tuple(elements) => {
                let values = elements.iter().map(|element| self.held(element)).collect::<Outcome<Vec<_>>>()?;
                self.tuple(&values)
            }
            Form::Block(statements, value) => self.scoped(|this| {
                statements.iter().for_each(|statement| this.statement(statement));
                value.as_ref().map_or(Ok(Value::NOTHING), |value| this.value(value))
            }),
            Form::If(condition, chosen, otherwise) => self.choose(condition, chosen, otherwise.as_deref()),
            _ => self.control(expression).map(|()| Value::NOTHING),
        }
    }

    pub(super) fn tuple(&mut self, values: &[Value]) -> Outcome<Value> {
        fn count(kind: &Type) -> usize {
            if let Type::Tuple(elements) = kind { 1 + elements.iter().map(count).sum::<usize>() } else { 1 }
        }
        if values.iter().map(|value| count(&value.kind)).sum::<usize>() > MAX_DEPTH as usize {
            return self.refuse(format!("this tuple has more than {MAX_DEPTH} parts"), "make it smaller");
        }
        self.pack(0, values).map(|(kinds, start)| Value::at(Type::Tuple(kinds.into()), start))
    }

    fn assign(
        &mut self,
        target: &'a Expression,
        operator: Option<&str>,
        value: &'a Expression,
        gives_old: bool,
    ) -> Outcome<Value> {
        match (&target.form, operator) {
            (Form::Map(name, key), None) => {
                self.assign_map(&self.map_name(name), key.as_deref(), value).map(|()| Value::NOTHING)
            }
            (Form::Map(name, key), Some(operator)) => {
                self.change_map(&self.map_name(name), key.as_deref(), operator, value, gives_old)
            }
            (Form::Variable(name), None) => self
                .owned(value)
                .and_then(|value| self.assign_variable(name, value, target.origin))
                .map(|()| Value::NOTHING),
            (Form::Variable(name), Some(operator)) => {
                let (old, by) = (self.held(target)?, self.value(value)?);
                let new = self.arithmetic(operator, old.clone(), by)?;
                self.assign_variable(name, new, target.origin)?;
                if gives_old { Ok(old) } else { self.variable(name) }
            }
            (Form::Unary("*", _) | Form::Field(..) | Form::Index(..), _) => self.refuse(
                "this assignment would change the target, or a part of a value",
                "a routine may assign only its own variables and maps",
            ),
            _ => self.refuse("this cannot be assigned", "assign a $variable or a @map"),
        }
    }

    fn unary(&mut self, operator: &str, operand: &'a Expression) -> Outcome<Value> {
        if operator == "&" {
            return self.refuse("the address of a value is not available", "add offsetof() to the pointer");
        }
        let value = self.value(operand)?;
        match operator {
            "*" => self.element(value, Value::literal(0, false)),
            "~" => self.hold(value).and_then(|value| self.arithmetic("^", value, Value::literal(u64::MAX, true))),
            _ => Ok(match self.arithmetic(operator, Value::literal(0, false), value)? {
                Value { place: Place::Constant(number), .. } => Value::literal(number, true),
                value => Value { kind: Type::SIGNED, ..value },
            }),
        }
    }

    /// Leaves `left` in r0. It must not be there beforehand.
    fn operands(&mut self, left: &Value, right: &Value) -> Outcome<Operand> {
        let operand = match right.place {
            Place::Constant(number) if i32::try_from(number as i64).is_ok() => (number as i32).into(),
            _ => self.load(R1, right).map(|()| R1.into())?,
        };
        self.load(R0, left).map(|()| operand)
    }

    pub(super) fn arithmetic(&mut self, operator: &str, left: Value, right: Value) -> Outcome<Value> {
        let (left, mut right) = (self.decayed(left), self.decayed(right));
        let signed = is_signed(&left.kind) && (is_signed(&right.kind) || matches!(operator, "<<" | ">>"));
        let operation = match operator {
            "+" => Operation::Add,
            "-" => Operation::Subtract,
            "*" => Operation::Multiply,
            "/" => {
                if signed {
                    Operation::SignedDivide
                } else {
                    Operation::Divide
                }
            }
            "%" => {
                if signed {
                    Operation::SignedRemainder
                } else {
                    Operation::Remainder
                }
            }
            "&" => Operation::And,
            "|" => Operation::Or,
            "^" => Operation::Xor,
            "<<" => Operation::ShiftLeft,
            _ => Operation::ShiftRight,
        };
        let mut kind = Type::integer(8, signed);
        match (&left.kind, operator, &right.kind) {
            (_, "/" | "%", _) if matches!(right.place, Place::Constant(0)) => {
                return self.refuse("this divides by zero", "check the divisor");
            }
            (Type::Pointer(_), "-", Type::Pointer(_)) => kind = Type::SIGNED,
            (Type::Pointer(to), "+" | "-", _) => {
                let size = Value::literal(self.records.size(to).max(1).into(), false);
                (kind, right) = (left.kind.clone(), self.arithmetic("*", size, right)?);
            }
            (_, "+", Type::Pointer(_)) => return self.hold(right).and_then(|right| self.arithmetic("+", right, left)),
            _ => {}
        }
        if let (Place::Constant(a), Place::Constant(b)) = (&left.place, &right.place) {
            let number = operation.apply(true, *a, *b);
            return Ok(if kind == Type::SIGNED { Value::literal(number, true) } else { Value::constant(kind, number) });
        }
        let operand = self.operands(&left, &right)?;
        self.code.compute(operation, R0, operand);
        Ok(Value::result(kind))
    }

    pub(super) fn cast(&mut self, value: Value, to: &Type) -> Outcome<Value> {
        let value = if to.number().is_some() && !matches!(to, Type::Pointer(_)) {
            self.own(value)?
        } else {
            self.decayed(value)
        };
        let (size, wanted) = (self.records.size(&value.kind), self.records.size(to));
        match (&value.kind, &value.place, to) {
            (Type::String { .. }, _, Type::Bool) => {
                self.compare_bytes(value, Value::text(b"", true)).and_then(|differs| self.cast(differs, to))
            }
            (_, Place::Constant(number), Type::Bool) => Ok(Value::truth(*number != 0)),
            (_, _, Type::Bool) => {
                let done = self.code.label();
                self.load(R0, &value)?;
                self.code.branch(R0, Condition::Equal, 0, done);
                self.code.set(R0, 1);
                self.code.bind(done);
                Ok(Value::result(Type::Bool))
            }
            (Type::Array(..), &Place::Frame(offset), _) if size == wanted && to.number().is_some() => {
                self.member((self.base(), offset), to, None)
            }
            (_, _, Type::Array(element, length)) if value.kind.number().is_some() => {
                let whole = if let Place::Constant(_) = value.place { 8 } else { size };
                let length = if *length == 0 { whole / self.records.size(element).max(1) } else { *length };
                if self.records.size(element).saturating_mul(length) > 8 {
                    return self.refuse("this array is larger than the number", "cast to an array of at most 8 bytes");
                }
                Ok(Value::at(Type::Array(element.clone(), length), self.in_frame(&Type::UNSIGNED, &value)?))
            }
            (Type::String { .. } | Type::Chars(_), _, Type::String { .. }) => self.own(value),
            (_, place, _) => {
                match (to.number().and_then(|(size, signed)| Some((Size::of(size.into())?, signed))), place) {
                    (Some((size, signed)), Place::Constant(number)) => {
                        Ok(Value::constant(to.clone(), size.extend(*number, signed)))
                    }
                    (Some(_), _) => self.load(R0, &value).map(|()| self.narrow(to)),
                    (None, _) => self.refuse(
                        format!("nothing can be cast to {}", self.records.name(to)),
                        "cast to a pointer, and follow that with `*` or `->`",
                    ),
                }
            }
        }
    }

    fn truth(&mut self, expression: &'a Expression) -> Outcome<Value> {
        let (untrue, done) = (self.code.label(), self.code.label());
        if let Some(truth) = self.test(expression, false, untrue)? {
            return Ok(Value::truth(truth));
        }
        self.code.set(R0, 1);
        self.code.jump(done);
        self.code.bind(untrue);
        self.code.set(R0, 0);
        self.code.bind(done);
        Ok(Value::result(Type::Bool))
    }

    pub(super) fn jump_if(&mut self, condition: &'a Expression, truth: bool, to: Label) -> Outcome<()> {
        if self.test(condition, truth, to)? == Some(truth) {
            self.code.jump(to);
        }
        Ok(())
    }

    /// Jumps if the condition is `truth`. If it is constant, gives it and writes no jump.
    pub(super) fn test(&mut self, condition: &'a Expression, truth: bool, to: Label) -> Outcome<Option<bool>> {
        self.at(condition, |this| {
            let (operator, left, right) = match &condition.form {
                Form::Unary("!", operand) => return Ok(this.test(operand, !truth, to)?.map(|known| !known)),
                Form::Binary(operator @ ("&&" | "||"), left, right) => {
                    let (deciding, after) = (*operator == "||", this.code.label());
                    let known = this.test(left, deciding, if deciding == truth { to } else { after })?;
                    let outcome = match known {
                        Some(known) if known == deciding => Some(known),
                        Some(_) => this.test(right, truth, to)?,
                        None => this.jump_if(right, truth, to).map(|()| None)?,
                    };
                    this.code.bind(after);
                    return Ok(outcome);
                }
                Form::Binary(operator, left, right) if comparison(operator, false).is_some() => {
                    (*operator, this.held(left)?, this.owned(right)?)
                }
                _ => match this.owned(condition).and_then(|value| this.hold(value))? {
                    text @ Value { kind: Type::String { .. }, .. } => ("!=", text, Value::text(b"", true)),
                    number => ("!=", number, Value::literal(0, false)),
                },
            };
            let (left, right) = match (left.kind.number(), operator) {
                (None, "==" | "!=") => (Value::literal(0, false), this.compare_bytes(left, right)?),
                _ => (left, right),
            };
            let test =
                comparison(operator, is_signed(&left.kind) && is_signed(&right.kind)).unwrap_or(Condition::NotEqual);
            if let (Place::Constant(a), Place::Constant(b)) = (&left.place, &right.place) {
                return Ok(Some(test.holds(true, *a, *b)));
            }
            let operand = this.operands(&left, &right)?;
            this.code.branch(R0, if truth { test } else { test.negated() }, operand, to);
            Ok(None)
        })
    }
}
