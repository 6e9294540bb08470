//! Puts the prepared sites into each module as the engine meets it.

mod matching;
mod placing;

use std::any::Any;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use abi::layout;
use binary::SymbolKind;
use engine::processes::text;
use engine::session::Log;
use engine::{Loaded, ModuleFile, Needs, NewThread, Planner, Region, SpaceId, ThreadEnd, Tool};
use model::{Gap, GapKind, ModuleAddress};
use patch::Analysis;
use routine::Helper;
use routine::arch::x86_64::{Block, Library, Position, Site, Step, TAIL_SIZE};
use routine::maps::Memory;
use routine::output::Tally;
use routine::place::Probe;
use rustc_hash::FxHashMap;
use supervise::Pid;

use self::matching::{Equipment, LIBRARY_ROOM};
use super::files::Wish;
use super::host::{Host, Outlet};
use super::prepare::FilePlan;
use super::spaces::{self, Mapped, Space};
use super::watch::Watch;
use super::writer::Writer;
use super::{Prepared, doubts, frames, points, system};
use crate::probe::sites::Reach;

/// Room in the region for unwind rows, if a routine walks the stack. The C library's take half a MiB.
const ROWS_SIZE: usize = 64 << 20;
/// How many calls that may end in a tail call can be open on a thread. The fewer are for a build that is yet to have any.
const MANY_TAILS: usize = 1 << 16;
const FEW_TAILS: usize = 1 << 10;
/// The engine calls `drain` at least this often.
const TICK: Duration = Duration::from_millis(10);

/// The library's first entries, which serve any module. Those of each probed file follow.
#[derive(Clone, Copy)]
enum General {
    EnterCall,
    EnterAwaitedCall,
    LeaveCall,
    Resume,
}

/// What is worked out once for each module.
#[derive(Default)]
struct Known {
    /// The index of its bias in a thread's area.
    file: Option<usize>,
    equipment: Option<Equipment>,
    rows: Option<(u64, u64)>,
    private: Option<Vec<Range<ModuleAddress>>>,
}

/// What is left to tell once the maps are printed.
pub(super) struct Findings {
    pub writer: Option<Writer>,
    pub gaps: Vec<Gap>,
    pub notices: Vec<String>,
}

pub(super) struct Probing {
    prepared: Arc<Prepared>,
    library: Library,
    /// The index in the library of each probed file's first site.
    first_sites: Vec<usize>,
    /// For each request that names a file.
    wishes: Vec<Option<Wish>>,
    /// Where the next addition to the library goes.
    library_end: usize,
    bias_of_programs: Option<usize>,
    reach: Reach,
    walks_stacks: bool,
    names_addresses: bool,
    /// Every module that a process has loaded.
    loaded: Vec<Arc<ModuleFile>>,
    outlet: Option<Outlet>,
    host: Option<Host>,
    watch: Option<Watch>,
    /// The image that each process had under the version before, which the keys of inherited maps name.
    former_images: FxHashMap<Pid, usize>,
    modules: FxHashMap<usize, Known>,
    spaces: FxHashMap<SpaceId, Space>,
    /// How many biases and listed sites have their index, and where the next unwind rows go.
    files: usize,
    listed: usize,
    rows_end: usize,
    unmet_files: Vec<usize>,
    unmet_private: Vec<String>,
}

/// The offset in the region of what follows the maps and informer's own area.
fn rows_start(prepared: &Prepared) -> usize {
    (prepared.verified.layout().region_size + prepared.verified.layout().area_size).next_multiple_of(64) + 64
}

pub(super) fn region_size(prepared: &Prepared) -> usize {
    let rows_size = ROWS_SIZE.min(system::spare_address_space().unwrap_or(ROWS_SIZE));
    rows_start(prepared) + if prepared.may_use(Helper::Stack) { rows_size } else { 0 }
}

fn is_return_probe(probe: &Probe) -> bool {
    matches!(probe, Probe::Code { on_return: true, .. })
}

fn block(prepared: &Prepared) -> Block {
    let defers = particular_sites(prepared).any(|site| matches!(site.step, Step::Defer(_)));
    let may_defer = prepared.requests.iter().any(|request| is_return_probe(&request.probe));
    Block {
        own_address: offset_of!(layout::Block, this),
        region: offset_of!(layout::Block, region),
        pid: offset_of!(layout::Block, pid),
        tid: offset_of!(layout::Block, tid),
        area: layout::TOOL_AREA,
        frame: layout::LIBRARY_FRAME,
        tails: if defers { MANY_TAILS } else { usize::from(may_defer) * FEW_TAILS },
        asks_kernel_for_time: !system::is_counter_trusted(),
    }
}

/// The sites of each probed file in turn.
fn particular_sites(prepared: &Prepared) -> impl Iterator<Item = Site> {
    prepared.files.iter().flat_map(|plan| {
        plan.sites.wanted.iter().map(|wanted| Site {
            position: Position::Known { file: plan.bias, address: wanted.address.0 },
            step: wanted.step.clone(),
        })
    })
}

/// Counts informer in or out among those who watch a module's USDT probes.
fn change_semaphores(plan: &FilePlan, bias: u64, change: i16, memory: &supervise::Memory) -> io::Result<()> {
    for &semaphore in &plan.sites.semaphores {
        let (address, mut count) = (model::TargetAddress((semaphore + bias).0), [0; 2]);
        memory.read(address, &mut count)?;
        memory.write(address, &u16::from_le_bytes(count).saturating_add_signed(change).to_le_bytes())?;
    }
    Ok(())
}

impl Probing {
    pub fn library(prepared: &Prepared) -> io::Result<Library> {
        let [entering, leaving] = prepared.calls.clone();
        // A new build may put off any of them.
        let points = prepared.points.iter().zip(&prepared.runs);
        let returning = points.filter(|(point, _)| is_return_probe(&prepared.requests[point.described.request].probe));
        let deferred = (!prepared.has_missing_probes()).then(|| returning.map(|(_, run)| run.routine).collect());
        let general = [
            Step::EnterCall { calls: entering.clone(), awaited: false },
            Step::EnterCall { calls: entering, awaited: true },
            Step::LeaveCall(leaving),
            Step::Resume(deferred),
        ];
        let general = general.into_iter().map(|step| Site { position: Position::Anywhere, step });
        let sites: Vec<Site> = general.chain(particular_sites(prepared)).collect();
        Library::new(&prepared.verified, block(prepared), &sites).map_err(io::Error::other)
    }

    pub fn new(prepared: Arc<Prepared>, library: Library, outlet: Outlet, watch: Option<Watch>) -> Self {
        let counts = prepared.files.iter().map(|file| file.sites.wanted.len());
        Self {
            prepared: prepared.clone(),
            wishes: prepared.wishes.clone(),
            library_end: library.code.len(),
            library,
            bias_of_programs: None,
            reach: prepared.files.iter().map(|file| file.sites.reach).max().unwrap_or_default(),
            walks_stacks: prepared.may_use(Helper::Stack),
            names_addresses: prepared.may_use(Helper::Image),
            loaded: Vec::new(),
            first_sites: counts
                .scan(General::Resume as usize + 1, |next, count| Some(std::mem::replace(next, *next + count)))
                .collect(),
            outlet: Some(outlet),
            watch,
            former_images: FxHashMap::default(),
            host: None,
            modules: FxHashMap::default(),
            spaces: FxHashMap::default(),
            files: prepared.files.len(),
            listed: 0,
            rows_end: rows_start(&prepared),
            unmet_files: (0..prepared.files.len())
                .filter(|&file| !prepared.files[file].sites.wanted.is_empty())
                .collect(),
            unmet_private: prepared.policy.private().to_vec(),
        }
    }

    /// Runs `end` and prints the maps.
    pub fn finish(mut self) -> Findings {
        let (was_done, gaps) = (self.is_done(), self.alias_gaps());
        let writer = self.host.take().and_then(|host| host.finish().1);
        let files = self.unmet_files.iter().map(|&file| {
            format!("No process loaded {}, so its probes never ran.", text(&self.prepared.files[file].module.elf.path))
        });
        let private = self
            .unmet_private
            .iter()
            .map(|pattern| format!("No module has data named {pattern:?}, so that line of the policy hid nothing."));
        Findings { writer, gaps, notices: files.chain(private).filter(|_| !was_done).collect() }
    }

    /// The first with each reason.
    fn alias_gaps(&self) -> Vec<Gap> {
        let plans = self.loaded.iter().filter_map(|module| self.plan_of(module.id));
        let mut gaps: Vec<_> =
            plans.flat_map(|plan| doubts::alias_gaps(&plan.module, &plan.sites.aliases, &self.loaded)).collect();
        gaps.dedup_by(|later, earlier| later.reason == earlier.reason);
        gaps
    }

    fn plan_of(&self, module: usize) -> Option<&FilePlan> {
        self.modules.get(&module)?.equipment.as_ref().map(Equipment::plan)
    }

    fn map(&mut self, module: &Arc<ModuleFile>, bias: u64, log: &mut Log) -> Mapped {
        let known = self.modules.entry(module.id).or_default();
        if known.private.is_none() {
            self.loaded.push(module.clone());
        }
        if let (None, true, Some(host)) = (known.rows, self.walks_stacks, &self.host) {
            let words: Vec<u64> = frames::rows(&module.elf).iter().flat_map(|row| row.words()).collect();
            if self.rows_end + 8 * words.len() <= 8 * host.region.words().len() {
                words
                    .iter()
                    .enumerate()
                    .for_each(|(index, &word)| Memory(host.region.words()).set(self.rows_end + 8 * index, word));
                known.rows = Some((self.rows_end as u64, words.len() as u64 / 2));
                self.rows_end += 8 * words.len();
            } else {
                let path = text(&module.elf.path);
                let reason = format!("Stacks end at {path}: there is no room for its unwind tables.");
                log.gap(Gap::new(GapKind::Stack, reason).in_module(path));
            }
        }
        let private = known.private.get_or_insert_with(|| {
            let mut ranges = Vec::new();
            for pattern in self.prepared.policy.private() {
                // A C function's static variable has a suffix or a prefix.
                let symbols =
                    [pattern.clone(), format!("{pattern}.*"), format!("*.{pattern}"), format!("*::{pattern}")]
                        .map(|pattern| points::matching(module, &pattern));
                for (symbol, _) in symbols.iter().flatten().filter(|(symbol, _)| symbol.kind != SymbolKind::Resolver) {
                    self.unmet_private.retain(|unmet| unmet != pattern);
                    ranges.push(symbol.address..symbol.address + symbol.size.max(1));
                }
            }
            ranges.sort_by_key(|range| (range.start, range.end));
            ranges.dedup();
            ranges
        });
        let moved = |range: &Range<ModuleAddress>| (range.start + bias).0..(range.end + bias).0;
        Mapped {
            id: module.id,
            bias,
            extent: moved(&module.elf.extent()),
            file: known.file,
            rows: known.rows,
            private: private.iter().map(moved).collect(),
        }
    }

    fn describe(&self, space: SpaceId) {
        let (Some(space), Some(host)) = (self.spaces.get(&space), &self.host) else { return };
        space
            .threads
            .iter()
            .filter_map(|tid| host.threads.get(tid))
            .for_each(|(block, _)| space.describe(Memory(block.area())));
    }
}

impl Tool for Probing {
    fn needs(&self) -> Needs {
        let area_size = self.prepared.verified.layout().area_size + block(&self.prepared).tails * TAIL_SIZE;
        Needs {
            region_size: region_size(&self.prepared),
            area_size,
            library: self.library.code.clone(),
            library_room: if self.wishes.iter().any(Option::is_some) { LIBRARY_ROOM } else { 0 },
            ..Needs::default()
        }
    }

    fn begin(&mut self, region: Region) {
        self.host = self.outlet.take().map(|outlet| Host::new(self.prepared.clone(), region, outlet));
    }

    fn wants_symbols(&self, elf: &binary::Elf) -> bool {
        let policy = &self.prepared.policy;
        self.names_addresses
            || !policy.private().is_empty()
            || policy.judges_sites()
            || !self.requests_for(elf).is_empty()
    }

    fn wants_sites(&mut self, module: &ModuleFile) -> bool {
        self.reach != Reach::OwnFile || !self.requests_for(&module.elf).is_empty()
    }

    fn library_addition(&self, module: &ModuleFile) -> Option<(u32, &[u8])> {
        let (offset, code) = self.modules.get(&module.id)?.equipment.as_ref()?.addition.as_ref()?;
        Some((*offset, code))
    }

    fn instrument(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        log: &mut Log,
    ) {
        self.place_sites(module, analysis, planner, log);
    }

    fn refused(&mut self, module: &Arc<ModuleFile>, reason: &str, log: &mut Log) {
        self.note_met(&module.elf, &self.requests_for(&module.elf));
        // The engine tells of a module that `wants_sites`, and this may make system calls though it does not.
        if self.prepared.calls.iter().any(|calls| calls.concern(None)) && !self.wants_sites(module) {
            let path = text(&module.elf.path);
            let reason = format!("System calls that {path} makes itself are not counted: {reason}.");
            log.gap(Gap::new(GapKind::Module, reason).in_module(path));
        }
    }

    fn module_loaded(&mut self, loaded: &Loaded<'_>, log: &mut Log) -> io::Result<()> {
        let mapped = self.map(loaded.module, loaded.bias, log);
        let space = self.spaces.entry(loaded.space).or_default();
        space.filter_flag = loaded.process_page.0 + offset_of!(layout::Process, sandboxed) as u64;
        space.modules.push(mapped);
        if let Some(images) = self.host.as_mut().map(|host| &mut host.names.images).filter(|_| self.names_addresses) {
            if !std::mem::replace(&mut space.owns_image, true) {
                images.push(images[space.image].clone());
                space.image = images.len() - 1;
            }
            images[space.image].push((loaded.module.clone(), loaded.bias));
        }
        self.describe(loaded.space);
        self.plan_of(loaded.module.id).map_or(Ok(()), |plan| change_semaphores(plan, loaded.bias, 1, loaded.memory))
    }

    fn space_detached(&mut self, space: SpaceId, memory: &supervise::Memory) {
        for mapped in self.spaces.get(&space).into_iter().flat_map(|space| &space.modules) {
            if let Some(plan) = self.plan_of(mapped.id).filter(|_| mapped.file.is_some()) {
                // The same words took a write before, so this fails only if the process is gone.
                _ = change_semaphores(plan, mapped.bias, -1, memory);
            }
        }
    }

    fn attached(&mut self) {
        if let Some(host) = &mut self.host {
            host.outlet.start();
            host.begin(0);
        }
    }

    fn concluded(&mut self) {
        self.host.iter_mut().for_each(Host::end);
    }

    fn successor(&mut self, log: &mut Log) -> Option<Box<dyn Tool>> {
        let version = self.watch.as_ref().filter(|_| !self.is_done())?.versions.try_iter().last()?;
        let with_library = |prepared| Ok((Self::library(&prepared).map_err(|error| error.to_string())?, prepared));
        match version.map_err(|error| error.to_string()).and_then(with_library) {
            Ok((library, prepared)) => {
                prepared.notices.iter().for_each(|notice: &String| log.say(text(notice)));
                Some(Box::new(Self::new(Arc::new(prepared), library, self.host.as_ref()?.outlet.clone(), None)))
            }
            Err(refusal) => {
                let refusal = refusal.replace('\n', "\n  ");
                log.say(format!("The new version is rejected, and the old one goes on.\n  {refusal}"));
                None
            }
        }
    }

    fn succeed(&mut self, predecessor: Box<dyn Tool>, log: &mut Log) {
        let Ok(earlier) = (predecessor as Box<dyn Any>).downcast::<Self>() else { return };
        earlier.alias_gaps().into_iter().for_each(|gap| log.gap(gap));
        (self.watch, self.former_images) = (earlier.watch, earlier.former_images);
        let left =
            self.host.as_mut().zip(earlier.host).map(|(host, earlier)| host.succeed(earlier)).unwrap_or_default();
        let ended = format!(" These maps are gone or have a new shape, and were printed: {}.", left.join(", "));
        log.say(format!("Swapped in the new version.{}", if left.is_empty() { "" } else { &ended }));
    }

    fn module_unloaded(&mut self, space: SpaceId, module: &ModuleFile, bias: u64, _: &mut Log) {
        // It keeps its place, since other threads may be reading those that follow.
        let modules = self.spaces.get_mut(&space).map(|space| &mut space.modules);
        for gone in modules.into_iter().flatten().filter(|mapped| (mapped.id, mapped.bias) == (module.id, bias)) {
            (gone.extent, gone.file) = (0..0, None);
            gone.private.fill(0..0);
        }
        if let Some(modules) = self.spaces.get_mut(&space).map(|space| &mut space.modules) {
            while modules.pop_if(|mapped| mapped.extent.is_empty()).is_some() {}
        }
        self.describe(space);
    }

    fn space_forked(&mut self, parent: SpaceId, child: SpaceId, _: &mut Log) {
        let inherited = self.spaces.get(&parent).cloned().unwrap_or_default();
        self.spaces.insert(child, Space { threads: Vec::new(), owns_image: false, ..inherited });
    }

    fn space_ended(&mut self, space: SpaceId, _: &mut Log) {
        let ended = self.spaces.remove(&space).filter(|_| self.watch.is_some());
        self.former_images.extend(ended.filter(|space| space.image != 0).map(|space| (space.process, space.image)));
    }

    fn thread_started(&mut self, thread: NewThread, _: &mut Log) {
        let Some(host) = &mut self.host else { return };
        if thread.parent.is_none() && !thread.is_midway {
            host.outlet.start();
        }
        host.begin(thread.tracee.pid);
        let space = self.spaces.entry(thread.space).or_default();
        space.process = thread.tracee.pid;
        if let Some(image) = self.former_images.remove(&space.process).filter(|_| thread.is_midway) {
            (space.image, space.owns_image) = (image, true);
        }
        space.threads.retain(|tid| host.threads.contains_key(tid) && *tid != thread.tracee.tid);
        space.threads.push(thread.tracee.tid);
        space.describe(Memory(thread.block.area()));
        spaces::describe_thread(Memory(thread.block.area()), thread.tracee.tid, &self.prepared.verified);
        host.threads.insert(thread.tracee.tid, (thread.block, Tally::default()));
    }

    fn thread_ended(&mut self, tid: Pid, _: ThreadEnd, _: &mut Log) {
        self.host.iter_mut().for_each(|host| host.thread_ended(tid));
    }

    fn drain(&mut self, _: &mut Log) -> bool {
        let Some(host) = &mut self.host else { return false };
        let is_busy = host.drain();
        // An interval that is due before the next tick is waited for here, in steps that keep the supervisor prompt.
        let soon = host.until_next_interval().filter(|wait| *wait < TICK && !is_busy && !host.is_done());
        soon.into_iter().for_each(|wait| std::thread::sleep(wait.min(Duration::from_micros(200))));
        is_busy || soon.is_some()
    }

    fn is_done(&self) -> bool {
        self.host.as_ref().is_some_and(Host::is_done)
    }
}
