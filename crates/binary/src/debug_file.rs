//! Finds separate debug files in the places that gdb documents.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::Elf;

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

impl Elf {
    /// The file with this one's symbols and DWARF, by build id and then by debuglink. `folders` are searched
    /// before the system's. A file from another build is passed over.
    pub fn debug_file(&self, folders: &[PathBuf]) -> Option<Elf> {
        let by_id = self.build_id.as_deref().and_then(|id| by_build_id(id, folders));
        by_id.or_else(|| self.by_debuglink(folders))
    }

    fn by_debuglink(&self, folders: &[PathBuf]) -> Option<Elf> {
        let (name, checksum) = self.object()?.gnu_debuglink().ok()??;
        let home = self.path.parent()?;
        let mirrored = roots(folders).flat_map(|root| [root.join(home.strip_prefix("/").unwrap_or(home)), root.into()]);
        [home.to_owned(), home.join(".debug")]
            .into_iter()
            .chain(mirrored)
            .filter_map(|folder| open(&folder.join(OsStr::from_bytes(name))))
            .find(|file| crc32fast::hash(file.data()) == checksum)
    }

    /// The file into which `dwz` moved the DWARF that several files share.
    pub(crate) fn supplementary_file(&self) -> Option<Elf> {
        let (name, id) = self.object()?.gnu_debugaltlink().ok()??;
        let named = open(&self.path.parent()?.join(OsStr::from_bytes(name)));
        named.filter(|file| file.build_id.as_deref() == Some(id)).or_else(|| by_build_id(id, &[]))
    }
}

fn roots(folders: &[PathBuf]) -> impl Iterator<Item = &Path> {
    folders.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_FOLDER)])
}

fn by_build_id(id: &[u8], folders: &[PathBuf]) -> Option<Elf> {
    let (first, rest) = id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    roots(folders)
        .filter_map(|root| open(&root.join(format!(".build-id/{first:02x}/{rest}.debug"))))
        .find(|file| file.build_id.as_deref() == Some(id))
}

/// The name comes from the target's file, and may be that of a pipe or a device.
fn open(path: &Path) -> Option<Elf> {
    path.is_file().then(|| Elf::open(path).ok())?
}
