//! Python's frames and its own allocator.

use std::collections::BTreeMap;

use libtest_mimic::Trial;
use serde_json::Value;

use crate::support::{Scratch, for_each_python};
use crate::{assert_in_order, heap_of};

pub fn trials() -> Vec<Trial> {
    let mut trials = crate::trials![
        lines_and_bytes_agree_with_memray,
        an_interpreter_loses_nothing_of_its_own,
        a_stack_that_is_too_deep_says_so
    ];
    trials.extend(for_each_python("python::objects_count_for_their_lines", objects_count_for_their_lines));
    crate::support::native_only("the guest has no memray", &["memray"], trials)
}

fn at_line<'a>(heap: &'a Value, file: &str, line: usize) -> &'a Value {
    let is_it = |row: &&Value| row["file"].as_str().is_some_and(|it| it.ends_with(file)) && row["line"] == line;
    heap["lines"]
        .as_array()
        .unwrap()
        .iter()
        .find(is_it)
        .unwrap_or_else(|| panic!("no {file}:{line} in {}", heap["lines"]))
}

fn objects_count_for_their_lines(scratch: &Scratch, version: &str, path: &str) {
    scratch.fetch("tests/heap/programs/rows.py");
    // It may be in the caller's home.
    scratch.build(&format!("informer heap -- '{path}' rows.py && chmod a+r informer.data"));
    let (report, source) = (scratch.report(), scratch.read("rows.py"));
    if version == "3.8" {
        return assert_in_order(&report["gaps"].to_string(), &["only its native frames are shown"]);
    }
    assert!(
        report["gaps"].as_array().unwrap().is_empty() && report["heap"]["unknown_frees"] == 0,
        "{}",
        report["gaps"]
    );
    let marked =
        |mark| at_line(&report["heap"], "rows.py", source.lines().position(|it| it.ends_with(mark)).unwrap() + 1);
    let (small, large) = (marked("# small"), marked("# large"));
    assert_eq!([&small["name"], &large["name"]], ["Parser.feed", "Parser.größe"]);
    // An object of bytes takes 33 more than it holds.
    assert_eq!([&small["leaked_blocks"], &small["leaked_bytes"]], [2000, 2000 * 133 + 1000]);
    assert!((5_000_000..5_000_200).contains(&large["leaked_bytes"].as_u64().unwrap()), "{large}");
    for number in 0..50 {
        assert_eq!(at_line(&report["heap"], &format!("made{number}.py"), 1)["leaked_bytes"], 10_033 + number);
    }
    let stacks = scratch.succeed("informer export --to folded -m leaked");
    ["Thread.run;Parser.feed ", "<module>;Parser.größe "].iter().for_each(|stack| assert_in_order(&stacks, &[stack]));
}

fn lines_and_bytes_agree_with_memray(scratch: &Scratch) {
    scratch.fetch("tests/heap/programs/arrays.py");
    scratch.fetch("tests/heap/programs/peak_by_memray.py");
    let fetch = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/needs/memray.sh");
    scratch.build(&format!(
        "packages=$('{fetch}') && informer heap -- /usr/bin/python3 arrays.py && chmod a+r informer.data && \
         PYTHONPATH=$packages /usr/bin/python3 peak_by_memray.py arrays.py >theirs"
    ));
    let (heap, theirs) =
        (heap_of(scratch, ""), serde_json::from_str::<BTreeMap<usize, f64>>(&scratch.read("theirs")).unwrap());
    let large: Vec<_> = theirs.iter().filter(|(line, bytes)| **bytes > 1e6 && **line > 3).collect();
    assert_eq!(large.len(), 3, "{theirs:?}");
    for (&line, bytes) in large {
        let ours = at_line(&heap, "/arrays.py", line)["peak_bytes"].as_f64().unwrap();
        assert!((ours / bytes - 1.0).abs() < 0.001, "line {line}: {ours} against {bytes}");
    }
}

fn an_interpreter_loses_nothing_of_its_own(scratch: &Scratch) {
    let script = "import json, sys; sys._debugmallocstats(); print(json.dumps([sys.getallocatedblocks() > 1000]))";
    let ran = scratch.observe("heap --fail-on-leak", &format!("/usr/bin/python3 -c '{script}'"));
    // The interpreter still takes its allocator for its own.
    assert_in_order(&ran.err, &["Small block threshold", "judged     python3", "nothing lost"]);
}

fn a_stack_that_is_too_deep_says_so(scratch: &Scratch) {
    let script = "import sys\nsys.setrecursionlimit(9000)\ndef down(n): return down(n - 1) if n else bytearray(6_000_000)\nkept = down(3000)";
    scratch.write("deep.py", script);
    assert_in_order(
        &scratch.observe("heap", "/usr/bin/python3 deep.py").err,
        &["Some stacks are cut short", "held by down"],
    );
    let stacks = scratch.succeed("informer export --to folded -m peak");
    let deepest = stacks.lines().find(|line| line.contains("[deeper frames];down 6")).unwrap();
    assert!(deepest.starts_with("[stack cut short];down;"), "{}", &deepest[..200]);
}
