//! Finds the memory that a process held before an exec, when no stop shows it any more.
//!
//! The kernel keeps one peak for a process. It takes in the memory that the process was forked with, and the peak of
//! each child that it waits for. So that figure is the process's own only where it has risen above both.

/// A child's resident pages are counted apart from its parent's, and it touches a few more on its way to the exec.
const FORK_SLACK: u64 = 2 << 20;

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

    /// Takes the kernel's peak at an exec, and gives it back if the program that has just ended set it.
    pub fn at_exec(&mut self, peak: Option<u64>) -> Option<u64> {
        let own = peak.filter(|&peak| peak > self.0);
        self.raise(peak);
        own
    }
}
