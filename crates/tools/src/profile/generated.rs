//! Names the code that a process has generated, from the files that it writes for perf: a map, or a jitdump.
//!
//! Both only grow, and a later entry takes the place of earlier ones at its addresses. The formats are in perf's
//! `jit-interface.txt` and `jitdump-specification.txt`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use engine::outside::CodeMap;
use model::TargetAddress;
use rustc_hash::FxHashMap;
use supervise::{Pid, Tracee};

const NAMELESS: &str = "[generated code]";
const SEARCH_EVERY: Duration = Duration::from_millis(50);
/// A file's time comes from a coarser clock than a process's.
const CLOCK_SLACK: Duration = Duration::from_secs(1);
/// Far above any line or record. Beyond it, a file is taken for something else.
const LONGEST_ENTRY: usize = 64 << 20;
const DUMP_MAGIC: u32 = 0x4a69_5444;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;

#[derive(Default)]
pub(super) struct Named {
    pub name: String,
    /// Its number in the recording, once it has one.
    pub place: Option<u32>,
}

/// A file, and what has been read of its next entry.
struct Source(File, Vec<u8>);

pub(super) struct Generated {
    /// The id that the process has for itself.
    own_id: Pid,
    map: Option<Source>,
    dump: Option<Source>,
    searched: Option<Instant>,
    /// By start, with the end. They do not overlap.
    code: BTreeMap<u64, (u64, Named)>,
    nameless: FxHashMap<TargetAddress, Named>,
}

impl Generated {
    pub const MODULE: &str = "[generated]";

    pub fn new(own_id: Pid) -> Self {
        Self { own_id, map: None, dump: None, searched: None, code: BTreeMap::new(), nameless: FxHashMap::default() }
    }

    pub fn at(&mut self, address: TargetAddress) -> &mut Named {
        match self.code.range_mut(..=address.0).next_back().filter(|(_, (end, _))| address.0 < *end) {
            Some((_, (_, named))) => named,
            None => self.nameless.entry(address).or_insert_with(|| Named { name: NAMELESS.into(), place: None }),
        }
    }

    pub fn read_news(&mut self, thread: Tracee, code: &CodeMap) {
        if self.searched.is_none_or(|time| time.elapsed() >= SEARCH_EVERY) {
            self.searched = Some(Instant::now());
            let name = format!("jit-{}.dump", self.own_id);
            let dump = || code.mappings().find(|it| it.path().ends_with(&name)).map(|it| supervise::locate(thread, it));
            self.dump = self.dump.take().or_else(|| open(&dump()?, thread));
            self.open_map(thread);
        }
        self.read();
    }

    /// The places that had no name when they were recorded, and have one now.
    pub fn take_late_names(&mut self, thread: Tracee) -> Vec<(u32, String)> {
        if self.nameless.is_empty() {
            return Vec::new();
        }
        self.open_map(thread);
        self.read();
        let mut names = Vec::new();
        self.nameless.retain(|address, earlier| {
            let found = self.code.range(..=address.0).next_back().filter(|(_, (end, _))| address.0 < *end);
            names.extend(earlier.place.zip(found).map(|(place, (_, (_, named)))| (place, named.name.clone())));
            found.is_none()
        });
        names
    }

    fn open_map(&mut self, thread: Tracee) {
        let path = PathBuf::from(format!("/proc/{}/root/tmp/perf-{}.map", thread.tid, self.own_id));
        self.map = self.map.take().or_else(|| open(&path, thread));
    }

    fn read(&mut self) {
        if let Some(mut source) = self.map.take() {
            source.read(|bytes| Some(memchr::memchr(b'\n', bytes)? + 1), |line| self.add_line(line));
            self.map = Some(source);
        }
        if let Some(mut source) = self.dump.take() {
            // The file's header has its size in another place than a record has.
            let size = |bytes: &[u8]| {
                Some(number(bytes, if number(bytes, 0)? == DUMP_MAGIC { 8 } else { 4 })?.max(1) as usize)
            };
            source.read(size, |record| self.add_record(record));
            self.dump = Some(source);
        }
    }

    fn add_line(&mut self, line: &[u8]) -> Option<()> {
        let line = String::from_utf8_lossy(line);
        let mut fields = line.trim_end().splitn(3, ' ');
        let mut hex = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
        let (start, size) = (hex()?, hex()?);
        self.add(start..start.checked_add(size)?, Named { name: fields.next()?.into(), place: None });
        Some(())
    }

    fn add_record(&mut self, record: &[u8]) -> Option<()> {
        let word = |place: usize| record.get(8 * place..)?.first_chunk().map(|&bytes| u64::from_ne_bytes(bytes));
        let (start, size, named) = match number(record, 0)? {
            CODE_LOAD => {
                let name = record.get(56..)?.split(|&byte| byte == 0).next()?;
                (word(4)?, word(5)?, Named { name: String::from_utf8_lossy(name).into(), place: None })
            }
            CODE_MOVE => (word(5)?, word(6)?, self.code.remove(&word(4)?)?.1),
            _ => return None,
        };
        self.add(start..start.checked_add(size)?, named);
        Some(())
    }

    fn add(&mut self, range: Range<u64>, named: Named) {
        while let Some((&start, _)) =
            self.code.range(..range.end).next_back().filter(|(_, (end, _))| *end > range.start)
        {
            self.code.remove(&start);
        }
        self.code.extend((!range.is_empty()).then_some((range.start, (range.end, named))));
    }
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().map(|&bytes| u32::from_ne_bytes(bytes))
}

/// Anyone can write to `/tmp`, and an earlier process may have had the same id.
fn open(path: &Path, thread: Tracee) -> Option<Source> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let (about, process) = (file.metadata().ok()?, std::fs::metadata(format!("/proc/{}", thread.pid)).ok()?);
    let started = SystemTime::now().checked_sub(thread.age_of_process()? + CLOCK_SLACK)?;
    (about.is_file() && about.uid() == process.uid() && about.modified().ok()? >= started)
        .then_some(Source(file, Vec::new()))
}

impl Source {
    /// Visits each whole entry that is new. One that makes no sense is passed over.
    fn read(&mut self, size: impl Fn(&[u8]) -> Option<usize>, mut visit: impl FnMut(&[u8]) -> Option<()>) {
        let Self(file, bytes) = self;
        while bytes.len() < LONGEST_ENTRY && file.by_ref().take(1 << 20).read_to_end(bytes).is_ok_and(|read| read > 0) {
            let mut rest = &bytes[..];
            while let Some((entry, after)) = size(rest).and_then(|size| rest.split_at_checked(size)) {
                visit(entry);
                rest = after;
            }
            bytes.drain(..bytes.len() - rest.len());
        }
    }
}
