//! The options of `heap`, and what it and `report` print.

use libtest_mimic::Trial;

use crate::assert_in_order;
use crate::cases::build;
use crate::support::{Scratch, wait_until};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        agrees_with_memcheck,
        fails_on_lost_memory_unless_suppressed,
        logs_each_call,
        shows_each_view,
        shows_bad_frees,
        says_when_there_is_no_allocator,
        refuses_bad_options,
        program_outlives_informer,
    ]
}

fn agrees_with_memcheck(scratch: &Scratch) {
    scratch.fetch("benches/workloads/orders.sql");
    scratch.write("few.sql", scratch.read("orders.sql").replace("200000", "3000"));
    let command = "sqlite3 :memory: '.read few.sql'";
    scratch.observe("heap", command);
    let memcheck = scratch.run(&format!("valgrind --undef-value-errors=no --run-libc-freeres=no {command}")).err;
    let heap = &scratch.report()["heap"];
    let (allocations, bytes) =
        (format!("usage: {} allocs", heap["allocations"]), format!("frees {} bytes", heap["bytes"]));
    assert_in_order(
        &memcheck.replace(',', ""),
        &[&format!("at exit: {} bytes", heap["leaked_bytes"]), &allocations, &bytes],
    );
    assert_eq!([&heap["cut_short_allocations"], &heap["unknown_frees"], &heap["lost_bytes"]], [0, 0, 0]);
}

fn fails_on_lost_memory_unless_suppressed(scratch: &Scratch) {
    build(scratch, "reachability.c");
    let failed = scratch.run("informer heap --fail-on-leak -- ./dynamic");
    assert_eq!(failed.status, 23);
    assert_in_order(&failed.err, &["Lost", "400 B in 10 blocks", "drop_blocks  reachability.c:", "main"]);

    scratch.write("some", "leak:drop_blocks\n");
    assert_eq!(scratch.run("informer heap --fail-on-leak --suppressions some -- ./dynamic").status, 23);
    // The ring's other member is reached from the suppressed one.
    scratch.write("all", "\u{feff}# Known.\r\n\r\n  leak:^drop_b*s$ \r\nleak:ring_head");
    scratch.succeed("informer heap --fail-on-leak --suppressions all -- ./dynamic");
    let heap = &scratch.report()["heap"];
    assert_eq!([&heap["lost_bytes"], &heap["suppressed_bytes"]], [0, 464]);
    assert_eq!(scratch.run("informer heap --fail-on-leak -- sh -c './dynamic; exit 3'").status, 3);
}

fn logs_each_call(scratch: &Scratch) {
    build(scratch, "functions.c");
    let log = scratch.observe("heap --log", "./dynamic").err;
    let block = log.strip_prefix("malloc(1000) -> ").unwrap_or_else(|| panic!("{log}")).split(' ').next().unwrap();
    assert_in_order(
        &log,
        &["in by_malloc at ", "functions.c:", "\ncalloc(20, 100) -> 0x", "\nrealloc(0x0, 3000) -> 0x"],
    );
    assert_in_order(&log, &[&format!("\nrealloc({block}, 9223372036854775807) -> 0x0  in failures"), "\nfree(0x"]);
    assert_eq!(log.matches("(6400").count() + log.matches(", 6400)").count(), 1);
}

fn shows_each_view(scratch: &Scratch) {
    build(scratch, "totals.c");
    let summary = scratch.observe("heap", "./dynamic").err;
    assert_in_order(
        &summary,
        &["109 kB in 1,011 allocations, 2 of them temporary", "100 kB  held by churn", "5.00 kB in 10 blocks"],
    );
    let show = |options: &str| scratch.succeed(&format!("informer report {options}"));
    assert_in_order(
        &show(""),
        &["Heap", "Functions by", "Stacks by", "Leaks", "Allocations by size", "over time", "100 kB  █"],
    );
    assert_in_order(&show("--show functions --sort leaked --top 2"), &["5.00 kB", "keep_one", "more"]);
    assert_in_order(
        &show("--show leaks"),
        &["5.00 kB still reachable", "keep_one  totals.c:", "(inlined)", "keep  totals.c:", "main"],
    );
    assert_in_order(
        &show("--show top-down --sort bytes"),
        &["_start", "main", "91.7%", "churn", "keep ", "keep_one", "brief"],
    );
    assert_in_order(&show("--show bottom-up --sort leaked"), &["100.0%", "keep_one", "keep ", "main", "_start"]);
    assert_in_order(&show("--show sizes"), &["128 B", "1,000", "512 B", "10", "4,096 B", "1"]);

    scratch.succeed("informer heap --sample 1K -- ./dynamic");
    assert_in_order(&show(""), &["Heap (estimates)", "about", "Functions by", "(estimates)"]);
}

fn shows_bad_frees(scratch: &Scratch) {
    build(scratch, "pools.c");
    let summary = scratch.observe("heap --pool take:2,give_back:2 --pool absent,give", "./pools").err;
    assert_in_order(
        &summary,
        &["no module has a function absent", "double free by twice  pools.c:", "of a block from twice"],
    );
    assert_in_order(&summary, &["unknown free by stranger"]);
}

fn says_when_there_is_no_allocator(scratch: &Scratch) {
    build(scratch, "totals.c");
    scratch.build("strip static");
    assert_in_order(&scratch.observe("heap", "./static").err, &["No allocator was found in static"]);
    assert!(scratch.report()["heap"]["allocations"].is_null());
    assert_in_order(&scratch.succeed("informer report"), &["not measured"]);
    assert_eq!(scratch.run("informer heap --fail-on-leak -- ./static").status, 125);
}

fn refuses_bad_options(scratch: &Scratch) {
    scratch.write("races", "leak:fine\nrace:other\n");
    for (options, message) in [
        ("--sample 0", "from 1 byte"),
        ("--sample 1K --fail-on-leak", "cannot be used with"),
        ("--pool only_one", "name two functions"),
        ("--pool a:7,b", "name two functions"),
        ("--suppressions races", "line 2"),
        ("--suppressions absent", "No such file"),
    ] {
        let ran = scratch.run(&format!("informer heap {options} -- echo started"));
        assert_eq!((ran.status, &*ran.out), (125, ""), "{options}");
        assert_in_order(&ran.err, &[message]);
    }
}

fn program_outlives_informer(scratch: &Scratch) {
    let script =
        "echo >started; while [ ! -e go ]; do :; done; for i in $(seq 20000); do x=$i; done; echo $x >finished";
    let mut informer = scratch.spawn(&format!("exec informer heap -- bash -c '{script}'"));
    wait_until("it has started", || scratch.path("started").exists());
    informer.kill().and_then(|()| informer.wait()).unwrap();
    scratch.write("go", "");
    wait_until("it has finished", || scratch.read("finished") == "20000\n");
}
