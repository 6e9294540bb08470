//! `diff` of several runs, on made-up profiles, so that the machine's own noise decides nothing.

use libtest_mimic::Trial;
use model::{Frame, Place};
use recording::samples::Sample;
use recording::{Chunk, ChunkWriter, End, Measures, Record, Sampling, Stack, Start, Thread, Unit};

use crate::support::Scratch;
use crate::{assert_holds, json, row};

pub fn trials() -> Vec<Trial> {
    crate::trials![a_real_loss_fails_and_noise_does_not, one_run_a_side_has_its_sampling_error]
}

/// A run with so many samples of a millisecond in `parse`, and in `render`.
fn write(scratch: &Scratch, name: &str, samples: [u64; 2]) {
    let start = Start {
        tool: "profile".into(),
        measures: Measures::of_samples(false),
        command: vec!["made-up".into()],
        host: Some(name.into()),
        ..Start::default()
    };
    let place = |name| Place { module: Some("/made-up".into()), address: 1, frames: vec![Frame::named(name)] };
    let sample = |(stack, count): (u32, u64)| Sample {
        stack,
        weights: vec![count * 1_000_000, 0, 0, count, count * 1_000_000],
        ..Sample::default()
    };
    let records = [
        Record::Start(start),
        Record::Sampled(Sampling { every: 1_000_000, unit: Unit::Nanoseconds }),
        Record::Thread(Thread::default()),
        Record::Places(["parse", "render"].map(place).into()),
        Record::Stacks(vec![Stack(0, 0), Stack(0, 1)]),
        Record::Samples((1..).zip(samples).map(sample).collect()),
        Record::End(End::default()),
    ];
    let mut file = Vec::new();
    ChunkWriter::new(&mut file).unwrap().write(&Chunk::of_records(&records), u64::MAX).unwrap();
    scratch.write(name, file);
}

fn a_real_loss_fails_and_noise_does_not(scratch: &Scratch) {
    let sides = [
        ("old", [1000, 1040, 970, 1010, 990]),
        ("slower", [1210, 1190, 1250, 1170, 1200]),
        ("disturbed", [1020, 980, 2500, 1000, 1030]),
        ("restless", [700, 1500, 1150, 850, 1600]),
    ];
    for (side, runs) in sides {
        (0..).zip(runs).for_each(|(run, samples)| write(scratch, &format!("{side}{run}"), [samples, 100]));
    }
    let [slower, disturbed, restless] = ["slower", "disturbed", "restless"]
        .map(|side| scratch.run(&format!("informer diff --threshold 10% --old old? --new {side}?")));
    assert_eq!([slower.status, disturbed.status, restless.status], [2, 0, 0]);
    assert_holds(&slower.err, "cpu grew from ≈1.10 s to ≈1.30 s");
    assert_holds(&disturbed.out, "no clear change");
    assert_holds(&restless.err, "No clear change: cpu went from");
    let diff = json(scratch, "informer diff --json --old old? --new slower?");
    assert_eq!(
        ["parse", "render"].map(|name| row(&diff, "functions", name)["self_ns"]["clear"].as_bool()),
        [Some(true), Some(false)]
    );
    assert_eq!(diff["old_runs"], 5);
    assert_holds(&scratch.run("informer diff --old old?").err, "--new");
}

fn one_run_a_side_has_its_sampling_error(scratch: &Scratch) {
    write(scratch, "old", [1000, 10]);
    write(scratch, "new", [1300, 13]);
    let status = |name| scratch.run(&format!("informer diff --threshold 10% --function {name} old new")).status;
    assert_eq!(["parse", "render"].map(status), [2, 0]);
}
