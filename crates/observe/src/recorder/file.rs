//! The file of a recording, which takes the place of an earlier one only once there is something to record.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use recording::ChunkWriter;

/// Dropped, it leaves the earlier recording as it was.
pub(super) struct Claim {
    /// `None` for a device or a pipe.
    temporary: Option<tempfile::TempPath>,
    path: PathBuf,
}

pub(super) fn create(path: &Path) -> io::Result<(ChunkWriter<File>, Claim)> {
    let path = fs::canonicalize(path).unwrap_or(path.into());
    let (file, temporary) = if fs::metadata(&path).is_ok_and(|existing| !existing.is_file()) {
        (File::options().write(true).custom_flags(libc::O_NOCTTY).open(&path)?, None)
    } else {
        // It is readable only by its owner, since it holds the program's arguments and output.
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let open = |path: &Path| File::options().write(true).create_new(true).mode(0o600).open(path);
        let (file, path) = tempfile::Builder::new().prefix(".informer-").make_in(folder, open)?.into_parts();
        (file, Some(path))
    };
    Ok((ChunkWriter::new(file)?, Claim { temporary, path }))
}

impl Claim {
    pub fn take_place(self) -> io::Result<()> {
        Ok(self.temporary.map_or(Ok(()), |temporary| temporary.persist(&self.path))?)
    }

    /// Keeps the file that is there under its name with the first number that is free, and gives that name.
    pub fn keep_earlier(&self) -> io::Result<Option<PathBuf>> {
        let numbered = (1..).map(|number| self.path.with_added_extension(number.to_string()));
        let free = numbered.into_iter().find(|path| !path.exists()).filter(|_| self.temporary.is_some());
        free.filter(|_| self.path.exists()).map(|free| fs::rename(&self.path, &free).map(|()| free)).transpose()
    }
}
