//! System calls, made directly: the C library's versions may be wrapped, set `errno` and are cancellation points.

use core::ops::Range;
use core::ptr::NonNull;

use crate::arch::{call, system_call};

const READ: usize = 1;
const READ_WRITE: usize = 3;

pub fn map(bytes: usize) -> Option<NonNull<u8>> {
    const PRIVATE_ANONYMOUS: usize = 0x22;
    // SAFETY: a new mapping at a place of the kernel's choice disturbs nothing.
    let address = unsafe { system_call(call::MMAP, [0, bytes, READ_WRITE, PRIVATE_ANONYMOUS, usize::MAX, 0]) };
    NonNull::new(usize::try_from(address).ok()? as *mut u8)
}

/// # Safety
/// The memory came from [`map`] and is no longer used.
pub unsafe fn unmap(start: NonNull<u8>, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { system_call(call::MUNMAP, [start.as_ptr() as usize, bytes, 0, 0, 0, 0]) };
}

/// Makes pages read-only or writable, never executable, and tells whether that worked.
///
/// # Safety
/// The pages hold no code, and nothing but the caller writes to them.
pub unsafe fn protect(pages: &Range<usize>, writable: bool) -> bool {
    let protection = if writable { READ_WRITE } else { READ };
    // SAFETY: the caller's promise.
    unsafe { system_call(call::MPROTECT, [pages.start, pages.len(), protection, 0, 0, 0]) == 0 }
}

/// Has the kernel OR zero into an aligned word, atomically, which fails where a store would fault.
pub fn is_writable(word: usize) -> bool {
    const WAKE_OP_PRIVATE: usize = 5 | 128;
    const OR_ZERO: usize = 2 << 28;
    // SAFETY: the word keeps its value.
    unsafe { system_call(call::FUTEX, [word, WAKE_OP_PRIVATE, 0, 0, word, OR_ZERO]) >= 0 }
}

pub fn is_mapped(page: usize) -> bool {
    const ASYNCHRONOUS: usize = 1;
    // SAFETY: Linux only checks the range for this kind of `msync`.
    unsafe { system_call(call::MSYNC, [page, 1, ASYNCHRONOUS, 0, 0, 0]) == 0 }
}

pub fn write_to_standard_error(text: &[u8]) {
    // SAFETY: the kernel only reads the slice.
    unsafe { system_call(call::WRITE, [2, text.as_ptr() as usize, text.len(), 0, 0, 0]) };
}

pub fn sleep(nanoseconds: usize) {
    let time = [0, nanoseconds];
    // SAFETY: the kernel only reads the array, which has the layout of a `timespec`.
    unsafe { system_call(call::NANOSLEEP, [time.as_ptr() as usize, 0, 0, 0, 0, 0]) };
}

pub fn thread_id() -> u32 {
    // SAFETY: takes nothing and changes nothing.
    unsafe { system_call(call::GETTID, [0; 6]) as u32 }
}
