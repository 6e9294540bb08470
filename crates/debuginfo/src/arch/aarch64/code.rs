//! What a function's own instructions tell of its arguments.

use binary::Elf;
use model::ModuleAddress;
use rustc_hash::FxHashSet;
use yaxpeax_arm::armv8::a64::{Opcode, Operand, ShiftStyle};

use super::instruction::{Access, Flow, Instruction, Part, SIZE, immediate, instructions, part};
use super::{Aarch64, SP};
use crate::arch::labels::{ALIGNED_FRAME, Bytes, Labels, MOST_INSTRUCTIONS, STACK, cut, is_for_arguments};
use crate::arch::{Architecture, Left, Prologue};
use crate::location::Storage;

/// This and the general registers above it are the ones that a call leaves alone.
const FIRST_KEPT: u8 = 19;

/// `into`, with `size` bytes from `first` on replaced.
fn inserted(into: Bytes, bytes: Bytes, first: usize, size: usize) -> Bytes {
    std::array::from_fn(|place| if (first..first + size).contains(&place) { bytes[place - first] } else { into[place] })
}

impl Labels {
    fn operand(&self, operand: Operand) -> Bytes {
        let is_shifted = matches!(operand, Operand::RegShift(_, amount, ..) if amount != 0);
        let bytes = |Part { register, first, size }| cut(self.register(register), first, size);
        part(operand).filter(|_| !is_shifted).map(bytes).unwrap_or_default()
    }

    fn pointer(&self, operand: Operand) -> Option<i64> {
        let Part { register: Storage::General(number), size: 8, .. } = part(operand)? else { return None };
        self.pointers.get(&number).copied().filter(|_| !matches!(operand, Operand::RegShift(_, 1.., ..)))
    }

    /// `bfm` and its kin, which are the shifts, the extensions, and the insertion and extraction of fields.
    fn moved_field(&self, instruction: &Instruction, target: Part) -> Option<Bytes> {
        let [_, source, rotation, last] = instruction.operands;
        let (rotation, end) = (immediate(rotation)? as usize, immediate(last)? as usize + 1);
        let old = if instruction.opcode == Opcode::BFM { self.register(target.register) } else { Bytes::default() };
        let (from, to, bits) = match end.checked_sub(rotation) {
            Some(bits @ 1..) => (rotation, 0, bits),
            _ => (0, (8 * target.size).checked_sub(rotation)?, end),
        };
        let whole = if from % 8 == 0 && to % 8 == 0 { bits / 8 } else { 0 };
        let field = cut(self.operand(source), from / 8, whole);
        Some(cut(inserted(old, field, to / 8, (to + bits).div_ceil(8) - to / 8), 0, target.size))
    }

    /// What an instruction that is no load puts in the register of its first operand.
    fn moved(&self, instruction: &Instruction) -> Option<Bytes> {
        use Opcode::*;
        let ([_, one, other, _], target) = (instruction.operands, part(instruction.operands[0])?);
        let bytes = match (instruction.opcode, immediate(other)) {
            (BFM | UBFM | SBFM, _) => return self.moved_field(instruction, target),
            (ORR, None) if part(one).is_none() && matches!(other, Operand::RegShift(ShiftStyle::LSL, ..)) => {
                self.operand(other)
            }
            (ORR, None) if one == other => self.operand(one),
            (FMOV | INS | DUP | UMOV | SMOV, _) | (ADD, Some(0)) => self.operand(one),
            // LLVM masks a `bool`, which its caller has already made 0 or 1.
            (AND, Some(1)) => cut(self.operand(one), 0, 1),
            (AND, Some(mask)) => {
                let (bytes, mask) = (self.operand(one), u128::from(mask).to_le_bytes());
                std::array::from_fn(|place| bytes[place].filter(|_| mask[place] == 0xff))
            }
            _ => return None,
        };
        let is_lane = matches!(instruction.operands[0], Operand::SIMDRegisterElementsLane(..));
        let old = if is_lane { self.register(target.register) } else { Bytes::default() };
        Some(inserted(old, bytes, target.first, target.size))
    }

    /// Where in the stack the instruction has its first operand point.
    fn pointed(&self, instruction: &Instruction) -> Option<i64> {
        let [_, one, other, _] = instruction.operands;
        match instruction.opcode {
            Opcode::ORR if part(one).is_none() => self.pointer(other),
            Opcode::ADD => Some(self.pointer(one)?.wrapping_add(immediate(other)? as i64)),
            Opcode::SUB => Some(self.pointer(one)?.wrapping_sub(immediate(other)? as i64)),
            Opcode::AND if instruction.writes().any(|it| it == Storage::General(SP)) => Some(ALIGNED_FRAME),
            _ => None,
        }
    }

    /// Whether it stores in the stack anything but the caller's registers, or the zeros that probe a large frame.
    fn fills_frame(&self, instruction: &Instruction) -> bool {
        instruction.access().is_some_and(|Access { base, offset, count, is_store, .. }| {
            let mut stored = instruction.operands[..count].iter().filter_map(|&operand| part(operand));
            is_store
                && self.address(base, offset).is_some_and(|it| it.storage == STACK)
                && stored.any(|part| !self.is_callers(part.register))
        })
    }

    /// Takes the frame as complete before an instruction that gives it back or branches.
    fn note_end(&mut self, next: Option<&Instruction>) {
        let now = self.pointers.get(&SP).copied();
        let Some(next) = next else { return self.complete_frame(false) };
        let is_to_sp =
            next.written_operands().iter().any(|&it| part(it).is_some_and(|it| it.register == Storage::General(SP)));
        let rises = matches!(next.advance(), Some((SP, Some(1..)))) || (is_to_sp && self.pointed(next) > now);
        let restores = next.access().is_some() && next.writes().any(|it| matches!(it, Storage::General(29 | 30)));
        match next.flow() {
            Flow::Return => self.complete_frame(true),
            Flow::Next if rises || restores => self.complete_frame(true),
            Flow::Next => {}
            // A loop that probes the stack has more of it to take.
            Flow::Branch(..0) => self.complete_frame(false),
            // If it has not moved yet, it may do so on some later path.
            _ => self.complete_frame(now != Some(0)),
        }
    }

    fn run(&mut self, instruction: &Instruction, end: u64) {
        let advanced = instruction.advance().map(|(base, by)| (base, self.pointers.get(&base).copied().zip(by)));
        let mut values = Vec::new();
        if let Some(Access { base, offset, size, count, is_store }) = instruction.access() {
            for (place, &operand) in instruction.operands[..count].iter().enumerate() {
                let Some(address) = self.address(base, offset + (place * size) as i64) else { continue };
                match part(operand) {
                    _ if is_store => self.store(address, size, self.operand(operand), end),
                    target => values.extend(target.map(|it| (it.register, cut(self.load(address), 0, size), None))),
                }
            }
        } else if let Some(target) = part(instruction.operands[0]) {
            values.push((target.register, self.moved(instruction).unwrap_or_default(), self.pointed(instruction)));
        }
        values.extend(advanced.map(|(base, sum)| {
            (Storage::General(base), Bytes::default(), sum.map(|(start, by)| start.wrapping_add(by)))
        }));
        for written in instruction.writes() {
            let (bytes, pointed) = values.iter().find(|it| it.0 == written).map(|it| (it.1, it.2)).unwrap_or_default();
            self.write(written, bytes, pointed, end);
        }
    }
}

pub(super) fn prologue(code: &[u8]) -> Prologue {
    let mut labels = Labels::at_entry();
    for instruction in instructions(code).take(MOST_INSTRUCTIONS) {
        if !labels.is_set_up {
            labels.note_end(instruction.as_ref());
        }
        let Some(instruction) = instruction.filter(|it| it.flow() == Flow::Next) else { break };
        // The store may be what makes the frame.
        let completes_frame = !labels.is_set_up && labels.fills_frame(&instruction);
        labels.found.followed += SIZE;
        labels.run(&instruction, labels.found.followed);
        if completes_frame {
            labels.complete_frame(true);
        }
    }
    // Any other register points there only for the moment.
    labels.found.frame.retain(|&number, _| number >= FIRST_KEPT);
    labels.found
}

/// Each path is followed up to its first call.
pub(super) fn registers_read(elf: &Elf, entry: ModuleAddress) -> FxHashSet<Storage> {
    let (mut read, mut seen) = (FxHashSet::default(), FxHashSet::default());
    let mut paths = vec![(entry, Vec::new())];
    while let Some((start, mut written)) = paths.pop() {
        let code = instructions(elf.bytes_from(start).unwrap_or_default()).map_while(|instruction| instruction);
        for (place, instruction) in (0..).zip(code) {
            let address = start + SIZE * place;
            if seen.len() > MOST_INSTRUCTIONS || !seen.insert(address) {
                break;
            }
            read.extend(instruction.reads().filter(|it| !written.contains(it)));
            written.extend(instruction.writes());
            if let Flow::Branch(distance) | Flow::Jump(distance) = instruction.flow() {
                paths.push((address + distance as u64, written.clone()));
            }
            if !matches!(instruction.flow(), Flow::Next | Flow::Branch(_)) {
                break;
            }
        }
    }
    read.retain(|&storage| is_for_arguments(storage));
    read
}

pub(super) fn endings(code: &[u8]) -> Vec<Vec<Left>> {
    let (mut endings, mut run) = (Vec::new(), Vec::<Left>::new());
    let is_for_results = |part: &Part| match part.register {
        Storage::General(number) => Aarch64::RESULT_REGISTERS.contains(&number),
        other => matches!(other, Storage::Vector(..4)),
    };
    for instruction in instructions(code) {
        let Some(instruction) = instruction.filter(|it| it.flow() == Flow::Next) else {
            let run = std::mem::take(&mut run);
            endings.extend(instruction.is_some_and(|it| it.flow() == Flow::Return).then_some(run));
            continue;
        };
        // An instruction may have been there only for its flags.
        for left in &mut run {
            left.is_read |= instruction.reads_flags() || instruction.reads().any(|it| it == left.register);
        }
        run.retain(|left| instruction.writes().all(|it| it != left.register));
        for &operand in instruction.written_operands() {
            let is_lane = matches!(operand, Operand::SIMDRegisterElementsLane(..));
            let left = |it: Part| Left {
                register: it.register,
                size: if is_lane { 16 } else { it.size as u32 },
                is_read: false,
            };
            run.extend(part(operand).filter(is_for_results).map(left));
        }
    }
    endings
}
