//! What the commands that read a recording have in common.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use report::Contents;

use crate::narrowing::Narrowing;
use crate::recorded::DEFAULT_RECORDING;
use crate::terminal::{Progress, Watched, say};

#[derive(clap::Args)]
pub struct Reading {
    /// The recording to read
    #[arg(default_value = DEFAULT_RECORDING)]
    recording: PathBuf,
    #[command(flatten)]
    narrowing: Narrowing,
}

impl Reading {
    pub fn show(&self, view: impl FnOnce(Watched) -> Result<Option<Contents>>) -> Result<ExitCode> {
        show(&self.recording, &self.narrowing, view)
    }
}

/// Runs `view`, and then says what is wrong with the recording.
pub fn show(
    path: &Path,
    narrowing: &Narrowing,
    view: impl FnOnce(Watched) -> Result<Option<Contents>>,
) -> Result<ExitCode> {
    let file = Progress::over(1).watch(narrowing.open(path)?);
    let contents = view(file).map_err(|error| match error.downcast::<recording::Error>() {
        Ok(cause) => anyhow!("cannot read {path:?}: {cause}"),
        Err(other) => other,
    })?;
    Ok(contents.as_ref().map_or(ExitCode::SUCCESS, conclude))
}

/// Says what limits the figures. A cut recording is no error, but a damaged one is.
pub fn conclude(contents: &Contents) -> ExitCode {
    contents.caveats().iter().for_each(|caveat| say(caveat));
    let is_damaged = contents.flaw.as_ref().is_some_and(|flaw| !matches!(flaw, recording::Error::Cut(_)));
    ExitCode::from(u8::from(is_damaged))
}
