//! informer's tools: which sites each wants, and what it makes of their events.
//!
//! A [`session`] runs a command under the supervisor, or attaches to processes. Its `engine` puts a tool's sites into each process, and its
//! `recorder` writes what the tool and the process records say.

#![deny(unsafe_code)]

mod budget;
mod clock;
pub mod cluster;
mod crash;
mod dwarf;
mod engine;
pub mod heap;
pub mod probe;
mod processes;
mod recorder;
mod session;
pub mod time;
pub mod trace;

pub use recorder::{Destination, Listener};
pub use session::{Attachment, Error, Outcome, Run, Subject};
pub use supervise::{LaunchError, die_by_signal};
