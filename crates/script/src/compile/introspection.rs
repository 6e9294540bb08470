//! What a script can ask of types and settings as it is compiled.

use routine::instruction::R0;
use routine::types::{Element, Type};

use super::Compiler;
use super::meanings::Meaning;
use super::values::{Place, Value};
use crate::config::Setting;
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form};

impl<'a> Compiler<'a> {
    /// The type that an expression has or names. That of a map with keys is its keys'.
    pub(super) fn type_of(&mut self, expression: &'a Expression) -> Outcome<Type> {
        match &expression.form {
            Form::Type(name) => return self.resolve(name),
            Form::Name(name) => {
                if let Some(kind) = self.with_argument(name, Self::type_of) {
                    return kind;
                }
                return self.unevaluated(expression).map(|it| it.kind).or_else(|why| self.named(name).map_err(|_| why));
            }
            Form::Map(name, None) => {
                let key = self.known.maps.get(&self.map_name(name)).and_then(|facts| facts.key.clone());
                if let Some(key) = key.filter(|key| *key != Type::Void) {
                    return Ok(key);
                }
            }
            _ => {}
        }
        let value = self.unevaluated(expression)?;
        Ok(match value.place {
            // A literal counts as the least signed type that holds it.
            Place::Constant(number)
                if matches!(value.kind, Type::Integer { .. }) && self.meaning(expression, &value) == Meaning::Plain =>
            {
                [1, 2, 4, 8]
                    .into_iter()
                    .find(|size| number >> (8 * size - 1) == 0)
                    .map_or(value.kind, |size| Type::integer(size, true))
            }
            _ => value.kind,
        })
    }

    /// The offset of each element, as a C struct would have it, and the size of that.
    pub(super) fn lay_out_as_c(&self, elements: &[Element]) -> (Vec<u32>, u32) {
        let mut end = 0u32;
        let place = |Element { kind, .. }: &Element| {
            let offset = end.next_multiple_of(self.alignment(kind));
            end = offset + self.size_of(kind).min(1 << 20);
            offset
        };
        let offsets = elements.iter().map(place).collect();
        (offsets, end.next_multiple_of(self.alignment(&Type::Tuple(elements.into()))))
    }

    /// What `sizeof` gives, which for the language's own types is not how they are kept here.
    pub(super) fn size_of(&self, kind: &Type) -> u32 {
        match *kind {
            Type::Tuple(ref elements) => self.lay_out_as_c(elements).1,
            Type::String { size, own: false } if size == self.script.config.max_strlen() + 1 => size - 1,
            Type::Buffer(size) => size + 4,
            _ => self.records.size(kind),
        }
    }

    fn full_name(&self, kind: &Type) -> String {
        let all =
            |elements: &[Element], show: &dyn Fn(&Element) -> String| elements.iter().map(show).collect::<Vec<_>>();
        match kind {
            Type::String { .. } | Type::Chars { .. } => format!("string[{}]", self.size_of(kind)),
            Type::Buffer(_) => format!("buffer[{}]", self.size_of(kind)),
            Type::Tuple(elements) if kind.has_named_elements() => {
                let fields = all(elements, &|it| format!(".{} = {}", it.name, self.full_name(&it.kind)));
                format!("record {{ {} }}", fields.join(", "))
            }
            Type::Tuple(elements) => format!("({})", all(elements, &|it| self.full_name(&it.kind)).join(",")),
            _ => self.records.name(kind),
        }
    }

    fn base_name(&self, kind: &Type) -> String {
        match kind {
            Type::Integer { .. } | Type::Enum(_) => "int",
            Type::Pointer(_) => "pointer",
            Type::Array(..) => "array",
            Type::Chars { .. } => "string",
            Type::Record(_) => "c_type",
            Type::Tuple(_) if kind.has_named_elements() => "record",
            Type::Tuple(_) => "tuple",
            _ => return self.records.name(kind),
        }
        .into()
    }

    /// `typeinfo`, and the functions whose names start with `is_`.
    pub(super) fn inspect(&mut self, function: &str, subject: &'a Expression) -> Outcome<Value> {
        match function {
            "is_literal" => return self.unevaluated(subject).map(|value| Value::truth(value.is_constant())),
            "is_scalar" => {
                let map = self.whole_map(subject)?;
                return self.place(&map).map(|placed| Value::truth(placed.key.is_none()));
            }
            _ => {}
        }
        let kind = self.type_of(subject)?;
        let (base, full) = (self.base_name(&kind), self.full_name(&kind));
        Ok(Value::truth(match function {
            "is_array" => base == "array",
            "is_integer" => base == "int",
            "is_unsigned_integer" => matches!(kind, Type::Integer { signed: false, .. }),
            "is_ptr" => base == "pointer",
            "is_str" => base == "string",
            _ => {
                self.use_unstable("typeinfo")?;
                return self.record(vec![
                    ("btf_id".into(), Value::constant(Type::UNSIGNED, 0)),
                    ("base_type".into(), Value::text(base.as_bytes(), false)),
                    ("full_type".into(), Value::text(full.as_bytes(), false)),
                ]);
            }
        }))
    }

    pub(super) fn settings(&mut self) -> Outcome<Value> {
        let field = |(name, setting): &(&str, Setting)| {
            let value = match setting {
                Setting::Truth(truth) => Value::truth(*truth),
                Setting::Number(number, ..) => Value::literal((*number).into(), false),
                Setting::Text(text) => Value::text(text.as_bytes(), true),
                Setting::Choice(text, _) => Value::text(text.as_bytes(), true),
            };
            (name.to_string(), value)
        };
        self.record(
            self.script.config.settings.iter().take_while(|it| it.0 != "cache_user_symbols").map(field).collect(),
        )
    }

    /// `container_of(POINTER, TYPE, MEMBER)`
    pub(super) fn container(&mut self, arguments: &'a [Expression]) -> Outcome<Value> {
        let (kind, mut path, mut member) = (self.type_of(&arguments[1])?, Vec::new(), &arguments[2]);
        while let Form::Field(outer, name) = &member.form {
            path.insert(0, name.clone());
            member = outer;
        }
        let Form::Name(first) = &member.form else {
            return self.refuse("expected the name of a member", "write container_of(POINTER, TYPE, MEMBER)");
        };
        path.insert(0, first.clone());
        let offset = self.offset_of(kind.clone(), &path)?;
        self.number(&arguments[0])?;
        let address = Value::at(Type::UNSIGNED, self.keep(R0)?);
        self.arithmetic("-", address, offset).map(|value| Value { kind: Type::pointer(kind), ..value })
    }
}
