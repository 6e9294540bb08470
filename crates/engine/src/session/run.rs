//! What a session is asked to do, and what comes of it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use model::Gap;
use recording::{Crash, Exit, Start};
use supervise::{AttachError, LaunchError, Pid, Tracee};

use super::Attachment;
use crate::engine::Limits;
use crate::processes::text;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Launch(#[from] LaunchError),
    #[error(transparent)]
    Attach(#[from] AttachError),
    #[error("cannot write the recording {path:?}: {cause}\n  Choose another place with -o.")]
    Output { path: PathBuf, cause: io::Error },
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
    /// The options that decide what is counted, as the recording is to spell them.
    pub options: Vec<String>,
    /// Tells the user something while the run goes on.
    pub say: fn(&str),
}

impl Run {
    pub fn is_attached(&self) -> bool {
        !matches!(self.subject, Subject::Command(_))
    }

    pub(super) fn limits(&self) -> Limits {
        Limits { never_wait: self.is_attached(), overhead: self.max_overhead }
    }
}

pub struct Outcome {
    /// `None` if informer has detached, or was not after one process.
    pub exit: Option<Exit>,
    /// `None` for a command.
    pub attachment: Option<Attachment>,
    pub processes: u64,
    pub recording_size: u64,
    /// Why recording stopped before the command did.
    pub stopped_early: Option<String>,
    pub gaps: Vec<Gap>,
    pub crashes: Vec<Crash>,
    /// What helps to read the figures, and is no gap in them.
    pub notices: Vec<String>,
}

pub(super) fn start_record(run: &Run, tool: recording::Tool) -> Start {
    let (command, cwd) = match &run.subject {
        Subject::Command(command) => (command.clone(), std::env::current_dir().ok()),
        Subject::Processes(ids) => {
            let first = Tracee { pid: ids[0], tid: ids[0] };
            (first.title(), first.working_directory().ok())
        }
        Subject::Named(program) => (vec![program.clone()], None),
    };
    Start {
        tool,
        command: command.iter().map(text).collect(),
        cwd: cwd.map(text),
        informer_version: env!("CARGO_PKG_VERSION").into(),
        unix_time_ns: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
        host: crate::cluster::host(),
        rank: crate::cluster::rank(),
        attached: run.is_attached(),
        options: Some(BTreeSet::from_iter(&run.options).into_iter().cloned().collect()),
    }
}
