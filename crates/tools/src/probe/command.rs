//! Ends the command with the script, as bpftrace's `-c` does, and runs the script's own commands.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use supervise::Pid;

const MOST_OUTPUT: usize = 16 << 20;
/// How often informer looks whether the shell has ended, or the user wants informer to.
const PATIENCE_MS: i32 = 10;
/// So long may commands go on, all together, once the user has asked informer to end.
const GRACE: Duration = Duration::from_secs(1);

fn is_asked_to_end() -> bool {
    // SAFETY: zeros are an empty set, and the calls touch only that.
    unsafe {
        let mut pending = std::mem::zeroed();
        libc::sigpending(&mut pending);
        [libc::SIGINT, libc::SIGTERM].into_iter().any(|signal| libc::sigismember(&pending, signal) == 1)
    }
}

/// The request stays pending until informer is done with the commands that are queued.
fn is_out_of_time() -> bool {
    thread_local!(static ASKED_AT: Cell<Option<Instant>> = const { Cell::new(None) });
    ASKED_AT.set(is_asked_to_end().then(|| ASKED_AT.get().unwrap_or_else(Instant::now)));
    ASKED_AT.get().is_some_and(|at| at.elapsed() > GRACE)
}

/// Waits at most so long for something to read. With no pipe, it only waits.
fn is_readable(pipe: Option<&impl AsRawFd>, milliseconds: i32) -> bool {
    let mut wanted = libc::pollfd { fd: pipe.map_or(-1, AsRawFd::as_raw_fd), events: libc::POLLIN, revents: 0 };
    // SAFETY: the kernel touches only that one entry.
    unsafe { libc::poll(&mut wanted, 1, milliseconds) > 0 }
}

/// Runs a line of the shell, and gives its output and why that is cut, if it is. It gets none of the program's input, and
/// starts with no signal blocked. What it leaves in the background is not waited for.
pub(super) fn output_of(line: &str) -> io::Result<(Vec<u8>, Option<String>)> {
    if is_out_of_time() {
        return Err(io::Error::other("informer was asked to end"));
    }
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", line]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::inherit()).process_group(0);
    // SAFETY: zeros are an empty set, and `sigprocmask` may be called between a fork and an exec.
    unsafe {
        shell.pre_exec(|| {
            libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
            Ok(())
        });
    }
    let (mut shell, mut is_killed) = (shell.spawn()?, false);
    let (mut pipe, mut output, mut piece) = (shell.stdout.take(), Vec::new(), [0; 1 << 14]);
    loop {
        // It fails if the kernel has reaped the shell, as it does where SIGCHLD is ignored.
        let has_ended = !matches!(shell.try_wait(), Ok(None));
        let patience = if has_ended {
            0
        } else if pipe.is_some() {
            PATIENCE_MS
        } else {
            1
        };
        if is_readable(pipe.as_ref(), patience) {
            let length = pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut piece))?;
            output.extend(&piece[..length]);
            pipe.take_if(|_| length == 0 || output.len() > MOST_OUTPUT);
        } else if has_ended {
            let cut = match is_killed {
                true => Some("as informer was asked to end".into()),
                false => (output.len() > MOST_OUTPUT).then(|| format!("at {MOST_OUTPUT} bytes")),
            };
            output.truncate(MOST_OUTPUT);
            return Ok((output, cut));
        }
        if !has_ended && is_out_of_time() {
            is_killed = true;
            // SAFETY: the call touches no memory, and the shell that leads the group has not been reaped.
            unsafe { libc::killpg(shell.id() as Pid, libc::SIGKILL) };
        }
    }
}

/// The process must be one that informer has started and not yet reaped, so that the id is still its own.
pub(super) fn terminate(pid: Pid) {
    // SAFETY: the call touches no memory.
    unsafe { libc::kill(pid, libc::SIGTERM) };
}
