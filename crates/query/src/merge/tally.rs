//! How each figure spreads over the recordings of a job.

use std::cmp::Reverse;
use std::io;

use recording::{Measures, Source};
use rustc_hash::FxHashMap;
use text::duration;

use super::recordings::Recordings;
use crate::columns::Column;
use crate::contents::Contents;
use crate::graph::Graph;
use crate::paths::file_name;
use crate::sink::Sink;
use crate::tree::{Frame, Frames, ROOT, Tree, Weights};

#[derive(Clone, Copy, Default)]
pub struct Spread {
    pub sum: u64,
    /// A recording without the function counts as 0.
    pub least: u64,
    pub most: u64,
    /// The first recording that has the most.
    pub most_at: usize,
}

impl Spread {
    fn add(&mut self, run: usize, value: u64) {
        self.sum = self.sum.saturating_add(value);
        self.least = if run == 0 { value } else { self.least.min(value) };
        if value > self.most {
            (self.most, self.most_at) = (value, run);
        }
    }
}

/// One recording's totals.
pub struct Share {
    pub totals: Weights,
    pub mpi_ns: u64,
    /// What the threads that call MPI spent outside it, if there are any.
    pub outside_mpi_ns: Option<u64>,
    wall_ns: Option<u64>,
}

/// Takes one recording after another, and keeps no table of any.
pub struct Tally {
    pub columns: Vec<Column>,
    /// By frame, and then by column.
    spreads: Vec<Vec<Spread>>,
    /// By frame: what a heap has gained under it, less what it has given back.
    growths: Vec<i64>,
    pub shares: Vec<Share>,
    pub has_mpi: bool,
    /// Of the recording that is being read.
    pub(super) graph: Graph,
    /// By a stack's outermost function: the time outside MPI and that inside.
    mpi_times: FxHashMap<u32, [u64; 2]>,
}

fn is_mpi(frame: &Frame) -> bool {
    frame.name.starts_with("MPI_") || frame.name.starts_with("PMPI_") || file_name(&frame.module).starts_with("libmpi")
}

impl Tally {
    pub fn new(measures: &Measures) -> Self {
        let (spreads, growths, shares, has_mpi, graph, mpi_times) = Default::default();
        Self { columns: Column::all(measures), spreads, growths, shares, has_mpi, graph, mpi_times }
    }

    /// The functions that have any figure, from the largest sum in a column down, or without one by name.
    pub fn rows<'a>(&'a self, frames: &'a Frames, column: Option<usize>) -> Vec<(&'a Frame, &'a [Spread])> {
        let rows = frames.iter().zip(&self.spreads).skip(Frames::FIRST_FUNCTION as usize);
        let rows = rows.map(|(frame, spreads)| (frame, &spreads[..]));
        let mut rows: Vec<_> = rows.filter(|(_, spreads)| spreads.iter().any(|spread| spread.sum > 0)).collect();
        rows.sort_by_key(|(frame, spreads)| (Reverse(column.map(|column| spreads[column].sum)), &frame.name));
        rows
    }

    /// What ranks are compared by. Under MPI they wait for each other, so their wall times are much the same.
    pub fn working_ns(&self, share: &Share) -> Option<u64> {
        if self.has_mpi { share.outside_mpi_ns } else { share.wall_ns }
    }

    pub fn slowest(&self) -> Option<usize> {
        let known = self.shares.iter().enumerate().filter_map(|(run, share)| Some((run, self.working_ns(share)?)));
        known.min_by_key(|&(_, time)| Reverse(time)).map(|(run, _)| run)
    }

    /// Which is the slowest, and by how much.
    pub fn verdict(&self, recordings: &Recordings) -> Option<String> {
        let label = &recordings.runs[self.slowest()?].label;
        let times: Vec<_> = self.shares.iter().filter_map(|share| self.working_ns(share)).collect();
        let mean = times.iter().fold(0u64, |sum, &time| sum.saturating_add(time)) / times.len() as u64;
        let [least, mean, most] = [*times.iter().min()?, mean, *times.iter().max()?].map(duration);
        let what = if self.has_mpi { "outside MPI" } else { "of wall time" };
        Some(format!("The slowest is {label}, with {most} {what}. The mean is {mean}, and the least {least}."))
    }

    pub fn spread(&self, frame: &Frame, column: &Column) -> Option<&Spread> {
        self.spreads.get(frame.function as usize)?.get(self.columns.iter().position(|each| each.name == column.name)?)
    }

    pub fn growth(&self, frame: &Frame) -> i64 {
        self.growths.get(frame.function as usize).copied().unwrap_or(0)
    }

    pub fn least_mean_most(&self, spread: &Spread) -> [u64; 3] {
        [spread.least, spread.sum / self.shares.len() as u64, spread.most]
    }

    pub fn totals(&self) -> Weights {
        let mut totals = Weights::default();
        self.shares.iter().for_each(|share| totals.add(&share.totals));
        totals
    }
}

impl Sink for Tally {
    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> io::Result<()> {
        if tree.measures.source == Source::Calls {
            let of_mpi: Vec<_> = frames.iter().map(is_mpi).collect();
            // For each node: its stack's outermost function, and whether it is inside MPI.
            let mut places = vec![(Frames::ALL, false)];
            for (number, node) in (0..).zip(&tree.nodes).skip(1) {
                let (outermost, is_inside) =
                    if node.parent == ROOT { (node.frame, false) } else { places[node.parent as usize] };
                let is_inside = is_inside || of_mpi[node.frame as usize];
                let time = &mut self.mpi_times.entry(outermost).or_default()[usize::from(is_inside)];
                *time = time.saturating_add(tree.own(number)[Measures::TIME]);
                places.push((outermost, is_inside));
            }
        }
        self.graph.stacks(frames, tree)
    }

    fn recording_ended(&mut self, contents: &Contents) {
        let graph = std::mem::take(&mut self.graph);
        self.spreads.resize(graph.rows.len(), vec![Spread::default(); self.columns.len()]);
        for (spreads, row) in self.spreads.iter_mut().zip(&graph.rows) {
            let cells = spreads.iter_mut().zip(&self.columns);
            cells.for_each(|(spread, column)| spread.add(self.shares.len(), row.get(column)));
        }
        self.growths.resize(graph.rows.len(), 0);
        for (growth, row) in self.growths.iter_mut().zip(&graph.rows) {
            *growth = growth.saturating_add(contents.start.measures.growth(&row.total));
        }
        let mut times = Weights::default();
        // A stack that begins in the library is one of its own threads, or a constructor.
        let of_callers = self.mpi_times.drain().map(|(_, times)| times).filter(|times| !times.contains(&0));
        of_callers.for_each(|more| times.add(&more));
        let (outside_mpi_ns, mpi_ns, wall_ns) = (times[0], times[1], contents.end.as_ref().map(|end| end.time_ns));
        self.has_mpi |= mpi_ns > 0;
        let outside_mpi_ns = (mpi_ns > 0).then_some(outside_mpi_ns);
        self.shares.push(Share { totals: graph.totals, mpi_ns, outside_mpi_ns, wall_ns });
    }
}
