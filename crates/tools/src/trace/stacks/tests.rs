//! `follow_plain` against `enter` and `leave`, on generated events.

use std::path::Path;
use std::sync::Arc;

use abi::ring::{UNIT, Unit};
use abi::trace::{FIRST_ENTRY, RETURN, SNAPSHOT, Settings, WORD};
use abi::values::Text;
use binary::Elf;
use engine::clock::Clock;
use engine::{ModuleFile, Needs, Shared};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{FAR, Frame, Origin, Suspended, Tracker};
use crate::trace::catalog::{Catalog, Id, Tails};
use crate::trace::values::{Snapshot, Values};

/// The first four have values. The last gets no number until it is called.
const FUNCTIONS: [&str; 7] = ["labs", "toupper", "kill", "getenv", "first", "second", "late"];
const WITH_STRINGS: Id = 3;
const TOP: u64 = 1 << 40;

#[derive(Clone, Copy, Debug)]
enum Step {
    Call(Id),
    Jump(Id),
    Return,
    /// So many frames end unseen.
    Unwind(usize),
    /// A call on a stack that is far away.
    Elsewhere(Id),
    StrayReturn,
    Pause,
}

fn step() -> impl Strategy<Value = Step> {
    let id = || 0..FUNCTIONS.len() as Id;
    prop_oneof![
        40 => id().prop_map(Step::Call),
        20 => id().prop_map(Step::Jump),
        30 => Just(Step::Return),
        1 => (1..4usize).prop_map(Step::Unwind),
        1 => id().prop_map(Step::Elsewhere),
        1 => Just(Step::StrayReturn),
        1 => Just(Step::Pause),
    ]
}

fn catalog() -> Catalog {
    let elf = Arc::new(Elf::open(Path::new("/bin/true")).unwrap());
    let debug = debuginfo::DebugInfo::new(elf.clone(), None, &Default::default());
    let module = Arc::new(ModuleFile::new(0, elf, debug));
    let (mut catalog, mut values) = (Catalog::default(), Values::new(Vec::new(), 8));
    values.begin(Shared::new(&Needs { region_size: size_of::<Settings>(), ..Needs::default() }).unwrap().region);
    for name in FUNCTIONS {
        let id = catalog.add_import(&module, name);
        catalog.set_capture(id, values.of_import(name, name));
        catalog.set_tails(id, Tails { direct: vec![0, 3, 4, id], ..Tails::default() });
        if name != "late" {
            catalog.number(id, &Default::default());
        }
    }
    catalog
}

/// A snapshot of some registers and a string.
fn with_text(recipe: u32, registers: usize, length: usize) -> Vec<[u8; UNIT]> {
    let text = Text { is_readable: true, length: length as u32, ..Text::default() };
    let body = [vec![7; 8 * registers], text.to_word().to_le_bytes().into(), vec![b'x'; text.size()]].concat();
    let mut record = [&Unit::new(SNAPSHOT, recipe.into(), 0).to_bytes()[..], &body.len().to_le_bytes(), &body].concat();
    record.resize(record.len().next_multiple_of(UNIT), 0);
    record.as_chunks().0.into()
}

/// What a thread that takes these steps writes into its ring.
fn units(steps: &[Step], catalog: &Catalog, mut ticks: u64) -> Vec<[u8; UNIT]> {
    let (mut stacks, mut units) = (vec![TOP], Vec::new());
    for (place, &step) in steps.iter().enumerate() {
        let top = stacks[stacks.len() - 1];
        let (kind, stack) = match step {
            Step::Call(id) => (FIRST_ENTRY + id, top - 64),
            Step::Elsewhere(id) => (FIRST_ENTRY + id, top - 2 * FAR),
            Step::Jump(id) => (FIRST_ENTRY + id, top),
            Step::Return => (RETURN, top),
            Step::StrayReturn => (RETURN, top - 8),
            Step::Unwind(_) | Step::Pause => (0, top),
        };
        match step {
            Step::Call(_) | Step::Elsewhere(_) => stacks.push(stack),
            Step::Return => stacks.truncate((stacks.len() - 1).max(1)),
            Step::Unwind(frames) => stacks.truncate(stacks.len().saturating_sub(frames).max(1)),
            Step::Pause => ticks += 1 << 20,
            Step::Jump(_) | Step::StrayReturn => {}
        }
        let arguments = |id| Some(catalog.capture(id)?.arguments.as_ref()?.words);
        let words = kind.checked_sub(FIRST_ENTRY).map_or((kind == RETURN).into(), |id| arguments(id).unwrap_or(0));
        let strings = catalog.capture(WITH_STRINGS).unwrap();
        let snapshot = match kind {
            RETURN if place % 3 == 0 => Some((strings.result.as_ref().unwrap().recipe, 4)),
            _ if kind == FIRST_ENTRY + WITH_STRINGS => Some((strings.arguments.as_ref().unwrap().recipe, 1)),
            _ => None,
        };
        units.extend(snapshot.into_iter().flat_map(|(recipe, registers)| with_text(recipe, registers, place % 150)));
        let words = if snapshot.is_some() { 0 } else { words };
        let words = (0..u64::from(words)).map(|word| Unit::new(WORD, 0x1234_5678 * (place as u64 + word), 0));
        ticks += place as u64 % 300;
        units.extend(words.chain((kind != 0).then(|| Unit::new(kind, stack, ticks))).map(Unit::to_bytes));
    }
    units
}

/// Gives the chunk, the count of its events, the frames that stay open, and how many units took the quick way.
fn follow(units: &[[u8; UNIT]], is_quick: bool, clock: Clock) -> (Vec<u8>, u64, Vec<(u64, Id)>, usize) {
    let (mut catalog, mut tracker, mut suspended) = (catalog(), Tracker::new(0), Suspended::default());
    let (mut snapshot, mut values, mut place, mut quick) = (Snapshot::default(), Vec::new(), 0, 0);
    tracker.start(TOP, None, 0);
    loop {
        if is_quick && snapshot.bytes.is_empty() {
            let (read, _) = tracker.follow_plain::<true>(&units[place..], clock, u64::MAX, &catalog, &mut values);
            (place, quick) = (place + read, quick + read);
        }
        let Some(bytes) = units.get(place) else { break };
        let (unit, time) = (Unit::from_bytes(bytes), clock.ns_at(Unit::from_bytes(bytes).ticks()));
        place += 1;
        if unit.kind() == WORD {
            snapshot.bytes.extend_from_slice(&bytes[..8]);
            continue;
        } else if unit.kind() == SNAPSHOT {
            snapshot =
                Snapshot { recipe: unit.value() as u32, bytes: Snapshot::body(units[place..].as_flattened()).into() };
            place += (8 + snapshot.bytes.len()).div_ceil(UNIT);
            continue;
        } else if let Some(id) = unit.kind().checked_sub(FIRST_ENTRY) {
            let number = catalog.number(id, &Default::default()).unwrap();
            let frame = Frame { stack: unit.value(), id, number, origin: Origin::site(unit.detail()) };
            tracker.enter(frame, time, &mut suspended, |caller, callee| catalog.ways(caller, callee));
            let plan = catalog.capture(id).and_then(|capture| capture.arguments.as_ref());
            if plan.and_then(|plan| plan.arguments(snapshot.recipe, &snapshot.bytes, || None, &mut values)).is_some() {
                tracker.emit(time, recording::calls::Event::Arguments(&values));
            }
        } else {
            tracker.leave(unit.value(), time, &mut suspended, |tracker, id| {
                let plan = catalog.capture(id).and_then(|capture| capture.result.as_ref());
                if plan.and_then(|plan| plan.result(snapshot.recipe, &snapshot.bytes, &mut values)).is_some() {
                    tracker.emit(time, recording::calls::Event::Result(&values));
                }
            });
        }
        snapshot.clear();
    }
    assert_eq!(tracker.encoder.refused(), 0);
    let open = tracker.stack.frames.iter().map(|frame| (frame.stack, frame.id)).collect();
    (tracker.encoder.take_chunk().bytes, tracker.events, open, quick)
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_quick_way_gives_the_same_events(steps in prop::collection::vec(step(), 200..1500)) {
        let mut clock = Clock::start();
        clock.refresh();
        let catalog = catalog();
        prop_assert!((0..4).all(|id| catalog.capture(id).is_some()));
        let units = units(&steps, &catalog, clock.ticks());
        let (quick, careful) = (follow(&units, true, clock), follow(&units, false, clock));
        prop_assert_eq!((&quick.0, quick.1, &quick.2), (&careful.0, careful.1, &careful.2));
        prop_assert!(quick.3 > units.len() / 3, "only {} of {} units took the quick way", quick.3, units.len());
    }
}
