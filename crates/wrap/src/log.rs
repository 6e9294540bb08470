//! The lines that `GOTCHA_DEBUG` asks for: 1 for requests, 2 for objects and names, 3 for slots.

use core::ffi::{CStr, c_char};
use core::fmt::{self, Write};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::kernel;

static LEVEL: AtomicU8 = AtomicU8::new(0);

/// Runs at each request, because the first may come before the C library has set up its environment.
pub fn read_level() {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }
    // SAFETY: `environ` is null or a null-terminated array of strings. `getenv` itself may be wrapped.
    let setting = unsafe {
        let variables = environ;
        let all =
            (0..).map_while(|index| (!variables.is_null()).then(|| *variables.add(index)).filter(|v| !v.is_null()));
        let mut likely = all.filter(|variable| *variable.cast::<u8>() == b'G');
        likely.find_map(|variable| CStr::from_ptr(variable).to_bytes().strip_prefix(b"GOTCHA_DEBUG="))
    };
    let level = match setting {
        None => 0,
        Some(b"2") => 2,
        Some(b"3") => 3,
        Some(_) => 1,
    };
    LEVEL.store(level, Relaxed);
}

pub fn wanted(level: u8) -> bool {
    level <= LEVEL.load(Relaxed)
}

/// Writes one line with one system call, cut if it is very long.
#[cold]
pub fn line(message: fmt::Arguments) {
    let mut line = Line { bytes: [0; _], length: 0 };
    let _cut = line.write_fmt(message);
    line.bytes[line.length] = b'\n';
    kernel::write_to_standard_error(&line.bytes[..=line.length]);
}

struct Line {
    bytes: [u8; 512],
    length: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let length = text.len().min(self.bytes.len() - 1 - self.length);
        self.bytes[self.length..][..length].copy_from_slice(&text.as_bytes()[..length]);
        self.length += length;
        Ok(())
    }
}

/// Level 0 is always written. Show the program's text with `{:?}`, which escapes it.
macro_rules! log {
    ($level:literal, $($message:tt)*) => {
        if $crate::log::wanted($level) {
            $crate::log::line(format_args!("gotcha[{}]: {}", $crate::kernel::thread_id(), format_args!($($message)*)));
        }
    };
}
pub(crate) use log;

/// For a failure that no caller can be told of. A tool that misses calls must not look like one that saw them all.
macro_rules! warning {
    ($($message:tt)*) => {
        $crate::log::log!(0, $($message)*)
    };
}
pub(crate) use warning;
