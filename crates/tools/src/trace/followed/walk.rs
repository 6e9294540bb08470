//! Goes from the functions that a filter names to all that they call or jump to, through all of a program's files.

use std::collections::BinaryHeap;
use std::sync::Arc;

use binary::{Elf, SymbolKind};
use engine::{ModuleFile, is_large};
use model::ModuleAddress;
use patch::{Callee, Code, Transfers, side_by_side};
use recording::filter::{Filter, Role};
use rustc_hash::{FxHashMap, FxHashSet};
use text::FunctionName;

use super::Depths;
use crate::trace::hooks;
use crate::trace::values::libc::{self, Effect};
use crate::traced_modules::TracedModules;

/// What the C library may call of a program's own, on behalf of a function that is `Effect::Busy`.
const ALLOCATORS: [&str; 5] = ["malloc", "calloc", "realloc", "memalign", "free"];
/// With it, printing may call anything.
const OWN_STREAMS: &str = "fopencookie";
/// With it, a call by name may lead anywhere.
const REBINDER: &str = "gotcha_wrap";

pub(super) struct Walk<'a> {
    files: &'a [Arc<ModuleFile>],
    filter: &'a Filter,
    is_traced: Vec<bool>,
    /// By file, made as the walk gets there: its code, and the names in its slots.
    opened: FxHashMap<usize, (Code<'a>, FxHashMap<ModuleAddress, &'a str>)>,
    exports: FxHashMap<&'a str, Vec<(usize, &'a binary::Symbol)>>,
    stops: FxHashSet<(usize, ModuleAddress)>,
    /// The most depth comes first, so each function is looked at once.
    pending: BinaryHeap<(u32, usize, ModuleAddress)>,
    imports: FxHashSet<String>,
}

impl<'a> Walk<'a> {
    pub fn new(files: &'a [Arc<ModuleFile>], filter: &'a Filter, traced: &TracedModules) -> Self {
        let is_traced = files.iter().map(|file| traced.has(&file.elf)).collect();
        let (opened, exports, stops, pending, imports) = Default::default();
        Self { files, filter, is_traced, opened, exports, stops, pending, imports }
    }

    /// `None` if anything may run.
    pub fn run(mut self) -> Option<(Vec<Depths>, FxHashSet<String>)> {
        self.find_roots().filter(|()| !self.files.iter().any(|file| file.elf.may_import(REBINDER)))?;
        let mut depths = vec![Depths::default(); self.files.len()];
        while let Some((depth_left, place, entry)) = self.pending.pop() {
            if depths[place].contains_key(&entry) {
                continue;
            }
            depths[place].insert(entry, depth_left);
            let below = match self.stops.contains(&(place, entry)) {
                true => 0,
                false => depth_left.saturating_sub(self.is_traced[place].into()),
            };
            let transfers = Transfers::of(&self.open(place)?.0, entry)?;
            if transfers.jumps_unseen || (transfers.calls_unseen && below > 0) {
                log::debug!("{} may lead anywhere", self.files[place].function_name(entry));
                return None;
            }
            for callee in transfers.calls.into_iter().filter(|_| below > 0) {
                self.add(place, callee, below)?;
            }
            for callee in transfers.jumps {
                self.add(place, callee, if self.enters_function(place, callee) { below } else { depth_left })?;
            }
        }
        // An exception or a `longjmp` from below the depth can end a traced call too.
        for (file, depths) in self.files.iter().zip(&mut depths).filter(|(file, _)| is_large(&file.elf)) {
            patch::stack_switch_suspects(&file.elf)
                .into_iter()
                .for_each(|address| _ = depths.entry(address).or_default());
        }
        Some((depths, self.imports))
    }

    /// `None` if a pattern may be meant for a file that comes later.
    fn find_roots(&mut self) -> Option<()> {
        let only = &self.filter.only;
        // A function that is left out for its source takes no level.
        let depth = self.filter.depth.filter(|_| !self.filter.needs_sources()).unwrap_or(u32::MAX);
        let mut is_matched = vec![false; only.len()];
        let traced: Vec<_> = self.files.iter().enumerate().filter(|&(place, _)| self.is_traced[place]).collect();
        for (&(place, file), entries) in
            traced.iter().zip(side_by_side(&traced, |(_, file)| candidates(file, self.filter)))
        {
            for entry in entries? {
                let symbol = file.symbol_at(entry).filter(|_| self.filter.needs_parameters());
                let (shown, parameters) = (file.function_name(entry), symbol.map(|it| file.debug.parameters(it)));
                let name = FunctionName::new(&shown, parameters.as_deref().unwrap_or_default());
                only.iter().zip(&mut is_matched).for_each(|(it, is_matched)| *is_matched |= it.matches_function(name));
                let Role { starts, stops, .. } = self.filter.role(name, None);
                self.stops.extend(stops.then_some((place, entry)));
                self.pending.extend((starts || stops).then_some((depth, place, entry)));
            }
        }
        is_matched.iter().all(|&is_matched| is_matched).then_some(())
    }

    fn open(&mut self, place: usize) -> Option<&(Code<'a>, FxHashMap<ModuleAddress, &'a str>)> {
        let file = &self.files[place];
        let functions = file.find_functions().ok()?;
        Some(self.opened.entry(place).or_insert_with(|| (Code::of(&file.elf, functions), names_in_slots(&file.elf))))
    }

    /// A jump into a part, or into the middle of a function, takes no level.
    fn enters_function(&self, place: usize, callee: Callee) -> bool {
        let Callee::Direct(address) = callee else { return true };
        self.files[place].function_holding(address).is_none_or(|it| it.range.start == address && !it.is_part)
    }

    fn add(&mut self, place: usize, callee: Callee, depth_left: u32) -> Option<()> {
        match callee {
            Callee::Direct(address) => self.add_at(place, address, depth_left),
            Callee::Slot(slot) => {
                let name = *self.open(place)?.1.get(&slot)?;
                self.add_named(name, depth_left)
            }
        }
    }

    fn add_at(&mut self, place: usize, address: ModuleAddress, depth_left: u32) -> Option<()> {
        self.pending.push((depth_left, place, self.files[place].function_holding(address)?.range.start));
        Some(())
    }

    /// Any of the files that define the name may be the one that the loader has chosen.
    fn add_named(&mut self, name: &'a str, depth_left: u32) -> Option<()> {
        self.imports.insert(name.into());
        let effect = if ALLOCATORS.contains(&name) { Some(Effect::None) } else { libc::known_effect(name) };
        // Below the depth only jumps matter, and those of a function that calls back can be followed.
        let effect = effect.filter(|&effect| depth_left > 0 || effect != Effect::CallsBack);
        let definitions = self.definitions(name);
        if effect == Some(Effect::CallsBack) {
            return None;
        } else if effect == Some(Effect::Busy) {
            let has_own_streams = self.imports.insert(OWN_STREAMS.into())
                && self.files.iter().any(|file| file.elf.may_import(OWN_STREAMS) && file.symbol(OWN_STREAMS).is_none());
            ALLOCATORS.iter().try_for_each(|name| self.add_named(name, depth_left)).filter(|()| !has_own_streams)?;
        }
        for &(place, symbol) in &definitions {
            // The returns of a small library all have sites, and the C library's effects are known.
            if self.is_traced[place] || is_large(&self.files[place].elf) || effect.is_none() {
                self.add_at(place, symbol.address, depth_left).filter(|()| symbol.kind != SymbolKind::Resolver)?;
            }
        }
        (!definitions.is_empty()).then_some(())
    }

    fn definitions(&mut self, name: &str) -> Vec<(usize, &'a binary::Symbol)> {
        if self.exports.is_empty() {
            for (place, file) in self.files.iter().enumerate() {
                for symbol in file.elf.symbols.iter().filter(|symbol| symbol.exported) {
                    self.exports.entry(&symbol.name).or_default().push((place, symbol));
                }
            }
        }
        self.exports.get(name).cloned().unwrap_or_default()
    }
}

/// The entries of the functions that a pattern may match. `None` if hooks may tell of others.
fn candidates(file: &ModuleFile, filter: &Filter) -> Option<Vec<ModuleAddress>> {
    let may_match = |name: &str| filter.only.iter().chain(&filter.not).any(|pattern| pattern.may_match(name));
    let may_match_unnamed = filter.only.iter().chain(&filter.not).any(|it| it.may_match_unnamed(&file.elf.name()));
    let mut entries: Vec<_> = file.symbols().filter(|it| may_match(&it.name)).map(|it| it.address).collect();
    if may_match_unnamed || !entries.is_empty() {
        entries.sort_unstable();
        let functions = file.find_functions().ok()?.list.iter().filter(|function| !function.is_part);
        let is_candidate = |function: &&binary::Function| match function.symbol {
            Some(_) => entries.binary_search(&function.range.start).is_ok(),
            None => may_match_unnamed,
        };
        entries = functions.filter(is_candidate).map(|function| function.range.start).collect();
    }
    (!hooks::may_be_called_in(file)).then_some(entries)
}

fn names_in_slots(elf: &Elf) -> FxHashMap<ModuleAddress, &str> {
    let bindings = elf.relocations().iter().filter(|relocation| relocation.is_binding());
    bindings.filter_map(|relocation| Some((relocation.slot, relocation.symbol.as_deref()?))).collect()
}
