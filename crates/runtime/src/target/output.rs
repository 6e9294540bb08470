//! Copies what the program prints into its thread's ring, once, at the moment that it is printed.
//!
//! Text in a stdio buffer is copied as each printing function returns. The write that later flushes the buffer
//! then leaves that part out.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use abi::layout::{Block, Libc, Process, Stream};
use abi::ring::Unit;
use abi::system_call::{PWRITE, PWRITEV, PWRITEV2, UNKNOWN, WRITE, WRITEV};
use abi::trace::OUTPUT;

use super::arch::{Machine, Native, Registers, SavedRegisters};
use super::kernel;
use super::thread::Thread;
use super::writer::LONGEST_BODY;

/// Short enough that padding wastes little of a segment.
const PIECE: u64 = LONGEST_BODY as u64 / 8;
pub const ONE_FLUSH: u64 = 1 << 32;

/// Offsets in a `FILE`. Macros such as `putc_unlocked` make glibc's a part of its ABI.
struct Fields {
    start: u64,
    position: u64,
    descriptor: u64,
    lock: u64,
}

const GNU: Fields = Fields { start: 32, position: 40, descriptor: 112, lock: 136 };
const MUSL: Fields = Fields { start: 56, position: 40, descriptor: 120, lock: 140 };
const GNU_LOCK_OWNER: u64 = 8;
const MUSL_LOCK_WAITERS: i32 = 0x4000_0000;

fn fields_of(libc: u64) -> &'static Fields {
    if libc == Libc::Musl as u64 { &MUSL } else { &GNU }
}

pub fn descriptor_of(file: u64, libc: u64) -> u64 {
    Native::peek(file + fields_of(libc).descriptor).map_or(0, |word| (word as u32).into())
}

/// A stream, with the ways to read its `FILE`.
pub struct Buffered<'a>(pub &'a Stream);

impl Buffered<'_> {
    fn fields(&self) -> &'static Fields {
        fields_of(self.0.libc.load(Relaxed))
    }

    /// Another thread may close a log's stream at any moment, so a read must not fault.
    fn field(&self, offset: u64) -> u64 {
        Some(self.0.file.load(SeqCst))
            .filter(|&file| file != 0)
            .and_then(|file| Native::peek(file + offset))
            .unwrap_or(0)
    }

    fn descriptor(&self) -> u64 {
        (self.field(self.fields().descriptor) as u32).into()
    }

    pub fn buffer(&self) -> u64 {
        self.field(self.fields().start)
    }

    /// Whether another thread may be changing the buffer. That thread will copy it.
    fn is_in_other_hands(&self, thread: Thread<'_>) -> bool {
        if self.0.libc.load(Relaxed) == Libc::Musl as u64 {
            let owner = self.field(MUSL.lock) as i32 & !MUSL_LOCK_WAITERS;
            return owner > 0 && owner as u32 != thread.block.tid.load(Relaxed);
        }
        let lock = Some(self.field(GNU.lock)).filter(|&lock| lock != 0);
        let owner = lock.and_then(|lock| Native::peek(lock.wrapping_add(GNU_LOCK_OWNER))).unwrap_or(0);
        // SAFETY: a lock has an owner only once threads have storage.
        owner != 0 && !abi::arch::is_id_of(owner, unsafe { Native::thread_pointer() })
    }

    fn copy_new_text(&self, thread: Thread<'_>) {
        loop {
            let seen = self.0.copied.load(SeqCst);
            let descriptor = match (self.0.log.load(SeqCst), self.descriptor()) {
                (0, standard @ (1 | 2)) => standard,
                // A standard stream that has been opened on a log is copied when it is flushed.
                (0, _) => return,
                (log, _) => log,
            };
            if self.is_in_other_hands(thread) {
                return;
            }
            let (start, position) = (self.buffer(), self.field(self.fields().position));
            let (filled, copied) = (position.wrapping_sub(start), seen % ONE_FLUSH);
            // Another thread may have taken the lock and added text since the first look.
            if filled == copied || start == 0 || position == 0 || filled >= ONE_FLUSH || self.is_in_other_hands(thread)
            {
                return;
            }
            // A buffer with less in it than was copied has been purged.
            let from = if filled < copied { 0 } else { copied };
            let length = (filled - from).min(PIECE);
            // SAFETY: these bytes are in the stream's buffer.
            let draft =
                unsafe { thread.draft(header(descriptor, length), (start + from) as *const u8, length as usize) };
            if self.0.copied.compare_exchange(seen, seen - copied + from + length, SeqCst, SeqCst).is_ok() {
                draft.commit();
            }
        }
    }

    /// How many of the bytes that were just written from `text` were copied before.
    fn flushed(&self, descriptor: u64, text: u64, written: Option<u64>) -> u64 {
        let start = self.buffer();
        let is_buffer = (start..=self.field(self.fields().position)).contains(&text);
        if !is_buffer || self.descriptor() != descriptor {
            return 0;
        }
        let known = |state: u64| (state % ONE_FLUSH).saturating_sub(text - start);
        // After a short write the rest follows, and after an error the buffer is emptied.
        let next = |state: u64| {
            let kept = if written.is_some_and(|written| written < known(state)) { state % ONE_FLUSH } else { 0 };
            Some((state - state % ONE_FLUSH).wrapping_add(ONE_FLUSH) + kept)
        };
        self.0.copied.fetch_update(SeqCst, SeqCst, next).map_or(0, known)
    }
}

fn header(descriptor: u64, length: u64) -> Unit {
    Unit::new(OUTPUT, descriptor << 32 | length, kernel::ticks())
}

fn streams(process: &Process) -> impl Iterator<Item = Buffered<'_>> {
    process.streams.iter().filter(|stream| stream.file.load(Relaxed) != 0).map(Buffered)
}

pub extern "C" fn after_print(_: &Registers, block: &Block, process: &Process) {
    streams(process).for_each(|stream| stream.copy_new_text(Thread { block, process }));
}

pub extern "C" fn after_write(registers: &Registers, block: &Block, process: &Process) {
    let is_known = registers.argument != u64::from(UNKNOWN);
    let number = if is_known { registers.argument } else { block.system_call.swap(UNKNOWN.into(), Relaxed) };
    let [descriptor, source, count] = registers.past_system_call_arguments();
    let (thread, descriptor) = (Thread { block, process }, u64::from(descriptor as u32));
    let is_plain = matches!(number, WRITE | PWRITE);
    if !is_plain && !matches!(number, WRITEV | PWRITEV | PWRITEV2) {
        return;
    }
    let standard = Some(descriptor).filter(|descriptor| matches!(descriptor, 1 | 2));
    let Some(recorded_as) = standard.or_else(|| thread.log_behind(descriptor).map(u64::from)) else { return };
    let [closed, copied] =
        if standard.is_some() { [0; 2] } else { thread.with_state(|it| core::mem::take(&mut it.closing)) };
    let Ok(mut left) = u64::try_from(registers.result() as i64) else {
        return streams(process).for_each(|stream| _ = stream.flushed(descriptor, source, None));
    };
    for index in 0..if is_plain { 1 } else { count } {
        // SAFETY: the kernel has just read the vector.
        let [text, length] =
            if is_plain { [source, count] } else { unsafe { (source as *const [u64; 2]).add(index as usize).read() } };
        let written = length.min(left);
        let flushed: u64 = streams(process).map(|stream| stream.flushed(descriptor, text, Some(written))).sum();
        let done = written.min(if text == closed { copied } else { flushed });
        thread.copy_text(recorded_as, text + done, written - done);
        left -= written;
    }
}

impl Thread<'_> {
    pub fn copy_text(self, descriptor: u64, text: u64, length: u64) {
        for done in (0..length).step_by(PIECE as usize) {
            let length = (length - done).min(PIECE);
            // SAFETY: the program has just used these bytes. If a device ignored a bad address, informer takes the fault.
            unsafe { self.draft(header(descriptor, length), (text + done) as *const u8, length as usize) }.commit();
        }
    }
}
