//! A plan as it is being written. The architecture supplies its bytes.

use std::ops::Range;

use model::ModuleAddress;
use rustc_hash::FxHashMap;

use crate::layout::Layout;
use crate::listing::{Index, Listing, Offset};
use crate::plan::{Edit, LONGEST_EDIT, Plan};
use crate::site::{Site, Trigger};

pub(crate) struct Emitter<'a> {
    pub listing: &'a Listing,
    pub layout: &'a Layout<'a>,
    pub plan: Plan,
    /// The instruction whose stub is being written.
    pub current: Index,
    /// For each instruction in the stubs, the offset of the sites of each trigger.
    pub labels: FxHashMap<Index, [u32; 3]>,
    /// The offsets of jumps that will lead to a stub, each with the branch that it stands for.
    pub pending: Vec<(u32, Index)>,
    /// The offsets of the sites' calls that will load their argument and their routine from words further on.
    #[allow(dead_code, reason = "an architecture with long immediates needs none")]
    pub literals: Vec<(u32, Site)>,
}

impl Emitter<'_> {
    pub fn position(&self) -> u32 {
        self.plan.stubs.len() as u32
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.plan.stubs.extend_from_slice(bytes);
    }

    /// Notes that a branch leads between an island and this address.
    pub fn keep_near(&mut self, island: usize, address: ModuleAddress) {
        let near = &mut self.plan.islands[island].near;
        let Range { start, end } = if near.is_empty() { address..address } else { near.clone() };
        *near = start.min(address)..end.max(address + 1);
    }

    pub fn label_for(&self, branch: Index) -> u32 {
        let target = self.listing[branch].target;
        let trigger = if self.layout.is_loop_to_entry(branch, target) { Trigger::Always } else { Trigger::Entry };
        self.labels[&target][trigger as usize]
    }

    /// Where the landing at an instruction leads.
    pub fn landing_label(&self, index: Index) -> u32 {
        self.labels[&self.layout.first_served_by(index)][Trigger::FallThrough as usize]
    }

    /// Notes that one instruction's copy leads to another's. `is_served`: the original would get there too.
    pub fn link(&mut self, from: Offset, to: Offset, is_served: bool) {
        let runs = &mut self.plan.runs;
        if is_served { &mut runs.shortcuts } else { &mut runs.needs }.push((from, to));
    }

    /// Adds an edit for the run that holds `serves`. One that leads to a `stub` is fixed up when it is applied.
    pub fn edit(&mut self, serves: Index, offset: Offset, stage: u8, code: &[u8], stub: Option<u32>) {
        let (mut bytes, length) = ([0; LONGEST_EDIT], code.len() as u8);
        bytes[..code.len()].copy_from_slice(code);
        let island = if self.layout.is_upper(serves) { self.plan.islands.len() - 1 } else { 0 };
        let (address, serves) = (self.listing.base + u64::from(offset), self.listing[serves].offset);
        let stub = stub.map(|stub| stub - self.plan.islands[island].offsets.start);
        stub.into_iter().for_each(|_| self.keep_near(island, address));
        let island = island as u8;
        self.plan.edits.push(Edit { address, stage, island, length, bytes, stub, serves, is_hop: false });
    }
}
