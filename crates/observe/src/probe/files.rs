//! Finds the files that probes name.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use binary::{Elf, Functions, Machine};
use supervise::Tracee;
use wildmatch::WildMatch;

use super::Options;
use super::dwarf::Debug;
use crate::engine::{ModuleFile, locate};

/// A file's device and inode.
pub(super) type Identity = (u64, u64);

pub(super) fn identity(path: &Path) -> Option<Identity> {
    std::fs::metadata(path).ok().filter(|about| about.is_file()).map(|about| (about.dev(), about.ino()))
}

pub(super) struct ProbedFile {
    pub identity: Identity,
    pub module: ModuleFile,
    debug: OnceCell<Option<Debug>>,
}

impl ProbedFile {
    pub fn open(name: &Path, way: &Path, identity: Identity) -> Result<Self, String> {
        let mut elf = Elf::open(way).map_err(|error| error.to_string())?;
        elf.path = resolved(name);
        if elf.machine != Machine::X86_64 {
            return Err("it is not 64-bit x86 code".into());
        } else if elf.dynamic.text_relocations {
            return Err("the loader rewrites its code".into());
        }
        let debug_file = elf.debug_file(&[]);
        let functions = Functions::find(&elf, debug_file.as_ref()).map_err(|error| error.to_string())?;
        Ok(Self { identity, module: ModuleFile { id: 0, elf, debug_file, functions }, debug: OnceCell::new() })
    }

    pub fn debug(&self) -> Option<&Debug> {
        self.debug.get_or_init(|| self.module.source_index().map(Debug::new)).as_ref()
    }
}

/// A file by the name that the probe or the process gives it, and a path that opens it.
pub(super) struct Found {
    pub name: PathBuf,
    pub way: PathBuf,
}

/// As the kernel spells the path of a mapped file, even if the file is gone.
fn resolved(path: &Path) -> PathBuf {
    let in_folder = || Some(Path::new(".").join(path.parent()?).canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or(path.into())
}

/// The files that `name` stands for. What a running process has mapped comes first, since the file may have been
/// replaced, or be in another mount namespace.
pub(super) fn find(name: &str, options: &Options) -> Vec<Found> {
    let mapped = options.process.map(|thread| find_in_process(name, thread)).filter(|found| !found.is_empty());
    let on_disk = || find_on_disk(name, options.program.as_deref()).into_iter();
    mapped.unwrap_or_else(|| on_disk().map(|path| Found { name: path.clone(), way: path }).collect())
}

fn find_in_process(name: &str, thread: Tracee) -> Vec<Found> {
    let (path, pattern) = (Path::new(name), WildMatch::new(name));
    let in_its_root = Path::new(&format!("/proc/{}/root", thread.tid)).join(name.trim_start_matches('/'));
    let is_program = thread.name().is_ok_and(|own| own == name);
    let program = identity(&thread.executable_link()).filter(|_| is_program);
    let (wanted, spelt) = (identity(&in_its_root).filter(|_| path.is_absolute()).or(program), resolved(path));
    let mut found: Vec<Found> = Vec::new();
    for mapping in thread.mappings().unwrap_or_default().iter().filter(|it| it.executable && it.file.inode != 0) {
        let (known_as, way) = (mapping.path(), locate(thread, mapping));
        let is_named = match known_as.file_name().unwrap_or_default().to_string_lossy() {
            _ if name.contains('/') => known_as == spelt || pattern.matches(&known_as.to_string_lossy()),
            file => pattern.matches(&file) || is_library_named(&file, name),
        };
        let is_it = is_named || (wanted.is_some() && identity(&way) == wanted);
        if is_it && is_elf(&way) && found.iter().all(|other| other.name != known_as) {
            found.push(Found { name: known_as.into(), way });
        }
    }
    // It may load the library later.
    if found.is_empty() && path.is_absolute() && is_elf(&in_its_root) {
        found.push(Found { name: path.into(), way: in_its_root });
    }
    found
}

/// `name` is a path, a program, a library, or `*` for `program` and the libraries that it links.
fn find_on_disk(name: &str, program: Option<&Path>) -> Vec<PathBuf> {
    let path = Path::new(name);
    match (name, path.parent(), path.file_name().and_then(OsStr::to_str)) {
        ("*", ..) => program.and_then(executable).map(with_libraries).unwrap_or_default(),
        (_, Some(folder), Some(pattern)) if pattern.contains(['*', '?']) => {
            let entries = std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
            let names = entries
                .map(|entry| entry.file_name())
                .filter(|file| WildMatch::new(pattern).matches(&file.to_string_lossy()));
            let mut paths: Vec<_> = names.map(|file| folder.join(file)).filter(|path| is_elf(path)).collect();
            paths.sort();
            paths
        }
        _ if name.contains('/') => path.exists().then(|| path.into()).into_iter().collect(),
        _ => executable(path)
            .filter(|path| is_elf(path))
            .or_else(|| path.is_file().then(|| path.into()))
            .or_else(|| library(name, program))
            .into_iter()
            .collect(),
    }
}

fn is_elf(path: &Path) -> bool {
    let mut start = [0; 5];
    path.is_file()
        && std::fs::File::open(path).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut start)).is_ok()
        && start == *b"\x7fELF\x02"
}

fn folders(variable: &str) -> Vec<PathBuf> {
    std::env::var_os(variable).map(|list| std::env::split_paths(&list).collect()).unwrap_or_default()
}

fn executable(name: &Path) -> Option<PathBuf> {
    if name.components().count() > 1 {
        return Some(name.into());
    }
    folders("PATH").into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// `libc`, `c` and `libc.so.6` all name `libc.so.6`.
fn is_library_named(file: &str, name: &str) -> bool {
    let rest = [file, file.trim_start_matches("lib")].into_iter().find_map(|file| file.strip_prefix(name));
    let is_suffix =
        |rest: &str| rest.is_empty() || rest.starts_with(".so") || (name.contains(".so") && rest.starts_with('.'));
    file.contains(".so") && rest.is_some_and(is_suffix)
}

/// Beside the program comes first, as `$ORIGIN` would have it.
fn library(name: &str, program: Option<&Path>) -> Option<PathBuf> {
    let home = program.and_then(executable).and_then(|program| Some(program.parent()?.to_owned()));
    let near = folders("LD_LIBRARY_PATH")
        .into_iter()
        .chain(home)
        .flat_map(|folder| std::fs::read_dir(folder).into_iter().flatten().flatten());
    let cache = std::fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cached = cache
        .split(|&byte| byte == 0)
        .filter(|text| text.starts_with(b"/"))
        .map(|text| PathBuf::from(OsStr::from_bytes(text)));
    let is_named = |path: &PathBuf| is_library_named(&path.file_name().unwrap_or_default().to_string_lossy(), name);
    near.map(|entry| entry.path()).chain(cached).filter(is_named).find(|path| is_elf(path))
}

fn with_libraries(program: PathBuf) -> Vec<PathBuf> {
    let (mut paths, mut next) = (vec![program], 0);
    while let Some(path) = paths.get(next) {
        for needed in Elf::open(path).map(|elf| elf.dynamic.needed).unwrap_or_default() {
            let found = library(&needed, Some(&paths[0])).filter(|found| !paths.contains(found));
            paths.extend(found);
        }
        next += 1;
    }
    paths.retain(|path| is_elf(path));
    paths
}
