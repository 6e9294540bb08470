//! Finds a module's allocator functions, and puts the sites on them.

use std::str::FromStr;

use abi::entry_points::EntryPoint;
use abi::heap::{Action, Shape};
use binary::SymbolKind;
use engine::{ModuleFile, ModuleMap, Planner, Sink, Site};
use model::{Gap, GapKind, ReturnAddress, TargetAddress};
use patch::Analysis;
use patch::arch::FunctionPointer;
use rustc_hash::{FxHashMap, FxHashSet};
use text::{FunctionPattern, Wildcard, os_text};

use super::exits::{self, Exit};
use super::known::{Kind, Known, Tells, blocks};
use super::pymalloc;
use crate::interpreters::python::Python;

/// A pool's own pair of functions: `ALLOCATE[:N],RELEASE[:N]`, where N says which argument is the size or the block.
#[derive(Clone, Debug)]
pub struct Pool([(String, u32); 2]);

impl Pool {
    pub const MOST: usize = Shape::MOST_FAMILIES as usize - 1;
}

impl FromStr for Pool {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let function = |text: &str| {
            let numbered = text.trim().rsplit_once(':').filter(|(name, _)| !name.ends_with(':'));
            let (name, number) = numbered.unwrap_or((text.trim(), "1"));
            let number = number.parse().ok().filter(|number| (1..=6).contains(number));
            number.filter(|_| !name.is_empty()).map(|number| (name.to_owned(), number))
        };
        // A C++ name has commas of its own, between brackets.
        let is_closed = |name: &str| name.matches(['(', '<']).count() <= name.matches([')', '>']).count();
        let comma = text.match_indices(',').map(|(at, _)| at).find(|&at| is_closed(&text[..at]));
        let pair = comma.and_then(|at| Some([function(&text[..at])?, function(&text[at + 1..])?]));
        pair.map(Self).ok_or_else(|| {
            "name two functions, each perhaps with the argument (1 to 6) that is its size or its block, \
             as in pool_alloc:2,pool_free:2"
                .into()
        })
    }
}

/// An allocator function.
pub(super) struct Signature {
    pub name: String,
    /// All of its linked names that are known, since one function may be both `memalign` and `aligned_alloc`.
    pub symbols: Vec<String>,
    pub kind: Kind,
}

pub(super) struct Allocators {
    /// By `Shape::name`.
    pub signatures: Vec<Signature>,
    /// The places in `signatures`, by the name of a library, which is empty for all executables, and the symbols.
    numbers: FxHashMap<(String, Vec<String>), usize>,
    known: Known,
    /// Each function of a pool with its shape, and whether some module has it.
    pool_functions: Vec<(FunctionPattern, Shape, bool)>,
    /// By module id, those with a function that allocates.
    pub modules: FxHashMap<usize, String>,
    /// By module id, whether it has any known function.
    searched: FxHashMap<usize, bool>,
    logs: bool,
    scans: bool,
}

impl Allocators {
    pub fn new(pools: &[Pool], logs: bool, scans: bool) -> Self {
        let pool_functions = (1..).zip(pools).flat_map(|(family, Pool([(allocate, size), (release, block)]))| {
            [(allocate, blocks(0, *size, 0)), (release, blocks(*block, 0, 0))]
                .map(|(name, shape)| (FunctionPattern::new(name, Wildcard::new), shape.named(family, 0), false))
        });
        let (pool_functions, (signatures, numbers, modules, searched)) = (pool_functions.collect(), Default::default());
        Self { signatures, numbers, known: Known::new(), pool_functions, modules, searched, logs, scans }
    }

    pub fn missing_pool_functions(&self) -> impl Iterator<Item = &FunctionPattern> {
        self.pool_functions.iter().filter(|(.., is_found)| !is_found).map(|(name, ..)| name)
    }

    pub fn are_in(&mut self, module: &ModuleFile) -> bool {
        let searched = self.searched.get(&module.id).copied();
        let mut functions = module.symbols().filter(|symbol| symbol.kind == SymbolKind::Function);
        let are_in = searched.unwrap_or_else(|| functions.any(|symbol| self.recognise(&symbol.name).is_some()));
        *self.searched.entry(module.id).or_insert(are_in)
    }

    /// With the name to show.
    fn recognise(&mut self, symbol: &str) -> Option<(String, Kind)> {
        let is_named = |name: &FunctionPattern| {
            name.may_match(symbol) && (name.matches(symbol) || name.matches(&debuginfo::with_parameters(symbol)))
        };
        let named = self.pool_functions.iter_mut().find(|(name, ..)| is_named(name) && !symbol.contains(".cold"));
        if let Some((name, shape, is_found)) = named {
            *is_found = true;
            let arguments = shape.size().max(shape.released());
            return Some((name.to_string(), Kind::new(*shape, arguments)));
        }
        let (name, kind) = self.known.find(symbol)?;
        let only_helps_scans =
            kind.tells.is_some() && (kind.tells == Some(Tells::UsableSize) || !is_measured(kind.shape));
        (self.scans || !only_helps_scans).then(|| (name.into(), kind))
    }

    /// The module's allocator functions, by their places in the analysis. `pythons` has those of its tables, in order.
    fn find(
        &mut self,
        module: &ModuleFile,
        analysis: &Analysis<'_>,
        pythons: &[FunctionPointer],
    ) -> Vec<(usize, Shape)> {
        let mut found = Vec::new();
        for (&FunctionPointer { target: entry, .. }, (name, shape, arguments)) in
            pythons.iter().zip(pymalloc::FUNCTIONS.into_iter().cycle())
        {
            let kind = Kind { is_interpreters: true, ..Kind::new(shape, arguments) };
            found.extend(analysis.function_at(entry).map(|place| (place, name.into(), kind, name)));
        }
        for symbol in module.symbols().filter(|symbol| symbol.kind == SymbolKind::Function) {
            if let Some((name, kind)) = self.recognise(&symbol.name) {
                found.extend(analysis.function_at(symbol.address).map(|place| (place, name, kind, &*symbol.name)));
            }
        }
        found.sort_by_key(|(place, name, kind, symbol)| (*place, kind.shape.family() == 0, name.len(), *symbol));
        let is_executable = module.elf.has_interpreter || !module.elf.position_independent;
        let library = module.elf.dynamic.soname.clone().or_else(|| (!is_executable).then(|| module.elf.name()));
        let functions = found.chunk_by(|one, other| one.0 == other.0).map(|aliases| {
            let (place, name, kind, _) = aliases[0].clone();
            // A linker may have folded empty functions into one, whose calls then say nothing.
            let is_clear = aliases.iter().all(|alias| is_measured(alias.2.shape) || alias.2.tells == kind.tells);
            let kind = Kind { tells: kind.tells.filter(|_| is_clear), ..kind };
            let mut symbols: Vec<_> = aliases.iter().map(|alias| alias.3.to_owned()).collect();
            symbols.dedup();
            let number = self.number(library.clone().unwrap_or_default(), Signature { name, symbols, kind });
            (place, kind.shape.named(0, number))
        });
        functions.collect()
    }

    /// A function that jumps to its namesake in another module must be told from a second call of itself. Past half
    /// of the numbers namesakes share one, and such a jump is reported as a call that was not seen to return.
    fn number(&mut self, library: String, signature: Signature) -> usize {
        let signatures = &mut self.signatures;
        *self.numbers.entry((library, signature.symbols.clone())).or_insert_with(|| {
            let is_crowded = signatures.len() >= Shape::MOST_NAMES / 2;
            signatures.iter().position(|other| is_crowded && other.name == signature.name).unwrap_or_else(|| {
                signatures.push(signature);
                signatures.len() - 1
            })
        })
    }

    pub fn place_sites(
        &mut self,
        module: &ModuleFile,
        python: Option<&Python>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        out: &mut dyn Sink,
    ) {
        // What glibc's loader takes before there is a heap is no part of one.
        if module.elf.is_glibc_loader() || !(self.are_in(module) || python.is_some()) {
            return;
        }
        let pythons = python.and_then(|python| pymalloc::tables(module, python)).map_or(Vec::new(), |it| it.concat());
        let gap = |kind, reason: &str| {
            let reason = format!("{reason} in {}.\n  Set PYTHONMALLOC=malloc to see all objects.", module.elf.name());
            Gap::new(kind, reason).in_module(os_text(&module.elf.path))
        };
        if python.is_some() && pythons.is_empty() {
            out.gap(gap(GapKind::Detail, "Python's own allocator was not found"));
        }
        let found = self.find(module, analysis, &pythons);
        if found.is_empty() {
            return;
        }
        let entry = |&(place, shape): &(usize, Shape)| {
            let entry_point = match (shape.action(), shape.released(), shape.size(), shape.count(), shape.arena()) {
                (Action::Blocks, 0, 1, 0, 0) if !self.logs => EntryPoint::Malloc,
                (Action::Blocks, 1, 0, 0, 0) if !self.logs => EntryPoint::Free,
                (Action::Blocks, 0, 2, 0, 0) if !self.logs => EntryPoint::MallocInContext,
                (Action::Blocks, 2, 0, 0, 0) if !self.logs => EntryPoint::FreeInContext,
                _ => EntryPoint::AllocatorEnter,
            };
            let address = analysis.functions[place].entry;
            Site::at_entry(address, entry_point, shape.0)
        };
        let mut sites: Vec<_> = found.iter().map(entry).collect();
        let exits_of = |is_wanted: fn(Shape) -> bool| {
            let wanted = found.iter().filter(|(_, shape)| is_wanted(*shape));
            exits::find(module, analysis, wanted.map(|&(place, _)| place).collect())
        };
        // Only what allocates has a result that a hook could hide.
        let hooks: FxHashSet<_> = exits_of(Shape::allocates).into_iter().map(|(address, _)| address).collect();
        let mut exits = exits_of(is_measured);
        if exits_of(|shape| shape.action() == Action::ControlByMib).iter().any(|&(_, exit)| exit == Exit::Hook) {
            let known: FxHashSet<_> = exits.iter().map(|&(address, _)| address).collect();
            let more = exits::find(module, analysis, exits::control_handlers(&module.elf, analysis));
            exits.extend(more.into_iter().filter(|(address, _)| !known.contains(address)));
        }
        for (address, exit) in exits {
            let (entry_point, argument) = match exit {
                Exit::Return => (EntryPoint::AllocatorLeave, 0),
                Exit::Argument => (EntryPoint::AllocatorLeave, 1),
                Exit::Hook if hooks.contains(&address) => {
                    (EntryPoint::AllocatorEnter, Shape::new(Action::Jump, 0, 0, 0).0)
                }
                Exit::Hook => continue,
            };
            sites.push(Site::always(address, entry_point, argument));
        }
        let (guards, unguarded) = if pythons.is_empty() { (Vec::new(), 0) } else { pymalloc::guards(module, &pythons) };
        // An exit that takes no site shows when it is used, as a call that was not seen to return.
        let outcomes = planner.place_making_unequal(&sites, &guards);
        if unguarded > pymalloc::OWN_COMPARISONS || outcomes[sites.len()..].iter().any(Result::is_err) {
            out.gap(gap(GapKind::Function, "Some inlined copies of Python's own allocator cannot be seen"));
        }
        let is_sited =
            |place: &usize| found.iter().zip(outcomes).any(|(one, outcome)| one.0 == *place && outcome.is_ok());
        for (&(place, shape), outcome) in found.iter().zip(outcomes) {
            let function = &analysis.functions[place];
            let only_passes_on = function.returns.is_empty()
                && !function.continues_anywhere
                && function.continues_in.iter().all(is_sited);
            match outcome {
                Ok(()) if shape.allocates() => _ = self.modules.insert(module.id, os_text(&module.elf.path)),
                Err(skip) if is_measured(shape) && !only_passes_on => {
                    let (name, path) = (&self.signatures[shape.name()].name, os_text(&module.elf.path));
                    let reason = format!("Calls of {name} in {path} are seen only through what it calls: {skip}.");
                    out.gap(Gap::new(GapKind::Function, reason).in_module(path).in_function(name));
                }
                _ => {}
            }
        }
    }
}

/// The others only help to follow calls and to scan.
fn is_measured(shape: Shape) -> bool {
    !matches!(shape.action(), Action::Throw | Action::Exit)
}

/// As a thread ends, glibc passes the blocks in its cache to `free` once more. Without symbols, that is taken to be
/// any call from a nameless function of the library.
pub(super) fn empties_thread_cache(modules: &ModuleMap, return_address: ReturnAddress<TargetAddress>) -> bool {
    modules.locate_code(return_address.into()).is_some_and(|(module, address)| {
        match module.function_holding(address.for_lookup()).and_then(|function| function.symbol.as_deref()) {
            Some(name) => name.contains("arena_thread_freeres") || name.contains("tcache_thread_"),
            None => module.elf.dynamic.soname.as_deref() == Some("libc.so.6"),
        }
    })
}
