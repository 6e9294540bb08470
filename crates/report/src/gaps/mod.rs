//! What follows from a recording's list of gaps: the words for the user, and the marks on figures.

mod bounds;
mod format_1;
mod heap;
mod implied;
mod wording;

pub use self::bounds::Bound;
pub(crate) use self::bounds::{Bounds, Scopes};
pub(crate) use self::format_1::gap_of_notice;
pub(crate) use self::heap::{HeapBounds, hides_allocations};
pub(crate) use self::implied::{LET_GO_AT_THE_END, gap_of_flaw};
pub use self::wording::tell;
pub(crate) use self::wording::{Telling, is_told_with_coverage};
