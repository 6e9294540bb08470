//! What informer has put into a process, written down in that process, so that a later informer can undo or reuse it.
//!
//! The journal's pages come just before the runtime's. A mapping is entered after it is made and struck out before it
//! is removed, so informer's death can leak one but never leaves a false entry.

use std::io;
use std::mem::offset_of;
use std::ops::Range;

use abi::layout::{self, JOURNAL_BELOW, JournalEntry, MOST_ENTRIES, PAGE, Process, THREADS_BELOW};
use model::TargetAddress;
use supervise::{Injector, Mapping, Memory};

use super::threads::ThreadTable;

/// The last byte is the version of this format, of `changes`' and of the first two fields of `Process`.
const MAGIC: u64 = u64::from_le_bytes(*b"informr2");
const ENTRY_WORDS: usize = size_of::<JournalEntry>() / 8;

/// Offsets in the journal.
mod field {
    use super::{layout::Journal, offset_of};

    pub const SIZE: u64 = offset_of!(Journal, size) as u64;
    pub const IS_EXPOSED: u64 = offset_of!(Journal, is_exposed) as u64;
    pub const COUNT: u64 = offset_of!(Journal, count) as u64;
    pub const ENTRIES: u64 = offset_of!(Journal, entries) as u64;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Journal(TargetAddress);

/// As a `JournalEntry`.
#[derive(Clone, Default)]
pub(crate) struct Entry {
    pub range: Range<TargetAddress>,
    pub code: Range<TargetAddress>,
    pub changes: Range<TargetAddress>,
}

impl Entry {
    pub fn shared(start: TargetAddress, size: u64) -> Self {
        Self { range: start..start + size, ..Self::default() }
    }

    pub fn is_shared(&self) -> bool {
        self.code.is_empty()
    }
}

/// All that informer has mapped into a process, in the order of addresses.
pub fn injected_ranges(mappings: &[Mapping], memory: &Memory) -> Vec<Range<u64>> {
    let of_journal = |journal: Journal| {
        journal.entries(memory).into_iter().flatten().map(|entry| entry.range).chain(journal.extent(memory))
    };
    let ranges = Journal::find(mappings, memory).into_iter().flat_map(of_journal);
    let mut ranges: Vec<_> = ranges.map(|range| range.start.0..range.end.0).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges
}

impl Journal {
    /// With the `Process` page.
    pub const SIZE: u64 = (JOURNAL_BELOW + PAGE) as u64;

    /// For a new mapping of `size` bytes.
    pub fn begin(start: TargetAddress, size: u64, memory: &Memory) -> io::Result<Self> {
        memory.write_words(start, &[MAGIC, size, 1]).map(|()| Self(start))
    }

    /// One for each runtime in the process.
    pub fn find(mappings: &[Mapping], memory: &Memory) -> Vec<Self> {
        let code = mappings.iter().filter(|mapping| mapping.executable && mapping.name.as_os_str().is_empty());
        let starts = code.filter_map(|mapping| Some(TargetAddress(mapping.range.start.0.checked_sub(Self::SIZE)?)));
        starts.filter(|&start| memory.read_word(start).is_ok_and(|word| word == MAGIC)).map(Self).collect()
    }

    pub fn runtime(self) -> TargetAddress {
        self.0 + Self::SIZE
    }

    pub fn process_page(self) -> TargetAddress {
        self.0 + (Self::SIZE - PAGE as u64)
    }

    /// `None` where threads have a register for their blocks.
    pub fn thread_pages(self) -> Option<Range<TargetAddress>> {
        (THREADS_BELOW != 0).then(|| TargetAddress(self.process_page().0 - THREADS_BELOW as u64)..self.process_page())
    }

    /// As for a process with no threads in it yet.
    pub fn thread_table(self) -> Option<ThreadTable> {
        self.thread_pages().map(|pages| ThreadTable::at(pages.start))
    }

    pub fn extent(self, memory: &Memory) -> io::Result<Range<TargetAddress>> {
        Ok(self.0..self.0 + memory.read_word(self.0 + field::SIZE)?)
    }

    /// Makes every site of this runtime do nothing from now on.
    pub fn close_gate(self, memory: &Memory) -> io::Result<()> {
        let page = self.process_page();
        self.thread_table().into_iter().try_for_each(|mut table| table.close(memory))?;
        memory.write_words(page + offset_of!(Process, gate) as u64, &[page.0 + offset_of!(Process, closed_gate) as u64])
    }

    pub fn is_exposed(self, memory: &Memory) -> io::Result<bool> {
        Ok(memory.read_word(self.0 + field::IS_EXPOSED)? != 0)
    }

    pub fn set_exposed(self, is_exposed: bool, memory: &Memory) -> io::Result<()> {
        memory.write_words(self.0 + field::IS_EXPOSED, &[is_exposed.into()])
    }

    fn slot(self, place: usize) -> TargetAddress {
        self.0 + field::ENTRIES + (8 * ENTRY_WORDS * place) as u64
    }

    /// A free slot is `None`.
    fn slots(self, memory: &Memory) -> io::Result<Vec<Option<Entry>>> {
        let count = (memory.read_word(self.0 + field::COUNT)? as usize).min(MOST_ENTRIES);
        let mut bytes = vec![0; 8 * ENTRY_WORDS * count];
        memory.read(self.slot(0), &mut bytes)?;
        let entry = |words: &[[u8; 8]; ENTRY_WORDS]| {
            let [start, end, low, high, first, last] = words.map(|word| TargetAddress(u64::from_ne_bytes(word)));
            (start.0 != 0 && start < end).then_some(Entry { range: start..end, code: low..high, changes: first..last })
        };
        Ok(bytes.as_chunks().0.as_chunks().0.iter().map(entry).collect())
    }

    pub fn entries(self, memory: &Memory) -> io::Result<Vec<Entry>> {
        Ok(self.slots(memory)?.into_iter().flatten().collect())
    }

    pub fn add(self, entry: &Entry, memory: &Memory) -> io::Result<()> {
        let slots = self.slots(memory)?;
        let place = slots.iter().position(Option::is_none).unwrap_or(slots.len());
        if place == MOST_ENTRIES {
            return Err(io::Error::other(format!("the process has more than {MOST_ENTRIES} patched modules")));
        }
        let Entry { range, code, changes } = entry;
        memory.write_words(
            self.slot(place) + 8,
            &[range.end.0, code.start.0, code.end.0, changes.start.0, changes.end.0],
        )?;
        memory.write_words(self.slot(place), &[range.start.0])?;
        memory.write_words(self.0 + field::COUNT, &[slots.len().max(place + 1) as u64])
    }

    /// Changes the size of the entry that starts at `start`.
    pub fn resize(self, start: TargetAddress, size: u64, memory: &Memory) -> io::Result<()> {
        let is_it = |slot: &Option<Entry>| slot.as_ref().is_some_and(|entry| entry.range.start == start);
        let place = self.slots(memory)?.iter().position(is_it).ok_or(io::ErrorKind::NotFound)?;
        memory.write_words(self.slot(place) + 8, &[start.0 + size])
    }

    /// Removes the mappings that `is_chosen` accepts.
    pub fn unmap(
        self,
        is_chosen: impl Fn(&Entry) -> bool,
        memory: &Memory,
        injector: &mut Injector<'_>,
    ) -> io::Result<()> {
        for (place, slot) in self.slots(memory)?.into_iter().enumerate() {
            if let Some(Entry { range, .. }) = slot.filter(&is_chosen) {
                memory.write_words(self.slot(place), &[0])?;
                injector.unmap(&range)?;
            }
        }
        Ok(())
    }
}
