//! Tells whether a file has changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

/// The device, inode, size and time of change of a file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileVersion(u64, u64, u64, i64, i64);

impl FileVersion {
    pub fn of(file: &Metadata) -> Self {
        Self(file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
    }
}
