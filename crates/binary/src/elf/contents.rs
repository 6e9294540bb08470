//! The bytes of a file.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use memmap2::Mmap;

/// A smaller file is read as quickly as it is mapped.
const SMALLEST_MAPPED: u64 = 256 << 10;
/// Where package managers put files. They replace a file, and never write to it.
const INSTALLED: [&str; 4] = ["/usr", "/lib", "/lib64", "/nix/store"];
const BUILT_LOCALLY: [&str; 2] = ["/usr/local", "/usr/src"];

pub(super) enum Contents {
    Read(Vec<u8>),
    /// With its device, inode and time of change.
    Mapped(Mmap, (u64, u64, i64, i64)),
}

impl Contents {
    /// A user's own file is read at once, since a build may write over it while informer still needs it.
    pub fn of(mut file: &File) -> io::Result<Self> {
        let about = file.metadata()?;
        let is_installed = || {
            let path = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
            let is_in = |folder: &&str| path.starts_with(folder);
            INSTALLED.iter().any(is_in) && !BUILT_LOCALLY.iter().any(is_in)
        };
        if about.len() >= SMALLEST_MAPPED && about.uid() == 0 && is_installed() {
            // SAFETY: nothing writes to an installed file, as every program that has it loaded also assumes.
            return unsafe { Mmap::map(file) }
                .map(|mapping| Self::Mapped(mapping, (about.dev(), about.ino(), about.ctime(), about.ctime_nsec())));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map(|_| Self::Read(bytes))
    }
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Read(bytes) => bytes,
            Self::Mapped(mapping, _) => mapping,
        }
    }
}
