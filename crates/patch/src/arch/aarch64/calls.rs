//! Writes the call of a site, and the pool of literals that it loads from, which follows a later jump.
//!
//! ```text
//! stp x16, x30, [sp, #-144]!
//! ldr w16, argument
//! ldr x30, routine
//! blr x30
//! ldp x16, x30, [sp], #144
//! ```
//!
//! The code of a [`Quick`] takes the place of that. It starts with `stp x16, x17, [sp, #-144]!`, ends with loads from the stack of
//! which the last undoes that, and changes neither the flags nor x30. Three instructions in it name their own address:
//!
//! - `ldr wN, .` loads the argument.
//! - `ldr xN, .` loads the base.
//! - `cbz xN, .` takes the *slow way*, which lies in the pool: the closing loads, the usual call, and a jump back.

use super::encode::{self, CLOSE_FRAME, CLOSE_QUICK_FRAME, NOP, OPEN_FRAME, OPEN_QUICK_FRAME, put, set};
use super::word::{Control, Test, Word};
use super::{SITE, STUB_FRAME, WORD};
use crate::emitter::Emitter;
use crate::site::{Quick, Site};

/// No call is longer.
const MOST_WORDS: usize = 32;
const CALL: [Word; 5] = [OPEN_FRAME, encode::load_argument(0), encode::load_routine(0), encode::CALL_LINK, CLOSE_FRAME];

/// What the quick form adds to an island, with its slow way.
pub(super) fn size_of_quick(quick: Quick) -> u64 {
    quick.code.len() as u64 + 3 * WORD
}

pub(super) fn put_call(out: &mut Emitter<'_>, site: &Site) -> u32 {
    let start = out.position();
    if site.routine == Site::MAKE_UNEQUAL {
        put(out, &[encode::COMPARE_UNEQUAL, encode::jump(SITE - WORD), NOP, NOP, NOP]);
        return start;
    }
    match site.quick {
        Some(quick) => out.put(quick.code),
        None => put(out, &CALL),
    }
    out.literals.push((start, *site));
    start
}

/// The size of the call that `code` starts with.
pub(super) fn size(code: &[u8]) -> u64 {
    let is_quick = Word::first(code) == Some(OPEN_QUICK_FRAME);
    let last = Word::all(code).take(MOST_WORDS).position(|word| is_quick && word == CLOSE_QUICK_FRAME);
    last.map_or(SITE, |last| (last as u64 + 1) * WORD)
}

fn with_offsets(code: &[u8]) -> impl Iterator<Item = (u64, Word)> {
    (0..).step_by(WORD as usize).zip(Word::all(code))
}

pub(super) fn set_argument(call: &mut [u8], argument: u32) {
    let size = size(call);
    let literal = |(at, word): (u64, Word)| word.literal(at).filter(|_| word.field(30, 2) == 0);
    let in_slow_way = |(at, word): (u64, Word)| match word.control() {
        Control::Branch(distance, Test::Zero) if at.wrapping_add(distance) > size => {
            with_offsets(call).skip(((at + distance) / WORD) as usize).find_map(literal)
        }
        _ => None,
    };
    // Both ways load the same word.
    let found = with_offsets(&call[..size as usize]).find_map(|it| literal(it).or_else(|| in_slow_way(it)));
    if let Some(at) = found {
        call[at as usize..][..4].copy_from_slice(&argument.to_le_bytes());
    }
}

/// `code` starts with a call or with a slow way.
pub(super) fn depth(code: &[u8], within: u32) -> Option<u64> {
    let first = Word::first(code).filter(|_| u64::from(within) < MOST_WORDS as u64 * WORD)?;
    let is_slow_way = ![OPEN_FRAME, OPEN_QUICK_FRAME, encode::COMPARE_UNEQUAL].contains(&first);
    let mut depth = if is_slow_way { STUB_FRAME } else { 0 };
    for word in Word::all(code.get(..within as usize)?) {
        match word {
            OPEN_FRAME | OPEN_QUICK_FRAME => depth = STUB_FRAME,
            CLOSE_FRAME | CLOSE_QUICK_FRAME => depth = 0,
            _ if is_slow_way && matches!(word.control(), Control::Jump(_)) => return None,
            _ => {}
        }
    }
    (is_slow_way || u64::from(within) < size(code)).then_some(depth)
}

/// A word that is loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Literal {
    /// With the offset of its call.
    Argument(u32, u32),
    /// From `Placement::routines`.
    Address(i64),
}

pub(super) fn put_pool(out: &mut Emitter<'_>) {
    let mut loads = Vec::new();
    for (call, site) in std::mem::take(&mut out.literals) {
        let argument = Literal::Argument(call, site.argument);
        let Some(call) = site.quick.map_or(Some(call), |quick| put_slow_way(out, call, &site, quick, &mut loads))
        else {
            continue;
        };
        loads.extend([(call + 4, argument), (call + 8, Literal::Address(site.routine.into()))]);
    }
    let (mut addresses, mut last_argument) = (Vec::new(), None);
    for &(load, literal) in &loads {
        if let Literal::Argument(call, argument) = literal {
            if last_argument.replace(call) != Some(call) {
                out.put(&argument.to_le_bytes());
            }
            aim(out, load, out.position() - 4);
        }
    }
    if !out.position().is_multiple_of(8) {
        put(out, &[Word::default()]);
    }
    for &(load, literal) in &loads {
        if let Literal::Address(address) = literal {
            let slot = addresses.iter().find(|&&(known, _)| known == address).map_or(out.position(), |&(_, slot)| slot);
            if slot == out.position() {
                addresses.push((address, slot));
                out.put(&[0; 8]);
            }
            aim(out, load, slot);
        }
    }
    out.plan.routines.extend(addresses);
}

/// Gives the offset of the usual call in it, if the quick code has such a way.
fn put_slow_way(
    out: &mut Emitter<'_>,
    call: u32,
    site: &Site,
    quick: Quick,
    loads: &mut Vec<(u32, Literal)>,
) -> Option<u32> {
    let (start, mut is_taken) = (out.position(), false);
    for (at, word) in with_offsets(quick.code).map(|(at, word)| (call + at as u32, word)) {
        if word.literal(0) == Some(0) {
            let is_base = word.bit(30);
            loads.push((
                at,
                if is_base { Literal::Address(quick.base.into()) } else { Literal::Argument(call, site.argument) },
            ));
        } else if word.control() == Control::Branch(0, Test::Zero) {
            aim(out, at, start);
            is_taken = true;
        }
    }
    if !is_taken {
        return None;
    }
    // `ldp` from sp
    let closing = Word::all(quick.code).rev().take_while(|word| word.is(0xfe40_03e0, 0xa840_03e0)).count();
    out.put(&quick.code[quick.code.len() - closing * WORD as usize..]);
    let usual = out.position();
    put(out, &CALL);
    put(out, &[encode::jump((u64::from(call) + quick.code.len() as u64).wrapping_sub(out.position().into()))]);
    out.plan.runs.slow_ways.push((start, (site.address - out.listing.base) as u32));
    Some(usual)
}

fn aim(out: &mut Emitter<'_>, at: u32, target: u32) {
    let word = Word::first(&out.plan.stubs[at as usize..]).unwrap_or_default();
    set(out, at, encode::retargeted(word, (target - at).into()));
}
