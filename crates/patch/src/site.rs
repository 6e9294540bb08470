//! What a tool asks for, and why it may not get it.

use model::ModuleAddress;
use serde::{Deserialize, Serialize};

/// Which of the ways to an instruction set a site off. Sites at one address run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    /// From the instruction before, and not by a direct branch.
    FallThrough,
    /// From outside the function that starts here, or by a call.
    Entry,
    Always,
    /// Every way, but once the instruction has run. It must be one that goes on to the next.
    After,
}

/// A place where a routine is called, just before the instruction at `address` runs.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub address: ModuleAddress,
    pub trigger: Trigger,
    /// An offset from `Placement::routines`. `abi::arch` says how the routine is called, and how it gets `argument`.
    pub routine: u32,
    pub argument: u32,
    pub quick: Option<Quick>,
}

/// Code that does a routine's work in the stub itself, and calls it only in rare cases. It is used if the architecture has a
/// form for it, and the stubs have room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quick {
    pub code: &'static [u8],
    /// An address that it can load, from `Placement::routines`.
    pub base: i32,
}

impl Site {
    /// In place of a routine, just after a comparison: that then comes out as unequal, and nothing is called.
    pub const MAKE_UNEQUAL: u32 = u32::MAX;
}

/// Why a site stays unpatched. `report` shows this to the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Skip {
    #[error("no instruction starts there")]
    NotAnInstruction,
    #[error("it cannot be told from data")]
    NotCode,
    #[error("its bytes are read as data, or can be rewritten")]
    Frozen,
    #[error("its function holds an instruction that informer cannot decode")]
    Undecodable,
    #[error("it is part of a restartable sequence, which the kernel knows by its address")]
    Restartable,
    #[error("it is inside an atomic sequence, or one that the processor takes as a whole")]
    InSequence,
    #[error("a jump there would lie on two pages, which cannot be written at once")]
    PageEnd,
    #[error("the instruction cannot be moved")]
    Immovable,
    #[error("even a short jump would cover a place that other code jumps to")]
    TooShort,
    #[error("no room for a jump within reach of a short one")]
    NoRoom,
    #[error("its module is so large that no branch from there reaches free memory")]
    OutOfReach,
    #[error("the module has more than 1 GiB of code")]
    ModuleTooLarge,
}
