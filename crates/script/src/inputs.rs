//! What a script is given besides its text.

use routine::Source;

/// The most bytes in a script and its headers.
pub const MAX_SIZE: usize = 1 << 20;

/// Finds the file for `#include "NAME"`.
pub type FindHeader<'a> = dyn Fn(&str) -> Result<Source, String> + 'a;

/// Runs the system's C preprocessor, and gives the code with the defines left in, or the first error. `None` if the
/// machine has none.
pub type Preprocess = dyn Fn(&str) -> Option<Result<String, String>> + Send + Sync;

/// That code has this line, with the name, for each header that is absent.
pub const ABSENT_HEADER: &str = "#pragma informer absent ";

/// What the command line and the environment give a script.
#[derive(Default)]
pub struct Inputs {
    /// `$1`, `$2` and so on.
    pub positional: Vec<String>,
    /// For `getopt`, as `NAME` or `NAME=VALUE`.
    pub named: Vec<String>,
    /// Settings that win over the script's `config`.
    pub settings: Vec<(String, String)>,
    /// Headers that are read before the script.
    pub includes: Vec<String>,
    pub preprocess: Option<Box<Preprocess>>,
    pub processors: u32,
    /// Whether informer starts the program.
    pub has_command: bool,
    pub warnings: crate::Warnings,
    /// The most bytes that the output ring may take, unless its size is set.
    pub ring_room: Option<usize>,
}
