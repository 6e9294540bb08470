//! Scans a space while it can be read, and books what it has left when it ends.

use std::mem::offset_of;
use std::sync::atomic::Ordering::SeqCst;

use abi::heap::State;
use engine::{ModuleMap, Sink};
use model::{Frame, Gap, GapKind};
use recording::Stack;
use recording::heap::Lost;
use rustc_hash::FxHashMap;
use supervise::arch::{RegisterSet, Registers};
use supervise::{Memory, Tracee};
use text::os_text;

use super::events::Thread;
use super::findings::Found;
use super::last_call::LastCall;
use super::ledger::Remains;
use super::roots::Roots;
use super::scan::{Scan, Scanned};
use super::space::{ALLOCATOR, FAMILY_SHIFT, Fate, Look, Space};
use super::stacks::Stacks;
use super::suppressor::Suppressor;
use super::{Accounting, field, sanitizer};

/// Allocators also map memory as they start, outside any call. These are their libraries, and their own functions.
const ALLOCATOR_LIBRARIES: [&str; 3] = ["libjemalloc", "libmimalloc", "libtcmalloc"];
const ALLOCATOR_INTERNALS: [&str; 8] =
    ["je_", "_rjem_", "os_pages_map", "mi_unix_mmap", "_mi_", "unix_mmap", "tcmalloc::", "MmapSysAllocator::"];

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
        let last_call = match registers.system_call() {
            Some(libc::SYS_execve) => LastCall::of_exec(registers, modules, memory),
            Some(libc::SYS_exit_group) => {
                self.exit_stack.and_then(|at| LastCall::of_exit(at, registers, modules, memory))
            }
            _ => None,
        };
        roots.add(tracee, registers, self.exit_stack, last_call);
        if let Some((key, block)) = self.released.filter(|_| self.is_in_allocator()) {
            let start = key % (1 << FAMILY_SHIFT);
            roots.add_resized(start..start.saturating_add(block.usable_size()), registers, memory);
        }
    }
}

impl Accounting {
    /// Gives each block of the space its fate.
    pub(super) fn look(
        &mut self,
        space: &mut Space,
        roots: &Roots,
        thread: Tracee,
        memory: &Memory,
        is_asked_for: bool,
    ) {
        space.found = Found::default();
        if self.sample.is_some() || space.own_blocks().next().is_none() {
            return space.look = Look::Whole;
        } else if space.has_dropped_events {
            return space.look = Look::Failed("events were dropped, so freed blocks would seem lost".into());
        }
        disown_allocator_mappings(space, &mut self.stacks, true);
        let signatures = &self.allocators.signatures;
        let gives_pages: Vec<_> = signatures.iter().map(|signature| signature.name.ends_with("pvalloc")).collect();
        for block in space.blocks.values_mut().filter(|it| gives_pages.get(usize::from(it.allocator)) == Some(&true)) {
            block.grant(block.size.checked_next_multiple_of(supervise::page_size()).unwrap_or(0));
        }
        let allocators = space.modules.iter().filter(|it| self.allocators.modules.contains_key(&it.file.id));
        let with_arenas =
            allocators.filter(|it| it.file.symbol("__libc_mallopt").or(it.file.symbol("mallopt")).is_some());
        let allocator_data = with_arenas.map(|module| module.extent.start.0..module.extent.end.0).collect();
        let built_in = sanitizer::default_suppressions(space, memory).map(|text| {
            let text = text.map_err(|module| format!("informer cannot tell what it returns in {module}"))?;
            self.suppressions.with_built_in(&text)
        });
        let suppressions = built_in.and_then(|it| it.map_err(|cause| space.unread_suppressions = Some(cause)).ok());
        let suppressions = suppressions.unwrap_or_else(|| self.suppressions.clone());
        let mut suppressor = Suppressor::new(suppressions, &mut self.stacks, signatures, space, memory);
        let are_objects = signatures.iter().map(|signature| signature.kind.is_interpreters).collect();
        let scan = Scan { space, roots, thread, memory, allocator_data, are_objects, is_asked_for };
        let Scanned { fates, holdings } = scan.run(|block| suppressor.suppresses(block));
        space.found = Found { holdings, suppressions: suppressor.list };
        space.look = match fates {
            Ok(fates) => {
                space.blocks.values_mut().for_each(|block| block.fate.set(Fate::Unscanned));
                fates
                    .into_iter()
                    .for_each(|(key, fate)| _ = space.blocks.entry(key).and_modify(|it| it.fate.set(fate)));
                if space.has_unseen_blocks() { Look::InPart } else { Look::Whole }
            }
            Err(error) => Look::Failed(error.to_string()),
        };
    }

    /// After a look that the user has asked for.
    pub(super) fn book_so_far(&mut self, space: &Space, now_ns: u64) {
        let mut remains = Remains::default();
        for (_, block) in space.own_blocks() {
            self.ledger.add_leak(&mut remains, block.stack, block.size, space.look.verdict(block.fate));
        }
        self.ledger.remains_so_far.insert(space.number, remains);
        let mappings = space.mappings.values().filter(|mapping| mapping.owner == space.number);
        mappings.for_each(|mapping| self.ledger.left_mapped(mapping.stack, mapping.size, Some(space.number)));
        self.findings.add_so_far(space.number, space.found.clone(), now_ns);
    }

    pub(super) fn close_space(&mut self, mut space: Space, out: &mut dyn Sink) {
        disown_allocator_mappings(&mut space, &mut self.stacks, true);
        let found = std::mem::take(&mut space.found);
        let look = if space.is_look_last { &space.look } else { &Look::None };
        let is_whole =
            matches!(look, Look::Whole | Look::InPart) || !self.ledger.remains_so_far.contains_key(&space.number);
        self.findings.add_last(space.number, (space.is_look_last && is_whole).then_some(found));
        self.ledger.remains_so_far.remove(&space.number);
        let (mut lost, mut is_scanned) = (FxHashMap::<_, Lost>::default(), true);
        for (key, block) in space.own_blocks() {
            let fate = if self.sample.is_some() { Fate::Unscanned } else { look.verdict(block.fate) };
            self.ledger.leaked(block.stack, block.size, fate);
            self.count_sample(key, -1);
            is_scanned &= fate != Fate::Unscanned;
            if fate == Fate::Lost {
                *lost.entry(block.stack).or_default() += Lost { blocks: 1, bytes: block.size };
            }
        }
        let is_command = self.first_pid == Some(space.pid) && !space.is_midway;
        self.ledger.history.end_space(space.ending, is_command, self.ledger.settled_ns);
        let mappings = space.mappings.values().filter(|mapping| mapping.owner == space.number);
        mappings.for_each(|mapping| self.ledger.left_mapped(mapping.stack, mapping.size, None));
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
        if let Some(cause) = &space.unread_suppressions {
            out.gap(gap(GapKind::Detail, format!("__lsan_default_suppressions is passed over, since {cause}.")));
        }
        if space.unknown_object_frees > 0 {
            let reason = format!("Python's allocator in {name} has given out some objects that informer did not see.");
            out.gap(gap(GapKind::Events, reason).of_events(space.unknown_object_frees));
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

/// Unless it `may_wait`, it passes over those whose callers have no names yet.
pub(super) fn disown_allocator_mappings(space: &mut Space, stacks: &mut Stacks, may_wait: bool) {
    for mapping in space.mappings.values_mut().filter(|mapping| mapping.owner != ALLOCATOR) {
        let Stack(_, place) = stacks.list[mapping.stack as usize];
        let places = if may_wait { stacks.places() } else { stacks.places_so_far() };
        let Some(place) = places.get(place as usize) else { continue };
        let file = place.module.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let is_internal = |frame: &Frame| ALLOCATOR_INTERNALS.iter().any(|start| frame.name.starts_with(start));
        if ALLOCATOR_LIBRARIES.iter().any(|start| file.starts_with(start)) || place.frames.iter().any(is_internal) {
            mapping.owner = ALLOCATOR;
        }
    }
}
