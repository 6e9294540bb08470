//! What informer has put into one address space: the runtime, the blocks and the modules' stubs.

use std::cell::RefCell;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::AsFd;
use std::rc::Rc;

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use runtime::layout::{Control, GATE_CLOSED, PAGE, Process};
use supervise::{Borrowed, Memory, SharedFile, TargetAddress, Tracee};

use super::image::Image;
use super::install::Installed;
use super::journal::{Entry, Journal};
use super::shared::{Arena, Shared};

/// The first extent of an arena has this many blocks, and each later one doubles the total.
const FIRST_EXTENT: u64 = 2;
/// Room for the copies that step a thread out of the runtime.
const RUNTIME_SPARE: u64 = 16 * PAGE as u64;

/// Executable memory of informer's: code, and after it room for the copies of `signals`.
#[derive(Clone)]
pub(super) struct CodeArea {
    pub start: TargetAddress,
    pub spare: Range<TargetAddress>,
    /// Each copy as (copy, original, length).
    pub copies: Vec<(TargetAddress, TargetAddress, u64)>,
}

impl CodeArea {
    pub fn new(start: TargetAddress, code_size: u64, size: u64) -> Self {
        Self { start, spare: start + code_size..start + size, copies: Vec::new() }
    }

    pub fn contains(&self, address: TargetAddress) -> bool {
        (self.start..self.spare.end).contains(&address)
    }
}

pub(super) struct Space {
    /// `None` in the child of a process that has made itself unreadable.
    pub memory: Option<Rc<Memory>>,
    pub program: Rc<str>,
    pub journal: Journal,
    pub runtime: CodeArea,
    pub control: TargetAddress,
    pub arena: Rc<RefCell<Arena>>,
    /// Where each extent of the arena is mapped.
    extents: Vec<TargetAddress>,
    pub modules: Vec<Installed>,
    pub threads: usize,
    pub is_closed: bool,
    /// A saved context that informer cannot find may point into the stubs.
    pub is_exposed: bool,
}

fn runtime_size(image: &Image) -> u64 {
    (image.size() + RUNTIME_SPARE).next_multiple_of(PAGE as u64)
}

/// The slots of an extent.
fn slots(extent: usize) -> Range<u64> {
    (if extent == 0 { 0 } else { FIRST_EXTENT << (extent - 1) })..FIRST_EXTENT << extent
}

impl Space {
    /// Whether an earlier informer's runtime is the same as this one's.
    pub fn can_reuse(journal: Journal, image: &Image, memory: &Memory) -> bool {
        let mut found = vec![0; image.size() as usize];
        journal.extent(memory).is_ok_and(|extent| extent.end - journal.runtime() == runtime_size(image))
            && memory.read(journal.runtime(), &mut found).is_ok()
            && found == image.bytes_for(journal.runtime())
    }

    /// Maps the shared memory into a process in which no thread runs, and the runtime unless one is `kept`.
    pub fn set_up(
        memory: Rc<Memory>,
        program: Rc<str>,
        arena: Arena,
        kept: Option<Journal>,
        shared: &Shared,
        image: &Image,
        borrowed: &mut Borrowed<'_>,
    ) -> io::Result<Self> {
        let size = runtime_size(image);
        let journal = match kept {
            Some(journal) => journal.set_exposed(true, &memory).map(|()| journal)?,
            None => {
                let start = borrowed.map(None, Journal::SIZE + size, PROT_READ | PROT_EXEC)?;
                borrowed.call(libc::SYS_mprotect, &[start.0, Journal::SIZE, (PROT_READ | PROT_WRITE) as u64])?;
                let journal = Journal::begin(start, Journal::SIZE + size, &memory)?;
                memory.write(journal.runtime(), &image.bytes_for(journal.runtime())).map(|()| journal)?
            }
        };
        let mut map_shared = |file: &SharedFile, size: u64| {
            let start = borrowed.map_shared(file.as_fd(), size)?;
            journal.add(&Entry::shared(start, size), &memory).map(|()| start)
        };
        let control = map_shared(&shared.file, shared.region.mapped_size())?;
        let first_extent = map_shared(&arena.file, FIRST_EXTENT * arena.block_size)?;

        let (start, process_page) = (journal.runtime(), journal.process_page());
        let fields = [
            (offset_of!(Process, gate), control.0 + offset_of!(Control, gate) as u64),
            (offset_of!(Process, closed_gate), GATE_CLOSED.into()),
            (offset_of!(Process, control), control.0),
            (offset_of!(Process, library), start.0 + image.library),
        ];
        let mut words = [0; size_of::<Process>() / 8];
        fields.into_iter().for_each(|(offset, value)| words[offset / 8] = value);
        memory.write_words(process_page, &words)?;
        Ok(Self {
            memory: Some(memory),
            program,
            journal,
            runtime: CodeArea::new(start, image.size(), size),
            control,
            arena: Rc::new(RefCell::new(arena)),
            extents: vec![first_extent],
            modules: Vec::new(),
            threads: 0,
            is_closed: false,
            is_exposed: false,
        })
    }

    /// The copy that a forked child has.
    pub fn forked(&self, child: Tracee) -> Self {
        let mut space = Self {
            memory: Memory::of(child).ok().map(Rc::new),
            program: self.program.clone(),
            runtime: self.runtime.clone(),
            arena: self.arena.clone(),
            extents: self.extents.clone(),
            modules: self.modules.clone(),
            threads: 0,
            ..*self
        };
        // Another thread may have been given more between the fork and its report.
        if let Some(memory) = space.memory.clone().filter(|_| self.threads > 1) {
            space
                .extents
                .truncate(self.extents.iter().take_while(|&&extent| memory.read_word(extent).is_ok()).count().max(1));
            space
                .modules
                .retain(|module| module.stubs.as_ref().is_none_or(|stubs| memory.read_word(stubs.start).is_ok()));
            space.runtime.copies.clear();
            space.modules.iter_mut().flat_map(|module| &mut module.stubs).for_each(|stubs| stubs.copies.clear());
        }
        space
    }

    pub fn memory(&self) -> io::Result<Rc<Memory>> {
        self.memory.clone().ok_or_else(|| io::Error::other("the process has made its memory unreadable"))
    }

    pub fn process_page(&self) -> TargetAddress {
        self.journal.process_page()
    }

    /// Makes every site in the space do nothing from now on.
    pub fn close(&mut self) -> io::Result<()> {
        self.is_closed = true;
        self.journal.close_gate(&*self.memory()?)
    }

    pub fn is_sandboxed(&self) -> bool {
        let mut flag = [0; 4];
        let place = self.process_page() + offset_of!(Process, sandboxed) as u64;
        self.memory.as_ref().is_some_and(|memory| memory.read(place, &mut flag).is_ok()) && flag != [0; 4]
    }

    pub fn mark_sandboxed(&self) -> io::Result<()> {
        self.memory()?.write(self.process_page() + offset_of!(Process, sandboxed) as u64, &1u32.to_ne_bytes())
    }

    pub fn block_address(&self, slot: u64) -> Option<TargetAddress> {
        let (extent, &start) = self.extents.iter().enumerate().find(|&(extent, _)| slots(extent).contains(&slot))?;
        Some(start + (slot - slots(extent).start) * self.arena.borrow().block_size)
    }

    /// Maps extents up to the one with `slot`. A remap of no bytes maps the same file again, and needs no descriptor.
    pub fn extend(&mut self, slot: u64, borrowed: &mut Borrowed<'_>) -> io::Result<()> {
        let block_size = self.arena.borrow().block_size;
        while let Some((last, &start)) =
            self.extents.iter().enumerate().next_back().filter(|&(last, _)| slots(last).end <= slot)
        {
            let last_page = start.0 + slots(last).count() as u64 * block_size - PAGE as u64;
            let size = PAGE as u64 + slots(last + 1).count() as u64 * block_size;
            let mapped = borrowed.call(libc::SYS_mremap, &[last_page, 0, size, libc::MREMAP_MAYMOVE as u64])?;
            self.journal.add(&Entry::shared(TargetAddress(mapped), size), &*self.memory()?)?;
            self.extents.push(TargetAddress(mapped + PAGE as u64));
        }
        Ok(())
    }
}
