//! Sums one or many recordings of any tool, and compares the ranks of a cluster job. `export` and `diff` build on this.
//!
//! Recordings are read one after another, and a tree that grows too large is handed on and begun anew. So memory
//! follows neither the number of recordings nor that of calls.

mod gathering;
mod notes;
mod ranks;
mod recordings;
mod run;
mod tally;

pub use self::ranks::Ranks;
pub use self::recordings::{Input, Opener, Recordings};
pub use self::run::Run;
pub use self::tally::{Spread, Tally};
