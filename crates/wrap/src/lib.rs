//! Puts a function of yours between a program and a library function, from inside the process.
//!
//! - [`Tool`] and [`Wrapper`] do it at run time, by rewriting the Global Offset Table of every loaded object. The
//!   wrappers of all Rust tools and of all C tools that use informer's libgotcha form one stack for each name.
//!   This needs Linux with glibc 2.28 or later, on x86-64 or aarch64.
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

#[cfg(target_os = "linux")]
mod anchor;
#[cfg(target_os = "linux")]
mod arch;
#[cfg(target_os = "linux")]
mod call_ring;
#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
mod elf;
#[cfg(target_os = "linux")]
mod engine;
#[cfg(target_os = "linux")]
mod interface;
#[cfg(target_os = "linux")]
mod kernel;
#[cfg(target_os = "linux")]
mod list;
#[cfg(target_os = "linux")]
mod loader;
#[cfg(target_os = "linux")]
mod log;
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod raw;
#[cfg(target_os = "linux")]
mod rendezvous;
#[cfg(target_os = "linux")]
mod tool;

#[cfg(target_os = "linux")]
pub use tool::{Error, Guard, Tool, Wrapper};
