//! Whatever knows an instruction set.

pub mod x86_64;

pub use x86_64 as native;
