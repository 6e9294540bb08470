//! Reads no more of a process's list of mappings than it takes to find its new libraries.
//!
//! The kernel makes that list anew at each read, so to read all of it at each `dlopen` would take quadratic time. But the
//! list goes upwards and new mappings go downwards, and the runtime counts the mappings of code as they are made.

use std::io;
use std::mem::offset_of;

use abi::layout::{MappingLog, Process, RECENT_UNMAPS};
use model::TargetAddress;
use supervise::{Mapping, Tracee};

use super::Space;

/// How much of the `MappingLog` is accounted for.
#[derive(Clone, Copy, Default)]
pub(crate) struct LogReader {
    code_mappings: u64,
    unmaps: u64,
    /// After the last look, every mapping of code from a file was a module's.
    pub knows_all_code: bool,
}

impl Space {
    /// For a thread that the loader has stopped. Gives the lowest mappings, which hold every new module, and whether they
    /// are all. If not, no module has gone.
    pub fn latest_mappings(&mut self, thread: Tracee) -> io::Result<(Vec<Mapping>, bool)> {
        let mut log = [0; size_of::<MappingLog>()];
        self.memory()?.read(self.process_page() + offset_of!(Process, mappings) as u64, &mut log)?;
        let word = |offset: usize| u64::from_ne_bytes(log.as_chunks().0[offset / 8]);
        let (code_mappings, unmaps) =
            (word(offset_of!(MappingLog, code_mappings)), word(offset_of!(MappingLog, unmaps)));
        let may_be_of_module = |number: u64| {
            let at = offset_of!(MappingLog, unmapped) + 16 * (number as usize % RECENT_UNMAPS);
            let (start, end) = (TargetAddress(word(at)), TargetAddress(word(at + 8)));
            self.modules.iter().any(|module| module.extent().start < end && start < module.extent().end)
        };
        let mut loaders = self.modules.iter().filter(|module| module.module.own.announces_modules);
        let is_logged = self.log.knows_all_code
            && loaders.all(|loader| loader.tells_of_mappings())
            && unmaps.wrapping_sub(self.log.unmaps) <= RECENT_UNMAPS as u64
            && !(self.log.unmaps..unmaps).any(may_be_of_module);
        let (expected, mut found, mut last_file) = (code_mappings.wrapping_sub(self.log.code_mappings), 0, None);
        let mut is_whole = true;
        let mappings = thread.mappings_until(|mapping| {
            if is_file_code(mapping) && !self.modules.iter().any(|module| module.holds(mapping)) {
                (found, last_file) = (found + 1, Some(mapping.file));
            }
            // The rest of the last module's segments follow its code.
            is_whole = !(is_logged && found >= expected && mapping.file.inode != 0 && Some(mapping.file) != last_file);
            !is_whole
        })?;
        let counter = self.process_page() + offset_of!(Process, mappings.code_mappings) as u64;
        // Another thread's new mapping may have passed for the loader's.
        if !is_whole && self.memory()?.read_word(counter)? != code_mappings {
            self.log.knows_all_code = false;
            return self.latest_mappings(thread);
        }
        // A call that another thread has yet to make stays expected.
        let accounted = if self.threads == 1 { expected } else { found.min(expected) };
        self.log =
            LogReader { code_mappings: self.log.code_mappings.wrapping_add(accounted), unmaps, knows_all_code: false };
        Ok((mappings, is_whole))
    }
}

pub(crate) fn is_file_code(mapping: &Mapping) -> bool {
    mapping.executable && !mapping.shared && mapping.file.inode != 0
}
