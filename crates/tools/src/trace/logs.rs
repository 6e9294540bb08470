//! The sites that bring in the log files that the user names, and the messages of `syslog`.

use std::io;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use abi::entry_points::EntryPoint;
use abi::layout::Libc;
use abi::trace::{FIRST_LOG, Formatter, LONGEST_PATH, MOST_LOGS, SYSLOG, Settings};
use engine::{ModuleFile, Region, Site};
use model::ModuleAddress;
use patch::arch::{Inspect, Native, Transfer};
use patch::{Analysis, Callee};
use recording::Record;
use text::os_text;

const OPENERS: [&str; 5] = ["fopen", "fopen64", "fdopen", "freopen", "freopen64"];
/// Each with the place of the `FILE` among its arguments.
const CLOSERS: [(&str, u32); 3] = [("fclose", 0), ("freopen", 2), ("freopen64", 2)];
const LOGGERS: [&str; 4] = ["syslog", "vsyslog", "__syslog_chk", "__vsyslog_chk"];
/// How many calls may lie between those and the function that formats the message.
const MOST_WRAPPERS: usize = 3;

/// The log files, each as the user named it and by its absolute path.
pub(super) struct Logs(Vec<(String, PathBuf)>);

impl Logs {
    pub fn new(paths: Vec<PathBuf>) -> io::Result<Self> {
        if paths.len() > MOST_LOGS {
            return Err(io::Error::other(format!("--log can name at most {MOST_LOGS} files")));
        }
        let locate = |path: PathBuf| match std::path::absolute(&path)? {
            _ if path.is_dir() => Err(io::Error::other(format!("--log {path:?} is a folder\n  Name a file in it."))),
            long if long.as_os_str().len() >= LONGEST_PATH => Err(io::Error::other("a path of --log is too long")),
            absolute => Ok((os_text(&path), absolute)),
        };
        paths.into_iter().map(locate).collect::<Result<_, _>>().map(Self)
    }

    pub fn announce(&self, region: &Region) {
        region.words()[offset_of!(Settings, logs) / 8].store(self.0.len() as u64, Relaxed);
        let rooms = region.words()[offset_of!(Settings, log_paths) / 8..].chunks(LONGEST_PATH / 8);
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        for (room, (_, path)) in rooms.zip(&self.0) {
            room.iter()
                .zip(path.as_os_str().as_bytes().chunks(8))
                .for_each(|(slot, bytes)| slot.store(word(bytes), Relaxed));
        }
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        let files = (FIRST_LOG..).zip(&self.0).map(|(descriptor, (name, _))| Record::Log(descriptor, name.clone()));
        [Record::Log(SYSLOG, "syslog".into())].into_iter().chain(files)
    }

    /// `seen` has a bit for each descriptor that had output.
    pub fn misses(&self, seen: u32) -> Vec<String> {
        let silent = (FIRST_LOG..).zip(&self.0).filter(|(descriptor, _)| seen >> descriptor & 1 == 0);
        let miss = |(_, (name, path)): (u8, &(String, PathBuf))| match path.exists() {
            true => format!("--log {name} got no line, unless it came by standard output or errors."),
            false => format!("--log {name} got no line: there is no file {}.", os_text(path)),
        };
        silent.map(miss).collect()
    }
}

fn named(module: &ModuleFile, analysis: &Analysis<'_>, names: &[&str]) -> Vec<usize> {
    names.iter().filter_map(|name| analysis.function_at(module.symbol(name)?.address)).collect()
}

/// In a C library, the sites that watch streams being opened on a log and closed.
pub(super) fn stream_sites(module: &ModuleFile, analysis: &Analysis<'_>, libc: Libc) -> Vec<Site> {
    let exits = analysis.with_continuations(named(module, analysis, &OPENERS)).flat_map(|function| &function.returns);
    let opened = exits.map(|&exit| Site::always(exit, EntryPoint::AfterOpen, libc as u32));
    let closed = CLOSERS.iter().filter_map(|&(name, place)| {
        Some(Site::at_entry(module.symbol(name)?.address, EntryPoint::BeforeClose, place))
    });
    opened.chain(closed).collect()
}

/// A message is copied as it is formatted, since it is never sent where no daemon listens. `syslog` does that with
/// the function that `snprintf` or `fprintf` is a wrapper of.
pub(super) fn syslog_sites(module: &ModuleFile, analysis: &Analysis<'_>, libc: Libc) -> Vec<Site> {
    let calls = |functions: &[usize]| -> Vec<(ModuleAddress, ModuleAddress)> {
        let calls = functions.iter().flat_map(|&place| analysis.calls(&analysis.functions[place]));
        calls
            .filter_map(|(at, callee)| if let Callee::Direct(entry) = callee { Some((at, entry)) } else { None })
            .collect()
    };
    let wrapped = |name| calls(&named(module, analysis, &[name])).first().map(|&(_, entry)| entry);
    let buffer = if libc == Libc::Musl { Formatter::Buffer } else { Formatter::GrowingBuffer };
    let formatters =
        [(wrapped("snprintf"), buffer), (wrapped("fprintf").filter(|_| libc == Libc::Gnu), Formatter::Stream)];
    let (mut functions, mut sites) = (named(module, analysis, &LOGGERS), Vec::new());
    for _ in 0..MOST_WRAPPERS {
        functions.sort_unstable();
        functions.dedup();
        let calls = calls(&functions);
        for &(address, callee) in &calls {
            if let Some(&(_, formatter)) = formatters.iter().find(|formatter| formatter.0 == Some(callee))
                && let Some(Transfer::Call { returns_to }) = Native::transfer_at(&module.elf, address)
            {
                sites.push(Site::always(address, EntryPoint::BeforeFormat, 0));
                sites.push(Site::on_fall_through(returns_to, EntryPoint::AfterFormat, formatter as u32));
            }
        }
        if !sites.is_empty() {
            break;
        }
        functions = calls.into_iter().filter_map(|(_, callee)| analysis.function_at(callee)).collect();
    }
    sites
}
