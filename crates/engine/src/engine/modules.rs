//! Reads, judges and plans each file of code once for the whole tree.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use abi::layout::system_call::{MPROTECT, PKEY_MPROTECT, PRLIMIT, SETRLIMIT, WATCHED};
use binary::{Elf, Functions, Machine};
use debuginfo::{DebugInfo, Store};
use model::{Gap, GapKind, ModuleAddress};
use patch::{Analysis, Code, Plan, Site, Skip, Trigger};
use rustc_hash::FxHashMap;

use super::Tool;
use super::detours::{self, Restorers};
use super::image::Image;
use super::meters::Meters;
use crate::processes::text;
use crate::session::Log;

/// The loader calls this empty function whenever its list of modules changes.
const LOADER_HOOK: &str = "_dl_debug_state";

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

/// A file of code, as tools and the recorder see it.
pub struct ModuleFile {
    /// Modules are numbered from 0.
    pub id: usize,
    pub elf: Arc<Elf>,
    pub debug: DebugInfo,
    pub functions: Functions,
}

impl ModuleFile {
    /// What names the file in a recording.
    pub fn record(&self) -> recording::Module {
        let build_id = self.elf.build_id.as_ref().map(hex::encode);
        recording::Module { path: text(&self.elf.path), build_id, ..recording::Module::default() }
    }

    /// The symbols of the file and of its debug file.
    pub fn symbols(&self) -> impl Iterator<Item = &binary::Symbol> {
        self.debug.symbols()
    }

    pub fn symbol(&self, name: &str) -> Option<&binary::Symbol> {
        self.symbols().find(|symbol| symbol.name == name)
    }

    /// The linked name of the function that starts at `entry`.
    pub fn symbol_at(&self, entry: ModuleAddress) -> Option<&str> {
        let list = &self.functions.list;
        list[list.binary_search_by_key(&entry, |function| function.range.start).ok()?].symbol.as_deref()
    }

    pub fn function_holding(&self, address: ModuleAddress) -> Option<&binary::Function> {
        self.functions_within(&(address..address + 1)).first()
    }

    /// The functions that have a byte in `range`.
    pub fn functions_within(&self, range: &Range<ModuleAddress>) -> &[binary::Function] {
        let list = &self.functions.list;
        let rest = &list[list.partition_point(|function| function.range.end <= range.start)..];
        &rest[..rest.partition_point(|function| function.range.start < range.end)]
    }

    /// The name that users see for the function that starts at `entry`.
    pub fn function_name(&self, entry: ModuleAddress) -> String {
        self.symbol_at(entry).map_or_else(|| format!("{}+{entry}", self.elf.name()), |symbol| self.debug.name(symbol))
    }
}

pub(super) struct Module {
    pub file: Arc<ModuleFile>,
    /// Or why the module is left alone.
    pub plan: Result<Plan, Refusal>,
    pub meters: Meters,
    /// The sites that tell when the program makes code writable.
    pub protection_sites: Vec<ModuleAddress>,
    /// It is a loader, or a static program that holds one, and tells of the modules that it loads.
    pub announces_modules: bool,
    pub restorers: Restorers,
}

/// What a file that is mapped as code has turned out to be.
#[derive(Clone)]
pub(super) enum Known {
    Module(Rc<Module>),
    /// A JIT compiler may keep its code in a file.
    Foreign,
    Damaged(String),
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it is a 32-bit program")]
    Narrow,
    #[error("it is not x86-64 code")]
    OtherMachine,
    #[error("it holds a Go runtime")]
    Go,
    #[error("it holds {0}")]
    Jit(&'static str),
    #[error("it uses the GS register, which informer needs")]
    UsesBlockRegister,
    #[error("the loader rewrites its code")]
    TextRelocations,
    #[error("{0}")]
    Unusable(String),
}

/// Places a tool's sites together with the engine's own.
pub struct Planner<'a> {
    analysis: &'a Analysis<'a>,
    image: &'a Image,
    own_sites: Vec<Site>,
    meters: Option<&'a mut Meters>,
    plan: Option<Plan>,
    outcomes: Vec<Result<(), Skip>>,
    /// The sites of the last plan that could not be placed.
    pub skipped: Vec<(Site, Skip)>,
}

impl Planner<'_> {
    /// The `Site::routine` for a label in the runtime's assembly.
    pub fn routine(&self, label: &str) -> u32 {
        self.image.label(label)
    }

    /// Gives the outcome of each site. A later call takes the place of an earlier one.
    pub fn place(&mut self, sites: &[Site]) -> &[Result<(), Skip>] {
        let mut all = self.own_sites.clone();
        let places = self.meters.as_mut().map(|meters| meters.surround(sites, &mut all, self.analysis, self.image));
        all.extend_from_slice(if places.is_some() { &[] } else { sites });
        let plan = self.plan.insert(patch::plan(self.analysis, &all));
        self.skipped =
            all.iter().zip(&plan.outcomes).filter_map(|(&site, outcome)| Some((site, outcome.err()?))).collect();
        let Some(places) = places else { return &plan.outcomes[self.own_sites.len()..] };
        self.outcomes = places.into_iter().map(|place| plan.outcomes[place]).collect();
        &self.outcomes
    }
}

/// The device, inode, size and time of change of a file.
type FileVersion = (u64, u64, u64, i64, i64);

pub(super) struct Modules {
    known: FxHashMap<FileVersion, Known>,
    store: Store,
    /// The number of the next meter, if sites get meters.
    next_meter: Option<u32>,
}

impl Modules {
    pub fn new(debug_folders: Vec<PathBuf>, is_metered: bool) -> Self {
        Self { known: FxHashMap::default(), store: Store::new(debug_folders), next_meter: is_metered.then_some(0) }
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
        mut file: File,
        path: &Path,
        image: &Image,
        tool: &mut dyn Tool,
        log: &mut Log,
    ) -> io::Result<Known> {
        let about = file.metadata()?;
        let key = (about.dev(), about.ino(), about.len(), about.ctime(), about.ctime_nsec());
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        let mut data = Vec::new();
        file.read_to_end(&mut data)?;
        let module = match Elf::parse(path, data) {
            Ok(elf) => Known::Module(Rc::new(self.prepare(elf, image, tool, log))),
            Err(binary::Error::Foreign) => Known::Foreign,
            Err(error) => Known::Damaged(error.to_string()),
        };
        self.known.insert(key, module.clone());
        Ok(module)
    }

    fn prepare(&mut self, elf: Elf, image: &Image, tool: &mut dyn Tool, log: &mut Log) -> Module {
        let elf = Arc::new(elf);
        let debug = match tool.wants_symbols(&elf) {
            true => DebugInfo::find(elf.clone(), &self.store),
            false => DebugInfo::new(elf.clone(), None, &self.store),
        };
        debug.take_gaps().into_iter().for_each(|gap| log.gap(gap));
        let (functions, verdict) = match Functions::find(&elf, debug.file()) {
            Ok(functions) => (functions, judge(&elf)),
            Err(error) => (Functions::default(), judge(&elf).and(Err(Refusal::Unusable(error.to_string())))),
        };
        let file = Arc::new(ModuleFile { id: self.known.len(), elf, debug, functions });
        let mut meters = self.next_meter.map(Meters::starting_at);
        let planned = verdict.and_then(|()| plan(&file, image, meters.as_mut(), tool, log));
        self.next_meter = meters.as_ref().map(Meters::end);
        let (plan, OwnSites { protection_sites, announces_modules, restorers }) = match planned {
            Ok((plan, own)) => (Ok(plan), own),
            Err(refusal) => {
                tool.refused(&file, &refusal.to_string(), log);
                (Err(refusal), OwnSites::default())
            }
        };
        Module { file, plan, meters: meters.unwrap_or_default(), protection_sites, announces_modules, restorers }
    }
}

/// What has come of the engine's own sites in a module. The fields are those of `Module`.
#[derive(Default)]
struct OwnSites {
    protection_sites: Vec<ModuleAddress>,
    announces_modules: bool,
    restorers: Restorers,
}

fn judge(elf: &Elf) -> Result<(), Refusal> {
    let jit = || JIT_EXPORTS.iter().find(|(name, _)| elf.symbol(name).is_some());
    match elf.machine {
        Machine::Narrow => Err(Refusal::Narrow),
        Machine::Other => Err(Refusal::OtherMachine),
        Machine::X86_64 if GO_SECTIONS.iter().any(|name| elf.section(name).is_some()) => Err(Refusal::Go),
        // Its tools are static and stripped, and lend the program that they translate some of their own code.
        Machine::X86_64 if elf.name().ends_with("-amd64-linux") => Err(Refusal::Jit("Valgrind's translator")),
        Machine::X86_64 if elf.dynamic.text_relocations => Err(Refusal::TextRelocations),
        Machine::X86_64 => jit().map_or(Ok(()), |&(_, what)| Err(Refusal::Jit(what))),
    }
}

fn plan(
    file: &Arc<ModuleFile>,
    image: &Image,
    meters: Option<&mut Meters>,
    tool: &mut dyn Tool,
    log: &mut Log,
) -> Result<(Plan, OwnSites), Refusal> {
    let (mut code, nothing) = (Code::of(&file.elf, &file.functions), Functions::default());
    if !tool.wants_sites(file) && file.symbol(LOADER_HOOK).is_none() && !code.may_concern_the_engine() {
        code.functions = &nothing;
    }
    let analysis = Analysis::of(&code).map_err(|skip| Refusal::Unusable(skip.to_string()))?;
    if analysis.block_register_use.is_some() {
        return Err(Refusal::UsesBlockRegister);
    }
    let site = |address, label| Site { address, trigger: Trigger::Always, routine: image.label(label), argument: 0 };
    let hook = file.symbol(LOADER_HOOK).map(|hook| hook.address);
    let matters = |number: u64| WATCHED.contains(&number) || supervise::TIMED_WAITS.contains(&(number as i64));
    let calls = analysis.system_calls.iter().filter(|call| call.number.is_none_or(matters));
    let restorers = detours::restorers(file, &analysis);
    let mut own_sites: Vec<_> = hook.iter().map(|&hook| site(hook, "modules_changed")).collect();
    own_sites.extend(calls.clone().map(|call| site(call.address, "before_system_call")));
    // The C library's own `clone` keeps no argument, so it needs nothing put back.
    let followed = calls.clone().filter(|call| matches!(call.number, None | Some(SETRLIMIT | PRLIMIT)));
    let after = |address| Site { trigger: Trigger::FallThrough, ..site(address, "after_system_call") };
    own_sites.extend(followed.filter_map(|call| call.after).map(after));
    own_sites.extend(restorers.iter().filter(|it| it.1).map(|&(call, _)| site(call, "before_signal_return")));

    let (outcomes, skipped) = Default::default();
    let mut planner = Planner { analysis: &analysis, image, own_sites, meters, plan: None, outcomes, skipped };
    tool.instrument(file, &analysis, &mut planner, log);
    let plan = planner.plan.unwrap_or_else(|| patch::plan(&analysis, &planner.own_sites));
    let outcomes = planner.own_sites.iter().zip(&plan.outcomes);
    let skips: FxHashMap<_, _> = outcomes.filter_map(|(site, outcome)| Some((site.address, outcome.err()?))).collect();
    // Without its site, a timed wait is only resumed less exactly.
    for call in calls.clone().filter(|call| call.number.is_some_and(|number| WATCHED.contains(&number))) {
        if let Some(skip) = skips.get(&call.address) {
            let path = text(&file.elf.path);
            let reason = format!("informer cannot make way for the system call at {} in {path}: {skip}.", call.address);
            log.gap(Gap::new(GapKind::Detail, reason).in_module(path));
        }
    }
    let is_guarded = |&(call, has_site): &(ModuleAddress, bool)| has_site && !skips.contains_key(&call);
    let protections = calls.filter(|call| matches!(call.number, Some(MPROTECT | PKEY_MPROTECT)));
    let own = OwnSites {
        protection_sites: protections.map(|call| call.address).collect(),
        announces_modules: hook.is_some_and(|hook| !skips.contains_key(&hook)),
        restorers: match restorers.iter().all(is_guarded) {
            _ if restorers.is_empty() => Restorers::None,
            true => Restorers::Guarded,
            false => Restorers::Bare,
        },
    };
    Ok((plan, own))
}
