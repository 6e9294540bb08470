//! Turns a row of call-frame information into a rule of one word, or else into a program.

use abi::arch::{Abi, Native};
use abi::unwind::{Base, CFA, MOST_OPERATIONS, Opcode, Operation, Rule, Slots};
use binary::FrameRow;
use gimli::{CfaRule, Operation as Dwarf, Register, RegisterRule, UnwindExpression};

/// `None` if the row does not fit in a word.
pub(super) fn short_rule(row: &FrameRow<'_>) -> Option<Rule> {
    const RETURN: Register = Register(Native::RETURN_ADDRESS as u16);
    const FRAME: Register = Register(Native::FRAME_POINTER as u16);
    const STACK: Register = Register(Native::STACK_POINTER as u16);
    if row.is_outermost {
        return Some(Rule::OUTERMOST);
    }
    let return_address = match row.rules.register(RETURN) {
        _ if row.is_signal_frame() || row.return_register() != RETURN => return None,
        RegisterRule::Offset(offset @ ..0) => offset.unsigned_abs(),
        RegisterRule::Undefined | RegisterRule::SameValue => 0,
        _ => return None,
    };
    let (base, offset) = match row.rules.cfa() {
        &CfaRule::RegisterAndOffset { register: STACK, offset } if return_address == 0 => (Base::Leaf, offset),
        &CfaRule::RegisterAndOffset { register: STACK, offset } => (Base::StackPointer, offset),
        &CfaRule::RegisterAndOffset { register: FRAME, offset } => (Base::FramePointer, offset),
        CfaRule::RegisterAndOffset { .. } => return None,
        CfaRule::Expression(expression) => match row.operations(expression)?[..] {
            [Dwarf::RegisterOffset { register: FRAME, offset, .. }, Dwarf::Deref { size: 8, .. }] => {
                (Base::Stored, offset.checked_neg()?)
            }
            _ => return None,
        },
    };
    let mut slots = Slots { return_address, ..Slots::default() };
    for (register, rule) in changed_registers(row).filter(|&(register, _)| register != Native::RETURN_ADDRESS) {
        let slot = match (base, rule) {
            (Base::Stored, RegisterRule::Expression(expression)) => match row.operations(expression)?[..] {
                [Dwarf::RegisterOffset { register: FRAME, offset, .. }] => 8i64.checked_sub(offset)?,
                _ => return None,
            },
            (Base::StackPointer | Base::FramePointer | Base::Leaf, RegisterRule::Offset(offset)) => {
                offset.checked_neg()?
            }
            _ => return None,
        };
        slots.kept[Native::CALLEE_SAVED.iter().position(|&kept| kept == register)?] =
            (slot > 0).then_some(slot as u64)?;
    }
    Rule::new(base, offset as u64, slots)
}

/// `None` if the CFA or the return address takes more than a program can do. Any other such register is lost.
pub(super) fn program(row: &FrameRow<'_>) -> Option<Vec<u64>> {
    let plus = |register: u8, offset| Some(vec![Operation::new(Opcode::Register, register, offset)?]);
    let number = |register: Register| u8::try_from(register.0).ok().filter(|&number| number < CFA);
    let mut operations = match row.rules.cfa() {
        &CfaRule::RegisterAndOffset { register, offset } => plus(number(register)?, offset),
        CfaRule::Expression(expression) => translate(row, expression),
    }?;
    operations.push(Operation::new(Opcode::Assign, CFA, 0)?);
    // Assembly may keep its return address in another register, and name that one instead.
    let (returns_by, mut rules) = (row.return_register(), changed_registers(row).collect::<Vec<_>>());
    let returned = match row.rules.register(returns_by) {
        RegisterRule::Undefined | RegisterRule::SameValue => RegisterRule::Register(returns_by),
        rule => rule,
    };
    if usize::from(returns_by.0) != Native::RETURN_ADDRESS {
        rules.push((Native::RETURN_ADDRESS, &returned));
    }
    for (register, rule) in rules {
        let (value, opcode) = match rule {
            &RegisterRule::Offset(offset) => (plus(CFA, offset), Opcode::Restore),
            &RegisterRule::ValOffset(offset) => (plus(CFA, offset), Opcode::Assign),
            &RegisterRule::Register(other) => (number(other).and_then(|other| plus(other, 0)), Opcode::Assign),
            RegisterRule::Expression(expression) => (translate(row, expression), Opcode::Restore),
            RegisterRule::ValExpression(expression) => (translate(row, expression), Opcode::Assign),
            _ => (None, Opcode::Assign),
        };
        // No frame knows a register beyond the CFA.
        operations.extend(value.or_else(|| plus(CFA + 1, 0).filter(|_| register != Native::RETURN_ADDRESS))?);
        operations.push(Operation::new(opcode, register as u8, 0)?);
    }
    operations.extend(Operation::new(Opcode::Interrupted, 0, 0).filter(|_| row.is_signal_frame()));
    (operations.len() <= MOST_OPERATIONS).then(|| operations.into_iter().map(|operation| operation.0).collect())
}

/// Vector registers are left out, since no rule counts from them.
fn changed_registers<'a>(row: &'a FrameRow<'_>) -> impl Iterator<Item = (usize, &'a RegisterRule<usize>)> {
    let rules = row.rules.registers().map(|(register, rule)| (usize::from(register.0), rule));
    rules.filter(|&(register, rule)| register < Native::REGISTERS && !matches!(rule, RegisterRule::SameValue))
}

fn translate(row: &FrameRow<'_>, expression: &UnwindExpression<usize>) -> Option<Vec<Operation>> {
    use Opcode::*;
    let mut operations = Vec::new();
    for operation in row.operations(expression)? {
        let steps: &[(Opcode, i64)] = match operation {
            Dwarf::RegisterOffset { register, offset, .. } if usize::from(register.0) < Native::REGISTERS => {
                operations.push(Operation::new(Register, register.0 as u8, offset)?);
                continue;
            }
            Dwarf::RegisterOffset { register, offset, .. } if Some(register.0) == Native::VECTOR_LENGTH => {
                &[(VectorLength, offset)]
            }
            Dwarf::UnsignedConstant { value } => &[(Constant, value as i64)],
            Dwarf::SignedConstant { value } => &[(Constant, value)],
            Dwarf::PlusConstant { value } => &[(Constant, value as i64), (Add, 0)],
            Dwarf::Deref { size: 8, space: false, .. } => &[(Load, 0)],
            Dwarf::Pick { index } => &[(Pick, index.into())],
            Dwarf::Drop => &[(Drop, 0)],
            Dwarf::Swap => &[(Swap, 0)],
            Dwarf::Plus => &[(Add, 0)],
            Dwarf::Minus => &[(Subtract, 0)],
            Dwarf::Mul => &[(Multiply, 0)],
            Dwarf::Neg => &[(Constant, -1), (Multiply, 0)],
            Dwarf::And => &[(And, 0)],
            Dwarf::Or => &[(Or, 0)],
            Dwarf::Xor => &[(Xor, 0)],
            Dwarf::Not => &[(Constant, -1), (Xor, 0)],
            Dwarf::Shl => &[(ShiftLeft, 0)],
            Dwarf::Shr => &[(ShiftRight, 0)],
            Dwarf::Eq => &[(Equal, 0)],
            Dwarf::Ne => &[(Equal, 0), (Constant, 0), (Equal, 0)],
            Dwarf::Lt => &[(Less, 0)],
            Dwarf::Ge => &[(Less, 0), (Constant, 0), (Equal, 0)],
            Dwarf::Gt => &[(Swap, 0), (Less, 0)],
            Dwarf::Le => &[(Swap, 0), (Less, 0), (Constant, 0), (Equal, 0)],
            Dwarf::Nop => &[],
            _ => return None,
        };
        for &(opcode, operand) in steps {
            operations.push(Operation::new(opcode, 0, operand)?);
        }
    }
    Some(operations)
}
