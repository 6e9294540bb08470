//! One module for each subcommand.

pub mod check;
pub mod gotcha;
pub mod heap;
pub mod probe;
pub mod replay;
pub mod report;
pub mod symbolize;
pub mod time;
pub mod trace;
