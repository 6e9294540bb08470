//! The helpers that read the target's memory and walk its stack.

use std::mem::offset_of;

use abi::layout::SMALLEST_PAGE;
use abi::probe::end;
use abi::system_call::GETTID;

use super::assembler::{Assembler, If, Place, Register, SP, System, ZERO, at, x};
use super::{BLOCK, CHANGED_BY_CALLS, Callee, Linker, RESULT, UNTAGGED, X0, X1, X2, X3, X4, X5, X6, X8, X9, X10};
use crate::Helper;
use crate::helper::EFAULT;
use crate::instruction::Size;
use crate::maps::{Area, Home, Region};

const PROCESS_VM_READV: u64 = 270;
/// How many of the bytes that were asked for the policy lets a routine read.
const ALLOWED: Register = X4;
/// The one register that a C function may change and a helper may not.
const PLATFORM: Register = x(18);

/// Calls the runtime's function whose address is in x6.
fn call_runtime(a: &mut Assembler) {
    a.keeping(&[PLATFORM], |a| asm! { a; blr(X6); changes(CHANGED_BY_CALLS); });
}

impl Linker<'_> {
    /// Reads x8 bytes at x6, and leaves zero in x6 if it could.
    pub(super) fn peek(&mut self, a: &mut Assembler) {
        let read = self.general(a, Helper::Read);
        a.keeping(&[X0, X1, X2, X3, X4, RESULT], |a| {
            self.block.address(a, X0, Home::Thread, offset_of!(Area, fetched));
            asm! { a; str(ZERO, at(X0)); mov(X1, X8); mov(X2, X6); call(read); mov(X6, RESULT); }
        });
    }

    /// Copies up to x1 bytes from x2 in the target to x0. Gives how many, and sets `ALLOWED`. Keeps x0 and x1. It may
    /// stop after a text's zero.
    pub(super) fn fetch(&mut self, a: &mut Assembler, is_text: bool) {
        let [range, allowed] = a.labels();
        self.block.address(a, X8, Home::Thread, offset_of!(Area, private_count));
        asm! { a;
            and(X2, X2, UNTAGGED); mov(ALLOWED, X1); load_acquiring(Size::Double, X6, X8);
            add(X8, X8, offset_of!(Area, private) - offset_of!(Area, private_count));
            bind(range); cbz(X6, allowed); sub(X6, X6, 1); ldp(X9, X10, Place::After(X8, 16));
            cmp(X2, X10); b_if(If::AboveOrEqual, range);
            subs(X9, X9, X2); csel(X9, ZERO, X9, If::Below); at_most(ALLOWED, X9); b(range);
            bind(allowed);
        }
        // The address has lost its tag, and a routine may read what the program's own pointer would not let it.
        if self.has_memory_tags {
            const OVERRIDDEN: u64 = 1 << 25;
            asm! { a; mrs(X5, System::TagCheckOverride); mov(X6, OVERRIDDEN); msr(System::TagCheckOverride, X6); }
        }
        a.keeping(&[X0, X1, ALLOWED, X5], |a| self.fetch_allowed(a, is_text));
        if self.has_memory_tags {
            a.msr(System::TagCheckOverride, X5);
        }
    }

    fn fetch_allowed(&mut self, a: &mut Assembler, is_text: bool) {
        let (block, copy) = (self.block, self.general(a, Helper::Copy));
        let [distant, by_kernel, known, filtered, nothing, done] = a.labels();
        asm! { a;
            mov(X1, ALLOWED); cbz(X1, nothing);
            // The page that holds the stack pointer is mapped, so it needs no system call.
            mov(X8, SP); add(X6, X2, X1); sub(X6, X6, 1); eor(X6, X6, X8); eor(X8, X8, X2); orr(X6, X6, X8);
            lsr(X6, X6, SMALLEST_PAGE.ilog2()); cbnz(X6, distant);
            call(copy); mov(RESULT, X1); b(done);
            bind(distant);
        }
        block.jump_if_filtered(a, filtered);
        asm! { a; ldr(X6, block.area_word(offset_of!(Area, read_plainly))); cbz(X6, by_kernel); }
        a.keeping(&[X0, X1, X2], |a| {
            a.mov(X3, u32::from(is_text));
            call_runtime(a);
            a.mov(RESULT, X0);
        });
        asm! { a; tbz(RESULT, 63, done); bind(by_kernel); }
        block.address(a, X3, Home::Thread, offset_of!(Area, vectors));
        let own_tid = block.area_word(offset_of!(Area, own_tid));
        asm! { a;
            // The target's part is split at its first page boundary, since the kernel need not read part of a vector.
            orr(X6, X2, -(SMALLEST_PAGE as i64)); neg(X6, X6); at_most(X6, X1);
            stp(X2, X6, at(X3)); add(X2, X2, X6); sub(X6, X1, X6); stp(X2, X6, X3 + 16); stp(X0, X1, X3 + 32);
            // The thread's number in its own PID namespace, which the block may not hold.
            ldr(X0, own_tid); cbnz(X0, known);
        }
        block.system_call(a, GETTID);
        asm! { a; str(X0, own_tid); bind(known); add(X1, X3, 32); mov(X2, 1); mov(X4, 2); mov(X5, 0); }
        block.system_call(a, PROCESS_VM_READV);
        asm! { a; mov(RESULT, X0); tbz(RESULT, 63, done); cmp(RESULT, EFAULT); b_if(If::Equal, nothing); bind(filtered); }
        block.count(a, offset_of!(Region, filtered_reads));
        asm! { a; bind(nothing); mov(RESULT, 0); bind(done); }
    }

    pub(super) fn read(&mut self, a: &mut Assembler, string: bool) {
        let (fetch, zero) = (self.label(a, Callee::Fetch { is_text: string }), self.general(a, Helper::Zero));
        let [failed, public, done] = a.labels();
        a.call(fetch);
        if string {
            let terminate = self.general(a, Helper::Terminate);
            asm! { a;
                cbz(X1, done); mov(X8, X0); mov(X9, X1); mov(X3, RESULT);
                add(X0, X0, X3); sub(X1, X1, X3); call(zero); mov(X0, X8); mov(X1, X3); call(terminate);
                mov(X0, X8); mov(X1, X9); add(RESULT, RESULT, 1); cmp(RESULT, X3); b_if(If::BelowOrEqual, done);
                cmp(X3, X1); b_if(If::NotEqual, failed); sub(X6, X1, 1); strb(ZERO, X0 + X6); mov(RESULT, X1); b(done);
            }
        } else {
            asm! { a; sub(RESULT, RESULT, X1); cbz(RESULT, done); }
        }
        asm! { a; bind(failed); cmp(ALLOWED, X1); b_if(If::Equal, public); }
        self.block.count(a, offset_of!(Region, private_reads));
        asm! { a; bind(public); call(zero); mov(RESULT, EFAULT); bind(done); }
    }

    /// Hands the walk to the runtime, which has the unwinder. Takes the context, the buffer and its size.
    pub(super) fn stack(&mut self, a: &mut Assembler) {
        let (block, zero, [as_c_function, walked, done]) = (self.block, self.general(a, Helper::Zero), a.labels());
        let fetch = self.label(a, Callee::Fetch { is_text: false });
        let why = block.area_word(offset_of!(Area, walk.end));
        asm! { a; mov(X8, X0); mov(X0, X1); mov(X1, X2); call(zero); mov(X1, X0); mov(X0, X8); }
        block.address(a, X3, Home::Thread, offset_of!(Area, walk));
        asm! { a;
            mov(X6, end::BROKEN); str(X6, why); mov(RESULT, 0);
            ldr(X6, block.area_word(offset_of!(Area, walk.entry))); cbz(X6, walked); adr(X4, as_c_function);
        }
        call_runtime(a);
        asm! { a; mov(RESULT, X0); bind(walked); ldr(X6, why); cmp(X6, end::BROKEN); b_if(If::NotEqual, done); }
        block.count(a, offset_of!(Region, broken_stacks));
        asm! { a; b(done); bind(as_c_function); }
        // This is an `abi::probe::Fetch`.
        a.callee(|a| asm! { a; mov(BLOCK, X3); call(fetch); mov(X0, RESULT); });
        a.bind(done);
    }
}
