//! Answers what the code in `arch` asks about a stopped thread.

use std::io;

use model::TargetAddress;

use crate::arch::Stopped;
use crate::{Pid, Tracee, restart};

impl Stopped for Tracee {
    fn id(self) -> Pid {
        self.tid
    }

    fn word_at(self, address: TargetAddress) -> io::Result<u64> {
        self.peek(address)
    }

    fn file_at(self, address: TargetAddress) -> Option<(std::fs::File, u64)> {
        let mapping = self.mappings().ok()?.into_iter().find(|mapping| mapping.range.contains(&address))?;
        Some((
            std::fs::File::open(crate::locate(self, &mapping)).ok()?,
            mapping.range.start.0.wrapping_sub(mapping.offset.0),
        ))
    }

    fn blocked_signals(self) -> io::Result<u64> {
        self.signal_mask()
    }

    fn stop_code(self) -> io::Result<i32> {
        self.signal().map(|signal| signal.code)
    }

    fn with_stop_code<T>(self, code: i32, act: impl FnOnce() -> T) -> io::Result<T> {
        let own = self.signal()?;
        let mut changed = own;
        changed.code = code;
        self.set_signal(&changed)?;
        let result = act();
        self.set_signal(&own).map(|()| result)
    }

    fn listed_first_argument(self) -> Option<u64> {
        self.blocking_call()?.1.first().copied()
    }

    fn is_filtered(self) -> bool {
        !self.may_make_any_call()
    }

    fn is_fragile(number: i64) -> bool {
        restart::is_fragile(number)
    }
}
