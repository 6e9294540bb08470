//! Watchpoints: how they are written, and what a thread's area holds for them.
//!
//! A site before each instruction that uses memory compares its address with the watched ranges. At a hit it notes the
//! old value, and a site after the instruction runs the routine.

/// How many watchpoints there may be.
pub const WATCHES: usize = 16;
/// How many bytes of the old value are kept.
pub const LARGEST_VALUE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub reads: bool,
    pub writes: bool,
    pub executes: bool,
}

impl Mode {
    pub fn parse(text: &str) -> Option<Self> {
        let is_known = ["r", "w", "rw", "wr", "x"].contains(&text);
        is_known.then(|| Self { reads: text.contains('r'), writes: text.contains('w'), executes: text == "x" })
    }
}

impl std::fmt::Display for Mode {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let letters = [(self.reads, "r"), (self.writes, "w"), (self.executes, "x")];
        letters.iter().filter(|letter| letter.0).try_for_each(|letter| out.write_str(letter.1))
    }
}

/// What `Helper::Hit` can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Detail {
    /// The start of the watched range.
    Watched,
    /// Of the instruction's access, which may cover more or less than that.
    Address,
    Size,
    /// The start of the instruction's function.
    Function,
}

/// A part of a thread's area.
#[repr(C)]
pub struct Watching {
    /// The start and the end of each. informer writes them.
    pub ranges: [[u64; 2]; WATCHES],
    pub(crate) details: [u64; 4],
    /// The instruction in hand, with its function in the upper half, and the same for the last hit.
    pub(crate) site: u64,
    pub(crate) site_of_hit: u64,
    /// A bit for each watchpoint whose routine is yet to run, and the program's stack pointer at that hit.
    pub(crate) pending: u64,
    pub(crate) stack: u64,
    /// Not zero if the hit counts only once the value has changed.
    pub(crate) is_masked: u64,
    /// The value for the routine that is running.
    pub(crate) current: u64,
    pub(crate) old: [Value; WATCHES],
    pub(crate) new: Value,
}

#[repr(C)]
pub(crate) struct Value {
    /// What the read of it has given.
    pub result: u64,
    pub bytes: [u8; LARGEST_VALUE],
}
