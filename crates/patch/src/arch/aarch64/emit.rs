//! Writes the stubs and the edits for a layout.

use std::ops::Range;

use model::ModuleAddress;

use super::calls::put_pool;
use super::cover::{Jumps, Search, pads_from, word_at};
use super::encode::{self, CLOSE_FRAME, NOP, OPEN_FRAME, SCRATCH, put, set};
use super::word::{Control, LINK, Register, Word, ZERO};
use super::{Aarch64, PAGE, STUB_FRAME, WORD, calls, reach};
use crate::arch::Emit;
use crate::code::Code;
use crate::emitter::Emitter;
use crate::layout::{Islands, Layout, state};
use crate::listing::{Index, Listing, NONE, Offset};
use crate::plan::{Origin, stage};
use crate::site::{Quick, Site, Skip, Trigger};

/// A pool serves this much code, so that its words share lines of the data cache.
const CODE_A_POOL: u32 = 4096;
/// After this much, a pool is written even where control must jump over it. Loads reach 1 MB, across the slow ways too.
const MOST_CODE_A_POOL: u32 = 1 << 17;

impl Emit for Aarch64 {
    type Jumps = Jumps;

    const ISLAND_ALIGNMENT: u32 = PAGE as u32;

    fn depth_in_site(code: &[u8], within: u32) -> Option<u64> {
        calls::depth(code, within)
    }

    fn depth_in_copy(stubs: &[u8], origin: &Origin, offset: u32) -> Option<u64> {
        let copy = &stubs[origin.copy as usize..][..origin.length.into()];
        let within = Some((offset - origin.copy) as usize).filter(|&within| within < copy.len())?;
        Some(if Word::all(&copy[..within]).any(|word| word == OPEN_FRAME) { STUB_FRAME } else { 0 })
    }

    fn islands(code: &Code<'_>, listing: &Listing, sites: impl Iterator<Item = (Index, Option<Quick>)>) -> Islands {
        let (sites, quick): (Vec<_>, Vec<_>) =
            sites.map(|(site, quick)| (site, quick.map_or(0, calls::size_of_quick))).unzip();
        reach::islands(code, listing, &sites, quick.iter().sum())
    }

    fn jumps(layout: &Layout<'_>, spare: &[Range<Offset>], sequences: impl Iterator<Item = Index>) -> Jumps {
        Jumps::new(layout, spare, sequences)
    }

    fn cover(layout: &mut Layout<'_>, jumps: &mut Jumps, site: Index, trigger: Trigger) -> Result<(), Skip> {
        Search { layout, jumps }.cover(site, trigger)
    }

    fn jump_to_module(out: &mut Emitter<'_>, address: ModuleAddress) {
        if !out.layout.reaches(out.current, address) {
            // `cover` has seen that there is a register. Unlike `br`, `ret` needs no pad.
            let register = reach::free_register_for(out.layout.code, out.listing.address(out.current), address);
            put_address(out, address.0, register.unwrap_or(SCRATCH));
            return put(out, &[encode::return_through(register.unwrap_or(SCRATCH))]);
        }
        out.keep_near(out.plan.islands.len() - 1, address);
        out.plan.to_module.push(out.position());
        put(out, &[encode::jump(address.0.wrapping_sub(out.position().into()))]);
    }

    fn call_routine(out: &mut Emitter<'_>, site: &Site) -> u32 {
        calls::put_call(out, site)
    }

    fn jump_over(call: &[u8]) -> Vec<u8> {
        encode::jump(calls::size(call)).bytes().into()
    }

    fn set_argument(call: &mut [u8], argument: u32) {
        calls::set_argument(call, argument);
    }

    fn set_return_address(out: &mut Emitter<'_>, address: ModuleAddress) -> u8 {
        put_address(out, address.0, LINK);
        0
    }

    fn copy(out: &mut Emitter<'_>, index: Index) {
        let (word, address) = (word_at(out.layout, index), out.listing.address(index));
        match word.control() {
            Control::Jump(distance) | Control::Call(distance) => put_way_to_target(out, index, address + distance),
            Control::Branch(distance, _) => {
                let start = out.position();
                put(out, &[NOP]);
                put_way_to_target(out, index, address + distance);
                set(out, start, encode::retargeted(encode::inverted(word), (out.position() - start).into()));
            }
            // Each kind of `blr` has its `br`. From an unguarded page, that is let in by any pad.
            Control::IndirectCall => put(out, &[Word(word.0 & !(1 << 21))]),
            _ => put_plain(out, word, address.0),
        }
    }

    fn end_run(out: &mut Emitter<'_>, runs_on: bool) {
        let served = out.literals.first().map_or(0, |&(first, _)| out.position() - first);
        if !runs_on && served >= CODE_A_POOL {
            put_pool(out);
        } else if served >= MOST_CODE_A_POOL {
            let start = out.position();
            put(out, &[NOP]);
            put_pool(out);
            set(out, start, encode::jump((out.position() - start).into()));
        }
    }

    fn end_island(out: &mut Emitter<'_>) {
        put_pool(out);
    }

    fn bind(out: &mut Emitter<'_>, at: u32, _: Index, label: u32) {
        set(out, at, encode::jump(u64::from(label).wrapping_sub(at.into())));
    }

    fn edit_module(out: &mut Emitter<'_>, jumps: &Jumps) {
        let (layout, listing) = (out.layout, out.listing);
        for &(index, hop) in &jumps.landings {
            let (offset, first) = (listing[index].offset, layout.first_served_by(index));
            let landing = if layout.is(index, state::LANDS_BY_CALL) { encode::call(0) } else { encode::jump(0) };
            // A site that branches must get past may change the flags, so those go first.
            let waits = (first..=index).any(|served| layout.is(served, state::FOR_FALL_THROUGH));
            let (stage, label) = (stage::IN_ORDER + u8::from(waits), out.landing_label(index));
            if let Some(hop) = hop {
                let landing = encode::retargeted(landing, u64::from(hop).wrapping_sub(offset.into()));
                out.edit(index, offset, stage, &landing.bytes(), None);
                out.edit(index, hop, stage::INDEPENDENT, &encode::jump(0).bytes(), Some(label));
                out.plan.edits.last_mut().into_iter().for_each(|edit| edit.is_hop = true);
                out.plan.hops.push(listing.base + hop.into());
            } else {
                out.edit(index, offset, stage, &landing.bytes(), Some(label));
            }
            (first..index).for_each(|pad| out.plan.runs.needs.push((offset, listing[pad].offset)));
        }
        // What has no landing has kept its bytes.
        out.plan.landings = out.plan.origins.iter().map(|origin| origin.address).collect();
    }

    fn fix_up_edit(edit: &mut [u8], distance: u64) {
        if let Some(landing) = Word::first(edit) {
            edit.copy_from_slice(&encode::retargeted(landing, distance).bytes());
        }
    }

    fn fix_up_stub(code: &mut [u8], shift: u64) {
        let Some(word) = Word::first(code) else { return };
        let fixed = match (word.control(), word.address_formed(0)) {
            (_, Some(page)) => encode::page_of(page.wrapping_add(shift), 0, word.rd()),
            (Control::Jump(distance), _) => encode::jump(distance.wrapping_add(shift)),
            _ => word,
        };
        code[..WORD as usize].copy_from_slice(&fixed.bytes());
    }
}

fn put_page(out: &mut Emitter<'_>, address: u64, register: Register) {
    // The Cortex-A53's erratum 843419 needs an `adrp` in one of the last two words of a page.
    while u64::from(out.position()) % PAGE >= PAGE - 2 * WORD {
        put(out, &[NOP]);
    }
    out.plan.to_module.push(out.position());
    put(out, &[encode::page_of(address, out.position().into(), register)]);
}

fn put_address(out: &mut Emitter<'_>, address: u64, register: Register) {
    put_page(out, address, register);
    put(out, &[encode::add_within_page(address, register)]);
}

/// Copies an instruction that is no branch.
fn put_plain(out: &mut Emitter<'_>, word: Word, address: u64) {
    if let Some(formed) = word.address_formed(address) {
        match word.rd() {
            ZERO => put(out, &[NOP]),
            register if word.is_adrp() => put_page(out, formed, register),
            register => put_address(out, formed, register),
        }
    } else if let Some(literal) = word.literal(address) {
        // The literal is read where it is, since the program or the loader may write it.
        let borrows = word.bit(26) || word.rd() == ZERO;
        let base = if borrows { SCRATCH } else { word.rd() };
        let Some(load) = encode::load_through(word, base) else { return put(out, &[NOP]) };
        put(out, borrows.then_some(OPEN_FRAME).as_slice());
        put_address(out, literal, base);
        put(out, &[load]);
        put(out, borrows.then_some(CLOSE_FRAME).as_slice());
    } else {
        // Its erratum 835769 needs a 64-bit multiply-accumulate just after a load or a store, as ends a site.
        let accumulates = word.is(0xff00_0000, 0x9b00_0000) && word.ra() != ZERO;
        put(out, accumulates.then_some(NOP).as_slice());
        put(out, &[word]);
    }
}

/// `written` is the target that the branch has in its bytes, which may be a veneer.
fn put_way_to_target(out: &mut Emitter<'_>, branch: Index, written: ModuleAddress) {
    let (layout, target) = (out.layout, out.listing[branch].target);
    let is_direct = target != NONE && out.listing.address(target) == written && layout.share_island(branch, target);
    if is_direct && layout.is(target, state::PASSED) {
        let skips_sites = layout.is(target, state::FOR_FALL_THROUGH)
            || layout.is_loop_to_entry(branch, target)
            || layout.first_served_by(target) != target;
        let pads: Vec<_> = pads_from(layout, target).map(|pad| word_at(layout, pad)).collect();
        if !skips_sites || pads.iter().any(|pad| pad.is_bound_to_its_address()) {
            return Aarch64::jump_to_module(out, written);
        }
        pads.iter().filter(|pad| !pad.is_bti()).for_each(|&pad| put(out, &[pad]));
    } else if !is_direct || !layout.is(target, state::MOVED | state::GUARDED) {
        return Aarch64::jump_to_module(out, written);
    }
    out.pending.push((out.position(), branch));
    put(out, &[NOP]);
}
