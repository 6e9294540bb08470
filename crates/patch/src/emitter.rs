//! A plan as it is being written. The architecture supplies its bytes.

use rustc_hash::FxHashMap;

use crate::code::Code;
use crate::layout::Layout;
use crate::listing::{Index, Listing, Offset};
use crate::plan::{Edit, LONGEST_EDIT, Plan};
use crate::site::Trigger;

pub(crate) struct Emitter<'a> {
    pub code: &'a Code<'a>,
    pub listing: &'a Listing,
    pub layout: &'a Layout<'a>,
    pub plan: Plan,
    /// For each instruction in the stubs, the offset of the sites of each trigger.
    pub labels: FxHashMap<Index, [u32; 3]>,
    /// The offsets of jumps that will lead to a stub, each with the branch that it stands for.
    pub pending: Vec<(u32, Index)>,
}

impl Emitter<'_> {
    pub fn position(&self) -> u32 {
        self.plan.stubs.len() as u32
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.plan.stubs.extend_from_slice(bytes);
    }

    pub fn label_for(&self, branch: Index) -> u32 {
        let target = self.listing[branch].target;
        let trigger = if self.layout.is_loop_to_entry(branch, target) { Trigger::Always } else { Trigger::Entry };
        self.labels[&target][trigger as usize]
    }

    /// Notes that one instruction's copy leads to another's. `is_served`: the original would get there too.
    pub fn link(&mut self, from: Offset, to: Offset, is_served: bool) {
        let runs = &mut self.plan.runs;
        if is_served { &mut runs.shortcuts } else { &mut runs.needs }.push((from, to));
    }

    /// The offset in the stubs of the word that holds a routine's address.
    pub fn slot_of(&self, routine: u32) -> u32 {
        8 * self.plan.routines.partition_point(|&other| other < routine) as u32
    }

    /// Adds an edit for the run that holds `serves`. One that leads to a `stub` is fixed up when it is applied.
    pub fn edit(&mut self, serves: Index, offset: Offset, stage: u8, code: &[u8], stub: Option<u32>) {
        let (mut bytes, length) = ([0; LONGEST_EDIT], code.len() as u8);
        bytes[..code.len()].copy_from_slice(code);
        let (address, serves) = (self.listing.base + u64::from(offset), self.listing[serves].offset);
        self.plan.edits.push(Edit { address, stage, length, bytes, stub, serves, is_hop: false });
    }
}
