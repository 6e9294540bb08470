//! Chooses what moves for a site.
//!
//! A landing is one `b`, so a run is one instruction, and no way in can lead into the middle of a patch. A branch that must get
//! past a landing moves too, since few branches reach the stubs. Three kinds of instruction need more:
//!
//! - One that cannot move, as `svc`, is *guarded*: the instruction before it and all branches to it move.
//! - A pad for indirect branches stays, and is *passed*: its sites run from the landing of the next instruction.
//! - A sequence moves whole. All but its first instruction keep their bytes, for a thread that is already there.

use std::ops::{Range, RangeInclusive};

use model::ModuleAddress;
use rustc_hash::{FxHashMap, FxHashSet};

use super::reach::{Padding, free_register_for};
use super::sequences;
use super::word::{Control, Text, Word, successors};
use crate::layout::{Layout, state};
use crate::listing::{Index, Offset, mark};
use crate::site::{Skip, Trigger};

#[derive(Default)]
pub(crate) struct Jumps {
    /// The first instruction of each run that has moved, with its hop if it needs one.
    pub(super) landings: Vec<(Index, Option<Offset>)>,
    padding: Padding,
    /// The sequence of each instruction that is in one. `None` if that cannot move.
    sequences: FxHashMap<Index, Option<RangeInclusive<Index>>>,
    /// Those of them before which no site may run.
    inside: FxHashSet<Index>,
}

impl Jumps {
    pub(super) fn new(layout: &Layout<'_>, spare: &[Range<Offset>], firsts: impl Iterator<Item = Index>) -> Self {
        let (listing, mut jumps) = (layout.listing, Self { padding: Padding::new(layout, spare), ..Self::default() });
        for first in firsts.filter(|&first| listing[first].has(mark::REACHED)) {
            let inside = sequences::inside(layout.code, listing.address(first));
            let last = sequences::last_in_row(listing.address(first), &inside).and_then(|last| listing.at(last));
            let is_plain = |index: Index| {
                let word = word_at(layout, index);
                let is_other = index != first && sequences::starts_sequence(word) && sequences::followers(word) == 0;
                layout.is_movable(index) && !listing[index].is_call() && !word.is_pad() && !is_other
            };
            let is_free = |index: Index| is_plain(index) && !jumps.sequences.contains_key(&index);
            let row = last.map(|last| first..=last).filter(|row| row.clone().all(is_free));
            let inside = inside.iter().filter_map(|&address| listing.at(address));
            for index in row.clone().into_iter().flatten().chain(inside).chain([first]) {
                jumps.sequences.entry(index).or_insert(row.clone());
                if index != first {
                    jumps.inside.insert(index);
                }
            }
        }
        jumps
    }
}

pub(super) fn word_at(layout: &Layout<'_>, index: Index) -> Word {
    layout.code.word(layout.listing.address(index))
}

/// The pads in a row from `first` on.
pub(super) fn pads_from(layout: &Layout<'_>, first: Index) -> impl Iterator<Item = Index> {
    let row = std::iter::successors(Some(first), |&index| layout.listing.after(index));
    row.take_while(|&index| word_at(layout, index).is_pad()).take(MOST_PADS)
}

/// `bti c; pacm; paciasp`
const MOST_PADS: usize = 3;

pub(super) struct Search<'a, 'b> {
    pub layout: &'b mut Layout<'a>,
    pub jumps: &'b mut Jumps,
}

impl Search<'_, '_> {
    /// Changes nothing unless it succeeds.
    pub fn cover(&mut self, site: Index, trigger: Trigger) -> Result<(), Skip> {
        let listing = self.layout.listing;
        let is_within = match (self.jumps.sequences.get(&site), trigger) {
            (Some(row), Trigger::After) => row.as_ref().is_none_or(|row| *row.end() != site),
            _ => self.jumps.inside.contains(&site),
        };
        if is_within {
            return Err(Skip::InSequence);
        }
        let strays = listing.sources(site).filter(|&source| match trigger {
            Trigger::FallThrough => true,
            Trigger::Entry => self.layout.is_loop_to_entry(source, site),
            Trigger::Always | Trigger::After => false,
        });
        let strays: Vec<_> = strays.collect();
        match self.run_of(site) {
            Some(_) => self.move_all(site, Some(site), &strays),
            None if trigger == Trigger::After => Err(Skip::Immovable),
            None if word_at(self.layout, site).is_pad() => self.pass(site, strays),
            None => self.guard(site, trigger),
        }
    }

    /// The instructions that move with this one. `None` if it stays.
    fn run_of(&self, index: Index) -> Option<RangeInclusive<Index>> {
        let can_move = !self.layout.listing[index].has(mark::FIXED) && !word_at(self.layout, index).is_pad();
        self.jumps.sequences.get(&index).cloned().unwrap_or(Some(index..=index)).filter(|_| can_move)
    }

    /// Whether an instruction can move so that its original never runs.
    fn can_replace(&self, index: Index) -> bool {
        let listing = self.layout.listing;
        self.run_of(index).is_some_and(|run| {
            let is_entered = |later| listing.sources(later).any(|source| !run.contains(&source));
            !(run.start() + 1..=index).any(is_entered)
        })
    }

    /// Whether the stub of an instruction has a way to `address`.
    fn can_go_on_at(&self, index: Index, address: ModuleAddress) -> bool {
        let from = self.layout.listing.address(index);
        self.layout.reaches(index, address) || free_register_for(self.layout.code, from, address).is_some()
    }

    fn can_leave(&self, index: Index) -> bool {
        let (address, word) = (self.layout.listing.address(index), word_at(self.layout, index));
        match word.control() {
            Control::Call(distance) => self.can_go_on_at(index, address + distance),
            Control::IndirectCall => true,
            _ => successors(address, word).all(|next| self.can_go_on_at(index, next)),
        }
    }

    /// Moves `own` for a site, and the `ways` that must lead to its stub rather than to a landing.
    fn move_all(&mut self, site: Index, own: Option<Index>, ways: &[Index]) -> Result<(), Skip> {
        if !ways.iter().all(|&way| self.can_replace(way)) {
            return Err(Skip::Immovable);
        }
        let (listing, is_upper) = (self.layout.listing, self.layout.is_upper(site));
        let all = own.iter().chain(ways).copied();
        let unmoved = all.clone().filter(|&index| !self.layout.is(index, state::MOVED));
        let mut runs: Vec<_> = unmoved.filter_map(|index| self.run_of(index)).collect();
        runs.sort_unstable_by_key(|run| *run.start());
        runs.dedup();
        let is_served = |index| self.layout.share_island(site, index) && self.can_leave(index);
        if !all.chain(runs.iter().cloned().flatten()).all(is_served) {
            return Err(Skip::OutOfReach);
        }
        let known = self.jumps.landings.len();
        for first in runs.iter().map(|run| *run.start()) {
            let is_far = !self.layout.reaches(first, listing.address(first));
            let hop = is_far.then(|| self.jumps.padding.take(is_upper, listing[first].offset)).flatten();
            if is_far && hop.is_none() {
                let taken = self.jumps.landings.drain(known..).filter_map(|(_, hop)| hop);
                taken.for_each(|hop| self.jumps.padding.give_back(is_upper, hop));
                return Err(Skip::OutOfReach);
            }
            self.jumps.landings.push((first, hop));
        }
        for run in runs {
            let first = *run.start();
            // At an entry, the sites need the caller's x30.
            let follows_pad = listing.before(first).is_some_and(|previous| word_at(self.layout, previous).is_pad());
            let by_call = listing[first].is_call() && !listing[first].has(mark::ENTRY) && !follows_pad;
            self.layout.states[first as usize] |= state::HAS_LANDING | if by_call { state::LANDS_BY_CALL } else { 0 };
            self.add_run(run, state::MOVED);
        }
        Ok(())
    }

    fn add_run(&mut self, run: RangeInclusive<Index>, state: u8) {
        if !self.layout.is(*run.start(), state) {
            self.layout.runs.push(self.layout.listing[*run.start()].offset..self.layout.listing[*run.end()].end());
            run.for_each(|index| self.layout.states[index as usize] |= state);
        }
    }

    fn pass(&mut self, site: Index, mut strays: Vec<Index>) -> Result<(), Skip> {
        let listing = self.layout.listing;
        let pads: Vec<_> = pads_from(self.layout, site).collect();
        let next = pads.last().and_then(|&last| listing.after(last)).ok_or(Skip::Immovable)?;
        // Whatever comes to those by a pointer would pass for having come through the first.
        let is_way_in =
            |index: Index| listing[index].has(mark::ENTRY) || word_at(self.layout, index).is_pad_for_jumps();
        if (site + 1..=next).any(is_way_in) || self.run_of(next).is_none_or(|run| *run.start() != next) {
            return Err(Skip::Immovable);
        }
        // The copy of a branch to a pad does the pad's work.
        strays.extend((site + 1..next).flat_map(|pad| listing.sources(pad)));
        if !strays.is_empty() && pads.iter().any(|&pad| word_at(self.layout, pad).is_bound_to_its_address()) {
            return Err(Skip::Immovable);
        }
        strays.extend(listing.sources(next));
        self.move_all(site, Some(next), &strays)?;
        pads.into_iter().for_each(|pad| self.add_run(pad..=pad, state::PASSED));
        Ok(())
    }

    fn guard(&mut self, site: Index, trigger: Trigger) -> Result<(), Skip> {
        let listing = self.layout.listing;
        let leads_here = |&above: &Index| listing[above].has(mark::REACHED) && listing[above].falls_through();
        let above = listing.before(site).filter(leads_here);
        let is_hidden = trigger != Trigger::FallThrough && listing[site].has(mark::PINNED | mark::ENTRY);
        if is_hidden || above.is_some_and(|above| listing[above].is_call()) {
            return Err(Skip::Immovable);
        }
        if !self.can_go_on_at(site, listing.address(site)) {
            return Err(Skip::OutOfReach);
        }
        let branches = listing.sources(site).filter(|_| trigger != Trigger::FallThrough);
        self.move_all(site, None, &above.into_iter().chain(branches).collect::<Vec<_>>())?;
        self.add_run(site..=site, state::GUARDED);
        Ok(())
    }
}
