//! The compact unwind tables that informer makes and the runtime reads.
//!
//! A table is a sorted run of words, each a module address in the high half and a `Rule` in the low half.

/// As many as the smallest frames that fill a stack of 8 MiB.
pub const MOST_FRAMES: usize = 1 << 19;
/// In place of the outermost return address: the stack goes on, but cannot be followed.
pub const CUT_SHORT: u64 = 1;

/// Where the caller's stack pointer is. The return address is just below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    StackPointer,
    FramePointer,
    /// It is stored that far below the frame pointer, as in a function that realigns its stack.
    Stored,
    /// The kernel's frame for a signal handler has the registers.
    Signal,
    /// There is no caller.
    Outermost,
    Unknown,
    /// The rule led to memory that cannot be a stack.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Rule(pub u32);

impl Rule {
    /// `saved_frame_pointer` is how far below the caller's stack pointer that register is, or 0 if it is unchanged.
    pub fn new(base: Base, offset: u64, saved_frame_pointer: u64) -> Option<Self> {
        let fits =
            (offset | saved_frame_pointer).is_multiple_of(8) && offset < 1 << 24 && saved_frame_pointer < 1 << 11;
        fits.then_some(Self(base as u32 | saved_frame_pointer as u32 | (offset as u32) << 8))
    }

    pub const fn plain(base: Base) -> Self {
        Self(base as u32)
    }

    pub fn is(self, base: Base) -> bool {
        self.0 & 7 == base as u32
    }

    /// The next frame follows from this one's two pointers alone.
    pub fn is_simple(self) -> bool {
        self.0 & 7 <= Base::FramePointer as u32
    }

    pub fn offset(self) -> u64 {
        u64::from(self.0 >> 11 << 3)
    }

    pub fn saved_frame_pointer(self) -> u64 {
        u64::from(self.0 & 0x7f8)
    }
}

/// One of a list that never changes, so that threads read it without a lock. Places are in words of the region.
#[repr(C)]
pub struct Module {
    pub start: u64,
    pub end: u64,
    pub bias: u64,
    pub table: u64,
    pub rows: u64,
    /// 0 after the last.
    pub next: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Frame {
    pub return_address: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    pub rule: Rule,
}

/// Return addresses and their rules.
pub type Cache = [(u64, Rule); 1 << 11];
