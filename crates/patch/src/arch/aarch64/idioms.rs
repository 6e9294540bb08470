//! Recognises what short sequences of instructions are for.

use std::ops::Range;

use model::ModuleAddress;

use super::definitions::Definitions;
use super::memory::Memory;
use super::switches::Switch;
use super::word::{Control, FRAME_POINTER, LINK, STACK, Word, listed};
use super::{Aarch64, WORD, linker, stacks};
use crate::arch::{Idioms, JumpKind};
use crate::listing::{Disassembly, Index, mark};

const SYSTEM_CALL_NUMBER: u8 = 8;
const LONGEST_SUBROUTINE: usize = 256;

impl Idioms for Aarch64 {
    const FUNCTION_ALIGNMENT: u64 = 16;
    const TABLE_ENTRY: u64 = 4;

    fn table_targets(table: &[u8], base: ModuleAddress) -> impl Iterator<Item = ModuleAddress> {
        Word::all(table).map(move |entry| base + entry.signed(0, 32) as u64)
    }

    fn jump_kind(module: Disassembly<'_>, jump: Index) -> JumpKind {
        let kind = |&(index, word): &(Index, Word)| match () {
            // SVE can put a count or an element into a general register.
            _ if word.field(25, 4) == 0b0010 => JumpKind::Unknown,
            _ if Switch::ending_in(module, (index, word)).is_some() => JumpKind::Offsets,
            // The rest of an address that `adrp` has begun.
            _ if word.constant_added().is_some() => {
                let pages = Definitions::of(module, index, word.rn()).found;
                if pages.iter().all(|(_, word)| word.is_adrp()) { JumpKind::Pointer } else { JumpKind::Computed }
            }
            // `add`, `sub` and `orr` of registers, and `madd`
            _ if word.is(0x1f00_0000, 0x0b00_0000) || word.is(0x7f00_0000, 0x2a00_0000) => JumpKind::Computed,
            _ if word.is(0x1f00_0000, 0x1b00_0000) => JumpKind::Computed,
            _ => JumpKind::Pointer,
        };
        let kinds: Vec<_> = Definitions::of(module, jump, listed(module, jump).rn()).found.iter().map(kind).collect();
        [JumpKind::Unknown, JumpKind::Computed, JumpKind::Offsets]
            .into_iter()
            .find(|it| kinds.contains(it))
            .unwrap_or(JumpKind::Pointer)
    }

    fn cases(
        module: Disassembly<'_>,
        jump: Index,
        function: Range<Index>,
        taken: impl Iterator<Item = ModuleAddress>,
    ) -> Vec<Index> {
        let sums = Definitions::of(module, jump, listed(module, jump).rn()).found;
        let switches: Vec<_> = sums.into_iter().filter_map(|sum| Switch::ending_in(module, sum)).collect();
        let taken: Vec<_> = taken.take_while(|_| !switches.is_empty()).collect();
        switches.iter().flat_map(|switch| switch.cases(module, function.clone(), taken.iter().copied())).collect()
    }

    fn is_veneer(module: Disassembly<'_>, instructions: Range<Index>) -> bool {
        // A function that only jumps far away looks the same, but something would call it directly.
        let start = instructions.start;
        let is_unused = !module.listing[start].has(mark::PINNED) && module.listing.sources(start).next().is_none();
        let fits = |(_, size)| instructions.len() as u64 * WORD <= size + 3 * WORD;
        is_unused
            && instructions.len() <= 8
            && linker::veneer(module.code, module.listing.address(start)).is_some_and(fits)
    }

    fn calls_without_frame(module: Disassembly<'_>, instructions: impl Iterator<Item = Index>) -> bool {
        let mut calls = false;
        let mut noting_calls = instructions.inspect(|&index| calls |= module.listing[index].is_call());
        !noting_calls.any(|index| stacks::may_lower(listed(module, index))) && calls
    }

    fn takes_return_address(module: Disassembly<'_>, call: Index) -> bool {
        let (target, first) = (module.listing[call].target, listed(module, module.listing[call].target));
        let is_base = first.rn() == LINK && (first.constant_added().is_some() || Memory::of(first).is_some());
        // A subroutine may keep its way back in another register.
        let goes_back = |word: Word| match word.control() {
            Control::Return | Control::IndirectJump => word.rn() == first.rd(),
            _ => word.rd() == LINK && word.copied_whole() == Some(first.rd()),
        };
        let mut subroutine = (target..module.listing.len()).take(LONGEST_SUBROUTINE).map(|index| listed(module, index));
        is_base || (first.copied_whole() == Some(LINK) && !subroutine.any(goes_back))
    }

    fn new_thread_pointer(module: Disassembly<'_>, index: Index) -> Option<u8> {
        Some(listed(module, index).rd())
    }

    fn system_call_number(module: Disassembly<'_>, index: Index) -> Option<u64> {
        let Definitions { found, is_open, .. } = Definitions::of(module, index, SYSTEM_CALL_NUMBER);
        let mut numbers = found.iter().map(|(_, word)| word.constant().or(word.copied().map(|_| 0)));
        let first = numbers.next().filter(|_| !is_open)?;
        first.filter(|_| numbers.all(|other| other == first))
    }

    fn linkage_slot(module: Disassembly<'_>, stub: ModuleAddress) -> Option<ModuleAddress> {
        linker::linkage_slot(module.code, linker::past_veneer(module.code, stub))
    }

    fn starts_like_a_function(module: Disassembly<'_>, index: Index) -> bool {
        let first = listed(module, index);
        let lowers =
            Memory::of(first).and_then(|it| it.writeback).or(first.constant_added().filter(|_| first.rd() == STACK));
        let is_only_for_jumps = first.is_pad_for_jumps() && !first.bit(6);
        (first.is_pad() && !is_only_for_jumps) || (first.rn() == STACK && lowers.is_some_and(|added| added < 0))
    }

    fn stack_switch(module: Disassembly<'_>, index: Index, function: Range<Index>) -> Option<bool> {
        stacks::switch(module, index, function)
    }

    fn is_pop(module: Disassembly<'_>, index: Index) -> bool {
        stacks::is_pop(listed(module, index))
    }

    fn method_offset(module: Disassembly<'_>, index: Index) -> Option<u64> {
        let (_, load) = Definitions::of(module, index, listed(module, index).rn()).single()?;
        Memory::pointer_load(load).filter(|_| !matches!(load.rn(), STACK | FRAME_POINTER)).map(|offset| offset as u64)
    }
}
