//! Instructions and registers of x86-64.

use supervise::arch::{RegisterSet, Registers};

pub const STACK_POINTER: gimli::Register = gimli::X86_64::RSP;

/// The registers of a function that has made a call, as `Registers::by_dwarf_number` has them.
pub struct Frame(pub [u64; 17]);

impl Frame {
    /// That of the caller of a function that has pushed nothing.
    pub fn above_leaf(registers: &Registers, read_word: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        let (mut above, stack) = (registers.by_dwarf_number(), registers.stack().0);
        (above[usize::from(STACK_POINTER.0)], above[16]) = (stack.checked_add(8)?, read_word(stack)?);
        Some(Self(above))
    }

    pub fn instruction(&self) -> u64 {
        self.0[16]
    }

    pub fn stack(&self) -> u64 {
        self.0[usize::from(STACK_POINTER.0)]
    }

    pub fn kept_registers(&self) -> Vec<u64> {
        use gimli::X86_64 as X;
        [X::RBX, X::RBP, X::R12, X::R13, X::R14, X::R15].map(|register| self.0[usize::from(register.0)]).into()
    }
}
