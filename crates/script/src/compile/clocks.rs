//! The clocks, and what else informer tells routines of the run.

use std::mem::offset_of;

use routine::Helper;
use routine::instruction::{Condition, Instruction, Operation, R0, R1};
use routine::maps::{Home, Map};
use routine::types::Type;

use super::Compiler;
use super::meanings::Meaning;
use super::values::Value;
use crate::output::{Mishap, Session};
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form};

impl<'a> Compiler<'a> {
    /// Combines r0 with the word at this offset in the [`Session`].
    fn with_session(&mut self, operation: Operation, offset: usize) -> Value {
        let cell = || Map::cell("session", Home::Shared, size_of::<Session>() as u32);
        let map = self.made.outputs.session.unwrap_or_else(|| self.add_map(cell()));
        self.made.outputs.session = Some(map);
        self.code.push(Instruction::MapValue { to: R1, map, offset: offset as u32 });
        self.code.load(R1, R1, 0);
        self.code.compute(operation, R0, R1);
        Value::result(Type::UNSIGNED)
    }

    pub(super) fn nanoseconds(&mut self, clock: Option<&Expression>) -> Outcome<Value> {
        self.code.helper(Helper::Clock);
        let offset = match clock.map_or("boot", |clock| if let Form::Name(name) = &clock.form { name } else { "" }) {
            "boot" => return Ok(Value::result(Type::UNSIGNED)),
            "monotonic" => offset_of!(Session, to_monotonic),
            "tai" | "sw_tai" => offset_of!(Session, to_atomic),
            _ => return self.refuse("there is no such clock", "choose from boot, monotonic, tai and sw_tai"),
        };
        Ok(self.with_session(Operation::Add, offset))
    }

    pub(super) fn elapsed(&mut self) -> Value {
        self.code.helper(Helper::Clock);
        self.with_session(Operation::Subtract, offset_of!(Session, start))
    }

    /// In nanoseconds since 1970.
    pub(super) fn calendar_time(&mut self) -> Value {
        self.code.helper(Helper::Clock);
        self.with_session(Operation::Add, offset_of!(Session, to_calendar))
    }

    pub(super) fn command(&mut self) -> Value {
        if !self.script.inputs.has_command {
            self.warn(Mishap::NoCommand);
            return Value::constant(Type::UNSIGNED, 0);
        }
        self.with_session(Operation::Move, offset_of!(Session, command))
    }

    pub(super) fn parent(&mut self) -> Outcome<Value> {
        self.code.helper(Helper::Parent);
        let parent = self.hold(Value::result(Type::integer(4, false)))?;
        self.warn_unless(R0, Condition::NotEqual, 0, Mishap::NoParent);
        Ok(parent)
    }

    /// `strftime`
    pub(super) fn timestamp(&mut self, format: &'a Expression, time: &'a Expression) -> Outcome<Value> {
        let (format, mut value) = (self.constant_text(format)?, self.integer(time)?);
        if value.exact().is_some_and(i128::is_negative) {
            return self.refuse("this time is negative", "give nanoseconds since boot");
        }
        match self.meaning(time, &value) {
            Meaning::MonotonicTime => return self.refuse("a monotonic time has no date", "use nsecs, or nsecs(tai)"),
            Meaning::AtomicTime => {
                self.load(R0, &value)?;
                value = self.with_session(Operation::Subtract, offset_of!(Session, to_atomic));
            }
            _ => {}
        }
        Ok(Value::at(Type::Timestamp(format.into()), self.in_frame(&Type::UNSIGNED, &value)?))
    }
}
