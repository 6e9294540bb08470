//! The code that runs inside a target.
//!
//! The engine's build script builds this crate with `--cfg in_target`, as the freestanding program that informer copies
//! into each process. That code lives by these rules:
//!
//! - It uses nothing of the target's: no libc, allocator, descriptor, thread, signal handler or thread-local.
//! - It keeps every register and the flags, steps over the red zone, and uses little of the stack.
//! - It tests the gate before it touches its block, and again whenever it waits.
//! - It makes no system call once the process has added a seccomp filter.
//! - It has no writable data but its block, the `Process` page and the shared region.
//! - It never panics. It is never entered twice on a thread, since signals are held until the thread is out.

#![no_std]
#![cfg_attr(in_target, no_main)]

#[cfg(in_target)]
mod target;
