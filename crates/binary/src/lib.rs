//! What an ELF file says about itself: layout, symbols, functions, unwind tables and source lines.
//!
//! It reads files of any architecture on any host, and knows no instruction set and no process.

#![forbid(unsafe_code)]

mod call_frames;
mod debug_file;
pub mod debuginfod;
mod dynamic;
mod elf;
mod functions;
mod imports;
mod names;
mod source;
mod store;
mod symbolizer;
mod unwind;
mod unwinder;
mod usdt;

pub use call_frames::FrameRow;
pub use debug_file::hex;
pub use dynamic::{Dynamic, Relocation};
pub use elf::{Elf, Error, Machine, Section, Segment, Symbol, SymbolKind};
pub use functions::{Function, Functions};
pub use imports::Imports;
pub use names::demangle;
pub use source::{DwarfReader, SourceIndex, SourceLine};
pub use store::{Store, Stored};
pub use symbolizer::{Frame, Symbolizer};
pub use unwinder::{Above, Unwinder};
pub use usdt::Usdt;
