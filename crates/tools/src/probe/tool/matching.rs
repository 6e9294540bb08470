//! Finds the routines for each module that is loaded, and prepares them if it is not a file that was read at the start.

use std::sync::Arc;

use abi::arch::Abi;
use binary::Elf;
use engine::{ModuleFile, Sink};
use model::{Gap, GapKind};
use patch::Analysis;
use routine::arch::{Backend, Native};
use routine::library::Library;
use rustc_hash::FxHashMap;
use text::os_text;

use super::{Probing, block, particular_sites};
use crate::probe::prepare::{FilePlan, LateModule};
use crate::probe::{Prepared, files, system};

const ROOM_FOR_NEW_FILES: usize = 4 << 20;
/// The library lies among the modules, so it must leave most of a branch's reach free for their stubs.
const ROOM_FOR_WATCHPOINTS: usize = {
    let (wanted, most) = (256 << 20, <patch::arch::Native as patch::arch::Isa>::REACH as usize / 4);
    if wanted < most { wanted } else { most }
};

/// A module's sites, and where their code is.
pub(super) struct ModuleProbes {
    pub prepared: Arc<Prepared>,
    pub file: usize,
    /// For each site that is wanted, an offset from the start of the library.
    pub entries: Vec<u32>,
}

impl ModuleProbes {
    pub fn plan(&self) -> &FilePlan {
        &self.prepared.files[self.file]
    }
}

/// For `Probing::counters`, of a library that lies at this offset.
pub(super) fn counters(library: &Library, start: u32) -> impl Iterator<Item = (u32, u32)> {
    let sites = library.entries.iter().zip(&library.counters).filter(|_| abi::arch::Native::HAS_QUICK_STUBS);
    sites.filter_map(move |(entry, counter)| Some((start + entry, (*counter)? / 8)))
}

impl Probing {
    /// The file that was read at the start, if this is it.
    pub(super) fn prepared_file(&self, elf: &Elf) -> Option<usize> {
        let identity = files::identity(&elf.path);
        // In a running process, the path may by now, or from here, lead to another file.
        let is_there =
            |file: &FilePlan| identity.is_none() || identity == file.identity || file.module.elf.path == elf.path;
        self.prepared.files.iter().position(|file| is_there(file) && file.module.elf.has_same_bytes(elf))
    }

    pub(super) fn requests_for(&self, elf: &Elf) -> Vec<usize> {
        let known = self.prepared_file(elf).map_or(&[][..], |file| &self.prepared.files[file].requests);
        // Many requests may name one file, which is looked at once.
        let mut verdicts = FxHashMap::default();
        let mut names_it = |request: &usize| {
            let file_pattern = self.file_patterns[*request].as_ref();
            file_pattern.is_some_and(|file_pattern| {
                *verdicts.entry(&file_pattern.name).or_insert_with(|| file_pattern.covers(elf))
            })
        };
        (0..self.file_patterns.len())
            .filter(|request| known.binary_search(request).is_ok() || names_it(request))
            .collect()
    }

    /// A file that was read at the start has been loaded, if this is it or stands in for it.
    pub(super) fn note_met(&mut self, elf: &Elf, requests: &[usize]) {
        let is_named = |request: &usize| {
            self.file_patterns[*request].as_ref().is_some_and(|file_pattern| !file_pattern.is_pattern())
        };
        let same = self.prepared_file(elf);
        self.unmet_files.retain(|&file| {
            let plan = &self.prepared.files[file];
            let is_its_kind = plan.module.elf.path == elf.path
                || (elf.dynamic.soname.is_some() && plan.module.elf.dynamic.soname == elf.dynamic.soname);
            let stands_in = |request| plan.requests.contains(request) && (is_its_kind || is_named(request));
            same != Some(file) && !requests.iter().any(stands_in)
        });
    }

    pub(super) fn match_probes(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis,
        out: &mut dyn Sink,
    ) -> Option<ModuleProbes> {
        let requests = Some(self.requests_for(&module.elf)).filter(|requests| !requests.is_empty())?;
        self.note_met(&module.elf, &requests);
        if let Some(file) =
            self.prepared_file(&module.elf).filter(|&file| self.prepared.files[file].requests == requests)
        {
            let entries = self.library.entries[self.first_sites[file]..].into();
            return Some(ModuleProbes { prepared: self.prepared.clone(), file, entries });
        }
        for &request in &requests {
            self.file_patterns[request].iter_mut().for_each(|file_pattern| file_pattern.add_libraries_of(&module.elf));
        }
        let refuse = |why| {
            let path = os_text(&module.elf.path);
            let reason =
                format!("The {path} that was loaded is not the file that informer read, and takes no probes: {why}.");
            out.gap(Gap::new(GapKind::Module, reason).in_module(path));
        };
        self.prepare_late(module, analysis, &requests).map_err(refuse).ok()
    }

    fn prepare_late(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis,
        requests: &[usize],
    ) -> Result<ModuleProbes, String> {
        const TOO_MANY: &str = "there have been too many new files; start informer again";
        let host = self.host.as_ref().ok_or("the run has not begun")?;
        // No process has two programs, so those share the place of their bias.
        let is_program = module.elf.is_program();
        let bias = self.bias_of_programs.filter(|_| is_program).unwrap_or(self.files);
        if bias == script::GENERATIONS_BIAS {
            return Err(TOO_MANY.into());
        }
        let file_patterns =
            requests.iter().filter_map(|&request| Some((request, self.file_patterns[request].as_ref()?))).collect();
        let late = host.latest.extended(&self.prepared, &LateModule { module, analysis, bias, file_patterns });
        let late = Arc::new(late.map_err(|refusal| format!("{}; {}", refusal.message, refusal.help))?);
        let sites: Vec<_> = particular_sites(&late).collect();
        let library = Native::library(&late.verified, block(&self.prepared), &sites)?;
        let entries = self.add_to_library(library).ok_or(TOO_MANY)?;
        self.files = self.files.max(bias + 1);
        self.bias_of_programs = self.bias_of_programs.or(is_program.then_some(bias));
        self.reach = self.reach.max(late.files[0].sites.reach);
        self.host.iter_mut().for_each(|host| host.join(late.clone()));
        Ok(ModuleProbes { prepared: late, file: 0, entries })
    }

    /// Adds code for the module in hand, if there is room. Gives its entries, as offsets from the library's start.
    pub(super) fn add_to_library(&mut self, library: Library) -> Option<Vec<u32>> {
        let start = self.library_end.next_multiple_of(64);
        let end =
            Some(start + library.code.len()).filter(|&end| end <= self.library.code.len() + self.library_room())?;
        self.addition.resize(self.addition.len() + start - self.library_end, 0);
        self.counters.extend(counters(&library, start as u32));
        self.addition.extend(library.code);
        self.library_end = end;
        Some(library.entries.iter().map(|entry| start as u32 + entry).collect())
    }

    /// Address space after the library, for the code that is written during the run.
    pub(super) fn library_room(&self) -> usize {
        let for_files = if self.file_patterns.iter().any(Option::is_some) { ROOM_FOR_NEW_FILES } else { 0 };
        let for_watchpoints = if self.prepared.watchpoints.need_sites() { ROOM_FOR_WATCHPOINTS } else { 0 };
        for_files + for_watchpoints.min(system::spare_address_space().unwrap_or(usize::MAX))
    }
}
