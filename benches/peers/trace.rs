//! `trace` and `report` beside uftrace.

use anyhow::{Context, Result};

use crate::measure::{Bench, Target, added_share};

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
    let rounds = bench.rounds(":", ["$INFORMER report", "uftrace report"])?;
    rounds.row("report, times as fast as uftrace's", |[ours, theirs]| theirs / ours, Target::AtLeast(5.0));
    bench.row("report, MB", bench.peak_megabytes("$INFORMER report")?, Target::AtMost(200.0), "");
    bench.shell("$INFORMER trace -- ./lua_host ten_times.lua")?;
    let detail = format!("{} calls", recorded_calls(bench)?);
    bench.row(
        "report at ten times the rounds, MB",
        bench.peak_megabytes("$INFORMER report")?,
        Target::AtMost(200.0),
        &detail,
    );
    Ok(())
}

fn added_time(bench: &Bench, name: &str, command: &str, pattern: &str) -> Result<()> {
    let (ours, theirs) = (format!("$INFORMER trace -- {command}"), format!("uftrace record -P {pattern} {command}"));
    let what = format!("added time on {name}, share of uftrace's");
    bench.rounds(CLEAN, [command, &ours, &theirs])?.row(&what, added_share, Target::AtMost(1.0 / 6.0));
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
