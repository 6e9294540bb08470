//! Finds every way that control can take into each instruction, and which bytes are code at all.
//!
//! Two errors are kept apart. To pin an instruction that nothing jumps to only costs room for patches, so every
//! value that might be an address pins. To take data for code would corrupt it, so only what control is known to
//! reach may move.

mod hidden;
mod outliers;
mod partial;
mod sequences;

use std::ops::Range;

use model::{Address, ModuleAddress};
use rustc_hash::FxHashSet;

use crate::arch::{Decode, Idioms, JumpKind, Native};
use crate::code::{Code, Selection};
use crate::listing::{Disassembly, Flow, Index, Listing, NONE, Offset, mark};
use crate::parallel::in_shares;
use crate::site::Skip;
use crate::sweep::{Notable, Sweep};

const LEAST_INSTRUCTIONS_A_THREAD: usize = 30_000;

/// A function or a part of one.
pub(crate) struct Piece {
    pub instructions: Range<Index>,
    /// Its place in `binary::Functions::list`.
    pub described_by: Option<usize>,
    /// The piece that is its function: itself, unless it was split off.
    pub owner: usize,
    /// The function has an indirect jump that may stay within it.
    dispatches: bool,
}

pub(crate) struct ControlFlow {
    pub listing: Listing,
    /// Sorted and disjoint.
    pub pieces: Vec<Piece>,
    /// Only some pieces of the module are listed.
    pub is_partial: bool,
    notable: Vec<(Index, Notable)>,
    taken: Vec<(Index, ModuleAddress)>,
    /// Instructions whose address is in data or in a register.
    pointed_at: Vec<Index>,
    /// Such addresses that lie within an instruction.
    pointed_into: Vec<ModuleAddress>,
    computed_jumps: Vec<Index>,
    /// Each jump of a `switch` with each of its cases, where the architecture can tell them. Sorted by the jump.
    cases: Vec<(Index, Index)>,
    /// The instructions that have been decoded besides those of the listing.
    hidden: FxHashSet<ModuleAddress>,
    /// Where control goes on in a way that is not known, or leaves its function unlisted. Sorted.
    pub undecodable: Vec<Index>,
    /// Why instructions are frozen, if not as data.
    reasons: Vec<(Range<Index>, Skip)>,
    /// Each row of spare padding.
    pub spare: Vec<Range<Offset>>,
}

impl ControlFlow {
    pub fn of(code: &Code<'_>, selection: Option<&Selection>) -> Self {
        let (extent, pieces) = (code.extent(), selection.map_or_else(|| code.pieces(), Selection::pieces));
        let mut sweep = Sweep::of(&pieces, extent.start, |sweep, piece| Native::decode(sweep, code, piece, &extent));
        let listing = Listing::new(sweep.base, std::mem::take(&mut sweep.instructions));
        let described = code.functions.list.iter().enumerate();
        let pieces = described.map(|(place, function)| (Some(place), listing.overlapping(&function.range)));
        let pieces = pieces.filter(|(_, instructions)| !instructions.is_empty()).enumerate();
        let pieces = pieces.map(|(owner, (described_by, instructions))| Piece {
            instructions,
            described_by,
            owner,
            dispatches: false,
        });
        let mut flow = Self {
            pieces: pieces.collect(),
            listing,
            is_partial: selection.is_some(),
            notable: sweep.notable,
            taken: sweep.taken,
            pointed_at: Vec::new(),
            pointed_into: Vec::new(),
            computed_jumps: Vec::new(),
            cases: Vec::new(),
            hidden: FxHashSet::default(),
            undecodable: Vec::new(),
            reasons: Vec::new(),
            spare: Vec::new(),
        };
        flow.link_branches();
        flow.pin_pointers(code);
        selection.into_iter().for_each(|selection| flow.pin_entered(selection));
        flow.adopt_parts(code);
        flow.adopt_outliers();
        flow.classify_jumps(code);
        flow.pin_cases(code);
        flow.pin_tables(code);
        let handlers = flow.abort_handlers(code);
        flow.reach(code, &handlers);
        flow.freeze_sequences(code, &handlers);
        flow.leave_undecodable(code);
        let accessed = sweep.accessed.iter().filter(|(user, _)| flow.listing[*user].has(mark::REACHED));
        let frozen: Vec<_> = accessed.map(|(_, range)| range).chain(&code.frozen).collect();
        frozen.into_iter().for_each(|range| flow.freeze(range));
        flow.freeze_misread();
        flow.pin_for_doubtful(code);
        flow.pin_unknown_targets();
        selection.into_iter().for_each(|selection| flow.fix_surroundings(selection));
        flow.settle();
        flow
    }

    pub fn all(&self, wanted: Notable) -> impl Iterator<Item = Index> {
        self.notable.iter().filter(move |&&(_, what)| what == wanted).map(|&(index, _)| index)
    }

    /// The instructions in these ranges that control can reach.
    pub fn reached(&self, parts: &[Range<Index>]) -> impl Iterator<Item = Index> {
        parts.iter().cloned().flatten().filter(|&index| self.listing[index].has(mark::REACHED))
    }

    /// The place in `pieces` of the one that holds an instruction.
    pub fn piece_of(&self, index: Index) -> Option<usize> {
        let place = self.pieces.partition_point(|piece| piece.instructions.end <= index);
        self.pieces.get(place).is_some_and(|piece| piece.instructions.contains(&index)).then_some(place)
    }

    pub fn owner_of(&self, index: Index) -> Option<usize> {
        self.piece_of(index).map(|place| self.pieces[place].owner)
    }

    /// The addresses that a range of instructions takes.
    pub fn taken_by(&self, instructions: &Range<Index>) -> impl Iterator<Item = ModuleAddress> {
        let from = |index: Index| self.taken.partition_point(|&(user, _)| user < index);
        self.taken[from(instructions.start)..from(instructions.end)].iter().map(|&(_, address)| address)
    }

    /// Why an instruction can have no site, if it is frozen.
    pub fn why_frozen(&self, index: Index) -> Option<Skip> {
        let reason = || self.reasons.iter().rfind(|(instructions, _)| instructions.contains(&index));
        self.listing[index].has(mark::FROZEN).then(|| reason().map_or(Skip::Frozen, |&(_, reason)| reason))
    }

    fn freeze(&mut self, range: &Range<ModuleAddress>) {
        self.freeze_instructions(self.listing.overlapping(range));
    }

    fn freeze_instructions(&mut self, instructions: Range<Index>) {
        instructions.for_each(|index| self.listing[index].marks |= mark::FROZEN | mark::FIXED | mark::PINNED);
    }

    fn freeze_because(&mut self, instructions: Range<Index>, reason: Skip) {
        self.freeze_instructions(instructions.clone());
        self.reasons.push((instructions, reason));
    }

    fn link_branches(&mut self) {
        let listing = &self.listing;
        let links = in_shares(&listing.instructions, LEAST_INSTRUCTIONS_A_THREAD, |share| {
            let first = share.first().map_or(0, |first| listing.first_from(listing.base + u64::from(first.offset)));
            let direct = (first..).zip(share).filter(|(_, instruction)| instruction.is_direct());
            direct.filter_map(|(index, _)| Some((index, listing.at(listing.operand(index))?))).collect::<Vec<_>>()
        });
        for (index, target) in links.into_iter().flatten() {
            self.listing[index].target = target;
            self.listing[index].next_source = std::mem::replace(&mut self.listing[target].first_source, index);
        }
        for piece in &self.pieces {
            // A call at the very end is to a function that does not return.
            let last = &mut self.listing[piece.instructions.end - 1];
            if last.is_call() {
                last.marks |= mark::LAST;
            }
        }
    }

    fn point_at(&mut self, address: ModuleAddress) {
        if let Some(index) = self.listing.at(address) {
            self.listing[index].marks |= mark::PINNED;
            self.pointed_at.push(index);
        } else {
            self.pointed_into.push(address);
        }
    }

    fn pin_pointers(&mut self, code: &Code<'_>) {
        let Some(last) = self.listing.instructions.last() else { return };
        let extent = self.listing.base..self.listing.base + u64::from(last.end());
        // Packed relocations and fixed addresses leave the pointer in the data itself.
        let data = code.regions.iter().filter(|region| region.writable || !code.position_independent);
        let words = data.flat_map(|region| {
            let aligned = region.bytes.get(region.address.0.wrapping_neg() as usize % 8..).unwrap_or_default();
            aligned.as_chunks().0.iter().map(|&word| ModuleAddress(u64::from_le_bytes(word)))
        });
        let listed = code.pointers.iter().chain(&code.exports).chain(&code.functions.landing_pads).chain(&code.entry);
        let taken: Vec<_> = self.taken.iter().map(|&(_, address)| address).collect();
        for address in words.chain(listed.copied()).filter(|address| extent.contains(address)) {
            if !self.is_partial || self.listing.holding(address).is_some() {
                self.point_at(address);
            }
        }
        let extent = code.extent();
        taken.into_iter().filter(|address| extent.contains(address)).for_each(|address| self.point_at(address));
    }

    /// Gives each `.cold` part to its function, also where no symbol names it.
    fn adopt_parts(&mut self, code: &Code<'_>) {
        for place in 0..self.pieces.len() {
            let instructions = self.pieces[place].instructions.clone();
            let Some(described) = self.pieces[place].described_by.map(|place| &code.functions.list[place]) else {
                continue;
            };
            if Native::is_veneer(Disassembly { code, listing: &self.listing }, instructions.clone()) {
                continue;
            }
            let start = instructions.start;
            let is_called = self.listing.sources(start).any(|source| self.listing[source].flow == Flow::Call);
            // gcc puts a part's unwind entry straight after its function's, and its code far ahead of it.
            let parent = described.follows.filter(|&parent| parent > described.range.start);
            let parent = parent.and_then(|parent| self.piece_of(self.listing.at(parent)?));
            let may_be_part = described.symbol.is_none() && parent.is_some() && !self.listing[start].has(mark::PINNED);
            if !is_called && (described.is_part || may_be_part) {
                let sources = instructions.clone().flat_map(|index| self.listing.sources(index));
                let outside = sources.filter(|source| !instructions.contains(source));
                let mut jumpers: Vec<_> = outside.filter_map(|source| self.piece_of(source)).collect();
                jumpers.dedup();
                if described.is_part {
                    let named = parent.filter(|parent| jumpers.is_empty() || jumpers.contains(parent));
                    self.pieces[place].owner = named.or(jumpers.first().copied()).unwrap_or(place);
                    self.listing[start].marks |= mark::PINNED;
                    continue;
                }
                if let [only] = jumpers[..]
                    && Some(only) == parent
                {
                    self.pieces[place].owner = only;
                    continue;
                }
            }
            self.listing[start].marks |= mark::ENTRY;
        }
    }

    fn classify_jumps(&mut self, code: &Code<'_>) {
        // A function that saves a context is resumed at a label, by a jump from elsewhere.
        for owner in self.all(Notable::StackSave).filter_map(|save| self.owner_of(save)).collect::<Vec<_>>() {
            self.pieces[owner].dispatches = true;
        }
        let module = Disassembly { code, listing: &self.listing };
        for index in self.all(Notable::IndirectJump).collect::<Vec<_>>() {
            if !self.listing[index].goes_through_slot()
                && let Some(owner) = self.owner_of(index)
            {
                self.pieces[owner].dispatches = true;
                if matches!(Native::jump_kind(module, index), JumpKind::Computed | JumpKind::Unknown) {
                    self.computed_jumps.push(index);
                }
            }
        }
    }

    fn pin_cases(&mut self, code: &Code<'_>) {
        let module = Disassembly { code, listing: &self.listing };
        let of_jump = |jump| {
            let function = self.piece_or_gap(jump);
            Native::cases(module, jump, function.clone(), self.taken_by(&function))
                .into_iter()
                .map(move |it| (jump, it))
        };
        let cases: Vec<_> = self.all(Notable::IndirectJump).flat_map(of_jump).collect();
        for &(_, case) in &cases {
            self.listing[case].marks |= mark::PINNED;
        }
        self.cases = cases;
    }

    fn piece_or_gap(&self, index: Index) -> Range<Index> {
        let place = self.pieces.partition_point(|piece| piece.instructions.end <= index);
        match self.pieces.get(place).map(|piece| piece.instructions.clone()) {
            Some(piece) if piece.contains(&index) => piece,
            next => {
                let previous = self.pieces[..place].last().map_or(0, |piece| piece.instructions.end);
                previous..next.map_or(self.listing.len(), |next| next.start)
            }
        }
    }

    /// Reads whatever a dispatching function takes the address of as a table of offsets: from the table
    /// itself, as for a `switch`, and from each label that it takes, as for `&&label - &&base`.
    fn pin_tables(&mut self, code: &Code<'_>) {
        let mut starts: Vec<_> = self.taken.iter().map(|&(_, address)| address).collect();
        starts.sort_unstable();
        // Where the tables are known, guesses would only pin what nothing leads to.
        let mut explained: FxHashSet<_> =
            self.cases.chunk_by(|one, next| one.0 == next.0).filter_map(|it| self.owner_of(it[0].0)).collect();
        self.computed_jumps
            .iter()
            .filter_map(|&jump| self.owner_of(jump))
            .for_each(|owner| _ = explained.remove(&owner));
        let mut tables = FxHashSet::default();
        for (user, table) in self.taken.iter().copied() {
            let Some(place) = self.piece_of(user) else {
                tables.insert((table, table));
                continue;
            };
            let piece = &self.pieces[place];
            let is_function = self.listing.at(table).is_some_and(|index| self.listing[index].has(mark::ENTRY));
            if self.pieces[piece.owner].dispatches && !is_function && !explained.contains(&piece.owner) {
                tables.insert((table, table));
                let is_label = |index: Index| piece.instructions.contains(&index);
                let nearby =
                    user.saturating_sub(200).max(piece.instructions.start)..(user + 200).min(piece.instructions.end);
                let labels = self.taken_by(&nearby).filter(|&base| self.listing.at(base).is_some_and(is_label));
                tables.extend(labels.map(|base| (table, base)));
            }
        }
        for (table, base) in tables {
            let next = starts.get(starts.partition_point(|&start| start <= table));
            let entries = next.map_or(usize::MAX, |&next| (next - table).div_ceil(Native::TABLE_ENTRY) as usize);
            let targets = Native::table_targets(code.bytes_from(table), base).take(entries);
            // An impossible case may point just past the last instruction of the code.
            let is_code = |&target: &ModuleAddress| {
                self.listing
                    .at(target)
                    .or_else(|| {
                        self.listing.holding(target.back(1)).filter(|&index| self.listing.after(index).is_none())
                    })
                    .is_some()
            };
            let targets: Vec<_> =
                targets.take_while(|target| is_code(target) || self.is_unlisted_code(code, *target)).collect();
            if targets.iter().any(|&target| target != base) {
                self.freeze(&(table..table + Native::TABLE_ENTRY * targets.len() as u64));
                targets.into_iter().for_each(|target| self.point_at(target));
            }
        }
    }

    /// Follows control from every known start, and makes a function of each call target that no piece holds.
    fn reach(&mut self, code: &Code<'_>, abort_handlers: &[ModuleAddress]) {
        let mut pending: Vec<_> = self.pieces.iter().map(|piece| piece.instructions.start).collect();
        for &start in code.functions.landing_pads.iter().chain(abort_handlers) {
            pending.extend(self.follow_hidden(code, start));
        }
        let module = Disassembly { code, listing: &self.listing };
        let entry = code.entry.and_then(|entry| self.listing.at(entry));
        let mut found: Vec<Index> = entry.filter(|&entry| self.piece_of(entry).is_none()).into_iter().collect();
        if let Some(piece) = entry.and_then(|entry| self.piece_of(entry)) {
            // The start-up code passes `main` on.
            let main = self.taken_by(&self.pieces[piece].instructions).filter_map(|address| self.listing.at(address));
            found.extend(main.filter(|&index| self.piece_of(index).is_none()));
        }
        for &index in &self.pointed_at {
            let follows_code = || {
                self.listing
                    .before(index)
                    .is_some_and(|previous| matches!(self.listing[previous].flow, Flow::Padding | Flow::Return))
            };
            match self.owner_of(index) {
                Some(owner) if self.pieces[owner].dispatches && !self.listing[index].has(mark::FROZEN) => {
                    pending.push(index)
                }
                None if follows_code() && Native::starts_like_a_function(module, index) => found.push(index),
                _ => {}
            }
        }
        pending.extend(&found);
        // In address order, with callees left for later, the walk goes through the listing nearly straight.
        pending.reverse();
        while !pending.is_empty() {
            let mut callees = self.walk(code, pending);
            let is_new = |&callee: &Index| !self.listing[callee].has(mark::ENTRY) && self.piece_of(callee).is_none();
            found.extend(callees.iter().copied().filter(is_new));
            callees.retain(|&callee| !self.listing[callee].has(mark::REACHED));
            pending = callees;
        }
        self.add_functions(found);
    }

    /// Marks all that jumps and branches lead to from `pending`, and gives the targets of its calls.
    fn walk(&mut self, code: &Code<'_>, mut pending: Vec<Index>) -> Vec<Index> {
        let mut callees = Vec::new();
        while let Some(mut index) = pending.pop() {
            while !self.listing[index].has(mark::REACHED) {
                let instruction = self.listing[index];
                self.listing[index].marks |= mark::REACHED;
                if instruction.target != NONE {
                    let is_call = instruction.flow == Flow::Call && instruction.target != index + 1;
                    if is_call { &mut callees } else { &mut pending }.push(instruction.target);
                    if is_call && self.calls_over_data(code, index) {
                        self.listing[index].marks |= mark::LAST;
                        self.freeze_instructions(index + 1..instruction.target);
                        break;
                    }
                } else if instruction.is_direct() {
                    // The branch skips a prefix, or the instructions overlap.
                    pending.extend(self.follow_hidden(code, self.listing.operand(index)));
                } else if instruction.flow == Flow::Data {
                    pending.extend(self.follow_hidden(code, self.listing.address(index)));
                } else if instruction.flow == Flow::IndirectJump {
                    let cases = self.cases[self.cases.partition_point(|&(jump, _)| jump < index)..].iter();
                    pending.extend(cases.take_while(|&&(jump, _)| jump == index).map(|&(_, case)| case));
                }
                let Some(next) = self.listing.after(index).filter(|_| instruction.falls_through()) else { break };
                index = next;
            }
        }
        callees
    }

    /// Whether a call is only made for its return address, which is that of the data after it.
    fn calls_over_data(&self, code: &Code<'_>, call: Index) -> bool {
        let target = self.listing[call].target;
        target > call
            && !self.listing[target].has(mark::ENTRY)
            && self.piece_of(call).is_some_and(|piece| self.pieces[piece].instructions.contains(&target))
            && Native::takes_return_address(Disassembly { code, listing: &self.listing }, call)
    }

    fn add_functions(&mut self, mut starts: Vec<Index>) {
        starts.sort_unstable();
        starts.dedup();
        let known = self.pieces.len();
        for (place, &start) in starts.iter().enumerate() {
            let next_known = self.pieces[..known].partition_point(|piece| piece.instructions.start < start);
            let next_known = self.pieces[..known].get(next_known).map(|piece| piece.instructions.start);
            let end = next_known.into_iter().chain(starts.get(place + 1).copied()).min().unwrap_or(self.listing.len());
            let dispatches = (start..end).any(|index| self.listing[index].flow == Flow::IndirectJump);
            self.listing[start].marks |= mark::ENTRY;
            self.pieces.push(Piece {
                instructions: start..end,
                described_by: None,
                owner: self.pieces.len(),
                dispatches,
            });
        }
        self.sort_pieces();
    }

    fn sort_pieces(&mut self) {
        let owner_starts: Vec<_> = self.pieces.iter().map(|piece| piece.instructions.start).collect();
        self.pieces.sort_unstable_by_key(|piece| piece.instructions.start);
        for place in 0..self.pieces.len() {
            self.pieces[place].owner = self.piece_of(owner_starts[self.pieces[place].owner]).unwrap_or(place);
        }
    }

    /// An address taken within an instruction shows that its piece is data, or was decoded from the wrong byte.
    fn freeze_misread(&mut self) {
        let is_reached = |index: &Index| self.listing[*index].has(mark::REACHED);
        let exact =
            self.taken.iter().filter(|(user, _)| is_reached(user) && self.listing[*user].has(mark::TAKES_ADDRESS));
        let within = exact.filter(|&&(_, address)| self.listing.at(address).is_none());
        let misread =
            within.filter_map(|&(_, address)| self.piece_of(self.listing.holding(address).filter(is_reached)?));
        for place in misread.collect::<FxHashSet<_>>() {
            self.freeze_instructions(self.pieces[place].instructions.clone());
        }
    }

    /// Pins all of a function whose indirect jump may go anywhere in it: the jump is computed from a label, or the
    /// function has code that nothing known leads to.
    fn pin_unknown_targets(&mut self) {
        let mut open = FxHashSet::default();
        for &jump in self.computed_jumps.iter().filter(|&&jump| self.listing[jump].has(mark::REACHED)) {
            let piece = self.piece_of(jump).map(|place| &self.pieces[place]);
            let labels = piece.into_iter().flat_map(|piece| self.taken_by(&piece.instructions));
            open.extend(labels.filter_map(|label| self.owner_of(self.listing.holding(label)?)));
        }
        for piece in
            self.pieces.iter().filter(|piece| self.pieces[piece.owner].dispatches && piece.described_by.is_some())
        {
            let is_unexplained = |index: Index| {
                let instruction = &self.listing[index];
                !instruction.has(mark::REACHED | mark::FROZEN) && instruction.flow == Flow::Return
            };
            if piece.instructions.clone().any(is_unexplained) {
                open.insert(piece.owner);
            }
        }
        for piece in self.pieces.iter().filter(|piece| open.contains(&piece.owner)) {
            for index in piece.instructions.clone() {
                self.listing[index].marks |= mark::PINNED;
            }
        }
    }

    /// For a row of padding that data may follow, such as the type of the next function. The first bytes of that can
    /// look like padding too, so only those that lead to an aligned address stay spare.
    fn keep_only_alignment(&mut self, row: Range<Offset>) {
        let [start, end] = [row.start, row.end].map(|offset| self.listing.base + u64::from(offset));
        let aligned = start + start.0.wrapping_neg() % Native::FUNCTION_ALIGNMENT;
        let doubtful = self.listing.overlapping(&(if aligned <= end { aligned } else { start }..end));
        let kept_end = if doubtful.is_empty() { row.end } else { self.listing[doubtful.start].offset };
        for index in doubtful {
            self.listing[index].marks = self.listing[index].marks & !mark::SPARE | mark::FIXED;
        }
        self.spare.extend(Some(row.start..kept_end).filter(|row| !row.is_empty()));
    }

    /// Pins return addresses and whatever doubtful code leads to, and finds the spare padding.
    fn settle(&mut self) {
        let mut after_end = false;
        for index in 0..self.listing.len() {
            let instruction = self.listing[index];
            let is_reached = instruction.has(mark::REACHED);
            let is_unused =
                !is_reached && !instruction.has(mark::PINNED | mark::FROZEN) && instruction.first_source == NONE;
            if after_end && is_unused && instruction.flow == Flow::Padding && self.listing.before(index).is_some() {
                self.listing[index].marks |= mark::SPARE | mark::LAST;
                let row = self.spare.pop_if(|row| row.end == instruction.offset);
                self.spare.push(row.map_or(instruction.offset, |row| row.start)..instruction.end());
                continue;
            }
            if !is_reached && let Some(row) = self.spare.pop_if(|row| row.end == instruction.offset) {
                self.keep_only_alignment(row);
            }
            after_end = is_reached && !instruction.falls_through();
            if is_reached && instruction.flow == Flow::Next {
                continue;
            }
            if !is_reached {
                self.listing[index].marks |= mark::FIXED;
            }
            if instruction.target != NONE && (!is_reached || instruction.has(mark::FIXED)) {
                self.listing[instruction.target].marks |= mark::PINNED;
            }
            let returns_here = instruction.is_call() && !instruction.has(mark::LAST);
            let is_doubtful = !is_reached && instruction.falls_through() && instruction.flow != Flow::Padding;
            if (returns_here || is_doubtful)
                && let Some(next) = self.listing.after(index)
            {
                self.listing[next].marks |= mark::PINNED;
            }
        }
    }
}
