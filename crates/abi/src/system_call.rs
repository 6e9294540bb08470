//! System calls by their numbers on this architecture.

pub use crate::arch::native::system_call::*;

/// The calls that may need informer before they are made.
#[rustfmt::skip]
pub const WATCHED: [u64; 20] = [
    PTRACE, PRCTL, THREAD_CONTROL, SECCOMP, EXECVE, EXECVEAT, CLONE, CLONE3,
    MPROTECT, PKEY_MPROTECT, MADVISE, PWRITE, LSEEK,
    MMAP, MUNMAP, MREMAP, BRK, SETRLIMIT, PRLIMIT, MLOCKALL,
];
/// As the argument of a site: the number is known only when the call is made.
pub const UNKNOWN: u32 = i32::MAX as u32;
