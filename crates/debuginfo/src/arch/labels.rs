//! Runs a prologue on labels in place of values.
//!
//! Without optimisation, DWARF gives only the slot in the frame that a parameter has once the prologue has run. The labels
//! show where the contents of that slot came from, whatever the convention:
//!
//! ```text
//! move a, b            the first bytes of a are now b[0..4]
//! store a byte of a    the slot is now b[0]
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Architecture, Native, Prologue};
use crate::location::{Source, Storage};

pub(super) const MOST_INSTRUCTIONS: usize = 512;
/// Where the stack pointer is taken to be once it has been aligned: far from anything whose offset is known.
pub(super) const ALIGNED_FRAME: i64 = -1 << 40;
pub(super) const STACK: Storage = Storage::Memory(Native::STACK_POINTER);

/// Where each byte of a register was at the entry.
pub(super) type Bytes = [Option<Source>; 16];

fn bytes_from(source: Source) -> Bytes {
    std::array::from_fn(|place| Some(source.advanced(place as u32)))
}

/// Where the first eight bytes were, if that is one place.
fn word(bytes: Bytes) -> Option<Source> {
    bytes[0].filter(|&first| bytes[..8] == bytes_from(first)[..8])
}

/// `size` of the bytes, from `first` on.
pub(super) fn cut(bytes: Bytes, first: usize, size: usize) -> Bytes {
    std::array::from_fn(|place| bytes.get(first + place).copied().flatten().filter(|_| place < size))
}

pub(super) fn is_for_arguments(storage: Storage) -> bool {
    match storage {
        Storage::General(number) => {
            Native::ARGUMENT_REGISTERS.contains(&number) || Native::RESULT_POINTER == Some(number)
        }
        Storage::Vector(number) => number < Native::VECTOR_ARGUMENTS,
        _ => false,
    }
}

#[derive(Default)]
pub(super) struct Labels {
    /// The registers that have been written.
    registers: FxHashMap<Storage, Bytes>,
    /// The general registers that point into the stack.
    pub pointers: FxHashMap<u8, i64>,
    stack: FxHashMap<i64, Option<Source>>,
    copied: FxHashSet<Source>,
    /// The frame is complete, and the stack pointer moves again only for a call or to return.
    pub is_set_up: bool,
    pub found: Prologue,
}

impl Labels {
    pub fn at_entry() -> Self {
        Self { pointers: [(Native::STACK_POINTER, 0)].into_iter().collect(), ..Self::default() }
    }

    pub fn register(&self, register: Storage) -> Bytes {
        self.registers.get(&register).copied().unwrap_or_else(|| bytes_from(register.at(0)))
    }

    /// Whether the register holds what the function must keep for its caller, if anything.
    pub fn is_callers(&self, register: Storage) -> bool {
        !is_for_arguments(register) && !self.registers.contains_key(&register)
    }

    /// What lies at an offset from a general register, if that is in the stack or behind a pointer that was passed in one.
    pub fn address(&self, base: u8, offset: i64) -> Option<Source> {
        if let Some(start) = self.pointers.get(&base) {
            return Some(STACK.at(start.wrapping_add(offset)));
        }
        match word(self.register(Storage::General(base)))? {
            Source { storage: Storage::General(number), offset: 0 } => Some(Storage::Memory(number).at(offset)),
            _ => None,
        }
    }

    pub fn load(&self, address: Source) -> Bytes {
        bytes_from(address).map(|byte| match byte? {
            Source { storage: STACK, offset } => {
                self.stack.get(&offset).copied().unwrap_or(byte.filter(|_| offset >= Native::FRAME_ADDRESS))
            }
            _ => byte,
        })
    }

    /// By an instruction that ends `end` bytes from the entry.
    pub fn store(&mut self, address: Source, size: usize, bytes: Bytes, end: u64) {
        for place in (0..size.min(64)).filter(|_| address.storage == STACK) {
            let (offset, byte) = (address.advanced(place as u32).offset, bytes.get(place).copied().flatten());
            self.stack.insert(offset, byte);
            let is_own = |byte: &Source| offset < 0 || (offset < Native::HOME_AREA_END && byte.storage.is_register());
            if let Some(byte) = byte.filter(is_own) {
                self.found.copies.entry(offset).or_insert(byte);
                if (is_for_arguments(byte.storage) || byte.storage == STACK) && self.copied.insert(byte) {
                    self.found.length = end;
                }
            }
        }
    }

    /// `pointed` is where in the stack the register then points.
    pub fn write(&mut self, register: Storage, bytes: Bytes, pointed: Option<i64>, end: u64) {
        self.registers.insert(register, bytes);
        let kept = (0..).zip(bytes).take_while(|&(place, byte)| byte == Some(register.at(place))).count() as u32;
        self.found.kept.entry(register).and_modify(|least| *least = kept.min(*least)).or_insert(kept);
        self.found.writes.push((end, register, word(bytes)));
        if let Storage::General(number) = register {
            self.pointers.remove(&number);
            self.pointers.extend(pointed.map(|offset| (number, offset)));
        }
    }

    /// Takes the frame as complete. `is_known`: the stack pointer too is as the body has it.
    pub fn complete_frame(&mut self, is_known: bool) {
        self.is_set_up = true;
        self.found.frame = self.pointers.clone();
        self.found.frame.retain(|&number, _| is_known || number != Native::STACK_POINTER);
    }
}
