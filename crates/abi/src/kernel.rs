//! Linux's constants, as far as the runtime needs them.

use crate::checked::from_kernel;

from_kernel! { general, u64:
    CLOCK_MONOTONIC = 1,
    CLONE_UNTRACED = 0x80_0000,
    FUTEX_WAIT = 0,
    FUTEX_WAKE = 1,
    MAP_ANONYMOUS = 0x20,
    MAP_FIXED = 0x10,
    MAP_HUGETLB = 0x40000,
    MAP_PRIVATE = 2,
    MAP_TYPE = 0xf,
    MREMAP_DONTUNMAP = 4,
    MREMAP_FIXED = 2,
    PROC_SUPER_MAGIC = 0x9fa0,
    PROT_EXEC = 4,
    PROT_GROWSDOWN = 0x100_0000,
    PROT_WRITE = 2,
}
from_kernel! { general, u32:
    FUTEX_OWNER_DIED = 0x4000_0000,
    MADV_DONTNEED = 4,
    MADV_DONTNEED_LOCKED = 24,
    RLIMIT_AS = 9,
    SEEK_SET = 0,
    USERFAULTFD_IOC = 0xaa,
    S_IFMT = 0o170000,
    S_IFREG = 0o100000,
}
from_kernel! { general, i64: AT_FDCWD = -100, }
from_kernel! { errno, i64: EINVAL = 22, }
from_kernel! { ptrace, u64: PTRACE_TRACEME = 0, PTRACE_ATTACH = 16, PTRACE_SEIZE = 0x4206, SECCOMP_MODE_STRICT = 1, }
from_kernel! { ptrace, u32: SECCOMP_SET_MODE_STRICT = 0, SECCOMP_SET_MODE_FILTER = 1, }
from_kernel! { prctl, u32: PR_SET_DUMPABLE = 4, PR_SET_SECCOMP = 22, }

/// From `<linux/shm.h>`.
pub const SHM_EXEC: u64 = 0o100000;
