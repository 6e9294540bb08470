//! The memory that a target shares with informer.
//!
//! ```text
//! once for the tree    Control, then the tool's region                            shared
//! once a process       journal | threads | Process | runtime | library | spare    private
//! once a thread        Block | awaited returns | the tool's area | ring           shared
//! ```

use core::sync::atomic::{AtomicI64, AtomicU16, AtomicU32, AtomicU64};

use crate::arch::{Abi, Native};
use crate::ring::protocol::Words;

/// What mappings are aligned to, so that a layout suits every size of page.
pub const PAGE: usize = Native::LARGEST_PAGE;
/// So much memory, if aligned, is readable whole or not at all.
pub const SMALLEST_PAGE: usize = Native::SMALLEST_PAGE;

/// What the kernel leaves in a robust futex whose owner has died.
pub const GATE_CLOSED: u32 = crate::kernel::FUTEX_OWNER_DIED;

#[repr(C)]
pub struct Control {
    /// A robust futex that informer holds, so that its death closes the gate. Closed, a routine does nothing.
    pub gate: AtomicU32,
    _own_cache_line: [u32; 15],
    /// Counts calls for informer's attention. A futex.
    pub doorbell: AtomicU32,
    /// Not 0 while informer needs a wake-up to notice a filling ring.
    pub asleep: AtomicU32,
    /// Counts requests, so that informer looks for them only when there is one.
    pub requests: AtomicU32,
    /// Not 0 if a thread whose ring is full drops its events, instead of waiting for room.
    pub never_wait: AtomicU32,
    /// Not 0 if a thread makes `Request::Exec`.
    pub wants_last_look: AtomicU32,
    pub unlisted: [crate::threads::Unlisted; crate::threads::MOST_UNLISTED],
}

const _: () = assert!(size_of::<Control>() <= PAGE);

/// The page before the runtime's code. A forked child gets a copy.
#[repr(C)]
pub struct Process {
    /// The address of `Control::gate`, or of `closed_gate` once this process is let go.
    pub gate: AtomicU64,
    pub closed_gate: u32,
    /// Not 0 once the process has added a seccomp filter.
    pub sandboxed: AtomicU32,
    pub control: u64,
    pub library: u64,
    /// Standard output and errors, and then those that are open on a log.
    pub streams: [Stream; STANDARD_STREAMS + 14],
    /// How many more bytes the program may map before it makes `Request::Room`, or `UNLIMITED`.
    pub room: AtomicI64,
    /// Not 0 once some module has a table of detours.
    pub has_detours: u32,
    /// Not 0 if the processor has vector registers of which a system call clears a part.
    pub has_scalable_vectors: u32,
    /// The same for a mode of the processor in which vectors have another length, and which a system call ends.
    pub has_streaming_vectors: u32,
    /// Not 0 if the processor can check the tags of pointers against those of memory.
    pub has_memory_tags: u32,
    pub page_size: u64,
    /// The address of a `Readable`, or 0.
    pub readable: u64,
    pub mappings: MappingLog,
}

pub const RECENT_UNMAPS: usize = 16;

/// Tells informer how far to look for new and missing modules. It only counts up.
#[repr(C)]
pub struct MappingLog {
    /// The calls that may have mapped a file as code.
    pub code_mappings: AtomicU64,
    pub unmaps: AtomicU64,
    /// The start and the end of each of the latest.
    pub unmapped: [[AtomicU64; 2]; RECENT_UNMAPS],
}

pub const UNLIMITED: i64 = i64::MAX;
const _: () = assert!(size_of::<Process>() <= PAGE);

/// What informer has put into a process.
#[repr(C)]
pub struct Journal {
    pub magic: u64,
    /// Of the whole mapping, with the runtime.
    pub size: u64,
    /// Not 0 unless every saved context is known to be out of the stubs.
    pub is_exposed: u64,
    pub count: AtomicU64,
    pub entries: [JournalEntry; MOST_ENTRIES],
}

/// A mapping: a module's stubs, or else memory that is shared with informer. Each field is a start and an end.
#[repr(C)]
pub struct JournalEntry {
    /// It starts at 0 in a free entry.
    pub range: [AtomicU64; 2],
    /// The pages of the module's code.
    pub code: [AtomicU64; 2],
    /// The log of the changes to the module. It follows the stubs' code, and the table of detours follows it.
    pub changes: [AtomicU64; 2],
}

pub const MOST_ENTRIES: usize = 3000;
/// How far the table of threads starts below the `Process` page, if there is one, and how far the journal does.
pub const THREADS_BELOW: usize =
    if Native::HAS_BLOCK_REGISTER { 0 } else { size_of::<crate::threads::Table>().next_multiple_of(PAGE) };
pub const JOURNAL_BELOW: usize = size_of::<Journal>().next_multiple_of(PAGE) + THREADS_BELOW;

pub const STANDARD_STREAMS: usize = 2;

/// A `FILE` whose buffer is copied as it fills.
#[repr(C)]
pub struct Stream {
    /// Its address, or 0.
    pub file: AtomicU64,
    /// A `Libc`.
    pub libc: AtomicU64,
    /// The descriptor for its records if it is a log, or 0.
    pub log: AtomicU64,
    /// The bytes of the buffer that are in a ring already, and above them a count of flushes.
    pub copied: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Libc {
    Gnu,
    Musl,
}

#[repr(C)]
pub struct Block {
    /// The offset from the block's start up to which the thread has written its ring.
    pub cursor: AtomicU64,
    /// The addresses in this process of the block, the tool's region and the tool's library.
    pub this: AtomicU64,
    pub region: AtomicU64,
    pub library: AtomicU64,
    /// As informer sees them.
    pub pid: AtomicU32,
    pub tid: AtomicU32,
    /// Not 0 while informer has blocked the thread's signals. The thread then restores `signal_mask` itself.
    pub held: AtomicU32,
    /// Not 0 once nobody reads the ring or answers requests.
    pub abandoned: AtomicU32,
    pub signal_mask: AtomicU64,
    /// The number of the last system call that had a site before it, and the clock at that moment.
    pub system_call: AtomicU64,
    pub system_call_ticks: AtomicU64,
    /// A `Request`, until informer has answered. A futex.
    pub request: AtomicU32,
    /// Not 0 while the thread waits for room. A futex.
    pub waiting: AtomicU32,
    pub request_arguments: [AtomicU64; 2],
    /// How many events found the ring full.
    pub dropped: AtomicU64,
    /// Metered sites to pass before one is timed.
    pub countdown: AtomicU32,
    /// Not 0 while a site is timed, and the low bits of the clock as it began.
    pub timing: AtomicU32,
    pub timed_since: AtomicU32,
    /// How many `timings` were ever written.
    pub timed: AtomicU32,
    _own_cache_line: u64,
    /// How many bytes of the ring informer has read in all.
    pub consumed: AtomicU64,
    _rest_of_line: [u64; 7],
    /// The latest timings: the ticks that a site took, and above them the argument of its meter.
    pub timings: [AtomicU64; 1 << u8::BITS],
    /// The ring's offset from the block's start, and its size. Both are whole segments. A segment of slack follows,
    /// which takes the records that nobody will read.
    pub ring_start: AtomicU64,
    pub ring_size: AtomicU64,
    /// How many segments the thread has opened in all, and by the low bits of that count which each of the latest was.
    pub opened: AtomicU64,
    pub segments: [AtomicU16; crate::ring::MOST_SEGMENTS],
    /// The clock at the first and the last event that was dropped.
    pub dropped_between: [AtomicU64; 2],
    /// The ticks that the thread has waited for room in its ring.
    pub waited: AtomicU64,
    /// The general registers at the last system call that had a site, in the order of their encoding.
    pub call_registers: [AtomicU64; Native::GENERAL_REGISTERS],
    /// `CLONE` or `CLONE3` if that call has lost its `CLONE_UNTRACED`, since an untraced child would write into its
    /// parent's ring. The flag is put back once the child is informer's, or the call has failed. `SETRLIMIT` if the call
    /// sets a limit on address space. Otherwise 0.
    pub unfinished_call: AtomicU64,
    /// The ticks that the thread has waited for answers to its requests.
    pub waited_for_answers: AtomicU64,
    /// The stack pointer at an open call that changes mappings, or 0, and what its end needs to know.
    pub mapping_call: [AtomicU64; 2],
    /// The address of the runtime's `Landmark::SystemCall`.
    pub system_call_entry: AtomicU64,
    pub link: crate::threads::Link,
}

impl Block {
    #[inline(always)]
    pub fn ring_words(&self) -> Words<'_, AtomicU64, AtomicU32, AtomicU16> {
        let Self { cursor, opened, consumed, waiting, segments, .. } = self;
        Words { cursor, opened, consumed, waiting, segments }
    }
}

/// The countdown starts again from a byte of the clock, so one timing stands for this many hits on average.
pub const HITS_A_TIMING: f64 = 128.5;

const _: () = assert!(core::mem::offset_of!(Block, consumed) == 128 && size_of::<Block>() <= PAGE);

/// Offsets from the start of a block. The byte at `AWAITED` plus the low 16 bits of a stack pointer says that a
/// traced function may end by a return there from untraced code.
pub const AWAITED: usize = PAGE;
pub const TOOL_AREA: usize = AWAITED + (1 << 16);

/// Where a system call's first argument is kept, if its result replaces that. The stack pointer is then a multiple of
/// 16, which leaves a free word beside each byte of `AWAITED`.
pub fn kept_argument(stack: u64) -> usize {
    AWAITED + usize::from(stack as u16 & !15) + 8
}

/// What a thread waits for informer to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// The loader has added or removed a module.
    ModulesChanged = 1,
    /// The thread is about to call `ptrace`, with this request and process.
    Ptrace,
    /// The thread is about to add a seccomp filter.
    Sandbox,
    /// The thread is about to read or set the register through which it finds its block.
    BlockRegister,
    /// The thread is about to make patched code, at this address and of this size, writable, or to replace it.
    CodeWritable,
    /// The thread is about to write just these bytes of it, through `/proc`.
    CodeWritten,
    /// The thread is about to execute a file that exists.
    Exec,
    /// The thread is about to map this many bytes, which `Process::room` does not cover.
    Room,
    /// The thread is about to call `mlockall` with these flags. If informer does that for it, it clears the first word.
    LockAll,
    /// The same for an `madvise` that would drop patched pages, at this address and of this size.
    Discard,
    /// The thread is about to make its memory unreadable, and so that of its children.
    Undumpable,
    /// The `CLONE_UNTRACED` in the arguments of `clone3` at this address is to be taken out, or else put back.
    UntracedClone,
    /// The thread is about to turn on a shadow stack.
    ShadowStack,
    /// The thread is about to set its thread pointer to this value, and finds its block by that.
    ThreadPointer,
    /// The arguments are for the tool.
    Tool,
}

impl Request {
    pub fn from_code(code: u32) -> Option<Self> {
        use Request::*;
        [
            ModulesChanged,
            Ptrace,
            Sandbox,
            BlockRegister,
            CodeWritable,
            CodeWritten,
            Exec,
            Room,
            LockAll,
            Discard,
            Undumpable,
            UntracedClone,
            ShadowStack,
            ThreadPointer,
            Tool,
        ]
        .into_iter()
        .find(|&kind| kind as u32 == code)
    }
}

/// How far the stack pointer of a routine is below that of its site.
pub const STUB_FRAME: usize = Native::STUB_FRAME;
/// The same for code in the tool's library.
pub const LIBRARY_FRAME: usize = Native::LIBRARY_FRAME;
