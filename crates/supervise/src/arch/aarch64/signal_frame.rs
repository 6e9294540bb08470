//! The kernel's frame for a signal, from `asm/sigcontext.h`.
//!
//! A jump needs a register for its target, so only `rt_sigreturn` can take a thread from informer's code back to the
//! program with every register as it was. It does that from such a frame, which informer writes.

use std::io;

use model::TargetAddress;

use super::registers::Registers;
use super::sets;
use crate::arch::{Extended, SignalFrame};

/// Places in a frame, in words. The kernel reads none before the first of them.
pub(super) const UNREAD_WORDS: usize = 18;
const STACK_FLAGS: usize = 19;
pub(super) const MASK: usize = 21;
/// x0 to x30, sp, pc and pstate.
pub(super) const REGISTERS: usize = 39;
const RECORDS: usize = 74;
/// Records that take more than this must be announced by an `EXTRA` one.
const ROOM_WORDS: usize = 512;

/// Each record starts with one of these, and its size.
const FLOATING: u64 = 0x4650_8001;
const SCALABLE: u64 = 0x5356_4501;
const PERMISSION_OVERLAY: u64 = 0x504f_4530;
const EXTRA: u64 = 0x4558_5401;
const END: [u64; 2] = [0; 2];
/// In the padding before the records of a frame that informer has written.
const OWN: u64 = u64::from_be_bytes(*b"informer");

/// A frame without scalable vectors takes no more.
pub(super) const PLAIN_BYTES: u64 = (8 * RECORDS + sets::FLOATING_BYTES + 2 * size_of_val(&END)) as u64;
/// From sp to the head of the first record.
pub(super) const OVERLAP: u64 = 32;

/// The head of the scalable sets, and of their record.
const HEAD_BYTES: usize = 16;

const fn head(kind: u64, bytes: usize) -> u64 {
    kind | (bytes as u64) << 32
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word))
}

/// The first record is always that of the floating-point registers, and follows sp, pc, pstate and a word of padding.
pub(super) fn find_all(start: TargetAddress, stack: &[u8]) -> impl Iterator<Item = SignalFrame> {
    let skipped = start.0.next_multiple_of(16) - start.0;
    let words = stack.get(skipped as usize..).unwrap_or_default().as_chunks::<8>().0;
    let rows = words.windows(5).enumerate().step_by(2);
    rows.filter(|(_, row)| row[4] == head(FLOATING, sets::FLOATING_BYTES).to_ne_bytes()).map(move |(place, row)| {
        SignalFrame {
            stack: TargetAddress(u64::from_ne_bytes(row[0])),
            instruction: TargetAddress(u64::from_ne_bytes(row[1])),
            saved_at: start + skipped + 8 * (place as u64 + 1),
            is_informer_s: row[3] == OWN.to_ne_bytes(),
        }
    })
}

/// The scalable registers of a thread that is using them. Any system call clears all but their low 128 bits.
#[derive(Clone)]
struct Scalable {
    /// Which of the two sets, and all that ptrace gives of it.
    set: usize,
    bytes: Vec<u8>,
}

impl Scalable {
    fn read(thread: libc::pid_t) -> Option<Self> {
        const HAS_REGISTERS: u8 = 1;
        [sets::STREAMING, sets::SCALABLE].into_iter().find_map(|set| {
            let mut bytes = vec![0; sets::MOST_SCALABLE_BYTES];
            sets::read(thread, set, &mut bytes).ok()?;
            bytes.truncate(u32::from_ne_bytes(bytes.as_chunks().0[0]) as usize);
            (bytes.len() > HEAD_BYTES && bytes[12] & HAS_REGISTERS != 0).then_some(Self { set, bytes })
        })
    }

    fn record(&self) -> Vec<u64> {
        let length = usize::from(u16::from_ne_bytes([self.bytes[8], self.bytes[9]]));
        // 32 vectors, 16 predicates and the first-fault register.
        let size = (HEAD_BYTES + 32 * length + 17 * length / 8).next_multiple_of(16).min(self.bytes.len());
        let start = [head(SCALABLE, size), length as u64 | u64::from(self.set == sets::STREAMING) << 16];
        start.into_iter().chain(words(&self.bytes[HEAD_BYTES..size])).collect()
    }
}

/// What `rt_sigreturn` sets besides the general registers and the mask.
#[derive(Clone)]
pub(crate) struct Vectors {
    floating: [u8; sets::FLOATING_BYTES],
    /// Some kernels set it even if the frame has none.
    permission_overlay: Option<u64>,
    scalable: Option<Scalable>,
}

impl Vectors {
    /// For a thread that has just made a system call.
    pub(super) fn plain(thread: libc::pid_t) -> io::Result<Self> {
        let mut floating = [0; sets::FLOATING_BYTES];
        sets::read(thread, sets::FLOATING, &mut floating)?;
        Ok(Self { floating, permission_overlay: sets::word(thread, sets::PERMISSION_OVERLAY).ok(), scalable: None })
    }

    /// A frame for the address `at`, from which a thread goes on with these registers and this mask.
    pub(super) fn frame(&self, at: TargetAddress, registers: &Registers, mask: u64) -> Vec<u64> {
        let mut frame = vec![0; RECORDS];
        // The kernel refuses these flags in silence, and so leaves the alternate stack as it is.
        frame[STACK_FLAGS] = (libc::SS_ONSTACK | libc::SS_DISABLE) as u64;
        (frame[MASK], frame[RECORDS - 1]) = (mask, OWN);
        frame[REGISTERS..RECORDS - 1].copy_from_slice(&[&registers.x[..], &[registers.pc, registers.pstate]].concat());
        let (vectors, status) = self.floating.split_at(32 * 16);
        frame.push(head(FLOATING, sets::FLOATING_BYTES));
        frame.extend(words(status).take(1).chain(words(vectors)));
        frame.extend(self.permission_overlay.iter().flat_map(|&value| [head(PERMISSION_OVERLAY, 16), value]));
        let scalable = self.scalable.as_ref().map(Scalable::record).unwrap_or_default();
        let rest = scalable.len() + END.len();
        if frame.len() + rest > RECORDS + ROOM_WORDS {
            let rest_at = at.0 + 8 * (frame.len() as u64 + 6);
            frame.extend([head(EXTRA, 32), rest_at, 8 * rest as u64, 0, 0, 0]);
        }
        frame.extend(scalable.into_iter().chain(END));
        frame
    }

    /// A frame takes no more.
    pub(super) fn frame_bytes(&self) -> u64 {
        PLAIN_BYTES + self.scalable.as_ref().map_or(0, |it| it.bytes.len().next_multiple_of(16) as u64 + 48)
    }
}

impl Extended for Vectors {
    fn read(thread: libc::pid_t) -> io::Result<Self> {
        Ok(Self { scalable: Scalable::read(thread), ..Self::plain(thread)? })
    }

    fn restore(&self, thread: libc::pid_t) -> io::Result<()> {
        self.scalable.as_ref().map_or(Ok(()), |scalable| sets::write(thread, scalable.set, &scalable.bytes))
    }
}
