//! `informer check`, and the options that it shares with `probe`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use text::{Palette, Table, escape, escape_message};
use tools::probe::{Error, Input, Options, Prepared};

use crate::terminal::{palette, say};

/// Verify routines and give their worst-case times, without running anything.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    routines: Routines,
}

#[derive(clap::Args)]
pub struct Routines {
    /// The script itself, in bpftrace's language
    #[arg(short = 'e', value_name = "SCRIPT", allow_hyphen_values = true)]
    pub script: Option<String>,
    /// Budgets, forbidden functions and private data, in TOML
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// A value for the script's getopt()
    #[arg(long, value_name = "NAME[=VALUE]")]
    getopt: Vec<String>,
    /// A script or an eBPF object, unless -e is given, and then the script's $1, $2 and so on
    #[arg(value_name = "FILE | PARAMETER", allow_negative_numbers = true)]
    pub words: Vec<String>,
}

impl Routines {
    pub fn options(mut self, only_checking: bool) -> anyhow::Result<Options> {
        let file = || (!self.words.is_empty()).then(|| Input::File(self.words.remove(0).into()));
        let input = self.script.map(Input::Script).or_else(file);
        Ok(Options {
            input: input.context("no routine is given\n  Name a script or an object, or write a script after -e.")?,
            policy: self.policy,
            positional: self.words,
            named: self.getopt,
            program: Default::default(),
            process: None,
            only_checking,
            colour: palette(&std::io::stderr()).colour,
        })
    }
}

/// Prints a refusal as it is, since it has a heading of its own.
pub fn unless_refused<T>(outcome: Result<T, Error>) -> anyhow::Result<Option<T>> {
    match outcome {
        Err(Error::Refused(diagnostic)) => Ok(writeln!(std::io::stderr(), "{diagnostic}").map(|()| None)?),
        outcome => Ok(Some(outcome?)),
    }
}

pub fn prepare(options: &Options) -> anyhow::Result<Option<Prepared>> {
    let prepared = unless_refused(Prepared::new(options))?;
    prepared.iter().flat_map(|prepared| &prepared.notices).for_each(|notice| say(&escape_message(notice)));
    Ok(prepared)
}

/// A closed pipe ends the list quietly.
pub fn print_lines(lines: impl IntoIterator<Item = String>) -> std::io::Result<()> {
    let written = std::io::stdout().write_all(lines.into_iter().map(|line| line + "\n").collect::<String>().as_bytes());
    written.or_else(|error| if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Some(prepared) = prepare(&arguments.routines.options(true)?)? else {
        return Ok(ExitCode::FAILURE);
    };

    let table = Table::new([12], Palette::default());
    let times = prepared.times().into_iter().map(|(probe, time)| table.line([time.to_string()], escape(&probe)));
    print_lines(["accepted".into(), table.line(["worst case"], "probe")].into_iter().chain(times))?;
    Ok(ExitCode::SUCCESS)
}
