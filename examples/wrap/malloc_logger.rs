//! A preload library that logs each `malloc` and `free` to standard error.
//!
//!     cargo build --release --example malloc_logger
//!     LD_PRELOAD=target/release/examples/libmalloc_logger.so ls

use std::ffi::{c_int, c_void};

unsafe extern "C" {
    fn write(descriptor: c_int, bytes: *const u8, count: usize) -> isize;
}

/// One `write` keeps the line whole among threads. `eprintln!` takes a lock, which a forked child may find held.
fn log(line: &str) {
    // SAFETY: the pointer and the length are those of a string.
    unsafe { write(2, line.as_ptr(), line.len()) };
}

// The bodies allocate. Those calls go straight to the allocator.
wrap::interpose! {
    unsafe fn malloc(size: usize) -> *mut c_void => |next| {
        // SAFETY: the call is passed on as it came.
        let block = unsafe { next.call(size) };
        log(&format!("malloc({size}) = {block:p}\n"));
        block
    }

    unsafe fn free(block: *mut c_void) => |next| {
        log(&format!("free({block:p})\n"));
        // SAFETY: as above.
        unsafe { next.call(block) }
    }
}
