//! What informer and the runtime both know of the processor.

mod x86_64;

pub use x86_64::*;
