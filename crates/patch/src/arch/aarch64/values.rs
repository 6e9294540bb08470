//! Follows addresses through the registers of one function.

use std::collections::BTreeMap;
use std::ops::Range;

use binary::Elf;
use model::{Address, ModuleAddress};
use rustc_hash::{FxHashMap, FxHashSet};

use super::WORD;
use super::memory::{Displacement, Memory};
use super::registers::{SCRATCH, Uses, general};
use super::word::{Control, Register, STACK, Text, Word, located, successors};

/// How far back the page of an address is looked for, where no function is known to start.
const LOOK_BACK: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Value {
    Address(ModuleAddress),
    LoadedFrom(ModuleAddress),
}

/// What each register is known to hold.
pub(super) type Held = BTreeMap<Register, Value>;

pub(super) fn words_in(elf: &Elf, code: Range<ModuleAddress>) -> impl Iterator<Item = (ModuleAddress, Word)> {
    located(elf.bytes(code.start), code.start).take_while(move |&(address, _)| address < code.end)
}

/// Brings `held` to what is so after an instruction.
pub(super) fn advance(held: &mut Held, address: ModuleAddress, word: Word) {
    let base = match held.get(&word.rn()) {
        Some(&Value::Address(base)) => Some(base),
        _ => None,
    };
    let plus = |offset: Option<i64>| Some(base? + offset? as u64);
    let new = (word.address_formed(address.0).map(ModuleAddress).or(plus(word.constant_added())).map(Value::Address))
        .or(plus(Memory::pointer_load(word)).map(Value::LoadedFrom))
        .or_else(|| held.get(&word.copied_whole()?).copied());
    // Either register of a pair may get a pointer.
    let pair = plus(word.is(0xffc0_0000, 0xa940_0000).then(|| word.signed(15, 7) * 8));
    let pair = pair.into_iter().flat_map(|at| [(word.rd(), at), (word.ra(), at + 8)]);
    let is_call = matches!(word.control(), Control::Call(_) | Control::IndirectCall);
    let lost = Uses::of(word).writes | if is_call { SCRATCH } else { 0 };
    held.retain(|&register, _| lost & general(register) == 0);
    let all = new.map(|value| (word.rd(), value)).into_iter().chain(pair.map(|(to, at)| (to, Value::LoadedFrom(at))));
    held.extend(all.filter(|&(register, _)| general(register) != 0));
}

/// For each instruction, what the registers hold on every path to it. The first instruction is the function's entry.
pub(super) fn held_before(code: &[(ModuleAddress, Word)]) -> Vec<Option<Held>> {
    let places: FxHashMap<_, _> = code.iter().enumerate().map(|(place, it)| (it.0, place)).collect();
    let followers = |place: usize| successors(code[place].0, code[place].1).filter_map(|it| places.get(&it).copied());
    let followed: FxHashSet<usize> = (0..code.len()).flat_map(followers).collect();
    // What nothing is seen to lead to is the case of a `switch`, or else a landing pad.
    let cases: Vec<_> = (1..code.len()).filter(|place| !followed.contains(place)).collect();

    let mut before = vec![None::<Held>; code.len()];
    let (mut pending, mut unreached) = (Vec::from_iter(code.first().map(|_| (0, Held::new()))), cases.iter());
    // All of an interpreter's many jumps lead to all of its cases, so they go by way of what they have in common.
    let mut at_jumps = None;
    while let Some((place, mut held)) =
        pending.pop().or_else(|| unreached.find(|&&case| before[case].is_none()).map(|&case| (case, Held::new())))
    {
        if !narrow(&mut before[place], &mut held) {
            continue;
        }
        let (address, word) = code[place];
        advance(&mut held, address, word);
        let dispatches = word.control() == Control::IndirectJump && !held.contains_key(&word.rn());
        let dispatches = dispatches && narrow(&mut at_jumps, &mut held);
        let next = followers(place).chain(cases.iter().copied().filter(|_| dispatches));
        pending.extend(next.map(|next| (next, held.clone())));
    }
    before
}

/// Leaves in both what they agree on, and says whether that is news.
fn narrow(known: &mut Option<Held>, held: &mut Held) -> bool {
    if let Some(known) = known {
        held.retain(|register, value| known.get(register) == Some(value));
        if held.len() == known.len() {
            return false;
        }
    }
    *known = Some(held.clone());
    true
}

/// The address that an instruction reads, writes or completes, going by the instructions above it.
pub(super) fn address_named(elf: &Elf, at: ModuleAddress) -> Option<ModuleAddress> {
    let word = elf.word(at);
    if let Some(address) = word.literal(at.0).or(word.address_formed(at.0).filter(|_| !word.is_adrp())) {
        return Some(ModuleAddress(address));
    }
    let offset = word.constant_added().or_else(|| match Memory::of(word)?.displacement {
        Displacement::Constant(offset) => Some(offset),
        _ => Some(0),
    })?;
    Some(address_in(elf, at, word.rn())? + offset as u64)
}

fn address_in(elf: &Elf, user: ModuleAddress, mut register: Register) -> Option<ModuleAddress> {
    let start = elf.unwind_entry_at(user).map_or(ModuleAddress(0), |function| function.start);
    let (mut added, mut is_straight) = (0, true);
    for at in (1..=((user - start) / WORD).min(LOOK_BACK)).map(|count| user.back(count * WORD)) {
        let word = elf.word(at);
        is_straight &= successors(at, word).any(|next| next == at + WORD);
        let is_call = matches!(word.control(), Control::Call(_) | Control::IndirectCall);
        if is_call && is_straight && register == 0 {
            return None;
        } else if Uses::of(word).writes & general(register) == 0 {
            continue;
        } else if let Some(address) = word.address_formed(at.0) {
            return Some(ModuleAddress(address) + added as u64);
        }
        match (word.constant_added(), word.copied_whole()) {
            (Some(more), _) => (register, added) = (word.rn(), added + more),
            (_, Some(source)) => register = source,
            // Past a jump, that may be of another path, as when a register is restored before a return.
            _ if is_straight || word.rn() != STACK => return None,
            _ => {}
        }
    }
    None
}
