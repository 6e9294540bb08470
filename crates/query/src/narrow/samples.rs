//! Passes samples through a filter, which gives them other stacks. The copy has only the places and stacks that it needs.

use model::Place;
use recording::filter::{Filter, Scope};
use recording::samples::{Sample, Wait};
use recording::{Record, Stack, StackTable};
use rustc_hash::FxHashMap;
use text::FunctionName;

pub(super) struct SampleSieve<'a> {
    filter: &'a Filter,
    /// The whole recording's, with their last names.
    pub places: Vec<Place>,
    stacks: Vec<Stack>,
    /// By the number of a stack, and whether it goes through the filter: its copy, and the scope at its end.
    copies: FxHashMap<(u32, bool), (u32, Scope)>,
    /// By the number of a place, and which of its frames are kept.
    place_copies: FxHashMap<(u32, Vec<bool>), u32>,
    new_places: Vec<Place>,
    table: StackTable,
    has_dropped_counts: bool,
}

impl<'a> SampleSieve<'a> {
    pub fn new(filter: &'a Filter, places: Vec<Place>, stacks: Vec<Stack>) -> Self {
        let (copies, place_copies, new_places, table) = Default::default();
        Self { filter, places, stacks, copies, place_copies, new_places, table, has_dropped_counts: false }
    }

    /// What stands for a record in the copy. `tids` are those of the threads so far.
    pub fn pass(&mut self, record: Record, tids: &[i32]) -> Vec<Record> {
        let record = match record {
            Record::Places(_) | Record::Stacks(_) | Record::Renamed(..) => return Vec::new(),
            Record::Weights(counts) if self.filter.goes_by_source_alone() => {
                let copy = |(stack, weights)| Some((self.stack(stack, true)?, weights));
                Record::Weights(counts.into_iter().filter_map(copy).collect())
            }
            Record::Weights(_) if std::mem::replace(&mut self.has_dropped_counts, true) => return Vec::new(),
            Record::Weights(_) => Record::Notice(
                "The counts of calls are left out: they have no callers, threads or times to filter by.".into(),
            ),
            Record::Samples(samples) => {
                Record::Samples(samples.into_iter().filter_map(|it| self.sample(it, tids)).collect())
            }
            Record::Waits(waits) => {
                let copy = |wait: Wait| Wait { holder: wait.holder.and_then(|stack| self.stack(stack, false)), ..wait };
                Record::Waits(waits.into_iter().map(copy).collect())
            }
            other => return vec![other],
        };
        vec![Record::Places(std::mem::take(&mut self.new_places)), Record::Stacks(self.table.take_new()), record]
    }

    /// One that reaches out of the filter's span keeps its share of each weight.
    fn sample(&mut self, mut sample: Sample, tids: &[i32]) -> Option<Sample> {
        tids.get(sample.thread as usize).filter(|&&tid| self.filter.keeps_thread(sample.thread, tid))?;
        if let Some(span) = &self.filter.span_ns {
            let start_ns = sample.start_ns.max(*span.start());
            let length_ns = sample.end_ns().min(*span.end()).checked_sub(start_ns)?;
            let share = if sample.length_ns == 0 { 1.0 } else { length_ns as f64 / sample.length_ns as f64 };
            sample.weights.iter_mut().for_each(|weight| *weight = (*weight as f64 * share).round() as u64);
            (sample.start_ns, sample.length_ns) = (start_ns, length_ns);
        }
        Some(Sample { stack: self.stack(sample.stack, true)?, ..sample })
    }

    /// `None` if nothing of it is kept.
    fn stack(&mut self, stack: u32, is_filtered: bool) -> Option<u32> {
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
