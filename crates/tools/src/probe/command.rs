//! Ends the command with the script, as bpftrace's `-c` does.

#![allow(unsafe_code)]

use supervise::Pid;

/// The process must be one that informer has started and not yet reaped, so that the id is still its own.
pub(super) fn terminate(pid: Pid) {
    // SAFETY: the call touches no memory.
    unsafe { libc::kill(pid, libc::SIGTERM) };
}
