//! A rule in one word, and the step that it describes.
//!
//! ```text
//! 63          32 31      11 10            3 2    0
//! │ other slots │  offset  │ frame's slot  │ base │     all in words
//! ```
//!
//! A *slot* is how far below the caller's stack pointer one of `CALLEE_SAVED` is saved, or 0 if it is unchanged.

use core::ops::Range;

use super::registers::{End, Pointers, Registers};
use crate::arch::{Abi, Native};

const OTHER_SLOT_BITS: usize = 32 / (Native::CALLEE_SAVED.len() - 1);

/// Where the caller's stack pointer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// It is the offset above this register.
    StackPointer,
    FramePointer,
    /// It is stored the offset below the frame pointer, by a function that realigns its stack. Slots then count from the
    /// word above the frame pointer.
    Stored,
    /// The kernel's frame for a signal handler has all the registers.
    Signal,
    Program,
    /// There is no caller.
    Outermost,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Rule(pub u64);

impl Rule {
    pub const SIGNAL: Self = Self(Base::Signal as u64);
    pub const OUTERMOST: Self = Self(Base::Outermost as u64);
    pub const UNKNOWN: Self = Self(Base::Unknown as u64);
    /// For code that has been called, and has not touched the stack.
    pub const AT_ENTRY: Self = Self(Base::StackPointer as u64 | Native::RETURN_ADDRESS_SLOT << 8);

    /// The offset and the slots are in bytes. `None` if they do not fit.
    pub fn new(base: Base, offset: u64, slots: [u64; Native::CALLEE_SAVED.len()]) -> Option<Self> {
        let field = |bytes: u64, (shift, bits): (usize, usize)| {
            (bytes.is_multiple_of(8) && bytes / 8 < 1 << bits).then(|| (bytes / 8) << shift)
        };
        let mut word = base as u64 | field(offset, (11, 21))?;
        for (index, slot) in slots.into_iter().enumerate() {
            word |= field(slot, Self::field_of_slot(index))?;
        }
        Some(Self(word))
    }

    /// For the program at this place among its table's rules.
    pub fn of_program(place: u32, length: u8) -> Self {
        Self(Base::Program as u64 | u64::from(length) << 8 | u64::from(place) << 32)
    }

    pub(super) fn program(self) -> Option<Range<usize>> {
        let place = (self.0 >> 32) as usize;
        self.is(Base::Program).then(|| place..place + usize::from((self.0 >> 8) as u8))
    }

    #[inline(always)]
    pub fn is(self, base: Base) -> bool {
        self.0 & 7 == base as u64
    }

    /// The caller's stack pointer follows from this frame's two pointers, with no read.
    #[inline(always)]
    pub fn is_simple(self) -> bool {
        self.0 & 7 <= Base::FramePointer as u64
    }

    /// Its lowest bit, and how many it has.
    #[inline(always)]
    fn field_of_slot(index: usize) -> (usize, usize) {
        if index == 0 { (3, 8) } else { (32 + (index - 1) * OTHER_SLOT_BITS, OTHER_SLOT_BITS) }
    }

    #[inline(always)]
    fn slot(self, index: usize) -> u64 {
        let (shift, bits) = Self::field_of_slot(index);
        (self.0 >> shift & ((1 << bits) - 1)) * 8
    }

    #[inline(always)]
    pub fn frame_pointer_slot(self) -> u64 {
        self.slot(0)
    }

    /// The part of a step that finds the caller's three pointers. `None` if the rule has no such step, or a read fails.
    #[inline(always)]
    pub fn step_pointers(self, frame: Pointers, mut read: impl FnMut(u64) -> Option<u64>) -> Option<Pointers> {
        let offset = u64::from(self.0 as u32 >> 11 << 3);
        let stack = if self.is_simple() {
            if self.is(Base::StackPointer) { frame.stack } else { frame.frame }.wrapping_add(offset)
        } else if self.is(Base::Stored) {
            read(frame.frame.wrapping_sub(offset))?
        } else if self.is(Base::Signal) {
            let mut saved = |register: usize| read(frame.stack.wrapping_add(Native::IN_SIGNAL_FRAME[register].into()));
            let (instruction, stack) = (saved(Native::INSTRUCTION_POINTER)?, saved(Native::STACK_POINTER)?);
            return Some(Pointers { instruction, stack, frame: saved(Native::FRAME_POINTER)? });
        } else {
            return None;
        };
        let instruction = read(stack.wrapping_sub(Native::RETURN_ADDRESS_SLOT))?;
        // Whether there is a slot is as good as random, so a word is read in either case, and no branch is mispredicted.
        let slot = self.frame_pointer_slot();
        let saved = read(self.origin_of_slots(frame, stack).wrapping_sub(slot.max(8))).unwrap_or(frame.frame);
        Some(Pointers { instruction, stack, frame: core::hint::select_unpredictable(slot == 0, frame.frame, saved) })
    }

    #[inline(always)]
    fn origin_of_slots(self, frame: Pointers, callers_stack: u64) -> u64 {
        if self.is_simple() { callers_stack } else { frame.frame.wrapping_add(8) }
    }

    /// The whole step, for a rule that is no program.
    #[inline(always)]
    pub(super) fn restore(self, frame: &mut Registers, read: &mut impl FnMut(u64) -> Option<u64>) -> Result<(), End> {
        match self {
            _ if self.is(Base::StackPointer) => {}
            Self::OUTERMOST => return Err(End::Outermost),
            Self::UNKNOWN => return Err(End::NoRule),
            Self::SIGNAL => {}
            _ => _ = frame.get(Native::FRAME_POINTER)?,
        }
        let callee = frame.pointers();
        let caller = self.step_pointers(callee, &mut *read).ok_or(End::Unreadable)?;
        frame.is_interrupted = self.is(Base::Signal);
        if frame.is_interrupted {
            for (register, &offset) in Native::IN_SIGNAL_FRAME.iter().enumerate() {
                frame.set(register, read(callee.stack.wrapping_add(offset.into())));
            }
        }
        if self.frame_pointer_slot() != 0 {
            frame.set(Native::FRAME_POINTER, Some(caller.frame));
        }
        if self.0 >> 32 != 0 {
            for index in (1..Native::CALLEE_SAVED.len()).filter(|&index| self.slot(index) != 0) {
                let place = self.origin_of_slots(callee, caller.stack).wrapping_sub(self.slot(index));
                frame.load(Native::CALLEE_SAVED[index], place, callee.stack, read);
            }
        }
        frame.set(Native::INSTRUCTION_POINTER, Some(caller.instruction));
        frame.set(Native::STACK_POINTER, Some(caller.stack));
        Ok(())
    }
}
