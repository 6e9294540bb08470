//! What `/proc` says of a thread.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::{Pid, Signal, Tracee};

/// Signals that do nothing unless the program asks for them.
const IGNORED_BY_DEFAULT: u64 =
    Signal::bit(libc::SIGCHLD) | Signal::bit(libc::SIGURG) | Signal::bit(libc::SIGWINCH) | Signal::bit(libc::SIGCONT);

/// Reads a file of `/proc` with few system calls. `fs::read` would ask for a size, get 0 and start small.
pub(crate) fn read(path: String) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// For a file that the kernel makes in one piece, so that a short read is its end.
fn read_piece(path: String) -> io::Result<Vec<u8>> {
    let (mut file, mut start) = (File::open(path)?, [0; 4096]);
    let length = file.read(&mut start)?;
    let mut bytes = start[..length].to_vec();
    if length == start.len() {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// A file of `Key: value` lines.
pub(crate) struct Fields(String);

impl Fields {
    pub fn read(path: String) -> io::Result<Self> {
        Ok(Self(String::from_utf8_lossy(&read_piece(path)?).into_owned()))
    }

    pub fn word(&self, key: &str) -> Option<&str> {
        self.0
            .lines()
            .find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix(':'))?
            .split_whitespace()
            .next()
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.word(key)?.parse().ok()
    }
}

/// `/proc/TID/status`.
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

    /// Alone, the process would not even be woken by this signal.
    pub fn ignores(&self, signal: i32) -> bool {
        (self.mask("SigIgn") | IGNORED_BY_DEFAULT) & Signal::bit(signal) != 0 && !self.catches(signal)
    }

    pub(crate) fn has_pending(&self, signal: i32) -> bool {
        self.mask("ShdPnd") & Signal::bit(signal) != 0
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.0.word("State"), Some("Z" | "X"))
    }

    pub(crate) fn is_asleep(&self) -> bool {
        self.0.word("State") == Some("S")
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

    /// The thread that traces this one.
    pub fn tracer(&self) -> Option<Pid> {
        self.0.number("TracerPid").filter(|&tid| tid != 0).map(|tid| tid as Pid)
    }

    /// The real one.
    pub(crate) fn user(&self) -> Option<u32> {
        self.0.number("Uid").map(|user| user as u32)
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

    /// A path that opens the running program, even if it was deleted or is in another mount namespace.
    pub fn executable_link(self) -> PathBuf {
        format!("/proc/{}/exe", self.tid).into()
    }

    pub fn executable(self) -> io::Result<PathBuf> {
        std::fs::read_link(self.executable_link())
    }

    pub fn working_directory(self) -> io::Result<PathBuf> {
        std::fs::read_link(format!("/proc/{}/cwd", self.tid))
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

    /// Whether the program that was just executed would have gained privileges, had it not been traced.
    pub fn lost_privileges(self, file: &std::fs::Metadata) -> bool {
        let (user, group) = (nix::unistd::geteuid(), nix::unistd::getegid());
        if user.is_root() {
            return false;
        }
        let sets_user = file.mode() & libc::S_ISUID != 0 && file.uid() != user.as_raw();
        let sets_group = file.mode() & libc::S_ISGID != 0 && file.gid() != group.as_raw();
        let has_capabilities =
            || xattr::get_deref(self.executable_link(), "security.capability").is_ok_and(|value| value.is_some());
        (sets_user || sets_group || has_capabilities())
            && self.status().is_ok_and(|status| !status.forbids_new_privileges())
    }
}
