//! What the commands that make a recording have in common.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use clap::builder::{OsStringValueParser, TypedValueParser};
use engine::session::{Outcome, Run};
use model::Exit;
use output::{Inputs, Kind};
use query::Contents;
use query::profile::Profile;
use text::command_line;
use tools::recorder::{Destination, Listener};

use crate::aim::{self, Aim};
use crate::terminal::say;

pub const DEFAULT_RECORDING: &str = "informer.data";
const SMALLEST_LIMIT: u64 = 4096;

#[derive(clap::Args)]
pub struct Recording {
    /// Where to write the recording, or - for standard output; %r is the MPI or Slurm rank, %h the host and %p informer's process id
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_RECORDING)]
    #[arg(value_parser = OsStringValueParser::new().try_map(crate::output_name::expand))]
    output: PathBuf,
    /// Stop recording at this size, such as 500M; the command runs on
    #[arg(long, value_name = "SIZE", default_value = "4G", value_parser = parse_limit)]
    max_size: u64,
    #[command(flatten)]
    aim: Aim,
    /// The command and its arguments
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn parse_limit(text: &str) -> Result<u64> {
    let size = parse_size::parse_size(text).map_err(|error| anyhow!("{error}; give a size such as 500M or 2GiB"))?;
    anyhow::ensure!(size >= SMALLEST_LIMIT, "a recording needs at least {SMALLEST_LIMIT} bytes");
    Ok(size)
}

impl Recording {
    pub fn run(&self) -> Result<Run> {
        self.run_sparing(Inputs::default())
    }

    /// Also reserves the recording's name, which must not be that of one of the tool's inputs or the subject's.
    pub fn run_sparing(&self, inputs: Inputs) -> Result<Run> {
        let run = self.aim.run(&self.command)?;
        output::reserve(&self.output, Kind::Recording, &aim::inputs_of(&run.subject, inputs))?;
        output::fate_of_earlier(&self.output).into_iter().for_each(|fate| say(&fate));
        Ok(run)
    }

    pub fn destination(&self, options: Vec<String>, listener: Option<Listener>) -> Destination {
        Destination { path: self.output.clone(), size_limit: self.max_size, options, listener, last: None }
    }

    /// The path, as a shell would take it.
    pub fn name(&self) -> String {
        if output::is_dash(&self.output) {
            return "standard output".into();
        }
        command_line([&*self.output.to_string_lossy()], usize::MAX)
    }

    /// The command that reads this recording.
    pub fn reader(&self, verb: &str) -> String {
        if self.output == Path::new(DEFAULT_RECORDING) {
            format!("informer {verb}")
        } else if output::is_dash(&self.output) {
            format!("informer {verb} FILE")
        } else {
            format!("informer {verb} {}", self.name())
        }
    }
}

/// The records of a recording of stacks, gathered on their way, since it may go to a pipe or to /dev/null.
#[derive(Default)]
pub struct Gathered(Arc<Mutex<Contents>>);

impl Gathered {
    pub fn listener(&self) -> Listener {
        self.watching_listener(|_| {})
    }

    /// `watch` sees them after each chunk.
    pub fn watching_listener(&self, mut watch: impl FnMut(&mut Contents) + Send + 'static) -> Listener {
        let contents = self.0.clone();
        Box::new(move |chunk| {
            let mut contents = contents.lock().unwrap_or_else(PoisonError::into_inner);
            if let Err(flaw) = contents.add_records(chunk) {
                contents.flaw = Some(flaw);
            }
            watch(&mut contents);
        })
    }

    pub fn finish(self) -> Profile {
        let mut contents = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        contents.complete();
        Profile::of(contents)
    }
}

/// Says what the user must know of a run.
pub fn say_caveats(outcome: &Outcome) {
    let folder = std::env::current_dir().ok();
    let crashes = query::crash::tell(&outcome.crashes, folder.as_deref().and_then(Path::to_str));
    let notices = outcome.notices.iter().map(|notice| text::escape_message(notice));
    crashes.into_iter().chain(query::gaps::tell(&outcome.gaps)).chain(notices).for_each(|caveat| say(&caveat));
    aim::stops(outcome).into_iter().for_each(|stops| say(&stops));
    if let Some(reason) = &outcome.stored.stopped_early {
        say(&format!("Recording stopped before the command did: {reason}."));
    }
}

/// Ends as the subject did, or well if it runs on.
pub fn exit_as(exit: Option<Exit>) -> ExitCode {
    match exit {
        None => ExitCode::SUCCESS,
        Some(Exit::Code(code)) => ExitCode::from(code as u8),
        Some(Exit::Signal(number)) => supervise::die_by_signal(number),
    }
}
