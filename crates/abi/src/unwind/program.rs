//! Rules that do not fit in a word: DWARF's expressions, as programs for a stack machine with no branches.
//!
//! A program computes a value and assigns it, first for the CFA, which is the caller's stack pointer, and then for each
//! register that changes. Operands are always the frame's own registers, never those that are assigned already.

use super::registers::{End, Registers};
use crate::arch::{Abi, Native};

/// It bounds the time of a step.
pub const MOST_OPERATIONS: usize = 96;
const DEEPEST: usize = 8;
/// In the place of a register's number.
pub const CFA: u8 = Native::REGISTERS as u8;

macro_rules! opcodes {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Opcode { $($(#[$doc])* $name),* }
        const OPCODES: &[Opcode] = &[$(Opcode::$name),*];
    };
}

opcodes! {
    /// Pushes the register plus the operand.
    Register,
    Constant,
    /// Pushes `Abi::vector_length` plus the operand.
    VectorLength,
    /// Pushes a copy of the value that is the operand's number of places below the top.
    Pick,
    Drop, Swap, Load, Add, Subtract, Multiply, And, Or, Xor, ShiftLeft, ShiftRight, Equal, Less,
    /// The caller's register has the value on top. This and the next leave only the CFA on the stack.
    Assign,
    /// The caller's register is saved at the address on top.
    Restore,
    /// The caller has made no call.
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operation(pub u64);

impl Operation {
    /// `None` unless the operand fits in 48 bits.
    pub fn new(opcode: Opcode, register: u8, operand: i64) -> Option<Self> {
        let word = opcode as u64 | u64::from(register) << 8 | (operand << 16) as u64;
        (word as i64 >> 16 == operand).then_some(Self(word))
    }
}

/// A value that cannot be known spoils only what is computed from it.
type Value = Result<u64, End>;

#[derive(Default)]
struct Stack {
    values: [Option<Value>; DEEPEST],
    depth: usize,
}

impl Stack {
    fn push(&mut self, value: Value) -> Result<(), End> {
        *self.values.get_mut(self.depth).ok_or(End::NoRule)? = Some(value);
        self.depth += 1;
        Ok(())
    }

    fn pick(&self, below_top: usize) -> Result<Value, End> {
        let index = self.depth.checked_sub(below_top).and_then(|above| above.checked_sub(1));
        index.and_then(|index| *self.values.get(index)?).ok_or(End::NoRule)
    }

    fn pop(&mut self) -> Result<Value, End> {
        self.pick(0).inspect(|_| self.depth -= 1)
    }
}

#[cold]
pub(super) fn run(
    program: &[u64],
    caller: &mut Registers,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Result<(), End> {
    let frame = *caller;
    caller.is_interrupted = false;
    let (mut stack, mut cfa) = (Stack::default(), Err(End::NoRule));
    for &word in program.iter().take(MOST_OPERATIONS) {
        let opcode = *OPCODES.get(usize::from(word as u8)).ok_or(End::NoRule)?;
        let (register, operand) = (usize::from((word >> 8) as u8), (word as i64 >> 16) as u64);
        let value = match opcode {
            Opcode::Register => {
                if register == CFA.into() { cfa } else { frame.get(register) }.map(|value| value.wrapping_add(operand))
            }
            Opcode::Constant => Ok(operand),
            Opcode::VectorLength => Native::vector_length().map(|it| it.wrapping_add(operand)).ok_or(End::NoRule),
            Opcode::Pick => stack.pick(operand as usize)?,
            Opcode::Load => stack.pop()?.and_then(|address| read(address).ok_or(End::Unreadable)),
            Opcode::Swap => {
                let (top, below) = (stack.pop()?, stack.pop()?);
                stack.push(top)?;
                below
            }
            Opcode::Drop => {
                _ = stack.pop()?;
                continue;
            }
            Opcode::Interrupted => {
                caller.is_interrupted = true;
                continue;
            }
            Opcode::Assign | Opcode::Restore => {
                match (opcode, stack.pop()?) {
                    (_, value) if register == CFA.into() => {
                        cfa = Ok(value?);
                        caller.set(Native::STACK_POINTER, cfa.ok());
                    }
                    (Opcode::Assign, value) => caller.set(register, value.ok()),
                    (_, place) if register == Native::RETURN_ADDRESS => {
                        caller.set(register, Some(read(place?).ok_or(End::Unreadable)?));
                    }
                    (_, Ok(place)) => caller.load(register, place, frame.pointers().stack, read),
                    (_, Err(_)) => caller.set(register, None),
                }
                stack.depth = 0;
                cfa
            }
            _ => {
                let (right, left) = (stack.pop()?, stack.pop()?);
                left.and_then(|left| Ok(combine(opcode, left, right?)))
            }
        };
        stack.push(value)?;
    }
    let returns_to = cfa.and(caller.get(Native::RETURN_ADDRESS))?;
    caller.set(Native::INSTRUCTION_POINTER, Some(Native::code_address(returns_to)));
    caller.get(Native::STACK_POINTER).map(drop)
}

fn combine(opcode: Opcode, left: u64, right: u64) -> u64 {
    let bits = right.min(64) as u32;
    match opcode {
        Opcode::Add => left.wrapping_add(right),
        Opcode::Subtract => left.wrapping_sub(right),
        Opcode::Multiply => left.wrapping_mul(right),
        Opcode::And => left & right,
        Opcode::Or => left | right,
        Opcode::Xor => left ^ right,
        Opcode::ShiftLeft => left.unbounded_shl(bits),
        Opcode::ShiftRight => left.unbounded_shr(bits),
        Opcode::Equal => (left == right).into(),
        _ => ((left as i64) < right as i64).into(),
    }
}
