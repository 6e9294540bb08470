//! Says of each unreached block whether LeakSanitizer would leave it out, and counts what each pattern matches.

use engine::LoadedModule;
use model::Frame;
use recording::heap::{Lost, Suppression};
use rustc_hash::FxHashMap;
use supervise::Memory;
use text::os_text;

use super::allocators::Signature;
use super::link_map;
use super::space::{ALLOCATOR, Held, Space};
use super::stacks::{StackId, Stacks};
use super::suppressions::{Suppressions, UNKNOWN_MODULE};

/// tcmalloc loses a block of its own here, in every program.
const TCMALLOC_SET_UP: &str = "MallocExtension::";

#[derive(Clone, Copy)]
enum Cause {
    /// The loader keeps pointers, such as those to thread-local storage, where no scan finds them.
    Excused,
    Pattern(usize),
}

pub(super) struct Suppressor<'a> {
    suppressions: Suppressions,
    stacks: &'a mut Stacks,
    signatures: &'a [Signature],
    /// By the ids of the modules that are loaded: the pattern that names it.
    modules: FxHashMap<usize, Option<usize>>,
    loader: Option<usize>,
    /// By a stack and an allocator function.
    answers: FxHashMap<(StackId, u16), Option<Cause>>,
    by_place: FxHashMap<u32, Option<usize>>,
    pub list: Vec<Suppression>,
}

impl<'a> Suppressor<'a> {
    pub fn new(
        suppressions: Suppressions,
        stacks: &'a mut Stacks,
        signatures: &'a [Signature],
        space: &Space,
        memory: &Memory,
    ) -> Self {
        let names = if suppressions.is_empty() { Default::default() } else { link_map::names(space, memory) };
        let modules = space.modules.iter().map(|LoadedModule { file: module, bias, .. }| {
            let name = names.get(bias).cloned().unwrap_or_else(|| os_text(&module.elf.path));
            (module.id, suppressions.cover(&name))
        });
        let loader = space.modules.iter().find(|it| it.file.elf.is_glibc_loader()).map(|loader| loader.file.id);
        let (modules, list, (answers, by_place)) = (modules.collect(), suppressions.list(), Default::default());
        Self { suppressions, stacks, signatures, modules, loader, answers, by_place, list }
    }

    pub fn suppresses(&mut self, block: &Held) -> bool {
        let key = (block.stack, block.allocator);
        let cause = self.answers.get(&key).copied().unwrap_or_else(|| {
            let cause = self.cause(block);
            *self.answers.entry(key).or_insert(cause)
        });
        if let Some(Cause::Pattern(number)) = cause {
            self.list[number].matched += Lost { blocks: 1, bytes: block.size };
        }
        cause.is_some()
    }

    fn cause(&mut self, block: &Held) -> Option<Cause> {
        // LeakSanitizer has no frames of a script.
        let native = self.stacks.places_of(block.stack).filter(|&it| self.stacks.module_ids[it as usize].is_some());
        let places: Vec<_> = native.take(self.suppressions.depth.max(2) - 1).collect();
        let is_excused = |&place: &u32| {
            let is_tcmallocs = |frame: &Frame| frame.name.starts_with(TCMALLOC_SET_UP);
            self.stacks.module_ids[place as usize] == self.loader
                || self.stacks.places()[place as usize].frames.iter().any(is_tcmallocs)
        };
        if places.iter().take(1).any(is_excused) {
            return Some(Cause::Excused);
        } else if self.suppressions.is_empty() || block.owner == ALLOCATOR {
            return None;
        }
        let mut symbols = self.signatures.get(usize::from(block.allocator)).into_iter().flat_map(|it| &it.symbols);
        let of_allocator = symbols.find_map(|symbol| self.suppressions.cover_allocator(symbol));
        of_allocator.or_else(|| places.into_iter().find_map(|place| self.pattern_of(place))).map(Cause::Pattern)
    }

    fn pattern_of(&mut self, place: u32) -> Option<usize> {
        let suppressions = &self.suppressions;
        let Some(&of_module) = self.modules.get(&self.stacks.module_ids[place as usize]?) else {
            return suppressions.cover(UNKNOWN_MODULE);
        };
        let of_frame = |(name, file): (Option<&str>, Option<&str>)| {
            name.and_then(|name| suppressions.cover_function(name)).or_else(|| suppressions.cover(file?))
        };
        of_module
            .or_else(|| *self.by_place.entry(place).or_insert_with(|| self.stacks.frames_at(place).find_map(of_frame)))
    }
}
