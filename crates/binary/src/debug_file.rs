//! Finds separate debug files in the places that gdb documents.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::{Elf, Store, debuginfod};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

impl Elf {
    /// The file with this one's symbols and DWARF, by build id and then by debuglink. `folders` are searched
    /// before the system's. A file from another build is passed over. debuginfod comes last, if the user has set it up.
    pub fn debug_file(&self, folders: &[PathBuf]) -> Option<Elf> {
        let by_id = self.build_id.as_deref().and_then(|id| by_build_id(id, folders));
        let lacks_dwarf = || self.object().is_some_and(|file| file.section_by_name(".debug_info").is_none());
        let fetched = || debuginfod::fetch(self.build_id.as_deref().filter(|_| lacks_dwarf())?);
        by_id.or_else(|| self.by_debuglink(folders)).or_else(fetched)
    }

    /// For when `debug_file` finds none: a file that is in its place and was passed over, and why.
    pub fn unusable_debug_file(&self, folders: &[PathBuf]) -> Option<(PathBuf, String)> {
        let by_id = roots(folders).filter_map(|root| build_id_path(root, self.build_id.as_deref()?));
        let by_link = self.debuglink(folders).into_iter().flat_map(|(paths, _)| paths);
        let path = by_id.chain(by_link).find(|path| path.is_file() && *path != self.path)?;
        let cause = Elf::open(&path).map_or_else(|error| error.to_string(), |_| "it is from another build".into());
        Some((path, cause))
    }

    fn by_debuglink(&self, folders: &[PathBuf]) -> Option<Elf> {
        let (paths, checksum) = self.debuglink(folders)?;
        paths.iter().filter_map(|path| open(path)).find(|file| crc32fast::hash(file.data()) == checksum)
    }

    /// Where the linked file may be, and its checksum.
    fn debuglink(&self, folders: &[PathBuf]) -> Option<(Vec<PathBuf>, u32)> {
        let (name, checksum) = self.object()?.gnu_debuglink().ok()??;
        let home = self.path.parent()?;
        let mirrored = roots(folders).flat_map(|root| [root.join(home.strip_prefix("/").unwrap_or(home)), root.into()]);
        let folders = [home.to_owned(), home.join(".debug")].into_iter().chain(mirrored);
        Some((folders.map(|folder| folder.join(OsStr::from_bytes(name))).collect(), checksum))
    }

    /// The file into which `dwz` moved the DWARF that several files share.
    pub(crate) fn supplementary_file(&self) -> Option<Elf> {
        let (name, id) = self.object()?.gnu_debugaltlink().ok()??;
        let named = self.path.parent()?.join(OsStr::from_bytes(name));
        let named = open(self.supplementary.as_ref().unwrap_or(&named));
        named.filter(|file| file.build_id.as_deref() == Some(id)).or_else(|| Store::find_elsewhere(id))
    }

    pub(crate) fn supplementary_id(&self) -> Option<Vec<u8>> {
        Some(self.object()?.gnu_debugaltlink().ok()??.1.to_vec())
    }
}

fn roots(folders: &[PathBuf]) -> impl Iterator<Item = &Path> {
    folders.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_FOLDER)])
}

pub(crate) fn by_build_id(id: &[u8], folders: &[PathBuf]) -> Option<Elf> {
    roots(folders).find_map(|root| in_build_id_tree(root, id))
}

pub(crate) fn in_build_id_tree(root: &Path, id: &[u8]) -> Option<Elf> {
    open(&build_id_path(root, id)?).filter(|file| file.build_id.as_deref() == Some(id))
}

fn build_id_path(root: &Path, id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    Some(root.join(format!(".build-id/{first:02x}/{}.debug", hex(rest))))
}

/// A build id as it is written.
pub fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The name comes from the target's file, and may be that of a pipe or a device.
fn open(path: &Path) -> Option<Elf> {
    path.is_file().then(|| Elf::open(path).ok())?
}
