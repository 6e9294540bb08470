//! Whatever knows a register.

mod x86_64;

pub use x86_64::*;
