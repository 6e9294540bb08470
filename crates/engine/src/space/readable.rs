//! Sets up the table by which routines read with plain loads, and switches it off. `abi::readable` has the rules.

use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::time::{Duration, Instant};

use abi::layout::{PAGE, Process, SMALLEST_PAGE};
use abi::readable::{RANGES, READERS, Readable, Reader};
use model::TargetAddress;
use supervise::{Injector, Mapping, Memory, Tracee};

use super::Space;
use super::install::Installed;
use super::journal::{Entry, Journal};

/// The heap may grow this far, unless something is mapped there before.
const LARGEST_HEAP: u64 = 1 << 38;
/// A reader takes nanoseconds, unless it is waiting for a core or is stopped.
const PATIENCE: Duration = Duration::from_millis(200);

/// Its address in the process.
#[derive(Clone, Copy)]
pub(crate) struct Table(TargetAddress);

impl Journal {
    /// The table of this runtime, which may be an earlier informer's.
    pub fn readable(self, memory: &Memory) -> io::Result<Option<Table>> {
        let address = memory.read_word(self.process_page() + offset_of!(Process, readable) as u64)?;
        Ok((address != 0).then_some(Table(TargetAddress(address))))
    }

    /// Comes before the table is unmapped, since a thread in a stub may still come to look at it.
    pub fn forget_readable(self, memory: &Memory) -> io::Result<()> {
        memory.write_words(self.process_page() + offset_of!(Process, readable) as u64, &[0])
    }
}

impl Table {
    fn field(self, offset: usize) -> TargetAddress {
        self.0 + offset as u64
    }

    pub fn is_on(self, memory: &Memory) -> bool {
        let mut flag = [0; 4];
        memory.read(self.field(offset_of!(Readable, is_on)), &mut flag).is_ok() && flag != [0; 4]
    }

    pub fn has_readers(self, memory: &Memory) -> bool {
        // A system call is no barrier on every processor, and a reader's note answers an earlier write of informer's.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        let mut notes = [0; READERS * size_of::<Reader>()];
        memory.read(self.field(offset_of!(Readable, readers)), &mut notes).is_ok()
            && notes.iter().any(|&byte| byte != 0)
    }
}

impl Space {
    /// Without the room for it, or on a kernel before 4.14, every read is a system call.
    pub fn map_readable(&mut self, injector: &mut Injector<'_>) -> io::Result<()> {
        if self.room.is_limited {
            return Ok(());
        }
        let (size, memory) = (size_of::<Readable>().next_multiple_of(PAGE) as u64, self.memory()?);
        let map = |injector: &mut Injector<'_>, size| injector.map(None, size, libc::PROT_READ | libc::PROT_WRITE);
        let start = self.room.map_unlocked(size, true, injector, map)?;
        self.journal.add(&Entry::shared(start, size), &memory)?;
        if injector.call(libc::SYS_madvise, &[start.0, size, libc::MADV_WIPEONFORK as u64]).is_ok() {
            memory.write_words(self.process_page() + offset_of!(Process, readable) as u64, &[start.0])?;
            self.readable = Some(Table(start));
        }
        Ok(())
    }

    /// For a process in which no thread runs, once its modules are patched.
    pub fn start_plain_reads(&self, thread: Tracee) -> io::Result<()> {
        let Some(table) = self.readable.filter(|_| self.modules.iter().all(Installed::allows_plain_reads)) else {
            return Ok(());
        };
        let (mappings, own, memory) = (thread.mappings()?, self.own_ranges()?, self.memory()?);
        let is_own = |mapping: &Mapping| own.iter().any(|range| range.contains(&mapping.range.start));
        let is_all_own = |mapping: &Mapping| is_own(mapping) && own.iter().any(|range| range.end == mapping.range.end);
        let is_known = |mapping: &Mapping| {
            matches!(mapping.name.to_str(), Some("[vdso]" | "[vsyscall]" | "[uprobes]"))
                || is_all_own(mapping)
                || (!mapping.writable && self.modules.iter().any(|module| module.holds(mapping)))
        };
        if !mappings.iter().filter(|mapping| mapping.executable).all(is_known) {
            return Ok(());
        }
        let (ranges, highest_break) = anonymous_ranges(&mappings, thread.start_of_heap()?);
        let pages = ranges.iter().take(RANGES).flat_map(|range| [range.start, range.end]);
        let pages: Vec<_> = pages.map(|address| address.0 / SMALLEST_PAGE as u64).collect();
        memory.write_words(table.field(offset_of!(Readable, anonymous)), &pages)?;
        memory.write_words(table.field(offset_of!(Readable, range_count)), &[pages.len() as u64 / 2])?;
        memory.write_words(table.field(offset_of!(Readable, highest_break)), &[highest_break.0])?;
        let flags = [
            (offset_of!(Readable, process), thread.pid),
            (offset_of!(Readable, is_in_use), 1),
            (offset_of!(Readable, is_on), 1),
        ];
        flags.into_iter().try_for_each(|(offset, value)| memory.write(table.field(offset), &value.to_ne_bytes()))
    }

    /// Comes before any code can run whose system calls have no sites.
    pub fn stop_plain_reads(&self) {
        let Some((table, memory)) = self.readable.zip(self.memory.as_deref()) else { return };
        let start = Instant::now();
        // It fails only for a process that is gone.
        if table.is_on(memory) && memory.write(table.field(offset_of!(Readable, is_on)), &[0; 4]).is_ok() {
            while table.has_readers(memory) && start.elapsed() < PATIENCE {
                std::thread::sleep(Duration::from_micros(50));
            }
        }
    }
}

/// The room for the heap comes first, and then the rest by size. Also gives the heap's present end.
fn anonymous_ranges(mappings: &[Mapping], heap: TargetAddress) -> (Vec<Range<TargetAddress>>, TargetAddress) {
    let is_plain = |name: &str| matches!(name, "" | "[heap]" | "[stack]") || name.starts_with("[anon:");
    let is_anonymous = |mapping: &Mapping| {
        mapping.file.inode == 0 && !mapping.shared && !mapping.executable && mapping.name.to_str().is_some_and(is_plain)
    };
    let mut ranges: Vec<_> = mappings.iter().filter(|it| is_anonymous(it)).map(|it| it.range.clone()).collect();
    ranges.dedup_by(|later, earlier| (later.start == earlier.end).then(|| earlier.end = later.end).is_some());
    ranges.sort_by_key(|range| std::cmp::Reverse(range.end - range.start));
    let of_heap = mappings.iter().filter(|mapping| mapping.name.as_os_str() == "[heap]");
    let end = of_heap.map(|mapping| mapping.range.end).max().unwrap_or(heap);
    let start = TargetAddress(end.0.next_multiple_of(supervise::page_size()));
    let next = mappings.iter().find(|mapping| mapping.range.end > start).map_or(start, |mapping| mapping.range.start);
    ranges.insert(0, start..next.clamp(start, start + LARGEST_HEAP));
    (ranges, end)
}
