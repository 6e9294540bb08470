//! System V shared memory, which `ulimit -f` does not count as it counts a file in memory.

use std::io;
use std::os::unix::fs::MetadataExt;

use model::TargetAddress;
use nix::errno::Errno;

use crate::proc::Fields;
use crate::{Injector, Tracee};

/// The high half of each key. `/proc/PID/maps` shows it, which tells these segments from a program's own.
const KEY_PREFIX: i32 = 0x696e_0000;
pub(super) const NAME_PREFIX: &str = "/SYSV696e";

/// Attached here, and marked to go once nothing has it attached.
pub(super) struct Segment {
    id: i32,
    pub start: usize,
}

impl Segment {
    pub fn new(size: usize) -> io::Result<Self> {
        let flags = libc::IPC_CREAT | libc::IPC_EXCL | libc::SHM_NORESERVE | 0o600;
        // SAFETY: the call passes only numbers.
        let make = |low: u16| Errno::result(unsafe { libc::shmget(KEY_PREFIX | i32::from(low), size, flags) });
        let id = (0..=u16::MAX).map(make).find(|made| *made != Err(Errno::EEXIST)).unwrap_or(Err(Errno::EEXIST))?;
        // SAFETY: the kernel chooses a free address, and removal reads no buffer.
        let start = unsafe {
            let start = Errno::result(libc::shmat(id, std::ptr::null(), 0));
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            start
        };
        Ok(Self { id, start: start? as usize })
    }

    /// Linux lets a process attach a segment that is marked to go.
    pub fn attach_in(&self, thread: Tracee, injector: &mut Injector<'_>) -> io::Result<TargetAddress> {
        let namespace = |process: &str| std::fs::metadata(format!("/proc/{process}/ns/ipc")).map(|it| it.ino()).ok();
        // There the same number would be some other segment.
        if namespace("self") != namespace(&thread.tid.to_string()) {
            return Err(io::Error::other("`ulimit -f` leaves informer no memory to share with its IPC namespace"));
        }
        if let Some(user) = Fields::read(format!("/proc/{}/status", thread.tid))?.number("Uid") {
            self.give_to(user as u32)?;
        }
        injector.call(libc::SYS_shmat, &[self.id as u64, 0, 0]).map(TargetAddress)
    }

    /// informer keeps its own access, as the creator.
    fn give_to(&self, user: u32) -> io::Result<()> {
        // SAFETY: the struct is plain numbers, and each call reads or fills just that.
        unsafe {
            let mut about: libc::shmid_ds = std::mem::zeroed();
            Errno::result(libc::shmctl(self.id, libc::IPC_STAT, &mut about))?;
            about.shm_perm.uid = user;
            Errno::result(libc::shmctl(self.id, libc::IPC_SET, &mut about))?;
        }
        Ok(())
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: every use of the memory borrows the view that owns this.
        unsafe { libc::shmdt(self.start as *const _) };
    }
}
