//! Takes some of a plan's sites out again, while the others stay.

use std::ops::Range;

use model::ModuleAddress;

use crate::arch::{Emit, Native};
use crate::listing::Offset;
use crate::plan::{Placement, Plan, Runs};

/// What it takes to leave some of a module's code as it was built.
pub struct Clearing {
    /// For each edit, whether it must be undone.
    pub edits: Vec<bool>,
    /// The places whose sites go with those.
    pub sites: Vec<ModuleAddress>,
}

impl Runs {
    /// For each run, whether it is among `pending` or links lead from those to it.
    fn spread(&self, mut pending: Vec<usize>, links: impl Iterator<Item = (Offset, Offset)>) -> Vec<bool> {
        let mut linked = vec![Vec::new(); self.extents.len()];
        for (from, to) in links.filter_map(|(from, to)| self.holding(from).zip(self.holding(to))) {
            linked[from].push(to);
        }
        let mut is_reached = vec![false; self.extents.len()];
        while let Some(run) = pending.pop() {
            if !std::mem::replace(&mut is_reached[run], true) {
                pending.extend(&linked[run]);
            }
        }
        is_reached
    }
}

impl Plan {
    /// The offset in the stubs of a site's call, by the site's place in the list that was given.
    pub fn call_of(&self, site: usize) -> Option<u32> {
        self.runs.calls[site].map(|(call, _)| call)
    }

    /// What silences a site, if it is written over the start of its call.
    pub fn jump_over(&self, call: u32) -> Vec<u8> {
        Native::jump_over(&self.stubs[call as usize..])
    }

    /// Whether `found` are this plan's stubs, perhaps with some sites silenced.
    pub fn has_stubs(&self, placement: Placement, mut found: Vec<u8>) -> bool {
        let (wanted, offsets) = (self.stubs(placement), &self.islands[placement.island].offsets);
        for &(call, _) in self.runs.calls.iter().flatten().filter(|(call, _)| offsets.contains(call)) {
            let jump = self.jump_over(call);
            let call = (call - offsets.start) as usize..(call - offsets.start) as usize + jump.len();
            if let Some(start) = found.get_mut(call.clone()).filter(|start| *start == jump) {
                start.copy_from_slice(&wanted[call]);
            }
        }
        found == wanted
    }

    /// For each edit, whether it can be undone once the sites that `is_silenced` accepts are. They then cost nothing.
    pub fn needless_edits(&self, is_silenced: impl Fn(usize) -> bool) -> Vec<bool> {
        let runs = &self.runs;
        let live = runs.calls.iter().enumerate().filter(|&(site, _)| !is_silenced(site));
        let staying = live.filter_map(|(_, call)| runs.holding((*call)?.1)).collect();
        let stays = runs.spread(staying, runs.needs.iter().map(|&(dependent, needed)| (needed, dependent)));
        self.edits.iter().map(|edit| runs.holding(edit.serves).is_some_and(|run| !stays[run])).collect()
    }

    /// Gives `range` its bytes back, and has all control pass through those, so that the program may rewrite them.
    /// The sites at `spared` stay if they can.
    pub fn clear(&self, range: &Range<ModuleAddress>, spared: &[ModuleAddress]) -> Clearing {
        let runs = &self.runs;
        let extent = |run: usize| runs.address(runs.extents[run].start)..runs.address(runs.extents[run].end);
        let overlaps = |other: Range<ModuleAddress>| other.start < range.end && range.start < other.end;
        let edits_within = self.edits.iter().filter(|edit| overlaps(edit.address..edit.address + edit.length() as u64));
        let mut going: Vec<_> = edits_within.filter_map(|edit| runs.holding(edit.serves)).collect();
        going.extend((0..runs.extents.len()).filter(|&run| overlaps(extent(run))));
        going.retain(|&run| !spared.iter().any(|address| extent(run).contains(address)));

        let backwards = runs.needs.iter().chain(&runs.shortcuts).map(|&(from, to)| (to, from));
        let goes = runs.spread(going, backwards.chain(runs.needs.iter().copied()));
        let is_gone = |offset: Offset| runs.holding(offset).is_some_and(|run| goes[run]);
        let sites = runs.calls.iter().flatten().filter(|&&(_, offset)| is_gone(offset));
        Clearing {
            edits: self.edits.iter().map(|edit| is_gone(edit.serves)).collect(),
            sites: sites.map(|&(_, offset)| runs.address(offset)).collect(),
        }
    }
}
