//! The layouts, entry points and unwind table that informer and the code in a target share.
//!
//! It is built twice: into informer, and into the freestanding runtime. So it uses only `core`.

#![no_std]

pub mod arch;
mod checked;
pub mod entry_points;
pub mod heap;
pub mod kernel;
pub mod layout;
pub mod probe;
pub mod python;
pub mod readable;
pub mod ring;
pub mod system_call;
pub mod threads;
pub mod trace;
pub mod unwind;
pub mod values;
