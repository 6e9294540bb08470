//! Runs a command under the supervisor, or attaches to processes, and keeps a [`Tool`]'s sites in each.
//!
//! A [`session`] follows the processes. For a tool with sites it has an `Engine`, which keeps a `Space` for each
//! address space and plans each file of code once. This crate knows no tool and no file format.

#![deny(unsafe_code)]

pub mod budget;
mod cache;
pub mod clock;
mod crash;
mod file_version;
mod image;
mod messages;
mod meters;
mod module_file;
mod module_map;
mod modules;
mod needs;
pub mod outside;
mod planner;
mod processes;
mod restorers;
mod sample;
mod sampler;
pub mod session;
mod shared;
mod sink;
mod sites;
mod space;
mod tool;
pub mod unwind;

pub use file_version::FileVersion;
pub use messages::Messages;
pub use module_file::ModuleFile;
pub use module_map::{LoadedModule, ModuleMap, SpaceId, Spaces};
pub use modules::{code_of, is_large, may_be_large};
pub use needs::Needs;
pub use planner::{Planner, Site};
pub use sample::{Activity, Sample, TakesSamples, Used};
pub use shared::{Block, Region, Shared};
pub use sink::{Finding, Sink, Store, StoreState, Stored, Totals};
pub use space::journal::injected_ranges;
pub use tool::{ChoosesSites, Event, Interest, NewThread, Pace, ThreadEnd, Tool};
