//! Hides the wake-ups that only tracing causes.
//!
//! Alone, a thread sleeps through a signal that it ignores. Traced, it stops for it, and some system calls then
//! fail with EINTR or return a short count. Such a call is made again with what remains of its time or its data.

use std::io;
use std::time::{Duration, Instant};

use crate::arch::{RED_ZONE, Registers};
use crate::{Memory, TargetAddress, Tracee};

/// Makes the kernel repeat the call unless a handler runs first. From `linux/errno.h`.
const ERESTARTNOHAND: i64 = 514;
const MOST_VECTORS: u64 = 1024;

/// Which arguments of a call say how much is left.
#[derive(Clone, Copy)]
enum Extent {
    Milliseconds(usize),
    Timespec(usize),
    Bytes { pointer: Option<usize>, count: usize },
    Vector,
    Message,
    Whole,
}

/// The calls with a timeout that the kernel does not restart.
pub const TIMED_WAITS: [i64; 6] = [
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
];

fn extent(thread: Tracee, registers: &Registers) -> Option<Extent> {
    let (number, arguments) = (registers.system_call()?, registers.arguments());
    if registers.result() == -i64::from(libc::EINTR) {
        return match number {
            libc::SYS_close => None,
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait if arguments[3] as i32 > 0 => Some(Extent::Milliseconds(3)),
            libc::SYS_rt_sigtimedwait if arguments[2] != 0 => Some(Extent::Timespec(2)),
            libc::SYS_epoll_pwait2 | libc::SYS_semtimedop if arguments[3] != 0 => Some(Extent::Timespec(3)),
            libc::SYS_io_getevents if arguments[4] != 0 => Some(Extent::Timespec(4)),
            _ => Some(Extent::Whole),
        };
    }
    let done = u64::try_from(registers.result()).ok().filter(|&done| done > 0)?;
    let bytes = |pointer, count: usize| (done < arguments[count]).then_some(Extent::Bytes { pointer, count });
    let is_endless = || {
        let file = std::fs::read_link(format!("/proc/{}/fd/{}", thread.tid, arguments[0] as i32));
        file.is_ok_and(|file| ["/dev/zero", "/dev/urandom", "/dev/random"].iter().any(|name| file.as_os_str() == *name))
    };
    match number {
        libc::SYS_write | libc::SYS_sendto => bytes(Some(1), 2),
        libc::SYS_recvfrom if arguments[3] as i32 & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL => {
            bytes(Some(1), 2)
        }
        libc::SYS_read => bytes(Some(1), 2).filter(|_| is_endless()),
        libc::SYS_getrandom => bytes(Some(0), 1),
        libc::SYS_sendfile => bytes(None, 3),
        libc::SYS_writev => Some(Extent::Vector),
        libc::SYS_sendmsg => Some(Extent::Message),
        _ => None,
    }
}

#[derive(Default)]
pub(crate) struct Restart {
    /// The registers as the cut call left them, while its remainder runs.
    cut: Option<Registers>,
    /// When the wait began, for as long as it is only cut by tracing.
    began: Option<Instant>,
    /// The result was EINTR before `pause`.
    is_paused: bool,
}

impl Restart {
    pub fn is_running(&self) -> bool {
        self.cut.is_some()
    }

    pub fn set_began(&mut self, began: Instant) {
        self.began.get_or_insert(began);
    }

    /// Something else has stopped the thread before the remainder ran.
    pub fn withdraw(&mut self, thread: Tracee) {
        if let Some(cut) = self.cut.take() {
            _ = thread.set_registers(&cut);
        }
    }

    /// For a thread that stays in its stop for a while, so that it sees no EINTR if informer dies meanwhile.
    pub fn pause(&mut self, thread: Tracee) -> io::Result<()> {
        let mut cut = thread.registers()?;
        if cut.result() < 0 && extent(thread, &cut).is_some() {
            cut.set_result(-ERESTARTNOHAND);
            thread.set_registers(&cut)?;
            self.is_paused = true;
        }
        Ok(())
    }

    /// At a stop that may have cut a call short. A thread that is being let go cannot be watched to the end of a
    /// remainder, so it begins a wait anew, and finishes a transfer by itself.
    pub fn begin(
        &mut self,
        thread: Tracee,
        is_needless: impl FnOnce() -> bool,
        asleep_since: impl FnOnce() -> Option<Instant>,
        can_watch: bool,
    ) -> io::Result<()> {
        let (mut cut, began) = (thread.registers()?, self.began.take());
        if std::mem::take(&mut self.is_paused) && cut.result() == -ERESTARTNOHAND {
            cut.set_result(-i64::from(libc::EINTR));
        }
        let mut scratch = TargetAddress(cut.stack().0.wrapping_sub(RED_ZONE) & !15);
        let Some(extent) = extent(thread, &cut).filter(|_| is_needless()) else { return Ok(()) };
        let mut remainder = cut;
        remainder.set_result(-ERESTARTNOHAND);
        if !can_watch || matches!(extent, Extent::Whole) {
            return if cut.result() < 0 {
                thread.set_registers(&remainder)
            } else {
                finish(thread, &cut, extent, scratch)
            };
        }
        // Where the start is not known the wait begins anew, once: a timeout may run late, but never early.
        let began = began.or_else(asleep_since).unwrap_or_else(Instant::now);
        let Some(arguments) = remaining(thread, &cut, extent, began.elapsed(), &mut scratch)? else { return Ok(()) };
        remainder.set_arguments(arguments);
        (self.cut, self.began) = (Some(cut), (cut.result() < 0).then_some(began));
        thread.set_registers(&remainder)
    }

    /// At a system-call stop while the remainder runs.
    pub fn advance(&mut self, thread: Tracee, now: &Registers) -> io::Result<()> {
        let Some(mut whole) = self.cut.take_if(|_| !now.is_entering()) else { return Ok(()) };
        if now.result() != -i64::from(libc::EINTR) {
            self.began = None;
        }
        whole.set_result(if whole.result() > 0 { whole.result() + now.result().max(0) } else { now.result() });
        thread.set_registers(&whole)
    }
}

fn finish(thread: Tracee, cut: &Registers, extent: Extent, mut scratch: TargetAddress) -> io::Result<()> {
    let rest = remaining(thread, cut, extent, Duration::ZERO, &mut scratch)?;
    let Some((arguments, number)) = rest.zip(cut.system_call()) else { return Ok(()) };
    let (memory, frame) = (Memory::of(thread)?, cut.finishing());
    let (finisher, stack) = (memory.place_finisher(thread)?, TargetAddress(scratch.0 - size_of_val(&frame) as u64));
    memory.write_words(stack, &frame)?;
    thread.set_registers(&cut.calling(finisher, stack, number, arguments))
}

/// The arguments for the rest of a call, or `None` if nothing remains. Changed structures go below `scratch`.
fn remaining(
    thread: Tracee,
    cut: &Registers,
    extent: Extent,
    elapsed: Duration,
    scratch: &mut TargetAddress,
) -> io::Result<Option<[u64; 6]>> {
    let (mut arguments, done) = (cut.arguments(), cut.result().max(0) as u64);
    let mut place = |memory: &Memory, words: &[u64]| {
        scratch.0 = scratch.0.wrapping_sub(8 * words.len() as u64);
        memory.write_words(*scratch, words).map(|()| scratch.0)
    };
    let words = |memory: &Memory, at: u64, count: u64| -> io::Result<Vec<u64>> {
        (0..count).map(|index| memory.read_word(TargetAddress(at) + 8 * index)).collect()
    };
    match extent {
        Extent::Whole => {}
        Extent::Milliseconds(at) => {
            arguments[at] = u64::from(arguments[at] as u32).saturating_sub(elapsed.as_millis() as u64)
        }
        Extent::Timespec(at) => {
            let memory = Memory::of(thread)?;
            let asked = words(&memory, arguments[at], 2)?;
            let left = Duration::new(asked[0], (asked[1] % 1_000_000_000) as u32).saturating_sub(elapsed);
            arguments[at] = place(&memory, &[left.as_secs(), left.subsec_nanos().into()])?;
        }
        Extent::Bytes { pointer, count } => {
            pointer.into_iter().for_each(|pointer| arguments[pointer] += done);
            arguments[count] -= done;
        }
        Extent::Vector => {
            let memory = Memory::of(thread)?;
            let rest = unsent(words(&memory, arguments[1], 2 * arguments[2].min(MOST_VECTORS))?, done);
            if rest.is_empty() {
                return Ok(None);
            }
            (arguments[1], arguments[2]) = (place(&memory, &rest)?, rest.len() as u64 / 2);
        }
        Extent::Message => {
            let memory = Memory::of(thread)?;
            let header = words(&memory, arguments[1], 4)?;
            let rest = unsent(words(&memory, header[2], 2 * header[3].min(MOST_VECTORS))?, done);
            if rest.is_empty() {
                return Ok(None);
            }
            // The control data went with the first byte.
            let header = [header[0], header[1], place(&memory, &rest)?, rest.len() as u64 / 2, 0, 0, 0];
            arguments[1] = place(&memory, &header)?;
        }
    }
    Ok(Some(arguments))
}

/// An array of `iovec` without its first `done` bytes.
fn unsent(vectors: Vec<u64>, mut done: u64) -> Vec<u64> {
    let mut rest = Vec::new();
    for &[start, length] in vectors.as_chunks().0 {
        let sent = length.min(done);
        done -= sent;
        if sent < length {
            rest.extend([start + sent, length - sent]);
        }
    }
    rest
}
