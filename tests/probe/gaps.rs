//! What the figures lack is said, on standard error and in the JSON.

use libtest_mimic::Trial;
use serde_json::Value;

use crate::probing::{COMPILE_OBJECT, assert_holds};
use crate::support::Scratch;

fn gaps(scratch: &Scratch, script: &str) -> Vec<Value> {
    let ran = scratch.probe(&["-q", "-f", "json", "-e", script], &["./calls", "100"]);
    let records = ran.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    records.filter(|record| record["type"] == "gap").map(|record| record["data"].clone()).collect()
}

fn json_has_each_gap(scratch: &Scratch) {
    scratch.build_calls();
    assert!(gaps(scratch, "uprobe:./calls:step { @ = count(); }").is_empty());

    let full = gaps(scratch, "let @m = hash(10); uprobe:./calls:step { @m[@n++] = 1; }");
    assert_eq!((full.len(), &full[0]["kind"], &full[0]["events"]), (1, &"events".into(), &90.into()));

    let divided = gaps(scratch, "uprobe:./calls:step { @ = 1 / (arg0 - arg0); }");
    assert_holds(divided[0]["reason"].as_str().unwrap(), "100 times, division by zero");

    scratch.fetch("tests/probe/programs/aliases.c");
    scratch.build("cc -w aliases.c -o calls");
    let shared = gaps(scratch, "uprobe:./calls:deposit { }");
    assert_eq!((&shared[0]["kind"], &shared[0]["function"]), (&"function".into(), &"deposit".into()));
}

fn a_stack_that_is_too_deep_ends_with_a_mark(scratch: &Scratch) {
    scratch.fetch("tests/probe/programs/cut_stacks.c");
    scratch.build("cc -pthread cut_stacks.c -o cut_stacks");
    let ran = scratch.probe(&["-q", "-e", "uprobe:./cut_stacks:bottom { print(ustack); }"], &["./cut_stacks"]);
    assert_eq!(ran.out.trim().lines().last().unwrap().trim(), "[truncated: more than 127 frames]");
}

fn an_object_that_divides_by_zero(scratch: &Scratch) {
    scratch.build_calls();
    let source = "unsigned long divisor, quotient;\n__attribute__((section(\"uprobe/./calls:step\")))\n\
                  int divide(void *registers) { quotient = 7 / divisor; return 0; }";
    scratch.write("divide.c", source);
    scratch.build(&format!("{COMPILE_OBJECT} divide.c"));
    let ran = scratch.probe(&["-q", "divide.o"], &["./calls", "5"]);
    assert_holds(&ran.err, "divide.c:3:");
    assert_holds(&ran.err, "5 times, division by zero");
}

pub fn trials() -> Vec<Trial> {
    crate::trials![json_has_each_gap, a_stack_that_is_too_deep_ends_with_a_mark, an_object_that_divides_by_zero]
}
