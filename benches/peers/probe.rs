//! `informer probe` beside bpftrace, which needs root.

use anyhow::{Result, ensure};

use crate::measure::{Bench, Target};

/// informer gets more hits than bpftrace, so that the start-up of neither weighs much.
const OWN_HITS: u64 = 100_000_000;
const PEER_HITS: u64 = 1_000_000;

fn own(action: &str, command: &str) -> String {
    format!("$INFORMER probe -o own.txt -e 'uprobe:./calls:step {{ {action} }}' -- {command}")
}

fn peer(action: &str, command: &str) -> String {
    format!("bpftrace -o peer.txt -e 'uprobe:./calls:step {{ {action} }}' -c '{command}'")
}

/// A run that missed hits would look fast.
fn require_hits(bench: &Bench, file: &str, hits: u64) -> Result<()> {
    let text = std::fs::read_to_string(bench.folder().join(file))?;
    let counted: u64 =
        text.lines().filter_map(|line| line.strip_prefix('@')?.rsplit(' ').next()?.parse::<u64>().ok()).sum();
    ensure!(counted == hits, "{file} counts {counted} hits of {hits}");
    Ok(())
}

pub fn run(bench: &mut Bench) -> Result<()> {
    // Without optimisation the function starts with a push, which the kernel emulates and need not single-step.
    bench.shell("cc -O0 -g -pthread $WORKLOADS/calls.c -o calls")?;
    let (many, few, split) =
        (format!("./calls {OWN_HITS}"), format!("./calls {PEER_HITS}"), format!("./calls {} 2", OWN_HITS / 2));
    for (action, share) in [("@n = count()", 60.0), ("@[arg0 & 255] = count()", 25.0)] {
        let [plain, probed, plain_few, traced, idle] = bench.best_seconds(
            ":",
            [
                &many,
                &own(action, &many),
                &few,
                &peer(action, &few),
                &peer(action, "./calls 1").replace("peer.txt", "idle.txt"),
            ],
        )?;
        require_hits(bench, "own.txt", OWN_HITS)?;
        require_hits(bench, "peer.txt", PEER_HITS)?;
        // bpftrace's start-up is taken off, and informer's is not.
        let (own_ns, peer_ns) =
            ((probed - plain) * 1e9 / OWN_HITS as f64, (traced - plain_few - idle) * 1e9 / PEER_HITS as f64);
        let detail = format!("{own_ns:.1} ns a hit, against {peer_ns:.0}");
        bench.row(&format!("{action}: times less than bpftrace"), peer_ns / own_ns, Target::AtLeast(share), &detail);

        let [plain, probed] = bench.best_seconds(":", [&split, &own(action, &split)])?;
        require_hits(bench, "own.txt", OWN_HITS)?;
        let shared_ns = (probed - plain) * 1e9 / OWN_HITS as f64;
        let detail = format!("{shared_ns:.1} ns of wall time a hit, {:.1} on each thread", 2.0 * shared_ns);
        bench.row(&format!("{action}: two threads over one"), shared_ns / own_ns, Target::AtMost(1.0), &detail);
    }
    let [own, peer] =
        bench.best_seconds(":", [&own("@n = count()", "./calls 1"), &peer("@n = count()", "./calls 1")])?;
    let detail = format!("{:.0} ms, against {:.0}", own * 1e3, peer * 1e3);
    bench.row("a whole run with one hit, over bpftrace's", own / peer, Target::AtMost(1.0), &detail);
    Ok(())
}
