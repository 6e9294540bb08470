//! Runs `informer heap` on programs whose heaps are known.

mod cases;
mod commands;
mod growth;
mod python;
mod services;
mod spans;
#[path = "../support/mod.rs"]
mod support;
mod suppressions;
mod verdicts;

use serde_json::Value;

use self::support::Scratch;

fn main() {
    let trials = [
        cases::trials(),
        commands::trials(),
        growth::trials(),
        python::trials(),
        services::trials(),
        spans::trials(),
        suppressions::trials(),
        verdicts::trials(),
    ];
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials.into_iter().flatten().collect()).exit();
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    parts
        .iter()
        .fold(text, |rest, part| rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in turn in:\n{text}")).1);
}

/// The `heap` object of the default recording's report, with these options.
fn heap_of(scratch: &Scratch, options: &str) -> Value {
    serde_json::from_str::<Value>(&scratch.succeed(&format!("informer report --json {options}"))).unwrap()["heap"]
        .take()
}

/// The first with that name.
#[track_caller]
fn row<'a>(heap: &'a Value, list: &str, name: &str) -> &'a Value {
    let found = heap[list].as_array().unwrap().iter().find(|row| row["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {}", heap[list]))
}
