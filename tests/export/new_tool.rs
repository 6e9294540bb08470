//! A tool that informer has never heard of gets every view, from its measures, places, stacks and weights alone.

use libtest_mimic::Trial;
use model::{Frame, Gap, GapKind, Place};
use recording::{Chunk, ChunkWriter, End, Measure, Measures, Record, Stack, Start, Unit};
use serde_json::json;

use crate::samples::{assert_has, json, named};
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        the_example_tool_counts_exactly,
        a_new_tool_gets_every_report,
        a_new_tool_is_merged_and_compared,
        a_new_tool_gets_every_export,
        a_new_tool_s_gaps_mark_what_it_declares,
        an_added_overload_is_compared_with_its_namesake,
        unsound_measures_are_refused,
    ]
}

pub fn measures() -> Vec<Measure> {
    vec![
        Measure::new("wait", "wait_ns", "time spent waiting", Unit::Nanoseconds),
        Measure { too_low: Vec::new(), ..Measure::new("locks", "locks", "locks taken", Unit::Count) },
    ]
}

/// `main` calls two overloads of `take`, and the second calls itself. Each stack has `scale` times its usual wait.
pub fn write(scratch: &Scratch, name: &str, measures: Vec<Measure>, scale: u64, more: Option<Record>) {
    write_calling(scratch, name, ["take(int)", "take(long)"], measures, scale, more);
}

fn write_calling(
    scratch: &Scratch,
    name: &str,
    callees: [&str; 2],
    measures: Vec<Measure>,
    scale: u64,
    more: Option<Record>,
) {
    let (width, command) = (measures.len(), vec!["sample".into()]);
    let start = Start { tool: "locks".into(), measures: Measures::of_stacks(measures), command, ..Start::default() };
    let place = |(line, name): (u32, &str)| Place {
        module: Some("/sample".into()),
        address: line.into(),
        frames: vec![Frame {
            name: name.into(),
            file: Some("sample.cpp".into()),
            line: Some(line),
            ..Frame::default()
        }],
    };
    let weights = [(2, 100, 1), (3, 200, 2), (4, 400, 4)];
    let records = [
        Record::Start(start),
        Record::Places((1..).zip(["main", callees[0], callees[1]]).map(place).collect()),
        Record::Stacks(vec![Stack(0, 0), Stack(1, 1), Stack(1, 2), Stack(3, 2)]),
        Record::Weights(vec![(2, vec![9; width])]),
        Record::Weights(weights.map(|(stack, wait, locks)| (stack, [scale * wait, locks][..width].into())).into()),
    ];
    let chunk = Chunk::of_records(records.iter().chain(&more).chain([&Record::End(End::default())]));
    ChunkWriter::new(std::fs::File::create(scratch.path(name)).unwrap()).unwrap().write(&chunk, u64::MAX).unwrap();
}

/// With single spaces.
fn shown(scratch: &Scratch, line: &str) -> String {
    scratch.succeed(&format!("informer {line}")).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn the_example_tool_counts_exactly(scratch: &Scratch) {
    scratch.fetch("benches/workloads/calls.c");
    scratch.build(&format!("cc -O2 -pthread calls.c -o calls && cp {:?} count", std::env::current_exe().unwrap()));
    // These are several times what a ring holds.
    scratch.succeed("./count step sh -c './calls 500000; ./calls 7'");
    let report = scratch.report();
    assert_eq!([&report["tool"], &report["complete"]], [&json!("count"), &json!(true)]);
    assert_eq!(named(&report["functions"], "step")["calls"], 500_007);
}

fn a_new_tool_gets_every_report(scratch: &Scratch) {
    write(scratch, "informer.data", measures(), 1, None);
    for (line, part) in [
        ("report", "Totals of locks 700 ns time spent waiting 7 locks taken"),
        ("report", "own wait locks function 0 ns 700 ns 7 main sample 600 ns 600 ns 6 take(long) sample"),
        ("report", "400 ns in 4 locks take(long) sample.cpp:3 take(long) sample.cpp:3 main sample.cpp:1"),
        ("report --sort locks --show functions", "6 600 ns 6 take(long)"),
        ("report --call-tree", "7 700 ns 0 ns main 6 600 ns 200 ns take(long) 4 400 ns 400 ns take(long) 1 100 ns"),
        ("report --callers 'take(long)'", "6 600 ns called by main 4 400 ns called by take(long)"),
        ("report --show top-down", "700 ns 100.0% main sample.cpp:1 600 ns 85.7% ├ take(long)"),
        ("report --show bottom-up", "600 ns 85.7% ├ take(long) sample.cpp:3 400 ns 57.1% │ ├ take(long)"),
    ] {
        assert_has(&shown(scratch, line), part);
    }
    let report = json(scratch, "informer report --json --callers main");
    assert_eq!([&report["tool"], &report["totals"]], [&json!("locks"), &json!({ "wait_ns": 700, "locks": 7 })]);
    let main = named(&report["functions"], "main");
    assert_eq!([&main["wait_ns"], &main["self_wait_ns"], &main["locks"]], [700, 0, 7]);
    assert_eq!(report["edges"][1], json!({ "caller": "main", "callee": "take(long)", "wait_ns": 600, "locks": 6 }));
    assert_eq!(report["neighbours"][0]["callees"][0], json!({ "name": "take(long)", "wait_ns": 600, "locks": 6 }));
}

fn a_new_tool_is_merged_and_compared(scratch: &Scratch) {
    write(scratch, "one", measures(), 1, None);
    write(scratch, "two", measures(), 2, None);
    assert_has(&shown(scratch, "report one two"), "12 600 ns 900 ns 1.20 µs two take(long)");
    let merged = json(scratch, "informer report --json one two");
    let waits = ["take(int)", "take(long)"].map(|name| &named(&merged["functions"], name)["wait_ns"]);
    assert_eq!([waits[0], waits[1], &merged["totals"]["wait_ns"]], [300, 1800, 2100]);
    let diff = json(scratch, "informer diff --json one two");
    assert_eq!(named(&diff["functions"], "take(int)")["wait_ns"], json!({ "old": 100, "new": 200 }));
    let [grown, same] =
        ["10%", "locks=0"].map(|limit| scratch.run(&format!("informer diff one two --threshold {limit}")));
    assert_eq!([grown.status, same.status], [2, 0]);

    write(scratch, "other", measures()[..1].into(), 1, None);
    for line in ["diff one other", "report one other"] {
        assert_has(&scratch.run(&format!("informer {line}")).err, "was made by `locks` with other measures");
    }
}

fn a_new_tool_gets_every_export(scratch: &Scratch) {
    // The second has no count of events.
    for width in [2, 1] {
        write(scratch, "informer.data", measures()[..width].into(), 1, None);
        let folded = "main;take(int) 100\nmain;take(long) 200\nmain;take(long);take(long) 400\n";
        assert_eq!(scratch.succeed("informer export --to folded"), folded);
        for (format, part) in
            [("html", "take(int)"), ("pprof", "wait"), ("callgrind", "totals: 700"), ("dot", "total=600")]
        {
            assert_has(&scratch.succeed(&format!("informer export --to {format} -o - | zcat -f")), part);
        }
        scratch.succeed("informer export --to perfetto && informer report informer.data informer.data");
    }
}

fn a_new_tool_s_gaps_mark_what_it_declares(scratch: &Scratch) {
    write(scratch, "informer.data", measures(), 1, Some(Record::Gap(Gap::new(GapKind::Function, "No site."))));
    assert_has(&shown(scratch, "report"), "≥700 ns time spent waiting 7 locks taken");
    assert_has(&shown(scratch, "report --call-tree"), "7 ≥700 ns ≥0 ns main");
    assert_eq!(json(scratch, "informer report --json")["complete"], false);
}

fn an_added_overload_is_compared_with_its_namesake(scratch: &Scratch) {
    write_calling(scratch, "bare", ["take", "take"], measures(), 1, None);
    write(scratch, "overloaded", measures(), 1, None);
    for line in ["bare overloaded", "overloaded bare"] {
        let diff = json(scratch, &format!("informer diff --json {line} --function take --threshold 0"));
        assert_eq!(diff["functions"].as_array().unwrap().len(), 1);
        assert_eq!(named(&diff["functions"], "take")["wait_ns"], json!({ "old": 700, "new": 700 }));
    }
}

fn unsound_measures_are_refused(scratch: &Scratch) {
    let one = |name, title| vec![Measure::new(name, "key", title, Unit::Count)];
    for measures in [Vec::new(), one("two words", "title"), one("name", "\x1b[2J")] {
        write(scratch, "informer.data", measures, 1, None);
        assert_has(&scratch.run("informer report").err, "its measures make no sense");
    }
    write(scratch, "informer.data", measures(), 1, Some(Record::Weights(vec![(1, vec![1])])));
    assert_has(&scratch.run("informer report").err, "weights, and not 2");
}
