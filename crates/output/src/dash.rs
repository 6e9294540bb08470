//! The name `-`, which gives standard output to informer alone. What the command prints goes to standard error.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::OnceLock;

use crate::path::is_same_file;
use crate::{Inputs, Kind, Refusal};

/// What was standard output. No command inherits it.
static TAKEN: OnceLock<File> = OnceLock::new();

pub fn is_dash(path: &Path) -> bool {
    path == "-"
}

pub(crate) fn take(kind: Kind, inputs: &Inputs) -> Result<(), Refusal> {
    if let Some(role) = inputs.role_of_standard_output() {
        return Err(Refusal::OutputIs(role));
    }
    if kind == Kind::Recording && io::stdout().is_terminal() {
        return Err(Refusal::Terminal);
    }
    let file = File::from(io::stdout().as_fd().try_clone_to_owned().map_err(Refusal::Unusable)?);
    let (out, errors) = (file.metadata().map_err(Refusal::Unusable)?, fs::metadata("/proc/self/fd/2"));
    let is_mixed = errors.is_ok_and(|errors| is_same_file(&out, &errors)) && !out.file_type().is_char_device();
    if kind == Kind::Recording && is_mixed {
        return Err(Refusal::Mixed);
    }
    TAKEN.get_or_init(|| file);
    nix::unistd::dup2_stdout(io::stderr()).map_err(|cause| Refusal::Unusable(cause.into()))
}

/// The file for a name that is `-`, once that is reserved.
pub(crate) fn open(path: &Path) -> io::Result<Option<File>> {
    TAKEN.get().filter(|_| is_dash(path)).map(File::try_clone).transpose()
}
