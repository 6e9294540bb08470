//! The allocator functions that are known by name, and the sites on them.

use std::str::FromStr;
use std::sync::Arc;

use binary::{Elf, ModuleAddress, Relocation, SymbolKind};
use object::LittleEndian;
use object::elf::Rela64;
use patch::{Analysis, Callee, Function, Site, Trigger};
use runtime::heap::{Action, Shape};
use rustc_hash::{FxHashMap, FxHashSet};

use super::stacks::locate;
use crate::engine::{ModuleFile, Planner};
use crate::session::Log;

const fn blocks(released: u32, size: u32, count: u32) -> Shape {
    Shape::new(Action::Blocks, released, size, count)
}

const fn only(action: Action) -> Shape {
    Shape::new(action, 0, 0, 0)
}

const MALLOC: Shape = blocks(0, 1, 0);
const FREE: Shape = blocks(1, 0, 0);

/// Each shape with how many arguments `--log` shows, and its names. A name stands for itself with any of `PREFIXES`.
const KNOWN: [(Shape, usize, &str); 22] = [
    (MALLOC, 1, "malloc valloc pvalloc mi_zalloc mi_malloc_small mi_zalloc_small mi_new mi_new_nothrow"),
    (MALLOC, 2, "mallocx mi_malloc_aligned mi_zalloc_aligned mi_new_aligned __rust_alloc __rust_alloc_zeroed"),
    (MALLOC, 1, "tc_new tc_newarray tc_new_nothrow tc_newarray_nothrow tc_malloc_skip_new_handler"),
    (FREE, 1, "free cfree tc_delete tc_deletearray"),
    (FREE, 2, "free_sized dallocx mi_free_size mi_free_aligned tc_delete_sized"),
    (FREE, 3, "free_aligned_sized sdallocx mi_free_size_aligned __rust_dealloc"),
    (blocks(0, 2, 1), 2, "calloc mi_mallocn mi_new_n mi_calloc_aligned"),
    (blocks(0, 2, 0), 2, "aligned_alloc memalign mi_heap_malloc mi_heap_zalloc mi_heap_malloc_aligned"),
    (blocks(0, 3, 2), 3, "mi_heap_calloc mi_heap_mallocn"),
    (blocks(1, 2, 0), 2, "realloc mi_rezalloc mi_new_realloc"),
    (blocks(1, 2, 0), 3, "rallocx mi_realloc_aligned mi_rezalloc_aligned"),
    (blocks(1, 3, 2), 3, "reallocarray mi_reallocn mi_recalloc"),
    (blocks(2, 3, 0), 3, "mi_heap_realloc"),
    (blocks(1, 4, 0), 4, "__rust_realloc"),
    (Shape::new(Action::Stores, 0, 3, 0), 3, "posix_memalign"),
    (only(Action::Map), 4, "mmap mmap64 __mmap"),
    (only(Action::Unmap), 2, "munmap __munmap"),
    (only(Action::Remap), 4, "mremap __mremap"),
    (only(Action::SystemCall), 4, "syscall"),
    (only(Action::Throw), 0, "__cxa_allocate_exception"),
    (only(Action::Throw), 0, "_Unwind_RaiseException"),
    (only(Action::Exit), 0, "exit"),
];
const PREFIXES: [&str; 5] = ["__libc_", "je_", "_rjem_", "mi_", "tc_"];

/// The global operators, by the start of their linked names, and the parameters that may follow. Others place objects.
const OPERATORS: [(&str, &str, Shape); 4] = [
    ("_Znwm", "operator new", MALLOC),
    ("_Znam", "operator new[]", MALLOC),
    ("_ZdlPv", "operator delete", FREE),
    ("_ZdaPv", "operator delete[]", FREE),
];
const OPERATOR_PARAMETERS: [&str; 4] = ["m", "St11align_val_t", "RKSt9nothrow_t", "12__hot_cold_t"];

/// An allocator may end by a jump to one of these, whose result is its first argument.
const RETURN_THEIR_ARGUMENT: [&str; 3] = ["memset", "memcpy", "memmove"];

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
        let pair = text.split_once(',').and_then(|(first, second)| Some([function(first)?, function(second)?]));
        pair.map(Self).ok_or_else(|| {
            "name two functions, each perhaps with the argument (1 to 6) that is its size or its block, \
             as in pool_alloc:2,pool_free:2"
                .into()
        })
    }
}

/// An allocator function as `--log` shows it.
pub(super) struct Signature {
    pub name: String,
    pub arguments: usize,
}

pub(super) struct Allocators {
    /// By `Shape::name`.
    pub signatures: Vec<Signature>,
    known: FxHashMap<&'static str, (Shape, usize)>,
    /// Each function of a pool with its shape, and whether some module has it.
    pool_functions: Vec<(String, Shape, bool)>,
    /// By module id, those with a function that allocates.
    pub modules: FxHashMap<usize, String>,
    logs: bool,
}

impl Allocators {
    pub fn new(pools: &[Pool], logs: bool) -> Self {
        let known =
            KNOWN.iter().flat_map(|&(shape, shown, names)| names.split(' ').map(move |name| (name, (shape, shown))));
        let pool_functions = (1..).zip(pools).flat_map(|(family, Pool([(allocate, size), (release, block)]))| {
            [(allocate, blocks(0, *size, 0)), (release, blocks(*block, 0, 0))]
                .map(|(name, shape)| (name.clone(), shape.named(family, 0), false))
        });
        let pool_functions = pool_functions.collect();
        Self { signatures: Vec::new(), known: known.collect(), pool_functions, modules: FxHashMap::default(), logs }
    }

    pub fn missing_pool_functions(&self) -> impl Iterator<Item = &str> {
        self.pool_functions.iter().filter(|(.., is_found)| !is_found).map(|(name, ..)| name.as_str())
    }

    pub fn are_in(&mut self, module: &ModuleFile) -> bool {
        module.symbols().any(|symbol| symbol.kind == SymbolKind::Function && self.recognise(&symbol.name).is_some())
    }

    /// The name to show, the shape and the number of arguments.
    fn recognise(&mut self, symbol: &str) -> Option<(String, Shape, usize)> {
        if !self.pool_functions.is_empty() && !symbol.contains(".cold") {
            let demangled = binary::demangle(symbol);
            let mut named = self.pool_functions.iter_mut().filter(|(name, ..)| *name == symbol || *name == demangled);
            if let Some((name, shape, is_found)) = named.next() {
                *is_found = true;
                return Some((name.clone(), *shape, shape.size().max(shape.released())));
            }
        }
        for (start, name, shape) in OPERATORS {
            if let Some(rest) = symbol.strip_prefix(start) {
                let rest =
                    OPERATOR_PARAMETERS.iter().fold(rest, |rest, known| rest.strip_prefix(known).unwrap_or(rest));
                return rest.is_empty().then(|| (name.into(), shape, 1));
            }
        }
        // rustc mangles the names of its allocator's entry points into a crate of its own.
        let in_rustc = symbol.starts_with("_RNvC").then(|| symbol.rfind("__rust_")).flatten();
        let name = &symbol[in_rustc.filter(|_| symbol.contains("___rustc")).unwrap_or(0)..];
        let unprefixed = || PREFIXES.iter().find_map(|prefix| self.known.get(name.strip_prefix(prefix)?));
        let &(shape, arguments) =
            self.known.get(name).or_else(|| unprefixed().filter(|(shape, _)| is_for_blocks(*shape)))?;
        Some((name.into(), shape, arguments))
    }

    /// The module's allocator functions, by their places in the analysis.
    fn find(&mut self, module: &ModuleFile, analysis: &Analysis<'_>) -> Vec<(usize, Shape)> {
        let mut found = Vec::new();
        for symbol in module.symbols().filter(|symbol| symbol.kind == SymbolKind::Function) {
            if let Some(known) = self.recognise(&symbol.name) {
                found.extend(analysis.function_at(symbol.address).map(|place| (place, known)));
            }
        }
        found.sort_by_key(|(place, (name, shape, _))| (*place, shape.family() == 0, name.len()));
        found.dedup_by_key(|(place, _)| *place);
        let mut number = |name: String, arguments| {
            // A function that jumps to its namesake in another module must be told from a second call of itself.
            self.signatures.push(Signature { name, arguments });
            self.signatures.len() - 1
        };
        found.into_iter().map(|(place, (name, shape, shown))| (place, shape.named(0, number(name, shown)))).collect()
    }

    pub fn place_sites(
        &mut self,
        module: &ModuleFile,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        log: &mut Log,
    ) {
        // What the loader takes before there is a heap is no part of one.
        if module.elf.dynamic.soname.as_deref().is_some_and(|name| name.starts_with("ld-linux")) {
            return;
        }
        let found = self.find(module, analysis);
        if found.is_empty() {
            return;
        }
        let entry = |&(place, shape): &(usize, Shape)| {
            let label = match (shape.action(), shape.released(), shape.size(), shape.count()) {
                (Action::Blocks, 0, 1, 0) if !self.logs => "heap_malloc",
                (Action::Blocks, 1, 0, 0) if !self.logs => "heap_free",
                _ => "heap_enter",
            };
            let address = analysis.functions[place].entry;
            Site { address, trigger: Trigger::Entry, routine: planner.routine(label), argument: shape.0 }
        };
        let mut sites: Vec<_> = found.iter().map(entry).collect();
        let returning = found.iter().filter(|(_, shape)| !matches!(shape.action(), Action::Throw | Action::Exit));
        let routine = planner.routine("heap_leave");
        let exits = exits(module, analysis, returning.map(|&(place, _)| place).collect());
        sites.extend(exits.into_iter().map(|(address, argument)| Site {
            address,
            trigger: Trigger::Always,
            routine,
            argument,
        }));
        for (&(_, shape), outcome) in found.iter().zip(planner.place(&sites)) {
            match outcome {
                Ok(()) if shape.size() != 0 => {
                    _ = self.modules.insert(module.id, crate::processes::text(&module.elf.path))
                }
                Err(skip) if !matches!(shape.action(), Action::Throw | Action::Exit) => {
                    let (name, module) = (&self.signatures[shape.name()].name, module.elf.name());
                    log.notice(format!("Calls of {name} in {module} are seen only through what it calls: {skip}."));
                }
                _ => {}
            }
        }
    }
}

/// As a thread ends, glibc passes the blocks in its cache to `free` once more. Without symbols, that is taken to be
/// any call from a nameless function of the library.
pub(super) fn empties_thread_cache(modules: &[(Arc<ModuleFile>, u64)], return_address: u64) -> bool {
    locate(modules, return_address).is_some_and(|(module, address)| {
        match module.function_holding(address).and_then(|function| function.symbol.as_deref()) {
            Some(name) => name.contains("arena_thread_freeres") || name.contains("tcache_thread_"),
            None => module.elf.dynamic.soname.as_deref() == Some("libc.so.6"),
        }
    })
}

fn is_for_blocks(shape: Shape) -> bool {
    matches!(shape.action(), Action::Blocks | Action::Stores)
}

/// Where the functions end, through any tail jumps within the module. Each comes with the argument for its site.
fn exits(module: &ModuleFile, analysis: &Analysis<'_>, mut pending: Vec<usize>) -> Vec<(ModuleAddress, u32)> {
    let (mut reached, mut exits) = (FxHashSet::default(), Vec::new());
    while let Some(place) = pending.pop() {
        if !reached.insert(place) {
            continue;
        }
        let function: &Function = &analysis.functions[place];
        exits.extend(function.returns.iter().map(|&address| (address, 0)));
        pending.extend(&function.continues_in);
        for (address, callee) in analysis.calls(function).filter(|(address, _)| function.tail_jumps.contains(address)) {
            let Callee::Slot(slot) = callee else { continue };
            let (import, target) = bound_to(module, slot);
            let mut names = module
                .symbols()
                .filter(|symbol| Some(symbol.address) == target)
                .map(|symbol| &*symbol.name)
                .chain(import);
            let is_unconditional = matches!(module.elf.bytes_from(address), Some([0xe9 | 0xeb | 0xff, ..]));
            if is_unconditional && names.any(|name| RETURN_THEIR_ARGUMENT.contains(&name)) {
                exits.push((address, 1));
            } else {
                pending.extend(target.and_then(|target| analysis.function_at(target)));
            }
        }
    }
    exits
}

/// The name that a slot is bound to, and where the module itself has that function or its resolver.
fn bound_to(module: &ModuleFile, slot: ModuleAddress) -> (Option<&str>, Option<ModuleAddress>) {
    match module.elf.dynamic.relocations.iter().find(|relocation| relocation.slot == slot) {
        Some(Relocation { symbol: Some(name), .. }) => (Some(name), module.symbol(name).map(|symbol| symbol.address)),
        Some(relocation) => (None, Some(ModuleAddress(relocation.addend as u64))),
        None => (None, static_resolver(&module.elf, slot)),
    }
}

/// A static program has no dynamic section, and applies its own relocations.
fn static_resolver(elf: &Elf, slot: ModuleAddress) -> Option<ModuleAddress> {
    let range = &elf.section(".rela.plt").or(elf.section(".rela.iplt"))?.range;
    let bytes = elf.bytes_from(range.start)?.get(..(range.end - range.start) as usize)?;
    let entries: &[Rela64<LittleEndian>] = object::slice_from_all_bytes(bytes).ok()?;
    let entry = entries.iter().find(|entry| entry.r_offset.get(LittleEndian) == slot.0)?;
    Some(ModuleAddress(entry.r_addend.get(LittleEndian) as u64))
}
