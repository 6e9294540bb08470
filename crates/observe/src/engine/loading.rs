//! Follows a process's list of modules, from its exec through each `dlopen` and `dlclose`.

use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;

use supervise::arch::TRAMPOLINE;
use supervise::{Context, Mapping, Memory, Supervisor, Tracee};

use super::changes::Changes;
use super::install::{self, Installed};
use super::modules::Refusal;
use super::shared::Arena;
use super::space::Space;
use super::{Engine, Loaded, SpaceId};
use crate::processes::text;
use crate::session::Log;

impl Engine {
    /// Sets up a program at its exec stop. Says whether it now has the engine's sites.
    pub fn program_started(
        &mut self,
        thread: Tracee,
        executable: &Path,
        supervisor: &mut Supervisor,
        log: &mut Log,
    ) -> bool {
        if self.gate.is_none() || self.is_leaving || supervisor.is_releasing(thread.pid) {
            return false;
        }
        self.set_up(thread, executable, supervisor, log).unwrap_or_else(|error| {
            if let Some(space) = self.threads.get(&thread.tid).and_then(|state| self.spaces.get_mut(&state.space)) {
                _ = space.close();
            }
            if thread.registers().is_ok() && error.raw_os_error() != Some(libc::ESRCH) {
                log.notice(format!("{} is left untouched: {error}.", text(executable)));
            }
            false
        })
    }

    fn set_up(
        &mut self,
        thread: Tracee,
        executable: &Path,
        supervisor: &mut Supervisor,
        log: &mut Log,
    ) -> io::Result<bool> {
        if self.refusal_of_program(thread, log)?.is_some() {
            return Ok(false);
        }
        self.require_no_sandbox(thread)?;
        supervisor.follow_children(thread, true);
        let program = text(executable.file_name().unwrap_or_default()).into();
        let (memory, arena) = (Rc::new(Memory::of(thread)?), Arena::new(self.area_size)?);
        let trampoline = memory.place_trampoline(&thread.mappings()?)?;
        let mut borrowed = supervisor.borrow(thread, &memory, trampoline)?;
        let space = Space::set_up(memory.clone(), program, arena, None, &self.shared, &self.image, &mut borrowed)?;
        drop(borrowed);
        memory.write(trampoline, &[0; TRAMPOLINE.len()])?;
        let id = self.add_space(space);
        self.add_thread(thread, id, None, false, log)?;
        self.started(thread, supervisor, log)?;
        self.rescan(thread, id, supervisor, log)?;
        Ok(true)
    }

    /// The libraries of such a program are left alone too, since they run on its stacks and with its registers.
    pub(super) fn refusal_of_program(&mut self, thread: Tracee, log: &mut Log) -> io::Result<Option<Refusal>> {
        let (file, path) = (File::open(thread.executable_link())?, thread.executable()?);
        let module = self.modules.get(file, supervise::without_deleted(&path), &self.image, &mut *self.tool, log)?;
        Ok(match module.as_ref().map(|module| &module.plan) {
            Some(Ok(_) | Err(Refusal::TextRelocations)) => None,
            Some(Err(refusal)) => Some(refusal.clone()),
            None => Some(Refusal::Unusable("its executable is not a sound ELF file".into())),
        })
    }

    /// Patches the modules that are new and forgets those that are gone. The thread is stopped.
    pub(super) fn rescan(
        &mut self,
        thread: Tracee,
        id: SpaceId,
        supervisor: &mut Supervisor,
        log: &mut Log,
    ) -> io::Result<()> {
        let mut mappings = thread.mappings()?;
        let mut fresh = self.find_new_modules(thread, Some(id), &mappings, log);
        if fresh.iter().any(|new| matches!(new.module.plan, Err(Refusal::UsesBlockRegister))) {
            return Err(io::Error::other("it loaded code that uses the GS register"));
        }
        let sandbox = self.require_no_sandbox(thread);
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(()) };
        let gone: Vec<_> =
            space.modules.extract_if(.., |module| !mappings.iter().any(|mapping| module.holds(mapping))).collect();
        gone.iter().for_each(|old| self.tool.module_unloaded(id, &old.module.file, old.bias, log));
        if fresh.is_empty() && gone.is_empty() {
            return Ok(());
        }
        let memory = space.memory()?;
        let mut borrowed = match sandbox {
            Ok(()) => Ok(supervisor.borrow(thread, &memory, self.image.trampoline_in(space.runtime.start))?),
            Err(error) => Err(error.to_string()),
        };
        if let Ok(borrowed) = &mut borrowed {
            let stubs: Vec<_> = gone.iter().filter_map(|old| Some(old.stubs.as_ref()?.start)).collect();
            space.journal.unmap(|entry| stubs.contains(&entry.range.start), &memory, borrowed)?;
        }
        let stage = |new: &mut Installed| match &mut borrowed {
            Ok(borrowed) => new.stage(thread, &mut mappings, space.journal, &memory, borrowed),
            Err(cause) => Err(io::Error::other(cause.clone())),
        };
        let staged: Vec<_> = fresh.iter_mut().map(stage).collect();
        drop(borrowed);
        self.patch(thread, id, fresh.into_iter().zip(staged), &mut [], log)
    }

    /// Writes the edits of modules whose stubs are in place, and tells the tool.
    pub(super) fn patch(
        &mut self,
        thread: Tracee,
        id: SpaceId,
        staged: impl Iterator<Item = (Installed, io::Result<Option<Changes>>)>,
        contexts: &mut [Context],
        log: &mut Log,
    ) -> io::Result<()> {
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(()) };
        let (memory, process_page) = (&*space.memory()?, space.process_page());
        for (mut new, changes) in staged {
            let loaded = changes.and_then(|changes| {
                changes.iter().try_for_each(|changes| new.patch(changes, contexts, memory))?;
                let loaded = Loaded { space: id, module: &new.module.file, bias: new.bias, memory, process_page };
                self.tool.module_loaded(&loaded, log)
            });
            if let Err(error) = loaded {
                // A process that was killed meanwhile needs no notice.
                thread.registers()?;
                log.notice(format!("{} is left untouched in a process: {error}.", text(&new.module.file.elf.path)));
            }
            space.modules.push(new);
        }
        Ok(())
    }

    pub(super) fn find_new_modules(
        &mut self,
        thread: Tracee,
        space: Option<SpaceId>,
        mappings: &[Mapping],
        log: &mut Log,
    ) -> Vec<Installed> {
        let (known, mut fresh) = (space.map_or(&[][..], |id| &self.spaces[&id].modules), Vec::<Installed>::new());
        for mapping in
            mappings.iter().filter(|mapping| mapping.executable && !mapping.shared && mapping.file.inode != 0)
        {
            if known.iter().chain(&fresh).any(|module| module.holds(mapping)) {
                continue;
            }
            let file = File::open(install::locate(thread, mapping));
            match file.and_then(|file| self.modules.get(file, mapping.path(), &self.image, &mut *self.tool, log)) {
                Ok(module) => fresh.extend(module.and_then(|module| {
                    let bias = install::bias(&module.file.elf, mapping, mappings)?;
                    Some(Installed::new(module, mapping.file, bias))
                })),
                Err(error) => {
                    log.notice(format!("{} is left untouched: it cannot be read: {error}.", text(&mapping.name)))
                }
            }
        }
        fresh
    }
}
