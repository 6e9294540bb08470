//! What a module's debug data says: names, source lines, inlined calls and types. [`DebugInfo`] is the way in.
//!
//! It finds that data wherever distributions and build systems put it, and reads each part when it is first asked for.
//! Damaged data counts as missing. It must know no process, no tool and no recording.

#![forbid(unsafe_code)]

pub mod arch;
pub mod calls;
pub mod debuginfod;
mod dwarf;
pub mod location;
mod names;
mod ranges;
mod search;
mod store;
mod symbolizer;
mod symbols;
pub mod types;
mod unlinked;

pub use dwarf::{Dwarf, Entry, InlinedCall, Key, Reader, SourceLine, constant};
pub use names::{demangle, signature, with_parameters};
pub use store::{Store, Stored};
pub use symbolizer::{DebugInfo, Frame, InlinedFunction};
pub use unlinked::address_in_object;
