//! Works out branches for a stopped thread, and copies other instructions for it to run.

use model::TargetAddress;

use super::memory::{Displacement, Kind, Memory};
use super::sequences::{followers, loads_exclusive, stage_of_block_operation, stores_exclusive};
use super::word::{Control, LINK, Register, STACK, Test, Word, ZERO};
use super::{Aarch64, BRANCH_REACH, WORD, encode};
use crate::arch::{Cpu, Emulate, Step};

const YIELD: Word = Word(0xd503_203f);

impl Emulate for Aarch64 {
    fn step(code: &[u8], TargetAddress(address): TargetAddress, cpu: &mut impl Cpu) -> Step {
        let words: Vec<_> = Word::all(code).collect();
        let Some(&first) = words.first() else { return Step::Stuck };
        if let Some(next) = emulate(first, address, cpu) {
            return Step::To(TargetAddress(next));
        }
        match exclusive_sequence(&words).unwrap_or_else(|| straight_line(&words)) {
            0 => Step::Stuck,
            count => Step::Run(count * WORD as usize),
        }
    }

    /// Each branch out of an exclusive sequence gets a stop of its own.
    fn copy_with_stop(
        code: &[u8],
        TargetAddress(address): TargetAddress,
        TargetAddress(place): TargetAddress,
        TargetAddress(stop): TargetAddress,
    ) -> Option<Vec<u8>> {
        let (mut copy, size): (Vec<_>, _) = (Word::all(code).collect(), code.len() as u64);
        let add_exit = |copy: &mut Vec<Word>, to: u64| {
            let back = to.wrapping_sub(place + (copy.len() as u64 + 4) * WORD);
            let literal = [Word(stop as u32), Word((stop >> 32) as u32)];
            copy.extend([encode::OPEN_FRAME, encode::load_routine(4 * WORD), encode::CALL_LINK, encode::CLOSE_FRAME]);
            copy.extend([encode::jump(back)].into_iter().chain(literal));
            (back.wrapping_add(BRANCH_REACH) < 2 * BRANCH_REACH).then_some(())
        };
        add_exit(&mut copy, address + size)?;
        for (word, offset) in Word::all(code).zip((0..).step_by(WORD as usize)) {
            // A loop in the copy could wait for ever for the signal that is held.
            if let Control::Jump(distance) | Control::Branch(distance, _) = word.control()
                && !(WORD..=size - offset).contains(&distance)
            {
                copy[(offset / WORD) as usize] = encode::retargeted(word, copy.len() as u64 * WORD - offset);
                add_exit(&mut copy, (address + offset).wrapping_add(distance))?;
            }
        }
        Some(copy.into_iter().flat_map(Word::bytes).collect())
    }
}

fn runs_anywhere(word: Word) -> bool {
    matches!(word.control(), Control::Next | Control::SystemCall)
        && word.address_formed(0).or(word.literal(0)).is_none()
}

/// How many instructions there are up to the store, if they start with an exclusive load.
fn exclusive_sequence(words: &[Word]) -> Option<usize> {
    let last = words.iter().position(|&word| stores_exclusive(word)).filter(|_| loads_exclusive(words[0]))?;
    let can_run =
        |&word: &Word| runs_anywhere(word) || matches!(word.control(), Control::Jump(_) | Control::Branch(..));
    words[..last].iter().all(can_run).then_some(last + 1)
}

fn straight_line(words: &[Word]) -> usize {
    // The kernel may count back from the later parts of a block operation, to before the copy.
    if stage_of_block_operation(words[0]).is_some_and(|stage| stage != 0) {
        return 0;
    }
    let mut count = 0;
    while let Some(&word) = words.get(count).filter(|&&word| count == 0 || !loads_exclusive(word)) {
        match words.get(count..=count + followers(word)) {
            Some(group) if group.iter().all(|&word| runs_anywhere(word)) => count += group.len(),
            _ => break,
        }
    }
    count
}

fn value(cpu: &mut impl Cpu, register: Register) -> u64 {
    if register == ZERO { 0 } else { *cpu.register(register.into()) }
}

fn set(cpu: &mut impl Cpu, register: Register, value: u64) {
    if register != ZERO {
        *cpu.register(register.into()) = value;
    }
}

/// Covers control flow, what depends on its address, and the moves that lead from a stop back to the code that called it.
/// It changes nothing unless it succeeds.
fn emulate(word: Word, address: u64, cpu: &mut impl Cpu) -> Option<u64> {
    let next = address.wrapping_add(WORD);
    let target = match word.control() {
        Control::Next => return emulate_plain(word, address, cpu).map(|()| next),
        Control::Jump(distance) | Control::Call(distance) => address.wrapping_add(distance),
        Control::Branch(distance, test) if is_taken(word, test, cpu)? => address.wrapping_add(distance),
        Control::Branch(..) => next,
        Control::IndirectJump | Control::IndirectCall | Control::Return if !word.is_bound_to_its_address() => {
            let target = value(cpu, word.target_register());
            let mask = if word.authenticates() { address_mask([address, *cpu.register(STACK.into())]) } else { !0 };
            target & mask
        }
        _ => return None,
    };
    if matches!(word.control(), Control::Call(_) | Control::IndirectCall) {
        set(cpu, LINK, next);
    }
    Some(target)
}

/// The bits that a signature leaves alone. The kernel puts a first stack at the top of them, as it has this process's own.
fn address_mask(known: [u64; 2]) -> u64 {
    const MOST_BITS: u32 = 48;
    let all = known[0] | known[1] | std::ptr::from_ref(&known).addr() as u64;
    u64::MAX >> (all << (64 - MOST_BITS) >> (64 - MOST_BITS) | 1).leading_zeros()
}

fn is_taken(branch: Word, test: Test, cpu: &mut impl Cpu) -> Option<bool> {
    let tested = value(cpu, branch.rd());
    Some(match test {
        Test::Flags(condition) => holds(condition, cpu.flags()),
        Test::Zero => (if branch.bit(31) { tested } else { u64::from(tested as u32) } != 0) == branch.bit(24),
        Test::Bit => (tested >> (branch.field(31, 1) << 5 | branch.field(19, 5)) & 1 != 0) == branch.bit(24),
        Test::Comparison => return None,
    })
}

fn holds(condition: u8, flags: u64) -> bool {
    let [negative, zero, carry, overflow] = [31, 30, 29, 28].map(|bit| flags >> bit & 1 == 1);
    let even = match condition >> 1 {
        0 => zero,
        1 => carry,
        2 => negative,
        3 => overflow,
        4 => carry && !zero,
        5 => negative == overflow,
        _ => negative == overflow && !zero,
    };
    even != (condition & 1 == 1)
}

fn emulate_plain(word: Word, address: u64, cpu: &mut impl Cpu) -> Option<()> {
    if let Some(result) = word.address_formed(address).or(word.constant()) {
        set(cpu, word.rd(), result);
    } else if let Some(source) = word.copied() {
        let whole = value(cpu, source);
        set(cpu, word.rd(), if word.bit(31) { whole } else { u64::from(whole as u32) });
    } else if let Some(added) = word.constant_added() {
        *cpu.register(word.rd().into()) = cpu.register(word.rn().into()).wrapping_add_signed(added);
    } else if word != encode::NOP && word != YIELD && !word.is_bti() {
        return emulate_load(word, address, cpu);
    }
    Some(())
}

fn emulate_load(word: Word, address: u64, cpu: &mut impl Cpu) -> Option<()> {
    let memory = Memory::of(word).filter(|memory| !memory.is_vector && !memory.writes)?;
    if let Some(literal) = word.literal(address) {
        if memory.reads {
            let loaded = cpu.read(TargetAddress(literal))?;
            let forms = [u64::from(loaded as u32), loaded, i64::from(loaded as i32) as u64];
            set(cpu, word.rd(), forms[word.field(30, 2) as usize]);
        }
        return Some(());
    }
    let Displacement::Constant(offset) = memory.displacement else { return None };
    let stack = *cpu.register(STACK.into());
    let at = TargetAddress(stack.wrapping_add_signed(offset));
    let (first, second) = match (memory.kind, memory.size) {
        // Of the loads with a size of 8, only `ldraa` has both of these bits.
        _ if word.rn() != STACK || !memory.reads || word.is(0x3b20_0400, 0x3820_0400) => return None,
        (Kind::Single, 8) => (cpu.read(at)?, None),
        (Kind::Pair, 16) => (cpu.read(at)?, Some(cpu.read(at + 8)?)),
        _ => return None,
    };
    set(cpu, word.rd(), first);
    second.into_iter().for_each(|second| set(cpu, word.ra(), second));
    *cpu.register(STACK.into()) = stack.wrapping_add_signed(memory.writeback.unwrap_or(0));
    Some(())
}
