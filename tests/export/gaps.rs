//! What every view makes of gaps, crashes and tail calls, in made-up recordings.

use libtest_mimic::Trial;
use model::{Crash, Exit, Frame, Gap, GapKind, Place, Process};
use recording::calls::{Encoder, Event, Leave};
use recording::heap::{self, Summary};
use recording::{Chunk, ChunkWriter, End, Function, Measures, Module, Record, Shortfall, Stack, Start, Thread};
use serde_json::{Value, json};

use crate::samples::{assert_has, json, named};
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        other_records_imply_gaps,
        every_json_and_export_has_the_gaps,
        marks_keep_to_their_scope,
        lost_events_give_no_upper_bound,
        a_gate_passes_only_what_it_saw,
        a_gate_does_not_pass_a_failed_run,
        a_gate_does_not_pass_work_that_outlived_the_command,
        an_allocator_without_a_site_touches_every_figure,
        cut_stacks_bound_what_a_function_may_lack,
        every_view_gives_a_tail_call_its_caller,
        every_view_shows_a_crash,
    ]
}

const NAMES: [&str; 3] = ["main", "first", "second"];
const RETURN: Event = Event::Leave(Leave::Returned);
const MAIN: Event = Event::Enter(0);
const FIRST: Event = Event::Enter(1);
const SECOND: Event = Event::Enter(2);

/// A trace of one thread, with an event every microsecond. `second` is in a library.
struct Sample {
    start: Start,
    events: Vec<Event<'static>>,
    records: Vec<Record>,
    process: Process,
    end: End,
}

impl Sample {
    fn new() -> Self {
        Self {
            start: Start { command: vec!["sample".into()], measures: Measures::of_calls(), ..Start::default() },
            events: vec![MAIN, FIRST, RETURN, FIRST, RETURN, SECOND, RETURN, RETURN],
            records: Vec::new(),
            process: Process { pid: 7, exit: Some(Exit::Code(0)), ..Process::default() },
            end: End { time_ns: 1_000_000, ..End::default() },
        }
    }

    fn with(record: Record) -> Self {
        Self { records: vec![record], ..Self::new() }
    }

    /// `second` took no site.
    fn skipping() -> Self {
        let skipped =
            vec![Shortfall { name: "second".into(), reason: "it is too short".into(), is_filtered_out: false }];
        let module = Module { path: "/library".into(), functions: 1, skipped, ..Module::default() };
        Self { events: vec![MAIN, FIRST, RETURN, FIRST, RETURN, RETURN], ..Self::with(Record::Module(module)) }
    }

    fn write(self, scratch: &Scratch, name: &str) {
        let functions = NAMES.map(|name| {
            let module = if name == "second" { "/library" } else { "/sample" }.into();
            let (name, file) = (name.into(), Some("sample.c".into()));
            Record::Function(Function { name, module, file, line: Some(1), ..Function::default() })
        });
        let head = [Record::Start(self.start), Record::Thread(Thread { pid: 7, tid: 7, ..Thread::default() })];
        let mut calls = Encoder::new(0);
        (1..).zip(self.events).for_each(|(step, event)| calls.push(1000 * step, event));
        let last = [Record::Process(self.process), Record::End(self.end)];
        let mut writer = ChunkWriter::new(std::fs::File::create(scratch.path(name)).unwrap()).unwrap();
        let [head, tail] = [(&head[..], &functions[..]), (&self.records, &last)];
        let [head, tail] = [head, tail].map(|(some, more)| Chunk::of_records(some.iter().chain(more)));
        [head, calls.take_chunk(), tail].iter().for_each(|chunk| _ = writer.write(chunk, u64::MAX).unwrap());
    }
}

fn kinds(report: &Value) -> Vec<&str> {
    report["gaps"].as_array().unwrap().iter().map(|gap| gap["kind"].as_str().unwrap()).collect()
}

/// The first line of a command's output with these words, with single spaces.
fn row(scratch: &Scratch, line: &str, words: &str) -> String {
    let shown = scratch.succeed(&format!("informer {line}"));
    let row = shown.lines().find(|row| row.contains(words)).unwrap_or_else(|| panic!("no {words} in {shown}"));
    row.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn other_records_imply_gaps(scratch: &Scratch) {
    let ended = |end| Sample { end, ..Sample::new() };
    let told = Record::Gap(Gap::new(GapKind::Events, "Lost.").of_events(5));
    for (sample, expected, is_complete) in [
        (Sample::new(), &[][..], true),
        (Sample::skipping(), &["function"], true),
        (ended(End { stopped_early: Some("full".into()), ..End::default() }), &["interval"], false),
        (ended(End { lost_events: 5, ..End::default() }), &["events"], false),
        (Sample { records: vec![told], ..ended(End { lost_events: 5, ..End::default() }) }, &["events"], false),
        (Sample::with(Record::SwitchedOff(Default::default())), &["function"], false),
    ] {
        sample.write(scratch, "informer.data");
        for options in ["", "-F first"] {
            let report = json(scratch, &format!("informer report --json {options}"));
            assert_eq!((&kinds(&report)[..], &report["complete"]), (expected, &json!(is_complete)));
        }
    }
    scratch.succeed("head -c -1 informer.data > cut");
    assert_eq!(kinds(&json(scratch, "informer report --json -D 1 cut")), ["interval"]);
}

fn every_json_and_export_has_the_gaps(scratch: &Scratch) {
    let unseen = (0..1500).map(|pid| Gap::new(GapKind::Process, "Unseen.").in_process(pid));
    let waits = [1, 2].map(|seconds| Gap::new(GapKind::Wait, "Slow.").waiting(seconds * 1_000_000_000));
    Sample { records: unseen.chain(waits).map(Record::Gap).collect(), ..Sample::new() }.write(scratch, "holed");
    Sample::new().write(scratch, "whole");
    let told = ["Unseen. This holds for 1,500 processes.", "Slow. It waited 3.00 s in all."];
    for (line, prefix) in [("report holed", ""), ("report whole holed", "holed: "), ("diff whole holed", "holed: ")] {
        let report = json(scratch, &format!("informer {line} --json"));
        assert_eq!((kinds(&report).len(), &report["complete"]), (1502, &json!(false)), "{line}");
        assert_eq!(report["notices"], json!(told.map(|notice| format!("{prefix}{notice}"))));
    }
    for format in ["html", "perfetto", "pprof", "callgrind", "dot"] {
        let exported = scratch.succeed(&format!("informer export --to {format} -o - holed | zcat -f"));
        told.iter().for_each(|notice| assert_eq!(exported.matches(notice).count(), 1, "{format}"));
    }
}

fn marks_keep_to_their_scope(scratch: &Scratch) {
    Sample::with(Record::Gap(Gap::new(GapKind::Module, "Unseen.").in_module("/library"))).write(scratch, "holed");
    Sample::new().write(scratch, "whole");
    for line in ["report holed", "report --call-tree holed", "report --callers main holed", "report whole holed"] {
        assert!(row(scratch, line, "second  ").starts_with('≥'), "{line}");
        assert!(!row(scratch, line, "first  ").contains('≥'), "{line}");
    }
    assert_has(&row(scratch, "export --to dot holed", r"second\n"), "≥1 call");
    assert_has(&scratch.succeed("informer export --to html -o - holed"), r#""exact","exact","at_least"]"#);
    let functions = &json(scratch, "informer report --json holed")["functions"];
    assert_eq!(NAMES.map(|name| named(functions, name)["partial"] == true), [false, false, true]);
}

fn lost_events_give_no_upper_bound(scratch: &Scratch) {
    let events = vec![MAIN, FIRST, Event::Leave(Leave::Inferred), SECOND, RETURN, RETURN];
    Sample { events: events.clone(), ..Sample::new() }.write(scratch, "inferred");
    let lost = Gap::new(GapKind::Events, "Lost.").in_thread(7, 7).since(2100).until(2900).of_events(9);
    Sample { events, ..Sample::with(Record::Gap(lost)) }.write(scratch, "lossy");
    assert!(row(scratch, "report inferred", "first  ").starts_with("1 ≤1.00 µs"));
    for line in ["report", "report --call-tree", "report --callers first"] {
        assert!(row(scratch, &format!("{line} lossy"), "first  ").starts_with("≥1 ≈1.00 µs"), "{line}");
    }
    assert!(row(scratch, "replay lossy", "first(").starts_with("≈1.00 µs"));
    assert!(row(scratch, "replay lossy", "second(").starts_with("1.00 µs"));
    assert!(!scratch.succeed("informer export --to html -o - lossy").contains("upper bound"));
}

fn assert_gates(scratch: &Scratch, gates: &[(&str, i32, &str)]) {
    for (options, status, message) in gates {
        let ran = scratch.run(&format!("informer diff {options}"));
        assert_eq!(ran.status, *status, "{options}: {}", ran.err);
        assert_has(&ran.err, message);
    }
}

fn a_gate_passes_only_what_it_saw(scratch: &Scratch) {
    Sample::new().write(scratch, "whole");
    Sample::skipping().write(scratch, "skipping");
    Sample::with(Record::SwitchedOff(recording::SwitchedOff { function: 2, time_ns: 9 })).write(scratch, "off");
    Sample::with(Record::Gap(Gap::new(GapKind::Interval, "Cut.").since(9))).write(scratch, "early");
    Sample::with(Record::Filter(vec!["-D 2".into()])).write(scratch, "filtered");
    Sample { events: vec![MAIN, RETURN], ..Sample::new() }.write(scratch, "idle");
    assert_gates(
        scratch,
        &[
            ("whole skipping --threshold calls=0 --function first", 0, ""),
            ("whole off --threshold calls=0 --function first", 0, ""),
            ("skipping skipping --threshold calls=0", 0, ""),
            ("whole idle --threshold calls=0 --function '*'", 0, ""),
            ("whole skipping --threshold calls=0 --function second", 1, "the new recording has a gap"),
            ("skipping whole --threshold calls=0 --function second", 1, "the old recording has a gap"),
            ("skipping skipping --threshold calls=0 --function '*'", 1, "in second"),
            ("whole skipping --threshold calls=0", 1, "cannot pass"),
            ("whole off --threshold calls=0", 1, "cannot pass"),
            ("whole early --threshold calls=0 --function first", 1, "cannot pass"),
            ("whole filtered --threshold calls=0", 1, "filtered by nothing, and the new one by -D 2"),
            ("idle early --threshold calls=0", 2, "grew from 1 to ≥4"),
        ],
    );
    assert_eq!(row(scratch, "diff -m calls whole skipping", "second"), "1 ? ? second");
    let diff = json(scratch, "informer diff --json whole skipping");
    assert_eq!(named(&diff["functions"], "second")["calls"], json!({ "old": 1, "new": null }));
}

fn a_gate_does_not_pass_a_failed_run(scratch: &Scratch) {
    let ended = |number, exit| Process { number, exit: Some(exit), ..Process::default() };
    Sample::new().write(scratch, "whole");
    Sample { process: ended(0, Exit::Code(3)), ..Sample::new() }.write(scratch, "failed");
    Sample { process: ended(0, Exit::Signal(libc::SIGKILL)), ..Sample::new() }.write(scratch, "killed");
    Sample::with(Record::Process(ended(1, Exit::Signal(libc::SIGSEGV)))).write(scratch, "child");
    for (name, exit) in [
        ("starved", Exit::Signal(libc::SIGKILL)),
        ("limited", Exit::Signal(libc::SIGXCPU)),
        ("refusing", Exit::Code(1)),
    ] {
        Sample::with(Record::Process(ended(1, exit))).write(scratch, name);
    }
    assert_gates(
        scratch,
        &[
            ("whole failed", 0, "the new run exited with status 3"),
            ("whole failed --threshold 10%", 1, "cannot pass, since the new run exited with status 3"),
            ("failed killed --threshold 10%", 1, "killed by SIGKILL"),
            ("whole child --threshold 10%", 1, "1 process crashed in the new run"),
            ("whole starved --threshold 10%", 1, "1 process died of SIGKILL"),
            ("whole limited --threshold 10%", 1, "cannot pass"),
            ("starved starved --threshold 10%", 0, ""),
            ("whole refusing --threshold 10%", 0, "1 process failed in the new run, and 0 in the old one"),
            ("failed failed --threshold 10%", 0, ""),
            ("failed whole --threshold 10%", 0, ""),
        ],
    );
}

fn a_gate_does_not_pass_work_that_outlived_the_command(scratch: &Scratch) {
    Sample::new().write(scratch, "whole");
    Sample::with(Record::Gap(Gap::new(GapKind::Outlived, "Left.").in_process(8))).write(scratch, "left");
    assert_gates(
        scratch,
        &[
            ("whole left --threshold calls=0", 1, "--wait"),
            ("left left --threshold calls=0", 0, ""),
            ("left whole --threshold calls=0", 0, ""),
        ],
    );
}

/// A heap in which `main` calls `first`. The allocations are those of `first`, and those of `second` on a cut stack.
fn heap(allocations: [u64; 2], gap: Option<Gap>) -> Sample {
    let place = |name: &str| Place {
        module: Some("/sample".into()),
        address: 0,
        frames: vec![Frame { name: name.into(), ..Frame::default() }],
    };
    let cut = Place { module: None, address: 0, frames: Vec::new() };
    let rest = vec![0; tools::heap::measures().width() - 2];
    let [whole, under_cut] = allocations.map(|allocations| [&[0, allocations][..], &rest].concat());
    let records = [
        Record::Places(NAMES.map(place).into_iter().chain([cut]).collect()),
        Record::Stacks(vec![Stack(0, 0), Stack(1, 1), Stack(0, 3), Stack(3, 2)]),
        Record::Weights(vec![(2, whole), (4, under_cut)]),
        Record::Heap(heap::Record::Summary(Summary { allocators: vec!["/library".into()], ..Summary::default() })),
    ];
    let records = records.into_iter().chain(gap.map(Record::Gap)).collect();
    Sample {
        start: Start { measures: tools::heap::measures(), ..Sample::new().start },
        events: Vec::new(),
        records,
        ..Sample::new()
    }
}

fn an_allocator_without_a_site_touches_every_figure(scratch: &Scratch) {
    heap([5, 0], None).write(scratch, "whole");
    heap([5, 0], Some(Gap::new(GapKind::Function, "No site.").in_function("valloc"))).write(scratch, "holed");
    assert_gates(scratch, &[("whole whole --threshold 0", 0, ""), ("whole holed --threshold 0", 1, "cannot pass")]);
    assert_eq!(json(scratch, "informer report --json holed")["complete"], false);
    assert_has(&row(scratch, "report holed", "allocated"), "in ≥5 allocations");
    assert_has(&row(scratch, "diff whole holed", "allocations"), "5 ≥5");
}

fn cut_stacks_bound_what_a_function_may_lack(scratch: &Scratch) {
    for (name, allocations) in [("old", 100), ("near", 112), ("far", 120)] {
        heap([allocations, 5], Some(Gap::new(GapKind::Stack, "Cut."))).write(scratch, name);
    }
    assert_gates(
        scratch,
        &[
            ("old old --function first --threshold allocations=5%", 0, ""),
            ("old old --function first --threshold allocations=4%", 1, "may hide 5 more"),
            ("old old --function first --threshold leaked=0", 0, ""),
            ("old old --function second --threshold 0", 0, ""),
            ("old near --function first --threshold allocations=10%", 1, "from ≥100 to ≥112"),
            ("old far --function first --threshold allocations=10%", 2, "grew from ≥100 to ≥120"),
        ],
    );
}

fn every_view_gives_a_tail_call_its_caller(scratch: &Scratch) {
    let chain = [Event::Replace(2), Event::Replace(1)].repeat(50);
    let events = [&[MAIN, FIRST, SECOND, FIRST][..], &chain, &[RETURN; 4]].concat();
    Sample { events, ..Sample::new() }.write(scratch, "informer.data");
    let report = json(scratch, "informer report --json --callers first");
    let callers = &report["neighbours"][0]["callers"];
    assert_eq!(callers.as_array().unwrap().len(), 2);
    assert_eq!(["main", "second"].map(|name| named(callers, name)["calls"].clone()), [1, 51]);
    let tree = json(scratch, "informer report --json --call-tree");
    let tree =
        tree["tree"].as_array().unwrap().iter().map(|it| format!("{} {} {}", it["depth"], it["name"], it["calls"]));
    let expected =
        [r#"0 "main" 1"#, r#"1 "first" 1"#, r#"2 "second" 1"#, r#"3 "first" 1"#, r#"4 "second" 50"#, r#"5 "first" 50"#];
    assert_eq!(tree.collect::<Vec<_>>(), expected);
    let folded = scratch.succeed("informer export --to folded -m calls");
    assert!(folded.ends_with("main;first;second;first;second;first 50\n") && !folded.contains("second;second"));
    assert_has(&scratch.succeed("informer replay"), "second() (tail-calls the next)");
}

fn every_view_shows_a_crash(scratch: &Scratch) {
    let frame = |name: &str, line| Frame {
        name: name.into(),
        file: Some("sample.c".into()),
        line: Some(line),
        ..Frame::default()
    };
    let place = |address, frames| Place { module: Some("/sample".into()), address, frames };
    let places = vec![place(0x10, vec![frame("put", 6), frame("first", 9)]), place(0x20, vec![frame("main", 12)])];
    let crash = Crash { pid: 7, tid: 7, signal: libc::SIGSEGV, fault_address: Some(0x123), places, ..Crash::default() };
    let events = vec![MAIN, FIRST, Event::End { signal: libc::SIGSEGV }];
    Sample { events: events.clone(), ..Sample::with(Record::Crash(crash.clone())) }.write(scratch, "crashed");
    Sample::with(Record::Crash(Crash { tid: 8, ..crash })).write(scratch, "elsewhere");
    let reports = ["report crashed", "report --call-tree crashed", "report --callers first crashed"];
    for line in ["replay crashed", "replay elsewhere", "export --to html -o - crashed"].into_iter().chain(reports) {
        let shown = scratch.succeed(&format!("informer {line}"));
        assert_eq!(shown.matches("killed by SIGSEGV at address 0x123").count(), 1, "{line}");
        assert_has(&shown, "in put  sample.c:6  (inlined)");
        assert_has(&shown, "in first  sample.c:9  sample+0x10");
    }
    let report = json(scratch, "informer report --json crashed");
    assert_eq!([&report["crashes"][0]["fault_address"], &report["crashes"][0]["frames"][2]["line"]], [0x123, 12]);

    Sample { events, ..Sample::new() }.write(scratch, "unrecorded");
    assert_eq!(row(scratch, "replay unrecorded", "in first"), "in first");
}
