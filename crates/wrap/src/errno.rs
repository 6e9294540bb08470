//! The calling thread's `errno`.

use core::ffi::c_int;

unsafe extern "C" {
    #[cfg_attr(target_os = "linux", link_name = "__errno_location")]
    #[cfg_attr(target_os = "macos", link_name = "__error")]
    safe fn location() -> *mut c_int;
}

#[inline]
pub fn get() -> c_int {
    // SAFETY: the C library gives each thread an `errno` that lives as long as the thread.
    unsafe { *location() }
}

#[inline]
pub fn set(code: c_int) {
    // SAFETY: as in `get`.
    unsafe { *location() = code }
}
