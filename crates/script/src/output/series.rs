//! `tseries`: how its intervals are kept, added up and drawn.
//!
//! A value is a word that is not zero once it has been updated, and then a ring of buckets. Interval `n` of the clock
//! has bucket `n % intervals`, which it takes over from an older interval. That cannot be done with one atomic
//! instruction, so only informer writes the shared map. A thread has a ring of its own, or sends each sample.

use routine::maps::{Memory, Table};
use rustc_hash::FxHashMap;

use super::value::{joined, quoted, word};
use super::{World, extreme_mask};

const WIDTH: usize = 53;

/// What an interval makes of its samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    Last,
    Sum,
    Average,
    Least,
    Greatest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Series {
    /// In nanoseconds.
    pub interval: u64,
    pub intervals: u32,
    pub merge: Merge,
    pub signed: bool,
}

/// The three words of a bucket.
#[derive(Clone, Copy, Default)]
pub(super) struct Bucket {
    /// The number of its interval, plus one. It is zero while the bucket changes hands.
    tag: u64,
    /// The number of samples, or for `Last` the time of the sample, plus one.
    weight: u64,
    /// An extreme is encoded as `Summary::Extreme` has it.
    value: u64,
}

impl Series {
    pub const BUCKET: u32 = 24;

    pub fn size(&self) -> u32 {
        8 + Self::BUCKET * self.intervals
    }

    /// What a sample is combined with by exclusive or.
    pub fn mask(&self) -> u64 {
        match self.merge {
            Merge::Least | Merge::Greatest => extreme_mask(self.merge == Merge::Least, self.signed),
            _ => 0,
        }
    }

    /// `value` is encoded.
    pub(super) fn sample(&self, time: u64, value: u64) -> Bucket {
        let weight = if self.merge == Merge::Last { time.wrapping_add(1) } else { 1 };
        Bucket { tag: (time / self.interval).wrapping_add(1), weight, value }
    }

    /// What a thread's ring at `ring` has gained. `added` has its words as they were last seen.
    pub(super) fn news(&self, area: Memory, ring: usize, added: &mut FxHashMap<usize, u64>) -> Vec<Bucket> {
        let gain = |at: usize| {
            let now @ [tag, weight, value] = [0, 8, 16].map(|offset| area.get(at + offset));
            if tag == 0 || weight == 0 || area.get(at) != tag {
                return None;
            }
            let before = [0, 1, 2].map(|index| added.insert(at + 8 * index, now[index]).unwrap_or(0));
            let is_running_total = before[0] == tag && matches!(self.merge, Merge::Sum | Merge::Average);
            let [_, known_weight, known_value] = if is_running_total { before } else { [0; 3] };
            let (weight, value) = (weight.wrapping_sub(known_weight), value.wrapping_sub(known_value));
            (now != before).then_some(Bucket { tag, weight, value })
        };
        (ring + 8..ring + self.size() as usize).step_by(Self::BUCKET as usize).filter_map(gain).collect()
    }

    /// Adds to the shared map, which counts the loss if it has no room for the key.
    pub(super) fn add(&self, table: Table, region: Memory, key: Option<&[u8]>, new: Bucket) {
        let Some(ring) = key.map_or_else(|| Some(table.cell()), |key| table.entry(key, &[]).map(|it| it.0)) else {
            return;
        };
        let at = ring + 8 + (new.tag.wrapping_sub(1) % u64::from(self.intervals)) as usize * Self::BUCKET as usize;
        let [tag, weight, value] = [0, 8, 16].map(|offset| region.get(at + offset));
        let (weight, value) = match self.merge {
            _ if new.tag < tag => return,
            _ if new.tag > tag => (new.weight, new.value),
            Merge::Last if new.weight < weight => return,
            Merge::Last => (new.weight, new.value),
            Merge::Sum | Merge::Average => (weight.wrapping_add(new.weight), value.wrapping_add(new.value)),
            Merge::Least | Merge::Greatest => (1, value.max(new.value)),
        };
        region.set(ring, 1);
        (at..).step_by(8).zip([new.tag, weight, value]).for_each(|(at, word)| region.set(at, word));
    }

    fn bucket(bytes: &[u8], index: usize) -> Bucket {
        let [tag, weight, value] = [1, 2, 3].map(|offset| word(bytes, 3 * index + offset));
        Bucket { tag, weight, value }
    }

    /// The tag of the last interval that has a sample.
    pub(super) fn latest(&self, bytes: &[u8]) -> u64 {
        (0..self.intervals as usize).map(|index| Self::bucket(bytes, index).tag).max().unwrap_or(0)
    }

    /// The intervals up to the one with the tag `latest`, from the first that has a sample.
    pub(super) fn plot(&self, bytes: &[u8], latest: u64, world: &dyn World) -> Plot {
        let units = [(1_000_000_000, "", 0), (1_000_000, ".ms", 3), (1000, ".us", 6), (1, ".ns", 9)];
        let (_, unit, decimals) = units.into_iter().find(|unit| self.interval >= unit.0).unwrap_or(units[3]);
        let point = |tag: u64| {
            let bucket = Self::bucket(bytes, ((tag - 1) % u64::from(self.intervals)) as usize);
            let value = bucket.value ^ self.mask();
            let value = if self.signed { i128::from(value as i64) } else { value.into() };
            let count = if self.merge == Merge::Average { bucket.weight.max(1) } else { 1 };
            ((tag - 1).wrapping_mul(self.interval), (bucket.tag == tag).then(|| value / i128::from(count)))
        };
        let dated = |(time, value): (u64, _)| {
            (format!("{}.{:09}", world.date("%Y-%m-%d %H:%M:%S", time), time % 1_000_000_000), value)
        };
        let tags = latest.saturating_sub(u64::from(self.intervals) - 1).max(1)..=latest;
        let points = tags.map(point).skip_while(|point| point.1.is_none()).map(dated).collect();
        Plot { points, unit, decimals, signed: self.signed }
    }
}

pub(super) struct Plot {
    /// The date and time at which each interval starts, and its figure.
    points: Vec<(String, Option<i128>)>,
    unit: &'static str,
    decimals: usize,
    signed: bool,
}

impl Plot {
    pub fn text(&self) -> String {
        let values = || self.points.iter().filter_map(|point| point.1);
        let Some((mut least, mut most)) = values().min().zip(values().max()) else { return "<no data>\n".into() };
        if least == most {
            let (floor, ceiling) = if self.signed { (i64::MIN.into(), i64::MAX.into()) } else { (0, u64::MAX.into()) };
            (least, most) = ((least - 1).max(floor), (most + 1).min(ceiling));
        }
        let column = |value: i128, width: usize| ((value - least) * width as i128 / (most - least)) as usize;
        let time_width = "hh:mm:ss".len() + self.decimals + usize::from(self.decimals > 0);
        let (margin, rule) = (" ".repeat(time_width), "_".repeat(WIDTH - 2));
        let scale = format!("{margin} {least:<21}{most:>width$}\n", width = WIDTH - 21);
        let rows = joined(&self.points, "", |(date, value)| {
            let mut line = [' '; WIDTH];
            (line[0], line[WIDTH - 1]) = ('|', '|');
            if least < 0 && most > 0 && column(0, WIDTH) > 0 {
                line[column(0, WIDTH)] = '.';
            }
            value.iter().for_each(|&value| line[column(value, WIDTH - 1)] = '*');
            let time = date.rsplit(' ').next().unwrap_or_default();
            let figure = value.map_or("-".into(), |value| value.to_string());
            format!("{time:.time_width$} {} {figure}\n", String::from_iter(line))
        });
        format!("{scale}{:time_width$} |{rule}|\n{rows}{margin} v{rule}v\n{scale}", format!("hh:mm:ss{}", self.unit))
    }

    pub fn json(&self) -> String {
        let points = self.points.iter().filter_map(|(date, value)| Some((quoted(date), (*value)?)));
        format!("[{}]", joined(points, ",", |(date, value)| format!("{{\"interval_start\":{date},\"value\":{value}}}")))
    }
}
