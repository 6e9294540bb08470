//! A rule in one word, and the step that it describes.

use core::ops::Range;

use super::packing::{self, Slots};
use super::registers::{End, Pointers, Registers};
use crate::arch::{Abi, Native};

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
    /// As `StackPointer`, with the return address still in the link register.
    Leaf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Rule(pub u64);

impl Rule {
    pub const SIGNAL: Self = Self(Base::Signal as u64);
    pub const OUTERMOST: Self = Self(Base::Outermost as u64);
    pub const UNKNOWN: Self = Self(Base::Unknown as u64);
    /// For code that has been called, and has not touched the stack.
    pub const AT_ENTRY: Self = Self(
        if Native::HAS_LINK_REGISTER { Base::Leaf } else { Base::StackPointer } as u64
            | Native::RETURN_ADDRESS_SLOT << 8,
    );

    /// The offset is in bytes. `None` if it or the slots do not fit.
    pub fn new(base: Base, offset: u64, slots: Slots) -> Option<Self> {
        let is_sound = (base == Base::Leaf) == (slots.return_address == 0);
        let is_sound = is_sound && !(base == Base::Stored && Native::HAS_LINK_REGISTER);
        packing::pack(offset, slots).filter(|_| is_sound).map(|word| Self(base as u64 | word))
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

    #[inline(always)]
    fn slot(self, index: usize) -> u64 {
        packing::slot(self.0, index)
    }

    /// As in [`Slots`].
    #[inline(always)]
    pub fn frame_pointer_slot(self) -> u64 {
        self.slot(0)
    }

    #[inline(always)]
    pub fn return_slot(self) -> u64 {
        packing::return_slot(self.0)
    }

    #[inline(always)]
    pub fn offset(self) -> u64 {
        packing::offset(self.0)
    }

    /// A step takes more than the frame's three pointers, or may do so.
    #[inline(always)]
    pub fn needs_registers(self) -> bool {
        self.is(Base::Program) || (Native::HAS_LINK_REGISTER && self.is(Base::Leaf))
    }

    /// The part of a step that finds the caller's three pointers. `None` if the rule has no such step, or a read fails.
    #[inline(always)]
    pub fn step_pointers(self, frame: Pointers, mut read: impl FnMut(u64) -> Option<u64>) -> Option<Pointers> {
        let offset = self.offset();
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
        let instruction = Native::code_address(read(stack.wrapping_sub(self.return_slot()))?);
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
            _ if Native::HAS_LINK_REGISTER && self.is(Base::Leaf) => return self.restore_leaf(frame, read),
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
        if packing::has_others(self.0) {
            for index in (1..Native::CALLEE_SAVED.len()).filter(|&index| self.slot(index) != 0) {
                let place = self.origin_of_slots(callee, caller.stack).wrapping_sub(self.slot(index));
                frame.load(Native::CALLEE_SAVED[index], place, callee.stack, read);
            }
        }
        frame.set(Native::INSTRUCTION_POINTER, Some(caller.instruction));
        frame.set(Native::STACK_POINTER, Some(caller.stack));
        Ok(())
    }

    #[cold]
    fn restore_leaf(self, frame: &mut Registers, read: &mut impl FnMut(u64) -> Option<u64>) -> Result<(), End> {
        let (link, stack) = (frame.get(Native::RETURN_ADDRESS)?, frame.pointers().stack);
        let callers_stack = stack.wrapping_add(self.offset());
        for index in (0..Native::CALLEE_SAVED.len()).filter(|&index| self.slot(index) != 0) {
            frame.load(Native::CALLEE_SAVED[index], callers_stack.wrapping_sub(self.slot(index)), stack, read);
        }
        frame.is_interrupted = false;
        frame.set(Native::INSTRUCTION_POINTER, Some(Native::code_address(link)));
        frame.set(Native::STACK_POINTER, Some(callers_stack));
        Ok(())
    }
}
