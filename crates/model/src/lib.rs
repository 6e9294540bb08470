//! The terms that every part of informer shares. This crate imports no other.

#![forbid(unsafe_code)]

mod address;
mod gap;

pub use address::{
    Address, Bias, CodeAddress, FileOffset, InstructionPointer, ModuleAddress, ReturnAddress, TargetAddress,
};
pub use gap::{Gap, GapKind};
