//! The moments at which a thread must wait for informer to act.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use abi::arch::{Abi, RESULT_REPLACES_ARGUMENT};
use abi::kernel::*;
use abi::layout::{Block, JOURNAL_BELOW, Journal, Process, RECENT_UNMAPS, Request, UNLIMITED};
use abi::system_call::*;

use super::arch::{Machine, Native, Registers, SavedRegisters};
use super::kernel;
use super::thread::Thread;

pub const HUGE_PAGE: u64 = 2 << 20;

impl Thread<'_> {
    /// The arguments of a call as the kernel takes them: an address to map without its tag, and sizes in whole pages.
    pub fn as_kernel_takes(self, number: u64, [first, second, third]: [u64; 3]) -> [u64; 3] {
        if !matches!(number, MMAP | MUNMAP | MPROTECT | PKEY_MPROTECT | MADVISE | MREMAP) {
            return [first, second, third];
        }
        let third = if number == MREMAP { self.whole_pages(third) } else { third };
        [first & abi::arch::Native::UNTAGGED, self.whole_pages(second), third]
    }

    pub fn whole_pages(self, size: u64) -> u64 {
        size.saturating_add(self.process.page_size - 1) & !(self.process.page_size - 1)
    }

    pub fn starts_page(self, address: u64) -> bool {
        address & (self.process.page_size - 1) == 0
    }

    pub fn ask(self, request: Request, arguments: [u64; 2]) {
        self.block.request_arguments.iter().zip(arguments).for_each(|(slot, argument)| slot.store(argument, Relaxed));
        self.block.request.store(request as u32, SeqCst);
        self.control().requests.fetch_add(1, SeqCst);
        let since = kernel::ticks();
        self.ring_doorbell();
        while self.block.request.load(SeqCst) != 0 && self.is_attended() {
            self.wait(&self.block.request, request as u32);
        }
        // informer may have patched code meanwhile.
        Native::await_earlier_instructions();
        self.block.waited_for_answers.fetch_add(kernel::ticks().saturating_sub(since), Relaxed);
    }

    /// For a call that informer may make in the thread's place.
    fn hand_over(self, request: Request, arguments: [u64; 2], registers: &mut Registers) {
        self.ask(request, arguments);
        if self.block.request_arguments[0].load(SeqCst) == 0 {
            // This takes no arguments, and succeeds.
            registers.set_system_call(SCHED_YIELD);
        }
    }

    /// Whether a range meets patched code, or with `or_own` one of informer's mappings.
    fn has_patches_in(self, start: u64, size: u64, or_own: bool) -> bool {
        // SAFETY: informer maps the journal with the `Process` page, and any bits are valid for it.
        let journal = unsafe { &*((&raw const *self.process as usize - JOURNAL_BELOW) as *const Journal) };
        let entries = journal.entries.iter().take(journal.count.load(Relaxed) as usize);
        let meets =
            |[low, high]: &[AtomicU64; 2]| start < high.load(Relaxed) && low.load(Relaxed) < start.saturating_add(size);
        let runtime = &raw const *journal as u64;
        let is_in_runtime = start < runtime + journal.size && runtime < start.saturating_add(size);
        let mut entries = entries.filter(|entry| entry.range[0].load(Relaxed) != 0);
        (or_own && is_in_runtime) || entries.any(|entry| meets(&entry.code) || (or_own && meets(&entry.range)))
    }

    /// In `/proc/self/mem`, an offset is an address, and even code can be written.
    fn reaches_patches(self, descriptor: u64, offset: u64, size: u64) -> bool {
        self.has_patches_in(offset, size, false) && !self.is_sandboxed() && kernel::is_in_proc(descriptor)
    }

    /// Under a limit on address space, informer's mappings must not be what makes the program's fail.
    fn take_room(self, size: impl FnOnce() -> u64) {
        if self.process.room.load(Relaxed) != UNLIMITED {
            let size = size().min(1 << 48) as i64;
            if size > 0 && self.process.room.fetch_sub(size, Relaxed) < size {
                self.ask(Request::Room, [size as u64, 0]);
            }
        }
    }

    fn log_mapping(self, number: u64, [start, size, protection, flags]: [u64; 4]) {
        let log = &self.process.mappings;
        match number {
            MMAP if protection & PROT_EXEC != 0 && flags & MAP_ANONYMOUS == 0 => {
                _ = log.code_mappings.fetch_add(1, Relaxed)
            }
            MUNMAP => {
                let [low, high] = &log.unmapped[log.unmaps.fetch_add(1, Relaxed) as usize % RECENT_UNMAPS];
                low.store(start, Relaxed);
                high.store(start.saturating_add(size), Relaxed);
            }
            // It may make any number of mappings code, so it passes for more unmaps than the log holds.
            MPROTECT | PKEY_MPROTECT if protection & PROT_EXEC != 0 => {
                _ = log.unmaps.fetch_add(RECENT_UNMAPS as u64 + 1, Relaxed)
            }
            _ => {}
        }
    }

    fn give_room_back(self, size: u64) {
        if self.process.room.load(Relaxed) != UNLIMITED {
            self.process.room.fetch_add(size.min(1 << 48) as i64, Relaxed);
        }
    }

    fn limit_address_space(self) {
        // The next mapping asks, should the call have no site after it.
        self.process.room.store(0, Relaxed);
        self.block.unfinished_call.store(SETRLIMIT, Relaxed);
    }

    fn growth_of_break(self, end: u64) -> u64 {
        // SAFETY: a break of 0 only asks for the present one.
        if self.is_sandboxed() { 1 } else { end.saturating_sub(unsafe { Native::system_call(BRK, [0; 4]) } as u64) }
    }

    /// A search of `PATH` tries many files that do not exist.
    fn wants_look_before(self, path: Option<u64>) -> bool {
        self.control().wants_last_look.load(Relaxed) != 0
            && (self.is_sandboxed() || path.is_none_or(|path| kernel::identify_path_at(path).is_some()))
    }

    /// Libraries test for `clone3` with no arguments.
    fn flags_of_clone3(self, arguments: u64, size: u64) -> u64 {
        let is_readable = size != 0 && arguments != 0 && (self.is_sandboxed() || kernel::can_read(arguments));
        is_readable.then(|| Native::peek(arguments)).flatten().unwrap_or(0)
    }
}

pub extern "C" fn modules_changed(_: &Registers, block: &Block, process: &Process) {
    Thread { block, process }.ask(Request::ModulesChanged, [0; 2]);
}

/// Before the instruction that sets it from the register with the site's argument as its number. That of the stack
/// pointer stands for zero.
pub extern "C" fn before_thread_pointer(registers: &Registers, block: &Block, process: &Process) {
    let number = Some(registers.argument as usize).filter(|&number| number != abi::arch::Native::STACK_POINTER);
    let value = number.and_then(|number| block.call_registers.get(number)).map_or(0, |value| value.load(Relaxed));
    if value != block.link.thread_pointer.load(Relaxed) {
        Thread { block, process }.ask(Request::ThreadPointer, [value, 0]);
    }
}

pub extern "C" fn before_system_call(registers: &mut Registers, block: &Block, process: &Process) {
    let (thread, number) = (Thread { block, process }, registers.system_call());
    let [first, second, third] = thread.as_kernel_takes(number, registers.system_call_arguments());
    let fourth = registers.fourth_system_call_argument();
    block.system_call.store(number, Relaxed);
    block.unfinished_call.store(0, Relaxed);
    block.system_call_ticks.store(kernel::ticks(), Relaxed);
    thread.log_mapping(number, [first, second, third, fourth]);
    // Libraries test for seccomp with calls that lack a filter or have a bad flag.
    let request = match (number, first as u32) {
        (PTRACE, _) if matches!(first, PTRACE_TRACEME | PTRACE_ATTACH | PTRACE_SEIZE) => Request::Ptrace,
        (PRCTL, PR_SET_SECCOMP) if second == SECCOMP_MODE_STRICT || third != 0 => Request::Sandbox,
        (PRCTL, PR_SET_DUMPABLE) if second == 0 => Request::Undumpable,
        (SECCOMP, SECCOMP_SET_MODE_STRICT) if second == 0 => Request::Sandbox,
        (SECCOMP, SECCOMP_SET_MODE_FILTER) if third != 0 => Request::Sandbox,
        (EXECVE | EXECVEAT, _) if thread.wants_look_before((number == EXECVE).then_some(first)) => Request::Exec,

        (MPROTECT | PKEY_MPROTECT, _) if third & PROT_WRITE != 0 && thread.has_patches_in(first, second, false) => {
            Request::CodeWritable
        }
        // A server that moves its code to huge pages copies it back, with the patches.
        (MMAP, _)
            if fourth & MAP_FIXED != 0
                && !(first | second).is_multiple_of(HUGE_PAGE)
                && thread.has_patches_in(first, second, false) =>
        {
            Request::CodeWritable
        }
        (PWRITE, _) if thread.reaches_patches(first, fourth, third) => {
            return thread.ask(Request::CodeWritten, [fourth, third]);
        }
        (LSEEK, _) if third as u32 == SEEK_SET && thread.reaches_patches(first, second, 1) => {
            return thread.ask(Request::CodeWritable, [second, 1]);
        }
        (MADVISE, _)
            if matches!(third as u32, MADV_DONTNEED | MADV_DONTNEED_LOCKED)
                && first != 0
                && thread.starts_page(first)
                && thread.has_patches_in(first, second, true) =>
        {
            return thread.hand_over(Request::Discard, [first, second], registers);
        }

        (MLOCKALL, flags @ 1..) => return thread.hand_over(Request::LockAll, [flags.into(), 0], registers),
        (MMAP, _) => return thread.take_room(|| second),
        (MUNMAP, _) => return thread.give_room_back(second),
        (MREMAP, _) => return thread.take_room(|| third.saturating_sub(second)),
        (BRK, _) => return thread.take_room(|| thread.growth_of_break(first)),
        (SETRLIMIT, RLIMIT_AS) => return thread.limit_address_space(),
        (PRLIMIT, _) if second as u32 == RLIMIT_AS && third != 0 => return thread.limit_address_space(),

        (CLONE, _) if first & CLONE_UNTRACED != 0 => {
            block.unfinished_call.store(CLONE, Relaxed);
            return registers.set_first_argument(first & !CLONE_UNTRACED);
        }
        (CLONE3, _) if thread.flags_of_clone3(first, second) & CLONE_UNTRACED != 0 => Request::UntracedClone,
        (THREAD_CONTROL, option) => match Native::request_for_thread_control(option) {
            Some(request) => request,
            None => return,
        },
        _ => return,
    };
    thread.ask(request, [first, second]);
}

pub extern "C" fn after_system_call(registers: &mut Registers, block: &Block, process: &Process) {
    let (thread, [first, ..]) = (Thread { block, process }, registers.past_system_call_arguments());
    match block.unfinished_call.load(Relaxed) {
        0 => return,
        // A stack may need the room before any mapping asks for it.
        SETRLIMIT => thread.ask(Request::Room, [0; 2]),
        CLONE if RESULT_REPLACES_ARGUMENT => {}
        CLONE => registers.set_first_argument(first | CLONE_UNTRACED),
        _ => thread.ask(Request::UntracedClone, [first, 0]),
    }
    block.unfinished_call.store(0, Relaxed);
}
