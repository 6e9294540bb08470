//! Live bytes over time: of each stack, and of the functions that hold most.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::contents::{Contents, Line, Point};

/// A program that frees more than half of its heap within this part of its run, at the end, is only tidying up.
const TEARDOWN_PART: u64 = 5;

/// A heap's points, without the exits with which its run has ended.
pub(super) struct Changes<'a> {
    points: &'a [Point],
    /// By point, as `History::running_ns` has its time.
    running_ns: Vec<u64>,
    /// By the place of a point, and a stack.
    last_exits: FxHashMap<(usize, u32), i64>,
}

impl<'a> Changes<'a> {
    pub fn of(contents: &'a Contents) -> Self {
        let (points, mut last_exits) = (&contents.heap.history.points, FxHashMap::<_, i64>::default());
        for (time_ns, stack, bytes) in contents.last_exits() {
            let sum = last_exits.entry((points.partition_point(|point| point.time_ns < time_ns), stack)).or_default();
            *sum = sum.saturating_add(bytes);
        }
        let running_ns = points.iter().map(|point| contents.heap.history.running_ns(point.time_ns)).collect();
        Self { points, running_ns, last_exits }
    }

    /// Each with the place of its point, and its stack.
    fn all(&self) -> impl Iterator<Item = (usize, u32, i64)> {
        let of_point = |(place, point): (usize, &'a Point)| point.changes.iter().map(move |(&it, &by)| (place, it, by));
        let exits = self.last_exits.iter().map(|(&(place, stack), &bytes)| (place, stack, bytes));
        self.points.iter().enumerate().flat_map(of_point).chain(exits.filter(|exit| exit.0 < self.points.len()))
    }

    pub fn sums(&self) -> FxHashMap<u32, i64> {
        let mut sums = FxHashMap::<_, i64>::default();
        self.all().for_each(|(_, stack, bytes)| {
            _ = sums.entry(stack).and_modify(|it| *it = it.saturating_add(bytes)).or_insert(bytes)
        });
        sums
    }

    /// Gives the time at which it now ends, if there was one.
    pub fn cut_off_teardown(&mut self) -> Option<u64> {
        let mut live = vec![0i64; self.points.len()];
        self.all().for_each(|(place, _, bytes)| live[place] = live[place].saturating_add(bytes));
        (1..live.len()).for_each(|place| live[place] = live[place].saturating_add(live[place - 1]));
        let (top, &most) = live.iter().enumerate().max_by_key(|(_, live)| **live)?;
        let (top_ns, end_ns) = (self.running_ns[top], *self.running_ns.last()?);
        let is_teardown = *live.last()? < most / 2 && end_ns.saturating_sub(top_ns) <= end_ns / TEARDOWN_PART;
        is_teardown.then(|| (self.points = &self.points[..=top], self.points[top].time_ns).1)
    }

    /// Each time that they have changed, counted from the start.
    pub fn live(&self, stack: u32) -> Vec<(u64, i64)> {
        let change = |(place, point): (usize, &Point)| {
            let parts = [point.changes.get(&stack), self.last_exits.get(&(place, stack))];
            Some((self.running_ns[place], parts.into_iter().flatten().copied().fold(0, i64::saturating_add)))
                .filter(|it| it.1 != 0)
        };
        let sum = |live: &mut i64, (time_ns, bytes)| Some((time_ns, (*live = live.saturating_add(bytes), *live).1));
        self.points.iter().enumerate().filter_map(change).scan(0, sum).collect()
    }
}

pub struct ByFunction<'a> {
    /// The first is the start.
    pub times_ns: Vec<u64>,
    /// Each with a line of it, and its live bytes at those times. The largest at any time comes first, and a last one with no
    /// line has all the rest.
    pub functions: Vec<(Option<Line<'a>>, Vec<i64>)>,
}

/// For at most so many functions, each with what is charged to it.
pub fn by_function(contents: &Contents, most: usize) -> ByFunction<'_> {
    let (history, lines) = (&contents.heap.history, contents.charged_lines());
    let (mut numbers, mut functions) = (FxHashMap::default(), Vec::new());
    let mut add = |place: usize, stack: u32, bytes: i64| {
        let line = lines[stack as usize];
        let fresh = || (functions.push((line, Vec::new())), functions.len() - 1).1;
        let number = *numbers.entry(line.map(|line| (line.name(), line.module))).or_insert_with(fresh);
        functions[number].1.push((place, bytes));
    };
    history
        .sums
        .iter()
        .filter(|(_, it)| it.live_at_start != 0)
        .for_each(|(&stack, it)| add(0, stack, it.live_at_start));
    for (place, point) in (1..).zip(&history.points) {
        point.changes.iter().for_each(|(&stack, &bytes)| add(place, stack, bytes));
    }
    let times_ns: Vec<_> = [history.start_ns()].into_iter().chain(history.points.iter().map(|it| it.time_ns)).collect();
    ending(contents).for_each(|(stack, bytes)| add(times_ns.len() - 1, stack, bytes));
    let series = |changes: &[(usize, i64)]| {
        let mut live = vec![0i64; times_ns.len()];
        changes.iter().for_each(|&(place, bytes)| live[place] = live[place].saturating_add(bytes));
        (1..live.len()).for_each(|place| live[place] = live[place].saturating_add(live[place - 1]));
        live
    };
    functions.sort_by_cached_key(|(line, it)| {
        (line.is_none(), Reverse(series(it).into_iter().max()), line.map(|it| it.name()))
    });
    let named = functions.iter().take(most).take_while(|(line, _)| line.is_some()).count();
    let rest: Vec<_> = functions.drain(named..).flat_map(|(_, changes)| changes).collect();
    functions.extend((!rest.is_empty()).then_some((None, rest)));
    ByFunction { functions: functions.iter().map(|(line, changes)| (*line, series(changes))).collect(), times_ns }
}

/// For at most so many points, the start and the last among them: the time, and the live bytes of each stack that has any.
pub fn live_by_stack(contents: &Contents, most: usize) -> Vec<(u64, Vec<(u32, u64)>)> {
    let history = &contents.heap.history;
    let mut live: FxHashMap<_, _> = history.sums.iter().map(|(&stack, sums)| (stack, sums.live_at_start)).collect();
    let listed = |live: &FxHashMap<u32, i64>| {
        live.iter().filter(|it| *it.1 > 0).map(|(&it, &bytes)| (it, bytes as u64)).collect()
    };
    let (mut times, every) =
        (vec![(history.start_ns(), listed(&live))], history.points.len().div_ceil(most.max(3) - 2));
    for (left, point) in (0..history.points.len()).rev().zip(&history.points) {
        let ending = (left == 0).then(|| ending(contents)).into_iter().flatten();
        for (stack, bytes) in point.changes.iter().map(|(&stack, &bytes)| (stack, bytes)).chain(ending) {
            live.entry(stack).and_modify(|live| *live = live.saturating_add(bytes));
        }
        times.extend(left.is_multiple_of(every).then(|| (point.time_ns, listed(&live))));
    }
    times
}

/// What has gone with the processes that ended at the last point of a run. A picture ends just before that.
fn ending(contents: &Contents) -> impl Iterator<Item = (u32, i64)> {
    let before_ns = contents.heap.history.points.iter().nth_back(1).map_or(0, |point| point.time_ns);
    contents.last_exits().filter(move |&(time_ns, ..)| time_ns > before_ns).map(|(_, stack, bytes)| (stack, bytes))
}
