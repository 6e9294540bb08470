//! The helpers on arrays and hash maps, each specialised to one map. `maps::table` explains the protocol.
//!
//! A group's first word is read acquiring and written releasing, so that whoever sees a slot's bit sees the slot. That
//! goes for a thread's own maps too, since informer reads them.

use super::assembler::{Assembler, If, LINK, Label, Place, Register, SP, SPARE, Update, ZERO, at, x};
use super::{Callee, Linker, RESULT, X0, X1, X2, X3, X4, X5, X6, X8, X9, X10, X11, X12, X13, X14, X15};
use crate::helper::{EEXIST, EINVAL, ENOENT, FULL, ONLY_NEW, ONLY_OLD};
use crate::instruction::Size;
use crate::maps::{ATTEMPTS, BLOCK, FOLD, Geometry, Home, MIX, Shape, VERSION};
use crate::{Helper, MapId};

const SLOT: Register = X0;
const KEY: Register = X1;
const HASH: Register = X4;
const TRIES: Register = X5;
/// The group's first word, as it was last seen.
const SEEN: Register = RESULT;
/// The address of that word.
const GROUP: Register = X8;
const TABLE: Register = X9;
/// The group's first slot.
const FIRST: Register = X10;
/// That of `SLOT`.
const BIT: Register = X11;
/// What an update has found in its word.
const OLD: Register = X12;
/// The slot that is claimed, and its bit.
const CLAIMED: Register = X14;
const CLAIMED_BIT: Register = X15;

/// One map's code. None of it changes x2 or x3.
struct Search {
    geometry: Geometry,
    shared: bool,
}

impl Search {
    /// It is atomic, unless only one thread writes the map.
    fn update(&self, a: &mut Assembler, update: Update, operand: Register, address: Register) {
        if self.shared {
            a.update(update, OLD, operand, address, X13)
        } else {
            a.update_alone(update, OLD, operand, address)
        }
    }

    fn add_to_length(&self, a: &mut Assembler, scratch: Register, amount: i32) {
        const { assert!(Geometry::LENGTH == 0) };
        a.mov(scratch, amount);
        self.update(a, Update::Add, scratch, TABLE);
    }

    /// Makes x6 the group's first word, if that is still `SEEN`.
    fn replace(&self, a: &mut Assembler, failed: Label) {
        if self.shared {
            asm! { a; compare_exchange(OLD, SEEN, X6, GROUP); b_if(If::NotEqual, failed); }
        } else {
            asm! { a;
                ldr(OLD, at(GROUP)); cmp(OLD, SEEN); b_if(If::NotEqual, failed); store_releasing(Size::Double, X6, GROUP);
            }
        }
    }

    /// Runs `step` for each whole block of the key from the word `first` on, with the block's offset in x6, which `step`
    /// moves on. Gives the word after those.
    fn each_block(&self, a: &mut Assembler, first: usize, step: impl FnOnce(&mut Assembler)) -> usize {
        let (end, next) = (first + (self.geometry.key_size / 8).saturating_sub(first) / BLOCK * BLOCK, a.label());
        if end > first {
            asm! { a; mov(X6, 8 * first); bind(next); }
            step(a);
            asm! { a; cmp(X6, 8 * end); b_if(If::Below, next); }
        }
        end
    }

    /// Runs `step` with each word of the key from `first` on in x12, and its place in the slot. Changes x6 and x13.
    fn each_word(&self, a: &mut Assembler, first: usize, mut step: impl FnMut(&mut Assembler, Place)) {
        let (words, rest) = (self.geometry.key_size / 8, self.geometry.key_size % 8);
        let after_blocks = self.each_block(a, first, |a| {
            a.add(X13, SLOT, X6);
            for word in 0..BLOCK {
                asm! { a; ldr(X12, KEY + X6); add(X6, X6, 8); }
                step(a, X13 + (Geometry::KEY + 8 * word));
            }
        });
        for word in after_blocks..words {
            a.ldr(X12, KEY + 8 * word);
            step(a, SLOT + (Geometry::KEY + 8 * word));
        }
        if rest != 0 && words >= first {
            self.last_word(a, X12);
            step(a, SLOT + (Geometry::KEY + 8 * words));
        }
    }

    /// Loads the bytes that follow the key's whole words.
    fn last_word(&self, a: &mut Assembler, to: Register) {
        let (start, end) = (self.geometry.key_size / 8 * 8, self.geometry.key_size);
        if let Some(size) = Size::of((end - start) as u32) {
            return a.load(size, false, to, KEY + start);
        }
        a.mov(to, 0);
        for at in (start..end).rev() {
            asm! { a; ldrb(SPARE, KEY + at); orr(to, SPARE, to << 8); }
        }
    }

    /// Sets `HASH`, `GROUP` and `FIRST`.
    fn locate(&self, a: &mut Assembler) {
        let (geometry, mix, factor) = (&self.geometry, GROUP, FIRST);
        if geometry.key_size < 8 {
            self.last_word(a, HASH)
        } else {
            a.ldr(HASH, at(KEY))
        }
        a.mov(mix, MIX);
        if geometry.key_size > 8 {
            a.mov(factor, FOLD);
            let fold = |a: &mut Assembler| {
                asm! { a;
                    eor(HASH, HASH, mix); umulh(SPARE, HASH, factor); mul(HASH, HASH, factor);
                    eor(HASH, HASH, SPARE); eor(HASH, HASH, X12);
                }
            };
            let after_blocks = self.each_block(a, 1, |a| {
                let is_zero = a.label();
                asm! { a; add(X13, KEY, X6); ldp(X11, X12, at(X13)); orr(X11, X11, X12); }
                for word in (2..BLOCK).step_by(2) {
                    asm! { a; ldp(X12, SPARE, X13 + 8 * word); orr(X12, X12, SPARE); orr(X11, X11, X12); }
                }
                asm! { a; cbz(X11, is_zero); add(HASH, HASH, X6 >> 3); }
                for word in 0..BLOCK {
                    a.ldr(X12, X13 + 8 * word);
                    fold(a);
                }
                asm! { a; bind(is_zero); add(X6, X6, 8 * BLOCK); }
            });
            self.each_word(a, after_blocks, |a, _| fold(a));
        }
        asm! { a;
            mul(HASH, HASH, mix); eor(HASH, HASH, HASH >> 32); mul(HASH, HASH, mix);
            lsr(GROUP, HASH, 64 - geometry.groups.ilog2());
            mov(X6, geometry.slot_size()); madd(FIRST, GROUP, X6, TABLE); add(FIRST, FIRST, geometry.slots() - geometry.start);
            add(GROUP, TABLE, GROUP << 4); add(GROUP, GROUP, Geometry::GROUPS);
        }
    }

    /// Sets `SEEN`. Falls through if the key is there, with `SLOT` and `BIT`.
    fn scan(&self, a: &mut Assembler, absent: Label, mismatch: Label) {
        let [next, first] = a.labels();
        asm! { a;
            load_acquiring(Size::Double, SEEN, GROUP); and(X6, SEEN, VERSION - 1); mov(SLOT, FIRST); mov(BIT, 1); b(first);
            bind(next); add(SLOT, SLOT, self.geometry.plane()); lsl(BIT, BIT, 1);
            bind(first); cmp(BIT, X6); b_if(If::Above, absent); tst(BIT, X6); b_if(If::Equal, next);
            ldr(X12, at(SLOT)); cmp(X12, HASH); b_if(If::NotEqual, next);
        }
        // The hash of one word is one to one, so it stands for the key.
        if self.geometry.key_size > 8 {
            self.each_word(
                a,
                0,
                |a, stored| asm! { a; ldr(SPARE, stored); cmp(SPARE, X12); b_if(If::NotEqual, mismatch); },
            );
        }
    }

    /// Gives back the slot whose bit is in `bit`. Changes that and `SLOT`.
    fn release(&self, a: &mut Assembler, bit: Register) {
        asm! { a; mvn(bit, bit); add(SLOT, GROUP, 8); }
        self.update(a, Update::And, bit, SLOT);
        self.add_to_length(a, bit, -1);
    }

    /// Tries to unpublish the slot of `BIT`. Leaves the group's new word in x6.
    fn remove(&self, a: &mut Assembler, failed: Label) {
        a.eor(X6, SEEN, BIT);
        self.replace(a, failed);
        self.release(a, BIT);
    }

    fn count_loss(&self, a: &mut Assembler) {
        asm! { a; mov(X6, 1); add(SLOT, TABLE, Geometry::LOST); }
        self.update(a, Update::Add, X6, SLOT);
    }

    /// Counts the key, evicts another if it must, and sets `CLAIMED` and `CLAIMED_BIT`.
    fn claim(&self, a: &mut Assembler, failed: Label) {
        let (geometry, [room, next, no_room, claimed]) = (&self.geometry, a.labels());
        self.add_to_length(a, X6, 1);
        asm! { a; cmp(OLD, geometry.capacity); b_if(If::Below, room); }
        if let Shape::Hash { evicts: true, .. } = geometry.shape {
            asm! { a; and(X6, SEEN, VERSION - 1); neg(BIT, X6); and(BIT, BIT, X6); cbz(BIT, room); }
            self.remove(a, room);
            a.mov(SEEN, X6);
        } else {
            a.b(no_room);
        }
        asm! { a; bind(room); mov(CLAIMED, FIRST); mov(BIT, 1); add(SLOT, GROUP, 8); bind(next); }
        self.update(a, Update::Or, BIT, SLOT);
        asm! { a;
            tst(OLD, BIT); b_if(If::Equal, claimed);
            add(CLAIMED, CLAIMED, geometry.plane()); lsl(BIT, BIT, 1); tbz(BIT, geometry.width() as u32, next);
            bind(no_room);
        }
        self.add_to_length(a, X6, -1);
        asm! { a; b(failed); bind(claimed); mov(CLAIMED_BIT, BIT); }
    }
}

impl Linker<'_> {
    fn open(&self, a: &mut Assembler, map: MapId) -> Search {
        let (home, geometry) = self.verified.layout().geometry(map);
        self.block.address(a, TABLE, home, geometry.start);
        Search { geometry, shared: home == Home::Shared }
    }

    pub(super) fn table_helper(&mut self, a: &mut Assembler, helper: Helper, map: MapId) {
        let geometry = self.verified.layout().geometry(map).1;
        let array = geometry.shape == Shape::Array;
        let [again, retry, absent, done] = a.labels();
        match helper {
            Helper::Lookup if array => {
                self.open(a, map);
                asm! { a;
                    ldr(X6.w(), at(KEY)); mov(X8, geometry.slot_size()); madd(RESULT, X6, X8, TABLE);
                    cmp(X6, geometry.capacity); csel(RESULT, RESULT, ZERO, If::Below);
                }
            }
            Helper::Lookup => {
                let search = self.open(a, map);
                search.locate(a);
                search.scan(a, absent, absent);
                asm! { a; add(RESULT, SLOT, geometry.value()); b(done); bind(absent); mov(RESULT, 0); }
            }
            Helper::Entry => {
                let insert = self.label(a, Callee::Insert(map));
                asm! { a; mov(X2, 0); b(insert); }
            }
            Helper::Update => self.update(a, map, geometry),
            Helper::Delete if array => a.mov(RESULT, EINVAL),
            Helper::Delete => {
                let search = self.open(a, map);
                search.locate(a);
                asm! { a; mov(TRIES, ATTEMPTS); bind(again); }
                search.scan(a, absent, absent);
                search.remove(a, retry);
                asm! { a; mov(RESULT, 0); b(done); bind(retry); sub(TRIES, TRIES, 1); cbnz(TRIES, again); }
                search.count_loss(a);
                asm! { a; bind(absent); mov(RESULT, ENOENT); }
            }
            Helper::ForEach => self.for_each(a, map, geometry),
            _ => {
                self.open(a, map);
                a.ldr(RESULT, TABLE + Geometry::LENGTH);
            }
        }
        a.bind(done);
    }

    fn update(&mut self, a: &mut Assembler, map: MapId, geometry: Geometry) {
        let (lookup, copy) = (self.label(a, Callee::Helper(Helper::Lookup, Some(map))), self.general(a, Helper::Copy));
        let [add, overwrite, stored, done] = a.labels();
        asm! { a;
            cmp(X3, ONLY_OLD); b_if(If::NotEqual, add);
            call(lookup); mov(X0, RESULT); mov(RESULT, ENOENT); cbz(X0, done); b(overwrite);
            bind(add);
        }
        if geometry.shape == Shape::Array {
            asm! { a; call(lookup); mov(X6, 0); }
        } else {
            let insert = self.label(a, Callee::Insert(map));
            a.call(insert);
        }
        asm! { a;
            mov(X0, RESULT); mov(RESULT, FULL); cbz(X0, done); cbnz(X6, stored);
            mov(RESULT, EEXIST); cmp(X3, ONLY_NEW); b_if(If::Equal, done);
            bind(overwrite); mov(X1, geometry.value_size); call(copy);
            bind(stored); mov(RESULT, 0);
            bind(done);
        }
    }

    /// Takes the key, and in x2 its first value or null for zeros. Gives the value, and in x6 whether it is new.
    pub(super) fn insert(&mut self, a: &mut Assembler, map: MapId) {
        let (copy, zero) = (self.general(a, Helper::Copy), self.general(a, Helper::Zero));
        let search = self.open(a, map);
        let geometry = search.geometry;
        let [again, absent, mismatch, zeros, filled, publish, retry, failed, give_back, done] = a.labels();
        search.locate(a);
        asm! { a; mov(CLAIMED_BIT, 0); mov(TRIES, ATTEMPTS); bind(again); }
        search.scan(a, absent, mismatch);
        asm! { a;
            add(RESULT, SLOT, geometry.value()); b(give_back);
            bind(mismatch); subs(TRIES, TRIES, ATTEMPTS / 2); b_if(If::Greater, again); b(failed);
            bind(absent); cbnz(CLAIMED_BIT, publish);
        }
        search.claim(a, failed);
        a.mov(SLOT, CLAIMED);
        search.each_word(a, 0, |a, stored| a.str(X12, stored));
        a.keeping(&[KEY, SEEN, LINK], |a| {
            asm! { a;
                str(HASH, at(SLOT)); add(X0, SLOT, geometry.value()); mov(X1, geometry.value_size);
                cbz(X2, zeros); call(copy); b(filled); bind(zeros); call(zero); bind(filled);
            }
        });
        asm! { a; bind(publish); add(X6, SEEN, VERSION); orr(X6, X6, CLAIMED_BIT); }
        search.replace(a, retry);
        asm! { a;
            add(RESULT, CLAIMED, geometry.value()); mov(X6, 1); b(done);
            bind(retry); subs(TRIES, TRIES, 1); b_if(If::Greater, again);
            bind(failed);
        }
        search.count_loss(a);
        asm! { a; mov(RESULT, 0); bind(give_back); mov(X6, 0); cbz(CLAIMED_BIT, done); }
        search.release(a, CLAIMED_BIT);
        a.bind(done);
    }

    /// Takes the callback in x1 and its context in x2.
    fn for_each(&mut self, a: &mut Assembler, map: MapId, geometry: Geometry) {
        let most = self.verified.program().maps[map.0].most_entries();
        let [next_group, next_slot, done] = a.labels();
        let kept @ [callback, context, table, calls, group, live, slot] = [19, 20, 21, 22, 23, 24, 26].map(x);
        a.keeping(&kept, |a| {
            self.open(a, map);
            // An array's key is lent from the stack.
            asm! { a; sub(SP, SP, 16); mov(callback, X1); mov(context, X2); mov(table, TABLE); mov(calls, 0); }
            if geometry.shape == Shape::Array {
                asm! { a;
                    bind(next_slot); str(calls, at(SP)); mov(X1, SP); mov(X6, geometry.slot_size()); madd(X2, calls, X6, table);
                }
            } else {
                asm! { a;
                    mov(group, -1);
                    bind(next_group); add(group, group, 1); cmp(group, geometry.groups); b_if(If::AboveOrEqual, done);
                    add(X6, table, group << 4); add(X6, X6, Geometry::GROUPS);
                    load_acquiring(Size::Double, live, X6); and(live, live, VERSION - 1); cbz(live, next_group);
                    mov(X6, geometry.slot_size()); madd(slot, group, X6, table); add(slot, slot, geometry.slots() - geometry.start);
                    bind(next_slot); cbz(live, next_group);
                    add(X1, slot, Geometry::KEY); add(X2, slot, geometry.value()); add(slot, slot, geometry.plane());
                    mov(X6, live); lsr(live, live, 1); tbz(X6, 0, next_slot);
                }
            }
            asm! { a;
                mov(X0, map.0); mov(X3, context); blr(callback);
                add(calls, calls, 1); cbnz(RESULT, done); cmp(calls, most); b_if(If::Below, next_slot);
                bind(done); mov(RESULT, calls); add(SP, SP, 16);
            }
        });
    }
}
