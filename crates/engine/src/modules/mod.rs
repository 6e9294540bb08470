//! Reads, judges and plans each file of code once for the whole tree.

mod focus;
mod planning;
mod refusal;

use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use binary::Elf;
use debuginfo::Store;
use model::{Gap, ModuleAddress};
use patch::{Code, Plan, side_by_side};
use rustc_hash::FxHashMap;

pub use self::focus::{code_of, is_large, may_be_large};
use self::planning::OwnSites;
pub(crate) use self::refusal::Refusal;
use crate::cache::{Analysed, Cache};
use crate::file_version::FileVersion;
use crate::image::Image;
use crate::meters::Meters;
use crate::module_file::ModuleFile;
use crate::module_map::Spaces;
use crate::needs::Needs;
use crate::planner::LibraryAddition;
use crate::sink::Sink;
use crate::tool::{Event, Interest, Tool};

/// So many files are analysed side by side, which bounds the memory that they take.
const FILES_AT_ONCE: usize = 32;

pub(crate) struct Module {
    pub file: Arc<ModuleFile>,
    /// Or why the module is left alone.
    pub plan: Result<Plan, Refusal>,
    pub meters: Meters,
    pub own: OwnSites,
    pub library_addition: Option<LibraryAddition>,
}

/// What a file that is mapped as code has turned out to be.
#[derive(Clone)]
pub(crate) enum Known {
    Module(Rc<Module>),
    /// A JIT compiler may keep its code in a file.
    Foreign,
    Damaged(String),
}

pub(crate) struct Modules {
    known: FxHashMap<FileVersion, Known>,
    files_read: usize,
    store: Store,
    cache: Option<Arc<Cache>>,
    progress: fn(Option<&str>),
    plain_reads: bool,
    /// The number of the next meter, if sites get meters.
    next_meter: Option<u32>,
}

impl Modules {
    pub fn new(needs: &Needs, is_metered: bool, uses_cache: bool, progress: fn(Option<&str>)) -> Self {
        let (store, cache) =
            (Store::new(needs.debug_folders.clone()), uses_cache.then(Cache::open).flatten().map(Arc::new));
        Self {
            known: FxHashMap::default(),
            files_read: 0,
            store,
            cache,
            progress,
            plain_reads: needs.plain_reads,
            next_meter: is_metered.then_some(0),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<Module>> {
        self.known.values().filter_map(|known| if let Known::Module(module) = known { Some(module) } else { None })
    }

    /// Debug data is read when it is needed, so a file may turn out to be missing at any time.
    pub fn take_debug_gaps(&self) -> impl Iterator<Item = Gap> {
        self.all().flat_map(|module| module.file.debug.take_gaps())
    }

    /// Gives the meter's function, unless it was off already.
    pub fn switch_off(&self, meter: u32) -> Option<(Arc<ModuleFile>, ModuleAddress)> {
        self.all().find_map(|module| Some((module.file.clone(), module.meters.switch_off(meter)?)))
    }

    pub fn get(
        &mut self,
        file: File,
        path: &Path,
        image: &Image,
        tool: &mut dyn Tool,
        out: &mut dyn Sink,
    ) -> io::Result<Known> {
        let version = FileVersion::of(&file.metadata()?);
        if !self.known.contains_key(&version) {
            self.learn(&[(version, file, path)], image, tool, out)?;
        }
        Ok(self.known[&version].clone())
    }

    /// Does for several files what `get` would, on all cores. It leaves any error for `get` to find.
    pub fn get_ready<'a>(
        &mut self,
        mut files: impl Iterator<Item = (File, &'a Path)>,
        image: &Image,
        tool: &mut dyn Tool,
        out: &mut dyn Sink,
    ) {
        loop {
            let mut batch: Vec<(FileVersion, File, &Path)> = Vec::new();
            while let Some((file, path)) = (batch.len() < FILES_AT_ONCE).then(|| files.next()).flatten() {
                let is_new = |version: &_| !self.known.contains_key(version) && batch.iter().all(|it| it.0 != *version);
                let version = file.metadata().ok().map(|about| FileVersion::of(&about)).filter(is_new);
                batch.extend(version.map(|version| (version, file, path)));
            }
            if batch.is_empty() {
                return;
            }
            _ = self.learn(&batch, image, tool, out);
        }
    }

    /// The tool is asked between the steps, each of which takes all the files side by side.
    fn learn(
        &mut self,
        batch: &[(FileVersion, File, &Path)],
        image: &Image,
        tool: &mut dyn Tool,
        out: &mut dyn Sink,
    ) -> io::Result<()> {
        let (files, outcome) = self.read(batch, tool);
        let jobs: Vec<_> = files.iter().map(|(_, file)| (&**file, focus_of(tool, file))).collect();
        let codes = side_by_side(&jobs, |(file, focus)| code_for(file, focus));
        let coded: Vec<_> = jobs.iter().map(|job| job.0).zip(&codes).collect();
        // To decode all of a large file takes every core, and much memory.
        let is_long = |file: &ModuleFile, code: &Result<Code<'_>, Refusal>| {
            code.as_ref().is_ok_and(|code| code.focus.is_none() && !code.regions.is_empty()) && is_large(&file.elf)
        };
        let analyses = side_by_side(&coded, |&(file, code)| (!is_long(file, code)).then(|| analyse(file, code)));
        for (place, ((version, file), analysed)) in files.iter().zip(analyses).enumerate() {
            // What the tool has found in an earlier file may make it want more of this one.
            let wider = (place > 0).then(|| focus_of(tool, file)).filter(|focus| *focus != jobs[place].1);
            let wider = wider.map(|focus| code_for(file, &focus));
            let (code, analysed) = (wider.as_ref().unwrap_or(&codes[place]), analysed.filter(|_| wider.is_none()));
            let is_long = analysed.is_none();
            is_long.then(|| (self.progress)(Some(&file.elf.name())));
            let module = self.prepare(file, analysed.unwrap_or_else(|| analyse(file, code)), image, tool, out);
            is_long.then(|| (self.progress)(None));
            self.known.insert(*version, Known::Module(Rc::new(module)));
        }
        outcome
    }

    /// Gives the files that are modules, and notes the others. The error is that of any which cannot be read.
    fn read(
        &mut self,
        batch: &[(FileVersion, File, &Path)],
        tool: &mut dyn Tool,
    ) -> (Vec<(FileVersion, Arc<ModuleFile>)>, io::Result<()>) {
        let read_by_tool = tool.sites().map(|sites| sites.files_read()).unwrap_or_default();
        let earlier = |version, path| read_by_tool.iter().find(|it| it.version == Some(version) && it.elf.path == path);
        let elves = side_by_side(batch, |&(version, ref file, path)| match earlier(version, path) {
            Some(earlier) => Ok(earlier.elf.clone()),
            None => Elf::read(file, path).map(Arc::new),
        });
        let (mut jobs, mut outcome) = (Vec::new(), Ok(()));
        for (&(version, _, path), elf) in batch.iter().zip(elves) {
            match elf {
                Ok(elf) => {
                    let wants_symbols = tool.sites().is_some_and(|sites| sites.wants_symbols(&elf));
                    jobs.push((version, self.files_read, elf, wants_symbols, earlier(version, path)));
                    self.files_read += 1;
                }
                Err(binary::Error::Unreadable(error)) => outcome = Err(error),
                Err(binary::Error::Foreign) => _ = self.known.insert(version, Known::Foreign),
                Err(error) => _ = self.known.insert(version, Known::Damaged(error.to_string())),
            }
        }
        let (store, cache) = (&self.store, &self.cache);
        let files = side_by_side(&jobs, |&(version, id, ref elf, wants_symbols, earlier)| {
            let mut file = ModuleFile::with_debug_info(id, elf.clone(), store, wants_symbols);
            earlier.into_iter().for_each(|earlier| file.take_findings_from(earlier));
            file.cache.clone_from(cache);
            (version, Arc::new(file))
        });
        (files, outcome)
    }

    fn prepare(
        &mut self,
        file: &Arc<ModuleFile>,
        analysed: Result<Analysed<'_>, Refusal>,
        image: &Image,
        tool: &mut dyn Tool,
        out: &mut dyn Sink,
    ) -> Module {
        file.debug.take_gaps().into_iter().for_each(|gap| out.gap(gap));
        let mut meters = self.next_meter.map(Meters::starting_at);
        let planned =
            analysed.and_then(|it| planning::plan(file, &it, image, meters.as_mut(), self.plain_reads, tool, out));
        self.next_meter = meters.as_ref().map(Meters::end);
        let (plan, own, library_addition) = match planned {
            Ok((plan, own, library_addition)) => (Ok(plan), own, library_addition),
            Err(refusal) => {
                log::debug!("{:?} gets no sites: {refusal}", file.elf.path);
                let event = Event::ModuleRefused { module: file, reason: &refusal.to_string() };
                tool.on(event, &Spaces::default(), out);
                (Err(refusal), OwnSites::default(), None)
            }
        };
        Module { file: file.clone(), plan, meters: meters.unwrap_or_default(), own, library_addition }
    }
}

/// As `Code::focus`, or why the file gets no sites.
type Focus = Result<Option<Vec<ModuleAddress>>, Refusal>;

fn focus_of(tool: &mut dyn Tool, file: &ModuleFile) -> Focus {
    refusal::judge(&file.elf)?;
    Ok(match interest(tool, file) {
        Interest::None => Some(Vec::new()),
        _ => tool.sites().and_then(|sites| sites.focus(file)),
    })
}

fn code_for<'a>(file: &'a ModuleFile, focus: &Focus) -> Result<Code<'a>, Refusal> {
    code_of(file, focus.clone()?).map_err(Refusal::Unusable)
}

fn analyse<'a>(file: &'a ModuleFile, code: &'a Result<Code<'a>, Refusal>) -> Result<Analysed<'a>, Refusal> {
    Analysed::of(code.as_ref().map_err(Refusal::clone)?, file.cache.as_deref())
        .map_err(|skip| Refusal::Unusable(skip.to_string()))
}

impl Drop for Modules {
    fn drop(&mut self) {
        self.cache.iter().for_each(|cache| cache.trim());
    }
}

pub(crate) fn interest(tool: &mut dyn Tool, module: &ModuleFile) -> Interest {
    tool.sites().map_or(Interest::None, |sites| sites.interest(module))
}
