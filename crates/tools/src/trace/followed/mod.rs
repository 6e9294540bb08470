//! Finds all that can run under the functions that `-F` names, before a large program starts, so that only that is
//! decoded and patched.
//!
//! It follows direct calls, and calls by name from one file into another. At a call through a pointer it gives up, since
//! that may lead anywhere.

mod walk;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use debuginfo::Store;
use engine::session::Subject;
use engine::{LoadedModule, ModuleFile, ModuleMap, Sink, is_large};
use model::{Gap, GapKind, ModuleAddress};
use patch::side_by_side;
use recording::filter::Filter;
use rustc_hash::{FxHashMap, FxHashSet};
use supervise::locate;
use text::os_text;

use self::walk::Walk;
use crate::libraries::{Program, executable};
use crate::traced_modules::TracedModules;

const REMEDY: &str = "To see them, record without -F, and give it to `report` or `replay` instead.";

/// By their entries, the functions that can run, each with the most levels of calls that are kept from there down.
/// One with none is only jumped to, or switches stacks there, and so may end a traced call.
pub(super) type Depths = FxHashMap<ModuleAddress, u32>;

#[derive(Default)]
pub(super) struct Followed {
    /// Those that the program has at its start.
    files: Vec<Arc<ModuleFile>>,
    /// By file, or empty if anything may run.
    depths: Vec<Depths>,
    /// The names by which the functions call from one file into another.
    imports: FxHashSet<String>,
    /// A function that `-F` names has nothing under it.
    is_shallow: bool,
    /// The ids of the modules that have been looked at for a gap.
    checked: FxHashSet<usize>,
    has_missed_handler: bool,
}

impl Followed {
    /// It may start a child, so it must come before the session.
    pub fn survey(subject: &Subject, filter: &Filter, traced: &TracedModules, debug_folders: &[PathBuf]) -> Self {
        let paths = files_of(subject);
        if !paths.iter().any(|(_, way)| engine::may_be_large(way)) {
            return Self::default();
        }
        let store = Store::new(debug_folders.to_vec());
        let open = |(name, way): &(PathBuf, PathBuf)| ModuleFile::open(name, way, &store, |elf| traced.has(elf)).ok();
        let files: Vec<_> = side_by_side(&paths, open).into_iter().flatten().map(Arc::new).collect();
        // The walk goes by symbols, so it would miss what runs under an inlined call.
        let has_inlined =
            files.iter().any(|file| traced.has(&file.elf) && !super::inlined::functions(file, filter).is_empty());
        let (depths, imports) =
            (!has_inlined).then(|| Walk::new(&files, filter, traced).run()).flatten().unwrap_or_default();
        log::debug!("{} functions can run under the filter", depths.iter().map(Depths::len).sum::<usize>());
        Self {
            files,
            depths,
            imports,
            is_shallow: filter.depth == Some(1) && !filter.needs_sources(),
            ..Self::default()
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<ModuleFile>> {
        self.files.iter()
    }

    fn place_of(&self, module: &ModuleFile) -> Option<usize> {
        self.files.iter().position(|file| Arc::ptr_eq(&file.elf, &module.elf))
    }

    /// `None` for a module that is analysed whole.
    pub fn functions_in(&self, module: &ModuleFile) -> Option<&Depths> {
        self.depths.get(self.place_of(module)?).filter(|_| is_large(&module.elf))
    }

    fn first_in_part<'a>(&self, modules: &'a ModuleMap) -> Option<&'a ModuleFile> {
        let mut files = modules.iter().map(|module| &*module.file).take_while(|_| !self.depths.is_empty());
        files.find(|file| self.functions_in(file).is_some())
    }

    /// A file that the survey has not seen may lead to code that has no sites.
    pub fn check_company(&mut self, modules: &ModuleMap, with_roots: &FxHashSet<usize>, out: &mut dyn Sink) {
        let Some(in_part) = self.first_in_part(modules) else { return };
        for LoadedModule { file, .. } in modules.iter() {
            let is_called = || file.elf.symbols.iter().any(|it| it.exported && self.imports.contains(&it.name));
            if self.checked.insert(file.id)
                && self.place_of(file).is_none()
                && (with_roots.contains(&file.id) || is_called())
            {
                let reason = format!(
                    "{} was not loaded at the start, so calls from it into {} may be missing.\n  {REMEDY}",
                    file.elf.name(),
                    in_part.elf.name()
                );
                out.gap(Gap::new(GapKind::Module, reason).in_module(os_text(&in_part.elf.path)));
            }
        }
    }

    /// A signal's handler is about to run under a function that `-F` names.
    pub fn check_handler(&mut self, modules: &ModuleMap, out: &mut dyn Sink) {
        if !self.is_shallow
            && self.first_in_part(modules).is_some()
            && !std::mem::replace(&mut self.has_missed_handler, true)
        {
            let reason = format!(
                "A signal's handler ran under a function that -F names. Its calls may be missing, and then count as \
                 that function's own time.\n  {REMEDY}"
            );
            out.gap(Gap::new(GapKind::Detail, reason));
        }
    }
}

/// Each by its name, and by a path that opens it.
fn files_of(subject: &Subject) -> Vec<(PathBuf, PathBuf)> {
    let mut files: Vec<_> = match subject {
        Subject::Command(command) => {
            let path = command.first().and_then(|name| executable(name.as_ref()));
            let program = Program::new(path, std::env::var_os("LD_LIBRARY_PATH"), true);
            let paths = program.path.iter().chain(program.linked()).filter_map(|path| path.canonicalize().ok());
            paths.map(|path| (path.clone(), path)).collect()
        }
        // The session says why a process cannot be read.
        Subject::Processes(ids) => {
            let threads = ids.iter().filter_map(|&id| supervise::running::inspect(id).ok());
            let mappings = threads.flat_map(|it| it.mappings().into_iter().flatten().map(move |mapping| (it, mapping)));
            let code = mappings.filter(|(_, mapping)| mapping.executable && mapping.file.inode != 0);
            code.map(|(thread, mapping)| (Path::to_owned(mapping.path()), locate(thread, &mapping))).collect()
        }
        Subject::Named(_) => Vec::new(),
    };
    files.sort();
    files.dedup_by(|one, other| one.0 == other.0);
    files
}
