//! Hands a routine's walk of the stack to the runtime, which has the unwinder.

use std::mem::offset_of;

use abi::probe::end;
use iced_x86::code_asm::*;

use super::{Callee, Emitted, Labels, Linker};
use crate::Helper;
use crate::maps::{Area, Home, Region};

impl Linker<'_> {
    /// Takes the context in rdi, the buffer in rsi and its size in rdx.
    pub(super) fn stack(&mut self, a: &mut CodeAssembler) -> Emitted {
        let (block, zero, [walked, done]) = (self.block, self.general(a, Helper::Zero), a.labels());
        let fetch = self.label(a, Callee::Fetch { is_text: false });
        let (entry, why) = (block.area_word(offset_of!(Area, walk.entry)), block.area_word(offset_of!(Area, walk.end)));
        asm! { a; mov(r8, rdi); mov(rdi, rsi); mov(rsi, rdx); call(zero); mov(rsi, rdi); mov(rdi, r8); }
        block.address(a, rcx, Home::Thread, offset_of!(Area, walk))?;
        asm! { a;
            mov(why, end::BROKEN as i32); mov(rax, entry); test(rax, rax); jz(walked); lea(r8, ptr(fetch)); call(rax);
            bind(walked); cmp(why, end::BROKEN as i32); jne(done);
        }
        block.count(a, offset_of!(Region, broken_stacks))?;
        asm! { a; bind(done); ret(); }
        Ok(())
    }
}
