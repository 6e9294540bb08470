//! A heap's steps, boiled down so that their size follows the number of stacks and not the length of the run.

use recording::history::{Exit, Resident, SHORTEST_STEP_NS, Span, Step, Turnover, coarser};
use rustc_hash::FxHashMap;

const MOST_POINTS: u64 = 500;
const MOST_PAUSES: usize = 1000;
const MOST_RESIDENTS: usize = 1000;

/// The end of a step.
pub struct Point {
    pub time_ns: u64,
    /// By stack, how its live bytes have changed since the point before.
    pub changes: FxHashMap<u32, i64>,
}

/// Of one stack, over the span.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub live_at_start: i64,
    pub growth: i64,
    pub blocks: i64,
    pub allocated: i64,
    pub turnover: Turnover,
}

#[derive(Default)]
pub struct History {
    /// Its `live` is moved to `sums`.
    pub span: Option<Span>,
    /// Those at which anything has happened.
    pub points: Vec<Point>,
    last_ns: u64,
    pauses: Vec<(u64, u64)>,
    /// No two points lie between two multiples of this.
    spacing_ns: u64,
    pub sums: FxHashMap<u32, Sums>,
    pub(super) last_exits: Vec<Exit>,
    /// Of neighbours that had no room, the largest is kept.
    pub residents: Vec<Resident>,
    residents_spacing_ns: u64,
}

fn add(sum: &mut i64, more: i64) {
    *sum = sum.saturating_add(more);
}

impl History {
    pub fn start_ns(&self) -> u64 {
        self.span.as_ref().map_or(0, |span| span.start_ns)
    }

    pub fn end_ns(&self) -> u64 {
        self.span.as_ref().map_or(self.last_ns, |span| span.end_ns).max(self.start_ns())
    }

    /// A moment, on a clock that stands still while informer holds the program.
    pub fn running_ns(&self, time_ns: u64) -> u64 {
        let paused = self.pauses.iter().map(|&(start_ns, end_ns)| end_ns.min(time_ns).saturating_sub(start_ns));
        paused.fold(time_ns, u64::saturating_sub)
    }

    /// A recording from before there were steps has none.
    pub fn is_known(&self) -> bool {
        self.span.is_some() || self.last_ns > 0
    }

    pub(super) fn set_span(&mut self, mut span: Span) {
        span.live.drain(..).for_each(|(stack, live)| add(&mut self.sums.entry(stack).or_default().live_at_start, live));
        self.span = Some(span);
    }

    pub(super) fn add_step(&mut self, Step { end_ns, changes, exits, turnover, pauses, .. }: Step) {
        self.pauses.extend(pauses.into_iter().take(MOST_PAUSES.saturating_sub(self.pauses.len())));
        self.last_ns = self.last_ns.max(end_ns);
        if changes.is_empty() && exits.is_empty() && turnover.is_empty() {
            return;
        }
        let time_ns = end_ns.max(self.points.last().map_or(0, |point| point.time_ns));
        let of_exits = exits.iter().map(|&(stack, bytes)| (stack, (bytes as i64).saturating_neg()));
        let mut point = Point { time_ns, changes: FxHashMap::default() };
        for (stack, bytes) in changes.iter().map(|change| (change.stack, change.live_bytes)).chain(of_exits) {
            if bytes != 0 {
                add(point.changes.entry(stack).or_default(), bytes);
                add(&mut self.sums.entry(stack).or_default().growth, bytes);
            }
        }
        for change in changes {
            let sums = self.sums.entry(change.stack).or_default();
            add(&mut sums.blocks, change.live_blocks);
            add(&mut sums.allocated, change.bytes);
        }
        turnover.into_iter().for_each(|(stack, more)| self.sums.entry(stack).or_default().turnover.add(more));

        self.spacing_ns = self.spacing_ns.max(SHORTEST_STEP_NS);
        while time_ns.saturating_sub(self.start_ns()) / self.spacing_ns > MOST_POINTS {
            self.spacing_ns = coarser(self.spacing_ns);
            std::mem::take(&mut self.points).into_iter().for_each(|point| self.add_point(point));
        }
        self.add_point(point);
    }

    fn add_point(&mut self, point: Point) {
        let slot = |point: &Point| point.time_ns.div_ceil(self.spacing_ns);
        match self.points.last_mut() {
            Some(last) if slot(last) == slot(&point) => {
                last.time_ns = point.time_ns;
                point.changes.into_iter().for_each(|(stack, bytes)| add(last.changes.entry(stack).or_default(), bytes));
            }
            last => {
                if let Some(Point { changes, .. }) = last {
                    changes.retain(|_, bytes| *bytes != 0);
                    changes.shrink_to_fit();
                }
                self.points.push(point);
            }
        }
    }

    pub(super) fn add_resident(&mut self, resident: Resident) {
        self.residents.extend((resident.total() > 0).then_some(resident));
        while self.residents.len() > MOST_RESIDENTS {
            self.residents_spacing_ns = coarser(self.residents_spacing_ns);
            self.residents.sort_by_key(|resident| resident.time_ns);
            let spacing_ns = self.residents_spacing_ns;
            let alike = self.residents.chunk_by(|one, other| one.time_ns / spacing_ns == other.time_ns / spacing_ns);
            self.residents = alike.filter_map(|alike| alike.iter().max_by_key(|it| it.total()).copied()).collect();
        }
    }

    /// The exits that do not count at the end of a run, each with its time, its stack and its bytes.
    pub(super) fn last_exits(&self) -> impl Iterator<Item = (u64, u32, i64)> {
        let is_within =
            |exit: &&Exit| self.span.as_ref().is_none_or(|span| span.is_last && exit.time_ns > span.start_ns);
        self.last_exits.iter().filter(is_within).map(|exit| (exit.time_ns, exit.stack, exit.bytes as i64))
    }
}
