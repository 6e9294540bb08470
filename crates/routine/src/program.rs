//! A set of routines, with the functions and maps that they share.

use std::sync::Arc;

use abi::arch::{ContextWord, Word};

use crate::instruction::{FunctionId, Instruction};
use crate::maps::Map;
use crate::{Origin, Source};

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub functions: Vec<Function>,
    pub routines: Vec<Routine>,
    pub maps: Vec<Map>,
    pub sources: Vec<Source>,
}

#[derive(Clone, Debug, Default)]
pub struct Function {
    pub name: String,
    pub code: Vec<Instruction>,
    /// Where each instruction came from.
    pub origins: Vec<Origin>,
    /// If it was lifted, the machine instruction that each came from, as a message shows it.
    pub quotes: Vec<Arc<str>>,
    /// Bytes of stack, a multiple of 8.
    pub frame: u32,
}

impl Function {
    pub fn origin(&self, at: usize) -> Option<Origin> {
        self.origins.get(at).copied().filter(|&origin| origin != Origin::UNKNOWN)
    }
}

/// A function that a probe runs.
#[derive(Clone, Debug)]
pub struct Routine {
    pub name: String,
    pub function: FunctionId,
    pub context: Context,
}

/// What the routine's argument points at. It can only be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    /// The kernel's `struct pt_regs`.
    Registers,
    /// The kernel's `struct trace_event_raw_sys_enter`: a header, the number and six arguments.
    SystemCallEntry,
    /// The kernel's `struct trace_event_raw_sys_exit`: a header, the number and the result.
    SystemCallExit,
}

impl Context {
    /// Where each word of it comes from. `None` is always zero.
    pub(crate) fn words(self) -> &'static [Option<Word>] {
        const REGISTERS: [Option<Word>; Word::COUNT] = {
            let (mut words, mut index) = ([None; Word::COUNT], 0);
            while index < Word::COUNT {
                words[index] = Some(Word::NAMES[index].0);
                index += 1;
            }
            words
        };
        const ENTRY: [Option<Word>; 8] = {
            let [a, b, c, d, e, f] = Word::SYSTEM_CALL_ARGUMENTS;
            [None, Some(Word::SYSTEM_CALL_NUMBER), Some(a), Some(b), Some(c), Some(d), Some(e), Some(f)]
        };
        match self {
            Self::Registers => &REGISTERS,
            Self::SystemCallEntry => &ENTRY,
            Self::SystemCallExit => &[None, Some(Word::SYSTEM_CALL_NUMBER), Some(Word::RESULT)],
        }
    }
}
