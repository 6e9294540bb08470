//! One sweep over a module's code.

use std::ops::Range;

use model::ModuleAddress;
use rustc_hash::FxHashSet;

use super::word::{Control, LINK, Test, Text, Word, located};
use super::{Aarch64, BRANCH_REACH, PAGE, WORD, addresses, encode, linker, search, sequences, stacks};
use crate::arch::{Decode, Reference};
use crate::code::Code;
use crate::listing::{Flow, Index, Instruction, LARGEST_MODULE, Offset, mark};
use crate::sweep::{InstructionSummary, Notable, Sweep};

/// Linkers add veneers from this size on, some well before a branch could not reach.
const SMALLEST_WITH_VENEERS: u64 = BRANCH_REACH / 2;
/// `adrp` reaches 4 GiB, from the stubs too.
const FURTHEST_PAGE: u64 = (1 << 32) - 2 * LARGEST_MODULE as u64;
/// `brk #0xf000` and `brk #1000`
const PASSABLE_TRAPS: [Word; 2] = [Word(0xd43e_0000), Word(0xd420_7d00)];

impl Decode for Aarch64 {
    /// The search finds every branch.
    const SHORT_REACH: u64 = 0;
    /// It gives only the page of an `adrp`, and a load reads up to 64 bytes.
    const REFERENCE_SLACK: u64 = PAGE + 64;

    fn decode(sweep: &mut Sweep, code: &Code<'_>, piece: Range<ModuleAddress>, extent: &Range<ModuleAddress>) {
        // An instruction belongs to the piece that holds its first byte.
        let [start, end] = [piece.start, piece.end].map(|edge| edge + edge.0.wrapping_neg() % WORD);
        let bytes = code.bytes_from(start);
        let bytes = &bytes[..bytes.len().min((end - start) as usize)];
        let (first, notes) = (sweep.next_index(), sweep.notable.len());
        let has_veneers = extent.end - extent.start >= SMALLEST_WITH_VENEERS;
        let (mut previous, mut has_traps) = (Word::default(), false);
        for (address, word) in located(bytes, start) {
            let mut instruction = classify(word, (address - sweep.base) as Offset);
            if instruction.is_direct() {
                aim(sweep, &mut instruction, code, word, &piece, has_veneers);
            } else if instruction.flow != Flow::Padding {
                note_kind(sweep, &mut instruction, [previous, word], address);
            }
            has_traps |= instruction.flow == Flow::Trap;
            sweep.instructions.push(instruction);
            previous = word;
        }
        let read = addresses::follow(sweep, code, (bytes, start), first, extent);
        let marked = &code.data[code.data.partition_point(|data| data.end <= start)..];
        let marked = marked.iter().take_while(|data| data.start < end);
        if !read.is_empty() || marked.clone().next().is_some() {
            for data in marked.chain(&read) {
                // What ends a piece or is read is no instruction that was spelled as a number.
                let is_certain = data.end >= end || read.iter().any(|read| data.contains(&read.start));
                set_data(sweep, first, start, data.start.max(start)..data.end.min(end), is_certain);
            }
            let is_code = |index: Index| sweep.instructions[index as usize].flow != Flow::Data;
            let kept: Vec<_> = sweep.notable.drain(notes..).filter(|&(index, _)| is_code(index)).collect();
            sweep.notable.extend(kept);
        }
        if has_traps {
            pass_traps(&mut sweep.instructions[first as usize..], bytes);
        }
    }

    fn summarize(code: &Code<'_>, address: ModuleAddress) -> Option<InstructionSummary> {
        let word = Word::first(code.bytes_from(address)).filter(|_| address.0.is_multiple_of(WORD))?;
        let instruction = Some(classify(word, 0)).filter(|instruction| instruction.flow != Flow::Data)?;
        Some(InstructionSummary {
            length: instruction.length,
            flow: instruction.flow,
            falls_through: instruction.falls_through(),
            target: distance_of(word).map(|distance| address + distance),
            taken: word.address_formed(address.0).filter(|_| !word.is_adrp()).map(ModuleAddress),
        })
    }

    fn kernel_suspects(section: &[u8], part: Range<usize>, _: impl Fn(usize) -> Option<usize>) -> Vec<usize> {
        search::offsets(section, part, |_, word| word.is(0xffe0_001f, 0xd400_0001) || word.writes_thread_pointer())
    }

    fn stack_load_suspects(section: &[u8], part: Range<usize>) -> Vec<usize> {
        search::offsets(section, part, |previous, word| stacks::may_load(word) || stacks::is_save(previous, word))
    }

    fn references(
        code: &Code<'_>,
        from: Range<ModuleAddress>,
        wanted: impl Fn(ModuleAddress) -> bool,
        visit: impl FnMut(Reference),
    ) {
        search::references(code, from, wanted, visit);
    }
}

fn distance_of(word: Word) -> Option<u64> {
    match word.control() {
        Control::Jump(distance) | Control::Call(distance) | Control::Branch(distance, _) => Some(distance),
        _ => None,
    }
}

#[inline(always)]
fn classify(word: Word, offset: Offset) -> Instruction {
    let (flow, marks) = match word.control() {
        Control::Next if word == encode::NOP => (Flow::Padding, 0),
        Control::Next => (Flow::Next, 0),
        Control::Jump(_) => (Flow::Jump, 0),
        Control::Call(_) => (Flow::Call, 0),
        // Nothing could step a thread through its copy.
        Control::Branch(_, Test::Comparison) => (Flow::Branch, mark::FIXED),
        Control::Branch(..) => (Flow::Branch, 0),
        Control::IndirectJump => (Flow::IndirectJump, 0),
        // A copy sets x30 before it jumps, and has no other register for the target or its modifier.
        Control::IndirectCall if word.rn() == LINK || (word.bit(24) && word.rd() == LINK) => {
            (Flow::IndirectCall, mark::FIXED)
        }
        Control::IndirectCall => (Flow::IndirectCall, 0),
        Control::Return => (Flow::Return, 0),
        Control::SystemCall => (Flow::SystemCall, mark::FIXED),
        // Linkers fill gaps with zeros.
        Control::Trap if word.0 == 0 => (Flow::Padding, mark::FIXED | mark::LAST),
        Control::Trap => (Flow::Trap, mark::FIXED),
        Control::Undefined => (Flow::Data, mark::FIXED),
    };
    Instruction { marks, ..Instruction::new(offset, WORD as u8, flow) }
}

/// Sets the operand of a direct branch. That of one to a veneer is where the veneer leads.
fn aim(
    sweep: &mut Sweep,
    branch: &mut Instruction,
    code: &Code<'_>,
    word: Word,
    piece: &Range<ModuleAddress>,
    has_veneers: bool,
) {
    let address = sweep.base + u64::from(branch.offset);
    let mut target = address + distance_of(word).unwrap_or_default();
    if !piece.contains(&target) {
        let goes_on = piece.contains(&(address + WORD));
        if branch.flow == Flow::Jump && goes_on && linker::is_jump_to_outlier(code, address, target) {
            sweep.notable.push((sweep.next_index(), Notable::JumpToOutlier));
        } else if code.bytes(target).is_empty() {
            // A stub may not reach it.
            branch.marks |= mark::FIXED;
        } else if has_veneers {
            target = linker::past_veneer(code, target);
        }
    }
    branch.operand = addresses::operand(sweep.base, target).unwrap_or(i32::MIN);
}

#[inline(always)]
fn note_kind(sweep: &mut Sweep, instruction: &mut Instruction, [previous, word]: [Word; 2], address: ModuleAddress) {
    let is_far = |page: u64| page.wrapping_sub(address.0).cast_signed().unsigned_abs() > FURTHEST_PAGE;
    if word.is_bound_to_its_address() || previous.is_pacm() || word.address_formed(address.0).is_some_and(is_far) {
        instruction.marks |= mark::FIXED;
    }
    let what = match instruction.flow {
        Flow::SystemCall => {
            // Unwinders know the return from a signal by these two instructions.
            if let Some(number) = sweep.instructions.last_mut().filter(|_| [previous, word] == encode::RESTORER) {
                number.marks |= mark::FIXED;
            }
            Notable::SystemCall
        }
        Flow::IndirectJump => Notable::IndirectJump,
        Flow::Data => Notable::Data,
        _ if word.writes_thread_pointer() => Notable::ThreadPointerWrite,
        _ if sequences::starts_sequence(word) => Notable::Sequence,
        _ if stacks::may_load(word) => Notable::StackLoad,
        _ if stacks::is_save(previous, word) => Notable::StackSave,
        _ => return,
    };
    sweep.notable.push((sweep.next_index(), what));
}

/// To a compiler, `__builtin_debugtrap` and glibc's `brk` in inline assembly go on. So they do here, if nothing else leads there.
fn pass_traps(piece: &mut [Instruction], bytes: &[u8]) {
    let targets: FxHashSet<_> = piece.iter().filter(|it| it.is_direct()).map(|it| it.operand as Offset).collect();
    for (place, _) in Word::all(bytes).enumerate().filter(|(_, word)| PASSABLE_TRAPS.contains(word)) {
        if let [trap, next, ..] = &mut piece[place..]
            && trap.flow == Flow::Trap
            && !matches!(next.flow, Flow::Padding | Flow::Data)
            && !targets.contains(&next.offset)
        {
            trap.flow = Flow::Next;
        }
    }
}

/// For data within the piece whose first instruction is `first`, at `start`.
fn set_data(sweep: &mut Sweep, first: Index, start: ModuleAddress, data: Range<ModuleAddress>, is_certain: bool) {
    let piece = &mut sweep.instructions[first as usize..];
    let places = ((data.start - start) / WORD) as usize..((data.end - start).div_ceil(WORD) as usize).min(piece.len());
    let Some(words) = piece.get_mut(places.clone()) else { return };
    for word in words {
        let marks = mark::FIXED | mark::FROZEN | mark::PINNED;
        *word = Instruction { marks, ..Instruction::new(word.offset, word.length, Flow::Data) };
    }
    // A call before data does not return, and neither does a system call.
    let last = piece[..places.start].iter_mut().rfind(|instruction| instruction.flow != Flow::Padding);
    if let Some(last) = last.filter(|last| is_certain && (last.is_call() || last.flow == Flow::SystemCall)) {
        last.marks |= mark::LAST;
    }
}
