//! Says what remains of each call that a wake-up can cut, and that the kernel does not take up again by itself.
//!
//! | Calls | Cut, they return | What remains |
//! |---|---|---|
//! | `epoll_wait` and its kin, `sigtimedwait`, `semtimedop` | EINTR | The time, in an argument |
//! | `io_getevents`, `io_pgetevents` | EINTR, or too few events | The time and the events |
//! | `io_uring_enter` | EINTR, or its count of submissions as if all were well | The wait and its time |
//! | Any call on a socket with `SO_RCVTIMEO` or `SO_SNDTIMEO` | EINTR | The time, which is the socket's |
//! | `write`, `send` and their kin, on all but a disk | A short count | The data |
//! | `sendfile`, `splice`, `copy_file_range`, into all but a pipe | A short count | The data |
//! | `recv` and its kin, under `MSG_WAITALL` or `SO_RCVLOWAT` | A short count | The data up to that mark |
//! | `recvmmsg`, `sendmmsg` | Too few messages | The messages |
//! | `read` of a terminal under `VMIN` or `VTIME` | A short count, or it starts anew | The data and the time |
//! | `getrandom`, `getdents`, `read` of `/dev/zero` and its kin | A short count | The data |
//! | Any other but `close` | EINTR | All of it |
//!
//! A short count may also be the call's own, so each remainder must return at once if the call had truly ended.

use std::io;
use std::ops::Range;
use std::time::Duration;

use linux_raw_sys::general::{__NR_io_pgetevents, UIO_MAXIOV};
use linux_raw_sys::io_uring::{
    IORING_ENTER_ABS_TIMER, IORING_ENTER_EXT_ARG, IORING_ENTER_EXT_ARG_REG, IORING_ENTER_GETEVENTS,
    IORING_ENTER_REGISTERED_RING, IORING_ENTER_SQ_WAIT,
};
use model::TargetAddress;

use super::descriptor::{Descriptor, Kind};
use crate::arch::{ERESTARTNOHAND, ERESTARTSYS, Kernel, Native, RegisterSet, Registers};
use crate::{Memory, Tracee, page_size};

const SYS_IO_PGETEVENTS: i64 = __NR_io_pgetevents as i64;
const MOST_VECTORS: u64 = UIO_MAXIOV as u64;
/// They go on the thread's stack, which may be a coroutine's small one.
const MOST_COPIED_VECTORS: usize = 16;
const FEW_WORDS: u64 = 32;
const IO_EVENT_SIZE: u64 = 32;

/// `MAX_RW_COUNT`: no call moves more.
fn most_bytes() -> u64 {
    i32::MAX as u64 & !(page_size() - 1)
}

/// The calls with a timeout among their arguments that the kernel does not count down across a stop.
pub const TIMED_WAITS: [i64; 8] = [
    Native::EPOLL_WAIT,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
    SYS_IO_PGETEVENTS,
    libc::SYS_io_uring_enter,
];

/// Whether a wake-up can show in the result of this call.
pub(crate) fn is_fragile(number: i64) -> bool {
    TIMED_WAITS.contains(&number) || transfer(number).is_some() || number == libc::SYS_semop
}

/// How a call names its data.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Data {
    /// `accept` and `connect`.
    None,
    Buffer,
    Vectors,
    Message,
    Messages,
    /// It goes from one descriptor to another, and its count is this argument.
    Between(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    /// The argument with the descriptor that it waits for.
    pub descriptor: usize,
    is_sending: bool,
    data: Data,
    /// The argument with the `MSG_` flags.
    flags: Option<usize>,
}

pub(crate) fn transfer(number: i64) -> Option<Transfer> {
    let (descriptor, is_sending, data, flags) = match number {
        libc::SYS_read | libc::SYS_pread64 => (0, false, Data::Buffer, None),
        libc::SYS_readv | libc::SYS_preadv | libc::SYS_preadv2 => (0, false, Data::Vectors, None),
        libc::SYS_recvfrom => (0, false, Data::Buffer, Some(3)),
        libc::SYS_recvmsg => (0, false, Data::Message, Some(2)),
        libc::SYS_recvmmsg => (0, false, Data::Messages, Some(3)),
        libc::SYS_accept | libc::SYS_accept4 => (0, false, Data::None, None),
        libc::SYS_write => (0, true, Data::Buffer, None),
        libc::SYS_writev | libc::SYS_pwritev2 => (0, true, Data::Vectors, None),
        libc::SYS_sendto => (0, true, Data::Buffer, Some(3)),
        libc::SYS_sendmsg => (0, true, Data::Message, Some(2)),
        libc::SYS_sendmmsg => (0, true, Data::Messages, Some(3)),
        libc::SYS_connect => (0, true, Data::None, None),
        libc::SYS_sendfile => (0, true, Data::Between(3), None),
        libc::SYS_splice | libc::SYS_copy_file_range => (2, true, Data::Between(4), None),
        _ => return None,
    };
    Some(Transfer { descriptor, is_sending, data, flags })
}

#[derive(Clone, Copy)]
pub(super) enum Timeout {
    Milliseconds {
        argument: usize,
        length: Duration,
    },
    Timespec {
        argument: usize,
        length: Duration,
    },
    /// An `io_uring_getevents_arg`, and the relative timeout that it points to.
    Ring {
        words: [u64; 3],
        length: Option<Duration>,
    },
    /// One that the kernel takes from the descriptor at each call, so that no argument can shorten it.
    Descriptor {
        number: i32,
        events: i16,
        length: Duration,
        result: i64,
        renews_with_progress: bool,
        polling: Polling,
    },
    Unknown,
}

/// How well a `poll` before the call stands in for a descriptor's timeout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Polling {
    Exact,
    /// The call may wait again after it, for its whole time.
    FirstWait,
    /// A handler cuts it, where the call would be made again.
    WithoutHandlers,
    Useless,
}

pub(super) enum Vectors {
    Copied(Vec<u64>),
    /// The end of the program's own array.
    Own {
        at: u64,
        count: u64,
    },
}

pub(super) struct Rest {
    pub number: i64,
    pub arguments: [u64; 6],
    /// For the second and third arguments, or for a message with this name and its length.
    pub vectors: Option<(Vectors, Option<[u64; 2]>)>,
    /// A socket and the events to wait for first. Alone the count comes before a reset, which is told only once.
    pub guarded: Option<(i32, i16)>,
    pub timeout: Option<Timeout>,
    pub overriding_error: Option<i32>,
    /// An io_uring whose wait a timeout's completion ends, even with too few others.
    pub ring: Option<Descriptor>,
}

pub(super) enum Verdict {
    Ended,
    Remains(Rest),
    /// It is made again as it was.
    Again,
    /// It may have been cut, and cannot be taken up.
    Lost,
}

/// A call as it returns.
pub(super) struct Call {
    pub thread: Tracee,
    pub number: i64,
    pub registers: Registers,
}

pub(super) fn is_interrupted(result: i64) -> bool {
    result == -i64::from(libc::EINTR) || result == -ERESTARTNOHAND
}

impl Call {
    /// From the registers alone, which settles most stops.
    pub fn may_be_cut(&self) -> bool {
        let (number, result) = (self.number, self.registers.result());
        let is_counting = matches!(number, libc::SYS_getrandom | Native::GETDENTS | libc::SYS_getdents64);
        match transfer(number) {
            _ if result == -i64::from(libc::EINTR) => number != libc::SYS_close,
            Some(call) if result == -ERESTARTSYS => !call.is_sending && call.flags.is_none(),
            Some(_) => result > 0 || result == -ERESTARTNOHAND,
            None if result == -ERESTARTNOHAND => TIMED_WAITS.contains(&number),
            None if number == libc::SYS_io_uring_enter => result >= 0,
            None => result > 0 && (is_counting || matches!(number, libc::SYS_io_getevents | SYS_IO_PGETEVENTS)),
        }
    }

    pub fn verdict(&self) -> io::Result<Verdict> {
        let (arguments, done) = (self.registers.arguments(), self.done());
        let mut rest = Rest {
            number: self.number,
            arguments,
            vectors: None,
            guarded: None,
            timeout: None,
            overriding_error: None,
            ring: None,
        };
        let remains = match self.number {
            Native::EPOLL_WAIT | libc::SYS_epoll_pwait => {
                let length = u64::try_from(arguments[3] as i32).ok().map(Duration::from_millis);
                rest.timeout = length.map(|length| Timeout::Milliseconds { argument: 3, length });
                true
            }
            libc::SYS_rt_sigtimedwait => self.take_timespec(&mut rest, 2),
            libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => self.take_timespec(&mut rest, 3),
            libc::SYS_io_getevents | SYS_IO_PGETEVENTS => {
                let least = arguments[1];
                rest.skip(Some((3, IO_EVENT_SIZE)), 2, arguments[2], done);
                rest.skip(None, 1, least, done) && self.take_timespec(&mut rest, 4)
            }
            libc::SYS_io_uring_enter => self.ring_wait(&mut rest),
            libc::SYS_getrandom => rest.skip(Some((0, 1)), 1, arguments[1].min(most_bytes()), done),
            Native::GETDENTS | libc::SYS_getdents64 => rest.skip(Some((1, 1)), 2, u64::from(arguments[2] as u32), done),
            number => match transfer(number) {
                Some(call) => return self.rest_of_transfer(call, rest),
                None => true,
            },
        };
        Ok(if remains { Verdict::Remains(rest) } else { Verdict::Ended })
    }

    fn done(&self) -> u64 {
        self.registers.result().max(0) as u64
    }

    fn words(&self, at: u64, count: u64) -> io::Result<Vec<u64>> {
        // Word by word, a long array could keep the thread stopped until its next signal.
        let mut bytes = vec![0; 8 * count as usize];
        if count > FEW_WORDS && Memory::of(self.thread).and_then(|it| it.read(TargetAddress(at), &mut bytes)).is_ok() {
            return Ok(bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect());
        }
        (0..count).map(|place| self.thread.peek(TargetAddress(at) + 8 * place)).collect()
    }

    fn timespec(&self, at: u64) -> io::Result<Duration> {
        let words = self.words(at, 2)?;
        Ok(Duration::from_secs(words[0]).saturating_add(Duration::from_nanos(words[1])))
    }

    fn take_timespec(&self, rest: &mut Rest, argument: usize) -> bool {
        let at = rest.arguments[argument];
        let read = || self.timespec(at).map_or(Timeout::Unknown, |length| Timeout::Timespec { argument, length });
        rest.timeout = (at != 0).then(read);
        true
    }

    fn ring_wait(&self, rest: &mut Rest) -> bool {
        let [ring, to_submit, least, flags, argument, _] = rest.arguments;
        let (to_submit, least, flags) = (u64::from(to_submit as u32), least as u32, flags as u32);
        let has_waited = (flags & IORING_ENTER_GETEVENTS != 0 && least > 0) || flags & IORING_ENTER_SQ_WAIT != 0;
        // It does not wait if it could not submit all.
        if !has_waited || (self.registers.result() >= 0 && self.done() != to_submit) {
            return false;
        }
        rest.arguments[1] = 0;
        let timeout = || -> io::Result<_> {
            let words = self.words(argument, 3)?;
            let is_relative = words[2] != 0 && flags & IORING_ENTER_ABS_TIMER == 0;
            let length = is_relative.then(|| self.timespec(words[2])).transpose()?;
            let has_least_wait = words[1] >> 32 != 0;
            Ok((is_relative || has_least_wait).then(|| Timeout::Ring { words: [words[0], words[1], words[2]], length }))
        };
        rest.timeout = match flags {
            _ if flags & IORING_ENTER_GETEVENTS == 0 || flags & IORING_ENTER_EXT_ARG == 0 => None,
            _ if flags & IORING_ENTER_EXT_ARG_REG != 0 => Some(Timeout::Unknown),
            _ => timeout().unwrap_or(Some(Timeout::Unknown)),
        };
        rest.ring = (least > 1 && flags & IORING_ENTER_REGISTERED_RING == 0).then(|| Descriptor::of(self.thread, ring));
        !rest.ring.is_some_and(Descriptor::has_timeout_completion)
    }

    fn rest_of_transfer(&self, mut call: Transfer, mut rest: Rest) -> io::Result<Verdict> {
        let (arguments, done, result) = (rest.arguments, self.done(), self.registers.result());
        if call.data == Data::None && done > 0 || (call.data == Data::Buffer && done >= arguments[2] && done > 0) {
            return Ok(Verdict::Ended);
        }
        let mut file = Descriptor::of(self.thread, arguments[call.descriptor]);
        if self.number == libc::SYS_splice && file.kind == Kind::Pipe && done == 0 {
            (file, call.is_sending) = (Descriptor::of(self.thread, arguments[0]), false);
        }
        let flags = call.flags.map_or(0, |at| arguments[at] as i32);
        let events = if call.is_sending { libc::POLLOUT } else { libc::POLLIN };
        let timeout = |length: Duration, result, renews_with_progress, polling| {
            let timeout =
                Timeout::Descriptor { number: file.number, events, length, result, renews_with_progress, polling };
            (!length.is_zero()).then_some(timeout)
        };
        // How much the call waits for, if it is given that much room.
        let least = match file.kind {
            Kind::Socket if result == -ERESTARTSYS => return Ok(Verdict::Ended),
            Kind::Socket if done > 0 && (flags & libc::MSG_DONTWAIT != 0 || !file.blocks()) => 0,
            Kind::Socket => {
                let socket = file.socket();
                let is_connecting = self.number == libc::SYS_connect && !socket.is_local();
                let error = if is_connecting { libc::EINPROGRESS } else { libc::EAGAIN };
                let renews =
                    matches!(call.data, Data::Messages | Data::Between(_)) || (call.is_sending && socket.is_local());
                let waits_again = match call.data {
                    Data::None => false,
                    _ if renews || !socket.is_stream() => false,
                    _ => call.is_sending || flags & libc::MSG_WAITALL != 0 || socket.least_to_receive() > Some(1),
                };
                let polling = match () {
                    // These wait for room at a peer that the socket is not connected to.
                    () if self.number == libc::SYS_connect && socket.is_local() => Polling::Useless,
                    () if call.is_sending && socket.is_local() && !socket.is_connected() => Polling::Useless,
                    () if waits_again => Polling::FirstWait,
                    () => Polling::Exact,
                };
                rest.timeout = match socket.timeout(call.is_sending) {
                    Some(length) => timeout(length, -i64::from(error), renews, polling),
                    // Without a timeout it would not have failed.
                    None => (done == 0).then_some(Timeout::Unknown),
                };
                // A local socket's call takes the error with it, but `sendfile` would raise SIGPIPE.
                if done > 0 && socket.is_stream() && (!socket.is_local() || matches!(call.data, Data::Between(_))) {
                    rest.guarded = Some((file.number, events));
                }
                // A reset that gets past that wait must not be lost.
                rest.overriding_error = (call.is_sending && !socket.is_local()).then_some(libc::ECONNRESET);
                match call.data {
                    _ if done == 0 => 0,
                    Data::Messages if call.is_sending => return self.unsent_messages(rest),
                    Data::Messages if flags & libc::MSG_WAITFORONE != 0 || done >= arguments[2] => 0,
                    // It writes back what is left of its own timeout.
                    Data::Messages if arguments[4] != 0 && self.timespec(arguments[4])?.is_zero() => 0,
                    // Some kernels leave the cause of the cut in the socket, for the next call to fail with.
                    Data::Messages => match socket.take_error().map(i64::from) {
                        Some(error) if error == 0 || error == ERESTARTSYS || is_interrupted(-error) => u64::MAX,
                        _ => return Ok(Verdict::Lost),
                    },
                    _ if !socket.is_stream() || flags & (libc::MSG_OOB | libc::MSG_ERRQUEUE) != 0 => 0,
                    _ if call.is_sending || flags & libc::MSG_WAITALL != 0 => u64::MAX,
                    _ => socket.least_to_receive().unwrap_or(1),
                }
            }
            Kind::Terminal if !call.is_sending => match file.raw_input() {
                Some(input) if (input.least == 0) == (done == 0) && file.blocks() => {
                    rest.timeout = timeout(input.time, 0, true, Polling::WithoutHandlers);
                    input.least
                }
                _ => 0,
            },
            Kind::Unknown if is_interrupted(result) => {
                rest.timeout = Some(Timeout::Unknown);
                0
            }
            Kind::Endless => u64::MAX,
            // These stop by themselves at a full pipe.
            Kind::Pipe | Kind::Unknown if matches!(call.data, Data::Between(_)) => 0,
            Kind::Disk if !matches!(call.data, Data::Between(_)) => 0,
            _ if call.is_sending => u64::MAX,
            _ => 0,
        };
        if done == 0 {
            let is_kernel_s = result == -ERESTARTSYS && rest.timeout.is_none();
            return Ok(if is_kernel_s { Verdict::Ended } else { Verdict::Remains(rest) });
        }
        let least = least.min(most_bytes());
        if done >= least {
            return Ok(Verdict::Ended);
        }
        let remains = match call.data {
            Data::None => false,
            Data::Buffer => rest.skip(Some((1, 1)), 2, arguments[2].min(least), done),
            Data::Messages => {
                rest.skip(Some((1, size_of::<libc::mmsghdr>() as u64)), 2, u64::from(arguments[2] as u32), done)
            }
            Data::Between(count) => {
                // The pipe that it reads may be empty, at which the call would have returned.
                if self.number == libc::SYS_splice {
                    rest.arguments[5] |= u64::from(libc::SPLICE_F_NONBLOCK);
                }
                rest.skip(None, count, arguments[count].min(least), done)
            }
            Data::Vectors => {
                rest.set_vectors(arguments[1], &self.vectors(arguments[1], arguments[2])?, done..least, None)
            }
            Data::Message => {
                let header = self.words(arguments[1], 5)?;
                // Control data goes with the first byte.
                let name = if call.is_sending { [header[0], header[1]] } else { [0, 0] };
                let remains =
                    rest.set_vectors(header[2], &self.vectors(header[2], header[3])?, done..least, Some(name));
                // Descriptors may come with later bytes, and the kernel has overwritten the size of the room for them.
                if remains && !call.is_sending && header[4] != 0 && file.socket().is_local() {
                    return Ok(Verdict::Lost);
                }
                remains
            }
        };
        if let Some(at) = call.flags.filter(|_| call.is_sending) {
            rest.arguments[at] &= !(libc::MSG_FASTOPEN as u64);
        }
        let is_quiet =
            !(remains && call.is_sending && file.kind == Kind::Socket) || self.spare_sigpipe(call, &mut rest);
        let is_too_long =
            matches!(&rest.vectors, Some((Vectors::Copied(words), _)) if words.len() > 2 * MOST_COPIED_VECTORS);
        Ok(match flags & libc::MSG_PEEK {
            _ if !remains => Verdict::Ended,
            0 if is_too_long || !is_quiet => Verdict::Lost,
            0 => Verdict::Remains(rest),
            _ if rest.timeout.is_none() => Verdict::Again,
            _ => Verdict::Lost,
        })
    }

    /// A socket raises SIGPIPE only in a call that has sent nothing, so a remainder must not. Says whether it will not.
    fn spare_sigpipe(&self, call: Transfer, rest: &mut Rest) -> bool {
        let quiet = libc::MSG_NOSIGNAL as u64;
        match (call.flags, &mut rest.vectors) {
            (Some(at), _) => rest.arguments[at] |= quiet,
            _ if !self.thread.may_make_any_call() => {
                return self.thread.status().is_ok_and(|status| status.ignores(libc::SIGPIPE));
            }
            // It is guarded.
            _ if matches!(call.data, Data::Between(_)) => {}
            (None, Some((_, name))) => {
                let is_hasty = self.number == libc::SYS_pwritev2 && rest.arguments[5] as i32 & libc::RWF_NOWAIT != 0;
                (rest.number, *name) = (libc::SYS_sendmsg, Some([0, 0]));
                rest.arguments[2] = quiet | if is_hasty { libc::MSG_DONTWAIT as u64 } else { 0 };
            }
            (None, None) => {
                rest.number = libc::SYS_sendto;
                rest.arguments[3..].copy_from_slice(&[quiet, 0, 0]);
            }
        }
        true
    }

    fn vectors(&self, at: u64, count: u64) -> io::Result<Vec<u64>> {
        self.words(at, 2 * count.min(MOST_VECTORS))
    }

    fn unsent_messages(&self, mut rest: Rest) -> io::Result<Verdict> {
        let (size, done) = (size_of::<libc::mmsghdr>() as u64, self.done());
        let last = self.words(rest.arguments[1] + size * (done - 1), size / 8)?;
        // The rest of it would need one call, and the later messages another.
        if !between(&self.vectors(last[2], last[3])?, u64::from(last[7] as u32), most_bytes()).is_empty() {
            return Ok(Verdict::Lost);
        }
        let total = u64::from(rest.arguments[2] as u32).min(MOST_VECTORS);
        Ok(if rest.skip(Some((1, size)), 2, total, done) { Verdict::Remains(rest) } else { Verdict::Ended })
    }
}

impl Rest {
    /// Moves a pointer to items of some size past those that are done, and says whether any are left to count.
    fn skip(&mut self, pointer: Option<(usize, u64)>, count: usize, total: u64, done: u64) -> bool {
        pointer.into_iter().for_each(|(at, size)| self.arguments[at] = self.arguments[at].wrapping_add(size * done));
        self.arguments[count] = total.saturating_sub(done);
        done < total
    }

    /// Takes some bytes of the array `all`, which is `at` this address, and says whether there are any.
    fn set_vectors(&mut self, at: u64, all: &[u64], bytes: Range<u64>, name: Option<[u64; 2]>) -> bool {
        let part = between(all, bytes.start, bytes.end);
        let count = part.len() as u64 / 2;
        let own = Vectors::Own { at: at + 8 * (all.len() - part.len()) as u64, count };
        self.vectors = Some((if all.ends_with(&part) { own } else { Vectors::Copied(part) }, name));
        count > 0
    }

    /// The most words that `arguments_after` gives.
    pub fn most_words(&self) -> u64 {
        match &self.vectors {
            Some((Vectors::Copied(words), _)) => words.len() as u64 + 7,
            _ => 7,
        }
    }

    /// The arguments once some of the time has passed, and the words that they expect at `scratch`.
    pub fn arguments_after(&self, elapsed: Duration, scratch: TargetAddress) -> ([u64; 6], Vec<u64>) {
        let (mut arguments, mut words) = (self.arguments, Vec::new());
        let mut place = |more: &[u64]| {
            words.extend(more);
            scratch.0 + 8 * (words.len() - more.len()) as u64
        };
        let left = |length: Duration| length.saturating_sub(elapsed);
        let timespec = |time: Duration| [time.as_secs(), time.subsec_nanos().into()];
        match self.timeout {
            Some(Timeout::Milliseconds { argument, length }) => arguments[argument] = milliseconds(left(length)),
            Some(Timeout::Timespec { argument, length }) => arguments[argument] = place(&timespec(left(length))),
            Some(Timeout::Ring { words: [mask, sizes, time], length }) => {
                // 0 would mean that there is no least wait, after which one completion is enough.
                let least = (sizes >> 32).saturating_sub(elapsed.as_micros() as u64).max((sizes >> 32).min(1));
                let time = length.map_or(time, |length| place(&timespec(left(length))));
                arguments[4] = place(&[mask, least << 32 | sizes & 0xffff_ffff, time]);
            }
            Some(Timeout::Descriptor { .. } | Timeout::Unknown) | None => {}
        }
        if let Some((vectors, name)) = &self.vectors {
            let (at, count) = match *vectors {
                Vectors::Copied(ref words) => (place(words), words.len() as u64 / 2),
                Vectors::Own { at, count } => (at, count),
            };
            match *name {
                Some([name, length]) => arguments[1] = place(&[name, length, at, count, 0, 0, 0]),
                None => (arguments[1], arguments[2]) = (at, count),
            }
        }
        (arguments, words)
    }
}

impl Timeout {
    pub fn length(self) -> Option<Duration> {
        match self {
            Self::Milliseconds { length, .. } | Self::Timespec { length, .. } | Self::Descriptor { length, .. } => {
                Some(length)
            }
            Self::Ring { length, words } => length.or(Some(Duration::from_micros(words[1] >> 32))),
            Self::Unknown => None,
        }
    }
}

/// Rounded up, for an argument that is an `int`.
pub(super) fn milliseconds(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as u64
}

/// The part of an array of `iovec` from one byte up to another.
fn between(vectors: &[u64], from: u64, to: u64) -> Vec<u64> {
    let (mut part, mut position) = (Vec::new(), 0u64);
    for &[start, length] in vectors.as_chunks().0 {
        let (first, end) = (position.max(from), position.saturating_add(length).min(to));
        if first < end {
            part.extend([start.wrapping_add(first - position), end - first]);
        }
        position = position.saturating_add(length);
    }
    part
}

#[cfg(test)]
mod tests {
    use super::between;

    #[test]
    fn a_part_of_some_vectors_has_just_its_bytes() {
        let vectors = [100, 10, 200, 0, 300, 10];
        assert_eq!(between(&vectors, 4, 99), [104, 6, 300, 10]);
        assert_eq!(between(&vectors, 10, 13), [300, 3]);
        assert_eq!(between(&vectors, 20, 99), [0; 0]);
    }
}
