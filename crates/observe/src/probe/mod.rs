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
mod writer;

use std::io::{self, Write};
use std::path::PathBuf;

pub use routine::Nanoseconds;
pub use routine::output::Style;

pub use self::prepare::{Prepared, list};
use self::{host::Host, tool::Probing};
use crate::engine::{Needs, Shared};
use crate::session::{self, Outcome, Run};

pub enum Input {
    Script(String),
    /// A script or an object.
    File(PathBuf),
}

pub struct Options {
    pub input: Input,
    pub policy: Option<PathBuf>,
    /// `$1` and so on, and the values for `getopt`.
    pub positional: Vec<String>,
    pub named: Vec<String>,
    /// The command, which `*` stands for in place of a file, with the libraries that it links.
    pub program: Option<PathBuf>,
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
    #[error("the routines probe a program, and no command is given\n  Add one after `--`.")]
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

/// Runs the command with the routines. This must come before any other thread starts.
pub fn run(prepared: &Prepared, run: &Run, output: Output) -> Result<Outcome, Error> {
    let library = Probing::library(prepared).map_err(session::Error::from)?;
    let (mut outcome, finished) =
        session::run(run, None, || Some(Probing::new(prepared, library, output)), |tool| tool.map(Probing::finish))?;
    outcome.notices.extend(finished.transpose().map_err(Error::Output)?.into_iter().flatten());
    Ok(outcome)
}

/// Runs a script that has only `begin`, `end` and `interval`, and gives the status of its `exit`.
pub fn run_alone(prepared: &Prepared, output: Output) -> Result<u8, Error> {
    if !prepared.points.iter().all(|point| script::runs_in_informer(&prepared.requests[point.described.request].probe))
    {
        return Err(Error::NoCommand);
    }
    let needs = Needs { region_size: tool::region_size(prepared), ..Needs::default() };
    let mut host = Host::new(prepared, Shared::new(&needs).map_err(session::Error::from)?.region, output);
    host.begin(0);
    while let Some(wait) = host.until_next_interval().filter(|_| !host.is_done()) {
        std::thread::sleep(wait);
        host.drain();
    }
    host.finish().map_err(Error::Output)
}
