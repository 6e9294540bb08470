//! Hands out the registers and the stack of one call, for a convention that takes each kind of register in turn.

use std::rc::Rc;

use super::{Architecture, Call, Native, Rules};
use crate::location::{Location, Piece, Source, Storage};
use crate::types::{Copying, Type};

/// C++ passes and returns such a class by its address, whatever its size.
pub(super) fn is_never_copied(kind: &Type, rules: Rules) -> bool {
    kind.copying == Copying::NonTrivial || (kind.copying == Copying::Doubtful && rules.doubts_mean_memory)
}

pub(super) struct Supply {
    /// Those that are left.
    pub general: &'static [u8],
    /// How many are taken.
    pub vectors: u8,
    stack: u32,
}

impl Supply {
    pub fn for_result() -> Self {
        Self { general: Native::RESULT_REGISTERS, vectors: 0, stack: 0 }
    }

    pub fn has(&self, general: usize, vectors: usize) -> bool {
        general <= self.general.len() && vectors <= usize::from(Native::VECTOR_ARGUMENTS - self.vectors)
    }

    pub fn stack(&mut self, size: u32, alignment: u32) -> Source {
        let start = self.stack.checked_next_multiple_of(alignment.max(8)).unwrap_or(u32::MAX);
        self.stack = start.saturating_add(size);
        Storage::Memory(Native::STACK_POINTER).at(Native::FRAME_ADDRESS).advanced(start)
    }

    /// The next general register, or else a word of the stack.
    pub fn word(&mut self) -> Source {
        let register = self.general.split_off_first().map(|&register| Storage::General(register).at(0));
        register.unwrap_or_else(|| self.stack(8, 8))
    }

    /// The next vector register, or else room on the stack.
    pub fn vector(&mut self, size: u32) -> Source {
        if !self.has(0, 1) {
            return self.stack(size, size);
        }
        self.vectors += 1;
        Storage::Vector(self.vectors - 1).at(0)
    }

    /// The two halves of a 128-bit integer, each wherever there is room.
    pub fn halves(&mut self, start: u32) -> Vec<Piece> {
        [0, 8].map(|half| Piece { start: start + half, size: 8, source: self.word() }).into()
    }

    /// Makes ready for two words that are aligned as one, and says whether they go into registers.
    pub fn has_aligned_pair(&mut self) -> bool {
        if Native::ALIGNS_PAIRS {
            self.general = &self.general[self.general.len() % 2..];
        }
        self.has(2, 0)
    }

    /// After an argument whose place is not known, neither is that of any other.
    pub fn call(
        result: Location,
        is_returned_in_memory: bool,
        parameters: &[Rc<Type>],
        mut pass: impl FnMut(&mut Self, &Type) -> Option<Location>,
    ) -> Call {
        let mut supply = Self { general: Native::ARGUMENT_REGISTERS, vectors: 0, stack: 0 };
        let result_pointer = is_returned_in_memory
            .then(|| Native::RESULT_POINTER.map_or_else(|| supply.word().storage, Storage::General));
        let mut places: Vec<_> = parameters.iter().map_while(|kind| pass(&mut supply, kind)).collect();
        places.resize(parameters.len(), Location::Unknown);
        Call { parameters: places, result, result_pointer }
    }
}

/// A function that has the address of its result as its first argument returns that address. Any other need not.
pub(super) const RETURNED_IN_MEMORY: Location = Location::Indirect(Source {
    storage: match Native::RESULT_POINTER {
        Some(register) => Storage::AtEntry(register),
        None => Storage::General(Native::RESULT_REGISTERS[0]),
    },
    offset: 0,
});
