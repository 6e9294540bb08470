//! What a routine of a `profile` probe sees of the thread that stands still for it.

use std::ops::Range;
use std::sync::Arc;

use abi::arch::{Abi, ContextWord, Native, Word};
use engine::Sample;
use engine::outside::CodeFile;
use model::{Bias, TargetAddress};
use supervise::Tracee;
use supervise::arch::{RegisterSet, Registers};

pub(super) struct Sampled<'a> {
    pub thread: Tracee,
    pub context: [u64; Word::COUNT],
    pub frames: Vec<u64>,
    pub is_whole: bool,
    /// The start of the innermost function, so that all its samples share one key of a map.
    pub function: u64,
    pub thread_pointer: u64,
    memory: &'a supervise::Memory,
    /// What the policy hides.
    private: Vec<Range<u64>>,
}

impl<'a> Sampled<'a> {
    pub fn new(sample: &Sample<'a>, registers: &Registers, private: Vec<Range<u64>>) -> Self {
        let frames: Vec<_> = sample.stack.frames.iter().map(|frame| frame.address.shown().0).collect();
        let mut context = [0; Word::COUNT];
        for (&place, value) in Native::IN_PT_REGS.iter().zip(registers.by_dwarf_number()) {
            context[usize::from(place)] = value;
        }
        // The thread may be in a stub of another probe.
        if let Some((instruction, stack)) = sample.stack.frames.first().map(|frame| frame.positions[1]) {
            (context[Word::INSTRUCTION_POINTER.index()], context[Word::STACK_POINTER.index()]) =
                (instruction.0, stack.0);
        }
        let function = sample.stack.frames.first().map_or(0, |frame| {
            let start = |(file, bias): &(Arc<CodeFile>, Bias)| {
                Some(bias.to_target(file.function_at(bias.to_module(frame.address.shown()))?.start))
            };
            frame.file.as_ref().and_then(start).unwrap_or(frame.address.shown()).0
        });
        let (thread, memory) = (sample.thread, sample.memory.uncached());
        Self {
            thread,
            context,
            frames,
            is_whole: sample.stack.end.is_whole(),
            function,
            thread_pointer: registers.thread_pointer().0,
            memory,
            private,
        }
    }

    /// The id of the process's parent, or 0.
    pub fn parent(&self) -> u64 {
        let status = std::fs::read(format!("/proc/{}/status", self.thread.tid)).unwrap_or_default();
        String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
            .unwrap_or(0)
    }

    /// Says how many bytes it has filled.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let address = address & <abi::arch::Native as abi::arch::Abi>::UNTAGGED;
        let ahead = self.private.iter().filter(|range| range.end > address);
        let allowed = ahead.map(|range| range.start.saturating_sub(address) as usize).fold(bytes.len(), usize::min);
        self.memory.read_some(TargetAddress(address), &mut bytes[..allowed]).map_or(0, <[u8]>::len)
    }
}
