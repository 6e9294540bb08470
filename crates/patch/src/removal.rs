//! Takes some of a plan's sites out again, while the others stay.

use std::ops::Range;

use crate::arch::native::SKIP_SITE;
use crate::listing::Offset;
use crate::{Placement, Plan};

/// How the runs of a plan depend on each other. An instruction stands for the run that holds it.
#[derive(Default)]
pub(crate) struct Runs {
    /// Sorted.
    pub extents: Vec<Range<Offset>>,
    /// The first can get its bytes back only if the second does too: it leads into the second other than by a
    /// landing, or its bytes hold a hop of the second.
    pub needs: Vec<(Offset, Offset)>,
    /// For each site that was placed, the offset of its call in the stubs, and its instruction.
    pub calls: Vec<Option<(u32, Offset)>>,
}

impl Runs {
    pub fn holding(&self, offset: Offset) -> Option<usize> {
        let place = self.extents.partition_point(|run| run.end <= offset);
        self.extents.get(place).filter(|run| run.contains(&offset)).map(|_| place)
    }
}

impl Plan {
    /// The offset in the stubs at which `SKIP_SITE` silences a site, by the site's place in the list that was given.
    pub fn call_of(&self, site: usize) -> Option<u32> {
        self.runs.calls[site].map(|(call, _)| call)
    }

    /// Whether `found` are this plan's stubs, perhaps with some sites silenced.
    pub fn has_stubs(&self, placement: Placement, mut found: Vec<u8>) -> bool {
        let wanted = self.stubs(placement);
        for call in self.runs.calls.iter().flatten().map(|&(call, _)| call as usize..call as usize + SKIP_SITE.len()) {
            if let Some(start) = found.get_mut(call.clone()).filter(|start| *start == SKIP_SITE) {
                start.copy_from_slice(&wanted[call]);
            }
        }
        found == wanted
    }

    /// For each edit, whether it can be undone once the sites that `is_silenced` accepts are. They then cost nothing.
    pub fn needless_edits(&self, is_silenced: impl Fn(usize) -> bool) -> Vec<bool> {
        let runs = &self.runs;
        let mut dependents = vec![Vec::new(); runs.extents.len()];
        for (dependent, needed) in runs.needs.iter().filter_map(|&(a, b)| runs.holding(a).zip(runs.holding(b))) {
            dependents[needed].push(dependent);
        }
        let live = runs.calls.iter().enumerate().filter(|&(site, _)| !is_silenced(site));
        let mut staying: Vec<_> = live.filter_map(|(_, call)| runs.holding((*call)?.1)).collect();
        let mut stays = vec![false; runs.extents.len()];
        while let Some(run) = staying.pop() {
            if !std::mem::replace(&mut stays[run], true) {
                staying.extend(&dependents[run]);
            }
        }
        self.edits.iter().map(|edit| runs.holding(edit.serves).is_some_and(|run| !stays[run])).collect()
    }
}
