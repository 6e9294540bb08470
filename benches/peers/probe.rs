//! `informer probe` beside bpftrace, which needs root.

use anyhow::{Result, ensure};

use crate::measure::{Bench, Target};

const PEER_HITS: u64 = 1_000_000;

/// A run that missed hits would look fast.
fn require_total(bench: &Bench, file: &str, total: u64) -> Result<()> {
    let text = std::fs::read_to_string(bench.folder().join(file))?;
    let counted: u64 =
        text.lines().filter_map(|line| line.strip_prefix('@')?.rsplit(' ').next()?.parse::<u64>().ok()).sum();
    ensure!(counted == total, "{file} counts {counted} of {total}");
    Ok(())
}

/// informer gets more hits than bpftrace, so that the start-up of neither weighs much. Two hits add `pair` to the maps.
fn compare(bench: &Bench, script: &str, program: &str, (hits, pair): (u64, u64), times_less: f64) -> Result<()> {
    let (many, few) = (format!("{program} {hits}"), format!("{program} {PEER_HITS}"));
    let own = format!("$INFORMER probe -o own.txt {script} -- {many}");
    let (peer, idle) =
        (format!("bpftrace -o peer.txt {script} -c '{few}'"), format!("bpftrace {script} -c '{program} 1'"));
    let rounds = bench.rounds(":", [&many, &own, &few, &peer, &idle])?;
    require_total(bench, "own.txt", hits / 2 * pair)?;
    require_total(bench, "peer.txt", PEER_HITS / 2 * pair)?;
    // bpftrace's start-up is taken off, and informer's is not.
    let ns_a_hit = |[plain, probed, plain_few, traced, idle]: [f64; 5]| {
        [(probed - plain) * 1e9 / hits as f64, (traced - plain_few - idle) * 1e9 / PEER_HITS as f64]
    };
    let ratio = |times| ns_a_hit(times)[1] / ns_a_hit(times)[0];
    rounds.row(&format!("{script}: times less than bpftrace"), ratio, Target::AtLeast(times_less));
    println!("    ns a hit: {:.1?}", ns_a_hit(rounds.medians()));
    Ok(())
}

pub fn run(bench: &mut Bench) -> Result<()> {
    const HITS: u64 = 100_000_000;
    // Without optimisation a function starts with a push, which the kernel emulates and need not single-step.
    bench.shell(
        "cc -O0 -g -pthread $WORKLOADS/calls.c -o calls && cc -O0 -g $WORKLOADS/orders.c -o orders && cp $WORKLOADS/orders.bt .
        echo 'uprobe:./calls:step { @n = count(); }' > count.bt
        echo 'uprobe:./calls:step { @[arg0 & 255] = count(); }' > keyed.bt",
    )?;
    compare(bench, "orders.bt", "./orders", (HITS / 10, 7), 5.0)?;
    for script in ["count.bt", "keyed.bt"] {
        compare(bench, script, "./calls", (HITS, 2), 80.0)?;
        let [one, two] = [format!("./calls {HITS}"), format!("./calls {} 2", HITS / 2)];
        let probed = |command| format!("$INFORMER probe -o own.txt {script} -- {command}");
        let rounds = bench.rounds(":", [&one, &probed(&one), &two, &probed(&two)])?;
        require_total(bench, "own.txt", HITS)?;
        let ratio = |[one, probed_one, two, probed_two]: [f64; 4]| (probed_two - two) / (probed_one - one);
        rounds.row(&format!("{script}: two threads over one"), ratio, Target::AtMost(1.0));
    }
    let rounds = bench.rounds(":", ["$INFORMER probe count.bt -- ./calls 1", "bpftrace count.bt -c './calls 1'"])?;
    rounds.row("a whole run with one hit, over bpftrace's", |[own, peer]| own / peer, Target::AtMost(1.0));
    Ok(())
}
