//! Builtins and functions. One without arguments may be written with or without parentheses.

use std::net::IpAddr;
use std::sync::Arc;

use abi::arch::{ContextWord, Word};
use routine::instruction::{Condition, Instruction, Operation, R0, R1, R2, R3, Size};
use routine::place::Location;
use routine::system_calls::system_calls;
use routine::types::{StackEnd, StackMode, Type};
use routine::{Helper, Origin};

use super::values::{Place, Value};
use super::{Compiler, provider};
use crate::config;
use crate::output::Mishap;
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form};

const MAX_FRAMES: i64 = 127;

/// Each function, with its least and its most arguments.
#[rustfmt::skip]
const FUNCTIONS: &[(&str, usize, usize)] = &[
    ("__bytes", 2, 2), ("__errno_location", 0, 0), ("__joined", 3, 3), ("__text", 1, 1), ("arch", 0, 0), ("args", 0, 0),
    ("bswap", 1, 1), ("buf", 1, 2), ("cat", 1, 128), ("cgroup", 0, 0), ("cgroup_path", 1, 2), ("cgroupid", 1, 1),
    ("clear", 1, 1), ("comm", 0, 1), ("config", 0, 0), ("container_of", 3, 3), ("cpid", 0, 0), ("cpu", 0, 0),
    ("delete", 1, 64), ("demangle", 1, 1), ("dw_ustack", 0, 2), ("elapsed", 0, 0), ("errorf", 1, 128), ("exit", 0, 1),
    ("fail", 1, 128), ("false", 0, 0), ("fd_path", 1, 1), ("find", 3, 3), ("func", 0, 0), ("getopt", 1, 3),
    ("gid", 0, 0), ("has_cpid", 0, 0), ("has_key", 2, 2), ("is_array", 1, 1), ("is_integer", 1, 1),
    ("is_literal", 1, 1), ("is_ptr", 1, 1), ("is_scalar", 1, 1), ("is_str", 1, 1), ("is_unsigned_integer", 1, 1),
    ("join", 1, 2), ("leader_comm", 0, 1), ("leader_tid", 0, 1), ("len", 1, 1), ("macaddr", 1, 1), ("ncpus", 0, 0),
    ("nsecs", 0, 1), ("ntop", 1, 2), ("numaid", 0, 0), ("pcomm", 0, 1), ("pid", 0, 1), ("ppid", 0, 1), ("print", 1, 3),
    ("printf", 1, 128), ("probe", 0, 0), ("probetype", 0, 0), ("pton", 1, 1), ("rand", 0, 0), ("reg", 1, 1),
    ("retval", 0, 0), ("safe_mode", 0, 0), ("signal_name", 1, 1), ("stack_len", 1, 1), ("str", 1, 2),
    ("strerror", 1, 1), ("strftime", 2, 2), ("syscall_name", 1, 1), ("system", 1, 128), ("tid", 0, 1), ("time", 0, 1),
    ("true", 0, 0), ("typeinfo", 1, 1), ("uaddr", 1, 1), ("uid", 0, 0), ("uptr", 1, 1), ("usdt_arg", 1, 1),
    ("usermode", 0, 0), ("username", 0, 0), ("ustack", 0, 2), ("usym", 1, 1), ("warnf", 1, 128), ("zero", 1, 1),
];
/// bpftrace's other functions, with why they are refused and what to do.
#[rustfmt::skip]
const REFUSED: [(&[&str], &str, &str); 7] = [
    (&["override", "signal", "signal_thread", "write_user"], "it would change the target", "a routine only observes"),
    (&["unwatch"], "a watchpoint stays for the whole run", "keep a flag in a map, and test it between slashes"),
    (
        &["curtask", "kaddr", "kfunc_allowed", "kfunc_exist", "kptr", "kstack", "ksym", "percpu_kaddr", "stack"],
        "it needs the kernel's memory",
        "routines run in the target; ustack, usym, uaddr and reg look at that",
    ),
    (
        &["path", "skboutput", "socket_cookie"],
        "it needs the kernel's memory",
        "probe the system call, and name its file with fd_path() or print its data with buf()",
    ),
    (&["jiffies"], "it needs the kernel's count of ticks", "use nsecs"),
    (&["ctx"], "it is the kernel's record of an event", "use args, arg0 and so on, or reg()"),
    (&["elf_is_exe", "elf_info", "elf_ino"], "it serves to find a file in the kernel's list of mappings", "uaddr() gives an address as it is loaded"),
];

impl<'a> Compiler<'a> {
    pub(super) fn arity(&self, name: &str, arguments: &[Expression], least: usize, most: usize) -> Outcome<()> {
        if (least..=most).contains(&arguments.len()) {
            return Ok(());
        }
        let wanted = if least == most { least.to_string() } else { format!("from {least} to {most}") };
        self.refuse(
            format!("{name}() takes {wanted} arguments, and is given {}", arguments.len()),
            "docs/language.md lists the functions",
        )
    }

    pub(super) fn call(&mut self, name: &str, arguments: &'a [Expression], origin: Origin) -> Outcome<Value> {
        let tree = &self.script.tree;
        if let Some(definition) = tree.find_macro(name, arguments) {
            return self.expand(name, definition, arguments, origin);
        }
        // This spelling reaches a builtin that a macro hides.
        let name = name.strip_prefix("__builtin_").unwrap_or(name);
        let numbered = |prefix| {
            name.strip_prefix(prefix).and_then(|digits| digits.parse::<u8>().ok()).filter(|_| arguments.is_empty())
        };
        if let Some(&(_, least, most)) = FUNCTIONS.iter().find(|function| function.0 == name) {
            self.arity(name, arguments, least, most)?;
            self.function(name, arguments)
        } else if let Some(index) = numbered("arg").or(numbered("sarg")) {
            self.argument(name, index.into(), name.starts_with('s'))
        } else if let Some(index) = numbered("farg") {
            self.float_argument(name, index)
        } else if let Some(constant) = self.definitions.constants.get(name) {
            Ok(constant.clone())
        } else if let Some(call) = system_calls()
            .iter()
            .find(|call| name.strip_prefix("__NR_").or(name.strip_prefix("SYS_")) == Some(call.usual_name))
        {
            Ok(Value::literal(call.number.into(), false))
        } else if let Some(value) = routine::system_calls::constant(name) {
            Ok(Value::literal(value as u64, true))
        } else if let Some((_, why, help)) = REFUSED.iter().find(|(names, ..)| names.contains(&name)) {
            self.refuse(format!("`{name}` is not available: {why}"), *help)
        } else if Self::is_summary(name) {
            self.summarise(name, arguments).map(|()| Value::NOTHING)
        } else if let Some(namesakes) = tree.macros.get(name) {
            self.refuse_call(name, namesakes)
        } else {
            self.refuse(
                format!("`{name}` is not defined"),
                "a variable starts with $, a map with @, and a string is in double quotes",
            )
        }
    }

    fn function(&mut self, name: &str, arguments: &'a [Expression]) -> Outcome<Value> {
        let (first, second) = (arguments.first(), arguments.get(1));
        match name {
            "true" | "false" => Ok(Value::truth(name == "true")),
            "safe_mode" => Ok(Value::truth(!self.script.inputs.is_unsafe)),
            "usermode" => Ok(Value::literal(1, false)),
            "arch" => Ok(Value::text(std::env::consts::ARCH.as_bytes(), true)),
            "config" => self.settings(),
            "has_cpid" => Ok(Value::truth(self.script.inputs.has_command)),
            "cpid" => Ok(self.command()),
            "ppid" | "pcomm" | "leader_tid" | "leader_comm" => self.relative(name, first),
            "__errno_location" => self.errno_address(),
            "args" => self.all_parameters(),
            "retval" => self.returned(),
            "pid" | "tid" => self.id(name, first),
            "cgroup" => self.cgroup(),
            "cgroup_path" => self.cgroup_paths(&arguments[0], second),
            "cgroupid" => self.cgroup_at(&arguments[0]),
            "numaid" => self.node(),
            "usdt_arg" if !matches!(self.probe(), routine::place::Probe::Usdt { .. }) => {
                self.refuse("usdt_arg() belongs to a usdt probe", "use arg0 and so on")
            }
            "usdt_arg" => self.constant(&arguments[0]).and_then(|index| self.argument(name, index as usize, false)),
            "uid" | "gid" => self.half(Helper::UidGid, name == "gid"),
            "cpu" => self.processor(),
            "rand" => self.half(Helper::Random, false),
            "username" => self.half(Helper::UidGid, false).and_then(|uid| self.cast(uid, &Type::Username)),
            "ncpus" => Ok(Value::literal(self.script.inputs.machine.nodes.len() as u64, false)),
            "nsecs" => self.nanoseconds(first),
            "elapsed" => Ok(self.elapsed()),
            "comm" if first.is_some() => {
                self.integer(&arguments[0]).and_then(|id| self.name_of_process("comm(PID)", id))
            }
            "comm" => {
                let text = self.allocate(16)?;
                self.fill(Helper::Name, text, 16);
                Ok(Value::at(Type::String { size: 16, own: false }, text))
            }
            "probetype" => Ok(Value::text(provider(self.probe()).as_bytes(), true)),
            "func" if !self.is_sample() && !self.in_target() => self.context(name).map(|_| Value::NOTHING),
            "func" if matches!(self.probe(), routine::place::Probe::Watch { .. }) => {
                self.detail_of_hit(routine::watch::Detail::Function);
                self.symbol_at(Type::UNSIGNED)
            }
            "func" if self.is_sample() || !self.script.config.is_on("cpp_demangle") => {
                let context = self.context("func")?;
                self.code.set(R1, context);
                self.code.helper(Helper::Address);
                self.symbol_at(Type::UNSIGNED)
            }
            "probe" | "func" => {
                let points = self.group.1.points.iter().map(|&point| &self.points[point]);
                let names: Vec<&str> =
                    points.map(|point| if name == "probe" { &*point.name } else { &*point.function }).collect();
                if names.iter().all(|other| *other == names[0]) {
                    return Ok(Value::text(names.first().unwrap_or(&"").as_bytes(), false));
                }
                self.code.helper(Helper::Cookie);
                self.choose_name(&names)
            }
            "syscall_name" | "signal_name" | "strerror" => self.name_of_number(name, &arguments[0]),
            "reg" => match Word::named(&self.constant_text(&arguments[0])?) {
                Some(word) => self.register(R0, word, "reg").map(|()| Value::result(Type::UNSIGNED)),
                None => self.refuse("there is no such register", format!("choose from {}", Word::USUAL_NAMES)),
            },
            "uaddr" => self.symbol_address(&arguments[0]),
            "usym" => self.number(&arguments[0]).and_then(|kind| self.symbol_at(kind)),
            "ustack" => self.stack(arguments),
            "dw_ustack" => self.use_unstable(name).and_then(|()| self.stack(arguments)),
            "uptr" => self.value(&arguments[0]).and_then(|value| match (value.kind.number(), &value.place) {
                (None, Place::Frame(_) | Place::Text(_) | Place::Constants(_) | Place::Nowhere) => {
                    self.mismatch("an address", &value)
                }
                _ => Ok(value),
            }),
            "container_of" => self.container(arguments),
            "demangle" => {
                let text = self.text(&arguments[0])?;
                Ok(Value::at(Type::Mangled(self.records.size(&text.kind)), self.in_frame(&text.kind, &text)?))
            }
            "fd_path" => self.descriptor_path(&arguments[0]),
            "__text" => self.text(&arguments[0]),
            "__joined" => self.joined(arguments),
            "__bytes" => self.bytes(&arguments[0], &arguments[1]),
            "str" => self.string(&arguments[0], second),
            "buf" => self.buffer(&arguments[0], second),
            "strftime" => self.timestamp(&arguments[0], &arguments[1]),
            "bswap" => {
                let kind = self.number(&arguments[0])?;
                let size = kind.number().and_then(|(size, _)| Size::of(size.into())).unwrap_or(Size::Double);
                self.code.compute(Operation::Swap(size), R0, 0);
                Ok(Value::result(Type::integer(size.bytes() as u8, false)))
            }
            "ntop" | "macaddr" | "pton" => self.network_address(name, arguments),
            "getopt" => self.option(arguments),
            "len" | "stack_len" => self.length(&arguments[0]),
            "delete"
                if second.is_some_and(|second| {
                    matches!((&arguments[0].form, &second.form), (Form::Map(_, Some(_)), Form::Map(..)))
                }) =>
            {
                arguments.chunks(1).try_for_each(|entry| self.on_key(name, entry).map(drop)).map(|()| Value::NOTHING)
            }
            "delete" => self.arity(name, arguments, 1, 2).and_then(|()| self.on_key(name, arguments)),
            "has_key" | "find" => self.on_key(name, arguments),
            "clear" | "zero" => self.empty(name, &arguments[0]),
            "print" => self.print(arguments),
            "system" if !self.script.inputs.is_unsafe => self.refuse(
                "`system` is not available without --unsafe: it runs a command, which could change the target",
                "give --unsafe, or print a line and act on it outside informer",
            ),
            "printf" | "warnf" | "errorf" | "cat" | "system" | "fail" => self.formatted(name, arguments),
            "join" => self.join(&arguments[0], second),
            "time" => self.time(first),
            "exit" => self.exit(first),
            _ => self.inspect(name, &arguments[0]),
        }
    }

    pub(super) fn half(&mut self, helper: Helper, upper: bool) -> Outcome<Value> {
        self.code.helper(helper);
        if upper {
            self.code.compute(Operation::ShiftRight, R0, 32);
        }
        Ok(self.narrow(&Type::integer(4, false)))
    }

    fn symbol_address(&mut self, name: &'a Expression) -> Outcome<Value> {
        let name = self.constant_text(name)?;
        self.context("uaddr")?;
        let pointer =
            |size| Type::pointer(Type::integer(if matches!(size, 1 | 2 | 4) { size as u8 } else { 8 }, false));
        match self.group.1.points.first().and_then(|&point| self.target.thread_local(point, &name)) {
            Some((Location::ThreadLocal(variable), size)) => {
                return self.thread_local(&name, variable, size).map(|()| Value::result(pointer(size)));
            }
            Some((Location::Unknown(why), _)) => {
                return self.refuse(
                    format!("`{name}` cannot be found: {why}"),
                    "read it through a pointer that the program passes",
                );
            }
            _ => {}
        }
        // Without its file, as under `informer check`, a routine is judged as if the symbol were there.
        let found = match self.point().and_then(|point| point.file) {
            _ if matches!(self.probe(), routine::place::Probe::SystemCall { .. }) => {
                Err("a tracepoint has no file".into())
            }
            Some(_) => self.target.symbol(&self.group.1.points, &name),
            None => Ok(vec![(0, 8)]),
        };
        let found = found.or_else(|why| self.refuse(why, "uaddr() looks in the file of its uprobe or usdt probe"))?;
        let (address, size) = found[0];
        if found.iter().all(|other| other.0 == address) {
            self.bias();
            self.code.constant(R1, address);
        } else {
            // Each source file has a static variable of that name.
            self.code.helper(Helper::Cookie);
            self.choose_row(
                &found.iter().flat_map(|(address, _)| address.to_le_bytes()).chain([0; 8]).collect::<Vec<_>>(),
                8,
            );
            self.code.load(R0, R0, 0);
            let address = self.keep(R0)?;
            self.bias();
            self.code.load(R1, self.base(), address);
        }
        self.code.compute(Operation::Add, R0, R1);
        Ok(Value::result(pointer(size)))
    }

    /// For the address that has just been computed.
    fn symbol_at(&mut self, kind: Type) -> Outcome<Value> {
        let address = self.hold(Value::result(kind))?;
        let (_, symbol) = self.pack(8, &[address])?;
        self.code.helper(Helper::Image);
        self.code.store(self.base(), symbol, R0);
        Ok(Value::at(Type::Symbol, symbol))
    }

    fn stack(&mut self, arguments: &'a [Expression]) -> Outcome<Value> {
        let usual = config::stack_mode(self.script.config.text("stack_mode"));
        let (mut mode, mut frames) = (usual.unwrap_or(StackMode::Bpftrace), None);
        for argument in arguments {
            match if let Form::Name(name) = &argument.form { config::stack_mode(name) } else { None } {
                Some(named) => mode = named,
                None => frames = Some(self.constant(argument)?),
            }
        }
        let (is_limit_asked_for, frames) = (frames.is_some(), frames.unwrap_or(MAX_FRAMES));
        if !(1..=MAX_FRAMES).contains(&frames) {
            return self
                .refuse(format!("ustack takes from 1 to {MAX_FRAMES} frames"), "leave out the limit for the most");
        }
        let kind = Type::Stack(mode, frames as u32);
        let stack = self.temporary(&kind)?;
        // No thread of the target is there, so the stack has no frames.
        let Ok(context) = self.context("ustack") else {
            self.zero(stack, self.records.room(&kind));
            return Ok(Value::at(kind, stack));
        };
        self.code.set(R1, context);
        self.address(R2, stack + 8);
        self.code.set(R3, 8 * frames as i32);
        self.code.helper(Helper::Stack);
        self.code.helper(Helper::Image);
        self.code.store(self.base(), stack, R0);
        self.code.helper(Helper::StackEnd);
        if is_limit_asked_for {
            self.code.compute(Operation::And, R0, StackEnd::Broken as i32);
        }
        self.code.push(Instruction::Store { size: Size::Word, base: self.base(), offset: stack + 4, value: R0.into() });
        if !is_limit_asked_for {
            self.warn_unless(R0, Condition::NotEqual, StackEnd::NoRoom as i32, Mishap::DeepStack);
        }
        Ok(Value::at(kind, stack))
    }

    fn length(&mut self, of: &'a Expression) -> Outcome<Value> {
        if let Form::Map(name, None) = &of.form
            && let placed @ super::Placed { key: Some(_), .. } = self.place_for_reading(&self.map_name(name))?
        {
            self.code.push(Instruction::Map { to: R1, map: placed.map });
            self.code.helper(Helper::Length);
            return Ok(Value::result(Type::SIGNED));
        }
        let value = self.owned(of)?;
        let (&Type::Stack(_, frames), &Place::Frame(stack)) = (&value.kind, &value.place) else {
            return self.mismatch("a map with keys, or a stack", &value);
        };
        let done = self.code.label();
        for depth in 0..frames as i32 {
            self.code.set(R0, depth);
            self.code.load(R1, self.base(), stack + 8 + 8 * depth);
            self.code.branch(R1, Condition::Equal, 0, done);
        }
        self.code.set(R0, frames as i32);
        self.code.bind(done);
        Ok(Value::result(Type::SIGNED))
    }

    fn network_address(&mut self, name: &str, arguments: &'a [Expression]) -> Outcome<Value> {
        let bytes = |length: u32| Type::Array(Arc::new(Type::integer(1, false)), length);
        if name == "pton" {
            let octets = match self.constant_text(&arguments[0])?.parse() {
                Ok(IpAddr::V4(address)) => address.octets().to_vec(),
                Ok(IpAddr::V6(address)) => address.octets().to_vec(),
                Err(_) => return self.refuse("this is not an IP address", "write it like \"127.0.0.1\" or \"::1\""),
            };
            self.constant_address(R0, &octets);
            return self.member((R0, 0), &bytes(octets.len() as u32), None);
        }
        let family = arguments.get(1).map(|_| self.held(&arguments[0])).transpose()?;
        let mut address = self.value(&arguments[arguments.len() - 1])?;
        match address.kind {
            Type::Chars { length, .. } => address.kind = bytes(length),
            Type::Pointer(_) if name == "macaddr" => {
                address = self.load(R0, &address).and_then(|()| self.in_target_at_result(&bytes(6), None))?
            }
            _ => {}
        }
        let (size, address) =
            (self.records.size(&address.kind), self.own(address).and_then(|address| self.hold(address))?);
        match (name, address.kind.number(), size) {
            ("macaddr", None, 6) => Ok(Value::at(Type::Mac, self.in_frame(&address.kind, &address)?)),
            ("ntop", Some(_), _) | ("ntop", None, 4 | 16) => {
                let (inet, family) = (
                    self.temporary(&Type::Inet)?,
                    family.unwrap_or(Value::literal(if size == 16 { 10 } else { 2 }, false)),
                );
                self.zero(inet, 24);
                self.store(inet, &Type::UNSIGNED, &family)?;
                self.store(inet + 8, &address.kind, &address).map(|()| Value::at(Type::Inet, inet))
            }
            _ => self.mismatch("an address of the right length", &address),
        }
    }
}
