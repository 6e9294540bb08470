//! One walk of a recording into a calling-context tree, and the questions that are asked of it.
//!
//! ```text
//! chunks of calls ── walk ──┐
//! stacks and weights ───────┼─ gather ─▶ Tree ─▶ Graph ─▶ Profile (one recording), merge (several), diff (two)
//! process records ──────────┘
//! ```
//!
//! It must not know which tool made a recording, an earlier format, or how anything is laid out on a screen. Events
//! are streamed, so memory follows the number of functions and processes, and not that of calls.

#![forbid(unsafe_code)]

pub mod arrows;
pub mod branches;
pub mod columns;
mod contents;
pub mod crash;
pub mod diff;
mod error;
pub mod gaps;
mod gather;
pub mod graph;
pub mod growth;
pub mod holders;
pub mod leaks;
pub mod merge;
pub mod narrow;
pub mod outline;
pub mod paths;
pub mod processes;
pub mod profile;
pub mod samples;
mod sink;
pub mod tree;
pub mod walk;
mod whose;

pub use contents::{Contents, Heap, History, Line, Samples, Stacks};
pub use error::Error;
pub use sink::Sink;
