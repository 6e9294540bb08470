//! bpftrace's language in, eBPF out, and maps and records back to bpftrace's text. It does no I/O, and knows no ELF
//! file and no process.
//!
//! [`Script::parse`] says which probes a script asks for. The caller finds the [`Point`]s that they stand for, and
//! [`Script::compile`] gives a routine for each. The result is not trusted: it goes through the verifier like any other.
#![forbid(unsafe_code)]

mod compile;
mod config;
mod inputs;
mod inquiry;
pub mod output;
mod refusal;
mod script;
mod syntax;
mod target;

pub use compile::{Compiled, SharedState, usdt_parameters, watchpoint_parameters};
pub use config::{Config, Missing, Warnings};
pub use inputs::{ABSENT_HEADER, FindHeader, Inputs, MAX_SIZE, Machine, Preprocess};
pub use inquiry::{Inquiries, Inquiry};
pub use script::Script;
pub use target::{ERRNO_BIAS, GENERATIONS_BIAS, Parameter, Point, Returned, Target, runs_in_informer};
