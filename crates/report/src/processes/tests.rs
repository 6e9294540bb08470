//! The views, on recordings made up for the purpose.

use model::{Exit, Image, Process};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use query::processes::Gathering;
use recording::{Chunk, Record, Start};

use super::*;

const MS: u64 = 1_000_000;
const ALL: [View; 6] = [View::Totals, View::Programs, View::Slowest, View::Cores, View::Tree, View::Chain];

fn image(command: &str) -> Image {
    let argv: Vec<String> = command.split(' ').map(Into::into).collect();
    Image { exe: Some(argv[0].clone()), argv, cwd: Some("/src".into()), ..Image::default() }
}

/// Each row has a parent's place, a command, and the start, end and CPU time in milliseconds.
fn records(rows: &[(Option<u64>, &str, [u64; 3])]) -> Vec<Process> {
    let record = |(number, &(parent, command, times)): (u64, &(_, &str, [u64; 3]))| {
        let [start_ns, end_ns, cpu_ns] = times.map(|time| time * MS);
        let (user_ns, system_ns) = (Some(cpu_ns), Some(0));
        let images = vec![Image { start_ns, user_ns, system_ns, ..image(command) }];
        let (end_ns, exit, peak_rss_bytes) = (Some(end_ns), Some(Exit::Code(0)), Some(1000));
        Process {
            number,
            parent,
            start_ns,
            end_ns,
            user_ns,
            system_ns,
            peak_rss_bytes,
            exit,
            images,
            ..Process::default()
        }
    };
    (0..).zip(rows).map(record).collect()
}

fn gathered(processes: Vec<Process>) -> Processes {
    let start = Record::Start(Start { cores: 2, ..Start::default() });
    let end = Record::End(recording::End::default());
    let records: Vec<_> = processes.into_iter().rev().map(Record::Process).chain([start, end]).collect();
    let mut gathering = Gathering::new(Some(COMMAND_WIDTH));
    gathering.add_records(&Chunk::of_records(&records)).unwrap();
    gathering.finish()
}

/// The rows below the titles, with single spaces.
fn shown(processes: &Processes, views: &[View]) -> Vec<String> {
    let mut out = Vec::new();
    write(processes, views, Options::default(), &mut out).unwrap();
    String::from_utf8(out)
        .unwrap()
        .lines()
        .skip(2)
        .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn running_on_after_a_detach_is_no_shortfall() {
    let [launched, attached] = [false, true].map(|attached| {
        let running = Process {
            still_running: true,
            end_ns: None,
            exit: None,
            read_bytes: Some(1),
            written_bytes: Some(1),
            ..records(&[(None, "/bin/server", [0, 0, 7])]).remove(0)
        };
        let (start, end) = (
            Start { attached, cores: 2, ..Start::default() },
            recording::End { time_ns: 50 * MS, ..Default::default() },
        );
        let mut gathering = Gathering::new(Some(COMMAND_WIDTH));
        gathering
            .add_records(&Chunk::of_records(&[Record::Start(start), Record::Process(running), Record::End(end)]))
            .unwrap();
        shown(&gathering.finish(), &ALL).join("\n")
    });
    assert!(launched.contains("≥7.00 ms") && launched.contains("--wait"));
    assert!(
        attached.contains("from the attach to the detach")
            && !attached.contains(['≥', '?'])
            && !attached.contains("--wait")
    );
}

fn build() -> Processes {
    gathered(records(&[
        (None, "make", [0, 1000, 10]),
        (Some(0), "cc short.c", [10, 200, 5]),
        (Some(0), "cc long.c", [10, 700, 5]),
        (Some(1), "cc1 short.c", [20, 190, 170]),
        (Some(2), "cc1 long.c", [20, 690, 670]),
        (Some(0), "gzip", [700, 989, 280]),
        (Some(0), "cat", [701, 990, 1]),
    ]))
}

#[test]
fn siblings_fold_and_pool_their_children() {
    let rows = [
        "1.14 s 10.0 ms 1.00 s 1.00 kB make",
        "850 ms 10.0 ms 880 ms 1.00 kB ├ 2× cc",
        "840 ms 840 ms 840 ms 1.00 kB │ └ 2× cc1",
        "280 ms 280 ms 289 ms 1.00 kB ├ gzip",
        "1.00 ms 1.00 ms 289 ms 1.00 kB └ cat",
    ];
    assert_eq!(shown(&build(), &[View::Tree]), rows);
}

#[test]
fn the_chain_takes_the_longer_job_and_the_busy_stage_of_a_pipeline() {
    let rows = [
        "0 ns 1.00 s 21.0 ms 2.1% make",
        "10.0 ms 690 ms 20.0 ms 2.0% cc long.c",
        "20.0 ms 670 ms 670 ms 67.0% cc1 long.c",
        "700 ms 289 ms 289 ms 28.9% gzip",
    ];
    assert_eq!(shown(&build(), &[View::Chain]), rows);
}

#[test]
fn a_parent_that_only_waits_is_not_slow() {
    let rows = shown(&build(), &[View::Slowest]);
    assert!(rows[0].ends_with("cc1 long.c") && rows[4].starts_with("20.0 ms"), "{rows:#?}");
}

#[test]
fn samples_place_the_work_of_a_long_process() {
    let mut processes = records(&[(None, "ld", [0, 400, 300]), (Some(0), "cc", [300, 400, 50])]);
    processes[0].cpu_samples = vec![(100 * MS, 200 * MS), (300 * MS, 200 * MS)];
    assert_eq!(gathered(processes).busy(4), [2.0, 0.0, 0.0, 1.5]);
}

#[test]
fn a_long_line_of_descent_needs_no_stack() {
    let rows: Vec<_> =
        (0..20_000u64).map(|depth| (depth.checked_sub(1), "sh", [depth, 1_000_000 - depth, 1])).collect();
    assert!(shown(&gathered(records(&rows)), &[View::Tree, View::Chain]).last().unwrap().ends_with("(depth 19999) sh"));
}

prop_compose! {
    fn any_process()(
        [number, parent] in [0..8u64, 0..8u64],
        times in prop::array::uniform5(prop::option::of(prop_oneof![0..100u64, any::<u64>(), Just(u64::MAX)])),
        commands in prop::collection::vec("(python3|perl|sh|env|) [-a-zé/. \x1b\n]{0,120}", 0..3),
        still_running: bool,
    ) -> Process {
        let [start_ns, end_ns, user_ns, system_ns, exec_ns] = times;
        let images = commands.iter().map(|command| Image { start_ns: exec_ns.unwrap_or(0), user_ns, ..image(command) }).collect();
        let start_ns = start_ns.unwrap_or(0);
        Process { number, parent: Some(parent), start_ns, end_ns, user_ns, system_ns, still_running, images, ..Process::default() }
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_records_show_as_plain_text(processes in prop::collection::vec(any_process(), 0..8)) {
        prop_assert!(!shown(&gathered(processes), &ALL).concat().contains(char::is_control));
    }
}
