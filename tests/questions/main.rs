//! Arguments, library calls, logs, filters, views and symbols, as a user asks for them.

mod arguments;
mod conventions;
mod debug_files;
mod debuginfod;
mod filters;
mod following;
mod library_calls;
mod logs;
mod names;
#[path = "../support/mod.rs"]
mod support;
mod symbolize;
mod symbols;
mod types;
mod views;

use std::collections::BTreeMap;

use serde_json::Value;
use support::Scratch;

fn main() {
    let trials = [
        arguments::trials(),
        conventions::trials(),
        debug_files::trials(),
        debuginfod::trials(),
        filters::trials(),
        following::trials(),
        library_calls::trials(),
        logs::trials(),
        names::trials(),
        symbolize::trials(),
        symbols::trials(),
        types::trials(),
        views::trials(),
    ];
    let trials = trials.into_iter().flatten().map(where_ltrace_is).collect();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit();
}

/// Builds a file of `programs/` as `program`.
fn compile(scratch: &Scratch, compiler: &str, source: &str) {
    scratch.fetch(format!("tests/questions/programs/{source}"));
    scratch.build(&format!("{compiler} {source} -o program -lm"));
}

/// The lines of a replay, without headings, durations and source lines.
fn tree(scratch: &Scratch, options: &str) -> String {
    let replay = scratch.succeed(&format!("informer replay {options}"));
    let line = |line: &str| {
        let line: String = line.chars().skip(11).collect();
        let placed =
            line.rsplit_once("  ").filter(|(_, place)| !place.contains(' ') && place.ends_with(char::is_numeric));
        format!("{}\n", placed.filter(|(_, place)| place.contains(':')).map_or(&*line, |(call, _)| call))
    };
    replay.lines().filter(|line| !line.is_empty() && !line.contains(", process ")).map(line).collect()
}

/// As `tree`, without indentation.
fn flat(scratch: &Scratch, options: &str) -> String {
    tree(scratch, options).lines().map(|line| format!("{}\n", line.trim())).collect()
}

fn report(scratch: &Scratch, options: &str) -> Value {
    serde_json::from_str(&scratch.succeed(&format!("informer report --json {options}"))).unwrap()
}

fn rows<'a>(report: &'a Value, list: &str) -> &'a [Value] {
    report.pointer(list).and_then(Value::as_array).unwrap_or_else(|| panic!("no {list} in {report}"))
}

fn function<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = rows(report, "/functions").iter().find(|function| function["name"] == name);
    found.unwrap_or_else(|| panic!("{name} was not called: {}", report["functions"]))
}

/// The calls of each function that `is_wanted`.
fn calls(report: &Value, is_wanted: impl Fn(&Value) -> bool) -> BTreeMap<String, u64> {
    let wanted = rows(report, "/functions").iter().filter(|row| is_wanted(row));
    wanted.map(|row| (row["name"].as_str().unwrap().into(), row["calls"].as_u64().unwrap())).collect()
}

#[track_caller]
fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

fn where_ltrace_is(trial: libtest_mimic::Trial) -> libtest_mimic::Trial {
    let is_missing = cfg!(target_arch = "aarch64") && trial.name().contains("ltrace");
    support::ignored_if(is_missing, "Debian has no ltrace for arm64", trial)
}
