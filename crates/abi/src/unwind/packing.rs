//! Where a rule's word has its offset and its slots. All are counted in words there, and in bytes here.
//!
//! Where a call pushes the return address, each of the few other registers has a field:
//!
//! ```text
//! 63          32 31      11 10            3 2    0
//! │ other slots │  offset  │ frame's slot  │ base │
//! ```
//!
//! With a link register there are twice as many, and they may be at the far end of a large frame. But they lie together, in
//! the order of their numbers or against it. So the word has the deepest slot, and each *place* counts up from there:
//!
//! ```text
//! 63    54 53    52 51        48 47     30 29    11 10          7 6          3 2    0
//! │ others │ order │ first other │ deepest │ offset │ return addr. │ frame ptr. │ base │
//!  a bit each         its place                        its place      its place
//! ```

use crate::arch::{Abi, Native};

const KEPT: usize = Native::CALLEE_SAVED.len();

/// How far below the caller's stack pointer each register is saved, or 0 if it is unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slots {
    pub return_address: u64,
    /// Those of `CALLEE_SAVED`.
    pub kept: [u64; KEPT],
}

/// Its lowest bit, and how many it has.
#[derive(Clone, Copy)]
struct Field(usize, usize);

impl Field {
    #[inline(always)]
    fn get(self, word: u64) -> u64 {
        word >> self.0 & ((1 << self.1) - 1)
    }

    /// What does not fit is cut.
    fn put(self, value: u64) -> u64 {
        (value & ((1 << self.1) - 1)) << self.0
    }
}

const OFFSET: Field = Field(11, if Native::HAS_LINK_REGISTER { 19 } else { 21 });
const FRAME_PLACE: Field = Field(3, 4);
const RETURN_PLACE: Field = Field(7, 4);
const DEEPEST: Field = Field(30, 18);
const FIRST_PLACE: Field = Field(48, 4);
const ORDER: Field = Field(52, 2);
const OTHERS: Field = Field(54, 10);
/// In `ORDER`: later registers lie deeper, and one that is not saved leaves no hole.
const DOWNWARDS: u64 = 1;
const CLOSED_UP: u64 = 2;

#[inline(always)]
fn own_field(index: usize) -> Field {
    const BITS: usize = 32 / (KEPT - 1);
    if index == 0 { Field(3, 8) } else { Field(32 + (index - 1) * BITS, BITS) }
}

/// Places count from 1.
#[inline(always)]
fn slot_at(word: u64, place: u64) -> u64 {
    if place == 0 { 0 } else { (DEEPEST.get(word) + 1).wrapping_sub(place).wrapping_mul(8) }
}

#[inline(always)]
pub(super) fn offset(word: u64) -> u64 {
    8 * OFFSET.get(word)
}

#[inline(always)]
pub(super) fn return_slot(word: u64) -> u64 {
    if Native::HAS_LINK_REGISTER { slot_at(word, RETURN_PLACE.get(word)) } else { Native::RETURN_ADDRESS_SLOT }
}

/// Whether it has a slot for any of `CALLEE_SAVED` but the frame pointer.
#[inline(always)]
pub(super) fn has_others(word: u64) -> bool {
    word >> if Native::HAS_LINK_REGISTER { OTHERS.0 } else { own_field(1).0 } != 0
}

/// That of `CALLEE_SAVED[index]`.
#[inline(always)]
pub(super) fn slot(word: u64, index: usize) -> u64 {
    if !Native::HAS_LINK_REGISTER {
        return 8 * own_field(index).get(word);
    }
    let Some(bit) = index.checked_sub(1) else { return slot_at(word, FRAME_PLACE.get(word)) };
    let (others, order, first) = (OTHERS.get(word), ORDER.get(word), FIRST_PLACE.get(word));
    if others >> bit & 1 == 0 {
        return 0;
    }
    let distance = u64::from(match order & CLOSED_UP {
        0 => bit as u32 - others.trailing_zeros(),
        _ => (others & ((1 << bit) - 1)).count_ones(),
    });
    slot_at(word, if order & DOWNWARDS == 0 { first + distance } else { first.wrapping_sub(distance) })
}

/// All of a word but its base. `None` if they do not fit.
pub(super) fn pack(bytes: u64, slots: Slots) -> Option<u64> {
    let is_faithful = |&word: &u64| {
        (offset(word), return_slot(word)) == (bytes, slots.return_address)
            && (0..KEPT).all(|index| slot(word, index) == slots.kept[index])
    };
    let start = OFFSET.put(bytes / 8);
    if !Native::HAS_LINK_REGISTER {
        let word = (0..KEPT).fold(start, |word, index| word | own_field(index).put(slots.kept[index] / 8));
        return Some(word).filter(is_faithful);
    }
    let (others, deepest) = (&slots.kept[1..], slots.kept.into_iter().fold(slots.return_address, u64::max));
    let place = |slot: u64| if slot == 0 { 0 } else { (deepest - slot) / 8 + 1 };
    let word = start
        | DEEPEST.put(deepest / 8)
        | FRAME_PLACE.put(place(slots.kept[0]))
        | RETURN_PLACE.put(place(slots.return_address))
        | FIRST_PLACE.put(others.iter().find(|&&slot| slot != 0).map_or(0, |&slot| place(slot)))
        | OTHERS.put(others.iter().rev().fold(0, |bits, &slot| bits << 1 | u64::from(slot != 0)));
    (0..=DOWNWARDS | CLOSED_UP).map(|order| word | ORDER.put(order)).find(is_faithful)
}
