//! The folders that the user names for debug data. A file in them is found by its build id or its name, at any depth.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use binary::Elf;
use object::{Object, ObjectKind, ObjectSection, ReadCache, ReadRef};
use walkdir::WalkDir;

use crate::debuginfod;

pub(crate) const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// An ELF file in one of the folders.
pub struct Stored {
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    /// Whether it has DWARF, and whether it has a symbol table.
    richness: (bool, bool),
}

/// Copies share what has been read of the folders.
#[derive(Clone, Default)]
pub struct Store {
    folders: Vec<PathBuf>,
    paths: Arc<OnceLock<Vec<PathBuf>>>,
    files: Arc<OnceLock<Vec<Stored>>>,
}

impl Store {
    /// A folder may also be a single file.
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, ..Self::default() }
    }

    /// The file in the folders that says most about the build.
    pub fn find(&self, id: &[u8]) -> Option<Elf> {
        let found = self.folders.iter().find_map(|folder| open_build(&build_id_path(folder, id)?, id));
        found.or_else(|| {
            let matching = self.files().iter().filter(|file| file.build_id.as_deref() == Some(id));
            let richest = matching.filter(|file| file.richness != (false, false)).max_by_key(|file| file.richness);
            open_build(&richest?.path, id)
        })
    }

    /// As `find`, but among the system's debug files and then from debuginfod.
    pub fn find_elsewhere(id: &[u8]) -> Option<Elf> {
        open_build(&build_id_path(SYSTEM_FOLDER.as_ref(), id)?, id)
            .or_else(|| debuginfod::fetch(id, |file| is_build(file, id)))
    }

    /// A file that is named as a module's unstripped or debug file would be.
    pub fn namesake(&self, module: &str) -> Option<&Stored> {
        self.files().iter().find(|file| {
            let name = file.path.file_name().unwrap_or_default().to_string_lossy();
            let is_given_alone = self.folders.contains(&file.path);
            is_given_alone || matches!(name.strip_prefix(module), Some("" | ".debug" | ".dbg" | ".sym" | ".unstripped"))
        })
    }

    /// The user's folders, and then the system's.
    pub(crate) fn roots(&self) -> impl Iterator<Item = &Path> {
        self.folders.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_FOLDER)])
    }

    pub(crate) fn named<'a>(&'a self, name: &'a OsStr) -> impl Iterator<Item = &'a PathBuf> {
        self.paths().iter().filter(move |path| path.file_name() == Some(name))
    }

    fn paths(&self) -> &[PathBuf] {
        self.paths.get_or_init(|| {
            // Links to files are read, but links to folders may lead out of a sysroot into the whole system.
            let entries = self.folders.iter().flat_map(|folder| WalkDir::new(folder).sort_by_file_name()).flatten();
            entries.map(walkdir::DirEntry::into_path).filter(|path| path.is_file()).collect()
        })
    }

    fn files(&self) -> &[Stored] {
        self.files.get_or_init(|| self.paths().iter().filter_map(|path| describe(path)).collect())
    }
}

pub(crate) fn build_id_path(root: &Path, id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    Some(root.join(format!(".build-id/{first:02x}/{}.debug", hex::encode(rest))))
}

fn open_build(path: &Path, id: &[u8]) -> Option<Elf> {
    path.is_file().then(|| Elf::open(path).ok())?.filter(|file| is_build(file, id))
}

pub(crate) fn is_build(file: &Elf, id: &[u8]) -> bool {
    file.object().and_then(|file| identity(&file)).as_deref() == Some(id)
}

/// The build id. A supplementary file of DWARF 5 has a checksum in its place.
fn identity<'a>(file: &object::File<'a, impl ReadRef<'a>>) -> Option<Vec<u8>> {
    let checksum = debug_sup(file).filter(|(is_supplementary, ..)| *is_supplementary).map(|(.., checksum)| checksum);
    checksum.or_else(|| Some(file.build_id().ok()??.to_vec()))
}

/// Whether the file is a supplementary one, and that file's name and checksum (DWARF 5, section 7.3.6).
pub(crate) fn debug_sup<'a>(file: &object::File<'a, impl ReadRef<'a>>) -> Option<(bool, Vec<u8>, Vec<u8>)> {
    let section = file.section_by_name(".debug_sup")?.uncompressed_data().ok()?;
    let [_, _, is_supplementary, rest @ ..] = &*section else { return None };
    let mut rest = object::Bytes(rest);
    let (name, length) = (rest.read_string().ok()?, rest.read_uleb128().ok()?);
    Some((*is_supplementary != 0, name.into(), rest.read_bytes(length as usize).ok()?.0.into()))
}

/// Reads only the headers.
fn describe(path: &Path) -> Option<Stored> {
    let cache = ReadCache::new(File::open(path).ok()?);
    let file = object::File::parse(&cache).ok()?;
    let has = |name| file.section_by_name(name).is_some();
    // `dwz` makes its shared file a relocatable one, which may have nothing but strings.
    let (build_id, richness) = (identity(&file), (has(".debug_info") || has(".debug_str"), has(".symtab")));
    let is_object = file.kind() == ObjectKind::Relocatable && build_id.is_none();
    (!is_object).then(|| Stored { path: path.to_owned(), build_id, richness })
}
