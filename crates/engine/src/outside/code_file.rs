//! The files that stacks lead through.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use binary::{Elf, Functions, GoFunction, GoTable};
use debuginfo::{DebugInfo, Store};
use model::{CodeAddress, Frame, ModuleAddress};
use rustc_hash::FxHashMap;
use supervise::{Mapping, Memory, Tracee, locate};

use super::reach::Reach;
use crate::file_version::FileVersion;
use crate::unwind::{Code, KnownEnds, Step};

pub(super) const VDSO: &str = "[vdso]";
const SLOW_TO_OPEN: u64 = 4 << 20;

/// Its debug data can take seconds to find, so that waits until it is needed.
pub struct CodeFile {
    /// Each that one `Files` has opened has its own.
    pub id: usize,
    pub elf: Arc<Elf>,
    store: Store,
    debug: OnceLock<DebugInfo>,
    go: Option<GoTable>,
    ends: KnownEnds,
    /// Both are for a file whose call-frame information has no index, as in a static program.
    table: OnceLock<Option<Arc<[u64]>>>,
    functions: OnceLock<Functions>,
    steps: Mutex<FxHashMap<ModuleAddress, Option<Step>>>,
    reaches: Mutex<FxHashMap<ModuleAddress, Arc<Reach>>>,
}

impl CodeFile {
    pub fn debug(&self) -> &DebugInfo {
        self.debug.get_or_init(|| DebugInfo::find(self.elf.clone(), &self.store))
    }

    /// Innermost first. A function without a name is called after the file and the address that `nameless` gives.
    pub fn frames(&self, address: CodeAddress<ModuleAddress>, nameless: impl Fn() -> ModuleAddress) -> Vec<Frame> {
        let frames = self.debug().frames(address).into_iter();
        frames.filter_map(|frame| frame.recorded(|| Some(format!("{}+{}", self.elf.name(), nameless())))).collect()
    }

    /// The code of the function that holds an address.
    pub fn function_at(&self, address: ModuleAddress) -> Option<Range<ModuleAddress>> {
        self.elf.unwind_entry_at(address).or_else(|| {
            let list = &self.functions.get_or_init(|| Functions::find(&self.elf, None).unwrap_or_default()).list;
            let function = list.get(list.partition_point(|function| function.range.end <= address))?;
            Some(function.range.clone()).filter(|range| range.contains(&address))
        })
    }

    pub(super) fn reach_by_jumps(&self, callee: ModuleAddress) -> Arc<Reach> {
        let find = || Arc::new(Reach::of(&self.elf, callee, |address| self.function_at(address)));
        self.reaches.lock().unwrap_or_else(PoisonError::into_inner).entry(callee).or_insert_with(find).clone()
    }

    pub(super) fn go_function(&self, address: ModuleAddress) -> Option<GoFunction<'_>> {
        self.go.as_ref()?.function(&self.elf, address)
    }

    /// `None` for Go's code that switches stacks.
    pub(super) fn step_at(&self, address: ModuleAddress) -> Option<Step> {
        let find = || match self.go_function(address) {
            Some(function) if function.is_outermost() => Some(Step::OUTERMOST),
            Some(function) => {
                function.frame_size(address).filter(|_| !function.switches_stacks()).map(Step::by_frame_size)
            }
            None => match self
                .table
                .get_or_init(|| self.elf.size_of_indexed_frames(None).is_none().then(|| Step::table_of(self)))
            {
                Some(table) => Some(Step::in_table(table, self, address)),
                None => Some(Step::at(self, address)),
            },
        };
        self.steps.lock().unwrap_or_else(PoisonError::into_inner).entry(address).or_insert_with(find).clone()
    }
}

impl Code for CodeFile {
    fn elf(&self) -> &Elf {
        &self.elf
    }

    fn debug_file(&self) -> Option<&Elf> {
        self.debug().file()
    }

    fn known_ends(&self) -> Option<&KnownEnds> {
        Some(&self.ends)
    }
}

/// Opens each file once.
pub(crate) struct Files {
    store: Store,
    opened: usize,
    /// The key is `None` for the vDSO.
    latest: FxHashMap<Option<FileVersion>, Arc<CodeFile>>,
    earlier: FxHashMap<Option<FileVersion>, Arc<CodeFile>>,
}

impl Files {
    pub fn new(store: Store) -> Self {
        Self { store, opened: 0, latest: FxHashMap::default(), earlier: FxHashMap::default() }
    }

    /// Drops those that have not been asked for since the last call.
    pub fn forget_unused(&mut self) {
        self.earlier = std::mem::take(&mut self.latest);
    }

    /// Opens a large program now. In the midst of a sample, that would leave the other threads unsampled for a while.
    pub fn open_if_slow(&mut self, thread: Tracee) {
        let file = File::open(thread.executable_link())
            .ok()
            .filter(|it| it.metadata().is_ok_and(|it| it.len() > SLOW_TO_OPEN));
        if let Some((file, path)) = file.zip(thread.program_path().ok()) {
            self.open(file.metadata().ok().as_ref().map(FileVersion::of), || Elf::read(&file, &path).ok());
        }
    }

    /// `None` unless the mapping is of a sound ELF file that informer can read.
    pub(super) fn mapped_by(&mut self, thread: Tracee, mapping: &Mapping, memory: &Memory) -> Option<Arc<CodeFile>> {
        let sound = |elf: Result<Elf, _>| {
            elf.inspect_err(|error| log::debug!("{:?} is passed over: {error}", mapping.name)).ok()
        };
        if mapping.name == Path::new(VDSO) {
            return self.open(None, || {
                let mut data = vec![0; (mapping.range.end - mapping.range.start) as usize];
                memory.read(mapping.range.start, &mut data).ok()?;
                sound(Elf::parse(&mapping.name, data))
            });
        }
        let path = (mapping.file.inode != 0).then(|| locate(thread, mapping)).filter(|path| path.is_file())?;
        let file = File::open(path).ok()?;
        self.open(Some(FileVersion::of(&file.metadata().ok()?)), || sound(Elf::read(&file, mapping.path())))
    }

    fn open(&mut self, version: Option<FileVersion>, read: impl FnOnce() -> Option<Elf>) -> Option<Arc<CodeFile>> {
        let code = self.latest.get(&version).cloned().or_else(|| self.earlier.remove(&version)).or_else(|| {
            let elf = Arc::new(read()?);
            let (go, (debug, ends, table, functions, steps, reaches)) = (GoTable::find(&elf), Default::default());
            self.opened += 1;
            Some(Arc::new(CodeFile {
                id: self.opened,
                elf,
                store: self.store.clone(),
                debug,
                go,
                ends,
                table,
                functions,
                steps,
                reaches,
            }))
        })?;
        self.latest.insert(version, code.clone());
        Some(code)
    }
}
