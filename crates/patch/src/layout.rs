//! Chooses which instructions move into stubs, and how control gets from the module to each of them.
//!
//! A *run* is a row of instructions that move together. Control that falls or jumps unseen to its first
//! instruction meets a *landing*, written over the run's own bytes. Direct branches into it are redirected instead.
//! Where only a short jump fits, it goes to a *hop*: a near jump in spare padding, or in the bytes that another run
//! left free.
//!
//! informer can die between any two pages of a write, and pages are written upwards. So no edit lies on two pages, and
//! none depends on a later page: a hop that takes a run's bytes is never on a later page than its user, and a branch
//! from a later page either meets a landing or is redirected beforehand.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::arch::native::{LONGEST_INSTRUCTION, NEAR_JUMP, SHORT_JUMP, SHORT_REACH};
use crate::listing::{Flow, Index, Listing, NONE, Offset, mark};
use crate::{Analysis, Skip, Trigger};

/// How many instructions on each side of a site a run may take in.
const WIDEST: Index = 6;
/// A write that crosses a page can be cut in two by informer's death.
pub(crate) const PAGE: u64 = 4096;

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

/// The state of an instruction.
pub(crate) mod state {
    pub const MOVED: u8 = 1;
    /// It stays, but every way to it leads through a stub.
    pub const GUARDED: u8 = 2;
    /// Its bytes are in use until a hop is written, so they cannot hold one.
    pub const BEHIND_HOP: u8 = 4;
    /// It has a site that branches must get past.
    pub const FOR_FALL_THROUGH: u8 = 8;
    pub const HAS_LANDING: u8 = 16;
}

pub(crate) struct Layout<'a> {
    analysis: &'a Analysis<'a>,
    listing: &'a Listing,
    pub states: Vec<u8>,
    /// The bytes of each run's instructions.
    pub runs: Vec<Range<Offset>>,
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

impl<'a> Layout<'a> {
    pub fn new(analysis: &'a Analysis<'a>) -> Self {
        let listing = analysis.listing();
        Self {
            analysis,
            listing,
            states: vec![0; listing.len() as usize],
            runs: Vec::new(),
            landings: Vec::new(),
            hops: Vec::new(),
            redirects: Vec::new(),
            holes: analysis.flow.spare.iter().map(|row| (row.start, row.end)).collect(),
        }
    }

    pub fn is(&self, index: Index, state: u8) -> bool {
        self.states[index as usize] & state != 0
    }

    /// Says how a site is triggered. This comes before any is covered, since one run may take in several.
    pub fn announce(&mut self, site: Index, trigger: Trigger) {
        if trigger == Trigger::FallThrough {
            self.states[site as usize] |= state::FOR_FALL_THROUGH;
        }
    }

    /// Arranges that control passes through a stub before it reaches `site`.
    pub fn cover(&mut self, site: Index) -> Result<(), Skip> {
        if self.is(site, state::MOVED | state::GUARDED) {
            return Ok(());
        }
        let instruction = &self.listing[site];
        if let Some(reason) = self.analysis.flow.why_frozen(site) {
            return Err(reason);
        }
        if !instruction.has(mark::REACHED) {
            return Err(Skip::NotCode);
        }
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
            false if instruction.has(mark::FIXED) => Err(Skip::Immovable),
            false if self.crosses_page(instruction.offset, SHORT_JUMP) => Err(Skip::PageEnd),
            false if too_short => Err(Skip::TooShort),
            false => Err(Skip::NoRoom),
        }
    }

    /// `site` and its neighbours on one side that are still free to move.
    fn extent(&self, site: Index, neighbour: impl Fn(Index) -> Option<Index>) -> impl Iterator<Item = Index> {
        let others = std::iter::successors(neighbour(site), move |&index| neighbour(index));
        [site].into_iter().chain(others.take(WIDEST as usize).take_while(|&index| self.is_movable(index)))
    }

    fn is_movable(&self, index: Index) -> bool {
        let instruction = &self.listing[index];
        !instruction.has(mark::FIXED | mark::SPARE) && !self.is(index, state::MOVED)
    }

    /// Whether control can come from the instruction before, other than within a stub.
    fn is_fallen_into(&self, index: Index) -> bool {
        let previous = self.listing.before(index).filter(|&previous| self.listing[previous].has(mark::REACHED));
        previous.is_some_and(|previous| self.listing[previous].falls_through() && !self.is(previous, state::MOVED))
    }

    /// The branches that must be redirected for a run, as (source, target).
    fn strays(&self, run: Run) -> impl Iterator<Item = (Index, Index)> {
        let targets = (run.first..=run.last).filter(|&target| self.listing[target].first_source != NONE);
        let branches = targets.flat_map(move |target| self.listing.sources(target).map(move |source| (source, target)));
        branches.filter(move |&(source, target)| {
            let skips_site = || self.is(target, state::FOR_FALL_THROUGH) || self.is_loop_to_entry(source, target);
            let is_served = target == run.first && run.way != Way::None && !skips_site();
            !is_served && !(run.first..=run.last).contains(&source) && !self.is(source, state::MOVED)
        })
    }

    /// Whether a branch on a later page would still lead into the run's bytes once those are overwritten.
    fn is_entered_from_later_page(&self, run: Run) -> bool {
        let mut bare = run.first + Index::from(run.way != Way::None)..=run.last;
        bare.any(|target| {
            let mut later = self.listing.sources(target).filter(|&source| self.is_on_later_page(source, target));
            later.any(|source| !self.can_redirect_at_once(source))
        })
    }

    pub fn is_on_later_page(&self, source: Index, target: Index) -> bool {
        self.page_end(self.listing[target].offset) < self.listing[source].end()
    }

    /// Whether one write within a page leads a branch to a stub.
    pub fn can_redirect_at_once(&self, branch: Index) -> bool {
        self.listing[branch].displacement_at != 0 && !self.crosses_page(self.listing[branch].end() - 4, 4)
    }

    /// A jump back to a function's first byte is not a call, so it must get past the entry's sites.
    pub fn is_loop_to_entry(&self, source: Index, target: Index) -> bool {
        self.listing[target].has(mark::ENTRY)
            && !self.listing[source].is_call()
            && self.analysis.function_of(source) == self.analysis.function_of(target)
    }

    /// The end of the bytes that a run can overwrite.
    fn room_end(&self, last: Index) -> Offset {
        let instruction = &self.listing[last];
        if instruction.has(mark::FIXED) {
            return instruction.offset;
        }
        let is_padded = self.listing.after(last).is_some_and(|next| self.listing[next].has(mark::SPARE));
        is_padded.then(|| self.holes.get(&instruction.end())).flatten().copied().unwrap_or(instruction.end())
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
        let continues_run = listing.before(first).is_some_and(|previous| self.is(previous, state::MOVED));
        let lands_by_call = moves_call
            && (NEAR_JUMP..=LONGEST_INSTRUCTION).contains(&length)
            && is_straight()
            && !self.crosses_page(start, length);
        let (way, mut cost) = match self.room_end(last).min(self.page_end(start)) - start {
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
                _ if self.can_redirect_at_once(source) => cost::REDIRECT,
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

    fn crosses_page(&self, offset: Offset, size: u32) -> bool {
        offset + size > self.page_end(offset)
    }

    fn page_end(&self, offset: Offset) -> Offset {
        offset + (PAGE - (self.listing.base + u64::from(offset)).0 % PAGE) as Offset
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
        if (run.first..=run.last).any(|index| self.is(index, state::MOVED)) {
            // Or its donor has taken some of these instructions.
            return false;
        }
        let strays: Vec<_> = self.strays(run).collect();
        let saved = self.states[run.first as usize..=run.last as usize].to_vec();
        let padding = (room_end > listing[run.last].end()).then(|| listing[run.last].end());
        if let Some(padding) = padding {
            self.holes.remove(&padding);
            self.free(padding.max(landing_end), room_end);
        }

        // The run is claimed first, so that no donor takes its instructions.
        self.states[run.first as usize..=run.last as usize].iter_mut().for_each(|state| *state |= state::MOVED);
        let is_short = |&&(source, _): &&(Index, Index)| listing[source].displacement_at == 0;
        let from_branches =
            strays.iter().filter(is_short).map(|&(source, target)| (listing[source].end(), Some(source), target));
        let from_landing = (run.way == Way::Short).then_some((landing_end, None, run.first));
        let mut hops: Vec<Hop> = Vec::new();
        for (from, source, target) in from_landing.into_iter().chain(from_branches) {
            let Some(at) = self.take_hole(from).or_else(|| self.donate(from, run)) else {
                hops.iter().for_each(|hop| self.free(hop.at, hop.at + NEAR_JUMP));
                self.states[run.first as usize..=run.last as usize].copy_from_slice(&saved);
                if let Some(padding) = padding.filter(|&padding| padding < landing_end) {
                    self.free(padding, landing_end);
                }
                return false;
            };
            hops.push(Hop { at, source, target });
        }

        let follows_hop = listing.before(run.first).is_some_and(|previous| self.is(previous, state::BEHIND_HOP));
        // Without a landing, an entry keeps its bytes for any caller that the analysis missed.
        let keeps_bytes =
            !hops.is_empty() || (run.way == Way::None && (follows_hop || listing[run.first].has(mark::ENTRY)));
        for index in run.first..=run.last {
            let placed = if listing[index].has(mark::FIXED) { state::GUARDED } else { state::MOVED };
            self.states[index as usize] = placed | if keeps_bytes { state::BEHIND_HOP } else { 0 };
        }
        if !keeps_bytes {
            self.free(landing_end, room_end.min(listing[run.last].end()));
        }
        self.runs.push(start..listing[run.last].end());
        if run.way != Way::None {
            self.states[run.first as usize] |= state::HAS_LANDING;
        }
        self.landings.extend(match run.way {
            Way::None => None,
            Way::Near => Some((run.first, Landing::Near)),
            Way::Short => Some((run.first, Landing::Short { hop: hops[0].at })),
            Way::Call => Some((run.first, Landing::Call { length: (landing_end - start) as u8 })),
        });
        let hop_of = |source| hops.iter().find(|hop| hop.source == Some(source)).map(|hop| hop.at);
        self.redirects.extend(strays.iter().map(|&(source, _)| (source, hop_of(source))));
        self.hops.extend(hops);
        true
    }

    fn free(&mut self, mut start: Offset, mut end: Offset) {
        if start >= end {
            return;
        }
        if let Some((&before, _)) = self.holes.range(..start).next_back().filter(|&(_, &until)| until == start) {
            start = before;
        }
        end = self.holes.remove(&end).unwrap_or(end);
        self.holes.insert(start, end);
    }

    /// Takes room for a hop that a short jump ending at `from` can reach. It comes from the end of a hole, since a
    /// run may need the first bytes of the padding after it.
    fn take_hole(&mut self, from: Offset) -> Option<Offset> {
        let lowest = (i64::from(from) + SHORT_REACH.start()).max(0) as Offset;
        let highest = from + *SHORT_REACH.end() as Offset;
        let nearby = self.holes.range(..=highest).rev().take_while(|&(_, &end)| end >= lowest + NEAR_JUMP);
        let within_page = |at: Offset, page: Offset| at.min(self.page_end(page).saturating_sub(NEAR_JUMP));
        let is_spare = |at: Offset| {
            let address = self.listing.base + u64::from(at);
            let mut holders = self.listing.overlapping(&(address..address + NEAR_JUMP.into()));
            holders.all(|index| self.listing[index].has(mark::SPARE))
        };
        let places = nearby.map(|(&start, &end)| {
            let at = (end - NEAR_JUMP).min(highest);
            let at = within_page(at, at);
            (start, end, if at < self.page_end(from - 1) || is_spare(at) { at } else { within_page(at, from - 1) })
        });
        // Holes behind are of no more use to the runs beside them, which are chosen in address order.
        let (start, end, at) =
            places.filter(|&(start, _, at)| at >= start.max(lowest) && !self.crosses_page(at, NEAR_JUMP)).last()?;
        self.holes.remove(&start);
        for (start, end) in [(start, at), (at + NEAR_JUMP, end)] {
            if start < end {
                self.holes.insert(start, end);
            }
        }
        Some(at)
    }

    /// Moves a nearby run for no other reason than to take a hole from its bytes.
    fn donate(&mut self, from: Offset, claimed: Run) -> Option<Offset> {
        let listing = self.listing;
        let lowest = (i64::from(from) + SHORT_REACH.start()).max(0) as u64;
        let firsts = listing.first_from(listing.base + lowest)..listing.len();
        let last_hop = (from + *SHORT_REACH.end() as Offset).min(self.page_end(from - 1).saturating_sub(NEAR_JUMP));
        let reach = last_hop.checked_sub(NEAR_JUMP)?;
        for first in firsts.take_while(|&first| listing[first].offset <= reach) {
            let row = std::iter::successors(Some(first), |&index| listing.after(index));
            let is_long_enough = |&last: &Index| listing[last].end() - listing[first].offset >= 2 * NEAR_JUMP;
            let last =
                row.take_while(|&index| self.is_movable(index) && !listing[index].is_call()).find(is_long_enough);
            let Some(last) = last else { continue };
            let Some(run) = self.assess(first, last) else { continue };
            // The claimed run may yet be given up, so a donor cannot count on it.
            let run = Run { way: Way::Near, ..run };
            let is_claimed = |index: Index| (claimed.first..=claimed.last).contains(&index);
            let is_entered = (first..=last).any(|index| listing.sources(index).any(is_claimed));
            if !is_entered
                && !self.crosses_page(listing[first].offset, NEAR_JUMP)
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
