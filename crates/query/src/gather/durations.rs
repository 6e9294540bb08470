//! How long one function's calls took, kept exactly.
//!
//! Calls are counted by duration. Distinct durations that add up to T nanoseconds number at most √(2T), so memory
//! stays small however many calls there are.

use rustc_hash::FxHashMap;

/// Shorter durations are counted in an array.
const SHORT_NS: u64 = 1024;

#[derive(Clone, Default)]
pub struct Durations {
    /// The calls that were open when their thread or the recording ended.
    pub unfinished: u64,
    short: Vec<u64>,
    long: FxHashMap<u64, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Percentiles {
    pub median_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
}

impl Durations {
    #[inline(always)]
    pub fn add(&mut self, duration_ns: u64) {
        match self.short.get_mut(duration_ns as usize) {
            Some(calls) => *calls += 1,
            None => self.add_rare(duration_ns),
        }
    }

    #[inline(never)]
    fn add_rare(&mut self, duration_ns: u64) {
        // The array is worth its room only to a function with many calls.
        if duration_ns < SHORT_NS && self.long.len() >= 16 {
            self.short.resize((duration_ns as usize + 1).next_power_of_two(), 0);
        }
        *self.long.entry(duration_ns).or_default() += 1;
    }

    /// A percentile is the duration of a real call: the shortest that this share of the calls did not exceed.
    pub fn percentiles(&self) -> Option<Percentiles> {
        let short = (0..).zip(self.short.iter().copied()).filter(|&(_, calls)| calls > 0);
        let mut counted: Vec<(u64, u64)> = short.chain(self.long.iter().map(|(&ns, &calls)| (ns, calls))).collect();
        counted.sort_unstable();
        let mut so_far = 0;
        counted.iter_mut().for_each(|(_, calls)| (so_far, *calls) = (so_far + *calls, so_far + *calls));
        let percentile = |percent: u64| {
            let rank = (so_far * percent).div_ceil(100);
            Some(counted.get(counted.partition_point(|&(_, calls)| calls < rank))?.0)
        };
        Some(Percentiles { median_ns: percentile(50)?, p99_ns: percentile(99)?, max_ns: percentile(100)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_those_of_the_sorted_calls() {
        for count in [1u64, 2, 99, 100, 101, 5000] {
            let mut all: Vec<_> = (0..count).map(|call| call * call * 7919 % 1500).collect();
            let mut durations = Durations::default();
            all.iter().for_each(|&duration| durations.add(duration));
            all.sort_unstable();
            let at = |share: f64| all[(share * count as f64).ceil() as usize - 1];
            assert_eq!(
                durations.percentiles(),
                Some(Percentiles { median_ns: at(0.5), p99_ns: at(0.99), max_ns: at(1.0) })
            );
        }
        assert_eq!(Durations::default().percentiles(), None);
    }
}
