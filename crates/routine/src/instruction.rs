//! The instructions of routines, and their arithmetic: eBPF's (RFC 9669), and a few more that lifted machine code needs.

use crate::Helper;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MapId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub(crate) u8);

pub const R0: Register = Register(0);
pub const R1: Register = Register(1);
pub const R2: Register = Register(2);
pub const R3: Register = Register(3);
pub const R4: Register = Register(4);
pub const R5: Register = Register(5);
pub const R6: Register = Register(6);
pub const R7: Register = Register(7);
pub const R8: Register = Register(8);
pub const R9: Register = Register(9);
/// Points just past the function's frame, and cannot be written.
pub const FRAME: Register = Register(10);

impl Register {
    pub(crate) const COUNT: usize = 11;

    pub(crate) fn index(self) -> usize {
        usize::from(self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    /// Extended by its sign to 64 bits.
    Immediate(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(value: i32) -> Self {
        Self::Immediate(value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Size {
    Byte = 1,
    Half = 2,
    Word = 4,
    Double = 8,
}

impl Size {
    pub fn of(bytes: u32) -> Option<Self> {
        [Self::Byte, Self::Half, Self::Word, Self::Double].into_iter().find(|size| size.bytes() == bytes)
    }

    pub fn bytes(self) -> u32 {
        self as u32
    }

    pub fn bits(self) -> u32 {
        self.bytes() * 8
    }

    /// Keeps the low bytes of `value` and extends them.
    pub fn extend(self, value: u64, signed: bool) -> u64 {
        let unused = 64 - self.bits();
        if signed { ((value << unused) as i64 >> unused) as u64 } else { value << unused >> unused }
    }

    /// The size that an instruction of the given width computes in.
    pub(crate) fn of_width(wide: bool) -> Self {
        if wide { Self::Double } else { Self::Word }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    SignedDivide,
    Remainder,
    SignedRemainder,
    Or,
    And,
    Xor,
    ShiftLeft,
    ShiftRight,
    SignedShiftRight,
    Negate,
    Move,
    MoveSigned(Size),
    /// Keeps the low bytes of the destination.
    Truncate(Size),
    /// Keeps the low bytes of the destination, in reverse order.
    Swap(Size),
    /// The upper half of the product.
    MultiplyHigh,
    SignedMultiplyHigh,
    /// These count bits of the destination.
    LeadingZeros,
    TrailingZeros,
    Ones,
}

impl Operation {
    /// The result on 64 bits, or on 32 if not `wide`. Dividing by zero gives zero, and its remainder is `left`.
    pub fn apply(self, wide: bool, left: u64, right: u64) -> u64 {
        let size = Size::of_width(wide);
        let (a, b) = (size.extend(left, false), size.extend(right, false));
        let (signed_a, signed_b) = (size.extend(left, true) as i64, size.extend(right, true) as i64);
        let shift = b as u32 & (size.bits() - 1);
        let result = match self {
            Self::Add => a.wrapping_add(b),
            Self::Subtract => a.wrapping_sub(b),
            Self::Multiply => a.wrapping_mul(b),
            Self::Divide | Self::SignedDivide if b == 0 => 0,
            Self::Remainder | Self::SignedRemainder if b == 0 => a,
            Self::Divide => a / b,
            Self::SignedDivide => signed_a.wrapping_div(signed_b) as u64,
            Self::Remainder => a % b,
            Self::SignedRemainder => signed_a.wrapping_rem(signed_b) as u64,
            Self::Or => a | b,
            Self::And => a & b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a << shift,
            Self::ShiftRight => a >> shift,
            Self::SignedShiftRight => (signed_a >> shift) as u64,
            Self::Negate => a.wrapping_neg(),
            Self::Move => b,
            Self::MoveSigned(from) => from.extend(b, true),
            Self::Truncate(to) => to.extend(a, false),
            Self::Swap(to) => a.swap_bytes() >> (64 - to.bits()),
            Self::MultiplyHigh => ((u128::from(a) * u128::from(b)) >> size.bits()) as u64,
            Self::SignedMultiplyHigh => ((i128::from(signed_a) * i128::from(signed_b)) >> size.bits()) as u64,
            Self::LeadingZeros => (a.leading_zeros() + size.bits() - 64).into(),
            Self::TrailingZeros => a.trailing_zeros().min(size.bits()).into(),
            Self::Ones => a.count_ones().into(),
        };
        size.extend(result, false)
    }

    pub(crate) fn reads_destination(self) -> bool {
        !matches!(self, Self::Move | Self::MoveSigned(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    Equal,
    NotEqual,
    Above,
    AboveOrEqual,
    Below,
    BelowOrEqual,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
    AnyBit,
    NoBit,
}

impl Condition {
    pub fn holds(self, wide: bool, left: u64, right: u64) -> bool {
        let size = Size::of_width(wide);
        let (a, b) = (size.extend(left, false), size.extend(right, false));
        let signed = (size.extend(left, true) as i64).cmp(&(size.extend(right, true) as i64));
        match self {
            Self::Equal => a == b,
            Self::NotEqual => a != b,
            Self::Above => a > b,
            Self::AboveOrEqual => a >= b,
            Self::Below => a < b,
            Self::BelowOrEqual => a <= b,
            Self::Greater => signed.is_gt(),
            Self::GreaterOrEqual => signed.is_ge(),
            Self::Less => signed.is_lt(),
            Self::LessOrEqual => signed.is_le(),
            Self::AnyBit => a & b != 0,
            Self::NoBit => a & b == 0,
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Above => Self::BelowOrEqual,
            Self::AboveOrEqual => Self::Below,
            Self::Below => Self::AboveOrEqual,
            Self::BelowOrEqual => Self::Above,
            Self::Greater => Self::LessOrEqual,
            Self::GreaterOrEqual => Self::Less,
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::AnyBit => Self::NoBit,
            Self::NoBit => Self::AnyBit,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomic {
    /// Adds, ands, ors or xors into memory. With `fetch`, the source register gets the old value.
    Update {
        operation: Operation,
        fetch: bool,
    },
    Exchange,
    /// Stores if memory equals r0, which gets the old value.
    CompareExchange,
}

/// One instruction. Branch targets are indices in the same function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    Compute {
        operation: Operation,
        wide: bool,
        to: Register,
        with: Operand,
    },
    Constant {
        to: Register,
        value: u64,
    },
    Map {
        to: Register,
        map: MapId,
    },
    /// An address in the first value of an array.
    MapValue {
        to: Register,
        map: MapId,
        offset: u32,
    },
    Function {
        to: Register,
        function: FunctionId,
    },
    Load {
        size: Size,
        signed: bool,
        to: Register,
        base: Register,
        offset: i32,
    },
    Store {
        size: Size,
        base: Register,
        offset: i32,
        value: Operand,
    },
    Atomic {
        atomic: Atomic,
        wide: bool,
        base: Register,
        offset: i32,
        value: Register,
    },
    Jump {
        target: usize,
    },
    Branch {
        condition: Condition,
        wide: bool,
        left: Register,
        right: Operand,
        target: usize,
    },
    Call(FunctionId),
    Helper(Helper),
    /// Lets a register be passed though it may be unset, as `bpf_printk` allows for arguments that it will not show.
    Optional(Register),
    /// A load through any pointer. The verifier makes it a `Load` if it is from the routine's own memory. Otherwise it
    /// reads the target, and a bad address gives zero and counts as a [`Fault::Read`].
    Fetch {
        size: Size,
        to: Register,
        base: Register,
        offset: i32,
    },
    Count(Fault),
    /// Tells the verifier that it need not track these bytes of the frame any more.
    Forget {
        offset: i32,
        size: u32,
    },
    /// The routine is refused if this can be reached.
    Unreachable(&'static Objection),
    Exit,
}

/// What goes wrong as a routine runs. Each place has a counter in the region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    Division,
    Read,
    /// It has panicked or trapped, and so has returned early.
    Abandoned,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Objection {
    pub message: &'static str,
    pub help: &'static str,
}

/// The eight bytes of an encoded instruction.
#[derive(Clone, Copy)]
pub(crate) struct Encoded {
    pub opcode: u8,
    pub destination: u8,
    pub source: u8,
    pub offset: i16,
    pub immediate: i32,
}

impl Encoded {
    /// The opcode that takes two slots.
    pub const LOAD_WIDE: u8 = 0x18;
    pub const CALL: u8 = 0x85;

    pub fn new(bytes: &[u8; 8]) -> Self {
        let word = u64::from_le_bytes(*bytes);
        let (offset, immediate) = ((word >> 16) as i16, (word >> 32) as i32);
        Self { opcode: bytes[0], destination: bytes[1] & 15, source: bytes[1] >> 4, offset, immediate }
    }

    pub fn destination(self) -> Option<Register> {
        (self.destination <= FRAME.0).then_some(Register(self.destination))
    }

    fn source(self) -> Option<Register> {
        (self.source <= FRAME.0).then_some(Register(self.source))
    }

    fn operand(self) -> Option<Operand> {
        if self.opcode & 8 == 0 {
            (self.source == 0).then_some(self.immediate.into())
        } else {
            self.source().filter(|_| self.immediate == 0).map(Operand::Register)
        }
    }

    /// Decodes all but calls and wide loads, which need relocations. `target` resolves a distance in slots.
    pub fn decode(self, target: impl Fn(i32) -> usize) -> Option<Instruction> {
        let size = [Size::Word, Size::Half, Size::Byte, Size::Double][usize::from(self.opcode >> 3 & 3)];
        let (mode, offset) = (self.opcode >> 5, i32::from(self.offset));
        let register = self.destination()?;
        Some(match (self.opcode & 7, mode) {
            (1, 3 | 4) if mode == 3 || size != Size::Double => {
                Instruction::Load { size, signed: mode == 4, to: register, base: self.source()?, offset }
            }
            (2, 3) => Instruction::Store { size, base: register, offset, value: self.immediate.into() },
            (3, 3) => Instruction::Store { size, base: register, offset, value: self.source()?.into() },
            (3, 6) if size.bytes() >= 4 => {
                let (atomic, wide) = (self.atomic()?, size == Size::Double);
                Instruction::Atomic { atomic, wide, base: register, offset, value: self.source()? }
            }
            (4 | 7, _) => self.computation(register)?,
            (5 | 6, _) => match self.opcode {
                0x05 => Instruction::Jump { target: target(offset) },
                0x06 => Instruction::Jump { target: target(self.immediate) },
                0x95 => Instruction::Exit,
                _ => {
                    let (condition, wide, right) = (self.condition()?, self.opcode & 7 == 5, self.operand()?);
                    Instruction::Branch { condition, wide, left: register, right, target: target(offset) }
                }
            },
            _ => return None,
        })
    }

    fn atomic(self) -> Option<Atomic> {
        let operation = match self.immediate {
            0xe1 => return Some(Atomic::Exchange),
            0xf1 => return Some(Atomic::CompareExchange),
            0x00 | 0x01 => Operation::Add,
            0x40 | 0x41 => Operation::Or,
            0x50 | 0x51 => Operation::And,
            0xa0 | 0xa1 => Operation::Xor,
            _ => return None,
        };
        Some(Atomic::Update { operation, fetch: self.immediate & 1 != 0 })
    }

    fn computation(self, to: Register) -> Option<Instruction> {
        use Operation::*;
        let wide = self.opcode & 7 == 7;
        let operation = match (self.opcode >> 4, self.offset) {
            (0x0, 0) => Add,
            (0x1, 0) => Subtract,
            (0x2, 0) => Multiply,
            (0x3, 0) => Divide,
            (0x3, 1) => SignedDivide,
            (0x4, 0) => Or,
            (0x5, 0) => And,
            (0x6, 0) => ShiftLeft,
            (0x7, 0) => ShiftRight,
            (0x8, 0) if self.opcode & 8 == 0 => Negate,
            (0x9, 0) => Remainder,
            (0x9, 1) => SignedRemainder,
            (0xa, 0) => Xor,
            (0xb, 0) => Move,
            (0xb, 8 | 16 | 32) if self.opcode & 8 != 0 => MoveSigned(Size::of(self.offset as u32 / 8)?),
            (0xc, 0) => SignedShiftRight,
            (0xd, 0) if self.opcode != 0xdf && matches!(self.immediate, 16 | 32 | 64) => {
                let size = Size::of(self.immediate as u32 / 8)?;
                let operation = if self.opcode == 0xd4 { Truncate(size) } else { Swap(size) };
                return Some(Instruction::Compute { operation, wide: true, to, with: 0.into() });
            }
            _ => return None,
        };
        Some(Instruction::Compute { operation, wide, to, with: self.operand()? })
    }

    fn condition(self) -> Option<Condition> {
        use Condition::*;
        Some(match self.opcode >> 4 {
            0x1 => Equal,
            0x2 => Above,
            0x3 => AboveOrEqual,
            0x4 => AnyBit,
            0x5 => NotEqual,
            0x6 => Greater,
            0x7 => GreaterOrEqual,
            0xa => Below,
            0xb => BelowOrEqual,
            0xc => Less,
            0xd => LessOrEqual,
            _ => return None,
        })
    }
}

impl Instruction {
    pub fn fault(&self) -> Option<Fault> {
        match *self {
            Self::Fetch { .. } => Some(Fault::Read),
            Self::Count(fault) => Some(fault),
            _ => self.may_divide_by_zero().then_some(Fault::Division),
        }
    }

    pub(crate) fn may_divide_by_zero(&self) -> bool {
        use Operation::*;
        let Self::Compute { operation: Divide | SignedDivide | Remainder | SignedRemainder, with, .. } = self else {
            return false;
        };
        matches!(with, Operand::Register(_) | Operand::Immediate(0))
    }
}
