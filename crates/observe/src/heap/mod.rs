//! `heap`: every allocation, with its stack.
