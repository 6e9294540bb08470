//! Keeps the tables of a tree's modules in the tool's region, where the runtime reads them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use abi::arch::{Abi, Native};
use abi::unwind::{ALL_STRETCHES, Module, STRETCH};
use binary::Elf;
use rustc_hash::FxHashMap;
use supervise::Tracee;

use super::table::{self, Ends};
use super::{Code, Vdso};
use crate::module_file::ModuleFile;
use crate::module_map::LoadedModule;
use crate::shared::Region;

/// With less call-frame information than this, a whole table takes a few milliseconds. The C library has less.
const LARGE_FRAMES: usize = 256 << 10;
/// A row takes a word, and at least three bytes of call-frame information. Each table has its own rules.
const BYTES_A_WORD: usize = 3;
const WORDS_A_STRETCH: usize = 32;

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
    /// By their places.
    directories: FxHashMap<u64, Directory>,
    /// As if it were at address 0.
    vdso: Option<Module>,
}

/// For a file whose tables are made as threads ask for them.
struct Directory {
    file: Arc<ModuleFile>,
    stretches: u64,
    /// What is left of the words that are set aside for the tables, since a process may map only the used part of the region.
    room: Range<usize>,
    ends: Option<Ends>,
}

impl SharedTables {
    /// They get the region from this word on.
    pub fn new(region: Region, first_word: usize) -> Self {
        let mut tables = Self {
            region,
            used: first_word,
            is_full: false,
            tables: FxHashMap::default(),
            directories: FxHashMap::default(),
            vdso: None,
        };
        // There a signal handler returns to the vDSO, and not to the C library.
        if let Some(vdso) = Native::HAS_LINK_REGISTER.then(Vdso::get).flatten() {
            let (words, end) = (table::make(vdso, None), vdso.elf().extent().end.0);
            tables.vdso =
                tables.append(&words).map(|table| Module { start: 0, end, table, length: words.len() as u64 });
        }
        tables
    }

    /// What tells the runtime of a process's vDSO, if stacks must be followed through that. It must be looked at before
    /// the modules, since the kernel may put it between the segments of one.
    pub fn vdso(&self, thread: Tracee) -> Option<Module> {
        let (module, start) = (self.vdso?, Vdso::start(thread)?.0);
        Some(Module { start, end: start.checked_add(module.end)?, ..module })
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

    /// As `add`, for threads that may wait for informer. A large file gets only an empty directory.
    pub fn add_on_demand(&mut self, file: &Arc<ModuleFile>) {
        let stretches = (file.elf.extent().end - file.elf.extent().start).div_ceil(STRETCH) + 1;
        let frames = file.elf.size_of_indexed_frames(file.debug.file()).filter(|&size| size >= LARGE_FRAMES);
        let (place, tables) = (self.used, self.used + stretches as usize);
        let room = frames.map(|size| tables..tables + size / BYTES_A_WORD + WORDS_A_STRETCH * stretches as usize);
        match room.filter(|room| room.end <= self.region.words().len() && !self.tables.contains_key(&file.id)) {
            Some(room) => {
                self.used = room.end;
                self.tables.insert(file.id, Some((place as u64, 0)));
                self.directories.insert(place as u64, Directory { file: file.clone(), stretches, room, ends: None });
            }
            None => _ = self.add(file),
        }
    }

    /// Makes what a thread has asked for.
    pub fn answer(&mut self, [place, asked]: [u64; 2]) {
        let Some(Directory { file, stretches, room, ends }) = self.directories.get_mut(&place) else { return };
        let (region, ends) = (self.region.words(), ends.get_or_insert_with(|| Ends::of(&file.elf, file.debug.file())));
        for stretch in if asked == ALL_STRETCHES { 0..*stretches } else { asked..(asked + 1).min(*stretches) } {
            let (entry, start) = (&region[(place + stretch) as usize], file.elf.extent().start + stretch * STRETCH);
            if entry.load(Relaxed) != 0 {
                continue;
            }
            let words = table::make_for(&file.elf, start..start + STRETCH, ends);
            // A table of no words has no rules.
            let length = if words.len() <= room.len() { words.len() } else { 0 };
            self.is_full |= length == 0;
            region[room.start..][..length].iter().zip(words).for_each(|(slot, word)| slot.store(word, Relaxed));
            entry.store((room.start as u64) << 32 | length as u64, Release);
            room.start += length;
        }
    }

    /// What tells the runtime of a file that a process has loaded.
    pub fn module(&mut self, LoadedModule { file, extent, .. }: &LoadedModule) -> Option<Module> {
        self.add(file).map(|(table, length)| Module { start: extent.start.0, end: extent.end.0, table, length })
    }
}
