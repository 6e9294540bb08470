//! Turns sites into stubs and edits, for a module loaded anywhere.

use model::ModuleAddress;

use crate::Analysis;
use crate::arch::native::LONGEST_INSTRUCTION;
use crate::arch::native::emit::{DEPTHS_IN_CALL, DEPTHS_IN_SITE, Emitter};
use crate::layout::Layout;
use crate::listing::{Index, Offset, mark};
use crate::removal::Runs;

/// Which of the ways to an instruction set a site off. Sites at one address run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    /// From the instruction before, and not by a direct branch.
    FallThrough,
    /// From outside the function that starts here, or by a call.
    Entry,
    Always,
}

/// A place where a routine is called, just before the instruction at `address` runs.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub address: ModuleAddress,
    pub trigger: Trigger,
    /// An offset from `Placement::routines`. The routine keeps every register and the flags, and finds `argument`
    /// above its return address. The site's stack pointer is `STUB_FRAME` above its own.
    pub routine: u32,
    pub argument: u32,
}

/// Why a site stays unpatched. `report` shows this to the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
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
    #[error("a jump there would lie on two pages, which cannot be written at once")]
    PageEnd,
    #[error("the instruction cannot be moved")]
    Immovable,
    #[error("even a short jump would cover a place that other code jumps to")]
    TooShort,
    #[error("no room for a jump within reach of a short one")]
    NoRoom,
    #[error("the module has more than 1 GiB of code")]
    ModuleTooLarge,
}

/// Where things are in one process.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// What the loader added to the module's addresses.
    pub bias: u64,
    /// Within 1 GiB of the module.
    pub stubs: u64,
    pub routines: u64,
}

/// Bytes to write over the module's code.
#[derive(Clone, Copy, Debug)]
pub struct Edit {
    pub address: ModuleAddress,
    /// The code runs correctly with any edits of the first stage. After all of those, it does so with the rest up to
    /// any page's end. So they are written upwards and undone downwards. No edit lies on two pages.
    pub stage: u8,
    /// It is a jump in bytes that the program never runs.
    pub is_hop: bool,
    pub(crate) length: u8,
    pub(crate) bytes: [u8; LONGEST_INSTRUCTION as usize],
    /// The offset in the stubs that its last four bytes lead to.
    pub(crate) stub: Option<u32>,
    /// An instruction of the run that needs it.
    pub(crate) serves: Offset,
}

impl Edit {
    pub fn length(&self) -> usize {
        self.length.into()
    }

    /// Writes the edit at the start of `code`.
    pub fn apply(&self, placement: Placement, code: &mut [u8]) {
        let length = self.length();
        code[..length].copy_from_slice(&self.bytes[..length]);
        if let Some(stub) = self.stub {
            let end = (self.address + placement.bias + length as u64).0;
            let displacement = (placement.stubs + u64::from(stub)).wrapping_sub(end) as u32;
            code[length - 4..length].copy_from_slice(&displacement.to_le_bytes());
        }
    }
}

/// Where a moved instruction came from.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub address: ModuleAddress,
    /// The offset in the stubs of the sites that always run before it.
    pub sites: u32,
    /// The offset of its copy.
    pub copy: u32,
    /// The offset of the one instruction of its copy that can fault on the program's behalf.
    pub operation: u32,
}

impl Origin {
    /// How far the stack pointer at `operation` is below that of the original instruction.
    pub fn pushed(&self) -> u64 {
        if self.operation == self.copy { 0 } else { 8 }
    }
}

#[derive(Default)]
pub struct Plan {
    /// For each site, in the order given.
    pub outcomes: Vec<Result<(), Skip>>,
    /// Sorted by stage, then by address.
    pub edits: Vec<Edit>,
    /// Sorted by address, and so by offset.
    pub origins: Vec<Origin>,
    /// The jumps that sit in the module's spare bytes. Sorted.
    pub hops: Vec<ModuleAddress>,
    /// Where a run starts that control can still reach in the module's own code. Sorted.
    pub(crate) landings: Vec<ModuleAddress>,
    pub(crate) runs: Runs,
    /// Starts with the table of routines.
    pub(crate) stubs: Vec<u8>,
    pub(crate) routines: Vec<u32>,
    /// The offsets of displacements that lead into the module, made as if the stubs were at its address 0.
    pub(crate) to_module: Vec<u32>,
}

impl Plan {
    pub fn stubs_size(&self) -> usize {
        self.stubs.len()
    }

    /// For a thread that is about to run the instruction at `address` as the edits are written: the offset in the
    /// stubs at which it must go on, if the instruction will be out of its reach.
    pub fn detour(&self, address: ModuleAddress) -> Option<u32> {
        let origin = self.origins[self.origins.binary_search_by_key(&address, |origin| origin.address).ok()?];
        self.landings.binary_search(&address).is_err().then_some(origin.sites)
    }

    /// The reverse: the instruction that a thread at this offset in the stubs could as well go on at.
    pub fn way_back(&self, offset: u32) -> Option<ModuleAddress> {
        Some(self.origins[self.origins.binary_search_by_key(&offset, |origin| origin.sites).ok()?].address)
    }

    /// The instruction on whose behalf a thread is at this offset in the stubs, and how far its stack pointer is below
    /// that instruction's. This covers all that can fault, and where routines return to.
    pub fn stands_for(&self, offset: u32) -> Option<(ModuleAddress, u64)> {
        let depth = |start: u32, depths: &[(u32, u64)]| {
            depths.iter().find(|&&(within, _)| start + within == offset).map(|&(_, depth)| depth)
        };
        let mut sites = self.runs.calls.iter().flatten();
        sites.find_map(|&(call, site)| Some((self.runs.address(site), depth(call, &DEPTHS_IN_SITE)?))).or_else(|| {
            let origin = self.origins[..self.origins.partition_point(|origin| origin.copy <= offset)].last()?;
            let depths = if origin.pushed() == 0 { &[(0, 0)][..] } else { &DEPTHS_IN_CALL };
            Some((origin.address, depth(origin.copy, depths)?))
        })
    }

    /// The bytes to put at `placement.stubs`.
    pub fn stubs(&self, placement: Placement) -> Vec<u8> {
        let mut stubs = self.stubs.clone();
        for (slot, &routine) in stubs.as_chunks_mut().0.iter_mut().zip(&self.routines) {
            *slot = (placement.routines + u64::from(routine)).to_le_bytes();
        }
        let shift = placement.bias.wrapping_sub(placement.stubs) as u32;
        for &at in &self.to_module {
            if let Some(field) = stubs[at as usize..].first_chunk_mut() {
                *field = u32::from_le_bytes(*field).wrapping_add(shift).to_le_bytes();
            }
        }
        stubs
    }
}

/// Places as many of the sites as is safe. Those at one address with one trigger run in the order given.
pub fn plan(analysis: &Analysis<'_>, sites: &[Site]) -> Plan {
    let listing = analysis.listing();
    let mut outcomes = vec![Err(Skip::NotAnInstruction); sites.len()];
    let located = sites.iter().enumerate().filter_map(|(place, site)| Some((listing.at(site.address)?, place)));
    let mut located: Vec<(Index, usize)> = located.collect();
    located.sort_by_key(|&(index, place)| (index, sites[place].trigger));

    let mut layout = Layout::new(analysis);
    located.iter().for_each(|&(index, place)| layout.announce(index, sites[place].trigger));
    // Entries choose first, since a lost entry costs a function and a lost exit only a time.
    for entries in [true, false] {
        for &(index, place) in &located {
            if listing[index].has(mark::ENTRY) == entries {
                outcomes[place] = layout.cover(index);
            }
        }
    }
    located.retain(|&(_, place)| outcomes[place].is_ok());
    Plan { outcomes, ..Emitter::emit(analysis, &layout, sites, &located) }
}
