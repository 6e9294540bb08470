//! informer's side of the routines: it reads their ring, adds up their tallies, and runs those that are not in the target.

mod immediate;
mod testing;

use std::cell::RefCell;
use std::mem::offset_of;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use engine::{Block, ModuleMap, Region};
use model::{Gap, GapKind};
use routine::interpreter::Interpreter;
use routine::library::Run;
use routine::maps::{self, Area, Memory, RingReader};
use routine::place::Probe;
use rustc_hash::FxHashMap;
use script::output::{Printer, Session, Style, Tally};
use supervise::Pid;

use self::immediate::{Actor, Immediate};
use super::launch::{self, Launch};
use super::names::Names;
use super::sampled::Sampled;
use super::spaces::Space;
use super::system::Calibration;
use super::writer::Writer;
use super::{Output, Prepared};

/// How many records are printed before the supervisor gets its turn.
const RECORDS_A_ROUND: usize = 4096;
/// A record that stays unfinished this long after a thread has died is taken to be that thread's.
const ABANDONED_AFTER: Duration = Duration::from_secs(1);

/// A thread stands still while they run.
const MOST_RUNS_A_SAMPLE: u64 = 1000;

/// Where the text of each version of the routines goes.
#[derive(Clone)]
pub(super) struct Outlet {
    writer: Rc<RefCell<Writer>>,
    style: Style,
    quiet: bool,
    /// The target may be held up until `begin` and warnings are printed, which keeps them in order with its own text.
    may_wait: bool,
    /// Under `-c`, until the routines have seen it.
    pub launch: Option<Rc<Launch>>,
    /// See [`Output`].
    minds_only_shown_stacks: bool,
}

impl Outlet {
    pub fn new(Output { to, style, quiet, minds_only_shown_stacks }: Output, may_wait: bool) -> Self {
        Self {
            writer: Rc::new(RefCell::new(Writer::start(to))),
            style,
            quiet,
            may_wait,
            launch: None,
            minds_only_shown_stacks,
        }
    }

    /// The command has started, or the attach has worked.
    pub fn start(&self) {
        self.writer.borrow().tell_start();
    }

    fn catch_up(&self) {
        if self.may_wait {
            self.writer.borrow_mut().catch_up();
        }
    }
}

type Threads = FxHashMap<Pid, (Rc<Block>, Tally)>;

fn areas(threads: &Threads) -> impl Iterator<Item = (Pid, Memory<'_>)> {
    threads.iter().map(|(&tid, (block, _))| (tid, Memory(block.area())))
}

pub(super) struct Host {
    prepared: Arc<Prepared>,
    /// The last routines to have joined, which know every map.
    pub latest: Arc<Prepared>,
    pub region: Region,
    pub names: Names,
    pub threads: Threads,
    printer: Printer,
    pub outlet: Outlet,
    /// When the first version began, and the command.
    began: Option<(u64, Pid)>,
    clock: Calibration,
    ring: RingReader,
    /// Where the ring was when a thread last died, and since when it has not moved.
    last_death: u64,
    stuck_since: Option<Instant>,
    /// Each interval's point, its period and when it is next due.
    intervals: Vec<(usize, Duration, Instant)>,
    /// The same for `profile`, with the CPU time that has not yet made a period.
    profiles: Vec<(usize, u64, u64)>,
    stage: Stage,
    has_shown_truncated_stack: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    Running,
    Ended,
}

impl Host {
    pub fn new(prepared: Arc<Prepared>, region: Region, outlet: Outlet) -> Self {
        let layout = prepared.verified.layout();
        layout.initialise(&prepared.verified.program().maps, Memory(region.words()));
        Self {
            prepared: prepared.clone(),
            latest: prepared.clone(),
            region,
            names: Names { images: vec![ModuleMap::default()], max_cat_bytes: prepared.max_cat_bytes },
            threads: FxHashMap::default(),
            printer: Printer::new(prepared.verified.clone(), prepared.outputs.clone(), outlet.style),
            outlet,
            began: None,
            clock: Calibration::start(),
            ring: RingReader::new(layout),
            last_death: 0,
            stuck_since: None,
            intervals: Vec::new(),
            profiles: prepared.profiles().map(|(point, period)| (point, period, period / 2)).collect(),
            stage: Stage::Waiting,
            has_shown_truncated_stack: false,
        }
    }

    /// Takes in routines that were prepared as an extension of `latest`.
    pub fn join(&mut self, late: Arc<Prepared>) {
        let (layout, maps) = (late.verified.layout(), &late.verified.program().maps);
        layout.initialise_after(&self.latest.verified.program().maps, maps, Memory(self.region.words()));
        self.ring.follow(layout);
        self.printer.join(late.verified.clone(), late.outputs.clone());
        self.latest = late;
        self.describe_session();
    }

    fn describe_session(&self) {
        let region = Memory(self.region.words());
        if let Some((map, (start, command))) = self.latest.outputs.session.zip(self.began) {
            let cell = self.latest.verified.layout().table(map, region).cell();
            let [to_monotonic, to_atomic, to_calendar] = self.clock.offsets;
            let session = Session { start, command: command as u64, to_monotonic, to_atomic, to_calendar };
            (cell..).step_by(8).zip(session.words()).for_each(|(at, word)| region.set(at, word));
        }
    }

    /// Does nothing the second time.
    pub fn begin(&mut self, command: Pid) {
        if self.stage != Stage::Waiting {
            return;
        }
        self.stage = Stage::Running;
        let region = Memory(self.region.words());
        self.clock.refresh(region);
        self.began.get_or_insert((self.clock.now(), command));
        self.describe_session();
        super::spaces::describe_thread(
            own_area(&self.prepared, region),
            std::process::id() as Pid,
            &self.prepared.verified,
        );
        if !self.outlet.quiet {
            self.printer.attached(self.prepared.probe_count());
        }
        self.run_all(&Probe::Begin);
        self.flush();
        self.run_tests();
        for (index, point) in self.prepared.points.iter().enumerate() {
            if let Probe::Interval(period) = self.prepared.requests[point.described.request].probe {
                let period = Duration::from_nanos(period.min(1 << 60));
                self.intervals.push((index, period, Instant::now() + period));
            }
        }
        self.flush();
        self.outlet.catch_up();
    }

    /// Runs `begin`, and then takes over the maps of the version before. Gives the names of those that it could not,
    /// which are printed instead.
    pub fn succeed(&mut self, mut earlier: Self) -> Vec<String> {
        if earlier.stage == Stage::Waiting {
            return Vec::new();
        }
        earlier.read_to_end();
        earlier.collect();
        self.began = earlier.began;
        self.names.images = earlier.names.images.clone();
        self.begin(0);
        let (region, earlier_region) = (Memory(self.region.words()), Memory(earlier.region.words()));
        let left = self.printer.inherit(region, &mut earlier.printer, earlier_region);
        earlier.printer.finish(earlier_region, &earlier.names);
        earlier.printer.text = earlier.printer.text.trim_start_matches('\n').into();
        earlier.flush();
        left
    }

    /// Runs the routines of the `execve` that has started the command, whose first thread has yet to run.
    pub fn run_launch(&mut self, command: Pid) {
        let Some((launch, (block, _))) = self.outlet.launch.take().zip(self.threads.get(&command)) else { return };
        let (block, prepared) = (block.clone(), self.prepared.clone());
        let area = Memory(block.area());
        super::spaces::describe_thread(area, std::process::id() as Pid, &prepared.verified);
        for (point, &run) in prepared.points.iter().zip(&prepared.runs) {
            if let Probe::SystemCall { name, on_return: false } = &prepared.requests[point.described.request].probe
                && name.as_ref().is_none_or(|name| name == launch::CALL)
                && !self.is_stopped()
            {
                self.interpret(run, area, Actor::Launching(command, &launch));
            }
        }
        super::spaces::describe_thread(area, command, &prepared.verified);
        self.flush();
        self.outlet.catch_up();
    }

    /// informer has got SIGUSR1.
    pub fn signalled(&mut self) {
        if self.stage == Stage::Running && !self.is_stopped() {
            self.run_all(&Probe::Signal);
            self.flush();
        }
    }

    fn run_all(&mut self, probe: &Probe) {
        let prepared = self.prepared.clone();
        (0..prepared.points.len())
            .filter(|&point| prepared.requests[prepared.points[point].described.request].probe == *probe)
            .for_each(|point| self.run(point, Actor::Informer));
    }

    /// `space` is that of the thread's process, and `cpu_ns` the time that the sample stands for.
    pub fn run_profiles(&mut self, sampled: &Sampled<'_>, space: &Space, cpu_ns: u64) {
        let mut due = Vec::new();
        for (point, period, left) in &mut self.profiles {
            *left += cpu_ns;
            due.extend(std::iter::repeat_n(*point, (*left / *period).min(MOST_RUNS_A_SAMPLE) as usize));
            *left %= *period;
        }
        if due.is_empty() || self.stage != Stage::Running || self.outlet.writer.borrow_mut().is_behind() {
            return;
        }
        let (region, prepared) = (self.region.clone(), self.prepared.clone());
        let area = own_area(&prepared, Memory(region.words()));
        area.set(offset_of!(Area, image), space.image as u64);
        space.describe_errno(area);
        super::spaces::describe_thread(area, sampled.thread.tid, &prepared.verified);
        for point in due {
            if !self.is_stopped() {
                self.run(point, Actor::Sampled(sampled));
            }
        }
        super::spaces::describe_thread(area, std::process::id() as Pid, &prepared.verified);
    }

    /// It runs on the thread's own area, as it would in the target, where no routine is running.
    pub fn run_hits(&mut self, run: Run, thread: Pid, count: u64) {
        let Some(block) = self.threads.get(&thread).map(|(block, _)| block.clone()) else { return };
        for _ in 0..count {
            if self.stage == Stage::Running && !self.is_stopped() {
                self.interpret(run, Memory(block.area()), Actor::Informer);
            }
        }
    }

    fn run(&mut self, point: usize, actor: Actor) {
        self.collect();
        let region = self.region.clone();
        self.interpret(self.prepared.runs[point], own_area(&self.prepared, Memory(region.words())), actor);
        self.printer.tell_news(Memory(region.words()));
    }

    fn interpret(&mut self, run: Run, area: Memory, actor: Actor) {
        let (verified, region) = (&self.prepared.verified, Memory(self.region.words()));
        let mut surroundings = Immediate {
            printer: &mut self.printer,
            names: &self.names,
            clock: &self.clock,
            region,
            threads: &self.threads,
            verified,
            inquiries: self.prepared.outputs.inquiries,
            actor,
        };
        let interpreter = Interpreter::new(verified.program(), verified.layout(), region, area, &mut surroundings);
        if let Err(violation) =
            interpreter.run(run.routine, run.cookie, &actor.context(), verified.worst_time(run.routine))
        {
            self.printer
                .gap(Gap::new(GapKind::Events, format!("a routine was stopped, though it was verified: {violation}")));
        }
    }

    /// Brings the maps up to date.
    fn collect(&mut self) {
        let region = Memory(self.region.words());
        for (block, tally) in self.threads.values_mut() {
            tally.collect(&self.latest.outputs, self.latest.verified.layout(), Memory(block.area()), region);
        }
        self.printer.settle(region, areas(&self.threads));
    }

    pub fn thread_ended(&mut self, tid: Pid) {
        let region = Memory(self.region.words());
        if let Some((block, mut tally)) = self.threads.remove(&tid) {
            tally.collect(&self.latest.outputs, self.latest.verified.layout(), Memory(block.area()), region);
            self.printer.retire(Memory(block.area()), &self.names);
            region.add(offset_of!(maps::Region, lost_returns), Memory(block.area()).get(offset_of!(Area, tail_count)));
        }
        self.last_death = self.ring.progress(region).1;
    }

    /// Prints up to `most` records, and gives how many.
    fn read_ring(&mut self, most: usize, writers_are_gone: bool) -> usize {
        let (shared, mut record, mut count) = (self.region.clone(), Vec::new(), 0);
        let region = Memory(shared.words());
        let mut abandoned = self.stuck_since.is_some_and(|since| since.elapsed() > ABANDONED_AFTER);
        while count < most
            && let Some(ring) = self.ring.next(region, writers_are_gone || std::mem::take(&mut abandoned), &mut record)
        {
            if self.printer.needs_tallies(ring, &record) {
                self.collect();
            }
            self.printer.record(ring, &record, region, &self.names);
            self.printer.settle(region, areas(&self.threads));
            count += 1;
        }
        self.printer.settle(region, areas(&self.threads));
        let is_stuck = count == 0 && self.ring.progress(region).0 < self.last_death;
        self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or_else(Instant::now));
        self.printer.tell_news(region);
        count
    }

    /// Says whether there is more to do at once.
    pub fn drain(&mut self) -> bool {
        if self.stage != Stage::Running {
            return false;
        }
        self.clock.refresh(Memory(self.region.words()));
        if self.latest.outputs.session.is_some() && self.clock.compare_clocks() {
            self.describe_session();
        }
        let is_behind = self.outlet.writer.borrow_mut().is_behind();
        let records = if is_behind { 0 } else { self.read_ring(RECORDS_A_ROUND, false) };
        for index in 0..self.intervals.len() {
            let (point, period, due) = self.intervals[index];
            if due <= Instant::now() && !self.is_stopped() && !is_behind {
                self.run(point, Actor::Informer);
                self.intervals[index].2 = (due + period).max(Instant::now());
            }
        }
        // A routine's `exit` may have found the ring full, so its record is not waited for.
        if (self.is_stopped() && records == 0) || self.outlet.writer.borrow().has_failed() {
            self.end();
        }
        self.flush();
        records > RECORDS_A_ROUND / 8
    }

    pub fn until_next_interval(&self) -> Option<Duration> {
        self.intervals
            .iter()
            .map(|(.., due)| due.saturating_duration_since(Instant::now()))
            .min()
            .filter(|_| !self.is_stopped())
    }

    pub fn is_stopped(&self) -> bool {
        Memory(self.region.words()).get(offset_of!(maps::Region, stopped)) != 0
    }

    pub fn is_done(&self) -> bool {
        self.stage == Stage::Ended
    }

    fn flush(&mut self) {
        self.has_shown_truncated_stack |=
            self.outlet.minds_only_shown_stacks && self.printer.text.contains(script::output::TRUNCATED);
        self.outlet.writer.borrow_mut().write(std::mem::take(&mut self.printer.text));
        for complaint in std::mem::take(&mut self.printer.complaints) {
            self.outlet.writer.borrow_mut().complain(complaint + "\n");
            self.outlet.catch_up();
        }
    }

    fn read_to_end(&mut self) {
        while self.read_ring(RECORDS_A_ROUND, self.threads.is_empty()) != 0 {
            self.flush();
        }
        self.flush();
    }

    pub fn end(&mut self) {
        self.outlet.start();
        self.begin(0);
        if std::mem::replace(&mut self.stage, Stage::Ended) == Stage::Ended {
            return;
        }
        self.read_to_end();
        self.run_all(&Probe::End);
        self.collect();
        self.flush();
        if self.outlet.minds_only_shown_stacks && !self.has_shown_truncated_stack {
            Memory(self.region.words()).set(offset_of!(maps::Region, broken_stacks), 0);
        }
        self.printer.finish(Memory(self.region.words()), &self.names);
        self.flush();
    }

    /// Gives the status of the routines' `exit`, and the writer, which is yet to be closed.
    pub fn finish(mut self) -> (u8, Option<Writer>) {
        self.end();
        (self.printer.exit.unwrap_or(0), Rc::into_inner(self.outlet.writer).map(RefCell::into_inner))
    }
}

/// informer's own routines have an area too, which follows the maps in the region.
fn own_area<'a>(prepared: &Prepared, region: Memory<'a>) -> Memory<'a> {
    let layout = prepared.verified.layout();
    Memory(&region.0[layout.region_size.div_ceil(8)..][..layout.area_size.max(size_of::<Area>()) / 8])
}
