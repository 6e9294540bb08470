//! The moments at which a thread must wait for informer to act.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::arch::{self, Registers};
use super::thread::Thread;
use crate::layout::system_call::*;
use crate::layout::{Block, CLONE_UNTRACED, JOURNAL_BELOW, Journal, Process, Request, UNLIMITED};

const PTRACE_TRACEME: u64 = 0;
const PTRACE_ATTACH: u64 = 16;
const PTRACE_SEIZE: u64 = 0x4206;
const PR_SET_SECCOMP: u32 = 22;
const SECCOMP_SET_MODE_STRICT: u32 = 0;
const SECCOMP_SET_MODE_FILTER: u32 = 1;
const SECCOMP_MODE_STRICT: u64 = 1;
const PROT_WRITE: u64 = 2;
const RLIMIT_AS: u32 = 9;
const ARCH_SET_GS: u32 = 0x1001;
const ARCH_GET_GS: u32 = 0x1004;
const ARCH_SHSTK_ENABLE: u32 = 0x5001;

impl Thread<'_> {
    pub fn ask(self, request: Request, arguments: [u64; 2]) {
        self.block.request_arguments.iter().zip(arguments).for_each(|(slot, argument)| slot.store(argument, Relaxed));
        self.block.request.store(request as u32, SeqCst);
        self.control().requests.fetch_add(1, SeqCst);
        self.ring_doorbell();
        while self.block.request.load(SeqCst) != 0 && self.is_attended() {
            self.wait(&self.block.request, request as u32);
        }
    }

    fn has_patches_in(self, start: u64, size: u64) -> bool {
        // SAFETY: informer maps the journal with the `Process` page, and any bits are valid for it.
        let journal = unsafe { &*((&raw const *self.process as usize - JOURNAL_BELOW) as *const Journal) };
        let entries = journal.entries.iter().take(journal.count.load(Relaxed) as usize);
        entries.filter(|entry| entry.range[0].load(Relaxed) != 0).any(|entry| {
            start < entry.code[1].load(Relaxed) && entry.code[0].load(Relaxed) < start.saturating_add(size)
        })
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

    fn growth_of_break(self, end: u64) -> u64 {
        // SAFETY: a break of 0 only asks for the present one.
        if self.is_sandboxed() { 1 } else { end.saturating_sub(unsafe { arch::system_call(BRK, [0; 4]) } as u64) }
    }

    /// A search of `PATH` tries many files that do not exist.
    fn wants_look_before(self, path: Option<u64>) -> bool {
        self.control().wants_last_look.load(Relaxed) != 0
            && (self.is_sandboxed() || path.is_none_or(|path| arch::identify_path_at(path).is_some()))
    }

    /// Libraries test for `clone3` with no arguments.
    fn flags_of_clone3(self, arguments: u64, size: u64) -> u64 {
        let is_readable = size != 0 && arguments != 0 && (self.is_sandboxed() || arch::can_read(arguments));
        is_readable.then(|| arch::peek(arguments)).flatten().unwrap_or(0)
    }
}

pub extern "C" fn modules_changed(_: &Registers, block: &Block, process: &Process) {
    Thread { block, process }.ask(Request::ModulesChanged, [0; 2]);
}

pub extern "C" fn before_system_call(registers: &mut Registers, block: &Block, process: &Process) {
    let (number, [first, second, third]) = (registers.accumulator(), registers.system_call_arguments());
    let thread = Thread { block, process };
    block.system_call.store(number, Relaxed);
    block.was_untraced.store(0, Relaxed);
    block.system_call_ticks.store(arch::ticks(), Relaxed);
    // Libraries test for seccomp with calls that lack a filter or have a bad flag.
    let request = match (number, first as u32) {
        (PTRACE, _) if matches!(first, PTRACE_TRACEME | PTRACE_ATTACH | PTRACE_SEIZE) => Request::Ptrace,
        (PRCTL, PR_SET_SECCOMP) if second == SECCOMP_MODE_STRICT || third != 0 => Request::Sandbox,
        (SECCOMP, SECCOMP_SET_MODE_STRICT) if second == 0 => Request::Sandbox,
        (SECCOMP, SECCOMP_SET_MODE_FILTER) if third != 0 => Request::Sandbox,
        (ARCH_PRCTL, ARCH_SET_GS | ARCH_GET_GS) => Request::BlockRegister,
        (ARCH_PRCTL, ARCH_SHSTK_ENABLE) => Request::ShadowStack,
        (MPROTECT | PKEY_MPROTECT, _) if third & PROT_WRITE != 0 && thread.has_patches_in(first, second) => {
            Request::CodeWritable
        }
        (EXECVE | EXECVEAT, _) if thread.wants_look_before((number == EXECVE).then_some(first)) => Request::Exec,
        (MLOCKALL, flags @ 1..) => {
            thread.ask(Request::LockAll, [flags.into(), 0]);
            if block.request_arguments[0].load(SeqCst) == 0 {
                // This takes no arguments, and succeeds.
                registers.set_accumulator(SCHED_YIELD);
            }
            return;
        }
        (MMAP, _) => return thread.take_room(|| second),
        (MREMAP, _) => return thread.take_room(|| third.saturating_sub(second)),
        (BRK, _) => return thread.take_room(|| thread.growth_of_break(first)),
        (SETRLIMIT, RLIMIT_AS) => return process.room.store(0, Relaxed),
        (PRLIMIT, _) if second as u32 == RLIMIT_AS && third != 0 => return process.room.store(0, Relaxed),
        (CLONE, _) if first & CLONE_UNTRACED != 0 => {
            block.was_untraced.store(1, Relaxed);
            return registers.set_first_argument(first & !CLONE_UNTRACED);
        }
        (CLONE3, _) if thread.flags_of_clone3(first, second) & CLONE_UNTRACED != 0 => Request::UntracedClone,
        _ => return,
    };
    thread.ask(request, [first, second]);
}
