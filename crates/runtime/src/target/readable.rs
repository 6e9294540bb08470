//! Reads the program's memory with plain loads, and keeps the table that makes that safe. `abi::readable` has the rules.

use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use abi::kernel::*;
use abi::layout::{Block, Process, SMALLEST_PAGE};
use abi::readable::{ASK_KERNEL, MAPPING_CALLS, READERS, Readable};
use abi::system_call::*;

use super::arch::{Machine, Native, Registers, SavedRegisters};
use super::kernel;
use super::requests::HUGE_PAGE;
use super::thread::Thread;

const PAGE: u64 = SMALLEST_PAGE as u64;
const ONES: u64 = u64::MAX / 0xff;
const ALL_PAGES: Range<u64> = 1..u64::MAX;
/// A thread that holds the lock for this many naps may have been killed.
const MOST_NAPS: u32 = 2000;
/// In `Block::mapping_call`, above the call's number.
const MOVES_ANONYMOUS: u64 = 1 << 32;

#[derive(Clone, Copy)]
struct Table<'a> {
    thread: Thread<'a>,
    shared: &'a Readable,
}

fn pages_of(start: u64, size: u64) -> Range<u64> {
    start / PAGE..start.saturating_add(size).div_ceil(PAGE)
}

/// The kernel rounds the size of such a mapping up. Any file may be one of hugetlbfs.
fn may_be_huge(flags: u64) -> bool {
    flags & (MAP_ANONYMOUS | MAP_HUGETLB) != MAP_ANONYMOUS
}

/// Copies up to `size` bytes, and for a text no more than it takes to get its zero. Gives how many, or `ASK_KERNEL`.
///
/// # Safety
/// `to` has room for `size` bytes.
pub unsafe extern "C" fn read_plainly(
    to: *mut u8,
    size: u64,
    from: u64,
    is_text: u32,
    block: &Block,
    process: &Process,
) -> isize {
    let table = Table::of(block, process).filter(|table| table.shared.process.load(Relaxed) == block.pid.load(Relaxed));
    let Some(table @ Table { shared, .. }) = table else { return ASK_KERNEL };
    let (note, mut done) = (&shared.readers[block.tid.load(Relaxed) as usize % READERS].0, 0);
    while done < size {
        let (address, page) = (from.wrapping_add(done), from.wrapping_add(done) / PAGE);
        let known = &shared.pages[page as usize % shared.pages.len()];
        if page == 0 || known.load(Relaxed) != page {
            match table.learn(page) {
                Some(true) => {}
                Some(false) => break,
                None => return ASK_KERNEL,
            }
        }
        if note.compare_exchange(0, page, SeqCst, Relaxed).is_err() {
            return ASK_KERNEL;
        }
        let is_safe = known.load(SeqCst) == page && shared.is_on.load(SeqCst) != 0;
        let length = (size - done).min(PAGE - address % PAGE);
        // SAFETY: the page stays readable until the note is cleared or the gate closes. The caller vouches for the room.
        let copied = if is_safe { unsafe { copy(to.add(done as usize), address, length, is_text != 0) } } else { None };
        note.store(0, Release);
        match copied {
            Some((bytes, true)) => return (done + bytes) as isize,
            Some((bytes, false)) => done += bytes,
            None => return ASK_KERNEL,
        }
    }
    done as isize
}

/// Gives how many bytes it has copied, and whether the last is a text's zero. `None` if the gate closes, since the sites
/// then no longer keep the table.
///
/// # Safety
/// Both places have `length` bytes, and those at `from` are in one page.
#[inline(always)]
unsafe fn copy(to: *mut u8, from: u64, length: u64, is_text: bool) -> Option<(u64, bool)> {
    let mut done = 0;
    while done < length {
        let lead = (from + done) % 8;
        // SAFETY: an aligned word lies in one page.
        let word = unsafe { Native::load_if_open(from + done - lead) }? >> (8 * lead);
        let (held, zeros) = ((8 - lead).min(length - done), word.wrapping_sub(ONES) & !word & ONES << 7);
        let through_zero = if is_text { u64::from(zeros.trailing_zeros() / 8) + 1 } else { u64::MAX };
        let bytes = held.min(through_zero);
        // SAFETY: the caller vouches for the room. Volatile stores keep the compiler from calling `memcpy`.
        unsafe {
            match bytes {
                8 => to.add(done as usize).cast::<u64>().write_unaligned(word),
                _ => (0..bytes).for_each(|at| to.add((done + at) as usize).write_volatile((word >> (8 * at)) as u8)),
            }
        }
        done += bytes;
        if through_zero <= held {
            return Some((done, true));
        }
    }
    Some((done, false))
}

/// The site's argument is not 0 in the dynamic loader, whose new code informer patches before it runs.
pub extern "C" fn before_mapping(registers: &Registers, block: &Block, process: &Process) {
    let Some(table @ Table { shared, .. }) = Table::of(block, process) else { return };
    let number = u64::from(registers.system_call() as u32);
    let [first, second, third] = table.thread.as_kernel_takes(number, registers.system_call_arguments());
    let (flags, named, [stack, call]) =
        (registers.fourth_system_call_argument(), pages_of(first, second), &block.mapping_call);
    // A handler may have jumped away from the last call here.
    _ = stack.compare_exchange(registers.stack_pointer(), 0, Relaxed, Relaxed);
    let is_library = registers.argument != 0 && flags & MAP_ANONYMOUS == 0;
    let at_risk = match number {
        _ if !MAPPING_CALLS.contains(&number) => return,
        MMAP if third & PROT_EXEC == 0 || is_library => match flags & MAP_FIXED != 0 {
            true if first.is_multiple_of(HUGE_PAGE) && may_be_huge(flags) => ALL_PAGES,
            true => named.clone(),
            false => 0..0,
        },
        MPROTECT if third & (PROT_EXEC | PROT_GROWSDOWN) == PROT_GROWSDOWN => ALL_PAGES,
        MPROTECT if third & PROT_EXEC == 0 => named.clone(),
        MREMAP if flags & MREMAP_FIXED != 0 => ALL_PAGES,
        MUNMAP | MREMAP | MADVISE => named.clone(),
        BRK if first == 0 => return,
        BRK => first / PAGE..table.thread.whole_pages(shared.highest_break.fetch_max(first, Relaxed)) / PAGE,
        SHMAT if second == 0 && third & SHM_EXEC == 0 => return,
        // A userfaultfd can move pages away.
        IOCTL if u32::from((second >> 8) as u8) != USERFAULTFD_IOC => return,
        _ => return table.switch_off(),
    };
    let changed = table.change(|| {
        shared.open_calls.fetch_add(1, SeqCst);
        let moves_anonymous = number == MREMAP && table.is_anonymous(named.start);
        call.store(number | if moves_anonymous { MOVES_ANONYMOUS } else { 0 }, Relaxed);
        stack.store(registers.stack_pointer(), Relaxed);
        // The processor reads memory that is only writable, and the kernel does not.
        if matches!(number, MUNMAP | MREMAP) || (number == MPROTECT && third == PROT_WRITE) {
            table.remove_range(named);
        }
        table.forget(at_risk.clone());
    });
    changed.into_iter().for_each(|()| table.await_readers(at_risk.clone()));
}

/// A call that never gets here stays open, so that no page is added again.
pub extern "C" fn after_mapping(registers: &Registers, block: &Block, process: &Process) {
    let [stack, call] = &block.mapping_call;
    let is_open = stack.compare_exchange(registers.stack_pointer(), 0, Relaxed, Relaxed).is_ok();
    let Some(table) = Table::of(block, process).filter(|_| is_open) else { return };
    let (result, call) = (registers.result(), call.load(Relaxed));
    let [_, second, third] = table.thread.as_kernel_takes(call & !MOVES_ANONYMOUS, registers.system_call_arguments());
    let flags = registers.fourth_system_call_argument();
    let (mapped, is_anonymous) = match call & !MOVES_ANONYMOUS {
        _ if (result as i64) < 0 => (0..0, false),
        MMAP if may_be_huge(flags) && result.is_multiple_of(HUGE_PAGE) => {
            (pages_of(result, second.next_multiple_of(HUGE_PAGE)), false)
        }
        MMAP => {
            (pages_of(result, second), !may_be_huge(flags) && flags & MAP_TYPE == MAP_PRIVATE && third != PROT_WRITE)
        }
        MREMAP => (pages_of(result, third), call & MOVES_ANONYMOUS != 0),
        _ => (0..0, false),
    };
    table.change(|| {
        table.remove_range(mapped.clone());
        if is_anonymous {
            table.add_range(mapped);
        }
        table.shared.open_calls.fetch_sub(1, SeqCst);
    });
}

impl<'a> Table<'a> {
    #[inline(always)]
    fn of(block: &'a Block, process: &'a Process) -> Option<Self> {
        // SAFETY: informer maps the table before it stores the address, and any bits are valid for it.
        let shared = unsafe { (process.readable as *const Readable).as_ref() }?;
        Some(Self { thread: Thread { block, process }, shared })
    }

    /// Whether the page can be read, and is in the table. `None` if it cannot be there. It never waits.
    #[cold]
    fn learn(self, page: u64) -> Option<bool> {
        let shared = self.shared;
        let generation = shared.generation.load(SeqCst);
        if shared.is_on.load(Relaxed) == 0 || shared.open_calls.load(SeqCst) != 0 || !self.is_anonymous(page) {
            return None;
        } else if !kernel::can_read(page * PAGE) {
            return Some(false);
        }
        shared.lock.compare_exchange(0, 1, SeqCst, Relaxed).ok()?;
        let is_current = shared.generation.load(Relaxed) == generation;
        if is_current {
            shared.pages[page as usize % shared.pages.len()].store(page, SeqCst);
        }
        shared.lock.store(0, Release);
        is_current.then_some(true)
    }

    /// Runs `act` under the lock. `None` if the table is switched off instead.
    fn change(self, act: impl FnOnce()) -> Option<()> {
        for _ in 0..MOST_NAPS {
            if self.shared.is_on.load(SeqCst) == 0 {
                break;
            } else if self.shared.lock.compare_exchange(0, 1, SeqCst, Relaxed).is_ok() {
                act();
                // Last, so that whoever has seen a part of the change has an earlier generation.
                self.shared.generation.fetch_add(1, SeqCst);
                self.shared.lock.store(0, Release);
                return Some(());
            }
            self.thread.nap();
        }
        self.switch_off();
        None
    }

    fn switch_off(self) {
        self.shared.is_on.store(0, SeqCst);
        self.await_readers(ALL_PAGES);
        self.shared.is_in_use.store(0, SeqCst);
    }

    fn await_readers(self, pages: Range<u64>) {
        let mut patience = 8 * MOST_NAPS;
        for reader in self.shared.readers.iter().filter(|_| !pages.is_empty()) {
            while pages.contains(&reader.0.load(SeqCst)) && reader.0.load(SeqCst) != 0 && patience > 0 {
                self.thread.nap();
                patience -= u32::from(!self.thread.is_attended());
            }
        }
    }

    fn forget(self, pages: Range<u64>) {
        for page in pages.clone().take(self.shared.pages.len()) {
            let known = &self.shared.pages[page as usize % self.shared.pages.len()];
            if pages.contains(&known.load(Relaxed)) {
                known.store(0, SeqCst);
            }
        }
    }

    fn ranges(self) -> impl Iterator<Item = Range<u64>> {
        let ranges = self.shared.anonymous.iter().take(self.shared.range_count.load(Relaxed) as usize);
        ranges.map(|[start, end]| start.load(Relaxed)..end.load(Relaxed))
    }

    fn is_anonymous(self, page: u64) -> bool {
        self.ranges().any(|range| range.contains(&page))
    }

    fn set_range(self, place: usize, range: Range<u64>) -> Option<()> {
        let [start, end] = self.shared.anonymous.get(place)?;
        start.store(range.start, Relaxed);
        end.store(range.end, Relaxed);
        self.shared.range_count.fetch_max(place as u64 + 1, Relaxed);
        Some(())
    }

    /// One that finds no room is left to the kernel.
    fn add_range(self, new: Range<u64>) {
        let touches = |old: &Range<u64>| !old.is_empty() && (old.start == new.end || old.end == new.start);
        let free = || self.ranges().take_while(|old| !old.is_empty()).count();
        match self.ranges().enumerate().find(|(_, old)| touches(old)) {
            Some((place, old)) => self.set_range(place, old.start.min(new.start)..old.end.max(new.end)),
            None => self.set_range(free(), new.clone()),
        };
    }

    fn remove_range(self, gone: Range<u64>) {
        for (place, old) in
            self.ranges().enumerate().filter(|(_, old)| old.start.max(gone.start) < old.end.min(gone.end))
        {
            self.set_range(place, old.start..gone.start);
            if gone.end < old.end {
                self.add_range(gone.end..old.end);
            }
        }
    }
}
