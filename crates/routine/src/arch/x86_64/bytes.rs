//! The helpers that move bytes: within the routine's memory, and from the target's.

use std::mem::offset_of;

use iced_x86::code_asm::*;

use super::body::keeping;
use super::{Block, Callee, Emitted, Labels, Linker};
use crate::Helper;
use crate::helper::EFAULT;
use crate::maps::{Area, Home, Region};

const GETTID: u32 = 186;
const PROCESS_VM_READV: u32 = 310;

/// Walks over rsi bytes: by blocks of words, by words, and then by bytes. `step` gets the offset from rcx, and whether of a word.
fn sweep(a: &mut CodeAssembler, mut step: impl FnMut(&mut CodeAssembler, i32, bool) -> Emitted) -> Emitted {
    a.xor(ecx, ecx)?;
    for stride in [64, 8, 1] {
        let [next, more] = a.labels();
        asm! { a; jmp(more); bind(next); }
        (0..stride).step_by(8).try_for_each(|offset: i32| step(a, offset, stride > 1))?;
        asm! { a; add(rcx, stride); bind(more); lea(rax, ptr(rcx + stride)); cmp(rax, rsi); jbe(next); }
    }
    Ok(())
}

/// Changes only rax and rcx, as do `zero` and `differ`.
pub(super) fn copy(a: &mut CodeAssembler) -> Emitted {
    sweep(a, |a, at, whole| match whole {
        true => a.mov(rax, ptr(rdx + rcx + at)).and_then(|()| a.mov(ptr(rdi + rcx + at), rax)),
        false => a.mov(al, ptr(rdx + rcx + at)).and_then(|()| a.mov(ptr(rdi + rcx + at), al)),
    })?;
    a.ret()
}

pub(super) fn zero(a: &mut CodeAssembler) -> Emitted {
    sweep(a, |a, at, whole| a.mov(if whole { qword_ptr(rdi + rcx + at) } else { byte_ptr(rdi + rcx + at) }, 0))?;
    a.ret()
}

pub(super) fn fill(a: &mut CodeAssembler) -> Emitted {
    sweep(a, |a, at, whole| match whole {
        true => a.mov(ptr(rdi + rcx + at), rdx),
        false => a.mov(ptr(rdi + rcx + at), dl).and_then(|()| a.shr(rdx, 8)),
    })?;
    a.ret()
}

pub(super) fn differ(a: &mut CodeAssembler) -> Emitted {
    let [different] = a.labels();
    sweep(a, |a, at, whole| {
        match whole {
            true => asm! { a; mov(rax, ptr(rdx + rcx + at)); cmp(ptr(rdi + rcx + at), rax); },
            false => asm! { a; mov(al, ptr(rdx + rcx + at)); cmp(ptr(rdi + rcx + at), al); },
        }
        a.jne(different)
    })?;
    asm! { a; xor(eax, eax); ret(); bind(different); mov(eax, 1); ret(); }
    Ok(())
}

pub(super) fn compare_strings(a: &mut CodeAssembler) -> Emitted {
    let [next, done] = a.labels();
    asm! { a;
        xor(eax, eax);
        bind(next); sub(rsi, 1); jb(done);
        movzx(eax, byte_ptr(rdi)); movzx(ecx, byte_ptr(rdx)); inc(rdi); inc(rdx);
        sub(rax, rcx); jnz(done); test(ecx, ecx); jnz(next);
        bind(done); ret();
    }
    Ok(())
}

impl Linker<'_> {
    pub(super) fn move_bytes(&mut self, a: &mut CodeAssembler) -> Emitted {
        let (copy, [backwards, done]) = (self.general(a, Helper::Copy), a.labels());
        asm! { a;
            mov(rax, rdi); sub(rax, rdx); cmp(rax, rsi); jb(backwards); call(copy); jmp(done);
            bind(backwards); mov(al, ptr(rdx + rsi - 1)); mov(ptr(rdi + rsi - 1), al); dec(rsi); jnz(backwards);
            bind(done); xor(eax, eax); ret();
        }
        Ok(())
    }

    /// Reads r10 bytes at rcx, and sets the sign flag if it cannot.
    pub(super) fn peek(&mut self, a: &mut CodeAssembler) -> Emitted {
        let read = self.general(a, Helper::Read);
        keeping(a, &[rax, rdi, rsi, rdx, r8, r9], |a| {
            self.block.address(a, rdi, Home::Thread, offset_of!(Area, fetched))?;
            asm! { a; mov(qword_ptr(rdi), 0); mov(esi, r10d); mov(rdx, rcx); call(read); test(rax, rax); }
            Ok(())
        })?;
        a.ret()
    }

    /// Gives the string's length.
    pub(super) fn terminate(&mut self, a: &mut CodeAssembler) -> Emitted {
        let (zero, [word, byte, found]) = (self.general(a, Helper::Zero), a.labels());
        asm! { a;
            mov(r10, 0x0101_0101_0101_0101u64); mov(r11, 0x8080_8080_8080_8080u64); mov(rdx, -8i64);
            // A word has a zero byte if subtracting one from each byte sets a top bit that was clear.
            bind(word); add(rdx, 8); lea(rax, ptr(rdx + 8)); cmp(rax, rsi); ja(byte);
            mov(rax, ptr(rdi + rdx)); mov(rcx, rax); sub(rax, r10); not(rcx); and(rax, rcx); test(rax, r11); jz(word);
            bind(byte); cmp(rdx, rsi); jae(found); cmp(byte_ptr(rdi + rdx), 0); je(found); inc(rdx); jmp(byte);
            bind(found); add(rdi, rdx); sub(rsi, rdx); call(zero); mov(rax, rdx); ret();
        }
        Ok(())
    }

    /// Copies up to rsi bytes from rdx in the target to rdi. Gives how many, and in r8 how many the policy allows.
    /// Keeps rdi and rsi. It may stop after a text's zero.
    pub(super) fn fetch(&mut self, a: &mut CodeAssembler, is_text: bool) -> Emitted {
        let (block, copy) = (self.block, self.general(a, Helper::Copy));
        let [range, allowed, distant, by_kernel, known, filtered, nothing, done] = a.labels();
        let private = |end: usize| qword_ptr(rcx + (block.area + offset_of!(Area, private) + 8 * end) as i64).gs();
        let own_tid = block.area_word(offset_of!(Area, own_tid));
        asm! { a;
            mov(r8, rsi); mov(rcx, block.area_word(offset_of!(Area, private_count))); shl(rcx, 4);
            bind(range); sub(rcx, 16); jb(allowed); cmp(rdx, private(1)); jae(range);
            xor(r9d, r9d); mov(rax, private(0)); sub(rax, rdx); cmovb(rax, r9); cmp(rax, r8); cmovb(r8, rax); jmp(range);
            bind(allowed); push(rdi); push(rsi); push(r8); test(r8, r8); jz(nothing);
            // The page that holds the stack pointer is mapped, so it needs no system call.
            lea(rax, ptr(rdx + r8 - 1)); xor(rax, rsp); mov(rcx, rdx); xor(rcx, rsp); or(rax, rcx); shr(rax, 12); jnz(distant);
            mov(rsi, r8); call(copy); mov(rax, r8); jmp(done);
            bind(distant);
        }
        block.jump_if_filtered(a, filtered)?;
        asm! { a;
            mov(rax, block.area_word(offset_of!(Area, read_plainly))); test(rax, rax); jz(by_kernel);
            push(rdx); mov(rsi, r8); mov(ecx, u32::from(is_text)); call(rax); pop(rdx); test(rax, rax); jns(done);
            mov(r8, ptr(rsp)); mov(rdi, ptr(rsp + 16)); bind(by_kernel);
        }
        block.address(a, r10, Home::Thread, offset_of!(Area, vectors))?;
        asm! { a;
            // The target's part is split at its first page boundary, since the kernel need not read part of a vector.
            mov(ecx, edx); or(ecx, -4096); neg(ecx); cmp(rcx, r8); cmova(rcx, r8);
            mov(ptr(r10), rdx); mov(ptr(r10 + 8), rcx); add(rdx, rcx); mov(ptr(r10 + 16), rdx);
            mov(ptr(r10 + 32), rdi); mov(ptr(r10 + 40), r8); sub(r8, rcx); mov(ptr(r10 + 24), r8);
            // The thread's number in its own PID namespace, which the block may not hold.
            cmp(own_tid, 0); jne(known); mov(eax, GETTID); syscall(); mov(own_tid, rax);
            bind(known); mov(rdi, own_tid); lea(rsi, ptr(r10 + 32)); mov(edx, 1); mov(r8d, 2); xor(r9d, r9d);
            mov(eax, PROCESS_VM_READV); syscall(); test(rax, rax); jns(done); cmp(rax, EFAULT); je(nothing);
            bind(filtered); mov(rax, Block::word(block.region)); lock().inc(qword_ptr(rax + offset_of!(Region, filtered_reads) as i64));
            bind(nothing); xor(eax, eax);
            bind(done); pop(r8); pop(rsi); pop(rdi); ret();
        }
        Ok(())
    }

    pub(super) fn read(&mut self, a: &mut CodeAssembler, string: bool) -> Emitted {
        let (fetch, zero) = (self.label(a, Callee::Fetch { is_text: string }), self.general(a, Helper::Zero));
        let [whole, failed, public, done] = a.labels();
        a.call(fetch)?;
        if string {
            let terminate = self.general(a, Helper::Terminate);
            asm! { a;
                test(rsi, rsi); jz(done); mov(r9, rax); push(rdi); push(rsi);
                add(rdi, r9); sub(rsi, r9); call(zero); sub(rdi, r9); mov(rsi, r9); call(terminate);
                pop(rsi); pop(rdi); inc(rax); cmp(rax, r9); jbe(done);
                cmp(r9, rsi); jne(failed); mov(byte_ptr(rdi + rsi - 1), 0); mov(rax, rsi); ret();
            }
        } else {
            asm! { a; cmp(rax, rsi); je(whole); }
        }
        asm! { a;
            bind(failed); cmp(r8, rsi); je(public);
            mov(rax, Block::word(self.block.region)); lock().inc(qword_ptr(rax + offset_of!(Region, private_reads) as i64));
            bind(public); call(zero); mov(rax, i64::from(EFAULT)); ret();
            bind(whole); xor(eax, eax);
            bind(done); ret();
        }
        Ok(())
    }
}
