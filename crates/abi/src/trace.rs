//! What `trace` shares with a target. Unless said otherwise, the value of a record is the stack pointer.

use core::sync::atomic::AtomicU64;

use crate::arch::{Abi, Native};
use crate::ring::kind::FIRST_TOOL_KIND;

pub const RETURN: u32 = FIRST_TOOL_KIND;
/// The stack pointer is about to be loaded.
pub const LEAVING: u32 = RETURN + 1;
/// It was loaded, and the old one was not kept.
pub const JUMPED: u32 = RETURN + 2;
/// It was loaded, and the old one was kept.
pub const SWITCHED: u32 = RETURN + 3;
/// The value is a length, with a descriptor above its low 32 bits. That much text follows, padded to a unit.
pub const OUTPUT: u32 = RETURN + 4;
/// The value is the function that a `-finstrument-functions` hook is told of, and the clock is the site's argument.
pub const HOOK_ARGUMENT: u32 = RETURN + 5;
/// The call of that hook.
pub const HOOK: u32 = RETURN + 6;
/// A register for the next entry or return, in the unit's first 8 bytes.
pub const WORD: u32 = RETURN + 7;
/// The value is a recipe. A word with the size of its snapshot follows, and then that, padded to a unit.
pub const SNAPSHOT: u32 = RETURN + 8;
/// The stack pointer has been stored, so the next `JUMPED` counts as `SWITCHED`.
pub const KEEPING: u32 = RETURN + 9;
/// The entry of function 0, and so on. The detail is the low byte of the return address.
pub const FIRST_ENTRY: u32 = RETURN + 14;

/// The descriptors in `OUTPUT` records, after 1 and 2.
pub const SYSLOG: u8 = 3;
pub const FIRST_LOG: u8 = 4;
pub const MOST_LOGS: usize = 8;
pub const LONGEST_PATH: usize = 4096;
pub const MOST_STEPS: usize = 1 << 18;

/// In `State::open_scopes`.
pub const KEPT_OPEN: u64 = 1 << 56;

/// The tool's region.
#[repr(C)]
pub struct Settings {
    pub longest_text: u64,
    pub logs: u64,
    /// Counts the system calls that may have made memory unreadable.
    pub memory_changes: AtomicU64,
    /// Each ends with a zero byte.
    pub log_paths: [[u8; LONGEST_PATH]; MOST_LOGS],
    /// A recipe goes by the place of its first step, and 0 is none.
    pub steps: [u64; MOST_STEPS],
}

/// The tool's area.
#[repr(C, align(64))]
pub struct State {
    /// Room for `fxsave`.
    pub floating_point: [u64; 64],
    /// The site's registers. The general ones are in DWARF's order, with the stack pointer at the return address.
    pub vectors: [u64; 32],
    pub registers: [u64; Native::GENERAL_REGISTERS],
    /// Pages that were readable, each with the count of memory changes at that time.
    pub readable: [[u64; 2]; 64],
    /// The arguments with which `syslog` has its message formatted.
    pub formatting: [u64; 2],
    /// The buffer of a log that is being closed, and how much of it is in the ring already.
    pub closing: [u64; 2],
    /// By the low 16 bits of a stack pointer, the recipe for the result of a return there.
    pub awaited_results: [u8; (1 << 16) + 4],
    /// How many of `scopes` are taken, with `KEPT_OPEN` added once the thread has changed stacks.
    pub open_scopes: u64,
    /// By its low 16 bits, the stack pointer of each open call of a function that `-F` or `-N` names. Any return there
    /// frees the place. One that is overwritten stays counted, so an error only makes the thread record more.
    pub scopes: [u8; (1 << 16) + 8],
    /// By the low bits of a stack pointer: all of it, and the register that the call entered there has kept for its return.
    pub kept: [[u64; 2]; if Native::HAS_LINK_REGISTER { 1 << 12 } else { 1 }],
}

/// Where `syslog` has its message formatted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formatter {
    /// A message that does not fit is cut.
    Buffer,
    /// A message that does not fit is formatted again.
    GrowingBuffer,
    Stream,
}
