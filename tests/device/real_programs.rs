//! The system's own programs print what they do alone, under each tool.

use libtest_mimic::Trial;

use crate::support::{Scratch, trial};

const PROGRAMS: [(&str, &str); 5] = [
    (
        "bash",
        r#"bash -c 'trap "echo caught" USR1; for w in a b; do echo $w | tr a-z A-Z; done; kill -USR1 $$; (exit 3)'"#,
    ),
    ("git", "git -c color.ui=never diff --no-index --patience --stat -p sensor.c main.rs"),
    (
        "sqlite3",
        "sqlite3 :memory: 'select n % 7, sum(n), avg(n) from (with recursive t(n) as \
         (select 1 union select n + 1 from t limit 2000) select n from t) group by 1'",
    ),
    ("lua", "lua5.4 -e 'print(pcall(error, 1), coroutine.wrap(function() coroutine.yield(2 ^ 0.5) end)())'"),
    (
        "python",
        "python3 -c 'import threading, zlib; threading.Thread(target=print, args=[zlib.crc32(bytes(999))]).start()'",
    ),
];

pub fn trials() -> Vec<Trial> {
    let of_tool = |tool: &'static str| {
        PROGRAMS.map(|(name, command)| {
            trial(format!("real_programs::{name}::{tool}"), move |scratch| runs_as_alone(scratch, tool, command))
        })
    };
    ["trace", "profile", "heap", "time", "probe"].into_iter().flat_map(of_tool).collect()
}

fn runs_as_alone(scratch: &Scratch, tool: &str, command: &str) {
    ["tests/device/sensor.c", "tests/device/main.rs"].into_iter().for_each(|file| scratch.fetch(file));
    let options = if tool == "probe" { "-q -o counts -e 'uprobe:libc:malloc { @ = count(); }'" } else { "" };
    let ran = scratch.observe(&format!("{tool} {options}"), command);
    assert_ne!(ran.out, "", "`{command}` does not run");
    if tool == "probe" {
        let count = scratch.read("counts").trim().strip_prefix("@: ").and_then(|count| count.parse::<u64>().ok());
        return assert!(count > Some(10), "{}", ran.err);
    }
    let report = scratch.report();
    assert_eq!(report["lost_events"], 0);
    if tool == "trace" {
        let [found, traced] = ["functions", "traced"].map(|key| report["coverage"][key].as_f64().unwrap());
        assert!(found > 500.0 && traced / found >= 0.99, "{}", report["coverage"]);
    }
}
