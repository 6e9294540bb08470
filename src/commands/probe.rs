//! `informer probe`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use engine::session::Run;
use tools::probe::{self, Input, Output, Prepared, Sink, Style};

use super::check::{Routines, prepare, print_lines, unless_refused};
use crate::aim::{Aim, Overhead};
use crate::recorded::{exit_as, say_caveats};

/// Run verified routines whenever a program reaches the places that they name.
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
    /// Swap in the script or object whenever its file changes; maps that keep their name and shape carry on
    #[arg(long, conflicts_with = "script")]
    watch: bool,
    #[command(flatten)]
    overhead: Overhead,
    #[command(flatten)]
    aim: Aim,
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// The file of `-o`, which stays as it was until the run has begun.
struct OutputFile(output::Stream);

impl OutputFile {
    fn open(path: &Path, prepared: &Prepared, run: Option<&Run>) -> anyhow::Result<Self> {
        let mut inputs = output::Inputs::default().files("an input of the routines", prepared.inputs());
        if let Some(run) = run {
            inputs = crate::aim::inputs_of(&run.subject, inputs);
        }
        output::reserve(path, output::Kind::Text, &inputs)?;
        output::Stream::open(path).map(Self).with_context(|| format!("cannot write {path:?}"))
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Sink for OutputFile {
    fn start(&mut self) -> io::Result<()> {
        self.0.begin()
    }
}

pub fn run(mut arguments: Arguments) -> anyhow::Result<ExitCode> {
    let refused = ExitCode::from(super::OWN_FAILURE);
    let has_subject = !arguments.command.is_empty() || arguments.aim.attaches();
    let run = has_subject.then(|| arguments.aim.run(&arguments.command)).transpose()?;
    if arguments.list {
        let routines = &mut arguments.routines;
        if routines.script.is_none() && routines.words.first().is_none_or(|word| !Path::new(word).is_file()) {
            routines.script = Some(format!("{} {{}}", routines.words.pop().unwrap_or("tracepoint:*".into())));
        }
    }
    let mut options = arguments.routines.options(false)?;
    run.iter().try_for_each(|run| options.aim_at(&run.subject))?;
    if arguments.list {
        let Some(lines) = unless_refused(probe::list(&options, arguments.verbose))? else { return Ok(refused) };
        print_lines(lines)?;
        return Ok(ExitCode::SUCCESS);
    }
    let is_watchable = matches!(&options.input, Input::File(path) if path != Path::new("-")) && has_subject;
    ensure!(is_watchable || !arguments.watch, "--watch needs a script or an object in a file, and a program to probe");
    let Some(prepared) = prepare(&options)? else { return Ok(refused) };

    let to: Box<dyn Sink> = match &arguments.output {
        Some(path) => Box::new(OutputFile::open(path, &prepared, run.as_ref())?),
        None => Box::new(io::stdout()),
    };
    let output = Output {
        to,
        style: if let Format::Json = arguments.format { Style::Json } else { Style::Text },
        quiet: arguments.quiet,
    };
    let Some(run) = run else { return Ok(probe::run_alone(prepared, output)?.into()) };
    let run = Run { max_overhead: arguments.overhead.max_overhead, ..run };
    let outcome = probe::run(prepared, arguments.watch.then_some(options), &run, output);
    // The status depends on why the command could not be started.
    let outcome = outcome.map_err(|error| {
        if let probe::Error::Session(cause) = error { cause.into() } else { anyhow::Error::from(error) }
    })?;
    say_caveats(&outcome);
    Ok(exit_as(outcome.exit))
}
