//! What the commands that read a recording have in common.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use report::Contents;

use crate::recorded::DEFAULT_RECORDING;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Reading {
    /// The recording to read
    #[arg(default_value = DEFAULT_RECORDING)]
    recording: PathBuf,
}

impl Reading {
    /// Runs `show`, and then says what is wrong with the recording. A cut one is no error, but a damaged one is.
    pub fn show(&self, show: impl FnOnce(File) -> Result<Option<Contents>>) -> Result<ExitCode> {
        let path = &self.recording;
        let file = File::open(path).map_err(|error| {
            anyhow!("cannot open {path:?}: {error}\n  Name a recording, or make one with `informer trace -- COMMAND`.")
        })?;
        let contents = show(file).map_err(|error| match error.downcast::<recording::Error>() {
            Ok(cause) => anyhow!("cannot read {path:?}: {cause}"),
            Err(other) => other,
        })?;
        contents.iter().flat_map(Contents::caveats).for_each(|caveat| say(&caveat));
        let is_damaged =
            contents.and_then(|contents| contents.flaw).is_some_and(|flaw| !matches!(flaw, recording::Error::Cut(_)));
        Ok(ExitCode::from(u8::from(is_damaged)))
    }
}
