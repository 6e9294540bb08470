//! What goes wrong in a routine as it runs. Each place counts its mishaps in a word of its own, so that none is lost to
//! a full ring, and a hot one floods nothing.

use model::{Gap, GapKind};
use routine::instruction::Fault;
use routine::maps::Memory;
use routine::{MapId, Origin, Source, Verified};
use rustc_hash::FxHashSet;
use text::hex_escape;

use super::Outputs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// As eBPF defines it.
    DivisionByZero,
    /// As the language does.
    ScriptDivisionByZero,
    AbsentKey,
    NoParent,
    NoProcessor,
    NoThreadLocal,
    NoCommand,
    LackingArgument,
    UnreadableResult,
    Abandoned,
    /// Of an array in the target.
    IndexOutside,
    OwnIndexOutside,
    FailedRead,
    LongBuffer,
    LongList,
    DeepStack,
    WideDifference,
    Unanswered,
}

impl Mishap {
    /// The first warning, which starts as bpftrace's does.
    pub(super) fn announcement(self) -> String {
        let headline = match self {
            Self::ScriptDivisionByZero => "Divide or modulo by 0 detected",
            Self::IndexOutside | Self::OwnIndexOutside => "Array access out of bounds",
            Self::AbsentKey => "Can't lookup map element",
            _ => return self.words().into(),
        };
        format!("{headline} ({})", self.words())
    }

    fn words(self) -> &'static str {
        match self {
            Self::Abandoned => "the routine has panicked or trapped, and has left the rest of its work undone",
            Self::DivisionByZero => "division by zero: the quotient is taken as 0, and the remainder as the dividend",
            Self::ScriptDivisionByZero => "division by zero: the result is taken as 1",
            Self::AbsentKey => "the map has no element with this key",
            Self::NoParent => "the parent's id cannot be asked for: it is taken as 0",
            Self::NoProcessor => "the processor cannot be asked for: cpu is taken as 4095, and numaid as 0",
            Self::NoThreadLocal => "the thread's own variable cannot be found: its address is taken as 0",
            Self::LackingArgument => "the compiler has not kept this argument of an inlined call: it is taken as 0",
            Self::UnreadableResult => {
                "the function's result is no integer, pointer, float or double: retval is taken as 0"
            }
            Self::NoCommand => "cpid is 0, since informer has started no command",
            Self::IndexOutside => "array index out of bounds: the value is whatever lies outside the array",
            Self::OwnIndexOutside => "array index out of bounds: the value is taken as 0",
            Self::FailedRead => "the target's memory cannot be read there: the value is taken as 0, or as empty",
            Self::LongBuffer => "buf() is cut at max_strlen bytes",
            Self::LongList => "join() leaves out the rest of a longer list",
            Self::WideDifference => "a difference is an int64, and this number does not fit one: it wraps around",
            Self::Unanswered => "there is no such process or cgroup to ask about: the value is taken as 0, or as empty",
            Self::DeepStack => "ustack is truncated: the stack has more frames than it can hold",
        }
    }

    /// Whether the script gets a value that is not the true one.
    fn spoils_figures(self) -> bool {
        !matches!(self, Self::AbsentKey | Self::NoCommand)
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
    origin: Origin,
    place: String,
    mishap: Mishap,
    is_told: bool,
}

#[derive(Default)]
pub(super) struct Warnings(Vec<Counter>);

/// `FILE:LINE:COLUMN-COLUMN: ` or `FILE:LINE-LINE: `, if that is known.
pub(super) fn place_of(origin: Origin, sources: &[Source]) -> Option<String> {
    let (file, line, column) = origin.locate(sources)?;
    let (_, last_line, end) = Origin { start: origin.end, ..origin }.locate(sources)?;
    let range = if line == last_line { format!("{line}:{column}-{end}") } else { format!("{line}-{last_line}") };
    Some(format!("{}:{range}: ", hex_escape(file)))
}

/// Two more lines: the one that `origin` starts on, and marks under it.
pub(super) fn excerpt(origin: Origin, sources: &[Source]) -> String {
    let split =
        sources.get(origin.source as usize).and_then(|source| source.text.split_at_checked(origin.start as usize));
    let Some((before, after)) = split else { return String::new() };
    let (before, after) = (before.rsplit('\n').next().unwrap_or_default(), after.lines().next().unwrap_or_default());
    let marked = after.get(..(origin.end - origin.start) as usize).unwrap_or(after);
    let [before, after, marked] = [before, after, marked].map(|text| hex_escape(&text.replace('\t', " ")));
    format!("\n{before}{after}\n{}{}", " ".repeat(before.chars().count()), "~".repeat(marked.chars().count()))
}

impl Warnings {
    /// Adds the counters that are new.
    pub fn watch(&mut self, verified: &Verified, outputs: &Outputs) {
        let (layout, sources) = (verified.layout(), &verified.program().sources);
        let written = outputs.warnings.iter().map(|warning| {
            let offset = layout.first_value(warning.map) + warning.offset as usize;
            (offset, warning.origin, place_of(warning.origin, sources).unwrap_or_default(), warning.mishap)
        });
        let divisions = layout.counters.iter().map(|(&(function, at), &offset)| {
            let function = &verified.program().functions[function.0];
            let origin = function.origin(at).unwrap_or(Origin::UNKNOWN);
            let numbered = || format!("`{}`, instruction {at}", function.name);
            let quoted =
                || format!("{}: ", hex_escape(&function.quotes.get(at).map_or_else(numbered, |it| it.to_string())));
            let mishap = match function.code[at].fault() {
                Some(Fault::Read) => Mishap::FailedRead,
                Some(Fault::Abandoned) => Mishap::Abandoned,
                _ => Mishap::DivisionByZero,
            };
            (offset, origin, place_of(origin, sources).unwrap_or_else(quoted), mishap)
        });
        let mut known: FxHashSet<usize> = self.0.iter().map(|counter| counter.offset).collect();
        let new = written.chain(divisions).filter(|(offset, ..)| known.insert(*offset));
        self.0.extend(new.map(|(offset, origin, place, mishap)| Counter {
            offset,
            origin,
            place,
            mishap,
            is_told: false,
        }));
    }

    /// Each place that has had its first mishap since the last call, with a line that says so.
    pub fn news(&mut self, region: Memory) -> impl Iterator<Item = (Origin, String, Mishap)> {
        self.0.iter_mut().filter(move |counter| !counter.is_told && region.get(counter.offset) != 0).map(|counter| {
            counter.is_told = true;
            (counter.origin, format!("{}WARNING: {}", counter.place, counter.mishap.announcement()), counter.mishap)
        })
    }

    /// A gap for each place that has had any, and how many.
    pub fn totals(&self, region: Memory) -> Vec<(Gap, u64)> {
        let counted = self
            .0
            .iter()
            .filter(|counter| counter.mishap.spoils_figures())
            .map(|counter| (counter, region.get(counter.offset)))
            .filter(|(_, count)| *count != 0);
        let gap = |(Counter { place, mishap, .. }, count): (&Counter, u64)| {
            let kind = if *mishap == Mishap::DeepStack { GapKind::Stack } else { GapKind::Detail };
            let times = if count == 1 { "once".into() } else { format!("{count} times") };
            (Gap::new(kind, format!("{place}{times}, {}", mishap.words())), count)
        };
        counted.map(gap).collect()
    }
}
