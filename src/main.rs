//! The command line: arguments, messages and the exit status.

mod aim;
mod commands;
mod debug_log;
mod narrowing;
mod output_name;
mod reading;
mod recorded;
mod terminal;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use engine::session::Error;
use supervise::{AttachError, LaunchError};

/// Measures any Linux program from the inside, with no rebuild and no root.
#[derive(Parser)]
#[command(version)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Trace(commands::trace::Arguments),
    Profile(commands::profile::Arguments),
    Replay(commands::replay::Arguments),
    Report(commands::report::Arguments),
    Time(commands::time::Arguments),
    Heap(commands::heap::Arguments),
    Ask(commands::ask::Arguments),
    Probe(commands::probe::Arguments),
    Check(commands::check::Arguments),
    Export(commands::export::Arguments),
    Diff(commands::diff::Arguments),
    Symbolize(commands::symbolize::Arguments),
    Gotcha(commands::gotcha::Arguments),
    Completions(commands::manual::Completions),
    Man(commands::manual::Pages),
}

const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Under the name `bpftrace`, as through a link, informer is `informer probe`.
fn words() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    let stands_in = words.first().is_some_and(|program| Path::new(program).ends_with("bpftrace"));
    if stands_in && words.get(1).is_none_or(|word| word != "probe") {
        words.insert(1, "probe".into());
    }
    words
}

fn main() -> ExitCode {
    debug_log::start();
    // As with `env`, a command that runs a target leaves the low statuses to that target.
    let commands = CommandLine::command();
    let words = words();
    let asked = words.get(1).and_then(|word| commands.find_subcommand(word));
    let runs_a_target = asked.is_some_and(|command| command.get_arguments().any(|it| it.get_id() == "pids"));
    let failure = if runs_a_target { commands::OWN_FAILURE } else { 1 };
    if !runs_a_target && let Err(error) = output::fail_at_size_limit() {
        terminal::say(&format!("cannot set up: {error}"));
        return ExitCode::from(failure);
    }
    let command = match commands.try_get_matches_from(words).and_then(|matches| CommandLine::from_arg_matches(&matches))
    {
        Ok(line) => line.command,
        Err(error) => {
            _ = error.print();
            return ExitCode::from(if error.use_stderr() { failure } else { 0 });
        }
    };
    let result = match command {
        Command::Trace(arguments) => commands::trace::run(arguments),
        Command::Profile(arguments) => commands::profile::run(arguments),
        Command::Replay(arguments) => commands::replay::run(arguments),
        Command::Report(arguments) => commands::report::run(arguments),
        Command::Time(arguments) => commands::time::run(arguments),
        Command::Heap(arguments) => commands::heap::run(arguments),
        Command::Ask(arguments) => commands::ask::run(arguments),
        Command::Probe(arguments) => commands::probe::run(arguments),
        Command::Check(arguments) => commands::check::run(arguments),
        Command::Export(arguments) => commands::export::run(arguments),
        Command::Diff(arguments) => commands::diff::run(arguments),
        Command::Symbolize(arguments) => commands::symbolize::run(arguments),
        Command::Gotcha(arguments) => commands::gotcha::run(arguments),
        Command::Completions(arguments) => commands::manual::completions(arguments, CommandLine::command()),
        Command::Man(arguments) => commands::manual::pages(arguments, CommandLine::command()),
    };
    result.unwrap_or_else(|error| {
        let (status, remedy) = match error.downcast_ref() {
            Some(Error::Launch(LaunchError::NotFound { .. })) => (NOT_FOUND, ""),
            Some(Error::Launch(LaunchError::CannotRun { .. })) => (CANNOT_RUN, ""),
            Some(Error::Attach(AttachError::Sandboxed(_) | AttachError::Unpatchable { .. })) => {
                (failure, "\n  `informer profile -p` and `informer time -p` inject nothing, and work on any program.")
            }
            _ => (failure, ""),
        };
        terminal::say(&format!("{error:#}{remedy}"));
        ExitCode::from(status)
    })
}
