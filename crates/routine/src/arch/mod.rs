//! Whatever knows an instruction set.

pub mod x86_64;
