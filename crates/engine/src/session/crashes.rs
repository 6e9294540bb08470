//! Passes a session's events to the finder of crashes, and records what that finds.

use model::{Gap, GapKind};
use supervise::Event;

use super::Session;
use crate::sink::Sink;

impl Session<'_> {
    /// This follows the engine, which shows a fault in a stub at its original address.
    pub(super) fn look_for_crash(&mut self, event: Event, now_ns: u64) {
        match event {
            Event::Signalled { thread, signal } => self.crashes.signalled(thread, signal),
            Event::Exiting(thread) => self.crashes.exiting(thread, now_ns, &|position, memory| {
                self.engine.as_ref()?.position_in_program(thread.tid, position, memory)
            }),
            Event::Ended { thread, .. } => {
                if let Err(error) = self.crashes.ended(thread) {
                    let reason = format!("A crash has no backtrace: {error}.");
                    self.findings.gap(Gap::new(GapKind::Detail, reason).in_process(thread.pid));
                }
            }
            _ => {}
        }
    }

    /// With `wait`, also those that have yet to get their names.
    pub(super) fn record_crashes(&mut self, wait: bool) {
        self.crashes.take_named(wait).into_iter().for_each(|crash| self.findings.crash(crash));
    }
}
