//! A thread's ring of events: one writer, one reader, no lock.
//!
//! A record is a `Unit` and perhaps more bytes, and never crosses a segment. The thread looks for room only as it
//! opens a segment. It takes the lowest that is free, so a ring takes up only as much memory as its longest backlog.

pub mod protocol;

use core::mem::offset_of;

pub const SIZE: usize = 1 << 21;
/// For a thread that never waits. It holds what a busy one writes while informer waits for a core.
pub const LARGE_SIZE: usize = 16 * SIZE;
/// For a process whose address space is limited.
pub const SMALL_SIZE: usize = 4 * SEGMENT;
/// A routine tests for its end by the low 16 bits of the cursor, which needs no flags.
pub const SEGMENT: usize = 1 << 16;
pub const MOST_SEGMENTS: usize = LARGE_SIZE / SEGMENT;
pub const UNIT: usize = size_of::<Unit>();

/// The kinds that every ring may hold. A tool numbers its own from `FIRST_TOOL_KIND`.
pub mod kind {
    /// The next `value` bytes mean nothing.
    pub const PADDING: u32 = 0;
    /// Starts a segment. Events are dropped only just before one.
    pub const OPENED: u32 = 1;
    pub const FIRST_TOOL_KIND: u32 = 2;
}

/// 48 bits of value, 48 of clock, 24 of kind and 8 of detail.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Unit {
    low: u64,
    high: u64,
}

const VALUE_MASK: u64 = (1 << 48) - 1;

impl Unit {
    pub const KINDS: u32 = 1 << 24;
    pub const TICKS_MASK: u64 = VALUE_MASK;
    /// Where assembly stores the clock's upper 16 bits and its lower 32, the kind, and the detail.
    pub const UPPER_TICKS_AT: usize = offset_of!(Self, low) + 6;
    pub const LOWER_TICKS_AT: usize = offset_of!(Self, high);
    pub const KIND_AT: usize = offset_of!(Self, high) + 4;
    pub const DETAIL_AT: usize = offset_of!(Self, high) + 7;

    pub fn new(kind: u32, value: u64, ticks: u64) -> Self {
        Self { low: value & VALUE_MASK | ticks >> 32 << 48, high: ticks & 0xffff_ffff | u64::from(kind) << 32 }
    }

    pub fn from_bytes(bytes: &[u8; UNIT]) -> Self {
        let both = u128::from_le_bytes(*bytes);
        Self { low: both as u64, high: (both >> 64) as u64 }
    }

    pub fn to_bytes(self) -> [u8; UNIT] {
        (u128::from(self.high) << 64 | u128::from(self.low)).to_le_bytes()
    }

    pub fn value(self) -> u64 {
        self.low & VALUE_MASK
    }

    /// The low bits of the time-stamp counter.
    pub fn ticks(self) -> u64 {
        self.low >> 48 << 32 | self.high & 0xffff_ffff
    }

    pub fn kind(self) -> u32 {
        (self.high >> 32) as u32 % Self::KINDS
    }

    pub fn detail(self) -> u8 {
        (self.high >> 56) as u8
    }
}
