//! `bpf_printk`, as eBPF functions that are verified with the rest.
//!
//! They send a record of the arguments, the format, and the text of each argument that the format shows with `%s`.

use super::{Content, Object, data};
use crate::instruction::Condition::*;
use crate::instruction::{FRAME, Instruction, Operation, R0, R1, R2, R3, R4, R5, R6, R7, R8, R9, Size};
use crate::maps::Map;
use crate::{Builder, Function, FunctionId, Helper, MapId, Origin};

pub const ARGUMENTS: usize = 12;
pub const FORMAT: usize = 8 * ARGUMENTS;
pub const FORMAT_SIZE: usize = 256;
pub const STRINGS: usize = FORMAT + FORMAT_SIZE;
pub const STRING_SIZE: usize = 128;

/// The size of a record with room for this many strings.
const fn record_size(strings: usize) -> i32 {
    (STRINGS + strings * STRING_SIZE) as i32
}

/// Gives the functions that stand for `bpf_trace_printk` and `bpf_trace_vprintk`.
pub(crate) fn add(object: &mut Object) -> [FunctionId; 2] {
    let ring = data::add(object, Map::ring("printk", data::DEFAULT_RING));
    object.contents.push(("printk".into(), ring, Content::Printk));
    let scan = object.add_function(scan());
    [false, true].map(|listed| object.add_function(print(ring, scan, listed)))
}

/// `bpf_trace_printk(format, size, a, b, c)` or, if `listed`, `bpf_trace_vprintk(format, size, list, list_size)`.
fn print(ring: MapId, scan: FunctionId, listed: bool) -> Function {
    let count = if listed { ARGUMENTS } else { 3 };
    // The frame holds the scan's three words, and then the record.
    let (size, mut code) = (record_size(count), Builder::new("bpf_printk", Origin::UNKNOWN));
    let (record, state) = (-size, -size - 24);
    code.set(R6, R1);
    for (kept, argument) in [(R7, R3), (R8, R4), (R9, R5)].into_iter().take(if listed { 2 } else { 3 }) {
        code.set(kept, argument);
    }
    code.address(R1, FRAME, state);
    code.set(R2, size + 24);
    code.helper(Helper::Zero);
    if listed {
        code.address(R1, FRAME, record);
        code.set(R2, R8);
        code.set(R3, R7);
        code.helper(Helper::Copy);
    } else {
        [(0, R7), (8, R8), (16, R9)].into_iter().for_each(|(offset, kept)| code.store(FRAME, record + offset, kept));
    }
    code.address(R1, FRAME, record + FORMAT as i32);
    code.set(R2, FORMAT_SIZE as i32);
    code.set(R3, R6);
    code.helper(Helper::ReadString);
    code.set(R1, FORMAT_SIZE as i32);
    code.push(Instruction::Function { to: R2, function: scan });
    code.address(R3, FRAME, state);
    code.set(R4, 0);
    code.helper(Helper::Repeat);
    for index in 0..count as i32 {
        let number = code.label();
        code.load(R0, FRAME, state + 16);
        code.branch(R0, NoBit, 1 << index, number);
        code.address(R1, FRAME, record + STRINGS as i32 + index * STRING_SIZE as i32);
        code.set(R2, STRING_SIZE as i32);
        code.load(R3, FRAME, record + 8 * index);
        code.helper(Helper::ReadString);
        code.bind(number);
    }
    code.push(Instruction::Map { to: R1, map: ring });
    code.address(R2, FRAME, record);
    code.set(R3, size);
    code.helper(Helper::Output);
    code.push(Instruction::Exit);
    code.finish(&[], (size + 24) as u32)
}

/// Takes one character of the format. Its three words say whether it is in a conversion, how many it has seen, and
/// which of them are `%s`.
fn scan() -> Function {
    let mut code = Builder::new("bpf_printk", Origin::UNKNOWN);
    let (percent, number, next, end) = (code.label(), code.label(), code.label(), code.label());
    code.compute(Operation::Add, R1, R2);
    code.push(Instruction::Load { size: Size::Byte, signed: false, to: R1, base: R1, offset: 24 + FORMAT as i32 });
    code.set(R0, 1);
    code.branch(R1, Equal, 0, end);
    code.load(R3, R2, 0);
    code.branch(R1, Equal, i32::from(b'%'), percent);
    code.branch(R3, Equal, 0, next);
    code.branch(R1, Below, i32::from(b'A'), next);
    b"hljzt".iter().for_each(|&length| code.branch(R1, Equal, i32::from(length), next));
    code.load(R4, R2, 8);
    code.branch(R1, NotEqual, i32::from(b's'), number);
    code.compute(Operation::ShiftLeft, R0, R4);
    code.load(R5, R2, 16);
    code.compute(Operation::Or, R5, R0);
    code.store(R2, 16, R5);
    code.bind(number);
    code.compute(Operation::Add, R4, 1);
    code.store(R2, 8, R4);
    code.bind(percent);
    code.compute(Operation::Xor, R3, 1);
    code.store(R2, 0, R3);
    code.bind(next);
    code.set(R0, 0);
    code.bind(end);
    code.push(Instruction::Exit);
    code.finish(&[], 0)
}
