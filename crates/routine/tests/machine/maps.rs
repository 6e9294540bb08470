//! The map and ring protocols: machine code against a model, against informer's side, and against itself.

use std::collections::BTreeMap;

use abi::arch::{ContextWord, Word};
use proptest::prelude::*;
use routine::instruction::{Atomic, Condition, FRAME, Instruction, Operation, R0, R1, R2, R3, R4, R6, R7};
use routine::maps::{Home, Map, Memory, Region, RingReader, Shape};
use routine::{Builder, Context, FunctionId, Helper, MapId, Origin, Program, Routine, Verified};

use crate::native::Machine;
use crate::{interpret, runner};

const TABLE: MapId = MapId(0);
const RING: MapId = MapId(1);
const HELPERS: [Helper; 4] = [Helper::Update, Helper::Delete, Helper::Entry, Helper::Output];
const KEY_ROOM: i32 = 48;

/// A routine for each of `HELPERS`. The key is the first argument over and over. `Update` stores the second, and `Entry` adds it.
fn routines(map: Map) -> Verified {
    let mut program = Program { maps: vec![map, Map::ring("ring", 4096)], ..Program::default() };
    for helper in HELPERS {
        let mut code = Builder::new("test", Origin::UNKNOWN);
        let done = code.label();
        code.load(R6, R1, Word::ARGUMENTS[0].offset());
        code.load(R7, R1, Word::ARGUMENTS[1].offset());
        (1..=KEY_ROOM / 8).for_each(|word| code.store(FRAME, -8 * word, R6));
        code.store(FRAME, -KEY_ROOM - 8, R7);
        code.push(Instruction::Map { to: R1, map: if helper == Helper::Output { RING } else { TABLE } });
        code.address(R2, FRAME, -KEY_ROOM);
        if helper == Helper::Output {
            code.set(R3, 21)
        } else {
            code.address(R3, FRAME, -KEY_ROOM - 8)
        }
        code.set(R4, 0);
        code.helper(helper);
        if helper == Helper::Entry {
            code.branch(R0, Condition::Equal, 0, done);
            let atomic = Atomic::Update { operation: Operation::Add, fetch: false };
            code.push(Instruction::Atomic { atomic, wide: true, base: R0, offset: 0, value: R7 });
        }
        code.bind(done);
        code.push(Instruction::Exit);
        program.routines.push(Routine {
            name: "test".into(),
            function: FunctionId(program.functions.len()),
            context: Context::Registers,
        });
        program.functions.push(code.finish(&[], KEY_ROOM as u32 + 8));
    }
    routine::verify(&program).unwrap()
}

fn contents(verified: &Verified, memory: Memory) -> Vec<(u8, u64)> {
    let entries = verified.layout().table(TABLE, memory).entries();
    let mut entries: Vec<_> = entries.into_iter().map(|(key, value)| (key[0], memory.get(value))).collect();
    entries.sort_unstable();
    entries
}

#[test]
fn machine_code_and_informer_keep_one_table_as_a_model_does() {
    let steps = prop::collection::vec((0..3usize, 0..24u8, any::<u32>(), any::<bool>()), 0..120);
    let outcome = runner(200).run(
        &(1..=KEY_ROOM as u32, 1..12u32, any::<bool>(), steps),
        |(key_size, capacity, shared, steps)| {
            let verified = routines(Map::new(
                "table",
                if shared { Home::Shared } else { Home::Thread },
                Shape::HASH,
                key_size,
                8,
                capacity,
            ));
            let machine = Machine::new(&verified);
            let (thread, region) = (machine.thread(), Memory(&machine.region));
            let (memory, mut model, mut lost) = (if shared { region } else { thread.area() }, BTreeMap::new(), 0);
            for (routine, key, value, native) in steps {
                let inputs = [key.into(), value.into()];
                if native {
                    thread.run(routine, inputs[0], inputs[1])
                } else {
                    _ = interpret(&verified, routine, region, thread.area(), inputs)
                }
                match HELPERS[routine] {
                    Helper::Delete => _ = model.remove(&key),
                    _ if model.len() == capacity as usize && !model.contains_key(&key) => lost += 1,
                    Helper::Update => _ = model.insert(key, inputs[1]),
                    _ => *model.entry(key).or_default() += inputs[1],
                }
            }
            prop_assert_eq!(contents(&verified, memory), Vec::from_iter(model));
            prop_assert_eq!(memory.get(verified.layout().table(TABLE, memory).lost()), lost);
            Ok(())
        },
    );
    outcome.unwrap();
}

#[test]
fn threads_that_add_the_same_keys_lose_nothing() {
    const KEYS: u64 = 60_000;
    let verified = routines(Map::new("table", Home::Shared, Shape::HASH, 16, 8, 1 << 16));
    let machine = Machine::new(&verified);
    let start = std::sync::Barrier::new(4);
    std::thread::scope(|scope| {
        for own in 1..=4 {
            let (machine, start) = (&machine, &start);
            scope.spawn(move || {
                let thread = machine.thread();
                start.wait();
                for key in 0..KEYS {
                    thread.run(2, key, 1);
                    thread.run(0, key + own * KEYS, 1);
                    thread.run(1, key + own * KEYS, 0);
                }
            });
        }
    });
    let counts: Vec<u64> = contents(&verified, Memory(&machine.region)).into_iter().map(|entry| entry.1).collect();
    assert_eq!(counts, vec![4; KEYS as usize]);
}

#[test]
fn an_evicting_map_takes_every_new_key() {
    let verified = routines(Map::new("table", Home::Shared, Shape::EVICTING_HASH, 8, 8, 8));
    let machine = Machine::new(&verified);
    let thread = machine.thread();
    for key in 0..200 {
        thread.run(0, key, 7);
        let held = contents(&verified, Memory(&machine.region));
        assert!(held.contains(&(key as u8, 7)) && held.len() <= 16);
    }
}

#[test]
fn every_record_arrives_in_order_or_is_counted() {
    const EACH: u64 = 50_000;
    let verified = routines(Map::new("unused", Home::Shared, Shape::HASH, 8, 8, 1));
    let machine = Machine::new(&verified);
    let (region, mut reader, mut record) = (Memory(&machine.region), RingReader::new(verified.layout()), Vec::new());
    let (mut last, mut arrived) = ([0; 2], 0);
    std::thread::scope(|scope| {
        for writer in 0..2 {
            let machine = &machine;
            scope.spawn(move || {
                let thread = machine.thread();
                (1..=EACH).for_each(|count| thread.run(3, 2 * count + writer, 0));
            });
        }
        while arrived + region.get(std::mem::offset_of!(Region, ring_lost)) < 2 * EACH {
            if reader.next(region, false, &mut record) == Some(RING) {
                let number = u64::from_le_bytes(record[..8].try_into().unwrap());
                assert_eq!(record, number.to_le_bytes().repeat(3)[..21]);
                assert!(std::mem::replace(&mut last[number as usize % 2], number) < number);
                arrived += 1;
            }
        }
    });
    assert!(arrived >= 4096 / 32);
}
