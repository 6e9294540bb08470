//! Each file in `cases` is a program whose opening comment says how to build and run it, and what the figures are.
//!
//! - `build:` is a shell line, in which `$CC` is the C compiler with the usual flags.
//! - `run:` is `[OPTIONS --] COMMAND`. The command must behave as it does alone.
//! - `FIELD:` gives that field of the JSON as `NAME=VALUE`, for a function or for `all`. `A..B` is a range.
//!   The figures hold for each `run` line of the group above them.

use std::path::Path;

use libtest_mimic::Trial;
use serde_json::Value;

use crate::support::{Scratch, trial};

pub fn trials() -> Vec<Trial> {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/heap/cases").read_dir().unwrap();
    let paths = files.map(|file| file.unwrap().path()).filter(|path| path.extension().unwrap() != "h");
    paths
        .map(|path| {
            trial(format!("cases::{}", path.file_name().unwrap().display()), move |scratch| check(scratch, &path))
        })
        .collect()
}

/// Builds a case, and gives the other lines of its header.
pub fn build(scratch: &Scratch, name: &str) -> Vec<(String, String)> {
    scratch.fetch("tests/heap/cases/case.h");
    scratch.fetch(format!("tests/heap/cases/{name}"));
    let source = scratch.read(name);
    let header =
        source.split("*/").next().unwrap().lines().filter_map(|line| line.strip_prefix(" * ")?.split_once(": "));
    let (builds, rest): (Vec<_>, Vec<_>) =
        header.filter(|(key, _)| !key.contains(' ')).partition(|(key, _)| *key == "build");
    for (_, line) in builds {
        scratch.build(&format!("FLAGS='-g -O1 -fno-builtin -Wall -Wextra -Werror -pthread'; CC=\"cc $FLAGS\"; {line}"));
    }
    rest.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

fn check(scratch: &Scratch, path: &Path) {
    let lines = build(scratch, path.file_name().unwrap().to_str().unwrap());
    assert!(lines.first().is_some_and(|(key, _)| key == "run"));
    for group in lines.chunk_by(|earlier, later| earlier.0 == "run" || later.0 != "run") {
        let (runs, figures) = group.split_at(group.partition_point(|(key, _)| key == "run"));
        assert!(!figures.is_empty());
        for (_, run) in runs {
            let (options, command) = run.split_once(" -- ").unwrap_or(("", run));
            let errors = scratch.observe(&format!("heap {options}"), command).err;
            let report = scratch.report();
            assert_eq!(report["lost_events"], 0, "{run}: {errors}");
            for (field, items) in figures {
                for (name, wanted) in items.split(' ').map(|item| item.rsplit_once('=').unwrap()) {
                    let found = figure(&report, name, field);
                    let (least, most) = wanted.split_once("..").unwrap_or((wanted, wanted));
                    let is_right = match found.as_u64() {
                        Some(found) if wanted != "null" => {
                            (least.parse().unwrap()..=most.parse().unwrap()).contains(&found)
                        }
                        _ => wanted.parse::<Value>().is_ok_and(|wanted| wanted == found),
                    };
                    assert!(is_right, "{run}: {field} of {name} is {found}, not {wanted}\n{errors}");
                }
            }
        }
    }
}

/// A function that is not listed has allocated nothing.
fn figure(report: &Value, name: &str, field: &str) -> Value {
    let heap = &report["heap"];
    assert!(heap.get(field).is_some(), "there is no field {field}");
    let row = heap["functions"].as_array().unwrap().iter().find(|function| function["name"] == name);
    if name == "all" { heap[field].clone() } else { row.map_or(0.into(), |row| row[field].clone()) }
}
