//! Puts a function of yours between a program and a library function, from inside the process.
//!
//! - [`Tool`] and [`Wrapper`] do it at run time, by rewriting the Global Offset Table of every loaded object. The
//!   wrappers of all Rust tools and of all C tools that use informer's libgotcha form one stack for each name.
//!   This needs Linux with glibc 2.35 or later, on x86-64 or aarch64.
//! - [`interpose!`] writes a library for `LD_PRELOAD` or `DYLD_INSERT_LIBRARIES`.
//!
//! The crate runs inside other people's `malloc`, before their constructors and after their `fork`. So it has no
//! dependencies, takes its memory from `mmap`, and leaves `errno` as it finds it.

#![no_std]
#![warn(missing_docs)]

#[cfg(not(any(
    target_os = "macos",
    all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64"))
)))]
compile_error!("`wrap` supports Linux with glibc on x86-64 and aarch64, and macOS");

mod errno;
mod function;
#[doc(hidden)]
pub mod interpose;

pub use function::Function;
pub use interpose::Next;

macro_rules! on_linux {
    ($($item:item)*) => { $(#[cfg(target_os = "linux")] $item)* };
}

on_linux! {
    mod arch;
    mod elf;
    mod engine;
    mod kernel;
    mod list;
    mod loader;
    mod log;
    #[doc(hidden)]
    pub mod raw;
    mod rendezvous;
    mod tool;

    pub use tool::{Error, Guard, Tool, Wrapper};
}
