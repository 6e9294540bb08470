//! Walks the target's stack by unwind tables, so that it needs no frame pointers.

use std::mem::offset_of;

use iced_x86::code_asm::*;

use super::body::keeping;
use super::{Block, Callee, Emitted, Labels, Linker, Word};
use crate::Helper;
use crate::maps::{Area, Home, Module, Region};
use crate::types::StackEnd;

/// How to find the caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Frame {
    /// There is no rule, or none that fits a row.
    Unknown,
    /// There is no caller.
    Outermost,
    FromSp,
    FromBp,
    /// The dynamic loader's trampolines count from rbx.
    FromBx,
    /// The stack pointer is at a `ucontext_t`.
    Signal,
}

/// The rule from `start`, an offset in its module, to the start of the next row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Row {
    pub start: u32,
    pub frame: Frame,
    /// The caller's stack pointer, from the register that `frame` names.
    pub offset: i32,
    /// Where rbp and rbx were saved, from the caller's stack pointer. Zero if they are unchanged.
    pub saved_bp: i16,
    pub saved_bx: i16,
}

impl Row {
    /// The row as it lies in the region.
    pub fn words(&self) -> [u64; 2] {
        let saved = u64::from(self.saved_bp as u16) << 32 | u64::from(self.saved_bx as u16) << 48;
        [u64::from(self.start) | (self.frame as u64) << 32, u64::from(self.offset as u32) | saved]
    }
}

/// Offsets in the kernel's `struct ucontext`.
const SIGNAL_BP: i32 = 120;
const SIGNAL_BX: i32 = 128;
const SIGNAL_SP: i32 = 160;
const SIGNAL_IP: i32 = 168;

impl Linker<'_> {
    /// Takes the context in rdi, the buffer in rsi and its size in rdx.
    pub(super) fn stack(&mut self, a: &mut CodeAssembler) -> Emitted {
        let (block, zero) = (self.block, self.general(a, Helper::Zero));
        let [frame, module, halve, found, signal, next, broken, no_room, done, peek] = a.labels();
        let (page, end) =
            (block.area_word(offset_of!(Area, page_address)), block.area_word(offset_of!(Area, stack_end)));
        let in_module = |offset: usize| qword_ptr(rcx + (block.area + offset_of!(Area, modules) + offset) as i64).gs();
        let in_row = |offset: usize| r15 + offset as i64;
        // r12, r13, rbp and rbx follow the frame's ip, sp, bp and bx. r14 is the size so far, and r15 the row.
        let (buffer, size, looked_up) = (qword_ptr(rsp + 16), qword_ptr(rsp + 8), qword_ptr(rsp));
        keeping(a, &[rbx, rbp, r12, r13, r14, r15], |a| {
            asm! { a;
                mov(r12, ptr(rdi + Word::Ip.offset())); mov(r13, ptr(rdi + Word::Sp.offset()));
                mov(rbp, ptr(rdi + Word::Bp.offset())); mov(rbx, ptr(rdi + Word::Bx.offset()));
                push(rsi); push(rdx); push(r12); mov(rdi, rsi); mov(rsi, rdx); call(zero);
                xor(r14d, r14d); mov(page, -1); mov(end, StackEnd::Outermost as i32);

                bind(frame); test(r12, r12); jz(done); lea(rcx, ptr(r14 + 8)); cmp(rcx, size); ja(no_room);
                mov(rax, buffer); mov(ptr(rax + r14), r12); mov(r14, rcx); mov(rax, looked_up);
                imul_3(rcx, block.area_word(offset_of!(Area, module_count)), size_of::<Module>() as i32);
                bind(module); sub(rcx, size_of::<Module>() as i32); jb(broken);
                cmp(rax, in_module(offset_of!(Module, start))); jb(module); cmp(rax, in_module(offset_of!(Module, end))); jae(module);
                sub(rax, in_module(offset_of!(Module, start)));
                mov(r15, Block::word(block.region)); add(r15, in_module(offset_of!(Module, rows)));
                mov(rdx, in_module(offset_of!(Module, row_count)));
                // The first row starts at zero.
                bind(halve); mov(rsi, rdx); shr(rsi, 1); jz(found); sub(rdx, rsi); shl(rsi, size_of::<Row>().ilog2()); add(rsi, r15);
                cmp(eax, ptr(rsi + offset_of!(Row, start) as i64)); cmovae(r15, rsi); jmp(halve);

                bind(found); mov(eax, ptr(in_row(offset_of!(Row, frame))));
                cmp(eax, Frame::Unknown as u32); je(broken); cmp(eax, Frame::Outermost as u32); je(done);
                cmp(eax, Frame::Signal as u32); je(signal);
                cmp(eax, Frame::FromBp as u32); cmove(r13, rbp); cmp(eax, Frame::FromBx as u32); cmove(r13, rbx);
                movsxd(rax, dword_ptr(in_row(offset_of!(Row, offset)))); add(r13, rax);
            }
            for (register, saved) in [(rbx, offset_of!(Row, saved_bx)), (rbp, offset_of!(Row, saved_bp))] {
                let [unchanged] = a.labels();
                asm! { a;
                    movsx(rdx, word_ptr(in_row(saved))); test(rdx, rdx); jz(unchanged);
                    add(rdx, r13); call(peek); mov(register, rax); bind(unchanged);
                }
            }
            // A return address may be just past the function that made the call.
            asm! { a; lea(rdx, ptr(r13 - 8)); call(peek); mov(r12, rax); dec(rax); jmp(next); bind(signal); }
            for (register, offset) in [(rbp, SIGNAL_BP), (rbx, SIGNAL_BX), (r12, SIGNAL_IP), (r13, SIGNAL_SP)] {
                asm! { a; lea(rdx, ptr(r13 + offset)); call(peek); mov(register, rax); }
            }
            asm! { a;
                // `peek` has no page after a read that failed.
                mov(rax, r12); bind(next); mov(looked_up, rax); cmp(page, -1); jne(frame);
                bind(broken); mov(end, StackEnd::Broken as i32); mov(rax, Block::word(block.region));
                lock().inc(qword_ptr(rax + offset_of!(Region, broken_stacks) as i64)); jmp(done);
                bind(no_room); mov(end, StackEnd::NoRoom as i32);
                bind(done); mov(rax, r14); add(rsp, 24);
            }
            Ok(())
        })?;
        asm! { a; ret(); bind(peek); }
        self.peek(a)
    }

    /// Gives the word at rdx, or zero. It reads a whole page at a time, since the next word is likely to be in it.
    fn peek(&mut self, a: &mut CodeAssembler) -> Emitted {
        let (block, fetch) = (self.block, self.label(a, Callee::Fetch));
        let (page, [present, unreadable]) = (block.area_word(offset_of!(Area, page_address)), a.labels());
        asm! { a; push(rdx); and(rdx, -4096); cmp(rdx, page); je(present); mov(page, rdx); mov(esi, 4096); }
        block.address(a, rdi, Home::Thread, offset_of!(Area, page))?;
        asm! { a;
            call(fetch); cmp(rax, rsi); jne(unreadable);
            bind(present); pop(rdx); and(edx, 4088); mov(rax, qword_ptr(rdx + (block.area + offset_of!(Area, page)) as i64).gs()); ret();
            bind(unreadable); pop(rdx); mov(page, -1); xor(eax, eax); ret();
        }
        Ok(())
    }
}
