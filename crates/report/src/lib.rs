//! Call trees and tables from recordings. It never reads a process, and a program's files only to name addresses.
//!
//! Events are streamed, so memory follows the number of functions and processes, not of calls.

#![forbid(unsafe_code)]

mod contents;
pub mod crash;
pub mod diff;
mod durations;
pub mod export;
mod functions;
pub mod gaps;
pub mod heap;
mod json;
mod jump;
pub mod merge;
pub mod narrow;
mod paths;
pub mod processes;
mod profile;
mod replay;
mod tail_calls;
mod tree;
mod values;

pub use contents::{Contents, Error};
pub use functions::{FunctionOrder, write_coverage, write_functions};
pub use json::{write_json, write_json_with};
pub use jump::Jump;
pub use paths::CallPaths;
pub use replay::{Live, ReplayOptions, replay, replay_from};
