//! `informer time` beside strace, on a real build, and on very many processes.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::measure::Target::AtMost;
use crate::measure::{Bench, added_share};

const TIME: &str = "$INFORMER time --";
const STRACE: &str = "strace -f --seccomp-bpf -e trace=%process -o calls";
const SPAWNS: u32 = 2000;
const MANY: usize = 100_000;
/// The first and the last processes are compared in groups of this many.
const GROUP: usize = MANY / 10;
/// What counts as noise in a build's time, unless two plain builds differ by more.
const NOISE: f64 = 0.03;

pub fn run(bench: &mut Bench) -> Result<()> {
    short_processes(bench)?;
    build(bench)?;
    many_processes(bench)
}

fn short_processes(bench: &Bench) -> Result<()> {
    let lines = ["", TIME, STRACE].map(|tool| format!("{tool} sh $WORKLOADS/spawn.sh {SPAWNS}"));
    let rounds = bench.rounds(":", lines.each_ref().map(String::as_str))?;
    rounds.row("spawn.sh: time added, over strace's", added_share, AtMost(0.5));
    Ok(())
}

/// Compiles the C workloads eight times each, on every core.
fn build(bench: &Bench) -> Result<()> {
    bench.shell("mkdir build && for copy in 1 2 3 4 5 6 7 8; do for name in calls allocs; do cp $WORKLOADS/$name.c build/$name$copy.c; done; done")?;
    std::fs::write(
        bench.folder().join("build/Makefile"),
        "CFLAGS = -O2 -g -pthread\nall: $(basename $(wildcard *.c))\n",
    )?;
    let make = "make -sB -C build -j$(nproc)";
    let [alone, timed, again] = bench.rounds(":", [make, &format!("{TIME} {make}"), make])?.medians();
    let noise = (alone - again).abs() / alone.min(again);
    let detail = format!("{timed:.2} s; alone {alone:.2} s and {again:.2} s");
    bench.row(
        "make: wall time, over that alone",
        2.0 * timed / (alone + again),
        AtMost(1.0 + noise.max(NOISE)),
        &detail,
    );
    Ok(())
}

fn many_processes(bench: &Bench) -> Result<()> {
    let megabytes = bench.peak_megabytes(&format!("{TIME} sh $WORKLOADS/spawn.sh {MANY}"))?;
    let file = bench.folder().join("informer.data").metadata()?.len() as f64 / 1e6;
    bench.row(
        "100,000 processes: peak memory in MB",
        megabytes,
        AtMost(100.0),
        &format!("the recording has {file:.1} MB"),
    );
    let report: Value = serde_json::from_str(&bench.shell("$INFORMER report --json")?)?;
    let processes = report["processes"].as_array().context("the report has no processes")?;
    let starts: Vec<_> = processes.iter().filter_map(|process| process["start_ns"].as_f64()).collect();
    anyhow::ensure!(starts.len() == MANY + 1, "{} processes were recorded", starts.len());
    let [first, last] = [&starts[1..=GROUP], &starts[starts.len() - GROUP..]].map(|starts| {
        let mut gaps: Vec<_> = starts.windows(2).map(|pair| (pair[1] - pair[0]) / 1e3).collect();
        *gaps.select_nth_unstable_by(GROUP / 2, f64::total_cmp).1
    });
    let detail = format!("a median of {last:.0} µs a process, and {first:.0} µs at first");
    bench.row("100,000 processes: the last tenth, over the first", last / first, AtMost(1.1), &detail);
    Ok(())
}
