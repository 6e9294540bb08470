//! Unwinds a stopped thread, with nothing but its mappings to go by.

use std::sync::Arc;

use model::{CodeAddress, ModuleAddress, TargetAddress};
use rustc_hash::FxHashMap;
use supervise::arch::{RegisterSet, Registers};
use supervise::{Memory, Tracee};

use super::files::{CodeFile, Files, module_address};
use crate::unwind::{self, Code, End};

/// A stack that has overflowed has many thousands.
const MOST_FRAMES: usize = 256;

/// An instruction, and the stack pointer at it.
pub type Position = (TargetAddress, TargetAddress);

/// For a position in informer's own code, the one in the program that it stands for.
pub type InProgram<'a> = &'a dyn Fn(Position, &Memory) -> Option<Position>;

pub(super) struct Frame {
    /// Where the thread stood, and what that stands for if it is in informer's code.
    pub positions: [Position; 2],
    pub code: Option<(Arc<CodeFile>, CodeAddress<ModuleAddress>)>,
    /// It is the kernel's frame between a handler and what its signal interrupted.
    pub is_signal: bool,
}

/// Innermost first, and whether they reach the stack's end.
pub(super) fn unwind(
    thread: Tracee,
    registers: &Registers,
    files: &mut Files,
    in_program: InProgram<'_>,
) -> (Vec<Frame>, bool) {
    let Ok((memory, mappings)) = Memory::of(thread).and_then(|memory| Ok((memory, thread.mappings()?))) else {
        let position = (registers.instruction().0, registers.stack());
        return (vec![Frame { positions: [position; 2], code: None, is_signal: false }], false);
    };
    let read = |address| memory.read_word(address).ok();
    let (mut frame, mut frames) = (unwind::Frame::innermost(registers.by_dwarf_number()), Vec::new());
    let mut opened = FxHashMap::default();
    files.begin_crash();
    let end = loop {
        let position = (frame.address().shown(), frame.stack());
        // A stack mostly overflows in a stub, which reaches further down than the program does.
        let moved = frame.is_interrupted().then(|| in_program(position, &memory)).flatten().unwrap_or(position);
        frame.move_to(moved.0, moved.1);

        let inside: TargetAddress = frame.address().for_lookup();
        let mapping = mappings.iter().find(|mapping| mapping.executable && mapping.range.contains(&inside));
        if mapping.is_none() && !frame.is_interrupted() {
            // It is no return address, so the stack has been overwritten.
            break End::NoRule;
        }
        let code = mapping.and_then(|mapping| {
            let file = opened.entry(mapping.range.start).or_insert_with(|| files.mapped_by(thread, mapping, &memory));
            let address = module_address(file.as_ref()?.elf(), mapping, inside)?;
            Some((file.clone()?, frame.address().map(|shown| address + (shown - inside))))
        });
        let caller = match mapping {
            _ if !registers.is_64_bit() => Err(End::NoRule),
            // A call through a bad pointer.
            None => frame.caller_at_entry(read),
            Some(_) => frame.caller(read, |_| code.as_ref().map(|(file, at)| (&**file as &dyn Code, at.for_lookup()))),
        };
        let is_signal = caller.is_ok_and(|caller| caller.is_interrupted());
        frames.push(Frame { positions: [position, moved], code, is_signal });
        frame = match caller {
            Ok(_) if frames.len() == MOST_FRAMES => break End::TooDeep,
            Ok(caller) => caller,
            Err(end) => break end,
        };
    };
    log::debug!("the stack of thread {} ends after {} frames: {end:?}", thread.tid, frames.len());
    // Where a program has crashed, a return address of 0 is more likely damage than a fiber's start.
    (frames, end == End::Outermost)
}
