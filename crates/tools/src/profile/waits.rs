//! Says what a system call waits on.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use binary::{Symbol, SymbolKind};
use engine::Sample;
use engine::outside::CodeFile;
use model::{ModuleAddress, TargetAddress};
use recording::samples::Wait;
use rustc_hash::FxHashMap;
use supervise::{Pid, SystemCall};
use text::os_text;

/// More descriptors than this are only counted.
const MOST_NAMED: usize = 3;
/// Of a longer list, the rest is not read.
const MOST_POLLED: u64 = 1024;
/// A symbol of up to this size is taken for the lock itself, wherever in it the futex is.
const LARGEST_LOCK: u64 = 64;
/// A mutex of glibc's that has waiters.
const CONTENDED: u32 = 2;
const FUTEX_LOCK_PI2: i32 = 13;

/// What is too dear to look up at each sample of one process.
#[derive(Default)]
pub(super) struct Names {
    /// By the id of a file, and an address in it.
    variables: FxHashMap<(usize, ModuleAddress), Option<String>>,
    /// The epoll sets that have been seen to be large, which take long to list.
    large_sets: BTreeSet<i32>,
}

/// Also gives the address of the mutex, if it waits for one. `threads` are those of its process, by their ids there.
pub(super) fn describe(
    SystemCall { number, arguments }: SystemCall,
    sample: &Sample<'_>,
    threads: &FxHashMap<Pid, Pid>,
    names: &mut Names,
) -> (Wait, Option<TargetAddress>) {
    let name = routine::system_calls::system_calls()
        .iter()
        .find(|call| call.number as i64 == number)
        .map(|call| call.usual_name);
    let [first, second, third, ..] = arguments;
    let path = |address| {
        let mut bytes = [0; 1024];
        let bytes = sample.memory.uncached().read_some(TargetAddress(address), &mut bytes).ok()?;
        Some(os_text(OsStr::from_bytes(bytes.split(|&byte| byte == 0).next()?)))
    };
    let child = |pid: i32| Some(if pid > 0 { format!("process {pid}") } else { "any child".into() });
    let mut mutex = None;
    let on = match name.unwrap_or_default() {
        "futex" => {
            let (address, operation) = (TargetAddress(first), second as i32 & libc::FUTEX_CMD_MASK);
            let inherits_priority = matches!(operation, libc::FUTEX_LOCK_PI | FUTEX_LOCK_PI2);
            // A robust mutex has its owner's id in its first word too, below this bit.
            let is_mutex = inherits_priority || third as u32 == CONTENDED || third as u32 & libc::FUTEX_WAITERS != 0;
            mutex = is_mutex.then_some(address);
            let joined =
                threads.get(&(third as Pid)).filter(|_| !is_mutex && second as i32 & libc::FUTEX_PRIVATE_FLAG == 0);
            Some(joined.map_or_else(|| names.variable(address, sample), |tid| format!("thread {tid}")))
        }
        "read" | "write" | "readv" | "writev" | "pread64" | "pwrite64" | "preadv" | "pwritev" | "preadv2"
        | "pwritev2" | "recvfrom" | "sendto" | "recvmsg" | "sendmsg" | "recvmmsg" | "sendmmsg" | "accept"
        | "accept4" | "connect" | "fsync" | "fdatasync" | "sync_file_range" | "syncfs" | "fallocate" | "ftruncate"
        | "flock" | "fcntl" | "ioctl" | "getdents64" | "sendfile" | "io_uring_enter" => {
            descriptors([first as i32], sample)
        }
        "splice" | "copy_file_range" => descriptors([first as i32, third as i32], sample),
        "poll" | "ppoll" => {
            let polled =
                (0..second.min(MOST_POLLED)).map_while(|place| sample.memory.array(TargetAddress(first) + 8 * place));
            descriptors(polled.map(i32::from_ne_bytes).filter(|&descriptor| descriptor >= 0), sample)
        }
        "select" | "pselect6" => {
            let has = |set: u64, bit: u64| {
                set != 0
                    && sample
                        .memory
                        .word(TargetAddress(set) + bit / 64 * 8)
                        .is_some_and(|word| word >> (bit % 64) & 1 == 1)
            };
            let chosen =
                (0..u64::from(first as u32).min(MOST_POLLED)).filter(|&bit| has(second, bit) || has(third, bit));
            descriptors(chosen.map(|bit| bit as i32), sample)
        }
        "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => names.epoll(first as i32, sample),
        "open" | "stat" | "lstat" | "unlink" | "rename" | "truncate" => path(first),
        "openat" | "openat2" | "newfstatat" | "statx" | "unlinkat" | "renameat" | "renameat2" => path(second),
        "wait4" => child(first as i32),
        "waitid" => child(if first == u64::from(libc::P_PID) { second as i32 } else { 0 }),
        _ => None,
    };
    (Wait { call: Some(name.map_or_else(|| format!("system call {number}"), String::from)), on, holder: None }, mutex)
}

fn descriptors(list: impl IntoIterator<Item = i32>, sample: &Sample<'_>) -> Option<String> {
    let name = |&descriptor: &i32| {
        let file = os_text(sample.thread.open_file(descriptor)?);
        Some(file.starts_with("socket:").then(|| sample.thread.socket_peer(descriptor)).flatten().unwrap_or(file))
    };
    match BTreeSet::from_iter(list) {
        list if list.len() > MOST_NAMED => Some(format!("{} descriptors", list.len())),
        list => Some(list.iter().filter_map(name).collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty()),
    }
}

impl Names {
    fn epoll(&mut self, set: i32, sample: &Sample<'_>) -> Option<String> {
        let watched = (!self.large_sets.contains(&set)).then(|| sample.thread.watched_descriptors(set));
        match watched.filter(|watched| watched.len() <= MOST_NAMED) {
            Some(watched) => descriptors(watched, sample),
            None => (self.large_sets.insert(set), Some(format!("epoll set {set}"))).1,
        }
    }

    fn variable(&mut self, address: TargetAddress, sample: &Sample<'_>) -> String {
        let located = sample.code.locate(address);
        let named = located
            .and_then(|(file, at)| self.variables.entry((file.id, at)).or_insert_with(|| symbol(file, at)).clone());
        named.unwrap_or_else(|| address.to_string())
    }
}

fn symbol(file: &CodeFile, address: ModuleAddress) -> Option<String> {
    let holds = |symbol: &&Symbol| symbol.kind == SymbolKind::Data && address - symbol.address < symbol.size;
    let symbol = file.elf.symbols.iter().find(holds).or_else(|| file.debug().symbols().find(holds))?;
    let (name, offset) = (debuginfo::demangle(&symbol.name), address - symbol.address);
    Some(if offset == 0 || symbol.size <= LARGEST_LOCK { name.to_string() } else { format!("{name}+{offset:#x}") })
}
