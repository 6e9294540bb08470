//! What profiling the heap costs, beside heaptrack and memray.

use anyhow::Result;

use crate::measure::{Bench, Target, added_share};

const ORDERS: &str = r#"sqlite3 :memory: ".read $WORKLOADS/orders.sql""#;
const RECORDS: &str = r#"/usr/bin/python3 "$WORKLOADS/records.py""#;
const PAIRS: u64 = 2_000_000;

pub fn run(bench: &mut Bench) -> Result<()> {
    for (name, command, sampled_limit) in [("orders.sql", ORDERS, 0.10), ("records.py", RECORDS, 0.25)] {
        let tools =
            ["", "heaptrack -o peer", r#""$INFORMER" heap --"#, r#""$INFORMER" heap -o sampled --sample 512K --"#];
        let lines = tools.map(|tool| format!("PYTHONMALLOC=malloc {tool} {command}"));
        let rounds = bench.rounds(":", lines.each_ref().map(String::as_str))?;
        let what = format!("time added to {name}, in heaptrack's");
        rounds.row(&what, |[plain, peer, ours, _]| added_share([plain, ours, peer]), Target::AtMost(0.2));
        let what = format!("time added to {name} when sampling, in plain runs");
        rounds.row(&what, |[plain, .., sampled]| sampled / plain - 1.0, Target::AtMost(sampled_limit));
    }

    let megabytes = bench.folder().join("informer.data").metadata()?.len() as f64 / 1e6;
    bench.row("recording of records.py, in MB", megabytes, Target::AtMost(5.0), "");
    let rounds = bench.rounds(":", [r#""$INFORMER" report"#, "heaptrack_print peer.*"])?;
    rounds.row("report, in runs of heaptrack_print", |[ours, peer]| ours / peer, Target::AtMost(1.0));

    let memray = bench.shell(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/needs/memray.sh"))?;
    let peer = RECORDS.replacen(' ', " -m memray run -qf -o memray.bin --native --trace-python-allocators ", 1);
    let lines =
        [RECORDS.into(), format!(r#""$INFORMER" heap -- {RECORDS}"#), format!("PYTHONPATH={} {peer}", memray.trim())];
    let rounds = bench.rounds(":", lines.each_ref().map(String::as_str))?;
    rounds.row("time added to records.py with its allocator, in memray's", added_share, Target::AtMost(0.5));

    bench.shell(r#"cc -O2 -g -pthread -fno-builtin -fno-optimize-sibling-calls "$WORKLOADS/allocs.c" -o allocs"#)?;
    let peak = |pairs| bench.peak_megabytes(&format!(r#""$INFORMER" heap -- ./allocs {pairs}"#));
    let (few, many) = (peak(PAIRS)?, peak(10 * PAIRS)?);
    let detail = format!("{many:.0} MB against {few:.0} MB");
    bench.row("informer's memory at ten times the allocations", many / few, Target::AtMost(1.1), &detail);
    Ok(())
}
