//! What a script has said of a number, beyond its type.
//!
//! Arithmetic gives an `int64` wherever that holds the result, so the type alone does not tell whether the script
//! means a number to be signed. Nor does it tell which clock a time is from. Both are read off the expression, and
//! remembered for the variable or the map that it is assigned to.

use routine::types::Type;

use super::values::{Place, Value};
use super::{Compiler, VariableKey};

use crate::refusal::Outcome;
use crate::syntax::{Expression, Form};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    Plain,
    /// Its type is spelt out in the script or in the target.
    Typed,
    /// The result of a subtraction, which may be negative whatever its operands are.
    Difference,
    /// A sum, product or quotient that has one in it.
    FromDifference,
    MonotonicTime,
    AtomicTime,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Holder {
    Variable(VariableKey),
    Map(String),
}

impl<'a> Compiler<'a> {
    /// `value` is what the expression gives.
    pub(super) fn meaning(&mut self, expression: &'a Expression, value: &Value) -> Meaning {
        let holder = match &expression.form {
            _ if value.exact().is_some_and(i128::is_negative) => return Meaning::Typed,
            Form::Cast(..) | Form::Field(..) | Form::Unary("*", _) => return Meaning::Typed,
            Form::Binary("-", ..) | Form::Unary("-", _) if !matches!(value.place, Place::Constant(_)) => {
                return Meaning::Difference;
            }
            Form::Binary("+" | "*" | "/" | "%", left, right) if value.kind == Type::SIGNED && !value.is_constant() => {
                let meanings = [left, right].map(|part| self.meaning_with(part));
                return if meanings[0] == Meaning::Plain { meanings[1] } else { meanings[0] };
            }
            Form::Call(name, arguments) if name == "nsecs" => {
                return match arguments.first().map(|clock| &clock.form) {
                    Some(Form::Name(clock)) if clock == "monotonic" => Meaning::MonotonicTime,
                    Some(Form::Name(clock)) if clock.ends_with("tai") => Meaning::AtomicTime,
                    _ => Meaning::Plain,
                };
            }
            Form::Name(name) if name == "pid" || name == "tid" => return Meaning::Typed,
            Form::Name(name) => {
                return self.with_argument(name, |this, given| this.meaning(given, value)).unwrap_or(Meaning::Plain);
            }
            Form::Variable(name) => self.key_of_variable(name).map(Holder::Variable),
            Form::Map(name, _) => Some(Holder::Map(self.map_name(name))),
            _ => None,
        };
        holder.and_then(|holder| self.known.meanings.get(&holder).copied()).unwrap_or(Meaning::Plain)
    }

    /// Notes an assignment to something that holds a `known` so far.
    pub(super) fn learn_meaning(&mut self, holder: Holder, known: Option<&Type>, meaning: Meaning, value: &Value) {
        let was_typed = self.known.meanings.get(&holder) == Some(&Meaning::Typed);
        let is_signed = |kind: &Type| matches!(kind, Type::Integer { signed: true, .. });
        let was_signed = was_typed && known.is_some_and(is_signed);
        if (value.kind == Type::UNSIGNED && was_signed)
            || (known == Some(&Type::UNSIGNED) && meaning == Meaning::Typed && is_signed(&value.kind))
        {
            self.caution(self.code.origin, "integers of different signs are assigned: a uint64 is cast to an int64");
        }
        if meaning == Meaning::Difference {
            self.known.subtracted.insert(holder.clone());
        }
        self.note_meaning(holder, meaning);
    }

    /// The first stands, unless it is the weakest.
    pub(super) fn note_meaning(&mut self, holder: Holder, meaning: Meaning) {
        let is_open = self.known.meanings.get(&holder).is_none_or(|known| *known == Meaning::FromDifference);
        if meaning != Meaning::Plain && is_open {
            self.known.meanings.insert(holder, meaning);
        }
    }

    /// That of a signed result into which the value of `part` has gone.
    pub(super) fn meaning_with(&mut self, part: &'a Expression) -> Meaning {
        match (&part.form, self.meaning(part, &Value::result(Type::SIGNED))) {
            (Form::Binary(_, left, right), _) if [left, right].iter().all(|it| matches!(it.form, Form::Number(..))) => {
                Meaning::Plain
            }
            (Form::Unary(_, only), _) if matches!(only.form, Form::Number(..)) => Meaning::Plain,
            (_, Meaning::Difference | Meaning::FromDifference) => Meaning::FromDifference,
            _ => Meaning::Plain,
        }
    }

    /// Whether it is signed because a difference is put into it.
    pub(super) fn holds_differences(&self, holder: &Holder) -> bool {
        self.known.subtracted.contains(holder)
    }

    /// A `uint64` that meets a number that is meant to be signed is taken as signed too.
    pub(super) fn reconcile_signs(
        &mut self,
        operator: &str,
        [left, right]: [(&'a Expression, &mut Value); 2],
    ) -> Outcome<()> {
        let is_left_signed = left.1.kind != Type::UNSIGNED;
        let [unsigned, signed] = if left.1.kind == Type::UNSIGNED { [left, right] } else { [right, left] };
        let is_positive = signed.1.exact().is_some_and(|number| number >= 0);
        if unsigned.1.kind != Type::UNSIGNED
            || !matches!(signed.1.kind, Type::Integer { signed: true, .. })
            || is_positive
        {
            return Ok(());
        }
        match self.meaning(signed.0, signed.1) {
            Meaning::Typed => self.caution(
                unsigned.0.origin,
                "integers of different signs: this uint64 is cast to an int64; write the cast to accept that",
            ),
            Meaning::Difference | Meaning::FromDifference
                if matches!(operator, "<" | "<=" | ">" | ">=" | "==" | "!=") =>
            {
                *signed.1 = self.hold(signed.1.clone())?;
                *unsigned.1 = self.saturated(unsigned.1.clone())?;
            }
            Meaning::Difference if matches!(operator, "/" | "%") => {
                *signed.1 = self.hold(signed.1.clone())?;
                *unsigned.1 = self.check_sign(unsigned.1.clone())?;
            }
            Meaning::FromDifference if matches!(operator, "/" | "%") && is_left_signed => {
                *signed.1 = self.hold(signed.1.clone())?;
                *unsigned.1 = self.saturated(unsigned.1.clone())?;
            }
            Meaning::FromDifference if matches!(operator, "+" | "*") => {
                *signed.1 = self.hold(signed.1.clone())?;
                *unsigned.1 = self.check_sign(unsigned.1.clone())?;
            }
            Meaning::Difference => {}
            _ => return Ok(()),
        }
        unsigned.1.kind = Type::SIGNED;
        Ok(())
    }
}
