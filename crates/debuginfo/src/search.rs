//! Where a module's debug data may be outside its own file. The places are those that gdb documents, and the store.
//!
//! | File | Holds | Is matched by |
//! |---|---|---|
//! | debug file | what `strip` took out | build id, or the checksum in `.gnu_debuglink` |
//! | supplementary file | the DWARF that `dwz` found in several files | build id, or the checksum in `.debug_sup` |
//! | `.dwo` | the DWARF of one unit, under `-gsplit-dwarf` | the unit's id |
//! | `.dwp` | all the `.dwo` files of a module | each unit's id |

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use binary::Elf;
use model::{Gap, GapKind};
use object::{Object, ObjectSection};

use crate::debuginfod;
use crate::store::{SYSTEM_FOLDER, Store, build_id_path, debug_sup, is_build};

/// Far more than the symbols of any program, and less than a damaged section could unpack to.
const LARGEST_EMBEDDED_FILE: u64 = 1 << 28;

const ANOTHER_BUILD: &str = "it is from another build";

/// A file that is in the right place and of no use, and why.
type PassedOver = (PathBuf, String);

/// The search for the files of one module.
pub(crate) struct Search {
    store: Store,
    module: PathBuf,
    /// Those that nobody has taken yet, and the kinds of file that have had one.
    gaps: Mutex<(Vec<Gap>, Vec<&'static str>)>,
}

impl Search {
    pub fn new(module: &Elf, store: &Store) -> Self {
        Self { store: store.clone(), module: module.path.clone(), gaps: Mutex::default() }
    }

    pub fn take_gaps(&self) -> Vec<Gap> {
        std::mem::take(&mut self.gaps.lock().unwrap_or_else(PoisonError::into_inner).0)
    }

    /// By build id, by debuglink, from debuginfod, or else the few symbols that `.gnu_debugdata` holds.
    pub fn debug_file(&self, elf: &Elf) -> Option<Elf> {
        let (object, mut passed_over) = (elf.object()?, None);
        let by_id = elf.build_id.as_deref().and_then(|id| {
            let paths = self.store.roots().filter_map(|root| build_id_path(root, id));
            first_match(paths, &mut passed_over, |file| is_build(&file, id).then_some(file))
        });
        let by_link = || {
            let (name, checksum) = object.gnu_debuglink().ok()??;
            let (name, home) = (OsStr::from_bytes(name), elf.path.parent()?);
            let stored = self.store.roots().flat_map(|root| [under(root, home), root.into()]);
            let paths = [home.into(), home.join(".debug")].into_iter().chain(stored).map(|folder| folder.join(name));
            let is_it = |file: &Elf| crc32fast::hash(file.data()) == checksum;
            first_match(paths.filter(|path| *path != elf.path), &mut passed_over, |file| is_it(&file).then_some(file))
        };
        let lacks_dwarf = object.section_by_name(".debug_info").is_none();
        let fetched = || {
            elf.build_id
                .as_deref()
                .filter(|_| lacks_dwarf)
                .and_then(|id| debuginfod::fetch(id, |file| is_build(file, id)))
        };
        by_id.or_else(by_link).or_else(fetched).or_else(|| {
            if let Some(file) = passed_over {
                self.miss("debug file", file);
            }
            let packed = object.section_by_name(".gnu_debugdata")?.data().ok()?;
            let mut data = Vec::new();
            let unpacked = lzma_rust2::XzReader::new(packed, false).take(LARGEST_EMBEDDED_FILE).read_to_end(&mut data);
            let file = unpacked.map_err(binary::Error::from).and_then(|_| Elf::parse(&elf.path, data));
            file.inspect_err(|error| log::debug!("{:?}: .gnu_debugdata is passed over: {error}", elf.path)).ok()
        })
    }

    /// `referrer` is the file with the module's DWARF.
    pub fn supplementary_file(&self, referrer: &Elf) -> Option<Elf> {
        let object = referrer.object()?;
        let (name, id) = match object.gnu_debugaltlink().ok().flatten() {
            Some((name, id)) => (name.to_vec(), id.to_vec()),
            None => debug_sup(&object).filter(|link| !link.0).map(|(_, name, checksum)| (name, checksum))?,
        };
        let (name, mut passed_over) = (Path::new(OsStr::from_bytes(&name)), None);
        let within = name.strip_prefix(SYSTEM_FOLDER).unwrap_or(name);
        let beside = folders_of(&referrer.path).map(|folder| folder.join(name));
        let paths = beside.chain(self.store.roots().map(|root| under(root, within)));
        let paths = paths.chain(folders_of(&referrer.path).filter_map(|folder| Some(folder.join(name.file_name()?))));
        let is_it = |file: &Elf| id.is_empty() || is_build(file, &id);
        let named = first_match(paths, &mut passed_over, |file| is_it(&file).then_some(file));
        named.or_else(|| self.store.find(&id)).or_else(|| Store::find_elsewhere(&id)).or_else(|| {
            self.miss("shared debug file", passed_over.unwrap_or((name.into(), "it is not found".into())));
            None
        })
    }

    /// What `read` makes of the first `.dwp` that it accepts. `referrer` is the file with the module's DWARF.
    pub fn package<T>(&self, referrer: &Path, read: impl FnMut(Elf) -> Option<T>) -> Result<T, Option<PassedOver>> {
        let files =
            [self.module.as_path(), referrer].map(|path| [path.into(), path.canonicalize().unwrap_or_default()]);
        let files = files.into_iter().flatten().chain([referrer.with_extension("")]);
        let beside: Vec<_> = files.map(|file| file.with_added_extension("dwp")).collect();
        let stored = self.store.roots().map(|root| under(root, &beside[0]));
        let anywhere = beside.iter().filter_map(|path| path.file_name()).flat_map(|name| self.store.named(name));
        let mut passed_over = None;
        first_match(beside.iter().cloned().chain(stored).chain(anywhere.cloned()), &mut passed_over, read)
            .ok_or(passed_over)
    }

    /// What `read` makes of the first `.dwo` that it accepts. `name` counts from `built_in`, which may be relative too.
    pub fn split_file<T>(
        &self,
        referrer: &Path,
        (built_in, name): (&Path, &Path),
        mut passed_over: Option<PassedOver>,
        read: impl FnMut(Elf) -> Option<T>,
    ) -> Option<T> {
        let (whole, last) = (built_in.join(name), name.file_name()?);
        let near = folders_of(&self.module).chain(folders_of(referrer)).chain(self.store.roots().map(Into::into));
        let near = near.flat_map(|folder| [under(&folder, &whole), under(&folder, name), folder.join(last)]);
        let anywhere = [last].into_iter().flat_map(|name| self.store.named(name)).cloned();
        first_match([whole.clone()].into_iter().chain(near).chain(anywhere), &mut passed_over, read).or_else(|| {
            self.miss("split debug file", passed_over.unwrap_or((whole, "it is not found".into())));
            None
        })
    }

    /// A module may lack thousands of `.dwo` files, so only the first file of each kind makes a gap.
    fn miss(&self, kind: &'static str, (path, cause): PassedOver) {
        let reason = format!("The {kind} {} is not used, so names and lines may be missing: {cause}.", path.display());
        log::debug!("{reason:?}");
        let (gaps, kinds) = &mut *self.gaps.lock().unwrap_or_else(PoisonError::into_inner);
        if !kinds.contains(&kind) {
            kinds.push(kind);
            gaps.push(Gap::new(GapKind::Detail, reason).in_module(self.module.to_string_lossy()));
        }
    }
}

/// `read` refuses a file from another build.
fn first_match<T>(
    paths: impl Iterator<Item = PathBuf>,
    passed_over: &mut Option<PassedOver>,
    mut read: impl FnMut(Elf) -> Option<T>,
) -> Option<T> {
    // The name comes from the target's file, and may be that of a pipe or a device.
    for path in paths.filter(|path| path.is_file()) {
        match Elf::open(&path)
            .map_err(|error| error.to_string())
            .and_then(|file| read(file).ok_or(ANOTHER_BUILD.into()))
        {
            Ok(found) => {
                log::debug!("using {path:?}");
                return Some(found);
            }
            Err(cause) => {
                log::debug!("passing over {path:?}: {cause}");
                passed_over.get_or_insert((path, cause));
            }
        }
    }
    None
}

/// Joins even an absolute path.
fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// Where a file is named, and where it is. An entry of `.build-id` is often a link, and names count from its target.
fn folders_of(file: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    [Some(file.into()), file.canonicalize().ok()].into_iter().filter_map(|path| Some(path?.parent()?.into()))
}
