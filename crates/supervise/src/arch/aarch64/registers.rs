//! A stopped thread's general registers, and what can be known of the system call that it stands at.
//!
//! Before it stops a thread for a signal or for informer, the kernel forgets the call's number. If the call is to be
//! made again, the thread is back on its `svc` by then, with its first argument in x0. Otherwise it is just past the
//! `svc`, and the result has taken that argument's place. So the instructions around the thread tell whether it stands
//! at a call, and x8 tells which. They cannot tell a call that is to be made again from one that is yet to be made, nor
//! a call's own return from a handler's return to the same place. `restart::recall` keeps track of the latter.

use std::io;

use model::{InstructionPointer, TargetAddress};

use super::{INSTRUCTION_LENGTH, sets};
use crate::arch::{
    ERESTART_RESTARTBLOCK, ERESTARTNOHAND, ERESTARTSYS, EarlyCall, Machine, Native, RegisterSet, Standing, Stopped,
};

const SVC: u32 = 0xd400_0001;
const SVC_32: u32 = 0xef00_0000;
const SVC_THUMB: u32 = 0xdf00;
const CLOSE_32: u64 = 6;

/// Bits of `pstate`.
const NARROW: u64 = 1 << 4;
const THUMB: u64 = 1 << 5;
/// The kind of indirect branch that has led to the next instruction, which must be a landing pad for it.
pub(super) const BRANCH_TYPE: u64 = 3 << 10;

const STACK: usize = 31;
/// Places in the set of a 32-bit program.
const STACK_32: usize = 13;
const INSTRUCTION_32: usize = 15;
const FLAGS_32: usize = 16;
const FIRST_32: usize = 17;
const WORDS_32: usize = 18;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// At no call.
    Elsewhere,
    /// In a call whose number the kernel still has, as at a system-call stop or an event.
    InKernel(i32),
    /// On the `svc`, as if the call had asked with this result to be made again.
    Rewound(i64),
    /// Just past the `svc`.
    Returning,
    /// There too, but the call must not be taken up.
    Over,
}

#[derive(Clone, Copy)]
pub struct Registers {
    /// x0 to x30, and sp.
    pub(super) x: [u64; 32],
    pub(super) pc: u64,
    pub(super) pstate: u64,
    thread_pointer: u64,
    pub(super) stage: Stage,
    /// The call's first argument. For one that is `Returning` at a signal's stop, it is 0 until `recover_arguments`.
    pub(super) first: u64,
}

fn asks_to_be_repeated(result: i64) -> bool {
    (-ERESTART_RESTARTBLOCK..=-ERESTARTSYS).contains(&result)
}

impl Registers {
    fn is_thumb(&self) -> bool {
        self.pstate & (NARROW | THUMB) == NARROW | THUMB
    }

    fn call_length(&self) -> u64 {
        if self.is_thumb() { INSTRUCTION_LENGTH / 2 } else { INSTRUCTION_LENGTH }
    }

    fn number(&self) -> u64 {
        self.x[if self.is_64_bit() { 8 } else { 7 }]
    }

    fn is_call_at(&self, thread: impl Stopped, address: u64) -> io::Result<bool> {
        let code = (thread.word_at(TargetAddress(address & !7))? >> (8 * (address & 7))) as u32;
        Ok(if self.is_thumb() {
            code & 0xffff == SVC_THUMB
        } else {
            code == if self.is_64_bit() { SVC } else { SVC_32 }
        })
    }

    fn infer_stage<T: Stopped>(&self, thread: T) -> Stage {
        const MOST_CALLS: u64 = 1024;
        if self.number() >= MOST_CALLS {
            return Stage::Elsewhere;
        }
        let is_interrupted = self.result() == -i64::from(libc::EINTR);
        let may_be_cut =
            (is_interrupted || self.result() > 0) && self.is_64_bit() && T::is_fragile(self.number() as i64);
        let is_past = self.is_call_at(thread, self.pc.wrapping_sub(self.call_length()));
        match (is_past, self.is_call_at(thread, self.pc)) {
            // One `svc` may follow another.
            (Ok(true), Ok(true)) if is_interrupted => Stage::Returning,
            // Of the calls that informer looks into, only this one is cut by every handler.
            (_, Ok(true)) if self.number() == linux_raw_sys::general::__NR_io_pgetevents.into() => {
                Stage::Rewound(-ERESTARTNOHAND)
            }
            (_, Ok(true)) => Stage::Rewound(-ERESTARTSYS),
            (Ok(true), _) => Stage::Returning,
            // The process is closed to informer, so only the result and the number speak for a call. A count that is
            // wrongly taken for one's costs no more than a gap.
            (Err(_), Err(_)) if may_be_cut && thread.word_at(self.stack()).is_err() => Stage::Returning,
            _ => Stage::Elsewhere,
        }
    }

    /// As the kernel would leave them on the way out of a stop, at which it makes a cut call again.
    pub(super) fn resumed_call(mut self) -> Self {
        let (Stage::InKernel(_), result) = (self.stage, self.result()) else { return self };
        if result == -ERESTART_RESTARTBLOCK {
            self.x[8] = libc::SYS_restart_syscall as u64;
        }
        self.stage = Stage::Returning;
        self.set_result(result);
        self
    }
}

impl RegisterSet for Registers {
    fn is_64_bit(&self) -> bool {
        self.pstate & NARROW == 0
    }

    fn instruction(&self) -> InstructionPointer<TargetAddress> {
        InstructionPointer(TargetAddress(self.pc))
    }

    fn set_instruction(&mut self, address: TargetAddress) {
        if self.pc != address.0 && self.is_64_bit() {
            self.pstate &= !BRANCH_TYPE;
        }
        self.pc = address.0;
    }

    fn stack(&self) -> TargetAddress {
        TargetAddress(self.x[STACK])
    }

    fn set_stack(&mut self, address: TargetAddress) {
        self.x[STACK] = address.0;
    }

    fn flags(&self) -> u64 {
        self.pstate
    }

    fn thread_pointer(&self) -> TargetAddress {
        TargetAddress(self.thread_pointer)
    }

    fn block(&self) -> TargetAddress {
        TargetAddress(0)
    }

    fn set_block(&mut self, _: TargetAddress) {}

    fn by_dwarf_number(&self) -> [u64; Native::DWARF_REGISTERS] {
        std::array::from_fn(|number| self.x.get(number).copied().unwrap_or(self.pc))
    }

    fn general(&mut self) -> impl Iterator<Item = &mut u64> {
        self.x.iter_mut()
    }

    fn live_at_call(&self, arguments: usize) -> Vec<u64> {
        [&self.x[19..=29], &self.arguments()[..arguments]].concat()
    }

    fn system_call(&self) -> Option<i64> {
        match self.stage {
            _ if !self.is_64_bit() => None,
            Stage::Elsewhere | Stage::Over => None,
            Stage::InKernel(number) => Some(number.into()),
            Stage::Rewound(_) | Stage::Returning => Some(self.number() as i64),
        }
    }

    fn set_system_call(&mut self, number: u64) {
        (self.stage, self.first) = (Stage::InKernel(number as i32), self.x[0]);
    }

    fn forget_system_call(&mut self) {
        self.stage = if matches!(self.stage, Stage::Returning | Stage::Over) { Stage::Over } else { Stage::Elsewhere };
    }

    fn result(&self) -> i64 {
        match self.stage {
            Stage::Rewound(result) => result,
            _ if self.is_64_bit() => self.x[0] as i64,
            _ => (self.x[0] as i32).into(),
        }
    }

    /// It does here what the kernel has done already with the call's own result.
    fn set_result(&mut self, result: i64) {
        if matches!(self.stage, Stage::Rewound(_)) {
            (self.stage, self.pc) = (Stage::Returning, self.pc + self.call_length());
        }
        self.x[0] = result as u64;
        if self.stage == Stage::Returning && asks_to_be_repeated(result) {
            (self.stage, self.pc, self.x[0]) = (Stage::Rewound(result), self.pc - self.call_length(), self.first);
        }
    }

    fn arguments(&self) -> [u64; 6] {
        let first = if self.stage == Stage::Elsewhere { self.x[0] } else { self.first };
        [first, self.x[1], self.x[2], self.x[3], self.x[4], self.x[5]]
    }

    fn set_arguments(&mut self, arguments: [u64; 6]) {
        let skipped = usize::from(matches!(self.stage, Stage::Returning | Stage::Over));
        self.x[skipped..arguments.len()].copy_from_slice(&arguments[skipped..]);
        self.first = arguments[0];
    }
}

impl Standing for Registers {
    fn read(thread: impl Stopped) -> io::Result<Self> {
        let mut bytes = [0; size_of::<libc::user_regs_struct>()];
        let is_narrow = sets::read(thread.id(), sets::GENERAL, &mut bytes)? == 4 * WORDS_32;
        let word = |place: usize| match is_narrow {
            true => u32::from_ne_bytes(bytes.as_chunks().0[place]).into(),
            false => u64::from_ne_bytes(bytes.as_chunks().0[place]),
        };
        let (mut x, mut first) = (std::array::from_fn(word), word(0));
        let (pc, pstate) = if is_narrow { (word(INSTRUCTION_32), word(FLAGS_32)) } else { (word(32), word(33)) };
        if is_narrow {
            (x[STACK], first) = (x[STACK_32], word(FIRST_32));
            x[INSTRUCTION_32..STACK].fill(0);
        }
        let thread_pointer = sets::word(thread.id(), sets::THREAD_POINTER)?;
        let mut registers = Self { x, pc, pstate, thread_pointer, stage: Stage::Elsewhere, first };
        registers.stage = match sets::word(thread.id(), sets::SYSTEM_CALL)? as i32 {
            ..0 => registers.infer_stage(thread),
            number => Stage::InKernel(number),
        };
        match registers.stage {
            Stage::Rewound(_) => registers.first = x[0],
            Stage::Returning if !is_narrow => {
                // A signal's own information must not be touched without need.
                let is_trap = thread.stop_code()? >> 8 == libc::PTRACE_EVENT_STOP;
                registers.first = if is_trap { sets::first_argument(thread).unwrap_or(0) } else { 0 };
            }
            _ => {}
        }
        Ok(registers)
    }

    fn write(&self, thread: impl Stopped) -> io::Result<()> {
        let bytes = if self.is_64_bit() {
            self.x.iter().chain([&self.pc, &self.pstate]).flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>()
        } else {
            let mut words = self.x;
            (words[STACK_32], words[INSTRUCTION_32]) = (self.x[STACK], self.pc);
            (words[FLAGS_32], words[FIRST_32]) = (self.pstate, self.first);
            words[..WORDS_32].iter().flat_map(|&word| (word as u32).to_ne_bytes()).collect()
        };
        let number = if let Stage::InKernel(number) = self.stage { number } else { -1 };
        sets::write(thread.id(), sets::GENERAL, &bytes)?;
        sets::write(thread.id(), sets::SYSTEM_CALL, &number.to_ne_bytes())
    }

    fn recover_arguments(&mut self, thread: impl Stopped) -> io::Result<()> {
        if self.stage == Stage::Returning && self.is_64_bit() && self.first == 0 {
            self.first = sets::first_argument(thread)?;
        }
        Ok(())
    }

    fn recalling(mut self, earlier: &Self) -> Option<Self> {
        // At a system-call stop, the kernel shows the direction in the place of this one.
        let (hidden, unused) = if self.is_64_bit() { (7, 0) } else { (12, 32) };
        let is_same = |place: usize| place == hidden || (self.x[place] ^ earlier.x[place]) << unused == 0;
        let is_unmoved = self.pc == earlier.pc && (0..self.x.len()).all(is_same);
        (self.stage, self.first) = (earlier.stage, earlier.first);
        is_unmoved.then_some(self)
    }

    fn is_on_call(&self) -> bool {
        matches!(self.stage, Stage::Rewound(_))
    }

    fn is_past_call(&self) -> bool {
        matches!(self.stage, Stage::Returning | Stage::Over)
    }

    fn returning_call(&self) -> Option<i64> {
        self.system_call()
    }

    fn is_cut_in_32_bits(&self) -> bool {
        !self.is_64_bit()
            && matches!(self.stage, Stage::Returning | Stage::InKernel(_))
            && self.number() != CLOSE_32
            && self.result() == -i64::from(libc::EINTR)
    }

    fn word_size(&self) -> u64 {
        if self.is_64_bit() { 8 } else { 4 }
    }

    fn is_entering(&self) -> bool {
        self.x[if self.is_64_bit() { 7 } else { 12 }] == 0
    }

    fn is_back_from_handler(&self) -> bool {
        !matches!(self.stage, Stage::InKernel(_))
    }

    fn ended_as(mut self, exit: &Self) -> Self {
        (self.pc, self.x[0], self.x[8], self.stage) = (exit.pc, exit.x[0], exit.x[8], exit.stage);
        self
    }

    fn substitute(mut self, call: EarlyCall, arguments: [u64; 3]) -> Self {
        let (wide, narrow) = match call {
            EarlyCall::Execve => (libc::SYS_execve, 11),
            EarlyCall::Prctl => (libc::SYS_prctl, 172),
        };
        self.x[..arguments.len()].copy_from_slice(&arguments);
        self.set_system_call(if self.is_64_bit() { wide as u64 } else { narrow });
        self
    }

    fn rewound(mut self) -> Self {
        (self.pc, self.stage) = (self.pc - self.call_length(), Stage::Elsewhere);
        self
    }
}
