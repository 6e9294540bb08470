//! A Rust tool in a library of its own, with its own copy of the crate. It appends the digit 7.

use std::ffi::c_int;

use wrap::{Tool, Wrapper};

static ECHO: Wrapper<extern "C" fn(c_int) -> c_int> = Wrapper::new(c"echo", echo);

extern "C" fn echo(x: c_int) -> c_int {
    ECHO.next()(x * 10 + 7)
}

#[unsafe(no_mangle)]
extern "C" fn start_rust_tool() {
    std::mem::forget(unsafe { Tool::new(c"plugin").wrap(&ECHO) }.unwrap());
}
