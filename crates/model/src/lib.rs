//! The terms that every part of informer shares. This crate imports no other.

#![forbid(unsafe_code)]

mod access;
mod address;
mod gap;
mod libraries;
mod process;
mod signals;
mod stack;
mod thread_local;

pub use access::{Access, Extent, IndexWidth, Origin};
pub use address::{
    Address, Bias, CodeAddress, FileOffset, InstructionPointer, ModuleAddress, ReturnAddress, TargetAddress,
};
pub use gap::{Gap, GapKind};
pub use libraries::is_runtime_library;
pub use process::{CRASH_SIGNALS, Exit, Image, Process};
pub use signals::signal_name;
pub use stack::{Crash, Frame, Place};
pub use thread_local::{Anchor, BlockTable, ThreadLocal};
