//! Fields, elements and pointers.

use routine::instruction::{Condition, Instruction, Operation, R0, R3, Register, Size};
use routine::types::{Field, RecordId, Type};

use super::Compiler;
use super::values::{Place, Value};
use crate::output::Mishap;
use crate::refusal::Outcome;
use crate::syntax::Expression;

/// A bit-field's first bit and width.
type Bits = Option<(u8, u8)>;

impl<'a> Compiler<'a> {
    /// An array in the target, as a pointer to its first element.
    pub(super) fn decayed(&self, value: Value) -> Value {
        match (&value.kind, &value.place) {
            (Type::Array(element, _), &Place::Target(slot)) => Value::at(Type::Pointer(element.clone()), slot),
            (&Type::Chars { signed, .. }, &Place::Target(slot)) => {
                Value::at(Type::pointer(Type::integer(1, signed)), slot)
            }
            _ => value,
        }
    }

    pub(super) fn complete(&self, id: RecordId) -> Outcome<()> {
        let record = &self.records[id];
        if record.size == 0 && record.fields.is_empty() && !self.definitions.alignments.contains_key(&id) {
            return self.refuse(
                format!("`{}` is not defined", record.name),
                "define it at the top of the script, or probe a file that was built with -g",
            );
        }
        Ok(())
    }

    fn find_field(&self, kind: &Type, name: &str) -> Outcome<Field> {
        let Type::Record(id) = *kind else {
            return self.refuse(
                format!("{} has no fields", self.records.name(kind)),
                "cast it first, as in `((struct name *)arg0)->field`",
            );
        };
        self.complete(id)?;
        self.records.field(id, name).map_or_else(
            || {
                let names: Vec<&str> = self.records[id]
                    .fields
                    .iter()
                    .map(|field| &*field.name)
                    .filter(|name| !name.is_empty())
                    .take(40)
                    .collect();
                self.refuse(
                    format!("`{}` has no field `{name}`", self.records[id].name),
                    format!("it has {}", names.join(", ")),
                )
            },
            Ok,
        )
    }

    pub(super) fn offset_of(&mut self, mut kind: Type, path: &[String]) -> Outcome<Value> {
        let mut offset = 0;
        for name in path {
            let field = self.find_field(&kind, name)?;
            (kind, offset) = (field.kind, offset + u64::from(field.offset));
        }
        Ok(Value::literal(offset, false))
    }

    pub(super) fn field(&mut self, record: &'a Expression, name: &str) -> Outcome<Value> {
        if let Some(value) = self.parameter_or_part(record, name) {
            return value;
        }
        let mut record = self.value(record)?;
        while let Type::Pointer(_) = record.kind {
            record = self.element(record, Value::literal(0, false))?;
        }
        if let Type::Tuple(elements) = record.kind.clone() {
            return self.own(record).and_then(|record| self.field_of_record(&record, &elements, name));
        }
        let field = self.find_field(&record.kind, name)?;
        let offset = field.offset.min(i32::MAX as u32 / 2) as i32;
        match record.place {
            Place::Target(slot) => {
                self.code.load(R0, self.base(), slot);
                self.code.compute(Operation::Add, R0, offset);
                self.in_target_at_result(&field.kind, field.bits)
            }
            Place::Frame(start) => self.member((self.base(), start + offset), &field.kind, field.bits),
            _ => self.mismatch("a struct", &record),
        }
    }

    /// The value whose address in the target is in r0.
    pub(super) fn in_target_at_result(&mut self, kind: &Type, bits: Bits) -> Outcome<Value> {
        if kind.number().is_none() {
            return Ok(Value { kind: kind.clone(), place: Place::Target(self.keep(R0)?) });
        }
        let copy = self.allocate(8)?;
        self.code.set(R3, R0);
        self.read_target(copy, self.bytes_of(kind, bits));
        self.member((self.base(), copy), kind, bits)
    }

    pub(super) fn bytes_of(&self, kind: &Type, bits: Bits) -> u32 {
        bits.map_or(self.records.size(kind), |(first, width)| {
            (u32::from(first) + u32::from(width)).div_ceil(8).clamp(1, 8)
        })
    }

    /// The value at a place in the routine's memory that is laid out as C has it.
    pub(super) fn member(&mut self, (base, offset): (Register, i32), kind: &Type, bits: Bits) -> Outcome<Value> {
        let bytes = self.bytes_of(kind, bits);
        match (kind.number(), Size::of(bytes), bits) {
            (Some((_, signed)), Some(size), None) => {
                self.code.push(Instruction::Load { size, signed, to: R0, base, offset })
            }
            (None, ..) if base == self.base() => return Ok(Value::at(kind.clone(), offset)),
            (number, ..) => {
                let copy = self.allocate(bytes)?;
                if !bytes.is_multiple_of(8) {
                    self.code.store(self.base(), copy + (bytes / 8 * 8) as i32, 0);
                }
                self.copy((self.base(), copy), (base, offset), bytes);
                let (Some((_, signed)), Some((first, width))) = (number, bits) else {
                    return Ok(Value::at(kind.clone(), copy));
                };
                self.code.load(R0, self.base(), copy);
                self.code.compute(Operation::ShiftLeft, R0, (64 - i32::from(first) - i32::from(width)).max(0));
                self.code.compute(
                    if signed { Operation::SignedShiftRight } else { Operation::ShiftRight },
                    R0,
                    64 - i32::from(width),
                );
            }
        }
        Ok(Value::result(kind.clone()))
    }

    pub(super) fn index(&mut self, array: &'a Expression, index: &'a Expression) -> Outcome<Value> {
        // The prelude's functions count on zeros past the end of a string.
        let is_checked = array.origin.source != self.script.tree.prelude;
        let mut array = self.value(array).and_then(|array| self.hold(array))?;
        if matches!(&array.kind, Type::Pointer(to) if matches!(**to, Type::Tuple(_))) {
            array = self.element(array, Value::literal(0, false))?;
        }
        match &array.kind {
            Type::Tuple(_) if !array.kind.has_named_elements() => {
                let (parts, index) = (self.own(array).map(|tuple| self.parts(&tuple))?, self.constant(index)?);
                let missing = || self.refuse(format!("the tuple has {} elements", parts.len()), "they count from 0");
                parts.get(index as usize).cloned().map_or_else(missing, Ok)
            }
            Type::Integer { .. } => {
                self.refuse("a number has no elements", "cast it to a pointer first, as in `((int32 *)arg0)[1]`")
            }
            Type::Pointer(to) if **to == Type::Void => {
                self.refuse("a pointer to void has no elements", "cast it to another pointer first")
            }
            _ if is_checked => {
                let index = self.integer(index).and_then(|index| self.check_index(&array, index))?;
                self.element(array, index)
            }
            _ => {
                // The bytes of a buffer follow its length.
                if let (&Type::Buffer(size), &Place::Frame(start)) = (&array.kind, &array.place) {
                    array = Value::at(Type::Array(Type::integer(1, false).into(), size), start + 8);
                }
                self.value(index).and_then(|index| self.element(array, index))
            }
        }
    }

    /// An array in the target is read all the same, since a struct may end in one that is longer than it is declared.
    fn check_index(&mut self, array: &Value, index: Value) -> Outcome<Value> {
        let (Type::Array(_, length @ 1..)
        | Type::Chars { length: length @ 1.., .. }
        | Type::String { size: length, .. }) = array.kind
        else {
            return Ok(index);
        };
        if matches!(index.place, Place::Constant(index) if index < length.into()) {
            return Ok(index);
        }
        let index = self.hold(index)?;
        self.load(R0, &index)?;
        self.code.constant(R3, length.into());
        let mishap = if let Place::Target(_) = array.place { Mishap::IndexOutside } else { Mishap::OwnIndexOutside };
        self.warn_unless(R0, Condition::Below, R3, mishap);
        Ok(index)
    }

    /// Past the end of an array of the routine's own, the elements are zero.
    pub(super) fn element(&mut self, array: Value, index: Value) -> Outcome<Value> {
        let (element, length) = match &array.kind {
            Type::Array(element, length) => ((**element).clone(), *length),
            Type::Chars { length, signed } => (Type::integer(1, *signed), *length),
            Type::String { size, .. } => (Type::CHAR, *size),
            Type::Pointer(to) if **to != Type::Void => ((**to).clone(), 0),
            // bpftrace reads a word through a plain number.
            Type::Pointer(_) | Type::Integer { .. } => (Type::SIGNED, 0),
            _ => return self.mismatch("an array or a pointer", &array),
        };
        if let (Place::Text(text), &Place::Constant(index)) = (&array.place, &index.place)
            && index < length.into()
        {
            return Ok(Value::constant(Type::CHAR, text.get(index as usize).map_or(0, |&byte| byte as i8 as u64)));
        } else if matches!(index.place, Place::Constant(index) if length != 0 && index >= length.into()) {
            return self
                .refuse(format!("this index is outside the array, which has {length} elements"), "they count from 0");
        }
        if array.kind.number().is_some() || matches!(array.place, Place::Target(_)) {
            let pointer = Value { kind: Type::pointer(element.clone()), ..self.decayed(array) };
            let address =
                if let Place::Constant(0) = index.place { pointer } else { self.arithmetic("+", pointer, index)? };
            self.load(R0, &address)?;
            return self.in_target_at_result(&element, None);
        }
        let index = self.hold(index)?;
        let start = if let Place::Frame(start) = array.place { start } else { self.in_frame(&array.kind, &array)? };
        let (result, outside) = (self.temporary(&element)?, self.code.label());
        self.zero(result, self.records.room(&element));
        self.load(R0, &index)?;
        self.code.branch(R0, Condition::AboveOrEqual, length as i32, outside);
        self.code.compute(Operation::Multiply, R0, self.records.size(&element) as i32);
        self.code.compute(Operation::Add, R0, self.base());
        let value = self.member((R0, start), &element, None)?;
        self.store(result, &element, &value)?;
        self.code.bind(outside);
        Ok(Value::at(element, result))
    }
}
