//! Finds the file behind a mapping.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::{Mapping, Tracee};

/// A path that opens a mapped file, which may be in another mount namespace, or have no name any more.
pub fn locate(thread: Tracee, mapping: &Mapping) -> PathBuf {
    let process = PathBuf::from(format!("/proc/{}", thread.tid));
    let in_its_root = process.join("root").join(mapping.name.strip_prefix("/").unwrap_or(&mapping.name));
    let descriptors =
        std::iter::once_with(|| process.join("fd").read_dir()).flatten().flatten().flatten().map(|entry| entry.path());
    let mapped = thread.mapped_file_link(mapping);
    let mut places =
        [in_its_root.clone(), mapping.name.clone(), thread.executable_link(), mapped].into_iter().chain(descriptors);
    let is_it = |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.ino() == mapping.file.inode);
    // An overlay file system may show another inode. The code is compared before it is patched.
    places.find(is_it).unwrap_or(in_its_root)
}
