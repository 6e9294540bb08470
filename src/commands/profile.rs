//! `informer profile`

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use report::stacks::{self, View};
use text::{Wildcard, counted, size};
use tools::profile::Options;

use crate::aim;
use crate::recorded::{Gathered, Recording, exit_as, say_caveats};
use crate::terminal::{palette, say};

/// Sample where a program's time goes, on a CPU and waiting
#[derive(clap::Args)]
pub struct Arguments {
    /// Samples a second of each running thread
    #[arg(long, value_name = "HZ", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=20_000))]
    rate: u32,
    /// Also count every function's calls exactly, which puts code into the program
    #[arg(long)]
    counts: bool,
    /// Count calls in the modules whose name or path matches [default: all but the C and C++ runtime libraries]
    #[arg(long = "module", value_name = "GLOB", requires = "counts")]
    #[arg(value_parser = |text: &str| anyhow::Ok(Wildcard::shell(text)))]
    modules: Vec<Wildcard>,
    /// Look for separate debug files here, as in /usr/lib/debug
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_folders: Vec<PathBuf>,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    recording: Recording,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { rate, counts, modules, debug_folders, quiet, recording } = arguments;
    let gathered = Gathered::default();
    let destination = recording.destination(aim::spelled("--module", &modules), (!quiet).then(|| gathered.listener()));
    let options = Options { rate, counted_modules: counts.then_some(modules), debug_folders };
    let outcome = tools::profile::record(&recording.run()?, destination, options)?;
    say_caveats(&outcome);
    if !quiet {
        let (profile, palette, mut summary) = (gathered.finish(), palette(&io::stderr()), Vec::new());
        let measure = &profile.contents.start.measures.list[0];
        let options = stacks::Options { measure, with_callees: false, rows: None, palette };
        stacks::write(&profile, &[View::Summary], options, &mut summary)?;
        say(&format!(
            "{}  {}; {}. Wrote {} to {}.\n  Next: `{}` for the tables, or `{}` for a flame graph.",
            String::from_utf8_lossy(&summary),
            counted(outcome.processes, "process"),
            aim::ending(&outcome),
            size(outcome.stored.size),
            recording.name(),
            recording.reader("report"),
            recording.reader("export --to html"),
        ));
    }
    Ok(exit_as(outcome.exit))
}
