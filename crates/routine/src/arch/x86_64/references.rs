//! The addresses that an instruction of the target's names.

use iced_x86::{Decoder, DecoderOptions, OpKind};

/// What the instruction at the start of `code`, which lies at `address`, may read, write or take the address of.
pub fn addresses_named(code: &[u8], address: u64) -> Vec<u64> {
    let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    let named = |operand| match instruction.op_kind(operand) {
        OpKind::Memory => Some(instruction.memory_displacement64()),
        _ => instruction.try_immediate(operand).ok(),
    };
    (0..instruction.op_count()).filter_map(named).collect()
}
