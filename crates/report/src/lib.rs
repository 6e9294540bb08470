//! Call trees and tables from recordings. It reads recordings, never a process or a program's files.
//!
//! Events are streamed, so memory follows the number of functions and processes, not of calls.

#![forbid(unsafe_code)]

mod contents;
pub mod diff;
pub mod export;
mod functions;
pub mod heap;
mod json;
pub mod merge;
pub mod processes;
mod profile;
mod replay;
pub mod text;
mod tree;

pub use contents::{Contents, Error};
pub use functions::{FunctionOrder, write_coverage, write_functions};
pub use json::write_json;
pub use replay::{Live, ReplayOptions, replay};
