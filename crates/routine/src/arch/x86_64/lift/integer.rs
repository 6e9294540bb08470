//! Moves and arithmetic on the general registers.

use iced_x86::{ConditionCode, FlowControl, Mnemonic, OpKind, Register};

use super::flags::{Flag, compare};
use super::operands::{Lift, cell};
use super::{Lifted, objections};
use crate::instruction::{Atomic, Condition, Operation, Size};
use crate::meaning::Term;

/// The registers that hold the low and the high half of a product or a dividend.
fn pair(size: Size) -> [Register; 2] {
    match size {
        Size::Byte => [Register::AL, Register::AH],
        Size::Half => [Register::AX, Register::DX],
        Size::Word => [Register::EAX, Register::EDX],
        Size::Double => [Register::RAX, Register::RDX],
    }
}

/// All ones if the value is negative, and else zero.
fn sign(size: Size, value: Term) -> Term {
    match size {
        Size::Word => value.apply(Operation::SignedShiftRight, false, 31),
        _ => value.signed(size).apply(Operation::SignedShiftRight, true, 63).cut(size),
    }
}

/// The low and the high half.
fn product<'a>(size: Size, signed: bool, left: Term<'a>, right: Term<'a>) -> [Term<'a>; 2] {
    let high = match (size, signed) {
        (Size::Double, false) => left.apply(Operation::MultiplyHigh, true, right),
        (Size::Double, true) => left.apply(Operation::SignedMultiplyHigh, true, right),
        (_, false) => (left * right) >> u64::from(size.bits()),
        (_, true) => ((left.signed(size) * right.signed(size)) >> u64::from(size.bits())).cut(size),
    };
    [left.apply(Operation::Multiply, size == Size::Double, right).cut(size), high]
}

impl<'a> Lift<'a> {
    pub fn integer(&self) -> Lifted {
        use Mnemonic::*;
        let it = &self.it;
        let widen = |from: Size, to: Size| self.set_register(pair(to)[0], self.register(pair(from)[0]).signed(from));
        let spread = |size: Size| self.set_register(pair(size)[1], sign(size, self.register(pair(size)[0])));
        match it.mnemonic() {
            // Without -fPIC an address has 32 bits. Here it has 64.
            Mov if self.immediate.is_some() && it.op0_register().is_gpr32() => {
                self.writer.set(cell(it.op0_register()), self.read(1)?)
            }
            Mov | Movzx | Movnti => self.write(0, self.read(1)?)?,
            Movsx | Movsxd => self.write(0, self.read(1)?.signed(self.size(1)?))?,
            Lea => self.write(0, self.address()?)?,
            Movbe | Bswap => {
                self.write(0, self.read(it.op_count() - 1)?.apply(Operation::Swap(self.size(0)?), true, 0))?
            }
            Cbw => widen(Size::Byte, Size::Half),
            Cwde => widen(Size::Half, Size::Word),
            Cdqe => widen(Size::Word, Size::Double),
            Cwd => spread(Size::Half),
            Cdq => spread(Size::Word),
            Cqo => spread(Size::Double),
            Stc | Clc => self.set_carry_and_overflow(u64::from(it.mnemonic() == Stc), self.flag(Flag::Overflow)),
            Add | Adc | Sub | Sbb | Cmp | Inc | Dec | Neg | Not | And | Or | Xor | Test => self.arithmetic()?,
            Xchg | Xadd | Cmpxchg => self.exchange()?,
            Mul | Imul | Mulx => self.multiply()?,
            Div | Idiv => self.divide()?,
            Shl | Sal | Shr | Sar | Rol | Ror | Shld | Shrd => self.shift()?,
            Bt | Bts | Btr | Btc => self.test_bit()?,
            Bsf | Bsr | Tzcnt | Lzcnt | Popcnt => self.count_bits()?,
            Andn | Bextr | Blsi | Blsmsk | Blsr | Bzhi | Shlx | Shrx | Sarx | Rorx => self.manipulate_bits()?,
            _ if it.flow_control() != FlowControl::Next || it.is_privileged() => return Err(&objections::SYSTEM),
            _ if it.condition_code() == ConditionCode::None || it.op_count() > 2 => return Err(&objections::UNUSUAL),
            _ if it.op_count() == 1 => self.write(0, self.condition())?,
            _ => self.write(0, self.condition().select(self.read(1)?, self.read(0)?))?,
        }
        Ok(())
    }

    /// The second operand of two, at the size of the first.
    fn source(&self, operand: u32) -> Lifted<Term<'a>> {
        Ok(self.read(operand)?.cut(self.size(0)?))
    }

    /// Gives the old value.
    fn atomically(&self, address: Term<'a>, atomic: Atomic, value: Term<'a>) -> Lifted<Term<'a>> {
        match self.size(0)? {
            Size::Byte | Size::Half => Err(&objections::NARROW_ATOMIC),
            size => Ok(address.atomic(atomic, size == Size::Double, value, self.register(pair(size)[0]))),
        }
    }

    fn arithmetic(&self) -> Lifted {
        use Mnemonic::*;
        let (mnemonic, size, zero) = (self.it.mnemonic(), self.size(0)?, self.writer.constant(0));
        let right = match mnemonic {
            Inc | Dec | Neg => self.writer.constant(1),
            Not => self.writer.constant(u64::MAX).cut(size),
            _ => self.source(1)?,
        };
        let (operation, carry) = match mnemonic {
            And | Test => (Operation::And, zero),
            Or => (Operation::Or, zero),
            Xor | Not => (Operation::Xor, zero),
            _ => (Operation::Add, if matches!(mnemonic, Adc | Sbb) { self.flag(Flag::Carry) } else { zero }),
        };
        let (atomic, old_carry) = (Atomic::Update { operation, fetch: true }, self.flag(Flag::Carry));
        let left = match mnemonic {
            _ if !self.it.has_lock_prefix() => self.read(0)?,
            Neg => return Err(&objections::UNUSUAL),
            Sub | Sbb | Dec => self.atomically(self.address()?, atomic, zero - right - carry)?,
            _ => self.atomically(self.address()?, atomic, right + carry)?,
        };
        let result = match mnemonic {
            Add | Adc | Inc => self.add(size, left, right, carry),
            Sub | Cmp | Dec => self.subtract(size, left, right, None),
            Sbb => self.subtract(size, left, right, Some(carry)),
            Neg => self.subtract(size, zero, left, None),
            _ => left.apply(operation, size == Size::Double, right),
        };
        match mnemonic {
            And | Test | Or | Xor => self.set_by_result(size, result),
            Inc | Dec => {
                self.set_flag(Flag::Carry, old_carry);
                self.set_flag(Flag::BelowOrEqual, old_carry | self.flag(Flag::Zero));
            }
            _ => {}
        }
        if matches!(mnemonic, Cmp | Test) || self.it.has_lock_prefix() { Ok(()) } else { self.write(0, result) }
    }

    fn exchange(&self) -> Lifted {
        let (mnemonic, size, value) = (self.it.mnemonic(), self.size(0)?, self.read(1)?);
        let is_atomic =
            self.it.has_lock_prefix() || (mnemonic == Mnemonic::Xchg && self.it.op0_kind() == OpKind::Memory);
        let atomic = match mnemonic {
            Mnemonic::Xchg => Atomic::Exchange,
            Mnemonic::Xadd => Atomic::Update { operation: Operation::Add, fetch: true },
            _ => Atomic::CompareExchange,
        };
        // The registers that make the address may be about to change.
        let address = (self.it.op0_kind() == OpKind::Memory).then(|| self.address()).transpose()?;
        let old = match address {
            Some(address) if is_atomic => self.atomically(address, atomic, value)?,
            _ => self.read(0)?,
        };
        let new = match mnemonic {
            Mnemonic::Cmpxchg => {
                let accumulator = pair(size)[0];
                let whole = self.writer.get(cell(accumulator));
                self.subtract(size, self.register(accumulator), old, None);
                self.set_register(accumulator, old);
                let is_equal = self.flag(Flag::Zero);
                self.writer.set(cell(accumulator), is_equal.select(whole, self.writer.get(cell(accumulator))));
                is_equal.select(value, old)
            }
            Mnemonic::Xadd => self.write(1, old).map(|()| self.add(size, old, value, self.writer.constant(0)))?,
            _ => self.write(1, old).map(|()| value)?,
        };
        match address {
            None if mnemonic == Mnemonic::Cmpxchg => return Err(&objections::UNUSUAL),
            None => self.write(0, new)?,
            Some(address) if !is_atomic => address.store(size, new),
            Some(_) => {}
        }
        Ok(())
    }

    fn multiply(&self) -> Lifted {
        let (size, signed) = (self.size(0)?, self.it.mnemonic() == Mnemonic::Imul);
        let ([first, second], last) = (pair(size), self.it.op_count() - 1);
        if self.it.mnemonic() == Mnemonic::Mulx {
            let [low, high] = product(size, false, self.register(second), self.read(2)?);
            return self.write(1, low).and_then(|()| self.write(0, high));
        }
        let left = if last == 0 { self.register(first) } else { self.read(last - 1)? };
        let [low, high] = product(size, signed, left, self.source(last)?);
        let expected = if signed { sign(size, low) } else { self.writer.constant(0) };
        let overflows = compare(Condition::NotEqual, size, high, expected);
        self.set_carry_and_overflow(overflows, overflows);
        if last != 0 {
            return self.write(0, low);
        }
        self.set_register(first, low);
        self.set_register(second, high);
        Ok(())
    }

    fn divide(&self) -> Lifted {
        let (size, signed) = (self.size(0)?, self.it.mnemonic() == Mnemonic::Idiv);
        let ([first, second], divisor) = (pair(size), self.read(0)?);
        let (low, high) = (self.register(first), self.register(second));
        let (dividend, divisor) = match Size::of(2 * size.bytes()).filter(|&double| double != Size::Double) {
            Some(double) if signed => ((low | high << u64::from(size.bits())).signed(double), divisor.signed(size)),
            Some(_) => (low | high << u64::from(size.bits()), divisor),
            None => {
                let extension = if signed { sign(size, low) } else { self.writer.constant(0) };
                compare(Condition::Equal, size, high, extension).expect(&objections::LONG_DIVISION);
                (low, divisor)
            }
        };
        let operations = match signed {
            true => [Operation::SignedDivide, Operation::SignedRemainder],
            false => [Operation::Divide, Operation::Remainder],
        };
        for (register, operation) in [first, second].into_iter().zip(operations) {
            self.set_register(register, dividend.apply(operation, size == Size::Double, divisor));
        }
        Ok(())
    }

    fn shift(&self) -> Lifted {
        use Mnemonic::*;
        let (mnemonic, size, old) = (self.it.mnemonic(), self.size(0)?, self.read(0)?);
        let (wide, bits) = (size == Size::Double, u64::from(size.bits()));
        let count = self.read(self.it.op_count() - 1)? & if wide { 63 } else { 31 };
        let (rest, top) = (self.writer.constant(bits) - count, |value: Term<'a>| value.bit(bits - 1));
        let [left, right] = [Operation::ShiftLeft, Operation::ShiftRight]
            .map(|operation| move |value: Term<'a>, by: Term<'a>| value.apply(operation, wide, by));
        let result = match mnemonic {
            Shl | Sal => left(old, count),
            Shr => right(old, count),
            Sar if size.bytes() >= 4 => old.apply(Operation::SignedShiftRight, wide, count),
            Sar => old.signed(size).apply(Operation::SignedShiftRight, true, count),
            Rol => left(old, count & (bits - 1)) | right(old, rest & (bits - 1)),
            Ror => right(old, count & (bits - 1)) | left(old, rest & (bits - 1)),
            _ if size == Size::Half => return Err(&objections::UNUSUAL),
            Shld => count.select(left(old, count) | right(self.read(1)?, rest), old),
            _ => count.select(right(old, count) | left(self.read(1)?, rest), old),
        }
        .cut(size);
        let carry = match mnemonic {
            Rol => result & 1,
            Ror => top(result),
            Shl | Sal | Shld => old.bit(rest),
            Sar => old.signed(size).bit(count - 1),
            _ => old.bit(count - 1),
        };
        self.unless_zero(count, || {
            if !matches!(mnemonic, Rol | Ror) {
                self.set_by_result(size, result);
            }
            // It is defined only for a count of one.
            self.set_carry_and_overflow(carry, top(old ^ result));
        });
        self.write(0, result)
    }

    fn test_bit(&self) -> Lifted {
        let (size, number) = (self.size(0)?, self.read(1)?);
        let address = match (self.it.op0_kind(), self.it.op1_kind()) {
            (OpKind::Register, _) => None,
            // A number in a register may reach beyond the operand.
            (_, OpKind::Register) => {
                let word = number.signed(size).apply(Operation::SignedShiftRight, true, u64::from(size.bits().ilog2()));
                Some(self.address()? + word * u64::from(size.bytes()))
            }
            _ => Some(self.address()?),
        };
        let number = number & u64::from(size.bits() - 1);
        let mask = self.writer.constant(1) << number;
        let (operation, operand) = match self.it.mnemonic() {
            Mnemonic::Btr => (Operation::And, mask ^ u64::MAX),
            Mnemonic::Btc => (Operation::Xor, mask),
            _ => (Operation::Or, mask),
        };
        let old = match address {
            Some(address) if self.it.has_lock_prefix() => {
                self.atomically(address, Atomic::Update { operation, fetch: true }, operand)?
            }
            Some(address) => address.load(size),
            None => self.read(0)?,
        };
        self.set_carry_and_overflow(old.bit(number), self.flag(Flag::Overflow));
        match (address, old.apply(operation, true, operand)) {
            _ if self.it.mnemonic() == Mnemonic::Bt || self.it.has_lock_prefix() => {}
            (Some(address), new) => address.store(size, new),
            (None, new) => self.write(0, new)?,
        }
        Ok(())
    }

    fn count_bits(&self) -> Lifted {
        let (size, value) = (self.size(0)?, self.read(1)?);
        let (wide, bits) = (size == Size::Double, u64::from(size.bits()));
        let is_zero = compare(Condition::Equal, size, value, self.writer.constant(0));
        let leading = |value: Term<'a>| value.apply(Operation::LeadingZeros, wide, 0) - (bits.max(32) - bits);
        let trailing = |value: Term<'a>| value.apply(Operation::TrailingZeros, wide, 0);
        // A bit is added where it changes nothing, to show the verifier that the position is inside the word.
        let result = match self.it.mnemonic() {
            Mnemonic::Bsr => leading(value | 1) ^ (bits - 1),
            Mnemonic::Bsf => trailing(value | 1 << (bits - 1)),
            Mnemonic::Lzcnt => leading(value),
            Mnemonic::Tzcnt if size == Size::Half => trailing(value | 1 << 16),
            Mnemonic::Tzcnt => trailing(value),
            _ => value.apply(Operation::Ones, wide, 0),
        };
        let (destination, is_scan) =
            (cell(self.it.op0_register()), matches!(self.it.mnemonic(), Mnemonic::Bsr | Mnemonic::Bsf));
        let old = self.writer.get(destination);
        self.write(0, result)?;
        if is_scan {
            self.writer.set(destination, is_zero.select(old, self.writer.get(destination)));
        }
        self.set_by_result(size, if is_scan { value } else { result });
        if matches!(self.it.mnemonic(), Mnemonic::Lzcnt | Mnemonic::Tzcnt) {
            self.set_carry_and_overflow(is_zero, 0);
        }
        Ok(())
    }

    fn manipulate_bits(&self) -> Lifted {
        use Mnemonic::*;
        let (mnemonic, size, value) = (self.it.mnemonic(), self.size(0)?, self.read(1)?);
        let (wide, bits, last) = (size == Size::Double, u64::from(size.bits()), self.read(self.it.op_count() - 1)?);
        let is_inside = |count: Term<'a>| count.test(Condition::Below, true, bits);
        let low_bits = |value, count| is_inside(count).select(value & ((self.writer.constant(1) << count) - 1), value);
        let (zero, number) = (self.writer.constant(0), last.cut(Size::Byte));
        let (result, carry) = match mnemonic {
            Shlx => (value.apply(Operation::ShiftLeft, wide, last), None),
            Shrx => (value.apply(Operation::ShiftRight, wide, last), None),
            Sarx => (value.apply(Operation::SignedShiftRight, wide, last), None),
            Rorx => (
                value.apply(Operation::ShiftRight, wide, last) | value.apply(Operation::ShiftLeft, wide, zero - last),
                None,
            ),
            Andn => ((value ^ u64::MAX) & last, Some(zero)),
            Blsi => (value & (zero - value), Some(value.equals(0) ^ 1)),
            Blsr => (value & (value - 1), Some(value.equals(0))),
            Blsmsk => (value ^ (value - 1), Some(value.equals(0))),
            Bzhi => (low_bits(value, number), Some(is_inside(number) ^ 1)),
            _ => (low_bits(is_inside(number).select(value >> number, 0), (last >> 8).cut(Size::Byte)), Some(zero)),
        };
        if let Some(carry) = carry {
            self.set_by_result(size, result.cut(size));
            self.set_carry_and_overflow(carry, 0);
        }
        self.write(0, result)
    }
}
