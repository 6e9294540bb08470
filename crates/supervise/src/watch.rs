//! Looks at a thread often, and without stopping it.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use model::TargetAddress;
use nix::sys::resource::{Resource, getrlimit};

use crate::{Tracee, proc};

/// A line of either file fits.
const LONGEST_LINE: usize = 256;

thread_local! {
    static OPEN_FILES: Cell<u64> = const { Cell::new(0) };
}

/// What the scheduler has counted. For a thread on a core, it lags by up to a tick.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Scheduled {
    pub cpu_ns: u64,
    /// The time that it has waited for a core.
    pub ready_ns: u64,
    /// How often it has got one.
    pub turns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 6],
}

/// All that the kernel tells of the registers of a thread that is not running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Blocked {
    /// With none, it waits for a page, or a signal has stopped it.
    pub call: Option<SystemCall>,
    pub stack: TargetAddress,
    pub instruction: TargetAddress,
}

/// A file of `/proc` that stays open, unless those take up half of informer's descriptors.
struct Kept(String, Option<File>);

impl Kept {
    fn new(path: String) -> Self {
        let has_room = getrlimit(Resource::RLIMIT_NOFILE).is_ok_and(|(limit, _)| 2 * OPEN_FILES.get() + 64 < limit);
        let file = has_room.then(|| File::open(&path).ok()).flatten();
        OPEN_FILES.set(OPEN_FILES.get() + u64::from(file.is_some()));
        Self(path, file)
    }

    fn read<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> io::Result<T> {
        let (mut line, whole);
        let bytes = match &self.1 {
            Some(file) => {
                line = [0; LONGEST_LINE];
                let length = file.read_at(&mut line, 0)?;
                &line[..length]
            }
            None => {
                whole = proc::read_piece(self.0.clone())?;
                &whole
            }
        };
        str::from_utf8(bytes).ok().and_then(parse).ok_or(io::ErrorKind::InvalidData.into())
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        OPEN_FILES.set(OPEN_FILES.get() - u64::from(self.1.is_some()));
    }
}

pub struct Watch {
    call: Kept,
    schedule: Kept,
}

impl Watch {
    pub fn new(Tracee { pid, tid }: Tracee) -> Self {
        let kept = |name| Kept::new(format!("/proc/{pid}/task/{tid}/{name}"));
        Self { call: kept("syscall"), schedule: kept("schedstat") }
    }

    /// `None` if the kernel does not count, or the thread has gone.
    pub fn scheduled(&self) -> Option<Scheduled> {
        let parse = |line: &str| {
            let mut numbers = line.split_ascii_whitespace().map(str::parse);
            let mut next = || numbers.next()?.ok();
            Some(Scheduled { cpu_ns: next()?, ready_ns: next()?, turns: next()? })
        };
        self.schedule.read(parse).ok().filter(|scheduled| scheduled.turns > 0)
    }

    /// `None` if it is on a core, or waits for one.
    pub fn blocked(&self) -> io::Result<Option<Blocked>> {
        self.call.read(|line| if line.starts_with("running") { Some(None) } else { Blocked::parse(line).map(Some) })
    }
}

impl Blocked {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let number = words.next()?.parse().ok()?;
        let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let call = match number {
            ..0 => None,
            _ => Some(SystemCall { number, arguments: [next()?, next()?, next()?, next()?, next()?, next()?] }),
        };
        Some(Self { call, stack: TargetAddress(next()?), instruction: TargetAddress(next()?) })
    }
}
