//! Says what the process records leave out.

use model::{Gap, GapKind, Process};

/// Why a process runs on untraced.
#[derive(Clone, Copy)]
pub(super) enum Release {
    Forced,
    /// By `--let-go`, so nothing that was asked for is hidden.
    Asked,
}

pub(super) fn let_go(release: Release, reason: &str) -> Gap {
    let kind = if matches!(release, Release::Forced) { GapKind::Process } else { GapKind::Detail };
    Gap::new(
        kind,
        format!("A process was let go, because {reason}. It is recorded only in part, and its children not at all."),
    )
}

pub(super) fn never_traced() -> Gap {
    let reason = "A process ran where ptrace could not follow, as a child of CLONE_UNTRACED does, and is not recorded.";
    Gap::new(GapKind::Process, reason)
}

pub(super) fn partial_peak(process: &Process) -> Option<Gap> {
    let reason = "The peak memory of a process is a lower bound: before an exec it was only sampled, since the kernel's \
                  figure includes a parent's or a child's.";
    process.peak_is_partial.then(|| Gap::new(GapKind::Detail, reason).in_process(process.pid))
}

/// For one that was followed to its end.
pub(super) fn missing_figures(process: &Process) -> Option<Gap> {
    let is_whole = process.user_ns.and(process.peak_rss_bytes).and(process.read_bytes).is_some()
        && process.images.iter().all(|image| image.exe.is_some() && image.cwd.is_some());
    let reason = "Some figures of a process are not known: the kernel kept them from informer, or it was killed \
                  before they were read.";
    (!is_whole && process.let_go.is_none()).then(|| Gap::new(GapKind::Detail, reason).in_process(process.pid))
}
