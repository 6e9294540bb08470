//! The code of watchpoints that work through sites. `crate::watch` says how they do.

use std::mem::offset_of;

use abi::arch::{ContextWord, Word};
use iced_x86::code_asm::*;
use model::{Access, Extent, Origin};

use super::body::{CHANGED, keeping};
use super::{Block, Callee, Emitted, Labels, Linker};
use crate::Helper;
use crate::arch::needs::STACK_DRIFT;
use crate::library::{Library, Run};
use crate::maps::{Area, Home, Region};
use crate::watch::{Detail, LARGEST_VALUE, Value, Watching};

/// By their DWARF numbers.
const REGISTERS: [AsmRegister64; 16] = [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15];
/// rax and the flags.
const PUSHED: i32 = 16;
const DIRECTION_FLAG: u32 = 10;

macro_rules! field {
    ($($name:tt)+) => {
        offset_of!(Area, watching) + offset_of!(Watching, $($name)+)
    };
}

/// Many instructions share the code of one form of address, so each site starts by saying which it is.
pub(super) fn add_entry(library: &mut Library, site: usize, address: u64, function: u32) {
    let shared = std::mem::replace(&mut library.entries[site], library.code.len() as u32);
    library.code.extend([0x48, 0xb9].into_iter().chain((u64::from(function) << 32 | address).to_le_bytes()));
    let jump = shared.wrapping_sub(library.code.len() as u32 + 5);
    library.code.extend([0xe9].into_iter().chain(jump.to_le_bytes()));
}

impl Linker<'_> {
    fn detail(&self, detail: Detail) -> AsmMemoryOperand {
        self.block.area_word(field!(details) + 8 * detail as usize)
    }

    fn bias(&self, file: usize) -> AsmMemoryOperand {
        self.block.area_word(offset_of!(Area, biases) + 8 * file)
    }

    /// The start and the end.
    fn range(&self, watch: usize) -> [AsmMemoryOperand; 2] {
        [0, 8].map(|end| self.block.area_word(field!(ranges) + 16 * watch + end))
    }

    /// Gives a register as the program has it.
    fn own_register(&self, a: &mut CodeAssembler, to: AsmRegister64, number: u8) -> Emitted {
        match REGISTERS[usize::from(number)] {
            register if register == rax => a.mov(to, ptr(rsp + (PUSHED - 8))),
            register if register == rcx => a.mov(to, ptr(rsp + (PUSHED + 8))),
            register if register == rsp => a.lea(to, ptr(rsp + (PUSHED + self.block.frame as i32))),
            register => a.mov(to, register),
        }
    }

    /// The whole site before an instruction.
    pub(super) fn access(
        &mut self,
        a: &mut CodeAssembler,
        file: usize,
        access: Access,
        watches: u16,
        is_first: bool,
    ) -> Emitted {
        let [done] = a.labels();
        asm! { a; mov(self.block.area_word(field!(site)), rcx); push(rax); lahf(); seto(al); push(rax); }
        if is_first {
            let ([settled], settle) = (a.labels(), self.label(a, Callee::Abandoned));
            asm! { a; cmp(self.block.area_word(field!(pending)), 0); je(settled); call(settle); bind(settled); }
        }
        match access.base {
            Some(base) => {
                self.own_register(a, rax, base)?;
                a.add(rax, access.offset as i32)?;
            }
            None => a.mov(rax, access.offset)?,
        }
        if let Some((index, scale)) = access.index {
            self.own_register(a, rcx, index)?;
            a.lea(rax, ptr(rax + rcx * u32::from(scale)))?;
        }
        match access.origin {
            Origin::Zero => {}
            Origin::Module => a.add(rax, self.bias(file))?,
            // The instruction is about to use the segment itself, and its first word points at its start.
            Origin::ThreadPointer if self.block.asks_kernel_for_thread_pointer => a.add(rax, qword_ptr(0).fs())?,
            Origin::ThreadPointer => asm! { a; rdfsbase(rcx); add(rax, rcx); },
        }
        if access.extent == Extent::Repeated {
            let [upwards] = a.labels();
            asm! { a;
                imul_3(rcx, ptr(rsp + (PUSHED + 8)), access.size as i32); test(rcx, rcx); jz(done);
                pushfq(); bt(qword_ptr(rsp), DIRECTION_FLAG); lea(rsp, ptr(rsp + 8)); jnc(upwards);
                sub(rax, rcx); add(rax, access.size as i32); bind(upwards); add(rcx, rax);
            }
        } else {
            a.lea(rcx, ptr(rax + access.size))?;
        }
        for watch in (0..u16::BITS as usize).filter(|watch| watches >> watch & 1 != 0) {
            let ([start, end], [missed]) = (self.range(watch), a.labels());
            let hit = self.label(a, Callee::Hit(watch, access.extent == Extent::Masked && access.writes));
            asm! { a; cmp(rax, end); jae(missed); cmp(rcx, start); jbe(missed); call(hit); bind(missed); }
        }
        asm! { a; bind(done); pop(rax); add(al, 0x7f); sahf(); pop(rax); ret(); }
        Ok(())
    }

    /// Drops a hit whose instruction has not ended, if one starts at its depth: a handler has jumped away from a
    /// fault. Changes rax and rcx.
    pub(super) fn drop_abandoned(&self, a: &mut CodeAssembler) -> Emitted {
        let (block, [done]) = (self.block, a.labels());
        asm! { a;
            lea(rax, ptr(rsp + (8 + PUSHED + block.frame as i32 + STACK_DRIFT))); sub(rax, block.area_word(field!(stack)));
            cmp(rax, 2 * STACK_DRIFT); ja(done); mov(block.area_word(field!(pending)), 0);
        }
        block.count(a, offset_of!(Region, lost_hits))?;
        asm! { a; bind(done); ret(); }
        Ok(())
    }

    /// Reads a watchpoint's bytes into a `Value` of the area. Changes what a helper may.
    fn read_value(&mut self, a: &mut CodeAssembler, watch: usize, value: usize) -> Emitted {
        let ([start, end], read) = (self.range(watch), self.general(a, Helper::Read));
        self.block.address(a, rdi, Home::Thread, value + offset_of!(Value, bytes))?;
        asm! { a;
            mov(rdx, start); mov(rsi, end); sub(rsi, rdx); mov(eax, LARGEST_VALUE as u32); cmp(rsi, rax); cmova(rsi, rax);
            push(rsi); call(read); pop(rsi); mov(self.block.area_word(value + offset_of!(Value, result)), rax);
        }
        Ok(())
    }

    /// The access is from rax to rcx. Changes no register.
    pub(super) fn note_hit(&mut self, a: &mut CodeAssembler, watch: usize, is_masked: bool) -> Emitted {
        let (block, [fresh]) = (self.block, a.labels());
        let [pending, site_of_hit] = [field!(pending), field!(site_of_hit)].map(|at| block.area_word(at));
        let saved = [&[rax, rcx][..], &CHANGED].concat();
        keeping(a, &saved, |a| {
            let own_stack = 8 * (saved.len() as i32 + 1) + PUSHED + block.frame as i32;
            asm! { a;
                mov(self.detail(Detail::Address), rax); sub(rcx, rax); mov(self.detail(Detail::Size), rcx);
                mov(block.area_word(field!(is_masked)), i32::from(is_masked));
                lea(rcx, ptr(rsp + own_stack)); mov(rdx, rcx); xor(rdx, block.area_word(field!(stack))); mov(block.area_word(field!(stack)), rcx);
                mov(rax, block.area_word(field!(site))); mov(rcx, rax); xor(rcx, site_of_hit); mov(site_of_hit, rax);
                or(rcx, rdx); jz(fresh); cmp(pending, 0); je(fresh); mov(pending, 0);
            }
            block.count(a, offset_of!(Region, lost_hits))?;
            asm! { a; bind(fresh); or(pending, 1 << watch); }
            let is_wanted = is_masked || self.verified.uses(Helper::OldValue);
            if is_wanted { self.read_value(a, watch, field!(old) + watch * size_of::<Value>()) } else { Ok(()) }
        })?;
        a.ret()
    }

    /// The start of the site after an instruction, which is all of it that runs without a hit. It keeps the flags.
    pub(super) fn return_unless_hit(&self, a: &mut CodeAssembler) -> Emitted {
        let [idle, hit] = a.labels();
        asm! { a; mov(rcx, self.block.area_word(field!(pending))); jrcxz(idle); jmp(hit); bind(idle); ret(); bind(hit); }
        Ok(())
    }

    /// The rest of it. The context has the instruction's own address, and not that of the next.
    pub(super) fn accessed(
        &mut self,
        a: &mut CodeAssembler,
        file: usize,
        runs: &[Run],
        own_stack: AsmMemoryOperand,
    ) -> Emitted {
        let (block, [done]) = (self.block, a.labels());
        let half = |upper: usize| dword_ptr((block.area + field!(site_of_hit) + 4 * upper) as u64).gs();
        asm! { a;
            lea(rax, ptr(own_stack + STACK_DRIFT)); sub(rax, block.area_word(field!(stack))); cmp(rax, 2 * STACK_DRIFT); ja(done);
            mov(eax, half(0)); add(rax, self.bias(file)); mov(block.area_word(offset_of!(Area, context) + Word::Ip.offset() as usize), rax);
            mov(eax, half(1)); add(rax, self.bias(file)); mov(self.detail(Detail::Function), rax);
        }
        for (watch, run) in runs.iter().enumerate() {
            let ([certain, next], old) = (a.labels(), field!(old) + watch * size_of::<Value>());
            asm! { a;
                btr(block.area_word(field!(pending)), watch as u32); jnc(next);
                cmp(block.area_word(field!(is_masked)), 0); je(certain);
            }
            keeping(a, &CHANGED, |a| {
                self.read_value(a, watch, field!(new))?;
                block.address(a, rdi, Home::Thread, field!(new) + offset_of!(Value, bytes))?;
                block.address(a, rdx, Home::Thread, old + offset_of!(Value, bytes))?;
                let differ = self.general(a, Helper::Differ);
                // Of a larger variable, a part that was not read may have changed.
                asm! { a; call(differ); shr(esi, LARGEST_VALUE.ilog2()); or(eax, esi); }
                Ok(())
            })?;
            asm! { a; jz(next); bind(certain); mov(rax, self.range(watch)[0]); mov(self.detail(Detail::Watched), rax); }
            block.address(a, rax, Home::Thread, old)?;
            a.mov(block.area_word(field!(current)), rax)?;
            self.runs(a, &[*run])?;
            a.bind(next)?;
        }
        a.bind(done)
    }

    pub(super) fn old_value(&mut self, a: &mut CodeAssembler) -> Emitted {
        let (zero, copy, [done]) = (self.general(a, Helper::Zero), self.general(a, Helper::Copy), a.labels());
        asm! { a;
            call(zero); mov(rax, i64::from(crate::helper::ENOENT));
            mov(r8, Block::word(self.block.area + field!(current))); test(r8, r8); jz(done);
            mov(eax, LARGEST_VALUE as u32); cmp(rsi, rax); cmova(rsi, rax); lea(rdx, ptr(r8 + offset_of!(Value, bytes) as i32));
            call(copy); mov(rax, ptr(r8 + offset_of!(Value, result) as i32)); bind(done); ret();
        }
        Ok(())
    }
}
