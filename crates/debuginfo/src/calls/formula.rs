//! A value that is kept nowhere, and that DWARF says how to compute. An inlined call's argument often is one.

use gimli::Operation;
use model::ModuleAddress;

use crate::arch::{Architecture, Native};
use crate::dwarf::Reader;
use crate::location::Storage;

/// A longer expression could double its size at each step.
const MOST_OPERATIONS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    SignedDivide,
    Remainder,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    SignedShiftRight,
}

/// On words.
#[derive(Clone, Debug)]
pub enum Formula {
    /// A general one, by its DWARF number.
    Register(u8),
    Constant(u64),
    Address(ModuleAddress),
    /// Of so many bytes.
    Load(u8, Box<Formula>),
    Binary(Operator, Box<[Formula; 2]>),
}

impl Formula {
    fn with(self, operator: Operator, other: Self) -> Self {
        Self::Binary(operator, Box::new([self, other]))
    }

    /// For a variable of `size` bytes. `frame` is the function's frame base, as a register and an offset.
    pub(super) fn of(operations: &[Operation<Reader>], size: u8, frame: Option<(u8, i64)>) -> Option<Self> {
        use Operator::*;
        let (steps, is_value) = match operations {
            [steps @ .., Operation::StackValue] => (steps, true),
            steps => (steps, false),
        };
        let (mut stack, beside): (Vec<Self>, _) =
            (Vec::new(), |base, offset: i64| Self::Register(base).with(Add, Self::Constant(offset as u64)));
        for step in Some(steps).filter(|steps| steps.len() <= MOST_OPERATIONS)? {
            let mut binary = |operator| stack.pop().zip(stack.pop()).map(|(right, left)| left.with(operator, right));
            let next = match *step {
                Operation::Plus => binary(Add)?,
                Operation::Minus => binary(Subtract)?,
                Operation::Mul => binary(Multiply)?,
                Operation::Div => binary(SignedDivide)?,
                Operation::Mod => binary(Remainder)?,
                Operation::And => binary(And)?,
                Operation::Or => binary(Or)?,
                Operation::Xor => binary(Xor)?,
                Operation::Shl => binary(ShiftLeft)?,
                Operation::Shr => binary(ShiftRight)?,
                Operation::Shra => binary(SignedShiftRight)?,
                Operation::Neg => Self::Constant(0).with(Subtract, stack.pop()?),
                Operation::Not => stack.pop()?.with(Xor, Self::Constant(u64::MAX)),
                Operation::PlusConstant { value } => stack.pop()?.with(Add, Self::Constant(value)),
                Operation::UnsignedConstant { value } => Self::Constant(value),
                Operation::SignedConstant { value } => Self::Constant(value as u64),
                Operation::Address { address } => Self::Address(ModuleAddress(address)),
                Operation::FrameOffset { offset } => {
                    frame.map(|(base, start)| beside(base, start.wrapping_add(offset)))?
                }
                Operation::RegisterOffset { register, offset, base_type } if base_type.0 == 0 => {
                    let (Storage::General(base), _) = Native::register(register.0)? else { return None };
                    beside(base, offset)
                }
                Operation::Deref { size, space: false, base_type } if base_type.0 == 0 => {
                    Self::Load(size, Box::new(stack.pop()?))
                }
                Operation::Pick { index } => {
                    stack.iter().rev().nth(index.into()).filter(|it| it.size() < MOST_OPERATIONS)?.clone()
                }
                Operation::Swap => stack.remove(stack.len().checked_sub(2)?),
                _ => return None,
            };
            stack.push(next);
        }
        stack.pop().map(|top| if is_value { top } else { Self::Load(size, Box::new(top)) })
    }

    fn size(&self) -> usize {
        match self {
            Self::Load(_, address) => 1 + address.size(),
            Self::Binary(_, operands) => 1 + operands[0].size() + operands[1].size(),
            _ => 1,
        }
    }
}
