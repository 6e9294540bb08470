//! One module for each subcommand.

pub mod check;
pub mod gotcha;
pub mod probe;
