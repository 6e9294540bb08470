//! eBPF's arithmetic, branches and atomic operations.

use super::assembler::{Assembler, If, Label, Operand, Register, Update, x};
use super::{FRAME, RESULT, X6, X11, X12, X13};
use crate::instruction::{self, Atomic, Condition, Operation, Size};

/// r0 to r10.
pub(super) const REGISTERS: [Register; 11] = [RESULT, x(0), x(1), x(2), x(3), x(4), x(19), x(20), x(21), x(22), FRAME];

pub(super) fn register(register: instruction::Register) -> Register {
    REGISTERS[register.index()]
}

pub(super) fn operand(operand: instruction::Operand) -> Operand {
    match operand {
        instruction::Operand::Register(it) => register(it).into(),
        instruction::Operand::Immediate(number) => number.into(),
    }
}

/// The processor's division by zero gives zero and its shifts wrap their counts, just as eBPF's do.
pub(super) fn compute(a: &mut Assembler, operation: Operation, wide: bool, whole: Register, with: Operand) {
    use Operation::*;
    let (to, bits) = (whole.sized(wide), Size::of_width(wide).bits());
    match (operation, with) {
        (Add, _) => a.add(to, to, with),
        (Subtract, _) => a.sub(to, to, with),
        (Or, _) => a.orr(to, to, with),
        (And, _) => a.and(to, to, with),
        (Xor, _) => a.eor(to, to, with),
        (Negate, _) => a.neg(to, to),
        (ShiftLeft, Operand::Number(count)) => a.lsl(to, to, count as u32 % bits),
        (ShiftRight, Operand::Number(count)) => a.lsr(to, to, count as u32 % bits),
        (SignedShiftRight, Operand::Number(count)) => a.asr(to, to, count as u32 % bits),
        (Move | MoveSigned(_), Operand::Number(number)) => a.mov(whole, operation.apply(wide, 0, number as u64)),
        (Move, _) => a.mov(to, with),
        (MoveSigned(size), Operand::Shifted(from, _)) => a.extend(to, from, size.bits(), true),
        (Truncate(size), _) => a.extend(to, to, size.bits(), false),
        (Swap(Size::Double), _) if !wide => a.mov(to, 0),
        (Swap(size), _) => asm! { a; rev(whole, whole); lsr(whole, whole, 64 - size.bits()); },
        (LeadingZeros, _) => a.clz(to, to),
        (TrailingZeros, _) => asm! { a; rbit(to, to); clz(to, to); },
        (Ones, _) => count_ones(a, to, whole),
        _ => {
            let by = a.in_register(with, to);
            match (operation, wide) {
                (ShiftLeft, _) => a.lslv(to, to, by),
                (ShiftRight, _) => a.lsrv(to, to, by),
                (SignedShiftRight, _) => a.asrv(to, to, by),
                (Divide, _) => a.udiv(to, to, by),
                (SignedDivide, _) => a.sdiv(to, to, by),
                (Remainder, _) => asm! { a; udiv(X6.sized(wide), to, by); msub(to, X6, by, to); },
                (SignedRemainder, _) => asm! { a; sdiv(X6.sized(wide), to, by); msub(to, X6, by, to); },
                (MultiplyHigh, true) => a.umulh(to, to, by),
                (SignedMultiplyHigh, true) => a.smulh(to, to, by),
                (MultiplyHigh, false) => asm! { a; umull(whole, to, by); lsr(whole, whole, 32); },
                (SignedMultiplyHigh, false) => asm! { a; smull(whole, to, by); lsr(whole, whole, 32); },
                _ => a.mul(to, to, by),
            }
        }
    }
}

/// `cnt` works on a vector register. This adds up neighbouring fields of 1, 2 and 4 bits, and then all the bytes.
fn count_ones(a: &mut Assembler, operand: Register, to: Register) {
    a.mov(operand, operand);
    for (width, mask) in [(1, u64::MAX / 3), (2, u64::MAX / 5), (4, u64::MAX / 17)] {
        asm! { a; lsr(X6, to, width); and(X6, X6, mask); and(to, to, mask); add(to, to, X6); }
    }
    asm! { a; mov(X6, u64::MAX / 255); mul(to, to, X6); lsr(to, to, 56); }
}

/// Leaves the flags alone where it can.
pub(super) fn branch(a: &mut Assembler, condition: Condition, wide: bool, left: Register, right: Operand, to: Label) {
    use Condition::*;
    let (left, sign) = (left.sized(wide), Size::of_width(wide).bits() - 1);
    let only_bit = |number: i64| Some(number).filter(|&it| it > 0 && it.count_ones() == 1).map(i64::trailing_zeros);
    match (condition, right, if let Operand::Number(number) = right { only_bit(number) } else { None }) {
        (Equal, Operand::Number(0), _) => return a.cbz(left, to),
        (NotEqual, Operand::Number(0), _) => return a.cbnz(left, to),
        (Less, Operand::Number(0), _) => return a.tbnz(left, sign, to),
        (GreaterOrEqual, Operand::Number(0), _) => return a.tbz(left, sign, to),
        (AnyBit, _, Some(bit)) => return a.tbnz(left, bit, to),
        (NoBit, _, Some(bit)) => return a.tbz(left, bit, to),
        (AnyBit | NoBit, ..) => a.tst(left, right),
        _ => a.cmp(left, right),
    }
    let holds = match condition {
        Equal | NoBit => If::Equal,
        NotEqual | AnyBit => If::NotEqual,
        Above => If::Above,
        AboveOrEqual => If::AboveOrEqual,
        Below => If::Below,
        BelowOrEqual => If::BelowOrEqual,
        Greater => If::Greater,
        GreaterOrEqual => If::GreaterOrEqual,
        Less => If::Less,
        LessOrEqual => If::LessOrEqual,
    };
    a.b_if(holds, to);
}

/// Each is a full barrier. A script relies on that when it says with a plain store that its update is over.
pub(super) fn atomic(a: &mut Assembler, atomic: Atomic, wide: bool, base: Register, offset: i32, value: Register) {
    let old = X12.sized(wide);
    a.add(X11, base, offset);
    let update = match atomic {
        Atomic::CompareExchange => {
            return asm! { a; compare_exchange(old, RESULT, value, X11); order_fully(); mov(RESULT, X12); };
        }
        Atomic::Exchange => Update::Exchange,
        Atomic::Update { operation: Operation::And, .. } => Update::And,
        Atomic::Update { operation: Operation::Or, .. } => Update::Or,
        Atomic::Update { operation: Operation::Xor, .. } => Update::Xor,
        Atomic::Update { .. } => Update::Add,
    };
    asm! { a; update(update, old, value, X11, X13); order_fully(); }
    if !matches!(atomic, Atomic::Update { fetch: false, .. }) {
        a.mov(value, X12);
    }
}
