//! Every view, export and merge of made-up recordings agrees with `report`, however odd or large the calls.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use model::Process;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use query::diff::Diff;
use query::graph::Graph;
use query::merge::{Input, Ranks, Recordings};
use query::profile::{Order, Profile};
use query::tree::{Detail, Frames, Tree};
use query::{Error, Sink};
use recording::calls::{Decoder, Encoder, Event, Leave};
use recording::{Chunk, ChunkKind, ChunkWriter, End, Function, Measures, Record, Start, Thread};
use report::export::{self, Format, Options};
use report::json;
use serde_json::Value;
use tempfile::NamedTempFile;
use text::Palette;

const FORMATS: [Format; 6] =
    [Format::Html, Format::Perfetto, Format::Pprof, Format::Folded, Format::Callgrind, Format::Dot];
const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const RETURN: Event = Event::Leave(Leave::Returned);

/// Two threads take turns, a chunk at a time, through the same events.
fn chunks(events: &[Event], events_a_chunk: usize) -> Vec<Chunk> {
    let start =
        Record::Start(Start { command: vec!["sample".into()], measures: Measures::of_calls(), ..Start::default() });
    let functions = NAMES.map(|name| Record::Function(Function { name: name.into(), ..Function::default() }));
    let threads = [1, 2].map(|tid| Record::Thread(Thread { tid, ..Thread::default() }));
    let mut chunks = vec![Chunk::of_records([start].iter().chain(&functions).chain(&threads))];
    let (mut encoders, mut time_ns) = ([0, 1].map(Encoder::new), 0);
    for part in events.chunks(events_a_chunk) {
        for encoder in &mut encoders {
            for &event in part {
                time_ns += 1 + time_ns % 7;
                encoder.push(time_ns, event);
            }
            chunks.push(encoder.take_chunk());
        }
    }
    let process = Process { end_ns: Some(time_ns), user_ns: Some(5), system_ns: Some(5), ..Process::default() };
    chunks.push(Chunk::of_records(&[Record::Process(process), Record::End(End { time_ns, ..End::default() })]));
    chunks
}

fn file_of(chunks: &[Chunk]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let mut writer = ChunkWriter::new(file.as_file()).unwrap();
    chunks.iter().for_each(|chunk| _ = writer.write(chunk, u64::MAX).unwrap());
    file
}

fn open(file: &NamedTempFile) -> Result<Recordings<'static>, Error> {
    let opener = Box::new(|_: &_, file: File| Ok(Box::new(file) as Box<dyn Input>));
    Recordings::open(&[PathBuf::from(file.path())], false, opener)
}

fn exported(file: &NamedTempFile, format: Format) -> Result<String, Error> {
    let mut out = Vec::new();
    export::write(&mut open(file)?, format, Options { measure: None, nodes: 2 }, &mut out)?;
    Ok(String::from_utf8_lossy(&out).into())
}

fn figures(report: &Value, key: &str) -> BTreeMap<String, u64> {
    let called = report["functions"].as_array().unwrap().iter().filter(|function| function["calls"] != 0);
    called.map(|function| (function["name"].as_str().unwrap().into(), function[key].as_u64().unwrap())).collect()
}

fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().unwrap().iter()
}

/// The calls from one function to another.
type Edges = BTreeMap<[String; 2], u64>;

fn edges(report: &Value) -> Edges {
    let pair = |edge: &Value| ["caller", "callee"].map(|end| edge[end].as_str().unwrap().into());
    items(&report["edges"]).map(|edge| (pair(edge), edge["calls"].as_u64().unwrap())).collect()
}

fn edges_among(neighbours: &Value, side: &str) -> Edges {
    let pairs = items(neighbours).flat_map(|row| items(&row[side]).map(move |other| (row, other)));
    let edge = |(row, other): (&Value, &Value)| {
        let ends = if side == "callers" { [other, row] } else { [row, other] };
        let [caller, callee] = ends.map(|end| end["name"].as_str().map(String::from));
        Some(([caller?, callee?], other["calls"].as_u64().filter(|&calls| calls > 0)?))
    };
    pairs.filter_map(edge).collect()
}

fn report_of(file: &NamedTempFile, with_tree: bool) -> Value {
    let (profile, mut out) = (Profile::read(file.reopen().unwrap(), with_tree).unwrap(), Vec::new());
    let (measure, neighbours) = (&profile.contents.start.measures.list[0], &["*".parse().unwrap()]);
    json::one::write(
        &profile,
        json::one::Options { order: Order::Name, measure, with_callees: false, with_tree, neighbours },
        &mut out,
    )
    .unwrap();
    serde_json::from_slice(&out).unwrap()
}

/// The manual's definitions, followed with a plain stack: each function's calls, total and self time, and the edges.
fn by_the_manual(chunks: &[Chunk]) -> (BTreeMap<String, [u64; 3]>, Edges) {
    let (mut functions, mut edges) = (BTreeMap::<_, [u64; 3]>::new(), Edges::new());
    let mut threads: [(Vec<&str>, u64); 2] = Default::default();
    for chunk in chunks.iter().filter(|chunk| chunk.kind == ChunkKind::Calls) {
        let events = Decoder::new(chunk).unwrap();
        let (stack, last_ns) = &mut threads[events.thread as usize];
        let walked = events.for_each(|time_ns, event| {
            let (elapsed, innermost) = (time_ns - std::mem::replace(last_ns, time_ns), stack.last().copied());
            for name in NAMES.into_iter().filter(|name| stack.contains(name)) {
                let [_, total, own] = functions.entry(name.to_owned()).or_default();
                (*total, *own) = (*total + elapsed, *own + if innermost == Some(name) { elapsed } else { 0 });
            }
            if let Event::Leave(_) | Event::Replace(_) = event {
                stack.pop();
            }
            if let Event::Enter(function) | Event::Replace(function) | Event::Reopen(function) = event {
                stack.push(NAMES[function as usize]);
            }
            if let (Event::Enter(_) | Event::Replace(_), Some(&callee)) = (event, stack.last()) {
                functions.entry(callee.to_owned()).or_default()[0] += 1;
                innermost.into_iter().for_each(|caller| *edges.entry([caller.into(), callee.into()]).or_default() += 1);
            }
            Some(())
        });
        walked.unwrap();
    }
    (functions, edges)
}

/// Takes the tree in parts, as if it were large.
#[derive(Default)]
struct Piecemeal(Graph);

impl Sink for Piecemeal {
    fn most_nodes(&self) -> usize {
        0
    }

    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> std::io::Result<()> {
        self.0.stacks(frames, tree)
    }
}

/// Gives the folded stacks.
fn assert_agreement(file: &NamedTempFile) -> String {
    let (alone, mut merged) = (report_of(file, false), Vec::new());
    json::merged::write(&Ranks::read(&mut open(file).unwrap(), None, true).unwrap(), &mut merged).unwrap();
    let merged: Value = serde_json::from_slice(&merged).unwrap();
    ["calls", "total_ns", "self_ns"]
        .into_iter()
        .for_each(|key| assert_eq!(figures(&merged, key), figures(&alone, key)));
    assert_eq!(merged["edges"], alone["edges"]);
    for side in ["callers", "callees"] {
        assert_eq!(edges_among(&alone["neighbours"], side), edges(&alone), "{side}");
    }

    let (folded, mut left) = (exported(file, Format::Folded).unwrap(), figures(&alone, "self_ns"));
    for (stack, value) in folded.lines().map(|line| line.rsplit_once(' ').unwrap()) {
        left.get_mut(stack.rsplit(';').next().unwrap())
            .into_iter()
            .for_each(|left| *left -= value.parse::<u64>().unwrap());
    }
    assert!(left.values().all(|&left| left == 0), "{left:?} is missing from the folded stacks");
    folded
}

/// Entries and exits nest, but some frames stay open.
fn events() -> impl Strategy<Value = Vec<Event<'static>>> {
    prop::collection::vec((0..9u8, 0..4u32), 0..60).prop_map(|steps| {
        let mut depth = 0;
        let event = |(choice, function)| {
            let (event, deeper) = match choice {
                0..3 if depth > 0 => (Event::Leave(if choice == 0 { Leave::Inferred } else { Leave::Returned }), -1),
                3 if depth > 0 => (Event::Replace(function), 0),
                4 => (Event::Reopen(function), 1),
                5 => (Event::Output { descriptor: 1, text: b"one\ntw" }, 0),
                _ => (Event::Enter(function), 1),
            };
            depth += deeper;
            event
        };
        steps.into_iter().map(event).collect()
    })
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_calls_agree(events in events(), events_a_chunk in 1..20usize) {
        assert_agreement(&file_of(&chunks(&events, events_a_chunk)));
    }

    #[test]
    fn the_table_the_edges_and_the_tree_are_as_the_manual_says(events in events(), events_a_chunk in 1..20usize) {
        let chunks = chunks(&events, events_a_chunk);
        let (report, (expected, expected_edges)) = (report_of(&file_of(&chunks), true), by_the_manual(&chunks));
        let sums = |list: &str| {
            let mut sums = BTreeMap::<String, [u64; 3]>::new();
            for row in items(&report[list]) {
                let sum = sums.entry(row["name"].as_str().unwrap().into()).or_default();
                sum.iter_mut().zip(["calls", "total_ns", "self_ns"]).for_each(|(sum, key)| *sum += row[key].as_u64().unwrap());
            }
            sums
        };
        prop_assert_eq!((&sums("functions"), edges(&report)), (&expected, expected_edges));
        let in_tree = sums("tree");
        for (name, [calls, _, own]) in expected {
            prop_assert_eq!([in_tree[&name][0], in_tree[&name][2]], [calls, own]);
        }
    }

    #[test]
    fn a_tree_in_parts_sums_as_a_whole_one_does(events in events(), events_a_chunk in 1..20usize) {
        let (file, mut whole, mut parts) = (file_of(&chunks(&events, events_a_chunk)), Graph::default(), Piecemeal::default());
        for sink in [&mut whole as &mut dyn Sink, &mut parts] {
            open(&file).unwrap().gather(Detail::Functions, sink).unwrap();
        }
        let [whole, parts] = [whole, parts.0].map(|graph| {
            let rows: Vec<_> = graph.functions().map(|(frame, row)| (frame, row.own.to_vec(), row.total[Measures::TIME])).collect();
            let edges = graph.edges.iter().map(|edge| ((edge.caller, edge.callee), edge.row.own.to_vec()));
            (rows, edges.collect::<BTreeMap<_, _>>())
        });
        prop_assert_eq!(whole, parts);
    }

    #[test]
    fn nonsense_never_panics(events in events(), changes in prop::collection::vec(any::<(Index, Index, u8)>(), 0..4)) {
        let mut chunks = chunks(&events, 10);
        changes.into_iter().for_each(|(chunk, place, value)| *place.get_mut(&mut chunk.get_mut(&mut chunks).bytes) = value);
        let file = file_of(&chunks);
        FORMATS.into_iter().for_each(|format| _ = exported(&file, format));
        if let (Ok(mut old), Ok(mut new)) = (open(&file), open(&file)) {
            let diff = Diff::of(&mut old, &mut new, &query::diff::Options::default()).unwrap();
            report::diff::write(&diff, 5, Palette::default(), &mut Vec::new()).unwrap();
        }
    }
}

#[test]
fn a_million_stacks_stream() {
    fn branch(events: &mut Vec<Event>, depth: u32) {
        for function in (0..4).filter(|_| depth > 0) {
            events.push(Event::Enter(function));
            branch(events, depth - 1);
            events.push(RETURN);
        }
    }
    let mut events = Vec::new();
    branch(&mut events, 10);
    let file = file_of(&chunks(&events, 50_001));
    assert!(assert_agreement(&file).lines().count() >= events.len() / 2);
    let page = exported(&file, Format::Html).unwrap();
    assert!(page.len() < 8_000_000 && page.contains("may be summed up as [small branches]"));
}

#[test]
fn a_deep_recursion_does_not_grow_with_its_square() {
    let file = file_of(&chunks(&(0..200_000).map(|depth| Event::Enter(depth % 3)).collect::<Vec<_>>(), 50_000));
    let folded = assert_agreement(&file);
    assert_eq!([folded.lines().count(), folded.matches(";[deeper frames];").count()], [1003, 3]);
    assert!(exported(&file, Format::Html).unwrap().contains("deeper than 300 frames"));
}
