//! `informer diff`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use query::diff::{Diff, Limit, Options, Threshold};
use recording::Unit;
use recording::filter::Pattern;

use crate::narrowing::Narrowing;
use crate::reading;
use crate::terminal::{Progress, page, palette, say};

/// 1 is for an error, as with every command that reads recordings.
const EXCEEDED: u8 = 2;

/// Rank what changed between two recordings, or between several runs of each side
#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier recording
    #[arg(required_unless_present = "old_runs", requires = "new", conflicts_with_all = ["old_runs", "new_runs"])]
    #[arg(value_parser = reading::recording_path())]
    old: Option<PathBuf>,
    /// The later recording
    #[arg(value_parser = reading::recording_path())]
    new: Option<PathBuf>,
    /// Several runs of the earlier build, from which the noise is estimated; five are good
    #[arg(long = "old", value_name = "RECORDING", num_args = 1.., requires = "new_runs")]
    #[arg(value_parser = reading::recording_path())]
    old_runs: Vec<PathBuf>,
    /// Several runs of the later build
    #[arg(long = "new", value_name = "RECORDING", num_args = 1.., requires = "old_runs")]
    #[arg(value_parser = reading::recording_path())]
    new_runs: Vec<PathBuf>,
    /// Exit with status 2 if a figure has grown by more than this, such as 10%, calls=0, wall=50ms or peak=1MB; it can
    /// be repeated
    #[arg(long = "threshold", value_name = "[FIGURE=]LIMIT", value_parser = parse_threshold)]
    thresholds: Vec<Threshold>,
    /// The one figure to rank by, as for export [default: the main ones for the recordings' tool]
    #[arg(short, long)]
    measure: Option<String>,
    /// Show only the functions or programs that match, and hold each of them to the thresholds
    #[arg(long = "function", value_name = "GLOB")]
    functions: Vec<Pattern>,
    /// Compare the processes of recordings of any tools
    #[arg(long)]
    processes: bool,
    /// The rows of each table
    #[arg(long, value_name = "ROWS", default_value_t = 15)]
    top: usize,
    /// Print one JSON object with every figure
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    narrowing: Narrowing,
}

fn parse_threshold(text: &str) -> Result<Threshold> {
    let (figure, limit) =
        text.split_once('=').map_or((None, text), |(figure, limit)| (Some(figure.trim().into()), limit));
    let limit = limit.trim().trim_start_matches('+');
    let percent = || limit.strip_suffix('%')?.trim().parse().ok().filter(|percent| (0.0..f64::MAX).contains(percent));
    let count = || Some(Limit::Amount(limit.parse().ok()?, Unit::Count));
    let time = || Some(Limit::Amount(text::parse_duration(limit).ok()?, Unit::Nanoseconds));
    let size = || {
        let bytes = parse_size::parse_size(limit).ok().filter(|_| limit.ends_with(char::is_alphabetic));
        Some(Limit::Amount(bytes?, Unit::Bytes))
    };
    let limit = percent().map(Limit::Percent).or_else(count).or_else(time).or_else(size);
    Ok(Threshold { figure, limit: limit.context("give a limit such as 10%, 50ms, 1MB or a count")? })
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { old, new, old_runs, new_runs, thresholds, measure, functions, processes, top, json, narrowing } =
        arguments;
    let [old, new] =
        [(old, old_runs), (new, new_runs)].map(|(one, runs)| one.into_iter().chain(runs).collect::<Vec<_>>());
    let progress = Progress::over(old.len() + new.len());
    let open = |paths| reading::open(paths, processes, &narrowing, &progress);
    let (mut old, mut new, options) = (open(&old)?, open(&new)?, Options { measure, functions, thresholds });
    let diff = Diff::of(&mut old, &mut new, &options)?;
    progress.clear();
    page(|out| {
        Ok(if json {
            report::json::diff::write(&diff, out)
        } else {
            report::diff::write(&diff, top, palette(&std::io::stdout()), out)
        }?)
    })?;
    diff.caveats.iter().chain(&diff.excesses).for_each(|message| say(message));
    if !diff.excesses.is_empty() {
        return Ok(ExitCode::from(EXCEEDED));
    }
    ensure!(diff.obstacles.is_empty(), "the thresholds cannot pass, since {}", diff.obstacles.join(",\n  and "));
    Ok(ExitCode::from(u8::from(old.is_damaged() || new.is_damaged())))
}
