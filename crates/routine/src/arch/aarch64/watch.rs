//! The code of watchpoints that work through sites. `crate::watch` says how they do.

use std::mem::offset_of;

use abi::arch::Word;
use model::{Access, Extent, IndexWidth, Origin};

use super::assembler::{Assembler, If, LINK, Label, Place, Register, SP, SPARE, System, ZERO, at};
use super::{CHANGED_BY_CALLS, Callee, Linker, RESULT, UNTAGGED, X0, X1, X2, X3, X4, X6, X8};
use crate::Helper;
use crate::arch::needs::STACK_DRIFT;
use crate::helper::ENOENT;
use crate::library::Run;
use crate::maps::{Area, Home, Region};
use crate::watch::{Detail, LARGEST_VALUE, Value, Watching};

/// The bytes that an instruction is about to use.
const START: Register = X6;
const END: Register = RESULT;
/// What `note_hit` keeps: all that a call may change, but for the flags.
const KEPT_AT_HIT: u64 = CHANGED_BY_CALLS & u32::MAX as u64;

macro_rules! field {
    ($($name:tt)+) => {
        offset_of!(Area, watching) + offset_of!(Watching, $($name)+)
    };
}

impl Linker<'_> {
    fn detail(&self, detail: Detail) -> Place {
        self.block.area_word(field!(details) + 8 * detail as usize)
    }

    /// The start and the end.
    fn range(&self, watch: usize) -> [Place; 2] {
        [0, 8].map(|end| self.block.area_word(field!(ranges) + 16 * watch + end))
    }

    /// The site before an instruction, whose name is in the spare register.
    pub(super) fn access(&mut self, a: &mut Assembler, file: usize, access: Access, watches: u16, is_first: bool) {
        let (block, settled, settle) = (self.block, a.label(), self.label(a, Callee::Abandoned));
        asm! { a; mov(LINK, SPARE); str(LINK, block.area_word(field!(site))); }
        if is_first {
            asm! { a; ldr(LINK, block.area_word(field!(pending))); cbz(LINK, settled); bl(settle); }
        }
        a.bind(settled);
        self.address_of(a, file, access);
        a.and(START, LINK, UNTAGGED);
        match access.extent {
            Extent::ZeroedBlock => asm! { a;
                mrs(LINK, System::ZeroedBlock); and(LINK, LINK, 15); mov(END, 4); lslv(END, END, LINK);
                neg(LINK, END); and(START, START, LINK); add(END, START, END);
            },
            Extent::Scalable { lane, vectors, .. } => asm! { a;
                rdvl(END); lsr(END, END, lane.ilog2()); mov(LINK, access.size); mul(END, END, LINK);
                mov(LINK, i64::from(vectors)); madd(START, END, LINK, START); add(END, START, END);
            },
            _ => a.add(END, START, access.size),
        }
        for watch in (0..u16::BITS as usize).filter(|watch| watches >> watch & 1 != 0) {
            let ([start, end], missed) = (self.range(watch), a.label());
            let hit = self.label(a, Callee::Hit(watch, access.extent == Extent::Masked && access.writes));
            asm! { a;
                ldr(LINK, end); cmp(START, LINK); b_if(If::AboveOrEqual, missed);
                ldr(LINK, start); cmp(END, LINK); b_if(If::BelowOrEqual, missed);
            }
            match access.extent {
                Extent::Scalable { lane, predicate: Some(predicate), .. } => a.keeping(&[START, END], |a| {
                    let is_spared = a.label();
                    self.narrow_to_active(a, watch, predicate, lane, access.size);
                    asm! { a; cbz(LINK, is_spared); bl(hit); bind(is_spared); }
                }),
                _ => a.bl(hit),
            }
            a.bind(missed);
        }
    }

    /// Moves `START` and `END` in to the first and the last element that a predicate allows. `LINK` says whether any
    /// that it allows is watched.
    fn narrow_to_active(&self, a: &mut Assembler, watch: usize, predicate: u8, lane: u8, size: u32) {
        const LONGEST_PREDICATE: i64 = 32;
        let ([start, end], [element, next]) = (self.range(watch), a.labels());
        let (from, to, last, bit, value) = (X0, X1, X2, X3, X4);
        a.keeping(&[from, to, last, bit, value], |a| {
            asm! { a;
                sub(SP, SP, LONGEST_PREDICATE); store_predicate(predicate);
                mov(from, START); mov(last, END); mov(START, END); mov(bit, 0); mov(LINK, 0);
                bind(element); add(to, from, size);
                mov(value, SP); add(value, value, bit >> 3); ldrb(value, at(value));
                and(SPARE, bit, 7); lsrv(value, value, SPARE); tbz(value, 0, next);
                cmp(from, START); csel(START, from, START, If::Below); mov(END, to);
                ldr(value, end); cmp(from, value); b_if(If::AboveOrEqual, next);
                ldr(value, start); cmp(to, value); b_if(If::BelowOrEqual, next); mov(LINK, 1);
                bind(next); mov(from, to); add(bit, bit, u32::from(lane)); cmp(from, last); b_if(If::Below, element);
                add(SP, SP, LONGEST_PREDICATE);
            }
        });
    }

    /// Puts the address of an access into `LINK`, and changes none of the program's registers.
    fn address_of(&self, a: &mut Assembler, file: usize, access: Access) {
        match access.base {
            Some(base) => {
                let base = self.own_register(a, base, LINK);
                a.add(LINK, base, access.offset);
            }
            None => a.mov(LINK, access.offset),
        }
        if let Some((index, scale)) = access.index {
            let mut index = self.own_register(a, index, SPARE);
            if access.index_width != IndexWidth::Whole {
                a.extend(SPARE, index, 32, access.index_width == IndexWidth::SignedHalf);
                index = SPARE;
            }
            a.add(LINK, LINK, index << scale.max(1).ilog2());
        }
        match access.origin {
            Origin::Zero => {}
            Origin::Module => asm! { a; ldr(SPARE, self.bias(file)); add(LINK, LINK, SPARE); },
            Origin::ThreadPointer => asm! { a; mrs(SPARE, System::ThreadPointer); add(LINK, LINK, SPARE); },
        }
    }

    /// Goes to `far` unless the program's stack pointer, which is in x0, is near where it was at the hit. Changes x0
    /// and x1.
    fn unless_near_hit(&self, a: &mut Assembler, far: Label) {
        asm! { a;
            ldr(X1, self.block.area_word(field!(stack))); sub(X0, X0, X1); add(X0, X0, STACK_DRIFT);
            cmp(X0, 2 * STACK_DRIFT); b_if(If::Above, far);
        }
    }

    /// Drops a hit whose instruction has not ended, if one starts at its depth: a handler has jumped away from a
    /// fault. Changes only the flags.
    pub(super) fn drop_abandoned(&self, a: &mut Assembler) {
        let (block, done) = (self.block, a.label());
        a.keeping(&[X0, X1], |a| {
            self.own_stack(a, X0, Assembler::room_for(2));
            self.unless_near_hit(a, done);
            a.str(ZERO, block.area_word(field!(pending)));
            block.count(a, offset_of!(Region, lost_hits));
            a.bind(done);
        });
    }

    /// Reads a watchpoint's bytes into a `Value` of the area, and leaves their number in x1.
    fn read_value(&mut self, a: &mut Assembler, watch: usize, value: usize) {
        let ([start, end], read) = (self.range(watch), self.general(a, Helper::Read));
        self.block.address(a, X0, Home::Thread, value + offset_of!(Value, bytes));
        asm! { a;
            ldr(X2, start); ldr(X1, end); sub(X1, X1, X2); at_most(X1, LARGEST_VALUE);
            call(read); str(RESULT, self.block.area_word(value + offset_of!(Value, result)));
        }
    }

    /// The access is from `START` to `END`. Changes only the flags.
    pub(super) fn note_hit(&mut self, a: &mut Assembler, watch: usize, is_masked: bool) {
        let (block, fresh, room) = (self.block, a.label(), Assembler::room_for(KEPT_AT_HIT.count_ones() as usize));
        let [pending, site, site_of_hit, stack] =
            [field!(pending), field!(site), field!(site_of_hit), field!(stack)].map(|at| block.area_word(at));
        a.keeping_changed(KEPT_AT_HIT, Some(room), |a| {
            asm! { a;
                str(START, self.detail(Detail::Address)); sub(X0, END, START); str(X0, self.detail(Detail::Size));
                mov(X0, u32::from(is_masked)); str(X0, block.area_word(field!(is_masked)));
            }
            self.own_stack(a, X0, room);
            asm! { a;
                ldr(X1, stack); str(X0, stack); eor(X0, X0, X1);
                ldr(X2, site); ldr(X3, site_of_hit); str(X2, site_of_hit); eor(X2, X2, X3);
                ldr(X4, pending); orr(X0, X0, X2); cbz(X0, fresh); cbz(X4, fresh); mov(X4, 0);
            }
            block.count(a, offset_of!(Region, lost_hits));
            asm! { a; bind(fresh); orr(X4, X4, 1u64 << watch); str(X4, pending); }
            if is_masked || self.verified.uses(Helper::OldValue) {
                self.read_value(a, watch, field!(old) + watch * size_of::<Value>());
            }
        });
    }

    /// The site after an instruction that has hit. The context has the instruction's own address, and not that of the
    /// next.
    pub(super) fn accessed(&mut self, a: &mut Assembler, file: usize, runs: &[Run]) {
        let (block, done) = (self.block, a.label());
        let pending = block.area_word(field!(pending));
        self.own_stack(a, X0, 0);
        self.unless_near_hit(a, done);
        asm! { a;
            ldr(X0, block.area_word(field!(site_of_hit))); ldr(X1, self.bias(file));
            mov(X2.w(), X0); add(X2, X2, X1); str(X2, self.context(Word::Pc));
            add(X2, X1, X0 >> 32); str(X2, self.detail(Detail::Function));
        }
        for (watch, run) in runs.iter().enumerate() {
            let ([certain, next], old) = (a.labels(), field!(old) + watch * size_of::<Value>());
            asm! { a;
                ldr(X0, pending); tbz(X0, watch as u32, next); eor(X0, X0, 1u64 << watch); str(X0, pending);
                ldr(X0, block.area_word(field!(is_masked))); cbz(X0, certain);
            }
            self.read_value(a, watch, field!(new));
            block.address(a, X2, Home::Thread, old + offset_of!(Value, bytes));
            let differ = self.general(a, Helper::Differ);
            asm! { a;
                // Of a larger variable, a part that was not read may have changed.
                call(differ); orr(RESULT, RESULT, X1 >> LARGEST_VALUE.ilog2()); cbz(RESULT, next);
                bind(certain); ldr(X0, self.range(watch)[0]); str(X0, self.detail(Detail::Watched));
            }
            block.address(a, X0, Home::Thread, old);
            a.str(X0, block.area_word(field!(current)));
            self.runs(a, &[*run]);
            a.bind(next);
        }
        a.bind(done);
    }

    pub(super) fn old_value(&mut self, a: &mut Assembler) {
        let (zero, copy, done) = (self.general(a, Helper::Zero), self.general(a, Helper::Copy), a.label());
        asm! { a;
            call(zero); mov(RESULT, ENOENT); ldr(X8, self.block.area_word(field!(current))); cbz(X8, done);
            at_most(X1, LARGEST_VALUE); add(X2, X8, offset_of!(Value, bytes)); call(copy);
            ldr(RESULT, X8 + offset_of!(Value, result)); bind(done);
        }
    }
}
