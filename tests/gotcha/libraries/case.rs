//! What the Rust programs in ../cases share. As in case.h, `echo(0)` spells the stack, outermost first.
#![allow(dead_code)]

use std::ffi::{CStr, c_char, c_int, c_void};

pub type Echo = extern "C" fn(c_int) -> c_int;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    pub fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    pub fn dlclose(library: *mut c_void) -> c_int;
}

pub fn load(path: &CStr) -> *mut c_void {
    const RTLD_LAZY: c_int = 1;
    let library = unsafe { dlopen(path.as_ptr(), RTLD_LAZY) };
    assert!(!library.is_null(), "cannot open {path:?}");
    library
}

pub fn find<F>(library: *mut c_void, name: &CStr) -> F {
    let address = unsafe { dlsym(library, name.as_ptr()) };
    assert!(!address.is_null(), "no {name:?}");
    unsafe { std::mem::transmute_copy(&address) }
}

/// Defines a `main` that runs the case that its argument names.
macro_rules! cases {
    ($(fn $name:ident() $body:block)*) => {
        fn main() {
            match std::env::args().nth(1).expect("the name of a case").as_str() {
                $(stringify!($name) => $body)*
                other => panic!("no case is named {other}"),
            }
        }
    };
}
