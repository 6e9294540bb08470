//! Where the threads of a frozen process will go on: where each stands, and where its signal handlers will return to.

use std::io;

use model::TargetAddress;

use crate::arch::{Kernel, Native, RegisterSet, Registers};
use crate::{Mapping, Memory, PageMap, Tracee};

/// How much of a stack is searched. A fiber's stack may be a small part of a huge mapping.
const MOST_STACK: u64 = 8 << 20;
/// A thread's own stack, and those that its handlers have moved to.
const MOST_STACKS: usize = 4;

/// How much memory is searched at a time.
const PIECE: u64 = 256 << 10;
/// A larger mapping is a sanitizer's shadow, whose page map alone takes an older kernel minutes to give.
const LARGEST_SEARCHED: u64 = 1 << 40;

/// A thread's registers, and its stack from their stack pointer to the end of its mapping.
pub struct Snapshot {
    pub thread: Tracee,
    pub registers: Registers,
    pub stack: Vec<u8>,
}

pub struct Context {
    pub thread: Tracee,
    pub instruction: TargetAddress,
    /// Where a signal frame keeps `instruction`. `None` for the thread's own registers.
    pub saved_at: Option<TargetAddress>,
}

impl Context {
    /// Those of every signal frame in a process's own memory, whether or not a thread is on its stack.
    pub fn saved_anywhere(thread: Tracee, mappings: &[Mapping], memory: &Memory) -> io::Result<Vec<Self>> {
        let (page_map, mut contexts) = (PageMap::of(thread)?, Vec::new());
        // The pieces overlap by the words that give a frame away.
        const OVERLAP: u64 = Native::SIGNAL_FRAME_OVERLAP;
        let mut bytes = vec![0; (PIECE + OVERLAP) as usize];
        let ranges = mappings.iter().filter(|it| it.writable && !it.shared).map(|mapping| &mapping.range);
        for range in ranges.filter(|range| range.end - range.start <= LARGEST_SEARCHED) {
            let mut rest = range.start.0..range.end.0;
            let runs = std::iter::from_fn(|| (!rest.is_empty()).then(|| page_map.take_touched(&mut rest))).flatten();
            for (start, end) in
                runs.flat_map(|run| run.clone().step_by(PIECE as usize).map(move |start| (start, run.end)))
            {
                let length = bytes.len().min(((end + OVERLAP).min(range.end.0) - start) as usize);
                let start = TargetAddress(start);
                // What cannot be read, as past the end of a file, is no stack.
                let frames =
                    Native::signal_frames(start, memory.read_some(start, &mut bytes[..length]).unwrap_or_default());
                contexts.extend(frames.map(|it| Self {
                    thread,
                    instruction: it.instruction,
                    saved_at: Some(it.saved_at),
                }));
            }
        }
        Ok(contexts)
    }

    pub fn move_to(&mut self, instruction: TargetAddress, memory: &Memory) -> io::Result<()> {
        self.instruction = instruction;
        match self.saved_at {
            Some(place) => {
                memory.write_words(place, &[instruction.0, memory.read_word(place + 8)? & !Native::INSTRUCTION_FLAGS])
            }
            None => {
                let mut registers = self.thread.registers()?;
                registers.set_instruction(instruction);
                self.thread.set_registers(&registers)
            }
        }
    }
}

fn read_stack(start: TargetAddress, memory: &Memory, mappings: &[Mapping]) -> Vec<u8> {
    let mapping = mappings.iter().find(|mapping| mapping.range.contains(&start));
    let mut stack = vec![0; mapping.map_or(0, |mapping| (mapping.range.end - start).min(MOST_STACK)) as usize];
    let length = memory.read_some(start, &mut stack).map_or(0, <[u8]>::len);
    stack.truncate(length);
    stack
}

impl Snapshot {
    pub fn take(thread: Tracee, memory: &Memory, mappings: &[Mapping]) -> io::Result<Self> {
        let registers = thread.registers()?;
        Ok(Self { thread, registers, stack: read_stack(registers.stack(), memory, mappings) })
    }

    /// A frame that a finished handler has left in an unused buffer is found too. Changing it does no harm.
    pub fn contexts(&self, memory: &Memory, mappings: &[Mapping]) -> Vec<Context> {
        let thread = self.thread;
        let mut contexts = vec![Context { thread, instruction: self.registers.instruction().0, saved_at: None }];
        let mut stacks = vec![(self.registers.stack(), std::borrow::Cow::Borrowed(&self.stack[..]))];
        let mut next = 0;
        while let Some((start, bytes)) = stacks.get(next) {
            for frame in Native::signal_frames(*start, bytes).collect::<Vec<_>>() {
                contexts.push(Context { thread, instruction: frame.instruction, saved_at: Some(frame.saved_at) });
                let is_known = stacks.iter().any(|(start, bytes)| frame.stack - *start < bytes.len() as u64);
                if !is_known && stacks.len() < MOST_STACKS {
                    stacks.push((frame.stack, read_stack(frame.stack, memory, mappings).into()));
                }
            }
            next += 1;
        }
        contexts
    }
}
