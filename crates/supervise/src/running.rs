//! Finds processes that are running already, and says why one cannot be attached to.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::reserve::with_room;
use crate::{Memory, Pid, Status, Tracee, proc};

/// The kernel keeps this much of a thread's name.
const NAME_LENGTH: usize = 15;
/// From `linux/kcmp.h`.
const KCMP_VM: i32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    #[error(
        "there is no process {0}\n  It may have exited. Look up its id with ps or pgrep, or wait for it with --name."
    )]
    Missing(Pid),
    #[error("process {0} exited before informer could attach\n  Start it under informer, or wait for it with --name.")]
    Ended(Pid),
    #[error(
        "process {pid} is already traced by {name} (process {tracer}), and a process can have only one tracer\n  \
         Detach or end that tracer first."
    )]
    Traced { pid: Pid, tracer: Pid, name: String },
    #[error("no permission to attach to process {pid}: {cause}\n  {remedy}")]
    Forbidden { pid: Pid, cause: String, remedy: &'static str },
    #[error(
        "process {0} runs under a seccomp filter, which may kill it for the system calls that informer would inject\n  \
         Start it under informer, or run informer inside the same container."
    )]
    Sandboxed(Pid),
    #[error(
        "process {0} has a thread that does not stop\n  \
         It may be waiting for a disk or a network file system. Try again later."
    )]
    Restless(Pid),
    #[error("cannot attach to process {pid}: {cause}")]
    Failed { pid: Pid, cause: io::Error },
    #[error("cannot attach to process {pid}: {cause}")]
    Unpatchable { pid: Pid, cause: String },
}

impl AttachError {
    pub(crate) fn refused(thread: Tracee, cause: io::Error) -> Self {
        let pid = thread.pid;
        let Some(status) = thread.status().ok().filter(|status| !status.is_dead()) else { return Self::Ended(pid) };
        if let Some(tracer) = status.tracer() {
            let tracer = Status::of(tracer).ok().and_then(|status| status.process()).unwrap_or(tracer);
            let name = Tracee { pid: tracer, tid: tracer }.name().unwrap_or_default();
            return Self::Traced { pid, tracer, name: format!("{name:?}") };
        }
        let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let (cause, remedy) = match (status.user(), scope.trim()) {
            _ if status.is_kernel_thread() => ("it is a thread of the kernel".into(), "Choose a program's process."),
            (Some(user), _) if user != nix::unistd::geteuid().as_raw() && !nix::unistd::geteuid().is_root() => {
                (format!("it belongs to user {user}"), "Run informer as that user, or as root.")
            }
            (_, scope @ ("1" | "2" | "3")) => (
                format!("kernel.yama.ptrace_scope is {scope}"),
                "Set that to 0 with sysctl, run informer as root, or start the program under informer.",
            ),
            _ => (
                format!("it has changed its user or made itself undumpable, or ptrace is forbidden here ({cause})"),
                "Run informer as root (in a container, with --cap-add=SYS_PTRACE), or start the program under informer.",
            ),
        };
        Self::Forbidden { pid, cause, remedy }
    }
}

pub(crate) fn numbered(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    // A folder or an entry that cannot be read is that of a process that has ended.
    let names =
        with_room(|| Ok(std::fs::read_dir(folder)?.flatten().map(|entry| entry.file_name()).collect::<Vec<_>>()));
    names.unwrap_or_default().into_iter().filter_map(|name| name.to_str()?.parse().ok())
}

pub(crate) fn threads(pid: Pid) -> impl Iterator<Item = Tracee> {
    numbered(&format!("/proc/{pid}/task")).map(move |tid| Tracee { pid, tid })
}

/// A living thread of the process that `id` names or is a thread of, if informer may attach to it.
pub fn inspect(id: Pid) -> Result<Tracee, AttachError> {
    if proc::is_foreign() {
        return Err(AttachError::Failed { pid: id, cause: io::Error::other(proc::FOREIGN) });
    }
    let pid = Status::of(id).ok().and_then(|status| status.process()).ok_or(AttachError::Missing(id))?;
    if pid == std::process::id() as Pid {
        return Err(AttachError::Failed { pid, cause: io::Error::other("it is informer itself") });
    }
    let mut living = threads(pid)
        .filter(|thread| !thread.is_kernel_worker())
        .filter_map(|thread| Some((thread, thread.status().ok()?)));
    let (thread, status) = living.find(|(_, status)| !status.is_dead()).ok_or(AttachError::Ended(pid))?;
    // Opening its memory takes the same permission as tracing it.
    match with_room(|| Memory::of(thread).map(drop)) {
        Ok(()) if status.tracer().is_none() && !status.is_kernel_thread() => Ok(thread),
        opened => Err(AttachError::refused(thread, opened.err().unwrap_or(io::ErrorKind::PermissionDenied.into()))),
    }
}

/// A process's parent, unless the process is just a child of `vfork` that still lives in its parent's memory.
fn parent_apart(pid: Pid, status: &Status) -> Option<Pid> {
    // SAFETY: it passes only numbers.
    status.parent().filter(|&parent| unsafe { libc::syscall(libc::SYS_kcmp, pid, parent, KCMP_VM, 0, 0) } != 0)
}

/// Each living descendant of `ancestors` with its parent, which comes before it. informer's own are left out.
pub fn descendants(ancestors: &[Pid]) -> Vec<(Pid, Pid)> {
    let others = numbered("/proc").filter(|&pid| pid != std::process::id() as Pid && !ancestors.contains(&pid));
    let mut others: Vec<_> = others
        .filter_map(|pid| Some((pid, parent_apart(pid, &Status::of(pid).ok().filter(|it| !it.is_dead())?)?)))
        .collect();
    let mut found: Vec<_> = others.extract_if(.., |(_, parent)| ancestors.contains(parent)).collect();
    let mut next = 0;
    while let Some(&(pid, _)) = found.get(next) {
        found.extend(others.extract_if(.., |&mut (_, parent)| parent == pid));
        next += 1;
    }
    found
}

/// The children of a process that nobody traces. To be quick, it looks only at ids above the parent's.
pub fn untraced_children(parent: Pid) -> Vec<Pid> {
    let is_one = |status: Status| status.parent() == Some(parent) && status.tracer().is_none() && !status.is_dead();
    numbered("/proc").filter(|&pid| pid > parent && Status::of(pid).is_ok_and(is_one)).collect()
}

/// The user's processes that run this program, given by its name or by its path, and that `is_new` accepts.
pub fn named(program: &OsStr, is_new: impl Fn(Pid) -> bool) -> Vec<Pid> {
    let path = program.as_bytes().contains(&b'/').then(|| Path::new(program).canonicalize().unwrap_or(program.into()));
    let short = &program.as_bytes()[..program.len().min(NAME_LENGTH)];
    let runs_it = |process: Tracee| {
        let executable = process.program_path().ok()?;
        // The thread's name is that of the link or the script through which the program was started.
        let is_so_named = || process.name().is_ok_and(|name| name.as_bytes() == short && short.len() < NAME_LENGTH);
        let is_so_called = || {
            let words = process.arguments().unwrap_or_default();
            words.iter().take(2).any(|word| Path::new(word).file_name() == Some(program))
                && process.name().is_ok_and(|name| name.as_bytes() == short)
        };
        match &path {
            Some(path) => executable == *path,
            None => executable.file_name() == Some(program) || is_so_named() || is_so_called(),
        }
        .then_some(())?;
        let status = process.status().ok().filter(|status| status.user() == Some(nix::unistd::getuid().as_raw()))?;
        parent_apart(process.pid, &status)
    };
    let candidates = numbered("/proc").filter(|&pid| pid != std::process::id() as Pid && is_new(pid));
    candidates.filter(|&pid| runs_it(Tracee { pid, tid: pid }).is_some()).collect()
}
