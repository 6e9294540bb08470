//! Strings and buffers.

use routine::Helper;
use routine::instruction::{Condition, Operation, R0, R1, R2, R3, R6, Register};
use routine::types::Type;

use super::Compiler;
use super::values::{Place, Value, unify};
use crate::output::Mishap;
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form};

impl<'a> Compiler<'a> {
    pub(super) fn string_of_chars(&mut self, length: u32, place: &Place) -> Outcome<Value> {
        match *place {
            Place::Frame(from) => self.cut(from, length),
            // An array without a length runs on past its struct.
            Place::Target(slot) => self.read_string(
                &Value::at(Type::UNSIGNED, slot),
                Some(Value::literal(length.into(), false)).filter(|_| length != 0),
            ),
            _ => Ok(Value::text(b"", false)),
        }
    }

    /// A string of at most `length` bytes of the frame.
    fn cut(&mut self, from: i32, length: u32) -> Outcome<Value> {
        let kind = Type::String { size: length.saturating_add(1), own: false };
        let (copy, room) = (self.temporary(&kind)?, self.records.room(&kind));
        self.code.store(self.base(), copy + room as i32 - 8, 0);
        self.copy((self.base(), copy), (self.base(), from), length);
        self.fill(Helper::Terminate, copy, room);
        Ok(Value::at(kind, copy))
    }

    /// The most that a held length can be.
    fn most(&self, length: Option<&Value>) -> Outcome<u32> {
        let limit = self.script.config.max_strlen();
        match length.map(|length| &length.place) {
            Some(&Place::Constant(length)) if (length as i64) < 0 => {
                self.refuse("this length is negative", "give zero or more")
            }
            Some(&Place::Constant(length)) => Ok(length.min(limit.into()) as u32),
            _ => Ok(limit),
        }
    }

    /// Puts a length into a register. One that is negative counts as zero.
    fn clamp(&mut self, to: Register, length: &Value, most: u32) -> Outcome<()> {
        self.load(to, length)?;
        for (condition, limit) in [(Condition::GreaterOrEqual, 0), (Condition::LessOrEqual, most as i32)] {
            let within = self.code.label();
            self.code.branch(to, condition, limit, within);
            self.code.set(to, limit);
            self.code.bind(within);
        }
        Ok(())
    }

    /// Both values are held.
    pub(super) fn read_string(&mut self, address: &Value, length: Option<Value>) -> Outcome<Value> {
        let most = self.most(length.as_ref())?;
        let kind = Type::String { size: most + 1, own: false };
        let text = self.temporary(&kind)?;
        match length {
            None | Some(Value { place: Place::Constant(_), .. }) => {
                self.load(R3, address)?;
                self.fill(Helper::ReadString, text, most + 1);
            }
            Some(length) => {
                self.zero(text, self.records.room(&kind));
                self.clamp(R2, &length, most)?;
                self.code.compute(Operation::Add, R2, 1);
                self.load(R3, address)?;
                self.read_through_pointer(Helper::ReadString, text, most + 1);
            }
        }
        // A null pointer is the usual way to give no string.
        let null = self.code.label();
        self.load(R1, address)?;
        self.code.branch(R1, Condition::Equal, 0, null);
        self.check_read();
        self.code.bind(null);
        Ok(Value::at(kind, text))
    }

    /// How many characters fit in `length` bytes, with the zero that ends them.
    fn characters(&mut self, length: Value) -> Outcome<Value> {
        let limit = self.script.config.max_strlen();
        match length.place {
            Place::Constant(0) => return Ok(length),
            Place::Constant(length) if length as i64 > limit.into() => self.caution(
                self.code.origin,
                format!("the length {length} is too long, and is cut to max_strlen ({limit})"),
            ),
            _ => {}
        }
        self.arithmetic("-", length, Value::literal(1, false)).and_then(|length| self.hold(length))
    }

    /// The string that a string, an array of characters or a pointer to one holds.
    pub(super) fn text(&mut self, source: &'a Expression) -> Outcome<Value> {
        if let Form::Name(name) = &source.form
            && let Some(given) = self.with_argument(name, Self::text)
        {
            return given;
        }
        let value = self.unevaluated(source)?;
        match &value.kind {
            Type::String { .. } | Type::Chars { .. } => {}
            Type::Array(element, _) | Type::Pointer(element) if matches!(**element, Type::Integer { size: 1, .. }) => {}
            _ if matches!(source.form, Form::Parameter(Some(_))) => {}
            _ => return self.at(source, |this| this.mismatch("a string", &value)),
        }
        self.string(source, None)
    }

    /// An expression whose bytes are wanted. A literal is then more than the string that ends at its first zero.
    pub(super) fn value_as_bytes(&mut self, expression: &'a Expression) -> Outcome<Value> {
        match &expression.form {
            Form::Name(name) => {
                self.with_argument(name, Self::value_as_bytes).unwrap_or_else(|| self.value(expression))
            }
            Form::Text(bytes) if bytes.contains(&0) => {
                self.constant_address(R0, bytes);
                self.member((R0, 0), &Type::Array(Type::CHAR.into(), bytes.len() as u32 + 1), None)
            }
            _ => self.value(expression),
        }
    }

    /// `fd_path`. It is empty if the thread has no such file open.
    pub(super) fn descriptor_path(&mut self, descriptor: &'a Expression) -> Outcome<Value> {
        if !self.in_target() {
            return self
                .refuse("fd_path() needs a thread of the target", "use it in a uprobe, a usdt probe or a tracepoint");
        }
        let (descriptor, size) = (self.integer(descriptor)?, self.script.config.max_strlen() + 1);
        let path = self.allocate(size)?;
        self.load(R3, &descriptor)?;
        self.fill(Helper::DescriptorPath, path, size);
        Ok(Value::at(Type::String { size, own: false }, path))
    }

    /// `__joined(LEFT, LENGTH OF LEFT, RIGHT)`
    pub(super) fn joined(&mut self, arguments: &'a [Expression]) -> Outcome<Value> {
        let (left, length, right) =
            (self.held(&arguments[0])?, self.integer(&arguments[1])?, self.held(&arguments[2])?);
        let (&Type::String { size, own }, &Type::String { size: more, own: also }) = (&left.kind, &right.kind) else {
            return self.mismatch("a string", &left);
        };
        let kind = Type::String { size: size + more - 1, own: own && also };
        let (result, right) = (self.temporary(&kind)?, self.in_frame(&right.kind, &right)?);
        self.store(result, &kind, &left)?;
        self.clamp(R6, &length, size - 1)?;
        self.code.compute(Operation::Add, R6, self.base());
        self.copy((R6, result), (self.base(), right), more);
        Ok(Value::at(kind, result))
    }

    /// `__bytes(VALUE, COUNT)`: a buffer with the value's first bytes, as C would lay them out.
    pub(super) fn bytes(&mut self, value: &'a Expression, count: &'a Expression) -> Outcome<Value> {
        let value = self.value_as_bytes(value).and_then(|value| self.own(value)).and_then(|value| self.hold(value))?;
        let count = self.integer(count)?;
        if matches!((&value.kind, &count.place), (Type::Pointer(_), Place::Constant(9..))) {
            return self.refuse("memcmp() compares the pointers themselves", "follow each with `*`, or compare buf()s");
        }
        let size = self.size_of(&value.kind);
        let kind = Type::Array(Type::CHAR.into(), size);
        let copy = self.temporary(&kind)?;
        self.zero(copy, self.records.room(&kind));
        self.store_as_c(copy, &value)?;
        self.buffer_of(Value::at(kind, copy), count)
    }

    fn store_as_c(&mut self, offset: i32, value: &Value) -> Outcome<()> {
        if let Type::Tuple(elements) = &value.kind {
            let mut parts = self.lay_out_as_c(elements).0.into_iter().zip(self.parts(value));
            return parts.try_for_each(|(at, part)| self.store_as_c(offset + at as i32, &part));
        }
        let from = self.in_frame(&value.kind, value)?;
        let (skipped, size) =
            if let Type::Buffer(size) = value.kind { (8, size) } else { (0, self.size_of(&value.kind)) };
        self.copy((self.base(), offset), (self.base(), from + skipped), size);
        Ok(())
    }

    pub(super) fn string(&mut self, source: &'a Expression, length: Option<&'a Expression>) -> Outcome<Value> {
        let positional =
            |index: &usize| self.script.inputs.positional.get(index.wrapping_sub(1)).map_or(&[][..], String::as_bytes);
        let source = match &source.form {
            Form::Parameter(Some(index)) => Value::text(positional(index), true),
            Form::Binary("+", left, right) if matches!(left.form, Form::Parameter(Some(_))) => {
                let text = if let Form::Parameter(Some(index)) = &left.form { positional(index) } else { &[] };
                Value::text(text.get(self.constant(right)? as usize..).unwrap_or_default(), true)
            }
            _ => self.value(source).and_then(|source| self.hold(source))?,
        };
        let length = match length.map(|length| self.integer(length)).transpose()? {
            // Only of a constant string does a constant length count the characters.
            Some(length) if !(source.is_constant() && source.kind.number().is_none() && length.is_constant()) => {
                Some(self.characters(length)?)
            }
            length => length,
        };
        let source = match (&source.kind, &source.place) {
            (Type::Chars { .. }, _) => self.own(source)?,
            (&Type::Array(ref element, count), place) if self.records.size(element) == 1 => {
                self.string_of_chars(count, place)?
            }
            _ => source,
        };
        let Type::String { size, .. } = source.kind else { return self.read_string(&source, length) };
        let most = self.most(length.as_ref())?.min(size - 1);
        match (length, &source.place) {
            (None, _) => Ok(source),
            (Some(Value { place: Place::Constant(_), .. }), Place::Text(text)) => {
                Ok(Value::text(&text[..text.len().min(most as usize)], true))
            }
            (Some(length), _) => {
                let (kind, from) = (Type::String { size: most + 1, own: false }, self.in_frame(&source.kind, &source)?);
                let copy = self.temporary(&kind)?;
                self.zero(copy, self.records.room(&kind));
                self.clamp(R2, &length, most)?;
                self.address(R1, copy);
                self.address(R3, from);
                self.code.helper(Helper::Copy);
                Ok(Value::at(kind, copy))
            }
        }
    }

    pub(super) fn buffer(&mut self, source: &'a Expression, length: Option<&'a Expression>) -> Outcome<Value> {
        let source = self.value_as_bytes(source).and_then(|source| self.hold(source))?;
        let size = self.records.size(&source.kind);
        let length = match length {
            Some(length) => self.integer(length)?,
            None if source.kind.number().is_none() => Value::literal(size.into(), false),
            None => return self.refuse("buf() needs a length for an address", "write buf(ADDRESS, LENGTH)"),
        };
        self.buffer_of(source, length)
    }

    /// Both values are held.
    fn buffer_of(&mut self, source: Value, length: Value) -> Outcome<Value> {
        let size = self.records.size(&source.kind);
        if matches!(source.kind, Type::Tuple(_) | Type::Void | Type::Bool) {
            return self.mismatch("an address, a string or an array", &source);
        }
        let is_own = source.kind.number().is_none() && !matches!(source.place, Place::Target(_));
        let most = self.most(Some(&length))?.min(if is_own { size } else { u32::MAX });
        let (kind, from) = (Type::Buffer(most), is_own.then(|| self.in_frame(&source.kind, &source)).transpose()?);
        let buffer = self.temporary(&kind)?;
        self.zero(buffer, self.records.room(&kind));
        if most == self.script.config.max_strlen() {
            self.load(R0, &length)?;
            self.warn_unless(R0, Condition::LessOrEqual, most as i32, Mishap::LongBuffer);
        }
        self.clamp(R6, &length, most)?;
        self.code.store(self.base(), buffer, R6);
        match (from, &source.place) {
            (Some(from), _) => self.address(R3, from),
            (None, &Place::Target(slot)) => self.code.load(R3, self.base(), slot),
            (None, _) => self.load(R3, &source)?,
        }
        self.code.set(R2, R6);
        if is_own {
            self.address(R1, buffer + 8);
            self.code.helper(Helper::Copy);
        } else {
            self.read_through_pointer(Helper::Read, buffer + 8, most);
            self.check_read();
        }
        Ok(Value::at(kind, buffer))
    }

    /// A number that is zero if two owned values are equal.
    pub(super) fn compare_bytes(&mut self, left: Value, right: Value) -> Outcome<Value> {
        let kind = match (&left.kind, &left.place, &right.kind, &right.place) {
            (_, Place::Text(left), _, Place::Text(right)) => return Ok(Value::truth(left != right)),
            // The shorter one's room holds its last zero, so what follows in the longer one does not matter.
            (Type::String { size, .. }, _, Type::String { size: other, .. }, _) => {
                Type::String { size: *size.min(other), own: false }
            }
            _ => match unify(&left.kind, &right.kind) {
                Some(_) if left.is_constant() && right.is_constant() => {
                    return Ok(Value::truth(!self.are_equal(&left, &right)));
                }
                Some(kind) => kind,
                None if matches!(left.kind, Type::String { .. }) => return self.mismatch("a string", &right),
                None => return self.mismatch(&self.records.name(&left.kind), &right),
            },
        };
        let (left, right, size) =
            (self.in_frame(&kind, &left)?, self.in_frame(&kind, &right)?, self.records.room(&kind));
        if size == 8 {
            self.code.load(R0, self.base(), left);
            self.code.load(R1, self.base(), right);
            self.code.compute(Operation::Xor, R0, R1);
        } else {
            self.address(R3, right);
            self.fill(Helper::Differ, left, size);
        }
        Ok(Value::result(Type::UNSIGNED))
    }

    /// The name at the index in r0, or else the last one.
    pub(super) fn choose_name(&mut self, names: &[impl AsRef<str>]) -> Outcome<Value> {
        let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
        let kind = Type::String { size: names.iter().map(|name| name.len() as u32).max().unwrap_or(0) + 1, own: false };
        let (room, copy) = (self.records.room(&kind), self.temporary(&kind)?);
        let mut table = vec![0; names.len() * room as usize];
        table
            .chunks_mut(room as usize)
            .zip(names)
            .for_each(|(row, name)| row[..name.len()].copy_from_slice(name.as_bytes()));
        self.choose_row(&table, room);
        self.copy((self.base(), copy), (R0, 0), room);
        Ok(Value::at(kind, copy))
    }

    /// Points r0 at the row of a constant table whose index it holds, or else at the last row.
    pub(super) fn choose_row(&mut self, table: &[u8], row_size: u32) {
        let (last, known) = (table.len() as i32 / row_size as i32 - 1, self.code.label());
        self.code.branch(R0, Condition::Below, last, known);
        self.code.set(R0, last);
        self.code.bind(known);
        self.code.compute(Operation::Multiply, R0, row_size as i32);
        self.constant_address(R1, table);
        self.code.compute(Operation::Add, R0, R1);
    }
}
