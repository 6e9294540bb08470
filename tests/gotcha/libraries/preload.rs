//! The preload library of ../cases/interpose.cpp. Like case.h's wrappers, its `echo` appends a digit: 5.

use std::ffi::{c_char, c_int, c_void};

type Compare = extern "C-unwind" fn(*const c_void, *const c_void) -> c_int;

#[allow(non_camel_case_types)]
type sigaction = c_void;

const EIO: c_int = 5;

unsafe extern "C" {
    safe fn echo(x: c_int) -> c_int;
}

fn fail_with_enoent() {
    std::fs::metadata("/absent/absent").unwrap_err();
}

wrap::interpose! {
    setup { println!("setup {}", echo(0)) }
    teardown { println!("teardown {}", echo(0)) }

    unsafe fn echo(x: c_int) -> c_int => |next| {
        assert_ne!(x, 666, "asked to panic");
        let reentered = if x == 0 { echo(0) } else { 0 };
        unsafe { next.call(x * 10 + 5 + reentered) }
    }

    unsafe fn retired(x: c_int) -> c_int => |next| { -unsafe { next.call(x) } }

    unsafe fn close(descriptor: c_int) -> c_int => |next| {
        fail_with_enoent();
        let result = unsafe { next.call(descriptor) };
        fail_with_enoent();
        result
    }

    unsafe fn fsync(_descriptor: c_int) -> c_int => |next| {
        next.set_errno(EIO);
        -1
    }

    // A type may have its function's name.
    unsafe fn sigaction(signal: c_int, new: *const sigaction, old: *mut sigaction) -> c_int => |next| {
        unsafe { next.call(signal, new, old) }
    }

    unsafe fn pause() -> c_int => |next| { unsafe { next.call() } }

    unsafe fn qsort(items: *mut c_void, count: usize, size: usize, compare: Compare) => |next| {
        let next = if count == 2 { next } else { next.unguarded() };
        unsafe { next.call(items, count, size, compare) }
    }

    // The search for a next definition itself calls these.
    unsafe fn strlen(text: *const c_char) -> usize => |next| { unsafe { next.call(text) } }
    unsafe fn memcpy(to: *mut c_void, from: *const c_void, size: usize) -> *mut c_void => |next| {
        unsafe { next.call(to, from, size) }
    }
    unsafe fn dl_iterate_phdr(visit: *const c_void, data: *mut c_void) -> c_int => |next| {
        unsafe { next.call(visit, data) }
    }
}
