//! What is known of a heap besides the weights of its stacks: its history, sizes, bad frees, and what scans have found.
//!
//! The summary and the scans are written again when they have changed, and the last ones count.

use std::ops::AddAssign;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::history::{Exit, Resident, Span, Step};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Summary(Summary),
    /// Files of code, by their paths.
    Standings(Vec<(String, Standing)>),
    /// What is new of a program. It adds to the earlier records with that path.
    Program(Program),
    Step(Step),
    /// It comes before the first step.
    Span(Span),
    /// The exits that have ended the run. What they took still counts as live at its end, or else every command would end
    /// with nothing.
    LastExits(Vec<Exit>),
    Resident(Resident),
    Scans(Scans),
}

/// Of each process, the last scan counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scans {
    /// When the user last asked for one. From then on, the weights have the leaks of the processes that still run.
    pub asked_ns: Option<u64>,
    /// The largest.
    pub holdings: Vec<Holding>,
    pub suppressions: Vec<Suppression>,
}

/// Blocks of one stack that are reached by one way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub stack: u32,
    pub root: Root,
    /// From the root on.
    pub through: Vec<Link>,
    pub blocks: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Root {
    /// Its name, or else its module and address.
    Variable(String),
    /// By the id of the thread.
    Stack(i32),
    Register,
    ThreadLocal,
    /// Memory that the program has mapped, or has named as a root.
    Mapping,
    /// Memory from before an attach.
    Older,
    /// An object of an interpreter's, which may keep its objects in ways that no scan follows.
    Interpreter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    /// One or more blocks of this stack.
    Blocks(u32),
    /// Blocks from before an attach.
    Older,
    /// The way is too long to keep.
    Others,
}

/// A pattern, and the leaks that it has matched. What those point to is suppressed too, and not counted here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suppression {
    pub pattern: String,
    /// It is from the program's `__lsan_default_suppressions`.
    pub is_built_in: bool,
    pub matched: Lost,
}

/// Whose a file of code is, which decides whether its leaks are judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// The user's, or one that the user has chosen.
    Own,
    /// It came with the system or a toolchain, and is none of the next three.
    Installed,
    /// A compiler, a linker or the like.
    Builder,
    /// A shell, `make` or the like, which starts any number of programs.
    Starter,
    /// One like `env` or `timeout`, which stands in for the command that it is given.
    Wrapper,
    /// The user has chosen others.
    Unchosen,
    /// The user has ruled it out.
    Excused,
}

/// Whether only the system's package manager puts files there. The user may have installed any other.
pub fn is_of_distribution(path: &Path) -> bool {
    const FOLDERS: [&str; 8] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/nix/store", "/gnu/store", "/snap"];
    FOLDERS.iter().any(|folder| path.starts_with(folder)) && !path.starts_with("/usr/local")
}

/// An executable, over all the processes that have run it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub path: String,
    /// The paths of the modules that it has loaded.
    pub modules: Vec<String>,
    /// Each with the number of its stack.
    pub lost: Vec<(u32, Lost)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lost {
    pub blocks: u64,
    pub bytes: u64,
}

impl AddAssign for Lost {
    fn add_assign(&mut self, other: Lost) {
        *self =
            Self { blocks: self.blocks.saturating_add(other.blocks), bytes: self.bytes.saturating_add(other.bytes) };
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// The paths of the modules whose allocator functions have sites.
    pub allocators: Vec<String>,
    pub peak_ns: u64,
    /// Allocations by size: up to 1 byte, up to 2, up to 4, and so on.
    pub sizes: Vec<u64>,
    /// The most that was live in each step of time.
    pub timeline: Vec<u64>,
    pub timeline_step_ns: u64,
    pub bad_frees: Vec<BadFree>,
}

/// Releases, from one place, of what was not a live block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BadFree {
    pub place: u32,
    /// The stack that had allocated the block, if it is known to have been freed before.
    pub allocated_by: Option<u32>,
    pub count: u64,
}
