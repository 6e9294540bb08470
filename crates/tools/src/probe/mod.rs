//! `probe` and `check`: users' routines, at the sites that they ask for.
//!
//! All that can be refused is settled in [`Prepared`], from files alone, before any process starts.

mod breakpoints;
mod command;
mod doubts;
mod dwarf;
mod files;
mod host;
mod launch;
mod machine;
mod names;
mod objects;
mod points;
mod prepare;
mod sampled;
mod sites;
mod spaces;
mod stamp;
mod system;
mod thread_locals;
mod tool;
mod variables;
mod watch;
mod watchpoints;
mod writer;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use engine::session::{self, Outcome, Run, Subject};
use engine::{Needs, Shared};
use routine::place::Probe;
use script::output::gap_as_json;
use supervise::Tracee;

use self::launch::Launch;
pub use self::objects::load as load_object;
pub use self::prepare::{Prepared, list, list_matches};
use self::system::EndRequests;
use self::watch::Watch;
use self::writer::Writer;
use self::{host::Host, host::Outlet, tool::Findings, tool::Probing};
pub use crate::libraries::Program;
use crate::libraries::executable;
pub use regex::bytes::Regex as NameFilter;
pub use routine::Nanoseconds;
pub use routine::native::HEADER;
pub use script::Warnings;
pub use script::output::Style;

#[derive(Clone)]
pub enum Input {
    Script(String),
    /// A script or an object.
    File(PathBuf),
    /// A script of informer's own, with its name.
    BuiltIn(&'static str, String),
}

impl Default for Input {
    fn default() -> Self {
        Self::Script(String::new())
    }
}

/// How long a command lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Own,
    /// It gets SIGTERM when the script ends.
    OfScript,
}

#[derive(Clone, Default)]
pub struct Options {
    pub input: Input,
    pub policy: Option<PathBuf>,
    /// `$1` and so on, and the values for `getopt`.
    pub positional: Vec<String>,
    pub named: Vec<String>,
    /// Those of `-I` and `--include`.
    pub header_folders: Vec<PathBuf>,
    pub includes: Vec<String>,
    /// Only the points whose names match it are probed.
    pub filter: Option<NameFilter>,
    /// Where separate debug files are. A relative one may count from a probed file's folder.
    pub debug_folders: Vec<PathBuf>,
    pub warnings: Warnings,
    /// The command, which `*` stands for in place of a file, with the libraries that it links.
    pub program: Program,
    /// A running process, whose own files come before those on disk.
    pub process: Option<Tracee>,
    /// Whether files and functions may be missing, since nothing will run.
    pub only_checking: bool,
    pub colour: bool,
    /// Whether the script may run commands.
    pub is_unsafe: bool,
    /// Whether the `test` probes run, in place of all but `begin` and `end`.
    pub runs_tests: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A whole diagnostic, with its line of source.
    #[error("{0}")]
    Refused(String),
    /// A built-in script does not suit the program. The user has not written its lines, and is shown none.
    #[error("{}\n  {}", text::hex_escape(.message), text::hex_escape(.help))]
    Unsuited { message: String, help: String },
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

pub trait Sink: Write + Send {
    /// The command has started, or the attach has worked, so an earlier run's text may go. It may be called again.
    fn start(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Whether it is flushed after each text, and not just at the end.
    fn is_prompt(&self) -> bool {
        true
    }
}

impl Sink for io::Stdout {}

/// Where the routines' text goes.
pub struct Output {
    pub to: Box<dyn Sink>,
    pub style: Style,
    /// Leave out the line that counts the probes.
    pub quiet: bool,
    /// The script takes stacks in case it needs them, so a truncated one is a gap only if it is printed.
    pub minds_only_shown_stacks: bool,
}

impl Prepared {
    fn takes_user_signal(&self) -> bool {
        self.points.iter().any(|point| self.requests[point.described.request].probe == Probe::Signal)
    }
}

impl Options {
    /// Has the probes' files looked for in the subject.
    pub fn aim_at(&mut self, subject: &Subject) -> Result<(), session::Error> {
        let (path, is_to_run) = match subject {
            Subject::Command(command) => (command.first().and_then(|name| executable(name.as_ref())), true),
            Subject::Processes(ids) => {
                self.process = Some(supervise::running::inspect(ids[0])?);
                (None, false)
            }
            Subject::Named(program) => {
                let running = supervise::running::named(program, |_| true).into_iter();
                self.process = running.rev().find_map(|pid| supervise::running::inspect(pid).ok());
                (executable(program.as_ref()), false)
            }
        };
        self.program = match self.process {
            Some(process) => Program::new(process.executable().ok().or(path), library_path_of(process), false),
            None => Program::new(path, std::env::var_os("LD_LIBRARY_PATH"), is_to_run),
        };
        Ok(())
    }
}

/// As it was at the process's start, which is when its loader read it.
fn library_path_of(process: Tracee) -> Option<OsString> {
    let environment = std::fs::read(format!("/proc/{}/environ", process.tid)).ok()?;
    let list = environment.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(b"LD_LIBRARY_PATH="))?;
    Some(OsStr::from_bytes(list).into())
}

/// Follows the subject with the routines. With `watched`, from which they were prepared, each new version of their
/// files takes their place. Also gives the status of the script's `exit`. This must come before any other thread starts.
pub fn run(
    prepared: Prepared,
    watched: Option<Options>,
    run: &Run,
    lifetime: Lifetime,
    output: Output,
) -> Result<(Outcome, u8), Error> {
    let (library, style) = (Probing::library(&prepared).map_err(session::Error::from)?, output.style);
    let probing = |_| {
        let watch = watched.map(|options| Watch::start(Options { colour: false, ..options }, prepared.stamps.clone()));
        let mut outlet = Outlet::new(output, !run.is_attached());
        if let (Subject::Command(command), Lifetime::OfScript) = (&run.subject, lifetime) {
            outlet.launch = Launch::of(command).map(Into::into);
        }
        Ok((Probing::new(Arc::new(prepared), library, outlet, watch, lifetime, run.say), None))
    };
    let (mut outcome, Findings { mut writer, status, gaps, notices }) = session::run(run, probing, Probing::finish)?;
    outcome.gaps.extend(gaps);
    outcome.notices.extend(notices);
    if let (Some(writer), Style::Json) = (&mut writer, style) {
        writer.write(outcome.gaps.iter().map(gap_as_json).collect());
    }
    writer.map_or(Ok(()), Writer::close).map_err(Error::Output)?;
    Ok((outcome, status))
}

/// Runs a script that has only probes of informer's own, until it ends or informer is asked to. Gives
/// the status of its `exit`. This must come before any other thread starts.
pub fn run_alone(prepared: Prepared, output: Output) -> Result<u8, Error> {
    if prepared.profiles().next().is_some()
        || !prepared
            .points
            .iter()
            .all(|point| script::runs_in_informer(&prepared.requests[point.described.request].probe))
    {
        return Err(Error::NoCommand);
    }
    let needs = Needs { region_size: tool::region_size(&prepared), ..Needs::default() };
    let region = Shared::new(&needs).map_err(session::Error::from)?.region;
    let (requests, takes_signal) = (EndRequests::await_them(), prepared.takes_user_signal());
    let mut host = Host::new(Arc::new(prepared), region, Outlet::new(output, false));
    host.outlet.start();
    host.begin(0);
    let until_signal = |host: &Host| (takes_signal && !host.is_stopped()).then_some(Duration::from_secs(3600));
    while let Some(wait) = host.until_next_interval().or(until_signal(&host)).filter(|_| !host.is_done()) {
        match requests.wait(wait) {
            Some(libc::SIGUSR1) if takes_signal => host.signalled(),
            Some(_) => break,
            None => {}
        }
        host.drain();
    }
    let (status, writer) = host.finish();
    let Some(mut writer) = writer else { return Ok(status) };
    // One request may come as several signals, as from `timeout`. A later one ends the wait for a reader that is stuck.
    let ended = Instant::now();
    while !writer.is_idle() {
        if requests.wait(Duration::from_millis(1)).is_some() && ended.elapsed() > Duration::from_millis(500) {
            return Err(Error::Output(io::ErrorKind::Interrupted.into()));
        }
    }
    writer.close().map(|()| status).map_err(Error::Output)
}
