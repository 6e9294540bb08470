//! The code with which a thread makes the rest of a cut call by itself, so that it needs no tracer to get back.
//!
//! ```text
//!   the program's stack pointer →  bytes that are left alone
//!                                  changed structures: a timespec, an array of iovec
//!                           x19 →  a signal frame with the program's registers. The remainder is noted at its start.
//!                                  room for the frame of a [`Cover`], where the finisher's stack pointer is
//! ```
//!
//! x9 marks the thread as being here. x10 holds the call's result so far, x11 an error that overrides it, and x12 the
//! result for a `ppoll` that times out. A call that may block is made at x6, returns to x7, and goes on at x14.

use std::io;

use model::{Address, TargetAddress};

use super::cover::{self, Cover};
use super::registers::{Registers, Stage};
use super::signal_frame::{self, Vectors};
use super::{INSTRUCTION_LENGTH, bytes_of};
use crate::arch::{ERESTARTSYS, Finish, Finishing, Machine, Native, RegisterSet, Remainder, Standing, Stopped};

#[rustfmt::skip]
pub(super) const FINISHER: [u8; 184] = bytes_of(&[
    0x1000_004e, 0x1400_0018,                           // enter the kernel, for `ppoll`
    0xb7f8_0420,                                        // if it failed, go to the sum
    0xf100_001f, 0xaa0c_03e0, 0x5400_03c0,              // so too if it timed out, with x12 for a result
    0xf100_015f, 0x5400_01cd,                           // go to the call if there is no count yet,
    0xf940_1a6d, 0xaa2d_03ee, 0xf24d_05df, 0x5400_0141, // or if POLLERR and POLLHUP are not both set
    0xd280_0000, 0xb600_02cd,                           // the error is the next call's, so a sender goes to the sum
    0x2a0d_03e0, 0xd28a_8361, 0x9100_c262,              // a receiver asks how much has come
    0xd280_03a8, 0xd400_0001,                           // with FIONREAD
    0xb940_0040, 0x3400_01e0,                           // and goes to the sum if nothing has
    0xa940_0268, 0xa941_0a61, 0xa942_1263,              // the call: load x8, and x0 to x4
    0x1000_016e,                                        // and go on at the sum
    0x1000_0271, 0xaa13_03f0, 0xd503_211f, 0xf900_0291, // to enter: sign the address of `rt_sigreturn`, and store it at x20
    0xaa07_03fe, 0xd65f_00c0,                           // mov x30, x7; ret x6
    0xd400_0001, 0xd65f_03c0,                           // the finisher's own gate: svc; ret
    0xd503_245f, 0xd65f_01c0,                           // the way back: bti c; ret x14
    0xaa00_03ef,                                        // the sum: mov x15, x0
    0xf100_015f, 0xfa4b_c004,                           // with no count in x10 the result stands, as does the error in x11
    0x8aa0_fc0d, 0x8b0a_01ad, 0x9a8d_000d,              // any other error counts as 0, and x10 is added
    0xf900_9e6d,                                        // that is the frame's x0
    0xf940_2a60, 0x9100_027f,                           // the kernel is to note the program's first argument; mov sp, x19
    0xd280_1168, 0xd400_0001,                           // rt_sigreturn
]);
const AFTER_POLL: u64 = 2 * INSTRUCTION_LENGTH;
const LOAD_CALL: u64 = 21 * INSTRUCTION_LENGTH;
const GATE: u64 = 31 * INSTRUCTION_LENGTH;
const AFTER_GATE: u64 = GATE + INSTRUCTION_LENGTH;
const BACK: u64 = 33 * INSTRUCTION_LENGTH;
const SUM: u64 = 35 * INSTRUCTION_LENGTH;
const SIGNAL_RETURN: u64 = 44 * INSTRUCTION_LENGTH;
/// x9 holds this, mixed with the finisher's address.
const MARK: u64 = u64::from_be_bytes(*b"informer");

pub(super) const FRAME_BYTES: u64 = cover::MOST_FRAME_BYTES + signal_frame::PLAIN_BYTES;
/// Places in the frame, after the remainder's number and five of its arguments.
const POLLED: usize = 6;
const POLL_TIME: usize = 7;
const BEGAN: usize = 9;
const PROGRAM_S_FIRST: usize = 10;
const UNUSED: usize = 11;

const _: () = assert!(UNUSED < signal_frame::UNREAD_WORDS);

impl Registers {
    /// The instructions of a cover count as the finisher's own gate.
    fn place_in_finisher(&self) -> Option<u64> {
        let place = |address: u64| address.wrapping_sub(self.x[9] ^ MARK);
        let (gate, branch) = (self.x[6], self.x[7]);
        let has_entered = self.x[30] == branch && matches!(place(self.x[14]), AFTER_POLL | SUM);
        let place = match self.pc {
            at if has_entered && at == gate => GATE,
            at if has_entered && (at == gate.wrapping_add(INSTRUCTION_LENGTH) || at == branch) => AFTER_GATE,
            at => place(at),
        };
        (place < FINISHER.len() as u64 && self.is_64_bit()).then_some(place)
    }

    /// Go's stacks are small and lie side by side, and it takes its signals elsewhere. x28 points at their bounds.
    fn start_of_goroutine_stack(&self, thread: impl Stopped) -> Option<u64> {
        let [start, end] = [0, 8].map(|at| thread.word_at(TargetAddress(self.x[28].wrapping_add(at))).ok());
        let stack = start?..end?;
        (stack.contains(&self.stack().0) && (stack.end - stack.start).is_power_of_two()).then_some(stack.start)
    }
}

impl Finish for Registers {
    fn finishing(
        self,
        thread: impl Stopped,
        finisher: TargetAddress,
        frame_at: TargetAddress,
        rest: &Remainder,
    ) -> io::Result<(Self, Vec<u64>)> {
        // A filter may forbid `rt_sigreturn`, and a guarded control stack makes it fail after anything but a handler.
        if thread.is_filtered()
            || Native::has_shadow_stack(thread.id())
            || self.start_of_goroutine_stack(thread).is_some_and(|start| frame_at.0 < start)
        {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let cover = match rest.must_be_unwindable {
            true => Cover::beside(thread, self.instruction().0)?,
            false => Cover { gate: finisher.0 + GATE, branch: finisher.0 + BACK, frame_bytes: 0, signed_slot: None },
        };
        let frame_at = frame_at + cover::MOST_FRAME_BYTES;
        let (mut returned, poll) = (self, rest.poll.unwrap_or_default());
        returned.set_result(0);
        let mut frame = Vectors::plain(thread.id())?.frame(frame_at, &returned, thread.blocked_signals()?);
        frame.resize(signal_frame::PLAIN_BYTES as usize / 8, 0);
        frame[0] = rest.number as u64;
        frame[1..POLLED].copy_from_slice(&rest.arguments[..5]);
        frame[POLLED] = u64::from(poll.descriptor as u32) | (poll.events as u64) << 32;
        (frame[POLL_TIME], frame[POLL_TIME + 1]) = (poll.milliseconds / 1000, poll.milliseconds % 1000 * 1_000_000);
        (frame[BEGAN], frame[PROGRAM_S_FIRST]) = (rest.began_ns, self.first);

        let mut own = self;
        own.stage = Stage::Elsewhere;
        own.set_arguments(rest.arguments);
        own.set_stack(frame_at.back(cover.frame_bytes));
        (own.x[6], own.x[7], own.x[19]) = (cover.gate, cover.branch, frame_at.0);
        own.x[20] = cover.signed_slot.map_or(frame_at.0 + 8 * UNUSED as u64, |slot| frame_at.0 - slot);
        own.x[cover::LEADING_BACK].fill(finisher.0 + BACK);
        own.set_instruction(finisher + if rest.poll.is_some() { 0 } else { LOAD_CALL });
        (own.x[9], own.x[10], own.x[12]) = (finisher.0 ^ MARK, self.result() as u64, poll.timed_out as u64);
        own.x[11] = rest.overriding_error.map_or(i64::MIN, |error| -i64::from(error)) as u64;
        if rest.poll.is_some() {
            let time = if poll.milliseconds == u64::MAX { 0 } else { frame_at.0 + 8 * POLL_TIME as u64 };
            own.x[..4].copy_from_slice(&[frame_at.0 + 8 * POLLED as u64, 1, time, 0]);
            own.x[8] = libc::SYS_ppoll as u64;
        }
        Ok((own, [vec![finisher.0 + SIGNAL_RETURN; cover::MOST_FRAME_BYTES as usize / 8], frame].concat()))
    }

    fn is_finishing(&self) -> bool {
        self.place_in_finisher().is_some()
    }

    fn unfinished(self, thread: impl Stopped) -> io::Result<(Self, Finishing)> {
        let frame = |place: usize| thread.word_at(TargetAddress(self.x[19].wrapping_add(8 * place as u64)));
        let (earlier_result, next) = (self.x[10] as i64, self.x[14].wrapping_sub(self.x[9] ^ MARK));
        let place = self.place_in_finisher().unwrap_or(0);
        let result = match if (AFTER_GATE..SUM).contains(&place) { next } else { place } {
            AFTER_POLL if self.x[0] == 0 => Some(self.x[12] as i64),
            // A thread starts before the call, so it has been in it, and the kernel has put it back.
            GATE if next == SUM && earlier_result == -ERESTARTSYS => Some(earlier_result),
            ..SUM => None,
            SUM => Some(self.x[0] as i64),
            _ => Some(self.x[15] as i64),
        };
        let mut program = self;
        for place in 1..program.x.len() {
            program.x[place] = frame(signal_frame::REGISTERS + place)?;
        }
        (program.pc, program.pstate) = (frame(signal_frame::REGISTERS + 32)?, frame(signal_frame::REGISTERS + 33)?);
        (program.stage, program.first) = (Stage::Returning, frame(PROGRAM_S_FIRST)?);
        program.set_result(match result {
            None => earlier_result,
            Some(result) if earlier_result <= 0 || result == self.x[11] as i64 => result,
            Some(result) => earlier_result + result.max(0),
        });
        let frame_at = TargetAddress(self.x[19]).back(cover::MOST_FRAME_BYTES);
        Ok((program, Finishing { frame_at, began_ns: frame(BEGAN)?, result, earlier_result }))
    }

    fn equals_but_for_block(self, other: Self) -> bool {
        self.by_dwarf_number() == other.by_dwarf_number() && self.returning_call() == other.returning_call()
    }
}
