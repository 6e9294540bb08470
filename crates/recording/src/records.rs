//! What a recording says besides its events. Times are nanoseconds from the start of the command.
//!
//! Records are JSON, so a field can be added without a new format version if it has a default.

use model::Gap;
use serde::{Deserialize, Serialize};

use crate::{Error, signal_name};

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
    Heap(crate::heap::Record),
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
    Damaged(u64),
    Malformed(String),
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        match flaw {
            Flaw::Cut(at) => Self::Cut(at),
            Flaw::Damaged(at) => Self::Damaged(at),
            Flaw::Malformed(cause) => Self::Malformed(cause),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    #[default]
    Trace,
    Time,
    Heap,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub tool: Tool,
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
    /// The options that decide what is counted, sorted, each with its value: `--module libm.so*`. Format 1
    /// does not say.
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
}

/// Functions are numbered from 0 in the order of their records, each of which comes before its first event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    /// The module's path.
    pub module: String,
    /// As the module's file counts.
    pub address: u64,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// A function whose calls cost too much to record from some moment on, so that its figures are partial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SwitchedOff {
    pub function: u32,
    pub time_ns: u64,
}

/// Where a thread stood when a signal of its own making killed its process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Crash {
    pub pid: i32,
    pub tid: i32,
    pub time_ns: u64,
    pub signal: i32,
    /// The memory that could not be accessed, if the kernel says so.
    pub fault_address: Option<u64>,
    /// Innermost first. The first address is that of the instruction itself, and the others are return addresses. A
    /// last place without a module or frames stands for callers that could not be found.
    pub places: Vec<crate::heap::Place>,
}

/// One thread while it runs one program. Threads are numbered as functions are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub pid: i32,
    pub tid: i32,
    pub program: String,
}

/// Written when the process ends or the recording does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// Processes are numbered in the order of their starts, since a `pid` can be used again.
    pub number: u64,
    pub parent: Option<u64>,
    pub pid: i32,
    pub parent_pid: Option<i32>,
    pub start_ns: u64,
    pub end_ns: Option<u64>,
    pub user_ns: Option<u64>,
    pub system_ns: Option<u64>,
    pub peak_rss_bytes: Option<u64>,
    /// It may have held more before an exec, where the kernel's peak was another process's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub peak_is_partial: bool,
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
    pub exit: Option<Exit>,
    /// It had not ended when the recording did, so its figures are those so far.
    pub still_running: bool,
    /// Why informer did not follow it, or its children, to the end.
    pub let_go: Option<String>,
    /// The programs that it executed. Until its first exec, a process runs its parent's.
    pub images: Vec<Image>,
    /// The place in its parent's `images` of the program that started it, if the parent had executed one.
    pub parent_image: Option<u32>,
    /// For a long process: some moments of its life, each with its CPU time up to then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cpu_samples: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

/// A process that one of these kills has crashed.
pub const CRASH_SIGNALS: [i32; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS, libc::SIGABRT];

impl Exit {
    pub fn is_crash(self) -> bool {
        matches!(self, Self::Signal(number) if CRASH_SIGNALS.contains(&number))
    }

    /// Whether it is how the kernel ends a process that has run out of memory, CPU time or file size.
    pub fn may_be_from_limit(self) -> bool {
        matches!(self, Self::Signal(libc::SIGKILL | libc::SIGXCPU | libc::SIGXFSZ))
    }

    /// SIGPIPE is the usual end of a writer whose reader has had enough.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Code(0) | Self::Signal(libc::SIGPIPE))
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Code(code) => write!(formatter, "exit {code}"),
            Self::Signal(number) => write!(formatter, "killed by {}", signal_name(number)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub exe: Option<String>,
    pub argv: Vec<String>,
    pub cwd: Option<String>,
    /// The file that was executed, if that was a script and `exe` is its interpreter.
    pub script: Option<String>,
    pub start_ns: u64,
    /// The first image also has the time before its exec.
    pub user_ns: Option<u64>,
    pub system_ns: Option<u64>,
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
