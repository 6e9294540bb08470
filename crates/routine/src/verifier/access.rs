//! Checks loads and stores.

use super::range::Range;
use super::state::{Object, State, Tie, Value};
use super::walk::{Verdict, Walk};
use crate::Helper;
use crate::instruction::{Atomic, Instruction, Operand, Operation, R0, R2, R3, Register, Size};
use crate::maps::Map;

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

/// What a load through `pointer` may give of a read-only array. A table's entries are often indices themselves.
fn constant(map: &Map, touched: &Touched, pointer: Value, size: Size) -> Value {
    const MOST_ENTRIES: usize = 256;
    let any = Value::number(Range::ANY.extend(size, false));
    let mut pointers = map.pointers.range((touched.start as u32).saturating_sub(7)..touched.end as u32);
    match pointers.next() {
        Some((&at, &(to, offset))) if touched.fixed && size == Size::Double && at == touched.start as u32 => {
            let offset = Range::exactly(offset as u64);
            return Value::Pointer { object: Object::Cell(to), offset, id: 0, nullable: false };
        }
        Some(_) => return any,
        None => {}
    }
    let Value::Pointer { offset, .. } = pointer else { return any };
    let starts = (touched.start..=touched.end - size.bytes() as i32).step_by(offset.stride().min(1 << 30) as usize);
    let byte = |at: i32| u64::from(map.initial.get(at as usize).copied().unwrap_or(0));
    let entry = |start: i32| {
        Range::exactly((start..start + size.bytes() as i32).rev().fold(0, |word, at| word << 8 | byte(at)))
    };
    if starts.size_hint().0 > MOST_ENTRIES {
        any
    } else {
        starts.map(entry).reduce(Range::join).map_or(any, Value::number)
    }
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
            let help = "bound the index and the size first, with a test or a mask; barrier_var() before a test keeps it as it is written";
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

    /// Settles whether a `Fetch` or a `Gather` reads the routine's own memory. Other instructions stay as they are.
    pub fn as_read_here(&mut self, state: &State, instruction: Instruction) -> Verdict<Instruction> {
        let (source, by, size, own, remote) = match instruction {
            Instruction::Fetch { size, to, base, offset } => {
                let own = Instruction::Load { size, signed: false, to, base, offset };
                (base, offset, size.bytes().into(), own, instruction)
            }
            Instruction::Helper(Helper::Gather) => {
                let most = self.read(state, R2)?.range().unsigned().1;
                (R3, 0, most, Instruction::Helper(Helper::Move), Instruction::Helper(Helper::Read))
            }
            _ => return Ok(instruction),
        };
        let source = self.read(state, source)?;
        let may_be_own = matches!(source, Value::Pointer { .. }) && !self.findings.remote.contains(&self.at);
        if may_be_own && self.touch(state, source, by, size, Access::Read).is_ok() {
            return Ok(own);
        }
        self.findings.remote.insert(self.at);
        // It may be a pointer to the context that has not been followed.
        self.facts.context = u64::MAX >> (64 - self.context.words().len());
        Ok(remote)
    }

    pub fn load(&mut self, state: &mut State, base: Register, by: i32, size: Size, signed: bool) -> Verdict<Value> {
        let pointer = self.read(state, base)?;
        let touched = self.touch(state, pointer, by, size.bytes().into(), Access::Read)?;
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
            Object::Cell(map) if self.program.maps[map.0].read_only => {
                constant(&self.program.maps[map.0], &touched, pointer, size)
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
