mod code;
mod frames;
mod instruction;
mod standard;

use std::ops::Range;
use std::rc::Rc;

use binary::Elf;
use model::ModuleAddress;
use rustc_hash::FxHashSet;

use super::{Architecture, Call, Convention, FrameShape, Left, Prologue, Rules, rust};
use crate::location::Storage;
use crate::types::Type;

const SP: u8 = 31;

pub struct Aarch64;

impl Architecture for Aarch64 {
    const STACK_POINTER: u8 = SP;
    const FRAME_ADDRESS: i64 = 0;
    const HOME_AREA_END: i64 = 0;
    const ARGUMENT_REGISTERS: &[u8] = &[0, 1, 2, 3, 4, 5, 6, 7];
    const RESULT_REGISTERS: &[u8] = &[0, 1];
    const VECTOR_ARGUMENTS: u8 = 8;
    const RESULT_POINTER: Option<u8> = Some(8);
    const ALIGNS_PAIRS: bool = true;

    fn register(number: u16) -> Option<(Storage, u32)> {
        match number {
            0..=31 => Some((Storage::General(number as u8), 8)),
            64..=95 => Some((Storage::Vector(number as u8 - 64), 16)),
            _ => None,
        }
    }

    fn call(rules: Rules, parameters: &[Rc<Type>], result: Option<&Type>) -> Call {
        match rules.convention {
            // Microsoft's differs only in variadic functions.
            Convention::C | Convention::Microsoft => standard::call(rules, parameters, result),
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

    fn frames(elf: &Elf, entries: &[ModuleAddress]) -> Vec<(ModuleAddress, u64, FrameShape)> {
        frames::frames(elf, entries)
    }
}
