//! The library: for each site, code that keeps the program's state, stores the registers that its routines read, and
//! runs them. `arch` writes it.

use std::collections::BTreeMap;

/// The record of a tail call that awaits its return.
#[repr(C)]
pub(crate) struct Tail {
    pub stack: u64,
    pub caller: u64,
    /// The low half of the address of the routine's entry.
    pub routine: u32,
    pub cookie: u32,
    pub returns_owed: u64,
}

pub const TAIL_SIZE: usize = size_of::<Tail>();

/// Where the engine keeps things in a thread's block, as offsets from its start.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// Words that hold the addresses of the block and the region.
    pub own_address: usize,
    pub region: usize,
    /// 32 bits each.
    pub pid: usize,
    pub tid: usize,
    /// A word that holds the address of the runtime's code for a system call, where the bare instruction would not keep
    /// the program's state.
    pub system_call: usize,
    pub area: usize,
    /// Not an offset: how far the stack pointer at a site's entry in the library is below the program's.
    pub frame: usize,
    /// Nor these: how many tail calls can await their returns, in records of `TAIL_SIZE` bytes that follow the area.
    pub tails: usize,
    /// Whether the processor's counter is not to be trusted.
    pub asks_kernel_for_time: bool,
    /// Whether a thread needs a system call to learn its thread pointer.
    pub asks_kernel_for_thread_pointer: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub position: Position,
    pub step: Step,
}

/// How a site learns its own address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    /// The index of the file's bias in a thread's area, and the address in that file.
    Known { file: usize, address: u64 },
    /// The code serves many sites. See `Library::listed`.
    Anywhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Run {
    pub routine: usize,
    pub cookie: u32,
}

/// The routines for every system call, and for each by its number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Calls {
    pub every: Vec<Run>,
    pub by_number: BTreeMap<u32, Vec<Run>>,
}

impl Calls {
    /// Whether a routine runs for this call, or for any if it is not known.
    pub fn concern(&self, number: Option<u64>) -> bool {
        !self.every.is_empty()
            || number.map_or(!self.by_number.is_empty(), |number| self.by_number.contains_key(&(number as u32)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Run(Vec<Run>),
    /// At the start of a function. The routines see its return address without any signature.
    Enter(Vec<Run>),
    /// At a `ret`. The routines see the registers as they will be in the caller.
    Return(Vec<Run>),
    /// At a system call. If `awaited`, the instruction after it has a `LeaveCall`.
    EnterCall {
        calls: Calls,
        awaited: bool,
    },
    LeaveCall(Calls),
    /// At the start of a function that may end in another: puts off its return probes until a `Resume` with the same
    /// stack pointer. Each has a cookie of its own.
    Defer(Vec<Run>),
    /// At a jump to a function that has `Defer`, which then knows that it was not called afresh.
    Continue,
    /// At a `ret` that a tail jump may lead to, with every routine that may have been put off, if they are known.
    Resume(Option<Vec<usize>>),
    /// Before an instruction that uses memory, with a bit for each watchpoint that it could hit, and the start of its
    /// function. The site's position is the instruction's, and below 4 GiB.
    Access {
        access: model::Access,
        watches: u16,
        function: u32,
        /// No other site of the instruction has come before.
        is_first: bool,
    },
    /// After it, with the routine of each watchpoint.
    Accessed(Vec<Run>),
    /// At the start of a function that has an instruction which lacks those two. It sets this bit in the region.
    Unwatched(u8),
}

impl Step {
    pub(crate) fn routines(&self) -> Vec<usize> {
        match self {
            Self::Run(runs) | Self::Enter(runs) | Self::Return(runs) | Self::Accessed(runs) => {
                runs.iter().map(|run| run.routine).collect()
            }
            Self::EnterCall { calls, .. } | Self::LeaveCall(calls) => {
                calls.by_number.values().flatten().chain(&calls.every).map(|run| run.routine).collect()
            }
            Self::Resume(routines) => routines.clone().unwrap_or_default(),
            Self::Defer(_) | Self::Continue | Self::Access { .. } | Self::Unwatched(_) => Vec::new(),
        }
    }
}

pub struct Library {
    pub code: Vec<u8>,
    /// The offset of each site's code.
    pub entries: Vec<u32>,
    /// For each site whose whole work is to add 1 to a word of the thread's block: that word's offset. A stub may do that
    /// itself, and not call the site's code.
    pub counters: Vec<Option<u32>>,
    /// The entries whose sites must be listed in the region.
    pub(crate) listing: Vec<u32>,
    /// The size of each entry for a listed site.
    pub(crate) listed_entry: u32,
}

impl Library {
    /// If the site's routines need its address: the entry that finds it at `index` in `Region::listed_sites`.
    pub fn listed(&self, site: usize, index: usize) -> Option<u32> {
        self.listing.contains(&self.entries[site]).then(|| self.entries[site] + index as u32 * self.listed_entry)
    }
}
