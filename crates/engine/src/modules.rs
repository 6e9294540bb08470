//! Reads, judges and plans each file of code once for the whole tree.

use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use abi::entry_points::EntryPoint;
use abi::readable::MAPPING_CALLS;
use abi::system_call::{EXIT, MPROTECT, PKEY_MPROTECT, PRLIMIT, SETRLIMIT, WATCHED};
use binary::arch::{Native, Platform};
use binary::{Elf, Functions, Machine};
use debuginfo::{DebugInfo, Store};
use model::{Gap, GapKind, ModuleAddress};
use patch::{Code, Plan, SystemCall};
use rustc_hash::FxHashMap;
use supervise::arch::Machine as _;
use text::os_text;

use crate::cache::{Analysed, Cache};
use crate::file_version::FileVersion;
use crate::image::Image;
use crate::meters::Meters;
use crate::module_file::ModuleFile;
use crate::module_map::Spaces;
use crate::needs::Needs;
use crate::planner::{LibraryAddition, Planner, Site};
use crate::restorers::{Restorers, restorers};
use crate::sink::Sink;
use crate::tool::{Event, Interest, Tool};

/// The loader calls this empty function whenever its list of modules changes.
const LOADER_HOOK: &str = "_dl_debug_state";

/// From this much code on, only the functions that get sites are decoded if they are few. The C library has less.
const LARGE_MODULE: u64 = 2 << 20;

/// Sections that show a Go runtime, whose small stacks and stack walks a stub would upset.
const GO_SECTIONS: [&str; 4] = [".go.buildinfo", ".gopclntab", ".note.go.buildid", ".data.rel.ro.gopclntab"];

/// Exports of virtual machines that copy, rewrite or jump into the middle of their own code.
const JIT_EXPORTS: [(&str, &str); 6] = [
    ("JNI_CreateJavaVM", "a Java virtual machine"),
    ("_ZN2v87Isolate5EnterEv", "the V8 JIT compiler"),
    ("luaJIT_setmode", "LuaJIT"),
    ("coreclr_initialize", "the .NET runtime"),
    ("mono_jit_init", "the Mono runtime"),
    ("pypy_main_startup", "PyPy"),
];

pub(crate) struct Module {
    pub file: Arc<ModuleFile>,
    /// Or why the module is left alone.
    pub plan: Result<Plan, Refusal>,
    pub meters: Meters,
    pub own: OwnSites,
    pub library_addition: Option<LibraryAddition>,
}

/// What has come of the engine's own sites in a module.
#[derive(Default)]
pub(crate) struct OwnSites {
    /// The sites that tell when the program makes code writable.
    pub protection_sites: Vec<ModuleAddress>,
    /// It is a loader, or a static program that holds one, and tells of the modules that it loads.
    pub announces_modules: bool,
    pub restorers: Restorers,
    /// Its system calls that may change mappings. `None` if any lacks a site.
    pub mapping_calls: Option<Vec<ModuleAddress>>,
}

/// What a file that is mapped as code has turned out to be.
#[derive(Clone)]
pub(crate) enum Known {
    Module(Rc<Module>),
    /// A JIT compiler may keep its code in a file.
    Foreign,
    Damaged(String),
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("it is a 32-bit program")]
    Narrow,
    #[error("it is not {} code", Native::NAME)]
    OtherMachine,
    #[error("it holds a Go runtime")]
    Go,
    #[error("it holds {0}")]
    Jit(&'static str),
    #[error("it uses the {} register, which informer needs", supervise::arch::Native::BLOCK_REGISTER)]
    UsesBlockRegister,
    #[error("the loader rewrites its code")]
    TextRelocations,
    #[error("{0}")]
    Unusable(String),
}

pub(crate) struct Modules {
    known: FxHashMap<FileVersion, Known>,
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
            store,
            cache,
            progress,
            plain_reads: needs.plain_reads,
            next_meter: is_metered.then_some(0),
        }
    }

    /// Debug data is read when it is needed, so a file may turn out to be missing at any time.
    pub fn take_debug_gaps(&self) -> impl Iterator<Item = Gap> {
        self.known.values().flat_map(|known| match known {
            Known::Module(module) => module.file.debug.take_gaps(),
            _ => Vec::new(),
        })
    }

    /// Gives the meter's function, unless it was off already.
    pub fn switch_off(&self, meter: u32) -> Option<(Arc<ModuleFile>, ModuleAddress)> {
        self.known.values().find_map(|known| match known {
            Known::Module(module) => Some((module.file.clone(), module.meters.switch_off(meter)?)),
            _ => None,
        })
    }

    pub fn get(
        &mut self,
        file: File,
        path: &Path,
        image: &Image,
        tool: &mut dyn Tool,
        out: &mut dyn Sink,
    ) -> io::Result<Known> {
        let key = FileVersion::of(&file.metadata()?);
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        let module = match Elf::read(&file, path) {
            Ok(elf) => Known::Module(Rc::new(self.prepare(elf, image, tool, out))),
            Err(binary::Error::Unreadable(error)) => return Err(error),
            Err(binary::Error::Foreign) => Known::Foreign,
            Err(error) => Known::Damaged(error.to_string()),
        };
        self.known.insert(key, module.clone());
        Ok(module)
    }

    fn prepare(&mut self, elf: Elf, image: &Image, tool: &mut dyn Tool, out: &mut dyn Sink) -> Module {
        let elf = Arc::new(elf);
        let debug = match tool.sites().is_some_and(|sites| sites.wants_symbols(&elf)) {
            true => DebugInfo::find(elf.clone(), &self.store),
            false => DebugInfo::new(elf.clone(), None, &self.store),
        };
        debug.take_gaps().into_iter().for_each(|gap| out.gap(gap));
        let mut file = ModuleFile::new(self.known.len(), elf, debug);
        file.cache.clone_from(&self.cache);
        let file = Arc::new(file);
        let mut meters = self.next_meter.map(Meters::starting_at);
        let is_large = code_size(&file.elf) >= LARGE_MODULE;
        is_large.then(|| (self.progress)(Some(&file.elf.name())));
        let planned = judge(&file.elf).and_then(|()| plan(&file, image, meters.as_mut(), self.plain_reads, tool, out));
        is_large.then(|| (self.progress)(None));
        self.next_meter = meters.as_ref().map(Meters::end);
        let (plan, own, library_addition) = match planned {
            Ok((plan, own, library_addition)) => (Ok(plan), own, library_addition),
            Err(refusal) => {
                log::debug!("{:?} gets no sites: {refusal}", file.elf.path);
                let event = Event::ModuleRefused { module: &file, reason: &refusal.to_string() };
                tool.on(event, &Spaces::default(), out);
                (Err(refusal), OwnSites::default(), None)
            }
        };
        Module { file, plan, meters: meters.unwrap_or_default(), own, library_addition }
    }
}

impl Drop for Modules {
    fn drop(&mut self) {
        self.cache.iter().for_each(|cache| cache.trim());
    }
}

pub(crate) fn interest(tool: &mut dyn Tool, module: &ModuleFile) -> Interest {
    tool.sites().map_or(Interest::None, |sites| sites.interest(module))
}

fn code_size(elf: &Elf) -> u64 {
    elf.code_ranges().iter().map(|range| range.end - range.start).sum()
}

/// What to analyse of a module for sites at `focus`, or anywhere. The engine's own sites are added.
pub fn code_of(file: &ModuleFile, focus: Option<Vec<ModuleAddress>>) -> Result<Code<'_>, String> {
    static NOTHING: Functions = Functions::NONE;
    let is_large = code_size(&file.elf) >= LARGE_MODULE;
    let focus = focus.filter(|focus| focus.is_empty() || is_large).map(|mut focus| {
        focus.extend(file.symbol(LOADER_HOOK).map(|hook| hook.address));
        [focus, patch::kernel_suspects(&file.elf)].concat()
    });
    match focus {
        Some(focus) if focus.is_empty() => Ok(Code::empty(&NOTHING)),
        _ => Ok(Code { focus: focus.filter(|_| is_large), ..Code::of(&file.elf, file.find_functions()?) }),
    }
}

fn judge(elf: &Elf) -> Result<(), Refusal> {
    let jit = || JIT_EXPORTS.iter().find(|(name, _)| elf.symbol(name).is_some());
    match elf.machine {
        Machine::Narrow => Err(Refusal::Narrow),
        Machine::Other => Err(Refusal::OtherMachine),
        Machine::Native if GO_SECTIONS.iter().any(|name| elf.section(name).is_some()) => Err(Refusal::Go),
        // Its tools are static and stripped, and lend the program that they translate some of their own code.
        Machine::Native if elf.name().ends_with(Native::VALGRIND_SUFFIX) => Err(Refusal::Jit("Valgrind's translator")),
        Machine::Native if elf.dynamic.text_relocations => Err(Refusal::TextRelocations),
        Machine::Native => jit().map_or(Ok(()), |&(_, what)| Err(Refusal::Jit(what))),
    }
}

fn plan(
    file: &Arc<ModuleFile>,
    image: &Image,
    meters: Option<&mut Meters>,
    plain_reads: bool,
    tool: &mut dyn Tool,
    out: &mut dyn Sink,
) -> Result<(Plan, OwnSites, Option<LibraryAddition>), Refusal> {
    let focus = match interest(tool, file) {
        Interest::None => Some(Vec::new()),
        _ => tool.sites().and_then(|sites| sites.focus(file)),
    };
    let code = code_of(file, focus).map_err(Refusal::Unusable)?;
    let analysed = Analysed::of(&code, file.cache.as_deref()).map_err(|skip| Refusal::Unusable(skip.to_string()))?;
    let analysis = &analysed.analysis;
    if analysis.block_register_use.is_some() {
        return Err(Refusal::UsesBlockRegister);
    }
    let site = |address, entry_point| Site::always(address, entry_point, 0);
    let hook = file.symbol(LOADER_HOOK).map(|hook| hook.address);
    let matters = |number: u64| WATCHED.contains(&number) || supervise::TIMED_WAITS.contains(&(number as i64));
    let calls = analysis.system_calls.iter().filter(|call| call.number.is_none_or(matters));
    let restorers = restorers(file, analysis);
    let mut own_sites: Vec<_> = hook.iter().map(|&hook| site(hook, EntryPoint::ModulesChanged)).collect();
    own_sites.extend(calls.clone().map(|call| site(call.address, EntryPoint::BeforeSystemCall)));
    // The C library's own `clone` keeps no argument, so it needs nothing put back.
    let followed = calls.clone().filter(|call| matches!(call.number, None | Some(SETRLIMIT | PRLIMIT)));
    let after = |address| Site::on_fall_through(address, EntryPoint::AfterSystemCall, 0);
    own_sites.extend(followed.filter_map(|call| call.after).map(after));
    let may_map = |number: Option<u64>| number.is_none_or(|number| MAPPING_CALLS.contains(&number));
    let mapping_calls = analysis.system_calls.iter().filter(|call| may_map(call.number));
    for call in mapping_calls.clone().filter(|_| plain_reads) {
        own_sites.push(Site::always(call.address, EntryPoint::BeforeMapping, file.elf.is_glibc_loader().into()));
        // A thread that is about to end may have unmapped its own stack, as musl's do.
        let ends_thread = |next: &SystemCall| next.number == Some(EXIT) && next.address - call.address < 64;
        let after = call.after.filter(|_| !analysis.system_calls.iter().any(ends_thread));
        own_sites.extend(after.map(|after| Site::on_fall_through(after, EntryPoint::AfterMapping, 0)));
    }
    own_sites.extend(restorers.iter().filter(|it| it.1).map(|&(call, _)| site(call, EntryPoint::BeforeSignalReturn)));

    let mut planner = Planner::new(&analysed, image, &own_sites, meters);
    tool.sites().into_iter().for_each(|sites| sites.choose(file, analysis, &mut planner, out));
    let (plan, library_addition) = planner.finish();
    analysed.keep();
    log::debug!(
        "{:?}: {} functions analysed{}, {} of {} sites placed",
        file.elf.path,
        analysis.functions.len(),
        if analysis.is_partial { " in part" } else { "" },
        plan.outcomes.iter().flatten().count(),
        plan.outcomes.len()
    );
    let outcomes = own_sites.iter().zip(&plan.outcomes);
    let skips: FxHashMap<_, _> = outcomes.filter_map(|(site, outcome)| Some((site.address, outcome.err()?))).collect();
    // Without its site, a timed wait is only resumed less exactly.
    for call in calls.clone().filter(|call| call.number.is_some_and(|number| WATCHED.contains(&number))) {
        if let Some(skip) = skips.get(&call.address) {
            let path = os_text(&file.elf.path);
            let reason = format!("informer cannot make way for the system call at {} in {path}: {skip}.", call.address);
            out.gap(Gap::new(GapKind::Detail, reason).in_module(path));
        }
    }
    let is_guarded = |&(call, has_site): &(ModuleAddress, bool)| has_site && !skips.contains_key(&call);
    let protections = calls.filter(|call| matches!(call.number, Some(MPROTECT | PKEY_MPROTECT)));
    let own = OwnSites {
        protection_sites: protections.map(|call| call.address).collect(),
        mapping_calls: mapping_calls
            .map(|call| Some(call.address).filter(|call| !skips.contains_key(call)))
            .collect::<Option<_>>()
            .filter(|_| !analysis.unreached_system_calls.iter().copied().any(may_map)),
        announces_modules: hook.is_some_and(|hook| !skips.contains_key(&hook)),
        restorers: match restorers.iter().all(is_guarded) {
            _ if restorers.is_empty() => Restorers::None,
            true => Restorers::Guarded,
            false => Restorers::Bare,
        },
    };
    Ok((plan, own, library_addition))
}
