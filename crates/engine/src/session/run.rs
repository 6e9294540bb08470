//! What a session is asked to do, and what comes of it.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use model::{Crash, Exit, Gap};
use supervise::{AttachError, LaunchError, Pid};

use crate::sink::Stored;
use crate::sites::Limits;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Launch(#[from] LaunchError),
    #[error(transparent)]
    Attach(#[from] AttachError),
    /// Its message has the cause and the remedy.
    #[error(transparent)]
    Store(io::Error),
    #[error("cannot set up: {}{}", .0, remedy(.0))]
    SetUp(io::Error),
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::SetUp(cause)
    }
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::ENOMEM | libc::EAGAIN) => {
            "\n  informer needs memory and a few threads. Raise `ulimit -v` or `ulimit -u`."
        }
        Some(libc::EMFILE) => "\n  informer needs a few descriptors. Raise `ulimit -n`.",
        _ => "",
    }
}

/// What is measured.
#[derive(Clone)]
pub enum Subject {
    Command(Vec<OsString>),
    /// Running processes, with their descendants. There is at least one.
    Processes(Vec<Pid>),
    /// The user's processes of this program, as they appear.
    Named(OsString),
}

pub struct Run {
    pub subject: Subject,
    /// Wait for every descendant, and not just for a second.
    pub wait: bool,
    /// Let go after this long.
    pub duration: Option<Duration>,
    /// The share of the program's own CPU time that sites may add.
    pub max_overhead: Option<f64>,
    /// Programs with one of these names are let go as they start.
    pub unfollowed: Vec<String>,
    /// How the user can add to those.
    pub let_go_remedy: &'static str,
    /// Whether analyses are read from the user's cache, and written to it.
    pub uses_cache: bool,
    /// Is told the name of a large module as its analysis begins, and `None` at the end of that.
    pub progress: fn(Option<&str>),
    /// Tells the user something while the run goes on.
    pub say: fn(&str),
}

impl Run {
    pub fn is_attached(&self) -> bool {
        !matches!(self.subject, Subject::Command(_))
    }

    pub(super) fn limits(&self) -> Limits {
        Limits {
            never_wait: self.is_attached(),
            overhead: self.max_overhead,
            uses_cache: self.uses_cache,
            progress: self.progress,
        }
    }
}

pub struct Outcome {
    /// `None` if informer has detached, or was not after one process.
    pub exit: Option<Exit>,
    /// `None` for a command.
    pub attachment: Option<Attachment>,
    pub processes: u64,
    /// Of the whole tree, as far as it is known.
    pub cpu_time: Duration,
    pub stored: Stored,
    pub gaps: Vec<Gap>,
    pub crashes: Vec<Crash>,
    /// What helps to read the figures, and is no gap in them.
    pub notices: Vec<String>,
}

/// What attaching has cost the processes.
#[derive(Clone, Copy, Default)]
pub struct Attachment {
    pub processes: u64,
    /// The longest that any process stood still, to get its sites and to lose them.
    pub stop_to_attach: Duration,
    pub stop_to_detach: Duration,
}
