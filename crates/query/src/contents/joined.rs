//! Puts the samples of several recordings together, as if one had had all their threads.

use model::Place;
use recording::samples::Wait;
use recording::{Stack, StackTable};
use rustc_hash::FxHashMap;

use super::Contents;

/// What the recordings have in common is kept once.
#[derive(Default)]
pub(crate) struct Joined {
    whole: Contents,
    places: FxHashMap<Place, u32>,
    stacks: StackTable,
    waits: FxHashMap<Wait, u32>,
}

fn number_in<T: Clone + Eq + std::hash::Hash>(numbers: &mut FxHashMap<T, u32>, list: &mut Vec<T>, item: T) -> u32 {
    *numbers.entry(item).or_insert_with_key(|item| (list.push(item.clone()), list.len() as u32 - 1).1)
}

impl Joined {
    pub fn add(&mut self, part: &Contents) {
        let whole = &mut self.whole;
        if !std::mem::replace(&mut whole.has_start, true) {
            (whole.start, whole.end, whole.sampling) = (part.start.clone(), part.end.clone(), part.sampling);
            (whole.filters, whole.bounds) = (part.filters.clone(), part.bounds.clone());
        }
        whole.bounds.iter_mut().zip(&part.bounds).for_each(|(bound, other)| *bound = bound.and(*other));
        let place = |place: &Place| number_in(&mut self.places, &mut whole.stacks.places, place.clone());
        let (places, mut stacks): (Vec<_>, _) = (part.stacks.places.iter().map(place).collect(), vec![0]);
        for &Stack(caller, place) in &part.stacks.list[1..] {
            stacks.push(self.stacks.extend(stacks[caller as usize], places[place as usize]));
        }
        whole.stacks.list.extend(self.stacks.take_new());
        for (stack, weights) in part.stacks.weighed() {
            whole.stacks.add_to(stacks[stack as usize], weights, weights.len());
        }
        let wait = |wait: &Wait| {
            let wait = Wait { holder: wait.holder.map(|stack| stacks[stack as usize]), ..wait.clone() };
            number_in(&mut self.waits, &mut whole.samples.waits, wait)
        };
        let waits: Vec<_> = part.samples.waits.iter().map(wait).collect();
        for (&(stack, wait), weights) in &part.samples.by_wait {
            whole.samples.by_wait.entry((stacks[stack as usize], waits[wait as usize])).or_default().add(weights);
        }
        let first = whole.threads.len() as u32;
        whole.threads.extend(part.threads.iter().cloned());
        for (thread, weights) in &part.samples.by_thread {
            whole.samples.by_thread.insert(first + thread, weights.clone());
            whole.samples.thread_names.insert(first + thread, part.thread_name(*thread).into());
        }
    }

    /// `None` if nothing was added.
    pub fn finish(self) -> Option<Contents> {
        self.whole.has_start.then_some(self.whole)
    }
}
