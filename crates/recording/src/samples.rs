//! The records of samples, which give the weights of stacks a time and a thread.

use serde::{Deserialize, Serialize};

/// A thread's samples come in their order, and their spans do not overlap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Row", into = "Row")]
pub struct Sample {
    pub thread: u32,
    pub start_ns: u64,
    pub length_ns: u64,
    pub stack: u32,
    /// The number of a `Wait`, if the thread was blocked.
    pub wait: Option<u32>,
    /// By the measures' keys. Those that it lacks at the end are 0.
    pub weights: Vec<u64>,
}

/// There are thousands a second, so the fields go without their names.
type Row = (u32, u64, u64, u32, Option<u32>, Vec<u64>);

impl From<Row> for Sample {
    fn from((thread, start_ns, length_ns, stack, wait, weights): Row) -> Self {
        Self { thread, start_ns, length_ns, stack, wait, weights }
    }
}

impl From<Sample> for Row {
    fn from(Sample { thread, start_ns, length_ns, stack, wait, weights }: Sample) -> Self {
        (thread, start_ns, length_ns, stack, wait, weights)
    }
}

impl Sample {
    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.length_ns)
    }
}

/// Why a thread was blocked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Wait {
    /// A system call. With none, the thread waited for a page, or a signal had stopped it.
    pub call: Option<String>,
    /// A lock's symbol or address, a file's path, a socket's peer or the like.
    pub on: Option<String>,
    /// The stack of the thread that held the lock.
    pub holder: Option<u32>,
}
