//! Finds where a compiler has inlined the usual target of a call through a pointer, behind a test of that pointer.

use std::ops::Range;

use binary::Elf;
use iced_x86::{ConditionCode, FlowControl, Instruction, Mnemonic, OpKind, Register};
use model::ModuleAddress;

use super::values::{Held, decode, decode_all, held_before, successors};
use crate::arch::FunctionPointer;

const LEA: u8 = 0x8d;
/// From the test, the call through the pointer comes within so many instructions.
const FURTHEST_CALL: usize = 64;

pub(super) fn places_naming(elf: &Elf, addresses: &[ModuleAddress]) -> Vec<ModuleAddress> {
    let mut places = Vec::new();
    for section in elf.code_ranges() {
        let bytes = elf.bytes_from(section.start).unwrap_or_default();
        let bytes = &bytes[..bytes.len().min((section.end - section.start) as usize)];
        let takes_one = |&at: &usize| {
            let distance = bytes.get(at + 2..).and_then(<[u8]>::first_chunk).map(|&it| i32::from_le_bytes(it));
            distance.is_some_and(|it| addresses.contains(&(section.start + (at as i64 + 6 + i64::from(it)) as u64)))
        };
        let mut offsets: Vec<_> = memchr::memchr_iter(LEA, bytes).filter(takes_one).collect();
        for address in addresses.iter().filter(|_| !elf.position_independent) {
            offsets.extend(memchr::memmem::find_iter(bytes, &(address.0 as u32).to_le_bytes()));
        }
        places.extend(offsets.into_iter().map(|at| section.start + at as u64));
    }
    places
}

pub(super) fn find(
    elf: &Elf,
    parts: &[Range<ModuleAddress>],
    pointers: &[FunctionPointer],
) -> Vec<(ModuleAddress, bool)> {
    // Padding would pass for a case of a `switch`, and lead into the code after it.
    let mut is_reached = true;
    let is_code = |it: &Instruction| {
        let is_padding = !is_reached && it.mnemonic() == Mnemonic::Nop;
        is_reached = !is_padding && successors(it).any(|next| next == it.next_ip());
        !is_padding
    };
    let code: Vec<_> = parts.iter().flat_map(|part| decode_all(elf, part.clone())).filter(is_code).collect();
    let callee = |address: u64| pointers.iter().map(|it| it.target).find(|target| target.0 == address);
    let variable = |address: u64| pointers.iter().map(|it| it.variable).find(|variable| variable.0 == address);
    let constant = |it: &Instruction| it.try_immediate(1).ok().filter(|_| !elf.position_independent).and_then(callee);
    let loaded = |it: &Instruction| match (it.mnemonic(), it.op0_kind(), it.is_ip_rel_memory_operand()) {
        (Mnemonic::Lea, _, true) => callee(it.ip_rel_memory_address()),
        (Mnemonic::Mov, OpKind::Register, true) => variable(it.ip_rel_memory_address()),
        (Mnemonic::Mov, OpKind::Register, false) => constant(it),
        _ => None,
    };
    let guard = |(it, held): (&Instruction, Option<Held>)| {
        let (held, after) = (held.filter(|_| it.mnemonic() == Mnemonic::Cmp)?, ModuleAddress(it.next_ip()));
        let (first, second) = (it.op0_register(), it.op1_register());
        let has_callee = |register| held.get(&register).is_some_and(|value| callee(value.0).is_some());
        if has_callee(first) || has_callee(second) || constant(it).is_some() {
            return Some((after, calls_if_unequal(elf, after.0, if has_callee(first) { second } else { first })));
        }
        // In a long function, the target may have come by a way that is not followed.
        let is_called = |pointer| held.contains_key(&pointer) && calls_if_unequal(elf, after.0, pointer);
        (it.try_immediate(1).is_err() && (is_called(first) || is_called(second))).then_some((after, true))
    };
    code.iter().zip(held_before(&code, loaded)).filter_map(guard).collect()
}

/// `pointer` is `Register::None` for one in memory.
fn calls_if_unequal(elf: &Elf, after: u64, pointer: Register) -> bool {
    let (mut pending, mut copies) = (vec![(after, false)], vec![pointer]);
    for _ in 0..FURTHEST_CALL {
        let Some((address, has_branched)) = pending.pop() else { break };
        let it = decode(elf, ModuleAddress(address));
        match (it.flow_control(), it.condition_code()) {
            (FlowControl::IndirectCall | FlowControl::IndirectBranch, _) if copies.contains(&it.op0_register()) => {
                return has_branched;
            }
            (FlowControl::ConditionalBranch, ConditionCode::e) if !has_branched => pending.push((it.next_ip(), true)),
            (FlowControl::ConditionalBranch, ConditionCode::ne) if !has_branched => {
                pending.push((it.near_branch_target(), true))
            }
            _ if !has_branched && it.rflags_read() | it.rflags_modified() != 0 => return false,
            // As to check a stack protector.
            (FlowControl::Next | FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch, _) => {
                pending.extend(successors(&it).map(|next| (next, has_branched)))
            }
            _ => {}
        }
        if it.mnemonic() == Mnemonic::Mov && it.try_immediate(1).is_err() && copies.contains(&it.op1_register()) {
            copies.push(it.op0_register());
        }
    }
    false
}
