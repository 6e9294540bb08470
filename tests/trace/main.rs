//! `informer trace`, `replay` and `report`, as a user runs them.

mod cache;
mod cases;
mod crashes;
mod debug_log;
mod failures;
mod gaps;
mod limits;
mod real_programs;
mod replay;
mod sources;
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;
use support::Scratch;

/// Many aarch64 processors run no 32-bit program.
const ONLY_X86_64: [&str; 4] = ["gs_register", "bare_restorer", "a_32_bit_program", "an_untouched_child"];

fn main() {
    let trials = [
        cache::trials(),
        cases::trials(),
        crashes::trials(),
        debug_log::trials(),
        failures::trials(),
        gaps::trials(),
        limits::trials(),
        real_programs::trials(),
        replay::trials(),
        sources::trials(),
    ];
    let for_this_processor = |trial: libtest_mimic::Trial| {
        let is_foreign = !cfg!(target_arch = "x86_64") && ONLY_X86_64.iter().any(|word| trial.name().contains(word));
        support::ignored_if(is_foreign, "about x86-64", trial)
    };
    let trials = trials.into_iter().flatten().map(for_this_processor).collect();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit();
}

/// Builds `programs/NAME.c` as `NAME`.
fn compile(scratch: &Scratch, name: &str, options: &str) {
    scratch.fetch("tests/trace/cases/case.h");
    scratch.fetch(format!("tests/trace/programs/{name}.c"));
    scratch.build(&format!("gcc -O2 -g -pthread {name}.c -o {name} {options}"));
}

fn rows<'a>(report: &'a Value, list: &str) -> &'a [Value] {
    report.pointer(list).and_then(Value::as_array).unwrap()
}

fn function<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = rows(report, "/functions").iter().find(|function| function["name"] == name);
    found.unwrap_or_else(|| panic!("{name} was not called: {}", report["functions"]))
}

fn calls(report: &Value, name: &str) -> u64 {
    rows(report, "/functions").iter().filter(|row| row["name"] == name).map(|row| row["calls"].as_u64().unwrap()).sum()
}

#[track_caller]
fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
