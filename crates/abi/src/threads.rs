//! How a thread finds its block where the processor has no register to spare: by its thread pointer.
//!
//! Only informer writes the table, and enters a thread before it runs. A forked child finds it empty. A thread that is
//! alone at its place has its block in `alone`. Otherwise it goes through the place's chain of blocks. Threads that have
//! the same pointer, as a `vfork` child and its parent do, ask the kernel for their ids.
//!
//! A block that has left a chain may be given to another process, and then leads anywhere. So informer counts `removals`
//! first, and a thread that sees the count change starts again.
//!
//! informer cannot write the table of a process whose parent has made its memory unreadable. Such a thread finds no block
//! there, and looks for its id among the `Unlisted`, in shared memory.

use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::arch::{Abi, Native};

/// The threads of a C library are further apart than 2 to this power, unless they have very small stacks.
pub const HASH_SHIFT: u32 = 15;
pub const PLACES: usize = 2048;

#[repr(C)]
pub struct Table {
    pub removals: u64,
    /// The addresses of blocks, or 0.
    pub alone: [u64; PLACES],
    pub chains: [u64; PLACES],
}

/// A block's part of a chain.
#[repr(C)]
pub struct Link {
    pub thread_pointer: AtomicU64,
    pub next: AtomicU64,
    /// The thread's id as it sees that itself, if another has the same pointer. Otherwise 0.
    pub sharer: AtomicU32,
}

pub const MOST_UNLISTED: usize = if Native::HAS_BLOCK_REGISTER { 0 } else { 1024 };

#[repr(C)]
pub struct Unlisted {
    /// `Unlisted::key`, or 0 in a free entry.
    pub key: AtomicU64,
    pub block: AtomicU64,
}

impl Unlisted {
    pub fn key(id: u32, thread_pointer: u64) -> u64 {
        u64::from(id) | thread_pointer << 32
    }
}

pub fn place_of(thread_pointer: u64) -> usize {
    (thread_pointer >> HASH_SHIFT) as usize % PLACES
}
