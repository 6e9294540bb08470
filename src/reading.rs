//! What the commands that read a recording have in common.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::builder::{PathBufValueParser, TypedValueParser};
use query::Contents;
use query::merge::{Input, Recordings};

use crate::narrowing::{self, Narrowing};
use crate::recorded::DEFAULT_RECORDING;
use crate::terminal::{Progress, Watched, say};

#[derive(clap::Args)]
pub struct Reading {
    /// The recording to read, or - for standard input
    #[arg(default_value = DEFAULT_RECORDING, value_parser = recording_path())]
    recording: PathBuf,
    #[command(flatten)]
    narrowing: Narrowing,
}

/// Takes `-` for standard input.
pub fn recording_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(|path| if output::is_dash(&path) { recording::STANDARD_INPUT.into() } else { path })
}

impl Reading {
    /// The view may seek, even in what came from a pipe.
    pub fn show(&self, view: impl FnOnce(Watched) -> Result<Option<Contents>>) -> Result<ExitCode> {
        let file = self.narrowing.open(&self.recording)?;
        show_open(&self.recording, narrowing::seekable(&self.recording, file)?, view)
    }
}

/// Runs `view`, and then says what is wrong with the recording.
pub fn show(
    path: &Path,
    narrowing: &Narrowing,
    view: impl FnOnce(Watched) -> Result<Option<Contents>>,
) -> Result<ExitCode> {
    show_open(path, narrowing.open(path)?, view)
}

fn show_open(path: &Path, file: File, view: impl FnOnce(Watched) -> Result<Option<Contents>>) -> Result<ExitCode> {
    let file = Progress::over(1).watch(file);
    let contents = view(file).map_err(|error| match error.downcast::<recording::Error>() {
        Ok(cause) => anyhow!("cannot read {path:?}: {cause}"),
        Err(other) => other,
    })?;
    Ok(contents.as_ref().map_or(ExitCode::SUCCESS, |it| conclude(&it.caveats(), it.is_damaged())))
}

/// For `export`, `diff`, and `report` of several recordings.
pub fn open<'a>(
    paths: &[PathBuf],
    only_processes: bool,
    narrowing: &'a Narrowing,
    progress: &'a Progress,
) -> Result<Recordings<'a>> {
    let opener = Box::new(|path: &_, file| match narrowing.apply(path, file) {
        Ok(file) => Ok(Box::new(progress.watch(file)) as Box<dyn Input>),
        Err(error) => Err(format!("{error:#}")),
    });
    Ok(Recordings::open(paths, only_processes, opener)?)
}

/// A failure to write stays an `io::Error`, by which a closed pipe is known, and one to read a `recording::Error`.
pub fn plain(error: query::Error) -> anyhow::Error {
    match error {
        query::Error::Output(cause) => cause.into(),
        query::Error::Recording(cause) => cause.into(),
        refusal => refusal.into(),
    }
}

/// Says what limits the figures. A cut recording is no error, but a damaged one is.
pub fn conclude(caveats: &[String], is_damaged: bool) -> ExitCode {
    caveats.iter().for_each(|caveat| say(caveat));
    ExitCode::from(u8::from(is_damaged))
}
