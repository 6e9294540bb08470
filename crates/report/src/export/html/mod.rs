//! One page that opens offline. Its size is bounded, whatever that of the recordings, and it says what it left out.
//!
//! The scripts are in `crates/report/page`. They get the figures as JSON, whose shape is in `data.js` there.

mod charts;
mod document;
mod growth;
mod log;
mod longest;
mod tables;
mod timeline;

use std::cmp::Reverse;
use std::io::{self, Write};

use query::columns::event_noun;
use query::gaps::Bound;
use query::merge::{Recordings, Run, Tally};
use query::processes::{Bar, Processes};
use query::tree::{Detail, Frames, Tree};
use query::{Contents, Error, Sink};
use recording::{Adds, Chunk, Measure, Source, Unit};
use serde::Serialize;
use text::{count, counted, duration, escape, shortened};

use self::charts::{Chart, Series};
use self::growth::Growth;
use self::tables::Table;
use self::timeline::{Drawn, Timeline};
use super::spelled_out::depth_note;
use super::{COMMAND_WIDTH, CORE_STEPS};

const MOST_NODES: usize = 80_000;
const MOST_PROCESSES: usize = 15_000;
const TITLE_WIDTH: usize = 400;
const NAME_WIDTH: usize = 1000;

struct Gathering {
    tally: Tally,
    tree: Tree,
    /// The share of the whole below which branches were pruned.
    pruned_below: Option<f64>,
    is_cut: bool,
    timeline: Timeline,
    /// Each with the place of its recording.
    bars: Vec<(usize, Bar)>,
    cores: Vec<Series>,
    memory: Vec<Series>,
    /// If there is only one recording.
    growth: Option<Growth>,
}

impl Gathering {
    fn prune(&mut self, most: usize) {
        self.pruned_below = self.tree.prune(most).into_iter().chain(self.pruned_below).reduce(f64::max);
    }
}

impl Sink for Gathering {
    fn most_nodes(&self) -> usize {
        Tree::LARGE
    }

    fn calls(&mut self, contents: &Contents, frame_of: &[u32], chunk: &Chunk) -> Result<(), recording::Error> {
        self.timeline.add(contents, frame_of, chunk)
    }

    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> io::Result<()> {
        self.prune(Tree::LARGE / 3);
        self.is_cut |= self.tree.absorb(tree);
        self.tally.stacks(frames, tree)
    }

    fn recording_ended(&mut self, contents: &Contents) {
        let processes = Processes::of(contents, Some(COMMAND_WIDTH));
        for bar in processes.bars() {
            self.bars.push((self.cores.len(), bar));
            if self.bars.len() > 2 * MOST_PROCESSES {
                keep_longest(&mut self.bars);
            }
        }
        let (values, step_ns) = processes.busy_cores(CORE_STEPS);
        self.cores.push(Series { values, step_ns });
        if let Some(summary) = contents.heap.summary.as_ref().filter(|_| self.tree.measures.source == Source::Stacks) {
            self.growth = self.memory.is_empty().then(|| Growth::of(contents)).flatten();
            let values = summary.timeline.iter().map(|&bytes| bytes as f64).collect();
            self.memory.push(Series { values, step_ns: summary.timeline_step_ns as f64 });
        }
        self.timeline.recording_ended(contents);
        self.tally.recording_ended(contents);
    }
}

#[derive(Serialize)]
struct Page<'a> {
    command: String,
    host: Option<String>,
    unix_time_ms: u64,
    version: &'static str,
    facts: Vec<(String, String)>,
    caveats: Vec<String>,
    /// The one that is shown first is first.
    measures: Vec<Shown<'a>>,
    events: Option<Events<'a>>,
    names: Vec<String>,
    places: Vec<String>,
    runs: Vec<Placed>,
    stacks: Stacks,
    functions: Table,
    ranks: Option<Table>,
    calls: Option<Drawn>,
    processes: Option<Lanes>,
    memory: Option<Chart>,
    growth: Option<Growth>,
}

#[derive(Serialize)]
struct Shown<'a> {
    name: &'a str,
    title: &'a str,
    unit: Unit,
    /// Its place in the recording's declaration, and the flame graph that it is in.
    index: usize,
    group: Option<&'a str>,
}

/// The measure that counts them.
#[derive(Serialize)]
struct Events<'a> {
    name: &'a str,
    noun: &'a str,
    with_callees: bool,
}

#[derive(Serialize)]
struct Placed {
    /// Only if there are several.
    label: Option<String>,
    delay_ns: u64,
}

#[derive(Serialize)]
struct Stacks {
    parents: Vec<u32>,
    frames: Vec<u32>,
    /// By measure, and then by node.
    own: Vec<Vec<u64>>,
    /// By measure, and then by frame. A list is empty if all are exact.
    bounds: Vec<Vec<Bound>>,
    left_out: Vec<String>,
}

#[derive(Serialize)]
struct Lanes {
    bars: Vec<(usize, Bar)>,
    cores: Chart,
    left_out: Vec<String>,
}

pub(super) fn write(recordings: &mut Recordings, first: &Measure, out: &mut dyn Write) -> Result<(), Error> {
    let (pruned_below, is_cut, timeline, bars, cores, memory, growth) = Default::default();
    let (tally, tree) = (Tally::new(&recordings.measures), Tree::new(&recordings.measures));
    let mut gathering = Gathering { tally, tree, pruned_below, is_cut, timeline, bars, cores, memory, growth };
    let frames = recordings.gather(Detail::Functions, &mut gathering)?;
    gathering.prune(MOST_NODES);
    let delays = delays(recordings);

    let (measures, source) = (recordings.known_measures(first), recordings.measures.source);
    let (start, is_job) = (&recordings.runs[0].start, recordings.runs.len() > 1);
    let shown = |text: &str| escape(&shortened(text, NAME_WIDTH)).into_owned();
    let placed = |(run, &delay_ns): (&Run, _)| Placed { label: is_job.then(|| run.label.clone()), delay_ns };
    let page = Page {
        command: recordings.command(TITLE_WIDTH),
        host: start.host.as_deref().filter(|_| !is_job).map(shown),
        unix_time_ms: start.unix_time_ns / 1_000_000,
        version: env!("CARGO_PKG_VERSION"),
        facts: tables::facts(recordings, &gathering.tally, &frames),
        caveats: recordings.caveats(),
        names: frames.iter().map(|frame| shown(&frame.name)).collect(),
        places: frames.iter().map(|frame| shown(&frame.place(recordings.folder()))).collect(),
        runs: recordings.runs.iter().zip(&delays).map(placed).collect(),
        stacks: stacks(recordings, &gathering, &frames, &measures),
        functions: tables::functions(recordings, &gathering.tally, &frames),
        ranks: is_job.then(|| tables::ranks(recordings, &gathering.tally)),
        calls: (source == Source::Calls).then(|| gathering.timeline.finish()),
        processes: lanes(recordings, gathering.bars, Chart::of(&gathering.cores, &delays)),
        memory: (!gathering.memory.is_empty()).then(|| Chart::of(&gathering.memory, &delays)),
        growth: gathering.growth,
        events: recordings.measures.events().filter(|events| recordings.is_known(events)).map(|events| Events {
            name: &events.name,
            noun: event_noun(events),
            with_callees: events.adds != Adds::Own,
        }),
        measures: measures
            .iter()
            .map(|it| Shown {
                name: &it.name,
                title: &it.title,
                unit: it.unit,
                index: it.index,
                group: it.group.as_deref(),
            })
            .collect(),
    };
    Ok(document::write(&page.command, &page, out)?)
}

/// Runs that did not overlap would be specks on a common clock.
fn delays(recordings: &mut Recordings) -> Vec<u64> {
    let delays: Vec<_> = recordings.runs.iter().map(|run| run.delay_ns).collect();
    let longest_ns = recordings.runs.iter().filter_map(|run| run.wall_ns).max().unwrap_or(0);
    if delays.iter().all(|&delay_ns| delay_ns <= longest_ns) {
        return delays;
    }
    recordings
        .note_of_all("By their clocks the recordings do not overlap, so each is drawn from its own start.".into());
    vec![0; delays.len()]
}

fn stacks(recordings: &Recordings, gathering: &Gathering, frames: &Frames, measures: &[&Measure]) -> Stacks {
    let tree = &gathering.tree;
    let own = |measure: &&Measure| (0..tree.nodes.len() as u32).map(|node| tree.own(node)[measure.index]).collect();
    let bounds = |measure: &&Measure| {
        let mut bounds: Vec<_> = frames.iter().map(|frame| frame.bound(measure)).collect();
        bounds[Frames::ALL as usize] = recordings.total_bound(measure);
        if bounds.iter().all(|&bound| bound == Bound::Exact) { Vec::new() } else { bounds }
    };
    let pruned = gathering.pruned_below.map(|share| {
        let part = count((1.0 / share) as u64);
        format!("Branches below 1/{part} of the whole may be summed up as [small branches]. The table is exact.")
    });
    Stacks {
        parents: tree.nodes.iter().map(|node| node.parent).collect(),
        frames: tree.nodes.iter().map(|node| node.frame).collect(),
        own: measures.iter().map(own).collect(),
        bounds: measures.iter().map(bounds).collect(),
        left_out: pruned.into_iter().chain(gathering.is_cut.then(depth_note)).collect(),
    }
}

fn keep_longest(bars: &mut Vec<(usize, Bar)>) {
    bars.sort_unstable_by_key(|(_, bar)| Reverse(bar.wall_ns));
    bars.truncate(MOST_PROCESSES);
}

fn lanes(recordings: &Recordings, mut bars: Vec<(usize, Bar)>, cores: Chart) -> Option<Lanes> {
    keep_longest(&mut bars);
    let all: u64 = recordings.runs.iter().map(|run| run.processes).sum();
    let shortest = bars.iter().map(|(_, bar)| bar.wall_ns).min().filter(|_| all > bars.len() as u64);
    let left_out = shortest.map(|wall_ns| {
        let missing = counted(all - bars.len() as u64, "process");
        format!("{missing} of up to {} are left out here. The other views count them.", duration(wall_ns))
    });
    bars.sort_by_key(|(run, bar)| (*run, bar.lane, bar.start_ns));
    let is_wanted = recordings.measures.source == Source::Processes || all > recordings.runs.len() as u64;
    is_wanted.then(|| Lanes { bars, cores, left_out: left_out.into_iter().collect() })
}
