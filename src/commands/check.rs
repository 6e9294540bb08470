//! `informer check`, and the options that it shares with `probe`.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use text::{Palette, Table, escape, escape_message};
use tools::probe::{Error, Input, NameFilter, Options, Prepared, Warnings};

use crate::terminal::{palette, say};

/// Verify routines and give their worst-case times, without running anything.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    routines: Routines,
    /// Values for the script's getopt()
    #[arg(last = true, value_name = "--NAME[=VALUE]")]
    parameters: Vec<OsString>,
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
    /// Look for headers in this folder
    #[arg(short = 'I', value_name = "DIR")]
    header_folders: Vec<PathBuf>,
    /// Read this header before the script
    #[arg(long, value_name = "FILE")]
    include: Vec<String>,
    /// Keep only the probes whose names match, besides begin and end
    #[arg(long, value_name = "REGEX")]
    probe_filter: Option<NameFilter>,
    /// Look for separate debug files here; a relative folder may also count from the probed file
    #[arg(long, visible_alias = "debug-dir", value_name = "DIR[:DIR]", value_delimiter = ':')]
    debuginfo: Vec<PathBuf>,
    /// Also warn of each read of a key that a map does not have
    #[arg(short = 'k', long, conflicts_with = "no_warnings")]
    warnings: bool,
    /// Give no warnings; gaps in the figures are still told
    #[arg(long)]
    no_warnings: bool,
    /// Let the script run commands with system(), which could change the program
    #[arg(long = "unsafe")]
    is_unsafe: bool,
    /// Take the script's `test` probes, in place of all but begin and end
    #[arg(long)]
    pub test: bool,
    /// A script or an object (native or eBPF), unless -e is given, and then the script's $1, $2 and so on
    #[arg(value_name = "FILE | PARAMETER", allow_negative_numbers = true)]
    pub words: Vec<String>,
}

/// Takes the words up to the next `--` off the front, and drops that.
pub fn split_parameters(words: &mut Vec<OsString>) -> Vec<OsString> {
    let end = words.iter().position(|word| word == "--");
    let rest = words.split_off(end.map_or(words.len(), |end| end + 1));
    std::mem::replace(words, rest).into_iter().filter(|word| word != "--").collect()
}

impl Routines {
    /// Each is `--NAME[=VALUE]`, or else the next of `$1`, `$2` and so on.
    pub fn add_parameters(&mut self, parameters: Vec<OsString>) -> anyhow::Result<()> {
        for word in parameters {
            let word = word.into_string().map_err(|word| anyhow!("the parameter {word:?} is not UTF-8"))?;
            match word.strip_prefix("--") {
                Some(named) => self.getopt.push(named.into()),
                None => self.words.push(word),
            }
        }
        Ok(())
    }

    pub fn options(mut self, only_checking: bool) -> anyhow::Result<Options> {
        let file = || (!self.words.is_empty()).then(|| Input::File(self.words.remove(0).into()));
        let input = self.script.map(Input::Script).or_else(file);
        Ok(Options {
            input: input.context("no routine is given\n  Name a script or an object, or write a script after -e.")?,
            policy: self.policy,
            positional: self.words,
            named: self.getopt,
            header_folders: self.header_folders,
            includes: self.include,
            filter: self.probe_filter,
            // bpftrace's `+` asks for a check of the checksum, which is always made.
            debug_folders: self
                .debuginfo
                .iter()
                .map(|it| it.to_string_lossy().trim_start_matches('+').into())
                .collect(),
            warnings: match (self.no_warnings, self.warnings) {
                (true, _) => Warnings::None,
                (_, true) => Warnings::All,
                _ => Warnings::Usual,
            },
            only_checking,
            is_unsafe: self.is_unsafe,
            runs_tests: self.test,
            colour: match std::env::var("BPFTRACE_COLOR").as_deref() {
                Ok("always") => true,
                Ok("never") => false,
                _ => palette(&std::io::stderr()).colour,
            },
            ..Options::default()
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

/// The compiler's warnings are left to the run, if there is to be one.
pub fn prepare(options: &Options, is_to_run: bool) -> anyhow::Result<Option<Prepared>> {
    let prepared = unless_refused(Prepared::new(options))?;
    for warning in prepared.iter().flat_map(|prepared| prepared.warnings(!is_to_run)) {
        writeln!(std::io::stderr(), "{warning}")?;
    }
    prepared.iter().flat_map(|prepared| &prepared.notices).for_each(|notice| say(&escape_message(notice)));
    Ok(prepared)
}

/// A closed pipe ends the list quietly.
pub fn print_lines(lines: impl IntoIterator<Item = String>) -> std::io::Result<()> {
    let written = std::io::stdout().write_all(lines.into_iter().map(|line| line + "\n").collect::<String>().as_bytes());
    written.or_else(|error| if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

pub fn run(Arguments { mut routines, parameters }: Arguments) -> anyhow::Result<ExitCode> {
    routines.add_parameters(parameters)?;
    let Some(prepared) = prepare(&routines.options(true)?, false)? else {
        return Ok(ExitCode::FAILURE);
    };

    let table = Table::new([12], Palette::default());
    let times = prepared.times().into_iter().map(|(probe, time)| table.line([time.to_string()], escape(&probe)));
    print_lines(["accepted".into(), table.line(["worst case"], "probe")].into_iter().chain(times))?;
    Ok(ExitCode::SUCCESS)
}
