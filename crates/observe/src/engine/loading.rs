//! Follows a process's list of modules, from its exec through each `dlopen` and `dlclose`.

use std::fs::File;
use std::io;
use std::path::Path;

use supervise::{Mapping, Supervisor, Tracee};

use super::install::{self, Installed};
use super::modules::Refusal;
use super::shared::Arena;
use super::space::Space;
use super::{Engine, Loaded, SpaceId};
use crate::processes::text;
use crate::session::Log;

impl Engine<'_> {
    /// Sets up a program at its exec stop. Says whether it now has the engine's sites.
    pub fn program_started(
        &mut self,
        thread: Tracee,
        executable: &Path,
        supervisor: &mut Supervisor,
        log: &mut Log,
    ) -> bool {
        if self.gate.is_none() || supervisor.is_releasing(thread.pid) {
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
        let module =
            self.modules.get(File::open(thread.executable_link())?, executable, &self.image, self.tool, log)?;
        // Its libraries are left alone too, since they run on its stacks and with its registers.
        if !module.is_some_and(|module| matches!(module.plan, Ok(_) | Err(Refusal::TextRelocations))) {
            return Ok(false);
        }
        self.require_no_sandbox(thread)?;
        supervisor.follow_children(thread, true);
        let program = text(executable.file_name().unwrap_or_default()).into();
        let space = Space::set_up(thread, program, Arena::new(self.area_size)?, self.shared, &self.image, supervisor)?;
        let id = self.add_space(space);
        self.add_thread(thread, id, None, log)?;
        self.started(thread, supervisor, log)?;
        self.rescan(thread, id, supervisor, log)?;
        Ok(true)
    }

    /// Patches the modules that are new and forgets those that are gone. The thread is stopped.
    pub(super) fn rescan(
        &mut self,
        thread: Tracee,
        id: SpaceId,
        supervisor: &mut Supervisor,
        log: &mut Log,
    ) -> io::Result<()> {
        let mappings = thread.mappings()?;
        let fresh = self.find_new_modules(thread, id, &mappings, log);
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
            for stubs in gone.into_iter().filter_map(|old| old.stubs) {
                borrowed.call(libc::SYS_munmap, &[stubs.start.0, stubs.spare.end - stubs.start])?;
            }
        }
        for mut new in fresh {
            let borrowed = borrowed.as_mut().map_err(|cause| io::Error::other(cause.clone()));
            let loaded = borrowed
                .and_then(|borrowed| new.write(thread, space.runtime.start, &memory, borrowed))
                .and_then(|()| {
                    let (module, process_page) = (&new.module.file, space.process_page());
                    self.tool.module_loaded(
                        &Loaded { space: id, module, bias: new.bias, memory: &memory, process_page },
                        log,
                    )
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

    fn find_new_modules(&mut self, thread: Tracee, id: SpaceId, mappings: &[Mapping], log: &mut Log) -> Vec<Installed> {
        let mut fresh: Vec<Installed> = Vec::new();
        for mapping in
            mappings.iter().filter(|mapping| mapping.executable && !mapping.shared && mapping.file.inode != 0)
        {
            if self.spaces[&id].modules.iter().chain(&fresh).any(|module| module.holds(mapping)) {
                continue;
            }
            let file = install::open(thread, mapping);
            match file.and_then(|file| self.modules.get(file, &mapping.name, &self.image, self.tool, log)) {
                Ok(module) => fresh.extend(module.and_then(|module| {
                    let bias = install::bias(&module.file.elf, mapping, mappings)?;
                    Some(Installed { module, identity: mapping.file, bias, stubs: None, is_patched: false })
                })),
                Err(error) => {
                    log.notice(format!("{} is left untouched: it cannot be read: {error}.", text(&mapping.name)))
                }
            }
        }
        fresh
    }
}
