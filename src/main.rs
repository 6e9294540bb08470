//! The command line: arguments, messages and the exit status.

mod commands;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Measures any Linux program from the inside, with no rebuild and no root.
#[derive(Parser)]
#[command(version)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Probe(commands::probe::Arguments),
    Check(commands::check::Arguments),
    Gotcha(commands::gotcha::Arguments),
}

/// As with `env`, a command that runs a target keeps the low statuses for that target.
const OWN_FAILURE: u8 = 125;

fn main() -> ExitCode {
    let (result, failure) = match CommandLine::parse().command {
        Command::Probe(arguments) => (commands::probe::run(arguments), OWN_FAILURE),
        Command::Check(arguments) => (commands::check::run(arguments), 1),
        Command::Gotcha(arguments) => (commands::gotcha::run(arguments), 1),
    };
    result.unwrap_or_else(|error| {
        eprintln!("informer: {error:#}");
        ExitCode::from(failure)
    })
}
