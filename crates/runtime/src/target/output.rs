//! Copies what the program prints into its thread's ring, once, at the moment that it is printed.
//!
//! Text in a stdio buffer is copied as each printing function returns. The write that later flushes the buffer
//! then leaves that part out.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::arch::{self, Registers};
use super::thread::Thread;
use super::writer::LONGEST_BODY;
use crate::layout::system_call::{UNKNOWN, WRITE, WRITEV};
use crate::layout::{Block, Libc, Process, Stream};
use crate::ring::Unit;
use crate::trace::OUTPUT;

/// Short enough that padding wastes little of a segment.
const PIECE: u64 = LONGEST_BODY as u64 / 8;
const ONE_FLUSH: u64 = 1 << 32;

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

impl Stream {
    fn fields(&self) -> &'static Fields {
        if self.libc == Libc::Musl as u64 { &MUSL } else { &GNU }
    }

    fn field<T>(&self, offset: u64) -> T {
        // SAFETY: `file` is a static object of the C library, and the offsets are within it.
        unsafe { ((self.file + offset) as *const T).read_volatile() }
    }

    /// Whether another thread may be changing the buffer. That thread will copy it.
    fn is_in_other_hands(&self, thread: Thread<'_>) -> bool {
        if self.libc == Libc::Musl as u64 {
            let owner = self.field::<i32>(MUSL.lock) & !MUSL_LOCK_WAITERS;
            return owner > 0 && owner as u32 != thread.block.tid.load(Relaxed);
        }
        // SAFETY: the standard streams have static locks, and a lock has an owner only once threads have storage.
        unsafe {
            let owner = ((self.field::<u64>(GNU.lock) + GNU_LOCK_OWNER) as *const u64).read_volatile();
            owner != 0 && owner != arch::thread_pointer()
        }
    }

    fn copy_new_text(&self, thread: Thread<'_>) {
        loop {
            let seen = self.copied.load(SeqCst);
            let descriptor: u32 = self.field(self.fields().descriptor);
            if self.is_in_other_hands(thread) || !matches!(descriptor, 1 | 2) {
                return;
            }
            let (start, position): (u64, u64) = (self.field(self.fields().start), self.field(self.fields().position));
            let (filled, copied) = (position.wrapping_sub(start), seen % ONE_FLUSH);
            if filled == copied || start == 0 || filled >= ONE_FLUSH {
                return;
            }
            // A buffer with less in it than was copied has been purged.
            let from = if filled < copied { 0 } else { copied };
            let length = (filled - from).min(PIECE);
            // SAFETY: these bytes are in the stream's buffer.
            let draft = unsafe {
                thread.draft(header(descriptor.into(), length), (start + from) as *const u8, length as usize)
            };
            if self.copied.compare_exchange(seen, seen - copied + from + length, SeqCst, SeqCst).is_ok() {
                draft.commit();
            }
        }
    }

    /// How many of the bytes that were just written from `text` were copied before.
    fn flushed(&self, descriptor: u64, text: u64, written: Option<u64>) -> u64 {
        let start: u64 = self.field(self.fields().start);
        let is_buffer = (start..=self.field(self.fields().position)).contains(&text);
        if !is_buffer || u64::from(self.field::<u32>(self.fields().descriptor)) != descriptor {
            return 0;
        }
        let known = |state: u64| (state % ONE_FLUSH).saturating_sub(text - start);
        // After a short write the rest follows, and after an error the buffer is emptied.
        let next = |state: u64| {
            let kept = if written.is_some_and(|written| written < known(state)) { state % ONE_FLUSH } else { 0 };
            Some((state - state % ONE_FLUSH).wrapping_add(ONE_FLUSH) + kept)
        };
        self.copied.fetch_update(SeqCst, SeqCst, next).map_or(0, known)
    }
}

fn header(descriptor: u64, length: u64) -> Unit {
    Unit::new(OUTPUT, descriptor << 32 | length, arch::ticks())
}

fn streams(process: &Process) -> impl Iterator<Item = &Stream> {
    process.streams.iter().filter(|stream| stream.file != 0)
}

pub extern "C" fn after_print(_: &Registers, block: &Block, process: &Process) {
    streams(process).for_each(|stream| stream.copy_new_text(Thread { block, process }));
}

pub extern "C" fn after_write(registers: &Registers, block: &Block, process: &Process) {
    let is_known = registers.argument != u64::from(UNKNOWN);
    let number = if is_known { registers.argument } else { block.system_call.swap(UNKNOWN.into(), Relaxed) };
    let [descriptor, source, count] = registers.system_call_arguments();
    let descriptor = u64::from(descriptor as u32);
    if !matches!(number, WRITE | WRITEV) || !matches!(descriptor, 1 | 2) {
        return;
    }
    let Ok(mut left) = u64::try_from(registers.accumulator() as i64) else {
        return streams(process).for_each(|stream| _ = stream.flushed(descriptor, source, None));
    };
    for index in 0..if number == WRITE { 1 } else { count } {
        // SAFETY: the kernel has just read the vector.
        let [text, length] = if number == WRITE {
            [source, count]
        } else {
            unsafe { (source as *const [u64; 2]).add(index as usize).read() }
        };
        let written = length.min(left);
        let mut done: u64 = streams(process).map(|stream| stream.flushed(descriptor, text, Some(written))).sum();
        while done < written {
            let length = (written - done).min(PIECE);
            // SAFETY: the kernel has just read these bytes. If a device ignored a bad address, informer takes the fault.
            unsafe {
                Thread { block, process }.draft(header(descriptor, length), (text + done) as *const u8, length as usize)
            }
            .commit();
            done += length;
        }
        left -= written;
    }
}
