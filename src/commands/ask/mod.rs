//! `informer ask`: scripts for the common questions, which are built in.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::builder::PossibleValuesParser;
use tools::probe::{Input, Lifetime, Options, Output, Warnings};

use super::check::{prepare, print_lines};
use super::probe::{Destination, follow};
use crate::aim::{Aim, parse_duration};

/// Each script's first line is its question.
const SCRIPTS: [(&str, &str); 7] = [
    ("latency", include_str!("latency.bt")),
    ("slow", include_str!("slow.bt")),
    ("locks", include_str!("locks.bt")),
    ("io", include_str!("io.bt")),
    ("syscalls", include_str!("syscalls.bt")),
    ("errors", include_str!("errors.bt")),
    ("exceptions", include_str!("exceptions.bt")),
];
/// What follows each script.
const MACROS: &str = include_str!("macros.bt");

/// Answer a common question about a program, such as which locks it waits for. With no question, list them.
#[derive(clap::Args)]
pub struct Arguments {
    /// What to find out
    #[arg(value_parser = PossibleValuesParser::new(SCRIPTS.map(|(name, _)| name)))]
    question: Option<String>,
    /// For latency and slow: a function's name, or a pattern with * and ?
    function: Option<String>,
    /// The program or library that has the function, if it is not the command or a library that it links
    #[arg(long = "in", value_name = "FILE", requires = "function")]
    file: Option<String>,
    /// For slow: print the calls that take longer than this [default: 1ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    over: Option<Duration>,
    /// The most rows to print [default: 20]
    #[arg(long, value_name = "N")]
    top: Option<u32>,
    /// Print the question's script, which `informer probe` can run, and run nothing
    #[arg(long, requires = "question")]
    source: bool,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    aim: Aim,
    /// The command and its arguments
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn takes_function(script: &str) -> bool {
    script.contains("$2")
}

fn takes_option(script: &str, name: &str) -> bool {
    script.contains(&format!("getopt(\"{name}\""))
}

fn list() -> Vec<String> {
    let line = |(name, script): (&str, &str)| {
        let usage = format!("{name}{}", if takes_function(script) { " FUNCTION" } else { "" });
        format!("{usage:18}{}", script.lines().next().unwrap_or_default().trim_start_matches("// "))
    };
    let hint = "\nRun one like this: informer ask latency malloc -- ./program";
    SCRIPTS.into_iter().map(line).chain([hint.into()]).collect()
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Some((name, script)) = SCRIPTS.into_iter().find(|(name, _)| Some(*name) == arguments.question.as_deref())
    else {
        ensure!(
            arguments.command.is_empty() && !arguments.aim.attaches(),
            "no question is given\n  `informer ask` lists them."
        );
        print_lines(list())?;
        return Ok(ExitCode::SUCCESS);
    };
    let text = [script, MACROS].concat();
    if arguments.source {
        print_lines(text.lines().map(Into::into))?;
        return Ok(ExitCode::SUCCESS);
    }

    let positional = match arguments.function {
        Some(word) if !takes_function(script) => {
            bail!("`{name}` takes no function, and is given {word:?}\n  Put the command after `--`.")
        }
        None if !takes_function(script) => Vec::new(),
        function => {
            let function = function.with_context(|| format!("`{name}` needs a function\n  Name it before `--`."))?;
            vec![arguments.file.unwrap_or("*".into()), function]
        }
    };
    let mut named = Vec::from_iter(arguments.destination.is_json().then(|| "data".to_owned()));
    for (option, value) in
        [("over", arguments.over.map(|time| time.as_nanos())), ("top", arguments.top.map(Into::into))]
    {
        ensure!(value.is_none() || takes_option(script, option), "`{name}` takes no --{option}\n  Leave it out.");
        named.extend(value.map(|value| format!("{option}={value}")));
    }
    // Those scripts name several libraries, of which a program loads one at most.
    let warnings = if positional.is_empty() { Warnings::None } else { Warnings::Usual };
    let mut options = Options { input: Input::BuiltIn(name, text), positional, named, warnings, ..Options::default() };
    let run = arguments.aim.run(&arguments.command)?;
    options.aim_at(&run.subject)?;
    let Some(prepared) = prepare(&options, true)? else { return Ok(ExitCode::from(super::OWN_FAILURE)) };
    let output = Output { minds_only_shown_stacks: true, ..arguments.destination.open(&prepared, Some(&run), true)? };
    follow(prepared, None, &run, Lifetime::Own, output)
}
