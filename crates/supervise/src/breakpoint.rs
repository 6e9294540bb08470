//! The processor's own breakpoints, through `perf_event_open`.
//!
//! Debug registers that are set with ptrace outlive informer, and the next hit kills the program. These end with their
//! descriptors, and send no signal: the kernel only writes each hit into a ring, and the thread runs on.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use model::TargetAddress;
use perf_event_open_sys::bindings as perf;

use crate::memory::page_size;
use crate::tracee::Pid;

/// It holds a quarter of a second of hits. A user may lock only a few of these, so later rings are smaller.
const LARGEST_RING: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Write,
    Access,
    Execution,
}

pub struct Hit {
    /// For a write or an access, that of the next instruction.
    pub instruction: TargetAddress,
    /// Since boot.
    pub nanoseconds: u64,
}

/// One address that is watched in one thread.
pub struct Breakpoint {
    event: OwnedFd,
    /// A page with the ring's head and tail, and then the ring.
    mapping: NonNull<AtomicU64>,
    ring_size: usize,
    taken: u64,
}

impl Breakpoint {
    /// Whether the processor can watch these bytes with one of its registers.
    pub fn fits(address: TargetAddress, size: u64) -> bool {
        matches!(size, 1 | 2 | 4 | 8) && address.0.is_multiple_of(size)
    }

    /// Whether this user can have so many at once here.
    pub fn are_available(count: usize) -> bool {
        static UNTOUCHED: AtomicU64 = AtomicU64::new(0);
        let own =
            |_| Self::with_ring(0, TargetAddress(UNTOUCHED.as_ptr() as u64), 8, Trigger::Write, page_size() as usize);
        let all = (0..count).map(own).collect::<io::Result<Vec<_>>>();
        all.inspect_err(|error| log::debug!("there are no {count} hardware breakpoints: {error}")).is_ok()
    }

    pub fn set(thread: Pid, address: TargetAddress, size: u64, trigger: Trigger, is_busy: bool) -> io::Result<Self> {
        Self::with_ring(thread, address, size, trigger, if is_busy { LARGEST_RING } else { LARGEST_RING / 64 })
    }

    fn with_ring(
        thread: Pid,
        address: TargetAddress,
        size: u64,
        trigger: Trigger,
        mut ring_size: usize,
    ) -> io::Result<Self> {
        let (kind, length) = match trigger {
            Trigger::Write => (perf::HW_BREAKPOINT_W, size),
            Trigger::Access => (perf::HW_BREAKPOINT_RW, size),
            Trigger::Execution => (perf::HW_BREAKPOINT_X, size_of::<libc::c_long>() as u64),
        };
        let mut settings = perf::perf_event_attr::default();
        (settings.type_, settings.size) = (perf::PERF_TYPE_BREAKPOINT, size_of::<perf::perf_event_attr>() as u32);
        (settings.bp_type, settings.bp_addr, settings.bp_len) = (kind, address.0, length);
        (settings.sample_period, settings.clockid) = (1, libc::CLOCK_BOOTTIME);
        settings.sample_type = (perf::PERF_SAMPLE_IP | perf::PERF_SAMPLE_TIME).into();
        settings.set_exclude_kernel(1);
        settings.set_exclude_hv(1);
        settings.set_use_clockid(1);
        // SAFETY: the call reads the settings, and gives a new descriptor or -1.
        let event = unsafe {
            match perf_event_open_sys::perf_event_open(&mut settings, thread, -1, -1, perf::PERF_FLAG_FD_CLOEXEC.into())
            {
                ..0 => return Err(io::Error::last_os_error()),
                descriptor => OwnedFd::from_raw_fd(descriptor),
            }
        };
        let (page, access) = (page_size() as usize, libc::PROT_READ | libc::PROT_WRITE);
        ring_size = ring_size.max(page);
        loop {
            // SAFETY: the mapping is new, so it replaces nothing.
            let start = unsafe {
                libc::mmap(std::ptr::null_mut(), page + ring_size, access, libc::MAP_SHARED, event.as_raw_fd(), 0)
            };
            match NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED) {
                Some(mapping) => return Ok(Self { event, mapping, ring_size, taken: 0 }),
                None if ring_size > page => ring_size /= 2,
                None => return Err(io::Error::last_os_error()),
            }
        }
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is this long and lives as long as `self`, and any bits are valid for an atomic.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr(), (page_size() as usize + self.ring_size) / 8) }
    }

    /// The hits that have come since the last call.
    pub fn take_hits(&mut self) -> Vec<Hit> {
        let (page, ring) = self.words().split_at(page_size() as usize / 8);
        let [head, tail] = [
            std::mem::offset_of!(perf::perf_event_mmap_page, data_head),
            std::mem::offset_of!(perf::perf_event_mmap_page, data_tail),
        ]
        .map(|at| &page[at / 8]);
        let (end, mut at, mut hits) = (head.load(Acquire), tail.load(Relaxed), Vec::new());
        while at < end {
            let word = |index: u64| ring[(at / 8 + index) as usize % ring.len()].load(Relaxed);
            // The header has the record's kind in 32 bits, flags in 16 and its size in 16.
            if word(0) as u32 == perf::PERF_RECORD_SAMPLE {
                hits.push(Hit { instruction: TargetAddress(word(1)), nanoseconds: word(2) });
            }
            at += (word(0) >> 48).max(8);
        }
        tail.store(end, Release);
        self.taken += hits.len() as u64;
        hits
    }

    /// Ends the watch. Gives the last hits, and how many the kernel has counted but had no room for.
    pub fn close(mut self) -> (Vec<Hit>, u64) {
        let mut count = [0; 8];
        // SAFETY: the first call takes no memory, and the second writes only `count`.
        unsafe {
            perf_event_open_sys::ioctls::DISABLE(self.event.as_raw_fd(), 0);
            libc::read(self.event.as_raw_fd(), count.as_mut_ptr().cast(), count.len());
        }
        (self.take_hits(), u64::from_ne_bytes(count).saturating_sub(self.taken))
    }
}

impl Drop for Breakpoint {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping any more.
        unsafe { libc::munmap(self.mapping.as_ptr().cast(), page_size() as usize + self.ring_size) };
    }
}
