//! Runs a command under the supervisor, or attaches to processes, and keeps a tool's sites in each.

#![deny(unsafe_code)]

pub mod budget;
pub mod clock;
pub mod cluster;
mod crash;
mod engine;
pub mod processes;
mod recorder;
pub mod session;

pub use engine::{
    Block, Loaded, ModuleFile, Needs, NewThread, Planner, Region, Shared, SpaceId, ThreadEnd, Tool, locate,
};
pub use recorder::{Destination, Listener};
pub use session::{Attachment, Error, Outcome, Run, Subject};
