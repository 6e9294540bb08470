//! The processor's own breakpoints, through `perf_event_open`.
//!
//! Debug registers that are set with ptrace outlive informer, and the next hit kills the program. These end with their
//! descriptors, and send no signal: the kernel only counts each hit, and the thread runs on.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;

use model::TargetAddress;
use perf_event_open_sys::bindings as perf;

use crate::arch::{Kernel, Native};
use crate::tracee::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Write,
    Access,
    Execution,
}

/// One address that is watched in one thread.
pub struct Breakpoint {
    event: File,
    taken: u64,
}

impl Breakpoint {
    /// Whether the processor can watch these bytes with one of its registers, and do the program no harm.
    pub fn fits(address: TargetAddress, size: u64) -> bool {
        Native::WATCHES_SAFELY && matches!(size, 1 | 2 | 4 | 8) && address.0.is_multiple_of(size)
    }

    /// The error says why this user can have none here.
    pub fn try_one() -> io::Result<()> {
        static UNTOUCHED: u64 = 0;
        Self::set(0, TargetAddress(&raw const UNTOUCHED as u64), 8, Trigger::Write).map(drop)
    }

    pub fn set(thread: Pid, address: TargetAddress, size: u64, trigger: Trigger) -> io::Result<Self> {
        let (kind, length) = match trigger {
            Trigger::Write => (perf::HW_BREAKPOINT_W, size),
            Trigger::Access => (perf::HW_BREAKPOINT_RW, size),
            Trigger::Execution => (perf::HW_BREAKPOINT_X, size_of::<libc::c_long>() as u64),
        };
        let mut settings = perf::perf_event_attr::default();
        (settings.type_, settings.size) = (perf::PERF_TYPE_BREAKPOINT, size_of::<perf::perf_event_attr>() as u32);
        (settings.bp_type, settings.bp_addr, settings.bp_len) = (kind, address.0, length);
        settings.set_exclude_kernel(1);
        settings.set_exclude_hv(1);
        // SAFETY: the call reads the settings, and gives a new descriptor or -1.
        let event = unsafe {
            match perf_event_open_sys::perf_event_open(&mut settings, thread, -1, -1, perf::PERF_FLAG_FD_CLOEXEC.into())
            {
                ..0 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        Ok(Self { event, taken: 0 })
    }

    /// How many have come since the last call. It works after the thread's end too.
    pub fn take_hits(&mut self) -> io::Result<u64> {
        let mut count = [0; 8];
        self.event.read_exact(&mut count)?;
        let count = u64::from_ne_bytes(count);
        Ok(count - std::mem::replace(&mut self.taken, count))
    }
}
