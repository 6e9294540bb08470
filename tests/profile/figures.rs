//! CPU time, waits and counts are those that the program is built to have.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::support::Scratch;
use crate::{assert_holds, assert_near, build, find, hot_line, milliseconds, profile, row, rows, total};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        cpu_time_goes_to_functions_inlined_calls_and_lines,
        each_wait_has_its_cause,
        a_sleeping_thread_is_unwound_without_its_frame_pointer,
        calls_that_have_ended_are_no_callers_of_a_sleeping_thread,
        functions_without_frames_have_their_callers,
        new_threads_and_children_have_whole_stacks_and_their_shares,
        a_wait_for_a_core_is_shown_as_that,
        sleeping_threads_leave_a_busy_one_its_samples,
        counts_are_exact_in_threads_and_children,
        system_calls_draw_no_more_than_their_share,
        a_library_in_the_place_of_another_has_its_own_names,
        the_source_has_time_beside_its_lines,
        a_stripped_program_gets_its_names_later,
        a_recording_of_format_3_opens,
    ]
}

fn cpu_time_goes_to_functions_inlined_calls_and_lines(scratch: &Scratch) {
    build(scratch, "-O2 -fomit-frame-pointer");
    let ran = scratch.observe("profile", "./service compute");
    let (report, line) = (scratch.report(), hot_line(scratch, "service.c"));
    [("heavy", 300.0), ("light", 100.0), ("main", 400.0), ("spin", 400.0)]
        .into_iter()
        .for_each(|(name, time)| assert_near(total(&report, name), time));
    let (first, hottest) = (&report["functions"][0], &report["lines"][0]);
    assert_eq!(
        (&first["name"], &first["line"], &first["module"]),
        (&json!("spin"), &json!(line - 2), &json!("service"))
    );
    assert_eq!((&hottest["name"], &hottest["line"]), (&json!("spin"), &json!(line)));
    assert!(
        first["samples"].as_u64() > Some(20) && (0.0..0.2).contains(&first["share_error"].as_f64().unwrap()),
        "{first}"
    );
    assert_eq!(
        (&report["complete"], &report["estimated"], &report["cut_short_ns"]),
        (&json!(true), &json!(true), &json!(0))
    );
    assert_holds(&ran.err, &format!("service.c:{line}  spin"));
    assert_holds(&scratch.succeed("informer report --callers heavy"), "called by main");
    assert_holds(&scratch.succeed("informer report --show top-down,bottom-up"), "±");
}

fn wait<'a>(report: &'a Value, name: &str, call: &str) -> &'a Value {
    // The C library makes another call where the kernel lacks an old one.
    let call = match call {
        "poll" | "pause" if cfg!(target_arch = "aarch64") => "ppoll",
        "vfork" if cfg!(target_arch = "aarch64") => "clone",
        other => other,
    };
    let found = rows(report, "waits").iter().find(|wait| wait["name"] == name && wait["call"] == call);
    found.unwrap_or_else(|| panic!("no {call} in {name}: {}", report["waits"]))
}

fn each_wait_has_its_cause(scratch: &Scratch) {
    build(scratch, "-O2");
    let report = profile(scratch, "", "wait");
    let (lock, nap) = (wait(&report, "contend", "futex"), wait(&report, "nap", "clock_nanosleep"));
    let (fifo, reply) = (wait(&report, "read_fifo", "read"), wait(&report, "await_reply", "poll"));
    assert_eq!(
        (&lock["on"], &lock["holders"][0]["name"], &nap["on"]),
        (&json!("big_lock"), &json!("spin"), &Value::Null)
    );
    assert_eq!(fifo["on"], scratch.path("queue").canonicalize().unwrap().to_str().unwrap());
    assert!(reply["on"].as_str().unwrap().starts_with("127.0.0.1:"), "{reply}");
    [lock, nap, fifo, reply].iter().for_each(|wait| assert!(milliseconds(wait, "wait_ns") > 150.0, "{wait}"));
    assert_near(milliseconds(nap, "wait_ns"), 200.0);
    let contend = row(&report, "functions", "contend");
    assert!(milliseconds(contend, "total_ns") < 20.0 && milliseconds(contend, "wait_ns") > 250.0, "{contend}");
    assert_near(milliseconds(row(&report, "threads", "keeper"), "cpu_ns"), 300.0);
    assert_holds(&scratch.succeed("informer report --show waits"), "the holder was in spin  service.c:");
}

fn a_sleeping_thread_is_unwound_without_its_frame_pointer(scratch: &Scratch) {
    for options in ["-O0", "-O2 -static"] {
        build(scratch, options);
        let report = profile(scratch, "", "wait");
        let waited = |name| milliseconds(row(&report, "functions", name), "wait_ns");
        assert!(
            waited("main") > 0.95 * (waited("contend") + waited("nap") + waited("read_fifo") + waited("await_reply")),
            "{options}"
        );
        assert!(
            waited("nap") > 150.0
                && find(&report, "functions", "[stack cut short]").is_none_or(|it| milliseconds(it, "wait_ns") < 20.0)
        );
    }
}

fn calls_that_have_ended_are_no_callers_of_a_sleeping_thread(scratch: &Scratch) {
    scratch.fetch("tests/profile/programs/stale_callers.c");
    for options in ["-O0 -DSIZE=size", "-O2 -DSIZE=size", "-O0 -DSIZE=8192", "-O2 -fno-omit-frame-pointer -DSIZE=65536"]
    {
        scratch.build(&format!("gcc -g -fstack-clash-protection {options} stale_callers.c -o stale"));
        scratch.observe("profile", "./stale");
        let stacks = scratch.succeed("informer export --to folded -m wait");
        let sleeping: Vec<_> = stacks.lines().filter(|stack| stack.contains("usleep")).collect();
        let is_true = |stack: &&str| stack.starts_with("_start;") && stack.contains(";main;real;leaf;");
        assert!(!sleeping.is_empty() && sleeping.iter().all(is_true), "{options}: {stacks}");
    }
}

fn functions_without_frames_have_their_callers(scratch: &Scratch) {
    scratch.fetch("tests/profile/programs/bare_sleeps.c");
    scratch.build("gcc -g -O2 -fno-optimize-sibling-calls bare_sleeps.c -o sleeps");
    scratch.observe("profile", "./sleeps");
    let report = scratch.report();
    let waited = |name| milliseconds(row(&report, "functions", name), "wait_ns");
    assert_near(waited("brief"), 400.0);
    assert_near(waited("lengthy"), 1200.0);
    assert!(total(&report, "watch_clock") > 0.0 && report["cut_short_ns"] == 0, "{}", report["functions"]);
    // To wake the thread at each look would take more than this.
    assert!(total(&report, "lengthy") + total(&report, "brief") < 20.0);
}

fn new_threads_and_children_have_whole_stacks_and_their_shares(scratch: &Scratch) {
    scratch.fetch("tests/profile/programs/short_threads.c");
    scratch.build("gcc -g -O2 -pthread short_threads.c -o short");
    scratch.observe("profile", "./short");
    let report = scratch.report();
    let (all, unsampled) = (&report["totals"], find(&report, "functions", "[between samples]"));
    let is_sparse = rows(&report, "gaps").iter().any(|gap| gap["kind"] == "detail");
    let unsampled = unsampled.map_or(0.0, |row| milliseconds(row, "total_ns"));
    assert!(is_sparse || unsampled < 0.3 * milliseconds(all, "total_ns"), "{unsampled} ms of {all}");
    assert!(rows(&report, "gaps").iter().all(|gap| gap["kind"] != "stack"), "{}", report["gaps"]);
    assert!(milliseconds(wait(&report, "start_child", "vfork"), "wait_ns") > 50.0);
}

fn a_wait_for_a_core_is_shown_as_that(scratch: &Scratch) {
    build(scratch, "-O2");
    let report = profile(scratch, "", "crowd");
    let compete = row(&report, "functions", "compete");
    assert_near(milliseconds(compete, "total_ns"), 450.0);
    // Whichever way three threads take turns on one core, the second waits for 150 ms and the third for 300.
    assert!(milliseconds(compete, "ready_ns") > 300.0 && milliseconds(compete, "wait_ns") < 100.0, "{compete}");
}

fn sleeping_threads_leave_a_busy_one_its_samples(scratch: &Scratch) {
    build(scratch, "-O2");
    // With so few descriptors, most threads' files are opened for each look.
    for limit in ["", "ulimit -n 100 &&"] {
        scratch.succeed(&format!("{limit} informer profile -- ./service sleepers"));
        let report = scratch.report();
        assert_near(total(&report, "heavy"), 300.0);
        assert_eq!(rows(&report, "threads").len(), 301);
        assert!(milliseconds(wait(&report, "idle", "pause"), "wait_ns") > 300.0 * 300.0);
        assert!(scratch.path("informer.data").metadata().unwrap().len() < 100_000);
    }
}

fn counts_are_exact_in_threads_and_children(scratch: &Scratch) {
    build(scratch, "-O2");
    let report = profile(scratch, "--counts", "count");
    let calls = ["tiny", "calls_tiny", "light", "spin"].map(|name| row(&report, "functions", name)["calls"].as_u64());
    assert_eq!(calls, [Some(4_000_000), Some(4), Some(1), None]);
    // Under emulation, one sample may stand for more than all of that.
    if !crate::support::is_emulated() {
        assert_near(total(&report, "light"), 100.0);
    }
    assert_eq!((&report["cut_short_ns"], &report["complete"]), (&json!(0), &json!(true)));
    assert_holds(&scratch.succeed("informer report --sort calls --top 1"), "4,000,000  tiny");
}

/// A call comes every few microseconds, and nearly every request to stop would land in one.
fn system_calls_draw_no_more_than_their_share(scratch: &Scratch) {
    let program = "#include <unistd.h>
        volatile long sink;
        int main(void) { for (int round = 0; round < 100000; round++) { for (int i = 0; i < 10000; i++) sink++; getppid(); } }";
    scratch.write("often.c", program);
    scratch.build("gcc -O2 -g often.c -o often");
    scratch.observe("profile", "./often");
    let report = scratch.report();
    let in_calls = find(&report, "functions", "getppid").map_or(0.0, |row| milliseconds(row, "total_ns"));
    assert!(in_calls < milliseconds(&report, "system_ns") + 20.0 + 0.1 * total(&report, "main"), "{in_calls} ms");
}

fn a_library_in_the_place_of_another_has_its_own_names(scratch: &Scratch) {
    let plugin = "#include <time.h>
        void NAME(void) { for (clock_t end = clock() + 100000; clock() < end;) for (volatile int i = 0; i < 100000; i++) {} }";
    let host = r#"#include <dlfcn.h>
        void run(const char *file, const char *name) { void *it = dlopen(file, RTLD_NOW); ((void (*)(void))dlsym(it, name))(); dlclose(it); }
        int main(void) { run("./one.so", "one"); run("./two.so", "two"); }"#;
    scratch.write("plugin.c", plugin);
    scratch.write("host.c", host);
    scratch.build(
        "for name in one two; do gcc -shared -fPIC -DNAME=$name plugin.c -o $name.so; done && gcc host.c -o host",
    );
    scratch.observe("profile", "./host");
    let report = scratch.report();
    ["one", "two"].into_iter().for_each(|name| assert_near(total(&report, name), 100.0));
}

fn the_source_has_time_beside_its_lines(scratch: &Scratch) {
    build(scratch, "-O2");
    profile(scratch, "", "compute");
    let listing = scratch.succeed("informer report --annotate spin");
    let hot = listing.lines().find(|line| line.contains("the hot line")).unwrap();
    assert!(hot.contains('%') && hot.contains(" ms "), "{listing}");
    assert_holds(&listing, "static inline void spin(");
    scratch.succeed("rm service.c");
    assert_holds(&scratch.succeed("informer report --annotate spin"), "service.c cannot be read");
    assert_holds(&scratch.run("informer report --annotate spn").err, "--annotate spn");
}

fn a_stripped_program_gets_its_names_later(scratch: &Scratch) {
    build(scratch, "-O2 -Wl,--build-id");
    scratch.build("mkdir symbols && cp service symbols && strip service");
    let report = profile(scratch, "", "compute");
    assert!(report["functions"][0]["name"].as_str().unwrap().starts_with("service+0x"));
    assert_near(milliseconds(&report["functions"][0], "total_ns"), 300.0);
    assert_near(total(&crate::json(scratch, "informer report --json --symbols symbols -F heavy"), "spin"), 300.0);
}

/// It was made from `programs/service.c`, with `--counts`.
fn a_recording_of_format_3_opens(scratch: &Scratch) {
    scratch.fetch("tests/trace/recordings/format-3-profile.data");
    let report = crate::json(scratch, "informer report --json format-3-profile.data");
    assert_eq!(
        (&wait(&report, "contend", "futex")["on"], &row(&report, "functions", "hog")["calls"]),
        (&json!("big_lock"), &json!(1))
    );
    assert_near(total(&report, "hog"), 300.0);
}
