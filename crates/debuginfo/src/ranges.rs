//! Finds the ranges that hold an address, among ranges that may overlap.

use std::ops::Range;

use model::ModuleAddress;

/// Sorted by start. Each also has the furthest end so far, which tells a search backwards when to stop.
pub(crate) struct Ranges<T>(Vec<(Range<ModuleAddress>, ModuleAddress, T)>);

impl<T> Ranges<T> {
    /// The latest start comes first, and among equal starts the range that was given first.
    pub fn holding(&self, address: ModuleAddress) -> impl Iterator<Item = &T> {
        let before = &self.0[..self.0.partition_point(|(range, ..)| range.start <= address)];
        let near = before.iter().rev().take_while(move |(_, furthest, _)| address < *furthest);
        near.filter(move |(range, ..)| range.contains(&address)).map(|(.., value)| value)
    }
}

impl<T> FromIterator<(Range<ModuleAddress>, T)> for Ranges<T> {
    fn from_iter<I: IntoIterator<Item = (Range<ModuleAddress>, T)>>(ranges: I) -> Self {
        let mut list: Vec<_> = ranges.into_iter().map(|(range, value)| (range.clone(), range.end, value)).collect();
        list.reverse();
        list.sort_by_key(|(range, ..)| range.start);
        for place in 1..list.len() {
            list[place].1 = list[place].1.max(list[place - 1].1);
        }
        Self(list)
    }
}
