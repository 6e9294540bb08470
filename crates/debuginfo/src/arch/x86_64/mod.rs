mod code;
mod microsoft;
mod rust;
mod system_v;

use std::ops::Range;
use std::rc::Rc;

use binary::Elf;
use model::ModuleAddress;
use rustc_hash::FxHashSet;

use super::{Architecture, Call, Convention, Left, Prologue, Rules};
use crate::location::{Location, Piece, Source, Storage};
use crate::types::{Copying, Type};

const RAX: u8 = 0;
const RDX: u8 = 1;
const RCX: u8 = 2;
const RSI: u8 = 4;
const RDI: u8 = 5;
const RSP: u8 = 7;
const VECTOR_ARGUMENTS: u8 = 8;

pub struct X86_64;

impl Architecture for X86_64 {
    const STACK_POINTER: u8 = RSP;
    const FRAME_ADDRESS: i64 = 8;
    const ARGUMENT_REGISTERS: &[u8] = &[RDI, RSI, RDX, RCX, 8, 9];
    const RESULT_REGISTERS: &[u8] = &[RAX, RDX];

    fn register(number: u16) -> Option<(Storage, u32)> {
        match number {
            0..=15 => Some((Storage::General(number as u8), 8)),
            17..=32 => Some((Storage::Vector(number as u8 - 17), 16)),
            _ => None,
        }
    }

    fn call(rules: Rules, parameters: &[Rc<Type>], result: Option<&Type>) -> Call {
        match rules.convention {
            Convention::C => system_v::call(rules, parameters, result),
            Convention::Microsoft => microsoft::call(rules, parameters, result),
            Convention::Rust => rust::call(rules, parameters, result),
        }
    }

    fn prologue(elf: &Elf, entry: ModuleAddress) -> Prologue {
        code::prologue(elf.bytes_from(entry).unwrap_or_default())
    }

    fn registers_read(elf: &Elf, entry: ModuleAddress) -> FxHashSet<Storage> {
        code::registers_read(elf, entry)
    }

    fn endings(elf: &Elf, code: Range<ModuleAddress>) -> Vec<Vec<Left>> {
        let bytes = elf.bytes_from(code.start).and_then(|bytes| bytes.get(..(code.end - code.start) as usize));
        code::endings(bytes.unwrap_or_default())
    }
}

/// C++ passes and returns such a class by its address, whatever its size.
fn is_never_copied(kind: &Type, rules: Rules) -> bool {
    kind.copying == Copying::NonTrivial || (kind.copying == Copying::Doubtful && rules.doubts_mean_memory)
}

/// Hands out the registers and the stack of one call, in System V's order.
struct Supply {
    general: &'static [u8],
    vectors: u8,
    stack: u32,
}

impl Supply {
    fn for_arguments() -> Self {
        Self { general: X86_64::ARGUMENT_REGISTERS, vectors: 0, stack: 0 }
    }

    fn for_result() -> Self {
        Self { general: X86_64::RESULT_REGISTERS, vectors: 0, stack: 0 }
    }

    fn has(&self, general: usize, vectors: usize) -> bool {
        general <= self.general.len() && vectors <= usize::from(VECTOR_ARGUMENTS - self.vectors)
    }

    fn stack(&mut self, size: u32, alignment: u32) -> Source {
        let start = self.stack.checked_next_multiple_of(alignment.max(8)).unwrap_or(u32::MAX);
        self.stack = start.saturating_add(size);
        Storage::Memory(RSP).at(X86_64::FRAME_ADDRESS).advanced(start)
    }

    /// The next general register, or else a word of the stack.
    fn word(&mut self) -> Source {
        let register = self.general.split_off_first().map(|&register| Storage::General(register).at(0));
        register.unwrap_or_else(|| self.stack(8, 8))
    }

    /// The next vector register, or else room on the stack.
    fn vector(&mut self, size: u32) -> Source {
        if !self.has(0, 1) {
            return self.stack(size, size);
        }
        self.vectors += 1;
        Storage::Vector(self.vectors - 1).at(0)
    }

    /// The two halves of a 128-bit integer, each wherever there is room.
    fn halves(&mut self, start: u32) -> Vec<Piece> {
        [0, 8].map(|half| Piece { start: start + half, size: 8, source: self.word() }).into()
    }

    /// After an argument whose place is not known, neither is that of any other.
    fn call(
        result: Location,
        is_returned_in_memory: bool,
        parameters: &[Rc<Type>],
        mut pass: impl FnMut(&mut Self, &Type) -> Option<Location>,
    ) -> Call {
        let mut supply = Self::for_arguments();
        let result_pointer = is_returned_in_memory.then(|| supply.word().storage);
        let mut places: Vec<_> = parameters.iter().map_while(|kind| pass(&mut supply, kind)).collect();
        places.resize(parameters.len(), Location::Unknown);
        Call { parameters: places, result, result_pointer }
    }
}

/// A function that writes its result to memory returns the address.
const RETURNED_IN_MEMORY: Location = Location::Indirect(Source { storage: Storage::General(RAX), offset: 0 });
