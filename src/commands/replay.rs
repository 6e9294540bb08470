//! `informer replay`

use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use query::outline::jump::Jump;
use recording::Source;
use recording::filter::Pattern;
use report::replay;

use crate::reading::{self, Reading};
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
    /// Show only the slowest call of the functions that match, under the calls that led to it
    #[arg(long, value_name = "GLOB")]
    slowest: Option<Pattern>,
    /// Show only the calls around each line of output that matches this regular expression
    #[arg(long, value_name = "REGEX", conflicts_with = "slowest")]
    around: Option<String>,
    /// How many lines of the tree to show before and after each match
    #[arg(short = 'C', long, value_name = "LINES", default_value_t = 10, requires = "around")]
    context: usize,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let options = replay::Options {
        timestamps: arguments.timestamps,
        unfolded: arguments.no_fold,
        palette: palette(&std::io::stdout()),
    };
    let around = arguments.around.map(|expression| {
        Jump::around(&expression, arguments.context).map_err(|error| {
            anyhow!("--around {expression:?} is no regular expression: {error}\n  Write .* for any text, and \\ before a ( or a [.")
        })
    });
    let jump = around.transpose()?.or(arguments.slowest.map(|pattern| Jump::Slowest(pattern.into())));
    let replay = |file, out: &mut dyn std::io::Write| {
        let contents = replay::write(file, jump.as_ref(), options, out).map_err(reading::plain)?;
        ensure!(
            contents.source() == Source::Calls,
            "this recording is not a trace, so it has no calls\n  Read it with `informer report`."
        );
        Ok(contents)
    };
    arguments.reading.show(|file| page(|out| replay(file, out)))
}
