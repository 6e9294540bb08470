//! Says where a thread stood when a signal killed its process. It needs no engine, and so serves every tool.
//!
//! A signal's stop only notes the registers, since programs that catch their faults may have millions. If the thread
//! still has those registers on its way out, it has died of that signal, and its stack is unwound there and then. A
//! thread whose handler passed its fault on to the whole process comes before the one that happened to receive it.
//! Names can take seconds to read, so a thread of informer's own finds them while the tree runs on.

mod naming;

use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use abi::arch::{ContextWord, Word};
use model::{Address, CRASH_SIGNALS, Crash, TargetAddress};
use rustc_hash::FxHashMap;
use supervise::arch::{Machine, Native, RegisterSet, Registers};
use supervise::{Memory, Pid, Signal, Tracee};

use self::naming::{Namer, Unnamed};
use crate::outside::{CodeMap, Files, Frame, InProgram, Position, Reader, Walk};
use crate::unwind::{self, End};

/// A stack that has overflowed has many thousands.
const MOST_FRAMES: usize = 256;
/// The results by which a call asks the kernel to make it again.
const RESTARTS: RangeInclusive<i64> = -516..=-512;

struct Signalled {
    pid: Pid,
    signal: i32,
    position: Position,
    /// How far the thread stands past the breakpoint that raised it.
    past_breakpoint: u64,
    /// The thread's latest bad access. A handler may have caught it, and then raised a signal itself.
    access: Option<(Position, TargetAddress)>,
}

pub struct Crashes {
    signalled: FxHashMap<Pid, Signalled>,
    /// By process.
    dying: FxHashMap<Pid, Unnamed>,
    files: Files,
    namer: Namer,
}

/// A seccomp filter kills with no stop, and leaves in the place of the call's result what was there before. The other threads
/// have been interrupted.
fn may_be_filtered(registers: &Registers) -> bool {
    let Some(number) = registers.system_call() else { return false };
    let is_interrupted = registers.result() == -i64::from(libc::EINTR) || RESTARTS.contains(&registers.result());
    if Word::RESULT == Word::SYSTEM_CALL_ARGUMENTS[0] { !is_interrupted } else { registers.result() == number }
}

impl Crashes {
    pub fn new(debug_folders: Vec<PathBuf>) -> Self {
        let (signalled, dying, namer) = Default::default();
        Self { signalled, dying, files: Files::new(debuginfo::Store::new(debug_folders)), namer }
    }

    /// At a signal's stop, after whatever else moves the thread.
    pub fn signalled(&mut self, thread: Tracee, signal: Signal) {
        // A thread that does not answer has been killed by something else.
        let Some(Ok(registers)) = CRASH_SIGNALS.contains(&signal.number).then(|| thread.registers()) else { return };
        let position = (registers.instruction().0, registers.stack());
        // `SI_KERNEL` comes with no address, as for a pointer that is not canonical.
        let has_address = signal.is_fault()
            && signal.code != libc::SI_KERNEL
            && matches!(signal.number, libc::SIGSEGV | libc::SIGBUS);
        let earlier = self.signalled.get(&thread.tid).and_then(|earlier| earlier.access);
        let access = has_address.then(|| (position, signal.address())).or(earlier);
        let past_breakpoint = Native::past_breakpoint(signal.number, signal.code);
        let (pid, signal) = (thread.pid, signal.number);
        self.signalled.insert(thread.tid, Signalled { pid, signal, position, past_breakpoint, access });
    }

    /// At a thread's stop on its way out.
    pub fn exiting(&mut self, thread: Tracee, time_ns: u64, in_program: InProgram<'_>) {
        let noted = self.signalled.remove(&thread.tid);
        let Some(signal) = thread.fatal_signal().filter(|signal| CRASH_SIGNALS.contains(signal)) else { return };
        let Ok(mut registers) = thread.registers() else { return };
        let position = (registers.instruction().0, registers.stack());
        let received = noted.as_ref().filter(|noted| (noted.signal, noted.position) == (signal, position));
        let was_filtered = signal == libc::SIGSYS && may_be_filtered(&registers);
        let access = noted.as_ref().and_then(|noted| noted.access);
        if received.is_none() && !was_filtered && access.is_none() {
            return;
        }
        registers.set_instruction(position.0.back(received.map_or(0, |noted| noted.past_breakpoint)));
        let (frames, is_whole) = self.unwind(thread, &registers, in_program);
        let is_on_stack = |at: Position| frames.iter().any(|frame| frame.positions.contains(&at));
        let fault_address = access.filter(|&(at, _)| at == position || is_on_stack(at)).map(|(_, address)| address.0);
        let is_better = match self.dying.get(&thread.pid) {
            Some(other) => other.crash.fault_address.is_none() && fault_address.is_some(),
            None => received.is_some() || was_filtered || fault_address.is_some(),
        };
        if is_better {
            let crash = Crash { pid: thread.pid, tid: thread.tid, time_ns, signal, fault_address, places: Vec::new() };
            self.dying.insert(thread.pid, Unnamed { crash, frames, is_whole });
        }
    }

    /// Innermost first, and whether they reach the stack's end.
    fn unwind(&mut self, thread: Tracee, registers: &Registers, in_program: InProgram<'_>) -> (Vec<Frame>, bool) {
        let Ok(memory) = Memory::of(thread) else {
            let (address, position) = (registers.instruction().into(), (registers.instruction().0, registers.stack()));
            return (vec![Frame { positions: [position; 2], address, file: None, is_signal: false }], false);
        };
        // A program that crashes once tends to crash again, so the files of the latest crash are kept.
        self.files.forget_unused();
        let (memory, code) = (&Reader::new(&memory, registers.stack(), 0), &mut CodeMap::default());
        let most_frames = if registers.is_64_bit() { MOST_FRAMES } else { 1 };
        let walk = Walk { thread, code, files: &mut self.files, memory, in_program, most_frames, may_guess: false };
        let stack = walk.from(unwind::Frame::innermost(registers.by_dwarf_number()));
        log::debug!("the stack of thread {} ends after {} frames: {:?}", thread.tid, stack.frames.len(), stack.end);
        // Where a program has crashed, a return address of 0 is more likely damage than a fiber's start.
        (stack.frames, stack.end == End::Outermost && registers.is_64_bit())
    }

    /// At a thread's end. It fails if there is a crash and informer cannot start the thread that names it.
    pub fn ended(&mut self, thread: Tracee) -> io::Result<()> {
        self.signalled.remove(&thread.tid);
        let is_settled = self.dying.contains_key(&thread.pid) && self.signalled.values().all(|it| it.pid != thread.pid);
        is_settled.then(|| self.dying.remove(&thread.pid)).flatten().map_or(Ok(()), |dead| self.namer.ask(dead))
    }

    /// The crashes that have got their names since the last call. With `wait`, that is all of them.
    pub fn take_named(&mut self, wait: bool) -> Vec<Crash> {
        self.namer.answers(wait)
    }
}
