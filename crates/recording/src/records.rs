//! What a recording says besides its events. Times are nanoseconds from the start of the command.
//!
//! Records are JSON, so a field can be added without a new format version if it has a default.

use model::{Crash, Gap, Place, Process};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::measures::{Measures, Unit};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Start(Start),
    Module(Module),
    Function(Function),
    /// A function whose calls have values, by its number.
    Signature(u32, crate::values::Signature),
    /// The name of a stream of output, by the descriptor in its events.
    Log(u8, String),
    /// The options of a filter that the events have passed.
    Filter(Vec<String>),
    /// Ends a copy of a recording that could be read only up to here.
    Flaw(Flaw),
    Thread(Thread),
    Process(Process),
    /// Places are numbered from 0 in the order of their records.
    Places(Vec<Place>),
    /// Stacks are numbered from 1.
    Stacks(Vec<Stack>),
    /// Each has the number of a stack, and a weight for each of the measures' keys. A stack's last weights count.
    Weights(Vec<(u32, Vec<u64>)>),
    /// Their weights add to those of their stacks.
    Samples(Vec<crate::samples::Sample>),
    /// They are numbered from 0.
    Waits(Vec<crate::samples::Wait>),
    /// The place with this number has got its name only now.
    Renamed(u32, Place),
    /// What the thread with this number calls itself.
    ThreadName(u32, String),
    /// The weights are estimates.
    Sampled(Sampling),
    Heap(crate::heap::Record),
    /// The picoseconds that informer has measured a site to take, with no program around it.
    SiteCost(u64),
    SwitchedOff(SwitchedOff),
    Crash(Crash),
    Gap(Gap),
    /// Something that helps to read the figures, and is no gap in them.
    Notice(String),
    /// The last record. Without it, the recording was cut.
    End(End),
}

/// As the [`Error`] of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    Cut(u64),
    Unfinished,
    Damaged(u64),
    Malformed(String),
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        match flaw {
            Flaw::Cut(at) => Self::Cut(at),
            Flaw::Unfinished => Self::Unfinished,
            Flaw::Damaged(at) => Self::Damaged(at),
            Flaw::Malformed(cause) => Self::Malformed(cause),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// It is only shown, and compared with another recording's.
    pub tool: String,
    pub measures: Measures,
    pub command: Vec<String>,
    pub cwd: Option<String>,
    pub informer_version: String,
    pub unix_time_ns: u64,
    pub cores: u32,
    #[serde(default)]
    pub host: Option<String>,
    /// Its place in a cluster job.
    #[serde(default)]
    pub rank: Option<u32>,
    /// informer attached to a running process, so the recording begins midway.
    #[serde(default)]
    pub attached: bool,
    /// The options that decide what is counted, sorted, each with its value: `--module libm.so*`. `None`
    /// if they are not known.
    #[serde(default)]
    pub options: Option<Vec<String>>,
}

/// A file of code that the tool was to cover.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    pub build_id: Option<String>,
    pub functions: u64,
    /// Functions whose calls are not recorded.
    pub skipped: Vec<Shortfall>,
    /// Functions with an exit that is not recorded, so that the end of some calls must be inferred.
    pub partial: Vec<Shortfall>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shortfall {
    pub name: String,
    pub reason: String,
    /// The user has ruled it out, so nothing is missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_filtered_out: bool,
}

/// The number of the caller's stack, which is lower, and of the innermost place. Stack 0 is empty, and has no record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack(pub u32, pub u32);

/// There was one sample for about every so much.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sampling {
    pub every: u64,
    pub unit: Unit,
}

/// Functions are numbered from 0 in the order of their records, each of which comes before its first event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    /// The list of a C++ function, even if its name has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub parameters: String,
    /// The module's path.
    pub module: String,
    /// As the module's file counts.
    pub address: u64,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Function {
    pub fn full_name(&self) -> text::FunctionName<'_> {
        text::FunctionName::new(&self.name, &self.parameters)
    }
}

/// A function whose calls cost too much to record from some moment on, so that its figures are partial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SwitchedOff {
    pub function: u32,
    pub time_ns: u64,
}

/// One thread while it runs one program. Threads are numbered as functions are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub pid: i32,
    pub tid: i32,
    pub program: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub time_ns: u64,
    /// Events that are known to be missing.
    pub lost_events: u64,
    /// Why recording stopped before the command did.
    pub stopped_early: Option<String>,
    /// All the time that the program's threads stood waiting for informer, as they started too.
    #[serde(default)]
    pub waited_ns: Option<u64>,
    /// The kernel's totals for the command and the descendants that were waited for.
    pub user_ns: u64,
    pub system_ns: u64,
}
