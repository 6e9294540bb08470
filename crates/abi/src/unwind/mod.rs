//! The unwind table, and the step from a frame to its caller's. informer and the runtime both use this code.
//!
//! informer makes a module's table from its call-frame information. A table is a run of words:
//!
//! ```text
//! the number of rows | rows, sorted | rules and programs
//!                      │              ▲
//!                      └──────────────┘ a row is an offset in the module, and the place of the rule that holds from there on
//! ```
//!
//! Nearly every [`Rule`] fits in one word, and needs only the stack pointer and the frame pointer. The rest, as in the
//! loader's trampolines and in hand-written assembly, lead to a *program* of [`Operation`]s.
//!
//! Memory comes as a closure that gives the word at an address, or `None`. Nothing here loops on what it reads.

mod packing;
mod program;
mod registers;
mod rule;
#[cfg(test)]
mod tests;

pub use self::packing::Slots;
pub use self::program::{CFA, MOST_OPERATIONS, Opcode, Operation};
pub use self::registers::{End, Pointers, Registers};
pub use self::rule::{Base, Rule};
use crate::arch::{Abi, Native};

#[derive(Clone, Copy, Default)]
pub struct Table<'a>(pub &'a [u64]);

impl<'a> Table<'a> {
    pub fn row(start: u32, place: u32) -> u64 {
        u64::from(start) << 32 | u64::from(place)
    }

    fn rows_and_rules(self) -> (&'a [u64], &'a [u64]) {
        self.0.split_first().and_then(|(&count, rest)| rest.split_at_checked(count as usize)).unwrap_or_default()
    }

    /// `offset` counts from the lowest address of the module.
    #[inline]
    pub fn rule_at(self, offset: u64) -> Rule {
        let (rows, rules) = self.rows_and_rules();
        let row = rows.get(rows.partition_point(|row| row >> 32 <= offset).wrapping_sub(1));
        row.and_then(|&row| rules.get(row as u32 as usize)).map_or(Rule::UNKNOWN, |&rule| Rule(rule))
    }

    /// Turns a frame's registers into its caller's. `rule` is this table's for their `lookup_address`. After an `End`
    /// they mean nothing.
    #[inline(always)]
    pub fn step(self, rule: Rule, frame: &mut Registers, mut read: impl FnMut(u64) -> Option<u64>) -> Result<(), End> {
        let callee = frame.pointers();
        match rule.program() {
            Some(place) => program::run(self.rows_and_rules().1.get(place).ok_or(End::NoRule)?, frame, &mut read)?,
            None => rule.restore(frame, &mut read)?,
        }
        // A call overwrites the link register.
        if Native::HAS_LINK_REGISTER && !frame.is_interrupted {
            frame.set(Native::RETURN_ADDRESS, None);
        }
        let caller = frame.pointers();
        if caller.instruction == 0 && !frame.is_interrupted {
            return Err(End::NullReturnAddress);
        }
        if caller.goes_on_from(callee, &mut frame.descents) { Ok(()) } else { Err(End::Loop) }
    }
}

/// A large module may have a table for each stretch of this many bytes, which informer makes when a thread asks for it.
pub const STRETCH: u64 = 16 << 10;
/// In a `Request::Tool`, after the place of a directory and instead of the number of a stretch.
pub const ALL_STRETCHES: u64 = u64::MAX;

/// A module in a process, and its table in the tool's region. Places and lengths are in words.
///
/// With a length of 0, `table` is a *directory*. That has a word for each stretch: 0, or else the place of its table above
/// 32 bits of length.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Module {
    pub start: u64,
    pub end: u64,
    pub table: u64,
    pub length: u64,
}

impl Module {
    pub const WORDS: usize = size_of::<Self>() / 8;

    pub fn words(&self) -> [u64; Self::WORDS] {
        [self.start, self.end, self.table, self.length]
    }

    pub fn holds(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }
}
