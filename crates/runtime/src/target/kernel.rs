//! The clock, and the questions that the runtime asks of the kernel.

use abi::kernel::{AT_FDCWD, CLOCK_MONOTONIC, EINVAL, PROC_SUPER_MAGIC};
use abi::system_call::{CLOCK_GETTIME, FSTAT, FSTATFS, NEWFSTATAT, SIGPROCMASK};

use super::arch::{Machine, Native};

/// The processor's counter, or else the nanoseconds of `CLOCK_MONOTONIC`.
pub fn ticks() -> u64 {
    if !cfg!(kernel_clock) {
        return Native::counter();
    }
    let mut time = [0u64; 2];
    // SAFETY: the kernel fills a `timespec`, which has this size.
    unsafe { Native::system_call(CLOCK_GETTIME, [CLOCK_MONOTONIC, time.as_mut_ptr() as u64, 0, 0]) };
    time[0] * 1_000_000_000 + time[1]
}

/// The clock, read only after every earlier instruction has completed. What the thread does next has a later time in any
/// other thread too.
pub fn ordered_ticks() -> u64 {
    const MOST_READS_A_TICK: u32 = 1024;
    Native::await_earlier_instructions();
    let now = ticks();
    // A clock that the program has forbidden itself stands still.
    _ = Native::HAS_COARSE_CLOCK && (0..MOST_READS_A_TICK).any(|_| ticks() != now);
    now
}

/// Whether a word can be read. `rt_sigprocmask` copies its set before it rejects a bad request.
pub fn can_read(address: u64) -> bool {
    // SAFETY: with this request the call changes nothing.
    unsafe { Native::system_call(SIGPROCMASK, [u64::MAX, address, 0, 8]) == -EINVAL }
}

/// The device and the inode of an open file, and its mode.
pub fn identify_open(descriptor: u64) -> Option<((u64, u64), u32)> {
    let mut status = [0u64; 18];
    // SAFETY: the kernel fills a `struct stat`, which is no larger.
    let result = unsafe { Native::system_call(FSTAT, [descriptor, status.as_mut_ptr() as u64, 0, 0]) };
    (result == 0).then_some(((status[0], status[1]), status[Native::MODE_IN_STAT] as u32))
}

/// Whether an open file is one of `/proc`.
pub fn is_in_proc(descriptor: u64) -> bool {
    let mut status = [0u64; 15];
    // SAFETY: the kernel fills a `struct statfs`, which is no larger.
    unsafe {
        Native::system_call(FSTATFS, [descriptor, status.as_mut_ptr() as u64, 0, 0]) == 0
            && status[0] == PROC_SUPER_MAGIC
    }
}

/// The device and the inode behind a path, which ends with a zero byte.
pub fn identify_path(path: &[u8]) -> Option<(u64, u64)> {
    identify_path_at(path.as_ptr() as u64)
}

/// The same for any address, which only the kernel reads.
pub fn identify_path_at(path: u64) -> Option<(u64, u64)> {
    let mut status = [0u64; 18];
    // SAFETY: as above, and the kernel only reads the path.
    let result = unsafe { Native::system_call(NEWFSTATAT, [AT_FDCWD as u64, path, status.as_mut_ptr() as u64, 0]) };
    (result == 0).then_some((status[0], status[1]))
}
