//! `informer probe` beside bpftrace, which needs root, and its watchpoints beside gdb's.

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

fn native_counter(bench: &Bench, hits: u64) -> Result<()> {
    bench.shell(
        "cc -O2 -g -c $WORKLOADS/counter.c -o native.o
        clang -O2 -g -target bpf -c $WORKLOADS/counter.c -o ebpf.o",
    )?;
    let plain = format!("./calls {hits}");
    let probed = |kind| format!("$INFORMER probe -o {kind}.txt {kind}.o -- {plain}");
    let rounds = bench.rounds(":", [&plain, &probed("native"), &probed("ebpf")])?;
    ["native.txt", "ebpf.txt"].iter().try_for_each(|file| require_total(bench, file, hits))?;
    let ns_a_hit = |[plain, native, ebpf]: [f64; 3]| [native, ebpf].map(|time| (time - plain) * 1e9 / hits as f64);
    rounds.row(
        "a native counter over one in eBPF",
        |times| ns_a_hit(times)[0] / ns_a_hit(times)[1],
        Target::AtMost(1.5),
    );
    println!("    ns a hit: {:.1?}", ns_a_hit(rounds.medians()));
    Ok(())
}

/// gdb's start-up is taken off, and informer's is not.
fn watchpoints(bench: &Bench) -> Result<()> {
    const GDB_HITS: u64 = 20_000;
    bench.shell(
        "cc -O2 -g $WORKLOADS/stores.c -o stores && cp $WORKLOADS/watch.gdb .
        echo 'watchpoint:./stores:watched:w { @n = count(); }' > count_hits.bt
        echo 'watchpoint:./stores:watched:w { @stacks[ustack] = count(); @n = sum(args.new - args.old); } end { clear(@stacks); }' > stacks.bt",
    )?;
    let gdb = |hits, file| format!("gdb -batch -nx -x watch.gdb --args ./stores {hits} 0 > {file}");
    for (script, hits) in [("count_hits.bt", 500_000), ("stacks.bt", 1_000_000)] {
        let own = format!("$INFORMER probe -o own.txt {script} -- ./stores {hits} 0");
        let rounds = bench.rounds(":", [&own, &gdb(GDB_HITS, "peer.txt"), &gdb(1, "idle.txt")])?;
        require_total(bench, "own.txt", hits)?;
        require_total(bench, "peer.txt", GDB_HITS)?;
        let ns_a_hit = |[own, peer, idle]: [f64; 3]| [own * 1e9 / hits as f64, (peer - idle) * 1e9 / GDB_HITS as f64];
        let ratio = |times| ns_a_hit(times)[0] / ns_a_hit(times)[1];
        rounds.row(&format!("{script}: a watchpoint's hit over gdb's"), ratio, Target::AtMost(0.1));
        println!("    ns a hit: {:.0?}", ns_a_hit(rounds.medians()));
    }
    const OTHERS: u64 = 200_000_000;
    let watched = |others| format!("$INFORMER probe -o own.txt stacks.bt -- ./stores 1 {others}");
    let rounds = bench.rounds(":", [&format!("./stores 1 {OTHERS}"), &watched(OTHERS), &watched(0)])?;
    let [plain, watched, idle] = rounds.medians();
    println!(
        "    through sites: {:.1} ns for each other store, and {:.0} ms to start",
        (watched - idle - plain) * 1e9 / OTHERS as f64,
        idle * 1e3
    );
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
    native_counter(bench, HITS)?;
    watchpoints(bench)
}
