//! What an ELF file says about itself: layout, symbols, functions and unwind tables.
//!
//! It reads files of any architecture on any host, and must know no instruction set, no process and no debug data.

#![forbid(unsafe_code)]

pub mod arch;
mod call_frames;
mod dynamic;
mod elf;
mod functions;
mod imports;
mod unwind;
mod usdt;

pub use call_frames::FrameRow;
pub use dynamic::{Dynamic, Relocation};
pub use elf::{Elf, Error, Machine, Section, Segment, Symbol, SymbolKind};
pub use functions::{Function, Functions};
pub use imports::Imports;
pub use usdt::Usdt;
