//! The cache's files. Many informers may use them at once, so an entry is written whole and then renamed.
//!
//! What is read here becomes code in the user's programs. So it counts only if the user owns it, nobody else may write it,
//! and its checksum holds. Any failure only costs time.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use nix::unistd::geteuid;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// The entries of clang with all its libraries take a tenth of this.
const MOST_BYTES: u64 = 1 << 30;

pub(super) struct Folder {
    path: PathBuf,
    most_bytes: u64,
    has_grown: AtomicBool,
}

fn is_private(about: &Metadata) -> bool {
    about.uid() == geteuid().as_raw() && about.mode() & 0o022 == 0
}

/// The key is part of it, so that one entry cannot pass for another.
fn checksum(key: u128, contents: &[u8]) -> [u8; 16] {
    (xxh3_128_with_seed(contents, key as u64) ^ key).to_le_bytes()
}

impl Folder {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        // Under `sudo`, the home folder may be another user's, who could not remove what root makes there.
        let nearest = path.ancestors().find_map(|folder| folder.metadata().ok());
        if geteuid().is_root() && nearest.is_some_and(|folder| folder.uid() != 0) {
            return Err(io::Error::other("it is another user's"));
        }
        Ok(Self { path, most_bytes: MOST_BYTES, has_grown: false.into() })
    }

    fn path_of(&self, key: u128) -> PathBuf {
        self.path.join(format!("{key:032x}"))
    }

    pub fn read(&self, key: u128) -> io::Result<Vec<u8>> {
        let mut file =
            File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(self.path_of(key))?;
        let about = file.metadata()?;
        if !about.is_file() || !is_private(&about) || about.len() > self.most_bytes {
            return Err(io::Error::other("it is not a file that only this user may write"));
        }
        let (mut stored, mut contents) = ([0; 16], Vec::new());
        file.read_exact(&mut stored).and_then(|()| file.read_to_end(&mut contents))?;
        if stored != checksum(key, &contents) {
            return Err(io::Error::other("it is damaged"));
        }
        // In a folder that cannot be written, nothing is dropped either.
        _ = file.set_modified(SystemTime::now());
        Ok(contents)
    }

    pub fn write(&self, key: u128, contents: &[u8]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        let mut draft = tempfile::Builder::new().prefix("draft-").tempfile_in(&self.path)?;
        self.has_grown.store(true, Relaxed);
        draft.write_all(&checksum(key, contents)).and_then(|()| draft.write_all(contents))?;
        draft.persist(self.path_of(key)).map(drop).map_err(|failure| failure.error)
    }

    /// Drops what was used longest ago, down to the bound. That includes the drafts of informers that were killed.
    pub fn trim(&self) -> io::Result<()> {
        if !self.has_grown.swap(false, Relaxed) {
            return Ok(());
        }
        let files = self.path.read_dir()?.flatten().filter_map(|entry| Some((entry.metadata().ok()?, entry.path())));
        let mut files: Vec<_> = files.filter(|(about, path)| about.is_file() && is_own_name(path)).collect();
        files.sort_by_key(|(about, _)| std::cmp::Reverse(about.modified().ok()));
        let mut bytes = 0;
        for (about, path) in files {
            bytes += about.len();
            if bytes > self.most_bytes {
                // Another informer may have been quicker.
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn is_own_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("draft-") || (name.len() == 32 && u128::from_str_radix(&name, 16).is_ok())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn what_was_used_longest_ago_goes_first() {
        let place = tempfile::tempdir().unwrap();
        let folder = Folder { most_bytes: 250, ..Folder::open(place.path().into()).unwrap() };
        fs::write(place.path().join("notes"), [0; 300]).unwrap();
        for key in 1..=3 {
            folder.write(key, &[0; 100]).unwrap();
            let written = SystemTime::UNIX_EPOCH + Duration::from_secs(key as u64);
            File::open(folder.path_of(key)).unwrap().set_modified(written).unwrap();
        }
        folder.read(1).unwrap();
        folder.trim().unwrap();
        assert_eq!([1, 2, 3].map(|key| folder.read(key).is_ok()), [true, false, true]);
        assert!(place.path().join("notes").exists());
    }
}
