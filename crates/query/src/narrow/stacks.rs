//! Passes stacks through a filter. The copy has only the places and stacks that it needs.

use model::Place;
use recording::filter::{Filter, Scope};
use recording::{Record, Stack, StackTable};
use rustc_hash::FxHashMap;
use text::FunctionName;

pub(super) struct StackSieve<'a> {
    pub filter: &'a Filter,
    /// The whole recording's, with their last names.
    pub places: Vec<Place>,
    stacks: Vec<Stack>,
    /// By the number of a stack, and whether it goes through the filter: its copy, and the scope at its end.
    copies: FxHashMap<(u32, bool), (u32, Scope)>,
    /// By the number of a place, and which of its frames are kept.
    place_copies: FxHashMap<(u32, Vec<bool>), u32>,
    new_places: Vec<Place>,
    table: StackTable,
}

impl<'a> StackSieve<'a> {
    pub fn new(filter: &'a Filter, places: Vec<Place>, stacks: Vec<Stack>) -> Self {
        let (copies, place_copies, new_places, table) = Default::default();
        Self { filter, places, stacks, copies, place_copies, new_places, table }
    }

    /// Records of the copy, after the places and stacks that are new in them.
    pub fn introduce(&mut self, records: impl IntoIterator<Item = Record>) -> Vec<Record> {
        let new = [Record::Places(std::mem::take(&mut self.new_places)), Record::Stacks(self.table.take_new())];
        let is_empty = |record: &Record| {
            matches!(record, Record::Places(it) if it.is_empty())
                || matches!(record, Record::Stacks(it) if it.is_empty())
        };
        new.into_iter().filter(|record| !is_empty(record)).chain(records).collect()
    }

    /// As `stack`, but `None` also if it is under a function that is dropped with all that it calls.
    pub fn unless_dropped(&mut self, stack: u32) -> Option<u32> {
        let copy = self.stack(stack, true).or(self.filter.only.is_empty().then_some(0));
        copy.filter(|_| self.copies.get(&(stack, true)).is_none_or(|(_, scope)| !scope.is_stopped))
    }

    /// `None` if nothing of it is kept.
    pub fn stack(&mut self, stack: u32, is_filtered: bool) -> Option<u32> {
        let callers = std::iter::successors(Some(stack), |&stack| Some(self.stacks.get(stack as usize)?.0));
        let new: Vec<_> = callers.take_while(|&it| it != 0 && !self.copies.contains_key(&(it, is_filtered))).collect();
        for number in new.into_iter().rev() {
            let Stack(caller, place) = *self.stacks.get(number as usize)?;
            let (copy, mut scope) =
                self.copies.get(&(caller, is_filtered)).copied().unwrap_or((0, Scope::outermost(self.filter)));
            let mut is_kept: Vec<_> = self.places[place as usize]
                .frames
                .iter()
                .rev()
                .map(|frame| {
                    let role =
                        self.filter.role(FunctionName::new(&frame.name, &frame.parameters), frame.file.as_deref());
                    scope = scope.enter(role, self.filter.depth.unwrap_or(u32::MAX), false);
                    scope.is_kept || !is_filtered
                })
                .collect();
            is_kept.reverse();
            // The mark of a stack that is cut short has no frames.
            let is_any_kept = if is_kept.is_empty() { self.filter.only.is_empty() } else { is_kept.contains(&true) };
            let copy = if is_any_kept { self.extend(copy, place, is_kept) } else { copy };
            self.copies.insert((number, is_filtered), (copy, scope));
        }
        self.copies.get(&(stack, is_filtered)).map(|&(copy, _)| copy).filter(|&copy| copy != 0)
    }

    fn extend(&mut self, stack: u32, place: u32, is_kept: Vec<bool>) -> u32 {
        let next = self.place_copies.len() as u32;
        let copy = *self.place_copies.entry((place, is_kept)).or_insert_with_key(|(_, is_kept)| {
            let original = &self.places[place as usize];
            let frames =
                original.frames.iter().zip(is_kept).filter(|(_, is_kept)| **is_kept).map(|(frame, _)| frame.clone());
            self.new_places.push(Place { frames: frames.collect(), module: original.module.clone(), ..*original });
            next
        });
        self.table.extend(stack, copy)
    }
}
