//! Checks loads and stores.

use super::range::Range;
use super::state::{Object, State, Tie, Value};
use super::walk::{Verdict, Walk};
use crate::instruction::{Atomic, Operand, Operation, R0, Register, Size};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

/// The bytes of an object that an access may touch. In a frame they count from the top of the stack.
pub(super) struct Touched {
    pub object: Object,
    pub start: i32,
    pub end: i32,
    /// Whether the access always starts at `start`.
    pub fixed: bool,
}

impl Walk<'_> {
    /// Checks an access of up to `size` bytes at `pointer + by`.
    pub fn touch(&mut self, state: &State, pointer: Value, by: i32, size: u64, access: Access) -> Verdict<Touched> {
        let (object, offset) = match (pointer, access) {
            (Value::Pointer { nullable: true, .. }, _) => return self.refuse_null(),
            (Value::Pointer { object, offset, .. }, _) => (object, offset),
            (Value::Number { range, .. }, _) if range.constant() == Some(0) => return self.refuse_null(),
            (_, Access::Read) => {
                let help = "read the target's memory with bpf_probe_read_user, which cannot fault";
                return self.refuse("this reads through a pointer that is not the routine's own", help);
            }
            (_, Access::Write) => {
                let help = "a routine may write only its own stack and maps";
                return self.refuse("this writes through a pointer that is not the routine's own", help);
            }
        };
        let (low, length, writable, name) = match object {
            Object::Context => (0, 8 * self.context.words().len() as u32, false, "the context".to_owned()),
            Object::Frame { size, .. } => (-i128::from(size), size, true, "the stack frame".to_owned()),
            Object::Cell(map) | Object::Value(map) => {
                let map = &self.program.maps[map.0];
                (0, map.value_size, !map.read_only, format!("a value of `{}`", map.name))
            }
            Object::Key { size } => (0, size, false, "the key".to_owned()),
            Object::Record { size } => (0, size, true, "the record".to_owned()),
        };
        if access == Access::Write && !writable {
            return self.refuse(
                format!("this writes to {name}, which is read-only"),
                "a routine may write only its own stack and maps",
            );
        }
        let (first, last) = offset.signed();
        let (start, end) = (i128::from(first) + i128::from(by), i128::from(last) + i128::from(by) + i128::from(size));
        if start < low || end > low + i128::from(length) {
            let reach = if end - start > i128::from(u32::MAX) {
                "far outside".to_owned()
            } else {
                format!("bytes {} to {} of", start - low, end - low - 1)
            };
            let help = "bound the index and the size first, with a test or a mask";
            return self.refuse(format!("this can reach {reach} {name}, which has {length} bytes"), help);
        }
        let base = if let Object::Frame { depth, .. } = object { -(depth as i32) } else { 0 };
        let touched = Touched { object, start: base + start as i32, end: base + end as i32, fixed: first == last };
        match object {
            Object::Context => {
                (touched.start / 8..(touched.end + 7) / 8).for_each(|word| self.facts.context |= 1 << word)
            }
            Object::Frame { depth, size } if depth + size > self.depth => {
                return self
                    .refuse("this uses the stack of a function that has returned", "keep the data in the caller");
            }
            Object::Frame { .. } if access == Access::Read && !state.stack.is_written(touched.start, touched.end) => {
                let help =
                    "set all of the variable on every path first; clear a struct and its padding with __builtin_memset";
                return self.refuse("this reads stack memory that may be uninitialised", help);
            }
            _ => {}
        }
        Ok(touched)
    }

    pub fn load(&mut self, state: &mut State, base: Register, by: i32, size: Size, signed: bool) -> Verdict<Value> {
        let touched = self.touch(state, self.read(state, base)?, by, size.bytes().into(), Access::Read)?;
        let value = match touched.object {
            Object::Frame { .. } if touched.fixed => match state.stack.load(touched.start, size) {
                // The register and the stack now hold one number, so a test of either narrows both.
                Value::Number { range, id: 0, .. } if range.constant().is_none() && size.bytes() >= 4 => {
                    let value = Value::Number { range, id: self.fresh_id(), delta: 0, tie: Tie::Equal };
                    state.stack.store(touched.start, size, value);
                    value
                }
                value => value,
            },
            Object::Cell(map) if touched.fixed && self.program.maps[map.0].read_only => {
                let byte = |at: i32| self.program.maps[map.0].initial.get(at as usize).copied().unwrap_or(0);
                Value::number(Range::exactly(
                    (touched.start..touched.end).rev().fold(0, |word, at| word << 8 | u64::from(byte(at))),
                ))
            }
            _ => Value::number(Range::ANY.extend(size, false)),
        };
        Ok(if signed && !value.range().fits(size, true) {
            Value::number(value.range().extend(size, true))
        } else {
            value
        })
    }

    pub fn store(&mut self, state: &mut State, base: Register, by: i32, size: Size, from: Operand) -> Verdict<()> {
        let touched = self.touch(state, self.read(state, base)?, by, size.bytes().into(), Access::Write)?;
        let value = self.share(state, from)?;
        match touched.object {
            Object::Frame { .. } if !touched.fixed => state.stack.clobber(touched.start, touched.end),
            Object::Frame { .. } if value.range().fits(size, false) => state.stack.store(touched.start, size, value),
            Object::Frame { .. } => {
                state.stack.store(touched.start, size, Value::number(value.range().extend(size, false)))
            }
            _ => {}
        }
        Ok(())
    }

    pub fn atomic(
        &mut self,
        state: &mut State,
        atomic: Atomic,
        wide: bool,
        base: Register,
        by: i32,
        value: Register,
    ) -> Verdict<()> {
        let (size, pointer) = (Size::of_width(wide), self.read(state, base)?);
        self.read(state, value)?;
        self.touch(state, pointer, by, size.bytes().into(), Access::Write)?;
        let touched = self.touch(state, pointer, by, size.bytes().into(), Access::Read)?;
        // An atomic access across two cache lines locks the bus, which some kernels punish with SIGBUS.
        if let Value::Pointer { offset, .. } = pointer
            && !offset.apply(Operation::Add, true, Range::exactly(by as u64)).is_multiple_of(size.bytes())
        {
            return self.refuse("this atomic operation may be misaligned", "align the variable to its size");
        }
        if let Object::Frame { .. } = touched.object {
            state.stack.clobber(touched.start, touched.end);
        }
        let old = Value::number(Range::ANY.extend(size, false));
        match atomic {
            Atomic::Update { fetch: false, .. } => {}
            Atomic::Update { .. } | Atomic::Exchange => state.registers[value.index()] = old,
            Atomic::CompareExchange => state.registers[R0.index()] = self.read(state, R0).map(|_| old)?,
        }
        Ok(())
    }
}
