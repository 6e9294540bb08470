//! What informer has put into one address space: the runtime, the blocks and the modules' stubs.

pub(crate) mod changes;
pub(crate) mod detours;
pub(crate) mod install;
pub(crate) mod journal;
pub(crate) mod news;
mod readable;
pub(crate) mod room;
pub(crate) mod signals;
pub(crate) mod threads;

use std::cell::RefCell;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::AsFd;
use std::rc::Rc;

use abi::layout::{Control, GATE_CLOSED, PAGE, Process, THREADS_BELOW, UNLIMITED};
use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use model::TargetAddress;
use supervise::arch::{Machine, Native};
use supervise::{Context, Injector, Mapping, Memory, SharedFile, SharedView, Tracee};
use text::os_text;

use self::install::Installed;
use self::journal::{Entry, Journal};
use self::room::Room;
use self::threads::ThreadTable;
use crate::image::Image;
use crate::shared::{Arena, Region, Shared};

/// Room for the copies that step a thread out of the runtime.
const RUNTIME_SPARE: u64 = 64 << 10;

/// Executable memory of informer's: code, and after it room for the copies of `signals`.
#[derive(Clone)]
pub(crate) struct CodeArea {
    pub start: TargetAddress,
    pub spare: Range<TargetAddress>,
    /// Each copy as (copy, original, length).
    pub copies: Vec<(TargetAddress, TargetAddress, u64)>,
}

impl CodeArea {
    pub fn new(start: TargetAddress, code_size: u64, size: u64) -> Self {
        Self { start, spare: start + code_size.next_multiple_of(8)..start + size, copies: Vec::new() }
    }

    pub fn contains(&self, address: TargetAddress) -> bool {
        (self.start..self.spare.end).contains(&address)
    }
}

pub(crate) struct Space {
    /// `None` in the child of a process that has made itself unreadable.
    pub memory: Option<Rc<Memory>>,
    /// The name and the path of the executable.
    pub program: Rc<str>,
    pub executable: Rc<str>,
    pub journal: Journal,
    pub runtime: CodeArea,
    /// The control page and the tool's region.
    pub control: Range<TargetAddress>,
    pub arena: Rc<RefCell<Arena>>,
    /// Where each extent of the arena is mapped.
    extents: Vec<TargetAddress>,
    pub modules: Vec<Installed>,
    pub threads: usize,
    /// `None` where a thread has a register for its block.
    pub thread_table: Option<ThreadTable>,
    pub room: Room,
    pub log: news::LogReader,
    pub readable: Option<readable::Table>,
    /// How often the loader has told of a change.
    pub loads: u32,
    pub is_closed: bool,
    /// Why it was closed, if informer gave up on it.
    pub shortfall: Option<Rc<str>>,
    /// A saved context that informer cannot find may point into the stubs.
    pub is_exposed: bool,
}

fn runtime_size(image: &Image) -> u64 {
    (image.size() + RUNTIME_SPARE).next_multiple_of(PAGE as u64)
}

/// Maps the first `size` bytes of a view that starts where its file does.
fn map_start(
    (file, view): (&SharedFile, &SharedView),
    size: u64,
    room: Room,
    thread: Tracee,
    injector: &mut Injector<'_>,
) -> io::Result<TargetAddress> {
    match view.map_if_apart(thread, injector)? {
        Some(start) => injector.call(libc::SYS_mremap, &[start.0, view.size() as u64, size, 0]).map(TargetAddress),
        None => room.map_unlocked(size, true, injector, |injector, size| injector.map_shared(file.as_fd(), size)),
    }
}

/// The middle of the widest free range, where a mapping can grow without moving.
fn far_from_all(mappings: &[Mapping]) -> Option<TargetAddress> {
    let in_user_space = mappings
        .windows(2)
        .filter(|pair| pair[1].range.end.0 <= <patch::arch::Native as patch::arch::Isa>::END_OF_USER_SPACE);
    let (width, start) =
        in_user_space.map(|pair| (pair[1].range.start - pair[0].range.end, pair[0].range.end)).max()?;
    Some(start + (width / 2).next_multiple_of(PAGE as u64))
}

impl Space {
    /// Whether an earlier informer's runtime is the same as this one's.
    pub fn can_reuse(journal: Journal, image: &Image, memory: &Memory) -> bool {
        let wanted = image.bytes_for(journal.runtime());
        let mut found = vec![0; wanted.len()];
        journal.extent(memory).is_ok_and(|extent| extent.end - journal.runtime() == runtime_size(image))
            && memory.read(journal.runtime(), &mut found).is_ok()
            && found == wanted
    }

    /// Maps the shared memory into a process in which no thread runs, and the runtime unless one is `kept`.
    pub fn set_up(
        (shared, image): (&Shared, &Image),
        thread: Tracee,
        memory: Rc<Memory>,
        mut room: Room,
        kept: Option<Journal>,
        injector: &mut Injector<'_>,
    ) -> io::Result<Self> {
        let executable = thread.program_path()?;
        let mut arena = Arena::new(shared.shapes, room.is_limited)?;
        let blocks = arena.place_of(0).map(|(number, _)| arena.extent(number))?;
        let (size, region_size) = (runtime_size(image), shared.region.mapped_size(room.is_limited));
        if room.is_limited {
            let all = Journal::SIZE + size + region_size + blocks.size() as u64;
            room.make(thread, all, all)?;
        }
        let journal = match kept {
            Some(journal) => journal.set_exposed(true, &memory).map(|()| journal)?,
            None => {
                let map = |injector: &mut Injector<'_>, size| injector.map(None, size, PROT_READ | PROT_EXEC);
                let start = room.map_unlocked(Journal::SIZE + size, true, injector, map)?;
                injector.call(libc::SYS_mprotect, &[start.0, Journal::SIZE, (PROT_READ | PROT_WRITE) as u64])?;
                let journal = Journal::begin(start, Journal::SIZE + size, &memory)?;
                memory.write(journal.runtime(), &image.bytes_for(journal.runtime())).map(|()| journal)?
            }
        };
        match (journal.thread_pages().map(|pages| pages.start), kept) {
            (Some(table), Some(_)) => memory.write(table, &[0; size_of::<abi::threads::Table>()])?,
            (Some(table), None) => {
                _ = injector.call(libc::SYS_madvise, &[table.0, THREADS_BELOW as u64, libc::MADV_WIPEONFORK as u64])?
            }
            (None, _) => {}
        }
        let mut control = map_start((&shared.file, &shared.region.view), region_size, room, thread, injector)?;
        if region_size < shared.region.view.size() as u64
            && let Some(place) = far_from_all(&thread.mappings()?)
        {
            let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;
            control.0 = injector.call(libc::SYS_mremap, &[control.0, region_size, region_size, flags, place.0])?;
        }
        journal.add(&Entry::shared(control, region_size), &memory)?;
        let first_extent = map_start((&arena.file, &blocks), blocks.size() as u64, room, thread, injector)?;
        journal.add(&Entry::shared(first_extent, blocks.size() as u64), &memory)?;

        let (start, process_page) = (journal.runtime(), journal.process_page());
        let fields = [
            (offset_of!(Process, gate), control.0 + offset_of!(Control, gate) as u64),
            (offset_of!(Process, closed_gate), GATE_CLOSED.into()),
            (offset_of!(Process, control), control.0),
            (offset_of!(Process, library), start.0 + image.library),
            (offset_of!(Process, room), if room.is_limited { 0 } else { UNLIMITED as u64 }),
            (offset_of!(Process, has_scalable_vectors), Native::has_scalable_vectors().into()),
            (offset_of!(Process, has_streaming_vectors), Native::has_streaming_vectors().into()),
            (offset_of!(Process, has_memory_tags), Native::has_memory_tags().into()),
            (offset_of!(Process, page_size), supervise::page_size()),
        ];
        let mut words = [0; size_of::<Process>() / 8];
        fields.into_iter().for_each(|(offset, value)| words[offset / 8] |= value << (8 * (offset % 8)));
        memory.write_words(process_page, &words)?;
        Ok(Self {
            memory: Some(memory),
            program: os_text(executable.file_name().unwrap_or_default()).into(),
            executable: os_text(&executable).into(),
            journal,
            runtime: CodeArea::new(start, image.size(), size),
            control: control..control + region_size,
            arena: Rc::new(RefCell::new(arena)),
            extents: vec![first_extent],
            modules: Vec::new(),
            threads: 0,
            thread_table: journal.thread_table(),
            room,
            log: news::LogReader::default(),
            readable: None,
            loads: 0,
            is_closed: false,
            shortfall: None,
            is_exposed: false,
        })
    }

    /// The copy that a forked child has.
    pub fn forked(&self, child: Tracee) -> Self {
        let mut space = Self {
            memory: Memory::of(child).ok().map(Rc::new),
            program: self.program.clone(),
            executable: self.executable.clone(),
            control: self.control.clone(),
            shortfall: self.shortfall.clone(),
            runtime: self.runtime.clone(),
            arena: self.arena.clone(),
            extents: self.extents.clone(),
            modules: self.modules.clone(),
            threads: 0,
            thread_table: self.journal.thread_table(),
            ..*self
        };
        // Another thread may have been given more between the fork and its report.
        if let Some(memory) = space.memory.clone().filter(|_| self.threads > 1) {
            space
                .extents
                .truncate(self.extents.iter().take_while(|&&extent| memory.read_word(extent).is_ok()).count().max(1));
            space.modules.retain(|module| module.stubs.iter().all(|stubs| memory.read_word(stubs.start).is_ok()));
            space.runtime.copies.clear();
            space.modules.iter_mut().flat_map(|module| &mut module.stubs).for_each(|stubs| stubs.copies.clear());
        }
        space
    }

    pub fn memory(&self) -> io::Result<Rc<Memory>> {
        self.memory.clone().ok_or_else(|| io::Error::other("the process has made its memory unreadable"))
    }

    /// Whether informer hears of each module that comes.
    pub fn has_loader(&self) -> bool {
        self.modules.iter().any(|module| module.is_patched && module.module.own.announces_modules)
    }

    pub fn process_page(&self) -> TargetAddress {
        self.journal.process_page()
    }

    /// Makes every site in the space do nothing from now on.
    pub fn close(&mut self) -> io::Result<()> {
        self.is_closed = true;
        self.thread_table.iter_mut().for_each(ThreadTable::keep_closed);
        self.journal.close_gate(&*self.memory()?)
    }

    /// Comes with the closing of any gate, since not every stub tests that.
    pub fn close_thread_table(&mut self) {
        if let Some((table, memory)) = self.thread_table.as_mut().zip(self.memory.as_ref()) {
            // It fails only for a process that is gone.
            _ = table.close(memory);
        }
    }

    /// Takes out every site, and those on restorers last.
    pub fn restore_code(&mut self, contexts: &mut [Context]) -> io::Result<()> {
        let memory = self.memory()?;
        self.stop_plain_reads();
        self.modules.sort_by_key(|module| module.module.own.restorers);
        self.modules.iter_mut().rev().try_for_each(|module| module.restore(contexts, &memory))
    }

    pub fn is_sandboxed(&self) -> bool {
        let mut flag = [0; 4];
        let place = self.process_page() + offset_of!(Process, sandboxed) as u64;
        self.memory.as_ref().is_some_and(|memory| memory.read(place, &mut flag).is_ok()) && flag != [0; 4]
    }

    /// Whether a thread that holds its signals back cannot unblock them by itself.
    pub fn awaits_releases(&self) -> bool {
        Native::has_scalable_vectors() || Native::has_streaming_vectors() || self.is_sandboxed()
    }

    pub fn mark_sandboxed(&self) -> io::Result<()> {
        self.memory()?.write(self.process_page() + offset_of!(Process, sandboxed) as u64, &1u32.to_ne_bytes())
    }

    /// `None` if its extent is not mapped here yet.
    pub fn block_address(&self, slot: u64) -> Option<TargetAddress> {
        let (extent, offset) = self.arena.borrow_mut().place_of(slot).ok()?;
        Some(*self.extents.get(extent)? + offset)
    }

    /// Maps extents up to the one with `slot`.
    pub fn extend(&mut self, slot: u64, thread: Tracee, injector: &mut Injector<'_>) -> io::Result<()> {
        let (wanted, _) = self.arena.borrow_mut().place_of(slot)?;
        for number in self.extents.len()..=wanted {
            let [last, next] = [number - 1, number].map(|number| self.arena.borrow().extent(number));
            let (page, size) = (PAGE as u64, next.size() as u64);
            self.make_own_room(thread, page + size)?;
            let mapped = match next.map_if_apart(thread, injector)? {
                Some(start) => start..start + size,
                None => {
                    // A remap of no bytes maps the same file again, and needs no descriptor.
                    let last_page = self.extents[number - 1].0 + last.size() as u64 - page;
                    let arguments = [last_page, 0, page + size, libc::MREMAP_MAYMOVE as u64];
                    let start = TargetAddress(injector.call(libc::SYS_mremap, &arguments)?);
                    start..start + page + size
                }
            };
            self.journal.add(&Entry::shared(mapped.start, mapped.end - mapped.start), &*self.memory()?)?;
            self.extents.push(TargetAddress(mapped.end.0 - size));
        }
        Ok(())
    }

    /// Maps as much of the tool's region as the space needs now, and no more.
    pub fn fit_region(&mut self, region: &Region, thread: Tracee, injector: &mut Injector<'_>) -> io::Result<()> {
        let (start, old) = (self.control.start, self.control.end - self.control.start);
        let new = region.mapped_size(true).max(if self.room.is_limited { 0 } else { old });
        if new != old {
            let memory = self.memory()?;
            if new > old {
                self.make_own_room(thread, new - old)?;
            }
            self.journal.resize(start, new.min(old), &memory)?;
            injector.call(libc::SYS_mremap, &[start.0, old, new, 0])?;
            self.control.end = start + new;
            self.journal.resize(start, new, &memory)?;
        }
        Ok(())
    }
}
