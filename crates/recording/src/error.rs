//! Why a recording cannot be read, or not to its end.

use std::io;

use crate::header::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("it is not an informer recording\n  Make one with `informer trace -- COMMAND`.")]
    Foreign,
    #[error(
        "it is in format version {0}, and this informer reads up to version {FORMAT_VERSION}\n  Use a newer informer."
    )]
    Newer(u32),
    #[error("it is cut short at byte {0}")]
    Cut(u64),
    #[error("informer is still writing it")]
    Unfinished,
    #[error("it is damaged: the chunk at byte {0} fails its checksum")]
    Damaged(u64),
    #[error("it is damaged, or from a newer informer: {0}")]
    Malformed(String),
}
