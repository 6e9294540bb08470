//! Unwinds a target's stack from outside, and makes the tables by which the runtime does so inside.
//!
//! ```text
//! binary's rows ── rules ──▶ table ─┬─ of one instruction ─▶ Frame::caller   here
//!                                   └─ of a whole module ──▶ SharedTables    for the runtime
//! ```
//!
//! Both take their steps with `abi::unwind`, so they find the same frames.

mod rules;
mod shared;
mod table;
mod undescribed;
mod vdso;
mod walk;

pub use abi::unwind::End;
use binary::Elf;

pub use self::shared::SharedTables;
pub use self::table::KnownEnds;
pub use self::vdso::Vdso;
pub use self::walk::{Frame, Step};

/// A file whose code can be unwound.
pub trait Code {
    fn elf(&self) -> &Elf;
    /// A walk asks for it only where the file itself has no rule.
    fn debug_file(&self) -> Option<&Elf>;

    /// For a file that is walked through often.
    fn known_ends(&self) -> Option<&KnownEnds> {
        None
    }
}
