//! Machine code in, a plan of bytes out.
//!
//! [`Analysis`] finds every way into each instruction of a module. [`plan`] then moves runs of instructions into
//! stubs so that each [`Site`] calls its routine, and leaves alone whatever it cannot prove safe. This crate does
//! no I/O and knows neither a process nor a tool, and outside [`arch`] no instruction set.

#![forbid(unsafe_code)]

mod analysis;
pub mod arch;
mod code;
mod emitter;
mod flow;
mod focus;
mod from_elf;
mod layout;
mod listing;
mod parallel;
mod placing;
mod plan;
mod planner;
mod removal;
mod restartable;
mod results;
mod site;
mod suspects;
mod sweep;
mod transfers;

pub use analysis::{Analysis, Callee, Function, StackSwitch, Summary, SystemCall, plan};
pub use code::{Code, LastSelection, Region, RestartableSequence};
pub use parallel::side_by_side;
pub use plan::{Edit, Island, Origin, Placement, Plan};
pub use removal::Clearing;
pub use results::Results;
pub use site::{Quick, Site, Skip, Trigger};
pub use suspects::{kernel_suspects, stack_switch_suspects};
pub use transfers::Transfers;

#[cfg(test)]
extern crate self as patch;
#[cfg(test)]
#[path = "../tests/generated/on_any_host.rs"]
mod tests;
