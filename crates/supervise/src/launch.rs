//! Starts the command with the descriptors, signals and limits that informer was started with.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::tracee::{self, Order, Report};
use crate::{OwnSignals, Tracee, proc, reserve};

pub(crate) const WITHOUT_CHILDREN: i32 =
    libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_TRACECLONE;
pub(crate) const WITH_CHILDREN: i32 = WITHOUT_CHILDREN | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(
        "cannot find the command {command:?}\n  Check its name and your PATH. A script's interpreter must exist, too."
    )]
    NotFound { command: OsString },
    #[error("cannot run {command:?}: {cause}\n  Check that it is a program and that you may execute it.")]
    CannotRun { command: OsString, cause: io::Error },
    #[error("cannot start a process")]
    Failed(#[from] io::Error),
}

/// Before `main`, Rust ignores SIGPIPE and opens closed standard descriptors. The command must see neither.
static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = note_inheritance;

extern "C" fn note_inheritance() {
    // SAFETY: each call only asks, into memory of the right type for which zeros are valid.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &raw mut action);
        SIGPIPE_WAS_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
        for (descriptor, was_closed) in (0..).zip(&WAS_CLOSED) {
            was_closed.store(libc::fcntl(descriptor, libc::F_GETFD) < 0, Relaxed);
        }
    }
}

/// Gives the command at its exec stop or, with the reason, running untraced.
pub(crate) fn launch(command: &[OsString], signals: &OwnSignals) -> Result<(Tracee, Option<io::Error>), LaunchError> {
    if proc::is_foreign() {
        return Err(io::Error::other(proc::FOREIGN).into());
    }
    let words = command
        .iter()
        .map(|word| CString::new(word.as_bytes()))
        .collect::<Result<Vec<_>, _>>()
        .map_err(io::Error::from)?;
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    let name = command.first().cloned().ok_or_else(|| io::Error::other("the command is empty"))?;
    let ((mut wait_to_go, mut go), (mut failure, mut report_failure)) = (io::pipe()?, io::pipe()?);
    let disposition = |ignored: bool| if ignored { libc::SIG_IGN } else { libc::SIG_DFL };

    // SAFETY: other threads may hold locks, so the child makes only async-signal-safe calls and never returns.
    let pid = unsafe {
        let pid = nix::errno::Errno::result(libc::fork()).map_err(io::Error::from)?;
        if pid == 0 {
            libc::close(go.as_raw_fd());
            _ = wait_to_go.read(&mut [0]);
            libc::signal(libc::SIGPIPE, disposition(SIGPIPE_WAS_IGNORED.load(Relaxed)));
            libc::signal(libc::SIGCHLD, disposition(signals.sigchld_was_ignored));
            _ = signals.inherited_mask.thread_set_mask();
            (0..)
                .zip(&WAS_CLOSED)
                .filter(|(_, was_closed)| was_closed.load(Relaxed))
                .for_each(|(descriptor, _)| _ = libc::close(descriptor));
            libc::execvp(pointers[0], pointers.as_ptr());
            _ = report_failure.write(&nix::errno::Errno::last_raw().to_ne_bytes());
            libc::_exit(127);
        }
        pid
    };
    drop(report_failure);
    let root = Tracee { pid, tid: pid };
    let refusal = root.order(Order::Seize, WITH_CHILDREN).err();
    go.write_all(&[0])?;
    allow_many_descriptors();
    if refusal.is_none() && runs_to_exec(root, signals) {
        return Ok((root, None));
    }
    let mut code = [0; 4];
    match failure.read_exact(&mut code).map(|()| io::Error::from_raw_os_error(i32::from_ne_bytes(code))) {
        Ok(cause) if cause.kind() == io::ErrorKind::NotFound || is_missing_from_path(&name) => {
            Err(LaunchError::NotFound { command: name })
        }
        Ok(cause) => Err(LaunchError::CannotRun { command: name, cause }),
        Err(_) if refusal.is_some() => Ok((root, refusal)),
        Err(_) => Err(LaunchError::CannotRun { command: name, cause: io::Error::other("it was killed as it started") }),
    }
}

/// informer keeps descriptors for each live process.
pub(crate) fn allow_many_descriptors() {
    // A limit that stays low shows where it is met.
    _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    reserve::fill();
}

/// Once the command has started: whoever is at the other end of a pipe must see it close when the command closes it.
/// Standard error stays open, for informer's own messages.
pub fn close_inherited_pipes() {
    let (Ok(entries), Ok(null)) = (std::fs::read_dir("/proc/self/fd"), std::fs::File::open("/dev/null")) else {
        return;
    };
    let is_pipe = |entry: &std::fs::DirEntry| {
        std::fs::metadata(entry.path()).is_ok_and(|file| file.file_type().is_fifo() || file.file_type().is_socket())
    };
    let pipes = entries.flatten().filter(is_pipe).filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for descriptor in pipes.filter(|&descriptor| descriptor != libc::STDERR_FILENO) {
        // SAFETY: all that informer opens itself is closed on exec, so nothing owns this one, and it stays valid.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
                libc::dup2(null.as_raw_fd(), descriptor);
            }
        }
    }
}

/// `execvp` says "permission denied" if it finds nothing and any folder of the path is closed to the user.
fn is_missing_from_path(name: &OsStr) -> bool {
    let lacks_it = |path: OsString| !std::env::split_paths(&path).any(|folder| folder.join(name).exists());
    !name.as_bytes().contains(&b'/') && std::env::var_os("PATH").is_some_and(lacks_it)
}

fn runs_to_exec(root: Tracee, signals: &OwnSignals) -> bool {
    loop {
        match tracee::report(Some(root.tid), false).map(|(_, report)| report) {
            None => signals.await_child(),
            Some(Report::Event(libc::PTRACE_EVENT_EXEC, _)) => return true,
            Some(Report::Exited(_) | Report::Killed(_)) => return false,
            Some(Report::Signal(signal)) => _ = root.order(Order::Continue, signal),
            Some(_) => _ = root.order(Order::Continue, 0),
        }
    }
}
