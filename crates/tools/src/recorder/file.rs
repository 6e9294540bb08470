//! The file of a recording, which takes the place of an earlier one only once there is something to record.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use output::{Draft, Readers};
use recording::ChunkWriter;

/// Dropped, it leaves the earlier recording as it was.
pub(super) struct Claim(Draft);

/// The name must be one that [`output::reserve`] has allowed.
pub(super) fn create(path: &Path) -> io::Result<(ChunkWriter<File>, Claim)> {
    // It holds the program's arguments and output.
    let (file, draft) = Draft::create(path, Readers::Owner)?;
    Ok((ChunkWriter::new(file)?, Claim(draft)))
}

impl Claim {
    /// A second recording would only follow the first there, and could not be read.
    pub fn is_stream(&self) -> bool {
        self.0.is_in_place()
    }

    /// The earlier recording becomes `NAME.old`.
    pub fn take_place(self) -> io::Result<()> {
        self.0.succeed()
    }

    /// Keeps the file that is there under its name with the first number that is free, and gives that name.
    pub fn keep_earlier(&self) -> io::Result<Option<PathBuf>> {
        self.0.number_earlier()
    }
}
