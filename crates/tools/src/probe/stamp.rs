//! Tells whether a file has changed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A file, and what tells its versions apart.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Stamp(PathBuf, Option<(u64, u64, i64, i64)>);

impl Stamp {
    pub fn of(path: &Path) -> Self {
        Self(path.into(), path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}
