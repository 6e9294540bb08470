//! A recording that is cut or damaged is never taken for whole, and nothing in one causes a panic.

use std::io::Cursor;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use query::profile::{Order, Profile};
use recording::calls::{Encoder, Event, Leave};
use recording::{Chunk, ChunkWriter, End, Function, Measures, Record, Start, Thread};
use report::{calls, json, replay};
use text::Palette;

fn chunks() -> Vec<Chunk> {
    let start =
        Record::Start(Start { command: vec!["sample".into()], measures: Measures::of_calls(), ..Start::default() });
    let function = |name: &str| Record::Function(Function { name: name.into(), ..Function::default() });
    let mut chunks = vec![Chunk::of_records(&[
        start,
        Record::Thread(Thread::default()),
        function("outer"),
        function("\x1b[2Jinner"),
    ])];
    let (mut encoder, mut time_ns) = (Encoder::new(0), 0);
    let (leave, text) = (Event::Leave(Leave::Returned), Event::Output { descriptor: 1, text: b"\x1b]0;title\x07\n" });
    for events in [
        &[Event::Enter(0), Event::Enter(1), leave, Event::Enter(1)][..],
        &[Event::Replace(0), text, Event::Signal(14), leave, leave],
    ] {
        for &event in events {
            time_ns += 100;
            encoder.push(time_ns, event);
        }
        chunks.push(encoder.take_chunk());
    }
    chunks.push(Chunk::of_records([&Record::End(End::default())]));
    chunks
}

fn file_of(chunks: &[Chunk]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = ChunkWriter::new(&mut file).unwrap();
    chunks.iter().for_each(|chunk| _ = writer.write(chunk, u64::MAX).unwrap());
    file
}

fn json_of(profile: &Profile) -> Vec<u8> {
    let (measure, mut out) = (&profile.contents.start.measures.list[0], Vec::new());
    let options = json::one::Options {
        order: Order::Total,
        measure,
        with_callees: false,
        with_tree: true,
        neighbours: &["*".parse().unwrap()],
    };
    json::one::write(profile, options, &mut out).unwrap();
    out
}

/// Runs every view, and says whether the file was taken for whole.
fn show(file: &[u8]) -> bool {
    let mut out = Vec::new();
    _ = replay::write(Cursor::new(file), None, replay::Options::default(), &mut out);
    let profile = Profile::read(file, true);
    if let Ok(profile @ Profile { contents, .. }) = &profile {
        calls::write_functions(profile, Order::Total, usize::MAX, Palette::default(), &mut out).unwrap();
        calls::write_coverage(contents, &mut out).unwrap();
        out.extend(json_of(profile));
        assert_eq!(contents.flaw.is_some(), !contents.caveats().is_empty());
    }
    assert!(!out.contains(&0x1b), "an escape reached the output");
    profile.is_ok_and(|profile| profile.contents.is_complete())
}

#[test]
fn recursion_counts_once_in_the_total() {
    let file = file_of(&chunks());
    assert!(show(&file));
    let json = json_of(&Profile::read(&file[..], true).unwrap());
    let outer = &serde_json::from_slice::<serde_json::Value>(&json).unwrap()["functions"][0];
    assert_eq!(["calls", "total_ns", "self_ns"].map(|key| outer[key].as_u64().unwrap()), [2, 800, 600]);
}

#[test]
fn every_cut_is_noticed() {
    let file = file_of(&chunks());
    assert!((0..file.len()).all(|length| !show(&file[..length])));
}

proptest! {
    #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_changed_byte_is_noticed(place: Index, flipped in 1..=255u8) {
        let mut file = file_of(&chunks());
        *place.get_mut(&mut file) ^= flipped;
        prop_assert!(!show(&file));
    }

    #[test]
    fn nonsense_behind_a_right_checksum_never_panics(changes in prop::collection::vec(any::<(Index, Index, u8)>(), 1..6)) {
        let mut chunks = chunks();
        changes.into_iter().for_each(|(chunk, place, value)| *place.get_mut(&mut chunk.get_mut(&mut chunks).bytes) = value);
        show(&file_of(&chunks));
    }
}
