//! Tells the log files that the user has named from other files, and copies the messages of `syslog`.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use abi::kernel::{S_IFMT, S_IFREG};
use abi::layout::{Block, Process, STANDARD_STREAMS};
use abi::trace::{FIRST_LOG, Formatter, SYSLOG};

use super::arch::{Machine, Native, Registers, SavedRegisters};
use super::kernel;
use super::output::{Buffered, ONE_FLUSH};
use super::thread::Thread;

/// Where glibc's `FILE` has the end of the text in its buffer.
const GNU_POSITION: u64 = 40;

impl Thread<'_> {
    /// The descriptor for the records of what is written to this one, if it leads to a named log. The path is looked
    /// up each time, since a log may be made late, rotated or removed.
    pub fn log_behind(self, descriptor: u64) -> Option<u8> {
        let settings = self.settings();
        if settings.logs == 0 || self.is_sandboxed() {
            return None;
        }
        let (file, mode) = kernel::identify_open(descriptor)?;
        let mut paths =
            settings.log_paths.iter().take(if mode & S_IFMT == S_IFREG { settings.logs as usize } else { 0 });
        paths.position(|path| kernel::identify_path(path) == Some(file)).map(|place| FIRST_LOG + place as u8)
    }
}

/// At a return of `fopen` or its kin. The argument is the `Libc`.
pub extern "C" fn after_open(registers: &Registers, block: &Block, process: &Process) {
    let (file, streams) = (registers.result(), &process.streams);
    if file == 0 || streams.iter().any(|stream| stream.file.load(SeqCst) == file) {
        return;
    }
    let descriptor = super::output::descriptor_of(file, registers.argument);
    let Some(log) = Some(descriptor).filter(|&it| it > 2).and_then(|it| Thread { block, process }.log_behind(it))
    else {
        return;
    };
    let mut streams = streams[STANDARD_STREAMS..].iter();
    if let Some(stream) = streams.find(|stream| stream.log.compare_exchange(0, log.into(), SeqCst, SeqCst).is_ok()) {
        stream.libc.store(registers.argument, SeqCst);
        stream.file.store(file, SeqCst);
    }
}

/// At the entry of `fclose` or `freopen`. The argument says which of theirs is the `FILE`.
pub extern "C" fn before_close(registers: &Registers, block: &Block, process: &Process) {
    let (thread, file) = (Thread { block, process }, registers.call_arguments()[registers.argument as usize % 6]);
    let mut streams = process.streams[STANDARD_STREAMS..].iter();
    if let Some(stream) = streams.find(|stream| file != 0 && stream.file.load(SeqCst) == file) {
        let buffer = Buffered(stream).buffer();
        stream.file.store(0, SeqCst);
        // A new count of flushes makes any other thread drop what it has just read of the buffer.
        let seen = stream.copied.swap((stream.copied.load(Relaxed) | (ONE_FLUSH - 1)).wrapping_add(1), SeqCst);
        stream.log.store(0, SeqCst);
        thread.with_state(|state| state.closing = [buffer, seen % ONE_FLUSH]);
    }
}

/// Before the call with which `syslog` formats its message.
pub extern "C" fn before_format(registers: &Registers, block: &Block, process: &Process) {
    let [target, room, ..] = registers.call_arguments();
    Thread { block, process }.with_state(|state| state.formatting = [target, room]);
}

/// After that call. The argument is a `Formatter`.
pub extern "C" fn after_format(registers: &Registers, block: &Block, process: &Process) {
    let thread = Thread { block, process };
    let [target, room] = thread.with_state(|state| core::mem::take(&mut state.formatting));
    let Some(length) = u64::try_from(registers.result() as i32).ok().filter(|_| target != 0) else { return };
    let (text, length) = match registers.argument {
        kind if kind == Formatter::Stream as u64 => {
            (Native::peek(target + GNU_POSITION).unwrap_or(0).wrapping_sub(length), length)
        }
        kind if kind == Formatter::GrowingBuffer as u64 && length >= room => return,
        _ => (target, length.min(room.saturating_sub(1))),
    };
    thread.copy_text(SYSLOG.into(), text, length);
    let last = text.wrapping_add(length).wrapping_sub(1);
    if length == 0 || Native::peek(last & !7).is_none_or(|word| (word >> (last % 8 * 8)) as u8 != b'\n') {
        thread.copy_text(SYSLOG.into(), b"\n".as_ptr() as u64, 1);
    }
}
