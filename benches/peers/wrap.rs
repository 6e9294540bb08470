//! What wrapping costs through the GOTCHA interface, beside the plain operation and beside LLNL's library.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use crate::measure::{Bench, Target};

const NAMES: usize = 100;
const ROUNDS: usize = 15;

/// libLLVM imports each of the names, so each has slots to patch. The workload's wrappers abort, which rules out what
/// the workload, the libraries' destructors and LLNL's library call.
const CHOOSE_NAMES: &str = r#"
    symbols() { nm -D "$@" | awk 'NF > 1 && $(NF-1) ~ /^[UTWi]$/ { sub(/@.*/, "", $NF); print $NF }' | sort -u; }
    symbols --defined-only "$(cc -print-file-name=libc.so.6)" >libc
    symbols --undefined-only wrap_cost peer/lib/libgotcha.so.2 >called
    symbols --undefined-only "$(cc -print-file-name=libLLVM-14.so.1)" | comm -12 - libc | comm -23 - called |
        grep -vE '^(_|bcmp$|fflush$|free$|mem|pthread_)|alloc$'"#;

type Figures = HashMap<String, f64>;

pub fn run(bench: &mut Bench) -> Result<()> {
    let fetch = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/needs/gotcha.sh");
    bench.shell(&format!(
        r#""$INFORMER" gotcha install --prefix ours && mkdir -p peer/lib &&
        cp "$('{fetch}')/dftracer/lib64/libgotcha.so.2" peer/lib &&
        cc -O2 -Iours/include "$WORKLOADS/wrap_cost.c" -Lours/lib -lgotcha -ldl -o wrap_cost"#
    ))?;
    let names = bench.shell(CHOOSE_NAMES)?;
    // The workload adds `abs`.
    let names: Vec<&str> = names.lines().take(NAMES - 1).collect();
    ensure!(names.len() == NAMES - 1, "libLLVM imports only {} fitting names", names.len());

    let (mut ours, mut peer) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        for (prefix, runs) in [("ours", &mut ours), ("peer", &mut peer)] {
            let line = format!("LD_LIBRARY_PATH={prefix}/lib ./wrap_cost libLLVM-14.so.1 {}", names.join(" "));
            runs.push(parse(&bench.shell(&line)?)?);
        }
    }

    for (what, wrapped, plain, unit, limit) in [
        ("a wrapped call, in plain calls", "wrapped_call_ns", "call_ns", "ns", 2.5),
        ("gotcha_wrap of 100 names, in plain dlopens", "wrap_us", "dlopen_us", "us", 8.0),
        ("a later dlopen and dlclose, in plain ones", "wrapped_dlopen_us", "dlopen_us", "us", 1.2),
    ] {
        let (cost, base) = (least(&ours, wrapped), least(&ours, plain));
        let peers = least(&peer, wrapped) / least(&peer, plain);
        let detail = format!("{cost} against {base} {unit}; GOTCHA {peers:.2}");
        bench.row(what, cost / base, Target::AtMost(limit), &detail);
    }
    Ok(())
}

/// Reads `name value name value ...`.
fn parse(output: &str) -> Result<Figures> {
    let words: Vec<&str> = output.split_whitespace().collect();
    let figure = |[name, value]: &[&str; 2]| Ok((name.to_string(), value.parse().context("wrap_cost's output")?));
    words.as_chunks().0.iter().map(figure).collect()
}

fn least(runs: &[Figures], name: &str) -> f64 {
    runs.iter().filter_map(|figures| figures.get(name).copied()).fold(f64::NAN, f64::min)
}
