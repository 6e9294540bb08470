//! A program that goes on: what grows in it, who holds that, and scans while it runs.

use std::process::Child;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::support::{Scratch, wait_until};
use crate::{assert_in_order, heap_of, row};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        a_run_is_read_and_scanned_while_it_goes_on,
        after_an_attach_a_full_cache_is_no_grower,
        the_table_keeps_below_the_programs_output,
        allocations_are_charged_to_the_users_code,
    ]
}

fn build(scratch: &Scratch) {
    scratch.fetch("tests/heap/programs/service.c");
    scratch.build("cc -g -O2 -fno-builtin -Wall -Werror service.c -o service");
}

/// A hundred requests take at least 50 ms.
pub fn serve(scratch: &Scratch, hundreds: usize) {
    let before = scratch.read("served").len();
    wait_until("it has served", || scratch.read("served").len() > before + hundreds);
}

pub fn send(child: &Child, signal: i32) {
    // SAFETY: the process is the test's own child.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

/// Starts a service, attaches for 2,000 requests and `then`, and ends both.
pub fn record_attached(scratch: &Scratch, command: &str, then: impl FnOnce(&Child)) {
    let mut service = scratch.spawn(&format!("exec {command}"));
    serve(scratch, 1);
    let mut informer = scratch.spawn(&format!("exec informer heap -p {} 2>messages", service.id()));
    wait_until("it has attached", || scratch.read("messages").contains("Attached"));
    serve(scratch, 20);
    then(&informer);
    send(&informer, libc::SIGINT);
    assert!(informer.wait().unwrap().success());
    scratch.write("stop", "");
    assert!(service.wait().unwrap().success());
}

/// Has the service lose 6,000 bytes, and informer scan it.
fn lose_and_scan(scratch: &Scratch, informer: &Child) -> Value {
    scratch.write("lose", "");
    serve(scratch, 1);
    send(informer, libc::SIGUSR1);
    wait_until("it has scanned", || scratch.read("messages").contains("lost by lose"));
    let heap = heap_of(scratch, "");
    assert_eq!(row(&heap, "functions", "lose")["lost_bytes"], 6000);
    heap
}

fn trend<'a>(heap: &'a Value, name: &str) -> &'a Value {
    &row(heap, "growth", name)["trend"]
}

#[track_caller]
fn assert_rows_are_held_through_sessions(heap: &Value) {
    let holder = row(heap, "holders", "parse_row");
    assert_eq!([&holder["root"], &holder["through"][0]["name"]], ["sessions", "add_session"], "{holder}");
}

fn a_run_is_read_and_scanned_while_it_goes_on(scratch: &Scratch) {
    build(scratch);
    let mut informer = scratch.spawn("exec informer heap --live -- ./service 2>messages");
    serve(scratch, 30);
    wait_until("the table has the grower", || scratch.read("messages").contains("steady  parse_row  service.c:"));
    let ran = scratch.run("informer report");
    assert_in_order(&ran.out, &["steady at", "from parse_row  service.c:", "under add_session ← main", "Send SIGUSR1"]);
    assert_in_order(&ran.err, &["informer is still recording"]);
    assert!(ran.status == 0 && heap_of(scratch, "")["lost_bytes"].is_null());

    let heap = lose_and_scan(scratch, &informer);
    assert_eq!(heap["lost_bytes"], 6000);
    assert_rows_are_held_through_sessions(&heap);
    assert_eq!([trend(&heap, "parse_row"), trend(&heap, "render")], ["steady", "churn"]);
    assert!(heap["growth"].as_array().unwrap().iter().all(|it| it["name"] != "main" || it["trend"] == "filled"));
    assert_eq!(
        [&row(&heap, "holders", "cache_page")["root"], &row(&heap, "holders", "render")["root_kind"]],
        ["pages", "thread_local"]
    );

    let resident = heap["resident"].as_array().unwrap().last().unwrap();
    let megabytes = |key: &str| resident[key].as_f64().unwrap() / 1e6;
    let is_right = (40.0..70.0).contains(&megabytes("heap_bytes"))
        && (60.0..68.0).contains(&megabytes("not_resident_bytes"))
        && (4.1..7.0).contains(&megabytes("mapped_bytes"))
        && (0.001..0.5).contains(&megabytes("stack_bytes"))
        && (0.5..5.0).contains(&megabytes("file_bytes"))
        && megabytes("free_bytes") < 6.0;
    assert!(is_right, "{resident}");

    scratch.write("stop", "");
    assert!(informer.wait().unwrap().success());
    assert_in_order(
        &scratch.read("messages"),
        &["Heap", "from parse_row", "held through sessions → add_session", "6.00 kB lost"],
    );
}

fn after_an_attach_a_full_cache_is_no_grower(scratch: &Scratch) {
    build(scratch);
    record_attached(scratch, "./service", |informer| {
        assert_rows_are_held_through_sessions(&lose_and_scan(scratch, informer))
    });

    let heap = heap_of(scratch, "");
    assert_eq!(
        [&heap["growth"][0]["name"], trend(&heap, "parse_row"), trend(&heap, "cache_page")],
        ["parse_row", "steady", "replacing"]
    );
    assert_eq!(trend(&heap, "add_session"), "steady");
    // The scan at a detach has a limit of time.
    let is_too_slow = crate::support::is_emulated() && scratch.read("messages").contains("too large to be held still");
    assert_eq!(heap["lost_bytes"], if is_too_slow { Value::Null } else { json!(6000) });
    let summary = scratch.read("messages").rsplit_once("Heap").unwrap().1.to_owned();
    assert_in_order(&summary, &["replace older blocks", "from parse_row", "held through sessions → add_session"]);
    assert!(!summary.contains("from cache_page"), "{summary}");
}

fn the_table_keeps_below_the_programs_output(scratch: &Scratch) {
    build(scratch);
    let line = "stty rows 40 cols 60; informer heap --live -- ./service";
    let mut terminal =
        scratch.spawn(&format!("exec env TERM=xterm NO_COLOR=1 script -qfec '{line}' screen >/dev/null"));
    wait_until("it has drawn twice", || scratch.read("screen").matches("trend  from").count() >= 2);
    scratch.write("stop", "");
    assert!(terminal.wait().unwrap().success());
    // Lines 1 to 27 scroll, the table is cut to the width, and at the end the whole screen scrolls again.
    assert_in_order(
        &scratch.read("screen"),
        &["\x1b[1;27r", "\x1b[29;1HAfter ", "…\x1b[", "\x1b[29;1HAfter ", "\x1b[r", "Heap"],
    );
}

fn allocations_are_charged_to_the_users_code(scratch: &Scratch) {
    scratch.fetch("examples/server.cpp");
    scratch.write("rows.rs", "#[inline(never)]\nfn load() -> Vec<String> {\n    (0..9000).map(|row| row.to_string()).collect()\n}\nfn main() { assert_eq!(load().len(), 9000); }");
    scratch.write("map.rs", "#[inline(never)]\nfn index() -> std::collections::HashMap<u64, u64> {\n    (0..9000).zip(0..).collect()\n}\nfn main() { assert_eq!(index().len(), 9000); }");
    scratch
        .build("rustc -g map.rs && c++ -g -O2 server.cpp -o fast && c++ -g server.cpp -o plain && rustc -g -O rows.rs");
    for (command, first) in [
        ("./fast 50", "cache_page  server.cpp:22"),
        ("./plain 50", "cache_page  server.cpp:22"),
        ("./rows", "rows::load  rows.rs:3"),
        ("./map", "map::index  map.rs:3"),
    ] {
        assert_in_order(&scratch.observe("heap", command).err, &[&format!("held by {first}")]);
        let tables = scratch.succeed("informer report --show lines,functions");
        assert!(
            tables.lines().nth(2).unwrap().contains(first) && !tables.contains("std::") && !tables.contains("alloc::"),
            "{tables}"
        );
        let all = scratch.succeed("informer report --show lines --all-frames");
        assert!(all.contains("std::") || all.contains("alloc::"), "{all}");
    }
}
