//! The code with which a thread makes the rest of a cut call by itself, so that it needs no tracer to get back.
//!
//! ```text
//!   the program's stack pointer →  the red zone
//!                                  changed structures: a timespec, an array of iovec
//!   the finisher's stack pointer → the frame: the program's registers, and when its wait began
//! ```
//!
//! r14 holds the call's result so far, r13 an error that overrides it, and r15 marks the thread as being here.

use std::io;

use model::TargetAddress;

use super::{Registers, SYSTEM_CALL_LENGTH};
use crate::arch::{ERESTARTNOHAND, Finish, Finishing, RegisterSet, Remainder, Stopped};

#[rustfmt::skip]
pub(super) const FINISHER: [u8; 116] = [
    0x0f, 0x05,                                     // syscall, which is `poll`
    0x48, 0x85, 0xc0, 0x78, 0x46,                   // if it failed, go to the sum
    0x48, 0x8b, 0x44, 0x24, 0x60, 0x74, 0x3f,       // so too if it timed out, with the frame's result for that
    0x4d, 0x85, 0xf6, 0x7e, 0x24,                   // go to the call if there is no count yet,
    0x8a, 0x47, 0x06, 0xf6, 0xd0, 0xa8, 0x18,       // or if POLLERR and POLLHUP
    0x75, 0x1b,                                     // are not both set
    0x31, 0xc0, 0xf6, 0x47, 0x04, 0x01, 0x74, 0x29, // the error is the next call's, so a sender goes to the sum
    0x48, 0x89, 0xfa, 0x8b, 0x3a,                   // a receiver asks how much has come
    0xbe, 0x1b, 0x54, 0x00, 0x00, 0xb0, 0x10,       // with FIONREAD
    0x0f, 0x05, 0x83, 0x3a, 0x00, 0x74, 0x16,       // and goes to the sum if nothing has
    0x48, 0x8b, 0x44, 0x24, 0x58,                   // load the call's number
    0x48, 0x8b, 0x7c, 0x24, 0x68,                   // and rdi,
    0x48, 0x8b, 0x74, 0x24, 0x70,                   // rsi
    0x48, 0x8b, 0x54, 0x24, 0x78,                   // and rdx
    0x0f, 0x05,                                     // syscall
    0x4d, 0x85, 0xf6, 0x7e, 0x0f,                   // the sum: with no count in r14, the result stands
    0x4c, 0x39, 0xe8, 0x74, 0x0a,                   // as does the error in r13
    0x48, 0x85, 0xc0, 0x79, 0x02, 0x31, 0xc0,       // any other counts as 0
    0x4c, 0x01, 0xf0,                               // add rax, r14
    0x41, 0x5f, 0x41, 0x5e, 0x41, 0x5d,             // pop r15, r14, r13
    0x5f, 0x5e, 0x5a, 0x41, 0x5a, 0x41, 0x58,       // pop rdi, rsi, rdx, r10, r8
    0x41, 0x59, 0x59, 0x5c, 0xff, 0xe1,             // pop r9, rcx, rsp; jmp rcx
];
const AFTER_POLL: u64 = 0x02;
const AFTER_CALL: u64 = 0x4d;
const FIRST_POP: u8 = 0x61;
const POP_LENGTHS: [u8; 11] = [2, 2, 2, 1, 1, 1, 2, 2, 2, 1, 1];
const BEFORE_POLL: u64 = AFTER_POLL - SYSTEM_CALL_LENGTH;
const BEFORE_CALL: u64 = AFTER_CALL - SYSTEM_CALL_LENGTH;
/// r15 holds this, mixed with the finisher's address.
const MARK: u64 = u64::from_be_bytes(*b"informer");

pub(super) const FRAME_WORDS: usize = 19;
const TIMED_OUT: usize = 12;
const POLLED: usize = 16;
const BEGAN: usize = 17;
const PROGRAM_S_CALL: usize = 18;

pub(super) fn unwind_entries(distance: i32) -> Vec<u8> {
    const ADVANCE: u8 = 0x40;
    const SAVED_AT: u8 = 0x80;
    const ADVANCE_BY_BYTE: u8 = 0x02;
    const IN_REGISTER: u8 = 0x09;
    const FRAME_FROM: u8 = 0x0c;
    const FRAME_OFFSET: u8 = 0x0e;
    let (rcx, rsp, rip, mut size) = (2, 7, 16, 8 * POP_LENGTHS.len() as u8);
    // Version 1, "zR", factors of 1 and -8, the return address's column, and addresses as signed 32-bit distances.
    let common = [0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, rip, 1, 0x1b, FRAME_FROM, rsp, size];
    let mut own = [common.len() as i32 + 8, distance - (common.len() as i32 + 12), FINISHER.len() as i32]
        .map(i32::to_le_bytes)
        .concat();
    own.push(0);
    for (register, words_below) in [(15, 11), (14, 10), (13, 9), (rip, 2), (rsp, 1)] {
        own.extend([SAVED_AT | register, words_below]);
    }
    own.extend([ADVANCE_BY_BYTE, FIRST_POP]);
    for length in POP_LENGTHS {
        size -= 8;
        own.extend([ADVANCE | length, FRAME_OFFSET, size]);
    }
    for (register, holder) in [(15, 15), (14, 14), (13, 13), (rip, rcx), (rsp, rsp)] {
        own.extend([IN_REGISTER, register, holder]);
    }
    own.resize(own.len().next_multiple_of(4), 0);
    [&common[..], &own, &[]].iter().flat_map(|entry| [&(entry.len() as u32).to_le_bytes(), *entry].concat()).collect()
}

impl Registers {
    /// The place in the finisher, if it is at one of the calls. Anywhere else the thread is about to be at one, or to
    /// leave, and is left to itself.
    fn place_in_finisher(&self) -> Option<u64> {
        let place = self.0.rip.wrapping_sub(self.0.r15 ^ MARK);
        let is_at_call = matches!(place, BEFORE_POLL | BEFORE_CALL)
            || (matches!(place, AFTER_POLL | AFTER_CALL) && self.system_call().is_some());
        is_at_call.then_some(place)
    }
}

impl Finish for Registers {
    fn finishing(
        self,
        _: impl Stopped,
        finisher: TargetAddress,
        frame_at: TargetAddress,
        rest: &Remainder,
    ) -> io::Result<(Self, Vec<u64>)> {
        if rest.must_be_unwindable {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let libc::user_regs_struct { r15, r14, r13, rdi, rsi, rdx, r10, r8, r9, rip, rsp, orig_rax, .. } = self.0;
        let (poll, [first, second, third, ..]) = (rest.poll.unwrap_or_default(), rest.arguments);
        let (timed_out, polled) =
            (poll.timed_out as u64, u64::from(poll.descriptor as u32) | (poll.events as u64) << 32);
        #[rustfmt::skip]
        let frame: [u64; FRAME_WORDS] = [
            r15, r14, r13, rdi, rsi, rdx, r10, r8, r9, rip, rsp,
            rest.number as u64, timed_out, first, second, third, polled, rest.began_ns, orig_rax,
        ];
        let mut own = self;
        own.set_arguments(rest.arguments);
        (own.0.r15, own.0.r14) = (finisher.0 ^ MARK, self.0.rax);
        own.0.r13 = rest.overriding_error.map_or(i64::MIN, |error| -i64::from(error)) as u64;
        (own.0.rsp, own.0.rip, own.0.orig_rax) = (frame_at.0, finisher.0 + AFTER_CALL, rest.number as u64);
        if rest.poll.is_some() {
            (own.0.rip, own.0.orig_rax) = (finisher.0 + AFTER_POLL, libc::SYS_poll as u64);
            (own.0.rdi, own.0.rsi, own.0.rdx) = (frame_at.0 + 8 * POLLED as u64, 1, poll.milliseconds);
        }
        // So a handler that runs first cuts the remainder, as it would have cut the call.
        own.set_result(-ERESTARTNOHAND);
        Ok((own, frame.into()))
    }

    fn is_finishing(&self) -> bool {
        self.place_in_finisher().is_some()
    }

    fn unfinished(self, thread: impl Stopped) -> io::Result<(Self, Finishing)> {
        let mut frame = [0; FRAME_WORDS];
        for (place, word) in frame.iter_mut().enumerate() {
            *word = thread.word_at(self.stack() + 8 * place as u64)?;
        }
        let earlier_result = self.0.r14 as i64;
        let result = match (self.place_in_finisher(), self.result()) {
            (Some(AFTER_POLL), 0) => Some(frame[TIMED_OUT] as i64),
            (Some(AFTER_CALL), result) if result != -ERESTARTNOHAND => Some(result),
            _ => None,
        };
        let mut program = self;
        let it = &mut program.0;
        [it.r15, it.r14, it.r13, it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9, it.rip, it.rsp, ..] = frame;
        (it.rcx, it.orig_rax) = (it.rip, frame[PROGRAM_S_CALL]);
        program.set_result(match result {
            None => earlier_result,
            Some(result) if earlier_result <= 0 || result == self.0.r13 as i64 => result,
            Some(result) => earlier_result + result.max(0),
        });
        Ok((program, Finishing { frame_at: self.stack(), began_ns: frame[BEGAN], result, earlier_result }))
    }

    fn equals_but_for_block(self, other: Self) -> bool {
        self.by_dwarf_number() == other.by_dwarf_number() && self.0.orig_rax == other.0.orig_rax
    }
}
