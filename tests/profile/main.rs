//! `profile`, and the other answers to where the time goes: `trace`'s net times, `diff` of several runs, and `profile` probes.

mod figures;
mod filters;
mod gate;
mod languages;
mod net;
mod probes;
mod promise;
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;

use self::support::Scratch;

const MILLISECOND: f64 = 1e6;

fn main() {
    let trials = [
        figures::trials(),
        filters::trials(),
        gate::trials(),
        languages::trials(),
        net::trials(),
        probes::trials(),
        promise::trials(),
    ];
    let need_speed = ["sleeping_threads_leave", "new_threads_and_children"];
    let trials = support::native_only("samples are too far apart", &need_speed, trials.into_iter().flatten().collect());
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit();
}

fn build(scratch: &Scratch, options: &str) {
    scratch.fetch("tests/profile/programs/service.c");
    scratch.build(&format!("gcc -g -Wall -Werror -pthread {options} service.c -o service"));
}

/// Runs `service` in one of its ways, and gives the report.
fn profile(scratch: &Scratch, options: &str, way: &str) -> Value {
    assert_eq!(scratch.succeed(&format!("informer profile {options} -- ./service {way}")), "done\n");
    scratch.report()
}

fn json(scratch: &Scratch, line: &str) -> Value {
    serde_json::from_str(&scratch.succeed(line)).unwrap()
}

fn rows<'a>(report: &'a Value, list: &str) -> &'a [Value] {
    report[list].as_array().unwrap()
}

fn find<'a>(report: &'a Value, list: &str, name: &str) -> Option<&'a Value> {
    rows(report, list).iter().find(|row| row["name"] == name)
}

#[track_caller]
fn row<'a>(report: &'a Value, list: &str, name: &str) -> &'a Value {
    find(report, list, name).unwrap_or_else(|| panic!("no {name} in {}", report[list]))
}

#[track_caller]
fn milliseconds(row: &Value, key: &str) -> f64 {
    row[key].as_f64().unwrap_or_else(|| panic!("no {key} in {row}")) / MILLISECOND
}

/// The time of a function and its callees.
#[track_caller]
fn total(report: &Value, name: &str) -> f64 {
    milliseconds(row(report, "functions", name), "total_ns")
}

/// The programs spend set amounts of CPU time. On a busy machine samples are far apart, and each stands for much.
#[track_caller]
fn assert_near(found: f64, expected: f64) {
    let slack = if support::is_emulated() { 80.0 } else { 40.0 };
    assert!((found - expected).abs() < slack + 0.1 * expected, "{found} ms, and not {expected}");
}

#[track_caller]
fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

fn hot_line(scratch: &Scratch, file: &str) -> usize {
    scratch.read(file).lines().position(|line| line.contains("the hot line")).unwrap() + 1
}
