//! Tuples, and records, which are tuples whose elements have names.

use routine::types::{Element, Type};

use super::Compiler;
use super::values::{Place, Value, counterpart};
use crate::refusal::Outcome;
use crate::syntax::MAX_DEPTH;

fn count(kind: &Type) -> usize {
    if let Type::Tuple(elements) = kind { 1 + elements.iter().map(|it| count(&it.kind)).sum::<usize>() } else { 1 }
}

impl Compiler<'_> {
    /// The values are held.
    pub(super) fn tuple(&mut self, values: Vec<Value>) -> Outcome<Value> {
        self.record(values.into_iter().map(|value| (String::new(), value)).collect())
    }

    pub(super) fn record(&mut self, fields: Vec<(String, Value)>) -> Outcome<Value> {
        let (elements, values): (Vec<_>, Vec<_>) =
            fields.into_iter().map(|(name, value)| (Element { name, kind: value.kind.clone() }, value)).unzip();
        let kind = Type::Tuple(elements.into());
        if count(&kind) > MAX_DEPTH as usize {
            return self.refuse(format!("this tuple has more than {MAX_DEPTH} parts"), "make it smaller");
        } else if values.iter().all(Value::is_constant) {
            return Ok(Value { kind, place: Place::Constants(values.into()) });
        }
        self.pack(0, &values).map(|(_, start)| Value::at(kind, start))
    }

    /// The elements of an owned tuple.
    pub(super) fn parts(&self, tuple: &Value) -> Vec<Value> {
        match (&tuple.kind, &tuple.place) {
            (_, Place::Constants(values)) => values.to_vec(),
            (Type::Tuple(elements), &Place::Frame(mut offset)) => {
                let part = |element: &Element| {
                    let next = offset + self.records.room(&element.kind) as i32;
                    Value::at(element.kind.clone(), std::mem::replace(&mut offset, next))
                };
                elements.iter().map(part).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The elements of an owned tuple, in the order that another has them.
    pub(super) fn parts_as(&self, tuple: &Value, order: &[Element]) -> Outcome<Vec<Value>> {
        let (Type::Tuple(elements), parts) = (&tuple.kind, self.parts(tuple)) else {
            return self.mismatch("a tuple", tuple);
        };
        let part = |(index, element)| parts.get(counterpart(elements, index, element)?).cloned();
        let ordered: Option<_> = order.iter().enumerate().map(part).collect();
        ordered.map_or_else(|| self.mismatch(&self.records.name(&Type::Tuple(order.into())), tuple), Ok)
    }

    /// Whether two constants of types that go together are equal.
    pub(super) fn are_equal(&self, left: &Value, right: &Value) -> bool {
        match (&left.place, &right.place, &left.kind) {
            (Place::Constant(left), Place::Constant(right), _) => left == right,
            (Place::Text(left), Place::Text(right), _) => left == right,
            (Place::Constants(left), _, Type::Tuple(order)) => self
                .parts_as(right, order)
                .is_ok_and(|right| left.iter().zip(&right).all(|(left, right)| self.are_equal(left, right))),
            _ => false,
        }
    }

    pub(super) fn field_of_record(&self, record: &Value, elements: &[Element], name: &str) -> Outcome<Value> {
        let found = elements.iter().zip(self.parts(record)).find(|(element, _)| element.name == name);
        let missing = || {
            let message = format!("{} has no field `{name}`", self.records.name(&record.kind));
            self.refuse(message, "a record's fields have names, and a tuple's have numbers")
        };
        found.map_or_else(missing, |(_, part)| Ok(part))
    }
}
