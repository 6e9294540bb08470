//! Routines: eBPF or a compiler's machine code in, a verdict and machine code out. It does no I/O, and knows no script language and no printing.
//!
//! A [`Program`] comes from [`object::load`], [`native::load`] or the script compiler. [`verify`] turns it into a [`Verified`]
//! program, which is the only thing that the emitter in [`arch`] accepts.
#![forbid(unsafe_code)]

pub mod arch;
mod builder;
mod cost;
mod diagnostic;
mod helper;
pub mod instruction;
pub mod interpreter;
pub mod library;
pub mod maps;
mod meaning;
pub mod native;
pub mod object;
pub mod place;
mod policy;
mod program;
pub mod system_calls;
pub mod types;
mod verifier;
pub mod watch;

pub use builder::{Builder, Label};
pub use cost::Nanoseconds;
pub use diagnostic::{Diagnostic, Origin, Source};
pub use helper::{Helper, MAY_LACK_PROCESSOR, UNKNOWN_PROCESSOR};
pub use instruction::{FunctionId, MapId};
pub use policy::Policy;
pub use program::{Context, Function, Program, Routine};
pub use verifier::{MAX_REPEATS, Verified, verify, verify_on};
