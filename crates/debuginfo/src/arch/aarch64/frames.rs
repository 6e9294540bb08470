//! Works out the frames of code that has no call-frame information, by following each path from its entry.

use std::collections::BTreeMap;

use binary::Elf;
use model::ModuleAddress;
use yaxpeax_arm::armv8::a64::{Opcode, Operand};

use super::SP;
use super::instruction::{Access, Flow, Instruction, SIZE, immediate, instructions, part};
use crate::arch::FrameShape;
use crate::location::Storage;

const LINK: u8 = 30;
/// Many times the code of the vDSO.
const MOST_INSTRUCTIONS: usize = 1 << 14;

/// `None` if the way back to the caller is lost.
fn after(instruction: &Instruction, mut shape: FrameShape) -> Option<FrameShape> {
    if let Some(Access { base: SP, offset, size: 8, count, is_store }) = instruction.access() {
        for (place, &operand) in (0..).zip(&instruction.operands[..count]) {
            let Some(Storage::General(number @ 19..=LINK)) = part(operand).map(|it| it.register) else { continue };
            let slot = shape.size.checked_add_signed(-offset - 8 * place)?;
            if is_store {
                shape.saved.entry(number).or_insert(slot);
            } else if shape.saved.get(&number) == Some(&slot) {
                shape.saved.remove(&number);
            }
        }
    } else if instruction.opcode == Opcode::BL || instruction.writes().any(|it| it == Storage::General(LINK)) {
        shape.saved.get(&LINK)?;
    }
    if instruction.writes().any(|it| it == Storage::General(SP)) {
        let rise = match (instruction.opcode, instruction.operands) {
            (Opcode::ADD, [_, Operand::RegisterOrSP(_, 31), amount, _]) => immediate(amount)? as i64,
            (Opcode::SUB, [_, Operand::RegisterOrSP(_, 31), amount, _]) => -(immediate(amount)? as i64),
            _ => instruction.advance()?.1?,
        };
        shape.size = shape.size.checked_add_signed(-rise)?;
    }
    Some(shape)
}

pub(super) fn frames(elf: &Elf, entries: &[ModuleAddress]) -> Vec<(ModuleAddress, u64, FrameShape)> {
    let mut shapes = BTreeMap::new();
    let mut paths: Vec<_> = entries.iter().map(|&entry| (entry, FrameShape::default())).collect();
    while let Some((address, shape)) = paths.pop().filter(|_| shapes.len() < MOST_INSTRUCTIONS) {
        // A call that never returns seems to lead into the next function.
        let is_foreign = shape != FrameShape::default() && entries.contains(&address);
        let Some(Some(instruction)) = instructions(elf.bytes_from(address).unwrap_or_default()).next() else {
            continue;
        };
        if is_foreign || shapes.contains_key(&address) {
            continue;
        }
        shapes.insert(address, shape.clone());
        let mut go = |distance: i64, shape| paths.push((address + distance as u64, shape));
        let Some(next) = after(&instruction, shape) else { continue };
        match (instruction.flow(), instruction.opcode, instruction.operands[0]) {
            (Flow::Jump(distance), ..) => go(distance, next),
            (Flow::Branch(distance), ..) => [distance, SIZE as i64].into_iter().for_each(|to| go(to, next.clone())),
            (_, Opcode::BL, Operand::PCOffset(distance)) => {
                go(SIZE as i64, next);
                go(distance, FrameShape::default());
            }
            (Flow::Next, ..) | (_, Opcode::SVC, _) => go(SIZE as i64, next),
            _ => {}
        }
    }
    shapes.into_iter().map(|(address, shape)| (address, SIZE, shape)).collect()
}
