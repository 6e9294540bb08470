//! What a map makes of its values, and how the threads' shares are added up.

use routine::maps::{Layout, Memory};
use routine::types::{Records, Type};
use rustc_hash::FxHashMap;

use super::value::word;
use super::{Outputs, Series, Storage, extreme_mask};

/// All but `Plain` are words, of which the first counts the updates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Summary {
    Plain(Type),
    Count,
    /// The second word is the total.
    Sum {
        signed: bool,
    },
    Average {
        signed: bool,
    },
    Statistics {
        signed: bool,
    },
    /// The second word is the greatest `value ^ mask`. The mask makes that the least or the greatest value, and makes
    /// zero the right start. A shared value counts only the updates that leave that word zero, so that either word
    /// alone is a whole update.
    Extreme {
        least: bool,
        signed: bool,
    },
    /// Then come the buckets: one for negative values, and `1 << bits` for each power of two.
    Histogram {
        bits: u32,
    },
    /// Then come the buckets, with one for each side of the range.
    Linear {
        min: i64,
        max: i64,
        step: i64,
    },
    Series(Series),
}

impl Summary {
    pub fn size(&self, records: &Records) -> u32 {
        match self {
            Self::Plain(kind) => records.room(kind),
            Self::Count => 8,
            Self::Series(series) => series.size(),
            Self::Histogram { .. } | Self::Linear { .. } => 8 + 8 * self.buckets(),
            _ => 16,
        }
    }

    pub fn buckets(&self) -> u32 {
        match *self {
            Self::Histogram { bits } => 1 + ((64 - bits) << bits),
            Self::Linear { min, max, step } => (max.abs_diff(min) / step.unsigned_abs()) as u32 + 2,
            _ => 0,
        }
    }

    /// The one number that stands for a value: what it prints as, or is sorted by.
    pub(super) fn figure(&self, bytes: &[u8]) -> i128 {
        let reading = |word: u64, signed| if signed { i128::from(word as i64) } else { word.into() };
        let (count, second) = (word(bytes, 0), word(bytes, 1));
        match *self {
            Self::Sum { signed } => reading(second, signed),
            Self::Average { signed } | Self::Statistics { signed } => {
                reading(second, signed) / i128::from(count.max(1))
            }
            Self::Series(series) => series.latest(bytes).into(),
            Self::Extreme { .. } if count | second == 0 => 0,
            Self::Extreme { least, signed } => reading(second ^ extreme_mask(least, signed), signed),
            _ => count.into(),
        }
    }
}

/// How much of one thread's caches has been added to the maps. informer never writes a cache, so the thread needs no
/// atomic instruction.
#[derive(Default)]
pub struct Tally {
    /// By the offset of the word in the thread's area.
    added: FxHashMap<usize, u64>,
}

impl Tally {
    /// Adds what is new in `area` to the maps in `region`.
    pub fn collect(&mut self, outputs: &Outputs, layout: &Layout, area: Memory, region: Memory) {
        for view in &outputs.views {
            let Some(cache) = view.cache else { continue };
            let (size, total) = (view.summary.size(&outputs.records) as usize, layout.table(view.map, region));
            for (key, value) in layout.table(cache, area).entries() {
                if let Summary::Series(series) = view.summary {
                    for sample in series.news(area, value, &mut self.added) {
                        series.add(
                            total,
                            region,
                            Some(&*key).filter(|_| matches!(view.storage, Storage::Keyed(_))),
                            sample,
                        );
                    }
                    continue;
                }
                let change = |offset| {
                    let now = area.get(value + offset);
                    let before = if now == 0 {
                        self.added.remove(&(value + offset))
                    } else {
                        self.added.insert(value + offset, now)
                    };
                    (now != before.unwrap_or(0)).then(|| (offset, now, now.wrapping_sub(before.unwrap_or(0))))
                };
                let changes: Vec<_> = (0..size).step_by(8).filter_map(change).collect();
                let Some(&(first_offset, _, first_gain)) = changes.first() else { continue };
                let place = if let Storage::Keyed(_) = view.storage {
                    total.entry(&key, &[]).map(|entry| entry.0)
                } else {
                    Some(total.cell())
                };
                let Some(place) = place else {
                    // The failure has counted one.
                    region.add(total.lost(), if first_offset == 0 { first_gain - 1 } else { u64::MAX });
                    continue;
                };
                for (offset, now, gain) in changes {
                    match view.summary {
                        Summary::Extreme { .. } if offset != 0 => region.change(place + offset, |old| old.max(now)),
                        _ => region.add(place + offset, gain),
                    };
                }
            }
        }
    }
}
