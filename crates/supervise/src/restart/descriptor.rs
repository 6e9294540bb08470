//! What a descriptor of the target's is, which decides how a call on it waits.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::Duration;

use nix::sys::socket::{SockType, SockaddrStorage, getpeername, getsockopt, sockopt};
use nix::sys::termios::{LocalFlags, SpecialCharacterIndices, tcgetattr};
use nix::sys::time::TimeValLike;

use crate::Tracee;
use crate::proc::{self, Fields};

/// `/dev/zero`, `/dev/full`, `/dev/random` and `/dev/urandom`.
const ENDLESS: [(u32, u32); 4] = [(1, 5), (1, 7), (1, 8), (1, 9)];
/// `/dev/tty`, `/dev/console`, and the major numbers of consoles, serial lines and the inner ends of pseudo-terminals.
fn is_terminal(device: (u32, u32)) -> bool {
    matches!(device, (5, 0 | 1) | (4 | 136..=143 | 166 | 188 | 204 | 229, _))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Socket,
    Terminal,
    /// A read of it is short only for a signal.
    Endless,
    Pipe,
    /// Only a fatal signal cuts a read or a write of it.
    Disk,
    Other,
    /// The process is closed to informer.
    Unknown,
}

#[derive(Clone, Copy)]
pub(crate) struct Descriptor {
    thread: Tracee,
    pub number: i32,
    pub kind: Kind,
}

/// The options of a socket are `None` where informer may not copy its descriptor.
pub(super) struct Socket {
    copy: Option<OwnedFd>,
    protocol: Vec<u8>,
}

/// When a read of a terminal that does not wait for lines returns: `VMIN` and `VTIME`.
pub(super) struct RawInput {
    pub least: u64,
    pub time: Duration,
}

impl Descriptor {
    pub fn of(thread: Tracee, number: u64) -> Self {
        let mut descriptor = Self { thread, number: number as i32, kind: Kind::Unknown };
        let Ok(file) = std::fs::metadata(descriptor.path("fd")) else { return descriptor };
        let (kind, device) = (file.file_type(), (libc::major(file.rdev()), libc::minor(file.rdev())));
        descriptor.kind = match () {
            () if kind.is_socket() => Kind::Socket,
            () if kind.is_fifo() => Kind::Pipe,
            () if kind.is_file() || kind.is_block_device() => Kind::Disk,
            () if kind.is_char_device() && ENDLESS.contains(&device) => Kind::Endless,
            () if kind.is_char_device() && is_terminal(device) => Kind::Terminal,
            () => Kind::Other,
        };
        descriptor
    }

    fn path(self, folder: &str) -> String {
        format!("/proc/{}/{folder}/{}", self.thread.tid, self.number)
    }

    pub(super) fn blocks(self) -> bool {
        let flags =
            Fields::read(self.path("fdinfo")).ok().and_then(|it| i32::from_str_radix(it.word("flags")?, 8).ok());
        flags.is_none_or(|flags| flags & libc::O_NONBLOCK == 0)
    }

    pub(super) fn socket(self) -> Socket {
        let protocol = xattr::get_deref(self.path("fd"), "system.sockprotoname").ok().flatten().unwrap_or_default();
        Socket { copy: self.thread.copy_descriptor(self.number).ok(), protocol }
    }

    pub(super) fn raw_input(self) -> Option<RawInput> {
        let settings = tcgetattr(self.thread.copy_descriptor(self.number).ok()?).ok()?;
        let [least, tenths] = [SpecialCharacterIndices::VMIN, SpecialCharacterIndices::VTIME]
            .map(|place| u64::from(settings.control_chars[place as usize]));
        let input = RawInput { least, time: Duration::from_millis(100 * tenths) };
        (!settings.local_flags.contains(LocalFlags::ICANON)).then_some(input)
    }

    /// For an io_uring: whether a timeout is among the completions that the program has yet to take.
    pub fn has_timeout_completion(self) -> bool {
        let mark = format!("res:-{},", libc::ETIME);
        proc::read(self.path("fdinfo")).is_ok_and(|text| String::from_utf8_lossy(&text).contains(&mark))
    }
}

impl Socket {
    pub fn is_stream(&self) -> bool {
        match &self.copy {
            Some(copy) => getsockopt(copy, sockopt::SockType) == Ok(SockType::Stream),
            None => [&b"TCP"[..], b"MPTCP", b"UNIX-STREAM"].iter().any(|name| self.protocol.starts_with(name)),
        }
    }

    pub fn is_local(&self) -> bool {
        self.protocol.starts_with(b"UNIX")
    }

    pub fn is_connected(&self) -> bool {
        self.copy.as_ref().is_some_and(|copy| getpeername::<SockaddrStorage>(copy.as_raw_fd()).is_ok())
    }

    /// Zero if there is none.
    pub fn timeout(&self, is_sending: bool) -> Option<Duration> {
        let copy = self.copy.as_ref()?;
        let time =
            if is_sending { getsockopt(copy, sockopt::SendTimeout) } else { getsockopt(copy, sockopt::ReceiveTimeout) };
        time.ok().map(|time| Duration::from_micros(time.num_microseconds() as u64))
    }

    /// `SO_RCVLOWAT`
    pub fn least_to_receive(&self) -> Option<u64> {
        let (socket, mut least, mut size) = (self.copy.as_ref()?.as_raw_fd(), 0i32, size_of::<i32>() as u32);
        // SAFETY: the option is an `int`.
        let result = unsafe {
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, (&raw mut least).cast(), &mut size)
        };
        (result == 0).then_some(least as u64)
    }

    /// This clears it.
    pub fn take_error(&self) -> Option<i32> {
        getsockopt(self.copy.as_ref()?, sockopt::SocketError).ok()
    }
}
