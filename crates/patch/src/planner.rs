//! Turns sites into a plan: chooses what moves, and then writes the stubs and the edits.

use std::ops::Range;

use crate::arch::{Emit, Native};
use crate::code::Code;
use crate::emitter::Emitter;
use crate::flow::ControlFlow;
use crate::layout::{Layout, state};
use crate::listing::{Index, Offset, mark};
use crate::plan::{Island, Origin, Plan, Runs};
use crate::site::{Site, Skip, Trigger};
use crate::sweep::Notable;

type Jumps = <Native as Emit>::Jumps;

pub(crate) fn plan(code: &Code<'_>, flow: &ControlFlow, sites: &[Site]) -> Plan {
    let listing = &flow.listing;
    let mut outcomes = vec![Err(Skip::NotAnInstruction); sites.len()];
    let located = sites.iter().enumerate().filter_map(|(place, site)| Some((listing.at(site.address)?, place)));
    let mut located: Vec<(Index, usize)> = located.collect();
    located.sort_by_key(|&(index, place)| (index, sites[place].trigger));

    let function_of = |index| flow.owner_of(index);
    let mut layout = Layout::new(code, listing, &function_of);
    layout.islands = Native::islands(code, listing, located.iter().map(|&(index, place)| (index, sites[place].quick)));
    let mut jumps = Native::jumps(&layout, &flow.spare, flow.all(Notable::Sequence));
    located.iter().for_each(|&(index, place)| layout.announce(index, sites[place].trigger));
    // Entries choose first, since a lost entry costs a function and a lost exit only a time.
    for entries in [true, false] {
        for &(index, place) in &located {
            if listing[index].has(mark::ENTRY) == entries {
                outcomes[place] = match flow.why_frozen(index) {
                    Some(reason) => Err(reason),
                    None if !listing[index].has(mark::REACHED) => Err(Skip::NotCode),
                    None => Native::cover(&mut layout, &mut jumps, index, sites[place].trigger),
                };
            }
        }
    }
    for &(index, place) in located.iter().filter(|&&(_, place)| sites[place].trigger == Trigger::After) {
        if layout.is(index, state::GUARDED | state::PASSED) {
            outcomes[place] = Err(Skip::Immovable);
        }
    }
    located.retain(|&(_, place)| outcomes[place].is_ok());
    Plan { outcomes, ..emit(&layout, &jumps, sites, &located) }
}

/// `placed` has instructions with places in `sites`, sorted by instruction and trigger.
fn emit(layout: &Layout<'_>, jumps: &Jumps, sites: &[Site], mut placed: &[(Index, usize)]) -> Plan {
    let mut routines: Vec<_> = placed.iter().map(|&(_, place)| sites[place].routine).collect();
    routines.sort_unstable();
    routines.dedup();
    let (listing, mut extents) = (layout.listing, layout.runs.clone());
    extents.sort_unstable_by_key(|run| run.start);
    let runs = Runs { base: listing.base, extents: extents.clone(), calls: vec![None; sites.len()], ..Runs::default() };
    let routines: Vec<_> = routines.into_iter().map(i64::from).zip((0..).step_by(8)).collect();
    let plan = Plan { stubs: vec![0; 8 * routines.len()], routines, runs, ..Plan::default() };
    let (labels, pending, literals) = Default::default();
    let mut out = Emitter { listing, layout, plan, current: 0, labels, pending, literals };
    let instructions =
        |run: &Range<Offset>| listing.overlapping(&(listing.base + run.start.into()..listing.base + run.end.into()));
    for run in extents.iter().map(instructions) {
        if out.plan.islands.is_empty() || !layout.share_island(out.current, run.start) {
            begin_island(&mut out);
        }
        let mut runs_on = false;
        for index in run {
            out.current = index;
            let here = placed.split_off(..placed.iter().take_while(|(at, _)| *at == index).count()).unwrap_or_default();
            runs_on = emit_with_sites(&mut out, index, sites, here);
        }
        Native::end_run(&mut out, runs_on);
    }
    for (at, source) in std::mem::take(&mut out.pending) {
        let (label, branch) = (out.label_for(source), &listing[source]);
        Native::bind(&mut out, at, source, label);
        let is_served = layout.is(branch.target, state::HAS_LANDING) && label == out.landing_label(branch.target);
        out.link(branch.offset, listing[branch.target].offset, is_served);
    }
    Native::edit_module(&mut out, jumps);
    end_island(&mut out);
    out.plan.edits.sort_unstable_by_key(|edit| (edit.stage, edit.address));
    out.plan.hops.sort_unstable();
    out.plan.landings.sort_unstable();
    out.plan
}

fn begin_island(out: &mut Emitter<'_>) {
    let mut start = 0;
    if !out.plan.islands.is_empty() {
        end_island(out);
        start = out.position().next_multiple_of(Native::ISLAND_ALIGNMENT);
        out.plan.stubs.resize(start as usize, 0);
    }
    out.plan.islands.push(Island { offsets: start..start, near: Range::default() });
}

fn end_island(out: &mut Emitter<'_>) {
    Native::end_island(out);
    let end = out.position();
    out.plan.islands.last_mut().into_iter().for_each(|island| island.offsets.end = end);
}

/// Says whether control runs on into what is written next.
fn emit_with_sites(out: &mut Emitter<'_>, index: Index, sites: &[Site], placed: &[(Index, usize)]) -> bool {
    let (layout, address, instruction) = (out.layout, out.listing.address(index), out.listing[index]);
    let call_routines = |out: &mut Emitter<'_>, trigger| {
        let label = out.position();
        for &(_, place) in placed.iter().filter(|&&(_, place)| sites[place].trigger == trigger) {
            let site = Site { quick: sites[place].quick.filter(|_| layout.islands.has_room_for_quick), ..sites[place] };
            out.plan.runs.calls[place] = Some((Native::call_routine(out, &site), instruction.offset));
        }
        label
    };
    let labels = [Trigger::FallThrough, Trigger::Entry, Trigger::Always].map(|trigger| call_routines(out, trigger));
    out.labels.insert(index, labels);
    if layout.is(index, state::GUARDED) {
        Native::jump_to_module(out, address);
        return false;
    } else if layout.is(index, state::PASSED) {
        return true;
    }
    let (copy, end) = (out.position(), address + u64::from(instruction.length));
    let pushed = if instruction.is_call() { Native::set_return_address(out, end) } else { 0 };
    let (sites, operation) = (labels[Trigger::Always as usize], out.position());
    Native::copy(out, index);
    let length = (out.position() - copy) as u8;
    out.plan.origins.push(Origin { address, sites, copy, operation, pushed, length });
    call_routines(out, Trigger::After);
    let is_in_stubs = |next| {
        layout.is(next, state::MOVED | state::GUARDED)
            && !layout.is(next, state::LANDS_BY_CALL)
            && layout.share_island(index, next)
    };
    let continues = instruction.falls_through() && out.listing.after(index).is_some_and(is_in_stubs);
    if continues {
        out.link(instruction.offset, instruction.end(), layout.is(index + 1, state::HAS_LANDING));
    } else if instruction.falls_through() && !instruction.is_call() {
        Native::jump_to_module(out, end);
    }
    continues && !instruction.is_call()
}
