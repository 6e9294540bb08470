//! Passes on the calls that make, choose and drop whole heaps. informer works out what they mean.

use abi::heap::record::{self, MIB_WORDS, NAME_WORDS};
use abi::heap::{Action, Call, Shape, Tail, awaited};

use super::{Recorder, bytes_of_string};

/// jemalloc's flags hold the number of an arena, plus 1, from this bit up.
const ARENA_SHIFT: u32 = 20;

impl Recorder<'_> {
    /// `argument` is that of `Shape::arena`.
    pub(super) fn note_arena(&mut self, shape: Shape, argument: u64) {
        let arena = if shape.arena() == 1 { argument } else { (argument as u32 >> ARENA_SHIFT).into() };
        if arena != 0 {
            self.calls.arena = arena;
            // Only `close` forgets it again.
            let calls = &mut *self.calls;
            let outermost = if calls.outer_count == 0 { &mut calls.innermost } else { &mut calls.outer[0] };
            outermost.is_awaited = outermost.is_awaited.max(awaited::YES);
        }
    }

    /// The innermost call is returning.
    pub(super) fn tell(&mut self, result: u64) {
        let Call { shape, arguments, .. } = self.calls.innermost;
        if shape.is_nested() {
            return;
        }
        self.pass_on_held_block(0);
        let (name, (mib, mib_length), (new, new_size)) = match shape.action() {
            Action::Tells => {
                return self.write(record::TOLD, arguments[usize::from(shape.count() == 2)], result, shape);
            }
            _ if result as u32 != 0 => return,
            Action::Control => (arguments[0], (0, 0), (arguments[3], arguments[4])),
            // SAFETY: the function has just stored the length there.
            Action::ControlLookUp => (arguments[0], (arguments[1], unsafe { *(arguments[2] as *const u64) }), (0, 0)),
            _ => (0, (arguments[0], arguments[1]), (arguments[4], arguments[5])),
        };
        let mut words = [0; NAME_WORDS + MIB_WORDS];
        // SAFETY: the call has succeeded, so it has read the name, the numbers and the new value.
        let set = unsafe {
            if name != 0 {
                for (index, byte) in (0..8 * NAME_WORDS).zip(bytes_of_string(name)) {
                    words[index / 8] |= u64::from(byte) << (index % 8 * 8);
                }
            }
            for (index, word) in (0..mib_length as usize).zip(&mut words[NAME_WORDS..]) {
                *word = (mib as *const u64).add(index).read_unaligned();
            }
            if new != 0 && new_size == 4 { u64::from((new as *const u32).read_unaligned()) + 1 } else { 0 }
        };
        self.put(record::CONTROLLED, 0, set, Tail::new(shape, 0, words.len()), |index| words[index]);
    }
}
