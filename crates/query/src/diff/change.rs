//! One figure in the two recordings.

use recording::Unit;

use super::noise::Estimate;
use crate::gaps::Bound;

/// Each pair is of the old and the new.
#[derive(Clone, Copy, Default)]
pub struct Change {
    pub old: u64,
    pub new: u64,
    /// With `None` the figure is not known at all, and stands as 0.
    pub bounds: [Option<Bound>; 2],
    /// How much more there may be in stacks that are cut short.
    pub hidden: [u64; 2],
    /// An estimate is marked, and yet judged: whoever samples both runs has chosen that.
    pub are_estimates: [bool; 2],
    /// The largest change that chance would make, if several runs or a sampling error tell.
    pub noise: Option<u64>,
}

impl Change {
    pub(super) fn between(sides: [Estimate; 2]) -> Self {
        Self { old: sides[0].value, new: sides[1].value, noise: Estimate::noise(sides), ..Self::default() }
    }

    /// The figures differ, but by no more than chance would make them.
    pub fn is_within_noise(self) -> bool {
        self.size() > 0 && self.noise.is_some_and(|noise| self.size() <= noise)
    }

    pub fn size(self) -> u64 {
        if self.is_known() { self.old.abs_diff(self.new) } else { 0 }
    }

    pub fn is_known(self) -> bool {
        !self.bounds.contains(&None)
    }

    /// Whether the old and the new may lack an amount that has no bound.
    pub fn are_partial(self) -> [bool; 2] {
        self.bounds.map(|bound| bound.is_none_or(Bound::may_be_too_low))
    }

    /// If all that is hidden in the old run is this figure's, and nothing in the new one.
    pub fn at_best(self) -> Self {
        Self { old: self.old.saturating_add(self.hidden[0]), ..self }
    }

    /// The other way around. Equal amounts do not cancel, since one caller may have taken over from another.
    pub fn at_worst(self) -> Self {
        Self { new: self.new.saturating_add(self.hidden[1]), ..self }
    }

    fn marks(self) -> [Option<Bound>; 2] {
        [0, 1].map(|side| {
            let bound = self.bounds[side]?.and(Bound::AtLeast.when(self.hidden[side] > 0));
            Some(bound.and(Bound::Either.when(self.are_estimates[side])))
        })
    }

    fn may_be_too_low(self) -> [bool; 2] {
        self.marks().map(|mark| mark.is_none_or(Bound::may_be_too_low))
    }

    /// The old and the new, with their marks.
    pub fn sides(self, unit: Unit) -> [String; 2] {
        let side = |value, mark: Option<Bound>| mark.map_or("?".into(), |mark| format!("{mark}{}", unit.show(value)));
        let [old, new] = self.marks();
        [side(self.old, old), side(self.new, new)]
    }

    /// With its sign.
    pub fn show(self, unit: Unit) -> String {
        let sign = if self.new > self.old { "+" } else { "-" };
        let about = Bound::Either.when(self.may_be_too_low().contains(&true));
        match self.size() {
            _ if !self.is_known() => "?".into(),
            0 => format!("{about}0"),
            size => format!("{about}{sign}{}", unit.show(size)),
        }
    }

    pub fn percent(self) -> String {
        let percent = 100.0 * (self.new as f64 - self.old as f64) / self.old as f64;
        match (self.old, self.new, self.may_be_too_low()) {
            (old, new, _) if old == new || !self.is_known() => String::new(),
            (0, _, [true, _]) | (_, 0, [_, true]) => "?".into(),
            (0, ..) => "new".into(),
            (_, 0, _) => "gone".into(),
            _ if percent >= 900.0 => format!("×{:.0}", self.new as f64 / self.old as f64),
            _ => format!("{percent:+.1}%"),
        }
    }
}
