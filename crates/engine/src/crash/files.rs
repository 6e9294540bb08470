//! Reads the files that a dying thread's stack leads through.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use binary::Elf;
use debuginfo::{DebugInfo, Store};
use model::{ModuleAddress, TargetAddress};
use rustc_hash::FxHashMap;
use supervise::{Mapping, Memory, Tracee};

use crate::file_version::FileVersion;
use crate::mapped_file::locate;
use crate::unwind::Code;

/// A file of code. Its debug data can take seconds to find, so that waits until it is needed.
pub(super) struct CodeFile {
    elf: Arc<Elf>,
    store: Store,
    debug: OnceLock<DebugInfo>,
}

impl CodeFile {
    pub fn debug(&self) -> &DebugInfo {
        self.debug.get_or_init(|| DebugInfo::find(self.elf.clone(), &self.store))
    }
}

impl Code for CodeFile {
    fn elf(&self) -> &Elf {
        &self.elf
    }

    fn debug_file(&self) -> Option<&Elf> {
        self.debug().file()
    }
}

/// A program that crashes once tends to crash again, so the files of the latest crash are kept.
pub(super) struct Files {
    store: Store,
    latest: FxHashMap<FileVersion, Arc<CodeFile>>,
    earlier: FxHashMap<FileVersion, Arc<CodeFile>>,
}

impl Files {
    pub fn new(store: Store) -> Self {
        Self { store, latest: FxHashMap::default(), earlier: FxHashMap::default() }
    }

    pub fn begin_crash(&mut self) {
        self.earlier = std::mem::take(&mut self.latest);
    }

    /// `None` unless the mapping is of a sound ELF file that informer can read.
    pub fn mapped_by(&mut self, thread: Tracee, mapping: &Mapping, memory: &Memory) -> Option<Arc<CodeFile>> {
        let mut data = Vec::new();
        let parse = |path: &Path, data| {
            let elf =
                Elf::parse(path, data).inspect_err(|error| log::debug!("{path:?} is passed over: {error}")).ok()?;
            Some(Arc::new(CodeFile { elf: Arc::new(elf), store: self.store.clone(), debug: OnceLock::new() }))
        };
        if mapping.name == Path::new("[vdso]") {
            data.resize((mapping.range.end - mapping.range.start) as usize, 0);
            memory.read(mapping.range.start, &mut data).ok()?;
            return parse(&mapping.name, data);
        }
        let path = (mapping.file.inode != 0).then(|| locate(thread, mapping)).filter(|path| path.is_file())?;
        let mut file = File::open(path).ok()?;
        let version = FileVersion::of(&file.metadata().ok()?);
        let elf = self.latest.get(&version).cloned().or_else(|| self.earlier.remove(&version)).or_else(|| {
            file.read_to_end(&mut data).ok()?;
            parse(mapping.path(), data)
        })?;
        self.latest.insert(version, elf.clone());
        Some(elf)
    }
}

/// Where the file counts a byte of code that `mapping` holds.
pub(super) fn module_address(elf: &Elf, mapping: &Mapping, address: TargetAddress) -> Option<ModuleAddress> {
    let offset = mapping.offset_of(address).0 as usize;
    let segment = elf.segments.iter().find(|segment| segment.executable && segment.file_range.contains(&offset))?;
    Some(segment.address + (offset - segment.file_range.start) as u64)
}
