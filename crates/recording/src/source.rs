//! Opens the file of a recording.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::path::Path;

pub const STANDARD_INPUT: &str = "/dev/stdin";

/// From its first byte, if it can seek. Standard input is not opened anew, since it may be a socket or another user's.
pub fn open(path: &Path) -> io::Result<File> {
    if path != Path::new(STANDARD_INPUT) {
        return File::open(path);
    }
    let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    _ = file.rewind();
    Ok(file)
}
