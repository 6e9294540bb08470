//! Reads the files that a dying thread's stack leads through.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use binary::Elf;
use model::{ModuleAddress, TargetAddress};
use rustc_hash::FxHashMap;
use supervise::{Mapping, Memory, Tracee};

use crate::module_file::locate;

/// The device, inode, size and time of change of a file.
type FileVersion = (u64, u64, u64, i64, i64);

/// A program that crashes once tends to crash again, so the files of the latest crash are kept.
#[derive(Default)]
pub(super) struct Files {
    latest: FxHashMap<FileVersion, Arc<Elf>>,
    earlier: FxHashMap<FileVersion, Arc<Elf>>,
}

impl Files {
    pub fn begin_crash(&mut self) {
        self.earlier = std::mem::take(&mut self.latest);
    }

    /// `None` unless the mapping is of a sound ELF file that informer can read.
    pub fn mapped_by(&mut self, thread: Tracee, mapping: &Mapping, memory: &Memory) -> Option<Arc<Elf>> {
        let mut data = Vec::new();
        if mapping.name == Path::new("[vdso]") {
            data.resize((mapping.range.end - mapping.range.start) as usize, 0);
            memory.read(mapping.range.start, &mut data).ok()?;
            return Elf::parse(&mapping.name, data).ok().map(Arc::new);
        }
        let path = (mapping.file.inode != 0).then(|| locate(thread, mapping)).filter(|path| path.is_file())?;
        let mut file = File::open(path).ok()?;
        let about = file.metadata().ok()?;
        let version = (about.dev(), about.ino(), about.len(), about.ctime(), about.ctime_nsec());
        let elf = self.latest.get(&version).cloned().or_else(|| self.earlier.remove(&version)).or_else(|| {
            file.read_to_end(&mut data).ok()?;
            Elf::parse(mapping.path(), data).ok().map(Arc::new)
        })?;
        self.latest.insert(version, elf.clone());
        Some(elf)
    }
}

/// Where the file counts a byte of code that `mapping` holds.
pub(super) fn module_address(elf: &Elf, mapping: &Mapping, address: TargetAddress) -> Option<ModuleAddress> {
    let offset = mapping.offset.wrapping_add(address - mapping.range.start) as usize;
    let segment = elf.segments.iter().find(|segment| segment.executable && segment.file_range.contains(&offset))?;
    Some(segment.address + (offset - segment.file_range.start) as u64)
}
