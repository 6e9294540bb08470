//! The processes as bars on a timeline.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use model::Exit;
use serde::Serialize;

use super::model::Processes;
use crate::gaps::Bound;

#[derive(Serialize)]
pub struct Bar {
    /// Bars in one lane do not overlap, and a process is in a later lane than its parent.
    pub lane: usize,
    pub start_ns: u64,
    pub self_ns: u64,
    pub wall_ns: u64,
    pub cpu_ns: u64,
    pub peak_rss_bytes: u64,
    /// Of those four figures, unless all are exact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bounds: Option<[Bound; 4]>,
    pub pid: i32,
    pub program: String,
    /// With whatever is unusual about the process.
    pub command: String,
    pub has_failed: bool,
}

impl Processes {
    /// In the order of their starts.
    pub fn bars(&self) -> impl Iterator<Item = Bar> {
        let mut lane_of = Vec::with_capacity(self.nodes.len());
        let (mut lanes, mut free, mut taken) = (0, BTreeSet::new(), BinaryHeap::new());
        self.nodes.iter().map(move |process| {
            let figures = &process.figures;
            while let Some(&Reverse((end_ns, lane))) = taken.peek()
                && end_ns <= figures.start_ns
            {
                free.insert(lane);
                taken.pop();
            }
            let first = process.parent.map_or(0, |parent| lane_of[parent] + 1);
            let lane = free.range(first..).next().copied().unwrap_or(lanes);
            free.remove(&lane);
            lanes = lanes.max(lane + 1);
            taken.push(Reverse((process.end_ns, lane)));
            lane_of.push(lane);
            let amounts = [figures.self_time, figures.wall, figures.cpu(), figures.peak];
            let bounds = amounts.map(|amount| Bound::AtLeast.when(amount.is_partial));
            Bar {
                bounds: (bounds != [Bound::Exact; 4]).then_some(bounds),
                lane,
                start_ns: figures.start_ns,
                wall_ns: figures.wall.value,
                self_ns: figures.self_time.value,
                cpu_ns: figures.cpu().value,
                peak_rss_bytes: figures.peak.value,
                pid: process.pid,
                program: self.program_names[process.main_stage().program].clone(),
                command: process.label(),
                has_failed: process.exit.is_some_and(|exit| exit != Exit::Code(0)),
            }
        })
    }
}
