//! Writes the stubs and the edits for a layout.

use std::ops::Range;

use model::ModuleAddress;

use super::cover::{Jumps, Landing, Search, can_redirect_at_once, is_on_later_page};
use super::{ADD_TO_STACK, JUMP, NEAR_JUMP, PAGE, SHORT, SHORT_JUMP, SKIP_RED_ZONE, SKIP_SITE, X86_64};
use crate::arch::{Emit, Isa};
use crate::code::Code;
use crate::emitter::Emitter;
use crate::layout::{Islands, Layout, state};
use crate::listing::{Flow, Index, Listing, NONE, Offset};
use crate::plan::{Origin, stage};
use crate::site::{Quick, Site, Skip, Trigger};

const CALL: u8 = 0xe8;
const NOP: u8 = 0x90;
/// The CS prefix, which does nothing in 64-bit code and so lengthens an instruction.
const IDLE_PREFIX: u8 = 0x2e;
/// Each instruction of a site's call, as its offset and how far the stack pointer then is below the site's.
const DEPTHS_IN_SITE: [(u32, u64); 4] = [(0, 0), (5, 128), (10, 136), (16, 136)];
/// The same for the copy of a call, which pushes its return address.
const DEPTHS_IN_CALL: [(u32, u64); 6] = [(0, 0), (1, 8), (8, 8), (9, 16), (14, 16), (17, 8)];

impl Emit for X86_64 {
    type Jumps = Jumps;

    const ISLAND_ALIGNMENT: u32 = PAGE as u32;

    fn depth_in_site(_: &[u8], within: u32) -> Option<u64> {
        DEPTHS_IN_SITE.iter().find(|&&(offset, _)| offset == within).map(|&(_, depth)| depth)
    }

    fn depth_in_copy(_: &[u8], origin: &Origin, offset: u32) -> Option<u64> {
        let depths = if origin.pushed == 0 { &[(0, 0)][..] } else { &DEPTHS_IN_CALL };
        depths.iter().find(|&&(within, _)| origin.copy + within == offset).map(|&(_, depth)| depth)
    }

    fn islands(_: &Code<'_>, _: &Listing, _: impl Iterator<Item = (Index, Option<Quick>)>) -> Islands {
        Islands::default()
    }

    fn jumps(_: &Layout<'_>, spare: &[Range<Offset>], _: impl Iterator<Item = Index>) -> Jumps {
        Jumps::new(spare)
    }

    fn cover(layout: &mut Layout<'_>, jumps: &mut Jumps, site: Index, _: Trigger) -> Result<(), Skip> {
        if layout.is(site, state::MOVED | state::GUARDED) {
            return Ok(());
        }
        Search { listing: layout.listing, layout, jumps }.cover(site)
    }

    fn jump_to_module(out: &mut Emitter<'_>, address: ModuleAddress) {
        out.put(&[JUMP]);
        put_to_module(out, address, 0);
    }

    fn call_routine(out: &mut Emitter<'_>, site: &Site) -> u32 {
        // `SKIP_SITE` must not lie on two pages either.
        if u64::from(out.position()) % PAGE == PAGE - 1 {
            out.put(&[NOP]);
        }
        let start = out.position();
        if site.routine == Site::MAKE_UNEQUAL {
            // `test rsp, rsp`, and a jump over the rest of the room that any site has.
            let rest = SKIP_SITE[1] - 3;
            out.put(&[0x48, 0x85, 0xe4, SHORT, rest]);
            out.put(&vec![NOP; rest.into()]);
            return start;
        }
        let slot = out.plan.routines[out.plan.routines.partition_point(|&(other, _)| other < site.routine.into())].1;
        out.put(&SKIP_RED_ZONE);
        out.put(&[0x68]); // push imm32
        out.put(&site.argument.to_le_bytes());
        out.put(&[0xff, 0x15]); // call [rip + slot]
        out.put(&slot.wrapping_sub(out.position() + 4).to_le_bytes());
        out.put(&ADD_TO_STACK);
        out.put(&(Self::STUB_FRAME as u32 - 8).to_le_bytes());
        start
    }

    fn jump_over(_: &[u8]) -> Vec<u8> {
        SKIP_SITE.into()
    }

    fn set_argument(call: &mut [u8], argument: u32) {
        call[SKIP_RED_ZONE.len() + 1..][..4].copy_from_slice(&argument.to_le_bytes());
    }

    fn set_return_address(out: &mut Emitter<'_>, address: ModuleAddress) -> u8 {
        out.put(&[0x50, 0x48, 0x8d, 0x05]); // push rax; lea rax, [rip + address]
        put_to_module(out, address, 0);
        out.put(&[0x50, 0x48, 0x8b, 0x44, 0x24, 0x08]); // push rax; mov rax, [rsp + 8]
        out.put(&[0x8f, 0x04, 0x24]); // pop [rsp]
        8
    }

    fn copy(out: &mut Emitter<'_>, index: Index) {
        let instruction = out.listing[index];
        let bytes = &out.layout.code.bytes_from(out.listing.address(index))[..instruction.length.into()];
        let at = usize::from(instruction.displacement_at);
        if instruction.is_direct() {
            let opcode = bytes[if at == 0 { bytes.len() - 2 } else { at - 1 }];
            match (instruction.flow, opcode) {
                (Flow::Branch, 0x70..=0x8f) => out.put(&[0x0f, 0x80 | opcode & 0x0f]),
                // `loop` and `jrcxz` have no near form, so they branch to a near jump.
                (Flow::Branch, _) => {
                    out.put(&bytes[..bytes.len() - 1]);
                    out.put(&[SHORT_JUMP as u8, SHORT, NEAR_JUMP as u8, JUMP]);
                }
                _ => out.put(&[JUMP]),
            }
            return put_target_of(out, index);
        }
        let start = out.plan.stubs.len();
        if at == 0 {
            out.put(bytes);
        } else {
            out.put(&bytes[..at]);
            put_to_module(out, out.listing.operand(index), (bytes.len() - at - 4) as u32);
            out.put(&bytes[at + 4..]);
        }
        if instruction.flow == Flow::IndirectCall
            && let Some(opcode) = bytes.iter().position(|&byte| byte == 0xff)
        {
            // FF /2 is a call, and FF /4 the jump with the same operand.
            out.plan.stubs[start + opcode + 1] ^= (2 ^ 4) << 3;
        }
    }

    fn end_run(_: &mut Emitter<'_>, _: bool) {}

    /// Operands may be anywhere in the module.
    fn end_island(out: &mut Emitter<'_>) {
        out.plan.islands.last_mut().into_iter().for_each(|island| island.near = out.layout.code.memory.clone());
    }

    fn bind(out: &mut Emitter<'_>, at: u32, source: Index, label: u32) {
        out.plan.stubs[at as usize..][..4].copy_from_slice(&label.wrapping_sub(at + 4).to_le_bytes());
        // The original branch runs until its page is written, which may be after its target's page.
        let (listing, branch) = (out.listing, &out.listing[source]);
        if is_on_later_page(listing, source, branch.target) && can_redirect_at_once(listing, source) {
            out.edit(source, branch.end() - 4, stage::INDEPENDENT, &[0; 4], Some(label));
        }
    }

    fn edit_module(out: &mut Emitter<'_>, jumps: &Jumps) {
        let (layout, listing) = (out.layout, out.listing);
        for &(index, landing) in &jumps.landings {
            let (offset, label) = (listing[index].offset, out.labels[&index][Trigger::FallThrough as usize]);
            let stage = stage::IN_ORDER;
            out.plan.landings.push(listing.address(index));
            match landing {
                Landing::Near => out.edit(index, offset, stage, &[JUMP, 0, 0, 0, 0], Some(label)),
                Landing::Short { hop } => {
                    out.edit(index, offset, stage, &[SHORT, hop.wrapping_sub(offset + SHORT_JUMP) as u8], None)
                }
                Landing::Call { length } => {
                    let mut call = vec![IDLE_PREFIX; usize::from(length) - NEAR_JUMP as usize];
                    call.extend([CALL, 0, 0, 0, 0]);
                    out.edit(index, offset, stage, &call, Some(out.position()));
                    out.put(&[0x48, 0x8d, 0x64, 0x24, 0x08, JUMP]); // lea rsp, [rsp + 8]
                    out.put(&label.wrapping_sub(out.position() + 4).to_le_bytes());
                }
            }
        }
        for hop in &jumps.hops {
            let landing = || out.labels[&hop.target][Trigger::FallThrough as usize];
            let label = hop.source.map_or_else(landing, |source| out.label_for(source));
            let is_in_padding = (hop.at..hop.at + NEAR_JUMP).all(|byte| out.plan.runs.holding(byte).is_none());
            out.edit(
                hop.target,
                hop.at,
                if is_in_padding { stage::INDEPENDENT } else { stage::IN_ORDER },
                &[JUMP, 0, 0, 0, 0],
                Some(label),
            );
            out.plan.edits.last_mut().into_iter().for_each(|edit| edit.is_hop = true);
            out.plan.hops.push(listing.base + u64::from(hop.at));
            out.plan.runs.needs.extend((hop.at..hop.at + NEAR_JUMP).map(|byte| (byte, listing[hop.target].offset)));
        }
        for &(source, hop) in jumps.redirects.iter().filter(|&&(source, _)| !layout.is(source, state::MOVED)) {
            let (end, target) = (listing[source].end(), listing[source].target);
            match hop {
                Some(hop) => out.edit(target, end - 1, stage::IN_ORDER, &[hop.wrapping_sub(end) as u8], None),
                None => out.edit(target, end - 4, stage::INDEPENDENT, &[0; 4], Some(out.label_for(source))),
            }
        }
    }

    fn fix_up_edit(edit: &mut [u8], distance: u64) {
        let length = edit.len();
        edit[length - 4..].copy_from_slice(&(distance.wrapping_sub(length as u64) as u32).to_le_bytes());
    }

    fn fix_up_stub(code: &mut [u8], shift: u64) {
        if let Some(field) = code.first_chunk_mut() {
            *field = u32::from_le_bytes(*field).wrapping_add(shift as u32).to_le_bytes();
        }
    }
}

/// A displacement to `address`, in an instruction that has `rest` bytes after it.
fn put_to_module(out: &mut Emitter<'_>, address: ModuleAddress, rest: u32) {
    out.plan.to_module.push(out.position());
    out.put(&(address.0 as u32).wrapping_sub(out.position() + 4 + rest).to_le_bytes());
}

fn put_target_of(out: &mut Emitter<'_>, branch: Index) {
    let target = out.listing[branch].target;
    if target != NONE && out.layout.is(target, state::MOVED | state::GUARDED) {
        out.pending.push((out.position(), branch));
        out.put(&[0; 4]);
    } else {
        put_to_module(out, out.listing.operand(branch), 0);
    }
}
