//! Finds the memory that a process held before an exec, when no stop shows it any more.
//!
//! The kernel keeps one peak for a process. It takes in the memory that the process was forked with, and the peak of
//! each child that it waits for. So that figure is the process's own only where it has risen above both.

/// A child's resident pages are counted apart from its parent's, and it touches a few more on its way to the exec.
const FORK_SLACK: u64 = 2 << 20;
/// A peak that may be low by more than this is marked.
const NOTABLE: u64 = 2 << 20;
/// A process with no more may be in an exec, and have lost the memory that its faults were for.
const MIDWAY_IN_EXEC: u64 = 1 << 20;
/// After a fork the parent faults on pages that it has already.
const FAULTS_A_FORK: u64 = 64;

/// How high the kernel's peak of a process is known to be for other causes than its present program.
#[derive(Clone, Copy, Default)]
pub(super) struct Floor(u64);

impl Floor {
    pub fn raise(&mut self, bytes: Option<u64>) {
        self.0 = self.0.max(bytes.unwrap_or(0));
    }

    /// Whether a child of this process may have this peak from its fork alone.
    pub fn covers_child(self, peak: u64) -> bool {
        peak <= self.0 + FORK_SLACK
    }

    /// Whether a peak of this size would not show in the kernel's.
    pub fn hides(self, peak: Option<u64>) -> bool {
        self.0 > peak.unwrap_or(0) + NOTABLE
    }

    /// Takes the kernel's peak at an exec, and gives it back if the program that has just ended set it.
    pub fn at_exec(&mut self, peak: Option<u64>) -> Option<u64> {
        let own = peak.filter(|&peak| peak > self.0);
        self.raise(peak);
        own
    }
}

/// Bounds what a process has held since its peak was last read, by the pages that it has touched.
#[derive(Clone, Copy, Default)]
pub(super) struct Unseen {
    /// The page faults that are accounted for.
    faults: u64,
    /// The most that it may have held before an exec.
    most_bytes: u64,
}

impl Unseen {
    /// Takes its faults, and its peak as read just after them.
    pub fn looked(&mut self, faults: Option<u64>, peak: Option<u64>) {
        self.faults = faults.filter(|_| peak > Some(MIDWAY_IN_EXEC)).unwrap_or(self.faults);
    }

    pub fn forked(&mut self) {
        self.faults += FAULTS_A_FORK;
    }

    /// At an exec where the kernel's peak is not the program's own.
    pub fn at_exec(&mut self, seen: u64, kernel_s: u64, faults: impl FnOnce() -> Option<u64>) {
        if kernel_s > seen + NOTABLE
            && let Some(faults) = faults()
        {
            let touched = faults.saturating_sub(std::mem::replace(&mut self.faults, faults)) * supervise::page_size();
            self.most_bytes = self.most_bytes.max(kernel_s.min(seen + touched));
        }
    }

    pub fn may_exceed(self, peak: u64) -> bool {
        self.most_bytes > peak + NOTABLE
    }
}
