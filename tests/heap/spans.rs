//! Spans of time and filters, on a program whose growth is known.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::support::Scratch;
use crate::{assert_in_order, heap_of, row};

pub fn trials() -> Vec<Trial> {
    crate::trials![a_span_has_just_its_own_figures, filters_leave_allocations_out, ms_print_reads_the_export]
}

/// Gives a moment in the pause after each phase, in nanoseconds.
fn record(scratch: &Scratch) -> [u64; 3] {
    scratch.fetch("tests/heap/programs/phases.c");
    scratch.build("cc -g -O1 -fno-builtin phases.c -o phases");
    scratch.observe("heap", "./phases");
    let heap = heap_of(scratch, "");
    [100_000, 160_000, 120_000].map(|live| {
        let steps = heap["timeline"].as_array().unwrap().iter().filter(|step| step["peak_bytes"] == live);
        let times: Vec<_> = steps.map(|step| step["start_ns"].as_u64().unwrap()).collect();
        times[times.len() / 2]
    })
}

fn figures(row: &Value) -> [Option<i64>; 3] {
    ["allocations", "bytes", "growth_bytes"].map(|key| row[key].as_i64())
}

fn a_span_has_just_its_own_figures(scratch: &Scratch) {
    let [first, second, third] = record(scratch);
    let spans = [
        (format!("..{first}ns"), [100, 100_000, 100_000]),
        (format!("{first}ns..{second}ns"), [350, 63_500, 60_000]),
        (format!("{second}ns..{third}ns"), [1, 5000, -40_000]),
        (format!("{first}ns.."), [352, 68_501, 20_000]),
        ("0s..".into(), [452, 168_501, 120_000]),
        ("100s..".into(), [0, 0, 0]),
    ];
    for (span, expected) in &spans {
        assert_eq!(figures(&heap_of(scratch, &format!("--time {span}"))), expected.map(Some), "{span}");
    }
    assert_eq!(figures(&heap_of(scratch, "")), [452, 168_501, 120_000].map(Some));

    let [middle, late] = [1, 2].map(|span| heap_of(scratch, &format!("--time {}", spans[span].0)));
    assert_eq!(figures(row(&middle, "functions", "churn")), [50, 3500, 0].map(Some));
    assert_eq!(figures(row(&late, "functions", "fill_tables")), [0, 0, -40_000].map(Some));
    assert_eq!(
        [&middle["from_ns"], &middle["to_ns"], &middle["leaked_bytes"]],
        [&json!(first), &json!(second), &Value::Null]
    );
    assert_eq!([&middle["peak_bytes"], &late["peak_bytes"]], [160_070, 160_000]);

    let ran = scratch.run(&format!("informer report --time {}", spans[1].0));
    assert_in_order(&ran.out, &["growth     +60.0 kB from", "+60.0 kB, filled once", "add_rows  phases.c:"]);
    assert_in_order(&ran.err, &["The figures are those of the steps from"]);
    let folded = scratch.succeed(&format!("informer export --to folded -m growth --time {}", spans[1].0));
    assert!(folded.ends_with(";main;second;add_rows 60000\n") && folded.lines().count() == 1, "{folded}");
    let diff = scratch.succeed(&format!("informer diff --json --time {} informer.data informer.data", spans[1].0));
    assert_eq!(serde_json::from_str::<Value>(&diff).unwrap()["totals"]["gained_bytes"]["new"], 60_000);
    let merged = heap_of(scratch, &format!("--time {} $(cp informer.data twin; echo twin informer.data)", spans[2].0));
    assert_eq!([&merged["growth_bytes"], &row(&merged, "functions", "fill_tables")["growth_bytes"]], [-80_000; 2]);
}

fn filters_leave_allocations_out(scratch: &Scratch) {
    let [first, ..] = record(scratch);
    let only = heap_of(scratch, "-F second");
    assert_eq!((figures(&only), &only["leaked_bytes"]), ([350, 63_500, 60_000].map(Some), &json!(60_000)));
    assert_eq!(figures(&heap_of(scratch, "-N second -N in_child")), [101, 100_001, 60_000].map(Some));
    assert_eq!(
        figures(&heap_of(scratch, &format!("-F second -N churn --time {first}ns.."))),
        [300, 60_000, 60_000].map(Some)
    );
    assert_eq!(row(&heap_of(scratch, "-F main -D 2"), "lines", "second")["allocations"], 350);
    assert_in_order(&scratch.run("informer report -F secnod").err, &["-F secnod"]);
    assert_in_order(&scratch.run("informer report --thread 1").err, &["cannot filter it"]);
}

fn ms_print_reads_the_export(scratch: &Scratch) {
    record(scratch);
    let printed = scratch.succeed("informer export --to massif && ms_print massif.out.informer");
    assert_in_order(
        &printed,
        &["./phases", "(peak)", "160,070", "(100,000B) 0x0: fill_tables (phases.c:11)", "main (phases.c:"],
    );
    assert_in_order(&printed, &["160,070", "120,000", "(60,000B) 0x0: add_rows"]);
    assert_in_order(&scratch.run("informer time -- true && informer export --to massif").err, &["is for a heap"]);
}
