//! What a function's own instructions tell of its arguments.
//!
//! Without optimisation, DWARF gives only the slot in the frame that a parameter has once the prologue has run. To run
//! the prologue on labels in place of values shows where the contents of that slot came from, whatever the convention:
//!
//! ```text
//! mov eax, esi          the first bytes of rax are now rsi[0..4]
//! mov [rbp - 20], al    the slot at rbp - 20 is now rsi[0]
//! ```

use binary::Elf;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use model::ModuleAddress;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{RAX, RSP, VECTOR_ARGUMENTS, X86_64};
use crate::arch::{Architecture, Left, Prologue};
use crate::location::{Source, Storage};

const MOST_INSTRUCTIONS: usize = 512;
/// Where the stack pointer is taken to be once it has been aligned: far from anything whose offset is known.
const ALIGNED_FRAME: i64 = -1 << 40;
/// Microsoft's convention has a function keep its register arguments below this offset, in its caller's frame.
const HOME_AREA_END: i64 = 40;

/// Where a variadic function is told how many vector registers hold arguments, and the instruction that looks there.
const COUNT: Source = Source { storage: Storage::General(RAX), offset: 0 };
const TEST_AL: [u8; 2] = [0x84, 0xc0];

/// Where each byte of a register was at the entry.
type Bytes = [Option<Source>; 16];

fn bytes_from(source: Source) -> Bytes {
    std::array::from_fn(|place| Some(source.advanced(place as u32)))
}

/// Where the first eight bytes were, if that is one place.
fn word(bytes: Bytes) -> Option<Source> {
    bytes[0].filter(|&first| bytes[..8] == bytes_from(first)[..8])
}

fn storage(register: Register) -> Option<Storage> {
    const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    match register.full_register() {
        full if full.is_gpr64() => Some(Storage::General(DWARF_NUMBERS[full.number()])),
        full => full.is_zmm().then(|| Storage::Vector(full.number() as u8)),
    }
}

fn is_for_arguments(storage: Storage) -> bool {
    matches!(storage, Storage::General(number) if X86_64::ARGUMENT_REGISTERS.contains(&number))
        || matches!(storage, Storage::Vector(..VECTOR_ARGUMENTS))
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

#[derive(Default)]
struct Machine {
    /// The registers that have been written.
    registers: FxHashMap<Storage, Bytes>,
    /// The general registers that point into the stack.
    pointers: FxHashMap<u8, i64>,
    stack: FxHashMap<i64, Option<Source>>,
    copied: FxHashSet<Source>,
    /// The frame is complete, and the stack pointer moves again only for a call or to return.
    is_set_up: bool,
    found: Prologue,
}

impl Machine {
    fn register(&self, register: Register) -> Bytes {
        let is_high = matches!(register, Register::AH | Register::BH | Register::CH | Register::DH);
        let Some(storage) = storage(register).filter(|_| !is_high) else { return Bytes::default() };
        self.registers.get(&storage).copied().unwrap_or_else(|| bytes_from(storage.at(0)))
    }

    fn pointer(&self, register: Register) -> Option<i64> {
        let Storage::General(number) = storage(register).filter(|_| register.is_gpr64())? else { return None };
        self.pointers.get(&number).copied()
    }

    /// The memory operand, if it is in the stack or behind a pointer that was passed in a register.
    fn address(&self, instruction: &Instruction) -> Option<Source> {
        let (base, offset) = (instruction.memory_base(), instruction.memory_displacement64() as i64);
        match (self.pointer(base), self.register(base)) {
            _ if instruction.memory_index() != Register::None || instruction.has_segment_prefix() => None,
            (Some(start), _) => Some(Storage::Memory(RSP).at(start.wrapping_add(offset))),
            (None, bytes) => match word(bytes)? {
                Source { storage: Storage::General(number), offset: 0 } => Some(Storage::Memory(number).at(offset)),
                _ => None,
            },
        }
    }

    fn load(&self, address: Source) -> Bytes {
        bytes_from(address).map(|byte| match byte? {
            Source { storage: Storage::Memory(RSP), offset } => {
                self.stack.get(&offset).copied().unwrap_or(byte.filter(|_| offset >= X86_64::FRAME_ADDRESS))
            }
            _ => byte,
        })
    }

    fn store(&mut self, instruction: &Instruction, bytes: Bytes) {
        let Some(start) = self.address(instruction).filter(|it| it.storage == Storage::Memory(RSP)) else { return };
        for place in 0..instruction.memory_size().size().min(64) {
            let (offset, byte) = (start.advanced(place as u32).offset, bytes.get(place).copied().flatten());
            self.stack.insert(offset, byte);
            if let Some(byte) = byte.filter(|it| offset < 0 || (offset < HOME_AREA_END && it.storage.is_register())) {
                self.found.copies.entry(offset).or_insert(byte);
                let is_argument = is_for_arguments(byte.storage) || byte.storage == Storage::Memory(RSP);
                if is_argument && self.copied.insert(byte) {
                    self.found.length = instruction.next_ip();
                }
            }
        }
    }

    fn operand(&self, instruction: &Instruction, operand: u32) -> Bytes {
        let (mut bytes, size) = match instruction.op_kind(operand) {
            OpKind::Register => {
                (self.register(instruction.op_register(operand)), instruction.op_register(operand).size())
            }
            OpKind::Memory => (
                self.address(instruction).map(|it| self.load(it)).unwrap_or_default(),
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
        let shifted = |bytes: Bytes, by: usize| std::array::from_fn(|place| *bytes.get(place + by)?);
        let first = |bytes: Bytes, size: usize| std::array::from_fn(|place| bytes[place].filter(|_| place < size));
        match (instruction.mnemonic(), instruction.op_count(), instruction.try_immediate(1).ok()) {
            (Mov | Movzx | Movsx | Movsxd | Movaps | Movups | Movapd | Movupd | Movdqa | Movdqu, 2, _)
            | (Vmovaps | Vmovups | Vmovapd | Vmovupd | Vmovdqa | Vmovdqu, 2, _) => self.operand(instruction, 1),
            (Movq | Movsd | Movlps | Movlpd | Vmovq | Vmovsd | Vmovlps | Vmovlpd, 2, _) => {
                first(self.operand(instruction, 1), 8)
            }
            (Movd | Movss | Vmovd | Vmovss, 2, _) => first(self.operand(instruction, 1), 4),
            (Shr | Sar, 2, Some(bits @ (8 | 16 | 24 | 32 | 40 | 48 | 56))) => {
                shifted(self.operand(instruction, 0), bits as usize / 8)
            }
            // LLVM masks a `bool`, which its caller has already made 0 or 1.
            (And, 2, Some(1)) => first(self.operand(instruction, 0), 1),
            _ => Bytes::default(),
        }
    }

    /// Where in the stack the instruction has its first operand point.
    fn pointed(&self, instruction: &Instruction) -> Option<i64> {
        let (own, amount) = (self.pointer(instruction.op0_register()), instruction.try_immediate(1).ok());
        match instruction.mnemonic() {
            Mnemonic::Mov if instruction.op1_kind() == OpKind::Register => self.pointer(instruction.op1_register()),
            Mnemonic::Lea => {
                self.address(instruction).filter(|it| it.storage == Storage::Memory(RSP)).map(|it| it.offset)
            }
            Mnemonic::Add => Some(own?.wrapping_add(amount? as i64)),
            Mnemonic::Sub => Some(own?.wrapping_sub(amount? as i64)),
            Mnemonic::And if instruction.op0_register() == Register::RSP => Some(ALIGNED_FRAME),
            _ => None,
        }
    }

    /// Takes the frame as complete at the first store to it, or where the stack pointer can sink no further.
    fn note_frame(&mut self, next: &Instruction) {
        let is_in_stack = self.address(next).is_some_and(|it| it.storage == Storage::Memory(RSP));
        let is_saved = |it: Storage| !is_for_arguments(it) && !self.registers.contains_key(&it);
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
        self.is_set_up = true;
        self.found.frame = self.pointers.clone();
        self.found.frame.retain(|&number, _| is_known || number != RSP);
    }

    fn run(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        let (bytes, pointed) = (self.moved(instruction), self.pointed(instruction));
        let pushed = self.pointer(Register::RSP).filter(|_| instruction.mnemonic() == Mnemonic::Push);
        let info = factory.info(instruction);
        if instruction.op0_kind() == OpKind::Memory && is_write(info.op0_access()) {
            self.store(instruction, bytes);
        }
        let uses = || info.used_registers().iter().filter_map(|it| Some((storage(it.register())?, it.access())));
        for (written, _) in uses().filter(|it| is_write(it.1)) {
            let is_first =
                instruction.op0_kind() == OpKind::Register && storage(instruction.op0_register()) == Some(written);
            let is_low =
                !matches!(instruction.op0_register(), Register::AH | Register::BH | Register::CH | Register::DH);
            let bytes = if is_first && is_low { bytes } else { Bytes::default() };
            self.registers.insert(written, bytes);
            let kept = (0..).zip(bytes).take_while(|&(place, byte)| byte == Some(written.at(place))).count() as u32;
            self.found.kept.entry(written).and_modify(|least| *least = kept.min(*least)).or_insert(kept);
            self.found.writes.push((instruction.next_ip(), written, word(bytes)));
            if let Storage::General(number) = written {
                self.pointers.remove(&number);
                self.pointers.extend(pointed.filter(|_| is_first).map(|offset| (number, offset)));
            }
        }
        if let Some(before) = pushed {
            self.pointers.insert(RSP, before.wrapping_sub(8));
        }
    }
}

pub(super) fn prologue(code: &[u8]) -> Prologue {
    let (mut machine, mut factory) = (Machine::default(), InstructionInfoFactory::new());
    machine.pointers.insert(RSP, 0);
    for instruction in Decoder::new(64, code, DecoderOptions::NONE).into_iter().take(MOST_INSTRUCTIONS) {
        // A variadic function jumps over the saving of vector registers if its caller has passed none.
        let is_after_count = code[..instruction.ip() as usize].ends_with(&TEST_AL);
        if instruction.mnemonic() == Mnemonic::Je && is_after_count && machine.register(Register::AL)[0] == Some(COUNT)
        {
            continue;
        }
        if !machine.is_set_up {
            machine.note_frame(&instruction);
        }
        if instruction.flow_control() != FlowControl::Next {
            break;
        }
        machine.run(&instruction, &mut factory);
        machine.found.followed = instruction.next_ip();
    }
    // Any other register points there only for the moment.
    machine.found.frame.retain(|number, _| *number != RAX && !X86_64::ARGUMENT_REGISTERS.contains(number));
    machine.found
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
