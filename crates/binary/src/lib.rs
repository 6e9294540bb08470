//! What an ELF file says about itself: layout, symbols, functions and unwind tables.
//!
//! It reads files of any architecture on any host, and must know no instruction set, no process and no debug data.

#![deny(unsafe_code)]

pub mod arch;
mod augmentation;
mod call_frames;
mod elf;
mod functions;
mod go;
mod imports;
mod statics;
mod thread_locals;
mod unwind;
mod usdt;

pub use call_frames::FrameRow;
pub use elf::{Dynamic, Elf, Error, Machine, Relocation, Section, Segment, Symbol, SymbolKind};
pub use functions::{Function, Functions};
pub use go::{GoFrame, GoFunction, GoTable};
pub use imports::Imports;
pub use statics::{Statics, statics};
pub use thread_locals::ThreadSymbol;
pub use usdt::Usdt;
