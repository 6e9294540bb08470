//! Keeps the tables of a tree's modules in the tool's region, where the runtime reads them.

use std::sync::atomic::Ordering::Relaxed;

use abi::unwind::Module;
use binary::Elf;
use rustc_hash::FxHashMap;

use super::{Code, table};
use crate::module_file::ModuleFile;
use crate::module_map::LoadedModule;
use crate::shared::Region;

impl Code for ModuleFile {
    fn elf(&self) -> &Elf {
        &self.elf
    }

    fn debug_file(&self) -> Option<&Elf> {
        self.debug.file()
    }
}

pub struct SharedTables {
    pub region: Region,
    /// The words of the region before this are taken, and never change.
    pub used: usize,
    /// Something has found no room.
    pub is_full: bool,
    /// The place and length of each module's table, by its id.
    tables: FxHashMap<usize, Option<(u64, u64)>>,
}

impl SharedTables {
    /// They get the region from this word on.
    pub fn new(region: Region, first_word: usize) -> Self {
        Self { region, used: first_word, is_full: false, tables: FxHashMap::default() }
    }

    /// Gives the place of the words.
    pub fn append(&mut self, words: &[u64]) -> Option<u64> {
        let room = self.region.words().get(self.used..self.used + words.len());
        self.is_full |= room.is_none();
        room?.iter().zip(words).for_each(|(slot, &word)| slot.store(word, Relaxed));
        self.used += words.len();
        Some((self.used - words.len()) as u64)
    }

    /// The place and length of a file's table, which is made at the first call. `None` if there is no room for it.
    pub fn add(&mut self, file: &ModuleFile) -> Option<(u64, u64)> {
        if !self.tables.contains_key(&file.id) {
            let make = || table::make(file, None);
            let words =
                file.cache.as_ref().map_or_else(make, |cache| cache.unwind_table(&file.elf, file.debug.file(), make));
            log::debug!("the unwind table of {:?} has {} words", file.elf.path, words.len());
            let place = self.append(&words).map(|place| (place, words.len() as u64));
            self.tables.insert(file.id, place);
        }
        self.tables[&file.id]
    }

    /// What tells the runtime of a file that a process has loaded.
    pub fn module(&mut self, LoadedModule { file, extent, .. }: &LoadedModule) -> Option<Module> {
        self.add(file).map(|(table, length)| Module { start: extent.start.0, end: extent.end.0, table, length })
    }
}
