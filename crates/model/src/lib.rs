//! The terms that every part of informer shares. This crate imports no other.

#![forbid(unsafe_code)]

mod gap;

pub use gap::{Gap, GapKind};
