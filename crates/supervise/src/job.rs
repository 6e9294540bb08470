//! The shell's job, when the command makes a process group of its own, as `timeout` does.
//!
//! Alone, the command leads its job already and the call changes nothing. Under informer it takes the command out of
//! the group that the shell and the terminal know, so informer stands in for it.

use std::fs::File;
use std::io;

use nix::unistd::{self, getpgid, getpgrp, getpid, getsid, tcgetpgrp, tcsetpgrp};

use crate::{Pid, Signal, Tracee};

/// The command's own group, if alone that would have been informer's.
pub(crate) fn split_group(command: Pid) -> Option<unistd::Pid> {
    let command = unistd::Pid::from_raw(command);
    let has_split = getpgrp() == getpid() && getpgid(Some(command)) == Ok(command);
    (has_split && getsid(Some(command)) == getsid(None)).then_some(command)
}

pub(crate) fn is_in_foreground(command: Pid) -> bool {
    tcgetpgrp(io::stdin()).is_ok_and(|group| group == getpgrp() || Some(group) == split_group(command))
}

/// Gives the terminal to a split group that is about to be stopped for using it. The signal is then needless.
pub(crate) fn hand_over_terminal(command: Pid, thread: Tracee, signal: Signal) -> bool {
    let hand_over = || {
        let group =
            split_group(command).filter(|&group| getpgid(Some(unistd::Pid::from_raw(thread.pid))) == Ok(group))?;
        let terminal = File::open("/dev/tty").ok()?;
        tcgetpgrp(&terminal).ok().filter(|&owner| owner == getpgrp() || owner == group)?;
        tcsetpgrp(&terminal, group).ok()
    };
    signal.code == libc::SI_KERNEL && matches!(signal.number, libc::SIGTTIN | libc::SIGTTOU) && hand_over().is_some()
}
