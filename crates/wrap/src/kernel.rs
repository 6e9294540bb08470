//! System calls, made directly: the C library's versions may be wrapped, set `errno` and are cancellation points.

use core::ops::Range;
use core::ptr::NonNull;

use crate::arch::{call, system_call};

pub const READ: usize = 1;
pub const WRITE: usize = 2;
pub const EXECUTE: usize = 4;
const PRIVATE_ANONYMOUS: usize = 0x22;

pub fn map(bytes: usize) -> Option<NonNull<u8>> {
    // SAFETY: a new mapping at a place of the kernel's choice disturbs nothing.
    let address = unsafe { system_call(call::MMAP, [0, bytes, READ | WRITE, PRIVATE_ANONYMOUS, usize::MAX, 0]) };
    NonNull::new(usize::try_from(address).ok()? as *mut u8)
}

/// Maps memory at exactly this place, if that is free.
pub fn map_at(place: usize, bytes: usize) -> bool {
    // SAFETY: the place is only a hint, so this disturbs nothing, and nothing knows of a mapping that went elsewhere.
    unsafe {
        let address = system_call(call::MMAP, [place, bytes, READ | WRITE, PRIVATE_ANONYMOUS, usize::MAX, 0]);
        if address > 0 && address as usize != place {
            system_call(call::MUNMAP, [address as usize, bytes, 0, 0, 0, 0]);
        }
        address as usize == place
    }
}

/// A failure only wastes the memory.
///
/// # Safety
/// The memory came from [`map`] and is no longer used.
pub unsafe fn unmap(start: NonNull<u8>, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { system_call(call::MUNMAP, [start.as_ptr() as usize, bytes, 0, 0, 0, 0]) };
}

/// Tells whether it worked.
///
/// # Safety
/// Nothing needs a permission that the pages lose.
pub unsafe fn protect(pages: &Range<usize>, protection: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { system_call(call::MPROTECT, [pages.start, pages.len(), protection, 0, 0, 0]) == 0 }
}

/// Writes to a private page that is not writable, and tells whether that worked.
///
/// # Safety
/// The program stays right with this byte.
pub unsafe fn force_byte(address: usize, byte: u8) -> bool {
    const WRITE_ONLY_CLOSE_ON_EXEC: usize = 0x8_0001;
    // Unlike `self`, this works after the first thread has ended.
    let path = c"/proc/thread-self/mem".as_ptr() as usize;
    // SAFETY: the caller's promise. The descriptor is this function's own.
    unsafe {
        usize::try_from(system_call(call::OPENAT, [0, path, WRITE_ONLY_CLOSE_ON_EXEC, 0, 0, 0])).is_ok_and(|file| {
            let written = system_call(call::PWRITE, [file, &raw const byte as usize, 1, address, 0, 0]);
            system_call(call::CLOSE, [file, 0, 0, 0, 0, 0]);
            written == 1
        })
    }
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

/// There is nowhere to report a failure.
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
