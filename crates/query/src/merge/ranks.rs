//! Gathers what `report` shows of several recordings.

use std::collections::BTreeMap;
use std::io;

use model::Process;
use recording::{Measures, Module, Source};

use super::recordings::Recordings;
use super::tally::{Spread, Tally};
use crate::columns::Column;
use crate::contents::{Contents, Joined};
use crate::error::{Error, choose};
use crate::graph::Graph;
use crate::profile::Profile;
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
    samples: Option<Joined>,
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
        self.samples.iter_mut().filter(|_| contents.has_samples()).for_each(|samples| samples.add(contents));
        self.tally.recording_ended(contents);
    }
}

/// `report` of several recordings.
pub struct Ranks<'a> {
    pub recordings: &'a Recordings<'a>,
    pub frames: Frames,
    pub tally: Tally,
    pub particulars: RankDetails,
    /// All their samples as one recording's, if they have any.
    pub samples: Option<Profile>,
    /// The column that is shown, and whether the rows go by name.
    pub order: (usize, bool),
}

impl<'a> Ranks<'a> {
    /// `sort` names a column. Only with `for_json` are the edges, modules and processes kept.
    pub fn read(recordings: &'a mut Recordings<'_>, sort: Option<&str>, for_json: bool) -> Result<Self, Error> {
        let tally = Tally::new(&recordings.measures);
        let orders = tally.columns.iter().enumerate().map(|(place, column)| (column.name.clone(), (place, false)));
        let orders: Vec<_> = orders.chain([("name".into(), (0, true))]).collect();
        let &(_, mut order) = choose(&orders, |order| &order.0, sort, "column")?;
        let samples = (recordings.measures.source == Source::Stacks).then(Joined::default);
        let mut gathering = Gathering { tally, particulars: for_json.then(RankDetails::default), samples };
        let frames = recordings.gather(Detail::Functions, &mut gathering)?;
        let Gathering { tally, particulars, samples } = gathering;
        let samples = samples.and_then(Joined::finish).map(Profile::of);
        // As for one recording: a profile goes by self time, and a trace by its times without the cost of tracing.
        let is_usual = |column: &Column| match recordings.measures.source {
            Source::Calls => column.measure.index == Measures::NET && recordings.is_known(&column.measure),
            _ => samples.is_some() && !column.with_callees,
        };
        order.0 = tally.columns.iter().position(is_usual).filter(|_| sort.is_none()).unwrap_or(order.0);
        recordings.require(&tally.columns[order.0].measure)?;
        Ok(Self { recordings, frames, tally, particulars: particulars.unwrap_or_default(), samples, order })
    }

    pub fn rows(&self) -> Vec<(&Frame, &[Spread])> {
        let (column, is_by_name) = self.order;
        self.tally.rows(&self.frames, (!is_by_name).then_some(column))
    }
}
