//! A file that is written under a temporary name.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::earlier::{first_free_number, old_name};
use crate::path::{folder_of, is_nameless, resolve, standard_stream};
use crate::{descriptor, lock, signals};

const OWNER: u32 = 0o600;

/// Who may read a file, as far as the umask allows.
#[derive(Clone, Copy)]
pub enum Readers<'a> {
    Owner,
    /// Nobody who may not read all of these, or the file that it replaces.
    OfAll(&'a [PathBuf]),
}

/// Dropped, it leaves the earlier file as it was.
pub struct Draft {
    /// `None` for what is written in place.
    temporary: Option<PathBuf>,
    path: PathBuf,
}

/// The widest mode for a file of this group that lets in nobody whom one of the sources keeps out.
fn mode_within(sources: &[Metadata], group: Option<u32>) -> u32 {
    let allowed = |source: &Metadata| match source.mode() {
        mode if group == Some(source.gid()) => mode,
        // Anyone may be in the source's group, or not.
        mode => (mode & (mode >> 3) & 0o7) * 0o11,
    };
    sources.iter().fold(0o666, |mode, source| mode & (OWNER | allowed(source)))
}

impl Draft {
    pub fn create(path: &Path, readers: Readers<'_>) -> io::Result<(File, Self)> {
        let in_place = |file| Ok((file, Self { temporary: None, path: path.into() }));
        if let Some(file) = descriptor::open(path)? {
            return in_place(file);
        }
        if is_nameless(path) {
            return in_place(File::options().write(true).truncate(true).custom_flags(libc::O_NOCTTY).open(path)?);
        }
        let Readers::OfAll(sources) = readers else { return Self::with_mode(path, OWNER) };
        if let Some(stream) = standard_stream(path) {
            return in_place(stream);
        }
        let sources: Vec<_> = sources.iter().map(fs::metadata).collect::<Result<_, _>>()?;
        let sources: Vec<_> = sources.into_iter().chain(fs::metadata(path)).collect();
        // Only a file that exists has a group, and to narrow its mode afterwards would be too late.
        let narrow = mode_within(&sources, None);
        let (file, draft) = Self::with_mode(path, narrow)?;
        match mode_within(&sources, Some(file.metadata()?.gid())) {
            mode if mode == narrow => Ok((file, draft)),
            wider => Self::with_mode(path, wider),
        }
    }

    fn with_mode(path: &Path, mode: u32) -> io::Result<(File, Self)> {
        let (path, mut temporaries) = (resolve(path), signals::temporaries());
        let open = |path: &Path| File::options().write(true).create_new(true).mode(mode).open(path);
        let (file, temporary) =
            tempfile::Builder::new().prefix(".informer-").make_in(folder_of(&path), open)?.keep()?;
        lock::mark_as_being_written(&file);
        temporaries.push((temporary.clone(), path.clone()));
        Ok((file, Self { temporary: Some(temporary), path }))
    }

    /// Whether it is written to where it is, as a pipe is, so that no other can take its place.
    pub fn is_in_place(&self) -> bool {
        self.temporary.is_none()
    }

    /// Takes the name. The file can still be written to.
    pub fn replace(mut self) -> io::Result<()> {
        let Some(temporary) = &self.temporary else { return Ok(()) };
        let mut temporaries = signals::temporaries();
        fs::rename(temporary, &self.path)?;
        temporaries.retain(|(other, _)| other != temporary);
        self.temporary = None;
        Ok(())
    }

    /// Takes the name, and keeps the file that had it as `NAME.old`, or with a number after that if it is not free.
    pub fn succeed(self) -> io::Result<()> {
        if let Some(old) = old_name(&self.path).filter(|_| self.temporary.is_some()) {
            fs::rename(&self.path, &old).map_err(|cause| {
                io::Error::new(cause.kind(), format!("the earlier one cannot be kept as {old:?}: {cause}"))
            })?;
        }
        self.replace()
    }

    /// Moves the file that has the name to `NAME.1`, or the next number that is free, and gives that name.
    pub fn number_earlier(&self) -> io::Result<Option<PathBuf>> {
        let free = first_free_number(&self.path).filter(|_| self.temporary.is_some() && self.path.exists());
        free.map(|free| fs::rename(&self.path, &free).map(|()| free)).transpose()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let mut temporaries = signals::temporaries();
            // The error that led here is the one to tell.
            _ = fs::remove_file(temporary);
            temporaries.retain(|(other, _)| other != temporary);
        }
    }
}
