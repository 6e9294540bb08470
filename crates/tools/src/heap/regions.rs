//! The root regions that a program names, as it would to LeakSanitizer.

use std::collections::BTreeSet;
use std::ops::Range;

/// Those of one space.
#[derive(Clone, Default)]
pub(super) struct Regions {
    /// Both by start and end.
    named: BTreeSet<(u64, u64)>,
    /// Unlike the program's other mappings, these hold nothing.
    given_up: BTreeSet<(u64, u64)>,
}

impl Regions {
    pub fn name(&mut self, start: u64, length: u64) {
        self.forget(start, length);
        self.named.insert((start, start.saturating_add(length)));
    }

    /// `is_mapped` says that the region is in a mapping of the program's own.
    pub fn give_up(&mut self, start: u64, length: u64, is_mapped: bool) {
        let region = (start, start.saturating_add(length));
        self.given_up.extend((self.named.remove(&region) && is_mapped).then_some(region));
    }

    /// The memory is put to another use.
    pub fn forget(&mut self, start: u64, length: u64) {
        self.given_up.retain(|&(low, high)| high <= start || start.saturating_add(length) <= low);
    }

    pub fn named(&self) -> impl Iterator<Item = Range<u64>> {
        self.named.iter().map(|&(start, end)| start..end)
    }

    pub fn given_up(&self) -> impl Iterator<Item = Range<u64>> {
        self.given_up.iter().map(|&(start, end)| start..end)
    }
}
