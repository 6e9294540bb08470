//! How the gaps of a recording bear on each of its figures.

use model::{Gap, GapKind};
use recording::heap::Figures;
use rustc_hash::FxHashSet;

use super::Measure;
use crate::Contents;
use crate::gaps::{Bound, HeapBounds};

#[derive(Clone, Copy)]
pub(super) struct Marks(HeapBounds);

impl Marks {
    pub fn of(contents: &Contents) -> Self {
        Self(HeapBounds::of(&contents.gaps))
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
        Self(HeapBounds::of(contents.gaps.iter().filter(|gap| !is_elsewhere(gap))))
    }

    /// The figure, after its mark if it is not exact.
    pub fn show(self, measure: Measure, figures: &Figures) -> String {
        format!("{}{}", self.bound(measure, figures), measure.show(measure.of(figures)))
    }

    pub fn bound(self, measure: Measure, figures: &Figures) -> Bound {
        match measure {
            Measure::Lost if figures.unscanned_bytes > 0 => self.0.bound(measure).and(Bound::AtLeast),
            _ => self.0.bound(measure),
        }
    }
}
