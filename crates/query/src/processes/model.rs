//! The processes of a recording, linked into a tree and cut down to what the views show.

use model::{Exit, Gap, GapKind, Process};
use recording::{Chunk, End, Record, Source, Start};
use rustc_hash::{FxHashMap, FxHashSet};
use text::escape;

use super::command;
use super::figures::{Amount, Figures};
use super::program::{self, Program};
use crate::contents::Contents;
use crate::gaps::Bound;

/// A process's time in one program.
pub struct Stage {
    pub program: usize,
    pub command: Box<str>,
    pub start_ns: u64,
    pub user: Amount,
    pub system: Amount,
}

pub struct Node {
    number: u64,
    parent_number: Option<u64>,
    pub parent_image: Option<u32>,
    /// It comes before its children.
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    pub pid: i32,
    pub end_ns: u64,
    pub figures: Figures,
    pub exit: Option<Exit>,
    pub still_running: bool,
    /// It outlived the recording of its command. After an attach that is as meant, and the figures are whole.
    pub is_cut_off: bool,
    pub let_go: Option<Box<str>>,
    /// It executed nothing, so its one stage is in its parent's program.
    pub is_fork: bool,
    /// Never empty, once gathered.
    pub stages: Box<[Stage]>,
    /// Moments of its life, each with its CPU time up to then.
    pub cpu_samples: Box<[(u64, u64)]>,
}

/// Takes the records of a run as they come, and keeps a few hundred bytes of each.
#[derive(Default)]
pub struct Gathering {
    width: Option<usize>,
    start: Start,
    end: Option<End>,
    nodes: Vec<Node>,
    programs: FxHashMap<Program, usize>,
    /// The process that each gap names, of those that may hide whole processes.
    hiding: FxHashSet<Option<i32>>,
}

pub struct Processes {
    pub start: Start,
    pub end: Option<End>,
    pub wall_ns: u64,
    /// In the order of their starts.
    pub nodes: Vec<Node>,
    pub program_names: Vec<String>,
    /// Some may have no record, so that every sum over several may be too low.
    pub are_some_missing: bool,
}

impl Gathering {
    /// Commands are cut to `width`, or else kept whole.
    pub fn new(width: Option<usize>) -> Self {
        Self { width, ..Self::default() }
    }

    pub fn add_records(&mut self, chunk: &Chunk) -> Result<(), recording::Error> {
        for record in chunk.records() {
            match record? {
                Record::Start(start) => self.start = start,
                Record::Process(process) => self.add(&process),
                Record::End(end) => self.end = Some(end),
                Record::Gap(gap) => self.add_gap(&gap),
                _ => {}
            }
        }
        Ok(())
    }

    fn add_gap(&mut self, gap: &Gap) {
        match gap.kind {
            GapKind::Interval => _ = self.hiding.insert(None),
            GapKind::Process => _ = self.hiding.insert(gap.pid),
            _ => {}
        }
    }

    fn number_of(&mut self, program: Program) -> usize {
        let next = self.programs.len();
        *self.programs.entry(program).or_insert(next)
    }

    fn add(&mut self, process: &Process) {
        let is_cut_off = process.still_running && !self.start.attached;
        let is_followed = !is_cut_off && process.let_go.is_none();
        // informer reaps the command itself, and so has its CPU time even if it was let go.
        let is_timed = is_followed || (process.number == 0 && process.exit.is_some());
        let stages = process.images.iter().enumerate().map(|(place, image)| {
            let is_whole = is_timed || place + 1 < process.images.len();
            Stage {
                program: self.number_of(Program::of(image, process.images[..place].last())),
                command: command::line(image, self.width).into(),
                start_ns: if place == 0 { process.start_ns } else { image.start_ns },
                user: Amount::new(image.user_ns, is_whole),
                system: Amount::new(image.system_ns, is_whole),
            }
        });
        let stages = stages.collect();
        let figures = Figures {
            runs: 1,
            start_ns: process.start_ns,
            user: Amount::new(process.user_ns, is_timed),
            system: Amount::new(process.system_ns, is_timed),
            peak: Amount::new(process.peak_rss_bytes, is_followed && !process.peak_is_partial),
            read: Amount::new(process.read_bytes, is_followed),
            written: Amount::new(process.written_bytes, is_followed),
            ..Figures::default()
        };
        self.nodes.push(Node {
            number: process.number,
            parent_number: process.parent,
            parent_image: process.parent_image,
            parent: None,
            children: Vec::new(),
            pid: process.pid,
            end_ns: process.end_ns.unwrap_or(0),
            figures,
            exit: process.exit,
            still_running: process.still_running,
            is_cut_off,
            let_go: process.let_go.as_deref().map(|reason| escape(reason).into()),
            is_fork: process.images.is_empty(),
            stages,
            cpu_samples: process.cpu_samples.as_slice().into(),
        });
    }

    pub fn finish(mut self) -> Processes {
        let unknown = self.number_of(Program::default());
        let Self { start, end, mut nodes, programs, mut hiding, .. } = self;
        // One that was let go has the marks in its own row, and one that was only not measured inside has its figures.
        nodes
            .iter()
            .filter(|node| node.let_go.is_some() || start.measures.source != Source::Processes)
            .for_each(|node| _ = hiding.remove(&Some(node.pid)));
        let are_some_missing = !hiding.is_empty() || end.as_ref().is_none_or(|end| end.stopped_early.is_some());
        nodes.sort_unstable_by_key(|node| node.number);
        let last_ns = nodes.iter().map(|node| node.end_ns.max(node.figures.start_ns)).max().unwrap_or(0);
        let wall_ns = end.as_ref().map_or(last_ns, |end| end.time_ns.max(last_ns));
        for place in 0..nodes.len() {
            let (earlier, [node, ..]) = nodes.split_at_mut(place) else { break };
            node.end_ns = if node.still_running { wall_ns } else { node.end_ns.max(node.figures.start_ns) };
            node.parent =
                node.parent_number.and_then(|parent| earlier.binary_search_by_key(&parent, |node| node.number).ok());
            node.parent.into_iter().for_each(|parent| earlier[parent].children.push(place));
            if node.is_fork {
                let origin = node.parent.and_then(|parent| earlier[parent].stage_that_forked(node.parent_image));
                let (program, command) =
                    origin.map_or((unknown, "?".into()), |stage| (stage.program, stage.command.clone()));
                let Figures { start_ns, user, system, .. } = node.figures;
                node.stages = [Stage { program, command, start_ns, user, system }].into();
            }
        }
        for place in (0..nodes.len()).rev() {
            nodes[place].figures = with_children(&nodes[place], &nodes);
            nodes[place].figures.inclusive.is_partial |= are_some_missing;
        }
        let mut programs: Vec<_> = programs.into_iter().collect();
        programs.sort_unstable_by_key(|&(_, number)| number);
        let programs: Vec<_> = programs.into_iter().map(|(program, _)| program).collect();
        Processes { start, end, wall_ns, nodes, program_names: program::names(&programs), are_some_missing }
    }
}

/// Adds the figures that depend on the children, whose own are complete.
fn with_children(node: &Node, nodes: &[Node]) -> Figures {
    let (own, children) = (node.figures, node.children.iter().map(|&child| &nodes[child]));
    let wall = Amount::new(Some(node.end_ns - own.start_ns), !node.is_cut_off);
    let (mut covered_to, mut covered) = (own.start_ns, 0);
    for child in children.clone() {
        let (from, to) = (child.figures.start_ns.max(covered_to), child.end_ns.min(node.end_ns));
        covered += to.saturating_sub(from);
        covered_to = covered_to.max(to);
    }
    // A process that works beside its children does not wait for them.
    let self_time = Amount { value: (wall.value - covered).max(own.cpu().value.min(wall.value)), ..wall };
    let mut inclusive = children.fold(own.cpu(), |sum, child| sum.plus(child.figures.inclusive));
    inclusive.is_partial |= node.let_go.is_some();
    Figures { wall, self_time, inclusive, ..own }
}

impl Processes {
    /// Commands are cut to `width`, or else kept whole.
    pub fn of(contents: &Contents, width: Option<usize>) -> Self {
        let mut gathering =
            Gathering { start: contents.start.clone(), end: contents.end.clone(), ..Gathering::new(width) };
        contents.processes.iter().for_each(|process| gathering.add(process));
        contents.gaps.iter().for_each(|gap| gathering.add_gap(gap));
        gathering.finish()
    }

    pub fn total(&self) -> Figures {
        self.nodes.iter().fold(self.unseen(), |sum, node| sum.plus(node.figures))
    }

    /// What a sum starts from: the figures of the processes that have no record.
    pub fn unseen(&self) -> Figures {
        let unknown = Amount { value: 0, is_partial: self.are_some_missing };
        let [user, system, wall, peak, read, written] = [unknown; 6];
        Figures { user, system, wall, peak, read, written, ..Figures::default() }
    }

    /// Of a count of processes or runs.
    pub fn count_bound(&self) -> Bound {
        Bound::AtLeast.when(self.are_some_missing)
    }

    /// The command, and any process whose parent is missing from the recording.
    pub fn roots(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&place| self.nodes[place].parent.is_none()).collect()
    }

    pub fn command(&self) -> Option<&Node> {
        self.nodes.first().filter(|node| node.number == 0)
    }
}

impl Node {
    fn stage_that_forked(&self, image: Option<u32>) -> Option<&Stage> {
        self.stages.get(image.unwrap_or(0) as usize)
    }

    /// The program that the process is known by: its last, unless an earlier one did most of the work.
    pub fn main_stage(&self) -> &Stage {
        /// More than a wrapper such as `env` or `sh -c` takes.
        const WORK_NS: u64 = 20_000_000;
        let work = |stage: &&Stage| stage.user.plus(stage.system).value.max(WORK_NS);
        self.stages.iter().max_by_key(work).expect("every process has a stage")
    }

    /// Its command, and whatever is unusual about it.
    pub fn label(&self) -> String {
        let remarks = [
            self.is_fork.then(|| "fork".into()),
            self.exit.filter(|&exit| exit != Exit::Code(0)).map(|exit| exit.to_string()),
            self.still_running.then(|| "still running".into()),
            self.let_go.as_ref().map(|_| "let go".into()),
        ];
        remarked(&self.main_stage().command, remarks)
    }
}

pub fn remarked(text: &str, remarks: impl IntoIterator<Item = Option<String>>) -> String {
    let remarks: Vec<_> = remarks.into_iter().flatten().collect();
    if remarks.is_empty() { text.into() } else { format!("{text}  [{}]", remarks.join(", ")) }
}
