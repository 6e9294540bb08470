//! `trace`'s times, less the cost of tracing.

use libtest_mimic::Trial;

use crate::support::Scratch;
use crate::{assert_holds, json, milliseconds, row};

pub fn trials() -> Vec<Trial> {
    crate::trials![
        tiny_calls_lose_their_cost,
        an_older_recording_has_no_net_times,
        a_function_without_sites_gets_no_more_time
    ]
}

fn build(scratch: &Scratch, main: &str) {
    let functions = "#include <unistd.h>
        #define FUNCTION __attribute__((noipa))
        volatile long sink;
        FUNCTION void tiny(void) { sink++; }
        FUNCTION void many(void) { for (int call = 0; call < 3000000; call++) tiny(); sink++; }
        FUNCTION void slow(void) { usleep(100000); sink++; }";
    scratch.write("program.c", format!("{functions}\n{main}"));
    scratch.build("gcc -O2 -g program.c -o program");
}

fn tiny_calls_lose_their_cost(scratch: &Scratch) {
    build(scratch, "int main(void) { many(); slow(); }");
    assert_holds(&scratch.observe("trace", "./program").err, "`informer profile` gives true times");
    let report = scratch.report();
    let [tiny, slow] = ["tiny", "slow"].map(|name| row(&report, "functions", name));
    // Whatever else has held the program up on a busy machine, each call has lost at least a reading of the clock.
    assert!(milliseconds(tiny, "self_ns") - milliseconds(tiny, "net_self_ns") > 3.0 * 2.0, "{tiny}");
    assert!(milliseconds(slow, "self_ns") - milliseconds(slow, "net_self_ns") < 0.1, "{slow}");
    let table = scratch.succeed("informer report");
    ["share", "without the cost of tracing"].iter().for_each(|part| assert_holds(&table, part));
}

fn an_older_recording_has_no_net_times(scratch: &Scratch) {
    scratch.fetch("tests/trace/recordings/format-1.data");
    let first = &json(scratch, "informer report --json format-1.data")["functions"][0];
    assert!(first["net_self_ns"].is_null() && first["self_ns"].is_u64());
    assert!(!scratch.succeed("informer report format-1.data").contains("cost of tracing"));
}

fn a_function_without_sites_gets_no_more_time(scratch: &Scratch) {
    // Nearly all of the time is in `hot`, so its sites are taken out while a call is open.
    let main = "FUNCTION void hot(void) { for (int step = 0; step < 200; step++) sink++; }
        int main(void) { for (int call = 0; call < 3000000; call++) hot(); usleep(500000); sink++; }";
    build(scratch, main);
    assert_holds(&scratch.observe("trace --max-overhead 1%", "./program").err, "switched off");
    let report = scratch.report();
    assert!(milliseconds(row(&report, "functions", "main"), "self_ns") > 500.0);
    assert_eq!(row(&report, "functions", "hot")["inferred_ends"], 0);
}
