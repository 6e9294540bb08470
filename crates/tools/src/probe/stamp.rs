//! Tells whether a file has changed.

use std::path::{Path, PathBuf};

use engine::FileVersion;

/// A file, and what tells its versions apart.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Stamp(PathBuf, Option<FileVersion>);

impl Stamp {
    pub fn of(path: &Path) -> Self {
        Self(path.into(), path.metadata().ok().map(|file| FileVersion::of(&file)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}
