//! Holds a tree of processes with ptrace, so that the tree behaves as it does alone.
//!
//! Threads stop only at clone, exec, exit and signals. Whatever is done to a stopped thread leaves it able to carry
//! on by itself, because informer may be killed at any moment. This crate knows no tool, and outside [`arch`] no
//! register.

pub mod arch;
pub mod breakpoint;
mod contexts;
mod filler;
mod inject;
mod job;
mod launch;
mod mapped_file;
mod memory;
mod namespace;
mod open_files;
mod own_signals;
mod privileges;
mod proc;
mod reserve;
mod restart;
pub mod running;
mod shared;
mod stopped;
mod supervisor;
mod tracee;
mod usage;
mod vdso;
mod watch;
mod witness;

pub use contexts::{Context, Snapshot};
pub use inject::Injector;
pub use launch::{LaunchError, close_inherited_pipes};
pub use mapped_file::locate;
pub use memory::{FileIdentity, Mapping, Memory, PageMap, page_size};
pub use own_signals::{OwnSignals, Waker, die_by_signal};
pub use proc::{Status, without_deleted};
pub use restart::TIMED_WAITS;
pub use running::AttachError;
pub use shared::{Gate, SharedFile, SharedView, futex_wait, futex_wake};
pub use supervisor::{Event, Supervisor, UserRequest};
pub use tracee::{Ending, Pid, Signal, Tracee};
pub use usage::{CpuTime, Totals, Transferred, cpu_time, reaped_cpu_time, without_counting};
pub use watch::{Blocked, Scheduled, SystemCall, Watch};
