//! The functions that send a record for informer to act on.

use routine::Helper;
use routine::instruction::{Condition, Instruction, R0, R1, R2, R3};
use routine::maps::Map;
use routine::types::Type;

use super::Compiler;
use super::emptying::Seen;
use super::values::{Place, Value};
use crate::output::{Conversion, Event, Format, Mishap, Summary};
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form};

/// How many strings `join` shows.
const JOINED: u32 = 16;

impl<'a> Compiler<'a> {
    /// Sends held values.
    pub(super) fn send(&mut self, values: &[Value], event: impl FnOnce(Vec<Type>) -> Event) -> Outcome<Value> {
        let top = self.top;
        let (kinds, record) = self.pack(8, values)?;
        self.send_record(record, self.top - top, event(kinds));
        Ok(Value::NOTHING)
    }

    fn send_record(&mut self, record: i32, size: u32, event: Event) {
        let ring = self.made.ring.unwrap_or_else(|| self.add_map(Map::ring("output", 0)));
        self.made.ring = Some(ring);
        if self.in_target() {
            self.made.program.maps[ring.0].capacity = self.script.ring_size();
        }
        self.code.store(self.base(), record, self.made.events.len() as i32);
        self.made.events.push(event);
        self.code.push(Instruction::Map { to: R1, map: ring });
        self.address(R2, record);
        self.code.set(R3, size as i32);
        self.code.helper(Helper::Output);
    }

    pub(super) fn complain(&mut self, message: &str) -> Outcome<Value> {
        let (origin, format) = (self.expansion(), Format::parse(message).unwrap_or_default());
        self.send(&[], |kinds| Event::Complain("WARNING", origin, format, kinds))
    }

    /// `printf`, `warnf`, `errorf`, `cat`, `system` and `fail`.
    pub(super) fn formatted(&mut self, function: &str, arguments: &'a [Expression]) -> Outcome<Value> {
        let text = self.constant_text(&arguments[0])?;
        let format = Format::parse(&text).or_else(|why| {
            crate::refusal::refuse(
                arguments[0].origin,
                why,
                "use %d, %u, %x, %o, %c, %p, %f, %s or %r, and %% for a percent sign",
            )
        })?;
        let (wanted, given) = (format.conversions().len(), arguments.len() - 1);
        if wanted != given {
            return self.refuse(
                format!("the format takes {wanted} values, and is given {given}"),
                "give one value for each %",
            );
        }
        let mut values = Vec::new();
        for (conversion, argument) in format.conversions().zip(&arguments[1..]) {
            let value = match (conversion, &argument.form) {
                (Conversion::Text, Form::Parameter(Some(_))) => self.string(argument, None)?,
                (Conversion::Float, _) => {
                    self.float(argument, None).and_then(|it| self.own(it)).and_then(|it| self.hold(it))?
                }
                _ => self.held(argument)?,
            };
            self.at(argument, |this| match (conversion, &value.kind) {
                (Conversion::Number, kind) if kind.number().is_none() => this.mismatch("a number", &value),
                (Conversion::Float, Type::Integer { .. }) if text.contains("%gr") => this.refuse(
                    "`%gr` is not available: it needs the kernel's names for the flags of its allocator",
                    "print the number with %x",
                ),
                (Conversion::Float, kind) if !matches!(kind, Type::Float(_)) => {
                    this.mismatch("a floating-point number", &value)
                }
                (Conversion::Text, Type::Integer { size: 8, .. } | Type::Pointer(_)) if !value.is_constant() => {
                    this.caution(
                        argument.origin,
                        "%s prints this as a number; read a string from an address with str()",
                    );
                    Ok(())
                }
                (Conversion::Buffer, kind) if !matches!(kind, Type::Buffer(_)) => {
                    this.mismatch("a buffer from buf()", &value)
                }
                _ => Ok(()),
            })?;
            values.push(value);
        }
        let origin = self.expansion();
        if function == "errorf" {
            self.fail_test_unless_zero(&Value::truth(true))?;
        }
        match function {
            "printf" => self.send(&values, |kinds| Event::Printf(format, kinds)),
            "cat" => self.send(&values, |kinds| Event::Cat(format, kinds)),
            "system" => {
                let constant = |value: &Value| match (&value.place, &value.kind) {
                    (Place::Text(text), Type::String { own: true, .. }) => Some(String::from_utf8_lossy(text).into()),
                    _ => None,
                };
                let constants = values.iter().map(constant).collect();
                self.send(&values, |kinds| Event::System(format, kinds, constants))
            }
            "fail" => {
                let constant = |value: &Value| match &value.place {
                    Place::Constant(number) => Ok(*number as i64),
                    Place::Text(text) => Err(String::from_utf8_lossy(text).into()),
                    _ => Err("?".into()),
                };
                if !values.iter().all(Value::is_constant) {
                    return self.refuse(
                        "fail() takes only constants",
                        "use errorf() for what is known only as the routine runs",
                    );
                }
                self.refuse(format.of_constants(values.iter().map(constant)), "the script asks for this error")
            }
            _ => self.send(&values, |kinds| {
                Event::Complain(if function == "warnf" { "WARNING" } else { "ERROR" }, origin, format, kinds)
            }),
        }
    }

    pub(super) fn print(&mut self, arguments: &'a [Expression]) -> Outcome<Value> {
        let Form::Map(name, None) = &arguments[0].form else {
            self.arity("print", arguments, 1, 1)?;
            let value = self.held(&arguments[0])?;
            return self.send(&[value], |mut kinds| Event::Print(kinds.remove(0)));
        };
        let name = self.map_name(name);
        let placed = self.place(&name)?;
        let mut settings = Vec::new();
        for setting in &arguments[1..] {
            settings.push(self.integer(setting)?);
        }
        if let (None, Summary::Plain(_), true) = (&placed.key, &placed.summary, settings.is_empty()) {
            // One plain value is sent as it is now, since it may change before informer could read it.
            let value = self.held(&arguments[0])?;
            if !placed.is_counter() {
                self.saw(&name, Seen::Printed);
            }
            return self.send(&[value], |_| Event::PrintCell(placed.view));
        }
        self.saw(&name, Seen::Printed);
        self.send(&settings, |_| Event::PrintMap(placed.view))
    }

    pub(super) fn time(&mut self, format: Option<&'a Expression>) -> Outcome<Value> {
        let format = format.map_or(Ok("%H:%M:%S\n".into()), |format| self.constant_text(format))?;
        self.send(&[], |_| Event::Time(format))
    }

    pub(super) fn exit(&mut self, status: Option<&'a Expression>) -> Outcome<Value> {
        let status = status.map(|status| self.integer(status)).transpose()?;
        status.iter().try_for_each(|status| self.fail_test_unless_zero(status))?;
        self.send(status.as_slice(), |_| Event::Exit)?;
        self.code.set(R1, 1);
        self.code.helper(Helper::Stopped);
        self.return_now();
        Ok(Value::NOTHING)
    }

    pub(super) fn join(&mut self, list: &'a Expression, separator: Option<&'a Expression>) -> Outcome<Value> {
        let separator = separator.map_or(Ok(" ".into()), |separator| self.constant_text(separator))?;
        self.number(list)?;
        let (list, size) = (self.keep(R0)?, self.script.config.max_strlen().min(4096) + 1);
        let (kind, room, done) = (Type::String { size, own: false }, size.next_multiple_of(8), self.code.label());
        let record = self.allocate(16 + JOINED * room)?;
        self.zero(record, 16 + JOINED * room);
        for index in 0..=JOINED as i32 {
            self.code.load(R0, self.base(), list);
            self.code.address(R0, R0, 8 * index);
            self.in_target_at_result(&Type::UNSIGNED, None)?;
            self.code.branch(R0, Condition::Equal, 0, done);
            if index == JOINED as i32 {
                self.warn(Mishap::LongList);
                break;
            }
            self.code.set(R3, R0);
            self.fill(Helper::ReadString, record + 16 + index * room as i32, size);
            self.check_read();
            self.code.store(self.base(), record + 8, index + 1);
        }
        self.code.bind(done);
        self.send_record(record, 16 + JOINED * room, Event::Join(separator, kind));
        Ok(Value::NOTHING)
    }
}
