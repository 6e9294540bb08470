//! What a probed file's DWARF says of parameters and types.

mod parameters;
mod types;

pub(super) use crate::dwarf::Debug;
use crate::dwarf::{Entry, Key};
