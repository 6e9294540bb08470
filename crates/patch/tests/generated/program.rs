//! A generated program, and its places in the one mapping that it runs in. A module address is an offset in that.

use std::ops::Range;

use patch::Site;

pub const PAGE: u64 = 4096;
/// There is room for islands at both ends.
pub const SIZE: usize = 2 * IMAGE as usize;
pub const IMAGE: u64 = 0x900_0000;
pub const DATA: u64 = IMAGE + 0x1_0000;
pub const COUNTER_ROUTINE: u64 = IMAGE + 0x2_0000;
pub const COUNTS: u64 = IMAGE + 0x3_0000;
pub const STUBS: u64 = IMAGE + 0x4_0000;

pub struct Program {
    /// Its code and its data, from `IMAGE` on.
    pub image: Vec<u8>,
    pub code_end: u64,
    pub functions: Vec<Range<u64>>,
    pub sites: Vec<Site>,
    /// The code for `COUNTER_ROUTINE`, which adds one to the count that its argument names.
    pub support: Vec<u8>,
    /// A C function among that, which takes two numbers and gives one.
    pub way_in: u64,
    /// It has a pad wherever an indirect branch leads.
    pub is_guarded: bool,
}
