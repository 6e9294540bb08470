//! What a probe's site holds: registers, `argN`, `args` and `retval`.

use std::sync::Arc;

use abi::arch::{Abi, ContextWord, Native, Word};
use routine::Helper;
use routine::instruction::{Operation, R0, R1, R8, Register};
use routine::place::{Location, Piece, Probe};
use routine::system_calls::system_calls;
use routine::types::{Field, Record, Records, Type};
use routine::watch::{Detail, LARGEST_VALUE};

use super::Compiler;
use super::values::Value;
use crate::output::Mishap;
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form};
use crate::{Parameter, Returned};

/// How many floating-point arguments are passed in registers.
const FLOAT_ARGUMENTS: u8 = 8;
/// Stands for the six arguments of any system call, as one array.
const ALL_ARGUMENTS: Location = Location::Constant(-1);

/// The fields of a tracepoint's `args`.
pub(super) fn system_call_parameters(name: Option<&str>, on_return: bool, records: &mut Records) -> Vec<Parameter> {
    let parameter = |name: &str, kind, word| Parameter { name: name.into(), kind, location: Location::Register(word) };
    let number = if name.is_some() { ("__syscall_nr", Type::integer(4, true)) } else { ("id", Type::SIGNED) };
    let mut parameters = vec![parameter(number.0, number.1, Word::SYSTEM_CALL_NUMBER)];
    match system_calls().iter().find(|call| Some(call.name) == name) {
        _ if on_return => parameters.push(parameter("ret", Type::SIGNED, Word::RESULT)),
        Some(call) => parameters.extend(
            call.arguments(records)
                .into_iter()
                .zip(Word::SYSTEM_CALL_ARGUMENTS)
                .map(|((name, kind), word)| parameter(name, kind, word)),
        ),
        None => parameters.push(Parameter {
            name: "args".into(),
            kind: Type::Array(Arc::new(Type::UNSIGNED), 6),
            location: ALL_ARGUMENTS,
        }),
    }
    parameters
}

/// The fields of a watchpoint's `args`. Without a type, the watched bytes are a number or an array.
pub fn watchpoint_parameters(kind: Option<Type>, size: u64) -> Vec<Parameter> {
    let kind = kind.unwrap_or_else(|| match size {
        1 | 2 | 4 | 8 => Type::integer(size as u8, false),
        _ => Type::Array(Arc::new(Type::integer(1, false)), size.min(u32::MAX.into()) as u32),
    });
    let old = match size > LARGEST_VALUE as u64 {
        true => Location::Unknown(format!("it has {size} bytes, and only {LARGEST_VALUE} are kept")),
        false => Location::BeforeHit,
    };
    let parameters = [
        ("old", kind.clone(), old),
        ("new", kind, Location::Behind(Box::new(Location::OfHit(Detail::Watched)))),
        ("address", Type::UNSIGNED, Location::OfHit(Detail::Address)),
        ("size", Type::UNSIGNED, Location::OfHit(Detail::Size)),
    ];
    parameters.map(|(name, kind, location)| Parameter { name: name.into(), kind, location }).into()
}

/// `arg0` and so on, from the size and place of each operand of a USDT probe.
pub fn usdt_parameters(operands: &[(i8, Location)]) -> Vec<Parameter> {
    let parameter = |(index, (size, location)): (usize, &(i8, Location))| {
        let bytes = Some(size.unsigned_abs()).filter(|bytes| matches!(bytes, 1 | 2 | 4)).unwrap_or(8);
        Parameter { name: format!("arg{index}"), kind: Type::integer(bytes, *size < 0), location: location.clone() }
    };
    operands.iter().enumerate().map(parameter).collect()
}

impl Compiler<'_> {
    pub(super) fn context(&mut self, what: &str) -> Outcome<Register> {
        if !self.in_target() && !self.is_sample() {
            return self.refuse(
                format!("`{what}` has no meaning in {}, which informer runs itself", self.probe().kind()),
                "use it in a probe of the target",
            );
        }
        self.uses_context = true;
        Ok(R8)
    }

    pub(super) fn register(&mut self, to: Register, word: Word, what: &str) -> Outcome<()> {
        self.context(what).map(|context| self.code.load(to, context, word.offset()))
    }

    /// Leaves the load bias of the point's file in r0.
    pub(super) fn bias(&mut self) {
        self.code.set(R1, self.point().and_then(|point| point.file).unwrap_or(0) as i32);
        self.code.helper(Helper::Bias);
    }

    pub(super) fn detail_of_hit(&mut self, detail: Detail) {
        self.code.set(R1, detail as i32);
        self.code.helper(Helper::Hit);
    }

    /// Leaves a word in r0.
    fn word(&mut self, what: &str, location: &Location) -> Outcome<()> {
        match *location {
            Location::Computed(operation, ref operands) => {
                let right = self.word(what, &operands[1]).and_then(|()| self.keep(R0))?;
                self.word(what, &operands[0])?;
                self.code.load(R1, self.base(), right);
                self.code.compute(operation, R0, R1);
            }
            Location::InFile(address) => {
                self.bias();
                self.code.constant(R1, address);
                self.code.compute(Operation::Add, R0, R1);
            }
            Location::Loaded(size, ref address) => {
                self.word(what, address)?;
                self.in_target_at_result(&Type::integer(size, false), None).and_then(|value| self.load(R0, &value))?;
            }
            Location::OfHit(detail) => self.detail_of_hit(detail),
            _ => self.located(what, &Type::UNSIGNED, location).and_then(|value| self.load(R0, &value))?,
        }
        Ok(())
    }

    fn located(&mut self, what: &str, kind: &Type, location: &Location) -> Outcome<Value> {
        let words = match *location {
            Location::Unknown(ref why) => {
                let help = match self.probe() {
                    Probe::Watch { .. } => "read args.new, or watch a part by its address",
                    _ => "probe another place, or read a register with reg()",
                };
                return self.refuse(format!("`{what}` cannot be read here: {why}"), help);
            }
            Location::Constant(_) if matches!(kind, Type::Array(..)) && *location == ALL_ARGUMENTS => {
                Word::SYSTEM_CALL_ARGUMENTS.to_vec()
            }
            Location::Constant(number) => return self.cast(Value::literal(number as u64, true), kind),
            Location::Register(word) if kind.number().is_some() => {
                return self.register(R0, word, what).map(|()| self.narrow(kind));
            }
            Location::Register(word) => vec![word],
            Location::Computed(..) | Location::InFile(_) | Location::Loaded(..) | Location::OfHit(_) => {
                let copy = self.word(what, location).and_then(|()| self.keep(R0))?;
                return self.member((self.base(), copy), kind, None);
            }
            Location::BeforeHit | Location::Lacking => {
                let size = self.records.size(kind).max(1);
                let copy = self.allocate(size)?;
                if *location == Location::Lacking {
                    self.zero(copy, size.next_multiple_of(8));
                    self.warn(Mishap::LackingArgument);
                } else {
                    self.fill(Helper::OldValue, copy, size);
                    self.check_read();
                }
                return self.member((self.base(), copy), kind, None);
            }
            Location::Vector(number) => return self.vector(number, kind),
            Location::ThreadLocal(variable) => {
                self.thread_local(what, variable, self.records.size(kind).into())?;
                return self.in_target_at_result(kind, None);
            }
            Location::Pieces(ref pieces) => {
                return self.pieced(
                    what,
                    pieces,
                    &Field { name: String::new(), kind: kind.clone(), offset: 0, bits: None },
                );
            }
            Location::Behind(ref address) => {
                self.word(what, address)?;
                return self.in_target_at_result(kind, None);
            }
            Location::Memory { base, index, offset, in_file } => {
                if in_file {
                    self.bias()
                } else {
                    self.code.set(R0, 0)
                }
                for (word, scale) in base.map(|base| (base, 1)).into_iter().chain(index) {
                    self.register(R1, word, what)?;
                    self.code.compute(Operation::Multiply, R1, i32::from(scale));
                    self.code.compute(Operation::Add, R0, R1);
                }
                self.code.constant(R1, offset as u64);
                self.code.compute(Operation::Add, R0, R1);
                return self.in_target_at_result(kind, None);
            }
        };
        let copy = self.allocate(8 * words.len() as u32)?;
        for (offset, word) in (copy..).step_by(8).zip(words) {
            self.register(R0, word, what)?;
            self.code.store(self.base(), offset, R0);
        }
        Ok(Value::at(kind.clone(), copy))
    }

    /// One part of a value that is in pieces. The others may be unknown.
    fn pieced(&mut self, what: &str, pieces: &[Piece], part: &Field) -> Outcome<Value> {
        let end = part.offset.saturating_add(self.bytes_of(&part.kind, part.bits));
        let needed = pieces.iter().filter(|it| it.start < end && part.offset < it.start.saturating_add(it.size));
        let room = needed.clone().fold(end, |room, piece| room.max(piece.start.saturating_add(piece.size)));
        let whole = self.allocate(room)?;
        self.zero(whole, room.next_multiple_of(8));
        for Piece { start, size, location, skipped } in needed {
            let kind = match location {
                Location::Memory { .. } | Location::Lacking => Type::Array(Arc::new(Type::integer(1, false)), *size),
                Location::Vector(_) => Type::Array(Arc::new(Type::UNSIGNED), 2),
                _ => Type::UNSIGNED,
            };
            let value = self.located(what, &kind, location).and_then(|value| self.own(value))?;
            let copy = self.in_frame(&kind, &value)?;
            self.copy((self.base(), whole + *start as i32), (self.base(), copy + i32::from(*skipped)), *size);
        }
        self.member((self.base(), whole + part.offset as i32), &part.kind, part.bits)
    }

    /// For `args.NAME.FIELD` and deeper, if that parameter is in pieces: they, and the field's place among them.
    fn part_of_pieces(&self, record: &Expression, name: &str) -> Option<(Vec<Piece>, Field)> {
        match &record.form {
            Form::Name(word) if word == "args" => {
                let Parameter { name, kind, location } =
                    self.parameters().ok()?.into_iter().find(|it| it.name == name)?;
                let Location::Pieces(pieces) = location else { return None };
                Some((pieces, Field { name, kind, offset: 0, bits: None }))
            }
            Form::Field(outer, outer_name) => {
                let (pieces, outer) = self.part_of_pieces(outer, outer_name)?;
                let Type::Record(id) = outer.kind else { return None };
                let field = self.records.field(id, name)?;
                let (name, offset) = (format!("{}.{name}", outer.name), outer.offset.saturating_add(field.offset));
                Some((pieces, Field { name, offset, ..field }))
            }
            _ => None,
        }
    }

    /// `record.name`, if it is a parameter or can be read without the rest of one.
    pub(super) fn parameter_or_part(&mut self, record: &Expression, name: &str) -> Option<Outcome<Value>> {
        if matches!(&record.form, Form::Name(word) if word == "args") {
            return Some(self.parameter(name));
        }
        self.part_of_pieces(record, name).map(|(pieces, part)| self.pieced(&part.name, &pieces, &part))
    }

    /// `argN`, or `sargN` if `on_stack`.
    pub(super) fn argument(&mut self, what: &str, index: usize, on_stack: bool) -> Outcome<Value> {
        let index = index + if on_stack { Word::ARGUMENTS.len() } else { 0 };
        match self.probe() {
            Probe::Code { .. } if self.is_inlined() => self.inlined_argument(what, index),
            Probe::Watch { .. } => self.refuse(format!("a watchpoint has no `{what}`"), "use args.old and args.new"),
            Probe::Code { on_return: false, .. } => {
                let on_stack = || {
                    Location::at(
                        Word::STACK_POINTER,
                        Native::RETURN_ADDRESS_SLOT as i64 + 8 * (index - Word::ARGUMENTS.len()) as i64,
                    )
                };
                self.located(
                    what,
                    &Type::SIGNED,
                    &Word::ARGUMENTS.get(index).map_or_else(on_stack, |&word| Location::Register(word)),
                )
            }
            Probe::Usdt { .. } => match self
                .point()
                .map(|point| (point, usdt_parameters(&point.operands).into_iter().nth(index)))
            {
                Some((_, Some(operand))) => self.located(what, &operand.kind, &operand.location),
                Some((point, None)) => self
                    .refuse(format!("`{}` has {} arguments", point.name, point.operands.len()), "they count from arg0"),
                None => Ok(Value::NOTHING),
            },
            Probe::Code { .. } => self.refuse(
                format!("`{what}` is gone when the function returns"),
                "save it in a uprobe, as in `@saved[tid] = arg0`",
            ),
            Probe::SystemCall { .. } => self
                .refuse(format!("a tracepoint has no `{what}`"), "use args.NAME; `informer probe -lv` lists the names"),
            _ => self.context(what).map(|_| Value::NOTHING),
        }
    }

    fn is_inlined(&self) -> bool {
        self.point().is_some_and(|point| point.is_inlined)
    }

    /// Of the floating-point parameters of an inlined call, or of the others: the one that would be in this register.
    fn nth_parameter(&mut self, what: &str, index: usize, is_float: bool) -> Outcome<Value> {
        let parameters = self.parameters()?;
        // Nothing tells which registers a struct would take.
        let plain = parameters.iter().take_while(|it| it.kind.number().is_some() || matches!(it.kind, Type::Float(_)));
        match plain.filter(|it| matches!(it.kind, Type::Float(_)) == is_float).nth(index) {
            Some(parameter) => self.located(what, &parameter.kind, &parameter.location),
            None => self.located(what, &if is_float { Type::Float(8) } else { Type::SIGNED }, &Location::Lacking),
        }
    }

    /// As a real call would have it, whose caller extends a narrow number to 32 bits.
    fn inlined_argument(&mut self, what: &str, index: usize) -> Outcome<Value> {
        let value = self.nth_parameter(what, index, false)?;
        self.load(R0, &value)?;
        self.narrow(&Type::integer(self.records.size(&value.kind).max(4) as u8, false));
        Ok(Value::result(Type::SIGNED))
    }

    /// `fargN`
    pub(super) fn float_argument(&mut self, what: &str, index: u8) -> Outcome<Value> {
        if !matches!(self.probe(), Probe::Code { on_return: false, .. }) || index >= FLOAT_ARGUMENTS {
            return self.refuse(format!("there is no `{what}` here"), "a uprobe has farg0 to farg7");
        } else if self.is_inlined() {
            return self.nth_parameter(what, index.into(), true).and_then(|value| self.cast(value, &Type::Float(8)));
        }
        self.vector(index, &Type::Float(8))
    }

    pub(super) fn returned(&mut self) -> Outcome<Value> {
        if !matches!(self.probe(), Probe::Code { on_return: true, .. }) {
            return self.refuse("`retval` belongs to a uretprobe", "use one, or args.ret in a sys_exit tracepoint");
        }
        match self.group.1.returned {
            Returned::Float(size) if self.group.1.returns_only_floats => self.vector(0, &Type::Float(size)),
            // The routine's maps must have one type for all its functions.
            Returned::Float(size) => {
                self.caution(
                    self.code.origin,
                    "a floating-point retval is rounded toward zero, since other functions here return integers",
                );
                self.vector(0, &Type::Float(size)).and_then(|float| self.truncate(&float, size))?;
                Ok(Value::result(Type::UNSIGNED))
            }
            Returned::Unreadable => {
                self.warn(Mishap::UnreadableResult);
                self.code.set(R0, 0);
                Ok(Value::result(Type::UNSIGNED))
            }
            _ => self.located("retval", &Type::UNSIGNED, &Location::Register(Word::RESULT)),
        }
    }

    fn parameters(&self) -> Outcome<Vec<Parameter>> {
        let name = self.point().map_or("", |point| &point.name);
        self.group.1.parameters.clone().or_else(|why| {
            self.refuse(format!("`args` is not known for `{name}`: {why}"), "use arg0, arg1 and so on, with casts")
        })
    }

    fn parameter(&mut self, name: &str) -> Outcome<Value> {
        let parameters = self.parameters()?;
        let Some(parameter) = parameters.iter().find(|parameter| parameter.name == name) else {
            let names: Vec<&str> = parameters.iter().map(|parameter| &*parameter.name).collect();
            let help =
                if names.is_empty() { "it has no arguments".into() } else { format!("it has {}", names.join(", ")) };
            return self
                .refuse(format!("`{}` has no argument `{name}`", self.point().map_or("", |point| &point.name)), help);
        };
        self.located(name, &parameter.kind, &parameter.location)
    }

    /// `args` as one struct.
    pub(super) fn all_parameters(&mut self) -> Outcome<Value> {
        let (mut values, mut record) = (Vec::new(), Record { name: "args".into(), ..Record::default() });
        for Parameter { name, kind, location } in self.parameters()? {
            let value = self
                .located(&name, &kind, &location)
                .and_then(|value| self.own(value))
                .and_then(|value| self.hold(value))?;
            record.fields.push(Field { name, kind: value.kind.clone(), offset: record.size, bits: None });
            record.size += self.records.room(&value.kind);
            values.push(value);
        }
        let id = *self.definitions.arguments.entry(self.group.0).or_insert_with(|| self.records.add(record));
        self.pack(0, &values).map(|(_, start)| Value::at(Type::Record(id), start))
    }
}
