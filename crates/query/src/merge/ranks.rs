//! Gathers what `report` shows of several recordings.

use std::collections::BTreeMap;
use std::io;

use model::Process;
use recording::Module;

use super::recordings::Recordings;
use super::tally::{Spread, Tally};
use crate::contents::Contents;
use crate::error::{Error, choose};
use crate::graph::Graph;
use crate::sink::Sink;
use crate::tree::{Detail, Frame, Frames, Tree};

/// What only the JSON has.
#[derive(Default)]
pub struct RankDetails {
    pub edges: Graph,
    /// By path.
    pub modules: BTreeMap<String, Module>,
    /// Each with the place of its recording.
    pub processes: Vec<(usize, Process)>,
}

struct Gathering {
    tally: Tally,
    particulars: Option<RankDetails>,
}

impl Sink for Gathering {
    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> io::Result<()> {
        self.tally.stacks(frames, tree)
    }

    fn recording_ended(&mut self, contents: &Contents) {
        if let Some(RankDetails { edges, modules, processes }) = &mut self.particulars {
            edges.add_edges(&self.tally.graph);
            for module in &contents.modules {
                modules.entry(module.path.clone()).or_insert_with(|| module.clone());
            }
            processes.extend(contents.processes.iter().map(|process| (self.tally.shares.len(), process.clone())));
        }
        self.tally.recording_ended(contents);
    }
}

/// `report` of several recordings.
pub struct Ranks<'a> {
    pub recordings: &'a Recordings<'a>,
    pub frames: Frames,
    pub tally: Tally,
    pub particulars: RankDetails,
    /// The column that is shown, and whether the rows go by name.
    pub order: (usize, bool),
}

impl<'a> Ranks<'a> {
    /// `sort` names a column. Only with `for_json` are the edges, modules and processes kept.
    pub fn read(recordings: &'a mut Recordings<'_>, sort: Option<&str>, for_json: bool) -> Result<Self, Error> {
        let tally = Tally::new(&recordings.measures);
        let orders = tally.columns.iter().enumerate().map(|(place, column)| (column.name.clone(), (place, false)));
        let orders: Vec<_> = orders.chain([("name".into(), (0, true))]).collect();
        let &(_, order) = choose(&orders, |order| &order.0, sort, "column")?;
        let mut gathering = Gathering { tally, particulars: for_json.then(RankDetails::default) };
        let frames = recordings.gather(Detail::Functions, &mut gathering)?;
        let Gathering { tally, particulars } = gathering;
        recordings.require(&tally.columns[order.0].measure)?;
        Ok(Self { recordings, frames, tally, particulars: particulars.unwrap_or_default(), order })
    }

    pub fn rows(&self) -> Vec<(&Frame, &[Spread])> {
        let (column, is_by_name) = self.order;
        self.tally.rows(&self.frames, (!is_by_name).then_some(column))
    }
}
