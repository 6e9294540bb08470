//! The code that runs inside a target, and the layout of the memory that it shares with informer.
//!
//! informer links this crate for the layouts. Built alone with `--cfg in_target`, it is the program that informer
//! copies into each process. That code lives by these rules:
//!
//! - It uses nothing of the target's: no libc, allocator, descriptor, thread, signal handler or thread-local.
//! - It keeps every register and the flags, steps over the red zone, and uses little of the stack.
//! - It tests the gate before it touches its block, and again whenever it waits.
//! - It makes no system call once the process has added a seccomp filter.
//! - It has no writable data but its block, the `Process` page and the shared region.
//! - It never panics. It is never entered twice on a thread, since signals are held until the thread is out.

#![no_std]
#![cfg_attr(in_target, no_main)]

pub mod heap;
pub mod layout;
pub mod ring;
pub mod trace;
pub mod unwind;
pub mod values;

#[cfg(in_target)]
mod target;
