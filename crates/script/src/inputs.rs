//! What a script is given besides its text.

use routine::Source;

/// The most bytes in a script and its headers.
pub const MAX_SIZE: usize = 1 << 20;

/// Finds the file for `#include "NAME"`.
pub type FindHeader<'a> = dyn Fn(&str) -> Result<Source, String> + 'a;

/// What the command line and the environment give a script.
#[derive(Default)]
pub struct Inputs {
    /// `$1`, `$2` and so on.
    pub positional: Vec<String>,
    /// For `getopt`, as `NAME` or `NAME=VALUE`.
    pub named: Vec<String>,
    /// Settings that win over the script's `config`.
    pub settings: Vec<(String, String)>,
    pub processors: u32,
    /// Whether informer starts the program.
    pub has_command: bool,
    pub warnings: crate::Warnings,
    /// The most bytes that the output ring may take, unless its size is set.
    pub ring_room: Option<usize>,
}
