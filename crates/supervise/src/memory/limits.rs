//! The limits on a target's memory, which count informer's mappings with the program's own.

use std::io;

use linux_raw_sys::general::CAP_IPC_LOCK;
use nix::errno::Errno;

use crate::Tracee;
use crate::proc::{self, Fields};

impl Tracee {
    /// The soft and the hard limit of `ulimit -v`, in bytes.
    pub fn address_limits(self) -> io::Result<[u64; 2]> {
        self.limits(libc::RLIMIT_AS as _, "Max address space")
    }

    pub fn set_address_limits(self, limits: [u64; 2]) -> io::Result<()> {
        // SAFETY: an `rlimit64` is two such words, and the old one is not asked for.
        let result =
            unsafe { libc::syscall(libc::SYS_prlimit64, self.tid, libc::RLIMIT_AS, &raw const limits, 0usize) };
        Ok(Errno::result(result).map(drop)?)
    }

    /// The system call is quicker, but fails on a process that has changed its user.
    fn limits(self, resource: i32, label: &str) -> io::Result<[u64; 2]> {
        let mut limits = [0u64; 2];
        // SAFETY: an `rlimit64` is two such words, and a null one changes nothing.
        if unsafe { libc::syscall(libc::SYS_prlimit64, self.tid, resource, 0usize, &raw mut limits) } == 0 {
            return Ok(limits);
        }
        let text = std::fs::read_to_string(format!("/proc/{}/limits", self.tid))?;
        let line = text.lines().find_map(|line| line.strip_prefix(label)).ok_or(Errno::ESRCH)?;
        let mut words = line.split_whitespace().map(|word| word.parse().unwrap_or(libc::RLIM64_INFINITY));
        Ok(limits.map(|_| words.next().unwrap_or(libc::RLIM64_INFINITY)))
    }

    fn bytes_in_status(self, key: &str) -> io::Result<u64> {
        Ok(Fields::read(format!("/proc/{}/status", self.tid))?.number(key).unwrap_or(0) * 1024)
    }

    /// All that counts against `address_limits`.
    pub fn mapped_bytes(self) -> io::Result<u64> {
        self.bytes_in_status("VmSize")
    }

    pub fn has_locked_memory(self) -> bool {
        self.bytes_in_status("VmLck").is_ok_and(|bytes| bytes > 0)
    }

    /// Whether `mlockall` would accept a process of this size.
    pub fn may_lock(self, bytes: u64) -> io::Result<bool> {
        let [limit, _] = self.limits(libc::RLIMIT_MEMLOCK as _, "Max locked memory")?;
        let status = Fields::read(format!("/proc/{}/status", self.tid))?;
        let capabilities = status.word("CapEff").and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0);
        // The capability counts only in the first user namespace, which alone maps every id.
        let is_outermost =
            || proc::read(format!("/proc/{}/uid_map", self.tid)).map_or(true, |map| map.ends_with(b" 4294967295\n"));
        Ok(bytes <= limit || (capabilities >> CAP_IPC_LOCK & 1 == 1 && is_outermost()))
    }
}
