//! Writes the stubs and the edits for a layout.

use std::ops::Range;

use model::ModuleAddress;
use rustc_hash::FxHashMap;

use super::{LONGEST_INSTRUCTION, NEAR_JUMP, SHORT_JUMP};
use crate::layout::{Landing, Layout, PAGE, state};
use crate::listing::{Flow, Index, Listing, NONE, Offset};
use crate::removal::Runs;
use crate::{Analysis, Edit, Origin, Plan, Site, Trigger};

/// How far a routine's stack pointer is below the site's: the red zone, the argument and the return address.
pub const STUB_FRAME: u64 = 128 + 8 + 8;

pub(super) const JUMP: u8 = 0xe9;
const CALL: u8 = 0xe8;
const SHORT: u8 = 0xeb;
const NOP: u8 = 0x90;
/// The CS prefix, which does nothing in 64-bit code and so lengthens an instruction.
const IDLE_PREFIX: u8 = 0x2e;
/// `lea rsp, [rsp - 128]`
pub(super) const SKIP_RED_ZONE: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, 0x80];
/// `lea rsp, [rsp + 32-bit displacement]`, without the displacement.
pub(super) const ADD_TO_STACK: [u8; 4] = [0x48, 0x8d, 0xa4, 0x24];
/// A short jump from the start of a site's call to its end.
pub const SKIP_SITE: [u8; 2] = [SHORT, (SKIP_RED_ZONE.len() + 5 + 6 + ADD_TO_STACK.len() + 4) as u8 - SHORT_JUMP as u8];

/// Each instruction of a site's call, as its offset and how far the stack pointer then is below the site's.
pub(crate) const DEPTHS_IN_SITE: [(u32, u64); 4] = [(0, 0), (5, 128), (10, 136), (16, 136)];
/// The same for the copy of a call: what pushes the return address, and then the jump.
pub(crate) const DEPTHS_IN_CALL: [(u32, u64); 6] = [(0, 0), (1, 8), (8, 8), (9, 16), (14, 16), (17, 8)];

/// Where the hop leads whose bytes are `code`, and are at `address`.
pub fn hop_target(code: &[u8], address: u64) -> Option<u64> {
    let displacement = i32::from_le_bytes(*code.strip_prefix(&[JUMP])?.first_chunk()?);
    Some((address + u64::from(NEAR_JUMP)).wrapping_add_signed(displacement.into()))
}

/// The order in which edits are written.
mod stage {
    /// Edits that are right whatever else is written.
    pub const HARMLESS: u8 = 0;
    /// Edits that need those on their page and below. A page is written whole or not at all.
    pub const REST: u8 = 1;
}

/// The offset in the stubs for each trigger of one instruction.
type Labels = [u32; 3];

pub(crate) struct Emitter<'a> {
    analysis: &'a Analysis<'a>,
    listing: &'a Listing,
    layout: &'a Layout<'a>,
    sites: &'a [Site],
    plan: Plan,
    labels: FxHashMap<Index, Labels>,
    /// Displacements that lead to a stub, each with the branch that it stands for.
    pending: Vec<(u32, Index)>,
}

impl<'a> Emitter<'a> {
    /// `placed` has instructions with places in `sites`, sorted by instruction and trigger.
    pub fn emit(
        analysis: &'a Analysis<'a>,
        layout: &'a Layout<'a>,
        sites: &'a [Site],
        mut placed: &[(Index, usize)],
    ) -> Plan {
        let mut routines: Vec<_> = placed.iter().map(|&(_, place)| sites[place].routine).collect();
        routines.sort_unstable();
        routines.dedup();
        let (listing, calls) = (analysis.listing(), vec![None; sites.len()]);
        let mut runs = Runs { base: listing.base, extents: layout.runs.clone(), calls, ..Runs::default() };
        runs.extents.sort_unstable_by_key(|run| run.start);
        let plan = Plan { stubs: vec![0; 8 * routines.len()], routines, runs, ..Plan::default() };
        let mut emitter =
            Self { analysis, listing, layout, sites, plan, labels: FxHashMap::default(), pending: Vec::new() };
        let extents = emitter.plan.runs.extents.clone();
        let instructions = |run: &Range<Offset>| {
            listing.overlapping(&(listing.base + run.start.into()..listing.base + run.end.into()))
        };
        for index in extents.iter().flat_map(instructions) {
            let here = placed.split_off(..placed.iter().take_while(|(at, _)| *at == index).count()).unwrap_or_default();
            emitter.instruction_with_sites(index, here);
        }
        for (at, source) in std::mem::take(&mut emitter.pending) {
            let label = emitter.label_for(source);
            emitter.plan.stubs[at as usize..][..4].copy_from_slice(&label.wrapping_sub(at + 4).to_le_bytes());
            // The original branch runs until its page is written, which may be after its target's page.
            let branch = &listing[source];
            if layout.is_on_later_page(source, branch.target) && layout.can_redirect_at_once(source) {
                emitter.edit(source, branch.end() - 4, stage::HARMLESS, &[], Some(label));
            }
            let is_served = layout.is(branch.target, state::HAS_LANDING)
                && label == emitter.labels[&branch.target][Trigger::FallThrough as usize];
            emitter.link(branch.offset, listing[branch.target].offset, is_served);
        }
        emitter.edit_module();
        emitter.plan
    }

    fn position(&self) -> u32 {
        self.plan.stubs.len() as u32
    }

    fn put(&mut self, bytes: &[u8]) {
        self.plan.stubs.extend_from_slice(bytes);
    }

    /// A displacement to `address`, in an instruction that has `rest` bytes after it.
    fn put_to_module(&mut self, address: ModuleAddress, rest: u32) {
        self.plan.to_module.push(self.position());
        self.put(&(address.0 as u32).wrapping_sub(self.position() + 4 + rest).to_le_bytes());
    }

    fn jump_to_module(&mut self, address: ModuleAddress) {
        self.put(&[JUMP]);
        self.put_to_module(address, 0);
    }

    fn put_target_of(&mut self, branch: Index) {
        let target = self.listing[branch].target;
        if target != NONE && self.layout.is(target, state::MOVED | state::GUARDED) {
            self.pending.push((self.position(), branch));
            self.put(&[0; 4]);
        } else {
            self.put_to_module(self.listing.operand(branch), 0);
        }
    }

    fn label_for(&self, branch: Index) -> u32 {
        let target = self.listing[branch].target;
        let trigger = if self.layout.is_loop_to_entry(branch, target) { Trigger::Always } else { Trigger::Entry };
        self.labels[&target][trigger as usize]
    }

    fn instruction_with_sites(&mut self, index: Index, placed: &[(Index, usize)]) {
        let sites = self.sites;
        let labels = [Trigger::FallThrough, Trigger::Entry, Trigger::Always].map(|trigger| {
            let label = self.position();
            for &(_, place) in placed.iter().filter(|&&(_, place)| sites[place].trigger == trigger) {
                // `SKIP_SITE` must not lie on two pages either.
                if u64::from(self.position()) % PAGE == PAGE - 1 {
                    self.put(&[NOP]);
                }
                self.plan.runs.calls[place] = Some((self.position(), self.listing[index].offset));
                self.call_routine(&sites[place]);
            }
            label
        });
        self.labels.insert(index, labels);
        let (address, instruction) = (self.listing.address(index), self.listing[index]);
        if self.layout.is(index, state::GUARDED) {
            return self.jump_to_module(address);
        }
        let copy = self.position();
        if instruction.is_call() {
            self.push_return_address(address + u64::from(instruction.length));
        }
        self.plan.origins.push(Origin {
            address,
            sites: labels[Trigger::Always as usize],
            copy,
            operation: self.position(),
        });
        self.copy(index);
        let continues =
            self.listing.after(index).is_some_and(|next| self.layout.is(next, state::MOVED | state::GUARDED));
        if instruction.falls_through() && !instruction.is_call() && !continues {
            self.jump_to_module(address + u64::from(instruction.length));
        }
        if instruction.falls_through() && continues {
            self.link(instruction.offset, instruction.end(), self.layout.is(index + 1, state::HAS_LANDING));
        }
    }

    /// Notes that one instruction's copy leads to another's. `is_served`: the original would get there too.
    fn link(&mut self, from: Offset, to: Offset, is_served: bool) {
        let runs = &mut self.plan.runs;
        if is_served { &mut runs.shortcuts } else { &mut runs.needs }.push((from, to));
    }

    fn call_routine(&mut self, site: &Site) {
        let slot = 8 * self.plan.routines.partition_point(|&routine| routine < site.routine) as u32;
        self.put(&SKIP_RED_ZONE);
        self.put(&[0x68]); // push imm32
        self.put(&site.argument.to_le_bytes());
        self.put(&[0xff, 0x15]); // call [rip + slot]
        self.put(&slot.wrapping_sub(self.position() + 4).to_le_bytes());
        self.put(&ADD_TO_STACK);
        self.put(&(STUB_FRAME as u32 - 8).to_le_bytes());
    }

    fn push_return_address(&mut self, address: ModuleAddress) {
        self.put(&[0x50, 0x48, 0x8d, 0x05]); // push rax; lea rax, [rip + address]
        self.put_to_module(address, 0);
        self.put(&[0x50, 0x48, 0x8b, 0x44, 0x24, 0x08]); // push rax; mov rax, [rsp + 8]
        self.put(&[0x8f, 0x04, 0x24]); // pop [rsp]
    }

    fn copy(&mut self, index: Index) {
        let instruction = self.listing[index];
        let bytes = &self.analysis.code.bytes_from(self.listing.address(index))[..instruction.length.into()];
        let at = usize::from(instruction.displacement_at);
        if instruction.is_direct() {
            let opcode = bytes[if at == 0 { bytes.len() - 2 } else { at - 1 }];
            match (instruction.flow, opcode) {
                (Flow::Branch, 0x70..=0x8f) => self.put(&[0x0f, 0x80 | opcode & 0x0f]),
                // `loop` and `jrcxz` have no near form, so they branch to a near jump.
                (Flow::Branch, _) => {
                    self.put(&bytes[..bytes.len() - 1]);
                    self.put(&[SHORT_JUMP as u8, SHORT, NEAR_JUMP as u8, JUMP]);
                }
                _ => self.put(&[JUMP]),
            }
            return self.put_target_of(index);
        }
        let start = self.plan.stubs.len();
        if at == 0 {
            self.put(bytes);
        } else {
            self.put(&bytes[..at]);
            self.put_to_module(self.listing.operand(index), (bytes.len() - at - 4) as u32);
            self.put(&bytes[at + 4..]);
        }
        if instruction.flow == Flow::IndirectCall
            && let Some(opcode) = bytes.iter().position(|&byte| byte == 0xff)
        {
            // FF /2 is a call, and FF /4 the jump with the same operand.
            self.plan.stubs[start + opcode + 1] ^= (2 ^ 4) << 3;
        }
    }

    fn edit(&mut self, serves: Index, offset: Offset, stage: u8, start: &[u8], stub: Option<u32>) {
        let mut bytes = [0; LONGEST_INSTRUCTION as usize];
        bytes[..start.len()].copy_from_slice(start);
        let length = start.len() as u8 + if stub.is_some() { 4 } else { 0 };
        let (address, serves) = (self.listing.base + u64::from(offset), self.listing[serves].offset);
        self.plan.edits.push(Edit { address, stage, length, bytes, stub, serves, is_hop: false });
    }

    fn edit_module(&mut self) {
        let (layout, listing) = (self.layout, self.listing);
        for &(index, landing) in &layout.landings {
            let (offset, label) = (listing[index].offset, self.labels[&index][Trigger::FallThrough as usize]);
            let stage = stage::REST;
            self.plan.landings.push(listing.address(index));
            match landing {
                Landing::Near => self.edit(index, offset, stage, &[JUMP], Some(label)),
                Landing::Short { hop } => {
                    self.edit(index, offset, stage, &[SHORT, hop.wrapping_sub(offset + SHORT_JUMP) as u8], None)
                }
                Landing::Call { length } => {
                    let mut call = vec![IDLE_PREFIX; usize::from(length) - NEAR_JUMP as usize];
                    call.push(CALL);
                    self.edit(index, offset, stage, &call, Some(self.position()));
                    self.put(&[0x48, 0x8d, 0x64, 0x24, 0x08, JUMP]); // lea rsp, [rsp + 8]
                    self.put(&label.wrapping_sub(self.position() + 4).to_le_bytes());
                }
            }
        }
        for hop in &layout.hops {
            let landing = || self.labels[&hop.target][Trigger::FallThrough as usize];
            let label = hop.source.map_or_else(landing, |source| self.label_for(source));
            let is_in_padding = (hop.at..hop.at + NEAR_JUMP).all(|byte| self.plan.runs.holding(byte).is_none());
            self.edit(
                hop.target,
                hop.at,
                if is_in_padding { stage::HARMLESS } else { stage::REST },
                &[JUMP],
                Some(label),
            );
            self.plan.edits.last_mut().into_iter().for_each(|edit| edit.is_hop = true);
            self.plan.hops.push(listing.base + u64::from(hop.at));
            self.plan.runs.needs.extend((hop.at..hop.at + NEAR_JUMP).map(|byte| (byte, listing[hop.target].offset)));
        }
        for &(source, hop) in layout.redirects.iter().filter(|&&(source, _)| !layout.is(source, state::MOVED)) {
            let (end, target) = (listing[source].end(), listing[source].target);
            match hop {
                Some(hop) => self.edit(target, end - 1, stage::REST, &[hop.wrapping_sub(end) as u8], None),
                None => self.edit(target, end - 4, stage::HARMLESS, &[], Some(self.label_for(source))),
            }
        }
        self.plan.edits.sort_unstable_by_key(|edit| (edit.stage, edit.address));
        self.plan.hops.sort_unstable();
        self.plan.landings.sort_unstable();
    }
}
