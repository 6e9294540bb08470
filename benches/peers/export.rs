//! The page, the other exports and the merging of ranks, on the trace of `words.lua`.

#[path = "../../tests/export/browser.rs"]
mod browser;

use std::time::Instant;

use anyhow::{Result, ensure};

use self::browser::Browser;
use crate::measure::{Bench, Target};

const FORMATS: [&str; 6] = ["html", "perfetto", "pprof", "folded", "callgrind", "dot"];
/// Room for the noise in a time that is in proportion, and in a peak that is the same.
const NOISE: f64 = 1.1;

pub fn run(bench: &mut Bench) -> Result<()> {
    bench.shell(
        "cc -O2 -g -I/usr/include/lua5.4 $WORKLOADS/lua_host.c -l:liblua5.4.a -lm -ldl -o lua_host
        cp $WORKLOADS/words.lua . && $INFORMER trace -- ./lua_host words.lua",
    )?;
    page(bench)?;
    for format in FORMATS {
        let start = Instant::now();
        let megabytes = bench.peak_megabytes(&format!("$INFORMER export --to {format} -o /dev/null"))?;
        bench.row(&format!("--to {format}, MB"), megabytes, Target::AtMost(300.0), &format!("{:.2?}", start.elapsed()));
    }
    bench.shell("uftrace record -P . ./lua_host words.lua")?;
    let [ours, theirs] = bench.rounds(":", ["$INFORMER export --to folded", "uftrace dump --flame-graph"])?.medians();
    let detail = format!("{ours:.2} s, {theirs:.2} s");
    bench.row("--to folded, times as fast as uftrace's", theirs / ours, Target::AtLeast(5.0), &detail);
    ranks(bench)
}

/// The page is usable once it has painted its timeline and answered a key. Each time counts a new browser's first visit.
fn page(bench: &Bench) -> Result<()> {
    bench.shell("$INFORMER export --to html")?;
    let path = bench.folder().join("informer.html");
    bench.row("the page, MB", path.metadata()?.len() as f64 / 1e6, Target::AtMost(10.0), "");
    let (mut slowest, mut left_out) = (0f64, String::new());
    for _ in 0..3 {
        let mut browser = Browser::start();
        let start = Instant::now();
        browser.open(&path);
        browser.press("ArrowDown");
        ensure!(browser.text(".details").contains("lua_host"), "the page does not answer a key");
        slowest = slowest.max(start.elapsed().as_secs_f64());
        left_out = browser.text(".left-out");
    }
    ensure!(left_out.contains("left out"), "the page does not say what it left out");
    bench.row("seconds until the page is usable", slowest, Target::AtMost(2.0), "the slowest of three");
    println!("    It says: {left_out}");
    Ok(())
}

/// Each rank is a run of its own, with about a hundredth of the rounds.
fn ranks(bench: &Bench) -> Result<()> {
    bench.shell(
        "mkdir few many && for rank in $(seq 0 255); do
            sed s/300000/$((3000 + rank % 16))/ words.lua > part.lua
            PMI_RANK=$rank $INFORMER trace -o many/%r -- ./lua_host part.lua
        done && for rank in $(seq 0 15); do ln many/$rank few; done",
    )?;
    let lines = ["$INFORMER report few/*", "$INFORMER report many/*"];
    let [few, many] = bench.rounds(":", lines)?.medians();
    let detail = format!("{many:.2} s, {few:.2} s");
    bench.row("time to merge 256 ranks, against 16", many / few, Target::AtMost(16.0 * NOISE), &detail);
    let [few, many] = [bench.peak_megabytes(lines[0])?, bench.peak_megabytes(lines[1])?];
    let detail = format!("{many:.1} MB, {few:.1} MB");
    bench.row("memory to merge 256 ranks, against 16", many / few, Target::AtMost(NOISE), &detail);
    Ok(())
}
