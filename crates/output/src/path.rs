//! What a name leads to.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

/// None of a file that the user cannot read, which is judged by its name alone.
pub(crate) fn first_bytes(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    _ = open_to_look(path).and_then(|file| file.take(64).read_to_end(&mut start));
    start
}

pub(crate) fn is_recording(path: &Path) -> bool {
    matches!(recording::Reader::new(&first_bytes(path)[..]), Ok(_) | Err(recording::Error::Newer(_)))
}

/// It does not wait if the name turns out to be a pipe's.
pub(crate) fn open_to_look(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// Whether it leads to something that no file can take the place of: a device, a pipe, or a file without a name.
pub(crate) fn is_nameless(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| !file.is_file() || file.nlink() == 0)
}

/// The name, and each that its symbolic links lead to in turn.
pub(crate) fn links(path: &Path) -> impl Iterator<Item = PathBuf> {
    let follow = |path: &PathBuf| Some(folder_of(path).join(fs::read_link(path).ok()?));
    std::iter::successors(Some(path.into()), follow).take(MOST_LINKS + 1)
}

/// The name without symbolic links. The file need not exist.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    let path = links(path).last().unwrap_or_default();
    let is_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    match (fs::canonicalize(folder_of(&path)), path.file_name()) {
        (Ok(folder), Some(name)) if !is_folder => folder.join(name),
        _ => path,
    }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(crate) fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// Standard output or error, if the name leads to it. Others write there too, so it is neither emptied nor replaced.
pub(crate) fn standard_stream(path: &Path) -> Option<File> {
    let named = fs::metadata(path).ok().filter(Metadata::is_file)?;
    let streams = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    streams.into_iter().flatten().map(File::from).find(|file| file.metadata().is_ok_and(|it| is_same_file(&it, &named)))
}
