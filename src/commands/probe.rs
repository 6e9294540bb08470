//! `informer probe`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use observe::probe::{self, Output, Style};

use super::check::{Routines, prepare, print_lines, unless_refused};
use crate::recorded::{exit_as, say_caveats};

/// Runs verified routines whenever a program reaches the places that they name.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    routines: Routines,
    /// Where the routines' text goes, in place of standard output
    #[arg(short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[arg(short, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Leave out the line that counts the probes
    #[arg(short)]
    quiet: bool,
    /// List the probes that match a pattern, or those of a script, and run nothing
    #[arg(short)]
    list: bool,
    /// With -l, show the arguments of each probe
    #[arg(short)]
    verbose: bool,
    /// Wait for every descendant of the command
    #[arg(long)]
    wait: bool,
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(mut arguments: Arguments) -> anyhow::Result<ExitCode> {
    let (program, refused) = (arguments.command.first().map(PathBuf::from), ExitCode::from(crate::OWN_FAILURE));
    if arguments.list {
        let routines = &mut arguments.routines;
        if routines.script.is_none() && routines.words.first().is_none_or(|word| !Path::new(word).is_file()) {
            routines.script = Some(format!("{} {{}}", routines.words.pop().unwrap_or("tracepoint:*".into())));
        }
        let Some(lines) = unless_refused(probe::list(&arguments.routines.options(program, false)?, arguments.verbose))?
        else {
            return Ok(refused);
        };
        print_lines(lines)?;
        return Ok(ExitCode::SUCCESS);
    }
    let Some(prepared) = prepare(&arguments.routines.options(program, false)?)? else { return Ok(refused) };

    let to: Box<dyn Write + Send> = match &arguments.output {
        Some(path) => Box::new(File::create(path).with_context(|| format!("cannot write {path:?}"))?),
        None => Box::new(std::io::stdout()),
    };
    let output = Output {
        to,
        style: if let Format::Json = arguments.format { Style::Json } else { Style::Text },
        quiet: arguments.quiet,
    };
    if arguments.command.is_empty() {
        return Ok(probe::run_alone(&prepared, output)?.into());
    }
    let outcome = probe::run(&prepared, &observe::Run { command: arguments.command, wait: arguments.wait }, output);
    // The status depends on why the command could not be started.
    let outcome = outcome.map_err(|error| {
        if let probe::Error::Session(cause) = error { cause.into() } else { anyhow::Error::from(error) }
    })?;
    say_caveats(&outcome);
    Ok(exit_as(outcome.exit))
}
