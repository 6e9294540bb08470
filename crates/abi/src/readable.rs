//! The table by which a routine may read the program's memory with plain loads, and no system call.
//!
//! A load must never fault, since nobody may be there to catch that. So it goes only to a page that cannot vanish under
//! it: one of private anonymous memory, which only a system call of the process itself can take away.
//!
//! ```text
//! a reader                               a thread that calls munmap, mprotect or their kin
//!   notes the page in `readers`            takes the call's pages out of `pages`
//!   checks that it is in `pages`           waits until none of them is in `readers`
//!   loads, and clears its note             makes the call
//! ```
//!
//! Each side writes before it reads, so at least one sees the other. A page gets into `pages` once the kernel has read it,
//! if it lies in `anonymous` and no such call was open meanwhile.
//!
//! While informer lives, no signal handler runs in the middle of a read. After its death one may, and may never return. So
//! each load tests the gate first, and on x86-64 a handler that returns between the two is sent back to the test. A thread that waits
//! for a reader then gives up after about a second.
//!
//! Code that informer has not patched could make those calls unseen, so the table is switched off once there is any. The
//! kernel zeroes it in a forked child, where the readers do not exist.

use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::system_call::*;

/// The calls that may change what can be read, or make new code.
pub const MAPPING_CALLS: [u64; 11] =
    [MMAP, MUNMAP, MPROTECT, MREMAP, BRK, MADVISE, SHMAT, PKEY_MPROTECT, PROCESS_MADVISE, PERSONALITY, IOCTL];

pub const READERS: usize = 64;
pub const RANGES: usize = 252;
/// What `read_plainly` gives if only the kernel can do the read.
pub const ASK_KERNEL: isize = -1;

#[repr(C)]
pub struct Readable {
    /// Once it is 0, no read begins.
    pub is_on: AtomicU32,
    /// Once it is 0, none is under way either.
    pub is_in_use: AtomicU32,
    /// A child of `vfork` shares the table, but may die on its own in the middle of a read. So only this process reads.
    pub process: AtomicU32,
    /// Held to change `anonymous`, and to add to `pages`.
    pub lock: AtomicU32,
    /// Of the calls that are between their two sites, and of all such sites that were ever passed.
    pub open_calls: AtomicU64,
    pub generation: AtomicU64,
    pub highest_break: AtomicU64,
    pub range_count: AtomicU64,
    /// Each has its first page and the one after its last. What is mapped there is private and anonymous.
    pub anonymous: [[AtomicU64; 2]; RANGES],
    /// By thread id. A thread that finds its place taken asks the kernel.
    pub readers: [Reader; READERS],
    /// Each page has one place, by the low bits of its number.
    pub pages: [AtomicU64; 1024],
}

/// The number of the page that is being read, or 0.
#[repr(C, align(64))]
pub struct Reader(pub AtomicU64);
