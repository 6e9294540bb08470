//! The contract of an instruction set. A port is one folder beside this file, with a [`Backend`] and a [`Lifter`]. The names of its
//! registers and system calls are `abi`'s.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod callees;
mod counter;
mod lanes;
mod needs;
mod objections;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use crate::library::{Block, Library, Site};
use crate::meaning::{Cell, Code, Decoded, Term, Writer};
use crate::place::Location;
use crate::verifier::Verified;

#[cfg(target_arch = "aarch64")]
pub type Native = aarch64::Aarch64;
#[cfg(target_arch = "x86_64")]
pub type Native = x86_64::X86_64;

pub trait Backend {
    /// Whether a bit-field without a name counts toward the alignment of its struct in C.
    const UNNAMED_BITS_ALIGN: bool;
    /// A TLS descriptor's argument is an offset from the thread pointer, or an address. If such offsets are positive,
    /// this tells the two apart: the function that takes an offset has it as its first or second instruction.
    const TAKES_THREAD_OFFSET: Option<u32>;

    /// Position-independent code for these sites, with every routine and helper that they need.
    fn library(verified: &Verified, block: Block, sites: &[Site]) -> Result<Library, String>;
    /// One operand as the assembler wrote it. `symbol` gives the address of a name.
    fn usdt_operand(text: &str, symbol: &mut dyn FnMut(&str) -> Option<u64>) -> Option<Location>;

    /// Reads a USDT note's arguments: each one's size, negative if signed, and its place.
    /// `symbol` gives the address of a name in the note's file, or says why it is not known.
    fn usdt_arguments(text: &str, symbol: &dyn Fn(&str) -> Result<u64, String>) -> Vec<(i8, Location)> {
        let argument = |text: &str| {
            let (size, operand) = text.split_once('@').unwrap_or(("8", text));
            let mut why = format!("its operand, `{operand}`, is not supported");
            let location = Self::usdt_operand(operand, &mut |name| symbol(name).map_err(|cause| why = cause).ok());
            (size.trim_end_matches('f').parse().unwrap_or(8), location.unwrap_or(Location::Unknown(why)))
        };
        // An operand may have spaces between its brackets.
        let mut is_inside = false;
        let separates = |letter: char| {
            is_inside = letter == '[' || (is_inside && letter != ']');
            letter.is_whitespace() && !is_inside
        };
        text.split(separates).filter(|text| !text.is_empty()).map(argument).collect()
    }
}

/// Says what the instructions of a native object mean.
pub trait Lifter {
    const MACHINE: object::Architecture;
    const CELLS: usize;
    const STACK_POINTER: Cell;
    /// The calling convention, as far as helpers need it.
    const ARGUMENTS: [Cell; 5];
    const RESULT: Cell;
    /// Two cells that any call may change, and that hold no argument.
    const SCRATCH: [Cell; 2];
    /// Where a call puts its return address, unless that is the stack.
    const LINK: Option<Cell> = None;
    /// Those that a function keeps for its caller, if it saves them with stores like any other.
    const KEPT: &[Cell] = &[];
    /// `struct pt_regs` and the macros that read it, in C.
    const HEADER: &str;

    fn decode(code: Code, at: u64) -> Decoded;
    /// As the assembler writes the instruction.
    fn spelling(code: Code, at: u64) -> String;
    /// What a return does besides leaving.
    fn leave(writer: &Writer);

    /// Writes what a function does that this processor's compilers call by themselves, and gives its result.
    fn support<'a>(_name: &str, _writer: &'a Writer) -> Option<Term<'a>> {
        None
    }

    /// Whether the symbol only says where code or data starts.
    fn is_mapping_symbol(_name: &str) -> bool {
        false
    }
}
