//! A file that is written in place, so that it can be read as it grows.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::path::{is_nameless, resolve, standard_stream};
use crate::{descriptor, lock};

/// Until [`begin`](Self::begin), text is held back and the file stays as it was. Clones are one stream.
#[derive(Clone)]
pub struct Stream(Arc<Mutex<State>>);

struct State {
    file: File,
    held: Option<Vec<u8>>,
    /// The file's name, if there was none before.
    created: Option<PathBuf>,
}

impl Stream {
    pub fn open(path: &Path) -> io::Result<Self> {
        let open = || File::options().write(true).create(true).truncate(false).custom_flags(libc::O_NOCTTY).open(path);
        let state = match descriptor::open(path)?.or_else(|| standard_stream(path)) {
            Some(file) => State { file, held: None, created: None },
            None if is_nameless(path) => State { file: open()?, held: None, created: None },
            None => {
                let (created, file) = ((!path.exists()).then(|| resolve(path)), open()?);
                lock::mark_as_being_written(&file);
                State { file, held: Some(Vec::new()), created }
            }
        };
        Ok(Self(Arc::new(Mutex::new(state))))
    }

    /// Empties the file and writes what was held back. Later calls do nothing.
    pub fn begin(&self) -> io::Result<()> {
        let mut state = self.state();
        let Some(held) = state.held.take() else { return Ok(()) };
        state.file.set_len(0).and_then(|()| state.file.write_all(&held))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut *self.state() {
            State { held: Some(held), .. } => held.write(bytes),
            State { file, .. } => file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if let (Some(_), Some(path)) = (&self.held, &self.created) {
            // The error that led here is the one to tell.
            _ = fs::remove_file(path);
        }
    }
}
