//! Puts the prepared sites into each module as the engine meets it.

mod placing;

use std::any::Any;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use binary::{ModuleAddress, SymbolKind};
use patch::Analysis;
use routine::Helper;
use routine::arch::x86_64::{Block, Library, Position, Site, Step};
use routine::maps::Memory;
use routine::output::Tally;
use runtime::layout;
use rustc_hash::FxHashMap;
use supervise::Pid;

use super::host::{Host, Outlet};
use super::prepare::FilePlan;
use super::spaces::{self, Mapped, Space};
use super::watch::Watch;
use super::{Prepared, files, frames, points};
use crate::engine::{Loaded, ModuleFile, Needs, NewThread, Planner, Region, SpaceId, ThreadEnd, Tool};
use crate::probe::sites::Reach;
use crate::processes::text;
use crate::session::Log;

const BLOCK: Block = Block {
    own_address: offset_of!(layout::Block, this),
    region: offset_of!(layout::Block, region),
    pid: offset_of!(layout::Block, pid),
    tid: offset_of!(layout::Block, tid),
    area: layout::TOOL_AREA,
    frame: layout::LIBRARY_FRAME,
};

/// Room in the region for unwind rows, if a routine walks the stack.
const ROWS_SIZE: usize = 256 << 20;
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
    file: Option<usize>,
    rows: Option<(u64, u64)>,
    private: Option<Vec<Range<ModuleAddress>>>,
}

pub(super) struct Probing {
    prepared: Arc<Prepared>,
    library: Library,
    /// The index in the library of each probed file's first site.
    first_sites: Vec<usize>,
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
    rows_start(prepared) + if prepared.verified.uses(Helper::Stack) { ROWS_SIZE } else { 0 }
}

/// Counts informer in or out among those who watch a module's USDT probes.
fn change_semaphores(plan: &FilePlan, bias: u64, change: i16, memory: &supervise::Memory) -> io::Result<()> {
    for &semaphore in &plan.sites.semaphores {
        let (address, mut count) = (supervise::TargetAddress((semaphore + bias).0), [0; 2]);
        memory.read(address, &mut count)?;
        memory.write(address, &u16::from_le_bytes(count).saturating_add_signed(change).to_le_bytes())?;
    }
    Ok(())
}

impl Probing {
    pub fn library(prepared: &Prepared) -> io::Result<Library> {
        let [entering, leaving] = prepared.calls.clone();
        let all = || {
            prepared
                .files
                .iter()
                .enumerate()
                .flat_map(|(file, plan)| plan.sites.wanted.iter().map(move |wanted| (file, wanted)))
        };
        let deferred = all().flat_map(|(_, wanted)| if let Step::Defer(runs) = &wanted.step { &runs[..] } else { &[] });
        let general = [
            Step::EnterCall { calls: entering.clone(), awaited: false },
            Step::EnterCall { calls: entering, awaited: true },
            Step::LeaveCall(leaving),
            Step::Resume(deferred.map(|run| run.routine).collect()),
        ];
        let particular = all().map(|(file, wanted)| Site {
            position: Position::Known { file, address: wanted.address.0 },
            step: wanted.step.clone(),
        });
        let sites: Vec<Site> =
            general.into_iter().map(|step| Site { position: Position::Anywhere, step }).chain(particular).collect();
        Library::new(&prepared.verified, BLOCK, &sites).map_err(io::Error::other)
    }

    pub fn new(prepared: Arc<Prepared>, library: Library, outlet: Outlet, watch: Option<Watch>) -> Self {
        let counts = prepared.files.iter().map(|file| file.sites.wanted.len());
        Self {
            prepared: prepared.clone(),
            library,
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

    /// Runs `end` and prints the maps. Gives what the user should know.
    pub fn finish(self) -> io::Result<Vec<String>> {
        let was_done = self.is_done();
        self.host.map(Host::finish).transpose()?;
        let files = self.unmet_files.iter().map(|&file| {
            format!("No process loaded {}, so its probes never ran.", text(&self.prepared.files[file].elf.path))
        });
        let private = self
            .unmet_private
            .iter()
            .map(|pattern| format!("No module has data named {pattern:?}, so that line of the policy hid nothing."));
        Ok(files.chain(private).filter(|_| !was_done).collect())
    }

    fn probed_file(&self, elf: &binary::Elf) -> Option<usize> {
        let (identity, mut files) = (files::identity(&elf.path), self.prepared.files.iter());
        // In a running process, the path may by now, or from here, lead to another file.
        let is_same =
            |file: &FilePlan| (identity.is_none() || file.elf.path == elf.path) && file.elf.data() == elf.data();
        files
            .clone()
            .position(is_same)
            .or_else(|| files.position(|file| Some(file.identity) == identity || file.elf.path == elf.path))
    }

    fn map(&mut self, module: &ModuleFile, bias: u64, log: &mut Log) -> Mapped {
        let known = self.modules.entry(module.id).or_default();
        if let (None, true, Some(host)) = (known.rows, self.prepared.verified.uses(Helper::Stack), &self.host) {
            let words: Vec<u64> = frames::rows(&module.elf).iter().flat_map(|row| row.words()).collect();
            if self.rows_end + 8 * words.len() <= region_size(&self.prepared) {
                words
                    .iter()
                    .enumerate()
                    .for_each(|(index, &word)| Memory(host.region.words()).set(self.rows_end + 8 * index, word));
                known.rows = Some((self.rows_end as u64, words.len() as u64 / 2));
                self.rows_end += 8 * words.len();
            } else {
                log.notice(format!(
                    "Stacks end at {}: there is no room for its unwind tables.",
                    text(&module.elf.path)
                ));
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
        let area_size = self.prepared.verified.layout().area_size;
        Needs {
            region_size: region_size(&self.prepared),
            area_size,
            library: self.library.code.clone(),
            ..Needs::default()
        }
    }

    fn begin(&mut self, region: Region) {
        self.host = self.outlet.take().map(|outlet| Host::new(self.prepared.clone(), region, outlet));
    }

    fn wants_symbols(&self, elf: &binary::Elf) -> bool {
        let policy = &self.prepared.policy;
        self.prepared.verified.uses(Helper::Image)
            || !policy.private().is_empty()
            || policy.judges_sites()
            || self.probed_file(elf).is_some()
    }

    fn wants_sites(&mut self, module: &ModuleFile) -> bool {
        self.probed_file(&module.elf).is_some() || self.prepared.files.iter().any(|it| it.sites.reach != Reach::OwnFile)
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

    fn refused(&mut self, module: &Arc<ModuleFile>, _: &str, _: &mut Log) {
        let file = self.probed_file(&module.elf);
        self.unmet_files.retain(|&unmet| Some(unmet) != file);
    }

    fn module_loaded(&mut self, loaded: &Loaded<'_>, log: &mut Log) -> io::Result<()> {
        let mapped = self.map(loaded.module, loaded.bias, log);
        let plan = mapped.file.and_then(|file| self.prepared.files.get(file));
        let space = self.spaces.entry(loaded.space).or_default();
        space.filter_flag = loaded.process_page.0 + offset_of!(layout::Process, sandboxed) as u64;
        space.modules.push(mapped);
        if let Some(images) =
            self.host.as_mut().map(|host| &mut host.names.images).filter(|_| self.prepared.verified.uses(Helper::Image))
        {
            if !std::mem::replace(&mut space.owns_image, true) {
                images.push(images[space.image].clone());
                space.image = images.len() - 1;
            }
            images[space.image].push((loaded.module.clone(), loaded.bias));
        }
        self.describe(loaded.space);
        plan.map_or(Ok(()), |plan| change_semaphores(plan, loaded.bias, 1, loaded.memory))
    }

    fn space_detached(&mut self, space: SpaceId, memory: &supervise::Memory) {
        for mapped in self.spaces.get(&space).into_iter().flat_map(|space| &space.modules) {
            if let Some(plan) = mapped.file.and_then(|file| self.prepared.files.get(file)) {
                _ = change_semaphores(plan, mapped.bias, -1, memory);
            }
        }
    }

    fn attached(&mut self) {
        self.host.iter_mut().for_each(|host| host.begin(0));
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
