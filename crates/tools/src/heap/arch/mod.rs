//! What `heap` knows of an instruction set and its calling convention.

mod x86_64;

pub(super) use x86_64::{
    Frame, STACK_POINTER, called_before, is_indirect_jump, is_unconditional_jump, live_at_call, variable_read,
};
