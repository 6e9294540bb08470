//! What `/proc` says of a thread.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::{SysconfVar, sysconf};

use crate::reserve::with_room;
use crate::{Pid, Signal, Tracee};

/// Signals that do nothing unless the program asks for them.
const IGNORED_BY_DEFAULT: u64 =
    Signal::bit(libc::SIGCHLD) | Signal::bit(libc::SIGURG) | Signal::bit(libc::SIGWINCH) | Signal::bit(libc::SIGCONT);

/// From `linux/sched.h`: `PF_IO_WORKER` and `PF_USER_WORKER`.
const KERNEL_WORKER: u64 = 0x10 | 0x4000;

thread_local! {
    /// By their paths.
    static OPENED_AHEAD: RefCell<Vec<(String, File)>> = const { RefCell::new(Vec::new()) };
}

/// Reads a file of `/proc` with few system calls. `fs::read` would ask for a size, get 0 and start small.
pub(crate) fn read(path: String) -> io::Result<Vec<u8>> {
    with_room(|| {
        let mut bytes = Vec::with_capacity(4096);
        File::open(&path)?.take(u64::MAX).read_to_end(&mut bytes)?;
        Ok(bytes)
    })
}

/// For a file that the kernel makes in one piece, so that a short read is its end.
pub(crate) fn read_piece(path: String) -> io::Result<Vec<u8>> {
    let mut start = [0; 4096];
    // One whose process has gone fails, even if its id is in use again.
    let ahead = OPENED_AHEAD.with_borrow(|files| files.iter().find(|it| it.0 == path)?.1.read_at(&mut start, 0).ok());
    if let Some(length) = ahead.filter(|&length| length < start.len()) {
        return Ok(start[..length].to_vec());
    }
    with_room(|| {
        let mut file = File::open(&path)?;
        let length = file.read(&mut start)?;
        let mut bytes = start[..length].to_vec();
        if length == start.len() {
            file.read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    })
}

/// On the whole machine, those that run or wait for a core.
pub(crate) fn runnable_threads() -> Option<usize> {
    let line = String::from_utf8(read_piece("/proc/loadavg".into()).ok()?).ok()?;
    line.split(' ').nth(3)?.split('/').next()?.parse().ok()
}

/// A path from `/proc`, less the kernel's note that its file has lost that name.
pub fn without_deleted(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    Path::new(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)))
}

/// The path that a link of `/proc` names. The kernel adds " (deleted)" to one that its file has lost, but a file may
/// also be called so.
fn linked_path(link: &Path) -> io::Result<PathBuf> {
    let path = std::fs::read_link(link)?;
    let identity = |path: &Path| std::fs::metadata(path).map(|file| (file.dev(), file.ino())).ok();
    let shorter = without_deleted(&path);
    Ok(if shorter == path || identity(&path) == identity(link) { path } else { shorter.into() })
}

/// Whether `/proc` is that of another namespace, so that its ids are not those that informer's system calls use.
pub(crate) fn is_foreign() -> bool {
    Fields::read("/proc/self/status".into()).is_ok_and(|fields| fields.words("NSpid").count() > 1)
}

pub(crate) const FOREIGN: &str = "/proc shows another PID namespace than informer's\n  \
                                  Mount the right one, as `unshare --mount-proc` does.";

/// Of a line of `stat`, as for `Tracee::statistic`.
pub(crate) fn field_of<T: std::str::FromStr>(line: &[u8], field: usize) -> Option<T> {
    let after_name = line.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(field - 3)?.parse().ok()
}

fn duration_of_ticks(ticks: u64) -> Option<Duration> {
    Some(Duration::from_secs(ticks) / sysconf(SysconfVar::CLK_TCK).ok()??.try_into().ok()?)
}

/// A file of `Key: value` lines.
pub(crate) struct Fields(String);

impl Fields {
    pub fn read(path: String) -> io::Result<Self> {
        Ok(Self(String::from_utf8_lossy(&read_piece(path)?).into_owned()))
    }

    /// It looks from the end, since a file may open with the thread's name, and that may hold anything.
    pub fn words(&self, key: &str) -> impl Iterator<Item = &str> {
        let line = self.0.lines().rev().find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix(':'));
        line.unwrap_or_default().split_whitespace()
    }

    pub fn word(&self, key: &str) -> Option<&str> {
        self.words(key).next()
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.word(key)?.parse().ok()
    }
}

/// `/proc/TID/status`. `procfs-core` refuses the file if the thread's name is not UTF-8.
pub struct Status(Fields);

impl Status {
    pub fn of(tid: Pid) -> io::Result<Self> {
        Fields::read(format!("/proc/{tid}/status")).map(Self)
    }

    fn mask(&self, key: &str) -> u64 {
        self.0.word(key).and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0)
    }

    pub fn catches(&self, signal: i32) -> bool {
        self.mask("SigCgt") & Signal::bit(signal) != 0
    }

    /// For the signal of its stop. One that informer has blocked there goes back into the queue.
    pub(crate) fn runs_handler_for(&self, signal: i32) -> bool {
        self.mask("SigCgt") & !self.mask("SigBlk") & Signal::bit(signal) != 0
    }

    /// Whether a signal is pending for which this thread may run a handler.
    pub(crate) fn awaits_handler(&self) -> bool {
        (self.mask("SigPnd") | self.mask("ShdPnd")) & self.mask("SigCgt") & !self.mask("SigBlk") != 0
    }

    /// Those for faults cannot run while it sleeps.
    pub(crate) fn has_handlers(&self) -> bool {
        self.mask("SigCgt") & Signal::ALL_BUT_FAULTS != 0
    }

    /// Alone, the process would not even be woken by this signal.
    pub fn ignores(&self, signal: i32) -> bool {
        // The first process of a PID namespace gets only the signals that it asks for.
        let is_shielded = || signal != libc::SIGSTOP && self.ids().last() == Some(&1);
        ((self.mask("SigIgn") | IGNORED_BY_DEFAULT) & Signal::bit(signal) != 0 || is_shielded())
            && !self.catches(signal)
    }

    pub(crate) fn has_pending(&self, signal: i32) -> bool {
        self.mask("ShdPnd") & Signal::bit(signal) != 0
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.0.word("State"), Some("Z" | "X"))
    }

    pub(crate) fn is_running(&self) -> bool {
        self.0.word("State") == Some("R")
    }

    pub(crate) fn is_stopped(&self) -> bool {
        matches!(self.0.word("State"), Some("T" | "t"))
    }

    /// Whether it blocks a signal that a user might send. Shells block SIGCHLD all the time.
    pub(crate) fn blocks_requests(&self) -> bool {
        self.mask("SigBlk") & !Signal::bit(libc::SIGCHLD) != 0
    }

    pub(crate) fn sleeps(&self) -> u64 {
        self.0.number("voluntary_ctxt_switches").unwrap_or(0)
    }

    pub fn threads(&self) -> u64 {
        self.0.number("Threads").unwrap_or(1)
    }

    pub fn process(&self) -> Option<Pid> {
        self.0.number("Tgid").map(|pid| pid as Pid)
    }

    pub fn parent(&self) -> Option<Pid> {
        self.0.number("PPid").map(|pid| pid as Pid)
    }

    /// The thread's id in informer's PID namespace, and in each below that down to its own.
    pub fn ids(&self) -> Vec<Pid> {
        self.0.words("NSpid").filter_map(|id| id.parse().ok()).collect()
    }

    /// The thread that traces this one.
    pub fn tracer(&self) -> Option<Pid> {
        self.0.number("TracerPid").filter(|&tid| tid != 0).map(|tid| tid as Pid)
    }

    /// The real one.
    pub(crate) fn user(&self) -> Option<u32> {
        self.0.number("Uid").map(|user| user as u32)
    }

    /// The effective user and group.
    pub(crate) fn identity(&self) -> [Option<u32>; 2] {
        ["Uid", "Gid"].map(|key| self.0.words(key).nth(1)?.parse().ok())
    }

    pub(crate) fn has_capability(&self, number: u32) -> bool {
        self.mask("CapEff") >> number & 1 == 1
    }

    pub(crate) fn is_kernel_thread(&self) -> bool {
        self.0.number("Kthread") == Some(1)
    }

    pub fn forbids_new_privileges(&self) -> bool {
        self.0.number("NoNewPrivs") == Some(1)
    }

    /// How many seccomp filters the thread runs under. Strict mode counts as one.
    pub fn seccomp_filters(&self) -> u64 {
        self.0.number("Seccomp_filters").unwrap_or(0).max(self.0.number("Seccomp").unwrap_or(0).min(1))
    }

    pub fn peak_resident_bytes(&self) -> Option<u64> {
        self.0.number("VmHWM").map(|kibibytes| kibibytes * 1024)
    }
}

impl Tracee {
    pub fn status(self) -> io::Result<Status> {
        Status::of(self.tid)
    }

    /// Opens the files that are read at a process's exec and exit while it runs, so that it stands still for less time then.
    /// They take the place of the last process's.
    pub fn open_ahead(self) {
        let Self { pid, tid } = self;
        let paths =
            [format!("/proc/{tid}/cmdline"), format!("/proc/{tid}/status"), format!("/proc/{pid}/task/{tid}/io")];
        OPENED_AHEAD.with_borrow_mut(|files| {
            files.clear();
            files.extend(paths.into_iter().filter_map(|path| File::open(&path).ok().map(|file| (path, file))));
        });
    }

    /// Whether it has no seccomp filter beyond informer's own, which might kill it for a call that it never makes.
    pub(crate) fn may_make_any_call(self) -> bool {
        let filters = |tid| Status::of(tid).ok().map(|status| status.seccomp_filters());
        filters(self.tid).is_some_and(|count| Some(count) <= filters(nix::unistd::gettid().as_raw()))
    }

    /// A path that opens the running program, even if it was deleted or is in another mount namespace.
    pub fn executable_link(self) -> PathBuf {
        format!("/proc/{}/exe", self.tid).into()
    }

    pub fn executable(self) -> io::Result<PathBuf> {
        std::fs::read_link(self.executable_link())
    }

    /// As `executable`, less the kernel's note that the file was deleted.
    pub fn program_path(self) -> io::Result<PathBuf> {
        linked_path(&self.executable_link())
    }

    pub fn working_directory(self) -> io::Result<PathBuf> {
        linked_path(format!("/proc/{}/cwd", self.tid).as_ref())
    }

    /// The one that it has last run on.
    pub fn processor(self) -> Option<u64> {
        const PROCESSOR: usize = 39;
        self.statistic(PROCESSOR)
    }

    /// The most CPU time that it can have spent in the kernel, which counts that in ticks.
    pub fn most_system_time(self) -> Option<Duration> {
        const SYSTEM_TIME: usize = 15;
        duration_of_ticks(self.statistic::<u64>(SYSTEM_TIME)? + 1)
    }

    /// How long ago its process started.
    pub fn age_of_process(self) -> Option<Duration> {
        const START_TIME: usize = 22;
        let start = duration_of_ticks(Self { tid: self.pid, ..self }.statistic(START_TIME)?)?;
        Some(Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?).saturating_sub(start))
    }

    /// A field of `stat` after the name, by its number in proc(5).
    pub(crate) fn statistic<T: std::str::FromStr>(self, field: usize) -> Option<T> {
        field_of(&read_piece(format!("/proc/{}/task/{}/stat", self.pid, self.tid)).ok()?, field)
    }

    /// The number and the arguments of the call that it sleeps in. The number is -1 if there is none.
    pub(crate) fn blocking_call(self) -> Option<(i64, Vec<u64>)> {
        let line = String::from_utf8(read_piece(format!("/proc/{}/syscall", self.tid)).ok()?).ok()?;
        let mut words = line.split_whitespace();
        let number = words.next()?.parse().unwrap_or(-1);
        Some((number, words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect()))
    }

    /// Whether the kernel made this thread for io_uring or vhost. It never runs the program's code.
    pub(crate) fn is_kernel_worker(self) -> bool {
        self.statistic::<u64>(9).is_some_and(|flags| flags & KERNEL_WORKER != 0)
    }

    pub fn arguments(self) -> io::Result<Vec<OsString>> {
        let bytes = read_piece(format!("/proc/{}/cmdline", self.tid))?;
        let words = bytes.split_inclusive(|&byte| byte == 0).map(|word| word.strip_suffix(&[0]).unwrap_or(word));
        Ok(words.map(|word| OsString::from_vec(word.to_vec())).collect())
    }

    /// For a process that has run for a while, and may have written a shorter title over its arguments.
    pub fn title(self) -> Vec<OsString> {
        let mut words = self.arguments().unwrap_or_default();
        while words.pop_if(|word| word.is_empty()).is_some() {}
        words
    }

    /// Whether `LD_PRELOAD` names a library with one of these in its name. Nothing of the environment is kept.
    pub fn preloads_any(self, names: &[&str]) -> bool {
        let environment = read_piece(format!("/proc/{}/environ", self.tid)).unwrap_or_default();
        let list = environment.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(b"LD_PRELOAD="));
        list.is_some_and(|list| names.iter().any(|name| String::from_utf8_lossy(list).contains(name)))
    }

    /// The thread's name, which after an exec is that of the script or program.
    pub fn name(self) -> io::Result<OsString> {
        let mut name = read_piece(format!("/proc/{}/comm", self.tid))?;
        name.pop();
        Ok(OsString::from_vec(name))
    }
}
