//! Chooses the pieces of a large module that must be decoded for sites in a few of its functions.
//!
//! A function can be patched once every way into it is known. Pointers in data are found as always. The rest are found
//! without decoding: short branches come from the pieces nearby, and any other instruction has the address, or that of a
//! jump table, in its bytes. All the code is searched for those.
//!
//! ```text
//! … │ caller │ … │ neighbour │ gap │ WANTED │ gap │ neighbour │ … │ its cold part │ … │ jumps into WANTED │ …
//!     searched      decoded    └─── may move ───┘     decoded          may move              decoded
//! ```

use std::collections::BTreeSet;
use std::ops::Range;

use model::{Address, ModuleAddress};

use crate::arch::{Decode, Idioms, Native, Reference};
use crate::code::{Code, Selection};
use crate::listing::{Flow, Instruction};
use crate::parallel::in_shares;
use crate::sweep::Sweep;

/// The search looks closer at an address only in such a stretch that has a piece which may move.
const STRETCH_BITS: u32 = 10;
const BYTES_A_SEARCH: u64 = 1 << 20;
/// With more than this part of the code to decode, the whole costs little more.
const LARGEST_SHARE: u64 = 8;

/// A module's functions and gaps, which are known by their places.
struct Pieces<'a> {
    code: &'a Code<'a>,
    all: Vec<Range<ModuleAddress>>,
}

impl Selection {
    /// `None` if all must be decoded.
    pub fn of(code: &Code<'_>) -> Option<Self> {
        let focus = code.focus.as_ref()?;
        let Some(mut last) = code.last_selection.and_then(|last| last.0.lock().ok()) else {
            return Self::search(code, focus);
        };
        last.take_if(|(known, _)| known != focus);
        last.get_or_insert_with(|| (focus.clone(), Self::search(code, focus))).1.clone()
    }

    fn search(code: &Code<'_>, focus: &[ModuleAddress]) -> Option<Self> {
        let pieces = Pieces { code, all: code.pieces() };
        let functions = pieces.with_continuations(focus.iter().map(|&address| pieces.holding(address)))?;
        let beside = functions.iter().flat_map(|&place| [place.wrapping_sub(1), place + 1]);
        let gaps = beside.filter(|&place| place < pieces.all.len() && !pieces.is_function(place));
        let movable: BTreeSet<_> = functions.iter().copied().chain(gaps).collect();
        let mut surroundings: BTreeSet<_> = movable.iter().flat_map(|&place| pieces.near(place)).collect();
        let ranges =
            |places: &BTreeSet<usize>| places.iter().map(|&place| pieces.all[place].clone()).collect::<Vec<_>>();
        let mut entries = Vec::new();
        for Reference { from, to, is_branch, .. } in pieces.references_into(&ranges(&movable)) {
            let is_entry = |place: usize| pieces.all[place].start == to && functions.contains(&place);
            match pieces.holding(from) {
                Some(source) if is_branch && pieces.holding(to).is_some_and(is_entry) => entries.push((source, to)),
                source => surroundings.extend(source),
            }
        }
        let entered = entries.iter().filter(|(source, _)| !surroundings.contains(source)).map(|&(_, entry)| entry);
        let entered = entered.collect();
        let selection = Self { movable: ranges(&movable), surroundings: ranges(&(&surroundings - &movable)), entered };
        pieces.is_little(selection.pieces().iter().map(|piece| piece.end - piece.start).sum()).then_some(selection)
    }

    /// All that is to be decoded, in order.
    pub fn pieces(&self) -> Vec<Range<ModuleAddress>> {
        let mut pieces = [&self.movable[..], &self.surroundings].concat();
        pieces.sort_unstable_by_key(|piece| piece.start);
        pieces
    }
}

impl Pieces<'_> {
    fn holding(&self, address: ModuleAddress) -> Option<usize> {
        let place = self.all.partition_point(|piece| piece.end <= address);
        self.all.get(place)?.contains(&address).then_some(place)
    }

    fn is_function(&self, place: usize) -> bool {
        self.code.functions.list.binary_search_by_key(&self.all[place].start, |function| function.range.start).is_ok()
    }

    fn is_little(&self, bytes: u64) -> bool {
        let extent = self.code.extent();
        bytes <= (extent.end - extent.start) / LARGEST_SHARE
    }

    /// The pieces within the reach of a short branch.
    fn near(&self, place: usize) -> Range<usize> {
        let Range { start, end } = self.all[place];
        let lowest = ModuleAddress(start.0.saturating_sub(Native::SHORT_REACH));
        self.all.partition_point(|piece| piece.end <= lowest)
            ..self.all.partition_point(|piece| piece.start < end + Native::SHORT_REACH)
    }

    /// These functions, their parts, and whatever they jump or fall into. `None` if that leads to code with no function.
    fn with_continuations(&self, wanted: impl Iterator<Item = Option<usize>>) -> Option<BTreeSet<usize>> {
        let (code, extent) = (self.code, self.code.extent());
        let (mut pending, mut found, mut bytes) = (wanted.collect::<Option<Vec<_>>>()?, BTreeSet::new(), 0);
        while let Some(place) = pending.pop() {
            let piece = self.all[place].clone();
            if !found.insert(place) {
                continue;
            }
            bytes += piece.end - piece.start;
            if !self.is_function(place) || !self.is_little(bytes) {
                return None;
            }
            let mut sweep = Sweep { base: extent.start, ..Sweep::default() };
            Native::decode(&mut sweep, code, piece.clone(), &extent);
            let jumps = sweep.instructions.iter().filter(|it| matches!(it.flow, Flow::Jump | Flow::Branch));
            let targets = jumps.map(|jump| extent.start + i64::from(jump.operand) as u64);
            let last = sweep.instructions.iter().rfind(|it| it.flow != Flow::Padding);
            let runs_on = last.is_some_and(|last: &Instruction| last.falls_through() && !last.is_call());
            let own_parts = code.functions.parts_of(piece.start).map(|part| part.range.start);
            let next = targets.chain(own_parts).chain(runs_on.then_some(piece.end));
            pending.extend(next.filter(|target| !piece.contains(target)).filter_map(|target| self.holding(target)));
        }
        Some(found)
    }

    /// All that may be a reference to one of these sorted ranges.
    fn references_into(&self, ranges: &[Range<ModuleAddress>]) -> Vec<Reference> {
        let (code, extent) = (self.code, self.code.extent());
        let stretch = |address: ModuleAddress| ((address - extent.start) >> STRETCH_BITS) as usize;
        let mut is_near = vec![false; stretch(extent.end) + 1];
        for range in ranges {
            let first = range.start.back(Native::REFERENCE_SLACK.min(range.start - extent.start));
            is_near[stretch(first)..=stretch(range.end)].fill(true);
        }
        let is_wanted = |to: ModuleAddress, slack: u64| {
            ranges.get(ranges.partition_point(|range| range.end <= to)).is_some_and(|range| range.start <= to + slack)
        };
        let entries =
            |table| Native::table_targets(code.bytes_from(table), table).take_while(|target| extent.contains(target));
        let is_near = |to| is_near.get(stretch(to)).is_some_and(|&is_near| is_near);
        let search = |from: &Range<ModuleAddress>, (found, tables): &mut (Vec<_>, Vec<_>)| {
            Native::references(code, from.clone(), is_near, |reference| {
                let slack = if reference.is_branch { 0 } else { Native::REFERENCE_SLACK };
                found.extend((is_near(reference.to) && is_wanted(reference.to, slack)).then_some(reference));
                tables.extend((reference.takes_address && entries(reference.to).next().is_some()).then_some(reference));
            });
        };
        let shares = code.functions.code.iter().flat_map(|section| {
            let starts = (section.start.0..section.end.0).step_by(BYTES_A_SEARCH as usize).map(ModuleAddress);
            starts.map(|start| start..section.end.min(start + BYTES_A_SEARCH))
        });
        let shares: Vec<_> = shares.filter(|_| !ranges.is_empty()).collect();
        let found = in_shares(&shares, 2, |share| {
            let mut found = Default::default();
            share.iter().for_each(|from| search(from, &mut found));
            found
        });
        let (found, tables): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let (mut found, mut tables) = (found.concat(), tables.concat());
        tables.sort_unstable_by_key(|table| table.to);
        let mut tables = tables.chunk_by(|one, other| one.to == other.to).peekable();
        while let Some(users) = tables.next() {
            // A table ends where the next one starts.
            let most = tables.peek().map_or(u64::MAX, |next| (next[0].to - users[0].to).div_ceil(Native::TABLE_ENTRY));
            if entries(users[0].to).take(most as usize).any(|target| is_near(target) && is_wanted(target, 0)) {
                found.extend(users);
            }
        }
        found
    }
}
