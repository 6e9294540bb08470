//! Follows a process's list of modules, from its exec through each `dlopen` and `dlclose`.

use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use model::{Gap, GapKind};
use supervise::arch::{Machine, Native};
use supervise::{Context, Mapping, Memory, Supervisor, Tracee, locate};
use text::os_text;

use super::Engine;
use super::gaps::{unread_module, untouched_program};
use super::rewriting::MADE_WRITABLE;
use crate::module_map::{LoadedModule, SpaceId};
use crate::modules::{Known, Refusal};
use crate::sink::Sink;
use crate::space::Space;
use crate::space::changes::Changes;
use crate::space::install::{self, Installed};
use crate::space::news::is_file_code;
use crate::space::room::Room;
use crate::tool::Event;

impl Engine {
    /// Sets up a program at its exec stop. Says whether it now has the engine's sites.
    pub fn program_started(
        &mut self,
        thread: Tracee,
        executable: &Path,
        supervisor: &mut Supervisor,
        out: &mut dyn Sink,
    ) -> bool {
        if self.gate.is_none() || self.is_leaving || supervisor.is_releasing(thread.pid) {
            return false;
        }
        let start = Instant::now();
        let outcome = self.set_up(thread, supervisor, out);
        self.waited_for_informer += start.elapsed();
        let Err(error) = outcome else { return true };
        if let Some(space) = self.threads.get(&thread.tid).and_then(|state| self.spaces.get_mut(&state.space)) {
            // Whatever keeps this write out has kept the sites out too.
            _ = space.close().inspect_err(|error| log::debug!("the gate stays open: {error}"));
            space.shortfall = Some(error.to_string().into());
        }
        if thread.registers().is_ok() && error.raw_os_error() != Some(libc::ESRCH) {
            let cause = match error.raw_os_error() {
                Some(libc::ENOMEM) => "its address space has no room for informer\n  Raise `ulimit -v`".into(),
                _ => error.to_string(),
            };
            out.gap(untouched_program(
                thread.pid,
                &os_text(supervise::without_deleted(executable)),
                &cause,
                &self.clock,
            ));
        }
        false
    }

    fn set_up(&mut self, thread: Tracee, supervisor: &mut Supervisor, out: &mut dyn Sink) -> io::Result<()> {
        if let Some(refusal) = self.refusal_of_program(thread, out)? {
            return Err(io::Error::other(refusal));
        }
        self.require_no_sandbox(thread)?;
        supervisor.follow_children(thread, true);
        let memory = Rc::new(Memory::of(thread)?);
        let trampoline = memory.place_trampoline(&thread.mappings()?)?;
        let mut injector = supervisor.injector(thread, &memory, trampoline)?;
        let mut space = Space::set_up(
            (&self.shared, &self.image),
            thread,
            memory.clone(),
            Room::of(thread, false),
            None,
            &mut injector,
        )?;
        if self.plain_reads {
            space.map_readable(&mut injector)?;
        }
        drop(injector);
        memory.write(trampoline, &[0; Native::TRAMPOLINE.len()])?;
        let id = self.add_space(space);
        self.add_thread(thread, id, None, false, out)?;
        self.started(thread, supervisor, out)?;
        self.rescan(thread, id, supervisor, out)?;
        self.spaces.get(&id).map_or(Ok(()), |space| space.start_plain_reads(thread))
    }

    /// The libraries of such a program are left alone too, since they run on its stacks and with its registers.
    pub(super) fn refusal_of_program(&mut self, thread: Tracee, out: &mut dyn Sink) -> io::Result<Option<Refusal>> {
        let (file, path) = (File::open(thread.executable_link())?, thread.program_path()?);
        let module = self.modules.get(file, &path, &self.image, &mut *self.tool, out)?;
        Ok(match module {
            Known::Module(module) => {
                module.plan.as_ref().err().filter(|it| !matches!(it, Refusal::TextRelocations)).cloned()
            }
            Known::Foreign => Some(Refusal::Unusable("its executable is not an ELF file".into())),
            Known::Damaged(cause) => Some(Refusal::Unusable(cause)),
        })
    }

    /// Patches the modules that are new and forgets those that are gone. The thread is stopped.
    pub(super) fn rescan(
        &mut self,
        thread: Tracee,
        id: SpaceId,
        supervisor: &mut Supervisor,
        out: &mut dyn Sink,
    ) -> io::Result<()> {
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(()) };
        let (mut mappings, is_whole) = space.latest_mappings(thread)?;
        let (mut fresh, unread) = self.find_new_modules(thread, Some(id), &mappings, out);
        if let Some(space) = self.spaces.get_mut(&id) {
            let new_code = unknown_code(&mappings, &space.modules);
            space.log.knows_all_code = new_code.iter().all(|code| fresh.iter().any(|new| new.holds(code)));
            if !space.log.knows_all_code {
                space.stop_plain_reads();
            }
        }
        unread.into_iter().for_each(|gap| out.gap(gap));
        if fresh.iter().any(|new| matches!(new.module.plan, Err(Refusal::HidesBlock))) {
            return Err(io::Error::other(format!("it loaded code that {}", Native::HIDING_BLOCK)));
        }
        if fresh.is_empty() && !is_whole {
            return Ok(());
        }
        let sandbox = self.require_no_sandbox(thread);
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(()) };
        let is_mapped = |module: &Installed| {
            let from_start =
                &mappings[mappings.partition_point(|mapping| mapping.range.start < module.extent().start)..];
            from_start.iter().take_while(|it| it.range.start < module.extent().end).any(|mapping| module.holds(mapping))
        };
        let gone: Vec<_> = space.modules.extract_if(.., |module| is_whole && !is_mapped(module)).collect();
        for old in &gone {
            log::debug!("process {} has unloaded {:?}", thread.pid, old.module.file.elf.path);
            if let Some(module) = self.maps.unload(id, &old.module.file, old.bias) {
                self.tool.on(Event::ModuleUnloaded { space: id, module: &module }, &self.maps, out);
            }
        }
        if fresh.is_empty() && gone.is_empty() {
            return Ok(());
        }
        let memory = space.memory()?;
        let mut injector = match sandbox {
            Ok(()) => Ok(supervisor.injector(thread, &memory, self.image.trampoline_in(space.runtime.start))?),
            Err(error) => Err(error.to_string()),
        };
        if let Ok(injector) = &mut injector {
            let stubs: Vec<_> = gone.iter().flat_map(|old| &old.stubs).map(|stubs| stubs.start).collect();
            if !stubs.is_empty() {
                space.journal.unmap(|entry| stubs.contains(&entry.range.start), &memory, injector)?;
            }
            space.fit_region(&self.shared.region, thread, injector)?;
        }
        let stage = |new: &mut Installed| match &mut injector {
            Ok(injector) => new.stage(thread, &mut mappings, space, injector),
            Err(cause) => Err(io::Error::other(cause.clone())),
        };
        let staged: Vec<_> = fresh.iter_mut().map(stage).collect();
        drop(injector);
        self.patch(thread, id, fresh.into_iter().zip(staged), &mappings, &mut [], out)
    }

    /// Writes the edits of modules whose stubs are in place, and tells the tool.
    pub(super) fn patch(
        &mut self,
        thread: Tracee,
        id: SpaceId,
        staged: impl Iterator<Item = (Installed, io::Result<Option<Changes>>)>,
        mappings: &[Mapping],
        contexts: &mut [Context],
        out: &mut dyn Sink,
    ) -> io::Result<()> {
        let Some(space) = self.spaces.get(&id) else { return Ok(()) };
        let (memory, process_page) = (&*space.memory()?, space.process_page());
        let library = space.runtime.start + self.image.library;
        for (mut new, changes) in staged {
            let file = new.module.file.clone();
            let loaded = changes.and_then(|changes| {
                if let Some((offset, code)) = &new.module.library_addition {
                    memory.write(library + u64::from(*offset), code)?;
                }
                changes.iter().try_for_each(|changes| new.patch(changes, contexts, memory))?;
                let module = LoadedModule::new(file.clone(), new.bias);
                log::debug!("process {} has {:?} at {:?}", thread.pid, file.elf.path, module.extent);
                self.maps.load(id, module.clone());
                self.tell(Event::ModuleLoaded { space: id, module: &module }, out);
                self.tool.sites().map_or(Ok(()), |sites| sites.prepare_process(id, &module, process_page, memory))
            });
            let cause = match (&new.module.plan, loaded) {
                (Err(refusal), _) => Some(format!(": {refusal}")),
                // A process that was killed meanwhile leaves no gap.
                (Ok(_), Err(error)) => thread.registers().map(|_| Some(format!(" in a process: {error}")))?,
                (Ok(_), Ok(())) => None,
            };
            if let Some(cause) = cause {
                let reason = format!("{} is left untouched{cause}.", os_text(&file.elf.path));
                out.gap(self.gap_in(&file, GapKind::Module, reason).in_process(thread.pid));
            }
            let is_writable = |mapping: &&Mapping| mapping.writable && new.holds(mapping) && new.has_code_in(mapping);
            let writable: Vec<_> = mappings.iter().filter(is_writable).collect();
            self.spaces.entry(id).and_modify(|space| {
                if !new.allows_plain_reads() {
                    space.stop_plain_reads();
                }
                space.modules.push(new);
            });
            writable
                .into_iter()
                .for_each(|mapping| self.clear_pages(id, thread.pid, mapping.range.clone(), MADE_WRITABLE, out));
        }
        Ok(())
    }

    /// Without a loader that tells of them, modules come and go unseen. This finds those that are there at the end.
    pub(super) fn look_for_unannounced(&mut self, thread: Tracee, id: SpaceId, out: &mut dyn Sink) {
        let Some(space) = self.spaces.get(&id).filter(|space| thread.is_leader() && !space.has_loader()) else {
            return;
        };
        // A process whose mappings are gone has been killed, and had no more chance to use a module.
        for mapping in unknown_code(&thread.mappings().unwrap_or_default(), &space.modules) {
            out.gap(unread_module(thread.pid, &os_text(mapping.path()), "its loader does not announce it"));
        }
    }

    /// Gives the modules that a space does not know yet, and a gap for each file of code that cannot be one.
    pub(super) fn find_new_modules(
        &mut self,
        thread: Tracee,
        space: Option<SpaceId>,
        mappings: &[Mapping],
        out: &mut dyn Sink,
    ) -> (Vec<Installed>, Vec<Gap>) {
        let known = space.map_or(&[][..], |id| &self.spaces[&id].modules);
        let (mut fresh, mut unread) = (Vec::<Installed>::new(), Vec::new());
        let code = unknown_code(mappings, known);
        let files = code.iter().filter_map(|mapping| Some((File::open(locate(thread, mapping)).ok()?, mapping.path())));
        self.modules.get_ready(files.take_while(|_| code.len() > 1), &self.image, &mut *self.tool, out);
        for mapping in code {
            if fresh.iter().any(|module| module.holds(mapping)) {
                continue;
            }
            let file = File::open(locate(thread, mapping));
            let known = file.and_then(|file| self.modules.get(file, mapping.path(), &self.image, &mut *self.tool, out));
            let cause = match known {
                Ok(Known::Module(module)) => match install::bias(&module.file.elf, mapping, mappings) {
                    Some(bias) => {
                        fresh.push(Installed::new(module, mapping.file, bias));
                        continue;
                    }
                    // Under an attach, a loader may be in the middle of it, and will announce it.
                    None if space.is_none() || !self.is_asked_for(&module.file) => continue,
                    None => "it is not mapped as its headers say".into(),
                },
                Ok(Known::Foreign) => continue,
                Ok(Known::Damaged(cause)) => cause,
                Err(error) => format!("it cannot be read: {error}"),
            };
            unread.push(unread_module(thread.pid, &os_text(mapping.path()), &cause));
        }
        // No patch may come before the site that leads handlers around it.
        fresh.sort_by_key(|new| new.module.own.restorers);
        (fresh, unread)
    }
}

fn unknown_code<'a>(mappings: &'a [Mapping], known: &[Installed]) -> Vec<&'a Mapping> {
    let code = mappings.iter().filter(|mapping| is_file_code(mapping));
    code.filter(|mapping| !known.iter().any(|module| module.holds(mapping))).collect()
}
