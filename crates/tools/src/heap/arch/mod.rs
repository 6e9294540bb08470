//! What `heap` knows of an instruction set and its calling convention.

mod x86_64;

pub(super) use x86_64::{Frame, STACK_POINTER};
