//! What `--fail-on-leak` says: of whom, and when it cannot know.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::support::{Scratch, wait_until};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        scans_before_an_exec,
        sees_one_block_lost_just_before_an_exec,
        scans_only_what_is_touched,
        doubts_an_installed_program_if_none_is_judged,
        doubts_a_shell_that_outlives_the_command,
        does_not_judge_an_interpreter,
        excuses_a_library,
        scans_when_it_lets_go,
        scans_a_thread_inside_realloc,
        judges_the_users_programs,
        judges_an_installed_command,
        judges_the_users_library_in_an_installed_program,
        does_not_pass_on_what_it_has_not_seen,
        does_not_pass_a_process_that_forbids_the_clock,
        finds_lost_memory_in_an_attached_process,
        keeps_its_figures_when_killed,
    ]
    .into_iter()
    .map(crate::support::where_the_clock_can_be_forbidden)
    .collect()
}

fn build(scratch: &Scratch) {
    scratch.fetch("tests/heap/cases/case.h");
    scratch.fetch("tests/heap/programs/leaker.c");
    scratch.build("cc -g -O1 -pthread leaker.c -o leaker");
}

/// Gives what informer has said.
#[track_caller]
fn assert_status(scratch: &Scratch, arguments: &str, status: i32) -> String {
    let ran = scratch.run(&format!("informer heap --fail-on-leak {arguments}"));
    assert_eq!(ran.status, status, "{arguments}: {}", ran.err);
    ran.err
}

/// A stale pointer may hide the last of the 100 blocks.
#[track_caller]
fn assert_has_lost(report: &Value) {
    let lost = report["heap"]["judged_lost_bytes"].as_u64();
    assert!(lost.is_some_and(|lost| (99_000..=100_000).contains(&lost)), "{lost:?} {}", report["gaps"]);
}

fn scans_before_an_exec(scratch: &Scratch) {
    build(scratch);
    for command in
        ["./leaker lose exec", "./leaker child lose exec", "./leaker fail-exec lose", "env A=b ./leaker lose"]
    {
        assert_status(scratch, &format!("-- {command}"), 23);
        assert_has_lost(&scratch.report());
        assert!(scratch.report()["heap"]["lost_bytes"].is_u64(), "{command}");
    }
    assert_status(scratch, "-- ./leaker keep child keep exec", 0);
    assert_status(scratch, "-- ./leaker keep child lose-one-and-quit", 23);
    assert_status(scratch, "-- ./leaker keep fail-exec drop exec", 23);
}

fn sees_one_block_lost_just_before_an_exec(scratch: &Scratch) {
    scratch.fetch("tests/heap/cases/case.h");
    scratch.fetch("tests/heap/programs/executes.c");
    scratch.build("printf 'exit 0' >plain && chmod +x plain");
    for flags in ["-O0", "-O2", "-O2 -static"] {
        scratch.build(&format!("cc {flags} executes.c -o executes"));
        for way in ["l", "e", "p", "v", "P"] {
            assert_status(scratch, &format!("-- ./executes {way} lose"), 23);
            assert_status(scratch, &format!("-- ./executes {way}"), 0);
        }
        assert_status(scratch, "-- ./executes script", 0);
    }
}

fn scans_only_what_is_touched(scratch: &Scratch) {
    scratch.write(
        "sparse.c",
        "#include <stdlib.h>\n#include <sys/mman.h>\nint main(void) { for (int i = 0; i < 32; i++) { \
         void **far = mmap(0, 1L << 40, 3 * (i % 2), MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0); \
         if (far != MAP_FAILED && i == 1) far[1L << 36] = malloc(9); } }",
    );
    scratch.build("cc sparse.c -o sparse");
    assert_status(scratch, "-- ./sparse", 0);
}

fn doubts_an_installed_program_if_none_is_judged(scratch: &Scratch) {
    build(scratch);
    install(scratch, "leaker");
    let command = "-- sh -c 'tools/bin/leaker lose; true'";
    assert!(assert_status(scratch, command, 125).contains("name it with --judge"));
    assert_status(scratch, &format!("--judge leaker {command}"), 23);
    assert_status(scratch, &format!("--no-judge leaker {command}"), 0);
    assert_status(scratch, "-- sh -c 'tools/bin/leaker keep; ls | sort; cc -c leaker.c'", 0);
}

fn doubts_a_shell_that_outlives_the_command(scratch: &Scratch) {
    build(scratch);
    scratch.build("mkfifo never");
    let command = "-- sh -c './leaker; (read line <never; ./leaker lose) >/dev/null 2>&1 & exit 0'";
    for options in ["", "--judge leaker"] {
        let ran = scratch.run(&format!("informer heap --fail-on-leak {options} {command}; s=$?; echo >never; exit $s"));
        assert!(ran.status == 125 && ran.err.contains("--wait"), "{}", ran.err);
    }
}

fn does_not_judge_an_interpreter(scratch: &Scratch) {
    build(scratch);
    install(scratch, "leaker");
    scratch.build("echo '#!tools/bin/leaker lose' >script && echo '#!/usr/bin/env -S tools/bin/leaker lose' >by-env");
    scratch.build("chmod +x script by-env && echo 'int x;' | cc -shared -xc - -o clean.so");
    for command in ["./script", "./by-env"] {
        assert!(assert_status(scratch, &format!("-- {command}"), 125).contains("No program was judged"));
    }
    assert_status(scratch, "-- env LD_PRELOAD=./clean.so tools/bin/leaker lose", 0);
}

fn excuses_a_library(scratch: &Scratch) {
    scratch.write(
        "l.c",
        "#include <string.h>\nvoid lose(void (*back)(void)) { for (int i = 0; i < 9; i++) strdup(\"a\"); if (back) back(); }",
    );
    scratch.write(
        "m.c",
        "#include <stdlib.h>\nvoid lose(void (*)(void));\nvoid back(void) { for (int i = 0; i < 9; i++) malloc(9); }\n\
         int main(int count, char **words) { lose(count > 1 ? back : 0); }",
    );
    scratch.build("cc -w -fno-builtin -shared -fPIC l.c -o libl.so && cc -w m.c ./libl.so -o m");
    assert_status(scratch, "-- ./m", 23);
    assert_status(scratch, "--no-judge libl.so -- ./m", 0);
    assert_status(scratch, "--no-judge libl.so -- ./m back", 23);
}

fn scans_when_it_lets_go(scratch: &Scratch) {
    build(scratch);
    assert_status(scratch, "-- ./leaker daemon lose linger", 23);
    assert_eq!(scratch.report()["heap"]["unscanned_bytes"], 0);
    assert!(assert_status(scratch, "-- ./leaker daemon keep linger", 125).contains("--wait"));
    assert_status(scratch, "--duration 3s -- ./leaker lose linger", 23);
    assert_has_lost(&scratch.report());
    assert_status(scratch, "--duration 3s -- ./leaker keep linger", 0);
}

fn scans_a_thread_inside_realloc(scratch: &Scratch) {
    build(scratch);
    let script = "for i in 1 2 3 4 5 6 7 8; do ./leaker churn exec; ./leaker churn; done";
    assert_status(scratch, &format!("-- sh -c '{script}'"), 0);
}

fn judges_the_users_programs(scratch: &Scratch) {
    build(scratch);
    scratch.build("cc -c leaker.c");
    scratch.write("Makefile", "check:\n\tcc -pthread leaker.o -o built\n\t./built $(DO) | sort\n");
    let said = assert_status(scratch, "-- make -s DO=keep", 0);
    assert!(said.contains("judged     built: nothing lost") && said.contains("not judged "), "{said}");
    let programs = scratch.report()["heap"]["programs"].as_array().unwrap().clone();
    let judged: Vec<_> = programs.iter().filter(|program| program["judged"] != "nothing").collect();
    let path = scratch.path("built").canonicalize().unwrap();
    assert_eq!(judged, [&json!({"path": path, "judged": "whole", "lost_bytes": 0})]);

    let said = assert_status(scratch, "-- make -s DO=lose", 23);
    assert_eq!(said.split_once("Lost").unwrap().1.matches(" B in ").count(), 1, "{said}");
    assert_has_lost(&scratch.report());

    scratch.build("cp leaker other");
    let both = "-- sh -c './leaker lose; ./other keep'";
    assert_status(scratch, &format!("--judge other {both}"), 0);
    assert_status(scratch, &format!("--judge 'l*r' {both}"), 23);
    assert_status(scratch, &format!("--no-judge leaker {both}"), 0);
    assert!(assert_status(scratch, &format!("--judge absent {both}"), 125).contains("matches nothing"));
    assert!(assert_status(scratch, &format!("--judge other --judge 'typo*' {both}"), 125).contains("typo* matches"));
}

/// Its folder passes for that of a toolchain.
fn install(scratch: &Scratch, file: &str) {
    scratch.build(&format!("mkdir -p tools/bin tools/conda-meta && cp -p {file} tools/bin/ && chmod 777 tools/bin"));
}

fn judges_an_installed_command(scratch: &Scratch) {
    build(scratch);
    install(scratch, "leaker");
    assert_status(scratch, "-- tools/bin/leaker lose", 23);
    assert_status(scratch, "-- env timeout 60 tools/bin/leaker lose", 23);
    assert_status(scratch, "-- sh -c 'tools/bin/leaker lose; ./leaker'", 0);
    assert_status(scratch, "-- sh -c 'cp leaker tools/bin/new && tools/bin/new lose; ./leaker'", 23);
}

fn judges_the_users_library_in_an_installed_program(scratch: &Scratch) {
    build(scratch);
    install(scratch, "leaker");
    scratch.write(
        "own.c",
        "#include <stdlib.h>\n__attribute__((constructor)) void f(void) { for (int i = 0; i < N; i++) malloc(9); }",
    );
    scratch.build("cc -w -DN=0 -shared -fPIC own.c -o clean.so && cc -w -DN=9 -shared -fPIC own.c -o leaky.so");
    let with = |library| format!("-- sh -c 'LD_PRELOAD=./{library} tools/bin/leaker lose; ./leaker'");
    assert!(assert_status(scratch, &with("clean.so"), 0).contains("your libraries in leaker"));
    assert_status(scratch, &with("leaky.so"), 23);
    assert_status(scratch, "-- env LD_PRELOAD=./leaky.so bash -c true", 23);
}

fn does_not_pass_on_what_it_has_not_seen(scratch: &Scratch) {
    build(scratch);
    scratch.build("cc -static -s -pthread leaker.c -o stripped");
    install(scratch, "stripped");
    assert!(assert_status(scratch, "-- sh -c './leaker; ./stripped lose'", 125).contains("No allocator"));
    assert!(scratch.succeed("informer report --show functions --all-frames").contains(" ≥"));
    assert!(scratch.report()["heap"]["judged_lost_bytes"].is_null());
    assert_status(scratch, "--no-judge stripped -- sh -c './leaker; ./stripped lose'", 0);
    assert_status(scratch, "-- sh -c './leaker keep; tools/bin/stripped lose; ldd ./leaker'", 0);
    let table = scratch.succeed("informer report --show functions --top 10000");
    assert!(table.lines().any(|row| row.ends_with(" main  leaker") && !row.contains(['≥', '≈'])), "{table}");

    // What a tracer starts is out of sight, though the tracer is the system's.
    assert_status(scratch, "-- sh -c './leaker; strace -o /dev/null ./leaker lose'", 125);
}

fn finds_lost_memory_in_an_attached_process(scratch: &Scratch) {
    scratch.write(
        "server.c",
        "#include <stdlib.h>\n#include <unistd.h>\n#include <sys/prctl.h>\nvoid **volatile old, *volatile sink;\n\
         void lose(void) { sink = malloc(1000); }\nvoid keep(void) { free(*old); *old = malloc(500); }\n\
         int main(void) { prctl(PR_SET_PTRACER, -1); old = calloc(1, 8); creat(\"up\", 0600); \
         for (int i = 0; i < 6000; i++) lose(), keep(), usleep(10000); }",
    );
    scratch.build("cc -w -include fcntl.h server.c -o server");
    let mut server = scratch.spawn("exec ./server");
    wait_until("it has started", || scratch.path("up").exists());
    let ran = scratch.run(&format!("informer heap -p {} --duration 1s", server.id()));
    server.kill().and_then(|()| server.wait()).unwrap();
    let leaks = scratch.succeed("informer report --show leaks");
    let (lost, kept) = leaks.split_once("lose").unwrap_or_else(|| panic!("{leaks}{}", ran.err));
    assert!(lost.contains("kB lost") && !kept.contains(" lost"), "{leaks}");
}

fn keeps_its_figures_when_killed(scratch: &Scratch) {
    scratch.write("waits.c", "#include <stdlib.h>\n#include <unistd.h>\nint main(void) { while (access(\"go\", F_OK)) usleep(1000); for (int i = 0; i < 5000; i++) malloc(9); while (!access(\"go\", F_OK)) usleep(1000); }");
    scratch.build("cc -w waits.c -o waits");
    let mut informer = scratch.spawn("exec informer heap -- ./waits");
    let allocations = || {
        let report = serde_json::from_str::<Value>(&scratch.run("informer report --json").out).ok()?;
        report["heap"]["allocations"].as_u64()
    };
    wait_until("the first figures are written", || allocations() == Some(0));
    scratch.write("go", "");
    wait_until("the next ones are", || allocations() == Some(5000));
    informer.kill().and_then(|()| informer.wait()).unwrap();
    std::fs::remove_file(scratch.path("go")).unwrap();
    assert!(scratch.succeed("informer report --show summary").contains("≥5,000 allocations"));
}

fn does_not_pass_a_process_that_forbids_the_clock(scratch: &Scratch) {
    build(scratch);
    assert!(assert_status(scratch, "-- ./leaker lose keep forbid-clock", 125).contains("only in part"));
    let gaps = scratch.report()["gaps"].clone();
    assert!(gaps.as_array().unwrap().iter().any(|gap| gap["kind"] == "leak_scan"), "{gaps}");
}
