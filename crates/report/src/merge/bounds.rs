//! Which way gaps put the figures of each kind of recording off.

use model::GapKind;

use super::measure::TIME;
use super::{Detail, Frames, Kind, MOST_MEASURES, Measure, Recordings};
use crate::Contents;
use crate::gaps::{Bound, Bounds, HeapBounds, Scopes};

/// Of a trace's totals.
pub(super) fn of_calls(contents: &Contents) -> [Bound; MOST_MEASURES] {
    let hiding = contents.gaps.iter().filter(|gap| gap.hides_part_of_run());
    let Bounds { calls, time } = hiding.map(Bounds::of_hidden_calls).fold(Bounds::default(), Bounds::and);
    std::array::from_fn(|index| if index == TIME.index { time } else { calls })
}

/// Of a heap's totals, in the order of its measures.
pub(super) fn of_heap(contents: &Contents) -> [Bound; MOST_MEASURES] {
    use crate::heap::Measure::*;
    let bounds = HeapBounds::of(&contents.gaps);
    [Peak, Allocations, Bytes, Temporary, Leaked, Lost, Mapped].map(|measure| bounds.bound(measure))
}

impl Recordings<'_> {
    /// Of the sum over all recordings, once they are read.
    pub(crate) fn total_bound(&self, measure: Measure) -> Bound {
        self.total_bounds[measure.index]
    }

    /// Of the figure of a function or a program, whose frame has these `bounds`.
    pub(crate) fn bound(&self, bounds: Bounds, measure: Measure) -> Bound {
        match self.kind {
            Kind::Calls if measure.index == TIME.index => bounds.time,
            Kind::Calls => bounds.calls,
            Kind::Heap => self.total_bound(measure).and(Bound::AtLeast.when(self.has_cut_stacks)),
            Kind::Processes => self.total_bound(measure),
        }
    }

    pub(crate) fn scopes(&self) -> Scopes<'_> {
        Scopes::of(self.gaps.keys())
    }

    /// A function's sum is off if any recording may hide its calls, even one in which it has none.
    pub(super) fn mark(&mut self, frames: &mut Frames, detail: Detail) {
        let of_all = |index: usize| self.runs.iter().fold(Bound::Exact, |bound, run| bound.and(run.bounds[index]));
        self.total_bounds = std::array::from_fn(of_all);
        self.has_cut_stacks = self.gaps.keys().any(|gap| gap.kind == GapKind::Stack);
        if self.kind != Kind::Calls {
            return;
        }
        let scopes = self.scopes();
        for frame in frames.iter_mut() {
            let namesakes =
                scopes.hiding(None, &frame.name).filter(|gap| detail == Detail::Names && gap.function.is_some());
            let own = scopes.bounds(Some(&frame.module), &frame.name).with_unseen_ends(frame.has_unseen_ends);
            frame.bounds = namesakes.map(Bounds::of_hidden_calls).fold(own, Bounds::and);
        }
    }
}
