//! The assembler's words, as a disassembler reads them.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Operand as Decoded};

use super::*;
use crate::instruction::Size;

fn decoded(code: &[u8]) -> Vec<yaxpeax_arm::armv8::a64::Instruction> {
    code.chunks(4).map(|word| InstDecoder::default().decode(&mut U8Reader::new(word)).unwrap()).collect()
}

fn spelled(has_atomics: bool, write: impl FnOnce(&mut Assembler)) -> String {
    let mut assembler = Assembler::new(has_atomics);
    write(&mut assembler);
    decoded(&assembler.finish().unwrap().code).iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

const A: Register = x(1);
const B: Register = x(2);
const C: Register = x(3);
const D: Register = x(4);

macro_rules! check {
    ($has_atomics:literal; $($name:ident($($operand:expr),*) => $text:literal,)*) => {
        let mut wrong = Vec::new();
        $(wrong.extend(Some((spelled($has_atomics, |a| a.$name($($operand),*)), $text)).filter(|it| it.0 != it.1));)*
        assert!(wrong.is_empty(), "{wrong:#?}");
    };
}

#[test]
fn numbers_and_offsets_of_any_size_are_taken() {
    check! { false;
        mov(A, -2) => "mov x1, #0xfffffffffffffffe",
        mov(A, 0x5_0000_0007u64) => "mov x1, #0x7; movk x1, #0x5, lsl #32",
        mov(A, SP) => "mov x1, sp",
        add(A, B, -5) => "sub x1, x2, #0x5",
        add(A, SP, 0x12345) => "add x1, sp, #0x12, lsl #12; add x1, x1, #0x345",
        add(A, B, 1 << 24) => "mov x16, #0x1000000; add x1, x2, x16",
        cmp(A.w(), 0x1001) => "mov w16, #0x1001; cmp w1, w16",
        and(A, B, 5) => "mov x16, #0x5; and x1, x2, x16",
        eor(A, B, C >> 32) => "eor x1, x2, x3, lsr #32",
        ldr(A, B + -8) => "ldur x1, [x2, #-0x8]",
        ldr(A, B + 0x11008) => "add x16, x2, #0x11, lsl #12; ldr x1, [x16, #0x8]",
        str(A.w(), B + 0x301) => "add x16, x2, #0x301; str w1, [x16]",
        load(Size::Half, true, A, B + C) => "ldrsh x1, [x2, x3]",
        stp_vectors(2, A + 32) => "stp q2, q3, [x1, #0x20]",
    }
}

/// Emulation cannot show that an access is ordered.
#[test]
fn atomic_operations_acquire_and_release() {
    check! { true;
        load_acquiring(Size::Double, A, B) => "ldar x1, [x2]",
        store_releasing(Size::Byte, A, B) => "stlrb w1, [x2]",
        update(Update::Add, A, B, C, D) => "ldaddal x2, x1, [x3]",
        update(Update::And, A.w(), B, C, D) => "mvn x4, x2; ldclral w4, w1, [x3]",
        update(Update::Exchange, A, B, C, D) => "swpal x2, x1, [x3]",
        compare_exchange(A, B, C, D) => "mov x1, x2; casal x1, x3, [x4]; cmp x1, x2",
    }
    check! { false;
        update(Update::Or, A, B, C, D) => "ldaxr x1, [x3]; orr x16, x1, x2; stlxr w4, x16, [x3]; cbnz w4, $-0xc",
        compare_exchange(A, B, C, D) => "ldaxr x1, [x4]; cmp x1, x2; b.ne $+0xc; stlxr w16, x3, [x4]; cbnz w16, $-0x10",
        order_fully() => "dmb ish",
    }
}

#[test]
fn every_pattern_of_bits_takes_one_instruction() {
    for (size, ones) in [2, 4, 8, 16, 32, 64].into_iter().flat_map(|size| (1..size).map(move |ones| (size, ones))) {
        for rotation in 0..size {
            let number = ((u64::MAX >> (64 - ones)) * (u64::MAX / (u64::MAX >> (64 - size)))).rotate_left(rotation);
            let mut assembler = Assembler::new(false);
            assembler.and(A, B, number);
            let [instruction] = decoded(&assembler.finish().unwrap().code)[..] else { panic!("{number:#x}") };
            assert_eq!(instruction.operands[2], Decoded::Imm64(number));
        }
    }
}

#[test]
fn a_branch_or_an_address_that_is_out_of_reach_grows() {
    let mut a = Assembler::new(false);
    let [start, near, far] = a.labels();
    asm! { a; bind(start); tbz(A, 40, near); cbz(A, near); b_if(If::Less, far); }
    (0..1 << 13).for_each(|_| a.ret());
    a.bind(near);
    (0..1 << 18).for_each(|_| a.ret());
    asm! { a; bind(far); adr(A, start); }
    let code = a.finish().unwrap().code;
    let text = |code: &[u8]| decoded(code).iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
    assert_eq!(text(&code[..20]), "tbnz x1, #0x28, $+0x8; b $+0x8010; cbz x1, $+0x800c; b.ge $+0x8; b $+0x108004");
    assert_eq!(text(&code[code.len() - 12..]), "adr x1, $+0x0; sub x1, x1, #0x14; sub x1, x1, #0x108, lsl #12");
}

#[test]
fn a_mistake_fails_the_assembly() {
    let fails = |write: fn(&mut Assembler)| {
        let mut assembler = Assembler::new(false);
        write(&mut assembler);
        assembler.finish().is_err()
    };
    assert!(fails(|a| a.str(SPARE, A + 0x10_0000)));
    assert!(fails(|a| {
        let unbound = a.label();
        a.cbz(A, unbound);
    }));
}
