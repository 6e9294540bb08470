//! The named frames of a stack, and the stack of a crash.

use serde::{Deserialize, Serialize};

/// A call instruction. One without a module stands for the callers that could not be found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub module: Option<String>,
    /// The return address, or the instruction itself in a place that has made no call, as the module's file counts.
    pub address: u64,
    /// Innermost first. All but the last are inlined.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub name: String,
    /// The list of a C++ function, even if its name has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub parameters: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The line of `file` at which the function is defined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defined: Option<u32>,
}

impl Frame {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// Where a thread stood when a signal of its own making killed its process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Crash {
    pub pid: i32,
    pub tid: i32,
    pub time_ns: u64,
    pub signal: i32,
    /// The memory that could not be accessed, if the kernel says so.
    pub fault_address: Option<u64>,
    /// Innermost first. The first address is that of the instruction itself, and the others are return addresses. A
    /// last place without a module or frames stands for callers that could not be found.
    pub places: Vec<Place>,
}
