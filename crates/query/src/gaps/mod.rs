//! What follows from a recording's list of gaps: the words for the user, and the marks on figures.

mod bounds;
mod wording;

pub use self::bounds::Bound;
pub(crate) use self::bounds::Scopes;
pub(crate) use self::wording::Telling;
pub use self::wording::tell;
