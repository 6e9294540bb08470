//! Scans a space while it can be read, and books what it has left when it ends.

use std::mem::offset_of;
use std::sync::atomic::Ordering::SeqCst;

use abi::heap::State;
use engine::{LoadedModule, ModuleMap, Sink};
use model::{Frame, Gap, GapKind};
use recording::Stack;
use recording::heap::Lost;
use rustc_hash::FxHashMap;
use supervise::arch::{RegisterSet, Registers};
use supervise::{Memory, Tracee};
use text::os_text;

use super::events::Thread;
use super::exec_call::ExecCall;
use super::roots::Roots;
use super::scan::Scan;
use super::space::{ALLOCATOR, FAMILY_SHIFT, Fate, Held, Look, Space};
use super::stacks::Stacks;
use super::suppressions::UNKNOWN_MODULE;
use super::{Accounting, field, link_map};

/// Allocators also map memory as they start, outside any call. These are their libraries, and their own functions.
const ALLOCATOR_LIBRARIES: [&str; 3] = ["libjemalloc", "libmimalloc", "libtcmalloc"];
const ALLOCATOR_INTERNALS: [&str; 8] =
    ["je_", "_rjem_", "os_pages_map", "mi_unix_mmap", "_mi_", "unix_mmap", "tcmalloc::", "MmapSysAllocator::"];

/// tcmalloc loses a block of its own here, in every program.
const TCMALLOC_SET_UP: &str = "MallocExtension::";

impl Thread {
    pub fn is_in_allocator(&self) -> bool {
        field(&self.block, offset_of!(State, calls.innermost.stack)).load(SeqCst) != 0
    }

    /// The thread stands still, and its events are applied.
    pub fn add_roots(
        &self,
        tracee: Tracee,
        registers: &Registers,
        modules: &ModuleMap,
        memory: &Memory,
        roots: &mut Roots,
    ) {
        let is_executing = registers.system_call() == Some(libc::SYS_execve);
        let exec_call = is_executing.then(|| ExecCall::of(registers, modules, memory)).flatten();
        roots.add(tracee, registers, self.exit_stack, exec_call);
        if let Some((key, block)) = self.released.filter(|_| self.is_in_allocator()) {
            let start = key % (1 << FAMILY_SHIFT);
            roots.add_resized(start..start.saturating_add(block.usable_size()), registers, memory);
        }
    }
}

impl Accounting {
    /// Gives each block of the space its fate.
    pub(super) fn look(&mut self, space: &mut Space, roots: &Roots, thread: Tracee, memory: &Memory) {
        if self.sample.is_some() || space.own_blocks().next().is_none() {
            return space.look = Look::Whole;
        } else if space.has_dropped_events {
            return space.look = Look::Failed("events were dropped, so freed blocks would seem lost".into());
        }
        disown_allocator_mappings(space, &mut self.stacks);
        let signatures = &self.allocators.signatures;
        let gives_pages: Vec<_> = signatures.iter().map(|signature| signature.name.ends_with("pvalloc")).collect();
        for block in space.blocks.values_mut() {
            block.fate = Fate::Unscanned;
            if gives_pages.get(usize::from(block.allocator)) == Some(&true) {
                block.grant(block.size.checked_next_multiple_of(supervise::page_size()).unwrap_or(0));
            }
        }
        let allocators = space.modules.iter().filter(|it| self.allocators.modules.contains_key(&it.file.id));
        let with_arenas =
            allocators.filter(|it| it.file.symbol("__libc_mallopt").or(it.file.symbol("mallopt")).is_some());
        let allocator_data = with_arenas.map(|module| module.extent.start.0..module.extent.end.0).collect();
        let scan = Scan { space, roots, thread, memory, allocator_data };
        match scan.unreachable(self.suppressor(space, memory)) {
            Ok(found) => {
                found
                    .into_iter()
                    .for_each(|(key, fate)| _ = space.blocks.entry(key).and_modify(|held| held.fate = fate));
                space.look = if space.has_unseen_blocks() { Look::InPart } else { Look::Whole };
            }
            Err(error) => space.look = Look::Failed(error.to_string()),
        }
    }

    /// Says of a block whether LeakSanitizer would leave it out.
    fn suppressor<'a>(&'a mut self, space: &'a Space, memory: &Memory) -> impl FnMut(&Held) -> bool + use<'a> {
        let Self { suppressions, stacks, allocators, .. } = self;
        let names = if suppressions.is_empty() { Default::default() } else { link_map::names(space, memory) };
        let is_named = space.modules.iter().map(|LoadedModule { file: module, bias, .. }| {
            let name = names.get(bias).cloned().unwrap_or_else(|| os_text(&module.elf.path));
            (module.id, suppressions.cover(&name))
        });
        let is_named: FxHashMap<_, _> = is_named.collect();
        let loader = space.modules.iter().find(|it| it.file.elf.is_glibc_loader()).map(|loader| loader.file.id);
        let mut answers = FxHashMap::default();
        move |block| {
            *answers.entry((block.stack, block.allocator)).or_insert_with(|| {
                let places = std::iter::successors(stacks.split(block.stack), |&(_, caller)| stacks.split(caller));
                let places: Vec<_> = places.take(suppressions.depth.max(2) - 1).map(|(place, _)| place).collect();
                // The loader keeps pointers, such as those to thread-local storage, where no scan finds them.
                let is_excused = |&place: &u32| {
                    let is_tcmallocs = |frame: &Frame| frame.name.starts_with(TCMALLOC_SET_UP);
                    (loader.is_some() && stacks.module_ids[place as usize] == loader)
                        || stacks.places()[place as usize].frames.iter().any(is_tcmallocs)
                };
                if places.iter().take(1).any(is_excused) {
                    return true;
                } else if suppressions.is_empty() || block.owner == ALLOCATOR {
                    return false;
                }
                let signature = allocators.signatures.get(usize::from(block.allocator));
                let mut symbols = signature.into_iter().flat_map(|signature| &signature.symbols);
                let is_covered = |place: u32| match stacks.module_ids[place as usize].map(|id| is_named.get(&id)) {
                    Some(Some(&is_named)) => is_named || stacks.is_covered(place),
                    Some(None) => suppressions.cover(UNKNOWN_MODULE),
                    None => false,
                };
                symbols.any(|symbol| suppressions.cover_allocator(symbol)) || places.into_iter().any(is_covered)
            })
        }
    }

    pub(super) fn close_space(&mut self, mut space: Space, now_ns: u64, out: &mut dyn Sink) {
        disown_allocator_mappings(&mut space, &mut self.stacks);
        self.ledger.advance_to(now_ns);
        let look = if space.is_look_last { &space.look } else { &Look::None };
        let (mut lost, mut is_scanned) = (FxHashMap::<_, Lost>::default(), true);
        for (key, block) in space.own_blocks() {
            let fate = match (look, block.fate) {
                _ if self.sample.is_some() => Fate::Unscanned,
                (Look::None | Look::Failed(_), _) => Fate::Unscanned,
                // That includes what a thread has allocated in the moment between the look and its end.
                (Look::Whole, Fate::Unscanned) => Fate::Reachable,
                (_, fate) => fate,
            };
            self.ledger.leaked(block.stack, block.size, fate);
            self.count_sample(key, -1);
            is_scanned &= fate != Fate::Unscanned;
            if fate == Fate::Lost {
                *lost.entry(block.stack).or_default() += Lost { blocks: 1, bytes: block.size };
            }
        }
        let mappings = space.mappings.values().filter(|mapping| mapping.owner == space.number);
        mappings.for_each(|mapping| self.ledger.left_mapped(mapping.stack, mapping.size));
        self.programs.add_lost(&space.program, lost);

        let name = space.program.rsplit('/').next().unwrap_or_default();
        let gap = |kind, reason: String| Gap::new(kind, reason).in_process(space.pid).in_module(&*space.program);
        if !is_scanned && self.sample.is_none() {
            let cause = match look {
                Look::Failed(cause) => cause,
                Look::InPart => "blocks whose allocation was not seen may point to them",
                _ => "it ended, or informer let go of it, before it could be scanned",
            };
            out.gap(gap(GapKind::LeakScan, format!("It is not known whether some leaks of {name} are lost: {cause}.")));
        }
        if !space.has_had_allocator && has_started(&space) {
            let reason = format!(
                "No allocator was found in {name}, so its heap is not measured.\n  \
                 If it is static and stripped, keep its symbols. If it has its own allocator, name that with --pool."
            );
            out.gap(gap(GapKind::Process, reason));
        }
        for (&allocator, &calls) in &space.missed {
            let function =
                self.allocators.signatures.get(allocator).map_or("an allocator", |signature| &signature.name);
            let reason =
                format!("Some calls of {function} in {name} were not seen to return, so their results are missing.");
            out.gap(gap(GapKind::Events, reason).of_events(calls));
        }
        if space.has_cut_stacks {
            let cause = match self.tables.as_ref().is_some_and(|tables| tables.shared.is_full) {
                true => "there was no room for the unwind tables of all modules",
                false => "they are too deep, or run through code without usable unwind tables",
            };
            out.gap(gap(GapKind::Stack, format!("Some stacks are cut short: {cause}.")));
        }
    }
}

/// Otherwise none of the program has run: it was killed or lacked a library, or the loader was run alone, as by `ldd`.
fn has_started(space: &Space) -> bool {
    const C_LIBRARY: &str = "libc.so.6";
    let modules = || space.modules.iter().map(|module| &*module.file);
    let needs_library = modules().any(|module| module.elf.dynamic.needed.iter().any(|name| name == C_LIBRARY));
    let has_library = modules().any(|module| module.elf.dynamic.soname.as_deref() == Some(C_LIBRARY));
    let is_loader_alone =
        modules().any(|module| module.elf.is_glibc_loader() && os_text(&module.elf.path) == *space.program);
    !space.modules.is_empty() && !is_loader_alone && (has_library || !needs_library)
}

fn disown_allocator_mappings(space: &mut Space, stacks: &mut Stacks) {
    for mapping in space.mappings.values_mut().filter(|mapping| mapping.owner != ALLOCATOR) {
        let Stack(_, place) = stacks.list[mapping.stack as usize];
        let place = &stacks.places()[place as usize];
        let file = place.module.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let is_internal = |frame: &Frame| ALLOCATOR_INTERNALS.iter().any(|start| frame.name.starts_with(start));
        if ALLOCATOR_LIBRARIES.iter().any(|start| file.starts_with(start)) || place.frames.iter().any(is_internal) {
            mapping.owner = ALLOCATOR;
        }
    }
}
