//! The code with which a thread makes the rest of a cut call by itself, so that it needs no tracer to get back.
//!
//! ```text
//!   the program's stack pointer →  bytes that are left alone
//!                                  changed structures: a timespec, an array of iovec
//!   the finisher's stack pointer → a signal frame with the program's registers. The remainder is noted at its start.
//! ```
//!
//! x9 marks the thread as being here. x10 holds the call's result so far, x11 an error that overrides it, and x12 the
//! result for a `ppoll` that times out.

use std::io;

use model::TargetAddress;

use super::registers::{Registers, Stage};
use super::signal_frame::{self, Vectors};
use super::{INSTRUCTION_LENGTH, bytes_of};
use crate::arch::{ERESTARTSYS, Finish, Finishing, Machine, Native, RegisterSet, Remainder, Standing, Stopped};

#[rustfmt::skip]
pub(super) const FINISHER: [u8; 136] = bytes_of(&[
    0xd400_0001,                                        // svc, which is `ppoll`
    0xb7f8_02e0,                                        // if it failed, go to the sum
    0xf100_001f, 0xaa0c_03e0, 0x5400_0280,              // so too if it timed out, with x12 for a result
    0xf100_015f, 0x5400_01cd,                           // go to the call if there is no count yet,
    0xf940_1bed, 0xaa2d_03ee, 0xf24d_05df, 0x5400_0141, // or if POLLERR and POLLHUP are not both set
    0xd280_0000, 0xb600_018d,                           // the error is the next call's, so a sender goes to the sum
    0x2a0d_03e0, 0xd28a_8361, 0x9100_c3e2,              // a receiver asks how much has come
    0xd280_03a8, 0xd400_0001,                           // with FIONREAD
    0xb940_0040, 0x3400_00a0,                           // and goes to the sum if nothing has
    0xa940_03e8, 0xa941_0be1, 0xa942_13e3,              // the call: load x8, and x0 to x4
    0xd400_0001,                                        // svc
    0xaa00_03ef,                                        // the sum: mov x15, x0
    0xf100_015f, 0xfa4b_c004,                           // with no count in x10 the result stands, as does the error in x11
    0x8aa0_fc0d, 0x8b0a_01ad, 0x9a8d_000d,              // any other error counts as 0, and x10 is added
    0xf900_9fed,                                        // that is the frame's x0
    0xf940_2be0,                                        // the kernel is to note the program's first argument
    0xd280_1168, 0xd400_0001,                           // rt_sigreturn
]);
const AFTER_POLL: u64 = INSTRUCTION_LENGTH;
const LOAD_CALL: u64 = 20 * INSTRUCTION_LENGTH;
const CALL: u64 = 23 * INSTRUCTION_LENGTH;
const AFTER_CALL: u64 = 24 * INSTRUCTION_LENGTH;
/// x9 holds this, mixed with the finisher's address.
const MARK: u64 = u64::from_be_bytes(*b"informer");

pub(super) const FRAME_BYTES: u64 = signal_frame::PLAIN_BYTES;
/// Places in the frame, after the remainder's number and five of its arguments.
const POLLED: usize = 6;
const POLL_TIME: usize = 7;
const BEGAN: usize = 9;
const PROGRAM_S_FIRST: usize = 10;

const _: () = assert!(PROGRAM_S_FIRST < signal_frame::UNREAD_WORDS);

impl Registers {
    fn place_in_finisher(&self) -> Option<u64> {
        Some(self.pc.wrapping_sub(self.x[9] ^ MARK)).filter(|&place| place < FINISHER.len() as u64 && self.is_64_bit())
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
        let (mut returned, poll) = (self, rest.poll.unwrap_or_default());
        returned.set_result(0);
        let mut frame = Vectors::plain(thread.id())?.frame(frame_at, &returned, thread.blocked_signals()?);
        frame.resize(FRAME_BYTES as usize / 8, 0);
        frame[0] = rest.number as u64;
        frame[1..POLLED].copy_from_slice(&rest.arguments[..5]);
        frame[POLLED] = u64::from(poll.descriptor as u32) | (poll.events as u64) << 32;
        (frame[POLL_TIME], frame[POLL_TIME + 1]) = (poll.milliseconds / 1000, poll.milliseconds % 1000 * 1_000_000);
        (frame[BEGAN], frame[PROGRAM_S_FIRST]) = (rest.began_ns, self.first);

        let mut own = self;
        own.stage = Stage::Elsewhere;
        own.set_arguments(rest.arguments);
        own.set_stack(frame_at);
        own.set_instruction(finisher + if rest.poll.is_some() { 0 } else { LOAD_CALL });
        (own.x[9], own.x[10], own.x[12]) = (finisher.0 ^ MARK, self.result() as u64, poll.timed_out as u64);
        own.x[11] = rest.overriding_error.map_or(i64::MIN, |error| -i64::from(error)) as u64;
        if rest.poll.is_some() {
            let time = if poll.milliseconds == u64::MAX { 0 } else { frame_at.0 + 8 * POLL_TIME as u64 };
            own.x[..4].copy_from_slice(&[frame_at.0 + 8 * POLLED as u64, 1, time, 0]);
            own.x[8] = libc::SYS_ppoll as u64;
        }
        Ok((own, frame))
    }

    fn is_finishing(&self) -> bool {
        self.place_in_finisher().is_some()
    }

    fn unfinished(self, frame: impl Fn(usize) -> io::Result<u64>) -> io::Result<(Self, Finishing)> {
        let earlier_result = self.x[10] as i64;
        let result = match self.place_in_finisher().unwrap_or(0) {
            AFTER_POLL if self.x[0] == 0 => Some(self.x[12] as i64),
            // A thread starts before the call, so it has been in it, and the kernel has put it back.
            CALL if earlier_result == -ERESTARTSYS => Some(earlier_result),
            ..=CALL => None,
            AFTER_CALL => Some(self.x[0] as i64),
            _ => Some(self.x[15] as i64),
        };
        let mut program = self;
        // The finisher changes no others.
        for place in (1..=5).chain(8..=15).chain([31]) {
            program.x[place] = frame(signal_frame::REGISTERS + place)?;
        }
        (program.pc, program.pstate) = (frame(signal_frame::REGISTERS + 32)?, frame(signal_frame::REGISTERS + 33)?);
        (program.stage, program.first) = (Stage::Returning, frame(PROGRAM_S_FIRST)?);
        program.set_result(match result {
            None => earlier_result,
            Some(result) if earlier_result <= 0 || result == self.x[11] as i64 => result,
            Some(result) => earlier_result + result.max(0),
        });
        Ok((program, Finishing { frame_at: self.stack(), began_ns: frame(BEGAN)?, result, earlier_result }))
    }

    fn equals_but_for_block(self, other: Self) -> bool {
        self.by_dwarf_number() == other.by_dwarf_number() && self.returning_call() == other.returning_call()
    }
}
