//! `informer diff`

use libtest_mimic::Trial;
use serde_json::json;

use crate::samples::{assert_has, build, json, named, sum};
use crate::support::Scratch;

pub fn trials() -> Vec<Trial> {
    crate::trials![
        ranks_calls_across_builds,
        ranks_memory_and_processes,
        thresholds_set_the_status,
        a_slip_does_not_pass,
        what_one_run_could_not_see_is_unknown,
        other_options_do_not_pass,
    ]
}

fn record_both(scratch: &Scratch, tool: &str) {
    build(scratch);
    // Another name and other addresses.
    scratch.build("cc -O2 -g -pthread -no-pie -falign-functions=128 sample.c -o rebuilt");
    scratch.succeed(&format!("informer {tool} -o old -- ./sample 10 && informer {tool} -o new -- ./rebuilt 100"));
}

/// The rows under a heading, with single spaces.
fn table(text: &str, heading: &str) -> Vec<String> {
    let rows = text.lines().skip_while(|line| !(line.contains(" change ") && line.ends_with(heading))).skip(1);
    rows.take_while(|line| !line.is_empty()).map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn ranks_calls_across_builds(scratch: &Scratch) {
    record_both(scratch, "trace");
    let shown = scratch.succeed("informer diff old new -F main -F worker");
    assert_eq!(table(&shown, "  calls"), ["11 101 +90 +818.2% churn", "1 10 +9 ×10 leak"]);
    assert_has(&scratch.succeed("informer diff old old"), "No function has changed in calls.");

    let diff = json(scratch, "informer diff --json old new");
    for side in ["old", "new"] {
        let functions = &json(scratch, &format!("informer report --json {side}"))["functions"];
        assert_eq!(diff["totals"]["total_ns"][side], sum(functions, "self_ns"));
        for key in ["calls", "total_ns", "self_ns"] {
            assert_eq!(named(&diff["functions"], "fibonacci")[key][side], named(functions, "fibonacci")[key]);
        }
    }
    assert_eq!(json(scratch, "cat old | informer diff --json /dev/stdin new")["totals"], diff["totals"]);
}

fn ranks_memory_and_processes(scratch: &Scratch) {
    record_both(scratch, "heap");
    let shown = scratch.succeed("informer diff new old");
    assert_eq!(table(&shown, "own bytes leaked")[0], "50.0 kB 5.00 kB -45.0 kB -90.0% -45.0 kB leak");
    assert_eq!(table(&shown, "own bytes leaked").iter().position(|row| row.ends_with(" B 0 -45.0 kB main")), Some(1));
    assert!(!shown.contains("bytes gained"), "it would repeat what has leaked: {shown}");
    assert_eq!(table(&shown, "own allocations")[0], "101 11 -90 -89.1% -90 churn");

    scratch.succeed("informer time -o old -- sh -c 'ls; env; :' && informer time -o new -- sh -c 'ls; ls; ls; id; :'");
    let shown = scratch.succeed("informer diff old new");
    assert_eq!(table(&shown, "programs run"), ["1 3 +2 +200.0% ls", "1 0 -1 gone env", "0 1 +1 new id"]);
    assert_eq!(json(scratch, "informer diff --json old new")["totals"]["processes"], json!({ "old": 3, "new": 5 }));
}

fn thresholds_set_the_status(scratch: &Scratch) {
    record_both(scratch, "heap");
    for (options, status) in [
        ("old new", 0),
        ("old new --threshold 10%", 2),
        ("new old --threshold 0", 0),
        ("old old --threshold 0%", 0),
        ("old new --threshold allocations=99", 0),
        ("old new --threshold allocations=98", 2),
        ("old new --threshold leaked=45kB --threshold processes=0", 0),
        ("old new --threshold leaked=44999", 2),
        ("old new --threshold 1MB", 0),
        ("old new --threshold wall=1h", 0),
        ("old new --threshold 0 --function worker", 0),
        ("old new --threshold 900% --function 'le*'", 0),
        ("old new --threshold 899% --function 'le*'", 2),
    ] {
        assert_eq!(scratch.run(&format!("informer diff {options}")).status, status, "{options}");
    }
    let failed = scratch.run("informer diff old new -m leaked --threshold 50% --function leak | head -c1");
    assert_eq!(
        failed.err,
        "informer: leaked in leak grew from 5.00 kB to 50.0 kB (+45.0 kB, ×10), beyond the threshold of 50%\n"
    );
}

fn a_slip_does_not_pass(scratch: &Scratch) {
    record_both(scratch, "trace");
    scratch.succeed("informer time -o timed -- true && head -c -5 old > cut");
    for (options, message) in [
        ("old timed", "\"old\" was made by `trace`, but \"timed\" was made by `time`"),
        ("old new --threshold 1MB", "1.00 MB is no limit for time or calls"),
        ("old new --threshold peak=1%", "Choose one of: time, calls, net, wall, rss, processes."),
        ("old new --threshold 0.5", "give a limit such as 10%"),
        ("old new --threshold nan%", "give a limit such as 10%"),
        ("old new --threshold 1% --function lek", "nothing in either recording is named \"lek\""),
        ("new cut --threshold calls=1%", "the thresholds cannot pass"),
        ("new cut --threshold wall=1%", "a threshold is on wall, which is not known"),
    ] {
        let ran = scratch.run(&format!("informer diff {options}"));
        assert_eq!(ran.status, 1, "{options}");
        assert_has(&ran.err, message);
    }
    scratch.succeed("informer diff --processes old timed");
}

fn what_one_run_could_not_see_is_unknown(scratch: &Scratch) {
    build(scratch);
    scratch.build("strip sample -o stripped");
    scratch.succeed(
        "informer trace -o whole -- ./sample 10 && informer trace -o stripped.data -- ./stripped 10 &&
         informer trace -o narrow --module 'libm.so*' -- ./sample 10",
    );
    for (options, status) in [
        ("whole stripped.data --threshold calls=0", 0),
        ("whole stripped.data --threshold calls=0 --function churn", 1),
        ("whole narrow --threshold calls=0", 1),
        ("whole narrow --threshold time=1h", 1),
        ("whole narrow --threshold calls=0 --function churn", 1),
    ] {
        let ran = scratch.run(&format!("informer diff {options}"));
        assert_eq!((ran.status, ran.err.contains("cannot pass")), (status, status == 1), "{options}: {}", ran.err);
    }
}

fn other_options_do_not_pass(scratch: &Scratch) {
    build(scratch);
    for (tool, option, named) in [
        ("heap", "--sample 1G", "--sample 1000000000"),
        ("heap", "--pool fibonacci,odd", "--pool fibonacci,odd"),
        ("time", "--let-go sample", "--let-go sample"),
        ("trace", "--libcalls", "--libcalls"),
    ] {
        scratch.succeed(&format!(
            "informer {tool} -o plain -- env ./sample && informer {tool} {option} -o other -- env ./sample"
        ));
        for pair in ["plain other", "other plain"] {
            let ran = scratch.run(&format!("informer diff {pair} --threshold 1000%"));
            assert_eq!(ran.status, 1, "{option}: {}", ran.err);
            assert_has(&ran.err, &format!("with {named}"));
        }
        scratch.succeed("informer diff other other --threshold 0");
    }
    assert_has(&scratch.succeed("informer diff -m calls --top 999 plain other | grep usleep"), "?");

    scratch.succeed("informer heap -o plain -- ./sample && informer heap --sample 1T -o other -- ./sample");
    assert_eq!(
        table(&scratch.succeed("informer diff plain other --function churn"), "own allocations"),
        ["11 ≈0 ≈-11 ? ≈-11 churn"]
    );
}
