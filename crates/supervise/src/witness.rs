//! Tells whether a signal to informer went to its whole process group, and so to the command too.
//!
//! A signal does not say so, and informer does not see it reach a command that is untraced or that takes signals with
//! `sigwait` or `signalfd`. So an idle process in the group reports what it gets. It is a program of its own, and no
//! child of informer's, so that nobody who looks for informer or the command by name, file or parent finds it.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use libc::signalfd_siginfo;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::arch::{Kernel, Native};
use crate::{Pid, Signal, Status, page_size, running, usage};

const NAME: &str = "signal-witness";
/// By then informer has dealt with its own copy of a signal.
const KEPT_FOR: Duration = Duration::from_secs(5);

pub(crate) struct Witness {
    pid: Pid,
    /// The witness ends when this is closed.
    reports: PipeReader,
    /// When informer heard of each signal, its number and its sender.
    seen: Vec<(Instant, i32, Pid)>,
}

impl Witness {
    pub fn start() -> io::Result<Self> {
        let mut program = File::from(memfd_create(NAME, MFdFlags::MFD_CLOEXEC)?);
        program.write_all(&elf_file())?;
        let (mut reports, writer) = io::pipe()?;
        let signals =
            OwnedFd::from(SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?);
        let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
        command.arg0(NAME).env_clear().current_dir("/").stderr(writer.try_clone()?).stdin(writer).stdout(signals);
        let others: Vec<_> = running::numbered("/proc/self/fd").filter(|&it| it > libc::STDERR_FILENO).collect();
        // SAFETY: it makes only async-signal-safe calls, and passes them only its own variable.
        unsafe {
            command.pre_exec(move || {
                SigSet::all().thread_block()?;
                others.iter().for_each(|&other| _ = libc::fcntl(other, libc::F_SETFD, libc::FD_CLOEXEC));
                if nix::errno::Errno::result(libc::syscall(
                    libc::SYS_clone,
                    libc::SIGCHLD,
                    0usize,
                    0usize,
                    0usize,
                    0usize,
                ))? != 0
                {
                    libc::_exit(0);
                }
                let pid = libc::getpid();
                libc::write(libc::STDIN_FILENO, (&raw const pid).cast(), size_of::<Pid>());
                Ok(())
            })
        };
        usage::without_counting(|| command.status())?;
        let mut pid = [0; size_of::<Pid>()];
        fcntl(&reports, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        reports.read_exact(&mut pid)?;
        Ok(Self { pid: Pid::from_ne_bytes(pid), reports, seen: Vec::new() })
    }

    /// Whether it has reported all that it was sent.
    pub fn is_idle(&self) -> bool {
        !Status::of(self.pid).is_ok_and(|status| status.is_running())
    }

    pub fn listen(&mut self) {
        self.seen.retain(|(time, ..)| time.elapsed() < KEPT_FOR);
        let mut report = [0; size_of::<signalfd_siginfo>()];
        while self.reports.read_exact(&mut report).is_ok() {
            let [number, sender] = [offset_of!(signalfd_siginfo, ssi_signo), offset_of!(signalfd_siginfo, ssi_pid)]
                .map(|at| i32::from_ne_bytes(report.as_chunks().0[at / 4]));
            self.seen.push((Instant::now(), number, sender));
        }
    }

    /// Whether it has got this signal too, from the same sender, no more than `slack` before informer did.
    pub fn claim(&mut self, signal: &Signal, received: Instant, slack: Duration) -> bool {
        self.listen();
        let is_twin = |&(time, number, sender): &(Instant, i32, Pid)| {
            (number, sender) == (signal.number, signal.sender()) && time + slack >= received
        };
        let Some(twin) = self.seen.iter().position(is_twin) else { return false };
        // Several of a signal that is not queued may have reached the witness as one.
        if signal.number >= libc::SIGRTMIN() {
            self.seen.remove(twin);
        }
        true
    }
}

/// The witness's program, in one segment.
fn elf_file() -> Vec<u8> {
    const BASE: u64 = 0x40_0000;
    let (header, segment) = (size_of::<libc::Elf64_Ehdr>() as u16, size_of::<libc::Elf64_Phdr>() as u16);
    let code_at = u64::from(header + segment);
    let size = code_at + Native::WITNESS.len() as u64;
    [
        &b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0"[..],
        [libc::ET_EXEC, Native::ELF_MACHINE, 1, 0].map(u16::to_le_bytes).as_flattened(),
        [BASE + code_at, header.into(), 0].map(u64::to_le_bytes).as_flattened(),
        [0, 0, header, segment, 1, 0, 0, 0].map(u16::to_le_bytes).as_flattened(),
        [libc::PT_LOAD, libc::PF_R | libc::PF_X].map(u32::to_le_bytes).as_flattened(),
        [0, BASE, BASE, size, size, page_size()].map(u64::to_le_bytes).as_flattened(),
        Native::WITNESS,
    ]
    .concat()
}
