//! A quicker way through the calls and returns that simply nest, which are nearly all.
//!
//! It gives the same events as `Tracker::enter` and `Tracker::leave`, but keeps its state in registers.

use abi::ring::{UNIT, Unit};
use abi::trace::{FIRST_ENTRY, RETURN, SNAPSHOT, WORD};
use engine::clock::Clock;

use super::{FAR, Frame, LONGEST_CHAIN, Origin, Tracker};
use crate::trace::catalog::{Catalog, Id};
use crate::trace::values::Snapshot;

/// How much deeper the stack may get in one stretch.
const HEADROOM: usize = 24;

fn word_of(unit: &[u8; UNIT]) -> [u8; 8] {
    unit.as_chunks().0[0]
}

/// The recipe and the bytes of a snapshot, if the units start with one.
#[inline(always)]
fn snapshot_at(units: &[[u8; UNIT]]) -> Option<(u32, &[u8])> {
    let (unit, rest) = units.split_first().map(|(unit, rest)| (Unit::from_bytes(unit), rest))?;
    (unit.kind() == SNAPSHOT).then(|| (unit.value() as u32, Snapshot::body(rest.as_flattened())))
}

/// The size of each argument, if they are just these many registers.
#[inline(always)]
fn argument_sizes(catalog: &Catalog, id: Id, words: usize) -> Option<&[u8]> {
    let plan = catalog.capture(id)?.arguments.as_ref()?;
    plan.register_sizes.as_deref().filter(|sizes| sizes.len() == words && plan.words as usize == words)
}

impl Tracker {
    /// Stops at the first unit that needs more care. Gives how many units it has read, and how many were calls.
    #[inline(never)]
    pub fn follow_plain<const HAS_VALUES: bool>(
        &mut self,
        units: &[[u8; UNIT]],
        clock: Clock,
        until_ns: u64,
        catalog: &Catalog,
        decoded: &mut Vec<u8>,
    ) -> (usize, u64) {
        let is_plain = !self.is_signalled && self.stack.handlers.is_empty();
        let Some(&innermost) = self.stack.frames.last().filter(|_| is_plain) else { return (0, 0) };
        let first_depth = self.stack.frames.len();
        self.stack.frames.resize(first_depth + HEADROOM, innermost);
        let (frames, number_of) = (&mut self.stack.frames[..], catalog.numbers_so_far());
        let (mut read, mut calls, mut values, mut depth, mut top) = (0, 0, 0, first_depth, innermost.stack);
        self.encoder.burst(|burst| {
            loop {
                let is_word = |unit: &&[u8; UNIT]| HAS_VALUES && Unit::from_bytes(unit).kind() == WORD;
                let words = &units[read..][..units[read..].iter().take_while(is_word).count()];
                let snapshot = (HAS_VALUES && words.is_empty()).then(|| snapshot_at(&units[read..])).flatten();
                let ahead = snapshot.map_or(words.len(), |(_, bytes)| 1 + (8 + bytes.len()).div_ceil(UNIT));
                let Some(unit) = units.get(read + ahead).map(Unit::from_bytes) else { break };
                let (kind, stack, time) = (unit.kind(), unit.value(), clock.ns_at(unit.ticks()));
                if time > until_ns {
                    break;
                } else if let Some(id) = kind.checked_sub(FIRST_ENTRY) {
                    let origin = Origin::site(unit.detail());
                    let is_tail_call = || {
                        let (caller, chain_start) = (&frames[depth - 1], frames.get(depth.wrapping_sub(LONGEST_CHAIN)));
                        caller.origin == origin
                            && chain_start.is_none_or(|frame| frame.stack != stack)
                            && catalog.ways(caller.id, id).jump
                    };
                    let nests = top.wrapping_sub(stack).wrapping_sub(1) < FAR || (top == stack && is_tail_call());
                    let sizes = if words.is_empty() { Some(&[][..]) } else { argument_sizes(catalog, id, words.len()) };
                    let (Some(number), Some(sizes), Some(frame)) = (number_of(id), sizes, frames.get_mut(depth)) else {
                        break;
                    };
                    let is_ready = snapshot.is_none_or(|(recipe, bytes)| {
                        let plan = catalog.capture(id).and_then(|capture| capture.arguments.as_ref());
                        plan.and_then(|plan| plan.arguments(recipe, bytes, || None, decoded)).is_some()
                            && burst.has_room_for(decoded)
                    });
                    if !nests || !is_ready || !burst.enter(time, number) {
                        break;
                    }
                    if snapshot.is_some() {
                        burst.decoded_arguments(decoded);
                    } else if !words.is_empty() {
                        burst.arguments(words.iter().map(word_of), sizes);
                    }
                    values += u64::from(ahead > 0);
                    *frame = Frame { stack, id, number, origin };
                    (read, calls, depth, top) = (read + ahead + 1, calls + 1, depth + 1, stack);
                } else {
                    let Some([caller, callee]) = frames.get(depth.wrapping_sub(2)..depth) else { break };
                    let plan = (ahead > 0).then(|| catalog.capture(callee.id)?.result.as_ref()).flatten();
                    let is_taken = match (plan.map(|plan| (plan, plan.register_sizes.as_deref())), words, snapshot) {
                        _ if kind != RETURN || stack != top => false,
                        (None, ..) => burst.returned(time),
                        (Some((_, Some(&[size]))), [word, ..], _) => burst.returned_with(time, word_of(word), size),
                        (Some((plan, _)), _, Some((recipe, bytes))) => {
                            plan.result(recipe, bytes, decoded).is_some() && burst.returned_with_decoded(time, decoded)
                        }
                        _ => false,
                    };
                    if !is_taken {
                        break;
                    }
                    // One return ends a whole chain of tail calls.
                    read += if caller.ends_with(callee) { 0 } else { ahead + 1 };
                    (values, depth, top) = (values + u64::from(plan.is_some()), depth - 1, caller.stack);
                }
            }
        });
        self.stack.frames.truncate(depth);
        self.events += values + 2 * calls + first_depth as u64 - depth as u64;
        (read, calls)
    }
}
