//! What a function's own instructions tell of its arguments.

use binary::Elf;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use model::ModuleAddress;
use rustc_hash::FxHashSet;

use super::{RAX, RSP, X86_64};
use crate::arch::labels::{ALIGNED_FRAME, Bytes, Labels, MOST_INSTRUCTIONS, cut, is_for_arguments};
use crate::arch::{Architecture, Left, Prologue};
use crate::location::{Source, Storage};

/// Where a variadic function is told how many vector registers hold arguments, and the instruction that looks there.
const COUNT: Source = Source { storage: Storage::General(RAX), offset: 0 };
const TEST_AL: [u8; 2] = [0x84, 0xc0];

fn storage(register: Register) -> Option<Storage> {
    const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    match register.full_register() {
        full if full.is_gpr64() => Some(Storage::General(DWARF_NUMBERS[full.number()])),
        full => full.is_zmm().then(|| Storage::Vector(full.number() as u8)),
    }
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

impl Labels {
    fn named(&self, register: Register) -> Bytes {
        let is_high = matches!(register, Register::AH | Register::BH | Register::CH | Register::DH);
        storage(register).filter(|_| !is_high).map(|storage| self.register(storage)).unwrap_or_default()
    }

    fn pointer(&self, register: Register) -> Option<i64> {
        let Storage::General(number) = storage(register).filter(|_| register.is_gpr64())? else { return None };
        self.pointers.get(&number).copied()
    }

    /// The memory operand, if it is in the stack or behind a pointer that was passed in a register.
    fn memory_operand(&self, instruction: &Instruction) -> Option<Source> {
        let base = instruction.memory_base();
        let is_plain =
            base.is_gpr64() && instruction.memory_index() == Register::None && !instruction.has_segment_prefix();
        let Storage::General(base) = storage(base).filter(|_| is_plain)? else { return None };
        self.address(base, instruction.memory_displacement64() as i64)
    }

    fn operand(&self, instruction: &Instruction, operand: u32) -> Bytes {
        let (mut bytes, size) = match instruction.op_kind(operand) {
            OpKind::Register => (self.named(instruction.op_register(operand)), instruction.op_register(operand).size()),
            OpKind::Memory => (
                self.memory_operand(instruction).map(|it| self.load(it)).unwrap_or_default(),
                instruction.memory_size().size(),
            ),
            _ => return Bytes::default(),
        };
        bytes[size.min(16)..].fill(None);
        bytes
    }

    /// What the instruction puts in its first operand.
    fn moved(&self, instruction: &Instruction) -> Bytes {
        use Mnemonic::*;
        match (instruction.mnemonic(), instruction.op_count(), instruction.try_immediate(1).ok()) {
            (Mov | Movzx | Movsx | Movsxd | Movaps | Movups | Movapd | Movupd | Movdqa | Movdqu, 2, _)
            | (Vmovaps | Vmovups | Vmovapd | Vmovupd | Vmovdqa | Vmovdqu, 2, _) => self.operand(instruction, 1),
            (Movq | Movsd | Movlps | Movlpd | Vmovq | Vmovsd | Vmovlps | Vmovlpd, 2, _) => {
                cut(self.operand(instruction, 1), 0, 8)
            }
            (Movd | Movss | Vmovd | Vmovss, 2, _) => cut(self.operand(instruction, 1), 0, 4),
            (Shr | Sar, 2, Some(bits @ (8 | 16 | 24 | 32 | 40 | 48 | 56))) => {
                cut(self.operand(instruction, 0), bits as usize / 8, 16)
            }
            // LLVM masks a `bool`, which its caller has already made 0 or 1.
            (And, 2, Some(1)) => cut(self.operand(instruction, 0), 0, 1),
            _ => Bytes::default(),
        }
    }

    /// Where in the stack the instruction has its first operand point.
    fn pointed(&self, instruction: &Instruction) -> Option<i64> {
        let (own, amount) = (self.pointer(instruction.op0_register()), instruction.try_immediate(1).ok());
        match instruction.mnemonic() {
            Mnemonic::Mov if instruction.op1_kind() == OpKind::Register => self.pointer(instruction.op1_register()),
            Mnemonic::Lea => {
                self.memory_operand(instruction).filter(|it| it.storage == Storage::Memory(RSP)).map(|it| it.offset)
            }
            Mnemonic::Add => Some(own?.wrapping_add(amount? as i64)),
            Mnemonic::Sub => Some(own?.wrapping_sub(amount? as i64)),
            Mnemonic::And if instruction.op0_register() == Register::RSP => Some(ALIGNED_FRAME),
            _ => None,
        }
    }

    /// Takes the frame as complete at the first store to it, or where the stack pointer can sink no further.
    fn note_frame(&mut self, next: &Instruction) {
        let is_in_stack = self.memory_operand(next).is_some_and(|it| it.storage == Storage::Memory(RSP));
        let is_saved = |it: Storage| self.is_callers(it);
        let is_known = match (next.mnemonic(), next.flow_control()) {
            // gcc copies the return address when it aligns the stack.
            (Mnemonic::Push, _) if self.pointers.get(&RSP).is_some_and(|&it| it <= ALIGNED_FRAME) => return,
            // This is an argument for a call, and some of the room that was made before may be too.
            (Mnemonic::Push, _) if !storage(next.op0_register()).is_some_and(is_saved) => false,
            (Mnemonic::Pop, _) | (_, FlowControl::Return) => true,
            (Mnemonic::Add, _) if next.op0_register() == Register::RSP => true,
            (_, FlowControl::Next) if next.op0_kind() == OpKind::Memory && is_in_stack => true,
            (_, FlowControl::Next) => return,
            // If it has not moved yet, it may do so on some later path.
            _ => self.pointers.get(&RSP) != Some(&0),
        };
        self.complete_frame(is_known);
    }

    fn run(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        let (bytes, pointed) = (self.moved(instruction), self.pointed(instruction));
        let pushed = self.pointer(Register::RSP).filter(|_| instruction.mnemonic() == Mnemonic::Push);
        let info = factory.info(instruction);
        if instruction.op0_kind() == OpKind::Memory
            && is_write(info.op0_access())
            && let Some(address) = self.memory_operand(instruction)
        {
            self.store(address, instruction.memory_size().size(), bytes, instruction.next_ip());
        }
        let uses = || info.used_registers().iter().filter_map(|it| Some((storage(it.register())?, it.access())));
        for (written, _) in uses().filter(|it| is_write(it.1)) {
            let is_first =
                instruction.op0_kind() == OpKind::Register && storage(instruction.op0_register()) == Some(written);
            let is_low =
                !matches!(instruction.op0_register(), Register::AH | Register::BH | Register::CH | Register::DH);
            let bytes = if is_first && is_low { bytes } else { Bytes::default() };
            self.write(written, bytes, pointed.filter(|_| is_first), instruction.next_ip());
        }
        if let Some(before) = pushed {
            self.pointers.insert(RSP, before.wrapping_sub(8));
        }
    }
}

pub(super) fn prologue(code: &[u8]) -> Prologue {
    let (mut labels, mut factory) = (Labels::at_entry(), InstructionInfoFactory::new());
    for instruction in Decoder::new(64, code, DecoderOptions::NONE).into_iter().take(MOST_INSTRUCTIONS) {
        // A variadic function jumps over the saving of vector registers if its caller has passed none.
        let is_after_count = code[..instruction.ip() as usize].ends_with(&TEST_AL);
        if instruction.mnemonic() == Mnemonic::Je && is_after_count && labels.named(Register::AL)[0] == Some(COUNT) {
            continue;
        }
        if !labels.is_set_up {
            labels.note_frame(&instruction);
        }
        if instruction.flow_control() != FlowControl::Next {
            break;
        }
        labels.run(&instruction, &mut factory);
        labels.found.followed = instruction.next_ip();
    }
    // Any other register points there only for the moment.
    labels.found.frame.retain(|number, _| *number != RAX && !X86_64::ARGUMENT_REGISTERS.contains(number));
    labels.found
}

/// Each path is followed up to its first call.
pub(super) fn registers_read(elf: &Elf, entry: ModuleAddress) -> FxHashSet<Storage> {
    let (mut read, mut seen, mut factory) = (FxHashSet::default(), FxHashSet::default(), InstructionInfoFactory::new());
    let mut paths = vec![(entry, Vec::new())];
    while let Some((start, mut written)) = paths.pop() {
        for instruction in
            Decoder::with_ip(64, elf.bytes_from(start).unwrap_or_default(), start.0, DecoderOptions::NONE)
        {
            if seen.len() > MOST_INSTRUCTIONS || !seen.insert(instruction.ip()) {
                break;
            }
            // A conversion reads its target only to keep the upper part.
            let converts = matches!(instruction.mnemonic(), Mnemonic::Cvtsi2sd | Mnemonic::Cvtsi2ss);
            let uses = factory.info(&instruction).used_registers();
            let reads = uses
                .iter()
                .filter(|it| it.access() != OpAccess::Write && !(converts && it.register().is_vector_register()));
            read.extend(reads.filter_map(|it| storage(it.register())).filter(|it| !written.contains(it)));
            written.extend(uses.iter().filter(|it| is_write(it.access())).filter_map(|it| storage(it.register())));
            let flow = instruction.flow_control();
            if matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch) {
                paths.push((ModuleAddress(instruction.near_branch_target()), written.clone()));
            }
            if !matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch) {
                break;
            }
        }
    }
    read.retain(|&storage| is_for_arguments(storage));
    read
}

pub(super) fn endings(code: &[u8]) -> Vec<Vec<Left>> {
    let (mut endings, mut run, mut factory) = (Vec::new(), Vec::<Left>::new(), InstructionInfoFactory::new());
    let is_for_results = |storage: &Storage| match storage {
        Storage::General(number) => X86_64::RESULT_REGISTERS.contains(number),
        other => matches!(other, Storage::Vector(..2)),
    };
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        if instruction.flow_control() != FlowControl::Next {
            let run = std::mem::take(&mut run);
            endings.extend((instruction.flow_control() == FlowControl::Return).then_some(run));
            continue;
        }
        let info = factory.info(&instruction);
        // An instruction may have been there only for its flags.
        run.iter_mut().for_each(|left| left.is_read |= instruction.rflags_read() != 0);
        for used in info.used_registers() {
            let is_it = |left: &Left| Some(left.register) == storage(used.register());
            run.retain(|left| !(is_it(left) && is_write(used.access())));
            run.iter_mut().filter(|left| is_it(left)).for_each(|left| left.is_read = true);
        }
        // LLVM pops into any free register to give back a word of the stack.
        let is_written = is_write(info.op0_access()) && instruction.mnemonic() != Mnemonic::Pop;
        if let Some(register) = storage(instruction.op0_register()).filter(|it| is_written && is_for_results(it)) {
            let is_scalar_load = instruction.mnemonic() == Mnemonic::Movss && instruction.op1_kind() == OpKind::Memory;
            let size = if is_scalar_load { 4 } else { instruction.op0_register().size() as u32 };
            run.push(Left { register, size, is_read: false });
        }
    }
    endings
}
