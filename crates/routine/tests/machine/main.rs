//! Seeded comparisons of the verifier, the checking interpreter, the machine code and rbpf.

mod arch;
mod elf;
mod helpers;
mod lifted;
mod maps;
mod native;
mod random_code;

use abi::arch::{ContextWord, Word};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use routine::interpreter::{Interpreter, Surroundings};
use routine::maps::Memory;
use routine::{MapId, Verified};

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config { cases, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })
}

/// Keeps the records that a routine sends.
#[derive(Default)]
struct Recorder(Vec<Vec<u8>>);

impl Surroundings for Recorder {
    fn clock(&mut self) -> u64 {
        0
    }

    fn pid_tid(&mut self) -> u64 {
        0
    }

    fn output(&mut self, _: MapId, record: &[u8]) {
        self.0.push(record.into());
    }
}

/// Runs a routine with these first arguments. It must break no rule, and keep within its worst-case time.
fn interpret(
    verified: &Verified,
    routine: usize,
    region: Memory,
    area: Memory,
    [first, second]: [u64; 2],
) -> Vec<Vec<u8>> {
    let (mut context, mut recorder) = ([0; Word::COUNT], Recorder::default());
    (context[Word::ARGUMENTS[0].index()], context[Word::ARGUMENTS[1].index()]) = (first, second);
    let interpreter = Interpreter::new(verified.program(), verified.layout(), region, area, &mut recorder);
    interpreter.run(routine, 0, &context, verified.worst_time(routine)).unwrap();
    recorder.0
}
