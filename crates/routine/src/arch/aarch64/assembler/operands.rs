//! What instructions work on.

/// A general register, in one of its two widths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register {
    /// 31 is the zero register and 32 the stack pointer. An instruction has 31 for either.
    number: u8,
    pub(super) wide: bool,
}

pub const fn x(number: u8) -> Register {
    Register { number, wide: true }
}

pub const ZERO: Register = x(31);
pub const SP: Register = x(32);
pub const LINK: Register = x(30);
/// The assembler's own, for a number or an address that does not fit into an instruction.
pub const SPARE: Register = x(16);

impl Register {
    pub const fn w(self) -> Self {
        self.sized(false)
    }

    pub const fn sized(self, wide: bool) -> Self {
        Self { wide, ..self }
    }

    /// Its place in a set of registers.
    pub const fn bit(self) -> u64 {
        1 << self.number
    }

    pub(super) fn is(self, other: Self) -> bool {
        self.number == other.number
    }

    pub(super) fn field(self) -> u32 {
        self.number.min(31).into()
    }

    pub(super) fn bits(self) -> u32 {
        if self.wide { 64 } else { 32 }
    }

    /// The top bit of most instructions.
    pub(super) fn width_bit(self) -> u32 {
        u32::from(self.wide) << 31
    }
}

/// The last operand of an arithmetic or a logical instruction.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    /// Shifted left, or right if the count is negative.
    Shifted(Register, i32),
    Number(i64),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Shifted(register, 0)
    }
}

impl std::ops::Shl<u32> for Register {
    type Output = Operand;

    fn shl(self, count: u32) -> Operand {
        Operand::Shifted(self, count as i32)
    }
}

impl std::ops::Shr<u32> for Register {
    type Output = Operand;

    fn shr(self, count: u32) -> Operand {
        Operand::Shifted(self, -(count as i32))
    }
}

/// Where a load or a store goes.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Offset(Register, i64),
    Indexed(Register, Register),
    /// These also add the distance to the register, before or after the access.
    Before(Register, i64),
    After(Register, i64),
}

pub fn at(base: Register) -> Place {
    Place::Offset(base, 0)
}

impl std::ops::Add for Register {
    type Output = Place;

    fn add(self, index: Self) -> Place {
        Place::Indexed(self, index)
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl From<$number> for Operand {
            fn from(number: $number) -> Self {
                Self::Number(number as i64)
            }
        }

        impl std::ops::Add<$number> for Register {
            type Output = Place;

            fn add(self, offset: $number) -> Place {
                Place::Offset(self, offset as i64)
            }
        }
    )*};
}

numbers!(u8, i32, u32, i64, u64, usize);

/// The conditions on the flags, by their encodings.
#[derive(Clone, Copy, Debug)]
pub enum If {
    Equal = 0,
    NotEqual = 1,
    AboveOrEqual = 2,
    Below = 3,
    Above = 8,
    BelowOrEqual = 9,
    GreaterOrEqual = 10,
    Less = 11,
    Greater = 12,
    LessOrEqual = 13,
}

/// The system registers, by their encodings.
#[derive(Clone, Copy, Debug)]
pub enum System {
    /// Its low four bits are the logarithm of the number of 4-byte words that `dc zva` clears.
    ZeroedBlock = 0x5807,
    Flags = 0x5a10,
    /// Turns the checks of memory tags off.
    TagCheckOverride = 0x5a17,
    ThreadPointer = 0x5e82,
    Counter = 0x5f02,
}
