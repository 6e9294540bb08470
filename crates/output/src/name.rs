//! Decides whether a name may be written to.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::{Inputs, lock};

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The file that it replaces becomes `NAME.old`.
    Recording,
    Export,
    Text,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{path:?} is {role}, which {output} would replace\n  Name another file with -o.")]
    Precious { path: PathBuf, role: &'static str, output: &'static str },
    #[error(
        "another informer is writing to {0:?}\n  Name another file with -o. In a recording's name, %p is informer's \
         process id and %r the rank."
    )]
    Taken(PathBuf),
}

/// Keeps other informers from the name until this one ends. Nothing is created or changed. Devices and pipes are
/// anyone's, and a name that cannot be written to at all fails when it is opened.
pub fn reserve(path: &Path, kind: Kind, inputs: &Inputs) -> Result<(), Refusal> {
    if is_nameless(path) {
        return Ok(());
    }
    let is_shared = standard_stream(path).is_some();
    // `/dev/stdout` asks for just that.
    if is_shared && kind == Kind::Recording && !path.is_symlink() {
        let role = "where standard output or errors go";
        return Err(Refusal::Precious { path: path.into(), role, output: "the recording" });
    }
    let resolved = resolve(path);
    spare(path, kind, inputs)?;
    if (kind == Kind::Recording || !is_shared) && !lock::take(&resolved) {
        return Err(Refusal::Taken(path.into()));
    }
    if let Some(old) = old_name(&resolved).filter(|_| kind == Kind::Recording) {
        spare(&old, Kind::Recording, inputs).map_err(|refusal| match refusal {
            Refusal::Precious { path, role, .. } => Refusal::Precious { path, role, output: "the earlier recording" },
            taken => taken,
        })?;
        if lock::is_being_written(&old) {
            return Err(Refusal::Taken(old));
        }
    }
    Ok(())
}

fn spare(path: &Path, kind: Kind, inputs: &Inputs) -> Result<(), Refusal> {
    let mut start = Vec::new();
    // A file that the user cannot read is judged by its name alone.
    _ = open_to_look(path).and_then(|file| file.take(64).read_to_end(&mut start));
    let is_recording = matches!(recording::Reader::new(&start[..]), Ok(_) | Err(recording::Error::Newer(_)));
    // Any program may come to load a library or to run a script, and no output of informer's begins as these do.
    let by_content = match &start[..] {
        [0x7f, b'E', b'L', b'F', ..] => Some("a program or a library"),
        [b'#', b'!', ..] => Some("a script"),
        _ => (is_recording && kind != Kind::Recording).then_some("a recording"),
    };
    let output = match kind {
        Kind::Recording => "the recording",
        Kind::Export => "the export",
        Kind::Text => "the output",
    };
    let role = by_content.or_else(|| inputs.role_of(path, is_recording));
    role.map_or(Ok(()), |role| Err(Refusal::Precious { path: path.into(), role, output }))
}

/// It does not wait if the name turns out to be a pipe's.
pub(crate) fn open_to_look(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// Whether it leads to something that no file can take the place of: a device, a pipe, or a file without a name.
pub(crate) fn is_nameless(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| !file.is_file() || file.nlink() == 0)
}

/// Where the file that is there now goes. An empty one, as `mktemp` makes, is not worth an older recording.
pub(crate) fn old_name(path: &Path) -> Option<PathBuf> {
    fs::metadata(path).is_ok_and(|file| file.len() > 0).then(|| path.with_added_extension("old"))
}

/// The name without symbolic links. The file need not exist.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    let mut path = path.to_path_buf();
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path = folder_of(&path).join(target);
    }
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
