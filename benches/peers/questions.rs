//! Arguments, library calls and filters beside uftrace and ltrace, and `symbolize` beside addr2line.

use std::fmt::Write;

use anyhow::Result;

use crate::measure::{Bench, Target, added_share};

const CLEAN: &str = "rm -rf informer.data uftrace.data uftrace.data.old";
const CALLS: f64 = 1e7;
/// ltrace stops the program twice for each.
const CALLS_FOR_LTRACE: f64 = 1e4;
const LINES: u64 = 1_000_000;

pub fn run(bench: &mut Bench) -> Result<()> {
    bench.shell(
        "cc -O2 -g -pthread $WORKLOADS/calls.c -o calls
        cc -O2 -g -fno-builtin -Wl,-z,lazy $WORKLOADS/library_calls.c -o library_calls",
    )?;
    for (function, format) in [("labs", "i64"), ("strlen", "s")] {
        let same_values = format!("--force -A {function}@arg1/{format} -R {function}@retval");
        let command = format!("./library_calls {function} {CALLS}");
        let ours = added(bench, &format!("--libcalls on {function}"), &command, "--libcalls", &same_values)?;
        let few = format!("./library_calls {function} {CALLS_FOR_LTRACE}");
        let [plain, theirs] = bench.rounds(":", [&few, &format!("ltrace -o /dev/null {few}")])?.medians();
        let theirs = (theirs - plain) / CALLS_FOR_LTRACE;
        bench.row(
            "  ltrace adds, times as much",
            theirs / ours,
            Target::AtLeast(1500.0),
            &format!("{:.0} µs", theirs * 1e6),
        );
    }
    added(bench, "--args on calls.c", "./calls", "--args step", "-P step -A step@arg1 -R step@retval")?;
    ruled_out(bench)?;
    symbolize(bench)
}

/// Gives the seconds that informer adds to a call.
fn added(bench: &Bench, what: &str, command: &str, ours: &str, theirs: &str) -> Result<f64> {
    let (ours, theirs) = (format!("$INFORMER trace {ours} -- {command}"), format!("uftrace record {theirs} {command}"));
    let rounds = bench.rounds(CLEAN, [command, &ours, &theirs])?;
    rounds.row(&format!("{what}, share of what uftrace adds"), added_share, Target::AtMost(0.25));
    let [plain, ours, _] = rounds.medians();
    Ok((ours - plain) / CALLS)
}

fn ruled_out(bench: &Bench) -> Result<()> {
    let rounds = bench.rounds(CLEAN, ["./calls 1000000000", "$INFORMER trace -N step -- ./calls 1000000000"])?;
    rounds.row("calls.c with -N step, times as long as plain", |[plain, ours]| ours / plain, Target::AtMost(1.05));
    Ok(())
}

/// The addresses are spread over all the code of a program with much inlining.
fn symbolize(bench: &Bench) -> Result<()> {
    bench.shell("c++ -O2 -g -no-pie $WORKLOADS/containers.cpp -o containers")?;
    let text = bench.shell("size -A containers | awk '$1 == \".text\" { print $2, $3 }'")?;
    let [size, start] = [0, 1].map(|place| text.split_whitespace().nth(place).unwrap_or_default().parse::<u64>());
    let (size, start, mut log, mut addresses) = (size?, start?, String::new(), String::new());
    for line in 0..LINES {
        let address = start + (line.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % size;
        writeln!(log, "--Entering E{address:#x}")?;
        writeln!(addresses, "{address:#x}")?;
    }
    std::fs::write(bench.folder().join("log"), log)?;
    std::fs::write(bench.folder().join("addresses"), addresses)?;
    let lines =
        ["$INFORMER symbolize --exe containers log > /dev/null", "addr2line -f -e containers < addresses > /dev/null"];
    let what = "symbolize, times as fast as addr2line";
    bench.rounds(":", lines)?.row(what, |[ours, theirs]| theirs / ours, Target::AtLeast(1.0));
    Ok(())
}
