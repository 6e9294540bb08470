//! What depends on the processor: its registers, its calling conventions, and what a function's first instructions do.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod labels;
mod rust;
mod supply;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::ops::Range;
use std::rc::Rc;

use binary::Elf;
use model::ModuleAddress;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::location::{Location, Source, Storage};
use crate::types::Type;

#[cfg(target_arch = "x86_64")]
pub type Native = x86_64::X86_64;
#[cfg(target_arch = "aarch64")]
pub type Native = aarch64::Aarch64;

pub trait Architecture {
    const STACK_POINTER: u8;
    /// How far above the stack pointer a function's canonical frame address is, at its entry.
    const FRAME_ADDRESS: i64;
    /// Some convention has a function keep its register arguments below this offset, in its caller's frame.
    const HOME_AREA_END: i64;
    /// The general registers in which C passes its arguments, and those in which it returns its result.
    const ARGUMENT_REGISTERS: &[u8];
    const RESULT_REGISTERS: &[u8];
    const VECTOR_ARGUMENTS: u8;
    /// The register in which a caller says where a large result is to go, unless that is the first argument.
    const RESULT_POINTER: Option<u8>;
    /// Two words that are aligned as one start in an even register.
    const ALIGNS_PAIRS: bool;

    /// The register with this DWARF number, and its size.
    fn register(number: u16) -> Option<(Storage, u32)>;

    /// Where the arguments are at a function's entry, and where its result is as it returns.
    fn call(rules: Rules, parameters: &[Rc<Type>], result: Option<&Type>) -> Call;

    /// Follows the moves at the start of a function, up to its first branch or call.
    fn prologue(elf: &Elf, entry: ModuleAddress) -> Prologue;

    /// The registers for arguments that the function is seen to read before it writes them.
    fn registers_read(elf: &Elf, entry: ModuleAddress) -> FxHashSet<Storage>;

    /// For each return in this code, what the instructions since the last branch or call put in registers for results.
    fn endings(elf: &Elf, code: Range<ModuleAddress>) -> Vec<Vec<Left>>;

    /// The address, size and frame of each instruction that these entries lead to, in order. It is for the code that the
    /// platform's tools leave without call-frame information, and gives nothing where they leave none.
    fn frames(elf: &Elf, entries: &[ModuleAddress]) -> Vec<(ModuleAddress, u64, FrameShape)>;
}

/// What a function has done to the stack before some instruction.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct FrameShape {
    /// How far the stack pointer is below the caller's.
    pub size: u64,
    /// The same for the places of the general registers that it has saved.
    pub saved: FxHashMap<u8, u64>,
}

/// The last write to a register before a return.
pub struct Left {
    pub register: Storage,
    pub size: u32,
    /// If not, it is written for the caller.
    pub is_read: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    /// The platform's own, which C++ extends.
    C,
    /// `__attribute__((ms_abi))`.
    Microsoft,
    Rust,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compiler {
    /// Or any other that keeps to the ABI.
    Gcc,
    Clang {
        version: u32,
    },
    Rustc,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub convention: Convention,
    pub compiler: Compiler,
    /// DWARF leaves some things open, such as whether a struct is `repr(C)` or a file was built for wide vectors.
    /// This takes each in the way that puts the value in memory. A place is certain if both ways lead to it.
    pub doubts_mean_memory: bool,
}

pub struct Call {
    pub parameters: Vec<Location>,
    pub result: Location,
    /// The register in which the caller says where the result is to go.
    pub result_pointer: Option<Storage>,
}

/// What a function does with its arguments before its body runs. Offsets count from the stack pointer at its entry.
#[derive(Default)]
pub struct Prologue {
    /// For each byte of the stack, where the first thing that is copied to it was at the entry.
    pub copies: FxHashMap<i64, Source>,
    /// The general registers that point into the frame once it is set up.
    pub frame: FxHashMap<u8, i64>,
    /// Each write to a register: how far from the entry it ends, and where the word was at the entry if it is a copy.
    pub writes: Vec<(u64, Storage, Option<Source>)>,
    /// For each register that is written, how many of its first bytes stay as they came, as when it is only widened.
    pub kept: FxHashMap<Storage, u32>,
    /// How far from the entry the last copy of an argument ends.
    pub length: u64,
    /// How far from the entry the first branch or call is.
    pub followed: u64,
}
