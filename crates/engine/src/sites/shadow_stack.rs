//! Keeps out of a process that has a shadow stack.
//!
//! There a return must match a call. Some stubs push a return address themselves, informer works out calls and returns
//! for a thread that it steps, and an injected system call ends in a return. Each of those would kill the process.

use std::io;

use model::{Gap, GapKind};
use supervise::Tracee;
use supervise::arch::{Machine, Native};

use super::Engine;
use crate::sink::Sink;

fn cause() -> String {
    format!(
        "it uses a shadow stack, which informer's code would break\n  With glibc, {} turns that off",
        Native::NO_SHADOW_STACK
    )
}

pub(super) fn require_none(threads: &[Tracee]) -> io::Result<()> {
    if threads.iter().any(|thread| Native::has_shadow_stack(thread.tid)) {
        Err(io::Error::other(cause()))
    } else {
        Ok(())
    }
}

impl Engine {
    /// The thread is in a stub, from which it returns before it makes the call. The C library makes that before the
    /// program has a second thread.
    pub(super) fn make_way_for_shadow_stack(&mut self, thread: Tracee, out: &mut dyn Sink) {
        if !Native::offers_shadow_stack() {
            return;
        }
        let id = self.threads[&thread.tid].space;
        self.give_up_on(thread.tid, &cause(), out);
        let Some(space) = self.spaces.get_mut(&id) else { return };
        if let Err(error) = space.restore_code(&mut []) {
            let reason = format!("A process of {} has a shadow stack and informer's patches: {error}.", space.program);
            out.gap(Gap::new(GapKind::Disturbance, reason).in_process(thread.pid));
        }
    }
}
