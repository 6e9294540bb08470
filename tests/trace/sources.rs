//! Where names and lines come from, and which modules are traced.

use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::{assert_holds, calls, compile, function, rows};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        a_stripped_program_has_the_same_calls,
        debug_files_are_found_by_debuglink_and_build_id,
        the_module_option_chooses,
        a_recording_of_format_1_opens,
        those_of_the_other_tools_open_too,
        a_recording_of_format_2_opens,
        a_recording_of_format_3_opens_and_compares_with_older_ones,
    ]
}

fn a_stripped_program_has_the_same_calls(scratch: &Scratch) {
    scratch.fetch("tests/trace/cases/case.h");
    scratch.fetch("tests/trace/cases/builds.c");
    // The last has no unwind entries either, so only its calls show its functions.
    for options in [
        "-O2",
        "-O2 -static",
        "-O2 -fno-asynchronous-unwind-tables -fno-optimize-sibling-calls -fno-reorder-blocks-and-partition",
    ] {
        scratch.build(&format!("gcc {options} builds.c -o named && strip named -o bare"));
        let [named, bare] = ["./named", "./bare"].map(|program| {
            scratch.observe("trace", program);
            scratch.report()
        });
        for name in ["main", "nothing", "forward", "leaf", "drain", "choose", "descend"] {
            let address = function(&named, name)["address"].as_u64().unwrap();
            assert_eq!(calls(&bare, &format!("bare+{address:#x}")), calls(&named, name), "{name} with {options}");
        }
        let is_cold_part =
            |row: &serde_json::Value| rows(&named, "/functions").iter().all(|known| known["address"] != row["address"]);
        assert_eq!(rows(&bare, "/functions").iter().find(|row| is_cold_part(row)), None, "{options}");
    }
}

fn debug_files_are_found_by_debuglink_and_build_id(scratch: &Scratch) {
    compile(scratch, "chatty", "-Wl,--build-id=0xabcdef0123");
    scratch.build(
        "objcopy --only-keep-debug --compress-debug-sections chatty chatty.debug && strip chatty && cp chatty by_id
        objcopy --add-gnu-debuglink=chatty.debug chatty && mkdir -p store/.build-id/ab
        cp chatty.debug store/.build-id/ab/cdef0123.debug",
    );
    for (options, program) in [("", "./chatty"), ("--debug-dir store", "./by_id")] {
        scratch.observe(&format!("trace {options}"), program);
        scratch.succeed("mkdir -p away && mv informer.data away");
        let report = serde_json::from_str(&scratch.succeed("cd away && informer report --json")).unwrap();
        let tick = function(&report, "tick");
        assert!(tick["file"].as_str().unwrap().ends_with("/chatty.c") && tick["line"] == 8, "{tick}");
    }
    scratch.build("echo stale >> chatty.debug");
    scratch.observe("trace", "./chatty");
    assert_eq!(calls(&scratch.report(), "tick"), 0, "a debug file with the wrong checksum was used");
}

fn the_module_option_chooses(scratch: &Scratch) {
    compile(scratch, "chatty", "");
    let ran = scratch.observe("trace --module 'libc.*' --module nonesuch", "./chatty");
    assert_holds(&ran.err, "--module nonesuch matches none of the modules: chatty, ");
    let report = scratch.report();
    assert_eq!([calls(&report, "usleep"), calls(&report, "main")], [1, 0]);
    assert_eq!(function(&report, "usleep")["module"], "libc.so.6");
}

/// It was made from `programs/chatty.c`, which is not here to be looked at.
fn a_recording_of_format_1_opens(scratch: &Scratch) {
    scratch.fetch("tests/trace/recordings/format-1.data");
    scratch.succeed("cp format-1.data informer.data");
    let report = scratch.report();
    assert_eq!(
        (calls(&report, "tick"), &report["complete"], &report["processes"][0]["exit"]),
        (2000, &true.into(), &0.into())
    );
    let replay = scratch.succeed("informer replay");
    ["stdout: one 2 three", "pair() ×1,000 {", "chatty.c:9"].iter().for_each(|part| assert_holds(&replay, part));
}

/// They were made from `examples/shop.c`.
fn those_of_the_other_tools_open_too(scratch: &Scratch) {
    let [heap, time, _] = ["heap", "time", "values"].map(|kind| {
        scratch.fetch(format!("tests/trace/recordings/format-1-{kind}.data"));
        scratch.succeed(&format!("cp format-1-{kind}.data informer.data"));
        scratch.report()
    });
    assert_eq!([&heap["heap"]["allocations"], &heap["heap"]["lost_bytes"]], [1002, 64_000]);
    assert_eq!([&time["processes"][0]["exit"], &time["processes"][1]["exit"]], [3, 0]);
    let replay = scratch.succeed("informer replay");
    ["price(id=999) {", "} price = 8"].iter().for_each(|part| assert_holds(&replay, part));
}

/// They were made from a shell that runs a 32-bit program and then `programs/crasher.c`.
fn a_recording_of_format_2_opens(scratch: &Scratch) {
    for kind in ["trace", "heap"] {
        scratch.fetch(format!("tests/trace/recordings/format-2-{kind}.data"));
        scratch.succeed(&format!("cp format-2-{kind}.data informer.data"));
        let report = scratch.report();
        assert_eq!(calls(&report, "store"), u64::from(kind == "trace"));
        assert_eq!((&report["complete"], &report["gaps"][0]["kind"]), (&false.into(), &"process".into()));
        let crash = &report["crashes"][0];
        assert_eq!((&crash["fault_address"], &crash["frames"][0]["name"]), (&0x123.into(), &"inlined".into()));
    }
}

/// They were made from `examples/shop.c`.
fn a_recording_of_format_3_opens_and_compares_with_older_ones(scratch: &Scratch) {
    let [trace, heap, time] = [("trace", "1"), ("heap", "2-heap"), ("time", "1-time")].map(|(tool, older)| {
        [&format!("3-{tool}"), older]
            .iter()
            .for_each(|name| scratch.fetch(format!("tests/trace/recordings/format-{name}.data")));
        scratch.succeed(&format!(
            "cp format-3-{tool}.data informer.data && informer diff format-{older}.data informer.data"
        ));
        scratch.report()
    });
    assert_eq!([&trace["tool"], &heap["tool"], &time["tool"]], ["trace", "heap", "time"]);
    assert_eq!(calls(&trace, "price"), 1000);
    assert_eq!([&heap["heap"]["allocations"], &heap["heap"]["lost_bytes"]], [1002, 64_000]);
    assert_eq!([&heap["heap"]["growth_bytes"], &heap["heap"]["holders"][0]["bytes"]], [68_096, 4096]);
    assert_eq!(time["processes"][0]["exit"], 0);
}
