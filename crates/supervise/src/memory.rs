//! A target's memory and the list of its mappings.

mod limits;
mod page_map;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use model::{FileOffset, TargetAddress};

pub use self::page_map::PageMap;
use crate::arch::{Kernel, Native, RegisterSet};
use crate::reserve::with_room;
use crate::{Tracee, proc};

/// The size of a page on this machine, in informer and in its targets alike.
pub fn page_size() -> u64 {
    // SAFETY: it passes no memory.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// One address space, until its last user ends or execs. It can write to code, too.
pub struct Memory(File);

impl Memory {
    pub fn of(thread: Tracee) -> io::Result<Self> {
        File::options().read(true).write(true).open(format!("/proc/{}/mem", thread.tid)).map(Self)
    }

    pub fn read(&self, address: TargetAddress, bytes: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(bytes, address.0 & Native::ADDRESS_BITS)
    }

    /// Reads up to the first page that is not mapped.
    pub fn read_some<'a>(&self, address: TargetAddress, bytes: &'a mut [u8]) -> io::Result<&'a [u8]> {
        self.0.read_at(bytes, address.0 & Native::ADDRESS_BITS).map(|length| &bytes[..length])
    }

    pub fn read_word(&self, address: TargetAddress) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).map(|()| u64::from_ne_bytes(bytes))
    }

    pub fn write(&self, address: TargetAddress, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address.0 & Native::ADDRESS_BITS)
    }

    pub fn write_words(&self, address: TargetAddress, words: &[u64]) -> io::Result<()> {
        self.write(address, &words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileIdentity {
    pub device: (u32, u32),
    pub inode: u64,
}

/// A line of `/proc/PID/maps`. `procfs-core` refuses the whole file if one path is not UTF-8.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub range: Range<TargetAddress>,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub offset: FileOffset,
    /// The inode is 0 for anonymous memory.
    pub file: FileIdentity,
    /// A path, a label such as `[stack]`, or nothing.
    pub name: PathBuf,
}

impl Mapping {
    /// The path that its file has, or had before it was deleted or replaced.
    pub fn path(&self) -> &Path {
        proc::without_deleted(&self.name)
    }

    /// Where in its file the byte at `address` is.
    pub fn offset_of(&self, address: TargetAddress) -> FileOffset {
        self.offset + (address - self.range.start)
    }

    /// `procfs-core` reads this file as UTF-8, which a path need not be.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), access, offset) = (text()?.split_once('-')?, text()?, text()?);
        let ((major, minor), inode) = (text()?.split_once(':')?, text()?);
        Some(Self {
            range: TargetAddress(hex(start)?)..TargetAddress(hex(end)?),
            writable: access.contains('w'),
            executable: access.contains('x'),
            shared: access.contains('s'),
            offset: FileOffset(hex(offset)?),
            file: FileIdentity { device: (hex(major)? as u32, hex(minor)? as u32), inode: inode.parse().ok()? },
            name: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        })
    }
}

impl Tracee {
    /// In address order.
    pub fn mappings(self) -> io::Result<Vec<Mapping>> {
        self.mappings_until(|_| false)
    }

    /// The same, up to the first that `is_last` accepts. The kernel spends no time on the rest.
    pub fn mappings_until(self, mut is_last: impl FnMut(&Mapping) -> bool) -> io::Result<Vec<Mapping>> {
        let mut mappings = Vec::new();
        for line in self.lines_of("maps")? {
            let Some(mut mapping) = Mapping::parse(&line?) else { continue };
            // The list spells a newline so, and these four characters too. The link has the name as it is.
            if mapping.name.as_os_str().as_bytes().windows(4).any(|part| part == br"\012")
                && let Ok(name) = self.mapped_file_link(&mapping).read_link()
            {
                mapping.name = name;
            }
            let is_last = is_last(&mapping);
            mappings.push(mapping);
            if is_last {
                break;
            }
        }
        Ok(mappings)
    }

    /// Each with the sum in bytes of these lines of `smaps`, such as `Rss:`. The kernel goes through all pages for it.
    pub fn mappings_with_sizes(self, labels: &[&str]) -> io::Result<Vec<(Mapping, u64)>> {
        let mut mappings: Vec<(Mapping, u64)> = Vec::new();
        for line in self.lines_of("smaps")? {
            let line = line?;
            let figure = labels.iter().find_map(|label| line.strip_prefix(label.as_bytes())?.strip_suffix(b"kB"));
            let kibibytes = figure.and_then(|figure| str::from_utf8(figure).ok()?.trim().parse::<u64>().ok());
            match kibibytes.zip(mappings.last_mut()) {
                Some((kibibytes, (_, size))) => *size += 1024 * kibibytes,
                None => mappings.extend(Mapping::parse(&line).map(|mapping| (mapping, 0))),
            }
        }
        Ok(mappings)
    }

    fn lines_of(self, file: &str) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
        let file = with_room(|| File::open(format!("/proc/{}/{file}", self.tid)))?;
        Ok(BufReader::new(file).split(b'\n'))
    }

    /// A key can make a page unreadable with no system call. This goes through all pages if the processor has keys.
    pub fn may_have_protection_keys(self) -> bool {
        let Ok(lines) = self.lines_of("smaps") else { return true };
        let mut has_keys = false;
        for line in lines {
            let Ok(line) = line else { return true };
            match line.strip_prefix(b"ProtectionKey:").map(<[u8]>::trim_ascii) {
                Some(b"0") => has_keys = true,
                Some(_) => return true,
                None if !has_keys && line.starts_with(b"VmFlags:") => break,
                None => {}
            }
        }
        false
    }

    /// The first break of the program.
    pub fn start_of_heap(self) -> io::Result<TargetAddress> {
        const START_BRK: usize = 47;
        self.statistic(START_BRK).map(TargetAddress).ok_or_else(|| io::Error::from_raw_os_error(libc::ESRCH))
    }

    /// Anyone who may trace the process can read this link, but only root may follow it.
    pub fn mapped_file_link(self, mapping: &Mapping) -> PathBuf {
        format!("/proc/{}/map_files/{:x}-{:x}", self.tid, mapping.range.start.0, mapping.range.end.0).into()
    }

    /// A value of the auxiliary vector, such as `AT_ENTRY`.
    pub fn auxiliary_value(self, key: u64) -> Option<u64> {
        let bytes = proc::read(format!("/proc/{}/auxv", self.tid)).ok()?;
        let pairs = bytes.as_chunks::<8>().0.as_chunks::<2>().0;
        pairs.iter().map(|pair| pair.map(u64::from_ne_bytes)).find_map(|[found, value]| (found == key).then_some(value))
    }

    /// At its `Spawned` event: whether the child shares this thread's memory.
    pub fn shares_memory_with_child(self, memory: Option<&Memory>) -> io::Result<bool> {
        let registers = self.registers()?;
        let flags = match (registers.system_call(), memory) {
            (Some(Native::VFORK), _) => libc::CLONE_VM as u64,
            (Some(libc::SYS_clone), _) => registers.arguments()[0],
            (Some(libc::SYS_clone3), Some(memory)) => memory.read_word(TargetAddress(registers.arguments()[0]))?,
            _ => 0,
        };
        Ok(flags & libc::CLONE_VM as u64 != 0)
    }
}
