//! How the gaps of a recording bear on each of its figures.

use model::{Gap, GapKind};
use recording::heap::Figures;
use rustc_hash::FxHashSet;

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
        Self::of_gaps(contents.gaps.iter())
    }

    /// For the functions of one executable, which run in no other program. A process that informer has let go of may
    /// have started any.
    pub fn of_program(contents: &Contents, path: &str) -> Self {
        let let_go: FxHashSet<_> =
            contents.processes.iter().filter(|it| it.let_go.is_some()).map(|it| it.pid).collect();
        let is_elsewhere = |gap: &Gap| {
            matches!(gap.kind, GapKind::Process | GapKind::Events)
                && gap.module.as_ref().is_some_and(|program| program != path)
                && gap.pid.is_some_and(|pid| !let_go.contains(&pid))
        };
        Self::of_gaps(contents.gaps.iter().filter(|gap| !is_elsewhere(gap)))
    }

    fn of_gaps<'a>(gaps: impl Iterator<Item = &'a Gap>) -> Self {
        let mut hiding = gaps.filter(|gap| gap.hides_part_of_run() || gap.kind == GapKind::Function).peekable();
        let lacks_allocations = hiding.peek().is_some();
        let lacks_releases = hiding.any(|gap| !matches!(gap.kind, GapKind::Interval | GapKind::Process));
        Self { lacks_allocations, lacks_releases }
    }

    /// The figure, after its mark if it is not exact.
    pub fn show(self, measure: Measure, figures: &Figures) -> String {
        format!("{}{}", self.bound(measure, figures), measure.show(measure.of(figures)))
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
