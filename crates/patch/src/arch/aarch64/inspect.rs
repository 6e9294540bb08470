//! Answers the tools' questions about single instructions, and about the values in registers.

use std::ops::Range;

use binary::Elf;
use model::{ModuleAddress, ReturnAddress};
use rustc_hash::FxHashSet;

use super::accesses::Accesses;
use super::memory::{Displacement, Kind, Memory};
use super::registers::{Set, Uses, general, vector};
use super::values::{Held, Value, address_named, advance, held_before, words_in};
use super::word::{Control, FRAME_POINTER, STACK, Test, Text, Word, located, successors};
use super::{Aarch64, WORD, encode, guards, linker};
use crate::arch::{FunctionPointer, Inspect, MemoryUse, Outline, ResultRegister, Transfer};

/// A result that may be read further on than this counts as read.
const MOST_INSTRUCTIONS: usize = 200;

impl Inspect for Aarch64 {
    const LONGEST_RESTORER: u64 = 2 * WORD;

    fn restorers(code: &[u8], start: ModuleAddress) -> impl Iterator<Item = Range<ModuleAddress>> {
        let skipped = start.0.wrapping_neg() % WORD;
        let words = located(code.get(skipped as usize..).unwrap_or_default(), start + skipped);
        let pairs = words.clone().zip(words.skip(1));
        pairs.filter(|(first, second)| [first.1, second.1] == encode::RESTORER).map(|((at, _), _)| at..at + 2 * WORD)
    }

    fn addresses_taken(code: &[u8], start: ModuleAddress) -> impl Iterator<Item = ModuleAddress> {
        let mut held = Held::new();
        located(code, start).filter_map(move |(at, word)| {
            advance(&mut held, at, word);
            let completes = word.constant_added().is_some() || (word.address_formed(0).is_some() && !word.is_adrp());
            match held.get(&word.rd()) {
                Some(&Value::Address(address)) if completes => Some(address),
                _ => None,
            }
        })
    }

    fn instructions(elf: &Elf, code: Range<ModuleAddress>) -> impl Iterator<Item = ModuleAddress> {
        words_in(elf, code).map(|(address, _)| address)
    }

    fn addresses_named(elf: &Elf, at: ModuleAddress) -> Vec<ModuleAddress> {
        let Some(first) = address_named(elf, at) else { return Vec::new() };
        let pair = Memory::of(elf.word(at)).filter(|memory| memory.kind == Kind::Pair);
        [first].into_iter().chain(pair.map(|pair| first + u64::from(pair.size / 2))).collect()
    }

    fn past_pads(elf: &Elf, entry: ModuleAddress) -> ModuleAddress {
        entry + WORD * Word::all(elf.bytes(entry)).take_while(|word| word.is_pad()).count() as u64
    }

    fn transfer_at(elf: &Elf, address: ModuleAddress) -> Option<Transfer> {
        Some(match elf.word(address).control() {
            Control::Call(_) | Control::IndirectCall => Transfer::Call { returns_to: address + WORD },
            Control::Jump(_) => Transfer::Jump { is_indirect: false },
            Control::IndirectJump => Transfer::Jump { is_indirect: true },
            Control::Branch(_, Test::Flags(condition)) => Transfer::Branch(condition),
            _ => return None,
        })
    }

    fn outline(elf: &Elf, address: ModuleAddress) -> Outline {
        let word = elf.word(address);
        let moves_vectors = |memory: Memory| match memory.kind {
            Kind::Single => memory.size == 16,
            Kind::Pair => memory.size == 32,
            _ => memory.is_vector,
        };
        // Advanced SIMD but for its scalars, its constants and its moves of a register or an element; and SVE.
        let is_move = word.is(0xbfe0_fc00, 0x0ea0_1c00) || word.is(0x9fe0_8400, 0x0e00_0400);
        let computes = word.is(0x9e00_0000, 0x0e00_0000) && !is_move && !word.is(0x9ff8_0400, 0x0f00_0400);
        Outline {
            successors: successors(address, word).collect(),
            is_filler: word == encode::NOP,
            is_packed: computes || word.field(25, 4) == 0b0010 || Memory::of(word).is_some_and(moves_vectors),
        }
    }

    fn memory_uses(elf: &Elf, addresses: impl Iterator<Item = ModuleAddress>) -> impl Iterator<Item = MemoryUse> {
        let mut accesses = Accesses::default();
        addresses.filter_map(move |address| accesses.memory_use(elf, address))
    }

    fn variable_read(elf: &Elf, at: ModuleAddress) -> Option<ModuleAddress> {
        let is_fixed = |it: &Memory| matches!(it.displacement, Displacement::Constant(_) | Displacement::Literal);
        Memory::of(elf.word(at)).filter(is_fixed).and_then(|_| address_named(elf, at))
    }

    fn called_before(elf: &Elf, ReturnAddress(return_address): ReturnAddress<ModuleAddress>) -> Option<ModuleAddress> {
        let call = ModuleAddress(return_address.0.checked_sub(WORD)?);
        let Control::Call(distance) = elf.word(call).control() else { return None };
        Some(linker::past_veneer(elf, call + distance))
    }

    fn jumps_out_of(elf: &Elf, function: Range<ModuleAddress>) -> Vec<Option<ModuleAddress>> {
        let target = |(at, word): (ModuleAddress, Word)| match word.control() {
            Control::IndirectJump => Some(None),
            Control::Jump(distance) | Control::Branch(distance, _) => Some(at + distance)
                .filter(|target| !function.contains(target))
                .filter(|&target| !(function.contains(&(at + WORD)) && linker::is_jump_to_outlier(elf, at, target)))
                .map(|target| Some(linker::past_veneer(elf, target))),
            _ => None,
        };
        words_in(elf, function.clone()).filter_map(target).collect()
    }

    fn ends_in_call(code: &[u8]) -> bool {
        let last = code.last_chunk().map(|&bytes| Word(u32::from_le_bytes(bytes)));
        last.is_some_and(|last| matches!(last.control(), Control::Call(_) | Control::IndirectCall))
    }

    fn jump_distance(code: &[u8]) -> Option<u64> {
        let Control::Jump(distance) = Word::first(code)?.control() else { return None };
        Some(distance)
    }

    fn bytes_below_frame_pointer(function: &[u8]) -> u64 {
        let from_stack = |word: Word, to| word.constant_added().filter(|_| (word.rd(), word.rn()) == (to, STACK));
        let mut words = Word::all(function).take(MOST_INSTRUCTIONS);
        let Some(above) = words.find_map(|word| from_stack(word, FRAME_POINTER)) else { return 0 };
        let prologue = words.take_while(|word| word.control() == Control::Next);
        (above - prologue.filter_map(|word| from_stack(word, STACK)).sum::<i64>()).max(0) as u64
    }

    fn calls_through_registers(
        elf: &Elf,
        addresses: impl Iterator<Item = ModuleAddress>,
        is_import: impl Fn(ModuleAddress) -> bool,
    ) -> Vec<(ModuleAddress, ModuleAddress)> {
        let code: Vec<_> = addresses.map(|address| (address, elf.word(address))).collect();
        let is_indirect = |word: Word| matches!(word.control(), Control::IndirectCall | Control::IndirectJump);
        if !code.iter().any(|&(_, word)| is_indirect(word)) || !code.iter().any(|(_, word)| word.is_adrp()) {
            return Vec::new();
        }
        let calls = code.iter().zip(held_before(&code)).filter(|((_, word), _)| is_indirect(*word));
        let slot = |(&(at, word), held): (&(ModuleAddress, Word), Option<Held>)| match *held?.get(&word.rn())? {
            Value::LoadedFrom(slot) if is_import(slot) => Some((at, slot)),
            _ => None,
        };
        calls.filter_map(slot).collect()
    }

    fn places_naming(elf: &Elf, addresses: &[ModuleAddress]) -> Vec<ModuleAddress> {
        guards::places_naming(elf, addresses)
    }

    fn guards(elf: &Elf, parts: &[Range<ModuleAddress>], pointers: &[FunctionPointer]) -> Vec<(ModuleAddress, bool)> {
        guards::find(elf, parts, pointers)
    }

    fn may_write_result(elf: &Elf, mut addresses: impl Iterator<Item = ModuleAddress>, result: ResultRegister) -> bool {
        addresses.any(|address| Uses::of(elf.word(address)).writes & register_for(result) != 0)
    }

    fn may_read_result(
        elf: &Elf,
        start: ModuleAddress,
        result: ResultRegister,
        has_result: impl Fn(ModuleAddress) -> bool,
        _: impl Fn(ModuleAddress) -> bool,
    ) -> bool {
        let (register, mut pending, mut seen) = (register_for(result), vec![(start, false)], FxHashSet::default());
        while let Some((address, is_in_callee)) = pending.pop() {
            if !seen.insert(address) {
                continue;
            }
            let word = elf.word(address);
            let Uses { reads, writes } = Uses::of(word);
            let is_passed_on = match word.control() {
                Control::Return => !is_in_callee && has_result(address),
                // It may be the jump of a `switch`.
                Control::IndirectJump => !is_in_callee,
                _ => false,
            };
            if is_passed_on || reads & register != 0 {
                return true;
            }
            // A result is in place to be the next call's argument, but so is whatever a function without one has left.
            match word.control() {
                _ if seen.len() > MOST_INSTRUCTIONS => return !is_in_callee,
                Control::Call(distance) => pending.push((address + distance, true)),
                Control::IndirectCall => {}
                _ if writes & register != 0 => {}
                _ => pending.extend(successors(address, word).map(|next| (next, is_in_callee))),
            }
        }
        false
    }
}

fn register_for(result: ResultRegister) -> Set {
    match result {
        ResultRegister::Integer { is_second } => general(is_second.into()),
        ResultRegister::Vector { is_second } => vector(is_second.into()),
    }
}
