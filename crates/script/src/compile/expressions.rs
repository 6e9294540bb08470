//! Expressions and operators.

use routine::Label;
use routine::instruction::{Condition, Operand, Operation, R0, R1};
use routine::types::Type;

use super::c_arithmetic::match_unsigned;
use super::differences::may_not_fit;
use super::meanings::Meaning;
use super::values::{Place, Value};
use super::{Compiler, MAX_WORK};
use crate::output::Mishap;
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

    /// An integer, held.
    pub(super) fn integer(&mut self, expression: &'a Expression) -> Outcome<Value> {
        let value = self.held(expression)?;
        self.at(expression, |this| match value.kind {
            Type::Integer { .. } | Type::Enum(_) | Type::Bool => Ok(value),
            _ => this.mismatch("an integer", &value),
        })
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
            Form::Number(number, _) => Ok(Value::literal(*number, false)),
            Form::Text(text) => Ok(Value::text(text, true)),
            Form::Parameter(None) => Ok(Value::literal(positional.len() as u64, false)),
            Form::Parameter(Some(index)) => {
                let given = positional.get(index - 1);
                if given.is_none() {
                    self.caution(
                        expression.origin,
                        format!("Positional parameter ${index} is not provided, and is taken as 0"),
                    );
                }
                Ok(parameter(given.map_or("0", String::as_str)))
            }
            Form::Variable(name) => self.variable(name),
            Form::Map(name, key) => self.read_map(&self.map_name(name), key.as_deref()),
            Form::Name(name) => {
                self.with_argument(name, Self::value).unwrap_or_else(|| self.call(name, &[], expression.origin))
            }
            Form::Call(name, arguments) => self.call(name, arguments, expression.origin),
            Form::Unary("!", _)
            | Form::CComparison(..)
            | Form::Binary("&&" | "||" | "==" | "!=" | "<" | "<=" | ">" | ">=", ..) => self.truth(expression),
            Form::Unary(operator, operand) => self.unary(operator, operand),
            Form::Binary(operator, left, right) => self.binary(operator, left, right),
            Form::CArithmetic(..) | Form::CChoice(..) => self.of_header(expression),
            Form::Assign { target, operator, value, gives_old } => self.assign(target, *operator, value, *gives_old),
            Form::Let(name, kind, value) => self.declare(name, kind.as_ref(), value.as_deref(), expression.origin),
            Form::Cast(kind, value) => self.written_cast(kind, value),
            Form::Type(_) => self.refuse("expected a value, and found a type", "only macros and sizeof take types"),
            Form::Comptime(inner) => match self.value(inner)? {
                value if value.is_constant() => Ok(value),
                _ => self.refuse("this is not known as the script is compiled", "remove `comptime`"),
            },
            Form::Discard(value) => self.value(value).map(|_| Value::NOTHING),
            Form::SizeOf(kind) => {
                let kind = self.resolve(kind)?;
                if let Type::Record(id) = kind {
                    self.complete(id)?;
                }
                Ok(Value::literal(self.size_of(&kind).into(), false))
            }
            Form::OffsetOf(kind, path) => self.resolve(kind).and_then(|kind| self.offset_of(kind, path)),
            Form::Field(record, name) => self.field(record, name),
            Form::Index(array, index) => self.index(array, index),
            Form::Tuple(elements) => {
                let values = elements.iter().map(|element| self.held(element)).collect::<Outcome<Vec<_>>>()?;
                self.tuple(values)
            }
            Form::Record(fields) => {
                let fields =
                    fields.iter().map(|(name, value)| Ok((name.clone(), self.held(value)?))).collect::<Outcome<_>>()?;
                self.record(fields)
            }
            Form::Block(statements, value) => self.scoped(|this| this.block(statements, value.as_deref())),
            Form::If(condition, chosen, otherwise) => self.choose(condition, chosen, otherwise.as_deref(), None),
            Form::Else(value, otherwise) => self.unless_false(value, otherwise),
            _ => self.control(expression).map(|()| Value::NOTHING),
        }
    }

    fn binary(&mut self, operator: &str, left: &'a Expression, right: &'a Expression) -> Outcome<Value> {
        if let ("/" | "%", Form::Binary("-", from, less)) = (operator, &left.form) {
            let [first, second] = self.at(left, |this| this.binary_operands("-", from, less))?;
            if may_not_fit(&first, &second) {
                let (terms, divisor) = ([first, self.hold(second)?], self.integer(right)?);
                return self.divided_difference(operator, &terms, divisor);
            }
            let mut first = self.at(left, |this| this.combine("-", first, second).and_then(|it| this.hold(it)))?;
            let mut second = self.value(right)?;
            self.reconcile_signs(operator, [(left, &mut first), (right, &mut second)])?;
            return self.combine(operator, first, second);
        }
        match self.binary_operands(operator, left, right)? {
            [left, right] if operator == "-" && may_not_fit(&left, &right) => self.checked_difference(&left, &right),
            [left, right] => self.combine(operator, left, right),
        }
    }

    /// The first is held.
    pub(super) fn binary_operands(
        &mut self,
        operator: &str,
        left: &'a Expression,
        right: &'a Expression,
    ) -> Outcome<[Value; 2]> {
        let operand = if matches!(operator, "&" | "|" | "^" | "<<" | ">>") { Self::wrapped } else { Self::value };
        let mut values = [operand(self, left).and_then(|left| self.hold(left))?, operand(self, right)?];
        if !matches!(operator, "<<" | ">>" | "-") {
            let [first, second] = &mut values;
            self.reconcile_signs(operator, [(left, first), (right, second)])?;
        }
        if ![left, right].iter().any(|operand| matches!(operand.form, Form::Cast(..))) {
            self.check_literals(operator, values[0].exact(), values[1].exact())?;
        }
        Ok(values)
    }

    /// Two booleans give a boolean.
    pub(super) fn combine(&mut self, operator: &str, left: Value, right: Value) -> Outcome<Value> {
        let are_truths = left.kind == Type::Bool && right.kind == Type::Bool;
        let result = self.arithmetic(operator, left, right)?;
        if are_truths { self.cast(result, &Type::Bool) } else { Ok(result) }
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
            (Form::Variable(name), None) => {
                let given = self.owned(value)?;
                let meaning = self.meaning(value, &given);
                self.assign_variable(name, given, meaning, target.origin).map(|()| Value::NOTHING)
            }
            (Form::Variable(name), Some(operator)) => {
                let (old, by) = (self.held(target)?, self.value(value)?);
                let new = if operator == "-" && may_not_fit(&old, &by) && !self.has_written_type(name) {
                    self.checked_difference(&old, &by)?
                } else {
                    self.arithmetic(operator, old.clone(), by)?
                };
                let meaning = match operator {
                    "-" => Meaning::Difference,
                    "+" | "*" if new.kind == Type::SIGNED => self.meaning_with(value),
                    _ => Meaning::Plain,
                };
                self.assign_variable(name, new, meaning, target.origin)?;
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
            return self.address_of(operand);
        }
        let value = self.value(operand)?;
        match operator {
            "*" => self.element(value, Value::literal(0, false)),
            _ if matches!(value.kind, Type::Pointer(_)) => self.mismatch("an integer", &value),
            "-" if value.exact().is_some_and(|number| number > 1 << 63) => {
                self.check_literals(operator, Some(0), value.exact()).map(|()| value)
            }
            "~" => {
                let kind = match (self.meaning(operand, &value), &value.kind) {
                    (Meaning::Typed, Type::Integer { .. }) | (_, Type::Bool) => Some(value.kind.clone()),
                    _ => value.is_constant().then_some(Type::UNSIGNED),
                };
                let ones = Value::literal(if value.kind == Type::Bool { 1 } else { u64::MAX }, true);
                let inverse = self.hold(value).and_then(|value| self.arithmetic("^", value, ones))?;
                kind.map_or(Ok(inverse.clone()), |kind| self.cast(inverse, &kind))
            }
            _ => Ok(match self.arithmetic(operator, Value::literal(0, false), value)? {
                Value { place: Place::Constant(number), .. } => Value::literal(number, true),
                value => Value { kind: Type::SIGNED, ..value },
            }),
        }
    }

    /// Refuses arithmetic on constants whose result no integer type holds.
    fn check_literals(&self, operator: &str, left: Option<i128>, right: Option<i128>) -> Outcome<()> {
        let (Some(left), Some(right)) = (left, right) else { return Ok(()) };
        let result = match operator {
            "+" => left + right,
            "-" => left - right,
            "*" => left.saturating_mul(right),
            "<<" | ">>" if !(0..64).contains(&right) => i128::MAX,
            _ => 0,
        };
        if !(i64::MIN.into()..=u64::MAX.into()).contains(&result) {
            return self.refuse("this overflows 64 bits", "cast an operand if it is meant to wrap");
        }
        Ok(())
    }

    /// Leaves `left` in r0. It must not be there beforehand.
    pub(super) fn operands(&mut self, left: &Value, right: &Value) -> Outcome<Operand> {
        let operand = match right.place {
            Place::Constant(number) if i32::try_from(number as i64).is_ok() => (number as i32).into(),
            _ => self.load(R1, right).map(|()| R1.into())?,
        };
        self.load(R0, left).map(|()| operand)
    }

    pub(super) fn arithmetic(&mut self, operator: &str, left: Value, right: Value) -> Outcome<Value> {
        let (left, mut right) = (self.decayed(left), self.decayed(right));
        let is_shift = matches!(operator, "<<" | ">>");
        let signed = operator == "-" || (is_signed(&left.kind) && (is_signed(&right.kind) || is_shift));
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
            _ if signed && left.is_constant() && right.is_constant() => Operation::SignedShiftRight,
            _ => Operation::ShiftRight,
        };
        let mut kind = Type::integer(8, signed);
        match (&left.kind, operator, &right.kind) {
            (_, "/" | "%", _) if matches!(right.place, Place::Constant(0)) => {
                return self.refuse("this divides by zero", "check the divisor");
            }

            (Type::Pointer(to), "+" | "-", other) if !matches!(other, Type::Pointer(_)) => {
                let size = Value::literal(self.records.size(to).max(1).into(), false);
                (kind, right) = (left.kind.clone(), self.arithmetic("*", size, right)?);
            }
            (other, "+", Type::Pointer(_)) if !matches!(other, Type::Pointer(_)) => {
                return self.hold(right).and_then(|right| self.arithmetic("+", right, left));
            }
            (Type::Pointer(_), ..) | (.., Type::Pointer(_)) => {
                return self.refuse(format!("`{operator}` cannot be used so on a pointer"), "cast it to uint64 first");
            }
            _ => {}
        }
        if let (Place::Constant(a), Place::Constant(b)) = (&left.place, &right.place) {
            let number = operation.apply(true, *a, *b);
            // Literals grow into a uint64 rather than overflow.
            let is_growth = if operator == "-" { left.exact() >= right.exact() } else { (*a | *b) as i64 >= 0 };
            let overflows = is_growth && (number as i64) < 0;
            return Ok(if kind == Type::SIGNED {
                Value::literal(number, !overflows)
            } else {
                Value::constant(kind, number)
            });
        }
        let operand = self.operands(&left, &right)?;
        let [sound, done] = [(); 2].map(|()| self.code.label());
        if matches!(operator, "/" | "%") && !right.is_constant() {
            self.code.branch(R1, Condition::NotEqual, 0, sound);
            self.warn(Mishap::ScriptDivisionByZero);
            self.code.set(R0, 1);
            self.code.jump(done);
        }
        self.code.bind(sound);
        self.code.compute(operation, R0, operand);
        self.code.bind(done);
        Ok(Value::result(kind))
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
                Form::CComparison(operator, left, right) => {
                    let kind = this.common_c_type(left, right);
                    let first =
                        this.converted(left, kind).and_then(|value| this.own(value)).and_then(|it| this.hold(it))?;
                    (*operator, first, this.converted(right, kind).and_then(|value| this.own(value))?)
                }
                Form::Binary(operator, left, right) if comparison(operator, false).is_some() => {
                    let (mut first, mut second) = (this.held(left)?, this.owned(right)?);
                    if matches!(*operator, "==" | "!=") {
                        match_unsigned(left, &mut first, &second);
                        match_unsigned(right, &mut second, &first);
                    }
                    this.reconcile_signs(operator, [(left, &mut first), (right, &mut second)])?;
                    if let (Type::Pointer(one), Type::Pointer(other)) = (&first.kind, &second.kind)
                        && let names @ [one, other] = &[one, other].map(|kind| this.records.name(kind))
                        && one != other
                        && !names.contains(&"void".into())
                    {
                        this.caution(
                            condition.origin,
                            format!("comparison of distinct pointer types: {one} and {other}"),
                        );
                    }
                    (*operator, first, second)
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
