//! Which way gaps put the figures of a heap off.

use model::{Gap, GapKind};

use super::Bound;
use crate::heap::Measure;

/// An allocator function without a site is no row that can be left out: its blocks are missing from all the others.
pub(crate) fn hides_allocations(gap: &Gap) -> bool {
    gap.hides_part_of_run() || gap.kind == GapKind::Function
}

/// What a scan for leaks has missed is not in here, since the figures have it as unscanned bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct HeapBounds {
    lacks_allocations: bool,
    /// Calls are missing from among those that were seen, and not just after them.
    has_holes: bool,
}

impl HeapBounds {
    pub fn of<'a>(gaps: impl IntoIterator<Item = &'a Gap>) -> Self {
        gaps.into_iter().filter(|gap| hides_allocations(gap)).fold(Self::default(), |bounds, gap| Self {
            lacks_allocations: true,
            has_holes: bounds.has_holes || !matches!(gap.kind, GapKind::Interval | GapKind::Process),
        })
    }

    pub fn bound(self, measure: Measure) -> Bound {
        match measure {
            _ if !self.lacks_allocations => Bound::Exact,
            // What was live when informer lost sight of a process may have been freed later.
            Measure::Leaked | Measure::Mapped => Bound::Either,
            // A block whose release is missing stays live, and one seems temporary if the next allocation is missing.
            Measure::Peak | Measure::Lost | Measure::Temporary if self.has_holes => Bound::Either,
            _ => Bound::AtLeast,
        }
    }
}
