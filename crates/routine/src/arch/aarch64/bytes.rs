//! The helpers that move bytes within the routine's memory.
//!
//! They take the destination in x0, the size in x1 and the source in x2. `copy`, `zero` and `differ` keep those, and
//! change only x6, x12, x13 and the result's register.

use super::assembler::{Assembler, If, Place, Register, SPARE, ZERO};
use super::{Linker, RESULT, X0, X1, X2, X6, X12, X13};
use crate::Helper;
use crate::instruction::Size;

const TO: Register = X12;
const FROM: Register = X13;
/// So many words make one round of a sweep's first loop.
const UNROLLED: u32 = 8;

/// Walks over x1 bytes by blocks of words, by words, and then by bytes. `step` gets a size and a count, and moves on
/// those of `TO` and `FROM` that it uses.
fn sweep(a: &mut Assembler, mut step: impl FnMut(&mut Assembler, Size, u32)) {
    asm! { a; mov(TO, X0); mov(FROM, X2); mov(X6, X1); }
    for (size, count) in [(Size::Double, UNROLLED), (Size::Double, 1), (Size::Byte, 1)] {
        let ([next, more], stride) = (a.labels(), size.bytes() * count);
        asm! { a; b(more); bind(next); }
        step(a, size, count);
        asm! { a; bind(more); subs(X6, X6, stride); b_if(If::AboveOrEqual, next); add(X6, X6, stride); }
    }
}

fn onward(cursor: Register, size: Size) -> Place {
    Place::After(cursor, size.bytes().into())
}

pub(super) fn copy(a: &mut Assembler) {
    sweep(a, |a, size, count| match count {
        1 => asm! { a; load(size, false, RESULT, onward(FROM, size)); store(size, RESULT, onward(TO, size)); },
        _ => (0..count / 2).for_each(|_| {
            asm! { a; ldp(RESULT, SPARE, Place::After(FROM, 16)); stp(RESULT, SPARE, Place::After(TO, 16)); }
        }),
    });
}

/// Repeats the bytes of a word, which it changes.
pub(super) fn fill(a: &mut Assembler, word: Register) {
    sweep(a, |a, size, count| match (size, count) {
        (Size::Byte, _) if word != ZERO => asm! { a; strb(word, onward(TO, size)); lsr(word, word, 8); },
        (_, 1) => a.store(size, word, onward(TO, size)),
        _ => (0..count / 2).for_each(|_| a.stp(word, word, Place::After(TO, 16))),
    });
}

pub(super) fn differ(a: &mut Assembler) {
    let [different, done] = a.labels();
    sweep(a, |a, size, count| {
        for _ in 0..count {
            asm! { a;
                load(size, false, RESULT, onward(FROM, size)); load(size, false, SPARE, onward(TO, size));
                cmp(RESULT, SPARE); b_if(If::NotEqual, different);
            }
        }
    });
    asm! { a; mov(RESULT, 0); b(done); bind(different); mov(RESULT, 1); bind(done); }
}

pub(super) fn compare_strings(a: &mut Assembler) {
    let [next, done] = a.labels();
    asm! { a;
        mov(RESULT, 0);
        bind(next); subs(X1, X1, 1); b_if(If::Below, done);
        ldrb(RESULT, Place::After(X0, 1)); ldrb(X6, Place::After(X2, 1));
        sub(RESULT, RESULT, X6); cbnz(RESULT, done); cbnz(X6, next);
        bind(done);
    }
}

impl Linker<'_> {
    pub(super) fn move_bytes(&mut self, a: &mut Assembler) {
        let (copy, [backwards, done]) = (self.general(a, Helper::Copy), a.labels());
        asm! { a;
            sub(X6, X0, X2); cmp(X6, X1); b_if(If::Below, backwards); call(copy); b(done);
            bind(backwards); sub(X1, X1, 1); ldrb(X6, X2 + X1); strb(X6, X0 + X1); cbnz(X1, backwards);
            bind(done); mov(RESULT, 0);
        }
    }

    /// Gives the string's length. Changes x0 to x2, and what `zero` does.
    pub(super) fn terminate(&mut self, a: &mut Assembler) {
        const ONES: u64 = u64::MAX / 255;
        let (zero, [word, byte, found]) = (self.general(a, Helper::Zero), a.labels());
        asm! { a;
            mov(X12, ONES); mov(X2, -8);
            // A word has a zero byte if subtracting one from each byte sets a top bit that was clear.
            bind(word); add(X2, X2, 8); add(X6, X2, 8); cmp(X6, X1); b_if(If::Above, byte);
            ldr(X6, X0 + X2); sub(X13, X6, X12); bic(X13, X13, X6); tst(X13, ONES << 7); b_if(If::Equal, word);
            bind(byte); cmp(X2, X1); b_if(If::AboveOrEqual, found); ldrb(X6, X0 + X2); cbz(X6, found); add(X2, X2, 1); b(byte);
            bind(found); add(X0, X0, X2); sub(X1, X1, X2); call(zero); mov(RESULT, X2);
        }
    }
}
