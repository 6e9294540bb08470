//! What unwinding needs to know of a processor, beyond what the tables say.

mod x86_64;

pub(super) use x86_64::*;
