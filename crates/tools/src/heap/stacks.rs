//! The distinct stacks of the whole tree, as a tree of places, and the names of those places.

use std::sync::{Arc, mpsc};

use engine::{ModuleFile, ModuleMap};
use model::{ModuleAddress, Place, ReturnAddress, TargetAddress};
use recording::{Stack, StackTable};
use rustc_hash::{FxHashMap, FxHashSet};
use text::os_text;

use crate::interpreters::ScriptFunction;

pub(super) type StackId = u32;
pub(super) const EMPTY: StackId = 0;
/// The place that stands for callers that could not be found.
pub(super) const UNKNOWN_PLACE: u32 = 0;

/// A place, and for each of its frames the name as linked, if it has one.
type Named = (Place, Vec<Option<String>>);

pub(super) struct Stacks {
    /// Each comes after its caller's.
    pub list: StackTable,
    place_ids: FxHashMap<(usize, ModuleAddress), u32>,
    /// By the id of a script's function, and a line.
    script_places: FxHashMap<(usize, Option<u32>), u32>,
    /// By place: the id of its module.
    pub module_ids: Vec<Option<usize>>,
    places: Vec<Place>,
    linked_names: Vec<Vec<Option<String>>>,
    /// The places in an interpreter's loop.
    loops: FxHashSet<u32>,
    /// What an interpreter's own functions do below a script's function counts as that function's own.
    pub folds_interpreters: bool,
    /// Reading DWARF takes a while, so a thread of its own names each place while the program runs on.
    questions: mpsc::Sender<Box<dyn FnOnce() -> Named + Send>>,
    answers: mpsc::Receiver<Named>,
}

impl Stacks {
    pub fn new(folds_interpreters: bool) -> Self {
        let (questions, asked) = mpsc::channel::<Box<dyn FnOnce() -> Named + Send>>();
        let (answer, answers) = mpsc::channel();
        // Nobody listens once the run has ended.
        std::thread::spawn(move || asked.into_iter().for_each(|name| _ = answer.send(name())));
        Self {
            list: StackTable::default(),
            place_ids: FxHashMap::default(),
            script_places: FxHashMap::default(),
            module_ids: vec![None],
            places: vec![Place::default()],
            linked_names: vec![Vec::new()],
            loops: FxHashSet::default(),
            folds_interpreters,
            questions,
            answers,
        }
    }

    fn add_place(&mut self, module: Option<usize>, name: impl FnOnce() -> Named + Send + 'static) -> u32 {
        self.module_ids.push(module);
        // If the other thread has failed, the place gets no name, and stacks show as cut short there.
        _ = self.questions.send(Box::new(name));
        self.module_ids.len() as u32 - 1
    }

    /// The place that a return address stands for.
    pub fn place_at(&mut self, modules: &ModuleMap, address: ReturnAddress<TargetAddress>) -> Option<u32> {
        let (module, address) = modules.locate_code(address.into()).map(|(module, at)| (module, at.shown()))?;
        self.place_ids.get(&(module.id, address)).copied().or_else(|| {
            let file: Arc<ModuleFile> = module.clone();
            let place = self.add_place(Some(module.id), move || describe(&file, ReturnAddress(address)));
            Some(*self.place_ids.entry((module.id, address)).or_insert(place))
        })
    }

    pub fn place_in_script(&mut self, function: &ScriptFunction, line: Option<u32>) -> u32 {
        self.script_places.get(&(function.id, line)).copied().unwrap_or_else(|| {
            let place = function.place(line);
            let place = self.add_place(None, move || (place, Vec::new()));
            *self.script_places.entry((function.id, line)).or_insert(place)
        })
    }

    pub fn mark_as_loop(&mut self, place: u32) {
        self.loops.insert(place);
    }

    pub fn is_loop(&self, place: u32) -> bool {
        self.loops.contains(&place)
    }

    pub fn extend(&mut self, caller: StackId, place: u32) -> StackId {
        self.list.extend(caller, place)
    }

    /// Waits until every place has its names.
    pub fn places(&mut self) -> &[Place] {
        while self.places.len() < self.module_ids.len() {
            let (place, names) = self.answers.recv().unwrap_or_default();
            self.places.push(place);
            self.linked_names.push(names);
        }
        &self.places
    }

    /// The first places, as far as they have their names by now.
    pub fn places_so_far(&mut self) -> &[Place] {
        for (place, names) in self.answers.try_iter() {
            self.places.push(place);
            self.linked_names.push(names);
        }
        &self.places
    }

    /// Of each frame of a place, its name as linked and its source file.
    pub fn frames_at(&mut self, place: u32) -> impl Iterator<Item = (Option<&str>, Option<&str>)> {
        self.places();
        let files = self.places[place as usize].frames.iter().map(|frame| frame.file.as_deref());
        self.linked_names[place as usize].iter().map(Option::as_deref).zip(files)
    }

    /// Innermost first.
    pub fn places_of(&self, stack: StackId) -> impl Iterator<Item = u32> {
        let stacks = std::iter::successors(Some(stack), |&stack| Some(self.list[stack as usize].0));
        stacks.take_while(|&stack| stack != EMPTY).map(|stack| {
            let Stack(_, place) = self.list[stack as usize];
            place
        })
    }
}

fn describe(module: &ModuleFile, address: ReturnAddress<ModuleAddress>) -> Named {
    let nameless = || Some(module.name_of_unnamed(address.within_call()));
    let frames = module.debug.frames(address.into()).into_iter();
    let (names, frames) = frames.filter_map(|it| Some((it.linked_name.clone(), it.recorded(nameless)?))).unzip();
    (Place { module: Some(os_text(&module.elf.path)), address: address.0.0, frames }, names)
}
