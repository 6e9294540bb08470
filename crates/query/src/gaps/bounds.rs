//! Which way a gap puts a figure off.

use std::fmt;

use model::{Gap, GapKind};
use recording::Measure;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

/// How the true figure stands to the one that is shown. It displays as the mark before that one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    #[default]
    Exact,
    AtLeast,
    AtMost,
    Either,
}

impl Bound {
    /// What these gaps do to a measure, by its declaration.
    pub fn of<'a>(measure: &Measure, gaps: impl IntoIterator<Item = &'a Gap>) -> Self {
        let of_gap = |gap: &Gap| match measure.either_way.contains(&gap.kind) {
            true => Self::Either,
            false => Self::AtLeast.when(measure.too_low.contains(&gap.kind)),
        };
        gaps.into_iter().map(of_gap).fold(Self::Exact, Self::and)
    }

    /// With both causes of error.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Exact, bound) | (bound, Self::Exact) => bound,
            _ if self == other => self,
            _ => Self::Either,
        }
    }

    pub fn when(self, holds: bool) -> Self {
        if holds { self } else { Self::Exact }
    }

    pub fn may_be_too_low(self) -> bool {
        matches!(self, Self::AtLeast | Self::Either)
    }

    /// A line for each mark among these.
    pub fn legend(shown: impl IntoIterator<Item = Self>) -> String {
        let mut is_shown = [false; 4];
        shown.into_iter().for_each(|bound| is_shown[bound as usize] = true);
        let meanings = [
            (Self::AtLeast, "a figure that may be too low: a part of the run was not seen"),
            (Self::AtMost, "an upper bound: the end of some calls was not seen"),
            (Self::Either, "a figure that may be off either way: a part of the run was not seen"),
        ];
        let lines = meanings.iter().filter(|(bound, _)| is_shown[*bound as usize]);
        let lines: String = lines.map(|(bound, meaning)| format!("{bound} marks {meaning}.\n")).collect();
        if lines.is_empty() { lines } else { format!("\n{lines}") }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(["", "≥", "≤", "≈"][*self as usize])
    }
}

/// The gaps that may hide calls, without those that repeat a scope. There may be as many as there are functions.
#[derive(Default)]
pub(crate) struct Scopes<'a> {
    by_function: FxHashMap<&'a str, Vec<&'a Gap>>,
    wider: Vec<&'a Gap>,
}

impl<'a> Scopes<'a> {
    pub fn of(gaps: impl IntoIterator<Item = &'a Gap>) -> Self {
        let (mut scopes, mut seen) = (Self::default(), FxHashSet::default());
        for gap in gaps {
            let module = gap.module.as_deref().filter(|_| matches!(gap.kind, GapKind::Module | GapKind::Function));
            let function = gap.function.as_deref().filter(|_| gap.kind == GapKind::Function);
            if seen.insert((gap.kind, module, function)) {
                function.map_or(&mut scopes.wider, |name| scopes.by_function.entry(name).or_default()).push(gap);
            }
        }
        scopes
    }

    /// Without a module, for the functions of that name in any.
    pub fn hiding(&self, module: Option<&str>, function: &str) -> impl Iterator<Item = &'a Gap> {
        let candidates = self.by_function.get(function).into_iter().flatten().chain(&self.wider).copied();
        candidates.filter(move |gap| gap.may_hide_calls_of(module.or(gap.module.as_deref()).unwrap_or(""), function))
    }
}
