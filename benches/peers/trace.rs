//! `trace` and `report` beside uftrace.

use anyhow::{Context, Result};

use crate::measure::{Bench, Target};

const CLEAN: &str = "rm -rf informer.data uftrace.data uftrace.data.old";

pub fn run(bench: &mut Bench) -> Result<()> {
    bench.shell(
        "cc -O2 -g -pthread $WORKLOADS/calls.c -o calls
        cc -O2 -g -I/usr/include/lua5.4 $WORKLOADS/lua_host.c -l:liblua5.4.a -lm -ldl -o lua_host
        cp $WORKLOADS/words.lua . && sed s/300000/3000000/ words.lua > ten_times.lua",
    )?;
    added_time(bench, "calls.c", "./calls", "step")?;
    added_time(bench, "words.lua", "./lua_host words.lua", ".")?;

    bench.shell("$INFORMER trace -- ./lua_host words.lua && uftrace record -P . ./lua_host words.lua")?;
    let (calls, bytes) = (recorded_calls(bench)?, bench.folder().join("informer.data").metadata()?.len() as f64);
    bench.row("recording of words.lua, bytes a call", bytes / calls, Target::AtMost(4.0), &format!("{calls} calls"));
    let [ours, theirs] = bench.best_seconds(":", ["$INFORMER report", "uftrace report"])?;
    bench.row(
        "report, times as fast as uftrace's",
        theirs / ours,
        Target::AtLeast(5.0),
        &format!("{ours:.2} s, {theirs:.2} s"),
    );
    bench.row("report, MB", bench.peak_megabytes("$INFORMER report")?, Target::AtMost(200.0), "");
    bench.shell("$INFORMER trace -- ./lua_host ten_times.lua")?;
    let detail = format!("{} calls", recorded_calls(bench)?);
    bench.row(
        "report at ten times the rounds, MB",
        bench.peak_megabytes("$INFORMER report")?,
        Target::AtMost(200.0),
        &detail,
    );

    let [ours, theirs] = bench
        .best_seconds(CLEAN, ["$INFORMER trace -- /usr/bin/git --version", "objdump -d /usr/bin/git > /dev/null"])?;
    bench.row(
        "start-up on git, share of objdump -d",
        ours / theirs,
        Target::AtMost(0.125),
        &format!("{ours:.3} s, {theirs:.3} s"),
    );
    Ok(())
}

fn added_time(bench: &Bench, name: &str, command: &str, pattern: &str) -> Result<()> {
    let (ours, theirs) = (format!("$INFORMER trace -- {command}"), format!("uftrace record -P {pattern} {command}"));
    let [plain, ours, theirs] = bench.best_seconds(CLEAN, [command, &ours, &theirs])?;
    let detail = format!("plain {plain:.2} s, informer {ours:.2} s, uftrace {theirs:.2} s");
    bench.row(
        &format!("added time on {name}, share of uftrace's"),
        (ours - plain) / (theirs - plain),
        Target::AtMost(0.25),
        &detail,
    );
    Ok(())
}

fn recorded_calls(bench: &Bench) -> Result<f64> {
    let report: serde_json::Value = serde_json::from_str(&bench.shell("$INFORMER report --json")?)?;
    Ok(report["functions"]
        .as_array()
        .context("the report has no functions")?
        .iter()
        .filter_map(|row| row["calls"].as_f64())
        .sum())
}
