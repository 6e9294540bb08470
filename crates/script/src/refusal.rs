//! How a script is refused.

use routine::{Diagnostic, Origin};

pub(crate) type Outcome<T> = Result<T, Diagnostic>;

pub(crate) fn refuse<T>(origin: Origin, message: impl Into<String>, help: impl Into<String>) -> Outcome<T> {
    Err(Diagnostic::new(origin, message, help))
}
