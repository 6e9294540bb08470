//! Runs generated functions on the processor, patched and unpatched.

mod check;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod generator;
#[path = "processor.rs"]
mod machine;
mod program;
