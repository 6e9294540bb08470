//! Exports and merges of made-up recordings agree with `report`, however odd or large the calls.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use recording::calls::{Encoder, Event, Leave};
use recording::{Chunk, ChunkWriter, End, Function, Process, Record, Start, Thread};
use report::diff::Diff;
use report::export::{self, Format, Options};
use report::merge::{Error, Input, Ranks, Recordings};
use report::{Contents, FunctionOrder};
use serde_json::Value;
use tempfile::NamedTempFile;
use text::Palette;

const FORMATS: [Format; 6] =
    [Format::Html, Format::Perfetto, Format::Pprof, Format::Folded, Format::Callgrind, Format::Dot];
const RETURN: Event = Event::Leave(Leave::Returned);

/// Two threads take turns, a chunk at a time, through the same events.
fn chunks(events: &[Event], events_a_chunk: usize) -> Vec<Chunk> {
    let start = Record::Start(Start { command: vec!["sample".into()], ..Start::default() });
    let functions =
        ["a", "b", "c", "d"].map(|name| Record::Function(Function { name: name.into(), ..Function::default() }));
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

/// Gives the folded stacks.
fn assert_agreement(file: &NamedTempFile) -> String {
    let (mut alone, mut merged) = (Vec::new(), Vec::new());
    report::write_json(&Contents::read(file.reopen().unwrap()).unwrap(), FunctionOrder::Name, &mut alone).unwrap();
    Ranks::read(&mut open(file).unwrap(), None, true).unwrap().write_json(&mut merged).unwrap();
    let [alone, merged] = [alone, merged].map(|json| serde_json::from_slice::<Value>(&json).unwrap());
    ["calls", "total_ns", "self_ns"]
        .into_iter()
        .for_each(|key| assert_eq!(figures(&merged, key), figures(&alone, key)));
    assert_eq!(merged["edges"], alone["edges"]);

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
    fn nonsense_never_panics(events in events(), changes in prop::collection::vec(any::<(Index, Index, u8)>(), 0..4)) {
        let mut chunks = chunks(&events, 10);
        changes.into_iter().for_each(|(chunk, place, value)| *place.get_mut(&mut chunk.get_mut(&mut chunks).bytes) = value);
        let file = file_of(&chunks);
        FORMATS.into_iter().for_each(|format| _ = exported(&file, format));
        if let (Ok(mut old), Ok(mut new)) = (open(&file), open(&file)) {
            let diff = Diff::of(&mut old, &mut new, &report::diff::Options::default()).unwrap();
            diff.write_tables(5, Palette::default(), &mut Vec::new()).unwrap();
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
