//! Draws what `query` has worked out: text, JSON, the page and other viewers' formats.
//!
//! It must not know which tool made a recording, nor decode events, nor sum stacks. There is one file for each view
//! and each format.

#![forbid(unsafe_code)]

pub mod call_tree;
pub mod calls;
pub mod diff;
pub mod export;
pub mod json;
pub mod processes;
pub mod ranks;
pub mod replay;
pub mod stacks;
mod values;
