//! Programs that were not written for these tests.

use std::collections::HashMap;

use libtest_mimic::Trial;

use crate::support::{Scratch, trial};
use crate::{calls, rows};

/// Each with the least share of its functions that must be traced.
const PROGRAMS: [(&str, &str, f64); 6] = [
    ("git", "git -c color.ui=never diff --no-index --patience --stat -p words.lua orders.sql", 0.99),
    (
        "bash",
        r#"bash -c 'trap "echo caught" USR1; f() { echo $1 | tr a-z A-Z; }; for w in a b; do f $w; done; kill -USR1 $$; (exit 3)'"#,
        0.99,
    ),
    ("sqlite3", "sqlite3 :memory: '.read orders.sql'", 0.99),
    ("lua", "lua5.4 -e 'print(pcall(error, 1), coroutine.wrap(function() coroutine.yield(2) end)())' words.lua", 0.99),
    (
        "python",
        "python3 -c 'import hashlib, json, threading; threading.Thread(target=print, args=[hashlib.sha256(json.dumps([1]).encode()).hexdigest()]).start()'",
        0.99,
    ),
    ("informer", "informer replay format-1.data", 0.95),
];

pub fn trials() -> Vec<Trial> {
    let programs = PROGRAMS.map(|(name, command, share)| {
        trial(format!("real_programs::{name}"), move |scratch| runs_as_alone(scratch, command, share))
    });
    programs.into_iter().chain(crate::trials![counts_equal_callgrinds]).collect()
}

/// The benchmark's workloads, cut to a fiftieth.
fn fetch_workloads(scratch: &Scratch) {
    for (name, long, short) in [("words.lua", "300000", "6000"), ("orders.sql", "200000", "4000")] {
        scratch.fetch(format!("benches/workloads/{name}"));
        scratch.write(name, scratch.read(name).replace(long, short));
    }
}

fn runs_as_alone(scratch: &Scratch, command: &str, least_share: f64) {
    fetch_workloads(scratch);
    scratch.fetch("tests/trace/recordings/format-1.data");
    assert_ne!(scratch.observe("trace", command).out, "", "`{command}` does not run");
    let report = scratch.report();
    let [found, traced] = ["functions", "traced"].map(|key| report["coverage"][key].as_f64().unwrap());
    assert!(found > 500.0 && traced / found >= least_share, "{}", report["coverage"]);
    assert!(report["complete"] == true && rows(&report, "/functions").len() > 100);
}

fn counts_equal_callgrinds(scratch: &Scratch) {
    fetch_workloads(scratch);
    // SQLite's work does not depend on addresses or the time, as Lua's hashing does.
    scratch.write(
        "host.c",
        r#"#include <sqlite3.h>
        int main(int count, char **words) { sqlite3 *base; sqlite3_open(":memory:", &base); return sqlite3_exec(base, words[1], 0, 0, 0); }"#,
    );
    scratch.build("gcc -O2 -no-pie host.c -l:libsqlite3.a -lm -o host");
    let rows = (200_000 / crate::support::slowdown().pow(2)).to_string();
    scratch.write("orders.sql", scratch.read("orders.sql").replace("200000", &rows));
    let command = r#"./host "$(cat orders.sql)""#;
    let options = "--compress-strings=no --compress-pos=no --dump-instr=yes --dump-line=no --skip-plt=no";
    scratch.succeed(&format!("valgrind --tool=callgrind {options} --callgrind-out-file=profile {command}"));
    scratch.observe("trace", command);
    let report = scratch.report();

    // callgrind takes some jumps for calls, so its count of each function's first instruction is the oracle.
    let (profile, mut runs) = (scratch.read("profile"), HashMap::<u64, u64>::new());
    let (mut lines, mut is_own) = (profile.lines(), false);
    while let Some(line) = lines.next() {
        is_own = line.strip_prefix("ob=").map_or(is_own, |object| object.ends_with("/host"));
        if line.starts_with("calls=") {
            lines.next();
        } else if let Some((address, count)) =
            line.strip_prefix("0x").and_then(|it| it.split_once(' ')).filter(|_| is_own)
        {
            *runs.entry(u64::from_str_radix(address, 16).unwrap()).or_default() += count.parse::<u64>().unwrap();
        }
    }
    let (listing, mut expected) = (scratch.succeed("objdump -d -j .text --no-show-raw-insn host"), HashMap::new());
    let mut current = "";
    let name = |label: &str| debuginfo::demangle(label.trim_matches(['<', '>']));
    for line in listing.lines() {
        if let Some((address, label)) =
            line.strip_suffix(':').and_then(|it| it.split_once(' ')).filter(|it| it.1.starts_with('<'))
        {
            current = label;
            let count = runs.get(&u64::from_str_radix(address, 16).unwrap());
            count.into_iter().for_each(|count| *expected.entry(name(label)).or_insert(0) += count);
        } else if line.contains(current) && !line.contains("\tcall") && !line.contains("\tbl\t") {
            // A loop may start at the first instruction.
            expected.remove(&name(current));
        }
    }
    // The second is a label within aarch64's `_start`.
    expected.retain(|name, _| !name.ends_with(".cold") && name != "__wrap_main");
    assert!(expected.len() > 300, "{expected:?}");
    let differing: Vec<_> = expected
        .iter()
        .filter(|(name, count)| calls(&report, name) != **count)
        .map(|(name, count)| (name, count, calls(&report, name)))
        .collect();
    assert_eq!(differing, []);
}
