//! Recognises a program that will use ptrace before it runs, since a process can have only one tracer.

use std::ffi::OsString;
use std::fs::{File, Metadata};

use binary::Imports;
use rustc_hash::FxHashMap;
use supervise::{Pid, Tracee};

use crate::file_version::FileVersion;

/// The call in libc and in Go, and the ways to it through libunwind and libdw.
const USES_PTRACE: [&str; 5] =
    ["ptrace", "syscall.ptrace", "golang.org/x/sys/unix.ptrace", "_UPT_create", "dwfl_linux_proc_attach"];
/// A leak checker traces its own process as it exits.
const CHECKS_LEAKS: [&str; 2] = ["__asan_init", "__lsan_init"];
const LEAK_CHECKERS: [&str; 4] = ["libasan", "liblsan", "libclang_rt.asan", "libclang_rt.lsan"];
const PROCESS_OPTIONS: [&str; 5] = ["-p", "-pid", "--pid", "--attach", "attach"];

const TRACES: &str = "it can use ptrace";
const TRACES_ITSELF: &str = "its leak checker uses ptrace";

#[derive(Default)]
pub struct Tracers {
    /// By the device, inode and time of change of the executable.
    known: FxHashMap<FileVersion, Option<&'static str>>,
}

impl Tracers {
    /// At the exec of `file`.
    pub fn reason_to_let_go(&mut self, thread: Tracee, file: &Metadata) -> Option<&'static str> {
        let linked = *self.known.entry(FileVersion::of(file)).or_insert_with(|| reason_in_symbols(thread));
        linked.or_else(|| thread.preloads_any(&LEAK_CHECKERS).then_some(TRACES_ITSELF))
    }
}

fn reason_in_symbols(thread: Tracee) -> Option<&'static str> {
    let names = [&CHECKS_LEAKS[..], &USES_PTRACE].concat();
    let imports = Imports::among(File::open(thread.executable_link()).ok()?, &names).ok()?;
    imports.found.first().map(|name| if CHECKS_LEAKS.contains(name) { TRACES_ITSELF } else { TRACES })
}

/// The processes that a tracer's arguments may name: after an option such as `-p`, or last as in `gdb PROGRAM PID`.
pub fn named_processes(arguments: &[OsString]) -> Vec<Pid> {
    let arguments: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let words: Vec<_> = arguments.iter().flat_map(|word| word.split([' ', '='])).collect();
    // Short options come in clusters, such as `-fp`.
    let is_option = |word: &str| PROCESS_OPTIONS.contains(&word) || (word.starts_with('-') && word.ends_with('p'));
    let joined = words.iter().filter_map(|word| word.strip_prefix("-p"));
    let separate = words.windows(2).filter(|pair| is_option(pair[0])).map(|pair| pair[1]);
    let lists = joined.chain(separate).chain(words.last().copied());
    lists.flat_map(|list| list.split(',')).filter_map(|number| number.parse().ok()).collect()
}
