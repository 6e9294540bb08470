//! Python, Go and generated code.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::support::{Scratch, for_each_python};
use crate::{assert_holds, assert_near, find, hot_line, milliseconds, row, total};

const TOO_OLD: &str = "3.8";

pub fn trials() -> Vec<Trial> {
    let mut trials =
        crate::trials![go_needs_no_symbols, generated_code_is_named_however_it_is_announced, node_has_its_functions];
    trials.extend(for_each_python("languages::python", python));
    trials
}

fn has_edge(report: &Value, caller: &str, callee: &str) -> bool {
    report["edges"].as_array().unwrap().iter().any(|edge| edge["caller"] == caller && edge["callee"] == callee)
}

fn python(scratch: &Scratch, version: &str, path: &str) {
    scratch.fetch("tests/profile/programs/feeder.py");
    // It may be in the caller's home.
    scratch.build(&format!("informer profile -- '{path}' feeder.py && chmod a+r informer.data"));
    let report = scratch.report();
    if version == TOO_OLD {
        assert_holds(&report["gaps"].to_string(), "only its native frames are shown");
        return assert!(find(&report, "functions", "Parser.feed").is_none());
    }
    assert_near(total(&report, "Parser.feed"), 200.0);
    assert_near(total(&report, "Parser.größe"), 100.0);
    let (spin, hottest, line) =
        (row(&report, "functions", "spin"), &report["lines"][0], hot_line(scratch, "feeder.py"));
    assert_eq!((&spin["line"], &spin["module"]), (&json!(line - 3), &json!("feeder.py")));
    assert_eq!((&hottest["name"], &hottest["line"]), (&json!("spin"), &json!(line)));
    assert!(has_edge(&report, "<module>", "Parser.größe") && has_edge(&report, "Thread.run", "rest"));
    assert!(milliseconds(row(&report, "waits", "rest"), "wait_ns") > 150.0);
    assert!(milliseconds(&report, "cut_short_ns") < 20.0);
}

fn go_needs_no_symbols(scratch: &Scratch) {
    scratch.fetch("tests/profile/programs/worker.go");
    for options in ["-ldflags='-s -w'", "-buildmode=pie"] {
        scratch.build(&format!("CGO_ENABLED=0 go build {options} worker.go"));
        scratch.observe("profile", "./worker");
        let report = scratch.report();
        assert!(has_edge(&report, "runtime.goexit", "runtime.main"), "{options}");
        assert!(
            has_edge(&report, "main.main.func1", "main.crunch") || has_edge(&report, "runtime.goexit", "main.crunch")
        );
        // An emulator stops a thread only at the head of the loop.
        if !crate::support::is_emulated() {
            assert!(has_edge(&report, "main.crunch", "main.step"), "{options}");
            assert_eq!(row(&report, "lines", "main.step")["line"], hot_line(scratch, "worker.go"));
            assert!(total(&report, "main.crunch") > 0.3 * milliseconds(&report["totals"], "total_ns"));
        }
    }
}

fn generated_code_is_named_however_it_is_announced(scratch: &Scratch) {
    scratch.fetch("tests/profile/programs/compiler.c");
    scratch.build("gcc -O2 -g -Wall -Werror compiler.c -o compiler");
    for way in ["map", "late", "dump"] {
        scratch.succeed(&format!("informer profile -- ./compiler {way} > pid && rm -f /tmp/perf-$(cat pid).map"));
        let report = scratch.report();
        let last = "second \u{1b}[2J";
        assert_near(total(&report, last), if way == "late" { 200.0 } else { 100.0 });
        assert!(has_edge(&report, "main", last) && has_edge(&report, last, "work"), "{way}");
        assert_eq!(find(&report, "functions", "first").is_some(), way != "late");
        assert!(!scratch.succeed("informer report").contains('\u{1b}'));
    }
}

fn node_has_its_functions(scratch: &Scratch) {
    scratch.write("sum.js", "function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2) }\nfor (let i = 0; i < 30; i++) fib(30)\nconsole.log(process.pid)");
    scratch.succeed("informer profile -- node --perf-basic-prof sum.js > pid && rm /tmp/perf-$(cat pid).map");
    let report = scratch.report();
    // On a busy machine, more time may fall between samples than on any function.
    let mut names = report["functions"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap());
    assert_holds(names.find(|&name| name != "[between samples]").unwrap(), "fib");
    assert!(milliseconds(&report, "cut_short_ns") < 0.2 * milliseconds(&report["totals"], "total_ns"));
}
