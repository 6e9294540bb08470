//! `informer report` of several recordings, and what `export` and `diff` share with it.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use report::merge::{self, Input, Ranks, Recordings};

use super::report::Table;
use crate::narrowing::Narrowing;
use crate::terminal::{Progress, page, say};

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

/// A failure to write stays an `io::Error`, by which a closed pipe is known.
pub fn plain(error: merge::Error) -> anyhow::Error {
    match error {
        merge::Error::Output(cause) => cause.into(),
        refusal => refusal.into(),
    }
}

/// Says what limits the figures. A cut recording is no error, but a damaged one is.
pub fn conclude(recordings: &Recordings) -> ExitCode {
    recordings.caveats().iter().for_each(|caveat| say(caveat));
    ExitCode::from(u8::from(recordings.is_damaged()))
}

pub fn report(
    paths: &[PathBuf],
    only_processes: bool,
    narrowing: &Narrowing,
    json: bool,
    table: &Table,
) -> Result<ExitCode> {
    let progress = Progress::over(paths.len());
    let mut recordings = open(paths, only_processes, narrowing, &progress)?;
    let ranks = Ranks::read(&mut recordings, table.sort.as_deref(), json)?;
    progress.clear();
    page(|out| Ok(if json { ranks.write_json(out) } else { ranks.write_tables(table.top, table.palette(), out) }?))?;
    Ok(conclude(&recordings))
}
