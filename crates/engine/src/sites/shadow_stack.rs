//! Keeps out of a process that has a CET shadow stack.
//!
//! There a return must match a call. Some stubs push a return address themselves, informer works out calls and returns
//! for a thread that it steps, and an injected system call ends in a return. Each of those would kill the process.

use std::io;
use std::sync::LazyLock;

use model::{Gap, GapKind};
use supervise::Tracee;

use super::Engine;
use crate::sink::Sink;

const CAUSE: &str = "it uses a shadow stack, which informer's code would break\n  \
                     With glibc, GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK turns that off";

/// Whether the line of a file in `/proc` that starts with `key` holds this word.
fn lists(path: &str, key: &str, word: &str) -> bool {
    let text = std::fs::read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    text.lines()
        .find_map(|line| line.strip_prefix(key))
        .is_some_and(|rest| rest.split_whitespace().any(|it| it == word))
}

pub(super) fn require_none(threads: &[Tracee]) -> io::Result<()> {
    let has_one = |thread: &Tracee| lists(&format!("/proc/{}/status", thread.tid), "x86_Thread_features:", "shstk");
    if is_offered() && threads.iter().any(has_one) { Err(io::Error::other(CAUSE)) } else { Ok(()) }
}

fn is_offered() -> bool {
    const FEATURES: u32 = 7;
    static IS_OFFERED: LazyLock<bool> = LazyLock::new(|| {
        // The processor is asked first, since the kernel's list takes long to make.
        std::arch::x86_64::__cpuid_count(FEATURES, 0).ecx >> 7 & 1 == 1 && lists("/proc/cpuinfo", "flags", "user_shstk")
    });
    *IS_OFFERED
}

impl Engine {
    /// The thread is in a stub, from which it returns before it makes the call. The C library makes that before the
    /// program has a second thread.
    pub(super) fn make_way_for_shadow_stack(&mut self, thread: Tracee, out: &mut dyn Sink) {
        if !is_offered() {
            return;
        }
        let id = self.threads[&thread.tid].space;
        self.give_up_on(thread.tid, CAUSE, out);
        let Some(space) = self.spaces.get_mut(&id) else { return };
        if let Err(error) = space.restore_code(&mut []) {
            let reason = format!("A process of {} has a shadow stack and informer's patches: {error}.", space.program);
            out.gap(Gap::new(GapKind::Disturbance, reason).in_process(thread.pid));
        }
    }
}
