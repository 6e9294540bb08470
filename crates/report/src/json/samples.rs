//! What `report --json` has only for a recording of samples.

use query::Contents;
use query::profile::Profile;
use query::samples::{self, Share};
use recording::Measures;
use serde::Serialize;

use super::Located;

#[derive(Serialize)]
pub(super) struct Samples<'a> {
    sample_interval_ns: Option<u64>,
    /// The CPU time of the stacks whose outer callers are missing.
    cut_short_ns: u64,
    lines: Vec<LineRow<'a>>,
    waits: Vec<WaitRow<'a>>,
    threads: Vec<ThreadRow<'a>>,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct ShareRow {
    share: f64,
    share_error: Option<f64>,
}

impl ShareRow {
    /// Of the CPU time.
    pub fn of(profile: &Profile, weights: &[u64]) -> Self {
        let measures = &profile.contents.start.measures;
        let Share { value, error } = Share::of(measures, &measures.list[0], weights, &profile.graph.totals);
        Self { share: value, share_error: error }
    }
}

#[derive(Serialize)]
struct LineRow<'a> {
    #[serde(flatten)]
    at: Located<'a>,
    self_ns: u64,
    #[serde(flatten)]
    share: ShareRow,
}

#[derive(Serialize)]
struct WaitRow<'a> {
    #[serde(flatten)]
    at: Located<'a>,
    call: Option<&'a str>,
    on: Option<&'a str>,
    wait_ns: u64,
    holders: Vec<Holder<'a>>,
}

#[derive(Serialize)]
struct Holder<'a> {
    #[serde(flatten)]
    at: Located<'a>,
    wait_ns: u64,
}

#[derive(Serialize)]
struct ThreadRow<'a> {
    number: u32,
    pid: i32,
    tid: i32,
    name: &'a str,
    cpu_ns: u64,
    wait_ns: u64,
    ready_ns: u64,
}

impl<'a> Samples<'a> {
    pub fn of(profile: &'a Profile) -> Option<Self> {
        let contents: &Contents = Some(&profile.contents).filter(|contents| contents.has_samples())?;
        let (measures, cpu) = (&contents.start.measures, &contents.start.measures.list[0]);
        let lines = samples::lines(contents, cpu).into_iter().map(|(line, weights)| LineRow {
            at: line.into(),
            self_ns: weights[cpu.index],
            share: ShareRow::of(profile, &weights),
        });
        let waits =
            samples::waits(contents).into_iter().map(|samples::WaitRow { line, call, on, wait_ns, holders }| {
                let holders = holders.into_iter().map(|(line, wait_ns)| Holder { at: line.into(), wait_ns }).collect();
                WaitRow { at: line.into(), call, on, wait_ns, holders }
            });
        let threads =
            samples::threads(contents, cpu).into_iter().map(|samples::ThreadRow { number, thread, name, weights }| {
                let [cpu_ns, wait_ns, ready_ns] =
                    [&*cpu.key, Measures::WAIT_KEY, Measures::READY_KEY].map(|key| measures.weight(key, weights));
                ThreadRow { number, pid: thread.pid, tid: thread.tid, name, cpu_ns, wait_ns, ready_ns }
            });
        Some(Self {
            sample_interval_ns: contents.sampling.map(|sampling| sampling.every),
            cut_short_ns: measures.weight(&cpu.key, profile.cut_short()),
            lines: lines.collect(),
            waits: waits.collect(),
            threads: threads.collect(),
        })
    }
}
