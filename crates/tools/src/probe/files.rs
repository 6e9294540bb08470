//! Finds the files that probes name.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use binary::arch::{Native, Platform};
use binary::{Elf, Machine};
use debuginfo::Store;
use engine::ModuleFile;
use supervise::{Tracee, locate};
use text::Wildcard;

use super::Options;
use super::dwarf::Debug;
use crate::libraries::{Program, executable, is_elf, is_library_named};

/// A file's device and inode.
pub(super) type Identity = (u64, u64);

pub(super) fn identity(path: &Path) -> Option<Identity> {
    std::fs::metadata(path).ok().filter(|about| about.is_file()).map(|about| (about.dev(), about.ino()))
}

pub(super) struct ProbedFile {
    /// `None` for a file that a process has been found to load.
    pub identity: Option<Identity>,
    pub module: Arc<ModuleFile>,
    debug: OnceCell<Option<Debug>>,
    statics: OnceCell<binary::Statics>,
}

impl ProbedFile {
    pub fn new(module: Arc<ModuleFile>, identity: Option<Identity>) -> Self {
        Self { identity, module, debug: OnceCell::new(), statics: OnceCell::new() }
    }

    pub fn open(name: &Path, way: &Path, identity: Identity, options: &Options) -> Result<Self, String> {
        let store = Store::new(debug_folders(name, options));
        let module = ModuleFile::open(&resolved(name), way, &store, |_| true).map_err(|it| it.to_string())?;
        let elf = &module.elf;
        if elf.machine != Machine::Native {
            return Err(format!("it is not {} code", Native::NAME));
        } else if elf.dynamic.text_relocations {
            return Err("the loader rewrites its code".into());
        }
        module.find_functions()?;
        Ok(Self::new(Arc::new(module), Some(identity)))
    }

    pub fn statics(&self) -> &binary::Statics {
        let ModuleFile { elf, debug, .. } = &*self.module;
        self.statics.get_or_init(|| binary::statics(debug.file().unwrap_or(elf)))
    }

    pub fn debug(&self) -> Option<&Debug> {
        self.debug.get_or_init(|| Debug::new(&self.module)).as_ref()
    }
}

/// Where the debug files of a probed file may be.
pub(super) fn debug_folders(file: &Path, options: &Options) -> Vec<PathBuf> {
    let home = resolved(file).parent().map(Path::to_owned).unwrap_or_default();
    let mut folders: Vec<_> = options.debug_folders.iter().flat_map(|it| [home.join(it), it.clone()]).collect();
    folders.dedup();
    folders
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

/// What the file in a probe's name stands for during the run: whatever a process loads from that place or under that
/// name, be it a new build or another copy of a library.
#[derive(Clone, Default)]
pub(super) struct FilePattern {
    pub name: String,
    /// Each file as it was found, and as the kernel spells it.
    paths: Vec<(PathBuf, PathBuf)>,
    is_library: bool,
    /// A program of that name counts wherever it lies, as it does for `--name`.
    is_any_program: bool,
    /// For `*`, the sonames of the libraries.
    linked: Vec<String>,
}

impl FilePattern {
    pub fn new(name: &str, options: &Options) -> Self {
        let is_any_program = !options.program.is_to_run;
        Self { name: name.into(), paths: Vec::new(), is_library: true, is_any_program, linked: Vec::new() }
    }

    /// Notes a file that it stands for, by the path that it was found under.
    pub fn add(&mut self, path: &Path, elf: &Elf) {
        self.paths.push((path.into(), elf.path.clone()));
        self.is_library &= elf.dynamic.soname.is_some() || elf.name().contains(".so");
        self.add_libraries_of(elf);
    }

    pub fn add_libraries_of(&mut self, elf: &Elf) {
        let new = elf.dynamic.needed.iter().filter(|name| self.name == "*" && !self.linked.contains(name));
        self.linked.extend(new.cloned().collect::<Vec<_>>());
    }

    pub fn is_pattern(&self) -> bool {
        self.name.contains(['*', '?'])
    }

    pub fn covers(&self, elf: &Elf) -> bool {
        let (name, own, file) = (&*self.name, identity(&elf.path), elf.name());
        let mut names = [Some(&file), elf.dynamic.soname.as_ref()].into_iter().flatten();
        let leads_to_it = |path: &Path| own.is_some() && identity(path) == own;
        if self.paths.iter().any(|(found, resolved)| *resolved == elf.path || leads_to_it(found)) {
            return true;
        }
        let is_in = |folder: &str, pattern| {
            Wildcard::new(pattern).matches(&file) && elf.path.parent() == Some(&resolved(format!("{folder}/").as_ref()))
        };
        match name.rsplit_once('/') {
            None if name.is_empty() => false,
            Some((folder, pattern)) => is_in(folder, pattern) || leads_to_it(name.as_ref()),
            None if name == "*" => names.any(|name| self.linked.contains(name)),
            None if self.is_any_program && Wildcard::new(name).matches(&file) => true,
            None if (self.is_pattern() || self.paths.is_empty()) && is_in(".", name) => true,
            None => self.is_library && names.any(|file| is_library_named(file, name)),
        }
    }

    /// How a probe's name spells a file that was found under `path`. A process knows its files by other paths than
    /// the script does.
    pub fn first_spelling(&self, path: &Path) -> String {
        let is_here = |name: &str| identity(name.as_ref()).is_some_and(|it| Some(it) == identity(path));
        match self.name.rsplit_once('/') {
            Some(_) if !self.is_pattern() => self.name.clone(),
            Some((folder, _)) if !folder.contains(['*', '?']) => {
                format!("{folder}/{}", path.file_name().unwrap_or_default().to_string_lossy())
            }
            None if is_here(&self.name) && executable(self.name.as_ref()).is_none() => self.name.clone(),
            _ => path.to_string_lossy().into(),
        }
    }

    /// How a probe's name spells a file that is met during the run.
    pub fn spelling(&self, elf: &Elf) -> String {
        match (self.paths.iter().find(|(_, resolved)| *resolved == elf.path), self.name.rsplit_once('/')) {
            (_, Some(_)) if !self.is_pattern() => self.name.clone(),
            (Some((found, _)), _) => found.to_string_lossy().into(),
            (None, _) if !self.is_pattern() => self.name.clone(),
            (None, Some((folder, _))) => format!("{folder}/{}", elf.name()),
            (None, None) => elf.path.to_string_lossy().into(),
        }
    }
}

/// The files that `name` stands for. What a running process has mapped comes first, since the file may have been
/// replaced, or be in another mount namespace.
pub(super) fn find(name: &str, options: &Options) -> Vec<Found> {
    if name.is_empty() {
        let way = |path: &PathBuf| options.process.map_or(path.clone(), |process| process.executable_link());
        let program = options.program.path.iter().map(|path| Found { name: path.clone(), way: way(path) });
        return program.filter(|found| is_elf(&found.way)).collect();
    }
    let mapped = options.process.map(|thread| find_in_process(name, thread)).filter(|found| !found.is_empty());
    let on_disk = || find_on_disk(name, &options.program).into_iter();
    mapped.unwrap_or_else(|| on_disk().map(|path| Found { name: path.clone(), way: path }).collect())
}

fn find_in_process(name: &str, thread: Tracee) -> Vec<Found> {
    let (path, pattern) = (Path::new(name), Wildcard::new(name));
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
fn find_on_disk(name: &str, program: &Program) -> Vec<PathBuf> {
    let path = Path::new(name);
    match (name, path.parent(), path.file_name().and_then(OsStr::to_str)) {
        ("*", ..) => program.path.iter().filter(|path| is_elf(path)).chain(program.linked()).cloned().collect(),
        (_, Some(folder), Some(pattern)) if pattern.contains(['*', '?']) => {
            let entries = std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
            let pattern = Wildcard::new(pattern);
            let names = entries.map(|entry| entry.file_name()).filter(|file| pattern.matches(&file.to_string_lossy()));
            let mut paths: Vec<_> = names.map(|file| folder.join(file)).filter(|path| is_elf(path)).collect();
            paths.sort();
            paths
        }
        _ if name.contains('/') => path.exists().then(|| path.into()).into_iter().collect(),
        _ => executable(path)
            .filter(|path| is_elf(path))
            .or_else(|| program.linked_library(name))
            .or_else(|| path.is_file().then(|| path.into()))
            .or_else(|| program.other_library(name))
            .into_iter()
            .collect(),
    }
}
