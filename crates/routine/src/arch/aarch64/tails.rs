//! Return probes on functions that leave by a tail jump.
//!
//! No return address is changed. The function's entry leaves a record in the thread's area, and a later `ret` with the
//! same stack pointer and return address runs what the record names.

use std::mem::offset_of;

use super::assembler::{Assembler, If, LINK, Label, Register, x};
use super::{Block, RESULT, X0, X1, X2, X3, X4, X6, X8};
use crate::library::{TAIL_SIZE, Tail};
use crate::maps::{Area, Home, Region};

/// The program's stack pointer, and its return address without a signature.
pub(super) const STACK: Register = X0;
pub(super) const CALLER: Register = X1;
/// The low half of the address of the routine's entry, which may be in another library nearby, and above it the cookie.
pub(super) const ROUTINE: Register = X2;
const RECORD: Register = X3;
const COUNT: Register = X4;
const AREA: Register = X8;

/// Each takes `STACK` and `CALLER`.
#[derive(Clone, Copy)]
pub(super) struct Tails {
    /// Also takes `ROUTINE`.
    pub defer: Label,
    /// Also changes the frame's register.
    pub resume: Label,
}

pub(super) fn write(a: &mut Assembler, block: &Block, area_size: usize, entries: Tails) {
    let [count, mark, cookie] =
        [offset_of!(Area, tail_count), offset_of!(Area, tail_mark), offset_of!(Area, cookie)].map(|at| AREA + at);
    let fields =
        [offset_of!(Tail, stack), offset_of!(Tail, caller), offset_of!(Tail, routine), offset_of!(Tail, returns_owed)];
    let [stack, caller, routine, owed] = fields.map(|at| RECORD + at);
    let newest = |a: &mut Assembler| {
        asm! { a; mov(X6, TAIL_SIZE); madd(RECORD, COUNT, X6, AREA); add(RECORD, RECORD, area_size - TAIL_SIZE); }
    };
    let [prune, next, dead, alive] = a.labels();

    // Drops the records below `STACK`, and those at it for another caller. Sets `AREA`, `COUNT` and the newest `RECORD`.
    a.bind(prune);
    block.address(a, AREA, Home::Thread, 0);
    a.ldr(COUNT, count);
    newest(a);
    asm! { a;
        bind(next); cbz(COUNT, alive); ldr(X6, stack); cmp(X6, STACK); b_if(If::Above, alive); b_if(If::Below, dead);
        ldr(X6, caller); cmp(X6, CALLER); b_if(If::Equal, alive);
        bind(dead); ldr(X6, owed);
    }
    block.add_to_region(a, offset_of!(Region, lost_returns), X6);
    asm! { a; sub(COUNT, COUNT, 1); str(COUNT, count); sub(RECORD, RECORD, TAIL_SIZE); b(next); bind(alive); ret(); }

    a.bind(entries.defer);
    a.callee(|a| {
        let [search, add, full, again, done] = a.labels();
        asm! { a;
            call(prune); mov(RESULT, COUNT);
            // A chain of tail calls shares records, so that its length does not matter.
            bind(search); cbz(RESULT, add); ldr(X6, stack); cmp(X6, STACK); b_if(If::NotEqual, add);
            ldr(X6, routine); cmp(X6, ROUTINE); b_if(If::Equal, again);
            sub(RESULT, RESULT, 1); sub(RECORD, RECORD, TAIL_SIZE); b(search);
            bind(add); cmp(COUNT, block.tails); b_if(If::AboveOrEqual, full); add(COUNT, COUNT, 1);
        }
        newest(a);
        asm! { a;
            str(STACK, stack); str(CALLER, caller); str(ROUTINE, routine); mov(X6, 1); str(X6, owed); str(COUNT, count); b(done);
            // Unless a jump led here, the record is of an earlier call that never returned.
            bind(again); ldr(X6, mark); cmp(X6, STACK); b_if(If::NotEqual, full);
            ldr(X6, owed); add(X6, X6, 1); str(X6, owed); b(done);
            bind(full);
        }
        block.count(a, offset_of!(Region, lost_returns));
        a.bind(done);
    });

    a.bind(entries.resume);
    let (own_stack, own_caller, [next, owing, done]) = (x(19), x(20), a.labels());
    a.keeping(&[own_stack, own_caller, LINK], |a| {
        asm! { a;
            mov(own_stack, STACK); mov(own_caller, CALLER);
            bind(next); mov(STACK, own_stack); mov(CALLER, own_caller); call(prune);
            cbz(COUNT, done); ldr(X6, stack); cmp(X6, STACK); b_if(If::NotEqual, done);
            ldr(X6, owed); sub(X6, X6, 1); str(X6, owed); cbnz(X6, owing); sub(COUNT, COUNT, 1); str(COUNT, count);
            bind(owing); ldr(ROUTINE, routine); lsr(X6, ROUTINE, 32); str(X6, cookie);
            adr(X6, entries.defer); sub(ROUTINE, ROUTINE, X6); extend(ROUTINE, ROUTINE, 32, true); add(X6, X6, ROUTINE);
            blr(X6); b(next);
            bind(done);
        }
    });
    a.ret();
}
