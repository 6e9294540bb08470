//! Machine code in, a plan of bytes out.
//!
//! [`Analysis`] finds every way into each instruction of a module. [`plan`] then moves runs of instructions into
//! stubs so that each [`Site`] calls its routine, and leaves alone whatever it cannot prove safe. This crate does
//! no I/O and knows neither a process nor a tool.

#![forbid(unsafe_code)]

mod analysis;
pub mod arch;
mod code;
mod flow;
mod layout;
mod listing;
mod parallel;
mod plan;
mod removal;
mod restartable;

pub use analysis::{Analysis, Callee, Function, StackSwitch, SystemCall};
pub use code::{Code, Region};
pub use plan::{Edit, Origin, Placement, Plan, Site, Skip, Trigger, plan};
pub use removal::Clearing;
pub use restartable::RestartableSequence;
