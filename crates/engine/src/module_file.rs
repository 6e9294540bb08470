//! A file of code that a process has mapped.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use binary::{Elf, Functions};
use debuginfo::{DebugInfo, Store};
use model::ModuleAddress;
use patch::LastSelection;

use crate::cache::Cache;
use crate::file_version::FileVersion;

/// It is read once for the whole tree.
pub struct ModuleFile {
    /// Modules are numbered from 0.
    pub id: usize,
    pub elf: Arc<Elf>,
    pub debug: DebugInfo,
    pub(crate) found: Arc<Found>,
    /// Known for one that a tool has opened.
    pub(crate) version: Option<FileVersion>,
    pub(crate) cache: Option<Arc<Cache>>,
}

/// What takes long to find in a large file, and many tools never ask for.
#[derive(Default)]
pub(crate) struct Found {
    functions: OnceLock<Result<Functions, String>>,
    pub kernel_suspects: OnceLock<Vec<ModuleAddress>>,
    pub selection: LastSelection,
}

impl ModuleFile {
    pub fn new(id: usize, elf: Arc<Elf>, debug: DebugInfo) -> Self {
        Self { id, elf, debug, found: Arc::default(), version: None, cache: None }
    }

    /// For a tool that must know a file before a process maps it. `name` is its path as the kernel will spell it.
    pub fn open(
        name: &Path,
        way: &Path,
        store: &Store,
        wants_symbols: impl Fn(&Elf) -> bool,
    ) -> Result<Self, binary::Error> {
        let file = File::open(way)?;
        let (version, elf) = (FileVersion::of(&file.metadata()?), Arc::new(Elf::read(&file, name)?));
        Ok(Self { version: Some(version), ..Self::with_debug_info(0, elf.clone(), store, wants_symbols(&elf)) })
    }

    pub(crate) fn with_debug_info(id: usize, elf: Arc<Elf>, store: &Store, wants_symbols: bool) -> Self {
        let debug =
            if wants_symbols { DebugInfo::find(elf.clone(), store) } else { DebugInfo::new(elf.clone(), None, store) };
        Self::new(id, elf, debug)
    }

    /// `earlier` has the same `elf`.
    pub(crate) fn take_findings_from(&mut self, earlier: &Self) {
        if self.debug.file().map(|file| &file.path) == earlier.debug.file().map(|file| &file.path) {
            self.found = earlier.found.clone();
        }
    }

    /// The error says how the file is damaged.
    pub fn find_functions(&self) -> Result<&Functions, &str> {
        let find = || Functions::find(&self.elf, self.debug.file()).map_err(|error| error.to_string());
        self.found.functions.get_or_init(find).as_ref().map_err(String::as_str)
    }

    /// A damaged file has none.
    pub fn functions(&self) -> &Functions {
        static NONE: Functions = Functions::NONE;
        self.find_functions().unwrap_or(&NONE)
    }

    /// The name for code that has no symbol: the module's, and the start of the function.
    pub fn name_of_unnamed(&self, address: ModuleAddress) -> String {
        match self.elf.unwind_entry_at(address).filter(|_| self.found.functions.get().is_none()) {
            Some(function) => format!("{}+{}", self.elf.name(), function.start),
            None => self.function_name(self.function_holding(address).map_or(address, |function| function.range.start)),
        }
    }

    /// The symbols of the file and of its debug file.
    pub fn symbols(&self) -> impl Iterator<Item = &binary::Symbol> {
        self.debug.symbols()
    }

    pub fn symbol(&self, name: &str) -> Option<&binary::Symbol> {
        self.symbols().find(|symbol| symbol.name == name)
    }

    /// The linked name of the function that starts at `entry`.
    pub fn symbol_at(&self, entry: ModuleAddress) -> Option<&str> {
        let list = &self.functions().list;
        list[list.binary_search_by_key(&entry, |function| function.range.start).ok()?].symbol.as_deref()
    }

    pub fn function_holding(&self, address: ModuleAddress) -> Option<&binary::Function> {
        self.functions_within(&(address..address + 1)).first()
    }

    /// The functions that have a byte in `range`.
    pub fn functions_within(&self, range: &Range<ModuleAddress>) -> &[binary::Function] {
        let list = &self.functions().list;
        let rest = &list[list.partition_point(|function| function.range.end <= range.start)..];
        &rest[..rest.partition_point(|function| function.range.start < range.end)]
    }

    /// The name that users see for the function that starts at `entry`.
    pub fn function_name(&self, entry: ModuleAddress) -> String {
        self.symbol_at(entry).map_or_else(|| format!("{}+{entry}", self.elf.name()), |symbol| self.debug.name(symbol))
    }
}
