//! Gives a setuid program the privileges that the kernel withholds from a traced one, by repeating its exec untraced.
//!
//! The new program runs up to its first system call, before which it can have changed nothing outside its own memory.
//! The exec is made in that call's place, so it takes no code of informer's, in a program of either width.

use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use linux_raw_sys::general::CAP_SYS_PTRACE;
use model::TargetAddress;
use nix::sys::statvfs::{FsFlags, statvfs};

use crate::arch::{EarlyCall, Kernel, Native, RegisterSet, Registers, Standing};
use crate::tracee::{Order, Report};
use crate::{Memory, Signal, Status, Supervisor, Tracee, proc};

/// A program that takes longer to make its first call is left as it is.
const FIRST_CALL_WITHIN: Duration = Duration::from_secs(2);

/// The kernel withholds nothing under a tracer with this capability.
static IS_TRUSTED: LazyLock<bool> =
    LazyLock::new(|| Status::of(std::process::id() as i32).is_ok_and(|status| status.has_capability(CAP_SYS_PTRACE)));

impl Tracee {
    /// Whether the program that was just executed would have gained privileges, had it not been traced.
    pub fn lost_privileges(self, file: &Metadata) -> bool {
        if *IS_TRUSTED {
            return false;
        }
        let link = self.executable_link();
        let has_capabilities = xattr::get_deref(&link, "security.capability").is_ok_and(|value| value.is_some());
        let sets = [libc::S_ISUID, libc::S_ISGID | libc::S_IXGRP].map(|bits| file.mode() & bits == bits);
        if !(has_capabilities || sets[0] || sets[1]) {
            return false;
        }
        let Ok(status) = self.status() else { return false };
        let [user, group] = status.identity();
        let gains = (sets[0] && user != Some(file.uid()))
            || (sets[1] && group != Some(file.gid()))
            || (has_capabilities && user != Some(0));
        let is_forbidden = statvfs(&link).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_NOSUID));
        gains && !is_forbidden && !status.forbids_new_privileges()
    }

    /// A name by which the process itself reaches its program. Best is the one that it was started by, which the
    /// kernel names it after.
    fn name_of_program(self, memory: &Memory, word_size: u64) -> io::Result<PathBuf> {
        let identity = |path: &Path| std::fs::metadata(path).map(|file| (file.dev(), file.ino())).ok();
        let vector = proc::read(format!("/proc/{}/auxv", self.tid))?;
        let words: Vec<_> = vector.chunks_exact(word_size as usize).map(number).collect();
        let given = words.as_chunks().0.iter().find(|[key, _]| *key == libc::AT_EXECFN).and_then(|&[_, at]| {
            let mut bytes = [0; libc::PATH_MAX as usize];
            let name = memory.read_some(TargetAddress(at), &mut bytes).ok()?.split(|&byte| byte == 0).next()?;
            Some(PathBuf::from(std::ffi::OsStr::from_bytes(name)))
        });
        let is_program = |name: &PathBuf| {
            let start = format!("/proc/{}/{}/", self.tid, if name.is_absolute() { "root" } else { "cwd" });
            let path = Path::new(&start).join(name.strip_prefix("/").unwrap_or(name));
            // Those would be informer's own files.
            !name.starts_with("/proc")
                && !name.starts_with("/dev")
                && identity(&path) == identity(&self.executable_link())
        };
        Ok(given.into_iter().chain(self.executable()).find(is_program).unwrap_or_else(|| "/proc/self/exe".into()))
    }
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// A new program that is run from one system-call stop to the next.
struct Starting<'a> {
    supervisor: &'a mut Supervisor,
    thread: Tracee,
    /// Where the kernel has put the count of its arguments.
    stack: TargetAddress,
    first_call: Registers,
    /// Its own mask, if a signal that came meanwhile is held back.
    mask: Option<u64>,
}

impl Supervisor {
    /// At the `Executed` event of a program that has `lost_privileges`. It is released if this succeeds.
    pub fn repeat_exec_untraced(&mut self, thread: Tracee) -> io::Result<()> {
        Starting::run_to_first_call(self, thread)?.repeat_exec()
    }

    /// At the `Executed` event of a program that the user may not read, which the kernel closes to its tracer so that
    /// not even a setuid bit shows. The process opens itself for the moment that it takes to look at the bit and at
    /// its arguments. Gives the program's path, and whether it was released to get its privileges.
    pub fn settle_unreadable(&mut self, thread: Tracee) -> io::Result<(Option<PathBuf>, bool)> {
        if thread.status()?.forbids_new_privileges() {
            return Ok((None, false));
        } else if !thread.may_make_any_call() {
            return Err(io::Error::other("it runs under a seccomp filter"));
        }
        let mut starting = Starting::run_to_first_call(self, thread)?;
        starting.set_dumpable(true)?;
        let path = thread.program_path().ok();
        let repeated = std::fs::metadata(thread.executable_link()).and_then(|file| {
            if thread.lost_privileges(&file) { starting.repeat_exec().map(|()| true) } else { Ok(false) }
        });
        if !matches!(repeated, Ok(true)) {
            starting.set_dumpable(false)?;
        }
        repeated.map(|is_released| (path, is_released))
    }
}

impl<'a> Starting<'a> {
    fn run_to_first_call(supervisor: &'a mut Supervisor, thread: Tracee) -> io::Result<Self> {
        let start = thread.real_registers()?;
        let is_in_exec = supervisor.take_exec_stop();
        let mut starting = Self { supervisor, thread, stack: start.stack(), first_call: start, mask: None };
        if is_in_exec {
            starting.step()?;
        }
        starting.step()?;
        starting.first_call = thread.real_registers()?;
        Ok(starting)
    }

    fn step(&mut self) -> io::Result<()> {
        let mut signal = 0;
        loop {
            self.thread.order(Order::ContinueToSystemCall, std::mem::take(&mut signal))?;
            match self.supervisor.await_report(self.thread, Some(FIRST_CALL_WITHIN)) {
                Some(Report::SystemCall) => return Ok(()),
                Some(Report::Signal(number)) if number != libc::SIGSTOP && !self.thread.signal()?.is_fault() => {
                    let mask = self.thread.signal_mask()?;
                    self.mask.get_or_insert(mask);
                    self.thread.set_signal_mask(mask | Signal::bit(number))?;
                    signal = number;
                }
                Some(Report::Event(libc::PTRACE_EVENT_STOP, libc::SIGTRAP)) => {}
                _ => {
                    self.supervisor.forget_stop();
                    return Err(io::Error::other("it stopped or ended before its first system call"));
                }
            }
        }
    }

    /// Leaves it at the entry of its first call again.
    fn set_dumpable(&mut self, is_dumpable: bool) -> io::Result<()> {
        let arguments = [libc::PR_SET_DUMPABLE as u64, is_dumpable.into(), 0];
        self.thread.set_real_registers(&self.first_call.substitute(EarlyCall::Prctl, arguments))?;
        self.step()?;
        self.thread.set_real_registers(&self.first_call.rewound())?;
        self.step()
    }

    fn repeat_exec(&mut self) -> io::Result<()> {
        let (memory, word_size) = (Memory::of(self.thread)?, self.first_call.word_size());
        let count = number(&memory.read_word(self.stack)?.to_le_bytes()[..word_size as usize]);
        let name = [self.thread.name_of_program(&memory, word_size)?.as_os_str().as_bytes(), &[0]].concat();
        let name_at = TargetAddress(self.first_call.stack().0.wrapping_sub(Native::LEFT_ALONE + name.len() as u64));
        memory.write(name_at, &name)?;
        let arguments =
            [name_at, self.stack + word_size, self.stack + word_size * (count + 2)].map(|address| address.0);
        self.thread.set_real_registers(&self.first_call.substitute(EarlyCall::Execve, arguments))?;
        self.supervisor.release(self.thread.pid);
        Ok(())
    }
}

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        // It fails only for a thread that is no longer in its stop.
        _ = self.mask.map(|mask| self.thread.set_signal_mask(mask));
    }
}
