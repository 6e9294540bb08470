//! `probe` and `check`: users' routines, at the sites that they ask for.
//!
//! All that can be refused is settled in [`Prepared`], from files alone, before any process starts.

mod dwarf;
mod files;
mod frames;
mod host;
mod points;
mod prepare;
mod sites;
mod spaces;
mod system;
mod tool;
mod watch;
mod writer;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

pub use routine::Nanoseconds;
pub use routine::output::Style;
use supervise::Tracee;

pub use self::prepare::{Prepared, list};
use self::watch::Watch;
use self::{host::Host, host::Outlet, tool::Probing};
use crate::engine::{Needs, Shared};
use crate::session::{self, Outcome, Run, Subject};

#[derive(Clone)]
pub enum Input {
    Script(String),
    /// A script or an object.
    File(PathBuf),
}

#[derive(Clone)]
pub struct Options {
    pub input: Input,
    pub policy: Option<PathBuf>,
    /// `$1` and so on, and the values for `getopt`.
    pub positional: Vec<String>,
    pub named: Vec<String>,
    /// The command, which `*` stands for in place of a file, with the libraries that it links.
    pub program: Option<PathBuf>,
    /// A running process, whose own files come before those on disk.
    pub process: Option<Tracee>,
    /// Whether files and functions may be missing, since nothing will run.
    pub only_checking: bool,
    pub colour: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A whole diagnostic, with its line of source.
    #[error("{0}")]
    Refused(String),
    #[error("cannot use {path:?}: {cause}")]
    Input { path: PathBuf, cause: String },
    #[error(
        "the routines probe a program, and no command is given\n  Add one after `--`, or attach with -p or --name."
    )]
    NoCommand,
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error(transparent)]
    Session(#[from] session::Error),
}

/// Where the routines' text goes.
pub struct Output {
    pub to: Box<dyn Write + Send>,
    pub style: Style,
    /// Leave out the line that counts the probes.
    pub quiet: bool,
}

impl Options {
    /// Has the probes' files looked for in the subject.
    pub fn aim_at(&mut self, subject: &Subject) -> Result<(), session::Error> {
        match subject {
            Subject::Command(command) => self.program = command.first().map(PathBuf::from),
            Subject::Processes(ids) => self.process = Some(supervise::running::inspect(ids[0])?),
            Subject::Named(program) => {
                let running = supervise::running::named(program, |_| true).into_iter();
                self.process = running.rev().find_map(|pid| supervise::running::inspect(pid).ok());
                self.program = Some(program.into());
            }
        }
        Ok(())
    }
}

/// Follows the subject with the routines. With `watched`, from which they were prepared, each new version of their
/// files takes their place. This must come before any other thread starts.
pub fn run(prepared: Prepared, watched: Option<Options>, run: &Run, output: Output) -> Result<Outcome, Error> {
    let library = Probing::library(&prepared).map_err(session::Error::from)?;
    let probing = || {
        let watch = watched.map(|options| Watch::start(Options { colour: false, ..options }, prepared.stamps.clone()));
        Some(Probing::new(Arc::new(prepared), library, Outlet::new(output, !run.is_attached()), watch))
    };
    let (mut outcome, finished) = session::run(run, None, probing, |tool| tool.map(Probing::finish))?;
    outcome.notices.extend(finished.transpose().map_err(Error::Output)?.into_iter().flatten());
    Ok(outcome)
}

/// Runs a script that has only `begin`, `end` and `interval`, and gives the status of its `exit`.
pub fn run_alone(prepared: Prepared, output: Output) -> Result<u8, Error> {
    if !prepared.points.iter().all(|point| script::runs_in_informer(&prepared.requests[point.described.request].probe))
    {
        return Err(Error::NoCommand);
    }
    let needs = Needs { region_size: tool::region_size(&prepared), ..Needs::default() };
    let region = Shared::new(&needs).map_err(session::Error::from)?.region;
    let mut host = Host::new(Arc::new(prepared), region, Outlet::new(output, true));
    host.begin(0);
    while let Some(wait) = host.until_next_interval().filter(|_| !host.is_done()) {
        std::thread::sleep(wait);
        host.drain();
    }
    host.finish().map_err(Error::Output)
}
