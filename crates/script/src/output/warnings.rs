//! What goes wrong in a routine as it runs. Each place counts its mishaps in a word of its own, so that none is lost to
//! a full ring, and a hot one floods nothing.

use model::{Gap, GapKind};
use routine::maps::Memory;
use routine::{MapId, Origin, Verified};
use rustc_hash::FxHashSet;
use text::hex_escape;

use super::Outputs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    DivisionByZero,
    /// Of an array in the target.
    IndexOutside,
    OwnIndexOutside,
    FailedRead,
    LongBuffer,
    LongList,
    DeepStack,
}

impl Mishap {
    fn words(self) -> &'static str {
        match self {
            Self::DivisionByZero => "division by zero: the quotient is taken as 0, and the remainder as the dividend",
            Self::IndexOutside => "array index out of bounds: the value is whatever lies outside the array",
            Self::OwnIndexOutside => "array index out of bounds: the value is taken as 0",
            Self::FailedRead => "the target's memory cannot be read there: the value is taken as 0, or as empty",
            Self::LongBuffer => "buf() is cut at max_strlen bytes",
            Self::LongList => "join() leaves out the rest of a longer list",
            Self::DeepStack => "ustack is truncated: the stack has more frames than it can hold",
        }
    }
}

/// A place in a script, and its word in a shared cell.
#[derive(Clone, Copy, Debug)]
pub struct Warning {
    pub origin: Origin,
    pub mishap: Mishap,
    pub map: MapId,
    pub offset: u32,
}

struct Counter {
    offset: usize,
    place: String,
    mishap: Mishap,
    is_told: bool,
}

#[derive(Default)]
pub(super) struct Warnings(Vec<Counter>);

/// `FILE:LINE:COLUMN: `, if that is known.
pub(super) fn place_of(origin: Origin, verified: &Verified) -> Option<String> {
    let (file, line, column) = origin.locate(&verified.program().sources)?;
    Some(format!("{}:{line}:{column}: ", hex_escape(file)))
}

impl Warnings {
    /// Adds the counters that are new.
    pub fn watch(&mut self, verified: &Verified, outputs: &Outputs) {
        let layout = verified.layout();
        let written = outputs.warnings.iter().map(|warning| {
            let offset = layout.first_value(warning.map) + warning.offset as usize;
            (offset, place_of(warning.origin, verified).unwrap_or_default(), warning.mishap)
        });
        let divisions = layout.divisions.iter().map(|(&(function, at), &offset)| {
            let function = &verified.program().functions[function.0];
            let place = function.origin(at).and_then(|origin| place_of(origin, verified));
            let numbered = || format!("`{}`, instruction {at}: ", hex_escape(&function.name));
            (offset, place.unwrap_or_else(numbered), Mishap::DivisionByZero)
        });
        let mut known: FxHashSet<usize> = self.0.iter().map(|counter| counter.offset).collect();
        let new = written.chain(divisions).filter(|(offset, ..)| known.insert(*offset));
        self.0.extend(new.map(|(offset, place, mishap)| Counter { offset, place, mishap, is_told: false }));
    }

    /// A line for each place that has had its first mishap since the last call.
    pub fn news(&mut self, region: Memory) -> impl Iterator<Item = String> {
        self.0.iter_mut().filter(move |counter| !counter.is_told && region.get(counter.offset) != 0).map(|counter| {
            counter.is_told = true;
            format!("{}WARNING: {}", counter.place, counter.mishap.words())
        })
    }

    /// A gap for each place that has had any, and how many.
    pub fn totals(&self, region: Memory) -> Vec<(Gap, u64)> {
        let counted =
            self.0.iter().map(|counter| (counter, region.get(counter.offset))).filter(|(_, count)| *count != 0);
        let gap = |(Counter { place, mishap, .. }, count): (&Counter, u64)| {
            let kind = if *mishap == Mishap::DeepStack { GapKind::Stack } else { GapKind::Detail };
            let times = if count == 1 { "once".into() } else { format!("{count} times") };
            (Gap::new(kind, format!("{place}{times}, {}", mishap.words())), count)
        };
        counted.map(gap).collect()
    }
}
