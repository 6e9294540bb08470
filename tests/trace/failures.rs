//! The target runs to its normal end, whatever goes wrong around it.

use std::os::unix::fs::PermissionsExt;

use libtest_mimic::Trial;

use crate::support::{Scratch, wait_until};
use crate::{assert_holds, calls, compile};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        the_target_outlives_a_killed_informer,
        a_failing_write_stops_only_the_recording,
        recording_stops_at_the_size_limit,
        a_run_that_fails_to_start_keeps_the_old_recording,
        unsound_recordings_are_named,
        a_32_bit_program_runs_untouched,
        what_cannot_be_patched_runs_untouched,
        a_damaged_program_runs_untouched,
        a_program_that_takes_the_gs_register_keeps_it,
        a_program_that_rewrites_itself_finds_its_own_code,
        a_new_process_namespace_is_traced,
        other_tracers_work_inside,
        the_target_inherits_what_it_would_alone,
    ]
}

fn the_target_outlives_a_killed_informer(scratch: &Scratch) {
    compile(scratch, "steady", "");
    for round in 0..8 {
        scratch.succeed("rm -f stop done out informer.data");
        let mut informer = scratch.spawn("exec informer trace -- ./steady > out");
        let size = || scratch.path("informer.data").metadata().map_or(0, |file| file.len());
        // The early rounds kill it while it still patches.
        wait_until("it records", || size() > if round < 6 { 0 } else { 20_000 });
        std::thread::sleep(std::time::Duration::from_millis(12 * round));
        informer.kill().and_then(|()| informer.wait()).unwrap();
        scratch.write("stop", "");
        wait_until("the target is done", || scratch.path("done").exists());
        assert_eq!(scratch.read("out"), "running\n");
    }
    let ran = scratch.run("informer report");
    assert_eq!(ran.status, 0);
    assert_holds(&ran.err, "The recording ends early");
    let report = scratch.report();
    assert!(calls(&report, "step") > 0 && report["complete"] == false && report["lost_events"].is_null());
}

/// A pipe whose reader leaves fails as a full disk does, and needs no privileges.
fn a_failing_write_stops_only_the_recording(scratch: &Scratch) {
    compile(scratch, "steady", "");
    let ran = scratch
        .run("mkfifo disk; { head -c 50000 disk > informer.data; : > stop; } & informer trace -o disk -- ./steady");
    assert_eq!((ran.status, ran.out.as_str()), (0, "running\n"));
    assert_holds(&ran.err, "Recording stopped before the command did: it could not be written");
    assert_eq!(scratch.report()["complete"], false);
}

fn recording_stops_at_the_size_limit(scratch: &Scratch) {
    compile(scratch, "steady", "");
    scratch.write("stop", "");
    assert_holds(&scratch.observe("trace --max-size 100k", "./steady").err, "size limit of 100000 bytes");
    assert!(scratch.path("informer.data").metadata().unwrap().len() <= 100_000);
    let report = scratch.report();
    assert!(report["lost_events"].as_u64().unwrap() > 0 && report["complete"] == false);
    assert!((1..600_000).contains(&calls(&report, "step")));
}

fn a_run_that_fails_to_start_keeps_the_old_recording(scratch: &Scratch) {
    scratch.succeed("informer trace -- true && cp informer.data before && : > plain");
    assert_eq!(scratch.path("informer.data").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for (line, status, message) in [
        ("-- nonesuch", 127, "cannot find the command \"nonesuch\""),
        ("-- ./plain", 126, "Permission denied"),
        ("-o missing/file -- touch ran", 125, "cannot write the recording"),
        ("-o /dev/full -- touch ran", 125, "No space left"),
        ("--max-size lots -- touch ran", 125, "such as 500M"),
    ] {
        let ran = scratch.run(&format!("informer trace {line}"));
        assert_eq!(ran.status, status, "{line}");
        assert_holds(&ran.err, message);
    }
    assert_eq!(scratch.succeed("cmp before informer.data && ls -A"), "before\nbin\ninformer.data\nplain\n");
}

fn unsound_recordings_are_named(scratch: &Scratch) {
    scratch.fetch("tests/trace/recordings/format-1.data");
    let whole = std::fs::read(scratch.path("format-1.data")).unwrap();
    let changed = |place: usize| [&whole[..place], &[whole[place] ^ 8], &whole[place + 1..]].concat();
    for (bytes, status, cause) in [
        (whole[..whole.len() - 9].to_vec(), 0, "cut short"),
        (Vec::new(), 1, "cut short at byte 0"),
        (changed(whole.len() - 9), 1, "fails its checksum"),
        (changed(12), 1, "format version 9"),
        (b"#!/bin/sh\n".to_vec(), 1, "not an informer recording"),
    ] {
        scratch.write("informer.data", bytes);
        for reader in ["informer report", "informer replay"] {
            let ran = scratch.run(reader);
            assert_eq!(ran.status, status, "{cause}");
            assert_holds(&ran.err, cause);
        }
    }
}

fn a_32_bit_program_runs_untouched(scratch: &Scratch) {
    scratch.write("narrow.s", ".globl _start\n_start: mov $1, %eax\n mov $7, %ebx\n int $0x80\n");
    scratch.build("gcc -m32 -nostdlib -static narrow.s -o narrow");
    assert_holds(&scratch.observe("trace", "./narrow").err, "left untouched: it is a 32-bit program");
}

fn what_cannot_be_patched_runs_untouched(scratch: &Scratch) {
    assert_holds(&scratch.observe("trace", "valgrind -q --tool=none echo hello").err, "it holds Valgrind");
    scratch.write("hello.go", "package main\nimport \"os\"\nfunc main() { os.Stdout.WriteString(\"hello\") }\n");
    scratch.build("go build hello.go");
    let ran = scratch.observe("trace", "./hello");
    assert_holds(&ran.err, "left untouched: it holds a Go runtime");
    assert_holds(&ran.out, "hello");
    assert_holds(
        &scratch.observe("trace", "luajit -e 'local n = 0 for i = 1, 1e6 do n = n + i end print(n)'").err,
        "it holds LuaJIT",
    );
}

fn a_damaged_program_runs_untouched(scratch: &Scratch) {
    compile(scratch, "chatty", "");
    // The section table, which the loader never reads, is at the end.
    scratch.build("truncate -s -200 chatty");
    assert_holds(&scratch.observe("trace", "./chatty").err, "left untouched: the ELF file is damaged");
}

fn a_program_that_takes_the_gs_register_keeps_it(scratch: &Scratch) {
    for (options, steps) in [("", 1), ("-DINSTRUCTION", 0)] {
        compile(scratch, "segments", options);
        let ran = scratch.observe("trace", "./segments");
        assert_eq!((ran.status, calls(&scratch.report(), "step")), (0, steps));
        assert_holds(&ran.err, "uses the GS register");
    }
}

fn a_program_that_rewrites_itself_finds_its_own_code(scratch: &Scratch) {
    for (options, how) in [("", "write"), ("-static", "execute"), ("", "proc"), ("", "map")] {
        compile(scratch, "rewriter", options);
        let ran = scratch.observe("trace", &format!("./rewriter {how}"));
        assert_eq!(ran.out, "1 2 5\n3 4 5\n");
        assert_holds(&ran.err, "only until it made its own code writable: second.");
        assert_eq!((&scratch.report()["complete"], calls(&scratch.report(), "third")), (&false.into(), 2));
    }
}

/// There informer's `/proc` is out of reach, so shared memory goes in through a socket.
fn a_new_process_namespace_is_traced(scratch: &Scratch) {
    compile(scratch, "chatty", "");
    assert_eq!(scratch.observe("trace", "unshare --map-root-user --pid --fork --mount-proc ./chatty").status, 0);
    assert_eq!(calls(&scratch.report(), "tick"), 2000);
}

fn other_tracers_work_inside(scratch: &Scratch) {
    compile(scratch, "chatty", "-fsanitize=address");
    for command in ["./chatty", "strace -o /dev/null true", "informer trace -o inner -- true"] {
        let ran = scratch.observe("trace --module chatty", command);
        assert_eq!(ran.status, 0, "{ran:?}");
        assert_holds(&ran.err, "another tracer took it over");
    }
}

fn the_target_inherits_what_it_would_alone(scratch: &Scratch) {
    let look = "sh -c 'env; ls /proc/self/fd; ulimit -a; grep -E \"^(Sig[BI]|Threads)\" /proc/self/status'";
    for setting in ["", "trap '' PIPE CHLD HUP; exec <&-;"] {
        let [alone, traced] =
            ["", "informer trace --"].map(|tool| scratch.succeed(&format!("{setting} exec {tool} {look}")));
        assert_eq!(traced, alone);
    }
}
