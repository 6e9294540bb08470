//! The sets of registers that ptrace offers, by their numbers in `linux/elf.h`.

use std::io;

use nix::errno::Errno;

use crate::arch::Stopped;
pub(super) use crate::arch::read_register_set as read;

pub(super) const GENERAL: usize = 1;
pub(super) const FLOATING: usize = 2;
pub(super) const THREAD_POINTER: usize = 0x401;
pub(super) const SYSTEM_CALL: usize = 0x404;
pub(super) const SCALABLE: usize = 0x405;
pub(super) const STREAMING: usize = 0x40b;
pub(super) const PERMISSION_OVERLAY: usize = 0x40f;
pub(super) const GUARDED_STACK: usize = 0x410;

/// 32 registers, the status and the control word, and padding.
pub(super) const FLOATING_BYTES: usize = 528;
/// Enough for the architecture's longest vectors, of 256 bytes.
pub(super) const MOST_SCALABLE_BYTES: usize = 9 << 10;

/// The first of a set. A 32-bit program's may be shorter.
pub(super) fn word(thread: libc::pid_t, set: usize) -> io::Result<u64> {
    let mut bytes = [0; 8];
    read(thread, set, &mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}

pub(super) fn write(thread: libc::pid_t, set: usize, bytes: &[u8]) -> io::Result<()> {
    let mut vector = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel only reads what `vector` describes.
    Ok(Errno::result(unsafe { libc::ptrace(libc::PTRACE_SETREGSET, thread, set, &raw mut vector) }).map(drop)?)
}

/// The kernel's own copy of the first argument of the thread's latest call, which no set has.
pub(super) fn first_argument(thread: impl Stopped) -> io::Result<u64> {
    /// The words of a `ptrace_syscall_info`, up to that argument.
    type Info = [u64; 5];
    // The kernel tells it at a seccomp filter's stop, which it knows by the code of the stop's signal alone.
    let (code, mut info) = (libc::SIGTRAP | libc::PTRACE_EVENT_SECCOMP << 8, Info::default());
    let told = thread.with_stop_code(code, || {
        // SAFETY: the kernel fills no more than the given size.
        Errno::result(unsafe {
            libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, thread.id(), size_of::<Info>(), info.as_mut_ptr())
        })
    })?;
    if told != Err(Errno::EIO) {
        return Ok(told.map(|_| info[4])?);
    }
    // Before Linux 5.3 only `/proc` tells it, and only while the thread has a number. Recent kernels overwrite their
    // copy when a number is set.
    write(thread.id(), SYSTEM_CALL, &0i32.to_ne_bytes())?;
    let first = thread.listed_first_argument();
    write(thread.id(), SYSTEM_CALL, &(-1i32).to_ne_bytes())?;
    first.ok_or(io::ErrorKind::PermissionDenied.into())
}
