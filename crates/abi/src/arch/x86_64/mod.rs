//! x86-64, as the System V ABI and Linux lay it out.

pub mod frames;
