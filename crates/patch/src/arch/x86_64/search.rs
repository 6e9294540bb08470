//! Searches code for a few kinds of instruction by their bytes, which is many times quicker than decoding it.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use model::ModuleAddress;
use wide::u8x16;

use super::LONGEST_INSTRUCTION;
use crate::arch::Reference;
use crate::code::Code;

const ESCAPE: u8 = 0x0f;
/// Decodings from different bytes fall into step long before they have gone this far.
const RUN_UP: usize = 160;
const SHORT_RUN_UP: usize = 28;
const GS_PREFIX: u8 = 0x65;
/// As instructions number them.
const RSP: u8 = 4;
const RBP: u8 = 5;

/// Visits each offset in `part` for which `marks` sets a lane. It is given 16 bytes, and the 16 that start one later.
#[inline(always)]
fn for_each_marked(
    bytes: &[u8],
    part: Range<usize>,
    marks: impl Fn(u8x16, u8x16) -> u8x16,
    mut visit: impl FnMut(usize),
) {
    for start in part.clone().step_by(64) {
        let mut last = [0; 65];
        let block = bytes[start..].first_chunk::<65>().unwrap_or_else(|| {
            last[..bytes.len() - start].copy_from_slice(&bytes[start..]);
            &last
        });
        let lanes = |at: usize| u8x16::from(*block[at..].first_chunk::<16>().unwrap_or(&[0; 16]));
        let mask_at = |at: usize| u64::from(marks(lanes(at), lanes(at + 1)).move_mask() as u16) << at;
        let mut mask = mask_at(0) | mask_at(16) | mask_at(32) | mask_at(48);
        while mask != 0 && start + (mask.trailing_zeros() as usize) < part.end {
            visit(start + mask.trailing_zeros() as usize);
            mask &= mask - 1;
        }
    }
}

#[inline(always)]
fn is(bytes: u8x16, mask: u8, value: u8) -> u8x16 {
    (bytes & u8x16::splat(mask)).cmp_eq(u8x16::splat(value))
}

pub(super) fn references(
    code: &Code<'_>,
    from: Range<ModuleAddress>,
    wanted: impl Fn(ModuleAddress) -> bool,
    mut visit: impl FnMut(Reference),
) {
    let bytes = code.bytes_from(from.start);
    let part = 0..bytes.len().min((from.end - from.start) as usize);
    let number_at = |at: usize| bytes.get(at..).and_then(<[u8]>::first_chunk).map(|&number| i32::from_le_bytes(number));
    // `call` and `jmp`, a long conditional branch, and the ModRM byte of an operand that counts from the instruction.
    let marks =
        |first, next| is(first, 0xfe, 0xe8) | (is(first, 0xff, ESCAPE) & is(next, 0xf0, 0x80)) | is(first, 0xc7, 0x05);
    for_each_marked(bytes, part.clone(), marks, |at| {
        let operand = at + 1 + usize::from(bytes[at] == ESCAPE);
        let to = from.start + (operand as i64 + 4 + i64::from(number_at(operand).unwrap_or(i32::MIN))) as u64;
        let is_branch = bytes[at] & 0xc7 != 0x05;
        // `lea` with a 64-bit result. At the start of the part, those bytes cannot be seen.
        let takes_address = !is_branch && (at < 2 || (bytes[at - 1] == 0x8d && bytes[at - 2] & 0xf8 == 0x48));
        if takes_address || wanted(to) {
            visit(Reference { from: from.start + at as u64, to, is_branch, takes_address });
        }
    });
    for at in part.filter(|_| !code.position_independent) {
        if let Some(to) = number_at(at).map(|number| ModuleAddress((number as u32).into())).filter(|&to| wanted(to)) {
            visit(Reference { from: from.start + at as u64, to, is_branch: false, takes_address: false });
        }
    }
}

pub(super) fn kernel_suspects(
    section: &[u8],
    part: Range<usize>,
    function_start: impl Fn(usize) -> Option<usize>,
) -> Vec<usize> {
    let mut suspects = Vec::new();
    let marks = |first, next| {
        is(first, 0xff, ESCAPE) & (is(next, 0xff, 0x05) | is(next, 0xff, 0xae)) | is(first, 0xff, GS_PREFIX)
    };
    for_each_marked(section, part, marks, |at| {
        let fits = match section[at..] {
            // This byte is common, so most are ruled out by a short look.
            [GS_PREFIX, ..] => {
                is_suspect(&Decoder::new(64, &section[at..], DecoderOptions::NONE).decode())
                    && may_be_opcode(section, at, SHORT_RUN_UP)
            }
            // `syscall`, and the group that has `rdgsbase` and `wrgsbase` among fences and others.
            [_, 0x05, ..] | [_, 0xae, 0xc8..=0xcf | 0xd8..=0xdf, ..] => true,
            _ => false,
        };
        if fits && function_start(at).is_none_or(|start| may_be_opcode(&section[start..], at - start, RUN_UP)) {
            suspects.push(at);
        }
    });
    suspects
}

pub(super) fn stack_load_suspects(section: &[u8], part: Range<usize>) -> Vec<usize> {
    let mut suspects = Vec::new();
    let is_move = |next| is(next, 0xfd, 0x89) | is(next, 0xff, 0x87) | is(next, 0xff, 0x94);
    for_each_marked(
        section,
        part,
        |first, next| is(first, 0xf8, 0x48) & is_move(next),
        |at| {
            let [prefix, opcode, operands, index, ..] = section[at..] else { return };
            let (register, other) = (operands >> 3 & 7 | prefix << 1 & 8, operands & 7 | prefix << 3 & 8);
            let (is_direct, base) = (operands >= 0xc0, if operands & 7 == 4 { index & 7 | other & 8 } else { other });
            // One from the frame pointer, or from within the frame, only ends a function.
            let is_in_frame = !is_direct && (base == RSP || (base == RBP && operands >= 0x40));
            let is_load = match opcode {
                0x89 => is_direct && other == RSP && register != RBP,
                0x8b => register == RSP && !is_in_frame && !(is_direct && other == RBP),
                0x87 => register == RSP || (is_direct && other == RSP),
                _ => prefix & 1 == 0,
            };
            suspects.extend(is_load.then_some(at));
        },
    );
    suspects
}

fn is_suspect(decoded: &Instruction) -> bool {
    matches!(decoded.mnemonic(), Mnemonic::Syscall | Mnemonic::Wrgsbase | Mnemonic::Rdgsbase)
        || (decoded.segment_prefix() == Register::GS && decoded.op_kinds().any(|kind| kind == OpKind::Memory))
}

/// Far into a function, one of any 15 bytes in a row starts an instruction. So it is enough to decode from each of those.
fn may_be_opcode(function: &[u8], at: usize, run_up: usize) -> bool {
    let first = at.saturating_sub(run_up);
    let starts = if first == 0 { 0..1 } else { first..first + LONGEST_INSTRUCTION as usize };
    let (mut decoder, mut decoded) = (Decoder::new(64, function, DecoderOptions::NONE), Instruction::default());
    let (mut is_seen, mut has_arrived) = ([false; RUN_UP + 1], false);
    for start in starts {
        _ = decoder.set_position(start);
        while !std::mem::replace(&mut is_seen[decoder.position() - first], true) {
            decoder.decode_out(&mut decoded);
            if decoded.is_invalid() {
                break;
            } else if decoder.position() > at {
                if is_suspect(&decoded) {
                    return true;
                }
                has_arrived = true;
                break;
            }
        }
    }
    // Data, or an instruction that is newer than the decoder, has got in the way.
    !has_arrived
}
