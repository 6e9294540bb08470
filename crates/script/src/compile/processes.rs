//! What a script can learn of processes, cgroups and processors.

use routine::Helper;
use routine::instruction::{Condition, Instruction, R0, R1, R2, R3, R6};
use routine::maps::{Home, Map};
use routine::types::Type;

use super::Compiler;
use super::values::Value;
use crate::output::Mishap;
use crate::refusal::Outcome;
use crate::syntax::{Expression, Form};
use crate::{Inquiries, Inquiry};

const NAME: Type = Type::String { size: 16, own: false };

fn is_named(expression: &Expression, wanted: &str) -> bool {
    matches!(&expression.form, Form::Name(name) if name == wanted)
}

impl<'a> Compiler<'a> {
    /// `pid` and `tid`.
    pub(super) fn id(&mut self, function: &str, namespace: Option<&Expression>) -> Outcome<Value> {
        match namespace.filter(|namespace| !is_named(namespace, "curr_ns")) {
            Some(other) if !is_named(other, "init") => {
                self.refuse("there is no such namespace", "choose from curr_ns and init")
            }
            Some(_) if self.script.inputs.machine.is_in_namespace => self.refuse(
                "informer runs in a PID namespace, which hides the ids of the first one",
                format!("write {function} alone, or run informer outside the container"),
            ),
            _ => self.half(Helper::PidTid, function == "pid"),
        }
    }

    /// `ppid`, `pcomm`, `leader_tid` and `leader_comm`.
    pub(super) fn relative(&mut self, function: &str, task: Option<&Expression>) -> Outcome<Value> {
        if task.is_some_and(|task| !is_named(task, "curtask")) {
            return self.refuse(
                format!("{function}() of another task needs the kernel's memory"),
                format!("write {function} for the probed process"),
            );
        }
        let id = if function.starts_with("leader") { self.id("pid", None)? } else { self.parent()? };
        if function.ends_with("id") { Ok(id) } else { self.name_of_process(function, id) }
    }

    pub(super) fn name_of_process(&mut self, function: &str, id: Value) -> Outcome<Value> {
        let remedy = "print the name with cat(\"/proc/%d/comm\", ID), where ID is ppid, pid or another";
        self.inquire((function, remedy), Inquiry::NAME, id, "", NAME)
    }

    pub(super) fn cgroup(&mut self) -> Outcome<Value> {
        let (thread, remedy) = (self.id("tid", None)?, "print the thread's with cat(\"/proc/%d/cgroup\", tid)");
        self.inquire(("cgroup", remedy), Inquiry::CGROUP, thread, "", Type::UNSIGNED)
    }

    pub(super) fn cgroup_paths(&mut self, id: &'a Expression, pattern: Option<&'a Expression>) -> Outcome<Value> {
        let pattern = pattern.map_or(Ok("*".into()), |pattern| self.constant_text(pattern))?;
        let (id, remedy) = (self.integer(id)?, "keep the id in a map, and name it in `end`");
        let paths = Type::String { size: Inquiry::ANSWER_SIZE - 8, own: false };
        self.inquire(("cgroup_path", remedy), Inquiry::CGROUP_PATHS, id, &pattern, paths)
    }

    pub(super) fn cgroup_at(&mut self, path: &'a Expression) -> Outcome<Value> {
        let path = self.constant_text(path)?;
        match self.script.inputs.machine.find_cgroup.map_or(Err("there are no cgroups".into()), |find| find(&path)) {
            Ok(id) => Ok(Value::constant(Type::UNSIGNED, id)),
            Err(why) => {
                self.refuse(format!("{path:?} is no cgroup: {why}"), "give a folder of the cgroup2 file system")
            }
        }
    }

    /// `cpu`, which it leaves in r0.
    pub(super) fn processor(&mut self) -> Outcome<Value> {
        let number = self.half(Helper::Cpu, false)?;
        if !routine::MAY_LACK_PROCESSOR {
            return Ok(number);
        }
        let (kind, held) = (number.kind.clone(), self.hold(number)?);
        self.load(R0, &held)?;
        let unknown = routine::UNKNOWN_PROCESSOR as i32;
        self.warn_unless(R0, routine::instruction::Condition::NotEqual, unknown, Mishap::NoProcessor);
        self.load(R0, &held).map(|()| Value::result(kind))
    }

    /// `numaid`
    pub(super) fn node(&mut self) -> Outcome<Value> {
        let nodes = self.script.inputs.machine.nodes.iter().chain([&0]);
        let table: Vec<u8> = nodes.flat_map(|&node| u64::from(node).to_le_bytes()).collect();
        self.processor()?;
        self.choose_row(&table, 8);
        self.code.load(R0, R0, 0);
        Ok(Value::result(Type::UNSIGNED))
    }

    /// Asks informer, and gives the answer as a `kind`.
    fn inquire(
        &mut self,
        (function, remedy): (&str, &str),
        question: u64,
        subject: Value,
        text: &str,
        kind: Type,
    ) -> Outcome<Value> {
        if self.in_target() {
            return self.refuse(
                format!("`{function}` is not available here: a routine in the program cannot open a file to learn it"),
                format!("use it in begin, end, interval or profile, or {remedy}"),
            );
        }
        let maps = self.made.outputs.inquiries.unwrap_or_else(|| Inquiries {
            ring: self.add_map(Map::ring("inquiries", 0)),
            answer: self.add_map(Map::cell("answer", Home::Shared, Inquiry::ANSWER_SIZE)),
        });
        self.made.outputs.inquiries = Some(maps);
        let parts = [Value::literal(question, false), self.hold(subject)?, Value::text(text.as_bytes(), true)];
        let top = self.top;
        let (_, record) = self.pack(0, &parts)?;
        self.code.push(Instruction::Map { to: R1, map: maps.ring });
        self.address(R2, record);
        self.code.set(R3, (self.top - top) as i32);
        self.code.helper(Helper::Output);
        let answer = self.temporary(&kind)?;
        self.code.push(Instruction::MapValue { to: R6, map: maps.answer, offset: 0 });
        self.copy((self.base(), answer), (R6, 8), self.records.room(&kind));
        self.code.load(R0, R6, 0);
        self.warn_unless(R0, Condition::NotEqual, 0, Mishap::Unanswered);
        Ok(Value::at(kind, answer))
    }
}
