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

/// Gives the id of the cgroup at a path, or why there is none.
pub type FindCgroup = fn(&str) -> Result<u64, String>;

/// What a script may ask of the machine as it is compiled.
#[derive(Default)]
pub struct Machine {
    /// The NUMA node of each processor that there can be.
    pub nodes: Vec<u32>,
    /// informer is in a PID namespace, and cannot see the ids that the machine has for processes.
    pub is_in_namespace: bool,
    pub find_cgroup: Option<FindCgroup>,
}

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
    pub machine: Machine,
    /// Whether the script may run commands.
    pub is_unsafe: bool,
    /// Whether the `test` probes run, in place of all but `begin` and `end`.
    pub runs_tests: bool,
    /// Whether informer starts the program.
    pub has_command: bool,
    pub warnings: crate::Warnings,
    /// The most bytes that the output ring may take, unless its size is set.
    pub ring_room: Option<usize>,
}
