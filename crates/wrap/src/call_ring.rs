//! Where the entry stubs note each call, and `calls` reads it.

use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use crate::interface::Handle;

pub const STUBS: usize = 2048;
/// The present order behind each entry stub.
pub static ORDERS: [AtomicPtr<Order>; STUBS] = [const { AtomicPtr::new(ptr::null_mut()) }; _];

/// One order of a name's wrappers. It never changes, and is never freed.
#[repr(C)]
pub struct Order {
    pub outermost: usize,
    pub threads: &'static Threads,
    pub stub: usize,
    /// Outermost first.
    pub handles: &'static [&'static Handle],
}

/// Threads are found by a hash of their thread pointer. Thread-local storage would make libgotcha need the loader, or
/// room in the static block, for want of which `dlopen` fails. All zeros is an empty table.
#[repr(C)]
pub struct Threads {
    pub places: [Thread; (1 << (usize::BITS - HASH_SHIFT)) + PROBES],
    /// A thread has found no place.
    pub crowded: AtomicBool,
}

const _: () = assert!(core::mem::offset_of!(Threads, places) == 0, "the stubs take the table for its first place");

pub const SPREAD: usize = 0x61c8_8646_80b5_83eb;
pub const HASH_SHIFT: u32 = usize::BITS - 13;
pub const PROBES: usize = 64;
pub const RING: usize = 16;
/// A call that began further below the stack pointer than this may be under way on another stack, such as a fiber's.
pub const SAME_STACK: usize = 1 << 13;

#[repr(C, align(64))]
pub struct Thread {
    pub owner: AtomicUsize,
    /// An offset in `calls`, in bytes.
    pub newest: AtomicUsize,
    pub calls: [Call; RING],
}

#[repr(C, align(64))]
pub struct Call {
    /// The stack pointer at its entry, or 0 where the ring ends.
    pub stack: AtomicUsize,
    pub return_address: AtomicUsize,
    /// Null once the note has no more say.
    pub order: AtomicPtr<Order>,
    /// The position in the order of the wrapper that is to ask next. It is past the end once the innermost has asked.
    pub turn: AtomicUsize,
    /// How far below the entry each wrapper before that one has asked, or 0. From there it may ask again.
    pub depths: [AtomicU32; 8],
}
