//! What is known of one frame, and why there may be no next one.

use crate::arch::{Abi, Native};

/// A caller's frame lies above its callee's, unless the thread has switched stacks. A walk believes in this many switches.
const MOST_DESCENTS: u8 = 32;

/// Why a frame has no caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The table says that the stack ends here.
    Outermost,
    /// Some fibers end so, and so does a stack that was overwritten with zeros.
    NullReturnAddress,
    /// The code is in no module, or its module does not describe it.
    NoRule,
    Unreadable,
    /// The rule needs a register whose value in this frame is not known.
    LostRegister,
    Loop,
    /// The walk has no room for another frame.
    TooDeep,
}

impl End {
    /// No caller is left out.
    pub fn is_whole(self) -> bool {
        matches!(self, Self::Outermost | Self::NullReturnAddress)
    }
}

/// The registers that nearly every step is made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointers {
    pub instruction: u64,
    pub stack: u64,
    pub frame: u64,
}

impl Pointers {
    /// Whether a walk may take this for the caller of `callee`. It counts its steps down the stack in `descents`.
    #[inline(always)]
    pub fn goes_on_from(self, callee: Self, descents: &mut u8) -> bool {
        self.stack > callee.stack || {
            *descents = descents.saturating_add(1);
            *descents <= MOST_DESCENTS && (self.stack, self.instruction) != (callee.stack, callee.instruction)
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Registers {
    /// By their DWARF numbers.
    values: [u64; Native::REGISTERS],
    /// A bit for each.
    known: u64,
    /// The instruction is yet to run, and is not a return address.
    pub is_interrupted: bool,
    pub(super) descents: u8,
}

impl Default for Registers {
    fn default() -> Self {
        Self { values: [0; Native::REGISTERS], known: 0, is_interrupted: false, descents: 0 }
    }
}

impl Registers {
    /// Those of a thread that is about to run an instruction.
    pub fn of_thread(values: [u64; Native::REGISTERS]) -> Self {
        Self { values, known: u64::MAX, is_interrupted: true, descents: 0 }
    }

    pub fn get(&self, register: usize) -> Result<u64, End> {
        self.values.get(register).copied().filter(|_| self.known >> register & 1 != 0).ok_or(End::LostRegister)
    }

    pub fn set(&mut self, register: usize, value: Option<u64>) {
        if let Some(place) = self.values.get_mut(register) {
            *place = value.unwrap_or(0);
            self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
        }
    }

    /// Takes a caller's register from where its callee, whose stack pointer is `stack`, has saved it.
    pub(super) fn load(&mut self, register: usize, place: u64, stack: u64, read: &mut impl FnMut(u64) -> Option<u64>) {
        match read(place) {
            // In an epilogue, the table still names the place of a register that has been popped.
            None if place < stack => {}
            value => self.set(register, value),
        }
    }

    pub fn pointers(&self) -> Pointers {
        let values = &self.values;
        Pointers {
            instruction: values[Native::INSTRUCTION_POINTER],
            stack: values[Native::STACK_POINTER],
            frame: values[Native::FRAME_POINTER],
        }
    }

    /// A byte of the frame's current instruction. A call may be the last one of its function.
    pub fn lookup_address(&self) -> u64 {
        self.pointers().instruction.wrapping_sub((!self.is_interrupted).into())
    }
}

impl From<Pointers> for Registers {
    /// Those of a frame that has made a call.
    fn from(pointers: Pointers) -> Self {
        let mut registers = Self::default();
        registers.set(Native::INSTRUCTION_POINTER, Some(pointers.instruction));
        registers.set(Native::STACK_POINTER, Some(pointers.stack));
        registers.set(Native::FRAME_POINTER, Some(pointers.frame));
        registers
    }
}
