//! The figures that each kind of recording has.

use serde::Serialize;
use text::{count, duration, size};

use super::Error;

pub(crate) const MOST_MEASURES: usize = 7;

/// One for each of a kind's measures, and then zeros.
pub(crate) type Values = [u64; MOST_MEASURES];

pub(crate) fn add(sums: &mut [u64], values: &[u64]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = sum.saturating_add(*value));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Calls,
    Heap,
    Processes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Nanoseconds,
    Bytes,
    Count,
}

impl Unit {
    pub(crate) fn show(self, value: u64) -> String {
        match self {
            Self::Nanoseconds => duration(value),
            Self::Bytes => size(value),
            Self::Count => count(value),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Bytes => "bytes",
            Self::Count => "count",
        }
    }
}

/// A figure that adds up along a stack.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Measure {
    /// Its place in `Values`.
    #[serde(skip)]
    pub index: usize,
    /// On the command line.
    pub name: &'static str,
    /// In JSON.
    #[serde(skip)]
    pub key: &'static str,
    pub title: &'static str,
    pub unit: Unit,
}

const fn measure(index: usize, name: &'static str, key: &'static str, title: &'static str, unit: Unit) -> Measure {
    Measure { index, name, key, title, unit }
}

pub(super) const TIME: Measure = measure(0, "time", "total_ns", "traced time", Unit::Nanoseconds);
pub(super) const CALLS: Measure = measure(1, "calls", "calls", "calls", Unit::Count);

const HEAP: [Measure; 7] = [
    measure(0, "peak", "peak_bytes", "bytes live at the peak", Unit::Bytes),
    measure(1, "allocations", "allocations", "allocations", Unit::Count),
    measure(2, "bytes", "bytes", "bytes allocated", Unit::Bytes),
    measure(3, "temporary", "temporary_allocations", "temporary allocations", Unit::Count),
    measure(4, "leaked", "leaked_bytes", "bytes leaked", Unit::Bytes),
    measure(5, "lost", "lost_bytes", "bytes lost", Unit::Bytes),
    measure(6, "mapped", "mapped_bytes", "bytes still mapped", Unit::Bytes),
];

const PROCESSES: [Measure; 7] = [
    measure(0, "cpu", "cpu_ns", "CPU time", Unit::Nanoseconds),
    measure(1, "runs", "runs", "programs run", Unit::Count),
    measure(2, "user", "user_ns", "user time", Unit::Nanoseconds),
    measure(3, "system", "system_ns", "system time", Unit::Nanoseconds),
    measure(4, "self", "self_ns", "wall time less the wait for children", Unit::Nanoseconds),
    measure(5, "read", "read_bytes", "bytes read", Unit::Bytes),
    measure(6, "written", "written_bytes", "bytes written", Unit::Bytes),
];

/// A function's figure in `report`'s table: a measure, with or without that of its callees.
#[derive(Clone, Copy)]
pub(crate) struct Column {
    pub name: &'static str,
    pub key: &'static str,
    pub measure: Measure,
    pub with_callees: bool,
}

impl Kind {
    pub fn measures(self) -> &'static [Measure] {
        match self {
            Self::Calls => &[TIME, CALLS],
            Self::Heap => &HEAP,
            Self::Processes => &PROCESSES,
        }
    }

    /// The calls, allocations or runs.
    pub fn events(self) -> Measure {
        self.measures()[1]
    }

    /// What a frame is.
    pub fn noun(self) -> &'static str {
        if self == Self::Processes { "program" } else { "function" }
    }

    /// Without a name, the first.
    pub fn measure(self, name: Option<&str>) -> Result<Measure, Error> {
        choose(self.measures(), |measure| measure.name, name, "measure")
    }

    /// The figure that `report` gives a function for a measure.
    pub fn column_of(self, measure: Measure) -> Column {
        let is_time = self == Self::Calls && measure.index == TIME.index;
        let name = if is_time { "total" } else { measure.name };
        Column { name, key: measure.key, measure, with_callees: is_time || self == Self::Heap }
    }

    pub fn columns(self) -> Vec<Column> {
        let mut columns: Vec<_> = self.measures().iter().map(|&measure| self.column_of(measure)).collect();
        if self == Self::Calls {
            columns.insert(1, Column { name: "self", key: "self_ns", measure: TIME, with_callees: false });
        }
        columns
    }
}

/// The item of that name, or without one the first.
pub(crate) fn choose<T: Copy>(
    items: &[T],
    name_of: impl Fn(&T) -> &'static str,
    name: Option<&str>,
    what: &str,
) -> Result<T, Error> {
    let found = items.iter().find(|item| name.is_none_or(|name| name.eq_ignore_ascii_case(name_of(item))));
    found.copied().ok_or_else(|| {
        let (name, known) = (name.unwrap_or_default(), items.iter().map(name_of).collect::<Vec<_>>().join(", "));
        Error::Refused(format!("this kind of recording has no {what} {name:?}\n  Choose one of: {known}."))
    })
}
