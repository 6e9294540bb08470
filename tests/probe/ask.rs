//! `informer ask`, on programs whose right answers are known.

use libtest_mimic::Trial;
use serde_json::Value;

use crate::probing::assert_holds;
use crate::support::{Scratch, wait_until};

fn build(scratch: &Scratch, source: &str) {
    scratch.fetch(format!("tests/probe/asked/{source}"));
    let compiler = if source.ends_with(".cpp") { "c++" } else { "cc" };
    scratch.build(&format!("{compiler} -w -g -pthread {source} -o program"));
}

/// The answer, with single spaces.
fn ask(scratch: &Scratch, line: &str) -> String {
    let ran = scratch.run(&format!("informer ask -o answer {line}"));
    assert_eq!((ran.status, &*ran.err), (0, ""));
    squeezed(&scratch.read("answer"))
}

fn squeezed(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

/// The words of the row that holds this text.
fn row<'a>(answer: &'a str, part: &str) -> Vec<&'a str> {
    let line = answer.lines().find(|line| line.contains(part));
    line.unwrap_or_else(|| panic!("no {part} in:\n{answer}")).split(' ').collect()
}

fn each_listed_script_runs_under_probe(scratch: &Scratch) {
    let list = scratch.succeed("informer ask");
    let questions: Vec<_> = list.lines().filter(|line| line.ends_with('?')).collect();
    assert_eq!(questions.len(), 7, "{list}");
    for name in questions.iter().filter_map(|line| line.split(' ').next()) {
        let ran =
            scratch.run(&format!("informer ask {name} --source >s.bt && informer probe -q s.bt libc getenv -- ls /"));
        assert!(ran.status == 0 && !ran.err.contains("WARNING"), "{name}: {}", ran.err);
        let function = if list.contains(&format!("{name} FUNCTION")) { "getenv" } else { "" };
        let json = ask(scratch, &format!("{name} {function} -f json -- ls /"));
        assert!(json.lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["type"] != "printf"), "{json}");
    }
    for (line, part) in
        [("latency -- true", "needs a function"), ("io ls", "after `--`"), ("io --over 1s -- true", "takes no --over")]
    {
        assert_holds(&scratch.run(&format!("informer ask {line}")).err, part);
    }
}

fn latency(scratch: &Scratch) {
    build(scratch, "calls.cpp");
    let json = ask(scratch, "latency descend -f json -- ./program");
    let first: Value = serde_json::from_str(json.lines().next().unwrap()).unwrap();
    let of = |name: &str| first["data"][name].as_u64().unwrap_or_else(|| panic!("no {name} in {json}"));
    assert_eq!((of("calls"), of("returns")), (20, 20));
    // Each of the four outermost calls counts once.
    assert!(of("shortest_ns") >= 20_000_000 && (80_000_000..=4 * of("longest_ns")).contains(&of("total_ns")), "{json}");
    let answer = ask(scratch, "latency fail --in ./program -- env ./program");
    assert_holds(&answer, "\n5 - - - - fail (5 not timed");
}

fn slow(scratch: &Scratch) {
    build(scratch, "calls.cpp");
    let answer = ask(scratch, "slow nap --over 250ms -- ./program");
    assert!(row(&answer, "nap took ")[2].parse::<f64>().unwrap() >= 300.0, "{answer}");
    ["\ndrowse+", "\nmain+", "Slow calls: 1 of 10.\n"].iter().for_each(|part| assert_holds(&answer, part));
}

fn exceptions(scratch: &Scratch) {
    build(scratch, "calls.cpp");
    scratch.build("c++ -g -pthread -static calls.cpp -o static");
    for command in ["env ./program", "./static"] {
        let answer = ask(scratch, &format!("exceptions -- {command}"));
        let count = |kind: &str| -> u32 {
            answer.lines().filter_map(|line| line.strip_suffix(kind)?.parse::<u32>().ok()).sum()
        };
        let counts =
            [" thrown: std::range_error", " thrown: (anonymous namespace)::Private", " thrown again"].map(count);
        assert_eq!(counts, [4, 1, 1], "{answer}");
        assert_holds(&answer, "\nfail+");
    }
    assert_eq!(ask(scratch, "exceptions -- true").trim(), "No exception was thrown.");
}

fn locks(scratch: &Scratch) {
    build(scratch, "locks.c");
    let answer = ask(scratch, "locks -- ./program");
    assert!(!answer.contains("idle") && !answer.contains("keeper waits"), "{answer}");
    for (lock, waiter, function, waits) in [("ledger", "payer", "pay", "2"), ("index_lock", "searcher", "search", "1")]
    {
        let entry = answer.split("\n\n").find(|entry| entry.contains(&format!(" {lock}\n"))).unwrap_or_default();
        let (waiting, holding) = entry.split_once("keeper holds it from").unwrap_or_else(|| panic!("{answer}"));
        [format!("{waiter} waits in"), format!("\n{function}+")].iter().for_each(|part| assert_holds(waiting, part));
        assert_holds(holding, "\naudit+");
        let figures = row(entry, &format!("s {waits} {lock}"));
        assert!(figures[3] == "s" || figures[2].parse::<f64>().unwrap() >= 50.0, "{answer}");
    }
    let stuck = ask(scratch, "locks -- ./program never");
    assert_eq!(stuck.matches("still waiting at the end ledger\npayer waits in").count(), 2, "{stuck}");
    assert_eq!(stuck.matches("keeper holds it from").count(), 3, "{stuck}");
}

/// The C library's start takes locks in code that has no unwind table.
fn locks_of_a_static_program(scratch: &Scratch) {
    scratch.fetch("tests/probe/asked/locks.c");
    scratch.build("cc -w -g -pthread -static locks.c -o program");
    assert_holds(&ask(scratch, "locks -- ./program"), "keeper holds it from");
}

fn an_absent_function_is_told_plainly(scratch: &Scratch) {
    build(scratch, "locks.c");
    let ran = scratch.run("informer ask latency absent -- ./program");
    assert!(
        ran.err.starts_with("informer: ./program has no function `absent`\n  ") && !ran.err.contains('$'),
        "{ran:?}"
    );
    assert_eq!(ran.status, 125);
}

fn locks_of_rust(scratch: &Scratch) {
    let source = r#"static TILL: std::sync::Mutex<()> = std::sync::Mutex::new(());
        fn main() {
            let held = TILL.lock();
            let buyer = std::thread::Builder::new().name("buyer".into()).spawn(|| drop(TILL.lock())).unwrap();
            std::thread::sleep(std::time::Duration::from_secs(1));
            drop(held);
            buyer.join().unwrap();
        }"#;
    scratch.write("till.rs", source);
    scratch.build("rustc till.rs");
    let answer = ask(scratch, "locks -- ./till");
    ["s 1 till::TILL\nbuyer waits in\n", "\ntill holds it\n"].iter().for_each(|part| assert_holds(&answer, part));
}

#[track_caller]
fn assert_files(answer: &str) {
    let counts = |file: &str| row(answer, file)[..5].join(" ");
    assert_eq!(
        ["/first", "/second", "/inherited", "socket:["].map(counts),
        ["1 40 2 60 1", "1 40 2 47 0", "0 0 1 3 0", "0 0 1 22 0"]
    );
}

fn io(scratch: &Scratch) {
    build(scratch, "files.c");
    assert_files(&ask(scratch, "io -- ./program 9>inherited"));
    assert_holds(&ask(scratch, "io --top 1 -- ./program 9>inherited"), " more; --top shows them\n");
}

fn io_after_an_attach(scratch: &Scratch) {
    build(scratch, "files.c");
    scratch.with_running("./program wait 9>inherited", |pid| {
        let script = "informer ask io --source >io.bt; echo 'begin { print(\"begun\"); }' >>io.bt";
        let mut informer = scratch.spawn(&format!("{script}; exec informer probe -q -p {pid} io.bt >answer 2>errors"));
        wait_until("the attach", || scratch.read("answer").contains("begun") || informer.try_wait().unwrap().is_some());
        scratch.write("go", "");
        informer.wait().unwrap();
    });
    assert_files(&squeezed(&scratch.read("answer")));
}

fn system_calls_and_errors(scratch: &Scratch) {
    build(scratch, "files.c");
    let answer = ask(scratch, "syscalls --top 100 -- ./program 9>inherited");
    assert_eq!(
        [" chdir", " exit_group", " fsync"].map(|call| row(&answer, call)[4..6].join(" ")),
        ["4 4", "2 0", "1 0"]
    );
    let first = ask(scratch, "syscalls --top 1 -- sleep 0.3");
    assert_holds(&first, " 1 0 clock_nanosleep\n");
    assert!(!first.contains("did not return"), "{first}");
    assert_holds(&ask(scratch, "syscalls -- env true"), "whose time is not counted: 1\n");
    let errors = ask(scratch, "errors -- ./program 9>inherited");
    ["\n3 chdir No such file or directory (2)\n", "\n1 chdir Not a directory (20)\n"]
        .iter()
        .for_each(|part| assert_holds(&errors, part));
}

pub fn trials() -> Vec<Trial> {
    crate::trials![
        each_listed_script_runs_under_probe,
        latency,
        slow,
        exceptions,
        locks,
        locks_of_a_static_program,
        an_absent_function_is_told_plainly,
        locks_of_rust,
        io,
        io_after_an_attach,
        system_calls_and_errors
    ]
}
