//! The stubs and the edits for some sites, for a module loaded anywhere.

use std::ops::Range;

use model::{Bias, ModuleAddress, TargetAddress};
use serde::{Deserialize, Serialize};

use crate::listing::Offset;
use crate::site::Skip;

/// Room for an edit of any architecture.
pub(crate) const LONGEST_EDIT: usize = 16;

/// The order in which edits are written.
pub(crate) mod stage {
    /// Edits that are right whatever else is written.
    pub const INDEPENDENT: u8 = 0;
    /// Edits that need those on their page and below. A page is written whole or not at all.
    pub const IN_ORDER: u8 = 1;
}

/// Where things are in one process.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub bias: Bias,
    /// A place in `Plan::islands`.
    pub island: usize,
    /// Where that island starts, on a page's first byte.
    pub stubs: TargetAddress,
    pub routines: TargetAddress,
}

/// Stubs that lie together in memory. Only a module that a branch cannot cross has more than one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Island {
    /// The stubs of all islands are counted through.
    pub offsets: Range<u32>,
    /// The island must lie within `Isa::REACH` of all this.
    pub near: Range<ModuleAddress>,
}

/// Bytes to write over the module's code.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Edit {
    pub address: ModuleAddress,
    /// The code runs correctly with any edits of the first stage. After all of one stage, it does so with the next up to
    /// any page's end. So they are written upwards and undone downwards. No edit lies on two pages.
    pub stage: u8,
    /// It is a jump in bytes that the program never runs.
    pub is_hop: bool,
    /// The place in `Plan::islands` of the one that it leads to.
    pub island: u8,
    pub(crate) length: u8,
    #[serde(with = "serde_bytes")]
    pub(crate) bytes: [u8; LONGEST_EDIT],
    /// The offset in that island that it leads to.
    pub(crate) stub: Option<u32>,
    /// An instruction of the run that needs it.
    pub(crate) serves: Offset,
}

impl Edit {
    pub fn length(&self) -> usize {
        self.length.into()
    }
}

/// Where a moved instruction came from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub address: ModuleAddress,
    /// The offset in the stubs of the sites that always run before it.
    pub sites: u32,
    /// The offset of its copy.
    pub copy: u32,
    /// The offset of the one instruction of its copy that can fault on the program's behalf.
    pub operation: u32,
    /// How far the stack pointer at `operation` is below that of the original instruction.
    pub pushed: u8,
    /// The size of its copy.
    pub length: u8,
}

/// How the runs of a plan depend on each other. An instruction stands for the run that holds it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Runs {
    pub base: ModuleAddress,
    /// Sorted.
    pub extents: Vec<Range<Offset>>,
    /// The first can get its bytes back only if the second does too: it leads into the second other than by a
    /// landing, or its bytes hold a hop of the second.
    pub needs: Vec<(Offset, Offset)>,
    /// The stub of the first goes straight on to that of the second, past the second's landing.
    pub shortcuts: Vec<(Offset, Offset)>,
    /// For each site that was placed, the offset of its call in the stubs, and its instruction.
    pub calls: Vec<Option<(u32, Offset)>>,
    /// The same for each part of a quick call that lies out of line.
    pub slow_ways: Vec<(u32, Offset)>,
}

impl Runs {
    pub fn holding(&self, offset: Offset) -> Option<usize> {
        let place = self.extents.partition_point(|run| run.end <= offset);
        self.extents.get(place).filter(|run| run.contains(&offset)).map(|_| place)
    }

    pub fn address(&self, offset: Offset) -> ModuleAddress {
        self.base + u64::from(offset)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    /// For each site, in the order given.
    pub outcomes: Vec<Result<(), Skip>>,
    /// Sorted by stage, then by address.
    pub edits: Vec<Edit>,
    pub islands: Vec<Island>,
    /// Sorted by address, and so by offset.
    pub origins: Vec<Origin>,
    /// The jumps that sit in the module's spare bytes. Sorted.
    pub hops: Vec<ModuleAddress>,
    /// The moved instructions that control can still come to in the module's own code. Sorted.
    pub(crate) landings: Vec<ModuleAddress>,
    pub(crate) runs: Runs,
    /// Starts with the table of routines.
    #[serde(with = "serde_bytes")]
    pub(crate) stubs: Vec<u8>,
    /// Each routine with the offset of a word in the stubs that holds its address. Those of the table come first, sorted.
    pub(crate) routines: Vec<(i64, u32)>,
    /// The offsets in the stubs of what leads into the module, made as if offset 0 were at its address 0.
    pub(crate) to_module: Vec<u32>,
}

impl Plan {
    pub fn stubs_size(&self, island: usize) -> usize {
        self.islands[island].offsets.len()
    }

    /// For a thread that is about to run the instruction at `address` as the edits are written: the offset in the
    /// stubs at which it must go on, if the instruction will be out of its reach.
    pub fn detour(&self, address: ModuleAddress) -> Option<u32> {
        let origin = self.origins[self.origins.binary_search_by_key(&address, |origin| origin.address).ok()?];
        self.landings.binary_search(&address).is_err().then_some(origin.sites)
    }

    /// Whether any instruction may have one.
    pub fn has_detours(&self) -> bool {
        !self.origins.iter().map(|origin| &origin.address).eq(&self.landings)
    }

    /// The reverse: the instruction that a thread at this offset in the stubs could as well go on at.
    pub fn way_back(&self, offset: u32) -> Option<ModuleAddress> {
        Some(self.origins[self.origins.binary_search_by_key(&offset, |origin| origin.sites).ok()?].address)
    }
}
