//! Return probes on functions that leave by a tail jump.
//!
//! No return address is changed. The function's entry leaves a record in the thread's area, and a later `ret` with the same stack
//! pointer and return address runs what the record names.

use std::mem::offset_of;

use crate::library::{TAIL_SIZE, Tail};
use iced_x86::code_asm::*;

use super::body::keeping;
use super::{Block, Emitted, Labels};
use crate::maps::{Area, Home, Region};

/// Each takes the program's stack pointer in rax, and may change rax and rcx.
#[derive(Clone, Copy)]
pub(super) struct Tails {
    /// Also takes the area's cookie: its low half is that of the address of the routine's entry, which may be in
    /// another library nearby.
    pub defer: CodeLabel,
    pub resume: CodeLabel,
}

pub(super) fn write(a: &mut CodeAssembler, block: &Block, area_size: usize, entries: Tails) -> Emitted {
    const SIZE: i32 = TAIL_SIZE as i32;
    let [count, mark, cookie] = [offset_of!(Area, tail_count), offset_of!(Area, tail_mark), offset_of!(Area, cookie)]
        .map(|at| block.area_word(at));
    // The record at rcx. `routine` is a word with the cookie in its upper half.
    let fields =
        [offset_of!(Tail, stack), offset_of!(Tail, caller), offset_of!(Tail, routine), offset_of!(Tail, returns_owed)];
    let [stack, caller, routine, owed] = fields.map(|at| qword_ptr(rcx + at as i32));
    let [its_routine, its_cookie] =
        [offset_of!(Tail, routine), offset_of!(Tail, cookie)].map(|at| dword_ptr(rcx + at as i32));
    let lost = qword_ptr(rdx + offset_of!(Region, lost_returns) as i64);
    let [newest, prune, dead, alive] = a.labels();

    // Points rcx at the newest record.
    a.bind(newest)?;
    block.address(a, rcx, Home::Thread, area_size - TAIL_SIZE)?;
    asm! { a; imul_3(rdx, count, SIZE); add(rcx, rdx); ret(); }

    // Drops the records below the stack pointer in rax, and those at it whose return address is not rsi.
    asm! { a;
        bind(prune); call(newest); cmp(count, 0); je(alive); cmp(stack, rax); ja(alive); jb(dead); cmp(caller, rsi); je(alive);
        bind(dead); mov(rdx, Block::word(block.region)); mov(rcx, owed); lock().add(lost, rcx); dec(count); jmp(prune);
        bind(alive); ret();
    }

    a.bind(entries.defer)?;
    keeping(a, &[rdx, rsi, rdi], |a| {
        let [search, add, full, again, owe, done] = a.labels();
        asm! { a;
            mov(rsi, ptr(rax)); call(prune); mov(rdi, count); mov(rdx, cookie);
            // A chain of tail calls shares records, so that its length does not matter.
            bind(search); sub(rdi, 1); jb(add); cmp(stack, rax); jne(add); cmp(routine, rdx); je(again); sub(rcx, SIZE); jmp(search);
            bind(add); cmp(count, block.tails as i32); jae(full); inc(count); call(newest);
            mov(rdx, cookie); mov(stack, rax); mov(caller, rsi); mov(routine, rdx); mov(owed, 0);
            bind(owe); inc(owed); jmp(done);
            // Unless a jump led here, the record is of an earlier call that never returned.
            bind(again); cmp(mark, rax); je(owe);
            bind(full); mov(rdx, Block::word(block.region)); lock().inc(lost);
            bind(done);
        }
        Ok(())
    })?;
    a.ret()?;

    a.bind(entries.resume)?;
    keeping(a, &[rdx, rsi], |a| {
        let [next, owing, done] = a.labels();
        asm! { a;
            mov(rsi, ptr(rax));
            bind(next); call(prune); cmp(count, 0); je(done); cmp(stack, rax); jne(done);
            dec(owed); jnz(owing); dec(count);
            bind(owing); mov(edx, its_cookie); mov(cookie, rdx); mov(edx, its_routine);
            lea(rcx, ptr(entries.defer)); sub(edx, ecx); movsxd(rdx, edx); add(rdx, rcx); push(rax); call(rdx); pop(rax); jmp(next);
            bind(done);
        }
        Ok(())
    })?;
    a.ret()
}
