//! Ends the command with the script, as bpftrace's `-c` does, and runs the script's own commands.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use supervise::Pid;

/// Runs a line of the shell. It gets none of the program's input, and starts with no signal blocked.
pub(super) fn output_of(line: &str) -> io::Result<Vec<u8>> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", line]).stdin(Stdio::null()).stderr(Stdio::inherit());
    // SAFETY: zeros are an empty set, and `sigprocmask` may be called between a fork and an exec.
    unsafe {
        shell.pre_exec(|| {
            libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
            Ok(())
        });
    }
    shell.output().map(|output| output.stdout)
}

/// The process must be one that informer has started and not yet reaped, so that the id is still its own.
pub(super) fn terminate(pid: Pid) {
    // SAFETY: the call touches no memory.
    unsafe { libc::kill(pid, libc::SIGTERM) };
}
