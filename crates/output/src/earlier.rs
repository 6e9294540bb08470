//! What becomes of the file whose name a recording takes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::descriptor;
use crate::path::{folder_of, is_nameless, is_recording, resolve};

/// Where the file goes that has this resolved name. An empty one, as `mktemp` makes, is not worth an older recording.
pub(crate) fn old_name(path: &Path) -> Option<PathBuf> {
    fs::metadata(path).ok().filter(|file| file.len() > 0)?;
    let old = path.with_added_extension("old");
    let may_go = |file: fs::Metadata| file.is_file() && is_recording(&old) && !is_anothers(&old);
    if old.symlink_metadata().map_or(true, may_go) { Some(old) } else { first_free_number(&old) }
}

/// `NAME.1`, or the next that is free.
pub(crate) fn first_free_number(path: &Path) -> Option<PathBuf> {
    (1..).map(|number| path.with_added_extension(number.to_string())).find(|path| path.symlink_metadata().is_err())
}

/// Whether it is another user's, in a folder such as `/tmp` that lets only a file's owner move or replace it.
pub(crate) fn is_anothers(path: &Path) -> bool {
    let (Ok(file), Ok(folder)) = (path.symlink_metadata(), fs::metadata(folder_of(path))) else { return false };
    folder.mode() & libc::S_ISVTX != 0 && ![0, file.uid(), folder.uid()].contains(&nix::unistd::geteuid().as_raw())
}

/// What the user must be told before a recording takes the name. One recording that follows another needs no word.
pub fn fate_of_earlier(path: &Path) -> Option<String> {
    let resolved = resolve(path);
    let old = old_name(&resolved)
        .filter(|_| !crate::is_dash(path) && !is_nameless(path) && descriptor::number(path).is_none())?;
    let usual = resolved.with_added_extension("old");
    let what = if is_recording(path) { "an earlier recording" } else { "not a recording" };
    let why = if is_anothers(&usual) { "another user's" } else { "not a recording" };
    if old == usual {
        (!is_recording(path)).then(|| format!("{path:?} is {what}. It will be kept as {old:?}."))
    } else {
        Some(format!("{path:?} is {what}. It will be kept as {old:?}, since {usual:?} is {why}."))
    }
}
