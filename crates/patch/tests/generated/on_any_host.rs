//! Runs generated functions for aarch64 in an interpreter, patched and unpatched. This is one of the crate's unit tests.

mod check;
#[path = "aarch64.rs"]
mod generator;
#[path = "interpreter.rs"]
mod machine;
mod program;
