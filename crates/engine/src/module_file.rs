//! A file of code that a process has mapped.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use binary::{Elf, Functions};
use debuginfo::DebugInfo;
use model::ModuleAddress;
use supervise::{Mapping, Tracee};

/// It is read once for the whole tree.
pub struct ModuleFile {
    /// Modules are numbered from 0.
    pub id: usize,
    pub elf: Arc<Elf>,
    pub debug: DebugInfo,
    pub functions: Functions,
}

impl ModuleFile {
    /// The symbols of the file and of its debug file.
    pub fn symbols(&self) -> impl Iterator<Item = &binary::Symbol> {
        self.debug.symbols()
    }

    pub fn symbol(&self, name: &str) -> Option<&binary::Symbol> {
        self.symbols().find(|symbol| symbol.name == name)
    }

    /// The linked name of the function that starts at `entry`.
    pub fn symbol_at(&self, entry: ModuleAddress) -> Option<&str> {
        let list = &self.functions.list;
        list[list.binary_search_by_key(&entry, |function| function.range.start).ok()?].symbol.as_deref()
    }

    pub fn function_holding(&self, address: ModuleAddress) -> Option<&binary::Function> {
        self.functions_within(&(address..address + 1)).first()
    }

    /// The functions that have a byte in `range`.
    pub fn functions_within(&self, range: &Range<ModuleAddress>) -> &[binary::Function] {
        let list = &self.functions.list;
        let rest = &list[list.partition_point(|function| function.range.end <= range.start)..];
        &rest[..rest.partition_point(|function| function.range.start < range.end)]
    }

    /// The name that users see for the function that starts at `entry`.
    pub fn function_name(&self, entry: ModuleAddress) -> String {
        self.symbol_at(entry).map_or_else(|| format!("{}+{entry}", self.elf.name()), |symbol| self.debug.name(symbol))
    }
}

/// A path that opens a mapped file, which may be in another mount namespace, or have no name any more.
pub fn locate(thread: Tracee, mapping: &Mapping) -> PathBuf {
    let process = PathBuf::from(format!("/proc/{}", thread.tid));
    let in_its_root = process.join("root").join(mapping.name.strip_prefix("/").unwrap_or(&mapping.name));
    let descriptors =
        std::iter::once_with(|| process.join("fd").read_dir()).flatten().flatten().flatten().map(|entry| entry.path());
    let mapped = thread.mapped_file_link(mapping);
    let mut places =
        [in_its_root.clone(), mapping.name.clone(), thread.executable_link(), mapped].into_iter().chain(descriptors);
    let is_it = |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.ino() == mapping.file.inode);
    // An overlay file system may show another inode. The code is compared before it is patched.
    places.find(is_it).unwrap_or(in_its_root)
}
