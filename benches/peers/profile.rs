//! `profile` beside perf and py-spy, `trace`'s net times beside perf, and `diff` as a gate.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::measure::Bench;
use crate::measure::Target::{AtLeast, AtMost};

/// By function, its part of the time.
type Shares = HashMap<String, f64>;

const ORDERS: &str = r#"sqlite3 :memory: ".read $WORKLOADS/orders.sql""#;
const RECORDS: &str = r#"/usr/bin/python3 "$WORKLOADS/records.py""#;
const WORDS: &str = "./lua_host words.lua";
const TRIALS: u32 = 20;
const AGREEMENT_ROUNDS: u32 = 8;

fn build(bench: &Bench) -> Result<()> {
    let line = "cc -O2 -g -I/usr/include/lua5.4 $WORKLOADS/lua_host.c -l:liblua5.4.a -lm -ldl -o lua_host
        cp $WORKLOADS/words.lua . && sed s/300000/3000000/ words.lua > ten_times.lua
        cc -O2 -pthread $WORKLOADS/sleepers.c -o sleepers
        c++ -O2 -g $WORKLOADS/tiny_calls.cpp -o tiny_calls && c++ -O2 -g -DINLINE $WORKLOADS/tiny_calls.cpp -o inlined
        rustc -O -g $WORKLOADS/words.rs -o words";
    bench.shell(line).map(drop)
}

pub fn run(bench: &mut Bench) -> Result<()> {
    build(bench)?;
    // Each is run so often as to take a second or two.
    let programs = [
        ("words.lua", WORDS, 8),
        ("orders.sql", ORDERS, 3),
        ("tiny_calls.cpp", "./tiny_calls", 1),
        ("words.rs", "./words", 1),
    ];
    for (name, command, runs) in programs {
        let several = format!("sh -c 'for run in $(seq {runs}); do {command}; done'");
        // What a miss of the cache costs drifts with the machine's other load, so the tools take turns.
        let round =
            |_| Ok([sampled_shares(bench, &several)?, perf_shares(bench, &several)?, perf_shares(bench, &several)?]);
        let rounds = (0..AGREEMENT_ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
        let [ours, theirs, again] = [0, 1, 2]
            .map(|tool| shares(rounds.iter().flat_map(|round| &round[tool]).map(|(name, share)| (&**name, *share))));
        let detail = format!("perf against itself: {:.3}", agreement(&theirs, &again));
        bench.row(&format!("agreement with perf on {name}"), agreement(&ours, &theirs), AtLeast(0.9), &detail);
    }
    for (name, command) in [("words.lua", WORDS), ("ten times that", "./lua_host ten_times.lua")] {
        let lines =
            ["", "$INFORMER profile --", "$INFORMER profile --counts --"].map(|tool| format!("{tool} {command}"));
        let lines = lines.each_ref().map(String::as_str);
        let rounds = if command == WORDS { bench.many_rounds(lines)? } else { bench.rounds(":", lines)? };
        rounds.row(&format!("slow-down on {name}"), |[plain, ours, _]| ours / plain - 1.0, AtMost(0.05));
        rounds.row("the same with --counts", |[plain, _, ours]| ours / plain - 1.0, AtMost(0.25));
    }
    let work = |tool| anyhow::Ok(bench.shell(&format!("{tool} ./sleepers 1000"))?.trim().parse::<f64>()?);
    let mut slower = (0..5).map(|_| Ok(work("$INFORMER profile --")? / work("")? - 1.0)).collect::<Result<Vec<_>>>()?;
    slower.sort_by(f64::total_cmp);
    bench.row(
        "slow-down of a thread beside 1,000 that sleep",
        slower[2],
        AtMost(0.05),
        &format!("{:.3} to {:.3}", slower[0], slower[4]),
    );

    let py_spy = bench.shell(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/needs/from-pypi py-spy 0.4.1"))?;
    // It fails when it loses a race with the program's end.
    let peer =
        format!("{}/bin/py-spy record --native -r 1000 -f raw -o peer -- {RECORDS} || test -s peer", py_spy.trim());
    let rounds = bench.rounds("rm -f peer", [RECORDS, &format!("$INFORMER profile -- {RECORDS}"), &peer])?;
    rounds.row("slow-down on records.py, in py-spy's", crate::measure::added_share, AtMost(0.25));

    let git = concat!("git -C ", env!("CARGO_MANIFEST_DIR"), " log -p -1000");
    let clang = "clang++ -O2 -c $WORKLOADS/containers.cpp -o /dev/null";
    for (name, command) in [("git", git), ("python3", RECORDS), ("clang", clang), ("words.rs", "./words")] {
        let report = report(bench, &format!("profile --rate 5000 -- {command}"))?;
        let cut = report["cut_short_ns"].as_f64().zip(report["totals"]["total_ns"].as_f64()).context("no totals")?;
        let detail = format!("{} samples", report["totals"]["total_samples"]);
        bench.row(&format!("percent cut short in {name}"), 100.0 * cut.0 / cut.1, AtMost(0.1), &detail);
    }
    for (name, command) in [("ten times words.lua", "./lua_host ten_times.lua"), ("clang", clang)] {
        bench.shell(&format!(
            "$INFORMER profile -- {command} && perf record -q -o perf.data -F 1000 --call-graph dwarf {command}"
        ))?;
        let size = |name| Ok::<_, anyhow::Error>(bench.folder().join(name).metadata()?.len() as f64);
        let (ours, theirs) = (size("informer.data")?, size("perf.data")?);
        bench.row(&format!("recording of {name}, in perf's"), ours / theirs, AtMost(0.01), &format!("{ours} bytes"));
    }

    let (traced, theirs) = (report(bench, "trace -- ./tiny_calls")?, perf_shares(bench, "./tiny_calls")?);
    let ours = shares(
        traced["functions"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|row| Some((row["name"].as_str()?, row["net_self_ns"].as_f64()?))),
    );
    let [ours, theirs] =
        [ours, theirs].map(|shares| 100.0 * ["tiny", "calls"].iter().filter_map(|name| shares.get(*name)).sum::<f64>());
    bench.row(
        "trace: points off perf's share of a loop of tiny calls",
        (ours - theirs).abs(),
        AtMost(15.0),
        &format!("{ours:.1}% against {theirs:.1}%"),
    );
    Ok(())
}

/// Each trial has five fresh profiles a side.
pub fn gate(bench: &mut Bench) -> Result<()> {
    build(bench)?;
    let mut right = [0; 2];
    for _ in 0..TRIALS {
        let statuses = bench.shell(
            "for run in 1 2 3 4 5; do
                $INFORMER profile -qo old$run -- ./inlined 50 && $INFORMER profile -qo equal$run -- ./tiny_calls 50 &&
                $INFORMER profile -qo slower$run -- ./inlined 60
            done > /dev/null
            for new in equal slower; do $INFORMER diff --threshold 10% --old old? --new $new? > /dev/null; echo $?; done",
        )?;
        statuses
            .lines()
            .zip(["0", "2"])
            .zip(&mut right)
            .for_each(|((found, due), right)| *right += u32::from(found == due));
    }
    for (what, right) in ["passes a helper that is no longer inlined", "fails a loss of 20%"].into_iter().zip(right) {
        bench.row(&format!("of {TRIALS} times, diff {what}"), right.into(), AtLeast(19.0), "");
    }
    Ok(())
}

fn report(bench: &Bench, recording: &str) -> Result<Value> {
    Ok(serde_json::from_str(&bench.shell(&format!("$INFORMER {recording} > /dev/null && $INFORMER report --json"))?)?)
}

fn shares<'a>(times: impl Iterator<Item = (&'a str, f64)>) -> Shares {
    let mut shares = Shares::new();
    times.for_each(|(name, time)| *shares.entry(name.into()).or_default() += time);
    let total: f64 = shares.values().sum();
    shares.values_mut().for_each(|share| *share /= total);
    shares
}

/// perf's table has no inlined functions, and the two spell names differently. So both profiles are boiled down to
/// addresses in files, and those to the functions that the files' unwind tables list.
fn by_function(places: impl Iterator<Item = (String, u64, f64)>) -> Shares {
    let mut files = HashMap::new();
    let function = |(path, address, time): (String, u64, f64)| {
        let elf = files.entry(path.clone()).or_insert_with(|| binary::Elf::open(path.as_ref()).ok()).as_ref();
        let start =
            elf.and_then(|elf| elf.unwind_entry_at(model::ModuleAddress(address))).map(|function| function.start);
        let symbol = elf.and_then(|elf| elf.symbols.iter().find(|symbol| Some(symbol.address) == start));
        (
            symbol.map_or_else(|| format!("{path} {start:?}"), |symbol| debuginfo::demangle(&symbol.name).to_string()),
            time,
        )
    };
    let times: Vec<_> = places.map(function).collect();
    shares(times.iter().map(|(name, time)| (&**name, *time)))
}

fn sampled_shares(bench: &Bench, command: &str) -> Result<Shares> {
    bench.shell(&format!("$INFORMER profile -- {command}"))?;
    let stacks = query::Contents::survey(std::fs::File::open(bench.folder().join("informer.data"))?)?.stacks;
    Ok(by_function(stacks.weighed().map(|(stack, weights)| {
        let place = &stacks.places[stacks.list[stack as usize].1 as usize];
        (place.module.clone().unwrap_or_default(), place.address.saturating_sub(1), weights[0] as f64)
    })))
}

/// Time in the kernel counts for the instruction that has led there, as it does in a profile.
fn perf_shares(bench: &Bench, command: &str) -> Result<Shares> {
    bench.shell(&format!("perf record -q -o perf.data -F 1000 -e cpu-clock -g {command}"))?;
    let text = bench.shell("perf script -i perf.data -F ip,dso --no-inline")?;
    let place = |sample: &str| {
        let (offset, path) =
            sample.lines().find(|line| !line.contains("[kernel") && line.contains('('))?.trim().split_once(" (")?;
        Some((path.trim_end_matches(')').to_owned(), u64::from_str_radix(offset, 16).ok()?))
    };
    let mut files = HashMap::new();
    // perf gives offsets in files.
    let address = |(path, offset): (String, u64)| {
        let elf = files.entry(path.clone()).or_insert_with(|| binary::Elf::open(path.as_ref()).ok());
        let segment = elf
            .iter()
            .flat_map(|elf| &elf.segments)
            .find(|it| it.executable && it.file_range.contains(&(offset as usize)));
        (path, segment.map_or(offset, |segment| segment.address.0 + offset - segment.file_range.start as u64), 1.0)
    };
    Ok(by_function(text.split("\n\n").filter_map(place).map(address)))
}

fn agreement(ours: &Shares, theirs: &Shares) -> f64 {
    ours.iter().filter_map(|(name, share)| Some(share.min(*theirs.get(name)?))).sum()
}
