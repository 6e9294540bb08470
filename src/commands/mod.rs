//! One module for each subcommand.

pub mod ask;
pub mod check;
pub mod diff;
pub mod export;
pub mod gotcha;
pub mod heap;
pub mod manual;
pub mod probe;
pub mod profile;
pub mod replay;
pub mod report;
pub mod symbolize;
pub mod time;
pub mod trace;

/// The status of a command that runs a target, if informer itself fails.
pub const OWN_FAILURE: u8 = 125;
