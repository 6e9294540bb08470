//! Callers and callees, the merged tree, durations, and the jumps of `replay`.

use libtest_mimic::Trial;
use serde_json::Value;

use crate::support::Scratch;
use crate::{assert_holds, compile, function, report, rows, tree};

pub fn trials() -> Vec<Trial> {
    crate::trials![the_views_of_report_agree_with_the_calls, replay_jumps_to_a_call_and_to_a_line]
}

fn figure(row: &Value, key: &str) -> u64 {
    row[key].as_u64().unwrap()
}

fn the_views_of_report_agree_with_the_calls(scratch: &Scratch) {
    compile(scratch, "gcc -O2 -g", "layers.c");
    scratch.succeed("informer trace -- ./program");

    let report_of_twig = report(scratch, "--callers twig");
    let twig = &rows(&report_of_twig, "/neighbours")[0];
    let counts = |list| {
        let mut counts: Vec<_> =
            rows(twig, list).iter().map(|it| (it["name"].as_str().unwrap(), figure(it, "calls"))).collect();
        counts.sort_unstable();
        counts
    };
    assert_eq!(counts("/callers"), [("descend", 1), ("jumper", 1), ("parse", 1), ("request", 10), ("worker", 1)]);
    assert_eq!(counts("/callees"), [("leaf", 14)]);
    let from_callers: u64 = rows(twig, "/callers").iter().map(|caller| figure(caller, "total_ns")).sum();
    assert_eq!(from_callers, figure(function(&report_of_twig, "twig"), "total_ns"));
    let recursive = report(scratch, "--callers descend");
    assert_eq!(recursive["neighbours"][0]["total_ns"], function(&recursive, "descend")["total_ns"]);
    assert_holds(&scratch.succeed("informer report --callers twig"), "  called by request  layers.c:");

    let merged = report(scratch, "--call-tree -F request");
    let nodes = rows(&merged, "/tree")
        .iter()
        .map(|it| (figure(it, "depth"), it["name"].as_str().unwrap(), figure(it, "calls")));
    assert_eq!(
        nodes.collect::<Vec<_>>(),
        [(0, "request", 10), (1, "nap", 10), (2, "leaf", 10), (1, "twig", 10), (2, "leaf", 10)]
    );
    assert_eq!(merged["tree"][0]["total_ns"], function(&merged, "request")["total_ns"]);
    let longest = scratch.succeed("informer report --call-tree --top 4");
    let names: Vec<_> = longest.lines().skip(1).take(4).map(|line| line.split_whitespace().nth(5).unwrap()).collect();
    assert_eq!(names, ["_start", "main", "request", "nap"]);

    // Each call's duration, from the times of its two lines.
    let replay = scratch.succeed("informer replay --timestamps --no-fold -F nap");
    let lines = replay.lines().skip(1).filter(|line| line.contains("nap"));
    let times: Vec<u64> =
        lines.map(|line| line.split_whitespace().next().unwrap().replace('.', "").parse().unwrap()).collect();
    let mut durations: Vec<_> = times.chunks(2).map(|ends| ends[1] - ends[0]).collect();
    durations.sort_unstable();
    let spread = ["median_ns", "p99_ns", "max_ns"].map(|key| figure(function(&merged, "nap"), key));
    assert_eq!(spread, [durations[4], durations[9], durations[9]]);
}

fn replay_jumps_to_a_call_and_to_a_line(scratch: &Scratch) {
    compile(scratch, "gcc -O2 -g", "layers.c");
    scratch.succeed("informer trace --args request -- ./program");
    let slowest = "main() {\n  request(round=7) {\n    nap() {\n      leaf()\n    } nap\n";
    assert_eq!(tree(scratch, "-F main --slowest nap"), slowest);
    let around = "\
main() {
  request(round=4) {
    nap() {
      ⋮
      leaf()
    } nap
    stdout: request 4
  } request
  request(round=5) {
";
    assert_eq!(tree(scratch, "-F main --around 'request [4]$' -C 2"), around);
    assert_holds(&scratch.run("informer replay --slowest nop").err, "Did you mean nap");
    assert_holds(&scratch.run("informer replay --around timeout").err, "matches no line of output");
    assert_holds(&scratch.run("informer replay --around '*request'").err, "is no regular expression");
}
