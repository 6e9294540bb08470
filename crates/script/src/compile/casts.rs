//! Casts.

use routine::instruction::{Condition, R0, Size};
use routine::types::Type;

use super::Compiler;
use super::meanings::Meaning;
use super::values::{Place, Value};
use crate::refusal::Outcome;
use crate::syntax::{Expression, TypeName};

impl<'a> Compiler<'a> {
    /// A cast that the script spells out.
    pub(super) fn written_cast(&mut self, to: &'a TypeName, operand: &'a Expression) -> Outcome<Value> {
        let to = self.resolve(to)?;
        let value = match to {
            Type::Float(size) => self.float(operand, Some(size))?,
            Type::Array(..) | Type::Chars { .. } => self.value_as_bytes(operand)?,
            _ => self.wrapped(operand)?,
        };
        match (&to, &value.kind, &value.place) {
            (Type::Enum(known), _, &Place::Constant(number))
                if known.variants.iter().all(|it| it.1 != number as i64) =>
            {
                let message = format!("{} has no variant with the value {}", self.records.name(&to), number as i64);
                return self.refuse(message, "cast to an integer type");
            }
            (Type::Pointer(new), Type::Pointer(old), _) if matches!(**old, Type::Tuple(_)) && new != old => {
                return self.refuse("a pointer to a tuple cannot be cast", "follow it with `*`, and take an element");
            }
            (Type::Integer { .. }, Type::Integer { .. }, Place::Result | Place::Frame(_))
                if to == value.kind
                    && operand.origin.source != self.script.tree.prelude
                    && !self
                        .script
                        .tree
                        .casts_of_defines
                        .contains(&(self.code.origin.source, self.code.origin.start))
                    && self.meaning(operand, &value) == Meaning::Typed =>
            {
                let text = format!("Unnecessary cast: the value is already of type {}", self.records.name(&to));
                self.caution(self.code.origin, text);
            }
            _ => {}
        }
        self.cast(value, &to)
    }

    pub(super) fn cast(&mut self, value: Value, to: &Type) -> Outcome<Value> {
        let value = match (&value.kind, to) {
            (_, Type::Pointer(_)) => self.decayed(value),
            (
                Type::Chars { length: length @ 1.., signed },
                Type::Array(..) | Type::Chars { .. } | Type::Integer { .. },
            ) => self.own(Value { kind: Type::Array(Type::integer(1, *signed).into(), *length), ..value })?,
            _ => self.own(value)?,
        };
        let (size, wanted) = (self.size_of(&value.kind), self.records.size(to));
        let is_bytes = |element: &Type| matches!(element, Type::Integer { size: 1, .. });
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
            (_, _, Type::Array(element, length)) => self.cast_to_array(value, element, *length),
            (_, _, Type::Chars { length, signed }) => self.cast_to_array(value, &Type::integer(1, *signed), *length),
            // Plain `string` has the size of an empty one.
            (Type::String { own, .. }, _, Type::String { .. }) if wanted >= size || wanted == 1 => {
                let kind = Type::String { size: wanted.max(self.records.size(&value.kind)), own: *own };
                if kind == value.kind { Ok(value) } else { Ok(Value::at(kind.clone(), self.in_frame(&kind, &value)?)) }
            }
            (Type::Array(element, _), place, Type::String { .. })
                if is_bytes(element) && (wanted >= size || wanted == 1) =>
            {
                self.string_of_chars(size, place)
            }
            (&Type::Float(size), _, Type::Integer { .. }) => {
                self.truncate(&value, size).and_then(|it| self.cast(it, to))
            }
            (Type::Integer { .. }, _, Type::Username) => {
                Ok(Value::at(to.clone(), self.in_frame(&Type::UNSIGNED, &value)?))
            }
            (kind, ..) if kind == to && kind.number().is_none() && !matches!(kind, Type::Record(_)) => Ok(value),
            (kind, place, _) => {
                let number = to.number().filter(|_| kind.number().is_some());
                match (number.and_then(|(size, signed)| Some((Size::of(size.into())?, signed))), place) {
                    (Some((size, signed)), Place::Constant(number)) => {
                        Ok(Value::constant(to.clone(), size.extend(*number, signed)))
                    }
                    (Some(_), _) => self.load(R0, &value).map(|()| self.narrow(to)),
                    (None, _) => self.refuse_cast(kind, to),
                }
            }
        }
    }

    fn refuse_cast<T>(&self, from: &Type, to: &Type) -> Outcome<T> {
        let help = match to {
            Type::Array(..) | Type::String { .. } => "the two must be of one size",
            Type::Float(_) => "use args.NAME, farg0 and so on, or follow a pointer",
            _ => "cast to a pointer, and follow that with `*` or `.`",
        };
        self.refuse(format!("cannot cast from {} to {}", self.records.name(from), self.records.name(to)), help)
    }

    /// `value` is owned. Without a length, the array is as large as the value.
    fn cast_to_array(&mut self, value: Value, element: &Type, length: u32) -> Outcome<Value> {
        let (size, each) = (self.size_of(&value.kind), self.records.size(element).max(1));
        let kind = Type::Array(element.clone().into(), if length == 0 { size / each } else { length });
        let wanted = self.records.size(&kind);
        let fits = match value.kind {
            Type::Integer { .. } | Type::Enum(_) => (size..=8).contains(&wanted),
            Type::Bool | Type::Pointer(_) | Type::String { .. } | Type::Array(..) => wanted == size,
            _ => false,
        };
        if !fits || !matches!(element, Type::Integer { .. } | Type::Bool) {
            return self.refuse_cast(&value.kind, &kind);
        }
        Ok(Value::at(kind, self.in_frame(&value.kind, &value)?))
    }
}
