//! The file format of recordings, described in `docs/format.md`.
//!
//! A recording is a header and then chunks, each compressed and checksummed on its own, so that a cut file opens up
//! to the cut. A chunk holds either [`Record`]s or one thread's events.
//!
//! It must not know where events come from, nor how they are shown. Only `migration` knows of earlier formats.

#![forbid(unsafe_code)]

pub mod calls;
mod chunk;
mod compressor;
mod error;
pub mod filter;
mod header;
pub mod heap;
pub mod history;
mod leb128;
mod measures;
mod migration;
mod reader;
mod records;
pub mod samples;
mod source;
mod stack_table;
pub mod values;
mod writer;

pub use chunk::{Chunk, ChunkKind};
pub use error::Error;
pub use header::FORMAT_VERSION;
pub use measures::{Adds, Measure, Measures, Source, Unit};
pub use reader::{Position, Reader};
pub use records::*;
pub use source::{STANDARD_INPUT, open};
pub use stack_table::StackTable;
pub use writer::{ChunkWriter, Written};
