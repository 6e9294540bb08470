mod code;
mod microsoft;
mod system_v;

use std::ops::Range;
use std::rc::Rc;

use binary::Elf;
use model::ModuleAddress;
use rustc_hash::FxHashSet;

use super::{Architecture, Call, Convention, FrameShape, Left, Prologue, Rules, rust};
use crate::location::Storage;
use crate::types::Type;

const RAX: u8 = 0;
const RDX: u8 = 1;
const RCX: u8 = 2;
const RSI: u8 = 4;
const RDI: u8 = 5;
const RSP: u8 = 7;

pub struct X86_64;

impl Architecture for X86_64 {
    const STACK_POINTER: u8 = RSP;
    const FRAME_ADDRESS: i64 = 8;
    /// That of Microsoft.
    const HOME_AREA_END: i64 = 40;
    const ARGUMENT_REGISTERS: &[u8] = &[RDI, RSI, RDX, RCX, 8, 9];
    const RESULT_REGISTERS: &[u8] = &[RAX, RDX];
    const VECTOR_ARGUMENTS: u8 = 8;
    const RESULT_POINTER: Option<u8> = None;
    const ALIGNS_PAIRS: bool = false;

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

    fn frames(_: &Elf, _: &[ModuleAddress]) -> Vec<(ModuleAddress, u64, FrameShape)> {
        Vec::new()
    }
}
