//! The code through which a thread makes a call for informer, and by which it gets back alone if informer dies.
//!
//! ```text
//!   the program's stack pointer →  bytes that are left alone
//!                                  a signal frame with all of the thread's state
//!                                  a frame for `rt_sigreturn`
//!                                  two frames that finish a timed sleep, or do nothing
//!                  frames_start →  frames that close descriptors may follow below
//! ```
//!
//! A frame has the six arguments and the number of a call, and the place in the trampoline at which to make it.

use model::TargetAddress;

use super::registers::{Registers, Stage};
use super::signal_frame::{self, Vectors};
use super::{INSTRUCTION_LENGTH, LEFT_ALONE, bytes_of};
use crate::arch::{Cleanup, Divert, RegisterSet, Standing};

#[rustfmt::skip]
pub(super) const TRAMPOLINE: [u8; 56] = bytes_of(&[
    0xd400_0001, 0xb940_00a0, 0x1400_0005, // svc; ldr w0, [x5]; go on to close that
    0xd400_0001, 0xf900_bfe0, 0x1400_0004, // svc; make the result the signal frame's x0; go to the next frame
    0xd400_0001, 0xd280_0728,              // svc; mov x8, SYS_close
    0xd400_0001,                           // svc
    0xa941_0fe2, 0xa942_17e4, 0xa943_43e8, // the next frame: load x2 to x5, x8 and x16
    0xa8c4_07e0, 0xd65f_0200,              // pop x0 and x1; ret x16, which needs no landing pad
]);
const KEEPING_RESULT: u64 = 12;

pub(super) const FRAME_BYTES: u64 = 64;
const OWN_FRAMES: u64 = 3;

const _: () = assert!(FRAME_BYTES + 8 * signal_frame::REGISTERS as u64 == 376, "the trampoline stores a result there");

fn entry(trampoline: TargetAddress, cleanup: Cleanup) -> TargetAddress {
    trampoline
        + match cleanup {
            Cleanup::CloseStored => 0,
            Cleanup::CloseResult => 24,
            Cleanup::Nothing => 32,
        }
}

fn frame(entry: TargetAddress, number: i64, [a, b, c, d, e, f]: [u64; 6]) -> [u64; FRAME_BYTES as usize / 8] {
    [a, b, c, d, e, f, number as u64, entry.0]
}

impl Divert for Registers {
    type Extended = Vectors;

    fn resumed(self) -> Self {
        self.resumed_call()
    }

    fn frames_start(&self, vectors: &Vectors) -> TargetAddress {
        TargetAddress(self.stack().0.wrapping_sub(LEFT_ALONE + vectors.frame_bytes() + OWN_FRAMES * FRAME_BYTES) & !15)
    }

    fn frames(&self, vectors: &Vectors, trampoline: TargetAddress, mask: u64) -> Vec<u64> {
        let (at, mut resumed) = (self.frames_start(vectors) + OWN_FRAMES * FRAME_BYTES, self.resumed());
        let mut frames = [libc::SYS_getpid, libc::SYS_getpid, libc::SYS_rt_sigreturn]
            .map(|number| frame(entry(trampoline, Cleanup::Nothing), number, [0; 6]));
        // `rt_sigreturn` makes the kernel forget what is left of a sleep, so that comes first.
        if resumed.is_on_call() && resumed.system_call() == Some(libc::SYS_restart_syscall) {
            let unblock = [libc::SIG_SETMASK as u64, at.0 + 8 * signal_frame::MASK as u64, 0, 8, 0, 0];
            frames[0] = frame(entry(trampoline, Cleanup::Nothing), libc::SYS_rt_sigprocmask, unblock);
            frames[1] = frame(trampoline + KEEPING_RESULT, libc::SYS_restart_syscall, [0; 6]);
            (resumed.pc, resumed.x[8]) = (resumed.pc + INSTRUCTION_LENGTH, self.x[8]);
        }
        [frames.as_flattened(), &vectors.frame(at, &resumed, mask)].concat()
    }

    fn closing_frame(&self, trampoline: TargetAddress, stored: TargetAddress) -> Vec<u64> {
        frame(entry(trampoline, Cleanup::CloseStored), libc::SYS_close, [u64::MAX, 0, 0, 0, 0, stored.0]).into()
    }

    fn divert(mut self, trampoline: TargetAddress, cleanup: Cleanup, number: i64, arguments: [u64; 6]) -> Self {
        self.set_instruction(entry(trampoline, cleanup));
        (self.stage, self.x[8]) = (Stage::Elsewhere, number as u64);
        self.set_arguments(arguments);
        self
    }
}
