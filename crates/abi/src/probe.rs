//! What `probe` shares with the runtime: the state of `ustack`'s walk, in each thread's area.

use crate::layout::SMALLEST_PAGE;
use crate::unwind::Module;

/// Stacks are followed through this many modules of a process, which bounds the time of a search.
pub const MODULES: usize = 256;
/// A walk may fetch this many pages of the stack for each frame that it has room for.
pub const PAGES_A_FRAME: u64 = 3;

/// The values of `StackWalk::end`.
pub mod end {
    pub const WHOLE: u64 = 0;
    pub const BROKEN: u64 = 1;
    pub const NO_ROOM: u64 = 2;
}

/// Copies bytes of the target as far as the policy and the kernel allow, and gives how many.
pub type Fetch = unsafe extern "C" fn(to: *mut u64, bytes: usize, from: u64, block: u64) -> usize;

#[repr(C)]
pub struct StackWalk {
    /// The address of the runtime's `walk_stack`, or 0.
    pub entry: u64,
    /// Why the last walk went no further.
    pub end: u64,
    /// informer adds modules while the thread runs, and writes the count last.
    pub module_count: u64,
    pub modules: [Module; MODULES],
    /// Copies of an even and an odd page of the stack, since a frame may lie across both.
    pub pages: [[u64; SMALLEST_PAGE / 8]; 2],
    /// Not 0 if the policy hides some memory, so that only `Fetch` may read the stack.
    pub has_private_data: u64,
}
