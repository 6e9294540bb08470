//! Finds a program's libraries before it runs.
//!
//! The program's own loader is asked which ones it links, as `ldd` does, so every rule of its search holds. What is
//! opened later can only be guessed at: `probe` compiles its routines by the guess, and places them in the file that is
//! really loaded.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, ReadRef, elf};

/// No name or search path is longer.
const LONGEST_STRING: u64 = 1 << 16;

/// `libc`, `c` and `libc.so.6` all name `libc.so.6`.
pub(crate) fn is_library_named(file: &str, name: &str) -> bool {
    let rest = [file, file.trim_start_matches("lib")].into_iter().find_map(|file| file.strip_prefix(name));
    let is_suffix =
        |rest: &str| rest.is_empty() || rest.starts_with(".so") || (name.contains(".so") && rest.starts_with('.'));
    file.contains(".so") && rest.is_some_and(is_suffix)
}

pub(crate) fn is_elf(path: &Path) -> bool {
    let mut start = [0; 5];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"\x7fELF\x02"
}

/// The file that a shell would run.
pub(crate) fn executable(name: &Path) -> Option<PathBuf> {
    if name.components().count() > 1 {
        return Some(name.into());
    }
    let can_run = |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(can_run)
}

fn has_name(path: &Path, name: &str) -> bool {
    is_library_named(&path.file_name().unwrap_or_default().to_string_lossy(), name)
}

/// What a file tells the loader.
#[derive(Default)]
struct Linkage {
    loader: Option<PathBuf>,
    soname: Option<String>,
    needed: Vec<String>,
    rpath: Vec<PathBuf>,
    runpath: Vec<PathBuf>,
}

impl Linkage {
    /// Reads only the headers, however large the file is. One that cannot be read tells nothing.
    fn of(path: &Path) -> Self {
        File::open(path).ok().and_then(|file| Self::read(&ReadCache::new(file), path)).unwrap_or_default()
    }

    fn read(data: &ReadCache<File>, path: &Path) -> Option<Self> {
        let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let programs = header.program_headers(endian, data).ok()?;
        let entries = programs.iter().find_map(|program| program.dynamic(endian, data).ok()?)?;
        let values =
            |tag| entries.iter().filter(move |it| it.tag32(endian) == Some(tag)).map(move |it| it.d_val(endian));
        let table = values(elf::DT_STRTAB).next()?;
        let size = values(elf::DT_STRSZ).next()?;
        let start = programs.iter().filter(|program| program.p_type(endian) == elf::PT_LOAD).find_map(|program| {
            let inside = table.checked_sub(program.p_vaddr(endian)).filter(|&it| it < program.p_filesz(endian))?;
            program.p_offset(endian).checked_add(inside)
        })?;
        let string = |offset: u64| {
            let bytes = data.read_bytes_at(start.checked_add(offset)?, size.checked_sub(offset)?.min(LONGEST_STRING));
            Some(String::from_utf8_lossy(bytes.ok()?.split(|&byte| byte == 0).next()?).into_owned())
        };
        let origin = path.canonicalize().ok()?.parent()?.to_owned();
        let folder = |text: &str| match text.strip_prefix("$ORIGIN").or(text.strip_prefix("${ORIGIN}")) {
            Some(rest) => PathBuf::from(OsString::from_iter([origin.as_os_str(), rest.as_ref()])),
            None => text.into(),
        };
        let folders =
            |tag| values(tag).filter_map(string).flat_map(|list| Vec::from_iter(list.split(':').map(folder))).collect();
        let loader = programs.iter().find_map(|program| program.interpreter(endian, data).ok()?);
        Some(Self {
            loader: loader.map(|loader| OsStr::from_bytes(loader).into()),
            soname: values(elf::DT_SONAME).find_map(string),
            needed: values(elf::DT_NEEDED).filter_map(string).collect(),
            rpath: folders(elf::DT_RPATH),
            runpath: folders(elf::DT_RUNPATH),
        })
    }
}

/// The paths in a loader's list, whose entries read `\tNAME => PATH (0x…)` or `\tPATH (0x…)`. A path may hold newlines.
fn listed_paths(list: &[u8]) -> Vec<PathBuf> {
    let find = |bytes: &[u8], part: &[u8]| bytes.windows(part.len()).position(|window| window == part);
    let (mut paths, mut rest) = (Vec::new(), list);
    while let Some(end) = find(rest, b" (0x") {
        let entry = &rest[find(rest, b"\t").map_or(0, |tab| tab + 1).min(end)..end];
        paths.push(OsStr::from_bytes(find(entry, b" => ").map_or(entry, |arrow| &entry[arrow + 4..])).into());
        rest = find(&rest[end..], b"\n").map_or(&[], |newline| &rest[end + newline..]);
    }
    paths
}

/// The program in whose libraries probes are looked for.
#[derive(Clone)]
pub struct Program {
    pub(crate) path: Option<PathBuf>,
    /// Its `LD_LIBRARY_PATH`.
    pub(crate) library_path: Option<OsString>,
    /// It is about to be run, so there is no harm in running the loader that it names.
    pub(crate) is_to_run: bool,
    linked: Arc<OnceLock<Vec<PathBuf>>>,
}

impl Default for Program {
    /// No program, in informer's own environment.
    fn default() -> Self {
        Self::new(None, std::env::var_os("LD_LIBRARY_PATH"), false)
    }
}

impl Program {
    pub(crate) fn new(path: Option<PathBuf>, library_path: Option<OsString>, is_to_run: bool) -> Self {
        Self { path, library_path, is_to_run, linked: Arc::default() }
    }

    /// The libraries that are loaded with it. The first call starts a child, so it must come before the session.
    pub(crate) fn linked(&self) -> &[PathBuf] {
        let libraries = |path| self.ask_loader(path).unwrap_or_else(|| self.guess_linked(path));
        self.linked.get_or_init(|| self.path.as_deref().map(libraries).unwrap_or_default())
    }

    fn ask_loader(&self, program: &Path) -> Option<Vec<PathBuf>> {
        let is_the_systems = |loader: &PathBuf| {
            loader.metadata().is_ok_and(|file| file.uid() == 0)
                && loader.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld-"))
        };
        let loader = Linkage::of(program).loader.filter(|loader| self.is_to_run || is_the_systems(loader))?;
        let mut command = Command::new(Path::new(".").join(loader));
        // The kernel resolves links before the loader takes `$ORIGIN` from the path.
        command.arg("--list").arg(program.canonicalize().ok()?);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        // These would run code or write files.
        for variable in ["LD_AUDIT", "LD_DEBUG", "LD_DEBUG_OUTPUT", "LD_PROFILE", "LD_WARN", "LD_LIBRARY_PATH"] {
            command.env_remove(variable);
        }
        command.envs(self.library_path.iter().map(|list| ("LD_LIBRARY_PATH", list)));
        let mut list = Vec::new();
        let has_failed = supervise::without_counting(|| {
            let mut child = command.spawn()?;
            let read = child.stdout.take().map(|mut output| output.read_to_end(&mut list));
            // There is no status if informer was started with SIGCHLD ignored.
            Ok(child.wait().is_ok_and(|status| !status.success()) || !matches!(read, Some(Ok(1..))))
        });
        let has_failed = has_failed.ok()?;
        (!has_failed).then(|| listed_paths(&list).into_iter().filter(|path| is_elf(path)).collect())
    }

    /// For a program that would not start in informer's environment, or whose loader is not to be run.
    fn guess_linked(&self, program: &Path) -> Vec<PathBuf> {
        let (mut paths, mut next) = (vec![program.to_owned()], 0);
        while let Some(linkage) = paths.get(next).map(|path| Linkage::of(path)) {
            for needed in &linkage.needed {
                let found = self.search(needed, &linkage).filter(|found| !paths.contains(found));
                paths.extend(found);
            }
            next += 1;
        }
        paths.split_off(1)
    }

    /// One of the libraries that are loaded with it. A preloaded one may stand in for another by its soname.
    pub(crate) fn linked_library(&self, name: &str) -> Option<PathBuf> {
        let has_soname = |path| Linkage::of(path).soname.is_some_and(|soname| is_library_named(&soname, name));
        self.linked().iter().find(|path| has_name(path, name) || has_soname(path)).cloned()
    }

    /// A library that it or one of its libraries may open.
    pub(crate) fn other_library(&self, name: &str) -> Option<PathBuf> {
        let mut openers =
            self.path.iter().chain(self.linked()).map(|path| Linkage::of(path)).chain([Linkage::default()]);
        openers.find_map(|opener| self.search(name, &opener))
    }

    /// In the loader's order. The program's own folder comes before the system's, for a plugin that it opens by a path.
    fn search(&self, name: &str, opener: &Linkage) -> Option<PathBuf> {
        let rpath = opener.rpath.iter().filter(|_| opener.runpath.is_empty()).cloned();
        let home = self.path.as_deref().and_then(Path::parent).map(Path::to_owned);
        let folders = rpath
            .chain(self.library_path.iter().flat_map(std::env::split_paths))
            .chain(opener.runpath.clone())
            .chain(home);
        let near =
            folders.flat_map(|folder| std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten());
        let cache = std::fs::read("/etc/ld.so.cache").unwrap_or_default();
        let cached = cache.split(|&byte| byte == 0).filter(|text| text.starts_with(b"/"));
        let mut paths = near.map(|entry| entry.path()).chain(cached.map(|text| OsStr::from_bytes(text).into()));
        paths.find(|path| has_name(path, name) && is_elf(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loaders_list_gives_each_path_whole() {
        let list = b"\tlinux-vdso.so.1 (0x7f00)\n\tlibz.so.1 => /a b\n/libz.so.1 (0x7f01)\n\t/lib/ld.so (0x7f02)\n";
        assert_eq!(listed_paths(list), ["linux-vdso.so.1", "/a b\n/libz.so.1", "/lib/ld.so"].map(PathBuf::from));
    }
}
