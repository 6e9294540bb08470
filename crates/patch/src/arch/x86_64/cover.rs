//! Chooses the run for a site, and the jumps that lead to it.
//!
//! A near jump takes five bytes, so a run is often several instructions. Where only a short jump fits, it goes to a
//! hop: a near jump in spare padding, or in the bytes that another run left free.
//!
//! informer can die between any two pages of a write, and pages are written upwards. So no edit lies on two pages, and
//! none depends on a later page: a hop that takes a run's bytes is never on a later page than its user, and a branch
//! from a later page either meets a landing or is redirected beforehand.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{LONGEST_INSTRUCTION, NEAR_JUMP, PAGE, SHORT_JUMP};
use crate::layout::{Layout, state};
use crate::listing::{Flow, Index, Listing, NONE, Offset, mark};
use crate::site::Skip;

/// From the end of a short jump.
const SHORT_REACH: std::ops::RangeInclusive<i64> = -128..=127;
/// How many instructions on each side of a site a run may take in.
const WIDEST: Index = 6;

/// A `state` of an instruction: its bytes are in use until a hop is written, so they cannot hold one.
const BEHIND_HOP: u8 = 4;

/// What a choice costs, in instructions moved.
mod cost {
    pub const REDIRECT: u32 = 2;
    pub const CALL: u32 = 4;
    pub const HOP: u32 = 8;
    /// A short loop beside a site would detour through the stub on each round.
    pub const LOOP: u32 = 20;
    /// A call that is made by a push and a jump makes its return mispredict.
    pub const MISPREDICTED_RETURN: u32 = 40;
    /// Entry by a way that the analysis missed would go uncounted.
    pub const NO_LANDING_AT_ENTRY: u32 = 200;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Landing {
    Near,
    Short {
        hop: Offset,
    },
    /// A call that ends where the run's own call ended, so that the processor predicts the return.
    Call {
        length: u8,
    },
}

#[derive(Default)]
pub(crate) struct Jumps {
    pub landings: Vec<(Index, Landing)>,
    /// Each hop with the branch or landing that uses it, and the instruction that it leads to.
    pub hops: Vec<Hop>,
    /// Branches that lead to a stub, by a hop if they are short.
    pub redirects: Vec<(Index, Option<Offset>)>,
    /// Free bytes, as their end by their start.
    holes: BTreeMap<Offset, Offset>,
}

pub(crate) struct Hop {
    pub at: Offset,
    pub source: Option<Index>,
    pub target: Index,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    None,
    Near,
    Short,
    Call,
}

#[derive(Clone, Copy)]
struct Run {
    first: Index,
    last: Index,
    way: Way,
    cost: u32,
}

impl Jumps {
    pub(super) fn new(spare: &[Range<Offset>]) -> Self {
        Self { holes: spare.iter().map(|row| (row.start, row.end)).collect(), ..Self::default() }
    }
}

pub(super) struct Search<'a, 'b> {
    pub listing: &'a Listing,
    pub layout: &'b mut Layout<'a>,
    pub jumps: &'b mut Jumps,
}

impl Search<'_, '_> {
    pub fn cover(&mut self, site: Index) -> Result<(), Skip> {
        let mut runs = Vec::new();
        let firsts = self.extent(site, |index| self.listing.before(index));
        let spans = firsts
            .flat_map(|first| self.extent(site, |index| self.listing.after(index)).map(move |last| (first, last)));
        for run in spans.filter_map(|(first, last)| self.assess(first, last)) {
            runs.push(run);
            // Nothing beats a run that costs only its own instructions.
            if run.cost <= run.last - run.first + 1 {
                break;
            }
        }
        runs.sort_by_key(|run| run.cost);
        let too_short = runs.is_empty();
        match runs.into_iter().any(|run| self.commit(run)) {
            true => Ok(()),
            false if self.listing[site].has(mark::FIXED) => Err(Skip::Immovable),
            false if crosses_page(self.listing, self.listing[site].offset, SHORT_JUMP) => Err(Skip::PageEnd),
            false if too_short => Err(Skip::TooShort),
            false => Err(Skip::NoRoom),
        }
    }

    /// `site` and its neighbours on one side that are still free to move.
    fn extent(&self, site: Index, neighbour: impl Fn(Index) -> Option<Index>) -> impl Iterator<Item = Index> {
        let others = std::iter::successors(neighbour(site), move |&index| neighbour(index));
        [site].into_iter().chain(others.take(WIDEST as usize).take_while(|&index| self.layout.is_movable(index)))
    }

    /// Whether control can come from the instruction before, other than within a stub.
    fn is_fallen_into(&self, index: Index) -> bool {
        let previous = self.listing.before(index).filter(|&previous| self.listing[previous].has(mark::REACHED));
        previous.is_some_and(|it| self.listing[it].falls_through() && !self.layout.is(it, state::MOVED))
    }

    /// The branches that must be redirected for a run, as (source, target).
    fn strays(&self, run: Run) -> impl Iterator<Item = (Index, Index)> {
        let targets = (run.first..=run.last).filter(|&target| self.listing[target].first_source != NONE);
        let branches = targets.flat_map(move |target| self.listing.sources(target).map(move |source| (source, target)));
        branches.filter(move |&(source, target)| {
            let skips_site =
                || self.layout.is(target, state::FOR_FALL_THROUGH) || self.layout.is_loop_to_entry(source, target);
            let is_served = target == run.first && run.way != Way::None && !skips_site();
            !is_served && !(run.first..=run.last).contains(&source) && !self.layout.is(source, state::MOVED)
        })
    }

    /// Whether a branch on a later page would still lead into the run's bytes once those are overwritten.
    fn is_entered_from_later_page(&self, run: Run) -> bool {
        let mut bare = run.first + Index::from(run.way != Way::None)..=run.last;
        bare.any(|target| {
            let mut later =
                self.listing.sources(target).filter(|&source| is_on_later_page(self.listing, source, target));
            later.any(|source| !can_redirect_at_once(self.listing, source))
        })
    }

    /// The end of the bytes that a run can overwrite.
    fn room_end(&self, last: Index) -> Offset {
        let instruction = &self.listing[last];
        if instruction.has(mark::FIXED) {
            return instruction.offset;
        }
        let is_padded = self.listing.after(last).is_some_and(|next| self.listing[next].has(mark::SPARE));
        is_padded.then(|| self.jumps.holes.get(&instruction.end())).flatten().copied().unwrap_or(instruction.end())
    }

    fn assess(&self, first: Index, last: Index) -> Option<Run> {
        let listing = self.listing;
        let is_broken = |index: Index| {
            listing[index].has(mark::PINNED | mark::ENTRY)
                || listing[index - 1].has(mark::FIXED)
                || listing[index - 1].is_call()
        };
        if (first + 1..=last).any(is_broken) {
            return None;
        }
        let start = listing[first].offset;
        let is_exposed = listing[first].has(mark::PINNED) || self.is_fallen_into(first);
        let is_entry = listing[first].has(mark::ENTRY);
        let moves_call = listing[last].is_call() && !listing[last].has(mark::FIXED);
        let length = listing[last].end() - start;
        // Such a landing pushes early, which is safe only where the run's own call is sure to follow.
        let is_straight = || (first..last).all(|index| matches!(listing[index].flow, Flow::Next | Flow::Padding));
        let continues_run = listing.before(first).is_some_and(|previous| self.layout.is(previous, state::MOVED));
        let lands_by_call = moves_call
            && (NEAR_JUMP..=LONGEST_INSTRUCTION).contains(&length)
            && is_straight()
            && !crosses_page(self.listing, start, length);
        let (way, mut cost) = match self.room_end(last).min(page_end(self.listing, start)) - start {
            _ if lands_by_call => (Way::Call, cost::CALL),
            _ if !is_exposed && !is_entry && continues_run && listing[first].first_source == NONE => (Way::None, 0),
            NEAR_JUMP.. => (Way::Near, 0),
            _ if !is_exposed && !is_entry => (Way::None, 0),
            SHORT_JUMP.. => (Way::Short, cost::HOP),
            _ if !is_exposed => (Way::None, cost::NO_LANDING_AT_ENTRY),
            _ => return None,
        };
        if moves_call && way != Way::Call {
            cost += cost::MISPREDICTED_RETURN;
        }
        let closes_loop = |index: Index| {
            listing[index].flow == Flow::Branch && listing[index].displacement_at == 0 && listing[index].target < first
        };
        if (first..=last).any(closes_loop) {
            cost += cost::LOOP;
        }
        let mut run = Run { first, last, way, cost: cost + last - first + 1 };
        if self.is_entered_from_later_page(run) {
            return None;
        }
        for (source, _) in self.strays(run) {
            let branch = &listing[source];
            if branch.has(mark::FIXED) {
                return None;
            }
            run.cost += match branch.displacement_at {
                0 => cost::HOP,
                _ if can_redirect_at_once(self.listing, source) => cost::REDIRECT,
                _ => return None,
            };
        }
        Some(run)
    }

    fn landing_size(&self, first: Index, last: Index, way: Way) -> u32 {
        match way {
            Way::None => 0,
            Way::Near => NEAR_JUMP,
            Way::Short => SHORT_JUMP,
            Way::Call => self.listing[last].end() - self.listing[first].offset,
        }
    }

    /// Moves a run, if there are hops enough for it.
    fn commit(&mut self, run: Run) -> bool {
        let listing = self.listing;
        let (start, room_end) = (listing[run.first].offset, self.room_end(run.last));
        let landing_end = start + self.landing_size(run.first, run.last, run.way);
        if landing_end > room_end {
            // An earlier attempt has used the padding.
            return false;
        }
        if (run.first..=run.last).any(|index| self.layout.is(index, state::MOVED)) {
            // Or its donor has taken some of these instructions.
            return false;
        }
        let strays: Vec<_> = self.strays(run).collect();
        let saved = self.layout.states[run.first as usize..=run.last as usize].to_vec();
        let padding = (room_end > listing[run.last].end()).then(|| listing[run.last].end());
        if let Some(padding) = padding {
            self.jumps.holes.remove(&padding);
            self.free(padding.max(landing_end), room_end);
        }

        // The run is claimed first, so that no donor takes its instructions.
        self.layout.states[run.first as usize..=run.last as usize].iter_mut().for_each(|state| *state |= state::MOVED);
        let is_short = |&&(source, _): &&(Index, Index)| listing[source].displacement_at == 0;
        let from_branches =
            strays.iter().filter(is_short).map(|&(source, target)| (listing[source].end(), Some(source), target));
        let from_landing = (run.way == Way::Short).then_some((landing_end, None, run.first));
        let mut hops: Vec<Hop> = Vec::new();
        for (from, source, target) in from_landing.into_iter().chain(from_branches) {
            let Some(at) = self.take_hole(from).or_else(|| self.donate(from, run)) else {
                hops.iter().for_each(|hop| self.free(hop.at, hop.at + NEAR_JUMP));
                self.layout.states[run.first as usize..=run.last as usize].copy_from_slice(&saved);
                if let Some(padding) = padding.filter(|&padding| padding < landing_end) {
                    self.free(padding, landing_end);
                }
                return false;
            };
            hops.push(Hop { at, source, target });
        }

        let follows_hop = listing.before(run.first).is_some_and(|previous| self.layout.is(previous, BEHIND_HOP));
        // Without a landing, an entry keeps its bytes for any caller that the analysis missed.
        let keeps_bytes =
            !hops.is_empty() || (run.way == Way::None && (follows_hop || listing[run.first].has(mark::ENTRY)));
        for index in run.first..=run.last {
            let placed = if listing[index].has(mark::FIXED) { state::GUARDED } else { state::MOVED };
            self.layout.states[index as usize] = placed | if keeps_bytes { BEHIND_HOP } else { 0 };
        }
        if !keeps_bytes {
            self.free(landing_end, room_end.min(listing[run.last].end()));
        }
        self.layout.runs.push(start..listing[run.last].end());
        if run.way != Way::None {
            self.layout.states[run.first as usize] |= state::HAS_LANDING;
        }
        self.jumps.landings.extend(match run.way {
            Way::None => None,
            Way::Near => Some((run.first, Landing::Near)),
            Way::Short => Some((run.first, Landing::Short { hop: hops[0].at })),
            Way::Call => Some((run.first, Landing::Call { length: (landing_end - start) as u8 })),
        });
        let hop_of = |source| hops.iter().find(|hop| hop.source == Some(source)).map(|hop| hop.at);
        self.jumps.redirects.extend(strays.iter().map(|&(source, _)| (source, hop_of(source))));
        self.jumps.hops.extend(hops);
        true
    }

    fn free(&mut self, mut start: Offset, mut end: Offset) {
        if start >= end {
            return;
        }
        if let Some((&before, _)) = self.jumps.holes.range(..start).next_back().filter(|&(_, &until)| until == start) {
            start = before;
        }
        end = self.jumps.holes.remove(&end).unwrap_or(end);
        self.jumps.holes.insert(start, end);
    }

    /// Takes room for a hop that a short jump ending at `from` can reach. It comes from the end of a hole, since a
    /// run may need the first bytes of the padding after it.
    fn take_hole(&mut self, from: Offset) -> Option<Offset> {
        let lowest = (i64::from(from) + SHORT_REACH.start()).max(0) as Offset;
        let highest = from + *SHORT_REACH.end() as Offset;
        let nearby = self.jumps.holes.range(..=highest).rev().take_while(|&(_, &end)| end >= lowest + NEAR_JUMP);
        let within_page = |at: Offset, page: Offset| at.min(page_end(self.listing, page).saturating_sub(NEAR_JUMP));
        let is_spare = |at: Offset| {
            let address = self.listing.base + u64::from(at);
            let mut holders = self.listing.overlapping(&(address..address + NEAR_JUMP.into()));
            holders.all(|index| self.listing[index].has(mark::SPARE))
        };
        let places = nearby.map(|(&start, &end)| {
            let at = (end - NEAR_JUMP).min(highest);
            let at = within_page(at, at);
            (
                start,
                end,
                if at < page_end(self.listing, from - 1) || is_spare(at) { at } else { within_page(at, from - 1) },
            )
        });
        // Holes behind are of no more use to the runs beside them, which are chosen in address order.
        let (start, end, at) = places
            .filter(|&(start, _, at)| at >= start.max(lowest) && !crosses_page(self.listing, at, NEAR_JUMP))
            .last()?;
        self.jumps.holes.remove(&start);
        for (start, end) in [(start, at), (at + NEAR_JUMP, end)] {
            if start < end {
                self.jumps.holes.insert(start, end);
            }
        }
        Some(at)
    }

    /// Moves a nearby run for no other reason than to take a hole from its bytes.
    fn donate(&mut self, from: Offset, claimed: Run) -> Option<Offset> {
        let listing = self.listing;
        let lowest = (i64::from(from) + SHORT_REACH.start()).max(0) as u64;
        let firsts = listing.first_from(listing.base + lowest)..listing.len();
        let last_hop =
            (from + *SHORT_REACH.end() as Offset).min(page_end(self.listing, from - 1).saturating_sub(NEAR_JUMP));
        let reach = last_hop.checked_sub(NEAR_JUMP)?;
        for first in firsts.take_while(|&first| listing[first].offset <= reach) {
            let row = std::iter::successors(Some(first), |&index| listing.after(index));
            let is_long_enough = |&last: &Index| listing[last].end() - listing[first].offset >= 2 * NEAR_JUMP;
            let last = row
                .take_while(|&index| self.layout.is_movable(index) && !listing[index].is_call())
                .find(is_long_enough);
            let Some(last) = last else { continue };
            let Some(run) = self.assess(first, last) else { continue };
            // The claimed run may yet be given up, so a donor cannot count on it.
            let run = Run { way: Way::Near, ..run };
            let is_claimed = |index: Index| (claimed.first..=claimed.last).contains(&index);
            let is_entered = (first..=last).any(|index| listing.sources(index).any(is_claimed));
            if !is_entered
                && !crosses_page(self.listing, listing[first].offset, NEAR_JUMP)
                && self.strays(run).all(|(source, _)| listing[source].displacement_at != 0)
                && self.commit(run)
                && let Some(at) = self.take_hole(from)
            {
                return Some(at);
            }
        }
        None
    }
}

pub(super) fn is_on_later_page(listing: &Listing, source: Index, target: Index) -> bool {
    page_end(listing, listing[target].offset) < listing[source].end()
}

/// Whether one write within a page leads a branch to a stub.
pub(super) fn can_redirect_at_once(listing: &Listing, branch: Index) -> bool {
    listing[branch].displacement_at != 0 && !crosses_page(listing, listing[branch].end() - 4, 4)
}

fn crosses_page(listing: &Listing, offset: Offset, size: u32) -> bool {
    offset + size > page_end(listing, offset)
}

fn page_end(listing: &Listing, offset: Offset) -> Offset {
    offset + (PAGE - (listing.base + u64::from(offset)).0 % PAGE) as Offset
}
