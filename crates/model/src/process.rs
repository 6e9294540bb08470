//! What is known of one process. Times are nanoseconds from the start of the session.

use serde::{Deserialize, Serialize};

use crate::signals::signal_name;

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
    /// That was because `--duration` had passed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_let_go_at_end: bool,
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
