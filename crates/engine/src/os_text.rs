//! Makes text of a path or an argument.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Bytes that are not UTF-8 are spelled out.
pub fn text(name: impl AsRef<OsStr>) -> String {
    text::escape_invalid(name.as_ref().as_bytes())
}
