//! One trial for each `build` line of each file in `cases/`, and in its folder for this architecture.
//!
//! | Header line | Meaning |
//! |---|---|
//! | `build` | A compiler and its options. The source and `-o case` follow. |
//! | `build on x86_64`, `build on aarch64` | The same, for one architecture. |
//! | `before` | A shell line that runs first. |
//! | `calls` | `function=count`, which must be exact. |
//! | `edges` | `caller>callee=count`. |
//! | `hooks` | Unless it is `no`, the first build is repeated with `-finstrument-functions`. |
//! | `inexact` | Functions whose end may have to be inferred. No other's may. |
//! | `status` | The exit status, if it is not 0. |
//!
//! The program must also print what it prints alone.

use std::env::consts::ARCH;

use libtest_mimic::Trial;

use crate::support::{Scratch, trial};
use crate::{calls, rows};

#[derive(Clone)]
struct Case {
    file: String,
    source: String,
}

impl Case {
    fn lines(&self, key: &str) -> impl Iterator<Item = &str> {
        let header = self.source.split("*/").next().unwrap();
        header.lines().filter_map(move |line| line.strip_prefix(" * ")?.strip_prefix(key)?.strip_prefix(": "))
    }

    fn counts(&self, key: &str) -> impl Iterator<Item = (&str, u64)> {
        let items = self.lines(key).flat_map(str::split_whitespace).map(|item| item.split_once('=').unwrap());
        items.map(|(name, count)| (name, count.parse().unwrap()))
    }

    fn check(&self, scratch: &Scratch, build: &str) {
        scratch.fetch("tests/trace/cases/case.h");
        scratch.write(&self.file, &self.source);
        self.lines("before").for_each(|line| scratch.build(line));
        scratch.build(&format!("{build} {} -o case", self.file));
        let ran = scratch.observe("trace", "./case");
        assert_eq!(ran.status, self.lines("status").next().map_or(0, |status| status.parse().unwrap()), "{ran:?}");
        let report = scratch.report();
        assert_eq!((&report["lost_events"], &report["complete"]), (&0.into(), &true.into()), "{}", ran.err);
        assert!(self.counts("calls").count() > 0);
        for (name, count) in self.counts("calls") {
            assert_eq!(calls(&report, name), count, "calls of {name}");
            let mut named = rows(&report, "/functions").iter().filter(|row| row["name"] == name);
            let may_be_inexact = self.lines("inexact").flat_map(str::split_whitespace).any(|other| other == name);
            assert!(may_be_inexact || named.all(|row| row["inferred_ends"] == 0), "an end of {name} was not seen");
        }
        for (edge, count) in self.counts("edges") {
            let (caller, callee) = edge.split_once('>').unwrap();
            let found = rows(&report, "/edges").iter().find(|row| row["caller"] == caller && row["callee"] == callee);
            assert_eq!(found.map_or(0, |row| row["calls"].as_u64().unwrap()), count, "{edge} in {}", report["edges"]);
        }
    }
}

pub fn trials() -> Vec<Trial> {
    let folders = ["", ARCH].map(|folder| format!("{}/tests/trace/cases/{folder}", env!("CARGO_MANIFEST_DIR")));
    let entries = folders.iter().flat_map(|folder| std::fs::read_dir(folder).unwrap()).map(Result::unwrap);
    let mut trials = Vec::new();
    for entry in entries.filter(|entry| entry.path().is_file() && entry.file_name() != "case.h") {
        let case = Case {
            file: entry.file_name().into_string().unwrap(),
            source: std::fs::read_to_string(entry.path()).unwrap(),
        };
        let mut builds: Vec<String> =
            case.lines("build").chain(case.lines(&format!("build on {ARCH}"))).map(String::from).collect();
        assert!(!builds.is_empty(), "{} has no build line", case.file);
        if case.lines("hooks").next() != Some("no") {
            builds.push(format!("{} -finstrument-functions", builds[0]));
        }
        for build in builds {
            let case = case.clone();
            trials.push(trial(format!("cases::{} [{build}]", case.file), move |scratch| case.check(scratch, &build)));
        }
    }
    trials
}
