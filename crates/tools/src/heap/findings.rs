//! Sums up what scans have found besides leaks: who holds the reachable blocks, and which suppressions have matched.

use std::cmp::Reverse;

use recording::heap::{Holding, Link, Lost, Root, Scans, Suppression};
use rustc_hash::FxHashMap;

use super::stacks::StackId;

/// The recording has no more than the largest so many.
pub(super) const MOST_HOLDINGS: usize = 1000;

/// What one scan has found.
#[derive(Clone, Default)]
pub(super) struct Found {
    pub holdings: Vec<Holding>,
    pub suppressions: Vec<Suppression>,
}

#[derive(Default)]
pub(super) struct Findings {
    /// Of the spaces that have ended.
    ended: Found,
    /// By space, at the last scan that the user has asked for.
    so_far: FxHashMap<u32, Found>,
    asked_ns: Option<u64>,
    has_news: bool,
}

impl Found {
    fn add(&mut self, more: Self) {
        self.holdings.extend(more.holdings);
        for more in more.suppressions {
            match self
                .suppressions
                .iter_mut()
                .find(|it| (&it.pattern, it.is_built_in) == (&more.pattern, more.is_built_in))
            {
                Some(known) => known.matched += more.matched,
                None => self.suppressions.push(more),
            }
        }
        if self.holdings.len() > 8 * MOST_HOLDINGS {
            self.keep_largest(4 * MOST_HOLDINGS);
        }
    }

    fn keep_largest(&mut self, most: usize) {
        let mut sums = FxHashMap::<(StackId, Root, Vec<Link>), Lost>::default();
        for Holding { stack, root, through, blocks, bytes } in self.holdings.drain(..) {
            *sums.entry((stack, root, through)).or_default() += Lost { blocks, bytes };
        }
        let holding =
            |((stack, root, through), Lost { blocks, bytes })| Holding { stack, root, through, blocks, bytes };
        self.holdings.extend(sums.into_iter().map(holding));
        self.holdings.sort_by_key(|holding| (Reverse(holding.bytes), holding.stack));
        self.holdings.truncate(most);
    }
}

impl Findings {
    /// `suppressions` are the user's, with no matches.
    pub fn new(suppressions: Vec<Suppression>) -> Self {
        Self {
            has_news: !suppressions.is_empty(),
            ended: Found { suppressions, ..Found::default() },
            ..Self::default()
        }
    }

    pub fn add_so_far(&mut self, space: u32, found: Found, time_ns: u64) {
        self.so_far.insert(space, found);
        (self.asked_ns, self.has_news) = (Some(time_ns), true);
    }

    /// Without a last scan, any earlier one counts.
    pub fn add_last(&mut self, space: u32, found: Option<Found>) {
        let earlier = self.so_far.remove(&space);
        let found = found.or(earlier).unwrap_or_default();
        self.has_news |= !(found.holdings.is_empty() && found.suppressions.is_empty());
        self.ended.add(found);
    }

    pub fn take_news(&mut self) -> Option<Scans> {
        std::mem::take(&mut self.has_news).then(|| {
            let mut all = self.ended.clone();
            self.so_far.values().for_each(|found| all.add(found.clone()));
            all.keep_largest(MOST_HOLDINGS);
            Scans { asked_ns: self.asked_ns, holdings: all.holdings, suppressions: all.suppressions }
        })
    }
}
