//! Exports a recording, and asks each format's own reader what it holds.

use serde_json::Value;

use crate::samples::{Figures, items, json, summed};
use crate::support::Scratch;

/// By function: its own figure, and that with its callees.
pub struct Read {
    pub own: Figures,
    pub total: Figures,
}

pub fn folded(scratch: &Scratch, arguments: &str) -> Read {
    let text = scratch.succeed(&format!("informer export --to folded {arguments}"));
    let stacks: Vec<(Vec<_>, u64)> = text
        .lines()
        .map(|line| line.rsplit_once(' ').unwrap())
        .map(|(stack, value)| (stack.split(';').collect(), value.parse().unwrap()))
        .collect();
    let once_each = stacks.iter().flat_map(|(names, value)| {
        let firsts = names.iter().enumerate().filter(|(depth, name)| !names[..*depth].contains(name));
        firsts.map(|(_, name)| (*name, *value))
    });
    Read { own: summed(stacks.iter().map(|(names, value)| (names[names.len() - 1], *value))), total: summed(once_each) }
}

/// `unit` is what pprof is to count in.
pub fn pprof(scratch: &Scratch, arguments: &str, unit: &str) -> Read {
    scratch.succeed(&format!("informer export --to pprof -o profile {arguments}"));
    // A newer Go builds the tool when it is first used, so the caller's cache serves.
    scratch.build(&format!("go tool pprof -top -nodefraction=0 -unit={unit} profile > top 2> errors"));
    assert_eq!(scratch.read("errors"), "");
    let top = scratch.read("top");
    let rows: Vec<_> = top
        .lines()
        .skip_while(|line| !line.contains("flat%"))
        .skip(1)
        .map(|line| {
            let (words, name) =
                (line.split_whitespace().collect::<Vec<_>>(), line.splitn(4, '%').nth(3).unwrap().trim());
            let figure = |word: &str| word.trim_end_matches(char::is_alphabetic).parse::<u64>().unwrap();
            (name, figure(words[0]), figure(words[3]))
        })
        .collect();
    Read { own: summed(rows.iter().map(|row| (row.0, row.1))), total: summed(rows.iter().map(|row| (row.0, row.2))) }
}

pub fn callgrind(scratch: &Scratch, arguments: &str, event: &str) -> Read {
    scratch.succeed(&format!("informer export --to callgrind -o profile {arguments}"));
    let [own, total] = ["no", "yes"].map(|inclusive| {
        let options = format!("--auto=no --threshold=100 --show-percs=no --show={event} --inclusive={inclusive}");
        let ran = scratch.run(&format!("callgrind_annotate {options} profile"));
        assert_eq!((ran.status, &*ran.err), (0, ""));
        let rows = ran
            .out
            .lines()
            .skip_while(|line| !line.ends_with("file:function"))
            .skip(2)
            .take_while(|line| !line.is_empty());
        summed(rows.filter_map(|line| {
            let (figure, place) = line.trim_start().split_once(' ').unwrap();
            let name = place.split_once(':').unwrap().1.rsplit_once(" [").unwrap().0;
            (name != "[all]").then(|| (name, figure.replace(',', "").parse().unwrap_or(0)))
        }))
    });
    Read { own, total }
}

/// Graphviz's layout, in which each node has the `name` that is drawn first in it.
pub fn dot(scratch: &Scratch, arguments: &str) -> Value {
    scratch.succeed(&format!("informer export --to dot -o graph {arguments}"));
    let ran = scratch.run("XDG_CACHE_HOME=$PWD dot -Tjson graph");
    assert_eq!((ran.status, &*ran.err), (0, ""));
    let mut graph: Value = serde_json::from_str(&ran.out).unwrap();
    for node in graph["objects"].as_array_mut().unwrap() {
        node["name"] = items(&node["_ldraw_"]).find_map(|step| step.get("text")).unwrap().clone();
    }
    for list in ["objects", "edges"] {
        for item in graph[list].as_array_mut().into_iter().flatten() {
            for key in ["total", "self", "count"] {
                item[key] = item[key].as_str().map(|text| text.parse::<u64>().unwrap()).into();
            }
        }
    }
    graph
}

pub fn perfetto(scratch: &Scratch, arguments: &str) -> Value {
    scratch.succeed(&format!("informer export --to perfetto -o trace {arguments}"));
    let project = env!("CARGO_MANIFEST_DIR");
    let definitions = format!("PYTHONPATH=$('{project}/scripts/needs/perfetto.sh')");
    scratch.build(&format!("{definitions} python3 '{project}/tests/export/read_perfetto.py' trace > read"));
    json(scratch, "cat read")
}
