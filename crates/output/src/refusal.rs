//! The kinds of output, and why a name may not take one.

use std::path::PathBuf;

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
        "{path:?} is an earlier recording, and {role}\n  Remove it if it is not needed, or name another file with -o."
    )]
    Needed { path: PathBuf, role: &'static str },
    #[error("{0:?} is another user's, and its folder lets nobody else replace it\n  Name another file with -o.")]
    Anothers(PathBuf),
    #[error(
        "another informer is writing to {0:?}\n  Name another file with -o. In a recording's name, %p is informer's \
         process id and %r the rank."
    )]
    Taken(PathBuf),
    #[error("standard output goes to {0}\n  Send it to another file.")]
    OutputIs(&'static str),
    #[error(
        "a recording is not text, and standard output is a terminal\n  Send it to a file or a pipe. Run ssh without -t."
    )]
    Terminal,
    #[error("standard error goes where the recording does, and would damage it\n  Send it elsewhere, as with 2>FILE.")]
    Mixed,
    #[error("cannot use standard output: {0}")]
    Unusable(std::io::Error),
}
