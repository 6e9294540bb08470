//! One module for each subcommand.

pub mod check;
pub mod diff;
pub mod export;
pub mod gotcha;
pub mod heap;
pub mod manual;
mod merge;
pub mod probe;
pub mod replay;
pub mod report;
pub mod symbolize;
pub mod time;
pub mod trace;
