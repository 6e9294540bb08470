//! `informer replay`

use std::process::ExitCode;

use anyhow::anyhow;
use recording::Tool;
use report::ReplayOptions;

use crate::reading::Reading;
use crate::terminal::{page, palette};

/// Print a trace as a call tree, with the program's output in place
#[derive(clap::Args)]
pub struct Arguments {
    /// Start each line with the seconds since the command started
    #[arg(long)]
    timestamps: bool,
    /// Show each of a row of like calls, and not one with a count
    #[arg(long)]
    no_fold: bool,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let options = ReplayOptions {
        timestamps: arguments.timestamps,
        unfolded: arguments.no_fold,
        palette: palette(&std::io::stdout()),
    };
    let replay = |file, out: &mut dyn std::io::Write| match report::replay(file, options, out) {
        Ok(contents) if contents.start.tool == Tool::Trace => Ok(contents),
        Ok(_) => Err(anyhow!("this recording is not a trace, so it has no calls\n  Read it with `informer report`.")),
        Err(report::Error::Recording(cause)) => Err(cause.into()),
        Err(report::Error::Output(cause)) => Err(cause.into()),
    };
    arguments.reading.show(|file| page(|out| replay(file, out)))
}
