//! Where a value is while code is being written, and how it is moved.
//!
//! A number that has just been computed is in r0. r6 and r7 hold what must outlive a helper, r8 is the context, and in
//! the body of a `for` loop r9 is the main function's frame.

use std::rc::Rc;
use std::sync::Arc;

use routine::Helper;
use routine::instruction::{FRAME, Instruction, Operation, R0, R1, R2, R3, R9, Register, Size};
use routine::types::{Element, Type};

use super::Compiler;

use crate::refusal::Outcome;

/// Up to this many bytes are moved without a helper.
const SHORT: u32 = 32;
const MAX_FRAME: u32 = 1 << 20;

#[derive(Clone, Debug)]
pub(super) enum Place {
    Nowhere,
    Constant(u64),
    Text(Rc<[u8]>),
    /// The elements of a tuple.
    Constants(Rc<[Value]>),
    /// A number in r0, extended to 64 bits.
    Result,
    /// At this offset in the frame. A number there is a whole word.
    Frame(i32),
    /// A record or an array in the target, whose address is at this offset in the frame.
    Target(i32),
}

#[derive(Clone, Debug)]
pub(super) struct Value {
    pub kind: Type,
    pub place: Place,
}

impl Value {
    pub const NOTHING: Self = Self { kind: Type::Void, place: Place::Nowhere };

    pub fn result(kind: Type) -> Self {
        Self { kind, place: Place::Result }
    }

    pub fn at(kind: Type, offset: i32) -> Self {
        Self { kind, place: Place::Frame(offset) }
    }

    pub fn constant(kind: Type, number: u64) -> Self {
        Self { kind, place: Place::Constant(number) }
    }

    /// A literal has the size of the least signed type that holds it. It has a sign only if it needs one, so that it
    /// fits in with any other number.
    pub fn literal(number: u64, signed: bool) -> Self {
        let signed = signed && (number as i64) < 0;
        let holds = |size: &Size| size.extend(number, true) == number && (signed || number as i64 >= 0);
        let size = [Size::Byte, Size::Half, Size::Word].into_iter().find(holds);
        let signed = signed || (size.is_none() && (number as i64) >= 0);
        Self::constant(Type::integer(size.map_or(8, |size| size.bytes() as u8), signed), number)
    }

    pub fn is_constant(&self) -> bool {
        matches!(self.place, Place::Constant(_) | Place::Text(_) | Place::Constants(_))
    }

    /// The number that a constant stands for.
    pub fn exact(&self) -> Option<i128> {
        let Place::Constant(number) = self.place else { return None };
        Some(if self.kind.number()?.1 { (number as i64).into() } else { number.into() })
    }

    pub fn truth(truth: bool) -> Self {
        Self::constant(Type::Bool, truth.into())
    }

    pub fn text(bytes: &[u8], own: bool) -> Self {
        let bytes = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        Self { kind: Type::String { size: bytes.len() as u32 + 1, own }, place: Place::Text(bytes.into()) }
    }
}

/// The index among `elements` of the one that goes with another tuple's `element` at `index`.
pub(super) fn counterpart(elements: &[Element], index: usize, element: &Element) -> Option<usize> {
    match &*element.name {
        "" => elements.get(index).filter(|other| other.name.is_empty()).map(|_| index),
        name => elements.iter().position(|other| other.name == name),
    }
}

/// The type that can hold values of both.
pub(super) fn unify(left: &Type, right: &Type) -> Option<Type> {
    Some(match (left, right) {
        _ if left == right => left.clone(),
        (Type::Pointer(to), Type::Pointer(_)) => if **to == Type::Void { right } else { left }.clone(),
        (Type::Pointer(_), Type::Integer { .. }) => left.clone(),
        (Type::Integer { .. }, Type::Pointer(_)) => right.clone(),
        (Type::String { size, own }, Type::String { size: other, own: also }) => {
            Type::String { size: *size.max(other), own: *own && *also }
        }
        (Type::Buffer(size), Type::Buffer(other)) => Type::Buffer(*size.max(other)),
        (Type::Stack(mode, frames), Type::Stack(other_mode, other)) if mode == other_mode => {
            Type::Stack(*mode, *frames.max(other))
        }
        (Type::Tuple(left), Type::Tuple(right)) if left.len() == right.len() => {
            let element = |(index, it): (usize, &Element)| {
                Some(Element {
                    name: it.name.clone(),
                    kind: unify(&it.kind, &right[counterpart(right, index, it)?].kind)?,
                })
            };
            Type::Tuple(left.iter().enumerate().map(element).collect::<Option<_>>()?)
        }
        _ => {
            let (left, right) = (left.number()?, right.number()?);
            let signed = left.1 || right.1;
            let width = |(size, own_sign): (u8, bool)| if signed && !own_sign { (2 * size).min(8) } else { size };
            Type::integer(width(left).max(width(right)), signed)
        }
    })
}

/// The type of a value that is read from the target, whose text is never the script's own.
pub(super) fn foreign(kind: &Type) -> Type {
    match kind {
        Type::String { size, .. } => Type::String { size: *size, own: false },
        Type::Array(element, length) => Type::Array(Arc::new(foreign(element)), *length),
        Type::Tuple(elements) => {
            Type::Tuple(elements.iter().map(|it| Element { name: it.name.clone(), kind: foreign(&it.kind) }).collect())
        }
        _ => kind.clone(),
    }
}

impl Compiler<'_> {
    pub(super) fn base(&self) -> Register {
        if self.callbacks == 0 { FRAME } else { R9 }
    }

    /// Takes room in the frame until the statement ends.
    pub(super) fn allocate(&mut self, bytes: u32) -> Outcome<i32> {
        let top = self.top.saturating_add(bytes.min(MAX_FRAME + 1).next_multiple_of(8));
        if top > MAX_FRAME {
            return self.refuse(
                format!("the routine needs more than {} KiB for its values", MAX_FRAME >> 10),
                "use fewer or shorter strings and arrays",
            );
        }
        (self.top, self.frame) = (top, self.frame.max(top));
        Ok(-(top as i32))
    }

    pub(super) fn temporary(&mut self, kind: &Type) -> Outcome<i32> {
        self.allocate(self.records.room(kind))
    }

    pub(super) fn address(&mut self, to: Register, offset: i32) {
        self.code.address(to, self.base(), offset);
    }

    pub(super) fn keep(&mut self, from: Register) -> Outcome<i32> {
        let slot = self.allocate(8)?;
        self.code.store(self.base(), slot, from);
        Ok(slot)
    }

    pub(super) fn mismatch<T>(&self, wanted: &str, value: &Value) -> Outcome<T> {
        let help = match value.kind {
            Type::Void => "this gives no value",
            Type::Float(_) => "print it with %f, or cast it to an integer type",
            _ if wanted == "a floating-point number" => "use args.NAME, farg0 and so on, or follow a pointer to one",
            Type::Pointer(_) | Type::Integer { .. } if wanted == "a string" => {
                "read a string from an address with str()"
            }
            _ => "check the value, or cast it",
        };
        self.refuse(format!("expected {wanted}, and found {}", self.records.name(&value.kind)), help)
    }

    /// Puts a number into a register. An array in the target stands for its address.
    pub(super) fn load(&mut self, to: Register, value: &Value) -> Outcome<()> {
        match (&value.place, &value.kind) {
            (Place::Target(slot), Type::Array(..) | Type::Chars { .. }) => self.code.load(to, self.base(), *slot),
            (_, kind) if kind.number().is_none() => return self.mismatch("a number", value),
            (Place::Constant(number), _) => self.code.constant(to, *number),
            (Place::Frame(slot), _) => self.code.load(to, self.base(), *slot),
            _ if to != R0 => self.code.set(to, R0),
            _ => {}
        }
        Ok(())
    }

    /// Makes a value safe from the code that is written next.
    pub(super) fn hold(&mut self, value: Value) -> Outcome<Value> {
        Ok(if let Place::Result = value.place { Value::at(value.kind, self.keep(R0)?) } else { value })
    }

    /// Makes a value the routine's own: what is in the target is read, and a `char` array becomes a string.
    pub(super) fn own(&mut self, value: Value) -> Outcome<Value> {
        match (&value.kind, &value.place) {
            (Type::Void, _) => self.mismatch("a value", &value),
            (Type::Chars { length: size, .. }, _) => self.string_of_chars(*size, &value.place),
            (Type::Array(element, 0), &Place::Target(slot)) => Ok(Value::at(Type::Pointer(element.clone()), slot)),
            (kind, &Place::Target(slot)) => {
                if let Type::Record(id) = kind {
                    self.complete(*id)?;
                }
                let copy = self.temporary(kind)?;
                self.code.load(R3, self.base(), slot);
                self.read_target(copy, self.records.size(kind));
                Ok(Value::at(foreign(kind), copy))
            }
            _ => Ok(value),
        }
    }

    /// Calls a helper that fills `size` bytes of the frame, and zeroes the rest of their last word.
    pub(super) fn fill(&mut self, helper: Helper, offset: i32, size: u32) {
        if !size.is_multiple_of(8) {
            self.code.store(self.base(), offset + (size / 8 * 8) as i32, 0);
        }
        self.code.set(R2, size as i32);
        if let Helper::Read | Helper::ReadString = helper {
            return self.read_through_pointer(helper, offset, size);
        }
        self.address(R1, offset);
        self.code.helper(helper);
    }

    /// Zeroes whole words of the frame.
    pub(super) fn zero(&mut self, offset: i32, size: u32) {
        if size > SHORT {
            self.fill(Helper::Zero, offset, size);
        } else {
            (0..size as i32).step_by(8).for_each(|at| self.code.store(self.base(), offset + at, 0));
        }
    }

    /// Copies bytes. Neither register may be r1 or r2.
    pub(super) fn copy(&mut self, to: (Register, i32), from: (Register, i32), size: u32) {
        if size > SHORT || !size.is_multiple_of(8) {
            self.code.address(R1, to.0, to.1);
            self.code.address(R3, from.0, from.1);
            self.code.set(R2, size as i32);
            return self.code.helper(Helper::Copy);
        }
        for at in (0..size as i32).step_by(8) {
            self.code.load(R1, from.0, from.1 + at);
            self.code.store(to.0, to.1 + at, R1);
        }
    }

    /// Points a register at constant bytes, which are followed by zeros up to a whole word.
    pub(super) fn constant_address(&mut self, to: Register, bytes: &[u8]) {
        let map = self.constants();
        let pool = &mut self.made.program.maps[map.0].initial;
        let offset = *self.made.constants.entry(bytes.into()).or_insert_with(|| {
            let start = pool.len();
            pool.extend(bytes);
            pool.resize((pool.len() + 1).next_multiple_of(8), 0);
            start as u32
        });
        self.work += bytes.len() as u64 / 256;
        self.code.push(Instruction::MapValue { to, map, offset });
    }

    /// Writes an owned value into the frame as a `kind` that can hold it, filling all of that type's room.
    pub(super) fn store(&mut self, offset: i32, kind: &Type, value: &Value) -> Outcome<()> {
        let (base, room) = (self.base(), self.records.room(kind));
        let size = match (&value.place, &value.kind, kind) {
            _ if kind.number().is_some() => {
                self.load(R0, value)?;
                self.code.store(base, offset, R0);
                8
            }
            (_, _, Type::Tuple(elements)) if value.is_constant() || value.kind != *kind => {
                let mut to = offset;
                for (element, part) in elements.iter().zip(self.parts_as(value, elements)?) {
                    self.store(to, &element.kind, &part)?;
                    to += self.records.room(&element.kind) as i32;
                }
                room
            }
            (Place::Text(text), ..) => {
                let size = (text.len() as u32).next_multiple_of(8).min(room);
                self.constant_address(R0, text);
                self.copy((base, offset), (R0, 0), size);
                size
            }
            (&Place::Frame(from), ..) => {
                let size = if let Type::String { .. } | Type::Buffer(_) = kind {
                    self.records.room(&value.kind)
                } else {
                    self.records.size(&value.kind)
                };
                if from != offset {
                    if !size.is_multiple_of(8) {
                        self.code.store(base, offset + (size / 8 * 8) as i32, 0);
                    }
                    self.copy((base, offset), (base, from), size.min(room));
                }
                size.next_multiple_of(8)
            }
            _ => return self.mismatch("a value", value),
        };
        self.zero(offset + size as i32, room.saturating_sub(size));
        Ok(())
    }

    /// The offset of an owned value in the frame, as a `kind`.
    pub(super) fn in_frame(&mut self, kind: &Type, value: &Value) -> Outcome<i32> {
        match value.place {
            Place::Frame(offset)
                if value.kind == *kind && matches!(kind, Type::String { .. } | Type::Tuple(_) | Type::Stack(..)) =>
            {
                Ok(offset)
            }
            Place::Frame(offset) if value.kind.number().is_some() && kind.number().is_some() => Ok(offset),
            _ => {
                let offset = self.temporary(kind)?;
                self.store(offset, kind, value).map(|()| offset)
            }
        }
    }

    /// Lays owned values one after another, after `header` bytes. Gives their types, and the offset of the header.
    pub(super) fn pack(&mut self, header: u32, values: &[Value]) -> Outcome<(Vec<Type>, i32)> {
        let kinds: Vec<Type> = values.iter().map(|value| value.kind.clone()).collect();
        let start =
            self.allocate(kinds.iter().fold(header, |size, kind| size.saturating_add(self.records.room(kind))))?;
        let mut offset = start + header as i32;
        for value in values {
            self.store(offset, &value.kind, value)?;
            offset += self.records.room(&value.kind) as i32;
        }
        Ok((kinds, start))
    }

    /// Cuts r0 to a type's width, and extends it again.
    pub(super) fn narrow(&mut self, kind: &Type) -> Value {
        if let Some((size @ ..8, signed)) = kind.number()
            && let Some(size) = Size::of(size.into())
        {
            self.code.compute(if signed { Operation::MoveSigned(size) } else { Operation::Truncate(size) }, R0, R0);
        }
        Value::result(kind.clone())
    }
}
