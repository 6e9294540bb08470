//! Checks calls of functions, helpers and callbacks.

use abi::arch::{Abi, ContextWord, Native, Word};

use super::MAX_REPEATS;
use super::access::{Access, Touched};
use super::range::Range;
use super::state::{Object, State, Value};
use super::walk::{Verdict, Walk};
use crate::helper::{Argument, UNKNOWN_PROCESSOR};
use crate::instruction::Register;
use crate::maps::{MAX_RECORD, Map, Shape};
use crate::{Context, FunctionId, Helper, MapId, cost};

/// What the arguments of a helper turned out to be.
#[derive(Default)]
struct Given {
    map: Option<MapId>,
    callback: Option<FunctionId>,
    /// The most bytes of memory.
    bytes: u64,
    /// Memory to be written, and the least number of bytes of it.
    outputs: Vec<(Touched, u64)>,
}

impl Walk<'_> {
    /// Gives the states after the call.
    pub fn call(&mut self, mut state: State, callee: FunctionId) -> Verdict<Vec<State>> {
        let (at, frame, callers) = (self.at, state.registers[10], state.saved.len());
        state.saved.extend(&state.registers[6..10]);
        state.registers[6..10].fill(Value::Unset);
        state.registers[0] = Value::Unset;
        let mut returns = self.function(callee, state)?;
        self.at = at;
        for state in &mut returns {
            state.registers[6..10].copy_from_slice(&state.saved.split_off(callers));
            state.registers[10] = frame;
        }
        Ok(returns)
    }

    pub fn helper(&mut self, state: &mut State, helper: Helper) -> Verdict<()> {
        let count = helper.arguments().len() as u8;
        let values = (1..=count).map(|index| self.read(state, Register(index))).collect::<Verdict<Vec<_>>>()?;
        let mut given = Given::default();
        for (index, &argument) in helper.arguments().iter().enumerate() {
            self.argument(state, argument, index, &values, &mut given)?;
        }
        for (touched, least) in
            given.outputs.iter().filter(|(touched, _)| matches!(touched.object, Object::Frame { .. }))
        {
            state.stack.clobber(touched.start, touched.end);
            if touched.fixed {
                state.stack.mark_written(touched.start, touched.start + *least as i32);
            }
        }
        self.facts.helpers.insert(helper);
        self.findings.calls.entry(self.at).or_default().insert((given.map, given.callback));
        let map = given.map.map(|map| &self.program.maps[map.0]);
        state.time = state.time.saturating_add(cost::helper(helper, map, given.bytes));
        state.registers[..6].fill(Value::Unset);
        state.registers[0] = self.result(state, helper, &values, &given)?;
        Ok(())
    }

    fn argument(
        &mut self,
        state: &State,
        argument: Argument,
        index: usize,
        values: &[Value],
        given: &mut Given,
    ) -> Verdict<()> {
        let program = self.program;
        let (value, map) = (values[index], given.map.map(|map| &program.maps[map.0]));
        let is_map = |test: fn(&Map) -> bool| matches!(value, Value::Map(map) if test(&program.maps[map.0]));
        let (fits, wanted) = match argument {
            Argument::Anything => (true, ""),
            Argument::Number => (matches!(value, Value::Number { .. }), "a number"),
            Argument::Context => (value == Value::start_of(Object::Context), "the routine's context"),
            Argument::Table => (is_map(|map| map.shape != Shape::Ring), "an array or a hash map"),
            Argument::WritableTable => {
                (is_map(|map| map.shape != Shape::Ring && !map.read_only), "a writable array or hash map")
            }
            Argument::WritableHash => (is_map(|map| matches!(map.shape, Shape::Hash { .. })), "a hash map"),
            Argument::Ring => (is_map(|map| map.shape == Shape::Ring), "a ring buffer"),
            Argument::Callback => (matches!(value, Value::Function(_)), "a function"),
            Argument::Address => {
                if let Value::Pointer { object: Object::Context, .. } = value {
                    self.facts.context = u64::MAX >> (64 - self.context.words().len());
                }
                (true, "")
            }
            Argument::Record => match value {
                Value::Pointer { nullable: true, .. } => return self.refuse_null(),
                Value::Pointer { object: Object::Record { .. }, offset, id, .. } => {
                    (offset.constant() == Some(0) && state.held.contains(&id), "the start of a reserved record")
                }
                _ => (false, "a reserved record"),
            },
            Argument::ConstantText => match value {
                Value::Pointer { object: Object::Cell(map), .. } if program.maps[map.0].read_only => {
                    let rest = self.touch(state, value, 0, 1, Access::Read)?.end as usize - 1;
                    (program.maps[map.0].initial.iter().skip(rest).any(|&byte| byte == 0), "a string that ends")
                }
                _ => (false, "a constant string"),
            },
            Argument::Key | Argument::Value => {
                let size = map.map_or(0, |map| if argument == Argument::Key { map.key_size } else { map.value_size });
                return self.touch(state, value, 0, size.into(), Access::Read).map(drop);
            }
            Argument::Input(size) | Argument::Output(size) | Argument::Changed(size) => {
                let (least, most) = values[size].range().unsigned();
                given.bytes = most;
                if !matches!(argument, Argument::Output(_)) {
                    self.touch(state, value, 0, most, Access::Read)?;
                }
                if !matches!(argument, Argument::Input(_)) {
                    given.outputs.push((self.touch(state, value, 0, most, Access::Write)?, least));
                }
                (true, "")
            }
        };
        if !fits {
            return self.refuse(
                format!("argument {} of this helper must be {wanted}", index + 1),
                "compare the call with bpf-helpers(7)",
            );
        }
        match (argument, value) {
            (Argument::Anything | Argument::Address, _) => {}
            (_, Value::Map(map)) => given.map = Some(map),
            (_, Value::Function(function)) => given.callback = Some(function),
            _ => {}
        }
        Ok(())
    }

    fn result(&mut self, state: &mut State, helper: Helper, values: &[Value], given: &Given) -> Verdict<Value> {
        let id = self.fresh_id();
        let pointer = |object, nullable| Value::Pointer { object, offset: Range::exactly(0), id, nullable };
        let between = |low: i64, high: u64| Value::number(Range::between(low.into(), high.into()));
        const LAST_ERROR: i64 = -4095;
        let records = matches!(helper, Helper::Output | Helper::PerfOutput | Helper::Reserve);
        let record_size = if helper == Helper::Reserve { values[1].range().unsigned().1 } else { given.bytes };
        if records && record_size > MAX_RECORD.into() {
            return self.refuse(format!("this record can exceed {} KiB", MAX_RECORD >> 10), "send less at a time");
        }
        Ok(match (helper, given.map, given.callback) {
            (Helper::Lookup | Helper::Entry, Some(map), _) => pointer(Object::Value(map), true),
            (Helper::Reserve, ..) => {
                let Some(size) = values[1].range().constant() else {
                    return self.refuse(
                        "the size of a reserved record must be constant",
                        "reserve the largest size, or use bpf_ringbuf_output",
                    );
                };
                state.held.push(id);
                pointer(Object::Record { size: size as u32 }, true)
            }
            (Helper::Submit | Helper::Discard, ..) => {
                if let Value::Pointer { id: done, .. } = values[0] {
                    state.held.retain(|&id| id != done);
                    let is_stale = |value: &Value| matches!(value, Value::Pointer { id, .. } if *id == done);
                    state.rewrite(|value| is_stale(value).then_some(Value::ANY));
                }
                Value::Unset
            }
            (Helper::Repeat, _, Some(callback)) => {
                let most = values[0].range().extend(crate::instruction::Size::Word, false).unsigned().1;
                if most > MAX_REPEATS {
                    let help =
                        format!("limit the count first, to at most {MAX_REPEATS}: `if (n > 100) {{ n = 100; }}`");
                    return self.refuse("nothing bounds this loop", &help);
                }
                self.repeat(state, callback, most, &[between(0, most.saturating_sub(1)), values[2]])?;
                between(0, most)
            }
            (Helper::ForEach, Some(id), Some(callback)) => {
                let map = &self.program.maps[id.0];
                let key = Value::start_of(Object::Key { size: map.key_size });
                self.repeat(
                    state,
                    callback,
                    map.most_entries(),
                    &[values[0], key, pointer(Object::Value(id), false), values[2]],
                )?;
                between(0, map.most_entries())
            }
            (Helper::Stack | Helper::Address, ..) if self.context != Context::Registers => {
                return self.refuse(
                    "this helper needs the registers, which a tracepoint's context lacks",
                    "use it in a uprobe",
                );
            }
            (Helper::Stack, ..) => {
                // A rule may count from any general register.
                Native::IN_PT_REGS.iter().for_each(|index| self.facts.context |= 1 << index);
                between(0, given.bytes)
            }
            (Helper::Address, ..) => {
                self.facts.context |= Word::INSTRUCTION_POINTER.bit();
                Value::ANY
            }
            (Helper::ReadString | Helper::DescriptorPath, ..) => between(LAST_ERROR, given.bytes),
            (
                Helper::Read
                | Helper::Update
                | Helper::Delete
                | Helper::Output
                | Helper::PerfOutput
                | Helper::Name
                | Helper::OldValue,
                ..,
            ) => between(LAST_ERROR, 0),
            (Helper::Random | Helper::Cookie, ..) => between(0, u32::MAX.into()),
            (Helper::Cpu, ..) => between(0, UNKNOWN_PROCESSOR.into()),
            (Helper::Move, ..) => between(0, 0),
            (Helper::Copy | Helper::Zero | Helper::Fill | Helper::Terminate, ..) => Value::Unset,
            _ => Value::ANY,
        })
    }

    /// Accounts for up to `count` calls of `callback`.
    fn repeat(&mut self, state: &mut State, callback: FunctionId, count: u64, arguments: &[Value]) -> Verdict<()> {
        let before = state.time;
        let (mut longest, mut growing) = (0, count > 0);
        while growing {
            let mut round = State { time: cost::CALL + cost::WALK, ..state.clone() };
            round.registers[1..=arguments.len()].copy_from_slice(arguments);
            growing = false;
            for mut end in self.call(round, callback)? {
                if end.registers[0] == Value::Unset {
                    return self.refuse("the callback returns no value", "return 0 to go on, or 1 to stop");
                } else if end.held != state.held {
                    return self.refuse(
                        "the callback changes which records are reserved",
                        "submit a record where it was reserved",
                    );
                }
                longest = longest.max(end.time);
                end.registers[0] = Value::Unset;
                growing |= state.widen(&end);
            }
        }
        state.time = before.saturating_add(longest.saturating_mul(count));
        Ok(())
    }
}
