//! Keeps what the routines know of each process up to date, as its modules and threads come and go.

use std::io;
use std::ops::Range;

use binary::SymbolKind;
use engine::{LoadedModule, NewThread, Sink, SpaceId};
use model::{Bias, Gap, GapKind, ModuleAddress};
use routine::maps::Memory;
use script::output::Tally;
use supervise::Pid;
use text::os_text;

use super::Probing;
use crate::probe::prepare::FilePlan;
use crate::probe::spaces::{self, Mapped};
use crate::probe::thread_locals::Generations;
use crate::probe::{points, thread_locals};

/// Counts informer in or out among those who watch a module's USDT probes.
pub(super) fn change_semaphores(
    plan: &FilePlan,
    bias: Bias,
    change: i16,
    memory: &supervise::Memory,
) -> io::Result<()> {
    for &semaphore in &plan.sites.semaphores {
        let (address, mut count) = (bias.to_target(semaphore), [0; 2]);
        memory.read(address, &mut count)?;
        memory.write(address, &u16::from_le_bytes(count).saturating_add_signed(change).to_le_bytes())?;
    }
    Ok(())
}

impl Probing {
    fn map(&mut self, loaded: &LoadedModule, out: &mut dyn Sink) -> Mapped {
        let (module, bias) = (&loaded.file, loaded.bias);
        let file = self.prepared_file(&module.elf);
        let known = self.modules.entry(module.id).or_default();
        if known.private.is_none() {
            self.loaded.push(module.clone());
        }
        let unwound = self.tables.as_mut().map(|tables| tables.module(loaded));
        if let Some(None) = unwound {
            let path = os_text(&module.elf.path);
            let reason = format!("Stacks end at {path}: there is no room for its unwind tables.");
            out.gap(Gap::new(GapKind::Stack, reason).in_module(path));
        }
        let private = known.private.get_or_insert_with(|| {
            let mut ranges = Vec::new();
            for pattern in self.prepared.policy.private() {
                let symbols = points::spellings_of_variable(pattern).map(|pattern| points::matching(module, &pattern));
                for (symbol, _) in symbols.iter().flatten().filter(|(symbol, _)| symbol.kind != SymbolKind::Resolver) {
                    self.unmet_private.retain(|unmet| unmet != pattern);
                    ranges.push(symbol.address..symbol.address + symbol.size.max(1));
                }
            }
            ranges.sort_by_key(|range| (range.start, range.end));
            ranges.dedup();
            ranges
        });
        let moved = |range: &Range<ModuleAddress>| bias.to_target(range.start).0..bias.to_target(range.end).0;
        let watched = self.prepared.watchpoints.all.iter().map(|watchpoint| {
            let (range, is_copy) = watchpoint.within(module, file)?;
            Some((moved(&(ModuleAddress(range.start)..ModuleAddress(range.end))), is_copy))
        });
        Mapped {
            watched: watched.collect(),
            id: module.id,
            bias,
            extent: moved(&module.elf.extent()),
            file: known.file,
            unwound: unwound.flatten(),
            private: private.iter().map(moved).collect(),
            errno: self.prepared.may_read_errno().then(|| thread_locals::errno_word(&module.elf, bias)).flatten(),
            generations: self.prepared.may_read_thread_locals().then(|| Generations::of(&module.elf, bias)).flatten(),
        }
    }

    pub(super) fn describe(&mut self, space: SpaceId) {
        let threads: Vec<_> =
            self.spaces.get(&space).into_iter().flat_map(|space| space.threads.iter().copied()).collect();
        threads.into_iter().for_each(|thread| self.describe_to(thread, space));
    }

    fn describe_to(&mut self, thread: Pid, space: SpaceId) {
        let block = self.host.as_ref().and_then(|host| host.threads.get(&thread));
        let (Some(space), Some((block, _))) = (self.spaces.get(&space), block) else { return };
        let watchpoints = &self.prepared.watchpoints;
        space.describe(Memory(block.area()), &watchpoints.all);
        if watchpoints.is_by_processor && !self.is_done() {
            self.breakpoints.set(thread, space.watched(&watchpoints.all).swap_remove(0), watchpoints.all[0].mode);
        }
    }

    pub(super) fn module_loaded(&mut self, id: SpaceId, module: &LoadedModule, out: &mut dyn Sink) {
        let mapped = self.map(module, out);
        let reads_thread_locals = self.plan_of(module.file.id).is_some() && self.prepared.may_read_thread_locals();
        let space = self.spaces.entry(id).or_default();
        if space.has_freed_thread_block && reads_thread_locals && space.generations().is_none() {
            thread_locals::doubt_of_successor(&module.file.elf).into_iter().for_each(|gap| out.gap(gap));
        }
        space.modules.push(mapped);
        if let Some(images) = self.host.as_mut().map(|host| &mut host.names.images).filter(|_| self.names_addresses) {
            if !std::mem::replace(&mut space.owns_image, true) {
                images.push(images[space.image].clone());
                space.image = images.len() - 1;
            }
            images[space.image].add(module.clone());
        }
        if !self.prepared.watchpoints.all.is_empty() {
            self.describe(id);
        }
    }

    pub(super) fn module_unloaded(&mut self, space: SpaceId, module: &LoadedModule) {
        if self.prepared.may_read_thread_locals() && module.file.elf.thread_local(0).is_some() {
            self.spaces.entry(space).or_default().has_freed_thread_block = true;
        }
        // It keeps its place, since other threads may be reading those that follow.
        let modules = self.spaces.get_mut(&space).map(|space| &mut space.modules);
        for gone in
            modules.into_iter().flatten().filter(|mapped| (mapped.id, mapped.bias) == (module.file.id, module.bias))
        {
            (gone.extent, gone.file) = (0..0, None);
            gone.unwound = gone.unwound.map(|_| Default::default());
            gone.private.fill(0..0);
            gone.watched.clear();
        }
        if let Some(modules) = self.spaces.get_mut(&space).map(|space| &mut space.modules) {
            while modules.pop_if(|mapped| mapped.extent.is_empty()).is_some() {}
        }
        self.describe(space);
    }

    pub(super) fn space_detached(&mut self, space: SpaceId, memory: &supervise::Memory) {
        for mapped in self.spaces.get(&space).into_iter().flat_map(|space| &space.modules) {
            if let Some(plan) = self.plan_of(mapped.id).filter(|_| mapped.file.is_some()) {
                // The same words took a write before, so this fails only if the process is gone.
                _ = change_semaphores(plan, mapped.bias, -1, memory);
            }
        }
    }

    /// For those of hardware breakpoints. It must come before their thread is forgotten.
    pub(super) fn run_hits(&mut self) {
        for (thread, count) in self.breakpoints.take_hits() {
            self.host.iter_mut().for_each(|host| host.run_hits(self.prepared.watchpoints.all[0].run, thread, count));
        }
    }

    pub(super) fn end_breakpoints(&mut self) {
        self.breakpoints.clear_all();
        self.run_hits();
    }

    pub(super) fn thread_ended(&mut self, tid: Pid) {
        self.breakpoints.clear(tid);
        self.run_hits();
        let space = self.space_of_thread.remove(&tid).and_then(|space| self.spaces.get_mut(&space));
        space.into_iter().for_each(|space| _ = space.threads.remove(&tid));
        self.host.iter_mut().for_each(|host| host.thread_ended(tid));
    }

    pub(super) fn thread_started(&mut self, thread: NewThread) {
        let Some(host) = &mut self.host else { return };
        if thread.parent.is_none() && !thread.is_midway {
            host.outlet.start();
        }
        host.begin(thread.tracee.pid);
        let space = self.spaces.entry(thread.space).or_default();
        space.process = thread.tracee.pid;
        space.vdso = space.vdso.or_else(|| self.tables.as_ref()?.vdso(thread.tracee));
        if let Some(image) = self.former_images.remove(&space.process).filter(|_| thread.is_midway) {
            (space.image, space.owns_image) = (image, true);
        }
        space.threads.insert(thread.tracee.tid);
        self.space_of_thread.insert(thread.tracee.tid, thread.space);
        spaces::describe_thread(Memory(thread.block.area()), thread.tracee.tid, &self.prepared.verified);
        host.threads.insert(thread.tracee.tid, (thread.block, Tally::default()));
        host.run_launch(thread.tracee.tid);
        self.describe_to(thread.tracee.tid, thread.space);
    }
}
