//! How the gaps of a recording bear on each of its figures.

use model::{Gap, GapKind};
use recording::heap::Figures;

use super::Measure;
use crate::Contents;
use crate::gaps::Bound;

#[derive(Clone, Copy)]
pub(super) struct Marks {
    lacks_allocations: bool,
    /// A block whose release is missing stays live, and so raises the peak.
    lacks_releases: bool,
}

impl Marks {
    pub fn of(contents: &Contents) -> Self {
        let hiding = || contents.gaps.iter().filter(|gap| gap.hides_part_of_run() || gap.kind == GapKind::Function);
        let is_in_passing = |gap: &Gap| !matches!(gap.kind, GapKind::Interval | GapKind::Process);
        Self { lacks_allocations: hiding().next().is_some(), lacks_releases: hiding().any(is_in_passing) }
    }

    pub fn bound(self, measure: Measure, figures: &Figures) -> Bound {
        match measure {
            Measure::Lost if figures.unscanned_bytes > 0 => Bound::AtLeast,
            _ if !self.lacks_allocations => Bound::Exact,
            Measure::Peak if self.lacks_releases => Bound::Either,
            // What was live when informer lost sight of a process may have been freed later.
            Measure::Leaked | Measure::Mapped => Bound::Either,
            _ => Bound::AtLeast,
        }
    }
}
