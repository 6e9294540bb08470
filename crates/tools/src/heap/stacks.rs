//! The distinct stacks of the whole tree, as a tree of places, and the names of those places.

use std::sync::{Arc, mpsc};

use engine::{ModuleFile, ModuleMap};
use model::{ModuleAddress, Place, ReturnAddress, TargetAddress};
use recording::{Stack, StackTable};
use rustc_hash::FxHashMap;
use text::os_text;

use super::Suppressions;

pub(super) type StackId = u32;
pub(super) const EMPTY: StackId = 0;
/// The place that stands for callers that could not be found.
pub(super) const UNKNOWN_PLACE: u32 = 0;

pub(super) struct Stacks {
    /// Each comes after its caller's.
    pub list: StackTable,
    place_ids: FxHashMap<(usize, ModuleAddress), u32>,
    /// By place: the id of its module.
    pub module_ids: Vec<Option<usize>>,
    places: Vec<Place>,
    /// By place: a suppression names its function or its source file.
    covered: Vec<bool>,
    /// Reading DWARF takes a while, so a thread of its own names each place while the program runs on.
    questions: mpsc::Sender<(Arc<ModuleFile>, ModuleAddress)>,
    answers: mpsc::Receiver<(Place, bool)>,
}

impl Stacks {
    pub fn new(suppressions: Suppressions) -> Self {
        let ((questions, asked), (answer, answers)) = (mpsc::channel::<(Arc<ModuleFile>, _)>(), mpsc::channel());
        std::thread::spawn(move || {
            for (module, address) in asked {
                // Nobody listens once the run has ended.
                _ = answer.send(describe(&module, ReturnAddress(address), &suppressions));
            }
        });
        let ((list, place_ids), places) = (Default::default(), vec![Place::default()]);
        Self { list, place_ids, module_ids: vec![None], places, covered: vec![false], questions, answers }
    }

    /// The place that a return address stands for.
    pub fn place_at(&mut self, modules: &ModuleMap, address: ReturnAddress<TargetAddress>) -> Option<u32> {
        let (module, address) = modules.locate_code(address.into()).map(|(module, at)| (module, at.shown()))?;
        let next = self.place_ids.len() as u32 + 1;
        Some(*self.place_ids.entry((module.id, address)).or_insert_with(|| {
            self.module_ids.push(Some(module.id));
            // If the other thread has failed, the place gets no name, and stacks show as cut short there.
            _ = self.questions.send((module.clone(), address));
            next
        }))
    }

    pub fn extend(&mut self, caller: StackId, place: u32) -> StackId {
        self.list.extend(caller, place)
    }

    /// Waits until every place has its names.
    pub fn places(&mut self) -> &[Place] {
        while self.places.len() <= self.place_ids.len() {
            let (place, is_covered) = self.answers.recv().unwrap_or_default();
            self.places.push(place);
            self.covered.push(is_covered);
        }
        &self.places
    }

    pub fn is_covered(&mut self, place: u32) -> bool {
        self.places();
        self.covered[place as usize]
    }

    /// The place of a stack's innermost call, and the stack of the function that makes it.
    pub fn split(&self, stack: StackId) -> Option<(u32, StackId)> {
        let Stack(caller, place) = self.list[stack as usize];
        (stack != EMPTY).then_some((place, caller))
    }
}

/// Also says whether a suppression covers the place.
fn describe(module: &ModuleFile, address: ReturnAddress<ModuleAddress>, suppressions: &Suppressions) -> (Place, bool) {
    let frames = module.debug.frames(address.into());
    let is_covered = frames.iter().any(|frame| {
        frame.linked_name.as_ref().is_some_and(|name| suppressions.cover_function(name))
            || frame.file.as_ref().is_some_and(|file| suppressions.cover(file))
    });
    let frames =
        frames.into_iter().filter_map(|it| it.recorded(|| Some(module.name_of_unnamed(address.within_call()))));
    (Place { module: Some(os_text(&module.elf.path)), address: address.0.0, frames: frames.collect() }, is_covered)
}
