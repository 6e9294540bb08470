//! The file format of recordings, described in `docs/format.md`.
//!
//! A recording is a header and then chunks, each compressed and checksummed on its own, so that a cut file opens up
//! to the cut. A chunk holds either [`Record`]s or one thread's events.

#![forbid(unsafe_code)]

pub mod calls;
mod chunk;
mod compressor;
pub mod filter;
pub mod heap;
mod reader;
mod records;
pub mod values;
mod writer;

pub use chunk::{Chunk, ChunkKind};
pub use model::signal_name;
pub use reader::{Error, Position, Reader};
pub use records::*;
pub use writer::{ChunkWriter, Written};

const MAGIC: [u8; 12] = *b"\x89informer\r\n\x1a";
pub const FORMAT_VERSION: u32 = 2;
