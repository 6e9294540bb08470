//! Recognises the sites whose whole work is to add one to a word of the thread's block.

use crate::Verified;
use crate::instruction::{Instruction, Operand, Operation, Register, Size};
use crate::library::{Block, Step};
use crate::maps::Home;

#[derive(Clone, Copy)]
enum Known {
    Nothing,
    Number(u64),
    /// Of this offset in the area.
    Address(u64),
    /// The word at that offset, plus a number.
    Sum(u64, u64),
}

/// The word's offset in the block.
pub(super) fn counter(verified: &Verified, block: &Block, step: &Step) -> Option<u32> {
    let (Step::Run(runs) | Step::Enter(runs) | Step::Return(runs)) = step else { return None };
    let [run] = runs[..] else { return None };
    let (mut registers, mut counted) = ([Known::Nothing; Register::COUNT], None);
    for instruction in verified.code_of(run.routine).1 {
        let of = |operand| match operand {
            Operand::Register(register) => registers[register.index()],
            Operand::Immediate(number) => Known::Number(number as u64),
        };
        let place = |base: Register, offset: i32| match of(base.into()) {
            Known::Address(start) => Some(start.wrapping_add_signed(offset.into())),
            _ => None,
        };
        let (to, value) = match *instruction {
            Instruction::Compute { operation: Operation::Move, wide: true, to, with } => (to, of(with)),
            Instruction::Compute { operation: Operation::Move, to, .. } => (to, Known::Nothing),
            Instruction::Compute { operation: Operation::Add, wide: true, to, with } => {
                match (of(to.into()), of(with)) {
                    (Known::Sum(word, one), Known::Number(other)) | (Known::Number(other), Known::Sum(word, one)) => {
                        (to, Known::Sum(word, one.wrapping_add(other)))
                    }
                    (Known::Address(start), Known::Number(by)) => (to, Known::Address(start.wrapping_add(by))),
                    _ => return None,
                }
            }
            Instruction::Constant { to, value } => (to, Known::Number(value)),
            Instruction::MapValue { to, map, offset } => match verified.layout().geometry(map) {
                (Home::Thread, geometry) => (to, Known::Address(geometry.slots() as u64 + u64::from(offset))),
                (Home::Shared, _) => return None,
            },
            Instruction::Load { size: Size::Double, to, base, offset, .. } => (to, Known::Sum(place(base, offset)?, 0)),
            Instruction::Store { size: Size::Double, base, offset, value } if counted.is_none() => {
                let word = place(base, offset)?;
                counted = Some(matches!(of(value), Known::Sum(loaded, 1) if loaded == word).then_some(word)?);
                continue;
            }
            Instruction::Forget { .. } => continue,
            Instruction::Exit => break,
            _ => return None,
        };
        registers[to.index()] = value;
    }
    counted.filter(|word| word.is_multiple_of(8)).and_then(|word| (block.area as u64 + word).try_into().ok())
}
