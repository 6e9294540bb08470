//! What a recording measures. A reader learns from this, and never from the tool's name, what its figures are called,
//! how they add up and which gaps put them off.

use model::GapKind;
use serde::{Deserialize, Serialize};

/// More than any tool has, so that a damaged file cannot exhaust memory.
const MOST_MEASURES: usize = 64;

/// The records from which a recording's stacks and their weights come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// `Places`, `Stacks` and `Weights`. The tool chooses the measures.
    Stacks,
    /// The chunks of calls.
    Calls,
    /// `Process`. A stack is a program under those that started it.
    Processes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Nanoseconds,
    Bytes,
    Count,
}

/// What a function's figure covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Adds {
    /// Every stack that the function is on, with recursion counted once.
    WithCallees,
    /// The stacks that end in it.
    Own,
    /// It has both figures, and its own has this key in JSON.
    Both { own_key: String },
}

/// A figure that each stack has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measure {
    /// Its place among a stack's weights.
    #[serde(skip)]
    pub index: usize,
    /// On the command line and over a column: `peak`.
    pub name: String,
    /// In JSON: `peak_bytes`.
    pub key: String,
    /// In a sentence: `bytes live at the peak`.
    pub title: String,
    pub unit: Unit,
    pub adds: Adds,
    /// The gaps that may make it too low, and those that may put it off either way, which prevail.
    pub too_low: Vec<GapKind>,
    pub either_way: Vec<GapKind>,
    /// `diff` ranks by it, and holds it to a threshold that names no figure.
    pub is_compared: bool,
    /// The page leads with its total.
    pub is_headline: bool,
    /// It is known only if the run was recorded to its end.
    #[serde(default)]
    pub needs_end: bool,
    /// It cannot be estimated from samples.
    #[serde(default)]
    pub needs_every_event: bool,
    /// It is exact among estimates, and known only for whole functions, and of those only where it is not 0.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_counted_apart: bool,
    /// The key of the weight that may or may not belong to it. It is known only where that is 0.
    pub undecided: Option<String>,
    /// The key of a measure that says the same of a whole run. Unless asked for, this one is shown only where that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stands_in_for: Option<String>,
    /// The page has one flame graph for each group.
    pub group: Option<String>,
    /// What to say of a sum over several recordings.
    pub merged_note: Option<String>,
    /// The key of the weight that has the variance of its estimate, in millionths of its unit's square.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variance: Option<String>,
}

impl Measure {
    /// The gaps after which events may be missing.
    pub const MISSING_EVENTS: [GapKind; 6] =
        [GapKind::Interval, GapKind::Process, GapKind::Thread, GapKind::Module, GapKind::Function, GapKind::Events];

    /// A sum over events, which covers callees and is shown everywhere.
    pub fn new(name: &str, key: &str, title: &str, unit: Unit) -> Self {
        Self {
            index: 0,
            name: name.into(),
            key: key.into(),
            title: title.into(),
            unit,
            adds: Adds::WithCallees,
            too_low: Self::MISSING_EVENTS.into(),
            either_way: Vec::new(),
            is_compared: true,
            is_headline: true,
            needs_end: false,
            needs_every_event: false,
            is_counted_apart: false,
            undecided: None,
            stands_in_for: None,
            group: None,
            merged_note: None,
            variance: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Measures {
    pub source: Source,
    /// The first is the main one, and the first count is that of the events.
    pub list: Vec<Measure>,
    /// The keys of further weights, which follow those of the list and have no column.
    pub details: Vec<String>,
}

impl Measures {
    /// Where the weights are in `of_calls`.
    pub const TIME: usize = 0;
    pub const CALLS: usize = 1;
    pub const NET: usize = 2;
    pub const INFERRED_ENDS: usize = 3;
    /// Two of the keys of `of_samples`.
    pub const WAIT_KEY: &str = "wait_ns";
    pub const READY_KEY: &str = "ready_ns";
    /// Readers work these two out from a heap's steps: how far a stack's live bytes have risen, or fallen.
    pub const GAINED_KEY: &str = "gained_bytes";
    pub const SHRUNK_KEY: &str = "shrunk_bytes";

    /// For a tool that writes places, stacks and weights.
    pub fn of_stacks(list: impl IntoIterator<Item = Measure>) -> Self {
        let list = list.into_iter().enumerate().map(|(index, measure)| Measure { index, ..measure });
        Self { source: Source::Stacks, list: list.collect(), details: Vec::new() }
    }

    /// For one that writes chunks of calls.
    pub fn of_calls() -> Self {
        let time = Measure {
            adds: Adds::Both { own_key: "self_ns".into() },
            // If one call's exit is lost with the next one's entry, the two pass for one long call.
            either_way: vec![GapKind::Events],
            is_headline: false,
            ..Measure::new("time", "total_ns", "traced time", Unit::Nanoseconds)
        };
        let calls = Measure { adds: Adds::Own, ..Measure::new("calls", "calls", "calls", Unit::Count) };
        let net = Measure {
            name: "net".into(),
            key: "net_total_ns".into(),
            title: "time less the cost of tracing".into(),
            adds: Adds::Both { own_key: "net_self_ns".into() },
            is_compared: false,
            ..time.clone()
        };
        Self { source: Source::Calls, details: vec!["inferred_ends".into()], ..Self::of_stacks([time, calls, net]) }
    }

    /// For one that writes samples of time. With `has_calls`, it also writes the `Weights` of a stack for each function.
    pub fn of_samples(has_calls: bool) -> Self {
        let sampled = |name, key, title, unit| Measure {
            too_low: vec![GapKind::Interval, GapKind::Process, GapKind::Thread],
            is_compared: false,
            ..Measure::new(name, key, title, unit)
        };
        let cpu = Measure {
            adds: Adds::Both { own_key: "self_ns".into() },
            is_compared: true,
            variance: Some("cpu_variance".into()),
            ..sampled("cpu", "total_ns", "CPU time", Unit::Nanoseconds)
        };
        let wait = sampled("wait", Self::WAIT_KEY, "time blocked", Unit::Nanoseconds);
        let ready = sampled("ready", Self::READY_KEY, "time waiting for a core", Unit::Nanoseconds);
        let samples = Measure {
            adds: Adds::Both { own_key: "samples".into() },
            is_headline: false,
            ..sampled("samples", "total_samples", "samples", Unit::Count)
        };
        let mut calls =
            Measure { adds: Adds::Own, is_counted_apart: true, ..Measure::new("calls", "calls", "calls", Unit::Count) };
        calls.too_low.retain(|&kind| kind != GapKind::Function);
        let list = [cpu, wait, ready, samples].into_iter().chain(has_calls.then_some(calls));
        Self { details: vec!["cpu_variance".into()], ..Self::of_stacks(list) }
    }

    /// For one that puts nothing into the target. Every recording has these too.
    pub fn of_processes() -> Self {
        let list = [
            ("cpu", "cpu_ns", "CPU time", Unit::Nanoseconds),
            ("runs", "runs", "programs run", Unit::Count),
            ("user", "user_ns", "user time", Unit::Nanoseconds),
            ("system", "system_ns", "system time", Unit::Nanoseconds),
            ("self", "self_ns", "wall time less the wait for children", Unit::Nanoseconds),
            ("read", "read_bytes", "bytes read", Unit::Bytes),
            ("written", "written_bytes", "bytes written", Unit::Bytes),
        ];
        let list = list.map(|(name, key, title, unit)| Measure {
            adds: Adds::Own,
            too_low: vec![GapKind::Interval, GapKind::Process],
            is_compared: matches!(name, "cpu" | "runs"),
            is_headline: unit == Unit::Bytes,
            ..Measure::new(name, key, title, unit)
        });
        Self { source: Source::Processes, ..Self::of_stacks(list) }
    }

    /// Of each of a stack's weights, in their order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.list.iter().map(|measure| &measure.key).chain(&self.details).map(String::as_str)
    }

    /// How many weights a stack has.
    pub fn width(&self) -> usize {
        self.list.len() + self.details.len()
    }

    /// The weight with this key, or 0 if there is none.
    pub fn weight(&self, key: &str, weights: &[u64]) -> u64 {
        self.keys().zip(weights).find(|&(known, _)| known == key).map_or(0, |(_, &weight)| weight)
    }

    /// What a heap's live bytes have risen by. It is negative if they have fallen.
    pub fn growth(&self, weights: &[u64]) -> i64 {
        self.weight(Self::GAINED_KEY, weights).wrapping_sub(self.weight(Self::SHRUNK_KEY, weights)) as i64
    }

    /// The measure that another stands in for.
    pub fn principal_of(&self, stand_in: &Measure) -> Option<&Measure> {
        self.list.iter().find(|measure| Some(&measure.key) == stand_in.stands_in_for.as_ref())
    }

    /// The count of calls, allocations or the like.
    pub fn events(&self) -> Option<&Measure> {
        self.list.iter().find(|measure| measure.unit == Unit::Count)
    }

    /// Readers print these texts as they are, and some formats take a name for syntax.
    fn is_sound(&self) -> bool {
        let is_word = |word: &str| {
            !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        };
        let is_plain = |measure: &Measure| {
            let mut texts = [&measure.title].into_iter().chain(&measure.group).chain(&measure.merged_note);
            is_word(&measure.name) && texts.all(|words| text::escape(words) == **words)
        };
        let fits_source = match self.source {
            Source::Stacks => !self.list.is_empty() && self.width() <= MOST_MEASURES,
            Source::Calls => true,
            Source::Processes => self.is_like(&Self::of_processes()),
        };
        fits_source && self.list.iter().all(is_plain) && self.keys().all(is_word)
    }

    /// Whether their weights can be added and compared.
    pub fn is_like(&self, other: &Self) -> bool {
        let [one, another] = [self, other].map(|it| it.list.iter().map(|measure| measure.unit));
        self.source == other.source && self.keys().eq(other.keys()) && one.eq(another)
    }
}

impl Default for Measures {
    fn default() -> Self {
        Self::of_processes()
    }
}

impl Serialize for Measures {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Measures {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut measures = Self::deserialize(deserializer)?;
        if measures.source == Source::Calls {
            // Readers work them out from the events, so they are the reader's own.
            measures = Self::of_calls();
        }
        measures.list.iter_mut().enumerate().for_each(|(index, measure)| measure.index = index);
        measures.is_sound().then_some(measures).ok_or_else(|| serde::de::Error::custom("its measures make no sense"))
    }
}

impl Unit {
    pub fn show(self, value: u64) -> String {
        match self {
            Self::Nanoseconds => text::duration(value),
            Self::Bytes => text::size(value),
            Self::Count => text::count(value),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Bytes => "bytes",
            Self::Count => "count",
        }
    }
}
