//! The places, stacks and weights of a recording, as they were written.

use model::{Frame, Place};
use recording::{Error, Stack};
use rustc_hash::FxHashMap;
use text::{are_same_parameters, split_parameters, with_parameters};

pub struct Stacks {
    pub places: Vec<Place>,
    /// The first is the empty stack.
    pub list: Vec<Stack>,
    /// By stack. Most stacks are only the callers of others, and have none.
    weights: Vec<Box<[u64]>>,
}

/// One frame of a place.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub module: Option<&'a str>,
    /// `None` for the callers that could not be found.
    pub frame: Option<&'a Frame>,
    pub is_inlined: bool,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { places: Vec::new(), list: vec![Stack::default()], weights: Vec::new() }
    }
}

impl Stacks {
    pub(super) fn check(&self, stack: Option<u32>, place: Option<u32>) -> Result<(), Error> {
        let is_known = |number: Option<u32>, count| number.is_none_or(|number| (number as usize) < count);
        let is_sound = is_known(stack, self.list.len()) && is_known(place, self.places.len());
        is_sound.then_some(()).ok_or_else(|| Error::Malformed("it names an unknown stack or place".into()))
    }

    pub(super) fn add(&mut self, stacks: Vec<Stack>) -> Result<(), Error> {
        for stack @ Stack(caller, place) in stacks {
            self.check(Some(caller), Some(place))?;
            self.list.push(stack);
        }
        Ok(())
    }

    /// Frames count as one function if they have one name. A module's symbols do not tell of the overloads that are
    /// inlined or in other modules, so those get their parameter lists here.
    pub(super) fn tell_overloads_apart(&mut self) {
        let mut frames: Vec<_> = self.places.iter_mut().flat_map(|place| &mut place.frames).collect();
        frames.retain(|frame| !frame.parameters.is_empty());
        let mut by_name = FxHashMap::<String, Vec<&mut Frame>>::default();
        frames
            .into_iter()
            .for_each(|frame| by_name.entry(split_parameters(&frame.name).0.into()).or_default().push(frame));
        for (bare, mut frames) in by_name {
            // Of two spellings of a list, that which a name has already counts.
            frames.sort_by_key(|frame| frame.name == bare);
            let (mut names, mut places) = (Vec::<(String, String)>::new(), FxHashMap::default());
            for Frame { name, parameters, .. } in frames.iter().map(|frame| &**frame) {
                places.entry(parameters.clone()).or_insert_with(|| {
                    names.iter().position(|(list, _)| are_same_parameters(list, parameters)).unwrap_or_else(|| {
                        names.push((parameters.clone(), with_parameters(name, parameters)));
                        names.len() - 1
                    })
                });
            }
            if names.len() > 1 || frames[0].name != bare {
                frames.iter_mut().for_each(|frame| frame.name.clone_from(&names[places[&frame.parameters]].1));
            }
        }
    }

    pub(super) fn weigh(&mut self, rows: Vec<(u32, Vec<u64>)>, width: usize) -> Result<(), Error> {
        for (stack, weights) in rows {
            self.check(Some(stack), None)?;
            if weights.len() != width {
                return Err(Error::Malformed(format!("a stack has {} weights, and not {width}", weights.len())));
            }
            self.weights.resize(self.list.len(), Box::default());
            self.weights[stack as usize] = weights.into();
        }
        Ok(())
    }

    pub(super) fn add_weights(&mut self, stack: u32, weights: &[u64], width: usize) -> Result<(), Error> {
        self.check(Some(stack), None).map(|()| self.add_to(stack, weights, width))
    }

    pub(super) fn add_to(&mut self, stack: u32, weights: &[u64], width: usize) {
        let sums = self.weights_mut(stack, width).iter_mut();
        sums.zip(weights).for_each(|(sum, weight)| *sum = sum.saturating_add(*weight));
    }

    pub(super) fn weights_mut(&mut self, stack: u32, width: usize) -> &mut [u64] {
        self.weights.resize(self.list.len(), Box::default());
        let weights = &mut self.weights[stack as usize];
        if weights.is_empty() {
            *weights = vec![0; width].into();
        }
        weights
    }

    pub(super) fn rename(&mut self, number: u32, place: Place) -> Result<(), Error> {
        self.check(None, Some(number)).map(|()| self.places[number as usize] = place)
    }

    /// Those that have any, with them.
    pub fn weighed(&self) -> impl Iterator<Item = (u32, &[u64])> {
        (0..).zip(self.weights.iter().map(|weights| &**weights)).filter(|(_, weights)| !weights.is_empty())
    }

    pub(super) fn has_weights(&self) -> bool {
        !self.weights.is_empty()
    }

    /// Empty if it has none.
    pub fn weights(&self, stack: u32) -> &[u64] {
        self.weights.get(stack as usize).map_or(&[], |weights| weights)
    }

    /// The stacks for which `figure` is not 0, the largest first.
    pub fn largest(&self, figure: impl Fn(&[u64]) -> u64) -> Vec<(u32, &[u64])> {
        let mut stacks: Vec<_> = self.weighed().filter(|(_, weights)| figure(weights) > 0).collect();
        stacks.sort_by_cached_key(|(_, weights)| std::cmp::Reverse(figure(weights)));
        stacks
    }

    /// Innermost first, and at least one.
    pub fn lines_at(&self, place: u32) -> impl DoubleEndedIterator<Item = Line<'_>> {
        let Place { module, frames, .. } = &self.places[place as usize];
        (0..frames.len().max(1)).map(move |depth| Line {
            module: module.as_deref().filter(|_| !frames.is_empty()),
            frame: frames.get(depth),
            is_inlined: depth + 1 < frames.len(),
        })
    }

    /// Innermost first.
    pub fn lines(&self, stack: u32) -> impl Iterator<Item = Line<'_>> {
        let callers = std::iter::successors(Some(stack), |&stack| Some(self.list[stack as usize].0));
        callers.take_while(|&stack| stack != 0).flat_map(|stack| self.lines_at(self.list[stack as usize].1))
    }
}

impl<'a> Line<'a> {
    /// The name that stands for the callers that could not be found.
    pub const CUT_SHORT: &'static str = "[stack cut short]";

    pub fn name(&self) -> &'a str {
        self.frame.map_or(Self::CUT_SHORT, |frame| &frame.name)
    }

    /// Its file and line.
    pub fn source(&self) -> (Option<&'a str>, Option<u32>) {
        self.frame.map_or((None, None), |frame| (frame.file.as_deref(), frame.line))
    }
}
