//! A quicker way through the calls and returns that simply nest, which are nearly all.
//!
//! It gives the same events as `Tracker::enter` and `Tracker::leave`, but keeps its state in registers.

use runtime::ring::{UNIT, Unit};
use runtime::trace::{FIRST_ENTRY, RETURN};

use super::{FAR, Frame, LONGEST_CHAIN, Origin, Tracker};
use crate::clock::Clock;
use crate::trace::catalog::Catalog;

/// How much deeper the stack may get in one stretch.
const HEADROOM: usize = 24;

impl Tracker {
    /// Stops at the first unit that needs more care. Gives how many units it has read, and how many were calls.
    #[inline(never)]
    pub fn follow_plain(
        &mut self,
        units: &[[u8; UNIT]],
        clock: Clock,
        until_ns: u64,
        catalog: &Catalog,
    ) -> (usize, u64) {
        let is_plain = !self.is_signalled && self.stack.handlers.is_empty();
        let Some(&innermost) = self.stack.frames.last().filter(|_| is_plain) else { return (0, 0) };
        let first_depth = self.stack.frames.len();
        self.stack.frames.resize(first_depth + HEADROOM, innermost);
        let (frames, number_of) = (&mut self.stack.frames[..], catalog.numbers_so_far());
        let (mut read, mut calls, mut depth, mut top) = (0, 0, first_depth, innermost.stack);
        self.encoder.burst(|burst| {
            while let Some(unit) = units.get(read).map(Unit::from_bytes) {
                let (kind, stack, time) = (unit.kind(), unit.value(), clock.ns_at(unit.ticks()));
                if time > until_ns {
                    break;
                } else if let Some(id) = kind.checked_sub(FIRST_ENTRY) {
                    let origin = Origin::site(unit.detail());
                    let is_tail_call = || {
                        let (caller, chain_start) = (&frames[depth - 1], frames.get(depth.wrapping_sub(LONGEST_CHAIN)));
                        caller.origin == origin
                            && chain_start.is_none_or(|frame| frame.stack != stack)
                            && catalog.may_jump(caller.id, id)
                    };
                    let nests = top.wrapping_sub(stack).wrapping_sub(1) < FAR || (top == stack && is_tail_call());
                    let (true, Some(number), Some(frame)) = (nests, number_of(id), frames.get_mut(depth)) else {
                        break;
                    };
                    if !burst.enter(time, number) {
                        break;
                    }
                    *frame = Frame { stack, id, number, origin };
                    (read, calls, depth, top) = (read + 1, calls + 1, depth + 1, stack);
                } else {
                    let Some(caller) = frames.get(depth.wrapping_sub(2)) else { break };
                    if kind != RETURN || stack != top || !burst.returned(time) {
                        break;
                    }
                    // One return ends a whole chain of tail calls.
                    (read, depth, top) = (read + usize::from(caller.stack != stack), depth - 1, caller.stack);
                }
            }
        });
        self.stack.frames.truncate(depth);
        self.events += 2 * calls + first_depth as u64 - depth as u64;
        (read, calls)
    }
}
