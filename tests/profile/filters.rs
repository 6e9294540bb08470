//! Filters, spans of time and merging.

use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::{assert_holds, assert_near, build, find, json, milliseconds, profile, row, rows, total};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        functions_are_filtered_as_in_a_trace,
        spans_and_threads_add_up,
        recordings_merge,
        counts_pass_only_filters_of_sources
    ]
}

fn functions_are_filtered_as_in_a_trace(scratch: &Scratch) {
    build(scratch, "-O2");
    let whole = profile(scratch, "", "compute");
    let under = |filter: &str| json(scratch, &format!("informer report --json {filter}"));
    let (only, without, shallow) = (under("-F light"), under("-N heavy"), under("-F main -D 2"));
    assert_eq!(milliseconds(&only["totals"], "total_ns"), total(&whole, "light"));
    assert!(find(&only, "functions", "main").is_none() && find(&without, "functions", "heavy").is_none());
    assert!(milliseconds(row(&without, "functions", "main"), "self_ns") >= total(&whole, "heavy"));
    // `spin` is inlined, and takes a level as any function does.
    assert_eq!(milliseconds(row(&shallow, "functions", "heavy"), "self_ns"), total(&whole, "heavy"));
    assert_eq!(total(&under("--source service.c"), "spin"), total(&whole, "spin"));
    assert_holds(&scratch.run("informer report -F haevy").err, "-F haevy");
    assert_holds(&scratch.run("informer report -t 1ms").err, "-t cannot filter");
}

fn spans_and_threads_add_up(scratch: &Scratch) {
    build(scratch, "-O2");
    let whole = profile(scratch, "", "wait");
    let under = |filter: &str| json(scratch, &format!("informer report --json {filter}"));
    let last = whole["wall_ns"].as_u64().unwrap() - 100_000_000;
    let (early, late) = (under(&format!("--time ..{last}ns")), under(&format!("--time {last}ns..")));
    for key in ["total_ns", "wait_ns"] {
        let sum = milliseconds(&early["totals"], key) + milliseconds(&late["totals"], key);
        assert!((sum - milliseconds(&whole["totals"], key)).abs() < 0.001, "{key}");
    }
    assert!(milliseconds(&late["totals"], "wait_ns") <= 100.0 && find(&late, "functions", "hog").is_none());
    let keeper = under(&format!("--thread {}", row(&whole, "threads", "keeper")["number"]));
    assert_eq!((rows(&keeper, "threads").len(), total(&keeper, "hog")), (1, total(&whole, "hog")));
    assert_eq!(row(&under("-F contend"), "waits", "contend")["holders"][0]["name"], "spin");
}

fn recordings_merge(scratch: &Scratch) {
    build(scratch, "-O2");
    scratch.succeed(
        "informer profile -o one -- ./service compute && informer profile --rate 500 -o two -- ./service compute",
    );
    scratch.succeed("informer profile -o three -- ./service wait");
    let all = json(scratch, "informer report --json one two three");
    assert_near(total(&all, "heavy"), 600.0);
    assert_near(milliseconds(&all["lines"][0], "self_ns"), 1100.0);
    assert_eq!((&all["functions"][0]["name"], rows(&all, "threads").len() >= 4), (&"spin".into(), true));
    assert!(all["functions"][0]["share"].as_f64() > Some(0.8));
    assert_eq!(row(&all, "waits", "contend")["holders"][0]["name"], "spin");
    assert_holds(&scratch.succeed("informer report one two three"), "futex on big_lock");
    assert_holds(&scratch.succeed("informer report --annotate spin one two"), "the hot line");
    assert_holds(&scratch.run("informer diff --old one one --new two three").err, "are the same run");
    assert_holds(&scratch.run("informer diff --old one three --new two").err, "ran different commands");
}

fn counts_pass_only_filters_of_sources(scratch: &Scratch) {
    build(scratch, "-O2");
    profile(scratch, "--counts", "count");
    assert_eq!(row(&json(scratch, "informer report --json -L service.c"), "functions", "tiny")["calls"], 4_000_000);
    assert_holds(&scratch.run("informer report -N light").err, "The counts of calls are left out");
}
