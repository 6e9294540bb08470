//! The instructions that compute. Each works in the width of its first register.

use super::{Assembler, FLAGS, If, Operand, Register, SP, ZERO};

const SUBTRACTS: u32 = 1 << 30;
const SETS_FLAGS: u32 = 1 << 29;

/// The fields of a logical instruction's number, if it has any: a rotated run of ones, repeated in a power of two.
fn pattern(number: u64, bits: u32) -> Option<u32> {
    let number = if bits == 32 { (number & 0xffff_ffff) * (1 << 32 | 1) } else { number };
    let size = [2, 4, 8, 16, 32, 64].into_iter().find(|&size| number.rotate_right(size) == number)?;
    let ones = number.count_ones() / (64 / size);
    let run = u64::MAX.checked_shr(64 - ones).filter(|_| ones < size)?;
    let rotation = (0..size).find(|&by| number.rotate_left(by) << (64 - size) >> (64 - size) == run)?;
    Some(u32::from(size == 64) << 22 | rotation << 16 | ((!(2 * size - 1) | (ones - 1)) & 63) << 10)
}

fn shifted(register: Register, by: i32) -> u32 {
    u32::from(by < 0) << 22 | register.field() << 16 | by.unsigned_abs() << 10
}

/// Defines instructions with a destination and some more registers, from the word that has zeros in their place.
macro_rules! on_registers {
    ($($name:ident($($source:ident << $field:literal),*) = $word:literal;)*) => {$(
        pub fn $name(&mut self, to: Register, $($source: Register),*) {
            self.writing(to.width_bit() | $word $(| $source.field() << $field)*, to);
        }
    )*};
}

impl Assembler {
    on_registers! {
        mul(left << 5, right << 16) = 0x1b00_7c00;
        madd(left << 5, right << 16, sum << 10) = 0x1b00_0000;
        msub(left << 5, right << 16, sum << 10) = 0x1b00_8000;
        umulh(left << 5, right << 16) = 0x1bc0_7c00;
        smulh(left << 5, right << 16) = 0x1b40_7c00;
        umull(left << 5, right << 16) = 0x1ba0_7c00;
        smull(left << 5, right << 16) = 0x1b20_7c00;
        udiv(left << 5, right << 16) = 0x1ac0_0800;
        sdiv(left << 5, right << 16) = 0x1ac0_0c00;
        lslv(left << 5, right << 16) = 0x1ac0_2000;
        lsrv(left << 5, right << 16) = 0x1ac0_2400;
        asrv(left << 5, right << 16) = 0x1ac0_2800;
        bic(left << 5, right << 16) = 0x0a20_0000;
        mvn(from << 16) = 0x2a20_03e0;
        neg(from << 16) = 0x4b00_03e0;
        rbit(from << 5) = 0x5ac0_0000;
        clz(from << 5) = 0x5ac0_1000;
    }

    pub fn rev(&mut self, to: Register, from: Register) {
        self.writing(if to.wide { 0xdac0_0c00 } else { 0x5ac0_0800 } | from.field() << 5, to);
    }

    pub fn mov(&mut self, to: Register, from: impl Into<Operand>) {
        match from.into() {
            Operand::Number(number) => self.number(to, number as u64),
            Operand::Shifted(from, 0) if from.is(SP) => self.add(to, from, 0),
            shifted => self.orr(to, ZERO, shifted),
        }
    }

    fn number(&mut self, to: Register, number: u64) {
        const INVERTED: u32 = 0x1280_0000;
        const ZEROED: u32 = 0x5280_0000;
        const KEPT: u32 = 0x7280_0000;
        let parts = (0..to.bits() / 16).map(|place| (place, u32::from((number >> (16 * place)) as u16)));
        let other_than = |filler: u32| parts.clone().filter(|part| part.1 != filler).collect::<Vec<_>>();
        let filler = if other_than(0xffff).len() < other_than(0).len() { 0xffff } else { 0 };
        let needed = other_than(filler);
        if needed.len() > 1 && pattern(number, to.bits()).is_some() {
            return self.orr(to, ZERO, number);
        }
        let (place, part) = needed.first().copied().unwrap_or((0, filler));
        let first = if filler == 0 { ZEROED } else { INVERTED };
        self.writing(to.width_bit() | first | place << 21 | (part ^ filler) << 5, to);
        for &(place, part) in needed.iter().skip(1) {
            self.writing(to.width_bit() | KEPT | place << 21 | part << 5, to);
        }
    }

    /// The operand in a register of the same width as `beside`, which is another input.
    pub fn in_register(&mut self, operand: impl Into<Operand>, beside: Register) -> Register {
        match operand.into() {
            Operand::Shifted(register, 0) => register.sized(beside.wide),
            Operand::Number(0) => ZERO.sized(beside.wide),
            other => {
                let spare = self.spare(&[beside]).sized(beside.wide);
                self.mov(spare, other);
                spare
            }
        }
    }

    fn sum(&mut self, kind: u32, to: Register, left: Register, right: Operand) {
        self.changes(if kind & SETS_FLAGS != 0 { FLAGS } else { 0 });
        let common = to.width_bit() | kind | left.field() << 5;
        match right {
            Operand::Number(number) => {
                let number = if to.wide { number } else { (number as i32).into() };
                // To add the negated number gives the same flags, since it is not zero.
                let (word, size) =
                    (common ^ if number < 0 { SUBTRACTS } else { 0 } | 0x1100_0000, number.unsigned_abs());
                match size {
                    ..0x1000 => self.writing(word | (size as u32) << 10, to),
                    ..0x100_0000 if size & 0xfff == 0 => self.writing(word | 1 << 22 | (size as u32) >> 2, to),
                    ..0x100_0000 if kind & SETS_FLAGS == 0 => {
                        self.sum(kind, to, left, Operand::Number((size & !0xfff) as i64 * number.signum()));
                        self.sum(kind, to, to, Operand::Number((size & 0xfff) as i64 * number.signum()));
                    }
                    _ => {
                        let right = self.in_register(number, left.sized(to.wide));
                        self.sum(kind, to, left, right.into());
                    }
                }
            }
            Operand::Shifted(right, by) => {
                self.require(![to, left, right].iter().any(|it| it.is(SP)), "a register is added to the stack pointer");
                self.writing(common | 0x0b00_0000 | shifted(right, by), to);
            }
        }
    }

    pub fn add(&mut self, to: Register, left: Register, right: impl Into<Operand>) {
        self.sum(0, to, left, right.into());
    }

    pub fn sub(&mut self, to: Register, left: Register, right: impl Into<Operand>) {
        self.sum(SUBTRACTS, to, left, right.into());
    }

    pub fn subs(&mut self, to: Register, left: Register, right: impl Into<Operand>) {
        self.sum(SUBTRACTS | SETS_FLAGS, to, left, right.into());
    }

    pub fn cmp(&mut self, left: Register, right: impl Into<Operand>) {
        self.subs(ZERO.sized(left.wide), left, right);
    }

    fn logical(&mut self, kind: u32, to: Register, left: Register, right: Operand) {
        let common = to.width_bit() | kind << 29 | left.field() << 5;
        match right {
            Operand::Number(number) => match pattern(number as u64, to.bits()) {
                Some(fields) => self.writing(common | 0x1200_0000 | fields, to),
                None => {
                    let right = self.in_register(number, left.sized(to.wide));
                    self.logical(kind, to, left, right.into());
                }
            },
            Operand::Shifted(right, by) => self.writing(common | 0x0a00_0000 | shifted(right, by), to),
        }
    }

    pub fn and(&mut self, to: Register, left: Register, right: impl Into<Operand>) {
        self.logical(0, to, left, right.into());
    }

    pub fn orr(&mut self, to: Register, left: Register, right: impl Into<Operand>) {
        self.logical(1, to, left, right.into());
    }

    pub fn eor(&mut self, to: Register, left: Register, right: impl Into<Operand>) {
        self.logical(2, to, left, right.into());
    }

    pub fn tst(&mut self, left: Register, right: impl Into<Operand>) {
        self.changes(FLAGS);
        self.logical(3, ZERO.sized(left.wide), left, right.into());
    }

    fn bitfield(&mut self, signed: bool, to: Register, from: Register, rotation: u32, top: u32) {
        let kind = to.width_bit() | u32::from(!signed) << 30 | 0x1300_0000 | u32::from(to.wide) << 22;
        self.writing(kind | rotation << 16 | top << 10 | from.field() << 5, to);
    }

    pub fn lsl(&mut self, to: Register, from: Register, by: u32) {
        self.bitfield(false, to, from, (to.bits() - by) % to.bits(), to.bits() - 1 - by);
    }

    pub fn lsr(&mut self, to: Register, from: Register, by: u32) {
        self.bitfield(false, to, from, by, to.bits() - 1);
    }

    pub fn asr(&mut self, to: Register, from: Register, by: u32) {
        self.bitfield(true, to, from, by, to.bits() - 1);
    }

    /// Keeps so many low bits, and extends them.
    pub fn extend(&mut self, to: Register, from: Register, bits: u32, signed: bool) {
        self.bitfield(signed, to, from, 0, bits.min(to.bits()) - 1);
    }

    /// Takes a word from the two together, leaving out so many low bits.
    pub fn extr(&mut self, to: Register, high: Register, low: Register, by: u32) {
        self.writing(0x93c0_0000 | low.field() << 16 | by << 10 | high.field() << 5, to);
    }

    pub fn csel(&mut self, to: Register, chosen: Register, otherwise: Register, condition: If) {
        let fields = otherwise.field() << 16 | (condition as u32) << 12 | chosen.field() << 5;
        self.writing(to.width_bit() | 0x1a80_0000 | fields, to);
    }

    /// Lowers a register to a limit, without regard to sign.
    pub fn at_most(&mut self, register: Register, limit: impl Into<Operand>) {
        let limit = self.in_register(limit, register);
        asm! { self; cmp(register, limit); csel(register, register, limit, If::Below); }
    }
}
