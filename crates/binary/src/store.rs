//! Folders of unstripped files in any arrangement, in which a module's file is found by its build id.

use std::cell::OnceCell;
use std::fs::File;
use std::path::{Path, PathBuf};

use object::{Object, ReadCache};
use walkdir::WalkDir;

use crate::debug_file::{by_build_id, in_build_id_tree};
use crate::{Elf, debuginfod};

/// An ELF file in one of the folders.
pub struct Stored {
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    /// Whether it has DWARF, and whether it has a symbol table.
    richness: (bool, bool),
}

pub struct Store {
    folders: Vec<PathBuf>,
    files: OnceCell<Vec<Stored>>,
}

impl Store {
    /// A folder may also be a single file.
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, files: OnceCell::new() }
    }

    /// The file in the folders that says most about the build.
    pub fn find(&self, id: &[u8]) -> Option<Elf> {
        let found = self.folders.iter().find_map(|folder| in_build_id_tree(folder, id));
        let mut file = found.or_else(|| Elf::open(&self.richest(id)?.path).ok())?;
        file.supplementary = file.supplementary_id().and_then(|id| Some(self.richest(&id)?.path.clone()));
        Some(file)
    }

    /// As `find`, but among the system's debug files and then from debuginfod.
    pub fn find_elsewhere(id: &[u8]) -> Option<Elf> {
        by_build_id(id, &[]).or_else(|| debuginfod::fetch(id))
    }

    /// A file that is named as a module's unstripped or debug file would be.
    pub fn namesake(&self, module: &str) -> Option<&Stored> {
        self.files().iter().find(|file| {
            let name = file.path.file_name().unwrap_or_default().to_string_lossy();
            let is_given_alone = self.folders.contains(&file.path);
            is_given_alone || matches!(name.strip_prefix(module), Some("" | ".debug" | ".dbg" | ".sym" | ".unstripped"))
        })
    }

    fn richest(&self, id: &[u8]) -> Option<&Stored> {
        let matching = self.files().iter().filter(|file| file.build_id.as_deref() == Some(id));
        matching.filter(|file| file.richness != (false, false)).max_by_key(|file| file.richness)
    }

    fn files(&self) -> &[Stored] {
        self.files.get_or_init(|| {
            // Links to files are read, but links to folders may lead out of a sysroot into the whole system.
            let entries = self.folders.iter().flat_map(|folder| WalkDir::new(folder).sort_by_file_name()).flatten();
            entries.filter(|entry| entry.path().is_file()).filter_map(|entry| describe(entry.path())).collect()
        })
    }
}

/// Reads only the headers.
fn describe(path: &Path) -> Option<Stored> {
    let cache = ReadCache::new(File::open(path).ok()?);
    let file = object::File::parse(&cache).ok().filter(|file| file.kind() != object::ObjectKind::Relocatable)?;
    let has = |name| file.section_by_name(name).is_some();
    let build_id = file.build_id().ok()?.map(<[u8]>::to_vec);
    Some(Stored { path: path.to_owned(), build_id, richness: (has(".debug_info"), has(".symtab")) })
}
