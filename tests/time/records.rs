//! Builds the programs of these tests, and looks into their reports.

use serde_json::Value;

use crate::support::Scratch;

pub fn compile(scratch: &Scratch, name: &str, options: &str) {
    scratch.fetch(format!("tests/time/programs/{name}.c"));
    scratch.build(&format!("cc -O1 -Wall -Wextra -Werror -pthread {name}.c -o {name} {options}"));
}

pub fn processes(scratch: &Scratch) -> Vec<Value> {
    scratch.report()["processes"].as_array().unwrap().clone()
}

/// The first word of the last program that it executed.
pub fn program(process: &Value) -> &str {
    let image = process["images"].as_array().unwrap().last();
    image.map_or("", |image| image["argv"][0].as_str().unwrap())
}

pub fn process_of(scratch: &Scratch, name: &str) -> Value {
    let all = processes(scratch);
    all.iter().find(|process| program(process) == name).unwrap_or_else(|| panic!("no {name} in {all:#?}")).clone()
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number"))
}

pub fn cpu_ns(figures: &Value) -> u64 {
    number(&figures["user_ns"]) + number(&figures["system_ns"])
}

/// The letter for its state, such as `S` or `T`, while it exists.
pub fn state(pid: &str) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())).ok()?.rsplit_once(") ")?.1.chars().next()
}
