//! `informer probe`, which takes bpftrace's command line.

mod foreign;
mod sinks;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use engine::session::Run;
use text::escape;
use tools::probe::{self, Input, Lifetime, Options, Output, Sink, Style};

use self::foreign::ForeignOptions;
use self::sinks::{Blocks, OutputFile};
use super::check::{Routines, prepare, print_lines, split_parameters, unless_refused};
use crate::aim::{Aim, Overhead};
use crate::recorded::{exit_as, say_caveats};
use crate::terminal::say;

const PROBES: &str =
    "uprobe uretprobe usdt tracepoint:syscalls tracepoint:raw_syscalls watchpoint profile interval begin end self test";

/// Run verified routines whenever a program reaches the places that they name.
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    #[command(flatten)]
    routines: Routines,
    /// Run this command, and end it with SIGTERM if the script ends first; the status is then the script's
    #[arg(short, long, value_name = "COMMAND", conflicts_with_all = ["pids", "name"])]
    cmd: Option<OsString>,
    #[command(flatten)]
    destination: Destination,
    /// When the text is written: at once, or when a block is full
    #[arg(short = 'B', value_name = "MODE", value_enum, default_value_t = Buffering::Line)]
    buffering: Buffering,
    /// Leave out the line that counts the probes
    #[arg(short, long)]
    quiet: bool,
    /// List the probes that match a pattern, or those of a script, and run nothing
    #[arg(short, long)]
    list: bool,
    /// Tell each probe's worst-case time; with -l, show its arguments
    #[arg(short, long)]
    verbose: bool,
    /// Find the probes and verify the routines, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Swap in the script or object whenever its file changes; maps that keep their name and shape carry on
    #[arg(long, conflicts_with = "script")]
    watch: bool,
    /// Print the C header for native routines
    #[arg(long)]
    header: bool,
    /// Print the version and the kinds of probe
    #[arg(long)]
    info: bool,
    /// Print the version
    #[arg(short = 'V', long)]
    version: bool,
    #[command(flatten)]
    foreign: ForeignOptions,
    #[command(flatten)]
    overhead: Overhead,
    #[command(flatten)]
    aim: Aim,
    /// The command. Before it may come --NAME=VALUE for the script's getopt(), and then another `--`
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Destination {
    /// Where the routines' text goes, in place of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Text, or a JSON object on each line
    #[arg(short, value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Buffering {
    None,
    Line,
    Full,
}

impl Destination {
    pub fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    pub fn open(&self, prepared: &probe::Prepared, run: Option<&Run>, quiet: bool) -> anyhow::Result<Output> {
        let to: Box<dyn Sink> = match &self.output {
            Some(path) => Box::new(OutputFile::open(path, prepared.inputs(), run)?),
            None => Box::new(io::stdout()),
        };
        let style = if self.is_json() { Style::Json } else { Style::Text };
        Ok(Output { to, style, quiet, minds_only_shown_stacks: false })
    }

    /// For `-l`.
    fn print(&self, lines: Vec<String>, input: &Input, run: Option<&Run>) -> anyhow::Result<()> {
        let Some(path) = &self.output else { return Ok(print_lines(lines)?) };
        let script = if let Input::File(script) = input { Some(script.as_path()) } else { None };
        let mut file = OutputFile::open(path, script.into_iter(), run)?;
        let text: String = lines.into_iter().map(|line| line + "\n").collect();
        let written = file.start().and_then(|()| file.write_all(text.as_bytes())).and_then(|()| file.flush());
        written.with_context(|| format!("cannot write {path:?}"))
    }
}

impl Arguments {
    /// Gives the script its parameters from after `--`, and returns the command.
    fn take_command(&mut self) -> anyhow::Result<Vec<OsString>> {
        let is_named = |word: &OsString| word.as_bytes().starts_with(b"--");
        // No program's name starts so, and with -c or -p no command can follow.
        let has_parameters = self.cmd.is_some()
            || self.command.first().is_some_and(is_named)
            || (self.aim.attaches() && self.command.iter().any(is_named));
        let mut command = std::mem::take(&mut self.command);
        if has_parameters {
            self.routines.add_parameters(split_parameters(&mut command))?;
        }
        let Some(line) = &self.cmd else { return Ok(command) };
        ensure!(command.is_empty(), "give the command with -c or after `--`, not both");
        let words = shlex::bytes::split(line.as_bytes()).filter(|words| !words.is_empty());
        let words = words.context("the command of -c is empty, or has a quote that never ends")?;
        Ok(words.into_iter().map(OsString::from_vec).collect())
    }

    /// What `-l` is given, unless that is a script.
    fn take_pattern(&mut self) -> Option<String> {
        let Routines { script, words, .. } = &mut self.routines;
        let is_file = |word: &String| word == "-" || word.ends_with(".bt") || Path::new(word).is_file();
        (self.list && script.is_none() && !words.first().is_some_and(is_file)).then(|| {
            *script = Some(String::new());
            if words.is_empty() { "*".into() } else { std::mem::take(words).join(",") }
        })
    }
}

pub fn run(mut arguments: Arguments) -> anyhow::Result<ExitCode> {
    arguments.foreign.refuse()?;
    arguments.routines.test |= arguments.foreign.asks_for_tests();
    if arguments.header {
        print_lines(probe::HEADER.lines().map(Into::into))?;
        return Ok(ExitCode::SUCCESS);
    } else if arguments.version || arguments.info {
        let kinds = PROBES.split(' ').filter(|_| arguments.info).map(|kind| format!("  {kind}: yes"));
        print_lines([format!("informer {}", env!("CARGO_PKG_VERSION"))].into_iter().chain(kinds))?;
        return Ok(ExitCode::SUCCESS);
    }
    let refused = ExitCode::from(super::OWN_FAILURE);
    let (command, pattern) = (arguments.take_command()?, arguments.take_pattern());
    let run = (!command.is_empty() || arguments.aim.attaches()).then(|| arguments.aim.run(&command)).transpose()?;
    let mut options = arguments.routines.options(false)?;
    run.iter().try_for_each(|run| options.aim_at(&run.subject))?;
    if arguments.list {
        let lines = match pattern {
            Some(pattern) => probe::list_matches(&pattern, &options, arguments.verbose),
            None => probe::list(&options, arguments.verbose),
        };
        let Some(lines) = unless_refused(lines)? else { return Ok(refused) };
        arguments.destination.print(lines, &options.input, run.as_ref())?;
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(run.is_none() || !options.runs_tests, "--test probes no program\n  Leave out the command, or -p.");
    let is_watchable = matches!(&options.input, Input::File(path) if path != Path::new("-")) && run.is_some();
    ensure!(is_watchable || !arguments.watch, "--watch needs a script or an object in a file, and a program to probe");
    let Some(prepared) = prepare(&options, !arguments.dry_run)? else { return Ok(refused) };
    prepared.caveat().iter().filter(|_| !arguments.quiet).for_each(|caveat| say(caveat));
    if arguments.verbose {
        prepared.times().iter().for_each(|(probe, time)| say(&format!("{} takes at most {time}.", escape(probe))));
    }
    if arguments.dry_run {
        return Ok(ExitCode::SUCCESS);
    }

    let mut output = arguments.destination.open(&prepared, run.as_ref(), arguments.quiet || options.runs_tests)?;
    if arguments.buffering == Buffering::Full {
        output.to = Box::new(Blocks::new(output.to));
    }
    let Some(run) = run else { return Ok(probe::run_alone(prepared, output)?.into()) };
    let run = Run { max_overhead: arguments.overhead.max_overhead, ..run };
    let lifetime = if arguments.cmd.is_some() { Lifetime::OfScript } else { Lifetime::Own };
    follow(prepared, arguments.watch.then_some(options), &run, lifetime, output)
}

/// Runs the routines in the subject, and gives informer's status.
pub fn follow(
    prepared: probe::Prepared,
    watched: Option<Options>,
    run: &Run,
    lifetime: Lifetime,
    output: Output,
) -> anyhow::Result<ExitCode> {
    // The status depends on why the command could not be started.
    let (outcome, status) = probe::run(prepared, watched, run, lifetime, output).map_err(|error| {
        if let probe::Error::Session(cause) = error { cause.into() } else { anyhow::Error::from(error) }
    })?;
    say_caveats(&outcome);
    let is_the_scripts = lifetime == Lifetime::OfScript || (run.is_attached() && status != 0);
    Ok(if is_the_scripts { status.into() } else { exit_as(outcome.exit) })
}
