//! Unwinds a stopped thread, with nothing but its mappings to go by.

use std::sync::Arc;

use binary::{Above, Elf, Unwinder};
use model::{ModuleAddress, TargetAddress};
use rustc_hash::FxHashMap;
use supervise::{Memory, Tracee};

use super::arch::{self, INSTRUCTION, STACK, STACK_POINTER};
use super::files::{Files, module_address};
use super::{InProgram, Position};

/// A stack that has overflowed has many thousands.
const MOST_FRAMES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A signal came as its instruction was about to run.
    Interrupted,
    /// Its instruction is a return address.
    Calling,
    /// The kernel's frame between a handler and what its signal interrupted.
    Signal,
    /// Stands for the callers that could not be found.
    Cut,
}

pub(super) struct Frame {
    pub kind: Kind,
    pub position: Position,
    /// What a position in informer's code stands for.
    pub moved: Option<Position>,
    /// The instruction as its file counts.
    pub code: Option<(Arc<Elf>, ModuleAddress)>,
}

/// Innermost first. Whatever stops it short of the stack's end leaves a last frame that says so.
pub(super) fn unwind(
    thread: Tracee,
    registers: &supervise::arch::Registers,
    files: &mut Files,
    in_program: InProgram<'_>,
) -> Vec<Frame> {
    let mut frames = Vec::new();
    if unwind_into(&mut frames, thread, registers, files, in_program).is_none() {
        if frames.is_empty() {
            let position = (registers.instruction(), registers.stack());
            frames.push(Frame { kind: Kind::Interrupted, position, moved: None, code: None });
        }
        frames.push(Frame { kind: Kind::Cut, position: Position::default(), moved: None, code: None });
    }
    frames
}

fn unwind_into(
    frames: &mut Vec<Frame>,
    thread: Tracee,
    start: &supervise::arch::Registers,
    files: &mut Files,
    in_program: InProgram<'_>,
) -> Option<()> {
    let (memory, mappings) = (Memory::of(thread).ok()?, thread.mappings().ok()?);
    let mut unwinder = Unwinder::new(STACK_POINTER, |address| memory.read_word(TargetAddress(address)).ok());
    let (mut registers, mut kind, mut opened) = (start.by_dwarf_number(), Kind::Interrupted, FxHashMap::default());
    files.begin_crash();
    while frames.len() < MOST_FRAMES {
        let position = (TargetAddress(registers[INSTRUCTION]), TargetAddress(registers[STACK]));
        // A stack mostly overflows in a stub, which reaches further down than the program does.
        let moved = (kind == Kind::Interrupted).then(|| in_program(position, &memory)).flatten();
        let (instruction, stack) = moved.unwrap_or(position);
        (registers[INSTRUCTION], registers[STACK]) = (instruction.0, stack.0);

        // A call may be the last instruction of its function.
        let behind = u64::from(kind == Kind::Calling);
        let inside = TargetAddress(instruction.0.wrapping_sub(behind));
        let mapping = mappings.iter().find(|mapping| mapping.executable && mapping.range.contains(&inside));
        if kind == Kind::Calling && mapping.is_none() {
            // It is no return address, so the stack has been overwritten.
            return None;
        }
        let code = mapping.and_then(|mapping| {
            let elf = opened.entry(mapping.range.start).or_insert_with(|| files.mapped_by(thread, mapping, &memory));
            Some((elf.clone()?, module_address(elf.as_ref()?, mapping, inside)?))
        });
        let above = match &code {
            _ if !start.is_64_bit() => None,
            Some((elf, address)) => {
                let next = elf.bytes_from(*address + behind).unwrap_or_default();
                let interrupted = arch::interrupted(next, &registers, &memory).map(Above::Interrupted);
                interrupted.or_else(|| unwinder.step(elf, *address, &registers))
            }
            // A call through a bad pointer.
            None if mapping.is_none() => arch::caller_at_entry(&registers, &memory).map(Above::Caller),
            None => None,
        };
        let is_signal = matches!(above, Some(Above::Interrupted(_)));
        let code = code.map(|(elf, address)| (elf, address + behind));
        frames.push(Frame { kind: if is_signal { Kind::Signal } else { kind }, position, moved, code });
        (registers, kind) = match above? {
            Above::Nothing => return Some(()),
            Above::Caller(caller) => (caller, Kind::Calling),
            Above::Interrupted(interrupted) => (interrupted, Kind::Interrupted),
        };
    }
    None
}
