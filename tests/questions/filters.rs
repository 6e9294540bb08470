//! Filters when recording and when reading, beside uftrace's.

use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::{assert_holds, calls, compile, flat, function, report, rows, tree};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        recording_and_reading_give_one_tree,
        they_agree_on_programs_that_do_not_simply_return,
        the_meanings_are_uftrace_s,
        what_is_ruled_out_is_not_patched,
        a_span_of_time_clips_the_calls_that_cross_it,
        a_miss_says_so_and_suggests,
        a_filtered_recording_keeps_its_flaw,
    ]
}

pub fn assert_agree(scratch: &Scratch, options: &str, command: &str, filters: &[&str]) {
    scratch.observe(&format!("trace -o whole.data {options}"), command);
    let whole = tree(scratch, "whole.data");
    for filter in filters {
        scratch.observe(&format!("trace {options} {filter}"), command);
        let read = tree(scratch, &format!("{filter} whole.data"));
        assert_eq!(tree(scratch, ""), read, "{filter}");
        assert!(!read.is_empty() && read != whole, "{filter} gives:\n{read}");
    }
}

fn recording_and_reading_give_one_tree(scratch: &Scratch) {
    compile(scratch, "gcc -O2 -g", "layers.c");
    let filters = [
        "-F parse",
        "-F walk -F hermit",
        "-N twig -N parse",
        "-N leaf -N hermit",
        "-F main -N descend -D 3",
        "-F descend -D 2",
        "-F leaf -N request",
        "-D 3",
        "-t 200ms",
        "--source lib",
        "--not-source parser.c -F main -D 2",
        "--thread 2",
    ];
    assert_agree(scratch, "", "./program", &filters);
    assert_eq!(tree(scratch, ""), "worker() {\n  twig() {\n    leaf()\n  } twig\n} worker\n");
    assert_eq!(tree(scratch, "-L 'pars*.c' -F parse whole.data"), "parse() {\n  token()\n  stdout: parsed\n} parse\n");
    assert_holds(
        &flat(scratch, "-t 200ms whole.data"),
        "stdout: request 6\nrequest() {\nnap()\nstdout: request 7\n} request\n",
    );
    assert_agree(
        scratch,
        "--libcalls --args request",
        "./program",
        &["-F usleep", "-F request -N printf", "-F parse -D 2"],
    );
}

fn they_agree_on_programs_that_do_not_simply_return(scratch: &Scratch) {
    scratch.fetch("tests/trace/cases/case.h");
    for (compiler, source) in [("gcc", "long_jumps.c"), ("g++", "exceptions.cpp"), ("gcc", "fibers.c")] {
        scratch.fetch(format!("tests/trace/cases/{source}"));
        scratch.build(&format!("{compiler} -O2 -g -pthread {source} -o program"));
        scratch.succeed("informer trace -- ./program");
        let names = calls(&scratch.report(), |row| row["file"].as_str().is_some_and(|file| file.ends_with(source)));
        let some = names.keys().filter(|&name| name != "main").step_by(2).take(3);
        let filters: Vec<_> = some.flat_map(|name| [format!("-F '{name}'"), format!("-N '{name}'")]).collect();
        assert_agree(scratch, "", "./program", &filters.iter().map(String::as_str).chain(["-D 2"]).collect::<Vec<_>>());
    }
}

fn the_meanings_are_uftrace_s(scratch: &Scratch) {
    compile(scratch, "gcc -O0 -g -pg", "layers.c");
    scratch.succeed("uftrace record --no-libcall --no-event ./program");
    compile(scratch, "gcc -O0 -g", "layers.c");
    scratch.succeed("informer trace -- ./program");
    let entries = |tree: &str| -> Vec<String> {
        let calls = tree.lines().filter_map(|line| line.split_once("()"));
        calls.map(|(indented_name, _)| indented_name.to_owned()).collect()
    };
    for filter in [
        "-F descend",
        "-F main -N twig",
        "-F descend -D 2",
        "-F main -F twig -D 2",
        "-F leaf -N request",
        "-F main -t 200ms",
    ] {
        let theirs = scratch.succeed(&format!("uftrace replay --no-pager --no-event -f none {filter}"));
        let theirs = entries(&theirs);
        assert!(theirs.len() > 2, "{filter}: {theirs:?}");
        assert_eq!(entries(&tree(scratch, &format!("--no-fold {filter}"))), theirs, "{filter}");
    }
}

fn what_is_ruled_out_is_not_patched(scratch: &Scratch) {
    // The program reads its own code, which is the one way in which it can tell.
    scratch.write(
        "peek.c",
        "#include <stdio.h>
        volatile int sink;
        __attribute__((noipa)) static void leaf(void) { sink++; }
        __attribute__((noipa)) static void branch(void) { leaf(); sink++; }
        __attribute__((noipa)) static void other(void) { sink--; }
        int main(int argc, char **argv) {
            long at; sscanf(argv[1], \"%lx\", &at);
            branch(); other();
            for (int i = 0; i < 14; i++) printf(\"%02x\", ((unsigned char *)at)[i]);
        }",
    );
    scratch.build("gcc -O2 -g -no-pie peek.c -o program");
    let command = format!("./program {}", scratch.succeed("nm program | sed -n 's/ t leaf$//p'").trim());
    let alone = scratch.succeed(&command);
    let is_patched = |filter: &str| scratch.succeed(&format!("informer trace {filter} -- {command}")) != alone;
    assert_eq!(["", "-F branch", "-N other", "-F main -D 3"].map(is_patched), [true; 4]);
    assert_eq!(["-N leaf", "-N branch", "-F other", "-F main -D 2", "--not-source peek.c"].map(is_patched), [false; 5]);
    let report = scratch.report();
    assert!(rows(&report, "/coverage/skipped").iter().any(|row| row["name"] == "leaf"), "{}", report["coverage"]);
    assert_eq!(rows(&report, "/filters"), ["--not-source peek.c"]);
}

fn a_span_of_time_clips_the_calls_that_cross_it(scratch: &Scratch) {
    compile(scratch, "gcc -O2 -g", "layers.c");
    scratch.succeed("informer trace -- ./program");
    let slowest = scratch.succeed("informer replay --timestamps --slowest nap");
    let start = slowest.lines().find(|line| line.contains("nap() {")).and_then(|line| line.split_whitespace().next());
    let start_ms = start.unwrap().parse::<f64>().unwrap() * 1e3;
    let span = format!("--time {:.0}ms..{:.0}ms", start_ms + 100.0, start_ms + 200.0);
    assert_holds(
        &flat(scratch, &span),
        "request() { (resumed)\nnap() { (resumed)\n} nap (goes on)\n} request (goes on)\n",
    );
    let report = report(scratch, &span);
    assert_eq!(["calls", "total_ns"].map(|key| function(&report, "nap")[key].as_u64()), [Some(0), Some(100_000_000)]);
    let [before, after] = [format!("..{start_ms:.6}ms"), format!("{:.6}ms..", start_ms + 1e-6)]
        .map(|span| function(&crate::report(scratch, &format!("--time {span}")), "nap")["calls"].as_u64().unwrap());
    assert_eq!((before, after), (8, 2));
    scratch.observe("trace --time 1h..", "./program");
    assert_eq!(tree(scratch, ""), "");
}

fn a_miss_says_so_and_suggests(scratch: &Scratch) {
    compile(scratch, "gcc -O2 -g", "layers.c");
    scratch.succeed("informer trace -- ./program");
    for command in ["report", "replay", "trace -o other.data"] {
        let target = if command.starts_with("trace") { "-- ./program" } else { "" };
        let ran = scratch.run(&format!("informer {command} -F prase -N 'tok*' -L praser.c --thread 3 {target}"));
        assert_holds(&ran.err, "-F prase matches no function.\n  Did you mean parse?");
        assert_holds(&ran.err, "--source praser.c matches no source file.\n  Did you mean parser.c");
        assert_holds(&ran.err, "--thread 3 matches no thread: the last is 2.");
        assert!(ran.status == 0 && !ran.err.contains("tok*"), "{ran:?}");
    }
    for (option, remedy) in
        [("-t 10", "a number and a unit"), ("--time 2s..1s", "ends before it starts"), ("-D 0", "not in 1..")]
    {
        let ran = scratch.run(&format!("informer replay {option}"));
        assert!(ran.status == 1 && ran.err.contains(remedy), "{ran:?}");
    }
}

fn a_filtered_recording_keeps_its_flaw(scratch: &Scratch) {
    compile(scratch, "gcc -O2 -g", "layers.c");
    scratch.succeed("informer trace -- ./program && head -c -5 informer.data > cut.data");
    let [plain, filtered] =
        ["", "-F parse"].map(|filter| scratch.run(&format!("cat cut.data | informer report {filter} /dev/stdin")));
    assert_holds(&plain.err, "cut short at byte");
    assert_eq!((filtered.status, &filtered.err), (0, &plain.err));
    assert_holds(&filtered.out, "token");
}
